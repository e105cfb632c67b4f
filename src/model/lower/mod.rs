//! Compiles a model to a program (a list of ops): assigns each node's output to a buffer, emits the
//! forward ops, derives the backward ops, and optionally adds activation recomputation.

mod backward;
mod emitter;
mod forward;
mod gradients;
mod placement;
mod recompute;

use super::freezing::TrainingMode;
use super::{Layer, Model};
use crate::error::Result;
use crate::geometry::Size;
use crate::objective::Head;
use crate::ops::{Constraints, Op, Program};
use emitter::Emitter;
use placement::Placement;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputFormat {
    /// Interleaved 8-bit pixels.
    Pixels,
    /// [`tiles`](crate::ops::tiles) of any length up to `bytes`, for all images together.
    Tiles { bytes: usize },
    /// NCHW floats.
    Planes,
}

impl InputFormat {
    /// The length of an input of so many values, or for tiles the greatest.
    pub const fn bytes(self, values: usize) -> usize {
        match self {
            Self::Pixels => values,
            Self::Tiles { bytes } => bytes,
            Self::Planes => values * size_of::<f32>(),
        }
    }
}

/// The input and the task for which a model is compiled. Each variant has a separate program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Variant {
    pub size: Size,
    pub images: usize,
    pub input: InputFormat,
    pub task: Task,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    /// Returns the outputs of the heads and the last layer, or with `keep_outputs` of all layers.
    Infer { keep_outputs: bool },
    /// Runs one mini-batch forward and backward, with layers frozen as they are at `iteration`.
    Train { iteration: u64, recompute: bool },
}

#[derive(Clone, Debug)]
pub struct Lowered {
    pub program: Program,
    pub heads: Vec<Head>,
    /// The layer outputs that the program returns. Empty in training.
    pub outputs: Vec<Output>,
}

/// The range of the backend's output array that holds a layer's output, image after image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Output {
    pub layer: usize,
    pub offset: usize,
    pub floats: usize,
}

impl Model {
    pub fn lower(&self, variant: Variant, constraints: Constraints) -> Result<Lowered> {
        let shapes = self.shapes(variant.size)?;
        let (modes, keep_outputs) = match variant.task {
            Task::Train { iteration, .. } => (self.modes(iteration), false),
            Task::Infer { keep_outputs } => {
                (vec![TrainingMode::default(); self.layers.len()], keep_outputs)
            }
        };
        let mut emitter = Emitter::new(variant, constraints);
        let image = emitter.tensor(shapes[0]);
        emitter.emit(match variant.input {
            InputFormat::Pixels => Op::LoadPixels { output: image },
            InputFormat::Tiles { .. } => Op::LoadTiles { output: image },
            InputFormat::Planes => Op::LoadPlanes { offset: 0, output: image },
        });

        let mut placement = Placement::new(self, &shapes, variant.task, image);
        // For each step, the inputs to which it sends no gradient.
        let mut constants = vec![Vec::new()];
        for (id, node) in self.nodes.iter().enumerate().skip(1) {
            if node.is_training_only && matches!(variant.task, Task::Infer { .. }) {
                continue;
            }
            let (layer, inputs) = (&self.layers[node.layer], placement.inputs(id, &mut emitter));
            let output = placement.output(id, &mut emitter);
            emitter.residual = placement.residual(id, &mut emitter);
            emitter.rectifies_sum = placement.rectifies_sum(id);
            emitter.statistics_weight = self.statistics_weight(layer, &modes);
            (emitter.layer, emitter.mode) = (node.layer, modes[node.layer]);
            if !placement.is_fused(id) {
                forward::emit(&mut emitter, &node.kind, &inputs, output);
            }
            let constant_inputs = placement.constant_inputs(id, &mut emitter);
            constants.resize(emitter.lowered.program.steps.len(), constant_inputs);
            let is_wanted = keep_outputs || node.layer + 1 == self.layers.len();
            if is_wanted && layer.node == id && layer.head().is_none() {
                emitter.export(output);
            }
        }

        let mut lowered = emitter.lowered;
        if let Task::Train { recompute, .. } = variant.task {
            backward::append(
                &mut lowered.program,
                &self.parameters,
                &modes,
                &constants,
                constraints,
            );
            if recompute {
                recompute::apply(&mut lowered.program);
            }
        }
        Ok(lowered)
    }

    /// A layer's weight in its batch norm's rolling statistics: 1/N if N layers share the norm.
    fn statistics_weight(&self, layer: &Layer, modes: &[TrainingMode]) -> f32 {
        let layers = self.layers.iter().zip(modes);
        let sharers =
            layers.filter(|(other, mode)| mode.batch_statistics && other.tensors == layer.tensors);
        1.0 / sharers.count().max(1) as f32
    }
}
