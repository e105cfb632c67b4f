//! Appends forward ops to a program. Fuses a convolution with its bias, batch norm and activation
//! where possible, and inserts copies where the backend needs contiguous ("packed") tensors.

use super::{Lowered, Output, Task, Variant};
use crate::model::Shift;
use crate::model::freezing::TrainingMode;
use crate::objective::{Head, Objective};
use crate::ops::{
    self, Activation, Affine, Constraints, Conv, Filter, Grids, Op, Pass, Pointwise, Program,
    Shape, Statistics, Step, View,
};
use std::sync::Arc;

pub struct Emitter {
    pub lowered: Lowered,
    variant: Variant,
    constraints: Constraints,
    pub layer: usize,
    pub mode: TrainingMode,
    pub statistics_weight: f32,
    /// The tensor that the current node adds to its result, for a fused sum.
    pub residual: Option<View>,
    /// Whether a ReLU follows that sum.
    pub rectifies_sum: bool,
}

impl Emitter {
    pub fn new(variant: Variant, constraints: Constraints) -> Self {
        let lowered = Lowered { program: Program::default(), heads: vec![], outputs: vec![] };
        let mode = TrainingMode::default();
        Self {
            lowered,
            variant,
            constraints,
            layer: 0,
            mode,
            statistics_weight: 1.0,
            residual: None,
            rectifies_sum: false,
        }
    }

    pub fn tensor(&mut self, shape: Shape) -> View {
        self.lowered.program.tensor(self.variant.images, shape, self.constraints)
    }

    pub fn emit(&mut self, op: Op) {
        self.lowered.program.steps.push(Step { op, layer: self.layer, pass: Pass::Forward });
    }

    /// `output = activation(shift(input * filter))`
    pub fn convolve(
        &mut self,
        filter: Filter,
        input: View,
        shift: Shift,
        activation: Activation,
        output: View,
    ) {
        let input = self.ensure_packed(input);
        let residual = self.residual.take();
        let activation = if self.rectifies_sum { Activation::ResidualRelu } else { activation };
        let (affine, statistics) = self.affine(shift, output.channels);
        let pointwise = Pointwise { affine, activation };
        // The backward pass needs the input of an activation or batch norm, so it is stored.
        let only_shifts = activation == Activation::Linear;
        let stores_input = statistics.is_some() || (self.mode.backward && !only_shifts);
        let can_write_directly =
            !self.constraints.packed_convolutions || (output.is_packed() && residual.is_none());
        let conv = Conv { filter, input, epilogue: pointwise, residual, output, statistics };
        if can_write_directly && !stores_input {
            return self.emit(Op::Conv(conv));
        }
        let (epilogue, raw) = (Pointwise::IDENTITY, self.tensor(output.shape()));
        self.emit(Op::Conv(Conv { epilogue, residual: None, output: raw, ..conv }));
        self.emit(Op::Activate { input: raw, pointwise, residual, output });
    }

    /// `output = activation(shift(input))`
    pub fn activate(&mut self, input: View, shift: Shift, activation: Activation, output: View) {
        let (affine, statistics) = self.affine(shift, input.channels);
        if let Some(statistics) = statistics {
            self.emit(Op::Moments { input, statistics });
        }
        let pointwise = Pointwise { affine, activation };
        self.emit(Op::Activate { input, pointwise, residual: None, output });
    }

    /// Calls `compute` to write a tensor, and puts that tensor's activation in `output`.
    pub fn then_activate(
        &mut self,
        activation: Activation,
        output: View,
        compute: impl FnOnce(&mut Self, View),
    ) {
        if activation == Activation::Linear {
            return compute(self, output);
        }
        let raw = self.tensor(output.shape());
        compute(self, raw);
        self.activate(raw, Shift::None, activation, output);
    }

    pub fn head(&mut self, objective: &Arc<dyn Objective>, inputs: &[View]) {
        let levels = inputs.iter().map(|input| input.shape().size()).collect();
        let (grids, index) = (Grids { input: self.variant.size, levels }, self.lowered.heads.len());
        let (layer, objective) = (self.layer, Arc::clone(objective));
        let head =
            ops::Head { kernels: objective.clone(), grids: grids.clone(), inputs: inputs.to_vec() };
        self.lowered.heads.push(Head { layer, objective, grids });
        let op = match self.variant.task {
            Task::Infer { .. } => {
                let offset = self.reserve_output(self.variant.images * head.outputs_per_image());
                Op::HeadOutput { head, offset }
            }
            Task::Train { .. } => {
                let gradients = inputs.iter().map(|input| self.tensor(input.shape())).collect();
                Op::HeadLoss { head, index, gradients }
            }
        };
        self.emit(op);
    }

    /// In inference, copies a layer's output to the array that the host reads.
    pub fn export(&mut self, input: View) {
        if let Task::Infer { .. } = self.variant.task {
            let offset = self.reserve_output(input.pixels() * input.channels);
            self.emit(Op::Export { input, offset });
        }
    }

    fn reserve_output(&mut self, floats: usize) -> usize {
        let outputs = &mut self.lowered.outputs;
        let offset = outputs.last().map_or(0, |last| last.offset + last.floats);
        outputs.push(Output { layer: self.layer, offset, floats });
        offset
    }

    fn affine(&mut self, shift: Shift, channels: usize) -> (Affine, Option<Statistics>) {
        match shift {
            Shift::None => (Affine::Identity, None),
            Shift::Bias(biases) => (Affine::Bias(biases), None),
            Shift::Norm(norm) if self.mode.batch_statistics => {
                let moments = self.lowered.program.moments(channels);
                let statistics = Statistics { moments, norm, share: self.statistics_weight };
                (Affine::Batch { norm, moments }, Some(statistics))
            }
            Shift::Norm(norm) => (Affine::Rolling(norm), None),
        }
    }

    fn ensure_packed(&mut self, input: View) -> View {
        if input.is_packed() || !self.constraints.packed_convolutions {
            return input;
        }
        let copy = self.tensor(input.shape());
        self.emit(Op::Copy { input, output: copy.assign() });
        copy
    }
}
