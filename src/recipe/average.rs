//! The exponential moving average of the weights: when it runs, and how fast it forgets.

use crate::format::training_keys::TrainingKeys;

/// Each iteration computes `average = keep * average + (1 - keep) * weights`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MovingAverage {
    /// Darknet's `ema_alpha`. It starts halfway, and replaces the weights shortly before the end.
    Late { keep: f32 },
    /// `ema_decay`. It covers the whole run and the rolling statistics, and never feeds back into
    /// training. Over about `ramp` iterations `keep` rises from 0 to `decay`.
    Throughout { decay: f32, ramp: f32 },
}

impl MovingAverage {
    pub(super) fn parse(keys: &mut TrainingKeys) -> Option<Self> {
        let keep = keys.float_within("ema_alpha", 0.0, 0.0..=1.0);
        let decay = keys.float_within("ema_decay", 0.0, 0.0..=0.999_999);
        let ramp = keys.float_within("ema_ramp", 2000.0, 0.0..=f32::MAX);
        let late = (keep > 0.0).then_some(Self::Late { keep });
        (decay > 0.0).then_some(Self::Throughout { decay, ramp }).or(late)
    }

    /// The iteration after which the average starts, as a copy of the weights.
    pub const fn start(self, iterations: u64) -> u64 {
        match self {
            Self::Late { .. } => iterations / 2,
            Self::Throughout { .. } => 0,
        }
    }

    /// The iteration after which the average replaces the weights, and no longer changes.
    pub const fn end(self, iterations: u64) -> Option<u64> {
        match self {
            Self::Late { .. } => Some(iterations.saturating_sub(1000)),
            Self::Throughout { .. } => None,
        }
    }

    pub fn keep(self, iteration: u64, iterations: u64) -> f32 {
        match self {
            Self::Late { keep } if Some(iteration) < self.end(iterations) => keep,
            Self::Late { .. } => 1.0,
            Self::Throughout { decay, ramp } => {
                (f64::from(decay) * -(-(iteration as f64) / f64::from(ramp)).exp_m1()) as f32
            }
        }
    }
}
