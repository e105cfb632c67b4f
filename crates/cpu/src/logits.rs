//! `LogitMath`, a vector at a time.

use super::activation_fn::{clamp, exp};
use super::simd::{MAX_LANES, Vector, for_lanes, vectorized};
use darknet_ops::LogitMath;
use std::marker::PhantomData;

const INDICES: [f32; MAX_LANES] =
    [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0];

pub struct VectorMath<V>(PhantomData<fn() -> V>);

impl<V> VectorMath<V> {
    pub const NEW: Self = Self(PhantomData);
}

impl<V: Vector> LogitMath for VectorMath<V> {
    fn max(&self, logits: &[f32]) -> f32 {
        vectorized!(V, { largest::<V>(logits) })
    }

    fn expected_index(&self, logits: &[f32]) -> f32 {
        vectorized!(V, {
            let largest = V::splat(largest::<V>(logits));
            let (mut sum, mut moment) = (V::zero(), V::zero());
            for_lanes!(V, logits.len(), |i, lanes| {
                let weight = exp(clamp(load::<V>(&logits[i..i + lanes]) - largest, 0.0));
                let weight = first_lanes(weight, lanes, 0.0);
                sum = sum + weight;
                moment = weight.mul_add(V::from_array(&INDICES) + V::splat(i as f32), moment);
            });
            total(moment) / total(sum)
        })
    }

    fn background_loss(&self, logits: &[f32], factor: f32, gradient: &mut [f32]) -> f32 {
        vectorized!(V, {
            let (one, mut sum) = (V::splat(1.0), V::zero());
            for_lanes!(V, logits.len(), |i, lanes| {
                let x = load::<V>(&logits[i..i + lanes]);
                let small = exp(clamp(x.min(V::zero() - x), 0.0));
                let logistic = x.if_greater(V::zero(), one, small) / (one + small);
                // SAFETY: the slice has `lanes` floats.
                unsafe { logistic.scale(factor).store(gradient[i..i + lanes].as_mut_ptr(), lanes) };
                sum = sum + first_lanes(V::zero().max(x) + ln_1p(small), lanes, 0.0);
            });
            total(sum)
        })
    }
}

#[inline(always)]
fn load<V: Vector>(values: &[f32]) -> V {
    // SAFETY: no more floats are read than the slice has.
    unsafe { V::load(values.as_ptr(), values.len().min(V::LANES)) }
}

/// Keeps `count` lanes, and sets the others to `rest`.
#[inline(always)]
fn first_lanes<V: Vector>(x: V, count: usize, rest: f32) -> V {
    if count == V::LANES {
        return x;
    }
    V::splat(count as f32).if_greater(V::from_array(&INDICES), x, V::splat(rest))
}

#[inline(always)]
fn largest<V: Vector>(values: &[f32]) -> f32 {
    let mut most = V::splat(f32::NEG_INFINITY);
    for_lanes!(V, values.len(), |i, lanes| {
        most = first_lanes(load::<V>(&values[i..i + lanes]), lanes, f32::NEG_INFINITY).max(most);
    });
    reduce(most, |a, b| if a > b { a } else { b })
}

#[inline(always)]
fn total<V: Vector>(x: V) -> f32 {
    reduce(x, |a, b| a + b)
}

/// Combines the lanes pairwise, which has a shorter chain of dependencies than a fold.
#[inline(always)]
fn reduce<V: Vector>(x: V, combine: impl Fn(f32, f32) -> f32) -> f32 {
    let (mut lanes, mut half) = (x.to_array(), V::LANES / 2);
    while half > 0 {
        for i in 0..half {
            lanes[i] = combine(lanes[i], lanes[i + half]);
        }
        half /= 2;
    }
    lanes[0]
}

/// `ln(1 + x)` for x from 0 to 1, as the series of `2 atanh(x / (2 + x))`.
#[inline(always)]
fn ln_1p<V: Vector>(x: V) -> V {
    let ratio = x / (x + V::splat(2.0));
    let (square, mut sum) = (ratio * ratio, V::splat(2.0 / 13.0));
    for power in [11.0, 9.0, 7.0, 5.0, 3.0, 1.0] {
        sum = sum.mul_add(square, V::splat(2.0 / power));
    }
    sum * ratio
}

#[cfg(test)]
mod tests {
    use super::super::simd::Portable;
    use super::*;
    use darknet_ops::ScalarMath;

    const MATH: VectorMath<Portable> = VectorMath::NEW;

    #[test]
    fn every_length_and_range_follows_the_definition() {
        let close = |a: f32, b: f32| assert!((a - b).abs() <= 3e-6 * b.abs() + 1e-30, "{a}, {b}");
        for (length, spread) in (1..40).flat_map(|n| [0.1, 3.0, 500.0].map(|spread| (n, spread))) {
            for centre in [-12.0, 0.0, 9.0] {
                let logit = |i: usize| centre + spread * (1.7 * (i + length) as f32).sin();
                let logits: Vec<_> = (0..length).map(logit).collect();
                assert_eq!(MATH.max(&logits), ScalarMath.max(&logits));
                close(MATH.expected_index(&logits), ScalarMath.expected_index(&logits));
                let (mut got, mut want) = (vec![0.0; length], vec![0.0; length]);
                let loss = MATH.background_loss(&logits, -2.0, &mut got);
                close(loss, ScalarMath.background_loss(&logits, -2.0, &mut want));
                got.into_iter().zip(want).for_each(|(got, want)| close(got, want));
            }
        }
    }

    #[test]
    fn nan_reaches_the_loss_and_the_gradient() {
        let mut gradient = [0.0; 3];
        assert!(MATH.background_loss(&[1.0, f32::NAN, 2.0], 1.0, &mut gradient).is_nan());
        assert_eq!(gradient.map(f32::is_nan), [false, true, false]);
    }
}
