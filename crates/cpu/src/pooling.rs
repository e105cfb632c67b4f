//! Max and average pooling. Gradients are gathered, so that no two tasks write one pixel.

use super::context::Context;
use super::movement::{add_scaled, add_to_pixels, for_each_row};
use super::simd::{MAX_LANES, Vector, for_lanes, vectorized};
use super::tensor::{Ptr, Tensor, trim};
use darknet_ops::{Axis, Target, View, Window};
use std::ops::Range;

/// The taps (window cells) of an output that lie inside the input, whose size is `extent`.
#[inline(always)]
fn taps_inside(axis: Axis, output: usize, extent: usize) -> Range<usize> {
    trim(0..axis.size, |tap| axis.source(output, tap, extent).is_some())
}

/// The input cell that a tap reads. The tap must lie inside the input.
#[inline(always)]
const fn cell(axis: Axis, output: usize, tap: usize) -> usize {
    output * axis.stride + tap * axis.dilation - axis.padding
}

/// The outputs in `0..extent` whose windows span the cell `input`.
#[inline(always)]
fn windows_at(axis: Axis, input: usize, extent: usize) -> Range<usize> {
    let padded = input + axis.padding;
    let first = padded.saturating_sub((axis.size - 1) * axis.dilation).div_ceil(axis.stride);
    first..extent.min(padded / axis.stride + 1)
}

/// The tap through which `output` reads `input`, or `None` if dilation skips that cell.
#[inline(always)]
fn tap_of(axis: Axis, input: usize, output: usize) -> Option<usize> {
    let distance = input + axis.padding - output * axis.stride;
    match axis.dilation {
        1 => Some(distance),
        dilation => distance.is_multiple_of(dilation).then(|| distance / dilation),
    }
}

/// For each output of a max-pool, the number of the tap that had the maximum.
#[derive(Clone, Copy)]
struct Argmax {
    buffer: Ptr,
    first: usize,
    stride: usize,
}

impl Argmax {
    fn new(context: &Context<'_>, view: &View) -> Self {
        Self { buffer: context.argmax(view), first: view.first, stride: view.stride }
    }

    #[inline(always)]
    fn at(&self, pixel: usize, channel: usize) -> *mut u16 {
        self.buffer.0.cast::<u16>().wrapping_add(pixel * self.stride + self.first + channel)
    }

    #[inline(always)]
    unsafe fn load<V: Vector>(&self, pixel: usize, channel: usize, lanes: usize) -> V {
        // SAFETY: the caller guarantees access to `lanes` indices, and no more are read.
        unsafe {
            if lanes == V::LANES {
                return V::load_u16(self.at(pixel, channel));
            }
            let mut padded = [0; MAX_LANES];
            self.at(pixel, channel).copy_to(padded.as_mut_ptr(), lanes);
            V::load_u16(padded.as_ptr())
        }
    }

    #[inline(always)]
    unsafe fn store<V: Vector>(&self, pixel: usize, channel: usize, taps: V, lanes: usize) {
        // SAFETY: the caller guarantees access to `lanes` indices, and no more are written.
        unsafe {
            if lanes == V::LANES {
                return taps.store_u16(self.at(pixel, channel));
            }
            let mut padded = [0; MAX_LANES];
            taps.store_u16(padded.as_mut_ptr());
            self.at(pixel, channel).copy_from(padded.as_ptr(), lanes);
        }
    }
}

pub fn max<V: Vector>(
    context: &Context<'_>,
    window: Window,
    input: &View,
    output: &View,
    argmax: Option<&View>,
) {
    let (input, output) = (context.tensor(input), context.tensor(output));
    let argmax = argmax.map(|view| Argmax::new(context, view));
    for_each_row(context, &output, &|image, y| {
        vectorized!(V, {
            let rows = taps_inside(window.y, y, input.height);
            for x in 0..output.width {
                let (pixel, columns) =
                    (output.index(image, y, x), taps_inside(window.x, x, input.width));
                let taps =
                    ClippedWindow::new(window, &input, [image, y, x], [rows.clone(), columns]);
                for_lanes!(V, output.channels, |c, lanes| {
                    // SAFETY: the taps lie inside the input, and the row is used by no other task.
                    unsafe {
                        let largest = match argmax {
                            None => taps.largest::<V>(c, lanes).0,
                            Some(argmax) => {
                                let (largest, best_tap) = taps.largest::<V>(c, lanes);
                                argmax.store(pixel, c, best_tap, lanes);
                                largest
                            }
                        };
                        (output.pixel(pixel) + c).store(largest, lanes);
                    }
                });
            }
        });
    });
}

/// The part of a window that lies inside the input.
struct ClippedWindow {
    first: Ptr,
    first_tap: f32,
    window_width: f32,
    rows: usize,
    columns: usize,
    row_step: usize,
    column_step: usize,
}

