//! The reference backend's batch norm, biases and activations.

use super::interpreter::Interpreter;
use super::tensor::Tensor;
use crate::{
    ActivateBackward, Activation, Affine, BatchNorm, ChannelNorm, Pointwise, Statistics, View,
};

/// An [`Affine`] as numbers for each channel: `scale * (x - mean) * inv_std + bias`.
struct Coefficients {
    means: Vec<f64>,
    inv_stds: Vec<f64>,
    scales: Vec<f64>,
    biases: Vec<f64>,
}

impl Coefficients {
    fn standardize(&self, channel: usize, x: f64) -> f64 {
        (x - self.means[channel]) * self.inv_stds[channel]
    }

    fn apply(&self, channel: usize, x: f64) -> f64 {
        self.scales[channel] * self.standardize(channel, x) + self.biases[channel]
    }
}

fn inverse_deviation(norm: &BatchNorm, variance: f64) -> f64 {
    1.0 / (variance + f64::from(norm.epsilon)).sqrt()
}

impl Interpreter<'_> {
    pub fn compute_moments(&mut self, input: &Tensor, statistics: &Statistics) {
        let n = input.pixels() as f64;
        let means: Vec<_> = input.channel_sums().iter().map(|sum| sum / n).collect();
        let squares = input.map(|channel, x| (x - means[channel]).powi(2)).channel_sums();

        let inv_stds = squares.iter().map(|sum| inverse_deviation(&statistics.norm, sum / n));
        let values = means.iter().copied().chain(inv_stds).collect();
        let moments = Tensor { extent: [1, 1, 2, input.channels()], values };
        self.put(statistics.moments.assign(), moments);

        let weight = f64::from(statistics.share) * f64::from(self.inputs.scalars.rolling_weight);
        let norm = statistics.norm;
        self.add_gradient(norm.rolling_means, means.iter().map(|mean| weight * mean).collect());
        let variances = squares.iter().map(|sum| weight * sum / (n - 1.0).max(1.0));
        self.add_gradient(norm.rolling_variances, variances.collect());
    }

    pub fn activate(
        &self,
        input: &Tensor,
        pointwise: &Pointwise,
        residual: Option<View>,
    ) -> Tensor {
        let affine = self.coefficients(&pointwise.affine, input.channels());
        let residual = residual.map_or_else(|| Tensor::zeros(input.extent), |view| self.get(&view));
        input.zip(&residual, |channel, x, residual| match pointwise.activation {
            last @ Activation::ResidualRelu => last.value(affine.apply(channel, x) + residual),
            first => first.value(affine.apply(channel, x)) + residual,
        })
    }

    pub fn activate_backward(&mut self, op: &ActivateBackward) {
        let input = self.get(&op.input);
        let affine = self.coefficients(&op.pointwise.affine, input.channels());
        let gradient = input.zip(&self.get(&op.output_gradient), |channel, x, upstream| {
            upstream * op.pointwise.activation.slope(affine.apply(channel, x))
        });
        let d_bias = gradient.channel_sums();
        match op.pointwise.affine {
            Affine::Rolling(_) => unreachable!("rolling statistics are never differentiated"),
            Affine::Identity => self.put(op.input_gradient, gradient),
            Affine::Bias(biases) => {
                self.put(op.input_gradient, gradient);
                if op.learn {
                    self.add_gradient(biases, d_bias);
                }
            }
            Affine::Batch { norm, .. } => {
                let x_hat = input.map(|channel, x| affine.standardize(channel, x));
                let d_scale = gradient.zip(&x_hat, |_, g, z| g * z).channel_sums();
                let n = input.pixels() as f64;
                let input_gradient = gradient.zip(&x_hat, |c, g, z| {
                    affine.scales[c] * affine.inv_stds[c] * (g - (d_bias[c] + z * d_scale[c]) / n)
                });
                self.put(op.input_gradient, input_gradient);
                if op.learn {
                    self.add_gradient(norm.biases, d_bias);
                    self.add_gradient(norm.scales, d_scale);
                }
            }
        }
    }

    fn coefficients(&self, affine: &Affine, channels: usize) -> Coefficients {
        let (zeros, ones) = (vec![0.0; channels], vec![1.0; channels]);
        let (means, inv_stds) = match affine {
            Affine::Identity | Affine::Bias(_) => (zeros.clone(), ones.clone()),
            Affine::Rolling(norm) => {
                let variances = self.parameter(norm.rolling_variances).into_iter();
                let inv_stds = variances.map(|variance| inverse_deviation(norm, variance));
                (self.parameter(norm.rolling_means), inv_stds.collect())
            }
            Affine::Batch { moments, .. } => {
                let mut means = self.get(moments).values;
                let inv_stds = means.split_off(channels);
                (means, inv_stds)
            }
        };
        let (scales, biases) = match affine {
            Affine::Identity => (ones, zeros),
            Affine::Bias(biases) => (ones, self.parameter(*biases)),
            Affine::Rolling(norm) | Affine::Batch { norm, .. } => {
                (self.parameter(norm.scales), self.parameter(norm.biases))
            }
        };
        Coefficients { means, inv_stds, scales, biases }
    }

    pub fn normalize(kind: ChannelNorm, mut tensor: Tensor) -> Tensor {
        let channels = tensor.channels();
        for pixel in tensor.values.chunks_mut(channels) {
            let largest = pixel.iter().copied().fold(f64::MIN, f64::max);
            let numerator = |x: f64| match kind {
                ChannelNorm::Relu => x.max(0.0),
                // Computed in f32, since the op's specification includes f32's overflow.
                ChannelNorm::Softmax => f64::from((x as f32).exp()),
                ChannelNorm::ShiftedSoftmax => (x - largest).exp(),
            };
            let sum = 0.0001 + pixel.iter().map(|&x| numerator(x)).sum::<f64>();
            for x in pixel {
                let y = numerator(*x) / sum;
                *x = if kind == ChannelNorm::Softmax && !y.is_finite() { 0.0 } else { y };
            }
        }
        tensor
    }

    pub fn normalize_backward(kind: ChannelNorm, output: &Tensor, upstream: &Tensor) -> Tensor {
        output.zip(upstream, |_, y, upstream| match kind {
            ChannelNorm::Relu => upstream * y,
            ChannelNorm::Softmax | ChannelNorm::ShiftedSoftmax => upstream * y * (1.0 - y),
        })
    }
}
