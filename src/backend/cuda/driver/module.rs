//! Loads the compiled kernels, and launches them.

use super::status::check;
use super::{Stream, driver_version, sys};
use crate::backend::cuda::launch::Launch;
use crate::error::Result;
use cust::sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_PTX_VERSION;
use std::ffi::CStr;
use std::ptr::null_mut;

/// Aligns the embedded fatbin, whose header the driver reads as machine words.
#[repr(C, align(16))]
struct Aligned<T: ?Sized>(T);

static FATBIN: &Aligned<[u8]> =
    &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/kernels.fatbin")));

pub struct Module(sys::Module);

/// A handle to a kernel. The [`Module`] that it came from must outlive the handle.
#[derive(Clone, Copy)]
pub struct Function {
    handle: sys::Function,
    /// Whether `Launch::early` has an effect.
    may_start_early: bool,
}

/// What a launch directly follows. CUDA defines an early launch only after a single kernel, and
/// neither a wait for another stream nor a cuDNN call need be that.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Previous {
    OwnKernel,
    Other,
}

/// `await_previous_kernel` does nothing in code for an older architecture, even on a newer card.
const EARLY_LAUNCH_ARCHITECTURE: i32 = 90;
/// The first driver whose graphs can hold an early launch.
const EARLY_LAUNCH_DRIVER: u32 = 12030;

impl Module {
    pub fn load() -> Result<Self> {
        let mut module = sys::Module::default();
        // SAFETY: nvcc wrote the fatbin, whose header states its length.
        let result = unsafe { sys::cuModuleLoadData(&raw mut module, FATBIN.0.as_ptr().cast()) };
        check(result, "load this build's kernels").map(|()| Self(module))
    }

    pub fn function(&self, name: &CStr) -> Result<Function> {
        let mut function = sys::Function::default();
        // SAFETY: the module is loaded, and the name is a C string.
        let result = unsafe { sys::cuModuleGetFunction(&raw mut function, self.0, name.as_ptr()) };
        check(result, "find a kernel")?;
        let mut architecture = 0;
        // SAFETY: the handle is live, and the pointer is to a live integer.
        let result = unsafe {
            sys::cuFuncGetAttribute(&raw mut architecture, CU_FUNC_ATTRIBUTE_PTX_VERSION, function)
        };
        check(result, "describe a kernel")?;
        let may_start_early =
            architecture >= EARLY_LAUNCH_ARCHITECTURE && driver_version()? >= EARLY_LAUNCH_DRIVER;
        Ok(Function { handle: function, may_start_early })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the module is unloaded once, after `Cuda::drop` has waited for all work.
        unsafe { sys::cuModuleUnload(self.0) };
    }
}

impl Function {
    pub fn launch(self, launch: &Launch, stream: &Stream) -> Result<()> {
        self.launch_after(Previous::Other, launch, stream)
    }

    pub fn launch_after(self, previous: Previous, launch: &Launch, stream: &Stream) -> Result<()> {
        let is_early = launch.is_early && self.may_start_early && previous == Previous::OwnKernel;
        let early = sys::LaunchAttribute {
            id: sys::LAUNCH_PROGRAMMATIC_STREAM_SERIALIZATION,
            padding: 0,
            value: std::array::from_fn(|word| (word == 0).into()),
        };
        let config = sys::LaunchConfig {
            blocks: launch.grid.blocks,
            threads: [launch.grid.threads[0], launch.grid.threads[1], 1],
            shared_bytes: 0,
            stream: stream.0,
            attributes: &raw const early,
            attribute_count: is_early.into(),
        };
        let mut pointers = launch.argument_pointers();
        // SAFETY: the arguments are laid out as `abi` says that the kernel takes them, and are
        // copied before the call returns. Kernels touch device memory only.
        let result = unsafe {
            sys::cuLaunchKernelEx(&raw const config, self.handle, pointers.as_mut_ptr(), null_mut())
        };
        check(result, "launch a kernel")
    }
}
