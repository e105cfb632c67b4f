//! A session runs a model on one device. A [`Blueprint`] plans its memory, which is allocated once.

mod average;
mod blueprint;
pub mod budget;
mod class_layout;
mod device;
mod mapping;
mod prediction;
#[cfg(test)]
mod tests;
mod timing;
mod training;
mod weights;
mod weights_candidate;
mod weights_layout;
mod weights_source;

pub use average::Averaging;
pub use blueprint::{Blueprint, Inference, Training, Workload};
pub use device::{Device, gpu};
pub use mapping::Mapping;
pub use prediction::{Found, Images};
pub use training::{Iteration, MiniBatch, Outcome};
pub use weights::Loaded;
pub use weights_layout::Coverage;
pub use weights_source::Weights;

pub use crate::backend::Store;
pub use crate::model::InputFormat;

use crate::backend::{Backend, Capacity, Plan, ProgramId};
use crate::error::{Error, Result};
use crate::geometry::Size;
use crate::memory::Arena;
use crate::model::{Lowered, Model, Output, Variant};
use crate::objective::Head;
use crate::ops::{Assignment, Detect, Inputs, Op};
use prediction::Prediction;
use std::sync::Arc;
use timing::Timing;
pub use timing::{ConvolutionShape, StepTime};

pub struct Session {
    model: Arc<Model>,
    backend: Box<dyn Backend>,
    workload: Workload,
    capacity: Capacity,
    programs: Vec<LoadedProgram>,
    /// The planned inference programs for sizes of input that have not yet occurred.
    unloaded: Vec<(ProgramKind, Lowered, Plan)>,
    /// The index in `programs` of the one that `predict` runs.
    predicting: usize,
    prediction: Prediction,
    /// A buffer through which parameters are copied in pieces. Its second half is for transposing.
    staging: Arena,
    /// For each head, the ground-truth boxes assigned to its predictions in this mini-batch.
    assignments: Vec<Vec<Assignment>>,
    /// The host's copy of `Store::Outcome`.
    outcome: Vec<f32>,
    is_averaging: bool,
    /// The iterations that had been completed when the optimiser's moments were last 0.
    pub moments_start: u64,
}

/// A forward (and backward) pass, or an update.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ProgramKind {
    Run(Variant),
    /// The optimiser's step from this iteration on, until the set of frozen layers changes.
    Update(u64),
}

/// A compiled list of ops that the backend has loaded, with its heads and outputs.
struct LoadedProgram {
    kind: ProgramKind,
    id: ProgramId,
    heads: Vec<Head>,
    outputs: Vec<Output>,
    /// Whether it resizes its images, and how it finds their boxes, if it does.
    resizes: bool,
    detect: Option<Detect>,
    timing: Option<Timing>,
}

impl LoadedProgram {
    fn load(
        backend: &mut dyn Backend,
        (kind, Lowered { program, heads, outputs }, plan): (ProgramKind, Lowered, Plan),
        timed: bool,
    ) -> Result<Self> {
        let timing = timed.then(|| Timing::new(&program));
        let resizes = program.ops().any(|op| matches!(op, Op::Resize { .. }));
        let detect = program.ops().find_map(Op::detect).cloned();
        Ok(Self { kind, id: backend.load(program, plan)?, heads, outputs, resizes, detect, timing })
    }

    fn run(&mut self, backend: &mut dyn Backend, inputs: &Inputs<'_>) -> Result<()> {
        backend.execute(self.id, inputs, self.timing.as_mut().map(Timing::next_run))
    }
}

impl Session {
    /// Creates a session that can only load and save parameters.
    pub fn for_parameters(model: Arc<Model>) -> Result<Self> {
        Blueprint::new(model, Device::Cpu { threads: 1 }.open()?, Workload::default())?.build()
    }

    pub fn model(&self) -> &Arc<Model> {
        &self.model
    }

    pub fn backend(&mut self) -> &mut dyn Backend {
        &mut *self.backend
    }

    pub fn capacity(&self) -> &Capacity {
        &self.capacity
    }

    /// The number of images that `predict` takes.
    pub fn inference_batch(&self) -> usize {
        self.workload.inference.as_ref().map_or(1, |inference| inference.images)
    }

    /// Chooses which of the planned sizes `predict` takes from now on.
    pub fn set_input_size(&mut self, size: Size) -> Result<()> {
        let inference = self.workload.inference.as_ref();
        let kind = inference.map(|inference| ProgramKind::Run(inference.variant(size)));
        if let Some(index) = self.unloaded.iter().position(|program| Some(program.0) == kind) {
            let (program, timed) =
                (self.unloaded[index].clone(), self.programs[0].timing.is_some());
            self.programs.push(LoadedProgram::load(&mut *self.backend, program, timed)?);
            // Only now, so that a load that fails, as on a full card, can be tried again.
            self.unloaded.remove(index);
        }
        let index = self.programs.iter().position(|program| Some(program.kind) == kind);
        self.predicting = index.ok_or_else(|| unplanned_error("an input of this size"))?;
        Ok(())
    }
}

fn unplanned_error(what: &str) -> Error {
    Error::new(format!("internal error: the network was not planned for {what}"))
}
