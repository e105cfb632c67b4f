//! Darknet's augmentation: a sample is one tile (an augmented image), two for mixup, or four for
//! mosaic.

use super::Draft;
use super::tile::{Quarter, Tile};
use crate::error::Result;
use crate::geometry::{Rect, Size, Truth};
use crate::image::{Area, Blur, Canvas, Pixels, add_noise};
use crate::loader::SampleSettings;
use crate::loader::target::Target;
use crate::memory::Arena;
use crate::rng::Rng;

/// `blur=1` blurs everything but the boxes, with a kernel of this radius.
const BACKGROUND_RADIUS: usize = 8;
const MAX_NOISE_SIGMA: u32 = 127;

pub struct DarknetRenderer {
    tiles: TileRenderer,
    /// The second image of a mixup.
    overlay: Arena,
}

/// Renders one augmented image at a time.
struct TileRenderer {
    /// Holds a tile before it is blurred.
    sharp: Arena,
    blur: Blur,
}

impl DarknetRenderer {
    pub fn footprint(settings: &SampleSettings, largest: Size) -> usize {
        Self::canvas_bytes(settings, largest).map(Arena::footprint).iter().sum()
    }

    fn canvas_bytes(settings: &SampleSettings, largest: Size) -> [usize; 2] {
        let bytes = largest.area() * settings.channels;
        [settings.augment.mixup, settings.augment.blur > 0]
            .map(|needed| usize::from(needed) * bytes)
    }

    pub fn new(settings: &SampleSettings, largest: Size) -> Result<Self> {
        let [overlay, sharp] =
            Self::canvas_bytes(settings, largest).map(|bytes| Arena::new(bytes, "augmentation"));
        let longest_side = largest.width.max(largest.height);
        let blur = Blur::new(if settings.augment.blur > 0 { longest_side } else { 0 });
        Ok(Self { tiles: TileRenderer { sharp: sharp?, blur }, overlay: overlay? })
    }

    pub fn render(&mut self, draft: &mut Draft<'_>, sample: &mut Target<'_>) -> Result<()> {
        let (size, mut mixing) = (sample.size(), draft.rng());
        let mixed = mixing.coin();
        let (mosaic, mixup) = (mixed && draft.mosaic, mixed && draft.settings.augment.mixup);
        let mut render = |tile: u64, quarter: Option<Quarter>, target: &mut Target<'_>| {
            draft.add_image(tile, |draft, image, rng| {
                self.tiles.render(draft, image, rng, quarter, target)
            })
        };
        if mosaic {
            let mut quarters = (0..).zip(Quarter::random_split(&mut mixing, size));
            return quarters.try_for_each(|(tile, quarter)| render(tile, Some(quarter), sample));
        }
        if !mixup {
            return render(0, None, sample);
        }
        let whole = Area::whole(size);
        sample.draw(&whole, |canvas| {
            let mut overlay = Canvas::new(self.overlay.as_mut_slice(), size, canvas.channels());
            render(0, None, &mut Target::Pixels(canvas.part(&whole)))?;
            render(1, None, &mut Target::Pixels(overlay.part(&whole)))?;
            for y in 0..size.height {
                for (first, second) in canvas.row(y).iter_mut().zip(overlay.row(y)) {
                    *first = average(*first, *second);
                }
            }
            Ok(())
        })
    }
}

/// Rounds ties to even, so that the mean brightness is unchanged.
fn average(first: u8, second: u8) -> u8 {
    let sum = u16::from(first) + u16::from(second);
    ((sum + (sum >> 1 & 1)) / 2) as u8
}

impl TileRenderer {
    /// Renders `image` as one tile, and adds its boxes.
    fn render(
        &mut self,
        draft: &mut Draft<'_>,
        image: usize,
        rng: &mut Rng,
        quarter: Option<Quarter>,
        sample: &mut Target<'_>,
    ) -> Result<()> {
        let (Self { sharp, blur }, Draft { source, reader, settings, truths, .. }) = (self, draft);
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
        reader.with_image(source, image, rows, |pixels, mean| {
            let pixels = pixels.oriented(tile.orientation);
            let fill = settings.fill.filter(|_| settings.letter_box).map_or(mean, |grey| [grey; 4]);
            let is_plain = tile_blur.radius == 0 && tile.noise.is_none();
            let excerpt = || tile.warp.excerpt(pixels, fill, &tile.shown);
            if tile.shown.size().area() == 0 || is_plain && sample.defer(&tile.destination, excerpt)
            {
                return;
            }
            sample.draw(&tile.destination, |target| {
                if tile_blur.radius == 0 {
                    tile.warp.render(pixels, fill, &tile.shown, target);
                } else {
                    let (extent, channels) = (needed.size(), settings.channels);
                    let mut canvas = Canvas::new(sharp.as_mut_slice(), extent, channels);
                    tile.warp.render(pixels, fill, &needed, &mut canvas);
                    let sharp = Pixels::new(sharp.as_slice(), extent, channels);
                    tile_blur.apply(blur, sharp, &tile, target);
                }
                if let Some(seed) = tile.noise {
                    let sigma = settings.augment.gaussian_noise.min(MAX_NOISE_SIGMA);
                    add_noise(target, sigma as f32, seed);
                }
            });
        })?;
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

    /// Draws the part of `tile` that is shown. `sharp` is that part's [`Self::input_area`].
    fn apply(&self, blur: &mut Blur, sharp: Pixels<'_>, tile: &Tile, target: &mut Canvas<'_>) {
        let (shown, size) = (&tile.shown, tile.warp.size);
        let input = self.input_area(shown, size);
        blur.apply(sharp, self.radius, &shown.relative_to(&input), target);
        for truth in self.kept_sharp {
            let kept = pixel_area(truth.rect, size).intersect(shown);
            target.part(&kept.relative_to(shown)).copy_from(sharp, &kept.relative_to(&input));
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
