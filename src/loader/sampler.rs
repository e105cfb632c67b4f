//! Makes a training sample as a pure function of the seed, the iteration and the sample's index.

use super::buffers::DecodeBufferSizes;
use super::cache::Cache;
use super::epochs::ImageOrder;
use super::reader::{ImageSource, Reader};
use super::tile::{Quarter, Tile};
use super::{BatchRequest, Dataset, SampleSettings};
use crate::error::{Error, Result};
use crate::geometry::{Rect, Size, Truth};
use crate::image::{Area, Blur, Canvas, Pixels, add_noise};
use crate::memory::Arena;
use crate::rng::{Purpose, Rng};
use std::sync::Arc;

/// After this many unreadable images in a row, loading fails.
const MAX_FAILED_READS: usize = 100;
/// `blur=1` blurs everything but the boxes, with a kernel of this radius.
const BACKGROUND_RADIUS: usize = 8;
const MAX_NOISE_SIGMA: u32 = 127;

/// Makes samples on the calling thread.
pub struct Sampler {
    reader: Reader,
    builder: SampleBuilder,
}

impl Sampler {
    /// `largest` is the largest size that will be asked for.
    pub fn new(dataset: Arc<Dataset>, settings: SampleSettings, largest: Size) -> Result<Self> {
        let buffers = DecodeBufferSizes::of(&[(&dataset, settings.request())]).plan_buffers(1);
        let source = ImageSource::new(dataset, settings.request(), &Cache::Off)?;
        let reader = Reader::new(&buffers.allocate()?, crossbeam::channel::bounded(0).0);
        let order = Arc::new(ImageOrder::new(&source.dataset, &settings));
        Ok(Self {
            reader,
            builder: SampleBuilder::new(Arc::new(source), order, settings, largest)?,
        })
    }

    /// Writes interleaved pixels, and returns the boxes.
    pub fn sample(
        &mut self,
        iteration: u64,
        index: usize,
        size: Size,
        pixels: &mut [u8],
    ) -> Result<&[Truth]> {
        self.builder.sample(
            &mut self.reader,
            &BatchRequest::random(iteration, index, 1, size),
            0,
            pixels,
        )
    }
}

/// Builds a sample from tiles (augmented source images): one, two for mixup, or four for mosaic.
pub(super) struct SampleBuilder {
    renderer: TileRenderer,
    order: Arc<ImageOrder>,
    /// The second image of a mixup.
    overlay: Arena,
}

/// Renders one augmented image at a time.
struct TileRenderer {
    source: Arc<ImageSource>,
    settings: SampleSettings,
    truths: Vec<Truth>,
    /// Holds a tile before it is blurred.
    sharp: Arena,
    blur: Blur,
}

impl SampleBuilder {
    pub fn footprint(dataset: &Dataset, settings: &SampleSettings, largest: Size) -> usize {
        let canvas_bytes: usize =
            Self::canvas_bytes(settings, largest).map(Arena::footprint).iter().sum();
        canvas_bytes + settings.max_sources() * dataset.most_truths() * size_of::<Truth>()
    }

    fn canvas_bytes(settings: &SampleSettings, largest: Size) -> [usize; 2] {
        let bytes = largest.area() * settings.channels;
        [settings.augment.mixup, settings.augment.blur > 0]
            .map(|needed| usize::from(needed) * bytes)
    }

    pub fn new(
        source: Arc<ImageSource>,
        order: Arc<ImageOrder>,
        settings: SampleSettings,
        largest: Size,
    ) -> Result<Self> {
        if source.dataset.is_empty() {
            return Err(Error::new("there is no image to train on"));
        }
        let [overlay, sharp] =
            Self::canvas_bytes(&settings, largest).map(|bytes| Arena::new(bytes, "augmentation"));
        let truths = Vec::with_capacity(settings.max_sources() * source.dataset.most_truths());
        let longest_side = largest.width.max(largest.height);
        let blur = Blur::new(if settings.augment.blur > 0 { longest_side } else { 0 });
        Ok(Self {
            renderer: TileRenderer { source, settings, truths, sharp: sharp?, blur },
            order,
            overlay: overlay?,
        })
    }

    /// Makes the sample at `position` in the mini-batch.
    pub fn sample(
        &mut self,
        reader: &mut Reader,
        job: &BatchRequest,
        position: usize,
        pixels: &mut [u8],
    ) -> Result<&[Truth]> {
        let renderer = &mut self.renderer;
        let SampleSettings { seed, channels, augment, max_boxes, .. } = renderer.settings;
        let (size, position) = (job.size, job.first_image + position);
        let counters = [job.epoch.unwrap_or(job.iteration), position as u64];
        let mut first = job.epoch.map(|epoch| self.order.image(epoch, position));
        let mut mixing = Rng::new(seed, Purpose::Mixing, &counters);
        let mixed = mixing.coin();
        renderer.truths.clear();
        let mut render = |tile: u64, quarter: Option<Quarter>, pixels: &mut [u8]| {
            let rng = Rng::new(seed, Purpose::Sample, &[counters[0], counters[1], tile]);
            renderer.render_random(
                reader,
                first.take(),
                rng,
                quarter,
                &mut Canvas::new(pixels, size, channels),
            )
        };
        if mixed && augment.mosaic && job.mosaic {
            for (tile, quarter) in (0..).zip(Quarter::random_split(&mut mixing, size)) {
                render(tile, Some(quarter), pixels)?;
            }
        } else {
            render(0, None, pixels)?;
            if mixed && augment.mixup {
                let overlay = &mut self.overlay.as_mut_slice()[..size.area() * channels];
                render(1, None, overlay)?;
                for (first, second) in pixels.iter_mut().zip(overlay) {
                    *first = average(*first, *second);
                }
            }
        }
        renderer.truths.truncate(max_boxes.unwrap_or(usize::MAX));
        Ok(&renderer.truths)
    }
}

