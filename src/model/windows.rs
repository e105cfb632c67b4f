//! Attention within windows, as a node that suits feature maps of any size.

use crate::ops::{Param, Shape, WindowAttention};

/// The settings of one Swin block's attention. See [`WindowAttention`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Windows {
    pub heads: usize,
    pub size: usize,
    pub shift: usize,
    pub rolls_first: bool,
    /// Whether the map is shifted even along an axis that one window covers.
    pub shifts_small_maps: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WindowAttentionNode {
    pub windows: Windows,
    pub table: Param,
    /// The biases of the projection that makes the node's input.
    pub biases: Param,
}

impl WindowAttentionNode {
    pub fn for_input(self, input: Shape) -> WindowAttention {
        let Self { windows, table, biases } = self;
        let Windows { heads, size, shift, rolls_first, shifts_small_maps } = windows;
        let shift = [input.height, input.width]
            .map(|extent| if extent > size || shifts_small_maps { shift } else { 0 });
        let head_width = input.channels / (3 * heads);
        WindowAttention { heads, head_width, size, shift, rolls_first, table, biases }
    }
}
