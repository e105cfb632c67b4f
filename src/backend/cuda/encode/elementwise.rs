//! Encodes the ops that move, pool, multiply or drop elements.

use super::{Encoder, Launch, Occupancy, Traversal, abi};
use crate::backend::Store;
use crate::ops::{Axis, Blend, Dropout, Pointwise, Reorder, Target, View, Window};
use std::ffi::CStr;

impl Encoder<'_> {
    /// Launches `kernel(traversal, options..., inputs..., output)` over the output's elements.
    pub(super) fn map(
        &mut self,
        kernel: &'static CStr,
        options: impl FnOnce(Launch) -> Launch,
        inputs: &[View],
        output: &Target,
    ) {
        let launch =
            options(Launch::over(kernel, self.traversal(&output.view, inputs, Occupancy::DEFAULT)));
        let launch = inputs.iter().fold(launch, |launch, input| launch.with(self.tensor(input)));
        self.launch(launch.with(self.target(output)));
    }

    pub(super) fn load_pixels(&mut self, output: &View) {
        self.encoded.reads.images = true;
        let pixels = self.layout.inputs.images;
        self.map(c"load_pixels", |launch| launch.with(pixels), &[], &output.assign());
    }

    pub(super) fn load_planes(&mut self, offset: usize, output: &View) {
        self.encoded.reads.images = true;
        let planes = self.layout.inputs.images + (offset * size_of::<f32>()) as abi::Address;
        let grid = self.grid_1d(output.pixels() * output.channels);
        self.launch(Launch::new(c"load_planes", grid).with(planes).with(self.tensor(output)));
    }

    pub(super) fn export(&mut self, input: &View, offset: usize) {
        let planes = self.layout.float(Store::Outputs, offset);
        let grid = self.grid_1d(input.pixels() * input.channels);
        self.launch(Launch::new(c"export_planes", grid).with(self.tensor(input)).with(planes));
    }

    pub(super) fn copy(&mut self, input: &View, output: &Target) {
        let traversal =
            self.traversal(&output.view, &[*input], Occupancy { depth: 2, ..Occupancy::DEFAULT });
        let launch = Launch::over(c"copy", traversal).early();
        self.launch(launch.with(self.tensor(input)).with(self.target(output)));
    }

    pub(super) fn max_pool(
        &mut self,
        window: Window,
        input: &View,
        output: &View,
        argmax: Option<View>,
    ) {
        let others: Vec<_> = argmax.into_iter().chain([*input]).collect();
        let traversal = self.traversal(output, &others, Occupancy::DEFAULT);
        let launch = match pools_quads(window, input, output, &traversal) {
            true => Launch::over(c"max_pool_quads", traversal).early(),
            false => Launch::over(c"max_pool", traversal).with(abi::Window::from(window)),
        };
        let launch = launch.with(self.tensor(input)).with(self.tensor(output));
        self.launch(launch.with(self.optional_tensor(argmax)));
    }

    pub(super) fn max_pool_backward(
        &mut self,
        window: Window,
        inputs @ [argmax, out_grad]: [View; 2],
        input_gradient: &Target,
    ) {
        let (width, height) = (out_grad.width, out_grad.height);
        let quads = View { width, height, ..input_gradient.view };
        let traversal = self.traversal(&quads, &inputs, Occupancy::DEFAULT);
        if !pools_quads(window, &input_gradient.view, &out_grad, &traversal) {
            let window = abi::Window::from(window);
            return self.map(c"max_pool_backward", |l| l.with(window), &inputs, input_gradient);
        }
        let launch = Launch::over(c"max_pool_quads_backward", traversal).early();
        let launch = launch.with(self.tensor(&argmax)).with(self.tensor(&out_grad));
        self.launch(launch.with(self.target(input_gradient)));
    }

    pub(super) fn reorder(&mut self, reorder: Reorder, input: &View, output: &Target) {
        let options = abi::Reorder {
            stride: reorder.stride as u32,
            scrambled: reorder.scrambled.into(),
            inverse: reorder.inverse.into(),
        };
        let (from, to) = (self.tensor(input), self.target(output));
        // `deep` is the tensor with more channels, and `wide` the one with more pixels.
        let (covered, deep, wide) =
            if reorder.inverse { (input, from, to) } else { (&output.view, to, from) };
        let launch = Launch::over(c"reorder", self.scalar_traversal(covered));
        self.launch(launch.with(options).with(deep).with(wide));
    }

    pub(super) fn multiply(&mut self, left: &View, right: &View, output: &Target) {
        self.launch(
            Launch::over(c"multiply", self.scalar_traversal(&output.view))
                .with(self.tensor(left))
                .with(self.tensor(right))
                .with(self.target(output)),
        );
    }

    pub(super) fn weigh(&mut self, blend: &Blend, term: usize, input: &View, output: &Target) {
        let blend = self.blend(blend, term);
        self.map(c"weigh", |launch| launch.with(blend), &[*input], output);
    }

    pub(super) fn weigh_backward(
        &mut self,
        blend: &Blend,
        term: usize,
        input: &View,
        out_grad: &View,
    ) {
        let mut partials = self.sum_gradients(input, &Pointwise::IDENTITY, out_grad);
        let argument = self.blend(blend, term);
        if argument.width == 1 {
            (partials.rows, partials.channels) = (partials.rows * partials.channels, 1);
        }
        let gradients = self.gradient(blend.weights);
        let finish = Self::reduction(c"finish_blend_gradients", partials);
        self.launch(finish.with(argument).with(gradients).with(self.loss_scale));
    }

    fn blend(&self, blend: &Blend, term: usize) -> abi::Blend {
        abi::Blend {
            weights: self.parameter(blend.weights),
            terms: blend.terms as u32,
            term: term as u32,
            width: blend.columns() as u32,
            norm: blend.norm as u32,
        }
    }

    pub(super) fn dropout(&mut self, dropout: &Dropout, input: &View, output: &Target) {
        let &Dropout { salt, probability, block } = dropout;
        let (options, scalars) = (abi::Dropout { salt, probability, block }, self.layout.scalars);
        let (traversal, from) = (self.scalar_traversal(input), self.tensor(input));
        let launch = if block == 0.0 {
            Launch::over(c"dropout", traversal).with(options).with(scalars)
        } else {
            let per_image = self.workspace.take(input.images * size_of::<[f32; 2]>());
            let plan = Launch::new(c"plan_blocks", self.grid_1d(input.images));
            self.launch(plan.with(options).with(scalars).with(from).with(per_image));
            Launch::over(c"drop_blocks", traversal).with(options).with(scalars).with(per_image)
        };
        self.launch(launch.with(from).with(self.target(output)));
    }
}

/// Whether windows of 2 x 2 cover the input exactly, and the traversal takes vectors.
fn pools_quads(window: Window, input: &View, output: &View, traversal: &Traversal) -> bool {
    [window.y, window.x] == [Axis { size: 2, stride: 2, padding: 0, dilation: 1 }; 2]
        && [input.height, input.width] == [2 * output.height, 2 * output.width]
        && traversal.argument.vectorized != 0
}
