//! Self-attention, a block of queries at a time.
//!
//! A block's matrices have a column for each query. So the softmax runs down the columns, in whole
//! vectors, and keys and values are multiplied where they lie.

use super::activation_fn::exp_of_negative;
use super::context::{Context, PerThread};
use super::gemm::{Left, Product, Right};
use super::packing;
use super::prefetch::Lookahead;
use super::simd::{Vector, vectorized};
use super::tensor::{CACHE_LINE, Ptr, Tensor, chunks, unravel};
use darknet_ops::{Attention, Target, View};
use std::ops::Range;

/// The most queries in a block, and the floats from row to row of its matrices.
const COLUMNS: usize = 32;

pub fn forward<V: Vector>(
    context: &mut Context<'_>,
    attention: Attention,
    input: &View,
    output: &View,
) {
    let (input, output) = (context.tensor(input), context.tensor(output));
    let tokens = input.height * input.width;
    let (weights, narrow) =
        (context.thread_scratch(tokens * COLUMNS), narrow_scratch(context, attention));
    let counts = [input.images, attention.heads, tokens.div_ceil(COLUMNS)];
    context.parallel(counts.iter().product(), |task, thread| {
        let [image, head, block] = unravel(task, counts);
        let [query, key, value] = attention.operands(head).map(|part| matrix(input, image, part));
        let queries = block * COLUMNS..tokens.min((block + 1) * COLUMNS);
        let (block, weights) = (Block { queries, narrow: narrow.of(thread) }, weights.of(thread));
        // SAFETY: the scratch is this thread's, and each task has separate results.
        unsafe {
            block.dot_products::<V>(key, query, weights);
            block.softmax::<V>(weights, tokens, attention.scale() as f32);
            block.gather::<V>(weights, value, matrix(output, image, attention.result(head)), false);
        }
    });
}

pub fn backward<V: Vector>(
    context: &mut Context<'_>,
    attention: Attention,
    input: &View,
    output_gradient: &View,
    target: &Target,
) {
    let [input, upstream, gradient] =
        [input, output_gradient, &target.view].map(|view| context.tensor(view));
    let (tokens, scale) = (input.height * input.width, attention.scale() as f32);
    let scratch = [(); 2].map(|()| context.thread_scratch(tokens * COLUMNS));
    let narrow = narrow_scratch(context, attention);
    // Every block adds to all keys and values, so one task takes them all, in order.
    context.parallel(input.images * attention.heads, |task, thread| {
        let [image, head] = unravel(task, [input.images, attention.heads]);
        let [[query, key, value], [by_query, by_key, by_value]] = [input, gradient]
            .map(|tensor| attention.operands(head).map(|part| matrix(tensor, image, part)));
        let upstream = matrix(upstream, image, attention.result(head));
        let [weights, slopes] = scratch.map(|scratch| scratch.of(thread));
        for queries in chunks(0..tokens, COLUMNS) {
            let accumulate = target.accumulate || queries.start > 0;
            let block = Block { queries, narrow: narrow.of(thread) };
            // SAFETY: the scratch is this thread's, and each task has separate gradients.
            unsafe {
                block.dot_products::<V>(key, query, weights);
                block.softmax::<V>(weights, tokens, scale);
                block.dot_products::<V>(value, upstream, slopes);
                block.softmax_backward::<V>(weights, slopes, tokens, scale);
                block.gather::<V>(slopes, key, by_query, target.accumulate);
                block.scatter::<V>(slopes, query, by_key, accumulate);
                block.scatter::<V>(weights, upstream, by_value, accumulate);
            }
        }
    });
}

fn narrow_scratch(context: &mut Context<'_>, attention: Attention) -> PerThread {
    let width = attention.key_width.max(attention.value_width);
    context.thread_scratch(COLUMNS * width.next_multiple_of(CACHE_LINE))
}

/// Some channels of one image, with a row for each pixel.
fn matrix(tensor: Tensor, image: usize, channels: Range<usize>) -> Tensor {
    let (start, tokens) = (tensor.at(image, 0, 0) + channels.start, tensor.height * tensor.width);
    Tensor::rows(start, tokens, channels.len(), tensor.stride)
}

/// Its methods take `scores`, a matrix with a row for each token and a column for each query.
struct Block {
    queries: Range<usize>,
    /// Room for the queries' rows of any one operand, or for their transpose.
    narrow: Ptr,
}

