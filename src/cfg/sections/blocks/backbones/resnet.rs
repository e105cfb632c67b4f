//! ResNet: its stem, and the `[resnet]` section.

use super::{Stage, scope};
use crate::cfg::sections::Context;
use crate::cfg::sections::blocks::Scope;
use crate::cfg::sections::blocks::parts::strided;
use crate::error::Result;
use crate::format::keys::Choice;
use crate::model::NodeId;
use crate::ops::Activation::{Linear, Relu};

/// A block's convolutions: from its input, to so many filters, with this stride.
type Branch = fn(&mut Scope<'_>, NodeId, usize, usize) -> Result<NodeId>;

const UNITS: Choice<(&str, Branch)> = Choice {
    words: &[("basic", ("basic", basic)), ("bottleneck", ("bottleneck", bottleneck))],
    default: ("basic", basic),
    fallback: None,
};

pub fn stem(mut scope: Scope<'_>, image: NodeId, filters: usize) -> Result<NodeId> {
    let x = scope.conv_norm(["conv1", "bn1"], image, (filters, strided(7, 2), 1), Relu)?;
    scope.max_pool(x, 3, 2)
}

fn basic(scope: &mut Scope<'_>, x: NodeId, filters: usize, stride: usize) -> Result<NodeId> {
    let x = scope.conv_norm(["conv1", "bn1"], x, (filters, strided(3, stride), 1), Relu)?;
    scope.conv_norm(["conv2", "bn2"], x, (filters, strided(3, 1), 1), Linear)
}

fn bottleneck(scope: &mut Scope<'_>, x: NodeId, filters: usize, stride: usize) -> Result<NodeId> {
    let hidden = (filters / 4).max(1);
    let x = scope.conv_norm(["conv1", "bn1"], x, (hidden, strided(1, 1), 1), Relu)?;
    let x = scope.conv_norm(["conv2", "bn2"], x, (hidden, strided(3, stride), 1), Relu)?;
    scope.conv_norm(["conv3", "bn3"], x, (filters, strided(1, 1), 1), Linear)
}

fn shortcut(scope: &mut Scope<'_>, x: NodeId, filters: usize, stride: usize) -> Result<NodeId> {
    if stride == 1 && scope.channels(x) == filters {
        return Ok(x);
    }
    scope.conv_norm(["downsample.0", "downsample.1"], x, (filters, strided(1, stride), 1), Linear)
}

pub fn add(context: &mut Context<'_>) -> Result<NodeId> {
    let stage @ Stage { section, number, input, filters, .. } = Stage::new(context)?;
    let (repeats, (unit, branch)) = (stage.repeats()?, section.word("unit", &UNITS)?);
    let mut scope = scope(context, (repeats, unit), Relu)?;
    (0..repeats).try_fold(input, |x, block| {
        let mut scope = scope.at(format!("layer{}.{block}", number + 1));
        // The shortcut comes first, so that the branch's last convolution can compute the sum.
        let shortcut = shortcut(&mut scope, x, filters, stage.stride_of(block))?;
        let branch = branch(&mut scope, x, filters, stage.stride_of(block))?;
        scope.rectified_sum(branch, shortcut)
    })
}
