//! Sums gradients among the GPUs of all ranks, through NVIDIA's NCCL. MPI only starts it.

mod api;
mod memory;
#[cfg(all(test, feature = "cuda"))]
mod tests;

use super::{DeviceThreads, World, watchdog};
use crate::backend::{Accelerator, Footprint, Remote, Store};
use crate::error::{Error, Result, Warning};
use crate::os::Wait;
use crate::session::{Device, Session};
use api::{Api, Communicator, UniqueId};
use parking_lot::Mutex;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// The most rings that NCCL may run side by side. Each takes buffers, and a multiprocessor from
/// the backward pass.
const CHANNELS: usize = 8;
const JOIN_POLL_PERIOD: Duration = Duration::from_millis(20);

pub struct Nccl {
    members: Vec<Member>,
    aborts: Mutex<Vec<JoinHandle<()>>>,
}

struct Member {
    /// `None` once it has been aborted.
    communicator: Mutex<Option<Communicator>>,
    gpu: Arc<dyn Remote>,
}

type Joining = JoinHandle<Result<Member>>;

/// The outer error ends the job. With the inner one, which all ranks get, it goes on without NCCL.
type Agreed<T> = Result<std::result::Result<T, Warning>>;

/// Whether NCCL is of use to a rank with these devices. It refuses a GPU that is named twice.
fn suits(devices: &[Device], world: &World) -> bool {
    let is_new_gpu = |(place, device): (usize, &Device)| {
        matches!(device, Device::Cuda { .. }) && !devices[..place].contains(device)
    };
    devices.len() * world.ranks() > 1 && devices.iter().enumerate().all(is_new_gpu)
}

fn gpu_of(session: &mut Session) -> &mut dyn Accelerator {
    session.backend().accelerator().expect("NCCL is started only for GPUs")
}

impl Nccl {
    /// The memory that NCCL will take for each of this rank's `devices`.
    pub fn footprint(devices: &[Device], world: &World) -> Footprint {
        if !suits(devices, world) || Api::get().is_err() {
            return Footprint::default();
        }
        memory::footprint(devices.len() * world.local_ranks(), devices.len() * world.ranks())
    }

    /// Links the sessions of all ranks, if every rank's `devices` suit.
    pub fn start(
        devices: &[Device],
        sessions: &mut [Session],
        threads: &mut DeviceThreads,
        world: &World,
    ) -> Agreed<Option<Self>> {
        let count = devices.len() as u64;
        let is_suited = world.broadcast(count)? == count && suits(devices, world);
        if world.max((!is_suited).into())? != 0 {
            return Ok(Ok(None));
        }
        let nccl = match Self::link(sessions, world)? {
            Ok(nccl) => nccl,
            Err(cause) => return Ok(Err(cause)),
        };
        // NCCL allocates its buffers at the first sum. Do one now, so that memory does not grow.
        let queued = threads.run(sessions, |device, session| nccl.sum(device, session));
        if let Err(cause) = world.agree(queued)? {
            nccl.close();
            return sessions.iter_mut().try_for_each(clear_sums).map(|()| Err(cause));
        }
        Ok(Ok(Some(nccl)))
    }

    fn link(sessions: &mut [Session], world: &World) -> Agreed<Self> {
        let mut id = UniqueId([0; _]);
        let opened = Api::get().and_then(|api| {
            if world.is_root() {
                id = api.unique_id()?;
            }
            let gpus = sessions.iter_mut().map(|session| gpu_of(session).remote());
            Ok((api, gpus.collect::<Result<Vec<_>>>()?))
        });
        let (api, gpus) = match world.agree(opened)? {
            Ok(opened) => opened,
            Err(cause) => return Ok(Err(cause)),
        };
        world.broadcast_bytes(0, &mut id.0)?;
        let (first, members) = (world.rank() * gpus.len(), world.ranks() * gpus.len());
        let join = |(gpu, member)| start_joining(api, id, gpu, member, members);
        let joining = gpus.into_iter().zip(first..).map(join).collect::<Result<_>>()?;
        Ok(wait_for_members(joining, world)?.map(Self::of))
    }

    fn of(members: Vec<Member>) -> Self {
        Self { members, aborts: Mutex::default() }
    }

