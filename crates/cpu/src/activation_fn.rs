//! Activation functions and their slopes, a vector at a time.

use super::simd::{Arithmetic, Group, MAX_LANES, Vector};
use darknet_ops::Activation;
use std::f32::consts::LOG2_E;

/// An activation, grouped by how it is vectorised. Each variant has a `value` and a `slope`.
#[derive(Clone, Copy, Debug)]
pub enum ActivationFn {
    Rectifier(Rectifier),
    Mish(Mish),
    Sigmoid(Sigmoid),
    Hard(Hard),
    Gelu(Gelu),
    PerLane(PerLane),
}

impl ActivationFn {
    pub const fn new(activation: Activation) -> Self {
        match activation {
            Activation::Linear => Self::Rectifier(Rectifier(1.0)),
            Activation::Leaky => Self::Rectifier(Rectifier(0.1)),
            Activation::Relie => Self::Rectifier(Rectifier(0.01)),
            Activation::Relu | Activation::ResidualRelu => Self::Rectifier(Rectifier(0.0)),
            Activation::Mish => Self::Mish(Mish),
            Activation::Swish => Self::Sigmoid(Sigmoid::Swish),
            Activation::Logistic => Self::Sigmoid(Sigmoid::Logistic),
            Activation::HardSwish => Self::Hard(Hard::Swish),
            Activation::HardSigmoid => Self::Hard(Hard::Sigmoid),
            Activation::GeluErf => Self::Gelu(Gelu),
            other => Self::PerLane(PerLane(other)),
        }
    }
}

/// Compiles a block once for each variant, with the variable rebound to the variant's contents.
macro_rules! specialized {
    ($activation_fn:ident, $body:block) => {
        match $activation_fn {
            ActivationFn::Rectifier($activation_fn) => $body,
            ActivationFn::Mish($activation_fn) => $body,
            ActivationFn::Sigmoid($activation_fn) => $body,
            ActivationFn::Hard($activation_fn) => $body,
            ActivationFn::Gelu($activation_fn) => $body,
            ActivationFn::PerLane($activation_fn) => $body,
        }
    };
}

pub(super) use specialized;

/// A leaky ReLU. The field is its slope below 0.
#[derive(Clone, Copy, Debug)]
pub struct Rectifier(f32);

impl Rectifier {
    #[inline(always)]
    pub fn value<V: Arithmetic>(self, x: V) -> V {
        x.scale(self.0).max(x)
    }

