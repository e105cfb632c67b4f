//! A kernel's name, grid and arguments, ready to be queued.

use super::abi;
use crate::ops::View;
use bytemuck::NoUninit;
use std::ffi::{CStr, c_void};

/// These three must match `kernels/platform.cuh` and `kernels/traversal.cuh`, which explain them.
pub const THREADS: usize = 256;
pub const BLOCK_FLOATS: usize = 4096;
const TILE: usize = 128;
/// The side of a tile of a matrix product, as in `kernels/matrix.cuh`.
pub const SIDE: usize = 64;
/// The 16-bit floats in a vector.
pub const OCTET: usize = 8;

const MAX_ARGUMENTS: usize = 8;
const ARGUMENT_WORDS: usize = 32;

#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub blocks: [u32; 3],
    pub threads: [u32; 2],
}

impl Grid {
    pub const SINGLE: Self = Self { blocks: [1; 3], threads: [1; 2] };

    pub fn new(blocks: [usize; 3], threads: [usize; 2]) -> Self {
        Self { blocks: blocks.map(|n| n.max(1) as u32), threads: threads.map(|n| n as u32) }
    }

    pub fn of_blocks(blocks: usize) -> Self {
        Self::new([blocks, 1, 1], [THREADS, 1])
    }
}

/// Whether each of the view's pixels starts at a whole vector of `lanes` elements.
pub fn is_aligned(view: &View, lanes: usize) -> bool {
    view.first.is_multiple_of(lanes) && view.stride.is_multiple_of(lanes)
}

/// A kernel's `blocks` per multiprocessor, and the pixels (`depth`) that a thread loads at once.
#[derive(Clone, Copy)]
pub struct Occupancy {
    pub blocks: usize,
    pub depth: usize,
}

impl Occupancy {
    pub const DEFAULT: Self = Self { blocks: 20, depth: 1 };
}

/// The grid and the argument with which threads cover a view. See `kernels/traversal.cuh`.
#[derive(Clone, Copy)]
pub struct Traversal {
    pub argument: abi::Traversal,
    pub grid: Grid,
}

impl Traversal {
    /// Spreads a tensor view over threads, 16 bytes each if all operands are aligned. If the kernel
    /// writes the view (`written`), those bytes must not hold another view's channels.
    pub fn new(
        covered: &View,
        written: bool,
        others: &[View],
        occupancy: Occupancy,
        multiprocessors: usize,
    ) -> Self {
        let lanes = 16 / covered.element.bytes();
        let aligned = |view: &View| is_aligned(view, lanes);
        let fills_vectors = !written || (covered.channels + covered.padding).is_multiple_of(lanes);
        let vectorized = fills_vectors && aligned(covered) && others.iter().all(aligned);
        Self::with_lanes(if vectorized { lanes } else { 1 }, covered, occupancy, multiprocessors)
    }

    /// Covers a view with `lanes` channels for each thread.
    pub fn with_lanes(
        lanes: usize,
        covered: &View,
        occupancy: Occupancy,
        multiprocessors: usize,
    ) -> Self {
        let (pixels, across) = (covered.pixels(), covered.channels.div_ceil(lanes).max(1));
        let tiles = across.div_ceil(TILE / lanes);
        let columns = across.div_ceil(tiles);
        // A block needs a thread for each channel of its tile, to load per-channel constants.
        let rows = pixels.clamp(lanes, THREADS / columns);
        let chunks =
            pixels.div_ceil(rows * occupancy.depth).min(multiprocessors * occupancy.blocks / tiles);
        Self {
            argument: abi::Traversal {
                pixels: pixels as u32,
                channels: covered.channels as u32,
                vectorized: u32::from(lanes > 1),
                element: covered.element as u32,
            },
            grid: Grid::new([tiles, chunks, 1], [columns, rows]),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Launch {
    pub kernel: &'static CStr,
    pub grid: Grid,
    pub is_early: bool,
    words: [u64; ARGUMENT_WORDS],
    /// The word at which each argument starts, followed by the first free word.
    starts: [u8; MAX_ARGUMENTS + 1],
    arguments: usize,
}

impl Launch {
    pub fn new(kernel: &'static CStr, grid: Grid) -> Self {
        let (words, starts) = ([0; ARGUMENT_WORDS], [0; MAX_ARGUMENTS + 1]);
        Self { kernel, grid, is_early: false, words, starts, arguments: 0 }
    }

    /// Starts a launch whose grid and first argument come from `traversal`.
    pub fn over(kernel: &'static CStr, traversal: Traversal) -> Self {
        Self::new(kernel, traversal.grid).with(traversal.argument)
    }

    /// Lets the launch overlap the end of a previous kernel of ours, where the card can. The kernel
    /// must start with `await_previous_kernel`.
    #[must_use]
    pub fn early(self) -> Self {
        Self { is_early: true, ..self }
    }

    #[must_use]
    pub fn with<T: NoUninit>(self, argument: T) -> Self {
        self.with_bytes(bytemuck::bytes_of(&argument))
    }

    #[must_use]
    pub fn with_bytes(mut self, argument: &[u8]) -> Self {
        let start = self.starts[self.arguments];
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut self.words[start.into()..]);
        bytes[..argument.len()].copy_from_slice(argument);
        self.arguments += 1;
        self.starts[self.arguments] = start + argument.len().div_ceil(8) as u8;
        self
    }

    pub fn argument_pointers(&self) -> [*mut c_void; MAX_ARGUMENTS] {
        std::array::from_fn(|i| self.words[self.starts[i].into()..].as_ptr().cast_mut().cast())
    }
}
