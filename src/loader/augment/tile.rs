//! Chooses the random augmentation of one source image, and maps its pixels and boxes.

use crate::geometry::{Rect, Size};
use crate::image::{Area, ColourShift, Crop, Orientation, Warp};
use crate::loader::SampleSettings;
use crate::rng::Rng;

/// One source image, augmented to the full size of a sample. A mosaic shows only a part of it.
#[derive(Clone, Debug)]
pub struct Tile {
    /// The rotation and flips, which are applied before `warp`.
    pub orientation: Orientation,
    pub warp: Warp,
    /// The visible part of the warped image, and where that part goes in the sample.
    pub shown: Area,
    pub destination: Area,
    pub blur: usize,
    /// The seed of the Gaussian noise, if there is any.
    pub noise: Option<u64>,
    source: Size,
}

/// A quarter of a mosaic.
#[derive(Clone, Copy, Debug)]
pub struct Quarter {
    /// The size of the top left quarter.
    pub cut: Size,
    pub right: bool,
    pub bottom: bool,
}

impl Quarter {
    pub fn random_split(rng: &mut Rng, size: Size) -> [Self; 4] {
        let mut cut = |length: usize| length / 5 + rng.below(length * 4 / 5 - length / 5 + 1);
        let cut = Size::new(cut(size.width), cut(size.height));
        [0, 1, 2, 3].map(|index| Self { cut, right: index % 2 == 1, bottom: index >= 2 })
    }
}

impl Tile {
    pub fn random(
        rng: &mut Rng,
        settings: &SampleSettings,
        source: Size,
        size: Size,
        quarter: Option<Quarter>,
    ) -> Self {
        let augment = &settings.augment;
        let turn = Orientation::clockwise(if augment.quarter_turns { rng.below(4) } else { 0 });
        let mirror =
            Orientation::mirror(augment.flip && rng.coin(), augment.vertical_flip && rng.coin());
        let source = turn.size(source);

        let [mut across, mut down] = Margins::random(rng, settings, source, size);
        across.mirror(mirror.left_to_right);
        down.mirror(mirror.top_to_bottom);
        if let Some(quarter) = quarter
            && rng.coin()
        {
            across.shift_outwards(quarter.right);
            down.shift_outwards(quarter.bottom);
        }
        if !(across.is_usable() && down.is_usable()) {
            [across, down] = [source.width, source.height].map(Margins::none);
        }

        let (shown, destination) =
            quarter.map_or((Area::whole(size), Area::whole(size)), |quarter| {
                let (left, columns) =
                    across.visible_span(size.width, quarter.cut.width, quarter.right);
                let (top, rows) =
                    down.visible_span(size.height, quarter.cut.height, quarter.bottom);
                let destination = Area { columns, rows };
                (Area::at(left, top, destination.size()), destination)
            });
        let window = Size::new(across.crop_length() as usize, down.crop_length() as usize);
        let crop = Crop { left: across.before, top: down.before, size: window };
        let colour = ColourShift {
            hue: rng.uniform(-augment.hue, augment.hue),
            hue_factor: 1.0,
            saturation: rng.scale(augment.saturation),
            exposure: rng.scale(augment.exposure),
        };
        let blur = [0, augment.blur.min(1), augment.blur][rng.below(3)] as usize;
        let noise = (augment.gaussian_noise > 0 && rng.coin()).then(|| rng.bits());
        let warp = Warp { crop, size, colour };
        Self { orientation: turn.then(mirror), warp, shown, destination, blur, noise, source }
    }

    /// Maps a box of the source to the warped image and clips it. `None` if under a pixel is left.
    pub fn warp_box(&self, rect: Rect) -> Option<Rect> {
        let (rect, Warp { crop, size, .. }) = (self.orientation.rect(rect), self.warp);
        let edge = |at: f32, length: usize, start: isize, window: usize| {
            ((at * length as f32 - start as f32) / window as f32).clamp(0.0, 1.0)
        };
        let x = |at| edge(at, self.source.width, crop.left, crop.size.width);
        let y = |at| edge(at, self.source.height, crop.top, crop.size.height);
        let rect =
            Rect::from_edges(x(rect.left()), y(rect.top()), x(rect.right()), y(rect.bottom()));
        (rect.w >= 1.0 / size.width as f32 && rect.h >= 1.0 / size.height as f32).then_some(rect)
    }