    /// Queues the sums of the gradients and the losses, which overlap the queued backward pass.
    /// This must be called for every device, each from a different thread.
    pub fn sum(&self, device: usize, session: &mut Session) -> Result<()> {
        let mut communicator = self.members[device].communicator.lock();
        let communicator = communicator.as_mut().ok_or_else(|| Error::new("NCCL was aborted"))?;
        gpu_of(session).reduce_gradients(&mut |bucket| communicator.all_reduce(bucket))
    }

    /// Polls for errors in the queued sums. Communicators that are in use are left for next time.
    pub fn check(&self) -> Result<()> {
        let mut idle = self.members.iter().filter_map(|member| member.communicator.try_lock());
        idle.try_for_each(|mut slot| slot.as_mut().map_or(Ok(()), Communicator::check))
    }

    /// Makes the queued sums end, and the updates that follow them change nothing. Never blocks;
    /// a communicator that is in use is left for the next call.
    ///
    /// An abort also spoils the sums of other ranks, so of a failed job only rank 0 may call this.
    pub fn abort(&self) {
        self.members.iter().for_each(|member| member.gpu.cancel_updates());
        for member in &self.members {
            if let Some(ended) = member.communicator.try_lock().and_then(|mut slot| slot.take()) {
                // It waits for its GPU, which may be the one that hangs.
                let thread = thread::Builder::new().name("nccl abort".into());
                self.aborts.lock().extend(thread.spawn(move || drop(ended)));
            }
        }
    }

    /// Aborts, and waits for that.
    pub fn close(&self) {
        let _wait = Wait::begin();
        self.abort();
        let aborts = std::mem::take(&mut *self.aborts.lock());
        aborts.into_iter().for_each(|abort| _ = abort.join());
    }
}

/// Joining blocks for ever if another GPU fails to, so it runs on a thread that can be left behind.
fn start_joining(
    api: &'static Api,
    id: UniqueId,
    gpu: Arc<dyn Remote>,
    member: usize,
    members: usize,
) -> Result<Joining> {
    let join = move || {
        let mut joined = None;
        gpu.with_context(&mut || api.join(id, member, members).map(|new| joined = Some(new)))?;
        Ok(Member { communicator: Mutex::new(joined), gpu })
    };
    let thread = thread::Builder::new().name("nccl start".into()).spawn(join);
    thread.map_err(|cause| Error::new(format!("cannot start a thread for NCCL: {cause}")))
}

/// Waits until the GPUs of all ranks have joined, or one has failed to.
fn wait_for_members(joining: Vec<Joining>, world: &World) -> Agreed<Vec<Member>> {
    let (mut members, seconds) = (Vec::new(), watchdog::timeout_seconds()?);
    let mut joining: Vec<_> = joining.into_iter().zip(0..).collect();
    for polls in 0.. {
        let mut finished = joining.extract_if(.., |(thread, _)| thread.is_finished());
        let mut outcome = finished.try_for_each(|(thread, device): (_, usize)| {
            let panicked = |_| Err(Error::new("internal error: starting NCCL has panicked"));
            thread.join().unwrap_or_else(panicked).map(|member| members.push((device, member)))
        });
        drop(finished);
        if outcome.is_ok() && (JOIN_POLL_PERIOD * polls).as_secs() >= seconds {
            let cause = format!("NCCL has not linked the GPUs in {seconds} seconds");
            outcome = Err(Error::new(cause).remedy("NCCL_DEBUG=INFO shows where it stops"));
        }
        if let Err(cause) = world.agree(outcome)? {
            return Ok(Err(cause));
        } else if world.max(joining.len() as u64)? == 0 {
            break;
        }
        thread::sleep(JOIN_POLL_PERIOD);
    }
    members.sort_by_key(|&(device, _)| device);
    Ok(Ok(members.into_iter().map(|(_, member)| member).collect()))
}

/// An aborted sum leaves anything behind.
fn clear_sums(session: &mut Session) -> Result<()> {
    static ZEROS: [f32; 1 << 12] = [0.0; _];
    for store in [Store::Gradients, Store::Losses] {
        let floats = session.capacity().floats(store);
        for offset in (0..floats).step_by(ZEROS.len()) {
            session.backend().write(store, offset, &ZEROS[..ZEROS.len().min(floats - offset)])?;
        }
    }
    Ok(())
}
