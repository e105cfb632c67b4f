//! The MPI calls. MPI aborts the job on any error in a call.
//!
//! A call that blocks could never be left once its partner has gone, so calls are polled. One that
//! is left unfinished may still use its buffer, which is therefore never freed.

use super::heartbeat::Heartbeat;
use super::{Alarm, MESSAGE_BYTES, Topology};
use crate::error::{Error, Result};
use crate::memory::Arena;
use crate::os::Wait;
use bytemuck::Pod;
use mpi::collective::SystemOperation;
use mpi::environment::{Threading, Universe};
use mpi::point_to_point::Status;
use mpi::request::{Request, StaticScope};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Destination, Equivalence, Root, Source};
use parking_lot::Mutex;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

/// One of these is set by Open MPI's launcher, by MPICH's, and by `srun` with PMI or PMIx.
const LAUNCHER_VARIABLES: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "PMIX_RANK"];

/// The tag of `send` and `receive`. Heartbeats have another.
const TAG: i32 = 0;

pub struct Mpi {
    environment: Mutex<Option<Environment>>,
    alarm: Arc<Alarm>,
    /// Room for two messages.
    buffer: Mutex<&'static mut Arena>,
}

struct Environment {
    /// Dropping a `Universe` waits for the other ranks, which a failed rank must not do.
    universe: ManuallyDrop<Universe>,
    /// `None` if the MPI library allows only one thread.
    heartbeat: Option<Heartbeat>,
}

impl Mpi {
    pub fn open(alarm: &Arc<Alarm>) -> Result<Option<(Self, Topology)>> {
        if LAUNCHER_VARIABLES.iter().all(|name| std::env::var_os(name).is_none()) {
            return Ok(None);
        }
        let (universe, threading) = mpi::initialize_with_threading(Threading::Multiple)
            .ok_or_else(|| Error::new("MPI has already been started in this process"))?;
        let universe = ManuallyDrop::new(universe);
        let world = universe.world();
        let machine = world.split_shared(world.rank());
        let own_cores = affinity();
        let mut all_cores = vec![0_u32; own_cores.len() * machine.size() as usize];
        machine.all_gather_into(&own_cores[..], &mut all_cores[..]);
        let topology = Topology {
            rank: world.rank() as usize,
            ranks: world.size() as usize,
            local_rank: machine.rank() as usize,
            local_ranks: machine.size() as usize,
            ranks_on_same_cores: count_overlapping(&own_cores, &all_cores),
        };
        let heartbeat = (threading == Threading::Multiple).then(|| Heartbeat::start(alarm.clone()));
        let environment = Some(Environment { universe, heartbeat: heartbeat.transpose()? });
        let buffer = Arena::new(2 * MESSAGE_BYTES, "messages between ranks")?;
        let buffer = Mutex::new(Box::leak(Box::new(buffer)));
        Ok(Some((Self { environment: environment.into(), alarm: alarm.clone(), buffer }, topology)))
    }

    pub fn max(&self, value: u64) -> Result<u64> {
        let mut values = [value];
        self.exchange(&mut values, |world, own, largest| {
            world.immediate_all_reduce_into(StaticScope, own, largest, SystemOperation::max())
        })?;
        Ok(values[0])
    }

    pub fn broadcast(&self, from: usize, bytes: &mut [u8]) -> Result<()> {
        self.barrier()?;
        let sent = self.exchange(bytes, |world, _, bytes| {
            world.process_at_rank(from as i32).immediate_broadcast_into(StaticScope, bytes)
        });
        sent.map(drop)
    }

    pub fn all_reduce(&self, floats: &mut [f32]) -> Result<()> {
        self.barrier()?;
        let summed = self.exchange(floats, |world, terms, sums| {
            world.immediate_all_reduce_into(StaticScope, terms, sums, SystemOperation::sum())
        });
        summed.map(drop)
    }

    pub fn send(&self, to: usize, bytes: &[u8]) {
        let _wait = Wait::begin();
        SimpleCommunicator::world().process_at_rank(to as i32).send_with_tag(bytes, TAG);
    }

    pub fn receive(&self, from: usize, bytes: &mut [u8]) -> Result<usize> {
        let status = self.exchange(bytes, |world, _, bytes| {
            let sender = world.process_at_rank(from as i32);
            sender.immediate_receive_into_with_tag(StaticScope, bytes, TAG)
        })?;
        Ok(status.count(u8::equivalent_datatype()) as usize)
    }

