//! CUDA streams, events and captured graphs.

use super::status::{Status, check};
use super::sys;
use crate::error::Result;
use cust::sys::{CUevent_flags, CUevent_record_flags, CUstream_flags, CUstreamCaptureMode};
use std::ffi::c_void;
use std::time::{Duration, Instant};

/// A stream, and the event through which the host waits for it.
pub struct Stream(pub(super) sys::Stream, Event);
pub struct Event(sys::Event);
pub struct Graph(sys::GraphExec);

/// A stream's scheduling priority. The driver clamps it to the card's range.
#[derive(Clone, Copy)]
pub enum Priority {
    Low = 0,
    High = -1,
    Highest = -2,
}

const STREAM_NON_BLOCKING: u32 = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
/// Lets a waiting thread sleep, without a change to the flags of the context, which is shared.
const EVENT_BLOCKING_SYNC: u32 = CUevent_flags::CU_EVENT_BLOCKING_SYNC as u32;
const EVENT_DISABLE_TIMING: u32 = CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
const RECORD_EXTERNAL: u32 = CUevent_record_flags::CU_EVENT_RECORD_EXTERNAL as u32;
/// Makes each graph node keep the priority of the stream that it was captured from.
const USE_NODE_PRIORITY: u64 = 8;
/// How long a wait polls before it sleeps. Waking takes long beside the inference of one image.
const POLLING: Duration = Duration::from_millis(1);

impl Stream {
    pub fn new(priority: Priority) -> Result<Self> {
        let (mut stream, end) = (sys::Stream::default(), Event::new()?);
        // SAFETY: the pointer is to a live handle.
        let result = unsafe {
            sys::cuStreamCreateWithPriority(&raw mut stream, STREAM_NON_BLOCKING, priority as i32)
        };
        check(result, "create a stream").map(|()| Self(stream, end))
    }

    pub fn raw(&self) -> *mut c_void {
        self.0.0.cast()
    }

    /// Waits for all that is queued, as `Event::wait` does.
    pub fn synchronize(&self) -> Result<()> {
        self.record(&self.1)?;
        self.1.wait()
    }

    pub fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are live.
        check(unsafe { sys::cuEventRecordWithFlags(event.0, self.0, 0) }, "record an event")
    }

    /// Adds a node to the graph being captured that records `event`, visibly outside the graph.
    pub fn record_in_graph(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are live, and the caller keeps the event as long as the graph.
        let result = unsafe { sys::cuEventRecordWithFlags(event.0, self.0, RECORD_EXTERNAL) };
        check(result, "record an event")
    }

    pub fn wait(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are live.
        check(unsafe { sys::cuStreamWaitEvent(self.0, event.0, 0) }, "wait for an event")
    }

    /// Makes later work wait for what `other` has queued by now.
    pub fn wait_for(&self, other: &Self, event: &Event) -> Result<()> {
        other.record(event)?;
        self.wait(event)
    }

    /// Copies after all that is queued, and waits for the copy.
    pub fn upload(&self, address: u64, bytes: &[u8]) -> Result<()> {
        // With memory that is not page-locked, the driver would spin until the copy's turn.
        self.synchronize()?;
        // SAFETY: the slice stays borrowed until the copy has ended.
        unsafe { self.queue_upload(address, bytes) }?;
        self.synchronize()
    }

    /// As `upload`, the other way.
    pub fn download(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        self.synchronize()?;
        // SAFETY: the slice stays borrowed until the copy has ended.
        unsafe { self.queue_download(address, bytes) }?;
        self.synchronize()
    }

    /// Queues a copy. It returns at once only if `bytes` are page-locked.
    ///
    /// # Safety
    /// Until the copy has ended, `bytes` must stay alive, unchanged, and locked if they are.
    pub unsafe fn queue_upload(&self, address: u64, bytes: &[u8]) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let from = bytes.as_ptr().cast();
        // SAFETY: the caller keeps the memory.
        let result = unsafe { sys::cuMemcpyHtoDAsync_v2(address, from, bytes.len(), self.0) };
        check(result, "take a copy from the host")
    }

    /// Queues a copy. It returns at once only if `bytes` are page-locked.
    ///
    /// # Safety
    /// Until the copy has ended, `bytes` must stay alive, unused, and locked if they are.
    pub unsafe fn queue_download(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        let to = bytes.as_mut_ptr().cast();
        // SAFETY: the caller keeps the memory.
        let result = unsafe { sys::cuMemcpyDtoHAsync_v2(to, address, bytes.len(), self.0) };
        check(result, "copy to the host")
    }

    pub fn copy(&self, to: u64, from: u64, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: it touches device memory only.
        check(unsafe { sys::cuMemcpyDtoDAsync_v2(to, from, bytes, self.0) }, "copy its memory")
    }

    pub fn clear(&self, address: u64, bytes: usize) -> Result<()> {
        // SAFETY: it touches device memory only.
        check(unsafe { sys::cuMemsetD8Async(address, 0, bytes, self.0) }, "clear its memory")
    }

    /// Captures as a graph the work that `queue` puts on this stream and on streams forked from it.
    pub fn capture(&self, queue: impl FnOnce() -> Result<()>) -> Result<Graph> {
        // Thread-local mode leaves the threads that drive other GPUs free to call the driver.
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the handle is live.
        check(unsafe { sys::cuStreamBeginCapture_v2(self.0, mode) }, "start a graph")?;
        let queued = queue();
        let (mut graph, mut executable) = (sys::Graph::default(), sys::GraphExec::default());
        // SAFETY: the capture is ended even if it failed. The executable does not need the graph.
        let built = unsafe {
            check(sys::cuStreamEndCapture(self.0, &raw mut graph), "finish a graph").and_then(
                |()| {
                    let result = sys::cuGraphInstantiateWithFlags(
                        &raw mut executable,
                        graph,
                        USE_NODE_PRIORITY,
                    );
                    sys::cuGraphDestroy(graph);
                    check(result, "prepare a graph").map(|()| Graph(executable))
                },
            )
        };
        let graph = queued.and(built)?;
        // Upload now, so that the graph's memory is not allocated at its first launch.
        // SAFETY: both handles are live.
        check(unsafe { sys::cuGraphUpload(graph.0, self.0) }, "take a graph").map(|()| graph)
    }

    pub fn launch(&self, graph: &Graph) -> Result<()> {
        // SAFETY: both handles are live.
        check(unsafe { sys::cuGraphLaunch(graph.0, self.0) }, "launch a graph")
    }
}

