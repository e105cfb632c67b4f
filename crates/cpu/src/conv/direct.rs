//! Any convolution as a matrix product (im2col), with a row for each output pixel and a column for
//! each output channel. See `sweep.rs` for the terms sweep and tap, and `gemm` for panel.

use super::Convolution;
use super::epilogue::Epilogue;
use super::sweep::Sweep;
use crate::activate::Finish;
use crate::context::Context;
use crate::gemm::{self, Left, Product, Right};
use crate::prefetch::Lookahead;
use crate::simd::{Vector, for_lanes, vectorized};
use crate::tensor::{Ptr, Split, Tensor, chunks, pad_to_odd_lines, unravel};
use std::ops::Range;

const MAX_ROWS: usize = 480;
const MIN_ROWS: usize = 24;
const MAX_COLUMNS: usize = 256;
const MAX_ROW_RANGES: usize = 256;

#[derive(Clone, Copy)]
struct Direct<'a> {
    conv: Convolution<'a>,
    /// The weights as `[group][panel][tap][source channel][column]`, with taps grouped by sweep.
    packed: Ptr,
    /// The numbers of input and output channels in one group.
    sources: usize,
    targets: usize,
    panels: Split,
    /// The largest inner dimension of one matrix product.
    depth: usize,
    /// Whether to prefetch. In inference a small tensor is still in cache from the previous op.
    prefetches: bool,
}

pub fn convolve<V: Vector>(context: &mut Context<'_>, conv: &Convolution<'_>) {
    let (sources, targets) =
        (conv.source.channels / conv.groups, conv.target.channels / conv.groups);
    let panels = gemm::panels::<V>(targets);
    let depth = context.panel_depth::<V>().min(conv.weights.taps * sources);
    let prefetches = context.trains
        || [conv.source, conv.target]
            .iter()
            .any(|tensor| tensor.pixels() * tensor.channels > context.caches.l3 / 2);
    let mut direct =
        Direct { conv: *conv, packed: Ptr::NULL, sources, targets, panels, depth, prefetches };
    direct.packed = context.prepared_buffer(conv.groups * panels.count() * direct.panel_step());
    direct.pack::<V>(context);

    let (rows, columns) = direct.blocks::<V>(context);
    let row_ranges = Split::new(rows.total, rows.total.div_ceil(MAX_ROW_RANGES), rows.size);
    let mut epilogue = Epilogue::new(context, conv, row_ranges.count());
    let finish = epilogue.take_finish();
    let gathers = conv.sweeps() > 1 || !conv.sweep(0).reads_in_place();
    let patches =
        context.thread_scratch(usize::from(gathers) * rows.size * direct.patch_step::<V>());
    let sums = context.thread_scratch(usize::from(conv.sweeps() > 1) * rows.size * columns.size);
    let counts = [conv.groups, row_ranges.count(), conv.sweeps(), columns.count()];
    context.parallel(counts.iter().product(), |task, thread| {
        let [group, row_range, sweep, block] = unravel(task, counts);
        let (columns, positions) = (columns.range(block), row_ranges.range(row_range));
        let channels = group * targets + columns.start..group * targets + columns.end;
        let block = Block {
            group,
            sweep: conv.sweep(sweep),
            first_tap: conv.first_tap(sweep),
            columns: columns.clone(),
            patches: patches.of(thread),
            sums: sums.of(thread),
            finish: finish.map(|finish| finish.skip(0, channels.start)),
        };
        for rows in chunks(positions.start..positions.end.min(block.sweep.positions()), rows.size) {
            // SAFETY: no other task has these channels of these pixels or partial sums.
            unsafe {
                direct.multiply::<V>(&block, rows.clone());
                let is_first = rows.start == positions.start;
                epilogue.apply::<V>(row_range, is_first, conv.target, rows, channels.clone());
            }
        }
    });
    epilogue.finalize(context);
}

/// The columns that a task computes, and its scratch.
struct Block {
    group: usize,
    sweep: Sweep,
    first_tap: usize,
    columns: Range<usize>,
    patches: Ptr,
    sums: Ptr,
    finish: Option<Finish>,
}

