//! The micro-kernel: a tile of the result, whose sums stay in registers over the whole depth.
//!
//! The widest tile is 6 x 2 vectors with 16 registers, and 6 x 4 with 32. Narrower ones have 8 rows.

use super::{Product, steps_per_tick};
use crate::activate::Finish;
use crate::prefetch::{Cursor, Lookahead};
use crate::simd::{Vector, unrolled, vectorized};
use crate::tensor::Ptr;
use std::ops::Range;

/// More rows would not leave each an address register.
const MAX_ROWS: usize = 8;
/// A tile of fewer rows leaves multipliers waiting for their own results.
const MIN_ROWS: usize = 4;

/// The most rows whose sums fit the registers, beside a row of the panel and one left value.
pub const fn tile_rows<V: Vector>(columns: usize) -> usize {
    let vectors = if columns < V::PANEL { columns } else { V::PANEL }.div_ceil(V::LANES);
    let rows = (V::REGISTERS - vectors - 1) / vectors;
    if rows < MAX_ROWS { rows } else { MAX_ROWS }
}

/// The part of a product that one panel of its right operand gives.
pub struct Panel {
    pub product: Product,
    pub finish: Option<Finish>,
}

impl Panel {
    /// # Safety
    /// As for [`Product::compute_and_finish`].
    #[inline(always)]
    pub unsafe fn compute<V: Vector>(&self, cursors: &mut [Cursor; 2], lookahead: &mut Lookahead) {
        // SAFETY: guaranteed by the caller.
        unsafe {
            match self.product.columns.div_ceil(V::LANES) {
                4 if const { V::PANEL >= 4 * V::LANES } => self.cover::<V, 4>(cursors, lookahead),
                3 if const { V::PANEL >= 3 * V::LANES } => self.cover::<V, 3>(cursors, lookahead),
                2 => self.cover::<V, 2>(cursors, lookahead),
                _ => self.cover::<V, 1>(cursors, lookahead),
            }
        }
    }

    /// Covers the rows with tiles.
    #[inline(always)]
    unsafe fn cover<V: Vector, const VECTORS: usize>(
        &self,
        cursors: &mut [Cursor; 2],
        lookahead: &mut Lookahead,
    ) {
        let (tallest, mut row) = (const { tile_rows::<V>(VECTORS * V::LANES) }, 0);
        while let rest @ 1.. = self.product.rows - row {
            // A last tile that would be thin shares the rows of the one before.
            let (height, count) = match (rest / tallest, rest % tallest) {
                (0, _) => (rest, 1),
                (1, 1..MIN_ROWS) => (rest.div_ceil(2), 1),
                (whole, 1..MIN_ROWS) => (tallest, whole - 1),
                (whole, _) => (tallest, whole),
            };
            let rows = row..row + height * count;
            row = rows.end;
            // SAFETY: the tiles are a part of the panel.
            unsafe {
                match height {
                    8 if const { tile_rows::<V>(VECTORS * V::LANES) >= 8 } => {
                        self.tiles::<V, 8, VECTORS>(rows, cursors, lookahead)
                    }
                    7 if const { tile_rows::<V>(VECTORS * V::LANES) >= 7 } => {
                        self.tiles::<V, 7, VECTORS>(rows, cursors, lookahead)
                    }
                    6 => self.tiles::<V, 6, VECTORS>(rows, cursors, lookahead),
                    5 => self.tiles::<V, 5, VECTORS>(rows, cursors, lookahead),
                    4 => self.tiles::<V, 4, VECTORS>(rows, cursors, lookahead),
                    3 => self.tiles::<V, 3, VECTORS>(rows, cursors, lookahead),
                    2 => self.tiles::<V, 2, VECTORS>(rows, cursors, lookahead),
                    _ => self.tiles::<V, 1, VECTORS>(rows, cursors, lookahead),
                }
            }
        }
    }

