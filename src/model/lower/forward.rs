//! Emits the forward ops of each kind of node.

use super::emitter::Emitter;
use crate::model::{Convolution, DropBlock, Dropout, NodeKind, PoolKind, Upsample};
use crate::ops::{
    self, Affine, Axis, Blend, BlendNorm, Filter, Op, Param, Pointwise, Target, View, Window,
};

pub fn emit(emitter: &mut Emitter, kind: &NodeKind, inputs: &[View], output: View) {
    let input = inputs[0];
    match *kind {
        // The image is loaded before all nodes, and the others are views.
        NodeKind::Image | NodeKind::Slice { .. } | NodeKind::StopGradient => {}
        NodeKind::Convolution(Convolution { filters, mut filter, shift, activation, binary }) => {
            if let Some(binary) = binary {
                emitter.emit(Op::Binarize { weights: filter.weights, binary, filters });
                filter = Filter { weights: binary, ..filter };
            }
            emitter.convolve(filter, input, shift, activation, output);
        }
        NodeKind::Activate { shift, activation } => {
            emitter.activate(input, shift, activation, output)
        }
        NodeKind::Standardize(norm) => {
            let pointwise = Pointwise { affine: Affine::Rolling(norm), ..Pointwise::IDENTITY };
            emitter.emit(Op::Activate { input, pointwise, residual: None, output });
        }
        NodeKind::Scale(scales) => scale(emitter, scales, input, output),
        NodeKind::LayerNorm(norm) => emitter.emit(Op::LayerNorm { norm, input, output }),
        NodeKind::NormalizeChannels(kind) => {
            emitter.emit(Op::NormalizeChannels { kind, input, output })
        }
        NodeKind::Attention(attention) => emitter.emit(Op::Attention { attention, input, output }),
        NodeKind::WindowAttention(node) => {
            let attention = node.for_input(input.shape());
            emitter.emit(Op::WindowAttention { attention, input, output });
        }
        NodeKind::Pool(pool) => emitter.emit(match pool.kind {
            // The backward pass adds the argmax buffer if it needs one.
            PoolKind::Max => Op::MaxPool { window: pool.window, input, output, argmax: None },
            PoolKind::Average => Op::AveragePool { window: pool.window, input, output },
        }),
        NodeKind::GlobalPool => {
            let whole = |size| Axis { size, stride: size, padding: 0, dilation: 1 };
            let window = Window { y: whole(input.height), x: whole(input.width) };
            emitter.emit(Op::AveragePool { window, input, output });
        }
        NodeKind::Concat => concat(emitter, inputs, output),
        NodeKind::Sum { blend, activation } => {
            emitter.then_activate(activation, output, |emitter, sum| {
                for (term, input) in inputs.iter().enumerate() {
                    let channels = input.channels.min(sum.channels);
                    let input = input.slice(0, channels);
                    let output = Target { view: sum.slice(0, channels), accumulate: term > 0 };
                    emitter.emit(match blend {
                        Some(blend) => Op::Weigh { blend, term, input, output },
                        None => Op::Copy { input, output },
                    });
                }
            })
        }
        NodeKind::Product { activation, .. } => {
            emitter.then_activate(activation, output, |emitter, product| {
                emitter.emit(Op::Multiply {
                    left: input,
                    right: inputs[1],
                    output: product.assign(),
                });
            })
        }
        NodeKind::Upsample(Upsample { factor, scale, shrinks: true }) => {
            emitter.emit(Op::Downsample { factor, scale, input, output: output.assign() });
        }
        NodeKind::Upsample(Upsample { factor, scale, shrinks: false }) => {
            emitter.emit(Op::Upsample { factor, scale, input, output: output.assign() });
        }
        NodeKind::Dropout(options) => dropout(emitter, options, input, output),
        // In inference its output is a view of its input.
        NodeKind::DropPath(_) if input == output => {}
        NodeKind::DropPath(drop) => {
            let residual = emitter.residual.take();
            emitter.emit(Op::DropPath { drop, input, residual, output: output.assign() });
        }
        NodeKind::Reorder(reorder) => {
            emitter.emit(Op::Reorder { reorder, input, output: output.assign() })
        }
        NodeKind::Head(ref objective) => emitter.head(objective, inputs),
    }
}

fn scale(emitter: &mut Emitter, weights: Param, input: View, output: View) {
    let residual = emitter.residual.take();
    if let Some(residual) = residual {
        emitter.emit(Op::Copy { input: residual, output: output.assign() });
    }
    let blend = Blend { weights, terms: 1, norm: BlendNorm::None };
    let output = Target { view: output, accumulate: residual.is_some() };
    emitter.emit(Op::Weigh { blend, term: 0, input, output });
}

fn concat(emitter: &mut Emitter, inputs: &[View], output: View) {
    let mut first = 0;
    for &input in inputs {
        let place = output.slice(first, input.channels);
        // Usually the input's producer wrote straight into this slice, and no copy is needed.
        if place != input {
            emitter.emit(Op::Copy { input, output: place.assign() });
        }
        first += input.channels;
    }
}

fn dropout(emitter: &mut Emitter, options: Dropout, input: View, output: View) {
    // A dropout that drops nothing has been given a view of its input as its output.
    if input == output {
        return;
    }
    let side = input.width.min(input.height) as f32;
    let block = match options.block {
        None => 0.0,
        Some(DropBlock::Cells(cells)) => cells.min(side),
        Some(DropBlock::Fraction(fraction)) => fraction * side,
    };
    let dropout =
        ops::Dropout { salt: emitter.layer as u32, probability: options.probability, block };
    emitter.emit(Op::Dropout { dropout, input, output: output.assign() });
}
