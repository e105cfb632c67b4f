//! The anchor-free head of YOLOv5u, v8, 11 and 26. Every cell of every level is an anchor. Its
//! channels are `bins` for each of its distances to a box's left, top, right and bottom, then the
//! logits of the classes. The outputs are those raw channels.

mod assign;
mod cases;
mod decode;
mod gpu;
mod keys;
mod loss;
mod onnx;
#[cfg(test)]
pub mod probe;
mod tiles;

pub(super) use cases::add as add_cases;
pub use keys::parse;

use super::{Boxes, Decoding, LossPart, LossScales, Objective};
use crate::onnx::{Builder, Value};
use crate::ops::{BoxLevel, GpuKernels, Grids, HeadKernels, LogitMath, LossInputs, LossSums};

/// The most anchors that a truth can pick. `assign.cuh` has the same limit.
const MAX_TOP_K: usize = 32;

/// Which of a layer's heads this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Branch {
    Only,
    /// The first of YOLO26's two heads.
    OneToMany,
    /// The second, which trains one anchor for each truth, and so needs no suppression.
    OneToOne,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TaskAligned {
    pub classes: usize,
    pub levels: usize,
    /// With one bin, a distance is the raw value. With more, it is the mean bin under a softmax.
    pub bins: usize,
    pub branch: Branch,
    /// A truth picks the `top_k` anchors of highest `score^score_power * CIoU^overlap_power`.
    pub top_k: usize,
    pub score_power: f32,
    pub overlap_power: f32,
    /// The gains of the box, class and distance losses.
    pub gains: [f32; 3],
    /// The weight of this head's loss at the start of the run, and at its end.
    pub weights: [f32; 2],
}

impl TaskAligned {
    /// Splits an anchor's channels into the bins and the classes' logits.
    #[inline]
    fn split<'a>(&self, channels: &'a [f32]) -> (&'a [f32], &'a [f32]) {
        channels.split_at(4 * self.bins)
    }

    /// An anchor's distances to the four sides of its box, in strides.
    #[inline]
    fn distances(&self, bins: &[f32], math: &dyn LogitMath) -> [f32; 4] {
        std::array::from_fn(|side| match self.bins {
            1 => bins[side],
            count => math.expected_index(&bins[side * count..][..count]),
        })
    }
}

/// The edges of the box at `distances` from the centre of a cell, with cells of size `stride`.
#[inline]
fn edges_at([column, row]: [usize; 2], distances: [f32; 4], [across, down]: [f32; 2]) -> [f32; 4] {
    let (x, y, [left, top, right, bottom]) = (column as f32 + 0.5, row as f32 + 0.5, distances);
    [(x - left) * across, (y - top) * down, (x + right) * across, (y + bottom) * down]
}

impl HeadKernels for TaskAligned {
    fn name(&self) -> &'static str {
        "detect"
    }

    fn match_words(&self, grids: &Grids, images: usize) -> usize {
        assign::words(grids, images)
    }

    fn match_tasks(&self, grids: &Grids, images: usize, stage: usize) -> Option<usize> {
        assign::tasks(grids, images, stage)
    }

    fn match_truths(&self, batch: &LossInputs<'_>, stage: usize, task: usize) {
        assign::run(self, batch, stage, task);
    }

    fn loss(&self, batch: &LossInputs<'_>, level: usize, pixel: usize, to: &mut [f32]) -> LossSums {
        loss::of_anchor(self, batch, level, pixel, to)
    }

    fn gpu(&self) -> Option<&dyn GpuKernels> {
        Some(self)
    }
}

impl Objective for TaskAligned {
    fn classes(&self) -> usize {
        self.classes
    }

    fn channels(&self) -> Vec<usize> {
        vec![4 * self.bins + self.classes; self.levels]
    }

    fn loss_scales(&self) -> LossScales {
        LossScales::FOR_MEANS
    }

    fn loss_parts(&self) -> &'static [LossPart] {
        &[LossPart::Box, LossPart::Class, LossPart::Distance]
    }

    /// Ultralytics prints the one-to-one head's loss alone.
    fn is_auxiliary(&self) -> bool {
        self.branch == Branch::OneToMany
    }

    fn decode(&self, grids: &Grids, outputs: &[f32], mode: Decoding<'_>, boxes: &mut dyn Boxes) {
        decode::decode(self, grids, outputs, mode.threshold, boxes);
    }

    fn box_levels(&self, grids: &Grids) -> Option<Vec<BoxLevel>> {
        Some(decode::box_levels(self, grids))
    }

    fn onnx(&self, builder: &mut Builder, grids: &Grids, inputs: &[Value]) -> [Value; 2] {
        onnx::decode(self, builder, grids, inputs)
    }
}
