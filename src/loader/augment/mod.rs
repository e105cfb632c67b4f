//! The two ways to augment images, and the draft of a sample that both fill in.

pub mod affine;
mod darknet;
pub mod tile;

use super::reader::{ImageSource, Reader};
use super::target::Target;
use super::{Dataset, SampleSettings};
use crate::error::{Error, Result};
use crate::geometry::{Size, Truth};
use crate::rng::{Purpose, Rng};
use affine::AffineRenderer;
use darknet::DarknetRenderer;

/// After this many unreadable images in a row, loading fails.
const MAX_FAILED_READS: usize = 100;

/// One thread's buffers for the cfg's augmentation.
pub enum Renderer {
    Darknet(DarknetRenderer),
    Affine(AffineRenderer),
}

impl Renderer {
    /// `largest` is the largest size that will be asked for.
    pub fn footprint(dataset: &Dataset, settings: &SampleSettings, largest: Size) -> usize {
        match settings.augment.affine {
            None => DarknetRenderer::footprint(settings, largest),
            Some(_) => AffineRenderer::footprint(dataset, settings),
        }
    }

    pub fn new(dataset: &Dataset, settings: &SampleSettings, largest: Size) -> Result<Self> {
        Ok(match settings.augment.affine {
            None => Self::Darknet(DarknetRenderer::new(settings, largest)?),
            Some(ranges) => Self::Affine(AffineRenderer::new(dataset, settings, ranges)),
        })
    }

    pub fn render(&mut self, draft: &mut Draft<'_>, sample: &mut Target<'_>) -> Result<()> {
        match self {
            Self::Darknet(renderer) => renderer.render(draft, sample),
            Self::Affine(renderer) => renderer.render(draft, sample),
        }
    }
}

/// A sample in the making: where its images come from, and its boxes so far.
pub struct Draft<'a> {
    pub source: &'a ImageSource,
    pub reader: &'a mut Reader,
    pub settings: &'a SampleSettings,
    /// The iteration or the epoch, and the sample's index in it.
    pub counters: [u64; 2],
    /// The image whose turn it is in the epoch, until it is used.
    pub first_image: Option<usize>,
    pub mosaic: bool,
    pub truths: &'a mut Vec<Truth>,
}

impl Draft<'_> {
    /// The random numbers that concern the sample as a whole.
    fn rng(&self) -> Rng {
        Rng::new(self.settings.seed, Purpose::Mixing, &self.counters)
    }

    /// Has `render` add the sample's next image, which is a random one unless it is the epoch's.
    /// If that fails because the image is unreadable, tries another.
    fn add_image(
        &mut self,
        tile: u64,
        mut render: impl FnMut(&mut Self, usize, &mut Rng) -> Result<()>,
    ) -> Result<()> {
        let [round, index] = self.counters;
        let mut rng = Rng::new(self.settings.seed, Purpose::Sample, &[round, index, tile]);
        let (earlier, mut attempts) = (self.truths.len(), 0);
        loop {
            let images = self.source.dataset.len();
            let image = self.first_image.take().unwrap_or_else(|| rng.below(images));
            let Err(last) = render(self, image, &mut rng) else { return Ok(()) };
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
}