impl ClippedWindow {
    #[inline(always)]
    fn new(
        window: Window,
        input: &Tensor,
        [image, y, x]: [usize; 3],
        [rows, columns]: [Range<usize>; 2],
    ) -> Self {
        let empty = rows.is_empty() || columns.is_empty();
        let first =
            || input.at(image, cell(window.y, y, rows.start), cell(window.x, x, columns.start));
        Self {
            first: if empty { input.start } else { first() },
            first_tap: (rows.start * window.x.size + columns.start) as f32,
            window_width: window.x.size as f32,
            rows: if empty { 0 } else { rows.len() },
            columns: columns.len(),
            row_step: window.y.dilation * input.width * input.stride,
            column_step: window.x.dilation * input.stride,
        }
    }

    #[inline(always)]
    fn at(&self, row: usize, column: usize) -> Ptr {
        self.first + (row * self.row_step + column * self.column_step)
    }

    /// The first largest value, and the number of its tap.
    #[inline(always)]
    unsafe fn largest<V: Vector>(&self, c: usize, lanes: usize) -> (V, V) {
        if self.rows == 0 {
            return (V::zero(), V::zero());
        }
        let mut row_tap = V::splat(self.first_tap);
        let (mut largest, mut best_tap) = (V::splat(f32::NEG_INFINITY), row_tap);
        for row in 0..self.rows {
            let mut tap = row_tap;
            for column in 0..self.columns {
                // SAFETY: the caller guarantees access to the channels.
                let value: V = unsafe { (self.at(row, column) + c).load(lanes) };
                best_tap = value.if_greater(largest, tap, best_tap);
                largest = largest.max(value);
                tap = tap + V::splat(1.0);
            }
            row_tap = row_tap + V::splat(self.window_width);
        }
        (largest, best_tap)
    }
}

pub fn max_backward<V: Vector>(
    context: &Context<'_>,
    window: Window,
    argmax: &View,
    output_gradient: &View,
    &Target { view, accumulate }: &Target,
) {
    let (upstream, target) = (context.tensor(output_gradient), context.tensor(&view));
    let argmax = Argmax::new(context, argmax);
    for_each_row(context, &target, &|image, y| {
        vectorized!(V, {
            let rows = windows_at(window.y, y, upstream.height);
            for x in 0..target.width {
                let (to, columns) =
                    (target.at(image, y, x), windows_at(window.x, x, upstream.width));
                let mut written = accumulate;
                for row in rows.clone() {
                    for column in columns.clone() {
                        let taps = tap_of(window.y, y, row).zip(tap_of(window.x, x, column));
                        let Some((tap_y, tap_x)) = taps else { continue };
                        let tap = V::splat((tap_y * window.x.size + tap_x) as f32);
                        let pixel = upstream.index(image, row, column);
                        for_lanes!(V, target.channels, |c, lanes| {
                            // SAFETY: the output pixel exists, and no other task has this row.
                            unsafe {
                                let gradient = (upstream.pixel(pixel) + c).load(lanes);
                                let routed =
                                    argmax.load::<V>(pixel, c, lanes).if_equal(tap, gradient);
                                (to + c).put(routed, lanes, written);
                            }
                        });
                        written = true;
                    }
                }
                if !written {
                    // SAFETY: the row is used by no other task.
                    unsafe { to.slice_mut(target.channels).fill(0.0) };
                }
            }
        });
    });
}

pub fn average(context: &Context<'_>, window: Window, input: &View, view: &View) {
    let (input, output) = (context.tensor(input), context.tensor(view));
    add_to_pixels(context, &view.assign(), |pixel, sums| {
        let position @ [_, y, x] = output.position(pixel);
        let inside =
            [taps_inside(window.y, y, input.height), taps_inside(window.x, x, input.width)];
        let taps = ClippedWindow::new(window, &input, position, inside);
        let share = 1.0 / (taps.rows * taps.columns) as f32;
        for row in 0..taps.rows {
            for column in 0..taps.columns {
                // SAFETY: the taps lie inside the input.
                add_scaled(sums, share, unsafe { taps.at(row, column).slice(input.channels) });
            }
        }
    });
}

pub fn average_backward(context: &Context<'_>, window: Window, upstream: &View, target: &Target) {
    let (upstream, input) = (context.tensor(upstream), context.tensor(&target.view));
    add_to_pixels(context, target, |pixel, sums| {
        let [image, y, x] = input.position(pixel);
        let reading = |axis, at, extent| {
            windows_at(axis, at, extent).filter(move |&output| tap_of(axis, at, output).is_some())
        };
        for row in reading(window.y, y, upstream.height) {
            let rows = taps_inside(window.y, row, input.height).len();
            for column in reading(window.x, x, upstream.width) {
                let cells = rows * taps_inside(window.x, column, input.width).len();
                // SAFETY: the output pixel exists.
                let gradients = unsafe { upstream.values(upstream.index(image, row, column)) };
                add_scaled(sums, 1.0 / cells as f32, gradients);
            }
        }
    });
}