    #[inline(always)]
    pub fn slope<V: Arithmetic>(self, x: V) -> V {
        x.if_greater(V::zero(), V::splat(1.0), V::splat(self.0))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Mish;

impl Mish {
    #[inline(always)]
    pub fn value<V: Arithmetic>(self, x: V) -> V {
        // tanh(ln(1 + e)) = n / (n + 2)
        let e = exp(clamp(x, MISH_SATURATED));
        let n = e * (e + V::splat(2.0));
        x * n.quick_div(n + V::splat(2.0))
    }

    #[inline(always)]
    pub fn slope<V: Arithmetic>(self, x: V) -> V {
        let x = clamp(x, MISH_SATURATED);
        let e = exp(x);
        let n = e * (e + V::splat(2.0));
        let reciprocal = V::splat(1.0).quick_div(n + V::splat(2.0));
        reciprocal * (x.scale(4.0) * e.mul_add(e, e)).mul_add(reciprocal, n)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Sigmoid {
    Swish,
    Logistic,
}

impl Sigmoid {
    #[inline(always)]
    pub fn value<V: Arithmetic>(self, x: V) -> V {
        match self {
            Self::Swish => x.quick_div(one_over_logistic(x)),
            Self::Logistic => logistic(x),
        }
    }

    #[inline(always)]
    pub fn slope<V: Arithmetic>(self, x: V) -> V {
        let (one, s) = (V::splat(1.0), logistic(x));
        match self {
            Self::Swish => s * x.mul_add(one - s, one),
            Self::Logistic => s * (one - s),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Hard {
    Swish,
    Sigmoid,
}

impl Hard {
    #[inline(always)]
    pub fn value<V: Arithmetic>(self, x: V) -> V {
        let gate = V::splat(1.0).min(V::zero().max(x.scale_add(1.0 / 6.0, V::splat(0.5))));
        match self {
            Self::Swish => x * gate,
            Self::Sigmoid => gate,
        }
    }

    #[inline(always)]
    pub fn slope<V: Arithmetic>(self, x: V) -> V {
        let (between, above) = match self {
            Self::Swish => (x.scale_add(1.0 / 3.0, V::splat(0.5)), V::splat(1.0)),
            Self::Sigmoid => (V::splat(1.0 / 6.0), V::zero()),
        };
        V::splat(3.0).if_greater(x, x.if_greater(V::splat(-3.0), between, V::zero()), above)
    }
}

/// GELU with the error function.
#[derive(Clone, Copy, Debug)]
pub struct Gelu;

impl Gelu {
    #[inline(always)]
    pub fn value<V: Arithmetic>(self, x: V) -> V {
        x * Self::normal(x).0
    }

    #[inline(always)]
    pub fn slope<V: Arithmetic>(self, x: V) -> V {
        let (below, density) = Self::normal(x);
        x.mul_add(density, below)
    }

    /// The standard normal distribution's probability below `x`, and its density. This is formula
    /// 26.2.17 of Abramowitz and Stegun, whose error is below 7.5e-8.
    #[inline(always)]
    fn normal<V: Arithmetic>(x: V) -> (V, V) {
        let one = V::splat(1.0);
        let density = exp_of_negative(x.scale(-0.5) * x).scale(0.398_942_3);
        let t = one / x.max(V::zero() - x).scale_add(0.231_641_9, one);
        let sum = t.scale_add(1.330_274_4, V::splat(-1.821_256)).mul_add(t, V::splat(1.781_477_9));
        let sum = sum.mul_add(t, V::splat(-0.356_563_78)).mul_add(t, V::splat(0.319_381_53));
        let tail = sum * t * density;
        (x.if_greater(V::zero(), one - tail, tail), density)
    }
}

/// An activation that few networks use, computed lane by lane from its scalar definition.
#[derive(Clone, Copy, Debug)]
pub struct PerLane(Activation);

impl PerLane {
    #[inline(always)]
    pub fn value<V: Vector, const N: usize>(self, x: Group<V, N>) -> Group<V, N> {
        self.apply(x, Activation::value)
    }

    #[inline(always)]
    pub fn slope<V: Vector, const N: usize>(self, x: Group<V, N>) -> Group<V, N> {
        self.apply(x, Activation::slope)
    }

    #[inline(always)]
    fn apply<V: Vector, const N: usize>(
        self,
        mut x: Group<V, N>,
        function: fn(Activation, f64) -> f64,
    ) -> Group<V, N> {
        for member in &mut x.0 {
            *member = V::from_array(&each_lane(member.to_array(), V::LANES, self.0, function));
        }
        x
    }
}

/// Above this, mish is the identity to the last bit.
const MISH_SATURATED: f32 = 20.0;
/// The exponential of anything of this magnitude is a normal float.
const EXP_LIMIT: f32 = 87.0;

#[inline(never)]
fn each_lane(
    mut lanes: [f32; MAX_LANES],
    count: usize,
    activation: Activation,
    function: fn(Activation, f64) -> f64,
) -> [f32; MAX_LANES] {
    for lane in &mut lanes[..count] {
        *lane = function(activation, f64::from(*lane)) as f32;
    }
    lanes
}

/// Clamps to `-EXP_LIMIT..=highest`, and keeps NaN.
#[inline(always)]
pub fn clamp<V: Arithmetic>(x: V, highest: f32) -> V {
    V::splat(highest).min(V::splat(-EXP_LIMIT).max(x))
}

#[inline(always)]
pub fn logistic<V: Arithmetic>(x: V) -> V {
    V::splat(1.0).quick_div(one_over_logistic(x))
}

/// `1 + e^-x`
#[inline(always)]
fn one_over_logistic<V: Arithmetic>(x: V) -> V {
    let (fraction, power) = power_of_two(clamp(x, EXP_LIMIT), -LOG2_E);
    fraction.mul_add(power, V::splat(1.0))
}

/// `e^x` for x up to 0, as a softmax needs it.
#[inline(always)]
pub fn exp_of_negative<V: Arithmetic>(x: V) -> V {
    exp(V::splat(-EXP_LIMIT).max(x))
}

/// `e^x` for magnitudes up to `EXP_LIMIT`.
#[inline(always)]
pub fn exp<V: Arithmetic>(x: V) -> V {
    let (fraction, power) = power_of_two(x, LOG2_E);
    fraction * power
}

/// `2^(factor * x)` in two factors: for the remainder, and for the nearest whole exponent.
#[inline(always)]
fn power_of_two<V: Arithmetic>(x: V, factor: f32) -> (V, V) {
    // Adding this rounds to an integer, which lands in the lowest bits with the exponent's bias.
    const ROUNDER: f32 = (3 << 22) as f32 + 127.0;
    const LINEAR: f32 = std::f32::consts::LN_2 - 1.8e-7;
    let biased = x.scale_add(factor, V::splat(ROUNDER));
    let remainder = x.scale_add(factor, V::splat(ROUNDER) - biased);
    // The polynomial with the least relative error from -0.5 to 0.5, which is 1e-7.
    let sum = remainder.scale_add(0.001_326_473_7, V::splat(0.009_671_517));
    let sum = sum.mul_add(remainder, V::splat(0.055_507_336));
    let sum = sum.mul_add(remainder, V::splat(0.240_222_42));
    let sum = sum.mul_add(remainder, V::splat(LINEAR));
    (sum.mul_add(remainder, V::splat(1.0)), biased.shift_into_exponent())
}

#[cfg(test)]
mod tests {
    use super::super::simd::Portable;
    use super::*;

    type One = Group<Portable, 1>;

    #[test]
    fn activations_follow_their_definitions_far_from_zero_too() {
        let points = (-300..300).map(|step| step as f32 * 0.37).chain([-1e4, 500.0, 1e-20]);
        for (activation, x) in points.flat_map(|x| Activation::ALL.map(|a| (a, x))) {
            let (activation_fn, vector) = (ActivationFn::new(activation), One::splat(x));
            let got = specialized!(activation_fn, {
                [activation_fn.value(vector), activation_fn.slope(vector)]
            });
            let expected = [activation.value(x.into()), activation.slope(x.into())];
            for (got, expected) in got.into_iter().zip(expected) {
                let error = (f64::from(got.0[0].to_array()[0]) - expected).abs();
                assert!(error <= 2e-6 * expected.abs().max(1.0), "{activation:?} at {x}: {error}");
            }
        }
    }

    #[test]
    fn nan_is_not_hidden_from_the_check_for_divergence() {
        use Activation::*;
        for activation in
            [Linear, Leaky, Relu, Mish, Swish, Logistic, GeluErf, HardSwish, HardSigmoid]
        {
            let activation_fn = ActivationFn::new(activation);
            let value = specialized!(activation_fn, { activation_fn.value(One::splat(f32::NAN)) });
            assert!(value.0[0].to_array()[0].is_nan(), "{activation:?}");
        }
    }
}
