//! Decodes one image's outputs, laid out as `[slot][entry][cell]`: anchor, channel, grid position.

use super::Yolo;
use crate::objective::anchors::{Grid, score_or_zero};
use crate::objective::{Boxes, Candidate, Uncertainty};
use crate::ops::{Anchored, BoxLevel, Curve};

pub fn decode(yolo: &Yolo, grid: Grid<'_>, outputs: &[f32], threshold: f32, boxes: &mut dyn Boxes) {
    let (anchors, cells) = (grid.anchors, grid.cells.area());
    for cell in 0..cells {
        for slot in 0..anchors.mask.len() {
            let index = |entry: usize| (slot * anchors.entries() + entry) * cells + cell;
            let entry = |entry: usize| outputs[index(entry)];
            let objectness = entry(anchors.objectness_entry);
            if objectness.is_nan() || objectness <= threshold {
                continue;
            }
            let gaussian = yolo.gaussian.map(|gaussian| Uncertainty {
                values: [1, 3, 5, 7].map(entry),
                point: gaussian.point,
            });
            let rect = yolo.box_of(grid, cell, slot, yolo.box_entries().map(entry));
            let certainty = gaussian.map_or(1.0, |g| 1.0 - g.values.iter().sum::<f32>() / 4.0);
            let probabilities =
                outputs[index(anchors.objectness_entry + 1)..].iter().step_by(cells);
            let scores = boxes.add(Candidate { rect, objectness, gaussian });
            for (score, probability) in scores.iter_mut().zip(probabilities) {
                *score = score_or_zero(objectness * probability * certainty, threshold);
            }
        }
    }
}

pub fn box_level(yolo: &Yolo, grid: Grid<'_>) -> BoxLevel {
    let side = if yolo.new_coords { Curve::Square } else { Curve::Exponential };
    let gaussian_shift = yolo.gaussian.map(|gaussian| gaussian.point.shift());
    let coding = Anchored { gaussian_shift, ..grid.coding(Curve::Identity, side) };
    BoxLevel { is_planar: true, ..grid.box_level(Curve::Identity, coding) }
}
