//! Converts the results of an evaluation to JSON.

use crate::eval::coco::Figure;
use crate::eval::{ClassSummary, Counts, Summary};
use serde_json::{Value, json};

/// Incremented when a key is removed or changes its meaning. Adding a key does not change it.
const VERSION: u32 = 1;

/// Ratios are from 0 to 1, and `null` where the denominator is 0.
pub fn json(
    summary: &Summary,
    names: &[String],
    images: usize,
    coco: Option<&[Figure; 12]>,
) -> Value {
    let settings = summary.settings;
    let mut figures = json!({
        "version": VERSION,
        "images": images,
        "iou_threshold": f32_json(settings.iou_threshold),
        "score_threshold": f32_json(settings.score_threshold),
        "points": settings.points,
        "map": summary.mean_average_precision(),
        "map_present_classes": summary.mean_over_present_classes(),
        "present_classes": summary.present_classes(),
    });
    add_counts(&mut figures, &summary.totals());
    if let Some(mean) = summary.map50_95 {
        figures["map50_95"] = mean.into();
    }
    if let Some(coco) = coco {
        figures["coco"] = coco.iter().map(|figure| (figure.name, figure.value)).collect();
    }
    let classes = summary.classes.iter().zip(names).enumerate();
    figures["classes"] = classes.map(|(id, (class, name))| class_json(id, name, class)).collect();
    figures
}

fn class_json(id: usize, name: &str, summary: &ClassSummary) -> Value {
    let mut figures = json!({ "id": id, "name": name, "ap": summary.average_precision });
    add_counts(&mut figures, &summary.counts);
    figures["best_f1"] = summary.best.map_or(Value::Null, |best| {
        let threshold = f32_json(best.threshold());
        json!({ "threshold": threshold, "precision": best.precision, "recall": best.recall, "f1": best.f1 })
    });
    figures["precision_by_recall"] = summary.curve.iter().copied().map(f32_json).collect();
    figures
}

fn add_counts(figures: &mut Value, counts: &Counts) {
    figures["truths"] = counts.truths.into();
    figures["detections"] = counts.detections.into();
    figures["true_positives"] = counts.true_positives.into();
    figures["false_positives"] = counts.false_positives.into();
    figures["false_negatives"] = counts.false_negatives().into();
    figures["precision"] = f32_json(counts.precision());
    figures["recall"] = f32_json(counts.recall());
    figures["f1"] = f32_json(counts.f1());
    figures["average_iou"] = counts.average_iou().into();
}

/// An `f32` as JSON in its shortest form: 0.3, where a cast to `f64` gives 0.30000001192092896.
pub fn f32_json(value: f32) -> Value {
    value.to_string().parse::<f64>().map_or(Value::Null, Value::from)
}
