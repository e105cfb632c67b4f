//! Communication between the devices and processes of one training job: threads, MPI and NCCL.

mod alarm;
#[cfg(feature = "mpi")]
mod heartbeat;
mod host;
#[cfg(feature = "mpi")]
mod mpi;
mod nccl;
mod text;
mod threads;
mod watchdog;
mod world;

pub use alarm::Alarm;
pub use host::HostCollective;
pub use nccl::Nccl;
use text::Text;
pub use threads::DeviceThreads;
pub use watchdog::Watchdog;
pub use world::World;

/// The most that a rank sends at once: little enough to stay in the cache, and enough to hide latency.
const MESSAGE_BYTES: usize = 512 << 10;

/// A process's position in the job. The local ranks are those on the same machine.
#[derive(Clone, Copy, Debug)]
struct Topology {
    rank: usize,
    ranks: usize,
    local_rank: usize,
    local_ranks: usize,
    /// The number of ranks whose CPU affinity overlaps this rank's, itself included.
    ranks_on_same_cores: usize,
}
