//! `augmentation=affine`: a sample is a zoomed and shifted view of one image, or of a mosaic of four.
//!
//! Images are laid out on a plane whose origin is the centre of the zoom. The plane is twice as wide
//! and high as the sample, but is only coordinates: each image is drawn straight into the sample.

use super::Draft;
use crate::error::Result;
use crate::geometry::{Rect, Size, Truth};
use crate::image::{Area, ColourShift, DEFAULT_FILL, Orientation, Span, Zoom};
use crate::loader::target::Target;
use crate::loader::{Dataset, SampleSettings};
use crate::model::Affine;
use crate::rng::Rng;
use std::ops::Range;

/// A box is kept if its sides exceed this many pixels,
const MIN_SIDE: f32 = 2.0;
/// if neither is this many times the other,
const MAX_ASPECT_RATIO: f32 = 100.0;
/// and if more than this share of it is inside the sample.
const MIN_VISIBLE_SHARE: f32 = 0.1;

pub struct AffineRenderer {
    ranges: Affine,
    line: Vec<u8>,
}

impl AffineRenderer {
    pub fn footprint(dataset: &Dataset, settings: &SampleSettings) -> usize {
        Zoom::line_bytes(dataset.longest_side() * settings.channels)
    }

    pub fn new(dataset: &Dataset, settings: &SampleSettings, ranges: Affine) -> Self {
        Self { ranges, line: vec![0; Self::footprint(dataset, settings)] }
    }

    pub fn render(&mut self, draft: &mut Draft<'_>, sample: &mut Target<'_>) -> Result<()> {
        let (settings, mut rng) = (draft.settings, draft.rng());
        let view = View::random(&mut rng, settings, &self.ranges, sample.size(), draft.mosaic);
        let fill = settings.fill.unwrap_or(DEFAULT_FILL);
        sample.fill(view.colour.of_grey(fill), fill);
        for quarter in 0..view.images() {
            draft.add_image(quarter as u64, |draft, image, _| {
                let Draft { source, reader, truths, .. } = draft;
                let header = source.dataset.header(image);
                let tile = view.place(quarter, settings.fitted(header.size(), view.frame));
                let placed =
                    |truth: &Truth| Some(Truth { rect: tile.place_box(truth.rect)?, ..*truth });
                truths.extend(source.dataset.truths(image).iter().filter_map(placed));
                let (zoom, area) = (tile.zoom, tile.area());
                if area.size().area() == 0 {
                    return Ok(());
                }
                let orientation = header.orientation.then(view.mirror);
                let rows = zoom.stored_rows(source.request.stored_size(header), orientation, &area);
                reader.with_image(source, image, rows, |pixels, _| {
                    let pixels = pixels.oriented(view.mirror);
                    if !sample.defer(&area, || zoom.excerpt(pixels, &area)) {
                        sample.draw(&area, |canvas| {
                            zoom.render(pixels, &area, &mut self.line, canvas)
                        });
                    }
                })
            })?;
        }
        if settings.max_boxes.is_some() {
            rng.shuffle(draft.truths);
        }
        Ok(())
    }
}

/// The random choices of one sample. Pairs are across and down.
#[derive(Clone, Copy, Debug)]
pub struct View {
    pub size: Size,
    /// The size that images are resized to fit, before the zoom.
    pub frame: Size,
    /// The point of the plane at which the four images of a mosaic meet.
    pub meeting: Option<[f32; 2]>,
    pub zoom: f32,
    /// Where the plane's origin lies in the sample.
    pub origin: [f32; 2],
    /// Mirrors each image in its place. Since a layout is as likely as its mirror image, that is as
    /// good as mirroring the sample.
    pub mirror: Orientation,
    pub colour: ColourShift,
}

