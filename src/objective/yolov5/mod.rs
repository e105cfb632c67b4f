//! The anchor-based head of YOLOv5. A slot is one anchor of one cell, and its entries are the
//! logits of x, y, w, h, objectness and the classes. The outputs are those raw channels.

mod assign;
mod decode;
mod keys;
mod loss;

pub use keys::parse;

use super::anchors::{Anchors, Grid};
use super::{Boxes, Decoding, LossPart, Objective};
use crate::onnx::{Builder, Value};
use crate::ops::{Grids, HeadKernels, LossInputs, LossSums};

const OBJECTNESS: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub struct Yolov5 {
    /// Each level's anchors. All levels have equally many.
    pub levels: Vec<Anchors>,
    /// A truth trains the anchors whose sides are both within this factor of its own.
    pub anchor_ratio: f32,
    /// The gains of the box, class and objectness losses, for 80 classes at a size of 640.
    pub gains: [f32; 3],
    /// Each level's weight in the objectness loss.
    pub balance: Vec<f32>,
}

impl Yolov5 {
    fn grid(&self, grids: &Grids, level: usize) -> Grid<'_> {
        Grid { anchors: &self.levels[level], cells: grids.levels[level], input: grids.input }
    }

    /// A slot's anchor, in cells.
    fn anchor(&self, grids: &Grids, level: usize, slot: usize) -> [f32; 2] {
        let ([width, height], [across, down]) =
            (self.levels[level].sizes[slot], grids.stride(level));
        [width / across, height / down]
    }

    /// The gains for this many classes and this input size. One class needs no class loss.
    fn scaled_gains(&self, grids: &Grids) -> [f32; 3] {
        let ([for_box, for_class, for_objectness], classes) = (self.gains, self.classes());
        let size = grids.input.width.max(grids.input.height) as f32 / 640.0;
        let class_share = if classes > 1 { classes as f32 / 80.0 } else { 0.0 };
        [for_box, for_class * class_share, for_objectness * size * size]
    }
}

/// From the logistic of a box's entries to its offset in its cell, and its size in anchors.
fn box_from([x, y, w, h]: [f32; 4]) -> [f32; 4] {
    [2.0 * x - 0.5, 2.0 * y - 0.5, 4.0 * w * w, 4.0 * h * h]
}

impl HeadKernels for Yolov5 {
    fn name(&self) -> &'static str {
        "detect_anchors"
    }

    fn match_words(&self, grids: &Grids, images: usize) -> usize {
        assign::words(grids, images)
    }

    fn match_tasks(&self, _: &Grids, images: usize, stage: usize) -> Option<usize> {
        assign::tasks(self, images, stage)
    }

    fn match_truths(&self, batch: &LossInputs<'_>, stage: usize, task: usize) {
        assign::run(self, batch, stage, task);
    }

    fn loss(&self, batch: &LossInputs<'_>, level: usize, pixel: usize, to: &mut [f32]) -> LossSums {
        loss::of_cell(self, batch, level, pixel, to)
    }
}

impl Objective for Yolov5 {
    fn classes(&self) -> usize {
        self.levels[0].classes
    }

    fn channels(&self) -> Vec<usize> {
        self.levels.iter().map(Anchors::channels).collect()
    }

    fn boxes_per_cell(&self) -> usize {
        self.levels[0].mask.len()
    }

    fn loss_parts(&self) -> &'static [LossPart] {
        &[LossPart::Box, LossPart::Class, LossPart::Objectness]
    }

    fn decode(&self, grids: &Grids, outputs: &[f32], mode: Decoding<'_>, boxes: &mut dyn Boxes) {
        decode::on_host(self, grids, outputs, mode.threshold, boxes);
    }

    fn onnx(&self, builder: &mut Builder, grids: &Grids, inputs: &[Value]) -> [Value; 2] {
        decode::in_onnx(self, builder, grids, inputs)
    }
}
