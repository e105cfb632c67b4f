//! Checks the reference's backward ops against finite differences of its forward ops.

use super::builder::{Builder, Extent, Layout};
use super::case_data::{CaseData, Stores};
use super::cases::convolution::{bare_conv, conv};
use super::cases::layer_norm::norm;
use super::cases::pooling::pool;
use super::cases::window_attention::{Setup, windows};
use super::loaded::LoadedBackend;
use crate::backend::Store;
use crate::backend::reference::Reference;
use crate::rng::{Purpose, Rng};
use crate::{
    ActivateBackward, Activation, Affine, Attention, Blend, BlendNorm, Constraints, Dropout, Op,
    Pointwise, Reorder, Target, View,
};

struct Operands {
    input: View,
    output: View,
    output_gradient: View,
    input_gradient: Target,
}

fn dot(left: &[f32], right: &[f32]) -> f64 {
    left.iter().zip(right).map(|(&left, &right)| f64::from(left) * f64::from(right)).sum()
}

/// Moves the input, and then the parameters, along a random direction, and compares the change of
/// `sum(output * output_gradient)` with what the gradients predict.
fn check(from: Extent, to: Extent, step: f32, build: impl Fn(&mut Builder, Operands)) {
    let mut rng = Rng::new(3, Purpose::TestData, &[]);
    let mut b = Builder::new(rng.clone(), Constraints::NONE, Layout::Packed);
    let (input, output, output_gradient) = (b.input(from), b.output(to), b.input(to));
    let input_gradient = b.target(from, false);
    build(&mut b, Operands { input, output, output_gradient, input_gradient });
    let mut all_data = [b.finish()];
    all_data[0].stores[Store::Gradients as usize].fill(0.0);
    let mut reference = Reference::default();
    let mut loaded = LoadedBackend::new(&mut reference, &all_data, |program| program).unwrap();
    let [mut data] = all_data;

    // The four operands are exported first, in the order in which they were made.
    let (inputs, outputs) = (from.iter().product::<usize>(), to.iter().product::<usize>());
    let objective = |stores: Stores| {
        let exported = &stores[Store::Outputs as usize][inputs..];
        dot(&exported[..outputs], &exported[outputs..])
    };
    let stores = loaded.run(0, &data).unwrap();
    let by_input = &stores[Store::Outputs as usize][inputs + 2 * outputs..][..inputs];
    type Values = fn(&mut CaseData) -> &mut [f32];
    let variables: [(&[f32], Values); 2] = [
        (by_input, |data| &mut data.planes),
        (&stores[Store::Gradients as usize], |data| &mut data.stores[Store::Parameters as usize]),
    ];
    for (gradient, values) in variables {
        let direction: Vec<_> = gradient.iter().map(|_| rng.uniform(-1.0, 1.0)).collect();
        let original = values(&mut data).to_vec();
        let [above, below, _] = [step, -step, 0.0].map(|step| {
            let moved = original.iter().zip(&direction).map(|(value, along)| value + step * along);
            values(&mut data).iter_mut().zip(moved).for_each(|(value, moved)| *value = moved);
            objective(loaded.run(0, &data).unwrap())
        });
        let (numeric, predicted) =
            ((above - below) / f64::from(2.0 * step), dot(gradient, &direction));
        let limit = 2e-3 * dot(gradient, gradient).sqrt();
        assert!((numeric - predicted).abs() <= limit, "{predicted} against {numeric}");
    }
}

#[test]
fn convolutions() {
    let geometries = [
        conv([2, 5, 6, 3], 4, 3, 1),
        conv([1, 8, 7, 6], 9, 3, 2).grouped(3),
        conv([1, 7, 8, 2], 3, 3, 2).dilated(2),
    ];
    for geometry in geometries {
        check(geometry.input, geometry.output(), 0.01, |b, operands| {
            let Operands { input, output, output_gradient, input_gradient } = operands;
            let filter = geometry.filter(b);
            b.push(Op::Conv(bare_conv(filter, input, output)));
            b.push(Op::ConvBackwardData { filter, output_gradient, input_gradient });
            b.push(Op::ConvBackwardWeights { filter, input, output_gradient });
        });
    }
}

#[test]
fn batch_norm_and_biases() {
    for batch in [true, false] {
        check([2, 3, 4, 5], [2, 3, 4, 5], 0.003, |b, operands| {
            let Operands { input, output, output_gradient, input_gradient } = operands;
            let affine = if batch {
                // A share of 0 keeps the rolling statistics out of the gradients.
                let statistics = crate::Statistics { share: 0.0, ..b.statistics(5) };
                b.push(Op::Moments { input, statistics });
                Affine::Batch { norm: statistics.norm, moments: statistics.moments }
            } else {
                Affine::Bias(b.param(5, -1.0..1.0))
            };
            let pointwise = Pointwise { affine, activation: Activation::Mish };
            b.push(Op::Activate { input, pointwise, residual: None, output });
            let op =
                ActivateBackward { input, pointwise, output_gradient, input_gradient, learn: true };
            b.push(Op::ActivateBackward(op));
        });
    }
}

