//! The backbones of image classifiers: a `[stem]`, and then one section for each stage. After the
//! layer's index, a tensor's name is its whole name in timm.
//!
//! Published weights fix their widths and settings, so `[net]` neither scales nor styles them.

pub mod convnext;
pub mod mobilenet;
pub mod resnet;
pub mod stem;
pub mod swin;

use super::Scope;
use super::scaling::MAX_REPEATS;
use crate::cfg::sections::Context;
use crate::error::Result;
use crate::format::cfg::Section;
use crate::format::limits;
use crate::model::{BlockLayer, LayerKind, NodeId};
use crate::ops::Activation::{GeluErf, Linear};
use crate::ops::{Activation, Window};

/// PyTorch's default, for batch norm and layer norm alike.
const EPSILON: f32 = 1e-5;
const MAX_DROP_PATH: f32 = 0.99;

/// What every stage starts from.
#[derive(Clone, Copy)]
struct Stage<'a> {
    section: &'a Section,
    /// How many sections of this name come before it.
    number: usize,
    input: NodeId,
    filters: usize,
    stride: usize,
}

impl<'a> Stage<'a> {
    fn new(context: &Context<'a>) -> Result<Self> {
        let (section, earlier) = (context.section, &context.sections[..context.index()]);
        Ok(Self {
            section,
            number: earlier.iter().filter(|other| other.name == section.name).count(),
            input: context.inputs()?[0],
            filters: section.count("filters", 0, 1..=limits::CHANNELS)?,
            stride: section.count("stride", 1, 1..=2)?,
        })
    }

    fn repeats(&self) -> Result<usize> {
        self.section.count("repeats", 1, 1..=MAX_REPEATS)
    }

    /// Only a stage's first block has its stride.
    const fn stride_of(&self, block: usize) -> usize {
        if block == 0 { self.stride } else { 1 }
    }

    /// For a stage whose blocks keep their width, so that only its downsampling can change that.
    fn check_width(&self, context: &Context<'_>) -> Result<()> {
        let (given, filters) = (context.input().channels, self.filters);
        if self.stride == 1 && given != filters {
            let cause =
                format!("with stride=1, this stage cannot turn {given} channels into {filters}");
            let remedy = format!("set filters={given}, or stride=2");
            return Err(self.section.error("filters", cause).remedy(remedy));
        }
        Ok(())
    }

    /// The rate of stochastic depth for each of `repeats` blocks, from the first's and the last's.
    fn drop_rates(&self) -> Result<Vec<f32>> {
        let (repeats, rates) = (self.repeats()?, self.section.list::<f32>("drop_path")?);
        let rates = rates.unwrap_or_else(|| vec![0.0]);
        let are_valid = rates.iter().all(|rate| (0.0..=MAX_DROP_PATH).contains(rate));
        let (first, last) = match rates[..] {
            [rate] if are_valid => (rate, rate),
            [first, last] if are_valid => (first, last),
            _ => {
                let error = self.section.error("drop_path", "drop_path is out of range");
                return Err(error.remedy(format!(
                    "give one rate from 0 to {MAX_DROP_PATH}, or the first block's and the last's"
                )));
            }
        };
        let steps = (repeats - 1).max(1) as f32;
        Ok((0..repeats).map(|block| first + (last - first) * (block as f32 / steps)).collect())
    }
}

/// The scope of a layer of `repeats` blocks, which the layer table calls `unit`.
fn scope<'a>(
    context: &'a mut Context<'_>,
    (repeats, unit): (usize, &'static str),
    activation: Activation,
) -> Result<Scope<'a>> {
    let layer = BlockLayer::new(&context.section.name);
    context.kind = LayerKind::Block(BlockLayer { units: Some((repeats, unit)), ..layer });
    let mut scope = Scope::new(context.builder).with(activation);
    scope.epsilon = EPSILON;
    scope.check_tensor_count()?;
    Ok(scope)
}

impl Scope<'_> {
    /// Like `convolution`, but the convolution and its batch norm are siblings with these names.
    fn conv_norm(
        &mut self,
        [conv, norm]: [&str; 2],
        x: NodeId,
        (filters, window, groups): (usize, Window, usize),
        activation: Activation,
    ) -> Result<NodeId> {
        let first = self.builder.parameters.tensors.len();
        let node = self.at(conv).with(activation).convolution(x, filters, window, groups)?;
        for tensor in &mut self.builder.parameters.tensors[first..] {
            let name = tensor.name.replace(&format!("{conv}.bn."), &format!("{norm}."));
            tensor.name = name.replace(&format!("{conv}.conv.weight"), &format!("{conv}.weight"));
        }
        Ok(node)
    }
}

/// The two linear layers that end a block of ConvNeXt or Swin.
fn mlp(mut scope: Scope<'_>, x: NodeId) -> Result<NodeId> {
    let channels = scope.channels(x);
    let hidden = scope.at("fc1").with(GeluErf).linear(x, 4 * channels)?;
    scope.at("fc2").with(Linear).linear(hidden, channels)
}
