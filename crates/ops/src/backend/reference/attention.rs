//! The reference backend's self-attention.

use super::interpreter::Interpreter;
use super::tensor::{Tensor, extent};
use crate::{Attention, Target, View};
use std::ops::Range;

/// Where some channels of a pixel lie in a tensor's values.
fn cells(tensor: &Tensor, pixel: usize, channels: &Range<usize>) -> Range<usize> {
    let first = pixel * tensor.channels();
    first + channels.start..first + channels.end
}

pub fn vector<'a>(tensor: &'a Tensor, pixel: usize, channels: &Range<usize>) -> &'a [f64] {
    &tensor.values[cells(tensor, pixel, channels)]
}

pub fn add(tensor: &mut Tensor, pixel: usize, channels: &Range<usize>, factor: f64, terms: &[f64]) {
    let cells = cells(tensor, pixel, channels);
    tensor.values[cells].iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
}

pub fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}

/// Calls `visit(head, pixel, weights)` with the weight that a pixel gives to each of its image's.
fn for_each_query(
    attention: Attention,
    input: &Tensor,
    mut visit: impl FnMut(usize, usize, &[(usize, f64)]),
) {
    let tokens = input.extent[1] * input.extent[2];
    for head in 0..attention.heads {
        let [query, key, _] = attention.operands(head);
        for pixel in 0..input.pixels() {
            let others = pixel / tokens * tokens..(pixel / tokens + 1) * tokens;
            let product = |other| dot(vector(input, pixel, &query), vector(input, other, &key));
            let scores: Vec<_> = others.clone().map(|o| attention.scale() * product(o)).collect();
            let largest = scores.iter().copied().fold(f64::MIN, f64::max);
            let powers = scores.iter().map(|score| (score - largest).exp());
            let sum: f64 = powers.clone().sum();
            visit(head, pixel, &others.zip(powers.map(|power| power / sum)).collect::<Vec<_>>());
        }
    }
}

impl Interpreter<'_> {
    pub fn attention(&mut self, attention: Attention, input: &View, output: View) {
        let (input, mut results) = (self.get(input), Tensor::zeros(extent(&output)));
        for_each_query(attention, &input, |head, pixel, weights| {
            let ([.., value], result) = (attention.operands(head), attention.result(head));
            for &(other, weight) in weights {
                add(&mut results, pixel, &result, weight, vector(&input, other, &value));
            }
        });
        self.put(output.assign(), results);
    }

    pub fn attention_backward(
        &mut self,
        attention: Attention,
        input: &View,
        output_gradient: &View,
        target: Target,
    ) {
        let (input, upstream) = (self.get(input), self.get(output_gradient));
        let mut gradient = Tensor::zeros(input.extent);
        for_each_query(attention, &input, |head, pixel, weights| {
            let [query, key, value] = attention.operands(head);
            let upstream = vector(&upstream, pixel, &attention.result(head));
            let by_weight = |other| dot(upstream, vector(&input, other, &value));
            let mean: f64 = weights.iter().map(|&(other, weight)| weight * by_weight(other)).sum();
            for &(other, weight) in weights {
                let by_product = attention.scale() * weight * (by_weight(other) - mean);
                add(&mut gradient, pixel, &query, by_product, vector(&input, other, &key));
                add(&mut gradient, other, &key, by_product, vector(&input, pixel, &query));
                add(&mut gradient, other, &value, weight, upstream);
            }
        });
        self.put(target, gradient);
    }
}
