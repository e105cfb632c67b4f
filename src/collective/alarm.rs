//! The first failure of a job, which any thread may find, and where the job can be resumed from.

use crate::error::{Error, Result};
use crate::os;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

#[derive(Debug, Default)]
pub struct Alarm {
    cause: OnceLock<Error>,
    /// The checkpoint's path, which only rank 0 knows.
    checkpoint: OnceLock<PathBuf>,
    /// The iteration that the checkpoint holds, or 0 if this run has none.
    pub(super) saved: AtomicU64,
    /// Whether a watchdog will end the process if it hangs after the alarm.
    pub(super) is_watched: AtomicBool,
}

impl Alarm {
    /// Returns the first cause, of which later ones are mostly the consequence.
    pub fn raise(&self, cause: Error) -> Error {
        self.cause.get_or_init(|| cause).clone()
    }

    pub fn cause(&self) -> Option<&Error> {
        self.cause.get()
    }

    pub fn check(&self) -> Result<()> {
        self.cause().cloned().map_or(Ok(()), Err)
    }

    pub fn note_checkpoint(&self, path: PathBuf, iteration: u64) {
        _ = self.checkpoint.set(path);
        self.saved.store(iteration, Relaxed);
    }

    /// Adds to `error` where to resume from.
    pub fn with_checkpoint(&self, error: &Error) -> Error {
        let path = self.checkpoint.get().map(|path| path.display().to_string());
        let path = path.as_deref().unwrap_or("the run's _last.weights");
        Error::new(error.to_string()).remedy(match self.saved.load(Relaxed) {
            0 => "this run has not saved its _last.weights yet, so run the same command again"
                .to_owned(),
            iteration => format!("resume from {path}, which holds iteration {iteration}"),
        })
    }

    /// The last resort, for when the thread that could return `error` is stuck in a library.
    pub(super) fn print(&self, error: &Error) {
        os::errln!("Error: {}", self.with_checkpoint(error));
    }
}

/// Ends the process without its exit handlers, which would call a driver that may hang.
pub(super) fn exit() -> ! {
    // SAFETY: it only ends the process.
    unsafe { libc::_exit(1) }
}
