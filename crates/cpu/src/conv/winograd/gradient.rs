//! Winograd's weight gradient: at each transformed position, a matrix product over the tiles.
//!
//! A task does all the work for a range of tiles, a block of channels and a block of filters. Tasks
//! therefore repeat some transforms, which costs far less than sharing them between cores.

use super::phase::Phases;
use super::tiles::Tiling;
use super::{MAX_TILES, MIN_TILES, Matrices, WIDE_BLOCK, split_further};
use crate::context::Context;
use crate::conv::WeightGradient;
use crate::conv::partials::Partials;
use crate::gemm::{self, Left, Product, Right, Series};
use crate::prefetch::Lookahead;
use crate::simd::Vector;
use crate::tensor::{Ptr, Split, Tensor, chunks, pad_to_odd_lines, unravel};
use std::ops::Range;

/// The filters in a chunk: a multiple of the vector width and of the matrix kernel's rows.
const FILTER_CHUNK: usize = 48;
/// The fewest channels or filters that are worth a task.
const NARROW_BLOCK: usize = 32;

pub fn weight_gradient<V: Vector>(context: &mut Context<'_>, op: &WeightGradient) {
    let tiling = Tiling::new(&op.output_gradient, true);
    let phases = Phases::new(op.window.y.stride, false);
    let (channels, filters) = (op.input.channels, op.output_gradient.channels);
    let floats = 9 * channels * filters;
    // Small sums stay transformed from chunk to chunk of tiles, so chunks may shrink to fit L2.
    let sums_floats = phases.count() * phases.positions() * channels * filters;
    let keeps_sums = sums_floats <= context.caches.l2 / 2 && filters <= 2 * NARROW_BLOCK;
    let most_tiles = match keeps_sums {
        true => {
            (context.caches.l2 / 4 / (phases.positions() * (channels + filters))).max(MIN_TILES)
        }
        false => MAX_TILES,
    };
    let tile_chunks = Split::new(tiling.tiles(), most_tiles.min(context.panel_depth::<V>() / 2), 1);
    let parts = Split::new(
        tile_chunks.total,
        tile_chunks.total.div_ceil(Partials::wanted(floats, 2)),
        tile_chunks.size,
    );
    let partials = (parts.count() > 1).then(|| Partials::new(context, parts.count(), floats));

    // Each further task repeats a transform, which with stride 2 has four times the pixels.
    let wanted = (2 * context.threads() / op.window.y.stride).div_ceil(parts.count());
    let columns = Split::new(channels, WIDE_BLOCK, NARROW_BLOCK.min(channels));
    let rows = split_further(
        Split::new(filters, filters, V::LANES),
        wanted.div_ceil(columns.count()),
        NARROW_BLOCK,
    );
    let columns = split_further(columns, wanted.div_ceil(rows.count()), NARROW_BLOCK);
    let chunk = if rows.size <= 2 * NARROW_BLOCK { rows.size } else { FILTER_CHUNK };
    let layouts =
        [(tile_chunks.size, columns.size), (tile_chunks.size, chunk), (chunk, columns.size)].map(
            |(rows, columns)| Matrices::new(phases.positions(), rows, pad_to_odd_lines(columns)),
        );
    let copies = [1, 1, if keeps_sums { phases.count() } else { 1 }];
    let scratch = [0, 1, 2].map(|i| context.thread_scratch(copies[i] * layouts[i].floats()));

    let counts = [parts.count(), rows.count(), columns.count()];
    context.parallel(counts.iter().product(), |task, thread| {
        let [part, row_block, column_block] = unravel(task, counts);
        let (filters, channels) = (rows.range(row_block), columns.range(column_block));
        let result = partials.map_or(op.gradient, |partials| partials.part(part));
        let [inputs, gradients, sums] = [0, 1, 2].map(|i| layouts[i].at(scratch[i].of(thread)));
        let block = Block {
            op,
            tiling,
            phases,
            filters,
            channels,
            chunk,
            inputs,
            gradients,
            sums,
            keeps_sums,
            result,
        };
        let tiles = parts.range(part);
        // The sums reach the result once for each round.
        for round in chunks(tiles.clone(), if keeps_sums { parts.size } else { tile_chunks.size }) {
            let accumulate = partials.is_none() || round.start > tiles.start;
            for chunk in chunks(round.clone(), tile_chunks.size) {
                // SAFETY: no other task uses this block of the result, or the scratch.
                unsafe { block.add::<V>(chunk, &round, accumulate) };
            }
        }
    });
    if let Some(partials) = partials {
        partials.add_to(context, op.gradient, |index| index);
    }
}

struct Block<'a> {
    op: &'a WeightGradient,
    tiling: Tiling,
    phases: Phases,
    filters: Range<usize>,
    channels: Range<usize>,
    chunk: usize,
    inputs: Matrices,
    gradients: Matrices,
    sums: Matrices,
    /// Whether each phase has sums of its own, which outlast a chunk of tiles.
    keeps_sums: bool,
    result: Ptr,
}

impl Block<'_> {
    /// Adds some tiles of a round to the sums, and after its last, puts the sums into the result.
    unsafe fn add<V: Vector>(&self, tiles: Range<usize>, round: &Range<usize>, accumulate: bool) {
        let Self { op, tiling, phases, inputs, gradients, sums, .. } = *self;
        let input = op.input.slice(self.channels.clone());
        let upcoming = [input, op.output_gradient.slice(self.filters.clone())];
        let upcoming = upcoming.map(|tensor| tiling.pixels_after(tiles.clone(), tensor));
        let ticks =
            phases.products() * gemm::ticks::<V>([self.filters.len(), tiles.len(), input.channels]);
        let mut lookahead = Lookahead::new(upcoming, ticks);
        let steps = [gradients, inputs, sums].map(|matrices| matrices.position_step);
        for (index, phase) in phases.iter().enumerate() {
            let sums =
                sums.at(sums.start + if self.keeps_sums { index * sums.floats() } else { 0 });
            // SAFETY: the caller guarantees access to the block and the scratch.
            unsafe {
                phase.read_input::<V>(phase.grid(tiling, input), tiles.clone(), inputs);
                for filters in chunks(self.filters.clone(), self.chunk) {
                    // A single chunk is still there from the first phase.
                    if index == 0 || filters != self.filters {
                        let grid = phase.grid(tiling, op.output_gradient.slice(filters.clone()));
                        phase.read_gradient::<V>(grid, tiles.clone(), gradients);
                    }
                    Product {
                        left: Left::transposed(gradients.start, gradients.row_step),
                        right: Right::rows::<V>(inputs.start, inputs.row_step),
                        result: sums.start,
                        result_step: sums.row_step,
                        rows: filters.len(),
                        columns: input.channels,
                        depth: tiles.len(),
                        accumulate: tiles.start > round.start,
                    }
                    .compute_series::<V>(
                        Series { members: phase.products(), steps },
                        &mut lookahead,
                    );
                    if tiles.end == round.end {
                        phase.write_weight_gradient::<V>(sums, self.cells(filters), accumulate);
                    }
                }
            }
        }
    }

    /// The block's channels of some filters' gradients, with a pixel for each cell.
    fn cells(&self, filters: Range<usize>) -> Tensor {
        let stride = self.op.input.channels;
        let start = self.result + 9 * filters.start * stride;
        Tensor::rows(start, 9 * filters.len(), stride, stride).slice(self.channels.clone())
    }
}
