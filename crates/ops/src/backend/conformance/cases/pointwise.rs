//! Conformance cases for statistics, batch norm, biases and activations.

use super::{Builder, EXTENTS, Extent, Layout, Suite, mode, variation};
use crate::rng::Rng;
use crate::{
    ActivateBackward, Activation, Affine, ChannelNorm, Op, Pass, Pointwise, Statistics, View,
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum AffineKind {
    Identity,
    Bias,
    Rolling,
    Batch,
}

/// Where a result goes.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Destination {
    Apart,
    Overwriting,
    /// Forward, a residual is added; backward, the result accumulates.
    Added,
}

#[derive(Clone, Copy, Debug)]
struct Setup {
    extent: Extent,
    shift: AffineKind,
    activation: Activation,
    place: Destination,
}

const COMMON: [Activation; 5] = {
    use Activation::{Leaky, Linear, Logistic, Mish, Swish};
    [Leaky, Mish, Swish, Linear, Logistic]
};

pub(super) fn add(suite: &mut Suite) {
    suite.add_for_each_extent("Moments", "", |b, extent, _| moments(b, extent, 0.0));
    suite.add("Moments", "one pixel", Layout::Packed, |b| moments(b, [1, 1, 1, 8], 0.0));
    suite.add("Moments", "far from 0", Layout::Packed, |b| moments(b, [2, 40, 50, 3], 4.0));
    suite.add_for_each_extent("BiasBackward", "", |b, extent, _| {
        b.pass = Pass::Backward;
        let (output_gradient, biases) = (b.input(extent), b.param(extent[3], -1.0..1.0));
        b.push(Op::BiasBackward { output_gradient, biases });
    });

    for (i, (setup, layout)) in setups().into_iter().enumerate() {
        // The quick suite gets the first three: leaky, mish and swish.
        let quick = i < 3;
        let case = suite.add("Activate", format!("{setup:?}"), layout, move |b| {
            activate(b, setup);
            b.pass = if i % 2 == 0 { Pass::Forward } else { Pass::Backward };
        });
        (case.quick, case.rerun) = (quick, i % 7 == 0);
        let (learn, shift) = (i % 5 != 4, setup.shift);
        let shift = if shift == AffineKind::Rolling { AffineKind::Batch } else { shift };
        let setup = Setup { shift, ..setup };
        let name = format!("{setup:?}, learn {learn}");
        suite.add("ActivateBackward", name, layout, move |b| backward(b, setup, learn)).quick =
            quick;
    }
    for activation in [
        Activation::Mish,
        Activation::Swish,
        Activation::Logistic,
        Activation::Tanh,
        Activation::GeluErf,
    ] {
        let name = format!("{activation:?} where exponentials overflow");
        suite.add("ActivateBackward", name, Layout::Packed, move |b| extremes(b, activation));
    }
    suite.add("Activate", "whole cache lines", Layout::Packed, |b| {
        let (shift, activation, place) = (AffineKind::Batch, Activation::Swish, Destination::Added);
        activate(b, Setup { extent: [2, 3, 5, 32], shift, activation, place });
    });
    backbones(suite);
    normalize_channels(suite);
}

/// What the blocks of ResNet, MobileNetV3 and Swin use.
fn backbones(suite: &mut Suite) {
    use Activation::{GeluErf, HardSwish, Relu, ResidualRelu};
    for (i, activation) in [ResidualRelu, HardSwish, GeluErf].into_iter().enumerate() {
        for (extent, layout) in [(EXTENTS[0], Layout::Packed), (EXTENTS[1], Layout::Mixed)] {
            let (shift, place) =
                (if i < 2 { AffineKind::Batch } else { AffineKind::Bias }, Destination::Added);
            let setup = Setup { extent, shift, activation, place };
            let case =
                suite.add("Activate", format!("in a backbone, {setup:?}"), layout, move |b| {
                    activate(b, setup)
                });
            case.quick = layout == Layout::Packed;
        }
    }
    for layout in Layout::ALL {
        suite.add("ActivateBackward", "overwriting the output's gradient", layout, |b| {
            b.pass = Pass::Backward;
            let (input, pointwise) = (b.input(EXTENTS[0]), Pointwise::bare(Relu));
            let output_gradient = b.in_place(EXTENTS[0], |rng, _| rng.uniform(-1.0, 1.0));
            let input_gradient = output_gradient.assign();
            let op = ActivateBackward {
                input,
                pointwise,
                output_gradient,
                input_gradient,
                learn: false,
            };
            b.push(Op::ActivateBackward(op));
        });
    }
}

fn setups() -> Vec<(Setup, Layout)> {
    let affine_kinds =
        [AffineKind::Batch, AffineKind::Rolling, AffineKind::Bias, AffineKind::Identity];
    let destinations = [Destination::Apart, Destination::Overwriting, Destination::Added];
    let mut setups = Vec::new();
    let mut push = |extent, shift, activation, layout| {
        let place = destinations[setups.len() % 3];
        setups.push((Setup { extent, shift, activation, place }, layout));
    };
    COMMON
        .iter()
        .for_each(|&activation| push(EXTENTS[0], AffineKind::Batch, activation, Layout::Packed));
    for (i, extent) in EXTENTS.into_iter().enumerate() {
        for (j, shift) in affine_kinds.into_iter().enumerate() {
            push(extent, shift, COMMON[(i + j) % 5], variation(i + j + i / 4).0);
        }
    }
    for (i, activation) in Activation::ALL.into_iter().enumerate() {
        push(EXTENTS[1], AffineKind::Identity, activation, variation(i).0);
        push(EXTENTS[4], affine_kinds[i % 3], activation, Layout::Packed);
    }
    setups
}