#[test]
fn attention() {
    let attention = Attention { heads: 2, key_width: 2, value_width: 3 };
    check([2, 3, 4, 14], [2, 3, 4, 6], 0.01, |b, operands| {
        let Operands { input, output, output_gradient, input_gradient } = operands;
        b.push(Op::Attention { attention, input, output });
        b.push(Op::AttentionBackward { attention, input, output_gradient, input_gradient });
    });
}

#[test]
fn layer_norm() {
    check([2, 3, 2, 7], [2, 3, 2, 7], 0.003, |b, operands| {
        let (Operands { input, output, output_gradient, input_gradient }, norm) =
            (operands, norm(b, 7));
        b.push(Op::LayerNorm { norm, input, output });
        b.push(Op::LayerNormBackward { norm, input, output_gradient, input_gradient, learn: true });
    });
}

#[test]
fn window_attention() {
    for (shift, rolls_first) in [(0, false), (1, false), (1, true)] {
        let setup = Setup { rolls_first, ..windows([2, 4, 5], [2, 3], 3, shift) };
        let [from, to] = setup.extents();
        check(from, to, 0.01, |b, operands| {
            let Operands { input, output, output_gradient, input_gradient } = operands;
            let (attention, learn) = (setup.attention(b), true);
            b.push(Op::WindowAttention { attention, input, output });
            b.push(Op::WindowAttentionBackward {
                attention,
                input,
                output_gradient,
                input_gradient,
                learn,
            });
        });
    }
}

#[test]
fn pools() {
    for pool in [pool([1, 5, 7, 2], 2, 2), pool([1, 5, 4, 2], 3, 1)] {
        let window = pool.window();
        check(pool.input, pool.output(), 0.0005, |b, operands| {
            let Operands { input, output, output_gradient, input_gradient } = operands;
            let argmax = b.data.program.argmax(&output, b.constraints);
            b.push(Op::MaxPool { window, input, output, argmax: Some(argmax) });
            b.push(Op::MaxPoolBackward { window, argmax, output_gradient, input_gradient });
        });
        check(pool.input, pool.output(), 0.01, |b, operands| {
            let Operands { input, output, output_gradient, input_gradient } = operands;
            b.push(Op::AveragePool { window, input, output });
            b.push(Op::AveragePoolBackward { window, output_gradient, input_gradient });
        });
    }
}

/// `op(input, output, adjoint)` is a linear op, or its adjoint.
fn check_linear(from: Extent, to: Extent, op: impl Fn(View, Target, bool) -> Op) {
    check(from, to, 0.01, |b, operands| {
        b.push(op(operands.input, operands.output.assign(), false));
        b.push(op(operands.output_gradient, operands.input_gradient, true));
    });
}

#[test]
fn ops_that_move_elements() {
    let (factor, scale) = (3, 0.5);
    check_linear([2, 2, 3, 3], [2, 7, 9, 3], |input, output, adjoint| match adjoint {
        false => Op::Upsample { factor, scale, input, output },
        true => Op::Downsample { factor, scale, input, output },
    });
    for scrambled in [false, true] {
        check_linear([2, 4, 6, 8], [2, 2, 3, 32], |input, output, inverse| Op::Reorder {
            reorder: Reorder { stride: 2, scrambled, inverse },
            input,
            output,
        });
    }
    for block in [0.0, 3.0] {
        let dropout = Dropout { salt: 1, probability: 0.4, block };
        check_linear([2, 5, 6, 4], [2, 5, 6, 4], |input, output, _| Op::Dropout {
            dropout,
            input,
            output,
        });
    }
}

#[test]
fn products() {
    let full = [2, 3, 4, 5];
    for repeated in [[2, 1, 1, 5], [2, 3, 4, 1]] {
        check(repeated, full, 0.01, |b, operands| {
            let right = b.input(full);
            b.push(Op::Multiply { left: operands.input, right, output: operands.output.assign() });
            let (left, output) = (operands.output_gradient, operands.input_gradient);
            b.push(Op::Multiply { left, right, output });
        });
    }
    check(full, full, 0.01, |b, operands| {
        let Operands { input, output, output_gradient, input_gradient } = operands;
        let blend = Blend { weights: b.param(10, -1.0..1.0), terms: 2, norm: BlendNorm::None };
        b.push(Op::Weigh { blend, term: 1, input, output: output.assign() });
        b.push(Op::Weigh { blend, term: 1, input: output_gradient, output: input_gradient });
        b.push(Op::WeighBackward { blend, term: 1, input, output_gradient });
    });
}