    unsafe fn tiles<V: Vector, const ROWS: usize, const VECTORS: usize>(
        &self,
        rows: Range<usize>,
        cursors: &mut [Cursor; 2],
        lookahead: &mut Lookahead,
    ) {
        vectorized!(V, {
            let Product { left, right, result, result_step, columns, depth, .. } = self.product;
            // Hidden from the optimiser, which would add up each row's address in the inner loop.
            let offsets = std::hint::black_box(std::array::from_fn(|row| row * left.row_step));
            let mut lanes = [V::LANES; VECTORS];
            lanes[VECTORS - 1] = columns - (VECTORS - 1) * V::LANES;
            let (run, mut first) = (left.run.unwrap_or(steps_per_tick::<V>()), rows.start);
            while first < rows.end {
                let result = (result + first * result_step).opaque();
                let mut tile = Tile([[V::zero(); ROWS]; VECTORS]);
                let (mut values, mut factors) = (left.start + first * left.row_step, right.start);
                let (mut ahead, mut rest) = (*cursors, depth);
                // SAFETY: the tile lies inside the operands, and only `columns` are stored.
                unsafe {
                    if self.product.accumulate {
                        tile.load(result, result_step, lanes);
                    }
                    while let steps @ 1.. = rest.min(run) {
                        lookahead.advance();
                        for _ in 0..steps {
                            tile.add_product(values, &offsets, factors);
                            (values, factors) =
                                (values + left.depth_step, factors + right.depth_step);
                            if const { VECTORS >= 2 } {
                                ahead[0].advance();
                                ahead[1].advance();
                            }
                        }
                        (values, rest) = (values + left.gap, rest - steps);
                    }
                    if let Some(finish) = &self.finish {
                        unrolled!(VECTORS, |vector| {
                            let (sums, pixels) = (&mut tile.0[vector], first..first + ROWS);
                            finish.apply(sums, pixels, vector * V::LANES, lanes[vector]);
                        });
                    }
                    if lanes[VECTORS - 1] == V::LANES {
                        tile.store(result, result_step, [V::LANES; VECTORS]);
                    } else {
                        tile.store(result, result_step, lanes);
                    }
                }
                (*cursors, first) = (ahead, first + ROWS);
            }
        });
    }
}

/// The sums. Its methods need access to the floats that they are pointed to.
struct Tile<V, const ROWS: usize, const VECTORS: usize>([[V; ROWS]; VECTORS]);

impl<V: Vector, const ROWS: usize, const VECTORS: usize> Tile<V, ROWS, VECTORS> {
    /// Adds the product of a column, whose values lie at `offsets`, and a row of factors.
    #[inline(always)]
    unsafe fn add_product(&mut self, column: Ptr, offsets: &[usize; ROWS], row: Ptr) {
        let mut factors = [V::zero(); VECTORS];
        // SAFETY: guaranteed by the caller.
        unsafe {
            unrolled!(VECTORS, |vector| {
                factors[vector] = (row + vector * V::LANES).load(V::LANES);
            });
            unrolled!(ROWS, |row| {
                let value = V::splat((column + if row == 0 { 0 } else { offsets[row] }).get());
                unrolled!(VECTORS, |vector| {
                    self.0[vector][row] = value.mul_add(factors[vector], self.0[vector][row]);
                });
            });
        }
    }

    #[inline(always)]
    unsafe fn load(&mut self, from: Ptr, row_step: usize, lanes: [usize; VECTORS]) {
        // SAFETY: guaranteed by the caller.
        unsafe {
            unrolled!(ROWS, |row| {
                unrolled!(VECTORS, |vector| {
                    let at = from + (row * row_step + vector * V::LANES);
                    self.0[vector][row] = at.load(lanes[vector]);
                });
            });
        }
    }

    #[inline(always)]
    unsafe fn store(&self, to: Ptr, row_step: usize, lanes: [usize; VECTORS]) {
        // SAFETY: guaranteed by the caller.
        unsafe {
            unrolled!(ROWS, |row| {
                unrolled!(VECTORS, |vector| {
                    let at = to + (row * row_step + vector * V::LANES);
                    at.store(self.0[vector][row], lanes[vector]);
                });
            });
        }
    }
}
