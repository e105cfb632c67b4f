//! Self-attention over all positions of a feature map, and the `[c2psa]` section.

use super::{Block, Scope, scope};
use crate::cfg::sections::Context;
use crate::error::Result;
use crate::format::cfg::Section;
use crate::model::{NodeId, NodeKind};
use crate::ops::Activation::Linear;
use crate::ops::Attention;

const CHANNELS_PER_HEAD: usize = 64;

/// Reads the number of heads among which attention divides `channels`.
pub fn heads(section: &Section, channels: usize) -> Result<usize> {
    let heads = section.count("heads", (channels / CHANNELS_PER_HEAD).max(1), 1..=channels)?;
    if !channels.is_multiple_of(heads) || channels / heads < 2 {
        let cause = format!("{heads} heads cannot share {channels} channels");
        let remedy = "set heads or hidden so that each head gets equally many, and at least 2";
        return Err(section.error("heads", cause).remedy(remedy));
    }
    Ok(heads)
}

fn attention(mut scope: Scope<'_>, x: NodeId, heads: usize) -> Result<NodeId> {
    let channels = scope.channels(x);
    let value_width = channels / heads;
    let attention = Attention { heads, key_width: value_width / 2, value_width };
    let qkv = scope.at("qkv").with(Linear).conv(x, attention.input_channels(), 1)?;
    let values = (0..heads).map(|head| {
        let [.., value] = attention.operands(head);
        scope.builder.add(NodeKind::Slice { first: value.start, channels: value.len() }, &[qkv])
    });
    let values = values.collect::<Result<Vec<_>>>()?;
    let values = scope.concat(&values)?;
    let weighted = scope.builder.add(NodeKind::Attention(attention), &[qkv])?;
    let positions = scope.at("pe").with(Linear).depthwise(values, 3)?;
    let sum = scope.sum(positions, weighted)?;
    scope.at("proj").with(Linear).conv(sum, channels, 1)
}

/// Attention and then a feed-forward network, each added to its input.
pub fn psa(mut scope: Scope<'_>, x: NodeId, heads: usize) -> Result<NodeId> {
    let channels = scope.channels(x);
    let attended = attention(scope.at("attn"), x, heads)?;
    let y = scope.sum(attended, x)?;
    let wide = scope.at("ffn.0").conv(y, 2 * channels, 1)?;
    let narrow = scope.at("ffn.1").with(Linear).conv(wide, channels, 1)?;
    scope.sum(narrow, y)
}

/// Half of a convolution's channels pass through a chain of [`psa`], and half go around it.
pub fn add_c2psa(context: &mut Context<'_>) -> Result<NodeId> {
    let block = Block::new(context)?;
    let (hidden, repeats) = (block.hidden()?, block.repeats(context, "attention")?);
    let (heads, mut scope) = (heads(block.section, hidden)?, scope(context)?);
    let halves = scope.at("cv1").conv(block.input, 2 * hidden, 1)?;
    let (bypass, chain) = (scope.builder.chunk(halves, 0, 2)?, scope.builder.chunk(halves, 1, 2)?);
    let chain = (0..repeats).try_fold(chain, |x, index| psa(scope.at("m").at(index), x, heads))?;
    let joined = scope.concat(&[bypass, chain])?;
    scope.at("cv2").conv(joined, block.filters, 1)
}
