//! The reference backend's attention within windows.

use super::attention::{add, dot, vector};
use super::interpreter::Interpreter;
use super::tensor::{Tensor, extent};
use crate::{Target, View, WindowAttention};

/// The weight that a query gives to one key.
struct Weight {
    /// The key's pixel in [`Interpreter::with_padding`].
    pixel: usize,
    /// The index of the table's entry for the pair.
    entry: usize,
    value: f64,
}

impl Interpreter<'_> {
    pub fn window_attention(&mut self, attention: &WindowAttention, map: &View, output: View) {
        let (input, mut results) =
            (self.with_padding(attention, map), Tensor::zeros(extent(&output)));
        self.for_each_window_query(attention, map, &input, |head, pixel, weights| {
            let [result, _, value] = attention.operands(head);
            for weight in weights {
                add(
                    &mut results,
                    pixel,
                    &result,
                    weight.value,
                    vector(&input, weight.pixel, &value),
                );
            }
        });
        self.put(output.assign(), results);
    }

    pub fn window_attention_backward(
        &mut self,
        attention: &WindowAttention,
        [map, output_gradient]: [&View; 2],
        target: Target,
        learn: bool,
    ) {
        let (input, upstream) = (self.with_padding(attention, map), self.get(output_gradient));
        let (mut gradient, mut by_table) =
            (Tensor::zeros(input.extent), vec![0.0; attention.table.len]);
        self.for_each_window_query(attention, map, &input, |head, pixel, weights| {
            let [query, key, value] = attention.operands(head);
            let upstream = vector(&upstream, pixel, &query);
            let by_weight = |weight: &Weight| dot(upstream, vector(&input, weight.pixel, &value));
            let mean: f64 = weights.iter().map(|weight| weight.value * by_weight(weight)).sum();
            for weight in weights {
                let (other, by_logit) = (weight.pixel, weight.value * (by_weight(weight) - mean));
                let by_product = attention.scale() * by_logit;
                by_table[weight.entry] += by_logit;
                add(&mut gradient, pixel, &query, by_product, vector(&input, other, &key));
                add(&mut gradient, other, &key, by_product, vector(&input, pixel, &query));
                add(&mut gradient, other, &value, weight.value, upstream);
            }
        });
        let by_biases = gradient.values.split_off(map.pixels() * map.channels);
        self.put(target, Tensor { extent: extent(map), ..gradient });
        if learn {
            self.add_gradient(attention.table, by_table);
            self.add_gradient(attention.biases, by_biases);
        }
    }

    /// All pixels of `map` in one row, and after them one that stands for all padding.
    fn with_padding(&self, attention: &WindowAttention, map: &View) -> Tensor {
        let values = [self.get(map).values, self.parameter(attention.biases)].concat();
        Tensor { extent: [1, 1, map.pixels() + 1, map.channels], values }
    }

    /// Calls `visit(head, pixel, weights)` with the weights that a pixel gives to its window.
    fn for_each_window_query(
        &self,
        attention: &WindowAttention,
        map: &View,
        input: &Tensor,
        mut visit: impl FnMut(usize, usize, &[Weight]),
    ) {
        let table = self.parameter(attention.table);
        for index in 0..attention.windows(map) * attention.heads {
            let (window, head) = (index / attention.heads, index % attention.heads);
            let tokens: Vec<_> = attention.window(map, window).collect();
            let [query, key, _] = attention.operands(head);
            for (i, own) in tokens.iter().enumerate() {
                let Some(own_pixel) = own.pixel else { continue };
                let logits = tokens.iter().enumerate().map(|(j, other)| {
                    let pixel = other.pixel.unwrap_or(map.pixels());
                    let entry = attention.table_row(i, j) * attention.heads + head;
                    let product = dot(vector(input, own_pixel, &query), vector(input, pixel, &key));
                    let mask = if own.region == other.region { 0.0 } else { WindowAttention::MASK };
                    let value = attention.scale() * product + table[entry] + f64::from(mask);
                    Weight { pixel, entry, value }
                });
                let mut weights: Vec<_> = logits.collect();
                let largest = weights.iter().map(|logit| logit.value).fold(f64::MIN, f64::max);
                let sum: f64 = weights.iter().map(|logit| (logit.value - largest).exp()).sum();
                weights.iter_mut().for_each(|it| it.value = (it.value - largest).exp() / sum);
                visit(head, own_pixel, &weights);
            }
        }
    }
}
