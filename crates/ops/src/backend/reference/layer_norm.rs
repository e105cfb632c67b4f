//! The reference backend's layer norm.

use super::interpreter::Interpreter;
use super::tensor::Tensor;
use crate::{LayerNorm, Target, View};

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}

/// Gives each pixel a mean of 0, and divides it by its deviation. Returns those deviations too.
fn standardize(norm: &LayerNorm, mut tensor: Tensor) -> (Tensor, Vec<f64>) {
    let channels = tensor.channels();
    let pixels = tensor.values.chunks_mut(channels).map(|pixel| {
        let centre = mean(pixel.iter().copied());
        let variance = mean(pixel.iter().map(|x| (x - centre).powi(2)));
        let deviation = (variance + f64::from(norm.epsilon)).sqrt();
        pixel.iter_mut().for_each(|x| *x = (*x - centre) / deviation);
        deviation
    });
    let deviations = pixels.collect();
    (tensor, deviations)
}

impl Interpreter<'_> {
    pub fn layer_norm(&mut self, norm: &LayerNorm, input: &View, output: View) {
        let (scales, biases) = (self.parameter(norm.scales), self.parameter(norm.biases));
        let (standard, _) = standardize(norm, self.get(input));
        self.put(output.assign(), standard.map(|c, z| scales[c] * z + biases[c]));
    }

    pub fn layer_norm_backward(
        &mut self,
        norm: &LayerNorm,
        [input, output_gradient]: [&View; 2],
        target: Target,
        learn: bool,
    ) {
        let (scales, upstream) = (self.parameter(norm.scales), self.get(output_gradient));
        let (standard, deviations) = standardize(norm, self.get(input));
        let mut gradient = upstream.map(|c, g| scales[c] * g);
        let pixels = gradient.values.chunks_mut(input.channels);
        for ((g, z), deviation) in
            pixels.zip(standard.values.chunks(input.channels)).zip(deviations)
        {
            let (offset, slope) =
                (mean(g.iter().copied()), mean(g.iter().zip(z).map(|(g, z)| g * z)));
            g.iter_mut().zip(z).for_each(|(g, z)| *g = (*g - offset - slope * z) / deviation);
        }
        self.put(target, gradient);
        if learn {
            self.add_gradient(norm.biases, upstream.channel_sums());
            self.add_gradient(norm.scales, upstream.zip(&standard, |_, g, z| g * z).channel_sums());
        }
    }
}
