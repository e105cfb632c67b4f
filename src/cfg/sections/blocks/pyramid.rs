//! Spatial pyramid pooling: the `[sppf]` and `[spp]` sections.

use super::conv::odd_size;
use super::{Block, channels, scope};
use crate::cfg::sections::{Context, MAX_WINDOW, activation};
use crate::error::Result;
use crate::model::NodeId;

const MAX_POOLS: usize = 16;

/// Each pool reads the one before.
pub fn add_sppf(context: &mut Context<'_>) -> Result<NodeId> {
    let block @ Block { section, input, filters, .. } = Block::new(context)?;
    let hidden = channels(section, "hidden", context.input().channels / 2)?;
    let (size, pools) = (odd_size(section, 5)?, section.count("pools", 3, 1..=MAX_POOLS)?);
    let (residual, mut scope) = (block.residual(context, false)?, scope(context)?);
    let first_activation = activation::of_block(section, "first_activation", scope.activation)?;
    let mut parts = vec![scope.at("cv1").with(first_activation).conv(input, hidden, 1)?];
    for last in 0..pools {
        parts.push(scope.max_pool(parts[last], size, 1)?);
    }
    let joined = scope.concat(&parts)?;
    let output = scope.at("cv2").conv(joined, filters, 1)?;
    if residual { scope.sum(output, input) } else { Ok(output) }
}

/// Pools of several sizes read the same tensor.
pub fn add_spp(context: &mut Context<'_>) -> Result<NodeId> {
    let Block { section, input, filters, .. } = Block::new(context)?;
    let hidden = channels(section, "hidden", context.input().channels / 2)?;
    let sizes = section.list::<i64>("sizes")?.unwrap_or_else(|| vec![5, 9, 13]);
    let is_valid = |size: &i64| (1..=MAX_WINDOW as i64).contains(size) && size % 2 == 1;
    if sizes.len() > MAX_POOLS || !sizes.iter().all(is_valid) {
        let remedy = format!("list up to {MAX_POOLS} odd numbers from 1 to {MAX_WINDOW}");
        return Err(section.error("sizes", "these sizes are out of range").remedy(remedy));
    }
    let mut scope = scope(context)?;
    let mut parts = vec![scope.at("cv1").conv(input, hidden, 1)?];
    for size in sizes {
        parts.push(scope.max_pool(parts[0], size as usize, 1)?);
    }
    let joined = scope.concat(&parts)?;
    scope.at("cv2").conv(joined, filters, 1)
}
