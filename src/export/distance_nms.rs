//! NMS by DIoU, which ONNX has no operator for, as a loop that keeps one box in each turn.

use super::outputs::Slots;
use crate::onnx::{Builder, Value, int, ints, proto};

pub struct Rule {
    pub least_score: f32,
    pub overlap: f32,
    pub distance_power: f32,
    /// The most boxes that are kept.
    pub most: usize,
}

/// Takes `boxes` as `[batch, slot, 4]`. Returns `scores`, which are `[batch, class, slot]`, with 0
/// for those that are not kept.
pub fn suppress(
    b: &mut Builder,
    [boxes, scores]: [&Value; 2],
    slots: &Slots,
    rule: &Rule,
) -> Value {
    let scores = b.reshape(scores, &[slots.classes * slots.count]);
    let [candidates, places] = above(b, &scores, rule.least_score);
    let count = b.list(&[slots.count]);
    let [classes, slot] = ["Div", "Mod"].map(|op| b.apply(op, &[&places, &count]));
    let boxes = b.transpose(boxes, &[2, 1]);
    let [x, y, w, h] = [0, 1, 2, 3].map(|part| {
        let all = b.slice(&boxes, 1, part..part + 1);
        let all = b.reshape(&all, &[slots.count]);
        b.node("GatherElements", &[&all, &slot], [int("axis", 1)])
    });

    let none = b.apply_scalar("Mul", &candidates, 0.0);
    let [_, kept] = b.repeat(rule.most, [&candidates, &none], any_left, |b, [left, kept]| {
        let best = b.node("ArgMax", &[left], [int("axis", 1)]);
        let mut of_best = |all: &Value| b.node("GatherElements", &[all, &best], [int("axis", 1)]);
        let (score, class, rect) =
            (of_best(left), of_best(&classes), [&x, &y, &w, &h].map(of_best));
        let taken = b.node("ScatterElements", &[&none, &best, &score], [int("axis", 1)]);
        let overlaps = diou(b, [rect.each_ref(), [&x, &y, &w, &h]], rule.distance_power);
        let (is_near, is_same_class) = (
            b.apply_scalar("Greater", &overlaps, rule.overlap),
            b.apply("Equal", &[&classes, &class]),
        );
        let is_suppressed = b.apply("And", &[&is_near, &is_same_class]);
        let (stays, others) = (b.apply("Not", &[&is_suppressed]), b.apply("Sub", &[left, &taken]));
        [b.zero_unless(&stays, &others), b.apply("Add", &[kept, &taken])]
    });
    let zeros = b.apply_scalar("Mul", &scores, 0.0);
    let all = b.node("ScatterElements", &[&zeros, &places, &kept], [int("axis", 1)]);
    b.reshape(&all, &[slots.classes, slots.count])
}

/// Each image's scores above `least`, padded with 0 to the longest list, and their places.
fn above(b: &mut Builder, scores: &Value, least: f32) -> [Value; 2] {
    let counts = b.apply_scalar("Greater", scores, least);
    let (scores, ones, axis) =
        (b.zero_unless(&counts, scores), b.cast_to_float(&counts), b.list(&[1]));
    let per_image = b.apply("ReduceSum", &[&ones, &axis]);
    let most = b.node("ReduceMax", &[&per_image], [ints("axes", &[0]), int("keepdims", 0)]);
    let most = b.apply_scalar("Max", &most, 1.0);
    let most = b.node("Cast", &[&most], [int("to", proto::INT64 as usize)]);
    b.top(&scores, &most)
}

fn any_left(b: &mut Builder, [left, _]: [&Value; 2]) -> Value {
    let best = b.node("ReduceMax", &[left], [int("keepdims", 0)]);
    b.apply_scalar("Greater", &best, 0.0)
}

/// As `Rect::diou`, for boxes of x, y, w and h.
fn diou(b: &mut Builder, boxes: [[&Value; 4]; 2], power: f32) -> Value {
    let [[shared_w, span_x, dx], [shared_h, span_y, dy]] = [0, 1].map(|axis| {
        let [[low, high], [other_low, other_high]] = boxes.map(|rect| {
            let half = b.apply_scalar("Mul", rect[axis + 2], 0.5);
            ["Sub", "Add"].map(|op| b.apply(op, &[rect[axis], &half]))
        });
        let [shared, span] = [["Min", "Max"], ["Max", "Min"]].map(|[of_highs, of_lows]| {
            let end = b.apply(of_highs, &[&high, &other_high]);
            let start = b.apply(of_lows, &[&low, &other_low]);
            b.apply("Sub", &[&end, &start])
        });
        [b.apply("Relu", &[&shared]), span, b.apply("Sub", &[boxes[0][axis], boxes[1][axis]])]
    });
    let shared = b.apply("Mul", &[&shared_w, &shared_h]);
    let [area, other_area] = boxes.map(|[_, _, w, h]| b.apply("Mul", &[w, h]));
    let both = b.apply("Add", &[&area, &other_area]);
    let union = b.apply("Sub", &[&both, &shared]);
    let iou = b.apply("Div", &[&shared, &union]);
    let [distance, diagonal] = [[dx, dy], [span_x, span_y]].map(|sides| {
        let [across, down] = sides.map(|side| b.apply("Mul", &[&side, &side]));
        b.apply("Add", &[&across, &down])
    });
    let ratio = b.apply("Div", &[&distance, &diagonal]);
    let penalty = b.apply_scalar("Pow", &ratio, power);
    b.apply("Sub", &[&iou, &penalty])
}
