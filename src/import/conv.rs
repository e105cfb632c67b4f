//! What a convolution computes, read from a checkpoint's module or from a model's node.

use super::modules::{attribute, child, square, tensor, unsupported};
use crate::cfg::activation_name;
use crate::error::Result;
use crate::format::limits;
use crate::format::pickle::Value;
use crate::format::pytorch::Module;
use crate::model::{Convolution, Nonlinearity, Shift};
use crate::ops::{Activation, Axis, Window};

/// PyTorch's classes, with the activation that each is.
pub const ACTIVATIONS: [(&str, Activation); 8] = [
    ("SiLU", Activation::Swish),
    ("Identity", Activation::Linear),
    ("ReLU", Activation::Relu),
    ("ReLU6", Activation::Relu6),
    ("LeakyReLU", Activation::Leaky),
    ("Mish", Activation::Mish),
    ("Sigmoid", Activation::Logistic),
    ("Tanh", Activation::Tanh),
];
const LEAKY_SLOPE: f64 = 0.1;

#[derive(Clone, Copy)]
pub struct Conv {
    pub filters: usize,
    pub window: Window,
    pub groups: usize,
    pub activation: Activation,
    /// `None` without a batch norm.
    pub epsilon: Option<f32>,
}

impl Conv {
    /// Reads a plain `Conv2d`, or a block of one with a batch norm and an activation.
    pub fn read(module: &Module<'_>) -> Result<Self> {
        if module.class == "Conv2d" {
            return Self::read_plain(module);
        }
        let epsilon = module.child("bn").map(|norm| attribute(norm, "eps", Value::number));
        Ok(Self {
            activation: activation(child(module, "act")?)?,
            epsilon: epsilon.transpose()?.map(|epsilon| epsilon as f32),
            ..Self::read_plain(child(module, "conv")?)?
        })
    }

    pub fn at(module: &Module<'_>, path: &str) -> Result<Self> {
        Self::read(child(module, path)?)
    }

    fn read_plain(module: &Module<'_>) -> Result<Self> {
        let (filters, size) = match tensor(module, "weight")?.shape[..] {
            [filters @ 1..=limits::CHANNELS, (1..), size @ (1..), across] if across == size => {
                (filters, size)
            }
            ref shape => return Err(unsupported(module, format!("has filters of {shape:?}"))),
        };
        if module.attribute("padding_mode").is_some_and(|mode| mode.text() != Some("zeros")) {
            return Err(unsupported(module, "pads with something other than zeros"));
        }
        let [stride, padding, dilation] =
            ["stride", "padding", "dilation"].map(|name| square(module, name));
        let axis = Axis { size, stride: stride?, padding: padding?, dilation: dilation? };
        let (window, groups) =
            (Window { y: axis, x: axis }, attribute(module, "groups", Value::count)?);
        Ok(Self { filters, window, groups, activation: Activation::Linear, epsilon: None })
    }

    pub const fn of_node(node: &Convolution) -> Self {
        Self {
            filters: node.filters,
            window: node.filter.window,
            groups: node.filter.groups,
            activation: node.activation,
            epsilon: if let Shift::Norm(norm) = node.shift { Some(norm.epsilon) } else { None },
        }
    }

    /// The first setting in which `other` differs, as in "stride=2, not 1".
    pub fn difference(&self, other: &Self) -> Option<String> {
        let mut pairs = self.settings().zip(other.settings());
        let ((key, own), (_, others)) = pairs.find(|(own, others)| own != others)?;
        Some(format!("{key}={own}, not {others}"))
    }

    fn settings(&self) -> impl Iterator<Item = (&'static str, String)> {
        let window = [self.window.x, self.window.y].into_iter().flat_map(|axis| {
            let Axis { size, stride, padding, dilation } = axis;
            [("size", size), ("stride", stride), ("dilation", dilation), ("padding", padding)]
        });
        let counts = window.chain([("filters", self.filters), ("groups", self.groups)]);
        let epsilon = self.epsilon.map_or_else(|| "none".into(), |epsilon| epsilon.to_string());
        let others = [("activation", name(self.activation).to_owned()), ("bn_epsilon", epsilon)];
        counts.map(|(key, count)| (key, count.to_string())).chain(others)
    }
}

pub fn name(activation: Activation) -> &'static str {
    activation_name(Nonlinearity::Pointwise(activation))
}

fn activation(module: &Module<'_>) -> Result<Activation> {
    let slope = || module.attribute("negative_slope").and_then(Value::number);
    match ACTIVATIONS.iter().find(|(class, _)| *class == module.class) {
        Some((_, Activation::Leaky)) if slope() != Some(LEAKY_SLOPE) => {
            Err(unsupported(module, format!("has a slope other than {LEAKY_SLOPE}")))
        }
        Some(&(_, activation)) => Ok(activation),
        None => Err(unsupported(module, "is no activation")),
    }
}
