//! The geometry and the parameters of attention within windows.

use super::{Param, View};
use std::ops::Range;

/// Swin's attention. The map is rolled up and left by `shift`, padded right and below to whole
/// windows, and cut into those. The input holds all queries, then all keys, then all values, each
/// head after head. The output holds the heads' results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WindowAttention {
    pub heads: usize,
    /// The channels of one head's query, key, value and result.
    pub head_width: usize,
    /// The side of a window, up to [`Self::MAX_SIZE`].
    pub size: usize,
    /// Along y and x, each below `size`.
    pub shift: [usize; 2],
    /// Whether the map is rolled and then padded, as timm does, or padded and then rolled.
    pub rolls_first: bool,
    /// What is added to a logit, as `[table_row(query, key)][head]`.
    pub table: Param,
    /// What padding holds in place of the input's channels. The map is padded with zeros before
    /// the projection that makes the input, so these are that projection's biases.
    pub biases: Param,
}

/// A cell of a window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Token {
    /// The index of the input's pixel, or `None` for padding.
    pub pixel: Option<usize>,
    /// Bit 0 is set in the last `shift` columns of the padded map, and bit 1 in its last rows.
    pub region: u8,
}

impl WindowAttention {
    pub const MAX_SIZE: usize = 16;
    /// What is added to the logit of two tokens of different regions.
    pub const MASK: f32 = -100.0;

    /// The channels of the output, and a third of the input's.
    pub const fn channels(&self) -> usize {
        self.heads * self.head_width
    }

    /// The tokens of a window.
    pub const fn tokens(&self) -> usize {
        self.size * self.size
    }

    /// The factor on the product of a query and a key.
    pub fn scale(&self) -> f64 {
        (self.head_width as f64).sqrt().recip()
    }

    /// The input's channels that are one head's query, key and value. The first are also the
    /// output's channels that are its result.
    pub fn operands(&self, head: usize) -> [Range<usize>; 3] {
        [0, 1, 2].map(|part| {
            let first = (part * self.heads + head) * self.head_width;
            first..first + self.head_width
        })
    }

    /// The rows of the table of a window of `size`: one for each offset between two tokens.
    pub const fn table_rows(size: usize) -> usize {
        (2 * size - 1) * (2 * size - 1)
    }

    /// Tokens are numbered row by row within their window.
    #[inline]
    pub const fn table_row(&self, query: usize, key: usize) -> usize {
        let size = self.size;
        let (down, across) =
            (query / size + size - 1 - key / size, query % size + size - 1 - key % size);
        down * (2 * size - 1) + across
    }

    /// The number of windows in all images of `map`.
    pub const fn windows(&self, map: &View) -> usize {
        map.images * map.height.div_ceil(self.size) * map.width.div_ceil(self.size)
    }

    /// The tokens of a window of `map`. Windows are numbered row by row, and image by image.
    #[inline]
    pub fn window(&self, map: &View, window: usize) -> impl Iterator<Item = Token> {
        let View { height, width, .. } = *map;
        let (down, across) = (height.div_ceil(self.size), width.div_ceil(self.size));
        let (image, row, column) =
            (window / across / down, window / across % down, window % across);
        self.cells(0, height, row).flat_map(move |(y, is_low)| {
            self.cells(1, width, column).map(move |(x, is_right)| Token {
                pixel: y.zip(x).map(|(y, x)| (image * height + y) * width + x),
                region: 2 * u8::from(is_low) + u8::from(is_right),
            })
        })
    }

    /// For each cell of window number `index` along one axis of `extent` cells: the input's cell,
    /// unless it is padding, and whether it is among the last `shift` of the padded map.
    #[inline]
    pub fn cells(
        &self,
        axis: usize,
        extent: usize,
        index: usize,
    ) -> impl Iterator<Item = (Option<usize>, bool)> {
        let (shift, padded) = (self.shift[axis], extent.next_multiple_of(self.size));
        let rolled = if self.rolls_first { extent } else { padded };
        (index * self.size..(index + 1) * self.size).map(move |at| {
            let source = if at + shift < rolled { at + shift } else { (at + shift) % rolled };
            ((at < rolled && source < extent).then_some(source), at + shift >= padded)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn attention(rolls_first: bool) -> WindowAttention {
        let none = Param { offset: 0, len: 0 };
        let (table, biases) = (none, none);
        WindowAttention {
            heads: 1,
            head_width: 1,
            size: 3,
            shift: [1; 2],
            rolls_first,
            table,
            biases,
        }
    }

    #[test]
    fn padding_is_rolled_with_the_map_or_added_after() {
        let cells = |rolls_first| -> (Vec<_>, Vec<_>) {
            let attention = attention(rolls_first);
            (0..2).flat_map(|index| attention.cells(0, 4, index)).unzip()
        };
        let is_last = vec![false, false, false, false, false, true];
        let [a, b, c, d] = [0, 1, 2, 3].map(Some);
        assert_eq!(cells(true), (vec![b, c, d, a, None, None], is_last.clone()));
        assert_eq!(cells(false), (vec![b, c, d, None, None, a], is_last));
    }

    #[test]
    fn the_table_is_indexed_by_query_minus_key() {
        let rows = [(0, 0), (1, 0), (3, 0), (0, 8), (8, 0)];
        assert_eq!(
            rows.map(|(query, key)| attention(true).table_row(query, key)),
            [12, 13, 17, 0, 24]
        );
    }
}
