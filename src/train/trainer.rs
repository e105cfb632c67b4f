//! The training loop.

use super::divergence::DivergenceMonitor;
use super::feed::Prefetcher;
use super::replicas::Replicas;
use super::saver::Saver;
use super::validation::Validation;
use super::{Ending, Event, History, Job, Observer, Progress, Step, Summary, Timetable};
use crate::collective::World;
use crate::error::Result;
use crate::recipe::Patience;
use crate::session::Session;
use std::time::Instant;

/// A training run, with all its memory allocated. Under MPI, each rank has one.
pub struct Trainer<'a> {
    pub(super) job: &'a Job,
    pub(super) observer: &'a mut dyn Observer,
    pub(super) world: World,
    pub(super) timetable: Timetable,
    /// Must be dropped before `replicas`, to unpin its buffers while the GPU is still open.
    pub(super) feed: Prefetcher,
    pub(super) replicas: Replicas,
    pub(super) validation: Option<Validation>,
    /// Only rank 0 has one.
    pub(super) saver: Option<Saver>,
    pub(super) history: History,
    pub(super) divergence: DivergenceMonitor,
    /// The number of iterations that the weights have been trained for.
    pub(super) completed: u64,
    pub(super) started_at: u64,
    pub(super) last_saved_iteration: u64,
    pub(super) hours_left: Option<f64>,
}

