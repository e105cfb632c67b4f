//! `detector valid`: result files for the evaluation servers and tools of public data sets.

mod files;
mod formats;
mod ids;

use super::images;
use super::inference::{self, InferenceOptions};
use super::outputs::OverwriteGuard;
use crate::error::Result;
use crate::format::class_map;
use crate::format::labels::{self, Annotations};
use crate::loader::{Dataset, Labels};
use crate::os::errln;
use crate::report::bar::Bar;
use crate::report::network;
use formats::{Format, Results};
use ids::Ids;
use std::path::Path;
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
    let annotations = data.valid()?.annotations(names.len())?;
    let default_nms = model.detector()?.selection.is_none().then_some(DEFAULT_NMS_IOU);
    let inference = InferenceOptions { nms: inference.nms.or(default_nms), ..inference.clone() };
    let detection = inference.detection(&model, SCORE_THRESHOLD)?;
    let most_truths =
        detection.selection.map_or(0, |_| most_truths(&dataset, names.len(), &annotations));
    let mut detection = detection.for_scoring(&model, most_truths);
    let mut session = inference.open_for_set(&model, &dataset, &detection)?;
    detection.class_map = data.map.as_deref().map(class_map::read).transpose()?;
    // Suppress in pixels, as Darknet does: DIoU's distance between centres depends on the unit.
    detection.in_pixels = true;
    let prefix = data.results.join(stem.unwrap_or(format.default_stem().as_ref()));
    let ids = Ids::assign(&dataset, format, &annotations, names.len())?;
    let mut results = Results::create(format, &prefix, &names, ids, &guard)?;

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
fn most_truths(dataset: &Dataset, classes: usize, annotations: &Annotations) -> usize {
    let mut reader = labels::Reader::new(labels::Rules { classes, clip: false });
    let count = |image| {
        let labels =
            reader.read_for(&dataset.path(image), || Some(dataset.size(image)), annotations);
        labels.map_or(0, |labels| labels.truths.len())
    };
    (0..dataset.len()).map(count).max().unwrap_or(0)
}
