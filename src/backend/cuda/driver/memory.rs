//! Device memory, and page-locked host memory.

use super::status::check;
use super::{GpuContext, sys};
use crate::error::Result;
use cust::sys::CU_MEMHOSTREGISTER_PORTABLE;
use std::sync::Arc;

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
