//! Which files a run writes when, and what it does when it cannot.

use super::checkpoints::Checkpoints;
use super::snapshot::Snapshot;
use super::{Ending, Event, Observer, Summary, Trainer};
use crate::backend::Store;
use crate::error::{Error, Result};
use std::path::PathBuf;

impl Trainer<'_> {
    /// Fails only if the weights have diverged. A file that cannot be written is reported.
    pub(super) fn save_what_is_due(&mut self) -> Result<()> {
        self.owes_last |= self.timetable.saves_last_at(self.completed);
        if !self.owes_last || self.health.is_suspect() {
            return Ok(());
        }
        self.check_weights()?;
        self.save_numbered_if_due();
        // A bad step may be the first of many: `_last` waits for a good one.
        if self.health.last_step_was_good() {
            let saved = self.save_last();
            self.carry_on(saved);
            self.owes_last = false;
        }
        Ok(())
    }

    pub(super) fn conclude(&mut self, ending: Ending) -> Result<Summary> {
        if self.health.is_suspect() {
            return Err(self.diverged(&self.health.sign()));
        }
        let mut weights = None;
        // Patience can run out at the evaluation that a resumed run begins with.
        if self.completed > self.saved || ending == Ending::NoImprovement {
            self.check_weights()?;
            self.save_numbered_if_due();
            weights = match ending {
                Ending::Stopped => self.save_last().map_err(|error| self.rescue(error))?,
                _ => self.save_final()?,
            };
        } else if self.completed > self.started_at {
            weights = self.checkpoints.as_ref().map(|files| files.backup.names.weights("last"));
        }
        // With no progress, nothing has shown that `_last` is sound.
        if self.completed > self.started_at {
            self.checkpoints.iter().for_each(|files| files.backup.forget_previous());
        }
        let with_best = self.checkpoints.as_ref().filter(|files| files.best_map().is_some());
        Ok(Summary {
            ending,
            iteration: self.completed,
            weights,
            best_weights: with_best.map(|files| files.backup.names.weights("best")),
            average_loss: self.history.average_loss,
            map: self.history.map,
            best_map: with_best.and_then(Checkpoints::best_map).or(self.history.best_map),
            skipped_steps: self.health.bad_steps,
        })
    }

    /// Keeps what a run has learnt when something other than the weights has failed.
    pub(super) fn salvage(&mut self) {
        let is_sound = self.health.last_step_was_good() && self.check_weights().is_ok();
        if self.completed > self.saved && is_sound {
            let saved = self.save_last().map_err(|error| self.rescue(error));
            self.carry_on(saved);
        }
    }

    /// Adds to the failure of a run's last save where the weights went instead.
    fn rescue(&mut self, error: Error) -> Error {
        match self
            .write(|checkpoints, snapshot, observer| Ok(checkpoints.rescue(snapshot, observer)))
        {
            Ok(Some(Some(path))) => error.remedy(format!("the weights are in {}", path.display())),
            _ => error,
        }
    }

    /// Fails if the parameters are not worth saving.
    pub(super) fn check_weights(&mut self) -> Result<()> {
        let is_sound = self.write(|_, snapshot, _| snapshot.is_sound())?;
        if is_sound == Some(false) {
            Err(self.diverged("the weights have overflowed"))
        } else {
            Ok(())
        }
    }

    pub(super) fn diverged(&self, sign: &str) -> Error {
        let previous = self.checkpoints.as_ref().and_then(|files| files.backup.previous());
        let start = previous.map_or_else(
            || "one of them".to_owned(),
            |path| format!("{} or an earlier one", path.display()),
        );
        Error::new(format!("training has diverged: {sign}")).remedy(format!(
            "the files saved before are untouched, though the latest may be spoilt already: resume \
             from {start} with a lower learning_rate, a longer burn_in, or max_delta=5 in the heads"
        ))
    }

    fn save_numbered_if_due(&mut self) {
        if self.timetable.saves_numbered_at(self.completed) {
            let saved = self.write(|checkpoints, snapshot, observer| {
                checkpoints.save(snapshot.iteration, Store::Parameters, snapshot, observer)
            });
            self.carry_on(saved);
        }
    }

    /// `_final` comes first: a `_last` that has reached `max_batches` cannot be resumed to make it.
    fn save_final(&mut self) -> Result<Option<PathBuf>> {
        let written = self.write(|checkpoints, snapshot, observer| {
            checkpoints.save("final", Store::Parameters, snapshot, observer)
        });
        let saved = self.save_last();
        let last = self.carry_on(saved).flatten();
        written.map_err(|error| match last {
            Some(last) => error.remedy(format!("the same weights are in {}", last.display())),
            None => self.rescue(error),
        })
    }

    fn save_last(&mut self) -> Result<Option<PathBuf>> {
        let path = self
            .write(|checkpoints, snapshot, observer| checkpoints.save_last(snapshot, observer))?;
        self.saved = self.completed;
        if self.replicas.first().is_averaging() {
            let saved = self.write(|checkpoints, snapshot, observer| {
                let path = checkpoints.save("ema", Store::Average, snapshot, observer)?;
                observer.observe(Event::SavedAverage(&path));
                Ok(())
            });
            self.carry_on(saved);
        }
        Ok(path)
    }

    /// Runs `write` on the rank that has the files.
    pub(super) fn write<T>(
        &mut self,
        write: impl FnOnce(&mut Checkpoints, &mut Snapshot<'_>, &mut dyn Observer) -> Result<T>,
    ) -> Result<Option<T>> {
        let Some(checkpoints) = &mut self.checkpoints else { return Ok(None) };
        let (session, history) = (self.replicas.first(), &self.history);
        let mut snapshot = Snapshot { session, iteration: self.completed, history };
        write(checkpoints, &mut snapshot, self.observer).map(Some)
    }

    pub(super) fn carry_on<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome.inspect_err(|error| self.observer.observe(Event::Failure(error))).ok()
    }
}
