//! Bindings to the cuDNN functions and constants that are used, with RAII wrappers for handles.

use crate::backend::cuda::driver::{GpuContext, Stream};
use crate::error::{Error, Result};
use libloading::Library;
use parking_lot::Mutex;
use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

type Raw = *mut c_void;
type Status = i32;

macro_rules! functions {
    ($($field:ident = $name:ident($($argument:ty),*) -> $result:ty;)*) => {
        pub struct Api {
            $($field: unsafe extern "C" fn($($argument),*) -> $result,)*
        }

        impl Api {
            pub fn from_library(library: &'static Library) -> Option<Self> {
                // SAFETY: these are the signatures of cudnn.h, in versions 8 and 9.
                unsafe { Some(Self { $($field: *library.get(stringify!($name).as_bytes()).ok()?,)* }) }
            }
        }
    };
}

functions! {
    version = cudnnGetVersion() -> usize;
    cuda_version = cudnnGetCudartVersion() -> usize;
    error_string = cudnnGetErrorString(Status) -> *const c_char;
    create = cudnnCreate(*mut Raw) -> Status;
    set_stream = cudnnSetStream(Raw, Raw) -> Status;
    create_descriptor = cudnnBackendCreateDescriptor(i32, *mut Raw) -> Status;
    destroy_descriptor = cudnnBackendDestroyDescriptor(Raw) -> Status;
    set = cudnnBackendSetAttribute(Raw, i32, i32, i64, *const c_void) -> Status;
    get = cudnnBackendGetAttribute(Raw, i32, i32, i64, *mut i64, *mut c_void) -> Status;
    finalize = cudnnBackendFinalize(Raw) -> Status;
    execute = cudnnBackendExecute(Raw, Raw, Raw) -> Status;
}

/// `cudnnBackendDescriptorType_t`
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Pointwise = 0,
    Convolution = 1,
    Engine = 2,
    EngineConfig = 3,
    Heuristics = 4,
    ExecutionPlan = 5,
    KnobChoice = 7,
    Forward = 10,
    BackwardFilter = 11,
    BackwardData = 12,
    PointwiseOperation = 13,
    OperationGraph = 15,
    VariantPack = 16,
    Tensor = 17,
    DeviceProperties = 38,
}

/// `cudnnBackendAttributeName_t`
pub mod attribute {
    pub const POINTWISE_MODE: i32 = 0;
    pub const POINTWISE_COMPUTE_TYPE: i32 = 1;
    pub const CONVOLUTION_COMPUTE_TYPE: i32 = 100;
    pub const CONVOLUTION_MODE: i32 = 101;
    pub const CONVOLUTION_DILATIONS: i32 = 102;
    pub const CONVOLUTION_STRIDES: i32 = 103;
    pub const CONVOLUTION_POST_PADDINGS: i32 = 104;
    pub const CONVOLUTION_PRE_PADDINGS: i32 = 105;
    pub const CONVOLUTION_SPATIAL_DIMENSIONS: i32 = 106;
    pub const HEURISTICS_MODE: i32 = 200;
    pub const HEURISTICS_GRAPH: i32 = 201;
    pub const HEURISTICS_RESULTS: i32 = 202;
    pub const HEURISTICS_DEVICE: i32 = 204;
    pub const CONFIG_ENGINE: i32 = 300;
    pub const CONFIG_KNOBS: i32 = 302;
    pub const CONFIG_WORKSPACE: i32 = 303;
    pub const PLAN_HANDLE: i32 = 400;
    pub const PLAN_CONFIG: i32 = 401;
    pub const PLAN_WORKSPACE: i32 = 402;
    pub const KNOB_TYPE: i32 = 600;
    pub const KNOB_VALUE: i32 = 601;
    /// Each operation's first attribute, alpha. Beta, convolution, weights, input, output follow.
    pub const FORWARD: i32 = 700;
    pub const BACKWARD_DATA: i32 = 706;
    pub const BACKWARD_FILTER: i32 = 712;
    pub const POINTWISE_FUNCTION: i32 = 750;
    pub const POINTWISE_INPUT: i32 = 751;
    pub const POINTWISE_SECOND_INPUT: i32 = 752;
    pub const POINTWISE_OUTPUT: i32 = 753;
    pub const GRAPH_HANDLE: i32 = 800;
    pub const GRAPH_OPERATIONS: i32 = 801;
    pub const TENSOR_ALIGNMENT: i32 = 900;
    pub const TENSOR_DATA_TYPE: i32 = 901;
    pub const TENSOR_DIMENSIONS: i32 = 902;
    pub const TENSOR_STRIDES: i32 = 903;
    pub const TENSOR_ID: i32 = 906;
    pub const TENSOR_IS_VIRTUAL: i32 = 907;
    pub const PACK_IDS: i32 = 1000;
    pub const PACK_POINTERS: i32 = 1001;
    pub const PACK_WORKSPACE: i32 = 1003;
    pub const ENGINE_GRAPH: i32 = 1300;
    pub const ENGINE_INDEX: i32 = 1301;
    pub const ENGINE_NUMERICAL_NOTES: i32 = 1303;
    pub const ENGINE_BEHAVIOR_NOTES: i32 = 1305;
    pub const ENGINE_DEVICE: i32 = 1307;
    pub const DEVICE_JSON: i32 = 2702;
}

