//! A cfg's settings for the input, batching, augmentation and detection.

use super::Augment;
use crate::ops::Shape;
use crate::recipe::Length;

/// The `[net]` section, apart from the optimiser and learning rate, which are in `Recipe`.
#[derive(Clone, Debug, PartialEq)]
pub struct Net {
    pub input: Shape,
    /// The number of images in a whole iteration: a multiple of `subdivisions`.
    pub batch: usize,
    pub subdivisions: usize,
    pub length: Length,
    pub augment: Augment,
    pub letter_box: bool,
    /// Detects on the least multiple of this that holds the letterboxed image.
    pub letter_box_stride: Option<usize>,
    /// The grey of padding. Without it, Darknet's: 0.5 in detection, the image's mean in training.
    pub letter_box_fill: Option<u8>,
    pub resize_step: usize,
    pub dynamic_minibatch: bool,
    pub max_chart_loss: f32,
}

impl Net {
    pub const fn mini_batch(&self) -> usize {
        self.batch / self.subdivisions
    }
}

/// A head's keys for data loading and NMS. Only the last head's values are used.
#[derive(Clone, Debug, PartialEq)]
pub struct DetectorOptions {
    pub classes: usize,
    pub jitter: f32,
    pub resize: f32,
    /// The range of multi-scale training; 0 keeps the input size fixed.
    pub random: f32,
    pub max_boxes: Option<usize>,
    pub nms: NmsKind,
    pub beta_nms: f32,
    /// `None` for Darknet's heads, which keep every box and leave NMS's threshold to each command.
    pub selection: Option<SelectionOptions>,
}

impl DetectorOptions {
    pub fn has_validation_margin(&self) -> bool {
        self.selection.is_some_and(|options| options.validation_margin)
    }
}

/// How `[detect]` and `[detect_anchors]` choose among their boxes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SelectionOptions {
    pub nms_threshold: f32,
    /// False for a one-to-one head, which predicts each object once.
    pub needs_nms: bool,
    /// The most detections in an image.
    pub max_detections: usize,
    /// Scores are measured with a border of half a `letter_box_stride` around each image.
    pub validation_margin: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NmsKind {
    Default,
    Greedy,
    Diou,
    Corners,
}
