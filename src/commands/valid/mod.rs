//! `detector valid`: result files for the evaluation servers and tools of public data sets.

mod files;
mod formats;
mod ids;

use super::images;
use super::inference::{self, InferenceOptions};
use super::outputs::OverwriteGuard;
use crate::error::Result;
use crate::format::{class_map, labels};
use crate::loader::{Dataset, Labels};
use crate::os::errln;
use crate::report::bar::Bar;
use crate::report::network;
use formats::{Format, Results};
use std::path::{Path, PathBuf};
use std::time::Instant;

const SCORE_THRESHOLD: f32 = 0.001;
const DEFAULT_NMS_IOU: f32 = 0.6;

/// `stem`, if given, replaces the default beginning of the result files' names.
pub fn run(
    data: &Path,
    inference: &InferenceOptions,
    stem: Option<&Path>,
    overwrite: bool,
) -> Result<()> {
    let guard = OverwriteGuard::new(inference.inputs(Some(data)), overwrite);
    let data = inference::read_data(data)?;
    data.check_results()?;
    let format = Format::of(&data)?;
    let model = inference.read_model_for_images()?;
    let names = inference.class_names(&data, &model)?;
    let dataset = images::open_valid(&data, names.len(), Labels::Ignored, true)?;
    let default_nms = model.detector()?.selection.is_none().then_some(DEFAULT_NMS_IOU);
    let inference = InferenceOptions { nms: inference.nms.or(default_nms), ..inference.clone() };
    let detection = inference.detection(&model, SCORE_THRESHOLD)?;
    let most_truths = detection.selection.map_or(0, |_| most_truths(&dataset, names.len()));
    let mut detection = detection.for_scoring(&model, most_truths);
    let mut session = inference.open_for_set(&model, &dataset, &detection)?;
    detection.class_map = data.map.as_deref().map(class_map::read).transpose()?;
    // Suppress in pixels, as Darknet does: DIoU's distance between centres depends on the unit.
    detection.in_pixels = true;
    let prefix = data.results.join(stem.unwrap_or(format.default_stem().as_ref()));
    let mut results =
        Results::create(format, &prefix, &names, ids::assign(&dataset, format)?, &guard)?;

    network::print_heads(&model);
    let (start, bar, mut done) = (Instant::now(), Bar::new("Detecting", true), 0_usize);
    images::detect_all(&mut session, &dataset, detection, &bar, &|| false, |image, detections| {
        if !bar.is_shown() && done.is_multiple_of(4) {
            errln!("{}", done + 4);
        }
        done += 1;
        results.add(image, dataset.size(image), detections)
    })?;
    drop(bar);
    results.finish()?;
    errln!("Total Detection Time: {:.6} Seconds", start.elapsed().as_secs_f64());
    Ok(())
}

/// The boxes of the fullest image. A test set has no labels, so their faults are not reported.
fn most_truths(dataset: &Dataset, classes: usize) -> usize {
    let mut reader = labels::Reader::new(labels::Rules { classes, clip: false });
    let count = |path: PathBuf| {
        let mut truths = Vec::new();
        reader.read_for(&path, &mut truths);
        truths.len()
    };
    dataset.paths().map(count).max().unwrap_or(0)
}
