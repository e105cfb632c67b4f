//! The loss of one cell, and its negative gradient.

use super::{OBJECTNESS, Yolov5, assign, box_from};
use crate::geometry::Rect;
use crate::objective::Objective;
use crate::objective::ciou::{Corners, edges_around};
use crate::ops::{LossInputs, LossSums, logistic, softplus};

/// The sums are the box, class and objectness losses, times their gains and the number of images.
pub fn of_cell(
    head: &Yolov5,
    batch: &LossInputs<'_>,
    level: usize,
    pixel: usize,
    gradient: &mut [f32],
) -> LossSums {
    let (cells, entries) = (batch.grids.levels[level], head.levels[level].entries());
    let (image, cell) = (pixel / cells.area(), pixel % cells.area());
    // Each part is a mean over the level, times the number of images.
    let [box_gain, class_gain, objectness_gain] = head.scaled_gains(batch.grids);
    let per_match = batch.images as f32 / assign::count(batch, level).max(1) as f32;
    let (box_gain, class_gain) =
        (box_gain * per_match, class_gain * per_match / head.classes() as f32);
    let objectness_gain =
        objectness_gain * head.balance[level] / (cells.area() * head.boxes_per_cell()) as f32;

    let mut sums = LossSums::default();
    let [box_loss, class_loss, objectness_loss, ..] = &mut sums.0;
    let inputs = batch.levels[level].pixel(pixel).chunks_exact(entries);
    gradient.fill(0.0);
    for (slot, (input, gradient)) in inputs.zip(gradient.chunks_exact_mut(entries)).enumerate() {
        let (anchor, logits) = (head.anchor(batch.grids, level, slot), &input[OBJECTNESS + 1..]);
        let (gradient, of_logits) = gradient.split_at_mut(OBJECTNESS + 1);
        let fitting = || {
            let truths = assign::truths_at(batch, image, level, cell);
            truths.filter(|truth| assign::fits(head, anchor, truth.rect))
        };
        let (count, mut target) = (fitting().count() as f32, 0.0_f32);
        if count > 0.0 {
            let gain = class_gain * count;
            *class_loss += gain * batch.math.background_loss(logits, -gain, of_logits);
            for truth in fitting() {
                let Rect { x, y, w, h } = truth.rect;
                let (x, y) = (x - (cell % cells.width) as f32, y - (cell / cells.width) as f32);
                let (ciou, slopes) = overlap(input, anchor, [x, y, w, h]);
                gradient.iter_mut().zip(slopes).for_each(|(sum, slope)| *sum += box_gain * slope);
                *box_loss += box_gain * (1.0 - ciou);
                target = target.max(ciou);
                of_logits[truth.class as usize] += class_gain;
                *class_loss -= class_gain * logits[truth.class as usize];
            }
        }
        let logit = input[OBJECTNESS];
        gradient[OBJECTNESS] = objectness_gain * (target - logistic(logit));
        *objectness_loss += objectness_gain * (softplus(logit) - target * logit);
    }
    sums
}

/// The CIoU of a slot's box with `truth`, and its derivatives by the box's four logits. The truth
/// is in cells, from the corner of the slot's cell.
fn overlap(input: &[f32], [width, height]: [f32; 2], truth: [f32; 4]) -> (f32, [f32; 4]) {
    let outputs: [f32; 4] = std::array::from_fn(|entry| logistic(input[entry]));
    let [x, y, w, h] = box_from(outputs);
    let predicted = Corners::new(edges_around([x, y, w * width, h * height]));
    let (ciou, [left, top, right, bottom]) =
        predicted.ciou_with_slopes(Corners::new(edges_around(truth)));
    let by_output = [
        2.0 * (left + right),
        2.0 * (top + bottom),
        4.0 * outputs[2] * width * (right - left),
        4.0 * outputs[3] * height * (bottom - top),
    ];
    (ciou, std::array::from_fn(|i| by_output[i] * outputs[i] * (1.0 - outputs[i])))
}
