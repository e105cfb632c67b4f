//! Winograd's 3x3 convolutions, with 36 multiplications for a tile of 16 pixels instead of 144, or
//! 81 with stride 2.
//!
//! Tiles and weights are transformed into positions, at each of which the convolution is a plain
//! matrix product over the channels.

mod convolve;
mod gradient;
mod phase;
mod tiles;
mod transforms;

pub(super) use convolve::convolve;
pub(super) use gradient::weight_gradient;

use crate::simd::Vector;
use crate::tensor::{Ptr, Split, Tensor, pad_to_odd_lines};
use darknet_ops::{Axis, Window};
use phase::Phases;

/// The most channels in a block: enough to amortise transforming the other operand again.
const WIDE_BLOCK: usize = 128;

/// Fewer tiles than this do not hide the time that it takes to fetch their weights.
const MIN_TILES: usize = 24;
/// The most tiles in a block: enough to amortise transforming the weights, or their gradient.
const MAX_TILES: usize = 100;

/// Halves blocks until there are as many as `wanted`, keeping them multiples of `multiple`.
fn split_further(mut blocks: Split, wanted: usize, multiple: usize) -> Split {
    while blocks.count() < wanted && blocks.size >= 2 * multiple {
        blocks = Split::new(blocks.total, blocks.size / 2, multiple);
    }
    blocks
}

/// Whether to use Winograd. The batch size is ignored, so that results do not depend on it.
pub fn is_applicable<V: Vector>(tensors: [Tensor; 2], window: Window, groups: usize) -> bool {
    let Axis { size: 3, stride: stride @ (1 | 2), padding: 1, dilation: 1 } = window.y else {
        return false;
    };
    let (small, large) = (smaller(tensors), tensors[0].pixels().max(tensors[1].pixels()));
    let Tensor { height, width, .. } = small;
    let products = height.div_ceil(4) * width.div_ceil(4) * Phases::new(stride, false).products();
    let fits = |tensor: &Tensor| {
        (8 * stride..=tiles::MAX_CHANNELS).contains(&tensor.channels)
            && tensor.channels.is_multiple_of(V::LANES)
    };
    window.x == window.y
        && groups == 1
        && large == stride * stride * small.pixels()
        && tensors.iter().all(fits)
        && 3 * products <= 2 * 9 * height * width
}

/// The tensor with fewer pixels, which is cut into tiles.
const fn smaller([first, second]: [Tensor; 2]) -> Tensor {
    if first.pixels() < second.pixels() { first } else { second }
}

/// One matrix for each transformed position.
#[derive(Clone, Copy, Debug)]
struct Matrices {
    start: Ptr,
    row_step: usize,
    position_step: usize,
    positions: usize,
}

impl Matrices {
    /// Makes a layout with no address; [`Matrices::at`] gives it one.
    const fn new(positions: usize, rows: usize, row_step: usize) -> Self {
        let position_step = pad_to_odd_lines(rows * row_step);
        Self { start: Ptr::NULL, row_step, position_step, positions }
    }

    const fn floats(&self) -> usize {
        self.positions * self.position_step
    }

    const fn at(self, start: Ptr) -> Self {
        Self { start, ..self }
    }

    /// The sub-matrices that start at this row and column.
    #[inline(always)]
    fn skip(self, rows: usize, columns: usize) -> Self {
        self.at((self.start + (rows * self.row_step + columns)).opaque())
    }

    #[inline(always)]
    fn position(&self, position: usize) -> Ptr {
        self.start + position * self.position_step
    }
}
