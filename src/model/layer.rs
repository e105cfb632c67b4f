//! A layer is the group of graph nodes for one cfg section: one row of the printed layer table.

use super::{Convolution, DetectorOptions, Factors, NodeId, Pool, Upsample};
use crate::objective::Objective;
use crate::ops::{Activation, Axis, Blend, ChannelNorm, Reorder, Shape};
use std::ops::Range;
use std::sync::Arc;

#[derive(Clone, Debug)]
pub struct Layer {
    pub kind: LayerKind,
    /// The node that computes the layer's output.
    pub node: NodeId,
    /// The indices of the input layers, in order. Empty for layer 0, which reads the image.
    pub sources: Vec<usize>,
    /// The shape of the first input, at the cfg's width and height.
    pub input: Shape,
    pub output: Shape,
    /// Floating-point operations for one image, counted as Darknet counts them.
    pub flops: f64,
    pub control: Control,
    /// The part of `ParameterLayout::tensors` that the layer owns or shares.
    pub tensors: Range<usize>,
    /// The line of the cfg at which the layer's section starts.
    pub line: usize,
}

impl Layer {
    pub const fn head(&self) -> Option<&HeadLayer> {
        if let LayerKind::Head(head) = &self.kind { Some(head) } else { None }
    }
}

/// Describes a layer for the layer table and the C API. Only the nodes decide what is computed.
#[derive(Clone, Debug)]
pub enum LayerKind {
    Convolutional(ConvolutionalLayer),
    Pool { pool: Pool, over_channels: bool },
    GlobalPool,
    Route { groups: usize, group_id: usize },
    Shortcut(ShortcutLayer),
    Upsample(Upsample),
    Product { factors: Factors, activation: Activation },
    Dropout { probability: f32 },
    Reorg(Reorder),
    BatchNorm,
    Head(HeadLayer),
    Block(BlockLayer),
}

/// A layer type that Darknet does not have.
#[derive(Clone, Debug)]
pub struct BlockLayer {
    /// The name of its section.
    pub name: String,
    /// The window of a block that is one convolution.
    pub window: Option<Axis>,
    /// How many units the block repeats, and their name.
    pub units: Option<(usize, &'static str)>,
}

impl BlockLayer {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), window: None, units: None }
    }
}

#[derive(Clone, Debug)]
pub struct ConvolutionalLayer {
    pub convolution: Convolution,
    /// The output's shape before the blur of `antialiasing`.
    pub convolved: Shape,
    pub activation: Nonlinearity,
    /// `share_index`: the layer whose parameters this layer uses.
    pub shares: Option<usize>,
    pub bin_output: bool,
}

/// What a cfg's `activation` key can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nonlinearity {
    Pointwise(Activation),
    AcrossChannels(ChannelNorm),
}

#[derive(Clone, Debug)]
pub struct ShortcutLayer {
    pub activation: Activation,
    pub blend: Option<Blend>,
    pub per_channel: bool,
}

#[derive(Clone, Debug)]
pub struct HeadLayer {
    pub objective: Arc<dyn Objective>,
    pub options: DetectorOptions,
}

/// The cfg keys that control how a layer is trained, and how its weights are loaded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Control {
    /// Whether the layer is among the first `freeze` of `[net]`.
    pub is_frozen: bool,
    /// 1 freezes all earlier layers. N > 1 stops gradients here for the first N iterations.
    pub stop_backward: u64,
    pub only_forward: bool,
    /// The first iteration that updates this layer.
    pub first_update: u64,
    pub train_only_bn: bool,
    /// Multiplies the learning rate.
    pub rate: f32,
    /// The largest magnitude of a filter weight; 0 for no limit.
    pub clip: f32,
    pub dont_load: bool,
    pub dont_load_scales: bool,
    /// Imported weights store this layer's filters transposed: `[channel][kernel y, x][filter]`.
    pub flipped: bool,
}
