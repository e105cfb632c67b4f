//! Label statistics: boxes by class and by size, and how well the anchors suit the boxes.

use crate::commands::calc_anchors::{ANCHOR_FREE, anchors_in_use};
use crate::error::{Error, Warning};
use crate::eval::anchors::{self, Shape};
use crate::geometry::Truth;
use crate::loader::Dataset;
use crate::model::Model;
use crate::os::outln;

/// A network can hardly detect a box with a side below this many pixels.
const MIN_VISIBLE_SIDE: f32 = 4.0;
/// New anchors are advised if they would raise the mean IoU by this much.
const MIN_IOU_GAIN: f64 = 0.1;

pub fn print(
    train: &Dataset,
    valid: &Dataset,
    names: &[String],
    model: Option<&Model>,
    warnings: &mut Vec<Warning>,
) {
    outln!(
        "{:<12}{:>10}{:>12}{:>10}{:>16}",
        "List",
        "images",
        "background",
        "boxes",
        "most in one"
    );
    for (title, set) in [("  train", train), ("  valid", valid)] {
        let background = (0..set.len()).filter(|&image| set.truths(image).is_empty()).count();
        let (images, boxes, most) = (set.len(), truths(set).count(), set.most_truths());
        outln!("{title:<12}{images:>10}{background:>12}{boxes:>10}{most:>16}");
    }
    let shapes = shapes(train, model);
    if shapes.is_empty() {
        return;
    }
    print_classes(train, valid, names, warnings);
    let units = model.map_or("in the images' pixels".to_owned(), |model| {
        format!("at {} x {}", model.net.input.width, model.net.input.height)
    });
    print_sizes(&shapes, &units);
    if let Some(model) = model {
        let tiny = shapes.iter().filter(|[w, h]| w.min(*h) < MIN_VISIBLE_SIDE).count();
        if tiny > 0 {
            let warning = Error::new(format!(
                "boxes are under {MIN_VISIBLE_SIDE} pixels wide or high {units} ({tiny})"
            ));
            warnings
                .push(warning.in_file(&model.path).remedy("raise width and height if they matter"));
        }
        warnings.extend(print_anchors(&shapes, model));
    }
}

fn truths(set: &Dataset) -> impl Iterator<Item = &Truth> {
    (0..set.len()).flat_map(|image| set.truths(image))
}

/// The size of each box in input pixels of the network, or without one in pixels of its image.
fn shapes(set: &Dataset, model: Option<&Model>) -> Vec<Shape> {
    let of_image = |image| {
        let (size, net) = (set.size(image), model.map(|model| &model.net));
        let letterboxed = net.is_some_and(|net| net.letter_box).then_some(size);
        anchors::shapes_in(net.map_or(size, |net| net.input.size()), letterboxed, set.truths(image))
    };
    (0..set.len()).flat_map(of_image).collect()
}

fn print_classes(train: &Dataset, valid: &Dataset, names: &[String], warnings: &mut Vec<Warning>) {
    let mut counts = vec![[0_usize; 2]; names.len()];
    for (column, set) in [train, valid].into_iter().enumerate() {
        for class in truths(set).map(|truth| truth.class as usize) {
            counts.resize(counts.len().max(class + 1), [0; 2]);
            counts[class][column] += 1;
        }
    }
    outln!("\nBoxes per class\n{:>7}{:>10}{:>10}  name", "class", "train", "valid");
    for (class, [train, valid]) in counts.iter().enumerate() {
        outln!("{class:>7}{train:>10}{valid:>10}  {}", names.get(class).map_or("", String::as_str));
    }
    let consequences =
        ["training box, so they cannot be learnt", "validation box, so their AP is 0"];
    for (column, consequence) in
        consequences.iter().enumerate().take(if valid.is_empty() { 1 } else { 2 })
    {
        let mut absent = (0..counts.len()).filter(|&class| counts[class][column] == 0);
        if let Some(first) = absent.next() {
            let count = 1 + absent.count();
            warnings.push(Error::new(format!(
                "classes have no {consequence} ({count}): the first is class {first}"
            )));
        }
    }
}

fn print_sizes(shapes: &[Shape], units: &str) {
    outln!("\nTraining boxes {units}");
    outln!("{:<8}{:>9}{:>9}{:>9}{:>9}{:>9}", "", "least", "5%", "median", "95%", "most");
    for (axis, title) in ["width", "height"].into_iter().enumerate() {
        let mut sides: Vec<f32> = shapes.iter().map(|shape| shape[axis]).collect();
        sides.sort_unstable_by(f32::total_cmp);
        let at = |percent: usize| format!("{:>9.1}", sides[(sides.len() - 1) * percent / 100]);
        outln!("  {title:<6}{}", [0, 5, 50, 95, 100].map(at).concat());
    }
}

fn print_anchors(shapes: &[Shape], model: &Model) -> Option<Warning> {
    let used = anchors_in_use(model);
    if used.is_empty() {
        outln!("\n{ANCHOR_FREE}");
        return None;
    }
    let fitted = anchors::fit(shapes, used.len(), 0)?.anchors;
    outln!("\n{:<24}{:>10}{:>22}", "Anchors", "mean IoU", "boxes below IoU 0.5");
    let [cfg_iou, fitted_iou] =
        [("in the cfg", &used), ("fitted to these boxes", &fitted)].map(|(title, anchors)| {
            let mean = anchors::mean_iou(shapes, anchors);
            let poor =
                shapes.iter().filter(|&&shape| anchors::best_iou(shape, anchors) < 0.5).count();
            outln!("  {title:<22}{:>9.1}%{poor:>22}", 100.0 * mean);
            mean
        });
    (fitted_iou - cfg_iou > MIN_IOU_GAIN).then(|| {
        let remedy = "`darknet detector calc_anchors DATA CFG` fits new ones";
        Error::new("the anchors suit these boxes poorly").in_file(&model.path).remedy(remedy)
    })
}
