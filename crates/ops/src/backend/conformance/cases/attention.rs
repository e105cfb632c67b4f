//! Conformance cases for self-attention and its gradient.

use super::{Builder, Layout, Suite, mode, variation};
use crate::rng::Rng;
use crate::{Attention, Op, Pass};

/// `[images, height, width]` and `[heads, key width, value width]`, around the edges of every
/// backend's vectors and tiles.
const SHAPES: [([usize; 3], [usize; 3]); 7] = [
    ([2, 3, 5], [2, 4, 8]),
    ([1, 1, 1], [1, 8, 16]),
    ([1, 7, 10], [2, 32, 64]),
    ([3, 3, 11], [3, 3, 7]),
    ([1, 8, 8], [1, 1, 2]),
    ([1, 5, 4], [1, 67, 70]),
    ([2, 12, 11], [1, 12, 24]),
];

type Draw = fn(&mut Rng, usize) -> f32;

pub(super) fn add(suite: &mut Suite) {
    for (i, shape) in SHAPES.into_iter().enumerate() {
        add_both_passes(suite, "", shape, variation(i), |rng, _| rng.uniform(-2.0, 2.0));
    }
    // Scores near 100, whose exponentials overflow. They are exact, so no rounding is magnified.
    let large: Draw = |rng, channel| match channel {
        0 | 4 => 14.0,
        _ => rng.below(5) as f32 - 2.0,
    };
    add_both_passes(suite, "large scores, ", ([1, 6, 7], [1, 4, 8]), (Layout::Packed, true), large);

    // More of what suits tensor cores.
    let draw: Draw = |rng, _| rng.uniform(-2.0, 2.0);
    add_both_passes(suite, "", ([2, 11, 13], [2, 24, 40]), (Layout::Aligned, true), draw);
    add_both_passes(suite, "", ([1, 8, 16], [1, 8, 8]), (Layout::Packed, false), draw);
    let far_below: Draw = |rng, channel| match channel {
        0 => 32.0,
        16 => -16.0,
        _ => rng.below(3) as f32 - 1.0,
    };
    let shape = ([1, 5, 13], [1, 16, 8]);
    add_both_passes(suite, "scores far below 0, ", shape, (Layout::Packed, false), far_below);
}

fn add_both_passes(
    suite: &mut Suite,
    prefix: &str,
    ([images, height, width], [heads, key_width, value_width]): ([usize; 3], [usize; 3]),
    (layout, accumulate): (Layout, bool),
    draw: Draw,
) {
    let attention = Attention { heads, key_width, value_width };
    let [from, to] = [attention.input_channels(), attention.output_channels()]
        .map(|channels| [images, height, width, channels]);
    let name = format!("{prefix}{from:?}, {attention:?}");
    // The quick suite also gets the widths of YOLO11's heads, for which a GPU has other kernels.
    let quick = [key_width, value_width] == [32, 64];
    let forward = suite.add("Attention", &name, layout, move |b: &mut Builder| {
        let (input, output) = (b.input_of(from, draw), b.output(to));
        b.push(Op::Attention { attention, input, output });
    });
    forward.quick |= quick;
    let name = format!("{name}, {}", mode(accumulate));
    let backward = suite.add("AttentionBackward", name, layout, move |b| {
        b.pass = Pass::Backward;
        let (input, output_gradient) = (b.input_of(from, draw), b.input(to));
        let input_gradient = b.target(from, accumulate);
        b.push(Op::AttentionBackward { attention, input, output_gradient, input_gradient });
    });
    backward.quick |= quick;
}
