//! Ops that scale or sum all pixels of an image alike: squeeze-and-excitation's, and `DropPath`.

use super::context::Context;
use super::movement::{add_scaled, add_to_pixels};
use super::simd::{Vector, for_lanes, vectorized};
use super::tensor::{CACHE_LINE, Tensor, chunks, unravel};
use darknet_ops::{DropPath, Target, View};
use std::ops::Range;

/// Calls `work(image, pixels)` for ranges that cover the tensor, each within one image.
fn for_each_range(
    context: &Context<'_>,
    tensor: Tensor,
    work: &(dyn Fn(usize, Range<usize>) + Sync),
) {
    let ranges = Tensor { images: 1, ..tensor }.split_pixels();
    context.parallel(tensor.images * ranges.count(), |task, _| {
        let [image, index] = unravel(task, [tensor.images, ranges.count()]);
        let (first, range) = (image * ranges.total, ranges.range(index));
        work(image, first + range.start..first + range.end);
    });
}

/// `target = scale * factors * input`, with one pixel of `factors` for each image. An absent input
/// counts as ones.
pub fn spread<V: Vector>(
    context: &Context<'_>,
    scale: f32,
    factors: &View,
    input: Option<&View>,
    &Target { view, accumulate }: &Target,
) {
    let (factors, output) = (context.tensor(factors), context.tensor(&view));
    let input = input.map(|view| context.tensor(view));
    for_each_range(context, output, &|image, pixels| {
        vectorized!(V, {
            for pixel in pixels {
                for_lanes!(V, output.channels, |c, lanes| {
                    // SAFETY: each task has separate pixels.
                    unsafe {
                        let mut y = (factors.pixel(image) + c).load::<V>(lanes).scale(scale);
                        if let Some(input) = &input {
                            y = y * (input.pixel(pixel) + c).load(lanes);
                        }
                        (output.pixel(pixel) + c).put(y, lanes, accumulate);
                    }
                });
            }
        });
    });
}

/// `target = scale * (the sum of left * right over each image's pixels)`. An absent `right` counts
/// as ones.
pub fn sum<V: Vector>(
    context: &mut Context<'_>,
    scale: f32,
    left: &View,
    right: Option<&View>,
    target: &Target,
) {
    const PIXELS_AT_A_TIME: usize = 8;
    let (left, right) = (context.tensor(left), right.map(|view| context.tensor(view)));
    let (ranges, channels) = (Tensor { images: 1, ..left }.split_pixels(), left.channels);
    let row = channels.next_multiple_of(CACHE_LINE);
    let partials = context.workspace(left.images * ranges.count() * row);
    let partial = |image: usize, index: usize| partials + (image * ranges.count() + index) * row;
    for_each_range(context, left, &|image, range| {
        let sums = partial(image, range.start % ranges.total / ranges.size);
        vectorized!(V, {
            for pixels in chunks(range.clone(), PIXELS_AT_A_TIME) {
                for_lanes!(V, channels, |c, lanes| {
                    let mut sum = V::zero();
                    // SAFETY: the pixels exist, and each task has a row of its own.
                    unsafe {
                        for pixel in pixels.clone() {
                            let x: V = (left.pixel(pixel) + c).load(lanes);
                            sum = match &right {
                                Some(right) => x.mul_add((right.pixel(pixel) + c).load(lanes), sum),
                                None => x + sum,
                            };
                        }
                        (sums + c).put(sum, lanes, pixels.start > range.start);
                    }
                });
            }
        });
    });
    add_to_pixels(context, target, |image, sums| {
        for index in 0..ranges.count() {
            // SAFETY: the partial sums are complete.
            add_scaled(sums, scale, unsafe { partial(image, index).slice(channels) });
        }
    });
}

pub fn drop_path<V: Vector>(
    context: &Context<'_>,
    drop: DropPath,
    input: &View,
    residual: Option<&View>,
    &Target { view, accumulate }: &Target,
) {
    let (input, output) = (context.tensor(input), context.tensor(&view));
    let (residual, scalars) = (residual.map(|view| context.tensor(view)), context.inputs.scalars);
    for_each_range(context, output, &|image, pixels| {
        let factor = drop.factor(&scalars, image);
        vectorized!(V, {
            for pixel in pixels {
                for_lanes!(V, output.channels, |c, lanes| {
                    // SAFETY: each task has separate pixels.
                    unsafe {
                        let mut y = (input.pixel(pixel) + c).load::<V>(lanes).scale(factor);
                        if let Some(residual) = &residual {
                            y = y + (residual.pixel(pixel) + c).load(lanes);
                        }
                        (output.pixel(pixel) + c).put(y, lanes, accumulate);
                    }
                });
            }
        });
    });
}