/// A type of an attribute's elements, and its `cudnnBackendAttributeType_t`.
pub trait Value: Copy {
    const TYPE: i32;
}

macro_rules! values {
    ($($name:ident($inner:ty) = $code:literal $({ $($constant:ident = $value:literal),* })?;)*) => {$(
        #[repr(transparent)]
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        pub struct $name(pub $inner);

        impl Value for $name {
            const TYPE: i32 = $code;
        }

        $(impl $name {
            $(pub const $constant: Self = Self($value);)*
        })?
    )*};
}

values! {
    RawHandle(usize) = 0;
    DataType(i32) = 1 { FLOAT = 0, HALF = 2, BFLOAT16 = 9 };
    Boolean(u8) = 2 { TRUE = 1 };
    DevicePointer(u64) = 6;
    ConvolutionMode(i32) = 7 { CROSS_CORRELATION = 1 };
    HeuristicsMode(i32) = 8 { INSTANT = 0, FALLBACK = 2 };
    KnobType(i32) = 9 { SPLIT_K = 0, SPLIT_K_SLICES = 17 };
    NumericalNote(i32) = 11 {
        TENSOR_CORE = 0,
        DOWN_CONVERT_INPUTS = 1,
        REDUCED_PRECISION_REDUCTION = 2,
        NONDETERMINISTIC = 4,
        WINOGRAD = 5
    };
    PointwiseMode(i32) = 14 { ADD = 0, RELU = 100 };
    RawDescriptor(usize) = 15;
    BehaviorNote(i32) = 19 { RUNTIME_COMPILATION = 0 };
}

impl Value for i64 {
    const TYPE: i32 = 3;
}

impl Value for f32 {
    const TYPE: i32 = 4;
}

impl Value for u8 {
    const TYPE: i32 = 24;
}

impl Api {
    pub fn version(&self) -> [usize; 3] {
        // SAFETY: `cudnnGetVersion` takes no arguments.
        let version = unsafe { (self.version)() };
        let major = if version < 10_000 { 1000 } else { 10_000 };
        [version / major, version % major / 100, version % 100]
    }

    /// The major version of the CUDA that this cuDNN was built for.
    pub fn cuda_major(&self) -> usize {
        // SAFETY: `cudnnGetCudartVersion` takes no arguments.
        unsafe { (self.cuda_version)() / 1000 }
    }

    fn check(&self, status: Status, action: impl std::fmt::Display) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: `cudnnGetErrorString` returns a static C string for any status.
        let cause = unsafe { CStr::from_ptr((self.error_string)(status)) }.to_string_lossy();
        Err(Error::new(format!("cuDNN cannot {action}: {cause}")))
    }
}

/// Handles are reused and never destroyed. `cudnnDestroy` waits for the whole card, which spoils
/// any graph that another thread is capturing. Each keeps its card's context alive.
static IDLE_HANDLES: Mutex<Vec<(Arc<GpuContext>, RawHandle)>> = Mutex::new(Vec::new());

/// A cuDNN context that is bound to one stream. The stream must outlive the handle.
pub struct Handle {
    pub api: &'static Api,
    raw: Raw,
    card: Arc<GpuContext>,
}

// SAFETY: a handle may move between threads, and is not `Sync`.
unsafe impl Send for Handle {}

