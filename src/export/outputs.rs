//! The outputs of an exported model, made from every slot's box and scores.

use super::{ExportOptions, distance_nms};
use crate::detect::{DetectionSettings, Nms};
use crate::model::Model;
use crate::onnx::{Builder, Value, int, proto};

/// The rows of `detections` for Darknet's heads, which have no limit of their own.
const MAX_DETECTIONS: usize = 1000;

/// The decoded slots of all heads.
pub struct Slots {
    pub boxes: Vec<Value>,
    pub scores: Vec<Value>,
    pub count: usize,
    pub classes: usize,
}

/// Adds the last nodes, and describes the graph's outputs.
pub fn emit(
    b: &mut Builder,
    model: &Model,
    slots: &Slots,
    options: &ExportOptions,
) -> Vec<proto::ValueInfo> {
    let Slots { count, classes, .. } = *slots;
    let describe = |name, dims: &[usize]| proto::ValueInfo::batch_of(name, options.batch(), dims);
    let selection = options.selection(model);
    if selection.is_none() && !options.as_ultralytics {
        for (name, parts) in [("boxes", &slots.boxes), ("scores", &slots.scores)] {
            b.named_node(name, "Concat", &Vec::from_iter(parts), [int("axis", 1)]);
        }
        return vec![describe("boxes", &[count, 4]), describe("scores", &[count, classes])];
    }
    let (fractions, scores) = (b.concat(&slots.boxes, 1), b.concat(&slots.scores, 1));
    let mut boxes = fractions.clone();
    let name = if options.as_ultralytics { "output0" } else { "detections" };
    if options.as_ultralytics {
        let [width, height] = [model.net.input.width, model.net.input.height].map(|n| n as f32);
        boxes = b.apply_const("Mul", &boxes, &[count, 4], &[width, height].repeat(2 * count));
    }
    let Some(settings) = selection else {
        let parts = [boxes, scores].map(|part| b.transpose(&part, &[2, 1]));
        b.named_node(name, "Concat", &Vec::from_iter(&parts), [int("axis", 1)]);
        return vec![describe(name, &[4 + classes, count])];
    };
    let rows =
        settings.selection.map_or(MAX_DETECTIONS, |own| own.max_detections).min(count * classes);
    let kept = suppress(b, [&fractions, &scores], slots, &settings, rows);
    let best = best_rows(b, [&boxes, &kept], slots, rows, settings.threshold);
    b.named_node(name, "Identity", &[&best], []);
    vec![describe(name, &[rows, 6])]
}

/// The scores as `[batch, class, slot]`, with 0 for those that are suppressed.
fn suppress(
    b: &mut Builder,
    [boxes, scores]: [&Value; 2],
    slots: &Slots,
    settings: &DetectionSettings,
    most: usize,
) -> Value {
    let (mut scores, classes) = (b.transpose(scores, &[2, 1]), slots.classes);
    if settings.keeps_best_class() {
        let best = b.node("ArgMax", &[&scores], [int("axis", 1)]);
        let best = b.cast_to_float(&best);
        let numbers: Vec<_> = (0..classes).map(|class| class as f32).collect();
        let is_best = b.apply_const("Equal", &best, &[classes, 1], &numbers);
        scores = b.zero_unless(&is_best, &scores);
    }
    let Nms::ByClass(rule) = settings.nms else { return scores };
    if let Some(distance_power) = rule.distance_power {
        let (least_score, overlap) = (settings.threshold, rule.threshold);
        let rule = distance_nms::Rule { least_score, overlap, distance_power, most };
        return distance_nms::suppress(b, [boxes, &scores], slots, &rule);
    }
    let (most, overlap, threshold) =
        (b.list(&[most]), b.floats(&[1], &[rule.threshold]), b.floats(&[1], &[settings.threshold]));
    let inputs = [boxes, &scores, &most, &overlap, &threshold];
    let kept = b.node("NonMaxSuppression", &inputs, [int("center_point_box", 1)]);
    let (values, zeros) =
        (b.apply("GatherND", &[&scores, &kept]), b.apply_scalar("Mul", &scores, 0.0));
    b.apply("ScatterND", &[&zeros, &kept, &values])
}

/// Rows of left, top, right, bottom, score and class, best first, and then rows of zeros.
fn best_rows(
    b: &mut Builder,
    [boxes, scores]: [&Value; 2],
    slots: &Slots,
    rows: usize,
    threshold: f32,
) -> Value {
    let scores = b.reshape(scores, &[slots.classes * slots.count]);
    let most = b.list(&[rows]);
    let [scores, places] = b.top(&scores, &most).map(|column| b.reshape(&column, &[rows, 1]));
    let count = b.list(&[slots.count]);
    let (classes, places) =
        (b.apply("Div", &[&places, &count]), b.apply("Mod", &[&places, &count]));
    let boxes = b.node("GatherND", &[boxes, &places], [int("batch_dims", 1)]);
    let (centres, sizes) = (b.slice(&boxes, 2, 0..2), b.slice(&boxes, 2, 2..4));
    let halves = b.apply_scalar("Mul", &sizes, 0.5);
    let [low, high] = ["Sub", "Add"].map(|op| b.apply(op, &[&centres, &halves]));
    let (counts, classes) =
        (b.apply_scalar("Greater", &scores, threshold), b.cast_to_float(&classes));
    let all = b.concat(&[low, high, scores, classes], 2);
    b.zero_unless(&counts, &all)
}
