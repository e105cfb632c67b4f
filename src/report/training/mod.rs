//! Turns the events of a training run into console lines, a progress bar, a chart and metrics.

mod bar;
mod chart;
mod console;
mod metrics;
mod pictures;
mod tensorboard;

use super::bar::Bar;
use super::progress::PercentProgress;
use super::{budget, figures, network, warn};
use crate::error::{Result, Warning};
use crate::format::findings::{BAD_IMAGES, Findings, Problem};
use crate::format::run::{METRICS_ENDING, Record};
use crate::os::{errln, outln};
use crate::recipe::Patience;
use crate::train::{BackupNames, Ending, Event, History, Job, Observer, Plan, StartingPoint};
use crate::train::{Progress, Summary, Timetable};
pub use console::print_recipe;

use bar::TrainingBar;
use chart::Caption;
use console::Console;
use metrics::Metrics;
use pictures::{Charts, Samples};
use serde_json::json;
use std::time::{Duration, Instant};

/// The chart is saved every this many iterations.
const CHART_SAVE_PERIOD: u64 = 100;
/// It is also saved after an evaluation, but by epochs no more often than this: a short epoch can
/// take less time than the chart does.
const MIN_CHART_INTERVAL: Duration = Duration::from_secs(10);

static BECAME_UNREADABLE: Problem =
    Problem::warning("images became unreadable", "").listed_in(BAD_IMAGES);

/// Reports the events before training starts. On MPI ranks other than the root, it gets all events.
pub struct SetupReporter<'a> {
    wants_to_stop: &'a dyn Fn() -> bool,
    prints_warnings: bool,
    shows_progress: bool,
    /// Whether `bad.list` and `bad_label.list` are written.
    writes_lists: bool,
    bar: Option<Bar>,
    /// The warnings printed so far. The training and validation lists may cause the same ones.
    reported: Vec<Warning>,
}

impl<'a> SetupReporter<'a> {
    pub fn for_training(is_root: bool, quiet: bool, wants_to_stop: &'a dyn Fn() -> bool) -> Self {
        Self {
            wants_to_stop,
            prints_warnings: is_root,
            shows_progress: is_root && !quiet,
            writes_lists: is_root,
            bar: None,
            reported: Vec::new(),
        }
    }

    pub fn for_plan(shows_progress: bool) -> Self {
        Self { writes_lists: false, ..Self::for_training(shows_progress, false, &|| false) }
    }
}

impl Observer for SetupReporter<'_> {
    fn observe(&mut self, event: Event<'_>) {
        match event {
            Event::Scanned(findings) => {
                self.bar = None;
                let write_failure = self.writes_lists.then(|| findings.write_lists()).flatten();
                for warning in findings.warnings().into_iter().chain(write_failure) {
                    if !self.reported.contains(&warning) {
                        self.observe(Event::Warning(&warning));
                        self.reported.push(warning);
                    }
                }
            }
            Event::Warning(warning) if self.prints_warnings => match &self.bar {
                Some(bar) => bar.suspend(|| warn(warning)),
                None => warn(warning),
            },
            Event::Scanning { done, total } if self.shows_progress => {
                self.bar.get_or_insert_with(|| Bar::new("Scanning", true)).show(done, total);
            }
            _ => {}
        }
    }

    fn wants_to_stop(&self) -> bool {
        (self.wants_to_stop)()
    }
}

/// Reports the events of training on the root MPI rank, the only one that prints and writes files.
pub struct Reporter<'a> {
    job: &'a Job,
    wants_to_stop: &'a dyn Fn() -> bool,
    timetable: Timetable,
    console: Console,
    tuning: PercentProgress,
    bar: Option<TrainingBar>,
    charts: Charts,
    /// Whether the chart in the working folder is that of the run being resumed.
    inherits_chart: bool,
    caption: Caption,
    chart_saved_at: Option<Instant>,
    samples: Option<Samples>,
    metrics: Metrics,
    /// The `start` record of the metrics. It is written only after setup has succeeded, so that an
    /// `end` or `error` record always follows it.
    start: serde_json::Value,
    /// Whether each `Output` is failing, so that a lasting failure is reported once.
    failing: [bool; 4],
}

#[derive(Clone, Copy)]
enum Output {
    Chart,
    Samples,
    Metrics,
    BadList,
}

