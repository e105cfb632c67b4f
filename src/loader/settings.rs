//! The settings that determine a training sample, given its place in the run.

use super::Dataset;
use crate::error::Result;
use crate::geometry::Size;
use crate::image::DecodeRequest;
use crate::model::{Augment, Model};

#[derive(Clone, Copy, Debug)]
pub struct SampleSettings {
    pub seed: u64,
    /// The cfg's input size. Samples may also be requested at other sizes.
    pub size: Size,
    pub channels: usize,
    pub augment: Augment,
    pub letter_box: bool,
    pub fill: Option<u8>,
    /// The sides of a rectangular mini-batch are multiples of this.
    pub size_step: usize,
    pub jitter: f32,
    pub resize: f32,
    pub max_boxes: Option<usize>,
}

impl SampleSettings {
    pub fn new(model: &Model, seed: u64) -> Result<Self> {
        let (net, detector) = (&model.net, model.detector()?);
        Ok(Self {
            seed,
            size: net.input.size(),
            channels: net.input.channels,
            augment: net.augment,
            letter_box: net.letter_box,
            fill: net.letter_box_fill,
            size_step: net.resize_step,
            jitter: detector.jitter,
            resize: detector.resize,
            max_boxes: detector.max_boxes,
        })
    }

    pub(super) fn request(&self) -> DecodeRequest {
        DecodeRequest { channels: self.channels, training: Some(self.size) }
    }

    /// The size of `image` once it is resized to fit `frame`. A side left short is rounded up.
    pub(super) fn fitted(&self, image: Size, frame: Size) -> Size {
        if !self.letter_box {
            return frame;
        }
        let width = (image.width * frame.height).div_ceil(image.height);
        let height = (image.height * frame.width).div_ceil(image.width);
        Size::new(width.min(frame.width), height.min(frame.height))
    }

    /// The most boxes that the images of one sample can bring. An image may be drawn repeatedly.
    pub(super) fn most_truths(&self, dataset: &Dataset) -> usize {
        let images = if self.augment.mosaic { 4 } else { 1 + usize::from(self.augment.mixup) };
        images * dataset.most_truths()
    }
}
