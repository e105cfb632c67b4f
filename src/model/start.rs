//! The values from which training starts.

use crate::rng;

/// A tensor's starting values: each is uniform within `spread` of its mean.
#[derive(Clone, Debug, PartialEq)]
pub struct Start {
    /// Repeated to fill the tensor.
    pub means: Vec<f32>,
    pub spread: f32,
    /// Tensors of one layer get the same random numbers if this is the same.
    pub stream: u64,
}

impl Start {
    pub fn constant(value: f32) -> Self {
        Self { means: vec![value], spread: 0.0, stream: 0 }
    }

    /// Fills `values` with those of a tensor in `layer`, from its value number `first` on.
    pub fn fill(&self, seed: u64, layer: usize, first: usize, values: &mut [f32]) {
        // Stream 0 has the layer alone as its key, which fixes what a seed gives in Darknet's cfgs.
        let ids = [layer as u64, self.stream];
        let key = rng::key(seed, rng::Purpose::Weights, &ids[..1 + usize::from(self.stream > 0)]);
        for (n, value) in (first..).zip(values) {
            let offset = self.spread * (2.0 * rng::unit(key, n as u64) - 1.0);
            *value = self.means[n % self.means.len()] + offset;
        }
    }
}

/// Whose rules a convolution's tensors start by. Scales start at 1, and batch norm's biases at 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Initializer {
    /// Filters within ±√(2 / fan-in). Biases and rolling variances are 0.
    Darknet,
    /// Filters and biases within ±1 / √fan-in. Rolling variances are 1.
    PyTorch,
}
