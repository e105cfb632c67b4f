//! The `Context` of a running op: its operands' addresses, scratch memory and the threads.
//!
//! A program's memory is measured by a dry run, whose context has no memory and starts no task. The
//! same code therefore measures and uses scratch memory, and the two cannot disagree.

use super::caches::Caches;
use super::pool::Pool;
use super::simd::Vector;
use super::tensor::{CACHE_LINE, Ptr, Tensor};
use darknet_ops::backend::{Plan, Store};
use darknet_ops::{Element, Inputs, Param, View};
use std::cell::RefCell;

/// A contiguous range of the backend's memory.
#[derive(Clone, Copy, Debug)]
pub struct Region {
    start: Ptr,
    floats: usize,
}

impl Region {
    pub const fn new(floats: &mut [f32]) -> Self {
        Self { start: Ptr(floats.as_mut_ptr()), floats: floats.len() }
    }

    /// A bounds-checked sub-range. Every kernel gets its base addresses through this check.
    fn slice(self, offset: usize, floats: usize) -> Self {
        assert!(offset + floats <= self.floats, "an operand must lie inside its memory");
        Self { start: self.start + offset, floats }
    }

    fn byte_slice(self, offset: usize, bytes: usize) -> Self {
        self.slice(offset / size_of::<f32>(), bytes.div_ceil(size_of::<f32>()))
    }
}

/// The memory and threads of a real run. `plan` places buffers in `block`, which programs share.
pub struct RunState<'a> {
    pub pool: RefCell<&'a mut Pool>,
    pub stores: [Region; Store::ALL.len()],
    pub block: Region,
    pub truth_edges: Region,
    pub plan: &'a Plan,
    /// The result of [`Context::scratch_floats`] in the dry run.
    pub scratch_floats: usize,
    pub buffer_bytes: &'a [usize],
    /// Whether the block still holds this program's prepared data, such as packed weights.
    pub prepared: bool,
}

impl RunState<'_> {
    /// The part of the block that no buffer or workspace shares.
    fn prepared_region(&self) -> Region {
        self.block.byte_slice(self.plan.prepared, self.plan.needs.prepared)
    }
}

#[derive(Default)]
pub struct Context<'a> {
    pub inputs: Inputs<'a>,
    pub caches: Caches,
    pub trains: bool,
    threads: usize,
    state: Option<RunState<'a>>,
    step: usize,
    /// The floats of this step's workspace, and of the prepared data, that have been handed out.
    workspace_used: usize,
    prepared_used: usize,
    /// The floats of scratch for each thread in this step, and the maximum over all steps.
    scratch_used: usize,
    max_scratch: usize,
}

/// The addresses of the threads' scratch areas, which lie `step` floats apart.
#[derive(Clone, Copy, Debug)]
pub struct PerThread {
    start: Ptr,
    step: usize,
}

impl PerThread {
    pub fn of(&self, thread: usize) -> Ptr {
        self.start + thread * self.step
    }
}

impl<'a> Context<'a> {
    /// A context for a dry run.
    pub fn new(threads: usize, caches: Caches, trains: bool) -> Self {
        Self { threads, caches, trains, ..Self::default() }
    }

    pub fn running(self, state: RunState<'a>, inputs: Inputs<'a>) -> Self {
        Self { state: Some(state), inputs, ..self }
    }

    /// Ends a step (one op of the program), and returns the bytes of workspace that it reserved.
    pub fn end_step(&mut self) -> usize {
        self.step += 1;
        self.max_scratch = self.max_scratch.max(std::mem::take(&mut self.scratch_used));
        std::mem::take(&mut self.workspace_used) * size_of::<f32>()
    }

    pub const fn scratch_floats(&self) -> usize {
        self.max_scratch
    }

    /// The size of the prepared region: the threads' scratch, followed by the prepared buffers.
    pub const fn prepared_bytes(&self) -> usize {
        (self.threads * self.max_scratch + self.prepared_used) * size_of::<f32>()
    }

    pub const fn is_running(&self) -> bool {
        self.state.is_some()
    }

    /// Whether the prepared buffers must be filled in this run.
    pub fn is_preparing(&self) -> bool {
        self.state.as_ref().is_some_and(|state| self.trains || !state.prepared)
    }

    pub const fn threads(&self) -> usize {
        self.threads
    }

    /// How many tasks to split an op into, so that the threads can balance their loads.
    pub const fn wanted_tasks(&self) -> usize {
        if self.threads == 1 { 1 } else { 8 * self.threads }
    }