/// Rounds ties to even, so that the mean brightness is unchanged.
fn average(first: u8, second: u8) -> u8 {
    let sum = u16::from(first) + u16::from(second);
    ((sum + (sum >> 1 & 1)) / 2) as u8
}

impl TileRenderer {
    /// Renders a random image as one tile, and adds its boxes. If it is unreadable, picks another.
    fn render_random(
        &mut self,
        reader: &mut Reader,
        mut first: Option<usize>,
        mut rng: Rng,
        quarter: Option<Quarter>,
        sample: &mut Canvas<'_>,
    ) -> Result<()> {
        let (earlier, mut attempts) = (self.truths.len(), 0);
        loop {
            let image = first.take().unwrap_or_else(|| rng.below(self.source.dataset.len()));
            let Err(last) = self.render(reader, image, &mut rng, quarter, sample) else {
                return Ok(());
            };
            attempts += 1;
            if attempts == MAX_FAILED_READS {
                let cause = format!(
                    "{attempts} training images in a row could not be read, the last being {last}"
                );
                let remedy = "check that the data set is still in its place";
                return Err(Error::new(cause).remedy(remedy));
            }
            self.source.check_most_are_intact()?;
            self.truths.truncate(earlier);
        }
    }

    fn render(
        &mut self,
        reader: &mut Reader,
        image: usize,
        rng: &mut Rng,
        quarter: Option<Quarter>,
        sample: &mut Canvas<'_>,
    ) -> Result<()> {
        let Self { source, settings, truths, sharp, blur } = self;
        let header = source.dataset.header(image);
        let (stored, size) = (source.request.stored_size(header), sample.size());
        let tile = Tile::random(rng, settings, header.orientation.size(stored), size, quarter);

        let first = truths.len();
        let warped = |truth: &Truth| Some(Truth { rect: tile.warp_box(truth.rect)?, ..*truth });
        truths.extend(source.dataset.truths(image).iter().filter_map(warped));
        rng.shuffle(&mut truths[first..]);
        truths.truncate(first.saturating_add(settings.max_boxes.unwrap_or(usize::MAX)));

        let tile_blur = TileBlur::new(tile.blur, &truths[first..], size);
        let needed = tile_blur.input_area(&tile.shown, size);
        let rows =
            tile.warp.stored_rows(stored, header.orientation.then(tile.orientation), &needed);
        let mut target = sample.part(&tile.destination);
        reader.with_image(source, image, rows, |pixels, mean| {
            let pixels = pixels.oriented(tile.orientation);
            if tile_blur.radius == 0 || tile.shown.size().area() == 0 {
                return tile.warp.render(pixels, mean, &tile.shown, &mut target);
            }
            let mut canvas = Canvas::new(sharp.as_mut_slice(), needed.size(), settings.channels);
            tile.warp.render(pixels, mean, &needed, &mut canvas);
            let sharp = Pixels::new(sharp.as_slice(), needed.size(), settings.channels);
            blur.apply(sharp, tile_blur.radius, &tile.shown.relative_to(&needed), &mut target);
            for truth in tile_blur.kept_sharp {
                let kept = pixel_area(truth.rect, size).intersect(&tile.shown);
                let (from, to) = (kept.relative_to(&needed), kept.relative_to(&tile.shown));
                target.part(&to).copy_from(sharp, &from);
            }
        })?;
        if let Some(seed) = tile.noise {
            let sigma = settings.augment.gaussian_noise.min(MAX_NOISE_SIGMA);
            add_noise(&mut target, sigma as f32, seed);
        }
        if quarter.is_some() {
            let (mut index, bound) = (0.., settings.augment.mosaic_bound);
            truths.retain_mut(|truth| {
                let is_of_earlier_tile = index.next() < Some(first);
                is_of_earlier_tile
                    || tile.place_box(truth.rect, bound).map(|rect| truth.rect = rect).is_some()
            });
        }
        Ok(())
    }
}

/// The blur that a tile gets, once its boxes are known.
struct TileBlur<'a> {
    radius: usize,
    kept_sharp: &'a [Truth],
}

impl<'a> TileBlur<'a> {
    fn new(blur: usize, truths: &'a [Truth], size: Size) -> Self {
        // A strong blur must not wipe out the smallest object.
        let side = |truth: &Truth| {
            (truth.rect.w * size.width as f32).min(truth.rect.h * size.height as f32) as usize
        };
        let shortest = || truths.iter().map(side).min().unwrap_or(0);
        match if blur > 1 { blur.min(shortest() / 8) } else { blur } {
            1 => Self { radius: BACKGROUND_RADIUS, kept_sharp: truths },
            blur => Self { radius: blur / 2, kept_sharp: &[] },
        }
    }

    /// The pixels on which the blurred `area` depends.
    fn input_area(&self, area: &Area, size: Size) -> Area {
        let grown = |span: &std::ops::Range<usize>| {
            span.start.saturating_sub(self.radius)..span.end + self.radius
        };
        Area { columns: grown(&area.columns), rows: grown(&area.rows) }
            .intersect(&Area::whole(size))
    }
}

fn pixel_area(rect: Rect, size: Size) -> Area {
    let (width, height) = (size.width as f32, size.height as f32);
    let extent = Size::new((rect.w * width) as usize, (rect.h * height) as usize);
    Area::at((rect.left() * width) as usize, (rect.top() * height) as usize, extent)
}
