//! A backend with the programs of all conformance cases loaded.

use super::case_data::{CaseData, Stores};
use crate::backend::{Backend, Capacity, Plan, ProgramId, Store};
use crate::error::Result;
use crate::{Constraints, Inputs, Op, Pass, Program, Shape, Step};

pub struct LoadedBackend<'a> {
    pub backend: &'a mut dyn Backend,
    /// For each case, its program or the reason why the backend refused it.
    programs: Vec<Result<ProgramId>>,
    /// A program that fills the memory that programs share with `nans`, to expose stale data.
    overwriter: ProgramId,
    nans: Vec<f32>,
}

fn plan(backend: &mut dyn Backend, program: Program) -> Result<(Program, Plan)> {
    let plan = Plan::new(&program, backend.needs(&program)?);
    Ok((program, plan))
}

/// Builds a program that overwrites about `bytes` of shared memory. Also returns its input length.
fn overwriter(bytes: usize, constraints: Constraints) -> (Program, usize) {
    const CHANNELS: usize = 64;
    let rows = bytes.div_ceil(CHANNELS * constraints.element.bytes()).max(1);
    let mut program = Program::default();
    let output = program.tensor(1, Shape::new(1, rows, CHANNELS), constraints);
    let op = Op::LoadPlanes { offset: 0, output };
    program.steps.push(Step { op, layer: 0, pass: Pass::Forward });
    (program, rows * CHANNELS)
}

impl<'a> LoadedBackend<'a> {
    pub fn new(
        backend: &'a mut dyn Backend,
        all_data: &[CaseData],
        adapt: fn(Program) -> Program,
    ) -> Result<Self> {
        let planned: Vec<_> =
            all_data.iter().map(|data| plan(backend, adapt(data.program.clone()))).collect();
        let prepared = planned.iter().flatten().filter(|(_, plan)| plan.needs.prepared > 0);
        let prepared_end = prepared.map(|(_, plan)| plan.prepared + plan.needs.prepared).max();
        let (overwriter, floats) = overwriter(prepared_end.unwrap_or(0), backend.constraints());
        let overwriter = plan(backend, overwriter)?;

        let mut capacity = Capacity { image_bytes: 4 * floats, images: 1, ..Capacity::default() };
        for (_, plan) in planned.iter().flatten().chain([&overwriter]) {
            capacity.block_bytes = capacity.block_bytes.max(plan.bytes);
            capacity.table_bytes += plan.needs.tables;
        }
        all_data.iter().for_each(|data| grow_capacity(&mut capacity, data));
        backend.allocate(&capacity)?;

        let load = |pair: Result<_>| pair.and_then(|(program, plan)| backend.load(program, plan));
        let programs = planned.into_iter().map(load).collect();
        let overwriter = backend.load(overwriter.0, overwriter.1)?;
        Ok(Self { backend, programs, overwriter, nans: vec![f32::NAN; floats] })
    }

    /// Writes `data` to the backend's persistent arrays, runs case `index`, and reads them back.
    pub fn run(&mut self, index: usize, data: &CaseData) -> Result<Stores> {
        self.fill(Store::Parameters, data)?;
        self.run_keeping_parameters(index, data)
    }

    /// Overwrites the shared memory, and reruns the case without writing the parameters again.
    pub fn rerun_after_overwrite(&mut self, index: usize, data: &CaseData) -> Result<Stores> {
        let inputs = Inputs { images: bytemuck::cast_slice(&self.nans), ..Inputs::default() };
        self.backend.run(self.overwriter, &inputs)?;
        self.run_keeping_parameters(index, data)
    }

    fn run_keeping_parameters(&mut self, index: usize, data: &CaseData) -> Result<Stores> {
        let program = self.programs[index].clone()?;
        for store in Store::ALL.into_iter().filter(|&store| store != Store::Parameters) {
            self.fill(store, data)?;
        }
        self.backend.run(program, &data.inputs())?;
        let mut stores = data.stores.clone();
        for (store, floats) in Store::ALL.into_iter().zip(&mut stores) {
            if !floats.is_empty() {
                self.backend.read(store, 0, floats)?;
            }
        }
        Ok(stores)
    }

    fn fill(&mut self, store: Store, data: &CaseData) -> Result<()> {
        let floats = &data.stores[store as usize];
        if floats.is_empty() { Ok(()) } else { self.backend.write(store, 0, floats) }
    }
}

fn grow_capacity(capacity: &mut Capacity, data: &CaseData) {
    let grow = |size: &mut usize, wanted: usize| *size = wanted.max(*size);
    for (size, floats) in capacity.stores.iter_mut().zip(&data.stores) {
        grow(size, floats.len());
    }
    for store in Store::OF_TRAINING {
        capacity.stores[store as usize] = capacity.floats(Store::Parameters);
    }
    grow(&mut capacity.stores[Store::Outcome as usize], 1);
    grow(&mut capacity.image_bytes, size_of_val(&data.planes[..]));
    grow(&mut capacity.truths, data.boxes.len());
    grow(&mut capacity.heads, data.assignments.len());
    for op in data.program.ops() {
        op.views().iter().for_each(|(view, _)| grow(&mut capacity.images, view.images));
        let per_truth = op.head().map_or(0, |head| head.kernels.assignments_per_truth());
        grow(&mut capacity.assignments, data.boxes.len() * per_truth);
    }
}
