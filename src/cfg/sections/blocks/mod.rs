//! The blocks of YOLOv5 and later. A section's function reads its keys, and calls functions that
//! build the block in a [`Scope`]. Tensors have the names that those models' checkpoints give them.

pub mod attention;
pub mod backbones;
pub mod conv;
pub mod csp;
pub mod parts;
pub mod pyramid;
mod scaling;
mod scope;

pub use scope::Scope;

use super::{Context, activation};
use crate::error::Result;
use crate::format::cfg::Section;
use crate::format::limits;
use crate::model::{BlockLayer, LayerKind, NodeId};
use scaling::Scaling;

/// What every block starts from.
#[derive(Clone, Copy)]
struct Block<'a> {
    section: &'a Section,
    scaling: Scaling<'a>,
    input: NodeId,
    /// The block's output channels, after scaling.
    filters: usize,
}

impl<'a> Block<'a> {
    fn new(context: &Context<'a>) -> Result<Self> {
        let (section, scaling) = (context.section, Scaling { net: context.net });
        Ok(Self {
            section,
            scaling,
            input: context.inputs()?[0],
            filters: scaling.filters(section)?,
        })
    }

    /// Reads `repeats`, and notes it for the layer table with the name of what is repeated.
    fn repeats(&self, context: &mut Context<'_>, unit: &'static str) -> Result<usize> {
        let repeats = self.scaling.repeats(self.section)?;
        let layer = BlockLayer::new(&self.section.name);
        context.kind = LayerKind::Block(BlockLayer { units: Some((repeats, unit)), ..layer });
        Ok(repeats)
    }

    /// The channels inside the block: `hidden`, or else the share `expansion` of its filters.
    fn hidden(&self) -> Result<usize> {
        let section = self.section;
        if section.has("hidden") && section.has("expansion") {
            let error = section.error("hidden", "hidden and expansion both set the inner channels");
            return Err(error.remedy("delete one of them"));
        }
        let expansion = section.float_within("expansion", 0.5, 0.001..=100.0)?;
        channels(section, "hidden", (self.filters as f32 * expansion) as usize)
    }

    /// Reads `residual`, which needs an input with as many channels as the output.
    fn residual(&self, context: &Context<'_>, default: bool) -> Result<bool> {
        let (given, filters) = (context.input().channels, self.filters);
        let residual = self.section.flag("residual", default && given == filters)?;
        if residual && given != filters {
            let cause = format!("residual=1 cannot add {given} channels to {filters}");
            let remedy = "give this layer the filters of the one before, or set residual=0";
            return Err(self.section.error("residual", cause).remedy(remedy));
        }
        Ok(residual)
    }
}

/// Reads a number of channels that is not scaled. The default is raised to at least 1.
pub fn channels(section: &Section, key: &str, default: usize) -> Result<usize> {
    section.count(key, default.clamp(1, limits::CHANNELS), 1..=limits::CHANNELS)
}

/// The scope of a whole layer, with the section's activation and epsilon, or else those of `[net]`.
pub fn scope<'a>(context: &'a mut Context<'_>) -> Result<Scope<'a>> {
    let (net, section) = (context.net, context.section);
    let mut scope = Scope::new(context.builder);
    for (section, key) in [(net, "block_activation"), (section, "activation")] {
        scope.activation = activation::of_block(section, key, scope.activation)?;
        scope.epsilon = section.float_within("bn_epsilon", scope.epsilon, 1e-12..=1.0)?;
    }
    Ok(scope)
}
