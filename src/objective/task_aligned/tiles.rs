//! Rectangles of cells, and the square tiles into which the assignment cuts each level.

use crate::geometry::Size;
use crate::ops::Grids;
use std::ops::Range;

/// The cells along a side of a tile. A tile's cells are the bits of a `u64`, row after row.
const SIDE: usize = 8;

/// A rectangle of one level's cells.
#[derive(Clone, Debug)]
pub struct Cells {
    pub columns: Range<usize>,
    pub rows: Range<usize>,
}

impl Cells {
    /// The cells whose centres lie strictly inside `edges`, which are in fractions of the image.
    #[inline]
    pub fn inside([left, top, right, bottom]: [f32; 4], level: Size) -> Self {
        let between = |low: f32, high: f32, cells: usize| {
            let [low, high] = [low * cells as f32 - 0.5, high * cells as f32 - 0.5];
            let floor = |x: f32| (x as u32 as usize).min(cells);
            let start = floor(low) + usize::from(low >= 0.0);
            start..(floor(high) + usize::from((floor(high) as f32) < high)).min(cells)
        };
        Self {
            columns: between(left, right, level.width),
            rows: between(top, bottom, level.height),
        }
    }

    #[inline]
    pub fn shared_with(&self, other: &Self) -> Self {
        let shared = |a: &Range<usize>, b: &Range<usize>| a.start.max(b.start)..a.end.min(b.end);
        Self {
            columns: shared(&self.columns, &other.columns),
            rows: shared(&self.rows, &other.rows),
        }
    }

    /// Each cell's column and row.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = [usize; 2]> {
        self.rows.clone().flat_map(|row| self.columns.clone().map(move |column| [column, row]))
    }

    /// The bits of these cells, which must lie in one tile.
    #[inline]
    pub fn bits(&self) -> u64 {
        if self.columns.is_empty() || self.rows.is_empty() {
            return 0;
        }
        let row = ((1 << self.columns.len()) - 1) << (self.columns.start % SIDE);
        let first_column = 0x0101_0101_0101_0101_u64 >> (SIDE * (SIDE - self.rows.len()));
        (row * first_column) << (self.rows.start % SIDE * SIDE)
    }
}

/// The bit of a cell within its tile.
#[inline]
pub const fn bit([column, row]: [usize; 2]) -> u64 {
    1 << (row % SIDE * SIDE + column % SIDE)
}

#[derive(Clone, Debug)]
pub struct Tile {
    /// Tiles are counted level after level, and row after row.
    pub index: usize,
    pub level: usize,
    pub cells: Cells,
}

impl Tile {
    pub fn count(grids: &Grids) -> usize {
        first_tile(grids, grids.levels.len())
    }

    pub fn numbered(grids: &Grids, index: usize) -> Self {
        let level =
            (1..grids.levels.len()).filter(|&next| first_tile(grids, next) <= index).count();
        let (size, within) = (grids.levels[level], index - first_tile(grids, level));
        let across = size.width.div_ceil(SIDE);
        Self { index, level, cells: cells_of([within % across, within / across], size) }
    }

    /// The tiles that hold any of these cells of a level.
    #[inline]
    pub fn covering(grids: &Grids, level: usize, cells: &Cells) -> impl Iterator<Item = Self> {
        let (size, first) = (grids.levels[level], first_tile(grids, level));
        let tiles = |cells: &Range<usize>| cells.start / SIDE..cells.end.div_ceil(SIDE);
        let (columns, across) = (tiles(&cells.columns), size.width.div_ceil(SIDE));
        tiles(&cells.rows).flat_map(move |row| {
            columns.clone().map(move |column| Self {
                index: first + row * across + column,
                level,
                cells: cells_of([column, row], size),
            })
        })
    }

    /// The column and row of each cell whose bit is set.
    #[inline]
    pub fn cells_in(&self, mut bits: u64) -> impl Iterator<Item = [usize; 2]> {
        std::iter::from_fn(move || {
            let at = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
            bits &= bits - 1;
            Some([self.cells.columns.start + at % SIDE, self.cells.rows.start + at / SIDE])
        })
    }
}

#[inline]
fn first_tile(grids: &Grids, level: usize) -> usize {
    let tiles = |cells: &Size| cells.width.div_ceil(SIDE) * cells.height.div_ceil(SIDE);
    grids.levels[..level].iter().map(tiles).sum()
}

#[inline]
fn cells_of([column, row]: [usize; 2], level: Size) -> Cells {
    let span = |tile: usize, cells: usize| tile * SIDE..(tile * SIDE + SIDE).min(cells);
    Cells { columns: span(column, level.width), rows: span(row, level.height) }
}
