//! Weights and state, from a session into the backup folder.

use super::snapshot::Snapshot;
use super::{Backup, BackupNames, Event, Observer};
use crate::backend::Store;
use crate::error::{Error, Result};
use crate::format::state::{Checksummed, Record, checksum_of_file};
use crate::os;
use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

/// The score of the `_best` file, which only one at least as good may replace.
#[derive(Clone, Copy, Debug)]
struct BestFile {
    checksum: u64,
    map: f32,
}

pub struct Checkpoints {
    pub backup: Backup,
    /// The part of every state that stays the same for the whole run.
    pub settings: Record,
    best: Option<BestFile>,
}

impl Checkpoints {
    pub fn new(backup: Backup, settings: Record) -> Self {
        Self { backup, settings, best: None }
    }

    /// Writes a weights file, and returns its path.
    pub fn save(
        &mut self,
        label: impl Display,
        store: Store,
        snapshot: &mut Snapshot<'_>,
        observer: &mut dyn Observer,
    ) -> Result<PathBuf> {
        let (path, batch) = (self.backup.names.weights(label), self.settings.batch);
        self.backup.replace(&path, observer, |observer| {
            write_weights(&path, store, batch, snapshot, observer)
        })?;
        Ok(path)
    }

    /// Writes `_last.weights` and its state.
    pub fn save_last(
        &mut self,
        snapshot: &mut Snapshot<'_>,
        observer: &mut dyn Observer,
    ) -> Result<PathBuf> {
        let (record, path) = (self.record(snapshot)?, self.backup.names.weights("last"));
        self.backup.replace_last(observer, |state, observer| {
            os::write_atomically(state, |out| snapshot.write_state(out, record))?;
            write_weights(&path, Store::Parameters, record.batch, snapshot, observer)
        })?;
        Ok(path)
    }

    /// The weights alone, wherever they can be written, when a run is about to end without them.
    pub fn rescue(
        &self,
        snapshot: &mut Snapshot<'_>,
        observer: &mut dyn Observer,
    ) -> Option<PathBuf> {
        let (names, iteration) = (&self.backup.names, snapshot.iteration);
        // An earlier rescue is the only copy of another run.
        let free_name = |folder: PathBuf| {
            let names = BackupNames { folder, ..names.clone() };
            let marks = std::iter::once(String::new()).chain((2..).map(|n: u64| n.to_string()));
            let mut paths = marks.map(|mark| names.weights(format!("{iteration}.rescued{mark}")));
            paths.find(|path| !os::exists(path))
        };
        let temporary = || Some(tempfile::Builder::new().prefix("darknet-").tempdir().ok()?.keep());
        let folders = [names.folder.clone(), PathBuf::new()].into_iter();
        let folders = folders.chain(std::iter::once_with(temporary).flatten());
        folders.filter_map(free_name).find(|path| {
            write_weights(path, Store::Parameters, self.settings.batch, snapshot, observer).is_ok()
        })
    }

    fn record(&self, snapshot: &mut Snapshot<'_>) -> Result<Record> {
        let mut weights = Checksummed::new(io::sink());
        let seen = snapshot.iteration * self.settings.batch;
        let layers = snapshot.session.graph().layers.len();
        let summed = snapshot.session.write_weights(&mut weights, Store::Parameters, seen, layers);
        summed.map_err(|cause| Error::new(cause.to_string()))?;
        let (history, or_nan) = (snapshot.history, |score: Option<f32>| score.unwrap_or(f32::NAN));
        Ok(Record {
            weights: weights.checksum(),
            best_file: self.best.map_or(0, |best| best.checksum),
            best_file_map: or_nan(self.best.map(|best| best.map)),
            best_map: or_nan(history.best_map),
            map: or_nan(history.map),
            average_loss: or_nan(history.average_loss),
            evaluations_since_best: history.evaluations_since_best,
            ..self.settings
        })
    }

    pub fn best_map(&self) -> Option<f32> {
        self.best.map(|best| best.map)
    }

    /// States the score of the `_best` file as it now is.
    pub fn note_best(&mut self, map: f32) -> Result<()> {
        let checksum = checksum_of_file(&self.backup.names.weights("best"))?;
        self.best = Some(BestFile { checksum, map });
        Ok(())
    }

    /// Takes the score of the `_best` file from a state, if it is that file's and comparable.
    pub fn recall_best(&mut self, record: &Record) {
        let is_that_file = record.yardstick == self.settings.yardstick
            && checksum_of_file(&self.backup.names.weights("best")) == Ok(record.best_file);
        let best = BestFile { checksum: record.best_file, map: record.best_file_map };
        self.best = is_that_file.then_some(best);
    }
}

fn write_weights(
    path: &Path,
    store: Store,
    batch: u64,
    snapshot: &mut Snapshot<'_>,
    observer: &mut dyn Observer,
) -> Result<()> {
    observer.observe(Event::Saving(path));
    let layers = snapshot.session.graph().layers.len();
    snapshot.session.save_weights(path, store, snapshot.iteration * batch, layers)
}
