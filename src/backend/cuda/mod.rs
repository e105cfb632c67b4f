//! The CUDA backend. cuDNN convolves, our kernels do the rest, and each program is one CUDA graph.

mod abi;
mod absent;
mod cudnn;
mod device_state;
mod driver;
mod encode;
mod executable;
mod launch;
mod layout;
pub mod libraries;
mod remote;
mod schedule;
mod self_check;
mod settings;
mod streams;
mod upload;

pub use absent::AbsentCard;
pub use driver::{device_count, device_name, has_display};
pub use settings::Precision;

use super::{
    Accelerator, Backend, Bucket, Capacity, DeviceMemory, Footprint, Needs, Plan, ProgramId,
    Remote, StepTimes, Store,
};
use crate::error::{Error, Result, Warning};
use crate::memory::Arena;
use crate::ops::{Constraints, Element, Inputs, Op, Program};
use bytemuck::{bytes_of, cast_slice, cast_slice_mut};
use cudnn::Cudnn;
use device_state::DeviceState;
use driver::{Current, GpuContext, Module, PageLock};
use encode::DeviceInfo;
use executable::Queue;
use layout::Layout;
use remote::Cancellation;
use self_check::SelfCheck;
use settings::CudaSettings;
use std::sync::Arc;
use streams::Streams;

/// Estimates of what the driver and cuDNN allocate for themselves while programs are loaded: the
/// code of cuDNN's algorithms, and the graphs. Neither library can report this beforehand.
const UNPLANNED_DEVICE_BYTES: usize = 96 << 20;
const UNPLANNED_HOST_BYTES: usize = 192 << 20;
/// The estimates are for up to this many programs, and grow in proportion beyond.
const PROGRAMS_ESTIMATED: usize = 16;

/// What the estimate `bytes` grows by for so many programs.
const fn for_more_programs(bytes: usize, programs: usize) -> usize {
    bytes / PROGRAMS_ESTIMATED * programs.saturating_sub(PROGRAMS_ESTIMATED)
}

fn footprint(capacity: &Capacity) -> Footprint {
    let host = Arena::footprint(layout::label_bytes(capacity)) + UNPLANNED_HOST_BYTES;
    let more = |bytes| for_more_programs(bytes, capacity.programs);
    Footprint {
        host: host + more(UNPLANNED_HOST_BYTES),
        device: Layout::new(capacity, 0).bytes + more(UNPLANNED_DEVICE_BYTES),
    }
}

/// Fields are dropped in declaration order, so each comes before the fields that it relies on.
pub struct Cuda {
    state: Option<DeviceState>,
    cancellation: Option<Cancellation>,
    queue: Queue,
    /// Keeps the context current while the fields above are dropped.
    dropping: Option<Current>,
    card: Arc<GpuContext>,
    settings: CudaSettings,
    self_check: Option<SelfCheck>,
    warnings: Vec<Warning>,
}

/// The line of CUDA and cuDNN versions that Darknet prints at start.
pub fn banner() -> Result<String> {
    let (count, driver) = (device_count()?, driver::driver_version()?);
    let cudnn = cudnn::version().map_or_else(String::new, |version| format!(", cuDNN: {version}"));
    Ok(format!(
        " CUDA-version: {} ({driver}){cudnn}, GPU count: {count}  ",
        driver::toolkit_version()
    ))
}

impl Cuda {
    pub fn open(index: usize, precision: Precision) -> Result<Self> {
        let card = Arc::new(GpuContext::open(index)?);
        let settings = CudaSettings::configured(precision.resolve(card.compute_capability_major)?)?;
        let mut cuda = Self::on_card(card, settings)?;
        cuda.self_check = Some(SelfCheck::default());
        Ok(cuda)
    }

    fn on_card(card: Arc<GpuContext>, mut settings: CudaSettings) -> Result<Self> {
        let _current = card.enter()?;
        let (module, streams) = (Module::load()?, Streams::new()?);
        let cudnn = settings.cudnn.then(|| Cudnn::open(&card, &streams, settings));
        let remedy = "convolutions will be several times slower; `pip install nvidia-cudnn-cu12` \
                    (or -cu13), or put libcudnn.so.9 on LD_LIBRARY_PATH";
        let (cudnn, warnings) = match cudnn.transpose() {
            Ok(cudnn) => (cudnn, Vec::new()),
            Err(cause) => (None, vec![cause.remedy(remedy)]),
        };
        settings.cudnn = cudnn.is_some();
        let queue = Queue { cudnn, streams, module };
        Ok(Self {
            state: None,
            cancellation: None,
            queue,
            dropping: None,
            card,
            settings,
            self_check: None,
            warnings,
        })
    }

    fn device_info(&self) -> DeviceInfo {
        let element = self.settings.precision.element();
        DeviceInfo { multiprocessors: self.card.multiprocessors, element }
    }

    /// Runs `work` in the card's context, on the state that `allocate` created.
    fn with_state<T>(
        &mut self,
        work: impl FnOnce(&mut DeviceState, &mut Queue) -> Result<T>,
    ) -> Result<T> {
        let _current = self.card.enter()?;
        let unallocated = || Error::new("internal error: the GPU's memory has not been taken yet");
        work(self.state.as_mut().ok_or_else(unallocated)?, &mut self.queue)
    }
}

