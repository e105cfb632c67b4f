//! Turns the head's logits into boxes and scores. A score is objectness times class.

use super::{OBJECTNESS, Yolov5, box_from};
use crate::objective::anchors::onnx::ENTRY_AXIS;
use crate::objective::anchors::{logit_below, score_or_zero};
use crate::objective::{Boxes, Candidate};
use crate::onnx::{Builder, Value};
use crate::ops::{Activation, BoxLevel, Curve, Grids, logistic};

pub fn on_host(
    head: &Yolov5,
    grids: &Grids,
    outputs: &[f32],
    threshold: f32,
    boxes: &mut dyn Boxes,
) {
    let bar = logit_below(threshold);
    let mut slots = outputs.chunks_exact(head.levels[0].entries());
    for grid in (0..head.levels.len()).map(|level| head.grid(grids, level)) {
        let per_cell = grid.anchors.mask.len();
        let of_level = (0..grid.slots()).zip(&mut slots);
        for (slot, entries) in of_level.filter(|(_, entries)| entries[OBJECTNESS] > bar) {
            let objectness = logistic(entries[OBJECTNESS]);
            if objectness <= threshold {
                continue;
            }
            let shape = box_from(std::array::from_fn(|entry| logistic(entries[entry])));
            let rect = grid.place(slot / per_cell, slot % per_cell, shape);
            let scores = boxes.add(Candidate { rect, objectness, gaussian: None });
            let classes = scores.iter_mut().zip(&entries[OBJECTNESS + 1..]);
            for (score, &logit) in classes.filter(|(_, logit)| **logit > bar) {
                *score = score_or_zero(objectness * logistic(logit), threshold);
            }
        }
    }
}

pub fn box_levels(head: &Yolov5, grids: &Grids) -> Vec<BoxLevel> {
    let of_level = |level| {
        let grid = head.grid(grids, level);
        grid.box_level(Curve::Logistic, grid.coding(Curve::WideLogistic, Curve::SquaredLogistic))
    };
    (0..head.levels.len()).map(of_level).collect()
}

pub fn in_onnx(head: &Yolov5, b: &mut Builder, grids: &Grids, inputs: &[Value]) -> [Value; 2] {
    let (mut boxes, mut scores) = (Vec::new(), Vec::new());
    for (level, input) in inputs.iter().enumerate() {
        let grid = head.grid(grids, level);
        let slots = grid.onnx_slots(b, input);
        let slots = b.activate(&slots, Activation::Logistic);
        let entries = [0..2, 2..4, 4..5, 5..grid.anchors.entries()];
        let [offsets, roots, objectness, classes] =
            entries.map(|entries| b.slice(&slots, ENTRY_AXIS, entries));
        let sides = b.apply("Mul", &[&roots, &roots]);
        let parts = [grid.onnx_centres(b, &offsets, 2.0), grid.onnx_sides(b, &sides, 4.0)];
        boxes.push(b.concat(&parts, ENTRY_AXIS));
        scores.push(grid.onnx_scores(b, &classes, &objectness));
    }
    [b.concat(&boxes, 1), b.concat(&scores, 1)]
}
