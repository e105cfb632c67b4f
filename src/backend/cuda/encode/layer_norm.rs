//! Encodes layer norm and its gradient.

use super::{Encoder, Grid, Launch, Occupancy, THREADS, Traversal, abi};
use crate::backend::cuda::launch::is_aligned;
use crate::ops::{LayerNorm, Target, View};
use std::ffi::CStr;

/// With fewer loads in each thread, adding up the threads' sums would take longer than the loads.
const LOADS_PER_THREAD: usize = 3;
const MOST_THREADS_PER_PIXEL: usize = 32;
const SUMS: Occupancy = Occupancy { blocks: 3, depth: 2 };

impl Encoder<'_> {
    pub(super) fn layer_norm(&mut self, norm: &LayerNorm, input: &View, output: &View) {
        let launch = self.by_pixel(c"layer_norm_forward", norm, input, &[*output]);
        self.launch(launch.with(self.tensor(output)));
    }

    pub(super) fn layer_norm_backward(
        &mut self,
        norm: &LayerNorm,
        [input, output_gradient]: [&View; 2],
        target: &Target,
        learn: bool,
    ) {
        let moments = self.workspace.take(input.pixels() * size_of::<[f32; 2]>());
        let upstream = self.tensor(output_gradient);
        let launch =
            self.by_pixel(c"layer_norm_backward", norm, input, &[*output_gradient, target.view]);
        self.launch(launch.with(upstream).with(moments).with(self.target(target)));
        if !learn {
            return;
        }
        let traversal =
            Traversal::new(input, false, &[*output_gradient], SUMS, self.device.multiprocessors);
        let partials = self.partials(traversal.grid, input.channels);
        let sum = Launch::over(c"sum_layer_norm_gradients", traversal).with(self.tensor(input));
        self.launch(sum.with(upstream).with(moments).with(partials));
        let [biases, scales] = [norm.biases, norm.scales].map(|param| self.gradient(param));
        let finish = Self::reduction(c"finish_layer_norm_gradients", partials);
        self.launch(finish.with(biases).with(scales).with(self.loss_scale));
    }

    /// Starts the launch of a kernel that gives each pixel a row of threads.
    fn by_pixel(
        &self,
        kernel: &'static CStr,
        norm: &LayerNorm,
        input: &View,
        others: &[View],
    ) -> Launch {
        let lanes = 16 / input.element.bytes();
        let vectorized = input.channels.is_multiple_of(lanes)
            && others.iter().chain([input]).all(|view| is_aligned(view, lanes));
        let loads = if vectorized { input.channels / lanes } else { input.channels };
        let columns =
            loads.div_ceil(LOADS_PER_THREAD).next_power_of_two().min(MOST_THREADS_PER_PIXEL);
        let rows = input.pixels().min(THREADS / columns);
        let argument = abi::LayerNorm {
            biases: self.parameter(norm.biases),
            scales: self.parameter(norm.scales),
            epsilon: norm.epsilon,
            vectorized: vectorized.into(),
        };
        let grid = Grid::new([input.pixels().div_ceil(rows), 1, 1], [columns, rows]);
        Launch::new(kernel, grid).with(argument).with(self.tensor(input))
    }
}