impl Event {
    pub fn new() -> Result<Self> {
        Self::with_flags(EVENT_DISABLE_TIMING | EVENT_BLOCKING_SYNC)
    }

    /// An event for `since`. Wait for its stream, since `wait` on this would spin.
    pub fn timed() -> Result<Self> {
        Self::with_flags(0)
    }

    fn with_flags(flags: u32) -> Result<Self> {
        let mut event = sys::Event::default();
        // SAFETY: the pointer is to a live handle.
        let result = unsafe { sys::cuEventCreate(&raw mut event, flags) };
        check(result, "create an event").map(|()| Self(event))
    }

    /// Whether the work before the event's latest record has ended. True if there was no record.
    pub fn is_done(&self) -> Result<bool> {
        // SAFETY: the handle is live.
        match unsafe { sys::cuEventQuery(self.0) } {
            Status::NOT_READY => Ok(false),
            status => check(status, "finish its work").map(|()| true),
        }
    }

    /// Waits until `is_done`, and leaves the core to other threads meanwhile.
    pub fn wait(&self) -> Result<()> {
        let start = Instant::now();
        while !self.is_done()? {
            if start.elapsed() > POLLING {
                // SAFETY: the handle is live.
                return check(unsafe { sys::cuEventSynchronize(self.0) }, "finish its work");
            }
            std::thread::yield_now();
        }
        Ok(())
    }

    /// Returns the time since `start`. Both must come from `Event::timed`, and have completed.
    pub fn since(&self, start: &Self) -> Result<Duration> {
        let mut milliseconds = 0.0;
        // SAFETY: both handles are live, and the pointer is to a live float.
        let result = unsafe { sys::cuEventElapsedTime(&raw mut milliseconds, start.0, self.0) };
        check(result, "time its work")
            .map(|()| Duration::from_secs_f32(milliseconds.max(0.0) / 1e3))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once, and the driver lets queued work finish.
        unsafe { sys::cuStreamDestroy_v2(self.0) };
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once, and the driver lets queued work finish.
        unsafe { sys::cuEventDestroy_v2(self.0) };
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: it is destroyed once, and the driver lets queued work finish.
        unsafe { sys::cuGraphExecDestroy(self.0) };
    }
}
