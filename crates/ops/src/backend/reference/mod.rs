//! The reference backend, with which the others are compared: each op written as plainly as
//! possible, in f64 over f32 storage. It is slow, and unlike the others it allocates as it runs.

mod attention;
mod convolution;
mod detect;
mod elementwise;
mod heads;
mod interpreter;
mod layer_norm;
mod pointwise;
mod pooling;
mod resize;
mod tensor;
mod update;
mod window_attention;

use super::host::{self, HostMemory};
use super::{Backend, Capacity, Footprint, Needs, Plan, ProgramId, StepTimes, Store};
use crate::error::{Error, Result};
use crate::{Constraints, Element, Inputs, Program};
use interpreter::Interpreter;

#[derive(Debug, Default)]
pub struct Reference {
    memory: Option<HostMemory>,
    programs: Vec<(Program, Plan)>,
}

impl Reference {
    fn memory(&mut self) -> &mut HostMemory {
        self.memory.as_mut().expect("`allocate` comes first")
    }
}

impl Backend for Reference {
    fn name(&self) -> String {
        "reference (f64)".into()
    }

    fn constraints(&self) -> Constraints {
        Constraints::NONE
    }

    fn needs(&mut self, program: &Program) -> Result<Needs> {
        let mut views = program.ops().flat_map(|op| op.views());
        if views.any(|(view, _)| matches!(view.element, Element::Bf16 | Element::F16)) {
            return Err(Error::new("the reference backend has no 16-bit floats"));
        }
        Ok(Needs { workspaces: vec![0; program.steps.len()], ..Needs::default() })
    }

    fn footprint(&self, capacity: &Capacity) -> Footprint {
        Footprint { host: HostMemory::footprint(capacity), device: 0 }
    }

    fn allocate(&mut self, capacity: &Capacity) -> Result<()> {
        self.memory = Some(HostMemory::new(capacity)?);
        Ok(())
    }

    fn load(&mut self, program: Program, plan: Plan) -> Result<ProgramId> {
        self.programs.push((program, plan));
        Ok(ProgramId(self.programs.len() - 1))
    }

    fn execute(&mut self, id: ProgramId, inputs: &Inputs<'_>, times: StepTimes<'_>) -> Result<()> {
        let (program, plan) = &self.programs[id.0];
        let memory = self.memory.as_mut().expect("`allocate` comes first");
        let block = &mut memory.block.as_mut_slice::<u8>()[..plan.bytes];
        // A float of 0xff bytes is NaN, so reading unwritten memory shows in the results.
        block.fill(0xff);
        let (buffers, stores) = (&plan.buffers, &mut memory.stores);
        let mut interpreter = Interpreter { block, buffers, stores, inputs: *inputs };
        let mut end_of_step = host::stopwatch(times);
        for (step, op) in program.ops().enumerate() {
            interpreter.execute(op);
            end_of_step(step);
        }
        Ok(())
    }

    fn read(&mut self, store: Store, offset: usize, floats: &mut [f32]) -> Result<()> {
        self.memory().stores.read(store, offset, floats);
        Ok(())
    }

    fn write(&mut self, store: Store, offset: usize, floats: &[f32]) -> Result<()> {
        self.memory().stores.write(store, offset, floats);
        Ok(())
    }
}
