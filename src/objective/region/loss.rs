//! The deltas (negative gradients) of one slot (an anchor of a cell) of `[region]`.

use super::{BEST_PREDICTION, FIRST_CLASS, OBJECTNESS, Region, box_of, softmax};
use crate::geometry::Truth;
use crate::objective::anchors::{Slot, best_shape, focal_factor};
use crate::ops::logistic;

/// For the first `WARM_UP_IMAGES`, every box is trained towards its anchor, by `WARM_UP_SCALE`.
pub const WARM_UP_IMAGES: u32 = 12_800;
const WARM_UP_SCALE: f32 = 0.01;

/// Writes the slot's deltas. `cell_inputs` holds the inputs of all slots of its cell.
pub fn train(region: &Region, mut slot: Slot<'_>, cell_inputs: &[f32], images_seen: u32) {
    let (grid, index) = (slot.grid, slot.index);
    let predicted = box_of(grid, slot.cell, index, slot.input);
    let objectness = logistic(slot.input[OBJECTNESS]);
    slot.sums.any_objectness += objectness;

    slot.delta[OBJECTNESS] = if region.classfix == -1 {
        let iou = slot.best_truth(predicted, 0.0).map_or(0.0, |(_, iou)| iou);
        region.noobject_scale * logistic_delta(iou, objectness)
    } else if let Some((truth, _)) = slot.best_truth(predicted, region.thresh) {
        if region.classfix > 0 {
            let weight = if region.classfix == 2 { objectness } else { 1.0 };
            train_classes(region, &mut slot, truth, region.class_scale * weight);
        }
        0.0
    } else {
        region.noobject_scale * logistic_delta(0.0, objectness)
    };
    if images_seen < WARM_UP_IMAGES {
        train_box(&mut slot, [0.5, 0.5, 0.0, 0.0], WARM_UP_SCALE);
    }

    let is_for_this_slot = |&(assigned, truth): &(u32, Truth)| {
        if assigned != BEST_PREDICTION {
            return assigned as usize == index;
        }
        let inputs = cell_inputs.chunks_exact(grid.anchors.entries()).enumerate();
        best_shape(inputs.map(|(slot, input)| box_of(grid, 0, slot, input)), truth.rect) == index
    };
    for (_, truth) in slot.truths_of_pixel().filter(is_for_this_slot) {
        let (rect, anchor) = (truth.rect, slot.anchor());
        let [x, y] = slot.offset_of(rect.x, rect.y);
        let targets = [x, y, (rect.w / anchor.w).ln(), (rect.h / anchor.h).ln()];
        train_box(&mut slot, targets, region.coord_scale);
        let iou = predicted.iou(rect);
        let target = if region.rescore { iou } else { 1.0 };
        slot.delta[OBJECTNESS] = region.object_scale * logistic_delta(target, objectness);
        let probability = train_classes(region, &mut slot, truth, region.class_scale);
        slot.record_assignment(predicted, rect, iou, [objectness, probability]);
    }
    slot.finish(1.0);
}

/// The squared error's delta, through the logistic that gave `output`.
fn logistic_delta(target: f32, output: f32) -> f32 {
    (target - output) * output * (1.0 - output)
}

fn train_box(slot: &mut Slot<'_>, targets: [f32; 4], scale: f32) {
    slot.trained = true;
    for (entry, target) in targets.into_iter().enumerate() {
        let input = slot.input[entry];
        let delta =
            if entry < 2 { logistic_delta(target, logistic(input)) } else { target - input };
        slot.delta[entry] = scale * delta;
    }
}

/// Writes the class deltas, and returns the true class's probability.
fn train_classes(region: &Region, slot: &mut Slot<'_>, truth: Truth, mut scale: f32) -> f32 {
    slot.trained = true;
    let class = slot.class_of(truth);
    let (inputs, deltas) = (&slot.input[FIRST_CLASS..], &mut slot.delta[FIRST_CLASS..]);
    let Some(tree) = &region.tree else {
        region.class_probabilities(inputs, deltas);
        let probability = deltas[class];
        if region.anchors.focal_loss {
            scale *= focal_factor(probability);
        }
        for (other, delta) in deltas.iter_mut().enumerate() {
            *delta = scale * (f32::from(other == class) - *delta);
        }
        return probability;
    };
    let mut product = 1.0;
    for ancestor in std::iter::successors(Some(class), |&class| tree.parents[class]) {
        let group = tree.groups[tree.group_of[ancestor]].clone();
        for (sibling, probability) in group.clone().zip(softmax(&inputs[group])) {
            deltas[sibling] = scale * (f32::from(sibling == ancestor) - probability);
            if sibling == ancestor {
                product *= probability;
            }
        }
    }
    product
}
