//! Conformance cases for layer norm and its gradient.

use super::{Builder, Extent, Layout, Suite};
use crate::{LayerNorm, Op, Pass, View};

pub(super) fn add(suite: &mut Suite) {
    suite.add_for_each_extent("LayerNorm", "", |b, extent, _| forward(b, extent, 0.0));
    suite.add_for_each_extent("LayerNormBackward", "", |b, extent, accumulate| {
        backward(b, extent, accumulate, extent[3] != 8);
    });
    // Enough pixels for several tasks, and enough channels for several rounds of a GPU's threads.
    for extent in [[2, 13, 11, 96], [1, 3, 7, 776]] {
        let name = format!("{extent:?}");
        suite.add("LayerNorm", &name, Layout::Packed, move |b| forward(b, extent, 0.0));
        suite.add("LayerNormBackward", name, Layout::Packed, move |b| {
            backward(b, extent, true, true)
        });
    }
    suite.add("LayerNorm", "far from 0", Layout::Packed, |b| forward(b, [1, 4, 5, 40], 30.0));
}

pub fn norm(b: &mut Builder, channels: usize) -> LayerNorm {
    // The epsilon is large enough that a backend with a hard-coded one fails.
    LayerNorm {
        biases: b.param(channels, -1.0..1.0),
        scales: b.param(channels, 0.5..2.0),
        epsilon: 0.01,
    }
}

fn operands(b: &mut Builder, extent: Extent, offset: f32) -> (View, LayerNorm) {
    (b.input_of(extent, |rng, _| offset + rng.uniform(-1.0, 2.0)), norm(b, extent[3]))
}

fn forward(b: &mut Builder, extent: Extent, offset: f32) {
    let ((input, norm), output) = (operands(b, extent, offset), b.output(extent));
    b.push(Op::LayerNorm { norm, input, output });
}

fn backward(b: &mut Builder, extent: Extent, accumulate: bool, learn: bool) {
    b.pass = Pass::Backward;
    let (input, norm) = operands(b, extent, 0.0);
    let (output_gradient, input_gradient) = (b.input(extent), b.target(extent, accumulate));
    b.push(Op::LayerNormBackward { norm, input, output_gradient, input_gradient, learn });
}
