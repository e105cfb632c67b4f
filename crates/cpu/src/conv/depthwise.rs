//! Depthwise convolutions, vectorised along the channels. `sweep.rs` defines sweep and tap.

use super::epilogue::Epilogue;
use super::partials::Partials;
use super::sweep::Sweep;
use super::{Convolution, WeightGradient};
use crate::activate::Finish;
use crate::context::Context;
use crate::prefetch::prefetch;
use crate::simd::{MAX_LANES, Vector, for_lanes, vectorized};
use crate::tensor::{Ptr, Split, Tensor, unravel};
use std::ops::Range;

/// The number of adjacent pixels that are computed together and share each load of a weight.
const PIXELS_AT_ONCE: usize = 5;
static PADDING: [f32; MAX_LANES] = [0.0; MAX_LANES];

pub fn convolve<V: Vector>(context: &mut Context<'_>, conv: &Convolution<'_>) {
    let Convolution { source, target, accumulate, .. } = *conv;
    let packed = pack::<V>(context, conv);
    let height = conv.sweep(0).y.positions;
    let rows = target.images * height;
    let bands = Split::new(rows, rows.div_ceil(conv.wanted_tasks(context)), 1);
    let mut epilogue = Epilogue::new(context, conv, bands.count());
    let finish = epilogue.take_finish();
    context.parallel(bands.count(), |band, _| {
        for (index, row) in bands.range(band).enumerate() {
            let [image, y] = unravel(row, [target.images, height]);
            // SAFETY: no other task has these rows, or their partial sums.
            unsafe {
                for phase in 0..conv.sweeps() {
                    let sweep = conv.sweep(phase);
                    let weights = packed + conv.first_tap(phase) * V::LANES;
                    let taps = conv.weights.taps;
                    if y < sweep.y.positions {
                        Row { sweep, image, y, source, target, accumulate, weights, taps, finish }
                            .convolve::<V>();
                    }
                }
                let pixels = row * target.width..(row + 1) * target.width;
                epilogue.apply::<V>(band, index == 0, target, pixels, 0..target.channels);
            }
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

/// One row of a sweep's positions.
#[derive(Clone, Copy)]
struct Row {
    sweep: Sweep,
    image: usize,
    y: usize,
    source: Tensor,
    target: Tensor,
    accumulate: bool,
    /// The sweep's weights for the first vector of channels. Each vector has `taps` in all.
    weights: Ptr,
    taps: usize,
    finish: Option<Finish>,
}

impl Row {
    unsafe fn convolve<V: Vector>(&self) {
        let x = self.sweep.x;
        // SAFETY: the caller guarantees access to the row. Constants let the compiler share loads.
        unsafe {
            match [x.taps, x.spacing, x.step] {
                [1, _, 1] => vectorized!(V, { self.sweep_along::<V>([1, 1, 1]) }),
                [2, 1, 1] => vectorized!(V, { self.sweep_along::<V>([2, 1, 1]) }),
                [3, 1, 1] => vectorized!(V, { self.sweep_along::<V>([3, 1, 1]) }),
                [3, 1, 2] => vectorized!(V, { self.sweep_along::<V>([3, 1, 2]) }),
                [5, 1, 1] => vectorized!(V, { self.sweep_along::<V>([5, 1, 1]) }),
                [5, 1, 2] => vectorized!(V, { self.sweep_along::<V>([5, 1, 2]) }),
                [7, 1, 1] => vectorized!(V, { self.sweep_along::<V>([7, 1, 1]) }),
                other => vectorized!(V, { self.sweep_along::<V>(other) }),
            }
        }
    }

    /// `shape` is the taps along the row, their spacing, and the step between positions.
    #[inline(always)]
    unsafe fn sweep_along<V: Vector>(&self, shape: [usize; 3]) {
        let (Sweep { y, x, .. }, Self { source, target, .. }) = (self.sweep, *self);
        let rows = y.taps_inside(self.y);
        let top = if rows.is_empty() { 0 } else { y.source(self.y, rows.start) };
        let window = Window {
            top: source.at(self.image, top, 0),
            row_step: y.spacing * source.width * source.stride,
            weights: self.weights + rows.start * x.taps * V::LANES,
            rows: rows.len(),
        };
        let first_pixel = target.index(self.image, y.target(self.y), 0);
        let reach = x.reach(PIXELS_AT_ONCE);
        for first in (0..x.positions).step_by(PIXELS_AT_ONCE) {
            let (left, pixel) = (x.source(first, 0), first_pixel + x.target(first));
            let count = x.positions - first;
            // SAFETY: only columns inside the source are read, and only this row is written.
            unsafe {
                if count >= PIXELS_AT_ONCE && left < source.width && left + reach <= source.width {
                    self.pixels::<V, false>(&window, shape, left, pixel..pixel + PIXELS_AT_ONCE);
                } else {
                    self.pixels::<V, true>(&window, shape, left, pixel..pixel + count);
                }
            }
        }
    }

    /// Convolves adjacent positions. `left` is their first source column, which may be negative.
    #[inline(always)]
    unsafe fn pixels<V: Vector, const CLIPS: bool>(
        &self,
        window: &Window,
        [columns, spacing, step]: [usize; 3],
        left: usize,
        pixels: Range<usize>,
    ) {
        let Self { source, target, .. } = *self;
        let padding = Ptr(PADDING.as_ptr().cast_mut());
        let corner = window.top + left.wrapping_mul(source.stride);
        for_lanes!(V, target.channels, |c, lanes| {
            let mut sums = [V::zero(); PIXELS_AT_ONCE];
            let (mut from, mut weights) = ((corner + c).opaque(), window.weights + c * self.taps);
            // SAFETY: guaranteed by the caller.
            unsafe {
                for _ in 0..window.rows {
                    for column in 0..columns {
                        let weight: V = (weights + column * V::LANES).load(V::LANES);
                        for (i, sum) in sums.iter_mut().enumerate() {
                            let cell = i * step + column * spacing;
                            let is_inside = !CLIPS || left.wrapping_add(cell) < source.width;
                            // A choice of addresses, not a branch, so that the loads are shared.
                            let at = std::hint::select_unpredictable(
                                is_inside,
                                from + cell * source.stride,
                                padding,
                            );
                            *sum = weight.mul_add(at.load(lanes), *sum);
                        }
                    }
                    (from, weights) =
                        ((from + window.row_step).opaque(), weights + columns * V::LANES);
                }
                // The next row of positions is the first to read the source's next rows.
                for row in 0..self.sweep.y.step {
                    for cell in 0..PIXELS_AT_ONCE * step {
                        prefetch((from + (row * window.row_step + cell * source.stride)).0);
                    }
                }
                if let Some(finish) = &self.finish {
                    finish.apply(&mut sums, pixels.clone(), c, lanes);
                }
                let mut to = (target.pixel(pixels.start) + c).opaque();
                for (i, &sum) in sums.iter().enumerate() {
                    if !CLIPS || i < pixels.end - pixels.start {
                        to.put(sum, lanes, self.accumulate);
                        prefetch((to + target.width * target.stride).0);
                    }
                    to = to + self.sweep.x.target_step * target.stride;
                }
            }
        });
    }
}

/// The rows of the filter that lie inside the source.
struct Window {
    top: Ptr,
    row_step: usize,
    weights: Ptr,
    rows: usize,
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
    /// The taps of a filter's row that are summed together, and share each load of the gradient.
    const TAPS_AT_ONCE: usize = 3;
    let (WeightGradient { input, output_gradient, .. }, x) = (op, sweep.x);
    let rows = sweep.y.taps_inside(y);
    let gradients = output_gradient.at(image, y, 0);
    // What the next row of outputs will be the first to read.
    let next_input = sweep.y.step * input.width * input.stride;
    let next_gradient = output_gradient.width * output_gradient.stride;
    vectorized!(V, {
        for_lanes!(V, input.channels, |c, lanes| {
            for row in rows.clone() {
                let values = input.at(image, sweep.y.source(y, row), 0) + c;
                for first in (0..x.taps).step_by(TAPS_AT_ONCE) {
                    let prefetches = first == 0 && row + sweep.y.step >= rows.end;
                    let mut totals = [V::zero(); TAPS_AT_ONCE];
                    // SAFETY: only columns inside the input are read; the caller owns `sums`.
                    unsafe {
                        for position in 0..x.positions {
                            let at = gradients + (position * output_gradient.stride + c);
                            let gradient: V = at.load(lanes);
                            for (i, total) in totals.iter_mut().enumerate() {
                                let column = x.source(position, first + i);
                                if column < input.width {
                                    let at = values + column * input.stride;
                                    *total = gradient.mul_add(at.load(lanes), *total);
                                    if prefetches && i < x.step {
                                        prefetch((at + next_input).0);
                                    }
                                }
                            }
                            if prefetches {
                                prefetch((at + next_gradient).0);
                            }
                        }
                        for (column, total) in (first..x.taps).zip(totals) {
                            (sums + ((row * x.taps + column) * input.channels + c))
                                .put(total, lanes, true);
                        }
                    }
                }
            }
        });
    });
}
