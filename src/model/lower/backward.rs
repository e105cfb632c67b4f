//! Derives the backward pass: the adjoint of each forward op, last op first.

use super::gradients::{Channels, Gradients};
use crate::model::ParameterLayout;
use crate::model::freezing::TrainingMode;
use crate::ops::{
    Access, ActivateBackward, Activation, Affine, Constraints, Conv, Filter, Op, Pass, Pointwise,
    Program, Reorder, Step, Target, View,
};

/// `constants` has, for each step, the inputs to which it sends no gradient.
pub fn append(
    program: &mut Program,
    parameters: &ParameterLayout,
    modes: &[TrainingMode],
    constants: &[Vec<View>],
    constraints: Constraints,
) {
    let mut forward = std::mem::take(&mut program.steps);
    let mut pass = Backward {
        requires_grad: vec![Channels::default(); program.buffers.len()],
        overwritable: conv_outputs_read_once(&forward, program.buffers.len()),
        gradients: Gradients::new(program.buffers.len()),
        program,
        parameters,
        constraints,
        is_trained: false,
        constants: &[],
    };
    let mut active = Vec::new();
    for (step, constants) in forward.iter_mut().zip(constants) {
        pass.constants = constants;
        if pass.mark_requires_grad(&step.op, modes[step.layer]) {
            active.push((step, constants));
        }
    }
    let mut steps = Vec::new();
    for (step, constants) in active.into_iter().rev() {
        (pass.is_trained, pass.constants) = (modes[step.layer].update, constants);
        pass.adjoint(&mut step.op);
        let ops = pass.gradients.ops.drain(..);
        steps.extend(ops.map(|op| Step { op, layer: step.layer, pass: Pass::Backward }));
    }
    forward.extend(steps);
    program.steps = forward;
}

/// For each buffer, whether it is a convolution's output with a single reader.
fn conv_outputs_read_once(forward: &[Step], buffers: usize) -> Vec<bool> {
    let (mut uses, mut convolved) = (vec![0; buffers], vec![false; buffers]);
    for step in forward {
        step.op.views().iter().for_each(|(view, _)| uses[view.buffer.0] += 1);
        if let Op::Conv(conv) = &step.op {
            convolved[conv.output.buffer.0] = true;
        }
    }
    uses.into_iter().zip(convolved).map(|(uses, convolved)| convolved && uses == 2).collect()
}

struct Backward<'a> {
    program: &'a mut Program,
    parameters: &'a ParameterLayout,
    constraints: Constraints,
    /// For each buffer, the channels that depend on a trained parameter.
    requires_grad: Vec<Channels>,
    /// For each buffer, whether its gradient may overwrite it.
    overwritable: Vec<bool>,
    gradients: Gradients,
    /// Whether the parameters of the op being differentiated get gradients.
    is_trained: bool,
    /// The inputs of that op that get no gradient from it.
    constants: &'a [View],
}