    /// Sends a heartbeat at once. Returns false if there are none.
    pub fn beat_now(&self) -> bool {
        let environment = self.environment.lock();
        let heartbeat = environment.as_ref().and_then(|environment| environment.heartbeat.as_ref());
        heartbeat.map(Heartbeat::beat_now).is_some()
    }

    pub fn close(&self) {
        let _wait = Wait::begin();
        // If a rank has gone, the results are still saved, and MPI cannot be finalised.
        let Ok(()) = self.barrier() else { return };
        let Some(Environment { universe, heartbeat }) = self.environment.lock().take() else {
            return;
        };
        heartbeat.into_iter().for_each(Heartbeat::finish);
        drop(ManuallyDrop::into_inner(universe));
    }

    /// Comes before a long transfer, which the sleeps of a long wait would slow down.
    fn barrier(&self) -> Result<()> {
        self.alarm.check()?;
        self.poll(SimpleCommunicator::world().immediate_barrier()).map(drop)
    }

    /// Gives `start` two copies of `values`, and replaces them by the second once it has ended.
    fn exchange<T: Pod>(
        &self,
        values: &mut [T],
        start: impl FnOnce(SimpleCommunicator, &'static [T], &'static mut [T]) -> Request<'static, [T]>,
    ) -> Result<Status> {
        let mut buffer = self.buffer.lock();
        self.alarm.check()?;
        let both = &raw mut buffer.as_mut_slice::<T>()[..2 * values.len()];
        // SAFETY: the buffer is never freed. An earlier request has ended, since one is left
        // unfinished only after an alarm. The same goes for this one, below.
        let (input, output) = unsafe { &mut *both }.split_at_mut(values.len());
        input.copy_from_slice(values);
        output.copy_from_slice(values);
        let status = self.poll(start(SimpleCommunicator::world(), input, output))?;
        values.copy_from_slice(&buffer.as_slice()[values.len()..][..values.len()]);
        Ok(status)
    }

    /// Sleeps until the request has ended: MPI's own wait spins, and takes cores from busy ranks.
    fn poll<D: ?Sized>(&self, mut request: Request<'static, D>) -> Result<Status> {
        const SPIN_TIME: Duration = Duration::from_micros(500);
        let (start, _wait) = (Instant::now(), Wait::begin());
        loop {
            request = match request.test() {
                Ok(status) => return Ok(status),
                Err(pending) => pending,
            };
            if let Some(cause) = self.alarm.cause() {
                // A request must not be dropped while it is pending.
                std::mem::forget(request);
                return Err(cause.clone());
            }
            match start.elapsed() {
                waited if waited < SPIN_TIME => thread::yield_now(),
                waited => thread::sleep((waited / 16).min(Duration::from_millis(5))),
            }
        }
    }
}

/// A bit for each core that this process may run on; all of them if the system does not say.
fn affinity() -> [u32; 64] {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    status
        .lines()
        .find_map(|line| parse_mask(line.strip_prefix("Cpus_allowed:")?))
        .unwrap_or([u32::MAX; _])
}

/// Parses a CPU mask, which the kernel writes as groups of 32 bits in hexadecimal, highest first.
fn parse_mask(text: &str) -> Option<[u32; 64]> {
    let mut mask = [0; _];
    for (word, group) in mask.iter_mut().zip(text.trim().rsplit(',')) {
        *word = u32::from_str_radix(group, 16).ok()?;
    }
    Some(mask)
}

/// Counts the masks in `all` that share a bit with `own`. `all` is the masks, concatenated.
fn count_overlapping(own: &[u32], all: &[u32]) -> usize {
    let overlaps = |other: &&[u32]| own.iter().zip(*other).any(|(own, other)| own & other != 0);
    all.chunks(own.len()).filter(overlaps).count().max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_divide_only_the_cores_that_they_share() {
        let sharers = |masks: &[&str]| {
            let masks: Vec<_> = masks.iter().map(|text| parse_mask(text).unwrap()).collect();
            count_overlapping(&masks[0], masks.as_flattened())
        };
        assert_eq!(sharers(&["\tff", "\tff", "\tff"]), 3, "--bind-to none");
        assert_eq!(sharers(&["0f", "f0", "0f", "f0"]), 2, "--bind-to socket");
        assert_eq!(sharers(&["0,0000000f", "f,00000000"]), 1, "--map-by slot:PE=4");
    }
}
