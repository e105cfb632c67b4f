//! The parts of which the backbones' blocks are made.

use super::scope::{Scope, centred};
use crate::error::{Error, Result};
use crate::model::{
    ConvOptions, Convolution, Factors, Initializer, NodeId, NodeKind, Pool, PoolKind, Role, Shift,
    Start, WindowAttentionNode, Windows,
};
use crate::ops::Activation::{HardSigmoid, Linear, Relu};
use crate::ops::{
    Axis, BatchNorm, DropPath, Filter, LayerNorm, Param, Reorder, Window, WindowAttention,
};

/// Keeps the salts of `DropPath` apart from those of `[dropout]`, which are layers' indices.
const FIRST_SALT: u32 = 1 << 31;
/// Swin's tables start with a deviation of 0.02.
const TABLE_SPREAD: f32 = 0.035;

/// A square window that is padded by half its size on each side.
pub const fn strided(size: usize, stride: usize) -> Window {
    let axis = Axis { size, stride, padding: size / 2, dilation: 1 };
    Window { y: axis, x: axis }
}

/// Square windows that tile their input.
pub const fn patches(size: usize) -> Window {
    let axis = Axis { size, stride: size, padding: 0, dilation: 1 };
    Window { y: axis, x: axis }
}

impl Scope<'_> {
    fn parameter(&mut self, name: &str, role: Role, shape: [usize; 3]) -> Result<Param> {
        self.builder.parameter(&format!("{}{name}", self.prefix), role, shape)
    }

    /// `(image - mean) / deviation`. It cannot be folded into a convolution that pads with zeros.
    pub fn standardize(
        mut self,
        image: NodeId,
        means: &[f32],
        deviations: &[f32],
    ) -> Result<NodeId> {
        let shape = [self.channels(image), 1, 1];
        let mut constant = |name, values| self.parameter(name, Role::Constant(values), shape);
        let norm = BatchNorm {
            biases: constant("zeros", vec![0.0])?,
            scales: constant("ones", vec![1.0])?,
            rolling_means: constant("mean", means.to_vec())?,
            rolling_variances: constant("variance", deviations.iter().map(|d| d * d).collect())?,
            epsilon: 0.0,
        };
        self.builder.add(NodeKind::Standardize(norm), &[image])
    }

    /// A convolution with biases and the scope's activation.
    pub fn biased(
        self,
        x: NodeId,
        filters: usize,
        window: Window,
        groups: usize,
    ) -> Result<NodeId> {
        let (batch_norm, activation, initializer) = (None, self.activation, Initializer::PyTorch);
        let options = ConvOptions { filters, window, groups, batch_norm, activation, initializer };
        self.builder.conv(&self.prefix, x, options)
    }

    /// A linear layer on each pixel, and the scope's activation.
    pub fn linear(self, x: NodeId, filters: usize) -> Result<NodeId> {
        self.biased(x, filters, centred(1), 1)
    }

    /// A linear layer with neither biases nor an activation.
    pub fn projection(mut self, x: NodeId, filters: usize) -> Result<NodeId> {
        let channels = self.channels(x);
        let weights = self.parameter("weight", Role::Filters, [filters, channels, 1])?;
        self.builder.randomize(weights, (channels as f32).sqrt().recip());
        let (filter, shift) = (Filter { weights, window: centred(1), groups: 1 }, Shift::None);
        let convolution = Convolution { filters, filter, shift, activation: Linear, binary: None };
        self.builder.add(NodeKind::Convolution(convolution), &[x])
    }

    pub fn layer_norm(mut self, x: NodeId) -> Result<NodeId> {
        let shape = [self.channels(x), 1, 1];
        let biases = self.parameter("bias", Role::Biases, shape)?;
        let scales = self.parameter("weight", Role::LayerScales, shape)?;
        let norm = LayerNorm { biases, scales, epsilon: self.epsilon };
        self.builder.add(NodeKind::LayerNorm(norm), &[x])
    }

    pub fn max_pool(&mut self, x: NodeId, size: usize, stride: usize) -> Result<NodeId> {
        let window = strided(size, stride);
        let pool = Pool { kind: PoolKind::Max, window, padding: 2 * window.x.padding };
        self.builder.add(NodeKind::Pool(pool), &[x])
    }

    /// `relu(last + earlier)`. If `last` is the linear convolution just added, it computes that itself.
    pub fn rectified_sum(&mut self, last: NodeId, earlier: NodeId) -> Result<NodeId> {
        self.builder.add(NodeKind::Sum { blend: None, activation: Relu }, &[last, earlier])
    }

    /// Scales each channel by a function of all channels' means.
    pub fn squeeze_excite(mut self, x: NodeId, hidden: usize) -> Result<NodeId> {
        let (channels, means) = (self.channels(x), self.builder.add(NodeKind::GlobalPool, &[x])?);
        let reduced = self.at("conv_reduce").with(Relu).linear(means, hidden)?;
        let gates = self.at("conv_expand").with(HardSigmoid).linear(reduced, channels)?;
        let product = NodeKind::Product { factors: Factors::Channels, activation: Linear };
        self.builder.add(product, &[x, gates])
    }

    /// Scales each channel by a learned factor, which begins at `start`.
    pub fn layer_scale(&mut self, x: NodeId, start: f32) -> Result<NodeId> {
        let scales = self.parameter("gamma", Role::LayerScales, [self.channels(x), 1, 1])?;
        *self.builder.start(scales) = Start::constant(start);
        self.builder.add(NodeKind::Scale(scales), &[x])
    }

    /// In training, drops a residual branch for a share `rate` of the images, which is below 1.
    pub fn drop_path(&mut self, x: NodeId, rate: f32) -> Result<NodeId> {
        if rate == 0.0 {
            return Ok(x);
        }
        let salt = FIRST_SALT + self.builder.nodes.len() as u32;
        self.builder.add(NodeKind::DropPath(DropPath { salt, probability: rate }), &[x])
    }

    /// Swin's attention, with the linear layers before and after it.
    pub fn window_attention(mut self, x: NodeId, windows: Windows) -> Result<NodeId> {
        let (channels, Windows { heads, size, shift, .. }) = (self.channels(x), windows);
        if !channels.is_multiple_of(heads) {
            let error = Error::new(format!("{heads} heads cannot share {channels} channels"));
            return Err(error.remedy("choose a number of heads that divides the channels"));
        }
        if size > WindowAttention::MAX_SIZE || shift >= size {
            let error =
                Error::new(format!("a window of {size} that shifts by {shift} is not supported"));
            let most = WindowAttention::MAX_SIZE;
            return Err(
                error.remedy(format!("use a window of at most {most}, and a smaller shift"))
            );
        }
        let qkv = self.at("qkv").with(Linear).linear(x, 3 * channels)?;
        let NodeKind::Convolution(Convolution { shift: Shift::Bias(biases), .. }) =
            self.builder.nodes[qkv].kind
        else {
            unreachable!("a linear layer has biases")
        };
        let shape = [WindowAttention::table_rows(size), heads, 1];
        let table = self.parameter("relative_position_bias_table", Role::PositionBiases, shape)?;
        self.builder.randomize(table, TABLE_SPREAD);
        let attention = NodeKind::WindowAttention(WindowAttentionNode { windows, table, biases });
        let attended = self.builder.add(attention, &[qkv])?;
        self.at("proj").with(Linear).linear(attended, channels)
    }

    /// Joins each 2 x 2 square of pixels into one pixel, column by column.
    pub fn merge_patches(&mut self, x: NodeId) -> Result<NodeId> {
        let reorder = Reorder { stride: 2, scrambled: false, inverse: false };
        let by_rows = self.builder.add(NodeKind::Reorder(reorder), &[x])?;
        let by_columns = [0, 2, 1, 3].into_iter().map(|part| self.builder.chunk(by_rows, part, 4));
        let by_columns = by_columns.collect::<Result<Vec<_>>>()?;
        self.concat(&by_columns)
    }
}
