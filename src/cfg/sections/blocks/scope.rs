//! The smallest parts of a block, and the names of their tensors.

use crate::error::Result;
use crate::format::limits;
use crate::model::{Builder, ConvOptions, Initializer, NodeId, NodeKind, Shift, Start};
use crate::ops::{Activation, Axis, Window};
use std::fmt::Display;

/// As many as the longest cfg of `[convolutional]` sections has.
const MAX_TENSORS: usize = 5 * limits::LAYERS;

/// A place in a block, such as `m.0.cv1`, with the settings of the convolutions that are added there.
pub struct Scope<'a> {
    pub builder: &'a mut Builder,
    /// What the names of its tensors have after the layer's index.
    pub(super) prefix: String,
    pub activation: Activation,
    pub epsilon: f32,
}

/// A square window of stride 1 that, if `size` is odd, keeps the size of its input.
pub const fn centred(size: usize) -> Window {
    let axis = Axis { size, stride: 1, padding: size / 2, dilation: 1 };
    Window { y: axis, x: axis }
}

impl<'a> Scope<'a> {
    pub const fn new(builder: &'a mut Builder) -> Self {
        Self { builder, prefix: String::new(), activation: Activation::Swish, epsilon: 0.001 }
    }

    pub fn at(&mut self, name: impl Display) -> Scope<'_> {
        let (activation, epsilon) = (self.activation, self.epsilon);
        let prefix = format!("{}{name}.", self.prefix);
        Scope { builder: self.builder, prefix, activation, epsilon }
    }

    pub fn with(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    pub fn channels(&self, x: NodeId) -> usize {
        self.builder.shape(x).channels
    }

    pub fn check_tensor_count(&self) -> Result<()> {
        limits::check(self.builder.parameters.tensors.len(), MAX_TENSORS, "parameter tensors")
            .map_err(|error| error.remedy("lower repeats"))
    }

    /// A convolution with batch norm and the scope's activation.
    pub fn convolution(
        self,
        x: NodeId,
        filters: usize,
        window: Window,
        groups: usize,
    ) -> Result<NodeId> {
        self.check_tensor_count()?;
        let (batch_norm, activation) = (Some(self.epsilon), self.activation);
        let initializer = Initializer::PyTorch;
        let options = ConvOptions { filters, window, groups, batch_norm, activation, initializer };
        self.builder.conv(&self.prefix, x, options)
    }

    pub fn conv(self, x: NodeId, filters: usize, size: usize) -> Result<NodeId> {
        self.convolution(x, filters, centred(size), 1)
    }

    pub fn depthwise(self, x: NodeId, size: usize) -> Result<NodeId> {
        let channels = self.channels(x);
        self.convolution(x, channels, centred(size), channels)
    }

    /// A head's last convolution: 1 x 1, linear, and with biases whose start `adjust` changes.
    pub fn predictor(
        self,
        x: NodeId,
        filters: usize,
        adjust: impl FnOnce(&mut Start),
    ) -> Result<NodeId> {
        let options = ConvOptions {
            filters,
            window: centred(1),
            groups: 1,
            batch_norm: None,
            activation: Activation::Linear,
            initializer: Initializer::PyTorch,
        };
        let node = self.builder.conv(&self.prefix, x, options)?;
        if let NodeKind::Convolution(conv) = self.builder.nodes[node].kind
            && let Shift::Bias(biases) = conv.shift
        {
            adjust(self.builder.start(biases));
        }
        Ok(node)
    }

    /// `last + earlier`. If `last` is the convolution just added, it computes the sum itself.
    pub fn sum(&mut self, last: NodeId, earlier: NodeId) -> Result<NodeId> {
        let sum = NodeKind::Sum { blend: None, activation: Activation::Linear };
        self.builder.add(sum, &[last, earlier])
    }

    pub fn concat(&mut self, parts: &[NodeId]) -> Result<NodeId> {
        self.builder.add(NodeKind::Concat, parts)
    }
}
