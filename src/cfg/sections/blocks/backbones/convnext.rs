//! ConvNeXt: its stem, and the `[convnext]` section.

use super::{Stage, mlp, scope};
use crate::cfg::sections::Context;
use crate::cfg::sections::blocks::Scope;
use crate::cfg::sections::blocks::parts::{patches, strided};
use crate::error::Result;
use crate::model::NodeId;
use crate::ops::Activation::Linear;

const EPSILON: f32 = 1e-6;
/// With so small a scale, a new block starts as the identity.
const FIRST_SCALE: f32 = 1e-6;

pub fn stem(mut scope: Scope<'_>, image: NodeId, filters: usize) -> Result<NodeId> {
    scope.epsilon = EPSILON;
    let x = scope.at("stem.0").biased(image, filters, patches(4), 1)?;
    scope.at("stem.1").layer_norm(x)
}

fn block(mut scope: Scope<'_>, x: NodeId, drop_rate: f32) -> Result<NodeId> {
    let channels = scope.channels(x);
    let y = scope.at("conv_dw").biased(x, channels, strided(7, 1), channels)?;
    let y = scope.at("norm").layer_norm(y)?;
    let y = mlp(scope.at("mlp"), y)?;
    let y = scope.layer_scale(y, FIRST_SCALE)?;
    let y = scope.drop_path(y, drop_rate)?;
    scope.sum(y, x)
}

pub fn add(context: &mut Context<'_>) -> Result<NodeId> {
    let stage @ Stage { number, input: mut x, filters, stride, .. } = Stage::new(context)?;
    stage.check_width(context)?;
    let rates = stage.drop_rates()?;
    let mut layer = scope(context, (rates.len(), "blocks"), Linear)?;
    let mut scope = layer.at(format!("stages.{number}"));
    scope.epsilon = EPSILON;
    if stride > 1 {
        x = scope.at("downsample.0").layer_norm(x)?;
        x = scope.at("downsample.1").biased(x, filters, patches(stride), 1)?;
    }
    (rates.into_iter().enumerate())
        .try_fold(x, |x, (index, rate)| block(scope.at(format!("blocks.{index}")), x, rate))
}
