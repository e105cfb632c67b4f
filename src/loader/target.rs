//! Where a sample goes: into pixels, or into [`tiles`](crate::ops::tiles) that a device renders.
//!
//! A mini-batch's tiles are packed in the order in which workers get to them. Each tile is sure of
//! room for its own pixels. Its source may be larger, and is sent only while the slot has room to
//! spare; otherwise the tile is rendered here. The device gives the same bytes either way.

use super::{Dataset, SampleSettings};
use crate::geometry::Size;
use crate::image::{Area, Canvas, ColourShift, Excerpt, FindTaps};
use crate::memory::pool::{Division, Piece};
use crate::ops::tiles::{ALIGNMENT, Collage, Resampling, Taps, Tile};
use parking_lot::Mutex;

const TILES: usize = 4;
/// The most room for a sample's sources, as a multiple of its pixels. Bilinear taps read no more.
const MOST_GROWTH: f32 = 4.0;
/// Allows for mini-batches whose sources are larger than the mean.
const MARGIN: f32 = 1.125;
/// The mean is taken over about this many images.
const SURVEYED: usize = 1024;

/// The bytes that a sample takes at most, if all its tiles are rendered here.
const fn rendered_bytes(image_bytes: usize) -> usize {
    size_of::<Collage>() + image_bytes + TILES * ALIGNMENT
}

/// The room that a sample of `size` is given in a slot: enough for the data set's usual sources.
pub fn room(dataset: &Dataset, settings: &SampleSettings, size: Size) -> usize {
    let growth = |image: usize| {
        let header = dataset.header(image);
        let source = header.orientation.size(settings.request().stored_size(header));
        let [across, down] = [(source.width, size.width), (source.height, size.height)]
            .map(|(source, sample)| source as f32 / sample as f32);
        match settings.augment.affine {
            None => across.min(2.0) * down.min(2.0),
            // A mosaic fills the sample at any zoom. The divisor gives the mean of 1 / zoom².
            Some(ranges) if settings.augment.mosaic => {
                let density = source.area() as f32 / settings.fitted(source, size).area() as f32;
                density / (1.0 - ranges.zoom.powi(2))
            }
            Some(_) => across * down,
        }
    };
    let surveyed = (0..dataset.len()).step_by(dataset.len().div_ceil(SURVEYED).max(1));
    let count = surveyed.len().max(1) as f32;
    let mean = surveyed.map(|image| growth(image).min(MOST_GROWTH)).sum::<f32>() / count;
    let pixels = (size.area() as f64 * f64::from((mean * MARGIN).min(MOST_GROWTH))) as usize;
    let taps = 2 * (size.width + size.height) * size_of::<Taps>();
    rendered_bytes(pixels.max(size.area()) * settings.channels) + taps
}

/// The part of a mini-batch's slot that follows its collages, which all workers take from.
pub struct TileSpace {
    pub slot: Division,
    /// The bytes of the device's input so far.
    pub used: usize,
    /// The bytes that are neither used nor promised to a tile.
    spare: usize,
}

impl TileSpace {
    /// The input has up to `bytes`. Its collages are the last pieces that were taken from `slot`.
    pub fn new(slot: Division, bytes: usize, images: usize, image_bytes: usize) -> Self {
        let spare = bytes - images * rendered_bytes(image_bytes);
        Self { slot, used: images * size_of::<Collage>(), spare }
    }

    /// Returns `bytes` and their offset, if they fit in the `promised` and the spare bytes.
    fn take(&mut self, bytes: usize, promised: usize) -> Option<(usize, Piece)> {
        self.spare = (self.spare + promised).checked_sub(bytes)?;
        self.used += bytes;
        Some((self.used - bytes, self.slot.piece(bytes)))
    }
}

/// A sample to draw on, in up to four areas that do not overlap.
pub enum Target<'a> {
    Pixels(Canvas<'a>),
    Tiles(TileWriter<'a>),
}

pub struct TileWriter<'a> {
    collage: &'a mut Collage,
    tiles: usize,
    space: &'a Mutex<TileSpace>,
    size: Size,
    channels: usize,
}

impl TileWriter<'_> {
    fn promised(&self, area: &Area) -> usize {
        (area.size().area() * self.channels).next_multiple_of(ALIGNMENT)
    }

    fn push(&mut self, area: &Area, tile: Tile) {
        let start = [area.columns.start as u32, area.rows.start as u32];
        self.collage.tiles[self.tiles] = Tile { start, ..tile };
        self.tiles += 1;
    }
}

impl<'a> Target<'a> {
    /// `bytes` are the sample's pixels, or with a `space` its collage.
    pub fn new(
        bytes: &'a mut [u8],
        space: Option<&'a Mutex<TileSpace>>,
        size: Size,
        channels: usize,
    ) -> Self {
        let Some(space) = space else { return Self::Pixels(Canvas::new(bytes, size, channels)) };
        let collage = bytemuck::from_bytes_mut(bytes);
        *collage = Collage::default();
        Self::Tiles(TileWriter { collage, tiles: 0, space, size, channels })
    }

    pub fn size(&self) -> Size {
        match self {
            Self::Pixels(canvas) => canvas.size(),
            Self::Tiles(writer) => writer.size,
        }
    }

    /// Sets the background, before anything is drawn.
    pub fn fill(&mut self, grey: u8, alpha: u8) {
        match self {
            Self::Pixels(canvas) => canvas.fill(grey, alpha),
            Self::Tiles(writer) => {
                let mut pixel = [0; 4];
                Canvas::new(&mut pixel, Size::new(1, 1), writer.channels).fill(grey, alpha);
                writer.collage.background = u32::from_le_bytes(pixel);
            }
        }
    }

    /// Leaves `area`, which must not be empty, to the device. Returns false if that cannot be.
    pub fn defer<'b, F: FindTaps>(
        &mut self,
        area: &Area,
        excerpt: impl FnOnce() -> Excerpt<'b, F>,
    ) -> bool {
        let Self::Tiles(writer) = self else { return false };
        let excerpt = excerpt();
        let take = |bytes| writer.space.lock().take(bytes, writer.promised(area));
        let Some((offset, mut piece)) = excerpt.bytes().and_then(take) else { return false };
        writer.push(area, excerpt.write(offset, &mut piece));
        true
    }

    /// Has `render` fill a canvas of the size of `area`.
    pub fn draw<T>(&mut self, area: &Area, render: impl FnOnce(&mut Canvas<'_>) -> T) -> T {
        let writer = match self {
            Self::Pixels(canvas) => return render(&mut canvas.part(area)),
            Self::Tiles(writer) => writer,
        };
        let (size, channels, bytes) = (area.size(), writer.channels, writer.promised(area));
        let taken = writer.space.lock().take(bytes, bytes);
        let (offset, mut piece) = taken.expect("promised bytes are there");
        let tile = Tile {
            size: [size.width as u32, size.height as u32],
            window: offset as u64,
            strides: [channels as u32, (size.width * channels) as u32],
            resampling: Resampling::COPY,
            colour: ColourShift::NONE,
            ..Tile::default()
        };
        writer.push(area, tile);
        render(&mut Canvas::new(&mut piece, size, channels))
    }
}