impl Block {
    /// `scores[token][query] = of_tokens[token] · of_queries[query]`
    unsafe fn dot_products<V: Vector>(&self, of_tokens: Tensor, of_queries: Tensor, scores: Ptr) {
        let (columns, depth) = (self.queries.len(), of_tokens.channels);
        let product = Product {
            left: Left::rows(of_tokens.start, of_tokens.stride),
            right: Right::rows::<V>(self.narrow, COLUMNS),
            result: scores,
            result_step: COLUMNS,
            rows: of_tokens.width,
            columns,
            depth,
            accumulate: false,
        };
        let (from, step) = (of_queries.pixel(self.queries.start), of_queries.stride);
        vectorized!(V, {
            // SAFETY: the caller guarantees access to the matrices.
            unsafe {
                packing::transpose::<V>(from, step, [columns, depth], self.narrow, COLUMNS);
                product.compute::<V>(&mut { Lookahead::NONE });
            }
        });
    }

    /// `results[query] = the sum over tokens of scores[token][query] * of_tokens[token]`
    unsafe fn gather<V: Vector>(
        &self,
        scores: Ptr,
        of_tokens: Tensor,
        results: Tensor,
        accumulate: bool,
    ) {
        let (rows, columns) = (results.channels, self.queries.len());
        let product = Product {
            left: Left::transposed(of_tokens.start, of_tokens.stride),
            right: Right::rows::<V>(scores, COLUMNS),
            result: self.narrow,
            result_step: COLUMNS,
            rows,
            columns,
            depth: of_tokens.width,
            accumulate,
        };
        let (to, step) = (results.pixel(self.queries.start), results.stride);
        vectorized!(V, {
            // SAFETY: the caller guarantees access to the matrices.
            unsafe {
                if accumulate {
                    packing::transpose::<V>(to, step, [columns, rows], self.narrow, COLUMNS);
                }
                product.compute::<V>(&mut { Lookahead::NONE });
                packing::transpose::<V>(self.narrow, COLUMNS, [rows, columns], to, step);
            }
        });
    }

    /// `results[token] = the sum over queries of scores[token][query] * of_queries[query]`
    unsafe fn scatter<V: Vector>(
        &self,
        scores: Ptr,
        of_queries: Tensor,
        results: Tensor,
        accumulate: bool,
    ) {
        let (columns, step) = (results.channels, results.channels.next_multiple_of(CACHE_LINE));
        let product = Product {
            left: Left::rows(scores, COLUMNS),
            right: Right::rows::<V>(self.narrow, step),
            result: results.start,
            result_step: results.stride,
            rows: results.width,
            columns,
            depth: self.queries.len(),
            accumulate,
        };
        vectorized!(V, {
            // SAFETY: the caller guarantees access to the matrices.
            unsafe {
                let (from, size) = (of_queries.pixel(self.queries.start), [product.depth, columns]);
                packing::copy_rows::<V>(from, of_queries.stride, size, self.narrow, step);
                product.compute::<V>(&mut { Lookahead::NONE });
            }
        });
    }

    /// Replaces each column by the softmax of `scale` times it.
    unsafe fn softmax<V: Vector>(&self, scores: Ptr, tokens: usize, scale: f32) {
        vectorized!(V, {
            // Whole vectors, since stale columns after the last do no harm.
            for first in (0..self.queries.len()).step_by(V::LANES) {
                let column = (0..tokens).map(|token| scores + (token * COLUMNS + first));
                let (mut largest, mut sum) = (V::splat(f32::MIN), V::zero());
                // SAFETY: the caller guarantees access to the matrix.
                unsafe {
                    for at in column.clone() {
                        largest = largest.max(at.load(V::LANES));
                    }
                    for at in column.clone() {
                        let power =
                            exp_of_negative((at.load::<V>(V::LANES) - largest).scale(scale));
                        at.store(power, V::LANES);
                        sum = sum + power;
                    }
                    let inverse = V::splat(1.0) / sum;
                    for at in column {
                        at.store(at.load::<V>(V::LANES) * inverse, V::LANES);
                    }
                }
            }
        });
    }

    /// Turns `slopes` from the gradient of `softmax`'s result, `weights`, into that of its input.
    unsafe fn softmax_backward<V: Vector>(
        &self,
        weights: Ptr,
        slopes: Ptr,
        tokens: usize,
        scale: f32,
    ) {
        vectorized!(V, {
            for first in (0..self.queries.len()).step_by(V::LANES) {
                let column = (0..tokens).map(|token| token * COLUMNS + first);
                let mut mean = V::zero();
                // SAFETY: the caller guarantees access to the matrices.
                unsafe {
                    for at in column.clone() {
                        let weight: V = (weights + at).load(V::LANES);
                        mean = weight.mul_add((slopes + at).load(V::LANES), mean);
                    }
                    for at in column {
                        let weight: V = (weights + at).load(V::LANES);
                        let slope = (slopes + at).load::<V>(V::LANES) - mean;
                        (slopes + at).store(weight.scale(scale) * slope, V::LANES);
                    }
                }
            }
        });
    }
}
