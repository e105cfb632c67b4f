//! The reference backend's ops that move, multiply or drop single elements.

use super::interpreter::Interpreter;
use super::tensor::{Position, Tensor, extent, positions};
use crate::rng;
use crate::{Blend, BlendNorm, DropPath, Dropout, Reorder, Target, View};

/// Maps a position in a tensor `factor` times larger to the one in `coarse` that covers it.
fn coarser([image, y, x, channel]: Position, factor: usize, coarse: &Tensor) -> Option<Position> {
    let (y, x) = (y / factor, x / factor);
    (y < coarse.extent[1] && x < coarse.extent[2]).then_some([image, y, x, channel])
}

impl Interpreter<'_> {
    pub fn upsample(&mut self, factor: usize, scale: f32, input: &View, target: Target) {
        let input = self.get(input);
        let output = Tensor::from_fn(extent(&target.view), |at| {
            coarser(at, factor, &input).map_or(0.0, |from| f64::from(scale) * input[from])
        });
        self.put(target, output);
    }

    pub fn downsample(&mut self, factor: usize, scale: f32, input: &View, target: Target) {
        let (input, mut output) = (self.get(input), Tensor::zeros(extent(&target.view)));
        for from in positions(input.extent) {
            if let Some(to) = coarser(from, factor, &output) {
                output[to] += f64::from(scale) * input[from];
            }
        }
        self.put(target, output);
    }

    pub fn reorder(&mut self, reorder: Reorder, input: &View, target: Target) {
        let (wide, deep) =
            if reorder.inverse { (&target.view, input) } else { (input, &target.view) };
        let (input, mut output) = (self.get(input), Tensor::zeros(extent(&target.view)));
        for in_deep @ [image, y, x, channel] in positions(extent(deep)) {
            let [y, x, channel] = reorder.wide_position(wide, [y, x, channel]);
            let in_wide = [image, y, x, channel];
            let (from, to) = if reorder.inverse { (in_deep, in_wide) } else { (in_wide, in_deep) };
            output[to] = input[from];
        }
        self.put(target, output);
    }

    pub fn multiply(&mut self, left: &View, right: &View, target: Target) {
        let (left, right) = (self.get(left), self.get(right));
        let mut output = Tensor::zeros(extent(&target.view));
        let extents = [left.extent, right.extent, output.extent];
        let full = std::array::from_fn(|i| extents[0][i].max(extents[1][i]).max(extents[2][i]));
        for at in positions(full) {
            let [in_left, in_right, in_output] = extents
                .map(|extent| std::array::from_fn(|i| if extent[i] == 1 { 0 } else { at[i] }));
            output[in_output] += left[in_left] * right[in_right];
        }
        self.put(target, output);
    }

    pub fn weigh(&mut self, blend: &Blend, term: usize, input: &View, target: Target) {
        let coefficients = self.blend_coefficients(blend, term);
        let weighed = self.get(input).map(|c, x| coefficients[c % coefficients.len()] * x);
        self.put(target, weighed);
    }

    pub fn weigh_backward(&mut self, blend: &Blend, term: usize, input: &View, upstream: &View) {
        let sums =
            self.get(input).zip(&self.get(upstream), |_, x, upstream| x * upstream).channel_sums();
        let coefficients = self.blend_coefficients(blend, term);
        let mut gradient = vec![0.0; blend.weights.len];
        for (channel, sum) in sums.into_iter().enumerate() {
            let column = channel % coefficients.len();
            let a = coefficients[column];
            gradient[term * coefficients.len() + column] += match blend.norm {
                BlendNorm::None => sum,
                BlendNorm::Relu => sum * a,
                BlendNorm::Softmax => sum * a * (1.0 - a),
            };
        }
        self.add_gradient(blend.weights, gradient);
    }

    /// The coefficients of one term of a weighted sum: a single one, or one for each channel.
    fn blend_coefficients(&self, blend: &Blend, term: usize) -> Vec<f64> {
        let weights = self.parameter(blend.weights);
        let columns = weights.len() / blend.terms;
        let coefficient = |column: usize| {
            let raw = weights[term * columns + column];
            let terms = weights[column..].iter().step_by(columns).copied();
            let largest = terms.clone().fold(f64::MIN, f64::max);
            let share = |f: &dyn Fn(f64) -> f64| f(raw) / (0.0001 + terms.map(f).sum::<f64>());
            match blend.norm {
                BlendNorm::None => raw,
                BlendNorm::Relu => share(&|weight| weight.max(0.001)),
                BlendNorm::Softmax => share(&|weight| (weight - largest).exp()),
            }
        };
        (0..columns).map(coefficient).collect()
    }

    pub fn drop_path(
        &mut self,
        drop: DropPath,
        input: &View,
        residual: Option<View>,
        target: Target,
    ) {
        let (input, residual) = (self.get(input), residual.map(|view| self.get(&view)));
        let output = Tensor::from_fn(input.extent, |at @ [image, ..]| {
            let factor = f64::from(drop.factor(&self.inputs.scalars, image));
            factor * input[at] + residual.as_ref().map_or(0.0, |residual| residual[at])
        });
        self.put(target, output);
    }

    pub fn dropout(&mut self, dropout: &Dropout, input: &View, target: Target) {
        let scalars = self.inputs.scalars;
        let layer_key = rng::bits(scalars.dropout_key, dropout.salt.into());
        let mut tensor = self.get(input);
        let images = tensor.values.chunks_mut(input.shape().elements());
        for (image, values) in (u64::from(scalars.first_image)..).zip(images) {
            let key = rng::bits(layer_key, image);
            if dropout.block == 0.0 {
                drop_elements(dropout.probability, key, values);
            } else {
                drop_blocks(dropout, scalars.dropblock_ramp, key, input, values);
            }
        }
        self.put(target, tensor);
    }
}

fn drop_elements(probability: f32, key: u64, image: &mut [f64]) {
    for (n, value) in (0..).zip(image) {
        let dropped = rng::unit(key, n) < probability;
        *value = if dropped { 0.0 } else { *value / (1.0 - f64::from(probability)) };
    }
}

fn drop_blocks(dropout: &Dropout, ramp: f32, key: u64, view: &View, image: &mut [f64]) {
    let &View { width, height, channels, .. } = view;
    let side = ((dropout.block * ramp) as usize).clamp(1, width.min(height));
    let per_cell = f64::from(dropout.probability * ramp) / (side * side) as f64;
    let chance = 1.0 - (1.0 - per_cell).powf((width * height) as f64);
    let mut kept = image.len();
    for channel in 0..channels {
        let draw = |n: usize| rng::unit(key, (3 * channel + n) as u64);
        if f64::from(draw(0)) < chance {
            let left = (draw(1) * (width - side + 1) as f32) as usize;
            let top = (draw(2) * (height - side + 1) as f32) as usize;
            for [_, y, x, _] in positions([1, side, side, 1]) {
                image[((top + y) * width + left + x) * channels + channel] = 0.0;
            }
            kept -= side * side;
        }
    }
    let scale = image.len() as f64 / kept.max(1) as f64;
    image.iter_mut().for_each(|value| *value *= scale);
}
