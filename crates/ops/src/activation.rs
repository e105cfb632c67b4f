//! Activation functions, and the bias or batch norm that is applied before them.

use super::{Param, View};
use std::f64::consts::{SQRT_2, TAU};

/// A function of one value. [`Activation::value`] and [`Activation::slope`] define each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Activation {
    Linear,
    Leaky,
    Logistic,
    Mish,
    Swish,
    Relu,
    Relu6,
    Elu,
    Selu,
    Gelu,
    HardMish,
    Tanh,
    Relie,
    Ramp,
    Plse,
    Hardtan,
    Lhtan,
    Loggy,
    Stair,
    /// Leaky, but the gradient is divided by the slope.
    RevLeaky,
    /// Binarises an `xnor` convolution's input to ±1. The gradient passes only inside (-1, 1).
    Sign,
    /// GELU by its definition, which `Gelu` approximates.
    GeluErf,
    HardSwish,
    HardSigmoid,
    /// ReLU, but applied after the op has added its residual. `ActivateBackward` has no residual,
    /// so lowering differentiates the ReLU by itself, from the op's output.
    ResidualRelu,
}

pub const SELU_SCALE: f64 = 1.0507;
pub const SELU_ALPHA: f64 = 1.6732;
pub const GELU_LINEAR: f64 = 0.797_885;
pub const GELU_CUBIC: f64 = 0.035_677;

fn logistic(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn tanh_softplus(x: f64) -> f64 {
    x.exp().ln_1p().tanh()
}

/// The standard normal distribution's probability below `x`.
fn normal_below(x: f64) -> f64 {
    0.5 * libm::erfc(-x / SQRT_2)
}

fn pick(condition: bool, yes: f64, no: f64) -> f64 {
    if condition { yes } else { no }
}

impl Activation {
    pub const ALL: [Self; 25] = {
        use Activation::*;
        [
            Linear,
            Leaky,
            Logistic,
            Mish,
            Swish,
            Relu,
            Relu6,
            Elu,
            Selu,
            Gelu,
            HardMish,
            Tanh,
            Relie,
            Ramp,
            Plse,
            Hardtan,
            Lhtan,
            Loggy,
            Stair,
            RevLeaky,
            Sign,
            GeluErf,
            HardSwish,
            HardSigmoid,
            ResidualRelu,
        ]
    };

    #[inline]
    pub fn value(self, x: f64) -> f64 {
        match self {
            Self::Linear => x,
            Self::Leaky | Self::RevLeaky => pick(x > 0.0, x, 0.1 * x),
            Self::Logistic => logistic(x),
            Self::Mish => x * tanh_softplus(x),
            Self::Swish => x * logistic(x),
            Self::Relu | Self::ResidualRelu => pick(x < 0.0, 0.0, x),
            Self::Relu6 => x.clamp(0.0, 6.0),
            Self::Elu => pick(x >= 0.0, x, x.exp_m1()),
            Self::Selu => SELU_SCALE * pick(x >= 0.0, x, SELU_ALPHA * x.exp_m1()),
            Self::Gelu => 0.5 * x * (1.0 + (GELU_LINEAR * x + GELU_CUBIC * x.powi(3)).tanh()),
            Self::HardMish => pick(x > 0.0, x, pick(x > -2.0, x * x / 2.0 + x, 0.0)),
            Self::Tanh => x.tanh(),
            Self::Relie => pick(x > 0.0, x, 0.01 * x),
            Self::Ramp => pick(x > 0.0, 1.1 * x, 0.1 * x),
            Self::Plse => {
                let inner = x.clamp(-4.0, 4.0);
                0.125 * inner + 0.5 + 0.01 * (x - inner)
            }
            Self::Hardtan => x.clamp(-1.0, 1.0),
            Self::Lhtan => {
                let inner = x.clamp(0.0, 1.0);
                inner + 0.001 * (x - inner)
            }
            Self::Loggy => 2.0 * logistic(x) - 1.0,
            Self::Stair => (x / 2.0).floor() + pick(x.floor() % 2.0 == 0.0, 0.0, x - x.floor()),
            Self::Sign => pick(x >= 0.0, 1.0, -1.0),
            Self::GeluErf => x * normal_below(x),
            Self::HardSwish => x * (x / 6.0 + 0.5).clamp(0.0, 1.0),
            Self::HardSigmoid => (x / 6.0 + 0.5).clamp(0.0, 1.0),
        }
    }

    /// The factor that backpropagation applies at the input `x`.
    #[inline]
    pub fn slope(self, x: f64) -> f64 {
        match self {
            Self::Linear => 1.0,
            Self::Leaky => pick(x > 0.0, 1.0, 0.1),
            Self::RevLeaky => pick(x > 0.0, 1.0, 10.0),
            Self::Logistic => logistic(x) * (1.0 - logistic(x)),
            Self::Mish => tanh_softplus(x) + x * (1.0 - tanh_softplus(x).powi(2)) * logistic(x),
            Self::Swish => logistic(x) * (1.0 + x * (1.0 - logistic(x))),
            Self::Relu | Self::ResidualRelu => pick(x > 0.0, 1.0, 0.0),
            Self::Relu6 => pick(x > 0.0 && x < 6.0, 1.0, 0.0),
            Self::Elu => pick(x >= 0.0, 1.0, x.exp()),
            Self::Selu => SELU_SCALE * pick(x >= 0.0, 1.0, SELU_ALPHA * x.exp()),
            Self::Gelu => {
                let t = (GELU_LINEAR * x + GELU_CUBIC * x.powi(3)).tanh();
                0.5 * (1.0 + t + x * (1.0 - t * t) * (GELU_LINEAR + 3.0 * GELU_CUBIC * x * x))
            }
            Self::HardMish => pick(x > 0.0, 1.0, pick(x > -2.0, x + 1.0, 0.0)),
            Self::Tanh => 1.0 - x.tanh().powi(2),
            Self::Relie => pick(x > 0.0, 1.0, 0.01),
            Self::Ramp => pick(x > 0.0, 1.1, 0.1),
            Self::Plse => pick(x.abs() > 4.0, 0.01, 0.125),
            Self::Hardtan | Self::Sign => pick(x.abs() < 1.0, 1.0, 0.0),
            Self::Lhtan => pick(x > 0.0 && x < 1.0, 1.0, 0.001),
            Self::Loggy => 2.0 * logistic(x) * (1.0 - logistic(x)),
            Self::Stair => pick(x.floor() % 2.0 == 0.0 || x == x.floor(), 0.0, 1.0),
            Self::GeluErf => normal_below(x) + x * (-0.5 * x * x).exp() / TAU.sqrt(),
            Self::HardSwish => pick(x >= 3.0, 1.0, pick(x > -3.0, x / 3.0 + 0.5, 0.0)),
            Self::HardSigmoid => pick(x.abs() < 3.0, 1.0 / 6.0, 0.0),
        }
    }
}

/// An activation over all channels of a pixel: `y = f(x) / (0.0001 + sum of f(x))`.
/// Backward, Darknet multiplies by `y` (`Relu`) or `y (1 - y)`, with no cross terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ChannelNorm {
    /// `f = max(x, 0)`
    Relu,
    /// `f = exp(x)`; a non-finite result becomes 0.
    Softmax,
    /// `f = exp(x - the pixel's largest x)`
    ShiftedSoftmax,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BatchNorm {
    pub biases: Param,
    pub scales: Param,
    pub rolling_means: Param,
    pub rolling_variances: Param,
    /// Added to each variance.
    pub epsilon: f32,
}

/// `scales * (x - mean) / sqrt(variance + epsilon) + biases`, with the mean and the biased variance
/// of each pixel's channels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LayerNorm {
    pub biases: Param,
    pub scales: Param,
    pub epsilon: f32,
}

