//! Conformance cases for attention within windows, and its gradient.

use super::{Builder, Extent, Layout, Suite, mode};
use crate::rng::Rng;
use crate::{Op, Pass, WindowAttention};

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    /// `[images, height, width]`
    pub map: [usize; 3],
    /// Their number and their width.
    pub heads: [usize; 2],
    pub size: usize,
    pub shift: [usize; 2],
    pub rolls_first: bool,
}

impl Setup {
    /// The extents of the input and the output.
    pub fn extents(&self) -> [Extent; 2] {
        let ([images, height, width], [heads, head_width]) = (self.map, self.heads);
        [3, 1].map(|parts| [images, height, width, parts * heads * head_width])
    }

    pub fn attention(&self, b: &mut Builder) -> WindowAttention {
        let Self { heads: [heads, head_width], size, shift, rolls_first, .. } = *self;
        let table = b.param(WindowAttention::table_rows(size) * heads, -2.0..2.0);
        let biases = b.param(3 * heads * head_width, -1.0..1.0);
        WindowAttention { heads, head_width, size, shift, rolls_first, table, biases }
    }
}

pub const fn windows(map: [usize; 3], heads: [usize; 2], size: usize, shift: usize) -> Setup {
    Setup { map, heads, size, shift: [shift; 2], rolls_first: false }
}

const SETUPS: [(Setup, Layout); 11] = [
    // The quick suite gets Swin's usual window, and one for which a GPU has other kernels.
    (windows([1, 8, 9], [2, 32], 7, 3), Layout::Packed),
    (Setup { rolls_first: true, ..windows([1, 10, 5], [1, 8], 9, 4) }, Layout::Packed),
    (Setup { rolls_first: true, ..windows([2, 9, 10], [1, 32], 7, 3) }, Layout::Aligned),
    (windows([1, 7, 14], [2, 16], 7, 0), Layout::Packed),
    (Setup { shift: [0, 4], ..windows([1, 8, 16], [1, 24], 8, 0) }, Layout::Mixed),
    (windows([3, 5, 4], [3, 5], 3, 1), Layout::Unaligned),
    // A map that is smaller than the shift, and windows of one token.
    (Setup { rolls_first: true, ..windows([2, 2, 1], [2, 8], 7, 3) }, Layout::Packed),
    (windows([1, 2, 3], [1, 8], 1, 0), Layout::Packed),
    (windows([1, 13, 6], [1, 32], 12, 6), Layout::Aligned),
    (windows([1, 15, 16], [1, 3], WindowAttention::MAX_SIZE, 8), Layout::Packed),
    // More windows than a backend has tasks or blocks for a head.
    (windows([3, 9, 7], [20, 8], 2, 1), Layout::Packed),
];

type Draw = fn(&mut Rng, usize) -> f32;

pub(super) fn add(suite: &mut Suite) {
    for (i, (setup, layout)) in SETUPS.into_iter().enumerate() {
        add_both_passes(suite, i, setup, layout, |rng, _| rng.uniform(-1.5, 1.5));
    }
    // Logits near 100, whose exponentials overflow. Real keys then outweigh the mask.
    let large: Draw = |rng, channel| match channel {
        0 | 16 => 20.0,
        _ => rng.below(3) as f32 - 1.0,
    };
    add_both_passes(suite, SETUPS.len(), windows([1, 7, 7], [1, 16], 4, 2), Layout::Packed, large);
}

fn add_both_passes(suite: &mut Suite, i: usize, setup: Setup, layout: Layout, draw: Draw) {
    let ([from, to], accumulate, learn) = (setup.extents(), i % 3 == 2, i != 3);
    let forward = suite.add("WindowAttention", format!("{setup:?}"), layout, move |b| {
        let (attention, input, output) = (setup.attention(b), b.input_of(from, draw), b.output(to));
        b.push(Op::WindowAttention { attention, input, output });
    });
    forward.quick = i < 2;
    let name = format!("{setup:?}, {}, learn {learn}", mode(accumulate));
    let backward = suite.add("WindowAttentionBackward", name, layout, move |b| {
        b.pass = Pass::Backward;
        let (attention, input) = (setup.attention(b), b.input_of(from, draw));
        let (output_gradient, input_gradient) = (b.input(to), b.target(from, accumulate));
        b.push(Op::WindowAttentionBackward {
            attention,
            input,
            output_gradient,
            input_gradient,
            learn,
        });
    });
    backward.quick = i < 2;
}
