//! The Swin transformer: its stem, and the `[swin]` section.

use super::{Stage, mlp, scope};
use crate::cfg::sections::Context;
use crate::cfg::sections::blocks::parts::patches;
use crate::cfg::sections::blocks::{Scope, channels};
use crate::error::Result;
use crate::model::{NodeId, Windows};
use crate::ops::Activation::Linear;
use crate::ops::WindowAttention;

const HEAD_WIDTH: usize = 32;

pub fn stem(mut scope: Scope<'_>, image: NodeId, filters: usize) -> Result<NodeId> {
    let x = scope.at("patch_embed.proj").biased(image, filters, patches(4), 1)?;
    scope.at("patch_embed.norm").layer_norm(x)
}

fn downsample(mut scope: Scope<'_>, x: NodeId, filters: usize) -> Result<NodeId> {
    let x = scope.merge_patches(x)?;
    let x = scope.at("norm").layer_norm(x)?;
    scope.at("reduction").projection(x, filters)
}

fn block(mut scope: Scope<'_>, x: NodeId, windows: Windows, drop_rate: f32) -> Result<NodeId> {
    let y = scope.at("norm1").layer_norm(x)?;
    let y = scope.at("attn").window_attention(y, windows)?;
    let y = scope.drop_path(y, drop_rate)?;
    let x = scope.sum(y, x)?;
    let y = scope.at("norm2").layer_norm(x)?;
    let y = mlp(scope.at("mlp"), y)?;
    let y = scope.drop_path(y, drop_rate)?;
    scope.sum(y, x)
}

pub fn add(context: &mut Context<'_>) -> Result<NodeId> {
    let stage @ Stage { section, number, input: mut x, filters, stride } = Stage::new(context)?;
    stage.check_width(context)?;
    let windows = Windows {
        heads: channels(section, "heads", filters / HEAD_WIDTH)?,
        size: section.count("size", 7, 1..=WindowAttention::MAX_SIZE)?,
        shift: 0,
        rolls_first: section.flag("roll_first", true)?,
        shifts_small_maps: section.flag("shift_small_maps", false)?,
    };
    let rates = stage.drop_rates()?;
    let mut layer = scope(context, (rates.len(), "blocks"), Linear)?;
    let mut scope = layer.at(format!("layers.{number}"));
    if stride > 1 {
        x = downsample(scope.at("downsample"), x, filters)?;
    }
    rates.into_iter().enumerate().try_fold(x, |x, (index, rate)| {
        let windows = Windows { shift: index % 2 * (windows.size / 2), ..windows };
        block(scope.at(format!("blocks.{index}")), x, windows, rate)
    })
}