impl Handle {
    pub fn new(api: &'static Api, card: &Arc<GpuContext>, stream: &Stream) -> Result<Self> {
        let idle =
            IDLE_HANDLES.lock().extract_if(.., |(own, _)| own.ordinal == card.ordinal).next();
        let mut raw = idle.map_or(null_mut(), |(_, handle)| handle.0 as Raw);
        if raw.is_null() {
            // SAFETY: the pointer is to a live handle.
            api.check(unsafe { (api.create)(&raw mut raw) }, "start")?;
        }
        let handle = Self { api, raw, card: Arc::clone(card) };
        // SAFETY: both handles are live.
        api.check(unsafe { (api.set_stream)(raw, stream.raw().cast()) }, "take a stream")?;
        Ok(handle)
    }

    pub fn raw(&self) -> RawHandle {
        RawHandle(self.raw as usize)
    }

    pub fn execute(&self, plan: &Descriptor, pack: &Descriptor) -> Result<()> {
        // SAFETY: all three handles are live, and the variant pack holds device addresses only.
        let status = unsafe { (self.api.execute)(self.raw, plan.raw, pack.raw) };
        self.api.check(status, "run a convolution")
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        IDLE_HANDLES.lock().push((Arc::clone(&self.card), self.raw()));
    }
}

pub struct Descriptor {
    api: &'static Api,
    kind: Kind,
    raw: Raw,
}

// SAFETY: a descriptor is plain data on the heap.
unsafe impl Send for Descriptor {}
// SAFETY: only `&mut self` or `self` changes it.
unsafe impl Sync for Descriptor {}

impl Descriptor {
    pub fn new(api: &'static Api, kind: Kind) -> Result<Self> {
        let mut raw = null_mut();
        // SAFETY: the pointer is to a live handle.
        let status = unsafe { (api.create_descriptor)(kind as i32, &raw mut raw) };
        api.check(status, format_args!("create a {kind:?}")).map(|()| Self { api, kind, raw })
    }

    pub fn raw(&self) -> RawDescriptor {
        RawDescriptor(self.raw as usize)
    }

    pub fn with<T: Value>(self, attribute: i32, values: &[T]) -> Result<Self> {
        let (count, values) = (values.len() as i64, values.as_ptr().cast());
        // SAFETY: `T::TYPE` tells cuDNN the size of the `count` values, which it copies.
        let status = unsafe { (self.api.set)(self.raw, attribute, T::TYPE, count, values) };
        self.api.check(status, format_args!("set attribute {attribute}")).map(|()| self)
    }

    pub fn finalize(self) -> Result<Self> {
        // SAFETY: the handle is live.
        let status = unsafe { (self.api.finalize)(self.raw) };
        self.api.check(status, format_args!("accept a {:?}", self.kind)).map(|()| self)
    }

    /// Fills `values`, and returns how many the attribute has, which may be more or fewer.
    fn fill<T: Value>(&self, attribute: i32, values: &mut [T]) -> Result<usize> {
        let (limit, mut count) = (values.len() as i64, 0);
        let values = if limit == 0 { null_mut() } else { values.as_mut_ptr().cast() };
        // SAFETY: cuDNN writes at most `limit` values of the size that `T::TYPE` tells it.
        let status =
            unsafe { (self.api.get)(self.raw, attribute, T::TYPE, limit, &raw mut count, values) };
        self.api.check(status, format_args!("get attribute {attribute}")).map(|()| count as usize)
    }

    /// Reads at most `maximum` of an attribute's values.
    pub fn values<T: Value + Default>(&self, attribute: i32, maximum: usize) -> Result<Vec<T>> {
        let mut values = vec![T::default(); maximum];
        let count = self.fill(attribute, &mut values)?;
        values.truncate(count);
        Ok(values)
    }

    pub fn value<T: Value + Default>(&self, attribute: i32) -> Result<T> {
        let missing = || Error::new(format!("cuDNN gives no attribute {attribute}"));
        self.values(attribute, 1)?.pop().ok_or_else(missing)
    }

    pub fn count_descriptors(&self, attribute: i32) -> Result<usize> {
        self.fill::<RawDescriptor>(attribute, &mut [])
    }

    /// Reads at most `maximum` of an attribute's descriptors. cuDNN fills in newly created ones.
    pub fn descriptors(&self, attribute: i32, kind: Kind, maximum: usize) -> Result<Vec<Self>> {
        let mut found =
            (0..maximum).map(|_| Self::new(self.api, kind)).collect::<Result<Vec<_>>>()?;
        let count = self.fill(attribute, &mut found.iter().map(Self::raw).collect::<Vec<_>>())?;
        found.truncate(count);
        Ok(found)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once.
        unsafe { (self.api.destroy_descriptor)(self.raw) };
    }
}
