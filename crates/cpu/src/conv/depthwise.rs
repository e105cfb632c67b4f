//! Depthwise convolutions, vectorised along the channels. `sweep.rs` defines sweep and tap.

use super::epilogue::Epilogue;
use super::partials::Partials;
use super::sweep::Sweep;
use super::{Convolution, WeightGradient};
use crate::context::Context;
use crate::simd::{Vector, for_lanes, vectorized};
use crate::tensor::{CACHE_LINE, Ptr, Split, Tensor, chunks, trim, unravel};

/// The number of adjacent pixels that are computed together and share each load of a weight.
const PIXELS_AT_ONCE: usize = 5;
/// A band is one task's output rows. Thin bands would spend too long copying their borders.
const BAND_ROWS: usize = 10;

pub fn convolve<V: Vector>(context: &mut Context<'_>, conv: &Convolution<'_>) {
    let Convolution { source, target, accumulate, .. } = *conv;
    let packed = pack::<V>(context, conv);
    let largest_sweep = conv.sweep(0);
    let bands = Split::new(largest_sweep.y.positions, BAND_ROWS, 1);
    let wanted = context.wanted_tasks().div_ceil(target.images * bands.count());
    let blocks = Split::new(target.channels, target.channels.div_ceil(wanted), CACHE_LINE);
    let epilogue = Epilogue::new(context, conv, target.images * bands.count());
    let vectors = (0..conv.sweeps()).map(|index| Band::extent(&conv.sweep(index), bands.size));
    let padded = context
        .thread_scratch(vectors.map(|[rows, pitch]| rows * pitch).max().unwrap_or(0) * V::LANES);

    let counts = [target.images, bands.count(), blocks.count(), conv.sweeps()];
    context.parallel(counts.iter().product(), |task, thread| {
        let [image, band, block, index] = unravel(task, counts);
        let (sweep, channels, rows) = (conv.sweep(index), blocks.range(block), bands.range(band));
        let rows = rows.start..rows.end.min(sweep.y.positions);
        let pixels = target.index(image, rows.start, 0)..target.index(image, rows.end, 0);
        let sums_index = image * bands.count() + band;
        let band = Band {
            sweep,
            image,
            first_row: rows.start,
            rows: rows.len(),
            padded: padded.of(thread),
        };
        // SAFETY: no other task has these channels of this band, or of its partial sums.
        unsafe {
            for lanes in chunks(channels.clone(), V::LANES) {
                let weights =
                    packed + (lanes.start * conv.weights.taps + conv.first_tap(index) * V::LANES);
                band.pad::<V>(source.slice(lanes.clone()));
                band.convolve::<V>(weights, target.slice(lanes), accumulate);
            }
            epilogue.apply::<V>(sums_index, true, target, pixels, channels);
        }
    });
    epilogue.finalize(context);
}

/// Packs the weights as `[vector of channels][tap][lane]`, with the taps grouped by sweep.
fn pack<V: Vector>(context: &mut Context<'_>, conv: &Convolution<'_>) -> Ptr {
    let (weights, channels) = (conv.weights, conv.target.channels);
    let packed = context.prepared_buffer(weights.taps * channels.next_multiple_of(V::LANES));
    context.prepare(1, |_, _| {
        for (order, tap) in conv.taps_by_sweep().enumerate() {
            for c in 0..channels.next_multiple_of(V::LANES) {
                let to = packed + ((c / V::LANES * weights.taps + order) * V::LANES + c % V::LANES);
                // SAFETY: this is the only task, and the weights of `channels` exist.
                unsafe {
                    to.set(if c < channels {
                        (weights.start + (c * weights.taps + tap)).get()
                    } else {
                        0.0
                    });
                }
            }
        }
    });
    packed
}

/// A band for one vector of channels. Its input is copied with padding, to avoid bounds checks.
#[derive(Clone, Copy)]
struct Band {
    sweep: Sweep,
    image: usize,
    first_row: usize,
    rows: usize,
    padded: Ptr,
}

impl Band {
    /// The rows and columns of the padded copy.
    fn extent(Sweep { y, x, .. }: &Sweep, rows: usize) -> [usize; 2] {
        [y.reach(rows), x.reach(x.positions.next_multiple_of(PIXELS_AT_ONCE))]
    }

    unsafe fn pad<V: Vector>(self, source: Tensor) {
        let [rows, pitch] = Self::extent(&self.sweep, self.rows);
        let (top, left) = (self.sweep.y.source(self.first_row, 0), self.sweep.x.source(0, 0));
        let columns = trim(0..pitch, |column| left.wrapping_add(column) < source.width);
        vectorized!(V, {
            for row in 0..rows {
                let (y, to) = (top.wrapping_add(row), self.padded + row * pitch * V::LANES);
                let inside = if y < source.height { columns.clone() } else { 0..0 };
                // SAFETY: only pixels inside the source are read, and the caller owns the copy.
                unsafe {
                    for column in 0..inside.start {
                        (to + column * V::LANES).store(V::zero(), V::LANES);
                    }
                    for column in inside.clone() {
                        let from = source.at(self.image, y, left.wrapping_add(column));
                        (to + column * V::LANES).store(from.load::<V>(source.channels), V::LANES);
                    }
                    for column in inside.end..pitch {
                        (to + column * V::LANES).store(V::zero(), V::LANES);
                    }
                }
            }
        });
    }

