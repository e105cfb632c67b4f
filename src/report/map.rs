//! Prints the mAP results in Darknet's exact wording, since scripts parse them.

use crate::eval::Summary;
use crate::eval::coco::{Figure, Measure};
use crate::model::Model;
use crate::os::{out, outln};
use std::fmt::Write;

pub fn print_opening(model: &Model) {
    outln!("\n calculation mAP (mean average precision)...");
    super::network::print_heads(model);
}

/// Prints the block from `detections_count` to the mAP line.
pub fn print(summary: &Summary, names: &[String]) {
    let (totals, settings) = (summary.totals(), summary.settings);
    let (detections, truths) = (totals.detections, totals.truths);
    outln!("\n detections_count = {detections}, unique_truth_count = {truths}  ");
    let mut lines = String::new();
    for (id, (class, name)) in summary.classes.iter().zip(names).enumerate() {
        let (ap, counts) = (class.average_precision * 100.0, class.counts);
        let (tp, fp) = (counts.true_positives, counts.false_positives);
        _ = writeln!(
            lines,
            "class_id = {id}, name = {name}, ap = {ap:.2}%   \t (TP = {tp}, FP = {fp}) "
        );
    }
    out!("{lines}");

    let threshold = settings.score_threshold;
    let [precision, recall, f1] =
        [totals.precision(), totals.recall(), totals.f1()].map(two_decimals);
    outln!(
        "\n for conf_thresh = {threshold:.2}, precision = {precision}, recall = {recall}, F1-score = {f1} "
    );
    let (tp, fp, misses) =
        (totals.true_positives, totals.false_positives, totals.false_negatives());
    let iou = totals.average_iou() * 100.0;
    outln!(
        " for conf_thresh = {threshold:.2}, TP = {tp}, FP = {fp}, FN = {misses}, average IoU = {iou:.2} % "
    );

    let (iou, mean) = (settings.iou_threshold, summary.mean_average_precision());
    let method = match settings.points {
        0 => "Area-Under-Curve for each unique Recall".to_owned(),
        points => format!("{points} Recall-points"),
    };
    outln!("\n IoU threshold = {:2.0} %, used {method} ", iou * 100.0);
    outln!(" mean average precision (mAP@{iou:.2}) = {mean:.6}, or {:.2} % ", mean * 100.0);
    print_mean_over_present_classes(summary);
    if let Some(mean) = summary.map50_95 {
        outln!(" mAP50-95 = {mean:.6}, or {:.2} % ", mean * 100.0);
    }
}

/// This line is worded so that scripts that search for Darknet's mAP line do not match it.
fn print_mean_over_present_classes(summary: &Summary) {
    let (present, all) = (summary.present_classes(), summary.classes.len());
    if 0 < present && present < all {
        let mean = summary.mean_over_present_classes() * 100.0;
        outln!(" {present} of the {all} classes occur in this set; their mean AP is {mean:.2} % ");
    }
}

/// Prints in pycocotools' layout, where -1 means that no truth is in that range of areas.
pub fn print_coco(figures: &[Figure; 12]) {
    outln!();
    for figure in figures {
        let title = match figure.measure {
            Measure::Precision => "Average Precision  (AP)",
            Measure::Recall => "Average Recall     (AR)",
        };
        let iou = figure.iou.map_or_else(|| "0.50:0.95".to_owned(), |iou| format!("{iou:.2}"));
        let (area, most) = (figure.area.name(), figure.most_detections);
        let value = figure.value.unwrap_or(-1.0);
        outln!(" {title} @[ IoU={iou:<9} | area={area:>6} | maxDets={most:>3} ] = {value:.3}");
    }
}

pub fn print_points_hint() {
    outln!("\nSet -points flag:");
    outln!(" `-points 101` for MS COCO ");
    outln!(" `-points 11` for PascalVOC 2007 (uncomment `difficult` in voc.data) ");
    outln!(" `-points 0` (AUC) for ImageNet, PascalVOC 2010-2012, your custom dataset");
}

/// Formats with two decimals. NaN becomes `-nan`, which is how C prints the result of 0/0.
pub fn two_decimals(value: f32) -> String {
    if value.is_nan() { "-nan".to_owned() } else { format!("{value:.2}") }
}