impl Backend for Cuda {
    fn name(&self) -> String {
        format!("cuda {} ({}, {})", self.card.ordinal, self.card.name, self.settings)
    }

    fn constraints(&self) -> Constraints {
        self.settings.constraints()
    }

    fn supports(&self, op: &Op) -> bool {
        encode::supports(op)
    }

    fn needs(&mut self, program: &Program) -> Result<Needs> {
        if let Some(self_check) = &mut self.self_check {
            let warning = self_check.check_new_ops(program, &self.card, self.settings)?;
            self.warnings.extend(warning);
        }
        let _current = self.card.enter()?;
        Ok(encode::measure(program, self.device_info(), self.queue.catalog()).needs)
    }

    fn limit_workspace(&mut self, bytes: usize) {
        self.queue.catalog().into_iter().for_each(|catalog| catalog.workspace_limit = bytes);
    }

    fn footprint(&self, capacity: &Capacity) -> Footprint {
        footprint(capacity)
    }

    fn device_memory(&self) -> Result<Option<DeviceMemory>> {
        let expected_growth = if self.state.is_none() { UNPLANNED_DEVICE_BYTES } else { 0 };
        Ok(Some(DeviceMemory { expected_growth, ..self.card.memory()? }))
    }

    fn accelerator(&mut self) -> Option<&mut dyn Accelerator> {
        Some(self)
    }

    fn warnings(&mut self) -> Vec<Warning> {
        self.warnings.extend(self.queue.cudnn.as_mut().into_iter().flat_map(Cudnn::take_warnings));
        std::mem::take(&mut self.warnings)
    }

    fn pin(&mut self, memory: &[u8]) -> Option<Box<dyn Send + Sync>> {
        Some(Box::new(PageLock::new(&self.card, memory).ok()?))
    }

    fn loss_scale(&mut self) -> Result<Option<[f32; 2]>> {
        if self.device_info().element != Element::F16 {
            return Ok(None);
        }
        let mut words = [0_u32; 2];
        self.with_state(|state, queue| {
            queue.streams.main.download(state.layout.loss_scale, cast_slice_mut(&mut words))
        })?;
        Ok(Some([f32::from_bits(words[0]), words[1] as f32]))
    }

    fn set_loss_scale(&mut self, [factor, updates]: [f32; 2]) -> Result<()> {
        self.with_state(|state, queue| {
            let scale = abi::LossScale { factor, clean_updates: updates as u32 };
            queue.streams.main.upload(state.layout.loss_scale, bytes_of(&scale))
        })
    }

    fn allocate(&mut self, capacity: &Capacity) -> Result<()> {
        let _current = self.card.enter()?;
        self.state = Some(DeviceState::new(&self.card, capacity, &self.queue)?);
        Ok(())
    }

    fn tune(&mut self, program: &Program, plan: &Plan, done: &mut dyn FnMut(usize)) -> Result<()> {
        let device = self.device_info();
        self.with_state(|state, queue| {
            let tasks = state.encode(program, plan, device, queue)?.tasks;
            queue.choose_engines(&tasks, done)
        })
    }

    fn load(&mut self, program: Program, plan: Plan) -> Result<ProgramId> {
        let device = self.device_info();
        self.with_state(|state, queue| state.load(&program, &plan, device, queue))
    }

    fn execute(&mut self, id: ProgramId, inputs: &Inputs<'_>, times: StepTimes<'_>) -> Result<()> {
        self.with_state(|state, queue| state.execute(id, inputs, times, queue))
    }

    fn is_updating(&mut self) -> Result<bool> {
        self.with_state(|state, _| Ok(!state.updated.is_done()?))
    }

    fn read(&mut self, store: Store, offset: usize, floats: &mut [f32]) -> Result<()> {
        self.with_state(|state, queue| state.read(store, offset, floats, &queue.streams.main))
    }

    fn write(&mut self, store: Store, offset: usize, floats: &[f32]) -> Result<()> {
        self.with_state(|state, queue| {
            if store == Store::Parameters {
                state.prepared = None;
            }
            queue
                .streams
                .main
                .upload(state.address(store, offset, floats.len())?, cast_slice(floats))
        })
    }
}

impl Accelerator for Cuda {
    fn ordinal(&self) -> usize {
        self.card.ordinal
    }

    fn remote(&mut self) -> Result<Arc<dyn Remote>> {
        let new = || Cancellation::new(&self.card, &self.queue.module);
        let cancellation = self.cancellation.take().map_or_else(new, Ok)?;
        Ok(self.cancellation.insert(cancellation).remote.clone())
    }

    fn reduce_gradients(&mut self, reduce: &mut dyn FnMut(Bucket) -> Result<()>) -> Result<()> {
        let _current = self.card.enter()?;
        let losses = self.with_state(|state, queue| {
            state.reduce_gradients(reduce, &queue.streams.main)?;
            state.address(Store::Losses, 0, 1)
        })?;
        self.cancellation.iter().try_for_each(|check| check.queue(losses, &self.queue.streams.main))
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        // An error is ignored: once the context has failed, no work is left to wait for.
        self.dropping = self.card.enter().ok();
        let _ = self.queue.streams.main.synchronize();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_allowance_grows_with_the_programs() {
        let mib = |programs| for_more_programs(UNPLANNED_DEVICE_BYTES, programs) >> 20;
        assert_eq!([1, 16, 17, 80].map(mib), [0, 0, 6, 384]);
    }
}
