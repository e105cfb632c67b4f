//! The loss of one cell, and its negative gradient.

use super::{MAX_SLOTS, OBJECTNESS, Yolov5, assign, box_from};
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
    let [box_gain, class_gain, objectness_gain] =
        head.level_gains(batch.grids, level, batch.images);
    let matches = assign::count(batch, level).max(1) as f32;
    let (box_gain, class_gain) = (box_gain / matches, class_gain / matches);

    let (input, slots) = (batch.levels[level].pixel(pixel), head.boxes_per_cell());
    let logits_of = |slot: usize| slot * entries + OBJECTNESS + 1..(slot + 1) * entries;
    let (mut counts, mut targets) = ([0_u32; MAX_SLOTS], [0.0_f32; MAX_SLOTS]);
    let mut sums = LossSums::default();
    let [box_loss, class_loss, objectness_loss, ..] = &mut sums.0;
    gradient.fill(0.0);

    assign::for_each_match(head, batch, level, image, cell, |slot, _| counts[slot] += 1);
    for slot in (0..slots).filter(|&slot| counts[slot] > 0) {
        let (gain, logits) = (class_gain * counts[slot] as f32, &input[logits_of(slot)]);
        *class_loss +=
            gain * batch.math.background_loss(logits, -gain, &mut gradient[logits_of(slot)]);
    }
    assign::for_each_match(head, batch, level, image, cell, |slot, truth| {
        let (Rect { x, y, w, h }, anchor) = (truth.rect, head.anchor(batch.grids, level, slot));
        let (x, y) = (x - (cell % cells.width) as f32, y - (cell / cells.width) as f32);
        let (ciou, slopes) = overlap(&input[slot * entries..], anchor, [x, y, w, h]);
        let of_box = gradient[slot * entries..].iter_mut();
        of_box.zip(slopes).for_each(|(sum, slope)| *sum += box_gain * slope);
        *box_loss += box_gain * (1.0 - ciou);
        targets[slot] = targets[slot].max(ciou);
        let class = logits_of(slot).start + truth.class as usize;
        gradient[class] += class_gain;
        *class_loss -= class_gain * input[class];
    });
    for (slot, &target) in targets[..slots].iter().enumerate() {
        let channel = slot * entries + OBJECTNESS;
        gradient[channel] = objectness_gain * (target - logistic(input[channel]));
        *objectness_loss += objectness_gain * (softplus(input[channel]) - target * input[channel]);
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
