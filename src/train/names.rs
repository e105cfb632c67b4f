//! The names of a run's files, and the order of writes to `_last` that survives any kill.

use crate::error::Result;
use crate::format::state::{StateFile, checksum_of_file};
use crate::os::{discard, rename};
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug)]
pub struct BackupNames {
    pub folder: PathBuf,
    /// The cfg's file name up to its first dot.
    pub base: OsString,
}

impl BackupNames {
    pub fn new(folder: &Path, cfg: &Path) -> Self {
        let base = cfg.file_prefix().unwrap_or(OsStr::new("network"));
        Self { folder: folder.to_owned(), base: base.to_owned() }
    }

    pub fn file(&self, ending: impl Display) -> PathBuf {
        let mut name = self.base.clone();
        name.push(format!("_{ending}"));
        self.folder.join(name)
    }

    /// `label` is `last`, `previous`, `best`, `final`, `ema` or an iteration.
    pub fn weights(&self, label: impl Display) -> PathBuf {
        self.file(format_args!("{label}.weights"))
    }

    /// The first step in replacing `_last.weights`: the place to which its new state goes. At every
    /// instant the weights that are in place have their state beside them, under one of two names.
    pub(super) fn begin_last(&self) -> Result<PendingState> {
        let weights = self.weights("last");
        settle_state(&weights)?;
        let [settled, path] = state_paths(&weights);
        Ok(PendingState { path, settled })
    }
}

/// The places of the state of a weights file: the usual one, and where it waits for its weights.
pub fn state_paths(weights: &Path) -> [PathBuf; 2] {
    ["state", "state.new"].map(|extension| weights.with_extension(extension))
}

/// A weights file and its settled state, which are kept, moved and deleted together.
pub fn with_state(weights: &Path) -> [PathBuf; 2] {
    let [state, _] = state_paths(weights);
    [weights.to_owned(), state]
}

pub fn remove(files: &[PathBuf]) {
    files.iter().for_each(|file| discard(file));
}

/// A run that was killed just after writing its weights has left their state pending.
pub fn settle_state(weights: &Path) -> Result<()> {
    let [settled, pending] = state_paths(weights);
    let is_theirs = StateFile::open(&pending)
        .is_ok_and(|left| checksum_of_file(weights) == Ok(left.record().weights));
    if is_theirs { rename(&pending, &settled) } else { Ok(()) }
}

#[derive(Debug)]
pub struct PendingState {
    pub path: PathBuf,
    settled: PathBuf,
}

impl PendingState {
    /// The new state takes the place of the old one only if its weights were saved.
    pub fn finish(self, saved: Result<()>) -> Result<()> {
        saved.inspect_err(|_| discard(&self.path))?;
        rename(&self.path, &self.settled)
    }
}
