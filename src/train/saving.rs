//! Decides when each checkpoint is saved, and handles saves that fail. `_last`, `_best` and the
//! like are the suffixes of the weights files; see [`Checkpoint`].

use super::names::Checkpoint;
use super::saver::Saver;
use super::snapshot::Snapshot;
use super::{Ending, Event, Observer, Summary, Trainer};
use crate::error::{Error, Result, Warning};
use crate::recipe::Metric;
use std::path::PathBuf;
use std::time::Instant;

const OVERFLOW: &str = "the weights have overflowed";

impl Trainer<'_> {
    /// Fails only if the weights have diverged. A file that cannot be written is reported, and
    /// tried again when `_last` is next due.
    pub(super) fn save_what_is_due(&mut self) -> Result<()> {
        let (Some(saver), timetable) = (&mut self.saver, &self.timetable) else { return Ok(()) };
        let is_save_iteration = timetable.saves_last_at(self.completed);
        let is_recent = |time: Instant| time.elapsed() < timetable.min_last_save_interval;
        saver.last_is_due |= is_save_iteration && !saver.last_saved_at.is_some_and(is_recent);
        saver.numbered_is_due |= timetable.saves_numbered_at(self.completed);
        let saves_numbered = saver.numbered_is_due && is_save_iteration;
        // A skipped step may be the start of divergence, so `_last` waits for a good one.
        let saves_last = saver.last_is_due && self.divergence.last_step_was_good();
        if !(saves_numbered || saves_last) || self.divergence.is_suspect() {
            return Ok(());
        }
        saver.last_is_due &= !saves_last;
        self.check_weights()?;
        if saves_numbered {
            self.save_numbered();
        }
        if saves_last {
            let saved = self.save_last();
            self.report_failure(saved);
        }
        Ok(())
    }

    pub(super) fn save_best(&mut self, score: f32) {
        let saved = self.check_weights().and_then(|()| {
            self.on_root(|saver, snapshot, observer| {
                let checksum = saver.backup.save(Checkpoint::Best, snapshot, observer)?;
                (saver.best_score, saver.best_checksum) = (Some(score), Some(checksum));
                Ok(())
            })
        });
        self.report_failure(saved);
    }

    pub(super) fn finish(&mut self, ending: Ending) -> Result<Summary> {
        if self.divergence.is_suspect() {
            return Err(self.diverged(&self.divergence.symptom()));
        }
        let mut weights = None;
        // `-patience` can end a resumed run at its first evaluation, before any new iteration.
        if self.completed > self.last_saved_iteration || ending == Ending::NoImprovement {
            // A GPU may have been lost since the last update.
            self.replicas.choose_survivor();
            self.check_weights().map_err(|error| self.fail(error))?;
            if self.timetable.saves_numbered_at(self.completed) {
                self.save_numbered();
            }
            weights = if ending == Ending::Stopped {
                self.save_last().map_err(|error| self.rescue(error))?;
                self.path_of(Checkpoint::Last)
            } else {
                self.save_final()?;
                self.path_of(Checkpoint::Final)
            };
        } else if self.completed > self.started_at {
            weights = self.path_of(Checkpoint::Last);
        }
        // Delete `_previous` only once a later, valid `_last` is on disk.
        if self.completed > self.started_at && self.last_saved_iteration == self.completed {
            self.saver.iter().for_each(|saver| saver.backup.delete_previous());
        }
        let best_score = self.saver.as_ref().and_then(|saver| saver.best_score);
        let best_of = |metric| best_score.filter(|_| metric == self.job.model.recipe.best_metric);
        Ok(Summary {
            ending,
            iteration: self.completed,
            weights,
            best_weights: best_score.and(self.path_of(Checkpoint::Best)),
            average_loss: self.history.average_loss,
            map: self.history.map.latest,
            best_map: best_of(Metric::Map).or(self.history.map.best),
            map50_95: self.history.map50_95.latest,
            best_map50_95: best_of(Metric::Map50To95).or(self.history.map50_95.best),
            skipped_steps: self.divergence.bad_steps,
        })
    }

    /// Saves `_last` after an error if some replica's weights are whole, and adds to the error
    /// where to resume from.
    pub(super) fn fail(&mut self, error: Error) -> Error {
        let has_diverged = self.divergence.has_diverged() || error == self.diverged(OVERFLOW);
        if !self.world.is_root() || has_diverged {
            return error;
        }
        // This also has the watchdog abort NCCL's sums, for which the GPUs may be waiting.
        let cause = self.world.alarm().raise(error);
        let is_whole = self.replicas.are_whole() && self.divergence.last_step_was_good();
        if self.completed > self.last_saved_iteration && is_whole {
            if self.world.ranks() > 1 {
                // The launcher may kill this process before it has saved.
                let note = format!("trying to save iteration {} first", self.completed);
                let note = Warning::new(cause.to_string()).remedy(note);
                self.observer.observe(Event::Warning(&note));
            }
            if self.replicas.choose_survivor() && self.check_weights().is_ok() {
                let saved = self.save_last().map_err(|error| self.rescue(error));
                self.report_failure(saved);
            }
        }
        self.world.alarm().with_checkpoint(&cause)
    }

    /// Tells the alarm that `_last` holds the last iteration.
    pub(super) fn note_checkpoint(&self) {
        if let Some(path) = self.path_of(Checkpoint::Last) {
            self.world.alarm().note_checkpoint(path, self.completed);
        }
    }

    pub(super) fn diverged(&self, symptom: &str) -> Error {
        let start = self.path_of(Checkpoint::Previous).filter(|path| path.exists()).map_or_else(
            || "one of them".to_owned(),
            |path| format!("{} or an earlier one", path.display()),
        );
        Error::new(format!("training has diverged: {symptom}")).remedy(format!(
            "the files saved before are untouched, though the latest may be spoilt already: resume \
             from {start} with a lower learning_rate, a longer burn_in, or max_delta=5 in the heads"
        ))
    }

    /// Reports an error that does not end the run.
    pub(super) fn report_failure<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome.inspect_err(|error| self.observer.observe(Event::Failure(error))).ok()
    }

    /// Fails if a parameter is NaN or has overflowed.
    fn check_weights(&mut self) -> Result<()> {
        match self.on_root(|_, snapshot, _| snapshot.has_valid_weights())? {
            Some(false) => Err(self.diverged(OVERFLOW)),
            _ => Ok(()),
        }
    }

    fn save_numbered(&mut self) {
        let saved = self.on_root(|saver, snapshot, observer| {
            saver.backup.save(Checkpoint::Numbered(snapshot.iteration), snapshot, observer)?;
            saver.numbered_is_due = false;
            Ok(())
        });
        self.report_failure(saved);
    }

    /// Saves `_final` before `_last`. If the run is killed in between, it can still be resumed,
    /// which a `_last` at the run's end would not allow.
    fn save_final(&mut self) -> Result<()> {
        let written = self.on_root(|saver, snapshot, observer| {
            saver.backup.save(Checkpoint::Final, snapshot, observer)
        });
        let saved = self.save_last();
        let last = self.report_failure(saved).and(self.path_of(Checkpoint::Last));
        written.map(drop).map_err(|error| match last {
            Some(last) => error.remedy(format!("the same weights are in {}", last.display())),
            None => self.rescue(error),
        })
    }

    /// Saves `_last` with the optimiser's state, and `_ema` if there is an average that no other
    /// file holds.
    fn save_last(&mut self) -> Result<()> {
        self.on_root(|saver, snapshot, observer| {
            let record = saver.record(snapshot.iteration, snapshot.history);
            saver.backup.save_last(snapshot, record, observer)?;
            saver.last_saved_at = Some(Instant::now());
            Ok(())
        })?;
        self.last_saved_iteration = self.completed;
        self.note_checkpoint();
        if self.replicas.first().is_averaging() && !self.job.model.recipe.delivers_average() {
            let saved = self.on_root(|saver, snapshot, observer| {
                saver.backup.save(Checkpoint::Average, snapshot, observer)?;
                let path = saver.backup.names.weights(Checkpoint::Average);
                observer.observe(Event::SavedAverage(&path));
                Ok(())
            });
            self.report_failure(saved);
        }
        Ok(())
    }

    /// Writes the weights elsewhere after the run's last save has failed. Adds the path to `error`.
    fn rescue(&mut self, error: Error) -> Error {
        match self.on_root(|saver, snapshot, observer| Ok(saver.backup.rescue(snapshot, observer)))
        {
            Ok(Some(Some(path))) => error.remedy(format!("the weights are in {}", path.display())),
            _ => error,
        }
    }

    fn path_of(&self, checkpoint: Checkpoint) -> Option<PathBuf> {
        self.saver.as_ref().map(|saver| saver.backup.names.weights(checkpoint))
    }

    /// Runs `work` on MPI rank 0, which writes the files. Other ranks return `None`.
    fn on_root<T>(
        &mut self,
        work: impl FnOnce(&mut Saver, &mut Snapshot<'_>, &mut dyn Observer) -> Result<T>,
    ) -> Result<Option<T>> {
        let Some(saver) = &mut self.saver else { return Ok(None) };
        let (iteration, images) =
            (self.completed, self.timetable.pacing.images_after(self.completed));
        let (session, history) = (self.replicas.first(), &self.history);
        let mut snapshot = Snapshot { session, iteration, images, history };
        work(saver, &mut snapshot, self.observer).map(Some)
    }
}
