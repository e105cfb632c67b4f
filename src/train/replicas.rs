//! Data-parallel training. A replica is a `Session`: one copy of the model on one device.
//!
//! An iteration's mini-batches are divided among the replicas, the gradients are summed, and every
//! replica applies the same update. So all hold the weights that a single device would reach.

use super::feed::IterationSource;
use crate::backend::Store;
use crate::collective::{DeviceThreads, HostCollective, Nccl, World};
use crate::error::{Error, Result, Warning};
use crate::objective::Loss;
use crate::ops::LossSums;
use crate::session::{self, Averaging, Iteration, Session};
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
    /// Must be dropped before `sessions`, which would otherwise wait for an all-reduce that hangs.
    nccl: Option<Nccl>,
    sessions: Vec<Session>,
    threads: DeviceThreads,
    host: HostCollective,
    world: World,
    losses: Vec<LossSums>,
    /// How many of the coming iteration's mini-batches `start_early` has queued.
    started_early: usize,
    warning: Option<Warning>,
}

/// Returns `asked`, raised if need be to a divisor of `batch` that gives every device work.
pub fn subdivisions_for(batch: usize, asked: usize, devices: usize) -> usize {
    if asked >= devices {
        return asked;
    }
    (devices..batch).find(|&subdivisions| batch.is_multiple_of(subdivisions)).unwrap_or(batch)
}

impl Replicas {
    /// The sessions must have been built for the same network and the same training.
    pub fn new(mut sessions: Vec<Session>, world: World) -> Result<Self> {
        if !(1..=MAX_DEVICES).contains(&sessions.len()) {
            let cause = format!("one process trains on 1 to {MAX_DEVICES} devices");
            return Err(Error::new(format!("{cause}, not {}", sessions.len())));
        }
        let capacity = *sessions[0].capacity();
        for store in Store::OF_TRAINING.into_iter().chain([Store::Losses]) {
            let floats = capacity.floats(store) as u64;
            if world.broadcast(floats) != floats {
                return Err(Error::new(format!(
                    "rank {}'s cfg differs from rank 0's",
                    world.rank()
                ))
                .remedy("give every rank the same files and flags"));
            }
        }
        let mut threads = DeviceThreads::new(sessions.len())?;
        let (nccl, warning) = match start_nccl(&mut sessions, &mut threads, &world) {
            Ok(nccl) => (nccl, None),
            Err(error) => (None, Some(no_nccl_warning(&error))),
        };
        let host = HostCollective::new(sessions.len(), world.clone())?;
        let losses = vec![LossSums::default(); capacity.floats(Store::Losses) / LossSums::FLOATS];
        Ok(Self { nccl, sessions, threads, host, world, losses, started_early: 0, warning })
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
        self.threads.run(&mut self.sessions, work)
    }

    /// Copies the weights and the optimiser's state from rank 0's first replica to all others.
    pub fn broadcast(&mut self) -> Result<()> {
        let model = Arc::clone(self.sessions[0].model());
        let kept = Store::ALL.into_iter().filter(|&store| model.recipe.keeps(store));
        for store in [Store::Parameters].into_iter().chain(kept) {
            self.host.broadcast(&mut self.sessions, store)?;
        }
        if self.world.broadcast(self.sessions[0].is_averaging().into()) != 0 {
            self.sessions.iter_mut().for_each(Session::resume_averaging);
        }
        let moments_start = self.world.broadcast(self.sessions[0].moments_start);
        self.sessions.iter_mut().for_each(|session| session.moments_start = moments_start);
        let scale = self.sessions[0].backend().loss_scale()?.map_or(0, bytemuck::cast);
        if let scale @ 1.. = self.world.broadcast(scale) {
            self.each(|_, session| session.backend().set_loss_scale(bytemuck::cast(scale)))?;
        }
        Ok(())
    }

    /// Calls `work` with the weights that the run delivers, which may be their moving average.
    pub fn with_delivered_weights<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> Result<T> {
        if !self.sessions[0].delivers_average() {
            return Ok(work(self));
        }
        self.each(|_, session| session.exchange_average())?;
        let outcome = work(self);
        self.each(|_, session| session.exchange_average()).map(|()| outcome)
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

    /// Changes the weights, or on GPUs queues that.
    pub fn update(&mut self, iteration: &Iteration) -> Result<Option<Averaging>> {
        // Equal gradients give every replica the same result.
        let averaging = OnceLock::new();
        self.each(|_, session| session.update(iteration).map(|new| _ = averaging.set(new)))?;
        Ok(averaging.into_inner().flatten())
    }

    /// Queues the first mini-batches of `next` if they are loaded before the update ends, so that
    /// GPUs work while the host reports. They change only gradients, so the weights can be saved.
    pub fn start_early(
        &mut self,
        next: &Iteration,
        source: &mut IterationSource<'_>,
    ) -> Result<()> {
        let devices = source.mini_batches().min(self.sessions.len());
        while self.first().backend().is_updating()? {
            if source.has_ready(devices, IDLE_POLL_PERIOD)? {
                self.started_early = devices;
                return self.train_round(next, devices, source).map(drop);
            }
        }
        Ok(())
    }

    /// Waits for the update of an iteration of `images` images.
    pub fn outcome(&mut self, iteration: &Iteration, images: usize) -> Result<Outcome<'_>> {
        let session::Outcome { skipped, losses } = self.sessions[0].outcome()?;
        self.losses.copy_from_slice(losses);
        let heads = || self.sessions[0].model().trained_heads().map(|(_, head)| &**head);
        let sums = iteration.mini_batches * heads().count();
        let loss = Loss::of(heads(), &self.losses[..sums], images);
        let lowered_scale = match skipped && loss.total.is_finite() {
            true => self.first().backend().loss_scale()?.map(|[scale, _]| scale),
            false => None,
        };
        Ok(Outcome { losses: &self.losses[..sums], loss, skipped, lowered_scale })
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
        match &self.nccl {
            Some(nccl) => sum_on_gpus(nccl, &mut self.sessions, &mut self.threads),
            None => [Store::Gradients, Store::Losses]
                .into_iter()
                .try_for_each(|store| self.host.all_reduce(&mut self.sessions, store)),
        }
    }
}

/// Starts NCCL if the job is one process with several GPUs, none of them named twice.
fn start_nccl(
    sessions: &mut [Session],
    threads: &mut DeviceThreads,
    world: &World,
) -> Result<Option<Nccl>> {
    let mut ordinals = Vec::new();
    for session in &mut *sessions {
        match session.backend().accelerator().map(|gpu| gpu.ordinal()) {
            Some(ordinal) if !ordinals.contains(&ordinal) => ordinals.push(ordinal),
            _ => return Ok(None),
        }
    }
    if ordinals.len() == 1 || world.ranks() > 1 {
        return Ok(None);
    }
    let nccl = Nccl::new(&ordinals)?;
    // NCCL allocates its buffers at the first sum. Do one now, so that memory does not grow later.
    sum_on_gpus(&nccl, sessions, threads)?;
    Ok(Some(nccl))
}

fn sum_on_gpus(nccl: &Nccl, sessions: &mut [Session], threads: &mut DeviceThreads) -> Result<()> {
    threads.run(sessions, |device, session| {
        let gpu = session.backend().accelerator().expect("NCCL is started only for GPUs");
        nccl.sum_gradients(device, gpu)
    })
}

fn no_nccl_warning(cause: &Error) -> Warning {
    Warning::new(format!("{cause}, so gradients pass through the host, which is slower"))
        .remedy("install NCCL 2, for instance by `pip install nvidia-nccl-cu12`")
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
