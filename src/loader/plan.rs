//! The configuration of a loader, and the memory that it will need.

use super::batch::BatchLayout;
use super::buffers::{BufferPlan, DecodeBufferSizes};
use super::cache::{Cache, DiskCache, RamCache};
use super::epochs::ImageOrder;
use super::reader::ImageSource;
use super::sampler::SampleBuilder;
use super::{Dataset, EvaluationFeed, SampleSettings, target};
use crate::geometry::Size;
use crate::image::DecodeRequest;
use crate::memory::pool::Pool;
use std::sync::Arc;

/// The training images, and how samples are made from them.
#[derive(Clone, Debug)]
pub struct TrainingFeed {
    pub dataset: Arc<Dataset>,
    pub settings: SampleSettings,
    /// Every input size that may be requested, with the largest mini-batch at that size.
    pub variants: Vec<(Size, usize)>,
}

impl TrainingFeed {
    pub(super) fn max_size(&self) -> Size {
        let sizes = self.variants.iter().map(|&(size, _)| size);
        sizes.fold(Size::default(), |a, b| Size::new(a.width.max(b.width), a.height.max(b.height)))
    }

    pub(super) fn layout(
        &self,
        size: Size,
        images: usize,
        tile_bytes: Option<usize>,
    ) -> BatchLayout {
        let image_bytes = size.area() * self.settings.channels;
        BatchLayout { images, image_bytes, truths_per_image: self.truths_per_image(), tile_bytes }
    }

    fn truths_per_image(&self) -> usize {
        let most = self.settings.most_truths(&self.dataset);
        most.min(self.settings.max_boxes.unwrap_or(usize::MAX))
    }
}

/// A loader's memory in bytes, without the data sets' indices and the threads' stacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    /// The buffers that each hold one batch.
    pub slots: usize,
    /// The workers' buffers for decoding and augmenting.
    pub workers: usize,
    /// The peak of the decoders' temporary allocations.
    pub scratch: usize,
    pub cache: usize,
}

impl Footprint {
    pub fn total(&self) -> usize {
        self.slots + self.workers + self.scratch + self.cache
    }
}

/// Describes a loader before it starts. The public fields affect only speed and memory.
#[derive(Clone, Debug)]
pub struct LoaderPlan {
    pub workers: usize,
    /// The number of batch buffers, which hold batches being filled, waiting or in use.
    pub slots: usize,
    pub cache: Cache,
    pub(super) training: Option<TrainingFeed>,
    pub(super) evaluation: Option<EvaluationFeed>,
    tile_bytes: Option<usize>,
    histograms: DecodeBufferSizes,
}

impl LoaderPlan {
    pub fn new(training: Option<TrainingFeed>, evaluation: Option<EvaluationFeed>) -> Self {
        let trained = training.iter().map(|feed| (&*feed.dataset, feed.settings.request()));
        let scored =
            evaluation.iter().map(|feed| (&*feed.dataset, DecodeRequest::whole(feed.channels)));
        let histograms = DecodeBufferSizes::of(&trained.chain(scored).collect::<Vec<_>>());
        Self {
            workers: 1,
            slots: 2,
            cache: Cache::Off,
            training,
            evaluation,
            tile_bytes: None,
            histograms,
        }
    }

    /// Makes training's mini-batches [`tiles`](crate::ops::tiles), which a device renders.
    pub fn use_tiles(&mut self) {
        self.tile_bytes = self.training.as_ref().and_then(|feed| {
            let room = |size| target::room(&feed.dataset, &feed.settings, size);
            feed.variants.iter().map(|&(size, images)| images * room(size)).max()
        });
    }

    /// The most bytes that a mini-batch's tiles take. `None` if mini-batches are pixels.
    pub fn tile_bytes(&self) -> Option<usize> {
        self.tile_bytes
    }

    pub fn footprint(&self) -> Footprint {
        let buffers = self.buffers();
        let training = self.training.as_ref().map_or(0, |feed| {
            let builder = SampleBuilder::footprint(&feed.dataset, &feed.settings, feed.max_size());
            let shared =
                ImageSource::footprint(&feed.dataset) + ImageOrder::footprint(&feed.dataset);
            shared + self.threads() * builder
        });
        let evaluation =
            self.evaluation.as_ref().map_or(0, |feed| ImageSource::footprint(&feed.dataset));
        Footprint {
            slots: Pool::footprint(self.slots.max(1), self.slot_bytes()),
            workers: buffers.buffer_bytes() + training + evaluation,
            scratch: buffers.scratch_bytes(self.cache.folder().map_or(0, |_| DiskCache::WINDOW)),
            cache: self.cache_bytes(self.cache.ram_bytes()),
        }
    }

    /// The bytes needed to cache every training image, in memory or on disk.
    pub fn full_cache_bytes(&self) -> usize {
        self.cache_bytes(usize::MAX)
    }

    /// The most boxes that a training sample can have.
    pub fn truths_per_image(&self) -> usize {
        self.training.as_ref().map_or(0, TrainingFeed::truths_per_image)
    }

    pub(super) fn threads(&self) -> usize {
        self.workers.max(1)
    }

    pub(super) fn buffers(&self) -> BufferPlan {
        self.histograms.plan_buffers(self.threads())
    }

    pub(super) fn slot_bytes(&self) -> usize {
        let training = self.training.iter().flat_map(|feed| {
            feed.variants.iter().map(|&(size, images)| feed.layout(size, images, self.tile_bytes))
        });
        let evaluation = (self.evaluation.iter())
            .flat_map(|feed| feed.input_sizes().into_iter().map(|size| feed.layout(size)));
        let layouts = training.chain(evaluation);
        layouts.map(|layout| layout.bytes()).max().unwrap_or(0)
    }

    fn cache_bytes(&self, limit: usize) -> usize {
        self.training
            .as_ref()
            .map_or(0, |feed| RamCache::footprint(&feed.dataset, feed.settings.request(), limit))
    }
}
