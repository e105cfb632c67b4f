//! What Darknet's anchor heads share. Each reads one feature map, whose cells have one "slot" for
//! each anchor in the head's mask. A slot's "entries" are the channels of its box, its objectness
//! and its classes.

pub mod cases;
pub mod gpu;
pub mod keys;
pub mod onnx;
mod slot;

pub use slot::{LossStatistics, Slot, focal_factor, train_slots};

use crate::geometry::{Rect, Size, Truth};
use crate::ops::{Anchored, Assignment, BoxCoding, BoxLevel, Curve, Grids, Truths};

#[derive(Clone, Debug, PartialEq)]
pub struct Anchors {
    pub classes: usize,
    /// Width and height of the anchors of all heads, in input pixels or, with `in_cells`, in cells.
    pub sizes: Vec<[f32; 2]>,
    pub in_cells: bool,
    /// For each of a cell's slots, the index of its anchor in `sizes`.
    pub mask: Vec<usize>,
    /// The entry of a slot that holds objectness. The box comes before it, the classes after.
    pub objectness_entry: usize,
    /// Label `i` is trained as class `class_map[i]`. The map covers every class.
    pub class_map: Option<Vec<u32>>,
    pub focal_loss: bool,
}

impl Anchors {
    /// The number of entries in a slot. Entry `e` of slot `s` is channel `s * entries + e`.
    pub const fn entries(&self) -> usize {
        self.objectness_entry + 1 + self.classes
    }

    pub const fn channels(&self) -> usize {
        self.mask.len() * self.entries()
    }

    /// Pairs the anchors with the head's feature map at one input size.
    pub fn on(&self, grids: &Grids) -> Grid<'_> {
        Grid { anchors: self, cells: grids.levels[0], input: grids.input }
    }
}

/// The anchors at one input size.
#[derive(Clone, Copy, Debug)]
pub struct Grid<'a> {
    pub anchors: &'a Anchors,
    pub cells: Size,
    pub input: Size,
}

impl Grid<'_> {
    pub const fn slots(self) -> usize {
        self.cells.area() * self.anchors.mask.len()
    }

    /// An anchor's shape, in fractions of the image.
    pub fn anchor(self, index: usize) -> Rect {
        let unit = if self.anchors.in_cells { self.cells } else { self.input };
        let [w, h] = self.anchors.sizes[index];
        Rect::centred(w / unit.width as f32, h / unit.height as f32)
    }

    /// Returns the box with offset `x, y` in its cell, and size `w, h` in multiples of its anchor.
    pub fn place(self, cell: usize, slot: usize, [x, y, w, h]: [f32; 4]) -> Rect {
        let (Size { width, height }, anchor) = (self.cells, self.anchor(self.anchors.mask[slot]));
        let x = ((cell % width) as f32 + x) / width as f32;
        let y = ((cell / width) as f32 + y) / height as f32;
        Rect::new(x, y, w * anchor.w, h * anchor.h)
    }

    /// How a device decodes a box that is `place`d after these curves.
    pub fn coding(self, offset: Curve, side: Curve) -> Anchored {
        let anchors = self.anchors.mask.iter().map(|&index| self.anchor(index));
        let anchors = anchors.map(|anchor| [anchor.w, anchor.h]).collect();
        Anchored { anchors, offset, side, gaussian_shift: None, least_objectness: None }
    }

    /// The description of channels-last outputs.
    pub fn box_level(self, probability: Curve, coding: Anchored) -> BoxLevel {
        let (cells, entries, coding) =
            (self.cells, self.anchors.entries(), BoxCoding::Anchored(coding));
        BoxLevel { offset: 0, per_image: 0, cells, entries, is_planar: false, probability, coding }
    }

    /// The anchor whose shape overlaps that of `rect` most; the first on a tie.
    pub fn best_anchor(self, rect: Rect) -> usize {
        best_shape((0..self.anchors.sizes.len()).map(|index| self.anchor(index)), rect)
    }

    /// Assigns each true box to the cell that holds its centre, in the slots that `slots` picks.
    /// A head that predicts a corner moves the centre there, by `shift` times the box's size.
    pub fn assign<S: Iterator<Item = u32>>(
        self,
        truths: Truths<'_>,
        shift: f32,
        slots: impl Fn(Rect) -> S,
        assignments: &mut Vec<Assignment>,
    ) {
        let Size { width, height } = self.cells;
        let index = |at: f32, cells: usize| ((at * cells as f32) as usize).min(cells - 1);
        for (image, bounds) in truths.starts.windows(2).enumerate() {
            for truth in bounds[0]..bounds[1] {
                let Truth { rect, .. } = truths.boxes[truth as usize];
                let row = image * height + index(rect.y + shift * rect.h, height);
                let pixel = (row * width + index(rect.x + shift * rect.w, width)) as u32;
                assignments.extend(slots(rect).map(|slot| Assignment { pixel, truth, slot }));
            }
        }
        assignments.sort_unstable();
    }
}

/// The index of the box whose shape overlaps that of `rect` most; the first on a tie.
pub fn best_shape(boxes: impl Iterator<Item = Rect>, rect: Rect) -> usize {
    let (mut best, mut best_iou) = (0, 0.0);
    for (index, other) in boxes.enumerate() {
        let iou = Rect::centred(other.w, other.h).iou(Rect::centred(rect.w, rect.h));
        if iou > best_iou {
            (best, best_iou) = (index, iou);
        }
    }
    best
}

pub fn score_or_zero(score: f32, threshold: f32) -> f32 {
    if score > threshold { score } else { 0.0 }
}

/// A logit at or below which the logistic cannot exceed `threshold`, even after rounding.
pub fn logit_below(threshold: f32) -> f32 {
    let threshold = threshold.clamp(0.0, 0.999);
    (threshold / (1.0 - threshold)).ln() - 0.01
}