impl Backward<'_> {
    /// Returns whether the op needs an adjoint, and if so marks its results as needing gradients.
    fn mark_requires_grad(&mut self, op: &Op, mode: TrainingMode) -> bool {
        let views = op.views();
        let parameters = op.info().parameters;
        let has_parameters =
            parameters.into_iter().any(|param| self.parameters.gradient_target(param).is_some());
        let input_needs_gradient =
            views.iter().any(|(view, access)| *access == Access::Read && self.needs_grad(view));
        let active = mode.backward && (input_needs_gradient || (has_parameters && mode.update));
        for (view, _) in views.iter().filter(|(_, access)| active && *access != Access::Read) {
            self.requires_grad[view.buffer.0].insert(view);
        }
        active
    }

    fn needs_grad(&self, view: &View) -> bool {
        self.requires_grad[view.buffer.0].overlaps(view) && !self.constants.contains(view)
    }

    fn emit(&mut self, op: Op) {
        self.gradients.ops.push(op);
    }

    /// If `input` needs a gradient, emits the op that `op` builds to write that gradient.
    fn propagate(&mut self, input: View, op: impl FnOnce(Target) -> Op) {
        if self.needs_grad(&input) {
            let target = self.gradients.write(self.program, input);
            self.emit(op(target));
        }
    }

    /// Like `propagate`, for an op that also adds to its parameters' gradients if told to learn. It
    /// cannot leave out the input's gradient, so that goes to scratch if nothing needs it.
    fn propagate_and_learn(&mut self, input: View, op: impl FnOnce(Target, bool) -> Op) {
        let target = match self.needs_grad(&input) {
            true => self.gradients.write(self.program, input),
            false => self.program.tensor(input.images, input.shape(), self.constraints).assign(),
        };
        self.emit(op(target, self.is_trained));
    }

    /// Adds `gradient` to the gradient of `input`. `last_use` allows reuse of `gradient`'s buffer.
    fn add_gradient(&mut self, gradient: View, input: View, last_use: bool) {
        if !(last_use && self.needs_grad(&input) && self.gradients.reuse_buffer(input, gradient)) {
            self.propagate(input, |output| Op::Copy { input: gradient, output });
        }
    }

    /// Passes a sum's gradient on to its residual. The last sum of a chain is often a slice of a
    /// concatenation, and the whole chain then keeps its gradient in that slice.
    fn residual(&mut self, gradient: View, residual: View) {
        let may_adopt = !self.constraints.packed_convolutions && self.needs_grad(&residual);
        if !(may_adopt && self.gradients.reuse_slice(residual, gradient)) {
            self.add_gradient(gradient, residual, true);
        }
    }

    fn adjoint(&mut self, op: &mut Op) {
        if let Op::HeadLoss { head, gradients, .. } = op {
            let levels = head.inputs.iter().zip(gradients);
            return levels.for_each(|(&input, gradient)| self.add_gradient(*gradient, input, true));
        }
        let result = op.views().into_iter().find(|(_, access)| *access != Access::Read);
        let Some(gradient) = result.and_then(|(view, _)| self.gradients.read(view)) else { return };
        let output_gradient = gradient;
        match *op {
            Op::Conv(conv) => {
                self.convolution(&conv, gradient);
                conv.residual.into_iter().for_each(|residual| self.residual(gradient, residual));
            }
            Op::Activate { input, mut pointwise, residual, output } => {
                if pointwise.activation == Activation::ResidualRelu {
                    self.rectifier(output, gradient);
                    pointwise.activation = Activation::Linear;
                }
                self.activation(input, pointwise, gradient);
                residual.into_iter().for_each(|residual| self.residual(gradient, residual));
            }
            Op::Copy { input, output } => self.add_gradient(gradient, input, !output.accumulate),
            Op::MaxPool { window, input, output, argmax: ref mut kept } => {
                let argmax = *kept.insert(self.program.argmax(&output, self.constraints));
                self.propagate(input, |input_gradient| Op::MaxPoolBackward {
                    window,
                    argmax,
                    output_gradient,
                    input_gradient,
                });
            }
            Op::AveragePool { window, input, .. } => self.propagate(input, |input_gradient| {
                Op::AveragePoolBackward { window, output_gradient, input_gradient }
            }),
            Op::Attention { attention, input, .. } => self.propagate(input, |input_gradient| {
                Op::AttentionBackward { attention, input, output_gradient, input_gradient }
            }),
            Op::WindowAttention { attention, input, .. } => {
                self.propagate_and_learn(input, |input_gradient, learn| {
                    Op::WindowAttentionBackward {
                        attention,
                        input,
                        output_gradient,
                        input_gradient,
                        learn,
                    }
                });
            }
            Op::LayerNorm { norm, input, .. } => {
                self.propagate_and_learn(input, |input_gradient, learn| Op::LayerNormBackward {
                    norm,
                    input,
                    output_gradient,
                    input_gradient,
                    learn,
                });
            }
            Op::NormalizeChannels { kind, input, output } => {
                self.propagate(input, |input_gradient| Op::NormalizeChannelsBackward {
                    kind,
                    output,
                    output_gradient,
                    input_gradient,
                })
            }
            Op::Upsample { factor, scale, input, .. } => {
                self.propagate(input, |output| Op::Downsample {
                    factor,
                    scale,
                    input: gradient,
                    output,
                });
            }
            Op::Downsample { factor, scale, input, .. } => {
                self.propagate(input, |output| Op::Upsample {
                    factor,
                    scale,
                    input: gradient,
                    output,
                });
            }
            Op::Reorder { reorder, input, .. } => {
                let reorder = Reorder { inverse: !reorder.inverse, ..reorder };
                self.propagate(input, |output| Op::Reorder { reorder, input: gradient, output });
            }
            Op::Multiply { left, right, .. } => {
                self.propagate(left, |output| Op::Multiply { left: gradient, right, output });
                self.propagate(right, |output| Op::Multiply {
                    left: gradient,
                    right: left,
                    output,
                });
            }
            Op::Weigh { blend, term, input, .. } => {
                if self.is_trained {
                    self.emit(Op::WeighBackward { blend, term, input, output_gradient });
                }
                self.propagate(input, |output| Op::Weigh { blend, term, input: gradient, output });
            }
            Op::Dropout { dropout, input, .. } => {
                self.propagate(input, |output| Op::Dropout { dropout, input: gradient, output });
            }
            Op::DropPath { drop, input, residual, .. } => {
                self.propagate(input, |output| Op::DropPath {
                    drop,
                    input: gradient,
                    residual: None,
                    output,
                });
                residual.into_iter().for_each(|residual| self.residual(gradient, residual));
            }
            // `ActivateBackward` covers the path through the statistics.
            Op::Moments { .. } => {}
            Op::LoadPixels { .. }
            | Op::LoadTiles { .. }
            | Op::LoadPlanes { .. }
            | Op::Resize { .. }
            | Op::Export { .. }
            | Op::Binarize { .. }
            | Op::Zero { .. }
            | Op::HeadOutput { .. }
            | Op::Detect(_)
            | Op::HeadLoss { .. }
            | Op::Update(_)
            | Op::ConvBackwardData { .. }
            | Op::ConvBackwardWeights { .. }
            | Op::ActivateBackward(_)
            | Op::BiasBackward { .. }
            | Op::NormalizeChannelsBackward { .. }
            | Op::LayerNormBackward { .. }
            | Op::AttentionBackward { .. }
            | Op::WindowAttentionBackward { .. }
            | Op::MaxPoolBackward { .. }
            | Op::AveragePoolBackward { .. }
            | Op::WeighBackward { .. } => {
                unreachable!("{} is no differentiable forward op", op.name())
            }
        }
    }

    fn convolution(&mut self, conv: &Conv, output_gradient: View) {
        let Conv { filter, input, .. } = *conv;
        if let (Affine::Bias(biases), true) = (conv.epilogue.affine, self.is_trained) {
            self.emit(Op::BiasBackward { output_gradient, biases });
        }
        if let Some(weights) =
            self.parameters.gradient_target(filter.weights).filter(|_| self.is_trained)
        {
            let filter = Filter { weights, ..filter };
            self.emit(Op::ConvBackwardWeights { filter, input, output_gradient });
        }
        self.propagate(input, |input_gradient| Op::ConvBackwardData {
            filter,
            output_gradient,
            input_gradient,
        });
    }

    /// Turns the gradient of a ReLU's `output` into that of its input, which is positive in the same
    /// places and so need not be kept.
    fn rectifier(&mut self, output: View, gradient: View) {
        self.emit(Op::ActivateBackward(ActivateBackward {
            input: output,
            pointwise: Pointwise::bare(Activation::Relu),
            output_gradient: gradient,
            input_gradient: gradient.assign(),
            learn: false,
        }));
    }

    fn activation(&mut self, input: View, pointwise: Pointwise, output_gradient: View) {
        let learn = self.is_trained && pointwise.affine != Affine::Identity;
        if !learn && !self.needs_grad(&input) {
            return;
        }
        let input_gradient =
            if self.overwritable[input.buffer.0] && self.gradients.reuse_buffer(input, input) {
                input.assign()
            } else {
                self.gradients.write(self.program, input)
            };
        let op = ActivateBackward { input, pointwise, output_gradient, input_gradient, learn };
        self.emit(Op::ActivateBackward(op));
    }
}
