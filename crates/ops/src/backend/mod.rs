//! The `Backend` trait, which runs programs (lists of ops) and knows nothing of layers or cfgs.
//!
//! The order of calls is: `needs` for every program, `footprint`, `allocate` once, `load` for
//! every program, and then the other methods in any order, none of which allocates.

pub mod conformance;
pub mod host;
mod plan;
pub mod reference;

pub use plan::{Needs, Plan};

use crate::error::{Result, Warning};
use crate::{Constraints, Inputs, Op, Program};
use std::sync::Arc;
use std::time::Duration;

/// The arrays of floats that outlive a run. All are 0 at first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    Parameters,
    /// Summed over an iteration's mini-batches. `read` and `write` see them without any loss scale.
    Gradients,
    Momentum,
    /// Adam's second moment.
    Variance,
    /// The momentum that MuSGD orthogonalises.
    MuonMomentum,
    /// The moving average of the parameters.
    Average,
    Outputs,
    /// A `Request` for each image of a batch of inference, if a program resizes or detects.
    Requests,
    /// `LossSums`, one for each mini-batch and head.
    Losses,
    /// What the last update left: 1 if it was skipped, else 0, and then its `Losses`.
    Outcome,
}

impl Store {
    pub const ALL: [Self; 10] = [
        Self::Parameters,
        Self::Gradients,
        Self::Momentum,
        Self::Variance,
        Self::MuonMomentum,
        Self::Average,
        Self::Outputs,
        Self::Requests,
        Self::Losses,
        Self::Outcome,
    ];
    /// The stores that only training has. They have the same layout as the parameters.
    pub const OF_TRAINING: [Self; 5] =
        [Self::Gradients, Self::Momentum, Self::Variance, Self::MuonMomentum, Self::Average];
}

/// Everything that a backend will be asked to hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capacity {
    /// The floats of each store, indexed by `Store as usize`.
    pub stores: [usize; Store::ALL.len()],
    /// The largest `Plan::bytes`. All programs share this block.
    pub block_bytes: usize,
    /// The sum of `Needs::tables` over all programs.
    pub table_bytes: usize,
    pub programs: usize,
    /// This field and the next three are the largest sizes that `Inputs` will have.
    pub image_bytes: usize,
    pub images: usize,
    pub truths: usize,
    pub heads: usize,
    /// The most assignments of one head.
    pub assignments: usize,
}

impl Capacity {
    pub const fn floats(&self, store: Store) -> usize {
        self.stores[store as usize]
    }
}

/// The memory that `Backend::allocate` and loading the programs take, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    pub host: usize,
    /// 0 for a backend that works in host memory.
    pub device: usize,
}

/// The memory of an accelerator, in bytes, as it is now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceMemory {
    pub total: usize,
    /// The memory that no process uses.
    pub free: usize,
    /// The memory that this process holds: before `allocate`, the context and the libraries.
    pub used: usize,
    /// What the driver and the libraries will still allocate outside our allocation.
    pub expected_growth: usize,
}

/// The index of a program in the order of `Backend::load` calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProgramId(pub usize);

/// If present, the duration of each step of a program is added to it.
pub type StepTimes<'a> = Option<&'a mut [Duration]>;

pub trait Backend: Send {
    /// A description for the console, as in `cpu (avx2, 8 threads)`.
    fn name(&self) -> String;

    fn constraints(&self) -> Constraints;

    /// Whether the backend can run this op. Planning refuses a program with an unsupported op.
    fn supports(&self, _op: &Op) -> bool {
        true
    }

    /// The memory that a program needs beside its buffers. Allocates nothing.
    fn needs(&mut self, program: &Program) -> Result<Needs>;

    /// Gives each op at most this much scratch for a faster algorithm, from the next `needs` on.
    fn limit_workspace(&mut self, _bytes: usize) {}

    fn footprint(&self, capacity: &Capacity) -> Footprint;

    /// `None` for a backend that works in host memory.
    fn device_memory(&self) -> Result<Option<DeviceMemory>> {
        Ok(None)
    }

    /// Direct access to a GPU's gradients, for all-reduce. `None` for a backend in host memory.
    fn accelerator(&mut self) -> Option<&mut dyn Accelerator> {
        None
    }

    /// Returns and clears the pending warnings, such as that a library is missing.
    fn warnings(&mut self) -> Vec<Warning> {
        Vec::new()
    }

    /// Page-locks host memory that will hold `Inputs::images`, for every device of this kind. The
    /// guard must be dropped before the memory is.
    fn pin(&mut self, _memory: &[u8]) -> Option<Box<dyn Send + Sync>> {
        None
    }

    /// Whether an update is still queued, so that reading `Store::Outcome` would wait.
    fn is_updating(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// The loss scale of float16 training, and the number of updates since it last changed.
    fn loss_scale(&mut self) -> Result<Option<[f32; 2]>> {
        Ok(None)
    }

    /// Sets what `loss_scale` returns. Does nothing on a backend without a loss scale.
    fn set_loss_scale(&mut self, _scale: [f32; 2]) -> Result<()> {
        Ok(())
    }

    fn allocate(&mut self, capacity: &Capacity) -> Result<()>;

    /// Chooses a program's algorithms, which `load` would otherwise do in silence. That can take
    /// many seconds, so `done` is told how many of the steps are behind it.
    fn tune(&mut self, _: &Program, _: &Plan, _done: &mut dyn FnMut(usize)) -> Result<()> {
        Ok(())
    }

    fn load(&mut self, program: Program, plan: Plan) -> Result<ProgramId>;

    /// Runs a program, or queues it. On return `inputs` have been read and may be reused. With
    /// `times`, it waits for the program to end.
    fn execute(&mut self, id: ProgramId, inputs: &Inputs<'_>, times: StepTimes<'_>) -> Result<()>;

    fn run(&mut self, id: ProgramId, inputs: &Inputs<'_>) -> Result<()> {
        self.execute(id, inputs, None)
    }

    /// Waits for queued runs, and copies out of a store. `Store::Outcome` waits only for the last
    /// update, so a device can go on with the next iteration meanwhile.
    fn read(&mut self, store: Store, offset: usize, floats: &mut [f32]) -> Result<()>;

    /// Copies into a store, after any queued runs.
    fn write(&mut self, store: Store, offset: usize, floats: &[f32]) -> Result<()>;
}

pub trait Accelerator {
    fn ordinal(&self) -> usize;

    fn remote(&mut self) -> Result<Arc<dyn Remote>>;

    /// Cuts `Store::Gradients` into buckets that depend only on its length, and lets `reduce` queue
    /// work on each, to start once queued runs have finished with that bucket. `Store::Losses`
    /// is the last bucket. Later runs wait.
    fn reduce_gradients(&mut self, reduce: &mut dyn FnMut(Bucket) -> Result<()>) -> Result<()>;
}

/// What other threads can do with an accelerator, even while it is being waited for.
pub trait Remote: Send + Sync {
    /// Calls `work` with the device's context current on this thread.
    fn with_context(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<()>;

    /// From now on, an update is skipped unless the `reduce_gradients` before it has already ended.
    fn cancel_updates(&self);
}

/// A range of gradients in device memory, and the stream on which to work on it.
#[derive(Clone, Copy, Debug)]
pub struct Bucket {
    pub address: u64,
    pub floats: usize,
    pub stream: *mut std::ffi::c_void,
}
