//! Ops that copy, resample or reorder values.

use super::context::Context;
use super::simd::{Vector, for_lanes, vectorized};
use super::tensor::{Split, Tensor, chunks};
use darknet_ops::{Reorder, Target, View};

/// Calls `add(pixel, channels)` for each pixel of a target, zeroed first unless it accumulates.
pub fn add_to_pixels(
    context: &Context<'_>,
    target: &Target,
    add: impl Fn(usize, &mut [f32]) + Sync,
) {
    let tensor = context.tensor(&target.view);
    let tasks = tensor.split_pixels();
    context.parallel(tasks.count(), |task, _| {
        for pixel in tasks.range(task) {
            // SAFETY: each task has pixels of its own, and the op reads none of the target.
            let values = unsafe { tensor.pixel(pixel).slice_mut(tensor.channels) };
            if !target.accumulate {
                values.fill(0.0);
            }
            add(pixel, values);
        }
    });
}

/// Calls `work` with the image and the number of each row of a tensor.
pub fn for_each_row(context: &Context<'_>, tensor: &Tensor, work: &(dyn Fn(usize, usize) + Sync)) {
    let rows = tensor.images * tensor.height;
    let parts = Split::new(rows, tensor.split_pixels().size.div_ceil(tensor.width), 1);
    context.parallel(parts.count(), |part, _| {
        parts.range(part).for_each(|row| work(row / tensor.height, row % tensor.height));
    });
}

#[inline]
pub fn add_scaled(sums: &mut [f32], scale: f32, terms: &[f32]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += scale * term);
}

pub fn zero(context: &Context<'_>, output: &View) {
    add_to_pixels(context, &output.assign(), |_, _| {});
}

pub fn copy<V: Vector>(context: &Context<'_>, input: &View, &Target { view, accumulate }: &Target) {
    let (input, output) = (context.tensor(input), context.tensor(&view));
    let tasks = output.split_pixels();
    context.parallel(tasks.count(), |task, _| {
        vectorized!(V, {
            for pixel in tasks.range(task) {
                let (from, to) = (input.pixel(pixel), output.pixel(pixel));
                for_lanes!(V, output.channels, |c, lanes| {
                    // SAFETY: each task has separate pixels.
                    unsafe { (to + c).put((from + c).load::<V>(lanes), lanes, accumulate) };
                });
            }
        });
    });
}

pub fn upsample<V: Vector>(
    context: &Context<'_>,
    factor: usize,
    scale: f32,
    input: &View,
    target: &Target,
) {
    let (input, output) = (context.tensor(input), context.tensor(&target.view));
    let (accumulate, streams) = (target.accumulate, !target.accumulate && context.streams(&output));
    for_each_row(context, &output, &|image, y| {
        vectorized!(V, {
            for (source_x, xs) in chunks(0..output.width, factor).enumerate() {
                let is_inside = y / factor < input.height && source_x < input.width;
                let from = input.at(image, y / factor, source_x);
                for to in xs.map(|x| output.at(image, y, x)) {
                    for_lanes!(V, output.channels, |c, lanes| {
                        // SAFETY: only pixels inside the input are read, and no other task has the row.
                        unsafe {
                            let mut value = if is_inside {
                                (from + c).load::<V>(lanes).scale(scale)
                            } else {
                                V::zero()
                            };
                            if accumulate {
                                value = value + (to + c).load(lanes);
                            }
                            (to + c).write(value, lanes, streams);
                        }
                    });
                }
            }
            if streams {
                V::end_streaming();
            }
        });
    });
}

pub fn downsample(context: &Context<'_>, factor: usize, scale: f32, input: &View, target: &Target) {
    let (input, output) = (context.tensor(input), context.tensor(&target.view));
    add_to_pixels(context, target, |pixel, sums| {
        let [image, y, x] = output.position(pixel);
        for y in y * factor..input.height.min((y + 1) * factor) {
            for x in x * factor..input.width.min((x + 1) * factor) {
                // SAFETY: the pixel lies inside the input.
                add_scaled(sums, scale, unsafe { input.values(input.index(image, y, x)) });
            }
        }
    });
}

pub fn reorder(context: &Context<'_>, reorder: Reorder, input: &View, target: &Target) {
    let (wide_view, deep) =
        if reorder.inverse { (&target.view, input) } else { (input, &target.view) };
    let (wide, deep) = (context.tensor(wide_view), context.tensor(deep));
    if !target.accumulate {
        zero(context, &target.view);
    }
    // `wide` is the spatial side of space-to-depth. Unless scrambled, its channels stay adjacent.
    let length = if reorder.scrambled { 1 } else { wide.channels };
    let tasks = deep.split_pixels();
    context.parallel(tasks.count(), |task, _| {
        for pixel in tasks.range(task) {
            let [image, y, x] = deep.position(pixel);
            for channel in (0..deep.channels).step_by(length) {
                let [y, x, first] = reorder.wide_position(wide_view, [y, x, channel]);
                let ends = (wide.at(image, y, x) + first, deep.pixel(pixel) + channel);
                let (from, to) = if reorder.inverse { (ends.1, ends.0) } else { ends };
                // SAFETY: elements pair one to one, and tasks have separate pixels of `deep`.
                unsafe { add_scaled(to.slice_mut(length), 1.0, from.slice(length)) };
            }
        }
    });
}
