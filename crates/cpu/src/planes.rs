//! A network's input and output: loads images, and converts from and to Darknet's NCHW order.

use super::context::Context;
use super::packing::transpose;
use super::simd::{Vector, vectorized};
use super::tensor::{CACHE_LINE, Tensor, chunks};
use darknet_ops::View;
use darknet_ops::backend::Store;
use std::ops::Range;

/// Converts the run's interleaved 8-bit images to floats from 0 to 1.
pub fn load_pixels<V: Vector>(context: &Context<'_>, output: &View) {
    let (bytes, output) = (context.inputs.images, context.tensor(output));
    let tasks = output.split_pixels();
    let pixels_per_chunk = if output.stride == output.channels { tasks.size } else { 1 };
    context.parallel(tasks.count(), |task, _| {
        for pixels in chunks(tasks.range(task), pixels_per_chunk) {
            let bytes = &bytes[pixels.start * output.channels..pixels.end * output.channels];
            // SAFETY: tasks have separate pixels, and a chunk's floats are contiguous.
            let floats = unsafe { output.pixel(pixels.start).slice_mut(bytes.len()) };
            vectorized!(V, {
                for (float, &byte) in floats.iter_mut().zip(bytes) {
                    *float = f32::from(byte) / 255.0;
                }
            });
        }
    });
}

/// Copies the run's NCHW input, from float number `offset` on, into a channels-last tensor.
pub fn load_planes<V: Vector>(context: &Context<'_>, offset: usize, output: &View) {
    let (bytes, output) = (context.inputs.images, context.tensor(output));
    let area = output.height * output.width;
    for_each_strip(context, output, |first, pixels| {
        let planes = &bytemuck::cast_slice::<_, f32>(bytes)[offset + first..];
        let plane = |channel: usize| &planes[channel * area..][..pixels.len()];
        let to = output.pixel(pixels.start);
        if (output.channels, output.stride) == (3, 3) {
            // SAFETY: no other task has these pixels.
            let (to, _) = unsafe { to.slice_mut(3 * pixels.len()) }.as_chunks_mut();
            return interleave::<V>([0, 1, 2].map(plane), to);
        }
        for channel in 0..output.channels {
            for (i, &value) in plane(channel).iter().enumerate() {
                // SAFETY: as above.
                unsafe { (to + (i * output.stride + channel)).set(value) };
            }
        }
    });
}

fn interleave<V: Vector>([red, green, blue]: [&[f32]; 3], pixels: &mut [[f32; 3]]) {
    vectorized!(V, {
        for (((pixel, &r), &g), &b) in pixels.iter_mut().zip(red).zip(green).zip(blue) {
            *pixel = [r, g, b];
        }
    });
}

/// Copies a channels-last tensor, as NCHW, into the network's outputs at float number `offset`.
pub fn export<V: Vector>(context: &Context<'_>, input: &View, offset: usize) {
    let (input, area) = (context.tensor(input), input.height * input.width);
    let planes = context.store(Store::Outputs, offset, input.pixels() * input.channels);
    for_each_strip(context, input, |first, pixels| {
        let (from, size) = (input.pixel(pixels.start), [pixels.len(), input.channels]);
        vectorized!(V, {
            // SAFETY: no other task has these pixels of any plane.
            unsafe { transpose::<V>(from, input.stride, size, planes + first, area) }
        });
    });
}

/// Visits a tensor in strips of consecutive pixels of one image, which fit the L1 cache. `visit`
/// also gets the offset of the strip's first value in NCHW order.
fn for_each_strip(
    context: &Context<'_>,
    tensor: Tensor,
    visit: impl Fn(usize, Range<usize>) + Sync,
) {
    const FLOATS: usize = 4096;
    let (tasks, area) = (tensor.split_pixels(), tensor.height * tensor.width);
    let longest = (FLOATS / tensor.channels).max(CACHE_LINE);
    context.parallel(tasks.count(), |task, _| {
        let mut pixels = tasks.range(task);
        while !pixels.is_empty() {
            let (image, cell) = (pixels.start / area, pixels.start % area);
            let end = pixels.start + pixels.len().min(area - cell).min(longest);
            visit(image * tensor.channels * area + cell, pixels.start..end);
            pixels.start = end;
        }
    });
}
