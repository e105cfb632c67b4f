//! The cfg section of each block. A block's first unit speaks for all; `verify` checks the rest.

use super::conv::{self, Conv};
use super::modules::{attribute, child, flag, members, square, unsupported};
use crate::error::Result;
use crate::format::pickle::Value;
use crate::format::pytorch::Module;
use crate::ops::{Activation, Axis};
use std::fmt::{self, Display};

pub struct Section {
    pub name: &'static str,
    lines: String,
}

impl Section {
    pub const fn new(name: &'static str) -> Self {
        Self { name, lines: String::new() }
    }

    pub fn key(self, key: &str, value: impl Display) -> Self {
        Self { lines: format!("{}{key}={value}\n", self.lines), ..self }
    }

    /// Adds the key unless `value` is the key's default.
    pub fn unless<T: Display + PartialEq>(self, key: &str, value: T, default: T) -> Self {
        if value == default { self } else { self.key(key, value) }
    }

    pub fn flag(self, key: &str, value: bool, default: bool) -> Self {
        self.unless(key, u8::from(value), u8::from(default))
    }

    pub fn comment(self, text: &str) -> Self {
        Self { lines: format!("{}# {text}\n", self.lines), ..self }
    }

    /// Adds the activation and the epsilon of `conv`, where they are not those of `defaults`.
    pub fn style(self, conv: &Conv, defaults: Style) -> Self {
        let Style { activation, epsilon } = defaults.with(conv);
        self.unless("activation", conv::name(activation), conv::name(defaults.activation)).unless(
            "bn_epsilon",
            epsilon,
            defaults.epsilon,
        )
    }

    fn hidden(self, hidden: usize, filters: usize) -> Self {
        match hidden {
            _ if hidden == filters / 2 => self,
            _ if 4 * hidden == filters => self.key("expansion", 0.25),
            _ => self.key("hidden", hidden),
        }
    }

    /// Adds the heads of the attention block `psa`, which has `channels`.
    fn heads(self, psa: &Module<'_>, channels: usize) -> Result<Self> {
        let heads = attribute(child(psa, "attn")?, "num_heads", Value::count)?;
        Ok(self.unless("heads", heads, (channels / 64).max(1)))
    }
}

impl Display for Section {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}]\n{}", self.name, self.lines)
    }
}

pub fn joined(values: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().join(separator)
}

/// What the convolutions of a section share.
#[derive(Clone, Copy, PartialEq)]
pub struct Style {
    pub activation: Activation,
    pub epsilon: f32,
}

impl Style {
    pub const DEFAULT: Self = Self { activation: Activation::Swish, epsilon: 0.001 };

    pub fn with(self, conv: &Conv) -> Self {
        Self { activation: conv.activation, epsilon: conv.epsilon.unwrap_or(self.epsilon) }
    }
}

/// A layer's output.
#[derive(Clone, Copy)]
pub struct Features {
    pub channels: usize,
    /// Pixels of the image for each cell.
    pub stride: usize,
}

impl Features {
    const fn shrunk(self, factor: usize) -> Self {
        Self { stride: self.stride.saturating_mul(factor), ..self }
    }
}

/// The section and the output of a layer that has one input.
pub fn of_layer(layer: &Module<'_>, input: Features, style: Style) -> Result<(Section, Features)> {
    match layer.class {
        "Identity" => Ok((Section::new("route").key("layers", -1), input)),
        "Upsample" => {
            attribute(layer, "mode", |mode| mode.text().filter(|&mode| mode == "nearest"))?;
            let factor = square(layer, "scale_factor")?;
            let output = Features { stride: input.stride / factor.max(1), ..input };
            Ok((Section::new("upsample").key("stride", factor), output))
        }
        "MaxPool2d" => {
            let Axis { size, stride, padding, .. } = pool(layer)?;
            let section = Section::new("maxpool").key("size", size).key("stride", stride);
            Ok((section.key("padding", 2 * padding), input.shrunk(stride)))
        }
        _ => {
            let (section, last) = block(layer, input.channels)?;
            let factor = last.window.x.stride * if layer.class == "Focus" { 2 } else { 1 };
            let output = Features { channels: last.filters, ..input.shrunk(factor) };
            Ok((section.style(&last, style), output))
        }
    }
}