    /// Maps a box of the warped image to the mosaic, and clips it to the tile or to the sample.
    pub fn place_box(&self, rect: Rect, clip_to_tile: bool) -> Option<Rect> {
        let size = self.warp.size;
        let limits = if clip_to_tile { &self.destination } else { &Area::whole(size) };
        let edge = |at: f32, length: usize, shift: f32, limits: &std::ops::Range<usize>| {
            (at * length as f32 + shift).clamp(limits.start as f32, limits.end as f32)
                / length as f32
        };
        let dx = self.destination.columns.start as f32 - self.shown.columns.start as f32;
        let dy = self.destination.rows.start as f32 - self.shown.rows.start as f32;
        let x = |at| edge(at, size.width, dx, &limits.columns);
        let y = |at| edge(at, size.height, dy, &limits.rows);
        let rect =
            Rect::from_edges(x(rect.left()), y(rect.top()), x(rect.right()), y(rect.bottom()));
        let fits = |side: f32, length: usize| 1.0 / (length as f32) < side && side < 1.0;
        (fits(rect.w, size.width) && fits(rect.h, size.height)).then_some(rect)
    }
}

/// The pixels cropped from both ends of one axis of the source. A negative margin is padding.
#[derive(Clone, Copy)]
struct Margins {
    before: isize,
    after: isize,
    length: usize,
}

impl Margins {
    fn none(length: usize) -> Self {
        Self { before: 0, after: 0, length }
    }

    /// Chooses the horizontal and vertical margins, from `jitter`, `resize` and `letter_box`.
    fn random(rng: &mut Rng, settings: &SampleSettings, source: Size, size: Size) -> [Self; 2] {
        let mut both = [source.width, source.height].map(|length| {
            let most = (length as f32 * settings.jitter).trunc();
            let mut margin = || rng.uniform(-most, most) as isize;
            Self { before: margin(), after: margin(), length }
        });
        let (factor, shares) =
            (settings.resize.max(1.0 / settings.resize), [rng.unit(), rng.unit()]);
        for margins in &mut both {
            let margin_for = |scale: f32| (margins.length as f32 * (1.0 - scale) / 2.0).trunc();
            let low = margin_for(factor);
            let high = if settings.resize < 1.0 { 0.0 } else { margin_for(1.0 / factor) };
            margins.add(shares.map(|share| low + share * (high - low)));
        }
        if settings.letter_box {
            let (width, height) = (source.width as f32, source.height as f32);
            let aspect = size.width as f32 / size.height as f32;
            if width / height > aspect {
                both[1].add([(height - width / aspect) / 2.0; 2]);
            } else {
                both[0].add([(width - height * aspect) / 2.0; 2]);
            }
        }
        both
    }

    fn add(&mut self, [before, after]: [f32; 2]) {
        self.before = (self.before as f32 + before) as isize;
        self.after = (self.after as f32 + after) as isize;
    }

    fn mirror(&mut self, mirrored: bool) {
        if mirrored {
            std::mem::swap(&mut self.before, &mut self.after);
        }
    }

    /// Slides the crop until its edge at the mosaic's outside coincides with the source's edge.
    fn shift_outwards(&mut self, is_far_half: bool) {
        let both = self.before + self.after;
        (self.before, self.after) = if is_far_half { (both, 0) } else { (0, both) };
    }

    fn crop_length(&self) -> isize {
        self.length as isize - self.before - self.after
    }

    fn is_usable(&self) -> bool {
        self.crop_length() > 0 && self.before.max(self.after) < self.length as isize
    }

    /// The start of the visible part, and its range in the mosaic. The visible part is the end that
    /// faces the mosaic's centre, without any padding.
    fn visible_span(
        &self,
        output: usize,
        cut: usize,
        is_far_half: bool,
    ) -> (usize, std::ops::Range<usize>) {
        let padding = |margin: isize| (-margin).max(0) as usize * output / self.length;
        if is_far_half {
            (padding(self.before).min(cut), cut..output)
        } else {
            (output - cut - padding(self.after).min(output - cut), 0..cut)
        }
    }
}