fn moments(b: &mut Builder, extent: Extent, offset: f32) {
    let input = b.input_of(extent, |rng, channel| offset + draw_by_channel(rng, channel));
    let statistics = b.statistics(extent[3]);
    b.push(Op::Moments { input, statistics });
    if input.pixels() > 1 {
        b.normalize(input, statistics);
    }
}

/// Draws a value whose mean and spread depend on the channel.
fn draw_by_channel(rng: &mut Rng, channel: usize) -> f32 {
    (channel % 3) as f32 - 1.0 + (1 + channel % 4) as f32 * rng.uniform(-1.0, 1.0)
}

/// An input wide enough to reach every piece of every activation, and the `Pointwise` to apply.
fn operand(b: &mut Builder, setup: Setup) -> (View, Pointwise) {
    let Setup { extent, shift, activation, place } = setup;
    let draw = |rng: &mut Rng, channel| 2.0 * draw_by_channel(rng, channel);
    let input = if place == Destination::Overwriting {
        b.in_place(extent, draw)
    } else {
        b.input_of(extent, draw)
    };
    let affine = match shift {
        AffineKind::Identity => Affine::Identity,
        AffineKind::Bias => Affine::Bias(b.param(extent[3], -1.0..1.0)),
        AffineKind::Rolling => Affine::Rolling(b.batch_norm(extent[3])),
        AffineKind::Batch => {
            let statistics @ Statistics { norm, moments, .. } = b.statistics(extent[3]);
            b.push(Op::Moments { input, statistics });
            Affine::Batch { norm, moments }
        }
    };
    (input, Pointwise { affine, activation })
}

fn activate(b: &mut Builder, setup: Setup) {
    let (input, pointwise) = operand(b, setup);
    let output =
        if setup.place == Destination::Overwriting { input } else { b.output(setup.extent) };
    let residual = (setup.place == Destination::Added).then(|| b.input(setup.extent));
    b.push(Op::Activate { input, pointwise, residual, output });
}

fn backward(b: &mut Builder, setup: Setup, learn: bool) {
    let (input, pointwise) = operand(b, setup);
    b.pass = Pass::Backward;
    let output_gradient = b.input(setup.extent);
    let input_gradient = match setup.place {
        Destination::Overwriting => input.assign(),
        place => b.target(setup.extent, place == Destination::Added),
    };
    let op = ActivateBackward { input, pointwise, output_gradient, input_gradient, learn };
    b.push(Op::ActivateBackward(op));
}

fn extremes(b: &mut Builder, activation: Activation) {
    let (extent, pointwise) = (EXTENTS[4], Pointwise::bare(activation));
    let input = b.input_of(extent, |rng, _| rng.uniform(-200.0, 200.0));
    let (output, output_gradient) = (b.output(extent), b.input(extent));
    b.push(Op::Activate { input, pointwise, residual: None, output });
    b.pass = Pass::Backward;
    let input_gradient = b.target(extent, true);
    let op = ActivateBackward { input, pointwise, output_gradient, input_gradient, learn: false };
    b.push(Op::ActivateBackward(op));
}

fn normalize_channels(suite: &mut Suite) {
    let kinds = [ChannelNorm::Softmax, ChannelNorm::Relu, ChannelNorm::ShiftedSoftmax];
    for i in 0..9 {
        let (kind, extent, (layout, accumulate)) = (kinds[i % 3], EXTENTS[i % 7], variation(i));
        suite.add("NormalizeChannels", format!("{kind:?}, {extent:?}"), layout, move |b| {
            let (input, output) = (b.input_of(extent, draw_by_channel), b.output(extent));
            b.push(Op::NormalizeChannels { kind, input, output });
        });
        let name = format!("{kind:?}, {extent:?}, {}", mode(accumulate));
        suite.add("NormalizeChannelsBackward", name, layout, move |b| {
            b.pass = Pass::Backward;
            let output = b.input_of(extent, |rng, _| rng.unit());
            let (output_gradient, input_gradient) = (b.input(extent), b.target(extent, accumulate));
            b.push(Op::NormalizeChannelsBackward { kind, output, output_gradient, input_gradient });
        });
    }
    for kind in [ChannelNorm::Softmax, ChannelNorm::ShiftedSoftmax] {
        let name = format!("{kind:?} where exponentials overflow");
        suite.add("NormalizeChannels", name, Layout::Packed, move |b| {
            let extent = EXTENTS[3];
            let input =
                b.input_of(extent, |rng, _| rng.unit() + 100.0 * f32::from(rng.below(6) == 0));
            let output = b.output(extent);
            b.push(Op::NormalizeChannels { kind, input, output });
        });
    }
}
