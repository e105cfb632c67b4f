//! Winograd's convolution for the forward pass and the data gradient.
//!
//! Transformed weights take up to eleven times the memory. A narrow layer (few channels) transforms
//! them once; each task then transforms, multiplies and transforms back a few tiles. In a wide layer
//! a task takes many tiles and a block of the weights, which it transforms as it goes.
//!
//! With stride 2, the forward pass sums the phases, and the data gradient writes each on its own.

use super::phase::{Phase, Phases};
use super::tiles::Tiling;
use super::{MAX_TILES, MIN_TILES, Matrices, WIDE_BLOCK, smaller, split_further};
use crate::context::Context;
use crate::conv::Convolution;
use crate::conv::epilogue::Epilogue;
use crate::gemm::{self, Left, Product, Right, Series};
use crate::prefetch::Lookahead;
use crate::simd::Vector;
use crate::tensor::{CACHE_LINE, Ptr, Split, Tensor, chunks, pad_to_odd_lines, unravel};
use std::ops::Range;

const TAPS: usize = 9;
/// A wider panel's transformed weights would not stay in L2.
const MAX_PANEL: usize = 32;

#[derive(Clone, Copy)]
struct Winograd<'a> {
    conv: Convolution<'a>,
    tiling: Tiling,
    phases: Phases,
    /// How many consecutive phases are summed into one target.
    summed: usize,
    panels: Split,
    /// Blocks of source channels, whose weights are transformed together.
    depths: Split,
}

pub fn convolve<V: Vector>(context: &mut Context<'_>, conv: &Convolution<'_>) {
    let (sources, targets) = (conv.source.channels, conv.target.channels);
    let phases = Phases::new(conv.window.y.stride, conv.forward.is_none());
    let panels = Split::new(targets, MAX_PANEL.min(V::PANEL), V::LANES);
    let fitting = context.caches.l2 / (phases.positions() * panels.size);
    let winograd = Winograd {
        conv: *conv,
        tiling: Tiling::new(&smaller([conv.source, conv.target]), context.trains),
        phases,
        summed: if conv.forward.is_some() { phases.count() } else { 1 },
        panels,
        depths: Split::new(sources, WIDE_BLOCK.min(fitting), CACHE_LINE),
    };
    let blocks = winograd.tiling.tiles().div_ceil(MIN_TILES);
    let enough_tiles = 2 * blocks >= conv.wanted_tasks(context).min(2 * panels.count());
    // Inference keeps every narrow layer's transformed weights, and training only one layer's.
    let most_weights = context.caches.l3 * if context.trains { 6 } else { 3 } / 4;
    if phases.products() * sources * targets <= most_weights && enough_tiles {
        winograd.convolve_narrow::<V>(context);
    } else {
        winograd.convolve_wide::<V>(context);
    }
}

