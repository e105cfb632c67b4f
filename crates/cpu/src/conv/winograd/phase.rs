//! Splits a 3x3 convolution into convolutions of stride 1, and chooses their transforms.
//!
//! With stride 1 there is one phase, F(4x4, 3x3). With stride 2, the pixels of the larger tensor
//! fall into four phases, by whether their row and column are odd. An odd row meets two rows of the
//! filter and an even one meets one, so each phase is F(4x4, 2x2). A missing tap makes the last
//! transformed weight 0, and its product is left out: 81 of the 100 remain, in place of 144.

use super::Matrices;
use super::tiles::{Grid, Tiling};
use super::transforms::{Input, Kernel, KernelGradient, Output, OutputGradient, Transform};
use crate::simd::{Vector, vectorized};
use crate::tensor::{Ptr, Tensor};
use std::ops::Range;

/// One direction of a phase.
#[derive(Clone, Copy, Debug)]
struct PhaseAxis {
    /// The filter's cell for each tap.
    cells: &'static [usize],
    /// The cells that a tile reads before its first.
    border: usize,
    /// The phase's first cell in the larger tensor.
    offset: usize,
}

const fn axis(cells: &'static [usize], border: usize, offset: usize) -> PhaseAxis {
    PhaseAxis { cells, border, offset }
}

#[derive(Clone, Copy, Debug)]
pub struct Phase {
    y: PhaseAxis,
    x: PhaseAxis,
    /// The transformed positions along each axis.
    side: usize,
}