/// A block's section, and its last convolution.
fn block(layer: &Module<'_>, channels: usize) -> Result<(Section, Conv)> {
    let (name, last) = match layer.class {
        "Conv" | "DWConv" => ("conv_block", Conv::read(layer)?),
        "Focus" => ("focus", Conv::at(layer, "conv")?),
        "Bottleneck" => ("bottleneck", Conv::at(layer, "cv2")?),
        "Sequential" => ("bottleneck", Conv::at(layer, "0.cv2")?),
        "C3" | "C3k" => ("c3", Conv::at(layer, "cv3")?),
        "C2f" if child(layer, "m.0")?.class == "Bottleneck" => ("c2f", Conv::at(layer, "cv2")?),
        "C2f" | "C3k2" => ("c3k2", Conv::at(layer, "cv2")?),
        "C2PSA" => ("c2psa", Conv::at(layer, "cv2")?),
        "SPPF" => ("sppf", Conv::at(layer, "cv2")?),
        "SPP" => ("spp", Conv::at(layer, "cv2")?),
        _ => return Err(unsupported(layer, "cannot stand at this place in the network")),
    };
    let section = Section::new(name).key("filters", last.filters);
    let section = match name {
        "conv_block" => conv_block(section, &last),
        "focus" => section.unless("size", last.window.x.size, 3),
        "bottleneck" => bottleneck(section, layer, last.filters, channels)?,
        "sppf" | "spp" => pyramid(section, layer, &last, channels)?,
        _ => cross_stage(section, layer, last.filters)?,
    };
    Ok((section, last))
}

fn conv_block(section: Section, conv: &Conv) -> Section {
    let Axis { size, stride, padding, dilation } = conv.window.x;
    section
        .unless("size", size, 1)
        .unless("stride", stride, 1)
        .unless("dilation", dilation, 1)
        .unless("padding", padding, dilation * (size / 2))
        .unless("groups", conv.groups, 1)
}

fn bottleneck(
    section: Section,
    layer: &Module<'_>,
    filters: usize,
    channels: usize,
) -> Result<Section> {
    let units = if layer.class == "Sequential" { members(layer)? } else { vec![layer] };
    let first = Conv::at(units[0], "cv1")?;
    Ok(section
        .unless("repeats", units.len(), 1)
        .unless("size", first.window.x.size, 3)
        .hidden(first.filters, filters)
        .flag("residual", flag(units[0], "add")?, channels == filters))
}

/// `[c3]`, `[c2f]`, `[c3k2]` and `[c2psa]`: a chain of units, and a path around it.
fn cross_stage(section: Section, layer: &Module<'_>, filters: usize) -> Result<Section> {
    let (name, unit) = (section.name, child(layer, "m.0")?);
    let hidden = Conv::at(layer, "cv1")?.filters / if name == "c3" { 1 } else { 2 };
    let repeats = members(child(layer, "m")?)?.len();
    let section = section.unless("repeats", repeats, 1).hidden(hidden, filters);
    let (section, bottleneck) = match (name, unit.class) {
        ("c2psa", _) => return section.heads(unit, hidden),
        ("c3k2", "C3k") => (section.key("unit", "c3"), child(unit, "m.0")?),
        ("c3k2", "Sequential") => {
            (section.key("unit", "attention").heads(child(unit, "1")?, hidden)?, child(unit, "0")?)
        }
        _ => (section, unit),
    };
    let first = Conv::at(bottleneck, "cv1")?;
    let section =
        if name == "c3" { section.unless("size", first.window.x.size, 1) } else { section };
    Ok(section
        .unless("unit_hidden", first.filters, if name == "c3k2" { hidden / 2 } else { hidden })
        .flag("residual", flag(bottleneck, "add")?, true))
}

fn pyramid(section: Section, layer: &Module<'_>, last: &Conv, channels: usize) -> Result<Section> {
    let (first, pools) = (Conv::at(layer, "cv1")?, child(layer, "m")?);
    let section = section.unless("hidden", first.filters, channels / 2);
    if section.name == "spp" {
        let sizes = members(pools)?.into_iter().map(pyramid_pool).collect::<Result<Vec<_>>>()?;
        return Ok(section.unless("sizes", &*joined(sizes, ","), "5,9,13"));
    }
    let count = layer.attribute("n").map_or(Ok(3), |_| attribute(layer, "n", Value::count))?;
    Ok(section
        .unless("size", pyramid_pool(pools)?, 5)
        .unless("pools", count, 3)
        .unless("first_activation", conv::name(first.activation), conv::name(last.activation))
        .flag("residual", flag(layer, "add")?, false))
}

fn pool(module: &Module<'_>) -> Result<Axis> {
    let [size, stride, padding, dilation] =
        ["kernel_size", "stride", "padding", "dilation"].map(|name| square(module, name));
    let axis = Axis { size: size?, stride: stride?, padding: padding?, dilation: dilation? };
    if axis.dilation != 1 || flag(module, "ceil_mode")? {
        return Err(unsupported(module, "is dilated, or rounds its output's size up"));
    }
    Ok(axis)
}

/// The size of a pool that keeps the size of its input.
fn pyramid_pool(module: &Module<'_>) -> Result<usize> {
    let Axis { size, stride, padding, .. } = pool(module)?;
    if stride != 1 || size != 2 * padding + 1 {
        return Err(unsupported(module, "does not keep the size of its input"));
    }
    Ok(size)
}
