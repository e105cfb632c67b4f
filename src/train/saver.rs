//! Tracks which checkpoints are due, and the score of `_best.weights`.

use super::names::Checkpoint;
use super::{Backup, History, StartingPoint};
use crate::format::state::{Record, StateFile, checksum_of_file};
use std::time::Instant;

/// Exists only on MPI rank 0, which writes the checkpoints.
pub struct Saver {
    pub backup: Backup,
    /// The fields of the `.state` file's header that stay the same for the whole run.
    pub settings: Record,
    /// The `best_metric` of `_best.weights`. Only weights that reach it may replace the file.
    pub best_score: Option<f32>,
    /// The checksum of `_best.weights`, if this run or the run that it resumes wrote the file.
    pub best_checksum: Option<u64>,
    pub last_saved_at: Option<Instant>,
    /// Each `_is_due` flag stays set while its save is postponed or fails.
    pub last_is_due: bool,
    pub numbered_is_due: bool,
}

impl Saver {
    pub fn new(mut backup: Backup, settings: Record, starting_point: &StartingPoint) -> Self {
        backup.inherit(starting_point);
        let knows_best = |record: &Record| {
            record.validation_fingerprint == settings.validation_fingerprint
                && checksum_of_file(&backup.names.weights(Checkpoint::Best)) == Ok(record.best_file)
        };
        let record = starting_point.state.as_ref().map(StateFile::record).filter(knows_best);
        let owns_best = backup.owns(Checkpoint::Best);
        Self {
            backup,
            settings,
            best_score: record.map(|record| record.best_file_score),
            best_checksum: record.filter(|_| owns_best).map(|record| record.best_file),
            last_saved_at: None,
            last_is_due: false,
            numbered_is_due: false,
        }
    }

    pub fn record(&self, iteration: u64, history: &History) -> Record {
        let or_nan = |score: Option<f32>| score.unwrap_or(f32::NAN);
        Record {
            best_file: self.best_checksum.unwrap_or(0),
            best_file_score: or_nan(self.best_checksum.and(self.best_score)),
            best_map: or_nan(history.map.best),
            map: or_nan(history.map.latest),
            average_loss: or_nan(history.average_loss),
            evaluations_since_best: history.evaluations_since_best,
            best_epoch: history.best_epoch,
            best_map50_95: history.map50_95.best.unwrap_or(0.0),
            map50_95: history.map50_95.latest.unwrap_or(0.0),
            iteration: if self.settings.epoch_images > 0 { iteration } else { 0 },
            ..self.settings
        }
    }
}
