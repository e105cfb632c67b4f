//! Encodes self-attention and its gradient.

use super::{Encoder, Grid, Launch, SIDE, THREADS, abi};
use crate::ops::{Attention, Target, View};

impl Encoder<'_> {
    pub(super) fn attention(&mut self, attention: Attention, input: &View, output: &View) {
        let argument = self.softmaxes(attention, input, None);
        let launch = Launch::new(c"attention_forward", grid(&argument, attention.value_width));
        self.launch(launch.with(argument).with(self.tensor(output)));
    }

    pub(super) fn attention_backward(
        &mut self,
        attention: Attention,
        input: &View,
        output_gradient: &View,
        target: &Target,
    ) {
        let argument = self.softmaxes(attention, input, Some(*output_gradient));
        for (kernel, channels) in [
            (c"attention_backward_queries", attention.key_width),
            (c"attention_backward_keys", attention.key_width),
            (c"attention_backward_values", attention.value_width),
        ] {
            let launch = Launch::new(kernel, grid(&argument, channels));
            self.launch(launch.with(argument).with(self.target(target)));
        }
    }

    /// Launches the kernel that sums each query's softmax, and returns the others' argument.
    fn softmaxes(
        &mut self,
        attention: Attention,
        input: &View,
        output_gradient: Option<View>,
    ) -> abi::Attention {
        let queries = input.pixels() * attention.heads;
        let argument = abi::Attention {
            input: self.tensor(input),
            output_gradient: self.optional_tensor(output_gradient),
            softmaxes: self.workspace.take(queries * size_of::<[f32; 3]>()),
            heads: attention.heads as u32,
            key_width: attention.key_width as u32,
            value_width: attention.value_width as u32,
            scale: attention.scale() as f32,
        };
        self.launch(Launch::new(c"attention_softmaxes", grid(&argument, 1)).with(argument));
        argument
    }
}

/// A block for each tile of tokens and of `channels`, in each head of each image.
fn grid(&abi::Attention { input, heads, .. }: &abi::Attention, channels: usize) -> Grid {
    let (tokens, heads) = ((input.height * input.width) as usize, (input.images * heads) as usize);
    Grid::new([tokens.div_ceil(SIDE), channels.div_ceil(SIDE), heads], [THREADS, 1])
}
