//! The part of `cuda.h` that this crate calls without `cust`.
//!
//! `libcuda.so.1` is loaded at the first call, so the program starts without a driver.

#![allow(non_snake_case, clippy::too_many_arguments)]

use super::status::Status;
use crate::backend::cuda::libraries;
use crate::os::Wait;
use cust::sys::{CUdevice, CUfunction_attribute, CUstreamCaptureMode};
use libloading::Library;
use std::ffi::{c_char, c_void};
use std::sync::LazyLock;

pub static LIBRARY: LazyLock<Option<&Library>> =
    LazyLock::new(|| libraries::load("libcuda.so.1".as_ref()));

macro_rules! handles {
    ($($name:ident($raw:ident)),*) => {$(
        #[repr(transparent)]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name(pub cust::sys::$raw);

        // SAFETY: the driver's handles belong to a context, not to a thread.
        unsafe impl Send for $name {}
    )*};
}

handles!(
    Context(CUcontext),
    Module(CUmodule),
    Function(CUfunction),
    Stream(CUstream),
    Event(CUevent),
    Graph(CUgraph),
    GraphExec(CUgraphExec)
);

// SAFETY: a context may be current on any number of threads.
unsafe impl Sync for Context {}

pub const LAUNCH_PROGRAMMATIC_STREAM_SERIALIZATION: u32 = 6;

#[repr(C)]
pub struct LaunchConfig {
    pub blocks: [u32; 3],
    pub threads: [u32; 3],
    pub shared_bytes: u32,
    pub stream: Stream,
    pub attributes: *const LaunchAttribute,
    pub attribute_count: u32,
}

#[repr(C, align(8))]
pub struct LaunchAttribute {
    pub id: u32,
    pub padding: u32,
    /// A union, whose members of type `int` are the first word.
    pub value: [i32; 16],
}

macro_rules! functions {
    ($($(#[$only:meta])? $name:ident($($argument:ident: $type:ty),*);)*) => {$(
        $(#[$only])?
        pub unsafe fn $name($($argument: $type),*) -> Status {
            type Pointer = unsafe extern "C" fn($($type),*) -> Status;
            static POINTER: LazyLock<Option<Pointer>> = LazyLock::new(|| {
                // SAFETY: the driver's function of this name takes these arguments.
                unsafe { (*LIBRARY)?.get(stringify!($name).as_bytes()).ok().map(|found| *found) }
            });
            // Almost any call can block behind a card that hangs.
            let _wait = Wait::begin();
            // SAFETY: the caller keeps the contract of the driver's function.
            POINTER.map_or(Status::NOT_FOUND, |function| unsafe { function($($argument),*) })
        }
    )*};
}

functions! {
    cuInit(flags: u32);
    cuDriverGetVersion(version: *mut i32);
    cuGetErrorName(status: Status, text: *mut *const c_char);
    cuGetErrorString(status: Status, text: *mut *const c_char);
    cuDevicePrimaryCtxRetain(context: *mut Context, device: CUdevice);
    cuDevicePrimaryCtxRelease_v2(device: CUdevice);
    cuCtxPushCurrent_v2(context: Context);
    cuCtxPopCurrent_v2(context: *mut Context);
    #[cfg(test)]
    cuCtxGetCurrent(context: *mut Context);

    cuModuleLoadData(module: *mut Module, image: *const c_void);
    cuModuleGetFunction(function: *mut Function, module: Module, name: *const c_char);
    cuModuleUnload(module: Module);
    cuFuncGetAttribute(value: *mut i32, attribute: CUfunction_attribute, function: Function);
    cuLaunchKernelEx(
        config: *const LaunchConfig, function: Function, arguments: *mut *mut c_void,
        extra: *mut *mut c_void
    );

    cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    cuMemAlloc_v2(address: *mut u64, bytes: usize);
    cuMemFree_v2(address: u64);
    cuMemHostAlloc(pointer: *mut *mut c_void, bytes: usize, flags: u32);
    cuMemFreeHost(pointer: *mut c_void);
    cuMemHostRegister_v2(pointer: *mut c_void, bytes: usize, flags: u32);
    cuMemHostUnregister(pointer: *mut c_void);
    cuMemsetD8Async(address: u64, value: u8, bytes: usize, stream: Stream);
    cuMemcpyHtoDAsync_v2(to: u64, from: *const c_void, bytes: usize, stream: Stream);
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: u64, bytes: usize, stream: Stream);
    cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: Stream);

    cuStreamCreateWithPriority(stream: *mut Stream, flags: u32, priority: i32);
    cuStreamDestroy_v2(stream: Stream);
    cuStreamWaitEvent(stream: Stream, event: Event, flags: u32);
    cuEventCreate(event: *mut Event, flags: u32);
    cuEventDestroy_v2(event: Event);
    cuEventRecordWithFlags(event: Event, stream: Stream, flags: u32);
    cuEventQuery(event: Event);
    cuEventSynchronize(event: Event);
    cuEventElapsedTime(milliseconds: *mut f32, start: Event, end: Event);

    cuThreadExchangeStreamCaptureMode(mode: *mut CUstreamCaptureMode);
    cuStreamBeginCapture_v2(stream: Stream, mode: CUstreamCaptureMode);
    cuStreamEndCapture(stream: Stream, graph: *mut Graph);
    cuGraphInstantiateWithFlags(executable: *mut GraphExec, graph: Graph, flags: u64);
    cuGraphDestroy(graph: Graph);
    cuGraphUpload(executable: GraphExec, stream: Stream);
    cuGraphLaunch(executable: GraphExec, stream: Stream);
    cuGraphExecDestroy(executable: GraphExec);
}
