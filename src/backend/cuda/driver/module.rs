//! Loads the compiled kernels, and launches them.

use super::status::check;
use super::{Stream, sys};
use crate::backend::cuda::launch::Launch;
use crate::error::Result;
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
pub struct Function(sys::Function);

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
        check(result, "find a kernel").map(|()| Function(function))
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
        let ([gx, gy, gz], [bx, by]) = (launch.grid.blocks, launch.grid.threads);
        let mut pointers = launch.argument_pointers();
        let (arguments, stream) = (pointers.as_mut_ptr(), stream.0);
        // SAFETY: the arguments are laid out as `abi` says that the kernel takes them, and are
        // copied before the call returns. Kernels touch device memory only.
        let result = unsafe {
            sys::cuLaunchKernel(self.0, gx, gy, gz, bx, by, 1, 0, stream, arguments, null_mut())
        };
        check(result, "launch a kernel")
    }
}