impl Winograd<'_> {
    fn convolve_narrow<V: Vector>(&self, context: &mut Context<'_>) {
        let Self { conv: Convolution { source, target, .. }, tiling, phases, summed, .. } = *self;
        let weights = self.transform_all_weights::<V>(context);
        let blocks = self.narrow_blocks::<V>(context);
        let epilogue = Epilogue::new(context, &self.conv, blocks.count());
        let layouts = [source, target]
            .map(|tensor| Matrices::new(phases.positions(), blocks.size, tensor.channels));
        let scratch = layouts.map(|layout| context.thread_scratch(layout.floats()));
        context.parallel(blocks.count(), |block, thread| {
            let tiles = blocks.range(block);
            let [inputs, sums] = [0, 1].map(|i| layouts[i].at(scratch[i].of(thread)));
            let upcoming =
                [source, target].map(|tensor| tiling.pixels_after(tiles.clone(), tensor));
            let sizes = [tiles.len(), source.channels, target.channels];
            let ticks = phases.products() * gemm::ticks::<V>(sizes);
            let mut lookahead = Lookahead::new(upcoming, ticks);
            for (index, phase) in phases.iter().enumerate() {
                let weights = weights.at(weights.start + index * weights.floats());
                // SAFETY: no other task uses these tiles, their batch norm sums, or the scratch.
                unsafe {
                    if index < summed {
                        phase.read_input::<V>(phase.grid(tiling, source), tiles.clone(), inputs);
                    }
                    let accumulate = index % summed > 0;
                    self.multiply::<V>(
                        phase,
                        [inputs, weights, sums],
                        sizes,
                        accumulate,
                        &mut lookahead,
                    );
                    if (index + 1) % summed == 0 {
                        let channels = 0..target.channels;
                        self.write_output::<V>(
                            phase,
                            sums,
                            tiles.clone(),
                            channels,
                            &epilogue,
                            block,
                        );
                    }
                }
            }
        });
        epilogue.finalize(context);
    }

    /// Blocks of about `MIN_TILES`. A few are made equal, and as many for each thread.
    fn narrow_blocks<V: Vector>(&self, context: &Context<'_>) -> Split {
        let (tiles, threads) = (self.tiling.tiles(), context.threads());
        let blocks = Split::new(tiles, MIN_TILES, self.tile_rows::<V>());
        if self.conv.has_statistics() || blocks.count() > 4 * threads {
            return blocks;
        }
        let count = ((tiles + MIN_TILES / 2) / MIN_TILES).max(1).next_multiple_of(threads);
        Split::new(tiles, tiles.div_ceil(count).max(self.tile_rows::<V>()), 1)
    }

    /// Returns the first phase's weights, which those of the others follow.
    fn transform_all_weights<V: Vector>(&self, context: &mut Context<'_>) -> Matrices {
        let Self { phases, panels, depths, .. } = *self;
        let weights = Matrices::new(phases.positions(), panels.count() * depths.total, panels.size);
        let weights = weights.at(context.prepared_buffer(phases.count() * weights.floats()));
        let packed = context.thread_scratch(self.packed_floats());
        let counts = [phases.count(), panels.count(), depths.count()];
        context.prepare(counts.iter().product(), |task, thread| {
            let [index, panel, depth] = unravel(task, counts);
            let (phase, sources) = (phases.get(index), depths.range(depth));
            let to = weights.at(weights.start + index * weights.floats());
            let to = to.skip(panel * depths.total + sources.start, 0);
            // SAFETY: each task has separate rows.
            unsafe {
                self.pack::<V>(phase, panel, depth, packed.of(thread));
                phase.transform_weights::<V>(packed.of(thread), sources.len() * panels.size, to);
            }
        });
        weights
    }

    fn convolve_wide<V: Vector>(&self, context: &mut Context<'_>) {
        let Self { conv, tiling, phases, summed, panels, depths } = *self;
        let blocks = Split::new(tiling.tiles(), MAX_TILES, self.tile_rows::<V>());
        let wanted = (2 * context.threads()).div_ceil(blocks.count() * phases.count() / summed);
        let groups =
            split_further(Split::new(panels.total, WIDE_BLOCK, panels.size), wanted, panels.size);
        let epilogue = Epilogue::new(context, &conv, blocks.count());
        let prepacked = (!context.trains).then(|| self.pack_all_weights::<V>(context));
        let packed =
            context.thread_scratch(if prepacked.is_some() { 0 } else { self.packed_floats() });
        // With few tiles, the weights of one chunk of target channels must stay in L2.
        let chunk_panels = if blocks.size < 2 * MIN_TILES { 1 } else { WIDE_BLOCK / panels.size };
        let chunk_size = groups.size.min(chunk_panels.clamp(1, 4) * panels.size);
        let layouts = [
            (blocks.size, depths.size),
            (chunk_size / panels.size * depths.size, panels.size),
            (blocks.size, pad_to_odd_lines(groups.size)),
        ]
        .map(|(rows, row_step)| Matrices::new(phases.positions(), rows, row_step));
        let scratch = layouts.map(|layout| context.thread_scratch(layout.floats()));

        let counts = [blocks.count(), phases.count() / summed, groups.count()];
        context.parallel(counts.iter().product(), |task, thread| {
            let [block, first_phase, group] = unravel(task, counts);
            let (tiles, targets) = (blocks.range(block), groups.range(group));
            let [inputs, weights, sums] = [0, 1, 2].map(|i| layouts[i].at(scratch[i].of(thread)));
            // SAFETY: no other task uses these channels of the tiles or of their batch norm sums.
            unsafe {
                // In the order of the narrow path, so that the choice between them changes no result.
                for term in 0..summed * depths.count() {
                    let [phase, depth] = unravel(term, [summed, depths.count()]);
                    let phase = phases.get(first_phase + phase);
                    let sources = depths.range(depth);
                    let grid = phase.grid(tiling, conv.source.slice(sources.clone()));
                    phase.read_input::<V>(grid, tiles.clone(), inputs);
                    for columns in chunks(targets.clone(), chunk_size) {
                        let panel_range =
                            columns.start / panels.size..columns.end.div_ceil(panels.size);
                        for (index, panel) in panel_range.enumerate() {
                            let packed = prepacked.map_or_else(
                                || self.pack::<V>(phase, panel, depth, packed.of(thread)),
                                |prepacked| self.packed_at(prepacked, panel, depth),
                            );
                            let to = weights.skip(index * sources.len(), 0);
                            phase.transform_weights::<V>(packed, sources.len() * panels.size, to);
                        }
                        let sizes = [tiles.len(), sources.len(), columns.len()];
                        let ticks = phases.positions() * gemm::ticks::<V>(sizes);
                        let (first, next_term) = match columns.end < targets.end {
                            true => (columns.end, term),
                            false => (targets.start, term + 1),
                        };
                        let next = first..targets.end.min(first + chunk_size);
                        let mut lookahead = self.weights_ahead(prepacked, next, next_term, ticks);
                        let sums = sums.skip(0, columns.start - targets.start);
                        self.multiply::<V>(
                            phase,
                            [inputs, weights, sums],
                            sizes,
                            term > 0,
                            &mut lookahead,
                        );
                    }
                }
                self.write_output::<V>(
                    phases.get(first_phase),
                    sums,
                    tiles,
                    targets,
                    &epilogue,
                    block,
                );
            }
        });
        epilogue.finalize(context);
    }

    const fn tile_rows<V: Vector>(&self) -> usize {
        gemm::tile_rows::<V>(self.panels.size)
    }

    /// Prefetches the weights that will be transformed next. The first phase fetches those of all.
    fn weights_ahead(
        &self,
        prepacked: Option<Ptr>,
        targets: Range<usize>,
        term: usize,
        ticks: usize,
    ) -> Lookahead {
        if term >= self.depths.count() {
            return Lookahead::NONE;
        }
        let (sources, width) = (self.depths.range(term), self.panels.size);
        let rows = match prepacked {
            Some(prepacked) => Tensor::rows(
                self.packed_at(prepacked, targets.start / width, term),
                targets.len().div_ceil(width) * TAPS * sources.len(),
                width,
                width,
            ),
            None => self.conv.weights.rows(sources, targets),
        };
        let half = rows.pixels() / 2;
        Lookahead::new([(rows, 0..half), (rows, half..rows.pixels())], ticks)
    }

    const fn packed_floats(&self) -> usize {
        TAPS * self.depths.size * self.panels.size
    }

    fn packed_at(&self, all: Ptr, panel: usize, depth: usize) -> Ptr {
        let sources = self.depths.range(depth);
        all + (sources.start * self.panels.count() + panel * sources.len())
            * TAPS
            * self.panels.size
    }

    fn pack_all_weights<V: Vector>(&self, context: &mut Context<'_>) -> Ptr {
        let Self { phases, panels, depths, .. } = *self;
        let all = context.prepared_buffer(panels.count() * depths.total * TAPS * panels.size);
        let counts = [panels.count(), depths.count(), phases.count()];
        context.prepare(counts.iter().product(), |task, _| {
            let [panel, depth, phase] = unravel(task, counts);
            // SAFETY: each task writes a separate part of the buffer.
            unsafe {
                self.pack::<V>(phases.get(phase), panel, depth, self.packed_at(all, panel, depth))
            };
        });
        all
    }

    /// Packs a phase's part of a panel, which is `[tap][source channel][column]`. Returns `to`.
    unsafe fn pack<V: Vector>(&self, phase: Phase, panel: usize, depth: usize, to: Ptr) -> Ptr {
        let (sources, width) = (self.depths.range(depth), self.panels.size);
        for tap in phase.weights() {
            let (targets, to) = (self.panels.range(panel), to + tap * sources.len() * width);
            // SAFETY: the caller guarantees access to `to`.
            unsafe { self.conv.weights.pack::<V>(0, tap, sources.clone(), targets, (to, width)) };
        }
        to
    }

    unsafe fn multiply<V: Vector>(
        &self,
        phase: Phase,
        matrices @ [inputs, weights, sums]: [Matrices; 3],
        [rows, depth, columns]: [usize; 3],
        accumulate: bool,
        lookahead: &mut Lookahead,
    ) {
        let product = Product {
            left: Left::rows(inputs.start, inputs.row_step),
            right: Right::packed(weights.start, weights.row_step, depth * weights.row_step),
            result: sums.start,
            result_step: sums.row_step,
            rows,
            columns,
            depth,
            accumulate,
        };
        let steps = matrices.map(|matrices| matrices.position_step);
        // SAFETY: the caller guarantees access to the three sets of matrices.
        unsafe {
            product.compute_series::<V>(Series { members: phase.products(), steps }, lookahead);
            for position in phase.zeros().filter(|_| !accumulate) {
                sums.position(position).slice_mut((rows - 1) * sums.row_step + columns).fill(0.0);
            }
        }
    }

    /// Transforms sums into pixels of the target, and applies the epilogue.
    unsafe fn write_output<V: Vector>(
        &self,
        phase: Phase,
        sums: Matrices,
        tiles: Range<usize>,
        channels: Range<usize>,
        epilogue: &Epilogue<'_>,
        sums_index: usize,
    ) {
        let Convolution { target, accumulate, .. } = self.conv;
        let (grid, mut is_first) = (phase.grid(self.tiling, target.slice(channels.clone())), true);
        for chunk in chunks(tiles.clone(), MIN_TILES) {
            let sums = sums.skip(chunk.start - tiles.start, 0);
            // SAFETY: the caller guarantees access to these channels of the tiles and sums.
            unsafe {
                phase.write_output::<V>(sums, chunk.clone(), grid, accumulate);
                self.tiling.for_each_pixel_range(chunk, |pixels| {
                    let is_first = std::mem::take(&mut is_first);
                    epilogue.apply::<V>(sums_index, is_first, target, pixels, channels.clone());
                });
            }
        }
    }
}