impl<'a> Reporter<'a> {
    /// The bytes that a reporter allocates, for the memory budget.
    pub fn bytes(job: &Job) -> usize {
        let samples = if job.options.show_images { Samples::bytes(job) } else { 0 };
        Charts::bytes(&job.options) + samples
    }

    pub fn open(
        job: &'a Job,
        plan: &Plan,
        names: &BackupNames,
        starting_point: &StartingPoint,
        record: &Record,
        wants_to_stop: &'a dyn Fn() -> bool,
    ) -> Result<Self> {
        let (options, recipe, timetable) = (&job.options, &job.model.recipe, &plan.timetable);
        Ok(Self {
            job,
            wants_to_stop,
            timetable: timetable.clone(),
            console: Console::new(job.model.clone(), options.iou_thresh),
            tuning: PercentProgress::of_tuning(),
            bar: None,
            charts: Charts::open(options, &job.model, timetable.iterations, names)?,
            inherits_chart: starting_point.is_last_checkpoint(names),
            caption: Caption::default(),
            chart_saved_at: None,
            samples: options.show_images.then(|| Samples::new(job)),
            metrics: Metrics::new(names.file(METRICS_ENDING), names.file("tensorboard")),
            start: json!({
                "iteration": starting_point.completed.iterations,
                "seed": starting_point.seed,
                "optimizer": recipe.optimizer_name(),
                "learning_rate": figures::f32_json(recipe.schedule.learning_rate),
                "plan": budget::to_json(plan),
                "record": record,
            }),
            failing: [false; _],
        })
    }

    /// Writes an event to the console. A progress bar replaces the per-iteration lines.
    fn print(&mut self, event: Event<'_>) {
        match event {
            Event::Tuning { done, total } => self.tuning.show(done, total),
            _ => self.tuning.end(),
        }
        match (event, &mut self.bar) {
            (Event::Started { completed }, _) => {
                self.console.print_start(&self.timetable);
                self.bar = TrainingBar::open(completed, self.timetable.iterations);
            }
            (Event::Resized { size, mini_batch }, None) => {
                self.console.print_resize(&self.timetable, size, mini_batch);
            }
            (Event::Stepped(step, progress), None) => {
                self.console.print_iteration(&self.timetable, step, progress)
            }
            (Event::Evaluating { done, .. }, None) => {
                self.console.print_evaluation_progress(&self.timetable, done)
            }
            (Event::Evaluating { done, total }, Some(bar)) => bar.show_evaluation(done, total),
            (Event::Completed(progress, _), Some(bar)) => bar.show_iteration(progress),
            (Event::Ended(summary, _), _) => {
                self.bar = None;
                print_ending(summary, self.job);
            }
            (Event::Warning(warning), bar) => print_above(bar, || warn(warning)),
            (Event::Failure(error), bar) => print_above(bar, || errln!("Error: {error}")),
            (Event::WeightsLoaded(path, loaded), _) => network::print_loaded(path, loaded),
            (Event::EarlierBestEvaluated { weights, score }, _) => {
                let metric = self.job.model.recipe.best_metric.name();
                outln!("\n{} has a {metric} of {:.2} %", weights.display(), score * 100.0);
            }
            (Event::Evaluated { summary, is_best, .. }, bar) => {
                print_above(bar, || {
                    self.console.print_evaluation(summary, &self.job.names, is_best)
                });
            }
            (Event::Saving(path), bar) => {
                print_above(bar, || errln!("Saving weights to {}", path.display()));
            }
            (Event::SavedAverage(path), None) => {
                outln!(" EMA weights are saved to the file: {} ", path.display());
            }
            _ => {}
        }
    }

