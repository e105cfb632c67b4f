//! Encodes self-attention and its gradient.

use super::{Encoder, Grid, Launch, SIDE, THREADS, abi};
use crate::backend::cuda::launch::{OCTET, is_aligned};
use crate::ops::{Attention, Target, View};

/// The widest keys and values, and the threads of a block, in `kernels/half_attention.cuh`.
const HALF_WIDTHS: [usize; 2] = [32, 64];
const HALF_THREADS: usize = 128;

impl Encoder<'_> {
    pub(super) fn attention(&mut self, attention: Attention, input: &View, output: &View) {
        let argument = self.attention_argument(attention, input, None);
        let launch = if suits_tensor_cores(attention, &[*input, *output]) {
            Launch::new(c"half_attention_forward", grid(&argument, 1, HALF_THREADS))
        } else {
            self.softmaxes(argument);
            Launch::new(c"attention_forward", grid(&argument, attention.value_width, THREADS))
        };
        self.launch(launch.with(argument).with(self.tensor(output)));
    }

    pub(super) fn attention_backward(
        &mut self,
        attention: Attention,
        input: &View,
        output_gradient: &View,
        target: &Target,
    ) {
        let argument = self.attention_argument(attention, input, Some(*output_gradient));
        let launch =
            |kernel, channels, threads| Launch::new(kernel, grid(&argument, channels, threads));
        let launches = if suits_tensor_cores(attention, &[*input, *output_gradient, target.view]) {
            vec![
                launch(c"half_attention_backward_queries", 1, HALF_THREADS),
                launch(c"half_attention_backward_keys", 1, HALF_THREADS),
            ]
        } else {
            self.softmaxes(argument);
            vec![
                launch(c"attention_backward_queries", attention.key_width, THREADS),
                launch(c"attention_backward_keys", attention.key_width, THREADS),
                launch(c"attention_backward_values", attention.value_width, THREADS),
            ]
        };
        for launch in launches {
            self.launch(launch.with(argument).with(self.target(target)));
        }
    }

    fn attention_argument(
        &mut self,
        attention: Attention,
        input: &View,
        output_gradient: Option<View>,
    ) -> abi::Attention {
        let queries = input.pixels() * attention.heads;
        abi::Attention {
            input: self.tensor(input),
            output_gradient: self.optional_tensor(output_gradient),
            softmaxes: self.workspace.take(queries * size_of::<[f32; 3]>()),
            heads: attention.heads as u32,
            key_width: attention.key_width as u32,
            value_width: attention.value_width as u32,
            scale: attention.scale() as f32,
        }
    }

    /// Launches the kernel that sums each query's softmax.
    fn softmaxes(&mut self, argument: abi::Attention) {
        let grid = grid(&argument, 1, THREADS);
        self.launch(Launch::new(c"attention_softmaxes", grid).with(argument));
    }
}

fn suits_tensor_cores(attention: Attention, views: &[View]) -> bool {
    let mut widths = [attention.key_width, attention.value_width].into_iter().zip(HALF_WIDTHS);
    widths.all(|(width, most)| width.is_multiple_of(OCTET) && width <= most)
        && views.iter().all(|view| view.element.bytes() == 2 && is_aligned(view, OCTET))
}

/// A block for each tile of tokens and of `channels`, in each head of each image.
fn grid(argument: &abi::Attention, channels: usize, threads: usize) -> Grid {
    let abi::Attention { input, heads, .. } = *argument;
    let (tokens, heads) = ((input.height * input.width) as usize, (input.images * heads) as usize);
    Grid::new([tokens.div_ceil(SIDE), channels.div_ceil(SIDE), heads], [threads, 1])
}
