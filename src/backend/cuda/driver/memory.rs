//! Device memory, and page-locked host memory.

use super::status::check;
use super::{GpuContext, sys};
use crate::error::Result;
use cust::sys::{CU_MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTREGISTER_PORTABLE};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

pub struct DeviceAllocation {
    pub address: u64,
}

impl DeviceAllocation {
    pub fn new(bytes: usize) -> Result<Self> {
        let mut address = 0;
        // SAFETY: the pointer is to a live integer.
        let result = unsafe { sys::cuMemAlloc_v2(&raw mut address, bytes) };
        check(result, &format!("find {} MiB of free memory", bytes.div_ceil(1 << 20)))?;
        Ok(Self { address })
    }
}

impl Drop for DeviceAllocation {
    fn drop(&mut self) {
        // SAFETY: the memory is freed once, and the driver first waits for work that uses it.
        unsafe { sys::cuMemFree_v2(self.address) };
    }
}

/// A guard that keeps host memory page-locked, so that any GPU can read it without a staging copy.
/// The guard must be dropped before the memory is freed.
pub struct PageLock {
    address: usize,
    card: Arc<GpuContext>,
}

impl PageLock {
    pub fn new(card: &Arc<GpuContext>, memory: &[u8]) -> Result<Self> {
        let _current = card.enter()?;
        let pointer = memory.as_ptr().cast_mut().cast();
        // SAFETY: the range is mapped, and registering it does not change its contents.
        let result = unsafe {
            sys::cuMemHostRegister_v2(pointer, memory.len(), CU_MEMHOSTREGISTER_PORTABLE)
        };
        check(result, "lock host memory")?;
        Ok(Self { address: pointer as usize, card: Arc::clone(card) })
    }
}

impl Drop for PageLock {
    fn drop(&mut self) {
        if let Ok(_current) = self.card.enter() {
            // SAFETY: `new` registered this address. Whoever queued a copy has waited for it.
            unsafe { sys::cuMemHostUnregister(self.address as *mut _) };
        }
    }
}

/// A word of host memory that the card's kernels can read, at the same address. It starts as 0.
pub struct HostWord {
    address: usize,
    card: Arc<GpuContext>,
}

impl HostWord {
    pub fn new(card: &Arc<GpuContext>) -> Result<Self> {
        let mut pointer = std::ptr::null_mut();
        // SAFETY: the pointer is to a live pointer.
        let result = unsafe {
            sys::cuMemHostAlloc(&raw mut pointer, size_of::<u32>(), CU_MEMHOSTALLOC_DEVICEMAP)
        };
        check(result, "lock host memory")?;
        let word = Self { address: pointer as usize, card: Arc::clone(card) };
        word.get().store(0, Ordering::SeqCst);
        Ok(word)
    }

    pub fn get(&self) -> &AtomicU32 {
        // SAFETY: the memory is aligned, lives as long as `self`, and is written only through this.
        unsafe { AtomicU32::from_ptr(self.address as *mut u32) }
    }
}

impl Drop for HostWord {
    fn drop(&mut self) {
        if let Ok(_current) = self.card.enter() {
            // SAFETY: it is freed once, and the driver first waits for work that uses it.
            unsafe { sys::cuMemFreeHost(self.address as *mut _) };
        }
    }
}
