//! The backend as a guest in a program that uses CUDA itself. These need a GPU, or the test double.

use super::status::check;
use super::{DeviceAllocation, GpuContext, Priority, Stream, device_count, sys};
use crate::backend::Backend;
use crate::backend::conformance::{self, SuiteOptions};
use crate::backend::cuda::{Cuda, Precision};
use cust::sys::CUstreamCaptureMode;

const CAPTURE_GLOBAL: CUstreamCaptureMode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;

/// Opens GPU 0, loads and runs programs, and frees it all. `between` runs after each of these.
fn use_backend(between: impl Fn()) {
    let mut backend = Cuda::open(0, Precision::F32).unwrap();
    between();
    let options = SuiteOptions { ops: Some(&["Conv"]), quick: true, ..SuiteOptions::default() };
    let report = conformance::run(&mut backend, &options).unwrap();
    assert!(report.passed(), "{report}");
    assert!(backend.device_memory().unwrap().is_some_and(|memory| memory.expected_growth == 0));
    between();
    let pixels = vec![0; 1 << 16];
    let lock = backend.pin(&pixels).unwrap();
    between();
    drop(backend);
    between();
    drop(lock);
    between();
}

/// This thread's current context and capture mode.
fn thread_state() -> (sys::Context, CUstreamCaptureMode) {
    let (mut context, mut mode) = (sys::Context::default(), CAPTURE_GLOBAL);
    // SAFETY: the pointers are to live values.
    unsafe {
        check(sys::cuCtxGetCurrent(&raw mut context), "report its context").unwrap();
        check(sys::cuThreadExchangeStreamCaptureMode(&raw mut mode), "set a mode").unwrap();
        check(sys::cuThreadExchangeStreamCaptureMode(&mut mode.clone()), "set a mode").unwrap();
    }
    (context, mode)
}

#[test]
#[ignore = "needs a GPU"]
fn the_callers_context_and_capture_mode_are_restored() {
    use_backend(|| assert_eq!(thread_state(), (sys::Context::default(), CAPTURE_GLOBAL)));
    let host = GpuContext::open(device_count().unwrap() - 1).unwrap();
    let _current = host.enter().unwrap();
    let before = thread_state();
    use_backend(|| assert_eq!(thread_state(), before));
}

#[test]
#[ignore = "needs a GPU"]
fn a_network_loads_while_another_thread_captures() {
    let host = GpuContext::open(0).unwrap();
    let _current = host.enter().unwrap();
    let (stream, byte) = (Stream::new(Priority::Low).unwrap(), DeviceAllocation::new(1).unwrap());
    let mut graph = sys::Graph::default();
    // SAFETY: the stream is live. The mode is PyTorch's default, which restricts every thread.
    let begun = unsafe { sys::cuStreamBeginCapture_v2(stream.0, CAPTURE_GLOBAL) };
    check(begun, "start a graph").unwrap();
    stream.clear(byte.address, 1).unwrap();
    std::thread::spawn(|| use_backend(|| ())).join().unwrap();
    // SAFETY: the stream is live, and the graph is destroyed once.
    unsafe {
        check(sys::cuStreamEndCapture(stream.0, &raw mut graph), "finish a graph").unwrap();
        sys::cuGraphDestroy(graph);
    }
}
