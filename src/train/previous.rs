//! `_previous`: the `_last` before the present one, which may have been saved as the run began to
//! diverge. It is made of hard links, which cost no writing; on a disk without them there is none.

use super::BackupNames;
use super::names::{remove, with_state};
use crate::error::Result;
use crate::os;
use std::path::{Path, PathBuf};

/// Second names of the present `_last` and its state, which keep them while they are replaced.
/// They are deleted on drop.
pub struct Outgoing([PathBuf; 2]);

impl Outgoing {
    pub fn link(names: &BackupNames) -> Option<Self> {
        let links = Self(["weights", "state"].map(|end| names.file(format!("outgoing.{end}.new"))));
        remove(&links.0);
        let ([weights, state], [to_weights, to_state]) =
            (with_state(&names.weights("last")), &links.0);
        os::link(&weights, to_weights).ok()?;
        _ = os::link(&state, to_state);
        Some(links)
    }

    pub fn become_previous(self, previous: &Path) -> Result<()> {
        let ([weights, state], [to_weights, to_state]) = (&self.0, with_state(previous));
        os::rename(weights, &to_weights)?;
        _ = os::rename(state, &to_state);
        Ok(())
    }
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        remove(&self.0);
    }
}

pub fn set_aside(previous: &Path) -> Result<PathBuf> {
    let kept = os::set_aside(previous)?;
    let ([_, state], [_, kept_state]) = (with_state(previous), with_state(&kept));
    _ = os::rename(&state, &kept_state);
    Ok(kept)
}

pub fn forget(previous: &Path) {
    remove(&with_state(previous));
}
