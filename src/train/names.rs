//! The names of the files in the backup folder.

use crate::format::state::{StateFile, checksum_of_file};
use std::ffi::{OsStr, OsString};
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

/// The weights files of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checkpoint {
    Numbered(u64),
    Last,
    /// The preceding `_last`, kept in case the newest was saved as the run began to diverge.
    Previous,
    Best,
    Average,
    Final,
}

impl Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Numbered(iteration) => return iteration.fmt(f),
            Self::Last => "last",
            Self::Previous => "previous",
            Self::Best => "best",
            Self::Average => "ema",
            Self::Final => "final",
        })
    }
}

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

    /// The cfg of a run that was given a checkpoint in its place.
    pub fn cfg(&self) -> PathBuf {
        self.folder.join(&self.base).with_added_extension("cfg")
    }

    pub fn file(&self, ending: impl Display) -> PathBuf {
        let mut name = self.base.clone();
        name.push(format!("_{ending}"));
        self.folder.join(name)
    }

    pub fn weights(&self, label: impl Display) -> PathBuf {
        self.file(format_args!("{label}.weights"))
    }

    pub fn with_state(&self, checkpoint: Checkpoint) -> [PathBuf; 2] {
        [self.weights(checkpoint), self.file(format_args!("{checkpoint}.state"))]
    }
}

/// The path of a weights file's `.state` file, then its temporary path while the pair is saved.
pub fn state_paths(weights: &Path) -> [PathBuf; 2] {
    ["state", "state.new"].map(|extension| weights.with_extension(extension))
}

pub fn is_state_of(state: &StateFile, weights: &Path) -> bool {
    checksum_of_file(weights) == Ok(state.record().weights)
}