    /// Writes an event to files, windows and ports.
    fn write(&mut self, event: Event<'_>) {
        match event {
            Event::Started { completed } => {
                self.caption.iteration = completed;
                self.metrics.add("start", self.start.take());
                if !self.inherits_chart {
                    match self.charts.keep_earlier() {
                        Ok(note) => note.iter().for_each(|note| self.observe(Event::Warning(note))),
                        Err(error) => self.observe(Event::Failure(&error)),
                    }
                }
            }
            Event::Unreadable(path) => {
                let mut findings = Findings::default();
                findings.note(&BECAME_UNREADABLE, path, None, "");
                self.report_failure(Output::BadList, findings.write_lists().map_or(Ok(()), Err));
            }
            Event::BatchLoaded(batch) => {
                let saved = self.samples.as_mut().map_or(Ok(()), |samples| samples.save(batch));
                self.report_failure(Output::Samples, saved);
            }
            Event::Stepped(_, progress) => {
                self.metrics.add("iteration", metrics::iteration_fields(progress))
            }
            Event::Evaluated { iteration, summary, .. } => {
                let epoch = self.timetable.epoch_of(iteration).map(|epoch| epoch.number);
                let fields = metrics::map_fields(iteration, epoch, summary, &self.job.names);
                self.metrics.add("evaluation", fields);
            }
            Event::Failed { iteration, error } => {
                self.metrics
                    .add("error", json!({ "iteration": iteration, "message": error.to_string() }));
            }
            Event::Completed(progress, history) => self.draw(progress, history),
            Event::Ended(summary, history) => {
                let saved = self.charts.save(history, self.caption);
                self.report_failure(Output::Chart, saved);
                self.metrics.add("end", metrics::end_fields(summary));
            }
            _ => {}
        }
        let is_milestone = matches!(
            event,
            Event::Started { .. } | Event::Saving(_) | Event::Ended(..) | Event::Failed { .. }
        );
        if let Some(flushed) = self.metrics.flush(is_milestone) {
            self.report_failure(Output::Metrics, flushed);
        }
    }

    fn draw(&mut self, progress: &Progress, history: &History) {
        let Progress { iteration, max_iterations, hours_left, .. } = *progress;
        let is_last = iteration == max_iterations;
        let hours_left = hours_left.filter(|_| !is_last).unwrap_or(0.0);
        self.caption = Caption { iteration, hours_left };
        let refreshed = self.charts.refresh(history, self.caption);
        let is_recent = self.chart_saved_at.is_some_and(|time| time.elapsed() < MIN_CHART_INTERVAL);
        let shows_new_map = progress.evaluated && !(progress.epoch.is_some() && is_recent);
        if !is_last && (iteration.is_multiple_of(CHART_SAVE_PERIOD) || shows_new_map) {
            self.chart_saved_at = Some(Instant::now());
            let saved = self.charts.save(history, self.caption);
            self.report_failure(Output::Chart, saved);
        } else if refreshed.is_err() {
            self.report_failure(Output::Chart, refreshed);
        }
    }

    /// Reports a failed output, unless it was already failing. Training continues.
    fn report_failure(&mut self, output: Output, outcome: Result<()>) {
        let was_failing = std::mem::replace(&mut self.failing[output as usize], outcome.is_err());
        if let (Err(error), false) = (outcome, was_failing) {
            self.observe(Event::Failure(&error));
        }
    }
}

impl Observer for Reporter<'_> {
    fn observe(&mut self, event: Event<'_>) {
        self.write(event);
        if !self.job.options.quiet || matches!(event, Event::Warning(_) | Event::Failure(_)) {
            self.print(event);
        }
    }

    fn wants_to_stop(&self) -> bool {
        (self.wants_to_stop)()
    }
}

fn print_above(bar: &Option<TrainingBar>, print: impl FnOnce()) {
    match bar {
        Some(bar) => bar.suspend(print),
        None => print(),
    }
}

fn print_ending(summary: &Summary, job: &Job) {
    if summary.skipped_steps > 0 {
        let steps = summary.skipped_steps;
        warn(&Warning::new(format!("{steps} steps had a loss or a gradient that was not finite")));
    }
    let iteration = summary.iteration;
    match (summary.ending, &summary.weights) {
        (Ending::NoImprovement, _) => {
            let (count, unit) = match job.patience().unwrap_or(Patience::Evaluations(0)) {
                Patience::Evaluations(count) => (count, "evaluations"),
                Patience::Epochs(count) => (count, "epochs"),
            };
            outln!("Stopped at iteration {iteration}: {count} {unit} brought no gain.");
        }
        (Ending::Stopped, Some(weights)) => {
            errln!("Stopped at iteration {iteration}. To go on, train from {}", weights.display());
        }
        (Ending::Stopped, None) => errln!("Stopped before the weights had changed."),
        (Ending::Finished, _) => {}
    }
}
