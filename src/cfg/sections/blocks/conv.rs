//! The `[conv_block]` and `[focus]` sections: one convolution with batch norm and activation.

use super::{Block, scope};
use crate::cfg::sections::{Context, MAX_WINDOW, convolutional};
use crate::error::Result;
use crate::format::cfg::Section;
use crate::format::limits;
use crate::model::{BlockLayer, LayerKind, NodeId};
use crate::ops::{Axis, Window};

pub fn add(context: &mut Context<'_>) -> Result<NodeId> {
    let Block { section, input, filters, .. } = Block::new(context)?;
    let groups = section.count("groups", 1, 1..=limits::CHANNELS)?;
    convolutional::check_groups(context, groups, filters)?;
    let size = section.count("size", 1, 1..=MAX_WINDOW)?;
    let stride = section.count("stride", 1, 1..=MAX_WINDOW)?;
    let dilation = section.count("dilation", 1, 1..=MAX_WINDOW)?;
    let padding = section.count("padding", dilation * (size / 2), 0..=MAX_WINDOW)?;
    if dilation > 1 && 2 * padding != (size - 1) * dilation {
        let cause = "a dilated convolution must keep the size of its input";
        return Err(section.error("dilation", cause).remedy("use an odd size, without padding="));
    }
    let axis = Axis { size, stride, padding, dilation };
    let layer = BlockLayer { window: Some(axis), ..BlockLayer::new(&section.name) };
    context.kind = LayerKind::Block(layer);
    scope(context)?.convolution(input, filters, Window { y: axis, x: axis }, groups)
}

/// The stem of early YOLOv5: each 2 x 2 square of pixels becomes one pixel, which is convolved.
pub fn add_focus(context: &mut Context<'_>) -> Result<NodeId> {
    let Block { section, input, filters, .. } = Block::new(context)?;
    let (size, mut scope) = (odd_size(section, 3)?, scope(context)?);
    let stacked = scope.merge_patches(input)?;
    scope.at("conv").conv(stacked, filters, size)
}

/// Reads the `size` of a window that must keep the size of its input.
pub fn odd_size(section: &Section, default: usize) -> Result<usize> {
    let size = section.count("size", default, 1..=MAX_WINDOW)?;
    if size.is_multiple_of(2) {
        let cause = format!("size={size} has no centre, which [{}] needs", section.name);
        return Err(section.error("size", cause).remedy("use an odd size"));
    }
    Ok(size)
}
