//! The processes of one training job: those that `mpirun` or `srun` started, or this one alone.

#[cfg(feature = "mpi")]
use super::mpi::Mpi;
use super::{Alarm, Text, Topology, alarm};
use crate::error::Result;
use crate::os;
#[cfg(not(feature = "mpi"))]
use absent::Mpi;
use bytemuck::Zeroable;
use std::sync::Arc;

/// Every rank must make the same calls to `broadcast`, `max`, `agree`, `broadcast_bytes`,
/// `all_reduce` and `finish`, in the same order. They fail only once the alarm has been raised.
/// No call takes more than `MESSAGE_BYTES`.
#[derive(Clone)]
pub struct World {
    topology: Topology,
    mpi: Option<Arc<Mpi>>,
    alarm: Arc<Alarm>,
}

impl World {
    pub fn alone() -> Self {
        Self {
            topology: Topology {
                rank: 0,
                ranks: 1,
                local_rank: 0,
                local_ranks: 1,
                ranks_on_same_cores: 1,
            },
            mpi: None,
            alarm: Arc::default(),
        }
    }

    /// Joins the job that a launcher started, if one did. A process can join only once.
    pub fn join() -> Result<Self> {
        let alarm = Arc::default();
        let joined = Mpi::open(&alarm)?;
        let joined = joined.map(|(mpi, topology)| Self { topology, mpi: Some(mpi.into()), alarm });
        Ok(joined.unwrap_or_else(Self::alone))
    }

    pub const fn rank(&self) -> usize {
        self.topology.rank
    }

    pub const fn ranks(&self) -> usize {
        self.topology.ranks
    }

    /// Whether this is the rank that writes files and prints.
    pub const fn is_root(&self) -> bool {
        self.topology.rank == 0
    }

    /// This rank's number among those on its machine.
    pub const fn local_rank(&self) -> usize {
        self.topology.local_rank
    }

    /// The number of ranks on this machine.
    pub const fn local_ranks(&self) -> usize {
        self.topology.local_ranks
    }

    /// This rank's share of the CPU cores in its affinity mask.
    pub fn cores(&self) -> usize {
        (os::cpu_count() / self.topology.ranks_on_same_cores).max(1)
    }

    pub fn alarm(&self) -> &Alarm {
        &self.alarm
    }

    /// Returns the root rank's `value` on every rank.
    pub fn broadcast(&self, value: u64) -> Result<u64> {
        self.max(if self.is_root() { value } else { 0 })
    }

    /// The largest of the ranks' values.
    pub fn max(&self, value: u64) -> Result<u64> {
        self.mpi.as_ref().map_or(Ok(value), |mpi| mpi.max(value))
    }

    /// Returns `outcome` if all ranks have succeeded, and otherwise an error on all of them.
    pub fn agree<T>(&self, outcome: Result<T>) -> Result<Result<T>> {
        let own = if outcome.is_err() { self.ranks() - self.rank() } else { 0 };
        let first = self.ranks() - self.max(own as u64)? as usize;
        if first == self.ranks() {
            return Ok(outcome);
        }
        let mut text = outcome.as_ref().err().map_or_else(Text::zeroed, Text::of);
        self.broadcast_bytes(first, bytemuck::bytes_of_mut(&mut text))?;
        Ok(outcome.and_then(|_| Err(text.error_of(first))))
    }

    /// Replaces `bytes` by those of rank `from`.
    pub fn broadcast_bytes(&self, from: usize, bytes: &mut [u8]) -> Result<()> {
        self.mpi.as_ref().map_or(Ok(()), |mpi| mpi.broadcast(from, bytes))
    }

    /// Replaces `floats` by their sums over the ranks.
    pub fn all_reduce(&self, floats: &mut [f32]) -> Result<()> {
        self.mpi.as_ref().map_or(Ok(()), |mpi| mpi.all_reduce(floats))
    }

    /// Send more than a few bytes only to a rank that has asked for them, or this may hang.
    pub fn send(&self, to: usize, bytes: &[u8]) {
        self.mpi.iter().for_each(|mpi| mpi.send(to, bytes));
    }

    /// Waits for what a rank sends, which must fit. Returns its length.
    pub fn receive(&self, from: usize, bytes: &mut [u8]) -> Result<usize> {
        self.mpi.as_ref().map_or(Ok(0), |mpi| mpi.receive(from, bytes))
    }

    /// Tells the other ranks of the alarm. Any but the root then waits to be ended with the job: if
    /// it left, it would spoil the root's sums, and have it killed before it has saved.
    pub fn announce_failure(&self) {
        let is_heard = self.mpi.as_ref().is_some_and(|mpi| mpi.beat_now());
        while !self.is_root() {
            if !is_heard {
                self.alarm.cause().iter().for_each(|cause| self.alarm.print(cause));
                alarm::exit();
            }
            std::thread::park();
        }
    }

    /// Finalises MPI after success. If a rank exits without this call, the launcher ends the job.
    pub fn finish(&self) {
        self.mpi.iter().for_each(|mpi| mpi.close());
    }
}

#[cfg(not(feature = "mpi"))]
mod absent {
    use super::{Alarm, Arc, Topology};
    use crate::error::{Error, Result};

    /// The stand-in for a build without MPI. It has no values.
    pub enum Mpi {}

    impl Mpi {
        /// Fails under an MPI launcher: each process would train alone and write the same files.
        pub fn open(_: &Arc<Alarm>) -> Result<Option<(Self, Topology)>> {
            let count = |name| std::env::var(name).ok()?.parse::<usize>().ok();
            match count("OMPI_COMM_WORLD_SIZE").or_else(|| count("PMI_SIZE")) {
                Some(ranks @ 2..) => Err(Error::new(format!(
                    "this is one of {ranks} MPI processes, but the program was built without MPI"
                ))
                .remedy("build it with `make MPI=1`, or start one process")),
                _ => Ok(None),
            }
        }

        pub fn max(&self, _: u64) -> Result<u64> {
            match *self {}
        }

        pub fn broadcast(&self, _: usize, _: &mut [u8]) -> Result<()> {
            match *self {}
        }

        pub fn all_reduce(&self, _: &mut [f32]) -> Result<()> {
            match *self {}
        }

        pub fn send(&self, _: usize, _: &[u8]) {
            match *self {}
        }

        pub fn receive(&self, _: usize, _: &mut [u8]) -> Result<usize> {
            match *self {}
        }

        pub fn beat_now(&self) -> bool {
            match *self {}
        }

        pub fn close(&self) {
            match *self {}
        }
    }
}
