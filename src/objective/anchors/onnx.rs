//! ONNX decoding for anchor heads. Tensors are `[batch, slot, entry]`. A slot is one anchor of one
//! cell, ordered by row, column and anchor. Its entries are its box, objectness and classes.

use super::Grid;
use crate::geometry::Size;
use crate::onnx::{Builder, Value};

pub const ENTRY_AXIS: usize = 2;

impl Grid<'_> {
    /// Rearranges the head's NCHW input into `[batch, slot, entry]`.
    pub fn onnx_slots(self, b: &mut Builder, input: &Value) -> Value {
        let by_cell = b.transpose(input, &[2, 3, 1]);
        b.reshape(&by_cell, &[self.slots(), self.anchors.entries()])
    }

    /// Computes box centres: `(cell + offset * scale_x_y - (scale_x_y - 1) / 2) / cells`.
    pub fn onnx_centres(self, b: &mut Builder, offsets: &Value, scale_x_y: f32) -> Value {
        let (Size { width, height }, dims) = (self.cells, [self.slots(), 2]);
        let corner =
            |index: usize, cells: usize| (index as f32 - (scale_x_y - 1.0) / 2.0) / cells as f32;
        let cells = (0..self.slots()).map(|slot| slot / self.anchors.mask.len());
        let corners: Vec<_> = cells
            .flat_map(|cell| [corner(cell % width, width), corner(cell / width, height)])
            .collect();
        let cell = [scale_x_y / width as f32, scale_x_y / height as f32];
        let offsets = b.apply_const("Mul", offsets, &dims, &cell.repeat(self.slots()));
        b.apply_const("Add", &offsets, &dims, &corners)
    }

    /// Computes box widths and heights in fractions of the image: `sides * factor * anchor`.
    pub fn onnx_sides(self, b: &mut Builder, sides: &Value, factor: f32) -> Value {
        let anchors = self.anchors.mask.iter().map(|&index| self.anchor(index));
        let of_cell: Vec<_> = anchors.flat_map(|rect| [factor * rect.w, factor * rect.h]).collect();
        b.apply_const("Mul", sides, &[self.slots(), 2], &of_cell.repeat(self.cells.area()))
    }

    /// Multiplies each class's probability by its slot's `confidence`.
    pub fn onnx_scores(self, b: &mut Builder, classes: &Value, confidence: &Value) -> Value {
        let confidence =
            b.broadcast(confidence, &[self.slots(), 1], &[self.slots(), self.anchors.classes]);
        b.apply("Mul", &[classes, &confidence])
    }
}