impl View {
    pub fn random(
        rng: &mut Rng,
        settings: &SampleSettings,
        ranges: &Affine,
        size: Size,
        mosaic: bool,
    ) -> Self {
        let (augment, sides) = (&settings.augment, sides(size));
        let mut within = |most: f32| rng.uniform(-most, most);
        let meeting = sides.map(|side| within(side / 2.0).round());
        let zoom = 1.0 + within(ranges.zoom);
        let origin = sides.map(|side| side * (0.5 + within(ranges.translate)));
        let hue = within(ranges.hue);
        let (hue, hue_factor) = if ranges.multiplies_hue { (0.0, 1.0 + hue) } else { (hue, 1.0) };
        let (saturation, exposure) = (1.0 + within(ranges.saturation), 1.0 + within(ranges.value));
        Self {
            size,
            frame: if mosaic && augment.rect { enclosing(settings.size, size) } else { size },
            meeting: mosaic.then_some(meeting),
            zoom,
            origin,
            mirror: Orientation::mirror(
                augment.flip && rng.coin(),
                augment.vertical_flip && rng.coin(),
            ),
            colour: ColourShift { hue, hue_factor, saturation, exposure },
        }
    }

    pub fn images(&self) -> usize {
        if self.meeting.is_some() { 4 } else { 1 }
    }

    /// Places an image that is resized to `resized`. Quarters are counted row by row.
    pub fn place(&self, quarter: usize, resized: Size) -> Placement {
        let edges = [0, 1].map(|axis| {
            let (side, length) = (sides(self.size)[axis], sides(resized)[axis]);
            let start = match self.meeting {
                Some(meeting) if quarter >> axis & 1 == 1 => meeting[axis],
                Some(meeting) => meeting[axis] - length,
                None => ((side - length) / 2.0).floor() - side / 2.0,
            };
            let in_sample = |at: f32| self.origin[axis] + self.zoom * at;
            let span = Span { start: in_sample(start), length: self.zoom * length };
            (span, in_sample(start.max(-side))..in_sample((start + length).min(side)))
        });
        let [(across, columns), (down, rows)] = edges;
        Placement {
            zoom: Zoom { resized, spans: [across, down], colour: self.colour },
            on_plane: [columns, rows],
            mirror: self.mirror,
            size: self.size,
        }
    }
}

/// One image of a sample. Coordinates are the sample's pixels.
#[derive(Clone, Debug)]
pub struct Placement {
    zoom: Zoom,
    /// The part of the image that lies on the plane.
    on_plane: [Range<f32>; 2],
    mirror: Orientation,
    size: Size,
}

impl Placement {
    /// The pixels of the sample whose centres the image covers.
    pub fn area(&self) -> Area {
        let [columns, rows] = self
            .on_plane
            .clone()
            .map(|Range { start, end }| (start - 0.5).ceil() as usize..(end - 0.5).ceil() as usize);
        Area { columns, rows }.intersect(&Area::whole(self.size))
    }

    /// Maps a box of the image to the sample, and clips it. `None` if too little of it is left.
    pub fn place_box(&self, rect: Rect) -> Option<Rect> {
        let (rect, sides) = (self.mirror.rect(rect), sides(self.size));
        let mut edges = [[rect.left(), rect.right()], [rect.top(), rect.bottom()]];
        let mut area_on_plane = 1.0;
        for (axis, edges) in edges.iter_mut().enumerate() {
            let (Span { start, length }, limits) = (self.zoom.spans[axis], &self.on_plane[axis]);
            let [low, high] = edges.map(|at| (start + at * length).clamp(limits.start, limits.end));
            area_on_plane *= high - low;
            *edges = [low, high].map(|at| at.clamp(0.0, sides[axis]));
        }
        let [[left, right], [top, bottom]] = edges;
        let (w, h, [width, height]) = (right - left, bottom - top, sides);
        let is_kept = w.min(h) > MIN_SIDE
            && w.max(h) < MAX_ASPECT_RATIO * w.min(h)
            && w * h > MIN_VISIBLE_SHARE * area_on_plane;
        is_kept
            .then(|| Rect::from_edges(left / width, top / height, right / width, bottom / height))
    }
}

fn sides(size: Size) -> [f32; 2] {
    [size.width as f32, size.height as f32]
}

/// The least multiple of `input` that holds `rectangle`. A mosaic on a mini-batch's rectangle has
/// images of any shape, which would shrink too far if they had to fit the rectangle itself.
fn enclosing(input: Size, rectangle: Size) -> Size {
    let width = rectangle.height * input.width / input.height;
    let height = rectangle.width * input.height / input.width;
    Size::new(width.max(rectangle.width), height.max(rectangle.height))
}
