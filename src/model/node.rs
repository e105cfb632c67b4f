//! The nodes of a network's graph, and the inference of their output shapes.

use super::WindowAttentionNode;
use crate::error::{Error, Result};
use crate::format::limits;
use crate::geometry::Size;
use crate::objective::Objective;
use crate::ops::{
    Activation, Attention, Axis, BatchNorm, Blend, ChannelNorm, DropPath, Filter, LayerNorm, Param,
    Reorder, Shape, Window,
};
use std::sync::Arc;

/// An index into `Model::nodes`.
pub type NodeId = usize;

#[derive(Clone, Debug)]
pub struct Node {
    pub kind: NodeKind,
    pub inputs: Vec<NodeId>,
    /// The output's shape at the cfg's width and height.
    pub output: Shape,
    pub layer: usize,
    /// Whether detection leaves the node out, as it does a second head that only training uses.
    pub is_training_only: bool,
}

#[derive(Clone, Debug)]
pub enum NodeKind {
    Image,
    Convolution(Convolution),
    Activate {
        shift: Shift,
        activation: Activation,
    },
    /// A batch norm of constants, which always uses its rolling statistics. Only the image may be
    /// its input, since no gradient passes through it.
    Standardize(BatchNorm),
    /// The input times a learned factor for each channel.
    Scale(Param),
    LayerNorm(LayerNorm),
    NormalizeChannels(ChannelNorm),
    Attention(Attention),
    WindowAttention(WindowAttentionNode),
    Pool(Pool),
    /// The mean of each channel.
    GlobalPool,
    /// A contiguous range of the input's channels.
    Slice {
        first: usize,
        channels: usize,
    },
    Concat,
    /// The first input plus each other one, over the channels that both have.
    Sum {
        blend: Option<Blend>,
        activation: Activation,
    },
    /// The first input times the second.
    Product {
        factors: Factors,
        activation: Activation,
    },
    Upsample(Upsample),
    Dropout(Dropout),
    DropPath(DropPath),
    Reorder(Reorder),
    /// The input, as a constant: whatever reads this node sends no gradient to it.
    StopGradient,
    /// A detection head, with one input per pyramid level. It outputs its first input unchanged.
    Head(Arc<dyn Objective>),
}

/// `activation(shift(input * filter))`
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Convolution {
    pub filters: usize,
    pub filter: Filter,
    pub shift: Shift,
    pub activation: Activation,
    /// With `xnor=1`, the tensor that receives the binarised weights and is used in their place.
    pub binary: Option<Param>,
}

