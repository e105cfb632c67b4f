//! Opens a list of images, and runs a network over it.

use crate::detect::{DetectionSettings, Detections, Detector};
use crate::error::{Error, Result};
use crate::format::data::DataFile;
use crate::format::findings::{BAD_IMAGES, Findings, Problem};
use crate::format::list::ImageList;
use crate::geometry::Size;
use crate::image::Header;
use crate::loader::{Dataset, Labels, LoaderWarning, ScanOptions};
use crate::os;
use crate::report::bar::Bar;
use crate::report::warn;
use crate::session::Session;
use std::path::Path;
use std::sync::Arc;

static UNDECODABLE: Problem =
    Problem::warning("images cannot be decoded, and are skipped", "").listed_in(BAD_IMAGES);

pub fn scan(list: &ImageList, options: &ScanOptions, verbose: bool) -> Result<(Dataset, Findings)> {
    let bar = Bar::new("Scanning", verbose);
    Dataset::scan(list, options, &mut |done, total| bar.show(done, total))
}

/// The upright size of an image, if it can be read.
pub fn size_of(image: &Path) -> Option<Size> {
    Header::read(image).ok().map(|header| header.size())
}

/// Scans the .data file's `valid=` list, and reports the problems of its images and labels.
pub fn open_valid(
    data: &DataFile,
    classes: usize,
    labels: Labels,
    verbose: bool,
) -> Result<Arc<Dataset>> {
    let options = ScanOptions { classes, labels, threads: os::cpu_count() };
    let (dataset, findings) = scan(&data.valid()?, &options, verbose)?;
    report_findings(&findings).map(|()| Arc::new(dataset))
}

/// Prints the warnings and appends to `bad.list` and `bad_label.list`. Fails if there is an error.
pub fn report_findings(findings: &Findings) -> Result<()> {
    let write_failure = findings.write_lists();
    findings.warnings().iter().chain(&write_failure).for_each(warn);
    findings.error().map_or(Ok(()), Err)
}

/// Calls `visit` with each image's index and detections, in order unless the inputs vary in size.
pub fn detect_all(
    session: &mut Session,
    dataset: &Arc<Dataset>,
    settings: DetectionSettings,
    bar: &Bar,
    wants_to_stop: &dyn Fn() -> bool,
    mut visit: impl FnMut(usize, &Detections) -> Result<()>,
) -> Result<()> {
    let mut findings = Findings::default();
    let mut report = |problem: LoaderWarning| {
        bar.suspend(|| warn(&problem.warning));
        problem.unreadable.iter().for_each(|path| findings.note(&UNDECODABLE, path, None, ""));
    };
    let mut done = 0;
    let visit = |image: usize, detections: &Detections| {
        done += 1;
        bar.show(done, dataset.len());
        visit(image, detections)
    };
    let mut detector = Detector::new(session.model(), settings);
    let flow = detector.detect_set(session, dataset, &mut report, wants_to_stop, visit);
    bar.suspend(|| report_findings(&findings))?;
    flow?.continue_value().ok_or_else(|| Error::new("the evaluation was stopped"))
}
