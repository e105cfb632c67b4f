//! A thread that notices when NCCL fails, or when a GPU or a rank stops answering.
//!
//! Only rank 0 keeps the deadline, and only while it is inside one wait: for a GPU, for a rank, or
//! for its loader while other ranks wait too. Its own slow saving or console never counts.

use super::{Nccl, World, alarm};
use crate::error::{Error, Result};
use crate::os::{self, Wait};
use crossbeam::channel::{RecvTimeoutError, Sender, bounded};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// Time is counted in ticks and not by the clock, so the whole job can be suspended.
const TICK: Duration = Duration::from_millis(100);
const TICKS_A_SECOND: u64 = 10;
const DEFAULT_TIMEOUT_SECONDS: u64 = 1800;
/// How long one wait may last after a failure, before the process is ended without a new checkpoint.
const GRACE_SECONDS: u64 = 60;
/// The same after a stop signal, which `mpirun` follows with `SIGKILL` within a second.
const HURRIED_TICKS: u64 = 4;

pub struct Watchdog {
    nccl: Arc<OnceLock<Arc<Nccl>>>,
    thread: Option<(Sender<()>, JoinHandle<()>)>,
}

/// How long the process has been waiting without any wait ending, or the alarm being raised.
#[derive(Default)]
struct Stall {
    state: Option<(u64, bool)>,
    ticks: u64,
}

impl Stall {
    fn tick(&mut self, waits_ended: Option<u64>, is_alarmed: bool) -> u64 {
        let state = waits_ended.map(|ended| (ended, is_alarmed));
        let is_unchanged = state.is_some() && state == self.state;
        *self = Self { state, ticks: if is_unchanged { self.ticks + 1 } else { 0 } };
        self.ticks
    }
}

/// The seconds of `DARKNET_TIMEOUT`.
pub fn timeout_seconds() -> Result<u64> {
    let Some(text) = std::env::var_os("DARKNET_TIMEOUT").filter(|text| !text.is_empty()) else {
        return Ok(DEFAULT_TIMEOUT_SECONDS);
    };
    let seconds = text.to_str().and_then(|text| text.parse().ok()).filter(|&seconds| seconds > 0);
    seconds.ok_or_else(|| {
        Error::new(format!("DARKNET_TIMEOUT is {text:?}"))
            .remedy("make it a whole number of seconds, from 1")
    })
}

impl Watchdog {
    /// Without `may_exit`, a process that is alone and hangs is told of it, but not ended.
    pub fn start(world: &World, may_exit: bool) -> Result<Self> {
        let may_exit = may_exit || world.ranks() > 1;
        let (seconds, nccl) = (timeout_seconds()?, Arc::<OnceLock<Arc<Nccl>>>::default());
        let (running, stopped) = bounded(0);
        let (own_world, watched) = (world.clone(), Arc::clone(&nccl));
        let work = move || {
            let (mut stall, alarm) = (Stall::default(), own_world.alarm());
            while stopped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                let nccl = watched.get().map(Arc::as_ref);
                if let Some(Err(error)) = nccl.map(Nccl::check) {
                    alarm.raise(error);
                }
                if own_world.is_root() && hangs(&own_world, nccl, &mut stall, seconds) {
                    alarm.cause().iter().for_each(|cause| alarm.print(cause));
                    own_world.announce_failure();
                    if may_exit {
                        alarm::exit();
                    }
                    break;
                }
            }
            alarm.is_watched.store(false, Relaxed);
        };
        let thread = thread::Builder::new().name("watchdog".into()).spawn(work);
        let thread =
            thread.map_err(|cause| Error::new(format!("cannot start the watchdog: {cause}")))?;
        world.alarm().is_watched.store(true, Relaxed);
        Ok(Self { nccl, thread: Some((running, thread)) })
    }

    pub fn watch(&self, nccl: &Arc<Nccl>) {
        _ = self.nccl.set(Arc::clone(nccl));
    }
}

/// Raises the alarm at the deadline, and frees the GPUs after any alarm. Returns whether the process
/// hangs even so: no call of the driver's can be interrupted.
fn hangs(world: &World, nccl: Option<&Nccl>, stall: &mut Stall, seconds: u64) -> bool {
    let (alarm, is_alarmed) = (world.alarm(), world.alarm().cause().is_some());
    let ticks = stall.tick(Wait::in_progress(), is_alarmed);
    if !is_alarmed {
        if ticks / TICKS_A_SECOND >= seconds {
            alarm.raise(stalled(world, nccl.is_some(), seconds));
        }
        return false;
    }
    nccl.iter().for_each(|nccl| nccl.abort());
    let grace = seconds.min(GRACE_SECONDS) * TICKS_A_SECOND;
    ticks >= os::stop_requested().map_or(grace, |_| HURRIED_TICKS)
}

fn stalled(world: &World, uses_nccl: bool, seconds: u64) -> Error {
    let (who, check) = match world.ranks() {
        1 => ("a GPU", "check `nvidia-smi`"),
        _ => ("a rank or its GPU", "check every machine's `nvidia-smi`, disks and network"),
    };
    let debug = if uses_nccl { ", run with NCCL_DEBUG=WARN" } else { "" };
    Error::new(format!("{who} has not answered for {seconds} seconds"))
        .remedy(format!("{check}{debug}, or raise DARKNET_TIMEOUT"))
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        if let Some((running, thread)) = self.thread.take() {
            drop(running);
            let _ = thread.join();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_unbroken_wait_counts() {
        let mut stall = Stall::default();
        let samples = [None, None, Some(4), Some(4), Some(4), Some(5), Some(5), None, Some(6)];
        assert_eq!(samples.map(|sample| stall.tick(sample, false)), [0, 0, 0, 1, 2, 0, 1, 0, 0]);
        assert_eq!(
            [false, true, true].map(|is_alarmed| stall.tick(Some(6), is_alarmed)),
            [1, 0, 1]
        );
    }
}
