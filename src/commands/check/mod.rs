//! `detector check`: reports every problem of a project at once, and statistics of its labels.

mod orphans;
mod pixels;
mod statistics;

use crate::error::{Error, Result, Warning};
use crate::eval::Difficult;
use crate::format::coco::is_json;
use crate::format::data::DataFile;
use crate::format::findings::{Findings, Group, Severity};
use crate::format::list::ImageList;
use crate::format::{limits, names};
use crate::loader::{Dataset, Labels, ScanOptions};
use crate::model::Model;
use crate::os::outln;
use crate::{import, train};
use std::path::Path;

pub struct CheckOptions<'a> {
    pub data: &'a Path,
    pub cfg: Option<&'a Path>,
    pub overrides: import::Overrides,
    pub threads: usize,
}

/// Fails, after the whole report, if training with `-map` would be refused.
pub fn run(options: &CheckOptions) -> Result<()> {
    let mut data = DataFile::read(options.data)?;
    options.cfg.into_iter().for_each(|cfg| data.default_names_to(cfg));
    let mut problems = Problems { warnings: data.warnings.clone(), ..Problems::default() };
    let model =
        options.cfg.and_then(|cfg| load_network(cfg, options.overrides, &data, &mut problems));
    let (classes, names) = classes_and_names(&data, model.as_ref(), &mut problems);
    problems.ok_or_record(data.check_training().and_then(|()| train::Backup::check(&data.backup)));
    problems.ok_or_record(Difficult::read(&data, classes));

    let (train, valid) = if is_json(&data.path) {
        // With no split, all of its images count as training images.
        problems.warnings.extend(data.train().err());
        (problems.ok_or_record(data.valid()), None)
    } else {
        (problems.ok_or_record(data.train()), problems.ok_or_record(data.valid()))
    };
    let scan = ScanOptions { classes, labels: Labels::Clipped, threads: options.threads };
    let [train, valid] = [train, valid].map(|list| scan_list(&list?, &scan, &mut problems));
    let [train, valid] = [train, valid].map(Option::unwrap_or_default);
    let images: Vec<_> = train.paths().chain(valid.paths()).collect();
    orphans::inspect(&images, &mut problems.findings);
    pixels::inspect(&images, train.len(), options.threads, &mut problems.findings)?;
    problems.ok_or_record(train::check_has_boxes(&train));
    problems
        .warnings
        .extend(model.as_ref().and_then(|model| train::check_box_limit(&train, model)));

    statistics::print(&train, &valid, &names, model.as_ref(), &mut problems.warnings);
    problems.warnings.extend(problems.findings.write_lists());
    problems.print()
}

fn load_network(
    cfg: &Path,
    overrides: import::Overrides,
    data: &DataFile,
    problems: &mut Problems,
) -> Option<Model> {
    let (cfg, _) = problems.ok_or_record(import::read_training_cfg(cfg, data, overrides))?;
    let model = Model::diagnose(&cfg).map_err(|errors| problems.errors.extend(errors)).ok()?;
    problems.warnings.extend_from_slice(&model.warnings);
    problems.warnings.extend_from_slice(&model.training.warnings);
    problems.errors.extend(train::network_errors(&model));
    model.detector().is_ok().then_some(model)
}

/// Returns the number of classes, and their names (empty if the names cannot be read).
fn classes_and_names(
    data: &DataFile,
    model: Option<&Model>,
    problems: &mut Problems,
) -> (usize, Vec<String>) {
    let in_cfg = model.and_then(|model| Some(model.detector().ok()?.classes));
    problems.warnings.extend(in_cfg.and_then(|classes| data.check_classes(classes)));
    let stated = in_cfg.or(data.classes);
    let names = match stated {
        Some(classes) => data.names(classes, &mut problems.warnings),
        None => data.names_path().and_then(|path| names::read(&path)),
    };
    let names = problems.ok_or_record(names);
    let classes = stated.or(names.as_ref().map(Vec::len)).unwrap_or(limits::CLASSES);
    (classes, names.unwrap_or_default())
}

fn scan_list(list: &ImageList, options: &ScanOptions, problems: &mut Problems) -> Option<Dataset> {
    let (set, findings) = problems.ok_or_record(super::images::scan(list, options, true))?;
    problems.findings.merge(findings);
    Some(set)
}

#[derive(Default)]
struct Problems {
    errors: Vec<Error>,
    warnings: Vec<Warning>,
    findings: Findings,
}

impl Problems {
    /// Returns the value, or records the error so that the remaining checks can still run.
    fn ok_or_record<T>(&mut self, result: Result<T>) -> Option<T> {
        // A fault in the .data file can stop several steps.
        let is_new = |error: &Error| !self.errors.contains(error);
        self.errors.extend(result.as_ref().err().cloned().filter(is_new));
        result.ok()
    }

    fn print(&self) -> Result<()> {
        let errors = self.print_section("Errors", &self.errors, Severity::Error);
        let warnings = self.print_section("Warnings", &self.warnings, Severity::Warning);
        match (errors, warnings) {
            (0, 0) => outln!("\nNo problems found."),
            (0, _) => outln!("\nNothing here stops training."),
            _ => {
                return Err(
                    Error::new("training would be refused").remedy("correct the errors above")
                );
            }
        }
        Ok(())
    }

    /// Prints the errors or the warnings, and returns their count. A group of findings counts once.
    fn print_section(&self, title: &str, messages: &[Error], severity: Severity) -> usize {
        let groups =
            || self.findings.groups().iter().filter(|group| group.problem.severity == severity);
        let kinds = messages.len() + groups().count();
        if kinds > 0 {
            outln!("\n{title} ({kinds})");
        }
        messages.iter().for_each(|problem| outln!("  {problem}"));
        groups().for_each(print_group);
        kinds
    }
}

fn print_group(group: &Group) {
    let advice = group.advice().map_or_else(String::new, |advice| format!("; {advice}"));
    outln!("  {} ({}){advice}", group.problem.summary, group.count);
    group.first_locations().iter().for_each(|location| outln!("      {location}"));
    if let more @ 1.. = group.count - group.first_locations().len() {
        outln!("      and {more} more");
    }
}
