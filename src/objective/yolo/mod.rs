//! `[yolo]` and `[Gaussian_yolo]`: the heads of YOLOv3, v4 and v7.

mod boxes;
mod cases;
mod decode;
mod gpu;
mod keys;
mod loss;
mod onnx;
mod overlap;

use super::anchors::{Anchors, Grid, LossStatistics, train_slots};
use super::{Boxes, Decoding, Kind, Objective};
use crate::geometry::{Overlap, Rect};
use crate::onnx::{Builder, Value};
use crate::ops::{
    Assignment, BoxLevel, GpuKernels, Grids, HeadKernels, LossInputs, LossSums, PlaneActivation,
    Truths,
};

pub(super) const KIND: Kind =
    Kind { sections: &["yolo", "gaussian_yolo"], parse: keys::parse, add_cases: cases::add };

/// A head's options, mostly named as in the cfg. A slot is one anchor of one cell.
#[derive(Clone, Debug, PartialEq)]
pub struct Yolo {
    pub anchors: Anchors,
    /// The activation of each entry (channel) of a slot.
    activations: Vec<PlaneActivation>,
    pub scale_x_y: f32,
    pub new_coords: bool,
    pub ignore_thresh: f32,
    pub truth_thresh: f32,
    pub iou_thresh: f32,
    pub iou_thresh_kind: Overlap,
    /// `None` stands for `iou_loss=mse`.
    pub iou_loss: Option<Overlap>,
    pub iou_normalizer: f32,
    pub obj_normalizer: f32,
    pub cls_normalizer: f32,
    pub delta_normalizer: f32,
    /// The limit on a box gradient; infinite if there is none.
    pub max_delta: f32,
    pub objectness_smooth: bool,
    pub label_smooth_eps: f32,
    /// Each class's loss weight, from `counters_per_class`.
    pub class_weights: Option<Vec<f32>>,
    pub show_details: bool,
    pub gaussian: Option<Gaussian>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gaussian {
    pub uc_normalizer: f32,
    pub point: YoloPoint,
}

/// The point of a box that a head predicts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum YoloPoint {
    Center,
    LeftTop,
    RightBottom,
}

impl YoloPoint {
    /// The point is the centre plus this many widths and heights.
    pub const fn shift(self) -> f32 {
        match self {
            Self::Center => 0.0,
            Self::LeftTop => -0.5,
            Self::RightBottom => 0.5,
        }
    }
}

impl Yolo {
    /// The entries of x, y, w and h. In a Gaussian head, each one's uncertainty follows it.
    const fn box_entries(&self) -> [usize; 4] {
        if self.gaussian.is_some() { [0, 2, 4, 6] } else { [0, 1, 2, 3] }
    }

    /// Sets `objectness_entry` and `activations`, which follow from the other fields.
    fn with_derived_fields(mut self) -> Self {
        self.anchors.objectness_entry = if self.gaussian.is_some() { 8 } else { 4 };
        let [x, y, w, h] = self.box_entries();
        // With new_coords, the convolution before the head has applied the logistic already.
        let activation = |entry| PlaneActivation {
            logistic: !self.new_coords && entry != w && entry != h,
            scale: if entry == x || entry == y { self.scale_x_y } else { 1.0 },
        };
        self.activations = (0..self.anchors.entries()).map(activation).collect();
        self
    }

    fn output(&self, slot: &[f32], entry: usize) -> f32 {
        self.activations[entry].apply(slot[entry])
    }

    fn point_shift(&self) -> f32 {
        self.gaussian.map_or(0.0, |gaussian| gaussian.point.shift())
    }

    /// The box of a slot, from its activated x, y, w and h.
    fn box_of(&self, grid: Grid<'_>, cell: usize, slot: usize, [x, y, w, h]: [f32; 4]) -> Rect {
        let [w, h] =
            [w, h].map(|side| if self.new_coords { 4.0 * side * side } else { side.exp() });
        let rect = grid.place(cell, slot, [x, y, w, h]);
        match self.point_shift() {
            0.0 => rect,
            shift => Rect { x: rect.x - shift * rect.w, y: rect.y - shift * rect.h, ..rect },
        }
    }
}

impl HeadKernels for Yolo {
    fn name(&self) -> &'static str {
        "yolo"
    }

    fn plane_activations(&self) -> &[PlaneActivation] {
        &self.activations
    }

    fn assignments_per_truth(&self) -> usize {
        if self.iou_thresh < 1.0 { self.anchors.mask.len() } else { 1 }
    }

    /// A truth trains the best anchor of all heads, and any other above `iou_thresh`.
    fn assign(&self, grids: &Grids, truths: Truths<'_>, assignments: &mut Vec<Assignment>) {
        let (grid, mask) = (self.anchors.on(grids), &self.anchors.mask);
        let slots = |rect: Rect| {
            let (best, shape) = (grid.best_anchor(rect), Rect::centred(rect.w, rect.h));
            let trains = move |&slot: &usize| {
                let anchor = mask[slot];
                let is_close = self.iou_thresh < 1.0
                    && grid.anchor(anchor).overlap(shape, self.iou_thresh_kind) > self.iou_thresh;
                // An anchor that the mask repeats trains only its first slot.
                (anchor == best || is_close) && !mask[..slot].contains(&anchor)
            };
            (0..mask.len()).filter(trains).map(|slot| slot as u32)
        };
        grid.assign(truths, self.point_shift(), slots, assignments);
    }

    fn loss(&self, batch: &LossInputs<'_>, _: usize, pixel: usize, to: &mut [f32]) -> LossSums {
        train_slots(self.anchors.on(batch.grids), batch, pixel, to, |slot| loss::train(self, slot))
    }

    fn gpu(&self) -> Option<&dyn GpuKernels> {
        Some(self)
    }
}

impl Objective for Yolo {
    fn classes(&self) -> usize {
        self.anchors.classes
    }

    fn channels(&self) -> Vec<usize> {
        vec![self.anchors.channels()]
    }

    fn anchors(&self) -> Option<&Anchors> {
        Some(&self.anchors)
    }

    fn printed_loss(&self, sums: &LossSums) -> f32 {
        let sums = LossStatistics::of(sums);
        let Some(kind) = self.iou_loss.filter(|_| self.gaussian.is_none() && self.show_details)
        else {
            return sums.squares();
        };
        let overlap = if kind == Overlap::Giou { sums.giou } else { sums.iou };
        let miss = if sums.count > 0.0 { 1.0 - overlap / sums.count } else { 0.0 };
        self.obj_normalizer * sums.class_squares + self.iou_normalizer * miss
    }

    fn decode(&self, grids: &Grids, outputs: &[f32], mode: Decoding<'_>, boxes: &mut dyn Boxes) {
        decode::decode(self, self.anchors.on(grids), outputs, mode.threshold, boxes);
    }

    fn box_levels(&self, grids: &Grids) -> Option<Vec<BoxLevel>> {
        Some(vec![decode::box_level(self, self.anchors.on(grids))])
    }

    fn onnx(&self, builder: &mut Builder, grids: &Grids, inputs: &[Value]) -> [Value; 2] {
        onnx::decode(self, builder, self.anchors.on(grids), &inputs[0])
    }
}
