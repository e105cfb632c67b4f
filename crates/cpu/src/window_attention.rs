//! Attention within windows. A task takes one head of some windows, and copies each window's
//! operands into its scratch, which rolls and pads them.
//!
//! As in `attention.rs`, a square matrix has a row for each key and a column for each query, so
//! that the softmax runs down the columns in whole vectors. Stale columns after the last do no harm.

use super::activation_fn::exp_of_negative;
use super::context::{Context, PerThread};
use super::conv::Partials;
use super::gemm::{Left, Product, Right};
use super::packing;
use super::prefetch::{Lookahead, prefetch};
use super::simd::{Vector, for_lanes, vectorized};
use super::tensor::{CACHE_LINE, Ptr, Split, Tensor, unravel};
use darknet_ops::{Target, View, WindowAttention};
use std::ops::Range;

const MAX_TOKENS: usize = WindowAttention::MAX_SIZE.pow(2);
/// Fixed, so that the order of additions does not depend on the number of threads.
const WANTED_TASKS: usize = 96;

pub fn forward<V: Vector>(
    context: &mut Context<'_>,
    attention: &WindowAttention,
    map: &View,
    output: &View,
) {
    let (pass, output) = (Pass::new(context, attention, map), context.tensor(output));
    let narrow = [(); 3].map(|()| context.thread_scratch(pass.narrow_floats()));
    let square = [(); 2].map(|()| context.thread_scratch(pass.square_floats()));
    pass.run(context, &|mut task, thread| {
        let (operands, [biases, weights]) =
            (narrow.map(|it| it.of(thread)), square.map(|it| it.of(thread)));
        let [result, ..] = attention.operands(task.head);
        // SAFETY: the scratch is this thread's, and each task has separate results.
        unsafe {
            task.expand_table(biases);
            for window in pass.parts.range(task.part) {
                task.weigh::<V>(window, operands, biases, weights);
                task.sum_over_keys::<V>(weights, operands[2]);
                task.scatter::<V>(1.0, output.slice(result.clone()), false, None);
            }
        }
    });
}

pub fn backward<V: Vector>(
    context: &mut Context<'_>,
    attention: &WindowAttention,
    [map, output_gradient]: [&View; 2],
    &Target { view, accumulate }: &Target,
    learn: bool,
) {
    let pass = Pass::new(context, attention, map);
    let (output_gradient, gradient) = (context.tensor(output_gradient), context.tensor(&view));
    let narrow = [(); 4].map(|()| context.thread_scratch(pass.narrow_floats()));
    let square = [(); 4].map(|()| context.thread_scratch(pass.square_floats()));
    let learned = [attention.table, attention.biases];
    let partials = learned.map(|param| Partials::new(context, pass.parts.count(), param.len));
    let scale = attention.scale() as f32;
    pass.run(context, &|mut task, thread| {
        let [queries, keys, values, upstream] = narrow.map(|it| it.of(thread));
        let [biases, weights, slopes, slope_sums] = square.map(|it| it.of(thread));
        let [by_table, by_biases] = partials.map(|partials| partials.part(task.part));
        let channels = attention.operands(task.head);
        let [by_query, by_key, by_value] = channels.clone().map(|part| gradient.slice(part));
        let padding = channels.clone().map(|part| by_biases + part.start);
        // SAFETY: the scratch is this thread's, and each task has separate gradients.
        unsafe {
            task.expand_table(biases);
            slope_sums.slice_mut(pass.square_floats()).fill(0.0);
            padding.iter().for_each(|sums| sums.slice_mut(attention.head_width).fill(0.0));
            for window in pass.parts.range(task.part) {
                task.weigh::<V>(window, [queries, keys, values], biases, weights);
                task.gather::<V>(output_gradient.slice(channels[0].clone()), None, upstream);
                task.dot_products::<V>(values, upstream, slopes);
                task.softmax_backward::<V>(weights, slopes, slope_sums);
                task.sum_over_keys::<V>(slopes, keys);
                task.scatter::<V>(scale, by_query, accumulate, None);
                task.sum_over_queries::<V>(slopes, queries);
                task.scatter::<V>(scale, by_key, accumulate, Some(padding[1]));
                task.sum_over_queries::<V>(weights, upstream);
                task.scatter::<V>(1.0, by_value, accumulate, Some(padding[2]));
            }
            task.fold_table(slope_sums, by_table);
        }
    });
    if learn {
        for (partials, param) in partials.iter().zip(learned) {
            partials.add_to(context, context.gradient(param), |index| index);
        }
    }
}

