//! Encodes attention within windows, and its gradient.

use super::{Encoder, Grid, Launch, SIDE, abi};
use crate::backend::cuda::launch::{OCTET, is_aligned};
use crate::ops::{Target, View, WindowAttention};

/// The widest head in `kernels/window_attention.cuh`.
pub const HEAD_WIDTH: usize = 32;
/// The threads of a block in `kernels/half_window_attention.cuh`.
const HALF_THREADS: usize = 128;
const WARP: usize = 32;
const BLOCKS_PER_MULTIPROCESSOR: usize = 4;

impl Encoder<'_> {
    pub(super) fn window_attention(
        &mut self,
        attention: &WindowAttention,
        input: &View,
        output: &View,
    ) {
        let (is_half, grid) = self.window_grid(attention, &[*input, *output]);
        let kernel =
            if is_half { c"half_window_attention_forward" } else { c"window_attention_forward" };
        let argument = self.window_argument(attention, input);
        self.launch(Launch::new(kernel, grid).with(argument).with(self.tensor(output)));
    }

    pub(super) fn window_attention_backward(
        &mut self,
        attention: &WindowAttention,
        [input, output_gradient]: [&View; 2],
        target: &Target,
        learn: bool,
    ) {
        let (is_half, grid) = self.window_grid(attention, &[*input, *output_gradient, target.view]);
        let kernel =
            if is_half { c"half_window_attention_backward" } else { c"window_attention_backward" };
        let (rows, floats) = (grid.blocks[0], attention.table.len + 2 * attention.channels());
        let argument = abi::WindowAttention {
            output_gradient: self.tensor(output_gradient),
            partials: self.workspace.take(rows as usize * floats * size_of::<f32>()),
            ..self.window_argument(attention, input)
        };
        self.launch(Launch::new(kernel, grid).with(argument).with(self.target(target)));
        if learn {
            let [table, biases] =
                [attention.table, attention.biases].map(|param| self.gradient(param));
            let finish =
                Launch::new(c"finish_window_gradients", self.grid_1d(floats)).with(argument);
            self.launch(finish.with(rows).with(table).with(biases).with(self.loss_scale));
        }
    }

    /// Whether the op suits tensor cores, and its grid. The first view is the input.
    fn window_grid(&self, attention: &WindowAttention, views: &[View]) -> (bool, Grid) {
        let is_half = attention.tokens() <= SIDE
            && attention.head_width.is_multiple_of(OCTET)
            && views.iter().all(|view| view.element.bytes() == 2 && is_aligned(view, OCTET));
        let threads =
            if is_half { HALF_THREADS } else { attention.tokens().next_multiple_of(WARP) };
        let most = self.device.multiprocessors * BLOCKS_PER_MULTIPROCESSOR / attention.heads;
        let parts = attention.windows(&views[0]).min(most);
        (is_half, Grid::new([parts, attention.heads, 1], [threads, 1]))
    }

    fn window_argument(&self, attention: &WindowAttention, input: &View) -> abi::WindowAttention {
        abi::WindowAttention {
            input: self.tensor(input),
            table: self.parameter(attention.table),
            biases: self.parameter(attention.biases),
            heads: attention.heads as u32,
            head_width: attention.head_width as u32,
            size: attention.size as u32,
            shift_y: attention.shift[0] as u32,
            shift_x: attention.shift[1] as u32,
            rolls_first: attention.rolls_first.into(),
            windows: attention.windows(input) as u32,
            scale: attention.scale() as f32,
            ..abi::WindowAttention::default()
        }
    }
}
