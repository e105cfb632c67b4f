//! Counts the calls that wait for a GPU or for another process, so that one that hangs is noticed.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

static BEGUN: AtomicU64 = AtomicU64::new(0);
static ENDED: AtomicU64 = AtomicU64::new(0);

/// Held during such a call.
#[must_use]
pub struct Wait(());

impl Wait {
    pub fn begin() -> Self {
        BEGUN.fetch_add(1, SeqCst);
        Self(())
    }

    /// If any thread is waiting, the number of waits that have ended so far.
    pub fn in_progress() -> Option<u64> {
        let ended = ENDED.load(SeqCst);
        (BEGUN.load(SeqCst) > ended).then_some(ended)
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        ENDED.fetch_add(1, SeqCst);
    }
}