/// The phases of a convolution, or of its data gradient. The first has every position.
#[derive(Clone, Copy, Debug)]
pub struct Phases(&'static [PhaseAxis]);

impl Phases {
    pub const fn new(stride: usize, is_data_gradient: bool) -> Self {
        Self(match (stride, is_data_gradient) {
            (1, false) => const { &[axis(&[0, 1, 2], 1, 0)] },
            (1, true) => const { &[axis(&[2, 1, 0], 1, 0)] },
            (_, false) => const { &[axis(&[0, 2], 1, 1), axis(&[1], 0, 0)] },
            (_, true) => const { &[axis(&[2, 0], 0, 1), axis(&[1], 0, 0)] },
        })
    }

    pub const fn count(self) -> usize {
        self.0.len() * self.0.len()
    }

    pub const fn get(self, index: usize) -> Phase {
        let (y, x) = (self.0[index / self.0.len()], self.0[index % self.0.len()]);
        Phase { y, x, side: 3 + self.0[0].cells.len() }
    }

    pub fn iter(self) -> impl Iterator<Item = Phase> {
        (0..self.count()).map(move |index| self.get(index))
    }

    /// The transformed positions of one phase, those that are left out included.
    pub const fn positions(self) -> usize {
        self.get(0).side * self.get(0).side
    }

    /// The matrix products of all phases.
    pub fn products(self) -> usize {
        self.iter().map(|phase| phase.products().count_ones() as usize).sum()
    }
}

impl Phase {
    /// A bit for each position that needs a product.
    pub fn products(&self) -> u64 {
        let row = (1 << (3 + self.x.cells.len())) - 1;
        (0..3 + self.y.cells.len()).map(|y| row << (y * self.side)).sum()
    }

    /// The positions that need none.
    pub fn zeros(&self) -> impl Iterator<Item = usize> + use<> {
        let products = self.products();
        (0..self.side * self.side).filter(move |position| products >> position & 1 == 0)
    }

    /// The index in the 3x3 filter of a tap, if the phase has it.
    #[inline(always)]
    fn weight(&self, y: usize, x: usize) -> Option<usize> {
        Some(3 * self.y.cells.get(y)? + self.x.cells.get(x)?)
    }

    pub fn weights(self) -> impl Iterator<Item = usize> {
        (0..9).filter_map(move |tap| self.weight(tap / 3, tap % 3))
    }

    /// This phase's pixels of a tensor, or all of them if it has the tiling's size.
    pub fn grid(&self, tiling: Tiling, tensor: Tensor) -> Grid {
        tiling.grid(tensor, [self.y.offset, self.x.offset])
    }

    /// # Safety
    /// As for [`Grid::read`].
    pub unsafe fn read_input<V: Vector>(&self, grid: Grid, tiles: Range<usize>, to: Matrices) {
        let border = [self.y.border, self.x.border];
        // SAFETY: guaranteed by the caller.
        unsafe {
            match self.side {
                6 => grid.read::<V, Input, 6, 6>(tiles, border, to),
                _ => grid.read::<V, Input, 5, 5>(tiles, border, to),
            }
        }
    }

    /// # Safety
    /// As for [`Grid::read`].
    pub unsafe fn read_gradient<V: Vector>(&self, grid: Grid, tiles: Range<usize>, to: Matrices) {
        // SAFETY: guaranteed by the caller.
        unsafe {
            match self.side {
                6 => grid.read::<V, OutputGradient, 4, 6>(tiles, [0; 2], to),
                _ => grid.read::<V, OutputGradient, 4, 5>(tiles, [0; 2], to),
            }
        }
    }

    /// # Safety
    /// As for [`Grid::write`].
    pub unsafe fn write_output<V: Vector>(
        &self,
        from: Matrices,
        tiles: Range<usize>,
        grid: Grid,
        accumulate: bool,
    ) {
        // SAFETY: guaranteed by the caller.
        unsafe {
            match self.side {
                6 => grid.write::<V, Output, 6>(from, tiles, accumulate),
                _ => grid.write::<V, Output, 5>(from, tiles, accumulate),
            }
        }
    }

    /// Transforms packed weights, `floats` for each cell of the filter.
    ///
    /// # Safety
    /// The phase's cells must be readable, and `to` unused by other threads.
    pub unsafe fn transform_weights<V: Vector>(&self, packed: Ptr, floats: usize, to: Matrices) {
        // SAFETY: guaranteed by the caller.
        unsafe {
            match self.side {
                6 => self.transform_weights_as::<V, 3, 6>(packed, floats, to),
                _ => self.transform_weights_as::<V, 2, 5>(packed, floats, to),
            }
        }
    }

    unsafe fn transform_weights_as<V: Vector, const TAPS: usize, const SIDE: usize>(
        &self,
        packed: Ptr,
        floats: usize,
        to: Matrices,
    ) where
        Kernel: Transform<TAPS, SIDE>,
    {
        let cells = self.cells::<TAPS>(packed, floats);
        vectorized!(V, {
            for i in (0..floats).step_by(V::LANES) {
                // SAFETY: guaranteed by the caller.
                unsafe {
                    Kernel::square::<V>(
                        #[inline(always)]
                        |y, x| match cells[y][x] {
                            Ptr::NULL if TAPS < 3 => V::zero(),
                            cell => (cell + i).load(V::LANES),
                        },
                        #[inline(always)]
                        |y, x, value| to.skip(0, i).position(SIDE * y + x).store(value, V::LANES),
                    );
                }
            }
        });
    }

    /// Transforms each row of `sums` into the gradient of one of `filters`, which is a tensor with
    /// a pixel for each cell of each filter.
    ///
    /// # Safety
    /// The sums must be readable, and the filters unused by other threads.
    pub unsafe fn write_weight_gradient<V: Vector>(
        &self,
        sums: Matrices,
        filters: Tensor,
        accumulate: bool,
    ) {
        // SAFETY: guaranteed by the caller.
        unsafe {
            match self.side {
                6 => self.write_weight_gradient_as::<V, 3, 6>(sums, filters, accumulate),
                _ => self.write_weight_gradient_as::<V, 2, 5>(sums, filters, accumulate),
            }
        }
    }

    unsafe fn write_weight_gradient_as<V: Vector, const TAPS: usize, const SIDE: usize>(
        &self,
        sums: Matrices,
        filters: Tensor,
        accumulate: bool,
    ) where
        KernelGradient: Transform<SIDE, TAPS>,
    {
        let cells = self.cells::<TAPS>(filters.start, filters.stride);
        vectorized!(V, {
            for filter in 0..filters.pixels() / 9 {
                for c in (0..filters.channels).step_by(V::LANES) {
                    let (from, offset) = (sums.skip(filter, c), 9 * filter * filters.stride + c);
                    // SAFETY: guaranteed by the caller. Stale sums reach only the missing taps.
                    unsafe {
                        KernelGradient::square::<V>(
                            #[inline(always)]
                            |y, x| from.position(SIDE * y + x).load(V::LANES),
                            #[inline(always)]
                            |y, x, sum| match cells[y][x] {
                                Ptr::NULL if TAPS < 3 => {}
                                cell => (cell + offset).put(sum, V::LANES, accumulate),
                            },
                        );
                    }
                }
            }
        });
    }

    /// Each tap's address in a filter whose cells lie `step` apart, or `NULL` if it is missing.
    fn cells<const TAPS: usize>(&self, filter: Ptr, step: usize) -> [[Ptr; TAPS]; TAPS] {
        let cell = |y, x| self.weight(y, x).map_or(Ptr::NULL, |weight| filter + weight * step);
        std::array::from_fn(|y| std::array::from_fn(|x| cell(y, x)))
    }
}
