//! The anchor-based head of YOLOv5. A slot is one anchor of one cell, and its entries are the
//! logits of x, y, w, h, objectness and the classes. The outputs are those raw channels.

mod assign;
mod cases;
mod decode;
mod gpu;
mod keys;
mod loss;

pub(super) use cases::add as add_cases;
pub use keys::parse;

use super::anchors::{Anchors, Grid};
use super::{Boxes, Decoding, LossPart, LossScales, Objective};
use crate::onnx::{Builder, Value};
use crate::ops::{BoxLevel, GpuKernels, Grids, HeadKernels, LossInputs, LossSums};

const OBJECTNESS: usize = 4;
/// The most anchors of a level.
const MAX_SLOTS: usize = 32;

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
    /// Divides anchors, in pixels, equally among the levels.
    pub fn split_anchors(sizes: &[[f32; 2]], levels: usize, classes: usize) -> Vec<Anchors> {
        let of_level = |sizes: &[[f32; 2]]| Anchors {
            classes,
            sizes: sizes.to_vec(),
            in_cells: false,
            mask: (0..sizes.len()).collect(),
            objectness_entry: OBJECTNESS,
            class_map: None,
            focal_loss: false,
        };
        sizes.chunks(sizes.len() / levels).map(of_level).collect()
    }

    pub fn anchor_count(&self) -> usize {
        self.levels.iter().map(|level| level.sizes.len()).sum()
    }

    fn grid(&self, grids: &Grids, level: usize) -> Grid<'_> {
        Grid { anchors: &self.levels[level], cells: grids.levels[level], input: grids.input }
    }

    /// A slot's anchor, in cells.
    fn anchor(&self, grids: &Grids, level: usize, slot: usize) -> [f32; 2] {
        let ([width, height], [across, down]) =
            (self.levels[level].sizes[slot], grids.stride(level));
        [width / across, height / down]
    }

    /// A level's gains: of the box and of one class's logit, each before it is divided by the number
    /// of matches, and of one slot's objectness. Each part is a mean over the level, times `images`.
    fn level_gains(&self, grids: &Grids, level: usize, images: usize) -> [f32; 3] {
        let [for_box, for_class, for_objectness] = self.gains;
        let size = grids.input.width.max(grids.input.height) as f32 / 640.0;
        let slots = self.grid(grids, level).slots() as f32;
        [
            for_box * images as f32,
            if self.classes() > 1 { for_class / 80.0 * images as f32 } else { 0.0 },
            for_objectness * size * size * self.balance[level] / slots,
        ]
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

    fn gpu(&self) -> Option<&dyn GpuKernels> {
        Some(self)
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

    fn loss_scales(&self) -> LossScales {
        LossScales::FOR_MEANS
    }

    fn loss_parts(&self) -> &'static [LossPart] {
        &[LossPart::Box, LossPart::Class, LossPart::Objectness]
    }

    fn decode(&self, grids: &Grids, outputs: &[f32], mode: Decoding<'_>, boxes: &mut dyn Boxes) {
        decode::on_host(self, grids, outputs, mode.threshold, boxes);
    }

    fn box_levels(&self, grids: &Grids) -> Option<Vec<BoxLevel>> {
        Some(decode::box_levels(self, grids))
    }

    fn onnx(&self, builder: &mut Builder, grids: &Grids, inputs: &[Value]) -> [Value; 2] {
        decode::in_onnx(self, builder, grids, inputs)
    }
}
