//! The CPU backend: SIMD kernels that run on a pool of threads.
//!
//! Each kernel is written once over [`simd::Vector`]. Sums are taken in an order that depends only
//! on shapes and cache sizes, so results are the same to the bit for any number of threads.
//!
//! Kernels work through raw addresses. [`context::Context`] checks each operand against its
//! memory, an op's shapes agree as its specification says, and tasks write disjoint parts.

#![allow(unsafe_code)]

mod activate;
mod activation_fn;
mod attention;
mod blend;
mod caches;
mod context;
mod conv;
mod cores;
mod denormals;
mod dispatch;
mod dropout;
mod gemm;
mod heads;
mod layer_norm;
mod logits;
mod movement;
mod normalize;
mod packing;
mod per_image;
mod planes;
mod pool;
mod pooling;
mod prefetch;
mod simd;
mod statistics;
mod tensor;
mod update;
mod window_attention;

pub use caches::Caches;
pub use dispatch::KernelSet;

use context::{Context, Region, RunState};
use darknet_ops::backend::host::{self, HostMemory};
use darknet_ops::backend::{
    Backend, Capacity, Footprint, Needs, Plan, ProgramId, StepTimes, Store,
};
use darknet_ops::error::Result;
use darknet_ops::memory::Arena;
use darknet_ops::{Constraints, Inputs, Op, Program};
use denormals::FlushDenormals;
use pool::Pool;
use std::cell::RefCell;

pub struct Cpu {
    kernels: KernelSet,
    threads: usize,
    caches: Caches,
    resources: Option<Resources>,
    programs: Vec<LoadedProgram>,
    /// The program whose packed weights and other derived data are still in memory.
    prepared: Option<ProgramId>,
}

struct LoadedProgram {
    program: Program,
    plan: Plan,
    scratch_floats: usize,
}

/// The memory and the threads that `allocate` creates.
struct Resources {
    memory: HostMemory,
    truth_edges: Arena,
    pool: Pool,
}

impl Cpu {
    /// A backend with the fastest kernels that the processor can run.
    pub fn new(threads: usize) -> Self {
        Self::with(KernelSet::available()[0], Caches::detect(), threads)
    }

    pub fn with(kernels: KernelSet, caches: Caches, threads: usize) -> Self {
        let threads = threads.max(1);
        Self { kernels, threads, caches, resources: None, programs: Vec::new(), prepared: None }
    }

    /// Makes a dry run. Returns the program's memory needs, and each thread's scratch in floats.
    fn measure(&self, program: &Program) -> (Needs, usize) {
        let mut context = Context::new(self.threads, self.caches, program.trains());
        let measure = |op| {
            self.kernels.execute(&mut context, op);
            context.end_step()
        };
        let workspaces = program.ops().map(measure).collect();
        let needs = Needs { workspaces, prepared: context.prepared_bytes(), ..Needs::default() };
        (needs, context.scratch_floats())
    }

    fn memory(&mut self) -> &mut HostMemory {
        &mut self.resources.as_mut().expect("`allocate` comes first").memory
    }
}

impl Backend for Cpu {
    fn name(&self) -> String {
        let plural = if self.threads == 1 { "" } else { "s" };
        format!("cpu ({}, {} thread{plural})", self.kernels.name(), self.threads)
    }

    fn constraints(&self) -> Constraints {
        Constraints::NONE
    }

    /// The loader renders for the CPU: it has the same cores, and need not copy the sources.
    /// Likewise, the detector resizes images and finds boxes.
    fn supports(&self, op: &Op) -> bool {
        !matches!(op, Op::LoadTiles { .. } | Op::Resize { .. } | Op::Detect(_))
    }

    fn needs(&mut self, program: &Program) -> Result<Needs> {
        Ok(self.measure(program).0)
    }

    fn footprint(&self, capacity: &Capacity) -> Footprint {
        let edges = Arena::footprint(heads::edge_bytes(capacity.truths));
        Footprint { host: HostMemory::footprint(capacity) + edges, device: 0 }
    }

    fn allocate(&mut self, capacity: &Capacity) -> Result<()> {
        self.resources = Some(Resources {
            memory: HostMemory::new(capacity)?,
            truth_edges: Arena::new(heads::edge_bytes(capacity.truths), "the labels")?,
            pool: Pool::new(self.threads)?,
        });
        Ok(())
    }

    fn load(&mut self, program: Program, plan: Plan) -> Result<ProgramId> {
        let (_, scratch_floats) = self.measure(&program);
        self.programs.push(LoadedProgram { program, plan, scratch_floats });
        Ok(ProgramId(self.programs.len() - 1))
    }

    fn execute(&mut self, id: ProgramId, inputs: &Inputs<'_>, times: StepTimes<'_>) -> Result<()> {
        let LoadedProgram { ref program, ref plan, scratch_floats } = self.programs[id.0];
        let context = Context::new(self.threads, self.caches, program.trains());
        let Resources { memory, truth_edges, pool } =
            self.resources.as_mut().expect("`allocate` comes first");
        let state = RunState {
            pool: RefCell::new(pool),
            stores: Store::ALL.map(|store| Region::new(memory.stores.get_mut(store))),
            block: Region::new(memory.block.as_mut_slice()),
            truth_edges: Region::new(truth_edges.as_mut_slice()),
            plan,
            scratch_floats,
            buffer_bytes: &program.buffers,
            prepared: self.prepared.take() == Some(id),
        };
        let mut context = context.running(state, *inputs);
        let _mode = FlushDenormals::new();
        let mut end_of_step = host::stopwatch(times);
        for (step, op) in program.ops().enumerate() {
            self.kernels.execute(&mut context, op);
            context.end_step();
            end_of_step(step);
        }
        self.prepared = Some(id);
        Ok(())
    }

    fn read(&mut self, store: Store, offset: usize, floats: &mut [f32]) -> Result<()> {
        self.memory().stores.read(store, offset, floats);
        Ok(())
    }

    fn write(&mut self, store: Store, offset: usize, floats: &[f32]) -> Result<()> {
        if store == Store::Parameters {
            self.prepared = None;
        }
        self.memory().stores.write(store, offset, floats);
        Ok(())
    }
}
