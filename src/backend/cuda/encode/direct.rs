//! Encodes the convolutions for which our own kernels are faster than cuDNN: a network's first, and
//! depthwise ones. Both do too little arithmetic for a matrix product to pay.

use super::{Encoder, Grid, Launch, Occupancy, THREADS, Traversal, abi};
use crate::backend::cuda::launch::{OCTET, is_aligned};
use crate::ops::{Axis, Conv, Filter, Pointwise, Target, View};

/// The filters of a block in `kernels/stem.cuh`.
const STEM_FILTERS: usize = 32;
/// The pixels of a thread in `kernels/depthwise.cuh`.
const STRIP: usize = 4;

/// Each method returns whether it has encoded the pass.
impl Encoder<'_> {
    pub(super) fn direct_conv(&mut self, conv: &Conv) -> bool {
        let Conv { filter, input, output, .. } = conv;
        if is_stem(filter, input, output) && conv.residual.is_none() {
            let (grid, argument) = self.stem(filter, input, output);
            let Some(statistics) = &conv.statistics else {
                let launch = Launch::new(c"stem_with_activation", grid).with(argument);
                self.launch(launch.with(self.pointwise(&conv.epilogue)));
                return true;
            };
            let partials = self.partials(grid, output.channels);
            self.launch(Launch::new(c"stem_with_moments", grid).with(argument).with(partials));
            let unpivoted = abi::Tensor { data: 0, ..self.tensor(output) };
            self.finish_moments(partials, unpivoted, statistics);
            return true;
        }
        if !is_depthwise(filter, input, output) {
            return false;
        }
        self.depthwise(filter, false, input, &output.assign());
        if conv.epilogue != Pointwise::IDENTITY || conv.residual.is_some() {
            self.activate(output, &conv.epilogue, conv.residual, output);
        }
        conv.statistics.iter().for_each(|statistics| self.moments(output, statistics));
        true
    }

    pub(super) fn direct_backward_data(
        &mut self,
        filter: &Filter,
        out_grad: &View,
        input_gradient: &Target,
    ) -> bool {
        let is_direct = is_depthwise(filter, &input_gradient.view, out_grad);
        if is_direct {
            self.depthwise(filter, true, out_grad, input_gradient);
        }
        is_direct
    }

    pub(super) fn direct_backward_weights(
        &mut self,
        filter: &Filter,
        input: &View,
        out_grad: &View,
    ) -> bool {
        let launch = if is_stem(filter, input, out_grad) {
            let (grid, argument) = self.stem(filter, input, out_grad);
            Launch::new(c"stem_backward_weights", grid).with(argument)
        } else if is_depthwise(filter, input, out_grad) {
            Launch::over(c"depthwise_backward_weights", self.strips(out_grad, 1))
                .with([filter.window.y, filter.window.x].map(|axis| axis.padding as u32))
                .with(self.tensor(input))
                .with(self.tensor(out_grad))
        } else {
            return false;
        };
        // The weights are summed in pairs, and there is an even number of filters.
        let (rows, weights) = (launch.grid.blocks[1], filter.weights.len);
        let sums = self.side_scratch(rows as usize * weights * size_of::<f32>());
        let partials = abi::Partials { sums, rows, channels: weights as u32 / 2 };
        self.launch(launch.with(partials));
        let finish = Self::reduction(c"finish_weight_gradients", partials);
        let gradients = self.gradient(filter.weights);
        self.launch(finish.with(gradients).with(self.loss_scale));
        true
    }

    fn stem(&self, filter: &Filter, input: &View, output: &View) -> (Grid, abi::Convolution) {
        let (tiles, columns) = (output.channels.div_ceil(STEM_FILTERS), STEM_FILTERS / OCTET);
        let chunks = output.pixels().div_ceil(THREADS).min(2 * self.device.multiprocessors / tiles);
        let argument = abi::Convolution {
            input: self.tensor(input),
            output: self.tensor(output),
            weights: self.parameter(filter.weights),
            window: filter.window.into(),
            ..abi::Convolution::default()
        };
        (Grid::new([tiles, chunks, 1], [columns, THREADS / columns]), argument)
    }

    fn depthwise(&mut self, filter: &Filter, reversed: bool, from: &View, to: &Target) {
        let padding = |axis: Axis| match reversed {
            true => axis.size - 1 - axis.padding,
            false => axis.padding,
        };
        self.launch(
            Launch::over(c"convolve_depthwise", self.strips(&to.view, 2))
                .early()
                .with([filter.window.y, filter.window.x].map(|axis| padding(axis) as u32))
                .with(self.parameter(filter.weights))
                .with(u32::from(reversed))
                .with(self.tensor(from))
                .with(self.target(to)),
        );
    }

    fn strips(&self, view: &View, blocks: usize) -> Traversal {
        let strips = View { width: view.width.div_ceil(STRIP), ..*view };
        self.traversal(&strips, &[], Occupancy { blocks, depth: 1 })
    }
}

fn is_stem(filter: &Filter, input: &View, output: &View) -> bool {
    [filter.window.y.size, filter.window.x.size, filter.groups] == [3, 3, 1]
        && input.element.bytes() == 2
        && input.channels <= 3
        && output.channels.is_multiple_of(OCTET)
        && [input, output].iter().all(|view| view.is_packed() && is_aligned(view, OCTET))
}

fn is_depthwise(filter: &Filter, input: &View, output: &View) -> bool {
    let lanes = 16 / input.element.bytes();
    let is_plain =
        |axis: &Axis| [axis.size, axis.stride, axis.dilation] == [3, 1, 1] && axis.padding < 3;
    [filter.window.y, filter.window.x].iter().all(is_plain)
        && [input.channels, output.channels] == [filter.groups; 2]
        && filter.groups.is_multiple_of(lanes)
        && [input, output].iter().all(|view| view.padding == 0 && is_aligned(view, lanes))
}
