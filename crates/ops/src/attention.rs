//! The layout of multi-head self-attention's operands.

use std::ops::Range;

/// Attention among all pixels of an image. The input holds head after head, each as its query, its
/// key and its value. The output holds the heads' results, each as wide as a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    pub heads: usize,
    /// The channels of one head's query, and of its key.
    pub key_width: usize,
    pub value_width: usize,
}

impl Attention {
    pub const fn input_channels(self) -> usize {
        self.heads * (2 * self.key_width + self.value_width)
    }

    pub const fn output_channels(self) -> usize {
        self.heads * self.value_width
    }

    /// The factor on the product of a query and a key.
    pub fn scale(self) -> f64 {
        (self.key_width as f64).sqrt().recip()
    }

    /// The input's channels that are one head's query, key and value.
    pub const fn operands(self, head: usize) -> [Range<usize>; 3] {
        let query = head * (2 * self.key_width + self.value_width);
        let (key, value) = (query + self.key_width, query + 2 * self.key_width);
        [query..key, key..value, value..value + self.value_width]
    }

    /// The output's channels that are one head's result.
    pub const fn result(self, head: usize) -> Range<usize> {
        head * self.value_width..(head + 1) * self.value_width
    }
}