impl Trainer<'_> {
    /// Trains to the end. `after_iteration` is called on this thread.
    pub fn run(&mut self, after_iteration: &mut dyn FnMut(&Progress)) -> Result<Summary> {
        self.observer.observe(Event::Started { completed: self.completed });
        let ending = self.iterate(after_iteration).map_err(|error| self.fail(error));
        let outcome = ending.and_then(|ending| self.finish(ending));
        if let (Ok(_), Some(cause)) = (&outcome, self.world.alarm().cause()) {
            self.observer.observe(Event::Failure(cause));
        }
        self.observer.observe(match &outcome {
            Ok(summary) => Event::Ended(summary, &self.history),
            Err(error) => Event::Failed { iteration: self.completed, error },
        });
        if let Err(error) = &outcome {
            // All ranks find a divergence, and the root says most about it.
            if self.world.is_root() || !self.divergence.is_suspect() {
                self.world.alarm().raise(error.clone());
            }
            self.world.announce_failure();
        }
        outcome
    }

    pub fn sessions(&mut self) -> &mut [Session] {
        self.replicas.sessions()
    }

    fn iterate(&mut self, after_iteration: &mut dyn FnMut(&Progress)) -> Result<Ending> {
        let has_plateaued = self.run_missed_evaluation()? && self.is_out_of_patience();
        if self.world.max(has_plateaued.into())? != 0 {
            return Ok(Ending::NoImprovement);
        }
        self.feed.start_after(self.completed);
        loop {
            let Some(mut progress) = self.step()? else { return Ok(Ending::Stopped) };
            if self.divergence.has_diverged() {
                return Err(self.diverged(&self.divergence.symptom()));
            }
            if self.timetable.evaluates_at(self.completed) && self.world.alarm().cause().is_none() {
                self.evaluate(&mut progress);
            }
            self.observer.observe(Event::Completed(&progress, &self.history));
            after_iteration(&progress);
            if let Some(ending) = self.ending()? {
                return Ok(ending);
            }
            self.save_what_is_due()?;
        }
    }

    /// Runs one iteration. Returns `None`, with the weights unchanged, if it was stopped midway.
    fn step(&mut self) -> Result<Option<Progress>> {
        let (started, number) = (Instant::now(), self.completed + 1);
        let timetable = &self.timetable;
        if timetable.resizes_at(number) {
            let (size, mini_batch) = timetable.full_batch_shape(number);
            self.observer.observe(Event::Resized { size, mini_batch });
        }
        let iteration = timetable.iteration(number);
        let images = timetable.requests(number).map(|request| request.images).sum();

        // Several ranks must stop together, so only a single process may stop mid-iteration.
        let mut source = self.feed.source(number, self.observer, self.world.ranks() == 1);
        if self.replicas.train(&iteration, &mut source)?.is_break() {
            return Ok(None);
        }
        let (waited, averaging) = (source.waited, self.replicas.update(&iteration));
        if self.feed.reaches(number + 1) {
            let mut source = self.feed.source(number + 1, self.observer, false);
            let started = self.replicas.start_early(&timetable.iteration(number + 1), &mut source);
            // The error must wait until this iteration is accounted for.
            _ = started.map_err(|error| self.world.alarm().raise(error));
        }
        let outcome = self.replicas.outcome(&iteration, images)?;
        self.completed = number;

        let (loss, history, pacing) = (outcome.loss, &mut self.history, &timetable.pacing);
        self.divergence.record_step(!outcome.skipped, outcome.lowered_scale);
        if loss.total.is_finite() {
            history.add_loss(number, timetable.iterations, loss.total);
        }
        let mut progress = Progress {
            iteration: number,
            max_iterations: timetable.iterations,
            epoch: timetable.epoch_of(number),
            mini_batches: iteration.mini_batches,
            mini_batches_left: pacing.total_mini_batches() - pacing.end_of(number),
            size: timetable.request(number, iteration.mini_batches - 1).size,
            loss,
            average_loss: history.average_loss.unwrap_or(loss.total),
            rate: iteration.rates.rate,
            skipped: outcome.skipped,
            busy: started.elapsed().saturating_sub(waited),
            waited,
            batch: images,
            images: iteration.images_seen + images as u64,
            hours_left: self.hours_left,
            evaluated: false,
            map: history.map.latest,
            best_map: history.map.best,
            map50_95: history.map50_95.latest,
            best_map50_95: history.map50_95.best,
        };
        let next_evaluation = timetable.next_evaluation(number);
        let step = Step { losses: outcome.losses, averaging, next_evaluation };
        self.observer.observe(Event::Stepped(&step, &progress));
        progress.hours_left = Some(self.estimate_hours_left(&progress));
        Ok(Some(progress))
    }

    /// Estimates the time left from a moving average of the iterations' durations.
    fn estimate_hours_left(&mut self, progress: &Progress) -> f64 {
        let left = progress.mini_batches_left as f64 / progress.mini_batches as f64;
        let hours = left * (progress.busy + progress.waited).as_secs_f64() / 3600.0;
        *self.hours_left.insert(self.hours_left.map_or(hours, |mean| 0.99 * mean + 0.01 * hours))
    }

    fn evaluate(&mut self, progress: &mut Progress) {
        progress.evaluated = self.measure_and_keep_best();
        let History { map, map50_95, .. } = &self.history;
        (progress.map, progress.best_map) = (map.latest, map.best);
        (progress.map50_95, progress.best_map50_95) = (map50_95.latest, map50_95.best);
        self.feed.start_after(self.completed);
    }

    /// Repeats an evaluation that was interrupted before resuming. Returns whether it gave a mAP.
    fn run_missed_evaluation(&mut self) -> Result<bool> {
        let last_evaluated = self.history.map.curve.points().last().map(|point| point.iteration);
        let has_state = self.history.average_loss.is_some();
        let was_missed = has_state
            && self.timetable.evaluates_at(self.completed)
            && last_evaluated != Some(self.completed as f32);
        // Only rank 0 has the history.
        Ok(self.world.broadcast(was_missed.into())? != 0 && self.measure_and_keep_best())
    }

    fn is_out_of_patience(&self) -> bool {
        let History { evaluations_since_best, best_epoch, .. } = self.history;
        self.job.patience().is_some_and(|patience| match patience {
            Patience::Evaluations(count) => evaluations_since_best >= count,
            Patience::Epochs(count) => {
                best_epoch > 0 && self.epoch().saturating_sub(best_epoch) >= count
            }
        })
    }

    /// The epoch of the last iteration, from 1; or 0 in a run by iterations.
    fn epoch(&self) -> u64 {
        self.timetable.epoch_of(self.completed).map_or(0, |epoch| epoch.number)
    }

    /// Evaluates, and saves `_best.weights` if it is beaten. Returns false if no mAP was measured.
    fn measure_and_keep_best(&mut self) -> bool {
        let Some(validation) = &mut self.validation else { return false };
        let measured = validation.run(&mut self.replicas, &mut self.feed.loader, self.observer);
        let Some(summary) = self.report_failure(measured).flatten() else { return false };
        let (map, metric) = (summary.mean_average_precision(), self.job.model.recipe.best_metric);
        let map50_95 = summary.map50_95.map(|map| map as f32);
        self.history.add_maps(self.completed, map as f32, map50_95, metric);
        if self.history.evaluations_since_best == 0 || self.history.best_epoch == 0 {
            self.history.best_epoch = self.epoch();
        }
        let score = Validation::score(&summary, metric);
        let to_beat = self.saver.as_ref().and_then(|saver| saver.best_score);
        let is_best = to_beat.is_none_or(|best| score >= best) && !self.divergence.is_suspect();
        let iteration = self.completed;
        self.observer.observe(Event::Evaluated { iteration, summary: &summary, is_best });
        if is_best {
            self.save_best(score);
        }
        true
    }

    /// The reason to end after this iteration, if any. All ranks return the same value.
    fn ending(&mut self) -> Result<Option<Ending>> {
        if self.completed == self.timetable.iterations {
            return Ok(Some(Ending::Finished));
        }
        self.world.alarm().check()?;
        let has_plateaued =
            self.timetable.evaluates_at(self.completed) && self.is_out_of_patience();
        let stops = self.observer.wants_to_stop();
        Ok(match self.world.max(if has_plateaued { 2 } else { u64::from(stops) })? {
            0 => None,
            1 => Some(Ending::Stopped),
            _ => Some(Ending::NoImprovement),
        })
    }
}
