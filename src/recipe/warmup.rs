//! Warm-up: the first epochs, in which the rates, the momentum and the number of mini-batches in an
//! iteration move in a straight line to their usual values.

use crate::format::training_keys::TrainingKeys;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Warmup {
    epochs: f32,
    min_mini_batches: u64,
    /// The momentum, and the rate of biases, at the start. All other rates start at 0.
    pub momentum: f32,
    pub bias_rate: f32,
}

impl Warmup {
    pub(super) fn parse(keys: &mut TrainingKeys, default_bias_rate: f32) -> Self {
        Self {
            epochs: keys.float_within("warmup_epochs", 0.0, 0.0..=1000.0),
            min_mini_batches: keys.count("warmup_min_batches", 0, 0..=1_000_000) as u64,
            momentum: keys.float_within("warmup_momentum", 0.8, 0.0..=0.999_999),
            bias_rate: keys.float_within("warmup_bias_rate", default_bias_rate, 0.0..=f32::MAX),
        }
    }

    /// The warm-up's length in a run of `epochs` epochs, of which it spares the last.
    pub fn mini_batches(&self, epochs: f64, mini_batches_per_epoch: f64) -> u64 {
        if self.epochs == 0.0 {
            return 0;
        }
        let epochs = f64::from(self.epochs).min(epochs - 1.0);
        ((epochs * mini_batches_per_epoch).round_ties_even() as u64).max(self.min_mini_batches)
    }
}
