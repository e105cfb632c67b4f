//! The cards that can be planned for without being in the machine.

use crate::error::{Error, Result};
use serde_json::json;

/// What all five have in common.
pub const WARP: usize = 32;
pub const MAX_BLOCK_THREADS: usize = 1024;
pub const REGISTERS_PER_SM: usize = 65536;
/// The shared memory that a kernel may declare, and what the driver adds to it.
pub const STATIC_SHARED_BYTES: usize = 48 << 10;
pub const RESERVED_SHARED_BYTES: usize = 1 << 10;

/// A card as NVIDIA's `deviceQuery` reports it on Linux, with the limits of its compute capability.
#[derive(Debug)]
pub struct Card {
    pub name: &'static str,
    /// 86 for 8.6.
    pub capability: u32,
    pub multiprocessors: usize,
    /// What the driver leaves to programs, which varies by about 1% with its version.
    pub memory_mib: usize,
    pub threads_per_sm: usize,
    pub blocks_per_sm: usize,
    pub shared_kib_per_sm: usize,
    l2_kib: usize,
    clock_mhz: usize,
    memory_clock_mhz: usize,
    bus_bits: usize,
}

/// The RTX 3060 is that of 12 GB, the A100 that of 40 GB, and the H100 the SXM of 80 GB.
#[rustfmt::skip]
pub static CARDS: [Card; 5] = [
    Card {
        name: "RTX 3060", capability: 86, multiprocessors: 28, memory_mib: 12_004,
        threads_per_sm: 1536, blocks_per_sm: 16, shared_kib_per_sm: 100,
        l2_kib: 2304, clock_mhz: 1777, memory_clock_mhz: 7501, bus_bits: 192,
    },
    Card {
        name: "RTX 4090", capability: 89, multiprocessors: 128, memory_mib: 24_081,
        threads_per_sm: 1536, blocks_per_sm: 24, shared_kib_per_sm: 100,
        l2_kib: 72 << 10, clock_mhz: 2520, memory_clock_mhz: 10_501, bus_bits: 384,
    },
    Card {
        name: "RTX 5090", capability: 120, multiprocessors: 170, memory_mib: 32_117,
        threads_per_sm: 1536, blocks_per_sm: 24, shared_kib_per_sm: 100,
        l2_kib: 96 << 10, clock_mhz: 2407, memory_clock_mhz: 14_001, bus_bits: 512,
    },
    Card {
        name: "A100", capability: 80, multiprocessors: 108, memory_mib: 40_338,
        threads_per_sm: 2048, blocks_per_sm: 32, shared_kib_per_sm: 164,
        l2_kib: 40 << 10, clock_mhz: 1410, memory_clock_mhz: 1215, bus_bits: 5120,
    },
    Card {
        name: "H100", capability: 90, multiprocessors: 132, memory_mib: 81_079,
        threads_per_sm: 2048, blocks_per_sm: 32, shared_kib_per_sm: 228,
        l2_kib: 50 << 10, clock_mhz: 1980, memory_clock_mhz: 2619, bus_bits: 5120,
    },
];

impl Card {
    /// Ignores case, spaces and punctuation.
    pub fn named(name: &str) -> Result<&'static Self> {
        let key = |name: &str| name.replace(|c: char| !c.is_alphanumeric(), "").to_lowercase();
        CARDS.iter().find(|card| key(card.name) == key(name)).ok_or_else(|| {
            let known = CARDS.each_ref().map(|card| key(card.name)).join(", ");
            Error::new(format!("the card {name:?} is unknown"))
                .remedy(format!("give one of {known}"))
        })
    }

    /// The card as cuDNN's JSON of device properties.
    pub fn description(&self) -> String {
        let description = json!({
            "deviceName": self.name,
            "deviceVer": self.capability * 10,
            "multiProcessorCount": self.multiprocessors,
            "totalGlobalMem": self.memory_mib << 20,
            "maxThreadsPerSM": self.threads_per_sm,
            "maxCtasPerSM": self.blocks_per_sm,
            "maxSharedMemoryPerBlockOptin": (self.shared_kib_per_sm << 10) - RESERVED_SHARED_BYTES,
            "l2CacheSize": self.l2_kib << 10,
            "smClockRateKHz": self.clock_mhz * 1000,
            "memClockRateKHz": self.memory_clock_mhz * 1000,
            "memoryBusWidth": self.bus_bits,
            "warpSize": WARP,
            "maxThreadsPerBlock": MAX_BLOCK_THREADS,
            "maxRegistersPerSM": REGISTERS_PER_SM,
            "regsPerBlock": REGISTERS_PER_SM,
            "maxSharedMemoryPerBlock": STATIC_SHARED_BYTES,
            "reservedSharedMemoryPerBlock": RESERVED_SHARED_BYTES,
            "maxGridSize": [i32::MAX, 65535, 65535],
            "maxBlockSize": [1024, 1024, 64],
            "supportCoopLaunch": 1,
            "isTccDriver": 0,
            "pciDeviceId": 0,
            "cudaDeviceId": 0,
            // New enough for every engine.
            "driverVer": 13000,
        });
        description.to_string()
    }
}
