//! Any weight gradient as a matrix product: the transposed output gradient times im2col(input).

use super::WeightGradient;
use super::partials::Partials;
use super::sweep::Sweep;
use crate::context::Context;
use crate::gemm::{self, Left, Product, Right};
use crate::packing::copy_rows;
use crate::prefetch::Lookahead;
use crate::simd::{Vector, vectorized};
use crate::tensor::{Ptr, Split, Tensor, chunks, pad_to_odd_lines, unravel};
use std::ops::Range;

const MAX_FILTERS: usize = 132;
const MAX_COLUMNS: usize = 288;
/// The fewest pixels that are worth a partial gradient of their own.
const MIN_PIXELS: usize = 512;

pub fn weight_gradient<V: Vector>(context: &mut Context<'_>, op: &WeightGradient) {
    let sweep = Sweep::forward(op.window, &op.input, &op.output_gradient);
    let columns = Split::new(sweep.taps() * op.input.channels / op.groups, MAX_COLUMNS, V::PANEL);
    let tile_rows = gemm::tile_rows::<V>(columns.total);
    let filters = Split::new(op.output_gradient.channels / op.groups, MAX_FILTERS, tile_rows);
    let floats = op.output_gradient.channels * columns.total;
    let wanted = Partials::wanted(floats, op.groups * filters.count() * columns.count());
    let parts =
        Split::new(sweep.positions(), sweep.positions().div_ceil(wanted).max(MIN_PIXELS), 1);
    let partials = (parts.count() > 1).then(|| Partials::new(context, parts.count(), floats));

    let (left_step, right_step) =
        (pad_to_odd_lines(filters.size), pad_to_odd_lines(columns.size + V::LANES));
    let rows_in_l2 = context.caches.l2 / 3 / (left_step + right_step);
    let depth = Split::new(parts.size, rows_in_l2.min(context.panel_depth::<V>() / 2), 1).size;
    // Pixels that lie further apart are copied, since they would meet in too few cache sets.
    let max_stride = 8 * V::PANEL;
    let copies_gradient = op.output_gradient.stride > max_stride;
    let gathers = !sweep.reads_in_place()
        || op.input.stride > max_stride
        || !columns.total.is_multiple_of(V::LANES);
    let lefts = context.thread_scratch(usize::from(copies_gradient) * depth * left_step);
    let rights = context.thread_scratch(usize::from(gathers) * depth * right_step);
    let counts = [op.groups, parts.count(), filters.count(), columns.count()];
    context.parallel(counts.iter().product(), |task, thread| {
        let [group, part, filter_block, column_block] = unravel(task, counts);
        let (rows, block) = (filters.range(filter_block), columns.range(column_block));
        let input = op.input.group(group, op.groups);
        let gradient = op.output_gradient.group(group, op.groups).slice(rows.clone());
        let sums = partials.map_or(op.gradient, |partials| partials.part(part));
        let result = sums + ((group * filters.total + rows.start) * columns.total + block.start);
        let (left, right) = (lefts.of(thread), rights.of(thread));
        for (index, positions) in chunks(parts.range(part), depth).enumerate() {
            let used_input = if sweep.taps() == 1 { input.slice(block.clone()) } else { input };
            let upcoming =
                [used_input, gradient].map(|tensor| sweep.pixels_after(positions.clone(), tensor));
            let ticks = gemm::ticks::<V>([rows.len(), positions.len(), block.len()]);
            let mut lookahead = Lookahead::new(upcoming, ticks);
            // SAFETY: the scratch was sized for `depth` rows, and no other task uses the block.
            unsafe {
                let left = if copies_gradient {
                    copy_pixels::<V>(gradient, positions.clone(), left, left_step);
                    Left::transposed(left, left_step)
                } else {
                    Left::transposed(gradient.pixel(positions.start), gradient.stride)
                };
                let right = if gathers {
                    sweep.gather::<V>(input, positions.clone(), block.clone(), right, right_step);
                    Right::rows::<V>(right, right_step)
                } else {
                    Right::rows::<V>(input.pixel(positions.start) + block.start, input.stride)
                };
                Product {
                    left,
                    right,
                    result,
                    result_step: columns.total,
                    rows: rows.len(),
                    columns: block.len(),
                    depth: positions.len(),
                    accumulate: partials.is_none() || index > 0,
                }
                .compute::<V>(&mut lookahead);
            }
        }
    });
    if let Some(partials) = partials {
        partials.add_to(context, op.gradient, |index| index);
    }
}

unsafe fn copy_pixels<V: Vector>(tensor: Tensor, pixels: Range<usize>, rows: Ptr, step: usize) {
    let (from, size) = (tensor.pixel(pixels.start), [pixels.len(), tensor.channels]);
    vectorized!(V, {
        // SAFETY: the caller guarantees access to the rows, which are whole vectors long.
        unsafe { copy_rows::<V>(from, tensor.stride, size, rows, step) };
    });
}