/// A request for the mean and variance of each channel over the mini-batch's n pixels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Statistics {
    /// The result, two `F32` pixels: the means, then `1 / sqrt(biased variance + epsilon)`.
    pub moments: View,
    /// The op adds the mean and the unbiased variance (0 if n = 1) to the *gradients* of this
    /// norm's rolling statistics, each times `share * Scalars::rolling_weight`.
    pub norm: BatchNorm,
    pub share: f32,
}

/// A scale and a shift for each channel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Affine {
    Identity,
    Bias(Param),
    /// Batch norm by the rolling statistics. Never differentiated.
    Rolling(BatchNorm),
    /// Batch norm by the `moments` that a [`Statistics`] request has written.
    Batch {
        norm: BatchNorm,
        moments: View,
    },
}

/// `activation(affine(x))`
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pointwise {
    pub affine: Affine,
    pub activation: Activation,
}

impl Pointwise {
    pub const IDENTITY: Self = Self::bare(Activation::Linear);

    pub const fn bare(activation: Activation) -> Self {
        Self { affine: Affine::Identity, activation }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gelu_follows_the_tables_of_the_normal_distribution() {
        for (x, below) in [(1.0, 0.841_344_746), (-2.0, 0.022_750_132), (3.0, 0.998_650_102)] {
            assert!((Activation::GeluErf.value(x) / x - below).abs() < 1e-9, "at {x}");
        }
    }

    #[test]
    fn slopes_are_derivatives() {
        let surrogate = [Activation::RevLeaky, Activation::Sign];
        for activation in Activation::ALL.into_iter().filter(|a| !surrogate.contains(a)) {
            for x in (-40..40).map(|step| f64::from(step) * 0.25 + 0.11) {
                let numeric = (activation.value(x + 1e-6) - activation.value(x - 1e-6)) / 2e-6;
                assert!((activation.slope(x) - numeric).abs() < 1e-6, "{activation:?} at {x}");
            }
        }
    }
}
