//! What other threads can do with a GPU while the one that drives it is waiting.

use super::abi::Address;
use super::driver::{Function, GpuContext, HostWord, Module, Stream};
use super::launch::{Grid, Launch};
use crate::backend::Remote;
use crate::error::Result;
use std::sync::Arc;
use std::sync::atomic::Ordering;

pub struct CudaRemote {
    /// In host memory, since a copy to the card could queue behind the work that hangs.
    is_cancelled: HostWord,
    card: Arc<GpuContext>,
}

/// Goes between the sums and the update.
pub struct Cancellation {
    pub remote: Arc<CudaRemote>,
    kernel: Function,
}

impl Cancellation {
    pub fn new(card: &Arc<GpuContext>, module: &Module) -> Result<Self> {
        let _current = card.enter()?;
        let remote = CudaRemote { is_cancelled: HostWord::new(card)?, card: Arc::clone(card) };
        Ok(Self { remote: Arc::new(remote), kernel: module.function(Self::KERNEL)? })
    }

    const KERNEL: &std::ffi::CStr = c"spoil_if_cancelled";

    pub fn queue(&self, losses: Address, stream: &Stream) -> Result<()> {
        let flag = self.remote.is_cancelled.get().as_ptr() as Address;
        self.kernel.launch(&Launch::new(Self::KERNEL, Grid::SINGLE).with(flag).with(losses), stream)
    }
}

impl Remote for CudaRemote {
    fn with_context(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        let _current = self.card.enter()?;
        work()
    }

    fn cancel_updates(&self) {
        self.is_cancelled.get().store(1, Ordering::SeqCst);
    }
}
