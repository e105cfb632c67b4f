//! `detector map`: how well a model finds the labelled boxes of the validation list.

use super::images;
use super::inference::{self, InferenceOptions};
use super::json_output::Destination;
use super::outputs::OverwriteGuard;
use crate::detect::Detections;
use crate::error::Result;
use crate::eval::coco::{CocoScorer, Extent, Figure};
use crate::eval::mistakes::Mistakes;
use crate::eval::{Difficult, Evaluator, LOWEST_SCORE, ScoringSettings, Summary};
use crate::loader::{Dataset, Labels};
use crate::os::{self, err, errln};
use crate::report::bar::Bar;
use crate::report::page::Page;
use crate::report::{self, figures};
use std::path::{Path, PathBuf};
use std::time::Instant;

const TITLE_PREFIX: &str = "Evaluation of";

#[derive(Clone, Debug)]
pub struct MapOptions {
    pub data: PathBuf,
    pub inference: InferenceOptions,
    /// The score above which true and false positives are counted. Average precision ignores it.
    pub threshold: f32,
    pub iou_threshold: f32,
    /// The number of recall points: at least 2, or 0 for the area under the curve.
    pub points: usize,
    pub coco: bool,
    pub json: Option<Destination>,
    /// The folder for the HTML page.
    pub report: Option<PathBuf>,
    /// Let the HTML page replace a file that `map` did not write.
    pub overwrite: bool,
}

impl MapOptions {
    pub fn new(data: &Path, inference: InferenceOptions) -> Self {
        let (data, json, report) = (data.to_owned(), None, None);
        Self {
            data,
            inference,
            threshold: 0.25,
            iou_threshold: 0.5,
            points: 0,
            coco: false,
            json,
            report,
            overwrite: false,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Outcome {
    pub summary: Summary,
    pub names: Vec<String>,
    pub images: usize,
    pub coco: Option<[Figure; 12]>,
}

impl Outcome {
    pub fn json(&self) -> serde_json::Value {
        figures::json(&self.summary, &self.names, self.images, self.coco.as_ref())
    }
}

/// Calls `progress(images done, total images)`. Fails if `wants_to_stop` returns true.
pub fn run(
    options: &MapOptions,
    progress: &mut dyn FnMut(usize, usize),
    wants_to_stop: &dyn Fn() -> bool,
) -> Result<Outcome> {
    let verbose = !options.inference.quiet;
    let inputs = || options.inference.inputs(Some(&options.data));
    options.json.as_ref().map_or(Ok(()), |json| json.prepare("map_present_classes", inputs()))?;
    let page = options.report.as_ref().map(|folder| folder.join("index.html"));
    if let Some(page) = &page {
        let is_report = |start: &str| start.contains(&format!("\n<title>{TITLE_PREFIX} "));
        OverwriteGuard::new(inputs(), options.overwrite).check(page, is_report)?;
    }
    let data = inference::read_data(&options.data)?;
    let model = options.inference.read_model_for_images()?;
    let names = options.inference.class_names(&data, &model)?;
    let dataset = images::open_valid(&data, names.len(), Labels::Unclipped, verbose)?;
    let difficult = Difficult::read(&data, names.len())?;
    options.report.as_deref().map_or(Ok(()), os::create_folder)?;
    let most_truths = difficult.most_boxes(&dataset);
    let detection =
        options.inference.detection(&model, LOWEST_SCORE)?.for_scoring(&model, most_truths);
    let mut session = options.inference.open_for_set(&model, &dataset, &detection)?;
    let extent =
        Extent { classes: names.len(), most_truths, most_boxes: detection.most_boxes(&model) };
    let map50_95 = detection.selection.is_some();
    let mut scorers = Scorers::new(options, extent, map50_95, &dataset, &difficult);

    if verbose {
        report::map::print_opening(&model);
    }
    let (start, bar, mut done) = (Instant::now(), Bar::new("Evaluating", verbose), 0_usize);
    images::detect_all(
        &mut session,
        &dataset,
        detection,
        &bar,
        wants_to_stop,
        |image, detections| {
            scorers.add(image, detections)?;
            if verbose && !bar.is_shown() && done.is_multiple_of(4) {
                err!("\r{}", done + 4);
            }
            done += 1;
            progress(done, dataset.len());
            Ok(())
        },
    )?;
    drop(bar);

    let (summary, coco) =
        (scorers.summary.finish()?, scorers.coco.map(CocoScorer::figures).transpose()?);
    let outcome = Outcome { summary, names, images: dataset.len(), coco };
    if verbose {
        report::map::print(&outcome.summary, &outcome.names);
        outcome.coco.iter().for_each(report::map::print_coco);
        errln!("Total Detection Time: {} Seconds", start.elapsed().as_secs());
        report::map::print_points_hint();
        report::timing::print(&session);
    }
    options.json.as_ref().map_or(Ok(()), |json| json.write(&outcome.json()))?;
    if let Some((page, mistakes)) = page.zip(scorers.mistakes) {
        write_page(&page, options, &outcome, &mistakes, &dataset)?;
    }
    Ok(outcome)
}

struct Scorers<'a> {
    dataset: &'a Dataset,
    difficult: &'a Difficult,
    summary: Evaluator,
    coco: Option<CocoScorer>,
    mistakes: Option<Mistakes>,
}

impl<'a> Scorers<'a> {
    fn new(
        options: &MapOptions,
        extent: Extent,
        map50_95: bool,
        dataset: &'a Dataset,
        difficult: &'a Difficult,
    ) -> Self {
        let MapOptions { threshold: score_threshold, iou_threshold, points, .. } = *options;
        let settings =
            ScoringSettings { classes: extent.classes, iou_threshold, score_threshold, points };
        let spill_folder = std::env::temp_dir();
        Self {
            dataset,
            difficult,
            summary: Evaluator::new(settings, extent, map50_95, &spill_folder),
            coco: options.coco.then(|| CocoScorer::new(extent, &spill_folder)),
            mistakes: options.report.is_some().then(|| Mistakes::new(settings)),
        }
    }

    fn add(&mut self, image: usize, detections: &Detections) -> Result<()> {
        let labels = self.difficult.ground_truth(self.dataset, image);
        if let Some(mistakes) = &mut self.mistakes {
            mistakes.add(image, detections, labels);
        }
        if let Some(coco) = &mut self.coco {
            coco.add(image, self.dataset.size(image), detections, labels)?;
        }
        self.summary.add(image, self.dataset.size(image), detections, labels)
    }
}

fn write_page(
    path: &Path,
    options: &MapOptions,
    outcome: &Outcome,
    mistakes: &Mistakes,
    dataset: &Dataset,
) -> Result<()> {
    let model = options.inference.weights.as_ref().unwrap_or(&options.inference.cfg);
    let (cfg, data) = (options.inference.cfg.display(), options.data.display());
    let worst_paths: Vec<_> = mistakes.worst.iter().map(|bad| dataset.path(bad.image)).collect();
    let truths = outcome.summary.totals().truths;
    let page = Page {
        title: &format!("{TITLE_PREFIX} {}", model.file_name().unwrap_or_default().display()),
        subtitle: &format!("{cfg} on the {} images and {truths} boxes of {data}", outcome.images),
        names: &outcome.names,
        summary: &outcome.summary,
        coco: outcome.coco.as_ref(),
        mistakes,
        worst_paths: &worst_paths,
    };
    os::write_atomically(path, |file| write!(file, "{page}"))?;
    if !options.inference.quiet {
        errln!("The report is in {}", path.display());
    }
    Ok(())
}
