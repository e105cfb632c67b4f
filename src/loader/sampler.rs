//! Makes a training sample as a pure function of the seed, the iteration or epoch, and its index.

use super::augment::{Draft, Renderer};
use super::buffers::DecodeBufferSizes;
use super::cache::Cache;
use super::epochs::ImageOrder;
use super::reader::{ImageSource, Reader};
use super::target::{Target, TileSpace};
use super::{BatchRequest, Dataset, SampleSettings};
use crate::error::{Error, Result};
use crate::geometry::{Size, Truth};
use parking_lot::Mutex;
use std::sync::Arc;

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
            None,
        )
    }
}

/// One thread's means to make samples.
pub(super) struct SampleBuilder {
    source: Arc<ImageSource>,
    order: Arc<ImageOrder>,
    settings: SampleSettings,
    renderer: Renderer,
    truths: Vec<Truth>,
}

impl SampleBuilder {
    pub fn footprint(dataset: &Dataset, settings: &SampleSettings, largest: Size) -> usize {
        Renderer::footprint(dataset, settings, largest)
            + settings.most_truths(dataset) * size_of::<Truth>()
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
        let renderer = Renderer::new(&source.dataset, &settings, largest)?;
        let truths = Vec::with_capacity(settings.most_truths(&source.dataset));
        Ok(Self { source, order, settings, renderer, truths })
    }

    /// Makes the sample at `position` in the mini-batch. [`Target::new`] explains the last two.
    pub fn sample(
        &mut self,
        reader: &mut Reader,
        job: &BatchRequest,
        position: usize,
        bytes: &mut [u8],
        space: Option<&Mutex<TileSpace>>,
    ) -> Result<&[Truth]> {
        let Self { source, order, settings, renderer, truths } = self;
        let index = job.first_image + position;
        truths.clear();
        let mut draft = Draft {
            source,
            reader,
            settings,
            counters: [job.epoch.unwrap_or(job.iteration), index as u64],
            first_image: job.epoch.map(|epoch| order.image(epoch, index)),
            mosaic: settings.augment.mosaic && job.mosaic,
            truths,
        };
        renderer.render(&mut draft, &mut Target::new(bytes, space, job.size, settings.channels))?;
        truths.truncate(settings.max_boxes.unwrap_or(usize::MAX));
        Ok(truths)
    }
}