    unsafe fn convolve<V: Vector>(self, weights: Ptr, target: Tensor, accumulate: bool) {
        let (Sweep { y, x, .. }, [_, pitch]) = (self.sweep, Self::extent(&self.sweep, self.rows));
        vectorized!(V, {
            let rows = [y.taps, y.spacing * pitch];
            let target_step = x.target_step * target.stride;
            for row in 0..self.rows {
                let mut from = self.padded + row * y.step * pitch * V::LANES;
                let mut to = target.at(self.image, y.target(self.first_row + row), x.target(0));
                for first in (0..x.positions).step_by(PIXELS_AT_ONCE) {
                    // SAFETY: the copy covers every tap, and only this row's outputs are written.
                    unsafe {
                        let sums: [V; PIXELS_AT_ONCE] = match [x.taps, x.spacing, x.step] {
                            [3, 1, 1] => sum_taps::<V>(from, weights, rows, [3, 1, 1]),
                            [3, 1, 2] => sum_taps::<V>(from, weights, rows, [3, 1, 2]),
                            [5, 1, 1] => sum_taps::<V>(from, weights, rows, [5, 1, 1]),
                            [5, 1, 2] => sum_taps::<V>(from, weights, rows, [5, 1, 2]),
                            [7, 1, 1] => sum_taps::<V>(from, weights, rows, [7, 1, 1]),
                            other => sum_taps::<V>(from, weights, rows, other),
                        };
                        for (i, &sum) in sums.iter().enumerate() {
                            if first + i < x.positions {
                                (to + i * target_step).put(sum, target.channels, accumulate);
                            }
                        }
                    }
                    (from, to) = (
                        from + PIXELS_AT_ONCE * x.step * V::LANES,
                        to + PIXELS_AT_ONCE * target_step,
                    );
                }
            }
        });
    }
}

/// Convolves adjacent pixels. Steps are in vectors; constant steps let the compiler share loads.
#[inline(always)]
unsafe fn sum_taps<V: Vector>(
    from: Ptr,
    weights: Ptr,
    [rows, row_step]: [usize; 2],
    [columns, column_step, pixel_step]: [usize; 3],
) -> [V; PIXELS_AT_ONCE] {
    let mut sums = [V::zero(); PIXELS_AT_ONCE];
    for row in 0..rows {
        for column in 0..columns {
            let from = from + (row * row_step + column * column_step) * V::LANES;
            // SAFETY: the caller guarantees access to every tap of every pixel.
            unsafe {
                let weight: V = (weights + (row * columns + column) * V::LANES).load(V::LANES);
                for (i, sum) in sums.iter_mut().enumerate() {
                    *sum = weight.mul_add((from + i * pixel_step * V::LANES).load(V::LANES), *sum);
                }
            }
        }
    }
    sums
}

pub fn weight_gradient<V: Vector>(context: &mut Context<'_>, op: &WeightGradient) {
    let sweep = Sweep::forward(op.window, &op.input, &op.output_gradient);
    let (taps, channels, rows) = (sweep.taps(), op.groups, sweep.images * sweep.y.positions);
    let parts = Split::new(rows, rows.div_ceil(Partials::wanted(taps * channels, 1)), 1);
    let partials = Partials::new(context, parts.count(), taps * channels);
    context.parallel(parts.count(), |part, _| {
        let sums = partials.part(part);
        // SAFETY: each task writes a separate partial gradient.
        unsafe {
            sums.slice_mut(taps * channels).fill(0.0);
            for row in parts.range(part) {
                correlate::<V>(
                    *op,
                    sweep,
                    [row / sweep.y.positions, row % sweep.y.positions],
                    sums,
                );
            }
        }
    });
    partials.add_to(context, op.gradient, |index| index % channels * taps + index / channels);
}

/// Adds one output row's terms of the weight gradient to `sums`, laid out as `[tap][channel]`.
unsafe fn correlate<V: Vector>(
    op: WeightGradient,
    sweep: Sweep,
    [image, y]: [usize; 2],
    sums: Ptr,
) {
    let WeightGradient { input, output_gradient, .. } = op;
    vectorized!(V, {
        for column in 0..sweep.x.taps {
            let xs = sweep.x.positions_inside(0..sweep.x.positions, column..column + 1);
            for row in if xs.is_empty() { 0..0 } else { sweep.y.taps_inside(y) } {
                let from =
                    input.at(image, sweep.y.source(y, row), sweep.x.source(xs.start, column));
                let gradient = output_gradient.at(image, y, xs.start);
                let sums = sums + (row * sweep.x.taps + column) * input.channels;
                for_lanes!(V, input.channels, |c, lanes| {
                    // Three accumulators, to hide the latency of an addition.
                    let [mut first, mut second, mut third] = [V::zero(); 3];
                    // SAFETY: these positions read inside the input; the caller owns `sums`.
                    unsafe {
                        for i in 0..xs.len() {
                            let x: V = (from + (i * sweep.x.step * input.stride + c)).load(lanes);
                            let d = (gradient + (i * output_gradient.stride + c)).load(lanes);
                            (first, second, third) = (second, third, x.mul_add(d, first));
                        }
                        (sums + c).put(first + second + third, lanes, true);
                    }
                });
            }
        }
    });
}
