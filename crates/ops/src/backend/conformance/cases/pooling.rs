//! Conformance cases for max and average pooling, with Darknet's asymmetric padding.

use super::{Builder, Extent, Layout, Suite, mode, variation};
use crate::{Axis, Op, Pass, Window};

#[derive(Clone, Copy, Debug)]
pub struct Pool {
    pub input: Extent,
    /// `[y, x]`
    size: [usize; 2],
    stride: [usize; 2],
    /// The total of both sides' padding.
    padding: usize,
}

pub const fn pool(input: Extent, size: usize, stride: usize) -> Pool {
    Pool { input, size: [size; 2], stride: [stride; 2], padding: size - 1 }
}

impl Pool {
    pub fn window(&self) -> Window {
        let [y, x] = [0, 1].map(|i| Axis {
            size: self.size[i],
            stride: self.stride[i],
            padding: self.padding / 2,
            dilation: 1,
        });
        Window { y, x }
    }

    pub fn output(&self) -> Extent {
        let cells =
            |i: usize| (self.input[1 + i] + self.padding - self.size[i]) / self.stride[i] + 1;
        [self.input[0], cells(0), cells(1), self.input[3]]
    }
}

const POOLS: &[Pool] = &[
    pool([2, 6, 8, 24], 2, 2),
    pool([2, 7, 5, 17], 2, 2),
    pool([1, 5, 6, 8], 2, 1),
    pool([1, 9, 7, 3], 3, 2),
    pool([1, 7, 8, 16], 5, 1),
    pool([1, 6, 10, 8], 9, 1),
    pool([1, 7, 7, 3], 13, 1),
    pool([1, 4, 4, 255], 2, 2),
    pool([3, 8, 7, 1], 3, 1),
    pool([2, 4, 6, 64], 2, 2),
    // The window has more than 256 cells, so its argmax does not fit a byte.
    Pool { padding: 0, ..pool([1, 18, 19, 8], 17, 1) },
    // Cells that no window reads, and windows that read no cell.
    Pool { padding: 0, ..pool([1, 9, 10, 8], 2, 3) },
    Pool { padding: 6, ..pool([1, 3, 4, 8], 2, 2) },
    Pool { stride: [1, 2], ..pool([1, 5, 7, 8], 3, 1) },
    // ResNet's.
    pool([2, 8, 6, 24], 3, 2),
    // Global pooling.
    Pool { input: [3, 23, 20, 40], size: [23, 20], stride: [1, 1], padding: 0 },
    Pool { input: [2, 5, 7, 17], size: [5, 7], stride: [1, 1], padding: 0 },
    Pool { input: [2, 21, 19, 8], size: [21, 19], stride: [1, 1], padding: 0 },
];

pub(super) fn add(suite: &mut Suite) {
    for (i, &pool) in POOLS.iter().enumerate() {
        let (window, (layout, accumulate)) = (pool.window(), variation(i));
        suite.add("MaxPool", format!("{pool:?}"), layout, move |b| {
            // All below 0, so that padding would win if it counted.
            let input = b.input_of(pool.input, |rng, _| rng.uniform(-2.0, -1.0));
            let output = b.output(pool.output());
            b.push(Op::MaxPool { window, input, output, argmax: None });
        });
        suite.add("AveragePool", format!("{pool:?}"), layout, move |b| {
            let (input, output) = (b.input(pool.input), b.output(pool.output()));
            b.push(Op::AveragePool { window, input, output });
        });

        for (layout, accumulate) in [(layout, accumulate), (Layout::Packed, !accumulate)] {
            let name = format!("{pool:?}, {}", mode(accumulate));
            suite.add("MaxPoolBackward", name, layout, move |b| max_backward(b, &pool, accumulate));
        }
        let name = format!("{pool:?}, {}", mode(accumulate));
        suite.add("AveragePoolBackward", name, layout, move |b| {
            b.pass = Pass::Backward;
            let output_gradient = b.input(pool.output());
            let input_gradient = b.target(pool.input, accumulate);
            b.push(Op::AveragePoolBackward { window, output_gradient, input_gradient });
        });
    }
    suite.add("MaxPool", "from one slice of a buffer into another", Layout::Packed, |b| {
        let both = b.in_place([1, 6, 7, 16], |rng, _| rng.uniform(-1.0, 1.0));
        let (input, output) = (both.slice(8, 8), both.slice(0, 8));
        let window = pool([1, 6, 7, 8], 5, 1).window();
        b.push(Op::MaxPool { window, input, output, argmax: None });
    });
}

fn max_backward(b: &mut Builder, pool: &Pool, accumulate: bool) {
    // Every other channel has so few distinct values that most windows have a tie.
    let input = b.input_of(pool.input, |rng, channel| match channel % 2 {
        0 => rng.uniform(-1.0, 1.0),
        _ => rng.below(3) as f32,
    });
    let (window, output) = (pool.window(), b.output(pool.output()));
    let argmax = b.data.program.argmax(&output, b.constraints);
    b.push(Op::MaxPool { window, input, output, argmax: Some(argmax) });
    b.pass = Pass::Backward;
    let (output_gradient, input_gradient) =
        (b.input(pool.output()), b.target(pool.input, accumulate));
    b.push(Op::MaxPoolBackward { window, argmax, output_gradient, input_gradient });
}