    /// The depth of a matrix product at which two vectors of columns take most of the L1 cache.
    /// A wider panel comes from L2 in time, since each of its rows feeds more multiplications.
    pub const fn panel_depth<V: Vector>(&self) -> usize {
        self.caches.l1 * 5 / 8 / (2 * V::LANES)
    }

    /// Whether to write a tensor past the caches, since it would have left them by its next use.
    pub fn streams(&self, tensor: &Tensor) -> bool {
        tensor.is_aligned() && tensor.pixels() * tensor.channels > self.caches.l3
    }

    fn address(&self, find: impl FnOnce(&RunState<'a>) -> Region) -> Ptr {
        self.state.as_ref().map_or(Ptr::NULL, |state| find(state).start)
    }

    /// The address of a view's buffer, after checking that the view fits in the buffer.
    fn buffer(&self, view: &View, element: Element) -> Ptr {
        assert!(view.element == element && view.first + view.channels <= view.stride);
        self.address(|state| {
            let (offset, id) = (state.plan.buffers[view.buffer.0], view.buffer.0);
            let buffer = state.block.byte_slice(offset, state.buffer_bytes[id]);
            buffer.byte_slice(0, view.pixels() * view.stride * element.bytes())
        })
    }

    pub fn tensor(&self, view: &View) -> Tensor {
        let View { images, height, width, channels, stride, .. } = *view;
        let start = self.buffer(view, Element::F32) + view.first;
        Tensor { start, images, height, width, channels, stride }
    }

    /// The address of a buffer of max-pool indices, whose elements are `u16`.
    pub fn argmax(&self, view: &View) -> Ptr {
        self.buffer(view, Element::U16)
    }

    pub fn store(&self, store: Store, offset: usize, floats: usize) -> Ptr {
        self.address(|state| state.stores[store as usize].slice(offset, floats))
    }

    pub fn param(&self, param: Param) -> Ptr {
        self.store(Store::Parameters, param.offset, param.len)
    }

    pub fn gradient(&self, param: Param) -> Ptr {
        self.store(Store::Gradients, param.offset, param.len)
    }

    /// Scratch for the labelled boxes' edges. Its size depends on the labels, so it is unplanned.
    pub fn truth_edges(&self, floats: usize) -> Ptr {
        self.address(|state| state.truth_edges.slice(0, floats))
    }

    /// Reserves uninitialised scratch for this step, aligned to a cache line.
    pub fn workspace(&mut self, floats: usize) -> Ptr {
        let offset = self.workspace_used;
        self.workspace_used += floats.next_multiple_of(CACHE_LINE);
        self.address(|RunState { block, plan, .. }| {
            let workspace =
                block.byte_slice(plan.workspaces[self.step], plan.needs.workspaces[self.step]);
            workspace.slice(offset, floats)
        })
    }

    /// Reserves scratch for each thread. Its address is the same in every step, so it stays in the
    /// cache of the core that uses it.
    pub fn thread_scratch(&mut self, floats: usize) -> PerThread {
        let offset = self.scratch_used;
        self.scratch_used += floats.next_multiple_of(CACHE_LINE);
        let step = self.state.as_ref().map_or(0, |state| state.scratch_floats);
        let all = |state: &RunState<'_>| state.prepared_region().slice(0, self.threads * step);
        PerThread {
            start: self.address(|state| all(state).slice(0, step).slice(offset, floats)),
            step,
        }
    }

    /// Reserves a buffer for data derived from the parameters, which `prepare` fills. In inference
    /// it is kept between runs. In training the parameters change, so it is ordinary workspace.
    pub fn prepared_buffer(&mut self, floats: usize) -> Ptr {
        if self.trains {
            return self.workspace(floats);
        }
        let offset = self.prepared_used;
        self.prepared_used += floats.next_multiple_of(CACHE_LINE);
        self.address(|state| {
            state.prepared_region().slice(self.threads * state.scratch_floats + offset, floats)
        })
    }

    /// Calls `work(task, thread)` for each task. A dry run does nothing.
    pub fn parallel(&self, tasks: usize, work: impl Fn(usize, usize) + Sync) {
        if let Some(state) = &self.state {
            state.pool.borrow_mut().run(tasks, &work);
        }
    }

    /// Like `parallel`, but runs only if the prepared buffers must be filled.
    pub fn prepare(&self, tasks: usize, work: impl Fn(usize, usize) + Sync) {
        if self.is_preparing() {
            self.parallel(tasks, work);
        }
    }
}
