//! Encodes batch norm, biases and activations, and the sums over pixels that they need.

use super::{Encoder, Grid, Launch, Occupancy, THREADS, Traversal, abi};
use crate::ops::{
    ActivateBackward, Affine, ChannelNorm, Param, Pointwise, Statistics, Target, View,
};
use std::ffi::CStr;

// Grids get only as many blocks as the GPU runs at once, since starting and ending one is costly.
const MOMENTS: Occupancy = Occupancy { blocks: 4, depth: 4 };
const ACTIVATE: Occupancy = Occupancy { blocks: 4, depth: 2 };
const BACKWARD: Occupancy = Occupancy { blocks: 3, depth: 2 };

impl Encoder<'_> {
    pub(super) fn moments(&mut self, input: &View, statistics: &Statistics) {
        let traversal = Traversal::new(input, false, &[], MOMENTS, self.device.multiprocessors);
        let (tensor, partials) =
            (self.tensor(input), self.partials(traversal.grid, input.channels));
        self.launch(Launch::over(c"sum_moments", traversal).early().with(tensor).with(partials));
        self.finish_moments(partials, tensor, statistics);
    }

    pub(super) fn finish_moments(
        &mut self,
        partials: abi::Partials,
        tensor: abi::Tensor,
        statistics: &Statistics,
    ) {
        let means = self.gradient(statistics.norm.rolling_means);
        let variances = self.gradient(statistics.norm.rolling_variances);
        self.launch(
            Self::reduction(c"finish_moments", partials)
                .with(tensor)
                .with(self.tensor(&statistics.moments))
                .with(means)
                .with(variances)
                .with([statistics.share, statistics.norm.epsilon])
                .with(self.layout.scalars),
        );
    }

    pub(super) fn activate(
        &mut self,
        input: &View,
        pointwise: &Pointwise,
        residual: Option<View>,
        output: &View,
    ) {
        let inputs: Vec<_> = residual.into_iter().chain([*input]).collect();
        self.launch(
            Launch::over(c"activate", self.traversal(output, &inputs, ACTIVATE))
                .early()
                .with(self.tensor(input))
                .with(self.pointwise(pointwise))
                .with(self.optional_tensor(residual))
                .with(self.tensor(output)),
        );
    }

    pub(super) fn activate_backward(&mut self, op: &ActivateBackward) {
        let (input, out_grad) = (&op.input, &op.output_gradient);
        let (learned, corrections) = match op.pointwise.affine {
            Affine::Identity | Affine::Rolling(_) => ([None; 2], None),
            Affine::Bias(biases) => ([Some(biases), None], None),
            Affine::Batch { norm, .. } => {
                let corrections = self.workspace.take(input.channels * size_of::<[f32; 2]>());
                ([Some(norm.biases), Some(norm.scales)], Some(corrections))
            }
        };
        let learned = learned.map(|param| param.filter(|_| op.learn));
        if corrections.is_some() || learned[0].is_some() {
            self.channel_gradients(input, &op.pointwise, out_grad, learned, corrections);
        }
        let traversal = self.traversal(&op.input_gradient.view, &[*input, *out_grad], BACKWARD);
        self.launch(
            Launch::over(c"activate_backward", traversal)
                .early()
                .with(self.tensor(input))
                .with(self.pointwise(&op.pointwise))
                .with(self.tensor(out_grad))
                .with(corrections.unwrap_or(0))
                .with(self.target(&op.input_gradient)),
        );
    }

    pub(super) fn bias_backward(&mut self, out_grad: &View, biases: Param) {
        self.channel_gradients(
            out_grad,
            &Pointwise::IDENTITY,
            out_grad,
            [Some(biases), None],
            None,
        );
    }

    /// Sums each channel's gradients into the `learned` biases and scales. `corrections` receives
    /// each channel's slope and intercept of the gradient that flows through the batch statistics.
    fn channel_gradients(
        &mut self,
        input: &View,
        pointwise: &Pointwise,
        out_grad: &View,
        learned: [Option<Param>; 2],
        corrections: Option<abi::Address>,
    ) {
        let partials = self.sum_gradients(input, pointwise, out_grad);
        let [biases, scales] = learned.map(|param| param.map_or(0, |param| self.gradient(param)));
        self.launch(
            Self::reduction(c"finish_gradients", partials)
                .with(self.pointwise(pointwise))
                .with(input.pixels() as u32)
                .with(biases)
                .with(scales)
                .with(corrections.unwrap_or(0))
                .with(self.loss_scale),
        );
    }

    /// Launches the per-channel sums of g and g * x, with g the gradient at the activation's input.
    pub(super) fn sum_gradients(
        &mut self,
        input: &View,
        pointwise: &Pointwise,
        out_grad: &View,
    ) -> abi::Partials {
        let traversal =
            Traversal::new(input, false, &[*out_grad], BACKWARD, self.device.multiprocessors);
        let partials = self.partials(traversal.grid, input.channels);
        self.launch(
            Launch::over(c"sum_gradients", traversal)
                .early()
                .with(self.tensor(input))
                .with(self.pointwise(pointwise))
                .with(self.tensor(out_grad))
                .with(partials),
        );
        partials
    }

    pub(super) fn partials(&mut self, grid: Grid, channels: usize) -> abi::Partials {
        let rows = grid.blocks[1];
        let sums = self.workspace.take(rows as usize * channels * size_of::<[f32; 2]>());
        abi::Partials { sums, rows, channels: channels as u32 }
    }

    /// Starts the launch of a kernel that adds up `partials`, the thread blocks' partial sums.
    pub(super) fn reduction(kernel: &'static CStr, partials: abi::Partials) -> Launch {
        // Four channels' sums fill one 32-byte sector of the cache.
        const COLUMNS: usize = 4;
        let blocks = (partials.channels as usize).div_ceil(COLUMNS);
        let rows = (partials.rows as usize).min(THREADS / COLUMNS);
        Launch::new(kernel, Grid::new([blocks, 1, 1], [COLUMNS, rows])).early().with(partials)
    }

    pub(super) fn pointwise(&self, pointwise: &Pointwise) -> abi::Pointwise {
        let [biases, scales, means, inv_stds] = match pointwise.affine {
            Affine::Identity => [0; 4],
            Affine::Bias(biases) => [self.parameter(biases), 0, 0, 0],
            Affine::Rolling(norm) => {
                [norm.biases, norm.scales, norm.rolling_means, norm.rolling_variances]
                    .map(|param| self.parameter(param))
            }
            Affine::Batch { norm, moments } => {
                let means = self.tensor(&moments).data;
                let inv_stds = means + (moments.stride * size_of::<f32>()) as abi::Address;
                [self.parameter(norm.biases), self.parameter(norm.scales), means, inv_stds]
            }
        };
        let (rolling, epsilon) = match pointwise.affine {
            Affine::Rolling(norm) => (1, norm.epsilon),
            _ => (0, 0.0),
        };
        let activation = pointwise.activation as u32;
        abi::Pointwise {
            biases,
            scales,
            means,
            inv_stds,
            rolling,
            activation,
            epsilon,
            padding: 0.0,
        }
    }

    pub(super) fn normalize(&mut self, kind: ChannelNorm, input: &View, output: &View) {
        let launch = Launch::new(c"normalize_channels", self.grid_1d(input.pixels()));
        self.launch(launch.with(kind as u32).with(self.tensor(input)).with(self.tensor(output)));
    }

    pub(super) fn normalize_backward(
        &mut self,
        kind: ChannelNorm,
        output: &View,
        out_grad: &View,
        input_gradient: &Target,
    ) {
        self.launch(
            Launch::over(c"normalize_channels_backward", self.scalar_traversal(output))
                .with(kind as u32)
                .with(self.tensor(output))
                .with(self.tensor(out_grad))
                .with(self.target(input_gradient)),
        );
    }
}