/// What all tasks of an op share.
struct Pass<'a> {
    attention: &'a WindowAttention,
    map: &'a View,
    input: Tensor,
    table: Ptr,
    biases: Ptr,
    /// The ranges of windows.
    parts: Split,
    /// The floats from row to row of a narrow matrix, which has a head's channels for each token.
    narrow_step: usize,
    square_step: usize,
    results: PerThread,
}

impl<'a> Pass<'a> {
    fn new(context: &mut Context<'_>, attention: &'a WindowAttention, map: &'a View) -> Self {
        assert!(attention.tokens() <= MAX_TOKENS, "a window must fit its specification");
        let windows = attention.windows(map);
        let [narrow_step, square_step] =
            [attention.head_width, attention.tokens()].map(|n| n.next_multiple_of(CACHE_LINE));
        Self {
            attention,
            map,
            input: context.tensor(map),
            table: context.param(attention.table),
            biases: context.param(attention.biases),
            parts: Split::new(windows, windows.div_ceil(WANTED_TASKS.div_ceil(attention.heads)), 1),
            narrow_step,
            square_step,
            results: context.thread_scratch(narrow_step * square_step),
        }
    }

    const fn narrow_floats(&self) -> usize {
        self.attention.tokens() * self.narrow_step
    }

    const fn square_floats(&self) -> usize {
        self.attention.tokens() * self.square_step
    }

    /// Calls `work(task, thread)` for each head of each part.
    fn run(&self, context: &Context<'_>, work: &(dyn Fn(Task<'_>, usize) + Sync)) {
        let counts = [self.parts.count(), self.attention.heads];
        context.parallel(counts.iter().product(), |task, thread| {
            let ([part, head], results) = (unravel(task, counts), self.results.of(thread));
            let (pixels, regions) = ([None; MAX_TOKENS], [0.0; MAX_TOKENS]);
            work(Task { pass: self, part, head, results, pixels, regions }, thread);
        });
    }
}

/// The caller of each method guarantees access to the matrices and tensors that it passes.
struct Task<'a> {
    pass: &'a Pass<'a>,
    part: usize,
    head: usize,
    /// Room for a narrow matrix, or for its transpose.
    results: Ptr,
    /// The tokens of the current window.
    pixels: [Option<usize>; MAX_TOKENS],
    regions: [f32; MAX_TOKENS],
}

