//! Estimates unplanned host memory: what the process already holds, and what it will page in.

use super::Available;
use crate::geometry::Size;
use crate::image::{Picture, write_jpeg};
use crate::loader;
use crate::os::{self, FreeMemory};

/// Code and library data that is first touched after planning, and small allocations. Unoptimised
/// code is larger.
const PAGED_IN_LATER_BYTES: u64 = if cfg!(debug_assertions) { 4 << 20 } else { 3 << 20 };
/// The part of a thread's stack that is touched, and its local storage.
const THREAD_RESIDENT_BYTES: u64 = 96 << 10;
/// The stack size of a compute thread.
const COMPUTING_STACK: usize = 8 << 20;
/// The guard and signal pages of any thread.
const STACK_GUARDS: usize = 64 << 10;
/// Address space that is mapped but never touched: spare heap, stack growth, mapped files.
const UNTOUCHED_MAPPINGS: u64 = 16 << 20;
/// Page tables and the page cache take this much, plus free memory over `KERNEL_RESERVE_DIVISOR`.
const KERNEL_BYTES: u64 = 16 << 20;
const KERNEL_RESERVE_DIVISOR: u64 = 256;

/// The number of threads that a run will start for the network, and for the loader.
#[derive(Clone, Copy, Debug)]
pub struct Threads {
    pub computing: usize,
    pub loading: usize,
}

/// The process's memory use and the machine's free memory, before the run allocates its own.
#[derive(Clone, Copy, Debug)]
pub struct Baseline {
    resident: u64,
    peak_resident: u64,
    free: FreeMemory,
    address_space: Option<FreeMemory>,
}

impl Baseline {
    /// Makes OpenCV set up its codecs now, so that `measure` includes the megabytes that they take.
    pub fn warm_up_codecs() {
        let mut jpeg = Vec::new();
        if write_jpeg(Picture::new(Size::new(16, 16), 3, 0).pixels(), 80, &mut jpeg).is_ok() {
            _ = Picture::decode(&jpeg, 3);
        }
    }

    /// Measures now. The machine's free memory is divided equally among `processes` processes.
    pub fn measure(processes: usize) -> Self {
        os::release_free_heap();
        let (used, free) = (os::memory_use(), os::free_memory());
        Self {
            resident: used.resident,
            peak_resident: used.peak_resident,
            free: FreeMemory { bytes: free.bytes / processes as u64, ..free },
            address_space: os::free_address_space(),
        }
    }

    /// The unplanned bytes of a run. `held` is the part of `planned` allocated before `measure`.
    pub fn overhead(&self, threads: Threads, planned: u64, held: u64) -> u64 {
        let threads = threads.computing + threads.loading;
        let steady = self.resident.saturating_sub(held) + threads as u64 * THREAD_RESIDENT_BYTES;
        // Reading the image lists may have taken more memory than training will.
        steady.max(self.peak_resident.saturating_sub(planned)) + PAGED_IN_LATER_BYTES
    }

    pub fn available(&self, threads: Threads) -> Available {
        let less = |free: FreeMemory, reserve| FreeMemory {
            bytes: (self.resident + free.bytes).saturating_sub(reserve),
            ..free
        };
        let resident = less(self.free, KERNEL_BYTES + self.free.bytes / KERNEL_RESERVE_DIVISOR);
        let stacks = threads.computing * (COMPUTING_STACK + STACK_GUARDS)
            + threads.loading * (loader::STACK_BYTES + STACK_GUARDS);
        let mapped =
            self.address_space.map(|space| less(space, UNTOUCHED_MAPPINGS + stacks as u64));
        let FreeMemory { bytes, limit } = mapped.map_or(resident, |mapped| mapped.min(resident));
        Available { bytes, bound: limit.to_string() }
    }
}
