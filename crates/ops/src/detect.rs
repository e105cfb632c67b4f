//! The operands of [`Op::Detect`](crate::Op::Detect), which picks, decodes and suppresses boxes
//! where the heads' outputs are, so that the host reads only those.
//!
//! A slot is one box of one cell, and its entries are its channels, of which the classes are last.

use crate::Source;
use crate::geometry::{Rect, Size};
use bytemuck::{Pod, Zeroable};
use std::ops::Range;

/// What the host asks for one image of a batch. `Store::Requests` holds one for each.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Request {
    pub source: Source,
    pub query: BoxQuery,
}

impl Request {
    pub const FLOATS: usize = size_of::<Self>() / size_of::<f32>();
}

/// Which of an image's boxes are wanted. The flags are set if they are not 0.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct BoxQuery {
    /// Without it, the image has no candidates.
    pub is_wanted: u32,
    /// At least 0. A candidate's objectness is above it, and a score that is not becomes 0.
    pub threshold: f32,
    /// Zeroes a candidate's scores but the first of its highest.
    pub keeps_best_class: u32,
    /// Whether, class by class, a candidate is suppressed by any better one that is not, and whose
    /// IoU with it is above `overlap`.
    pub suppresses: u32,
    pub overlap: f32,
    /// Whether [`Rect::diou`], with `distance_power`, must be above `overlap` too.
    pub uses_distance: u32,
    pub distance_power: f32,
    /// Of two equal scores, that of the earlier candidate is better. With this flag, the scores of
    /// the class before decide first, and so on down to class 0.
    pub ties_by_class: u32,
    /// Boxes are compared after `(centre - start) / share * unit` and `side / share * unit`. Each
    /// is given across, then down.
    pub start: [f32; 2],
    pub share: [f32; 2],
    pub unit: [f32; 2],
}

/// Reads `levels` in `Store::Outputs`, and writes there, from float number `offset` on, each image's
/// number of candidates, and then a row for each candidate: image after image, in the order of
/// levels, cells and slots. An image with more than `limit` has no rows.
///
/// A row is a [`BoxRow`] and the score of each class. A suppressed score is negated.
#[derive(Clone, Debug, PartialEq)]
pub struct Detect {
    pub levels: Vec<BoxLevel>,
    pub images: usize,
    pub classes: usize,
    /// At most [`Detect::MAX_LIMIT`].
    pub limit: usize,
    pub offset: usize,
}

impl Detect {
    /// A GPU sorts one class's candidates in a block's shared memory.
    pub const MAX_LIMIT: usize = 4096;

    pub const fn row_floats(&self) -> usize {
        BoxRow::FLOATS + self.classes
    }

    /// The floats of `Store::Outputs` that hold these rows.
    pub const fn rows(&self, rows: Range<usize>) -> Range<usize> {
        let first = self.offset + self.images;
        first + rows.start * self.row_floats()..first + rows.end * self.row_floats()
    }

    /// The end of the floats that the op may write.
    pub const fn end(&self) -> usize {
        self.rows(0..self.images * self.limit).end
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct BoxRow {
    /// In fractions of the network's input.
    pub rect: Rect,
    pub objectness: f32,
    /// An index into [`Detect::levels`].
    pub level: f32,
    /// 0 if the level has none.
    pub uncertainties: [f32; 4],
}

impl BoxRow {
    pub const FLOATS: usize = size_of::<Self>() / size_of::<f32>();
}

/// How one feature map's outputs hold boxes.
#[derive(Clone, Debug, PartialEq)]
pub struct BoxLevel {
    /// The first image's first float, and the floats from one image to the next.
    pub offset: usize,
    pub per_image: usize,
    pub cells: Size,
    pub entries: usize,
    /// Whether the outputs are `[slot][entry][cell]`, and not `[cell][slot][entry]`.
    pub is_planar: bool,
    /// Turns the entries of objectness and the classes into probabilities.
    pub probability: Curve,
    pub coding: BoxCoding,
}

impl BoxLevel {
    pub const fn slots_per_cell(&self) -> usize {
        match &self.coding {
            BoxCoding::Anchored(coding) => coding.anchors.len(),
            BoxCoding::Distances { .. } => 1,
        }
    }

    pub const fn slots(&self) -> usize {
        self.cells.area() * self.slots_per_cell()
    }

    /// The floats from one cell, one slot and one entry to the next.
    pub const fn steps(&self) -> [usize; 3] {
        let (cells, entries) = (self.cells.area(), self.entries);
        if self.is_planar {
            [1, entries * cells, cells]
        } else {
            [self.slots_per_cell() * entries, entries, 1]
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum BoxCoding {
    Anchored(Anchored),
    /// The distances in cells from the cell's centre to the left, top, right and bottom. Each is one
    /// entry, or the mean index under the softmax of several `bins`. A score is a class's
    /// probability, and the objectness is the highest score.
    Distances {
        bins: usize,
    },
}

/// The entries are x, y, w, h and objectness. A score is objectness times a class's probability.
#[derive(Clone, Debug, PartialEq)]
pub struct Anchored {
    /// Each slot's width and height, in fractions of the input.
    pub anchors: Vec<[f32; 2]>,
    /// Turns x and y into an offset from the cell's corner, in cells.
    pub offset: Curve,
    /// Turns w and h into multiples of the anchor.
    pub side: Curve,
    /// If present, an uncertainty follows each of x, y, w and h, and scores are multiplied by 1 less
    /// their mean. Then x and y are of the box's centre plus this many widths and heights.
    pub gaussian_shift: Option<f32>,
    /// If present, every slot is a candidate, listed with an objectness of 1. Its scores are 0 if
    /// its true objectness is below this.
    pub least_objectness: Option<f32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Curve {
    Identity,
    Exponential,
    /// `(2 x)²`
    Square,
    Logistic,
    /// `2 logistic(x) - 0.5`
    WideLogistic,
    /// `(2 logistic(x))²`
    SquaredLogistic,
}

impl Curve {
    pub fn apply(self, x: f32) -> f32 {
        match self {
            Self::Identity => x,
            Self::Exponential => x.exp(),
            Self::Square => 4.0 * x * x,
            Self::Logistic => crate::logistic(x),
            Self::WideLogistic => 2.0 * crate::logistic(x) - 0.5,
            Self::SquaredLogistic => Self::Square.apply(crate::logistic(x)),
        }
    }
}
