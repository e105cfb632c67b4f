//! The images to evaluate: their order, and the size of input that each gets.

use super::Dataset;
use super::batch::BatchLayout;
use crate::geometry::Size;
use crate::image::{Fit, Padding};
use std::ops::Range;
use std::sync::Arc;

/// With a margin, so many images of like shape share one size of input, as they did when published
/// scores were measured. It is not our batch, which therefore changes no result.
const GROUP: usize = 16;

#[derive(Clone, Debug)]
pub struct EvaluationFeed {
    pub dataset: Arc<Dataset>,
    /// The cfg's size, from which `fit` derives each image's.
    pub size: Size,
    pub channels: usize,
    pub fit: Fit,
    /// The number of images in a batch.
    pub images: usize,
    /// The images from the widest to the tallest. It is empty if all inputs have one size.
    order: Arc<[u32]>,
}

impl EvaluationFeed {
    pub fn new(
        dataset: Arc<Dataset>,
        size: Size,
        channels: usize,
        fit: Fit,
        images: usize,
    ) -> Self {
        let mut order: Vec<_> = (0..if fit.varies() { dataset.len() as u32 } else { 0 }).collect();
        order.sort_unstable_by_key(|&image| {
            let Size { width, height } = dataset.size(image as usize);
            ((height as f64 / width as f64).to_bits(), image)
        });
        Self { dataset, size, channels, fit, images, order: order.into() }
    }

    /// The sizes of input that the images need.
    pub fn input_sizes(&self) -> Vec<Size> {
        let mut sizes = Vec::new();
        for (_, size) in self.clone().inputs() {
            if sizes.last() != Some(&size) && !sizes.contains(&size) {
                sizes.push(size);
            }
        }
        sizes
    }

    /// Each image with the size of its input, in the order in which they are loaded.
    fn inputs(self) -> impl Iterator<Item = (usize, Size)> {
        let has_margin = matches!(self.fit, Fit::Padded(Padding { margin: true, .. }));
        let group = if has_margin { GROUP } else { 1 };
        (0..self.dataset.len()).map(move |position| {
            let Some(&image) = self.order.get(position) else { return (position, self.size) };
            let members = self.order[position - position % group..].iter().take(group);
            let size = members.fold(Size::default(), |shared, &member| {
                let own = self.fit.input_size(self.dataset.size(member as usize), self.size);
                Size::new(shared.width.max(own.width), shared.height.max(own.height))
            });
            (image as usize, size)
        })
    }

    /// Cuts `images` into batches, each with one size of input.
    pub(super) fn batches(self, images: Range<usize>) -> impl Iterator<Item = (Vec<usize>, Size)> {
        let batch = self.images;
        let mut inputs = self.inputs().filter(move |(image, _)| images.contains(image)).peekable();
        std::iter::from_fn(move || {
            let size = inputs.peek()?.1;
            let alike = std::iter::from_fn(|| inputs.next_if(|next| next.1 == size));
            Some((alike.take(batch).map(|(image, _)| image).collect(), size))
        })
    }

    pub(super) fn layout(&self, size: Size) -> BatchLayout {
        let image_bytes = size.area() * self.channels * size_of::<f32>();
        BatchLayout { images: self.images, image_bytes, truths_per_image: 0, tile_bytes: None }
    }
}
