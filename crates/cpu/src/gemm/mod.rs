//! The matrix product behind every convolution but the depthwise one.
//!
//! Depth is the inner dimension. Elements are summed in its order, so blocking changes no result.

mod kernel;

use super::activate::Finish;
use super::prefetch::{Cursor, Lookahead};
use super::simd::Vector;
use super::tensor::{Ptr, Split};
use kernel::Panel;

pub use kernel::tile_rows;

/// The steps along the depth from one `Lookahead::advance` to the next: some 500 cycles.
const fn steps_per_tick<V: Vector>() -> usize {
    if V::LANES > 8 { 32 } else { 96 }
}

/// The left operand, whose element `(row, k)` lies at `row * row_step + k * depth_step`, plus `gap`
/// for each whole `run` of elements before it.
#[derive(Clone, Copy, Debug)]
pub struct Left {
    start: Ptr,
    row_step: usize,
    depth_step: usize,
    run: Option<usize>,
    gap: usize,
}

impl Left {
    pub const fn rows(start: Ptr, row_step: usize) -> Self {
        Self { start, row_step, depth_step: 1, run: None, gap: 0 }
    }

    pub const fn transposed(start: Ptr, depth_step: usize) -> Self {
        Self { depth_step, ..Self::rows(start, 1) }
    }

    /// For rows that are made of runs of `run` floats, which start `run_step` apart.
    pub const fn in_runs(self, run: usize, run_step: usize) -> Self {
        Self { run: Some(run), gap: run_step - run, ..self }
    }
}

/// The right operand, in panels of `width` columns. Rows are read in whole vectors, and what lies
/// past the last column is ignored.
#[derive(Clone, Copy, Debug)]
pub struct Right {
    start: Ptr,
    width: usize,
    panel_step: usize,
    depth_step: usize,
    /// What to prefetch during the last panel.
    next: Ptr,
}

impl Right {
    /// An operand that is packed panel by panel, with each panel's rows contiguous.
    pub const fn packed(start: Ptr, width: usize, panel_step: usize) -> Self {
        Self { start, width, panel_step, depth_step: width, next: start }
    }

    /// An operand that is a row-major matrix.
    pub const fn rows<V: Vector>(start: Ptr, depth_step: usize) -> Self {
        Self { start, width: V::PANEL, panel_step: V::PANEL, depth_step, next: start }
    }

    /// Sets the next product's right operand, for prefetching.
    pub const fn then(self, next: Ptr) -> Self {
        Self { next, ..self }
    }
}

/// Splits the columns of a packed operand into panels of nearly equal width.
pub fn panels<V: Vector>(columns: usize) -> Split {
    Split::new(columns, V::PANEL, V::LANES)
}

/// About how often a product of this size advances its `Lookahead`.
pub const fn ticks<V: Vector>([rows, depth, columns]: [usize; 3]) -> usize {
    let tiles = rows.div_ceil(tile_rows::<V>(columns)) * columns.div_ceil(V::PANEL);
    tiles * depth.div_ceil(steps_per_tick::<V>())
}

/// Products of one size, whose left, right and result lie `steps` floats after those before.
#[derive(Clone, Copy, Debug)]
pub struct Series {
    /// Bit n says whether to compute product n.
    pub members: u64,
    pub steps: [usize; 3],
}

/// `result = left * right`, or `+=` with `accumulate`. Fastest if a panel of `right` fits the L1
/// cache and `left` fits L2.
#[derive(Clone, Copy, Debug)]
pub struct Product {
    pub left: Left,
    pub right: Right,
    pub result: Ptr,
    pub result_step: usize,
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    pub accumulate: bool,
}

impl Product {
    /// # Safety
    /// The operands must be readable, and the result must not be used by another thread.
    pub unsafe fn compute<V: Vector>(self, lookahead: &mut Lookahead) {
        // SAFETY: guaranteed by the caller.
        unsafe { self.compute_and_finish::<V>(None, lookahead) }
    }

    /// # Safety
    /// As for `compute`, and `finish` must have the result's rows and columns.
    pub unsafe fn compute_and_finish<V: Vector>(
        self,
        finish: Option<Finish>,
        lookahead: &mut Lookahead,
    ) {
        // SAFETY: guaranteed by the caller.
        unsafe { self.run::<V>(Series { members: 1, steps: [0; 3] }, finish, lookahead) }
    }

    /// # Safety
    /// As for `compute`, for each member.
    pub unsafe fn compute_series<V: Vector>(self, series: Series, lookahead: &mut Lookahead) {
        // SAFETY: guaranteed by the caller.
        unsafe { self.run::<V>(series, None, lookahead) }
    }

    unsafe fn run<V: Vector>(
        self,
        series: Series,
        finish: Option<Finish>,
        lookahead: &mut Lookahead,
    ) {
        let (Self { left, right, result, columns, depth, .. }, mut members) =
            (self, series.members);
        let [left_step, right_step, result_step] = series.steps;
        let steps = self.rows.div_ceil(tile_rows::<V>(right.width)) * depth;
        let all_steps = steps * columns.div_ceil(right.width);
        // Packed panels are fetched one ahead, and a row-major matrix as a whole.
        let is_packed = right.depth_step == right.width;
        let right_cursor = match is_packed {
            true => Cursor::new(depth * right.width, steps),
            false => Cursor::new(right_step, all_steps),
        };
        let mut cursors = [Cursor::new(left_step, all_steps), right_cursor];
        let mut panel = Panel { product: self, finish };
        while members != 0 {
            let member = members.trailing_zeros() as usize;
            members &= members - 1;
            let next = if members == 0 { 0 } else { members.trailing_zeros() as usize };
            let next_right = right.next + next * right_step;
            cursors[0].go_to(left.start + next * left_step);
            cursors[1].go_to(next_right);
            panel.product.left.start = left.start + member * left_step;
            let (mut first, mut factors) = (0, right.start + member * right_step);
            while first < columns {
                panel.product.right.start = factors;
                panel.product.result = result + (member * result_step + first);
                panel.product.columns = right.width.min(columns - first);
                panel.finish = finish.map(|finish| finish.skip(0, first));
                (first, factors) = (first + right.width, factors + right.panel_step);
                if is_packed {
                    cursors[1].go_to(if first < columns { factors } else { next_right });
                }
                // SAFETY: a panel is a part of the product.
                unsafe { panel.compute::<V>(&mut cursors, lookahead) };
            }
        }
    }
}
