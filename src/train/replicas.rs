//! Data-parallel training. A replica is a `Session`: one copy of the model on one device.
//!
//! An iteration's mini-batches are divided among the replicas, the gradients are summed, and every
//! replica applies the same update. So all hold the weights that a single device would reach.

use super::feed::IterationSource;
use crate::backend::Store;
use crate::collective::{DeviceThreads, HostCollective, Nccl, Watchdog, World};
use crate::error::{Error, Result, Warning};
use crate::objective::Loss;
use crate::ops::LossSums;
use crate::session::{self, Averaging, Device, Iteration, Session};
use std::ops::ControlFlow;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// The most devices in one process.
pub const MAX_DEVICES: usize = 64;
/// How often to look whether the GPU has run out of work, while waiting for the loader.
const IDLE_POLL_PERIOD: Duration = Duration::from_micros(500);

#[derive(Clone, Copy, Debug)]
pub struct Outcome<'a> {
    /// The loss sums of the whole iteration, by mini-batch and then by head.
    pub losses: &'a [LossSums],
    pub loss: Loss,
    /// The loss or a gradient was not finite, so nothing has changed.
    pub skipped: bool,
    /// In float16, the loss scale after a step that was skipped though its loss was finite.
    pub lowered_scale: Option<f32>,
}

pub struct Replicas {
    nccl: Option<Arc<Nccl>>,
    sessions: Vec<Session>,
    threads: DeviceThreads,
    host: HostCollective,
    world: World,
    losses: Vec<LossSums>,
    /// How many of the coming iteration's mini-batches `start_early` has queued.
    started_early: usize,
    /// The last update was never queued, or has put the average in the place of the weights. If it
    /// did not take place, the weights are then not simply those of the iteration before.
    doubt: bool,
    has_chosen: bool,
    warning: Option<Warning>,
    /// Last, since dropping a session waits for its GPU.
    watchdog: Option<Watchdog>,
}

/// Returns `asked`, raised if need be to a divisor of `batch` that gives every device work.
pub fn subdivisions_for(batch: usize, asked: usize, devices: usize) -> usize {
    if asked >= devices {
        return asked;
    }
    (devices..batch).find(|&subdivisions| batch.is_multiple_of(subdivisions)).unwrap_or(batch)
}

impl Replicas {
    /// The sessions, one on each device, must have been built for the same network and training.
    pub fn new(
        devices: &[Device],
        mut sessions: Vec<Session>,
        world: World,
        may_exit: bool,
    ) -> Result<Self> {
        if !(1..=MAX_DEVICES).contains(&sessions.len()) {
            let cause = format!("one process trains on 1 to {MAX_DEVICES} devices");
            return Err(Error::new(format!("{cause}, not {}", sessions.len())));
        }
        let capacity = *sessions[0].capacity();
        for store in Store::OF_TRAINING.into_iter().chain([Store::Losses]) {
            let floats = capacity.floats(store) as u64;
            if world.broadcast(floats)? != floats {
                return Err(Error::new(format!(
                    "rank {}'s cfg differs from rank 0's",
                    world.rank()
                ))
                .remedy("give every rank the same files and flags"));
            }
        }
        // The ranks have just met, so their time for scanning and for timing cuDNN does not count.
        let may_hang = world.ranks() > 1 || sessions[0].backend().accelerator().is_some();
        let mut replicas = Self {
            nccl: None,
            threads: DeviceThreads::new(sessions.len())?,
            host: HostCollective::new(sessions.len(), world.clone())?,
            losses: vec![LossSums::default(); capacity.floats(Store::Losses) / LossSums::FLOATS],
            started_early: 0,
            doubt: false,
            has_chosen: false,
            warning: None,
            watchdog: may_hang.then(|| Watchdog::start(&world, may_exit)).transpose()?,
            sessions,
            world,
        };
        replicas.start_nccl(devices).map(|()| replicas)
    }

    fn start_nccl(&mut self, devices: &[Device]) -> Result<()> {
        match Nccl::start(devices, &mut self.sessions, &mut self.threads, &self.world)? {
            Ok(nccl) => self.nccl = nccl.map(Arc::new),
            Err(cause) => {
                let note = format!("gradients pass through the host, which is slower: {cause}");
                self.warning = Some(Warning::new(note));
            }
        }
        self.watchdog.iter().zip(&self.nccl).for_each(|(watchdog, nccl)| watchdog.watch(nccl));
        // Wait for the sum that NCCL starts with.
        self.each(|_, session| answer(session))?;
        self.world.alarm().check()
    }

    pub fn warnings(&self) -> &[Warning] {
        self.warning.as_slice()
    }