impl Task<'_> {
    const fn tokens(&self) -> usize {
        self.pass.attention.tokens()
    }

    /// The start of each vector of columns of a square matrix.
    #[inline(always)]
    fn columns<V: Vector>(&self) -> std::iter::StepBy<Range<usize>> {
        (0..self.tokens()).step_by(V::LANES)
    }

    /// Calls `visit` with each index into a square matrix, and that of its entry in the table.
    #[inline(always)]
    fn for_each_pair(&self, mut visit: impl FnMut(usize, usize)) {
        let (attention, size) = (self.pass.attention, self.pass.attention.size);
        for key in 0..self.tokens() {
            for first in (0..self.tokens()).step_by(size) {
                let (at, row) =
                    (key * self.pass.square_step + first, attention.table_row(first, key));
                (0..size).for_each(|x| visit(at + x, (row + x) * attention.heads + self.head));
            }
        }
    }

    unsafe fn expand_table(&self, square: Ptr) {
        // SAFETY: the table has an entry for each pair.
        self.for_each_pair(|at, entry| unsafe {
            (square + at).set((self.pass.table + entry).get())
        });
    }

    /// The adjoint of `expand_table`. It assigns this head's entries.
    unsafe fn fold_table(&self, square: Ptr, table: Ptr) {
        let attention = self.pass.attention;
        // SAFETY: no other task has this head's entries.
        unsafe {
            for entry in (self.head..attention.table.len).step_by(attention.heads) {
                (table + entry).set(0.0);
            }
            self.for_each_pair(|at, entry| {
                (table + entry).set((table + entry).get() + (square + at).get())
            });
        }
    }

    /// Moves on to a window: fills `operands` with its queries, keys and values, and `weights`.
    unsafe fn weigh<V: Vector>(
        &mut self,
        window: usize,
        operands: [Ptr; 3],
        biases: Ptr,
        weights: Ptr,
    ) {
        let pass = self.pass;
        pass.attention.window(pass.map, window).enumerate().for_each(|(index, token)| {
            (self.pixels[index], self.regions[index]) = (token.pixel, token.region.into());
        });
        // SAFETY: the biases are as many as the input's channels.
        unsafe {
            for (channels, to) in pass.attention.operands(self.head).into_iter().zip(operands) {
                let padding = pass.biases + channels.start;
                self.gather::<V>(pass.input.slice(channels), Some(padding), to);
            }
            self.dot_products::<V>(operands[1], operands[0], weights);
            self.softmax::<V>(weights, biases);
        }
    }

    /// Copies the window into a narrow matrix. Its padding gets `padding`, or zeros.
    unsafe fn gather<V: Vector>(&self, tensor: Tensor, padding: Option<Ptr>, narrow: Ptr) {
        let next_window = self.pass.attention.size * tensor.stride;
        vectorized!(V, {
            for (token, pixel) in self.pixels[..self.tokens()].iter().enumerate() {
                let to = narrow + token * self.pass.narrow_step;
                let from = pixel.map(|pixel| tensor.pixel(pixel)).or(padding);
                // SAFETY: the window's pixels exist, and rows are whole vectors long.
                unsafe {
                    let Some(from) = from else {
                        to.slice_mut(tensor.channels).fill(0.0);
                        continue;
                    };
                    for_lanes!(V, tensor.channels, |c, lanes| {
                        prefetch((from + (next_window + c)).0);
                        (to + c).store((from + c).load::<V>(lanes), V::LANES);
                    });
                }
            }
        });
    }

    /// Writes `scale * results` to the window's pixels, and adds that of its padding to `padding`.
    unsafe fn scatter<V: Vector>(
        &self,
        scale: f32,
        tensor: Tensor,
        accumulate: bool,
        padding: Option<Ptr>,
    ) {
        let next_window = self.pass.attention.size * tensor.stride;
        vectorized!(V, {
            for (token, pixel) in self.pixels[..self.tokens()].iter().enumerate() {
                let from = self.results + token * self.pass.narrow_step;
                let Some(to) = pixel.map(|pixel| tensor.pixel(pixel)).or(padding) else { continue };
                for_lanes!(V, tensor.channels, |c, lanes| {
                    prefetch((to + (next_window + c)).0);
                    // SAFETY: no other task has these channels of the window or of `padding`.
                    unsafe {
                        let values = (from + c).load::<V>(V::LANES).scale(scale);
                        (to + c).put(values, lanes, accumulate || pixel.is_none());
                    }
                });
            }
        });
    }

    /// `square[key][query] = of_keys[key] · of_queries[query]`
    unsafe fn dot_products<V: Vector>(&self, of_keys: Ptr, of_queries: Ptr, square: Ptr) {
        let Pass { narrow_step, square_step, attention, .. } = *self.pass;
        let (tokens, depth) = (self.tokens(), attention.head_width);
        let product = Product {
            left: Left::rows(of_keys, narrow_step),
            right: Right::rows::<V>(self.results, square_step),
            result: square,
            result_step: square_step,
            rows: tokens,
            columns: tokens,
            depth,
            accumulate: false,
        };
        vectorized!(V, {
            // SAFETY: `results` has room for the transpose.
            unsafe {
                packing::transpose::<V>(
                    of_queries,
                    narrow_step,
                    [tokens, depth],
                    self.results,
                    square_step,
                );
                product.compute::<V>(&mut { Lookahead::NONE });
            }
        });
    }

    /// `results[query] = the sum over keys of square[key][query] * narrow[key]`
    unsafe fn sum_over_keys<V: Vector>(&self, square: Ptr, narrow: Ptr) {
        // SAFETY: as the caller guarantees.
        unsafe { self.multiply::<V>(Left::transposed(square, self.pass.square_step), narrow) };
    }

    /// `results[key] = the sum over queries of square[key][query] * narrow[query]`
    unsafe fn sum_over_queries<V: Vector>(&self, square: Ptr, narrow: Ptr) {
        // SAFETY: as the caller guarantees.
        unsafe { self.multiply::<V>(Left::rows(square, self.pass.square_step), narrow) };
    }

    unsafe fn multiply<V: Vector>(&self, left: Left, narrow: Ptr) {
        let product = Product {
            left,
            right: Right::rows::<V>(narrow, self.pass.narrow_step),
            result: self.results,
            result_step: self.pass.narrow_step,
            rows: self.tokens(),
            columns: self.pass.attention.head_width,
            depth: self.tokens(),
            accumulate: false,
        };
        // SAFETY: `results` has room for a narrow matrix.
        unsafe { product.compute::<V>(&mut { Lookahead::NONE }) };
    }

    /// Turns the products of keys and queries into weights.
    unsafe fn softmax<V: Vector>(&self, scores: Ptr, biases: Ptr) {
        let (scale, step) = (self.pass.attention.scale() as f32, self.pass.square_step);
        let regions = &self.regions[..self.tokens()];
        vectorized!(V, {
            let mask = V::splat(WindowAttention::MASK);
            for first in self.columns::<V>() {
                let column = (0..regions.len()).map(|key| key * step + first);
                let (mut largest, mut sum) = (V::splat(f32::MIN), V::zero());
                // SAFETY: the matrices' rows and `self.regions` are whole vectors long.
                unsafe {
                    let own_regions = V::load(self.regions.as_ptr().add(first), V::LANES);
                    for (at, &region) in column.clone().zip(regions) {
                        let masked = mask - own_regions.if_equal(V::splat(region), mask);
                        let bias = (biases + at).load::<V>(V::LANES) + masked;
                        let logit = (scores + at).load::<V>(V::LANES).scale_add(scale, bias);
                        (scores + at).store(logit, V::LANES);
                        largest = largest.max(logit);
                    }
                    for at in column.clone() {
                        let power = exp_of_negative((scores + at).load::<V>(V::LANES) - largest);
                        (scores + at).store(power, V::LANES);
                        sum = sum + power;
                    }
                    let inverse = V::splat(1.0) / sum;
                    for at in column {
                        (scores + at).store((scores + at).load::<V>(V::LANES) * inverse, V::LANES);
                    }
                }
            }
        });
    }

    /// Turns `slopes` from the gradient of the weights into that of the logits, and adds it to `sums`.
    unsafe fn softmax_backward<V: Vector>(&self, weights: Ptr, slopes: Ptr, sums: Ptr) {
        let (tokens, step) = (self.tokens(), self.pass.square_step);
        vectorized!(V, {
            for first in self.columns::<V>() {
                let (column, mut mean) = ((0..tokens).map(|key| key * step + first), V::zero());
                // SAFETY: the matrices' rows are whole vectors long.
                unsafe {
                    for at in column.clone() {
                        let weight: V = (weights + at).load(V::LANES);
                        mean = weight.mul_add((slopes + at).load(V::LANES), mean);
                    }
                    for at in column {
                        let weight: V = (weights + at).load(V::LANES);
                        let slope = weight * ((slopes + at).load::<V>(V::LANES) - mean);
                        (slopes + at).store(slope, V::LANES);
                        (sums + at).put(slope, V::LANES, true);
                    }
                }
            }
        });
    }
}