impl Direct<'_> {
    const fn panel_step(&self) -> usize {
        self.conv.weights.taps * self.sources * self.panels.size
    }

    const fn patch_step<V: Vector>(&self) -> usize {
        pad_to_odd_lines(self.depth + V::LANES)
    }

    fn packed(&self, group: usize, panel: usize, tap: usize) -> Ptr {
        let panel = group * self.panels.count() + panel;
        self.packed + (panel * self.panel_step() + tap * self.sources * self.panels.size)
    }

    fn pack<V: Vector>(&self, context: &Context<'_>) {
        let panels = self.panels;
        let counts = [self.conv.groups, panels.count()];
        context.prepare(counts.iter().product(), |task, _| {
            let [group, panel] = unravel(task, counts);
            for (order, tap) in self.conv.taps_by_sweep().enumerate() {
                let (to, targets) = (self.packed(group, panel, order), panels.range(panel));
                // SAFETY: each task has a panel of its own.
                unsafe {
                    self.conv.weights.pack::<V>(
                        group,
                        tap,
                        0..self.sources,
                        targets,
                        (to, panels.size),
                    )
                };
            }
        });
    }

    /// Splits the rows and columns into blocks that fill a quarter of the L2 cache, or into smaller ones
    /// if there would be too few tasks.
    fn blocks<V: Vector>(&self, context: &Context<'_>) -> (Split, Split) {
        let mut columns = Split::new(self.targets, MAX_COLUMNS, self.panels.size);
        let fitting = context.caches.l2 / 4 / (self.depth + columns.size);
        let positions = self.conv.sweep(0).positions();
        let tile_rows = gemm::tile_rows::<V>(self.panels.size);
        let mut rows = Split::new(positions, fitting.clamp(MIN_ROWS, MAX_ROWS), tile_rows);
        let wanted = self.conv.wanted_tasks(context).div_ceil(self.conv.groups);
        while rows.count() * columns.count() < wanted {
            let rows_can_shrink = rows.size >= 2 * MIN_ROWS;
            if columns.size > self.panels.size && (columns.size > rows.size || !rows_can_shrink) {
                columns = Split::new(self.targets, columns.size / 2, self.panels.size);
            } else if rows_can_shrink {
                rows = Split::new(positions, rows.size / 2, tile_rows);
            } else {
                break;
            }
        }
        (rows, columns)
    }

    unsafe fn multiply<V: Vector>(&self, block: &Block, positions: Range<usize>) {
        let Self { conv, .. } = self;
        let Block { group, sweep, ref columns, .. } = *block;
        let source = conv.source.group(group, conv.groups);
        let target = conv.target.group(group, conv.groups).slice(columns.clone());
        let weights = self.packed(group, columns.start / self.panels.size, block.first_tap);
        let (result, result_step, accumulate) = match sweep.writes_in_place() {
            true => (target.pixel(positions.start), target.stride, conv.accumulate),
            false => (block.sums, columns.len(), false),
        };
        let depths = Split::new(sweep.taps() * self.sources, self.depth, 1);
        let upcoming = [source, target].map(|tensor| sweep.pixels_after(positions.clone(), tensor));
        let ticks =
            depths.count() * gemm::ticks::<V>([positions.len(), depths.size, columns.len()]);
        let mut lookahead =
            if self.prefetches { Lookahead::new(upcoming, ticks) } else { Lookahead::NONE };
        for depth in depths.ranges() {
            let [weights, next] = [depth.start, depth.end % depths.total.max(1)]
                .map(|k| weights + k * self.panels.size);
            let finish = block.finish.filter(|_| depth.end == depths.total);
            let mut rest = positions.clone();
            while !rest.is_empty() {
                // SAFETY: the scratch was sized for a block, and the caller has sole use of the target.
                unsafe {
                    let (rows, left) =
                        self.patches::<V>(block, source, rest.clone(), depth.clone());
                    let product = Product {
                        left,
                        right: Right::packed(weights, self.panels.size, self.panel_step())
                            .then(next),
                        result: result + (rest.start - positions.start) * result_step,
                        result_step,
                        rows,
                        columns: columns.len(),
                        depth: depth.len(),
                        accumulate: accumulate || depth.start > 0,
                    };
                    let finish = finish.map(|finish| finish.skip(rest.start, 0));
                    product.compute_and_finish::<V>(finish, &mut lookahead);
                    rest.start += rows;
                }
            }
        }
        if !sweep.writes_in_place() {
            // SAFETY: as above.
            unsafe { scatter::<V>(sweep, positions, block.sums, target, conv.accumulate) };
        }
    }

    /// The range `depth` of the patches of some of the first `positions`, and their number. They
    /// are copied only if they cannot be multiplied where they lie.
    unsafe fn patches<V: Vector>(
        &self,
        &Block { sweep, patches, .. }: &Block,
        source: Tensor,
        mut positions: Range<usize>,
        depth: Range<usize>,
    ) -> (usize, Left) {
        if sweep.reads_in_place() {
            let start = source.pixel(positions.start) + depth.start;
            return (positions.len(), Left::rows(start, source.stride));
        }
        if depth.len() == sweep.taps() * self.sources && sweep.reads_in_runs(&source) {
            match sweep.first_patches(&source, positions.clone()) {
                (count, Some(left)) => return (count, left),
                (count, None) => positions.end = positions.start + count,
            }
        }
        let (count, step) = (positions.len(), self.patch_step::<V>());
        // SAFETY: the caller has sole use of the block's scratch.
        unsafe { sweep.gather::<V>(source, positions, depth, patches, step) };
        (count, Left::rows(patches, step))
    }
}

/// Copies rows of sums to their target pixels, for a sweep that does not write in place.
unsafe fn scatter<V: Vector>(
    sweep: Sweep,
    positions: Range<usize>,
    mut sums: Ptr,
    target: Tensor,
    accumulate: bool,
) {
    vectorized!(V, {
        for segment in sweep.segments(positions) {
            for x in segment.xs {
                let to = target.at(segment.image, sweep.y.target(segment.y), sweep.x.target(x));
                for_lanes!(V, target.channels, |c, lanes| {
                    // SAFETY: the caller guarantees access to the sums and the pixels.
                    unsafe { (to + c).put((sums + c).load::<V>(lanes), lanes, accumulate) };
                });
                sums = sums + target.channels;
            }
        }
    });
}