    /// The session to load into and to save from.
    pub fn first(&mut self) -> &mut Session {
        &mut self.sessions[0]
    }

    pub fn sessions(&mut self) -> &mut [Session] {
        &mut self.sessions
    }

    /// Calls `work(device, session)` for all of this process's devices at once.
    pub fn each(&mut self, work: impl Fn(usize, &mut Session) -> Result<()> + Sync) -> Result<()> {
        let are_several = self.sessions.len() > 1;
        self.threads.run(&mut self.sessions, |device, session| {
            work(device, session).map_err(|error| naming_gpu(error, session, are_several))
        })
    }

    /// Makes the first replica one whose device still answers. Returns false if none does. The
    /// choice is final, since after a failure the replicas may differ by an update.
    pub fn choose_survivor(&mut self) -> bool {
        let candidates = if self.has_chosen { 1 } else { self.sessions.len() };
        self.has_chosen = true;
        let mut candidates = self.sessions[..candidates].iter_mut();
        let survivor = candidates.position(|session| answer(session).is_ok());
        survivor.map(|survivor| self.sessions.swap(0, survivor)).is_some()
    }

    /// Copies the weights and the optimiser's state from rank 0's first replica to all others.
    pub fn broadcast(&mut self) -> Result<()> {
        let model = Arc::clone(self.sessions[0].model());
        let kept = Store::ALL.into_iter().filter(|&store| model.recipe.keeps(store));
        for store in [Store::Parameters].into_iter().chain(kept) {
            self.host.broadcast(&mut self.sessions, store)?;
        }
        if self.world.broadcast(self.sessions[0].is_averaging().into())? != 0 {
            self.sessions.iter_mut().for_each(Session::resume_averaging);
        }
        let moments_start = self.world.broadcast(self.sessions[0].moments_start)?;
        self.sessions.iter_mut().for_each(|session| session.moments_start = moments_start);
        let scale = self.sessions[0].backend().loss_scale()?.map_or(0, bytemuck::cast);
        if let scale @ 1.. = self.world.broadcast(scale)? {
            self.each(|_, session| session.backend().set_loss_scale(bytemuck::cast(scale)))?;
        }
        Ok(())
    }

    /// Calls `work` with the weights that the run delivers, which may be their moving average.
    pub fn with_delivered_weights<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> Result<T> {
        if !self.sessions[0].delivers_average() {
            return Ok(work(self));
        }
        // If one device is lost, the others must still get their weights back.
        let outcome = self.each(|_, session| session.exchange_average()).map(|()| work(self));
        let restored = self.each(|_, session| session.exchange_average());
        outcome.and_then(|outcome| restored.map(|()| outcome))
    }

    /// Sums an iteration's gradients, taking from `source` one mini-batch per device at a time.
    /// Breaks if `source` ends early because the run is stopping.
    pub fn train(
        &mut self,
        iteration: &Iteration,
        source: &mut IterationSource<'_>,
    ) -> Result<ControlFlow<()>> {
        let mut remaining = source.mini_batches() - std::mem::take(&mut self.started_early);
        while remaining > 0 {
            let devices = remaining.min(self.sessions.len());
            if self.train_round(iteration, devices, source)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
            remaining -= devices;
        }
        self.sum_gradients().map(ControlFlow::Continue)
    }

    /// Changes the weights, or on GPUs queues that. A failure raises the alarm, and `outcome` then
    /// finds out what the other replicas have done.
    pub fn update(&mut self, iteration: &Iteration) -> Option<Averaging> {
        // Equal gradients give every replica the same result.
        let averaging = OnceLock::new();
        let updated =
            self.each(|_, session| session.update(iteration).map(|new| _ = averaging.set(new)));
        _ = updated.map_err(|error| self.world.alarm().raise(error));
        self.doubt = averaging.get().is_none_or(|&new| new == Some(Averaging::Applied));
        averaging.into_inner().flatten()
    }

    /// Queues the first mini-batches of `next` if they are loaded before the update ends, so that
    /// GPUs work while the host reports. They change only gradients, so the weights can be saved.
    pub fn start_early(
        &mut self,
        next: &Iteration,
        source: &mut IterationSource<'_>,
    ) -> Result<()> {
        let devices = source.mini_batches().min(self.sessions.len());
        while self.world.alarm().cause().is_none() && self.is_updating()? {
            if source.has_ready(devices, IDLE_POLL_PERIOD)? {
                self.started_early = devices;
                return self.train_round(next, devices, source).map(drop);
            }
        }
        Ok(())
    }

