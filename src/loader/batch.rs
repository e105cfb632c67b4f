//! Requests for batches, and the delivered batches. Each lies in a slot: a preallocated buffer.

use crate::geometry::{Size, Truth};
use crate::memory::pool::Lease;
use crate::ops::Truths;

/// A cache line, which also suits floats and tiles.
const IMAGES_ALIGNMENT: usize = 64;

/// A request for one training mini-batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchRequest {
    pub iteration: u64,
    /// The mini-batch's index within its iteration. The loader passes it through unused.
    pub index: usize,
    /// The epoch, from 0, whose order the images follow; `iteration` is then passed through unused.
    /// Without one, images are drawn at random.
    pub epoch: Option<u64>,
    /// The index of the mini-batch's first image among all images of the epoch, or of the iteration.
    pub first_image: usize,
    pub images: usize,
    pub size: Size,
    /// False turns off the mosaic of a cfg that has one.
    pub mosaic: bool,
}

impl BatchRequest {
    /// Mini-batch `index` of an iteration whose images are drawn at random.
    pub fn random(iteration: u64, index: usize, images: usize, size: Size) -> Self {
        let first_image = index * images;
        Self { iteration, index, epoch: None, first_image, images, size, mosaic: true }
    }
}

/// The layout of a batch's slot: the same number of box entries for each image, then the images.
#[derive(Clone, Copy, Debug)]
pub(super) struct BatchLayout {
    pub images: usize,
    pub image_bytes: usize,
    pub truths_per_image: usize,
    /// The room for all images, if they are tiles.
    pub tile_bytes: Option<usize>,
}

impl BatchLayout {
    pub fn pixel_bytes(&self) -> usize {
        self.images * self.image_bytes
    }

    pub fn truth_bytes(&self) -> usize {
        self.images * self.truths_per_image * size_of::<Truth>()
    }

    pub fn images_start(&self) -> usize {
        self.truth_bytes().next_multiple_of(IMAGES_ALIGNMENT)
    }

    pub fn bytes(&self) -> usize {
        self.images_start() + self.tile_bytes.unwrap_or(self.pixel_bytes())
    }
}

/// A training mini-batch. Dropping it returns its slot to the pool.
pub struct Batch {
    pub job: BatchRequest,
    slot: Lease,
    layout: BatchLayout,
    /// The bytes that the images take.
    used: usize,
    starts: Vec<u32>,
}

impl Batch {
    /// Packs the boxes of all images together. `counts` is the number of boxes in each image.
    pub(super) fn new(
        job: BatchRequest,
        mut slot: Lease,
        layout: BatchLayout,
        used: usize,
        counts: impl Iterator<Item = usize>,
    ) -> Self {
        let truths: &mut [Truth] = bytemuck::cast_slice_mut(&mut slot[..layout.truth_bytes()]);
        let mut starts = vec![0];
        for (image, count) in counts.enumerate() {
            let (from, to) = (image * layout.truths_per_image, starts[image]);
            truths.copy_within(from..from + count, to as usize);
            starts.push(to + count as u32);
        }
        Self { job, slot, layout, used, starts }
    }

    /// Interleaved 8-bit pixels, image after image; or tiles, if the plan has them.
    pub fn images(&self) -> &[u8] {
        &self.slot[self.layout.images_start()..][..self.used]
    }

    pub fn truths(&self) -> Truths<'_> {
        let entries: &[Truth] = bytemuck::cast_slice(&self.slot[..self.layout.truth_bytes()]);
        Truths { boxes: &entries[..self.starts[self.layout.images] as usize], starts: &self.starts }
    }
}

pub struct EvaluationBatch {
    /// Indices into the data set, which has their sizes and boxes.
    pub images: Vec<usize>,
    /// For each of `images`, whether it could be decoded.
    pub readable: Vec<bool>,
    /// The size of the network's input.
    pub size: Size,
    slot: Lease,
    layout: BatchLayout,
}

impl EvaluationBatch {
    pub(super) fn new(
        images: Vec<usize>,
        size: Size,
        mut slot: Lease,
        layout: BatchLayout,
        readable: Vec<bool>,
    ) -> Self {
        slot[images.len() * layout.image_bytes..layout.pixel_bytes()].fill(0);
        Self { images, readable, size, slot, layout }
    }

    /// A full batch as planar floats. Unreadable images and padding after the last image are black.
    pub fn planes(&self) -> &[u8] {
        &self.slot[..self.layout.pixel_bytes()]
    }
}