/// The bias or batch norm before an activation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shift {
    None,
    Bias(Param),
    Norm(BatchNorm),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pool {
    pub kind: PoolKind,
    pub window: Window,
    /// The padding of both sides together.
    pub padding: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolKind {
    Max,
    Average,
}

/// Whether a product's second input has one factor for each element, channel or pixel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Factors {
    Elements,
    Channels,
    Pixels,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Upsample {
    pub factor: usize,
    /// Downsamples instead, by summing blocks of cells.
    pub shrinks: bool,
    pub scale: f32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dropout {
    pub probability: f32,
    pub block: Option<DropBlock>,
}

/// The side of DropBlock's squares after ramp-up: in cells, or as a fraction of the feature map.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DropBlock {
    Cells(f32),
    Fraction(f32),
}

/// Applies `infer` to each node, for an image of `size`. Stops at the first error, and returns it too.
pub fn infer_shapes(
    nodes: &[Node],
    size: Size,
    infer: fn(&NodeKind, &[Shape]) -> Result<Shape>,
) -> (Vec<Shape>, Option<Error>) {
    let mut shapes = vec![Shape::new(size.width, size.height, nodes[0].output.channels)];
    for node in &nodes[1..] {
        let inputs: Vec<_> = node.inputs.iter().map(|&input| shapes[input]).collect();
        match infer(&node.kind, &inputs) {
            Ok(shape) => shapes.push(shape),
            Err(error) => return (shapes, Some(error)),
        }
    }
    (shapes, None)
}

impl NodeKind {
    /// Infers the output's shape, and checks it against `format::limits`. An error that another
    /// input size could fix has no remedy yet: the caller adds one that suggests sizes.
    pub fn checked_shape(&self, inputs: &[Shape]) -> Result<Shape> {
        let shape @ Shape { width, height, channels } = self.shape(inputs)?;
        let elements = width.saturating_mul(height).saturating_mul(channels);
        if elements == 0 {
            let error = Error::new("this layer's input is too small to give any output");
            return Err(error.remedy("raise width and height"));
        }
        if elements > limits::TENSOR_ELEMENTS || channels > limits::CHANNELS {
            let cause = format!(
                "this layer's output, {shape}, is past the limit of {} values and {} channels",
                limits::TENSOR_ELEMENTS,
                limits::CHANNELS
            );
            return Err(Error::new(cause).remedy("lower filters, or width and height"));
        }
        Ok(shape)
    }

    /// Infers the output's shape without checking it against `format::limits`.
    pub fn shape(&self, inputs: &[Shape]) -> Result<Shape> {
        let input @ Shape { width, height, channels } = inputs[0];
        Ok(match *self {
            Self::Image
            | Self::Activate { .. }
            | Self::NormalizeChannels(_)
            | Self::Standardize(_)
            | Self::Scale(_)
            | Self::LayerNorm(_)
            | Self::Dropout(_)
            | Self::DropPath(_)
            | Self::StopGradient
            | Self::Head(_) => input,
            Self::Attention(attention) => Shape { channels: attention.output_channels(), ..input },
            Self::WindowAttention(_) => Shape { channels: channels / 3, ..input },
            Self::Convolution(Convolution { filters, filter: Filter { window, .. }, .. }) => {
                let [x, y] = [window.x, window.y];
                Shape::new(slide(x, width, 2 * x.padding), slide(y, height, 2 * y.padding), filters)
            }
            Self::Pool(Pool { window: Window { x, y }, padding, .. }) => {
                Shape::new(slide(x, width, padding), slide(y, height, padding), channels)
            }
            Self::GlobalPool => Shape::new(1, 1, channels),
            Self::Slice { channels, .. } => Shape { channels, ..input },
            Self::Concat => {
                let channels = inputs.iter().map(|input| input.channels).sum();
                Shape { channels, ..same_size(inputs)? }
            }
            Self::Sum { .. } => same_size(inputs)?,
            Self::Product { factors, .. } => product_shape(factors, input, inputs[1])?,
            Self::Upsample(Upsample { factor, shrinks: true, .. }) => {
                Shape::new(width / factor, height / factor, channels)
            }
            Self::Upsample(Upsample { factor, .. }) => enlarged(input, factor, channels),
            Self::Reorder(Reorder { stride, inverse: true, .. }) => {
                enlarged(input, stride, channels / (stride * stride))
            }
            Self::Reorder(Reorder { stride, .. }) => {
                if !width.is_multiple_of(stride) || !height.is_multiple_of(stride) {
                    let cause = format!("stride={stride} does not divide {width} x {height}");
                    return Err(Error::new(cause));
                }
                Shape::new(width / stride, height / stride, channels * stride * stride)
            }
        })
    }
}

/// The output length of a sliding window over `cells` inputs. `padding` is both sides' total.
fn slide(axis: Axis, cells: usize, padding: usize) -> usize {
    let extent = (axis.size - 1) * axis.dilation + 1;
    cells.saturating_add(padding).checked_sub(extent).map_or(0, |slack| slack / axis.stride + 1)
}

fn enlarged(input: Shape, factor: usize, channels: usize) -> Shape {
    Shape::new(input.width.saturating_mul(factor), input.height.saturating_mul(factor), channels)
}

fn same_size(inputs: &[Shape]) -> Result<Shape> {
    let first = inputs[0];
    inputs.iter().find(|input| input.size() != first.size()).map_or(Ok(first), |other| {
        Err(Error::new(format!(
            "this layer joins maps of different sizes, {} x {} and {} x {}",
            first.width, first.height, other.width, other.height
        )))
    })
}

fn product_shape(kind: Factors, scaled: Shape, factors: Shape) -> Result<Shape> {
    let needed = match kind {
        Factors::Elements => scaled,
        Factors::Channels => Shape::new(1, 1, scaled.channels),
        Factors::Pixels => Shape { channels: 1, ..scaled },
    };
    if factors == needed {
        return Ok(scaled);
    }
    Err(Error::new(format!("the previous layer gives {factors}, but this one needs {needed}")))
}