    /// Waits for the update of an iteration of `images` images. Once the alarm has been raised,
    /// this succeeds only if a surviving replica has made the update, which then had whole sums.
    pub fn outcome(&mut self, iteration: &Iteration, images: usize) -> Result<Outcome<'_>> {
        let skipped = self.wait_for_update()?;
        let heads = || self.sessions[0].model().trained_heads().map(|(_, head)| &**head);
        let sums = iteration.mini_batches * heads().count();
        let loss = Loss::of(heads(), &self.losses[..sums], images);
        let lowered_scale = match skipped && loss.total.is_finite() {
            true => self.first().backend().loss_scale()?.map(|[scale, _]| scale),
            false => None,
        };
        Ok(Outcome { losses: &self.losses[..sums], loss, skipped, lowered_scale })
    }

    /// Whether the weights are those of the last iteration that had an `outcome`.
    pub fn are_whole(&self) -> bool {
        !self.doubt
    }

    fn is_updating(&mut self) -> Result<bool> {
        let (are_several, first) = (self.sessions.len() > 1, &mut self.sessions[0]);
        first.backend().is_updating().map_err(|error| naming_gpu(error, first, are_several))
    }

    /// Returns whether it was skipped.
    fn wait_for_update(&mut self) -> Result<bool> {
        let (world, mut skipped) = (self.world.clone(), false);
        let alarm = world.alarm();
        // Wait for every replica, so that any of them can save this iteration later.
        for device in 0..self.sessions.len() {
            if alarm.cause().is_none() {
                let read = self.read_outcome(device).map_err(|error| alarm.raise(error));
                skipped = read.unwrap_or(true);
            }
        }
        let Some(cause) = alarm.cause() else {
            self.doubt = false;
            return Ok(skipped);
        };
        // Only rank 0's sums are aborted, so another would wait for ever.
        let has_survivor = world.is_root() && !self.doubt && self.choose_survivor();
        match has_survivor && self.read_outcome(0) == Ok(false) {
            true => Ok(false),
            false => Err(cause.clone()),
        }
    }

    fn read_outcome(&mut self, device: usize) -> Result<bool> {
        let (are_several, session) = (self.sessions.len() > 1, &mut self.sessions[device]);
        let read = session.outcome().map(|session::Outcome { skipped, losses }| {
            self.losses.copy_from_slice(losses);
            skipped
        });
        read.map_err(|error| naming_gpu(error, session, are_several))
    }

    /// Trains one mini-batch on each of the first `devices` devices. The assignment is fixed, so
    /// that the gradients are always summed in the same order.
    fn train_round(
        &mut self,
        iteration: &Iteration,
        devices: usize,
        source: &mut IterationSource<'_>,
    ) -> Result<ControlFlow<()>> {
        let mut held = [const { None }; MAX_DEVICES];
        for slot in &mut held[..devices] {
            let Some(batch) = source.next_batch()? else { return Ok(ControlFlow::Break(())) };
            *slot = Some(batch);
        }
        let batches =
            held.each_ref().map(|slot| slot.as_ref().map(|batch| source.mini_batch(batch)));
        self.each(|device, session| {
            batches[device].map_or(Ok(()), |batch| session.train(&batch, iteration))
        })
        .map(ControlFlow::Continue)
    }

    /// Sums the losses too, since each device decides from them whether to skip the update.
    fn sum_gradients(&mut self) -> Result<()> {
        match self.nccl.clone() {
            Some(nccl) => self.each(|device, session| nccl.sum(device, session)),
            None => [Store::Gradients, Store::Losses]
                .into_iter()
                .try_for_each(|store| self.host.all_reduce(&mut self.sessions, store)),
        }
    }
}

impl Drop for Replicas {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.world.alarm().raise(Error::new("internal error: the program has panicked"));
            self.world.announce_failure();
        }
        // The sessions would otherwise wait for a sum that hangs.
        self.nccl.iter().for_each(|nccl| nccl.close());
    }
}

/// Waits for all that the session has queued.
fn answer(session: &mut Session) -> Result<()> {
    session.backend().read(Store::Parameters, 0, &mut [0.0])
}

fn naming_gpu(error: Error, session: &mut Session, are_several: bool) -> Error {
    match session.backend().accelerator().filter(|_| are_several) {
        Some(gpu) => Error::new(format!("on GPU {}, {error}", gpu.ordinal())),
        None => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subdivisions_rise_only_for_idle_devices() {
        let cases = [(64, 16, 3, 16), (64, 2, 2, 2), (64, 2, 3, 4), (60, 1, 7, 10), (2, 1, 3, 2)];
        for (batch, asked, devices, expected) in cases {
            assert_eq!(subdivisions_for(batch, asked, devices), expected);
        }
    }
}
