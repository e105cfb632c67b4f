//! The operations. Each one's comment is its specification;
//! [`reference`](crate::backend::reference) follows it.
//!
//! What an op writes overlaps nothing that it reads, unless its comment says so. Views of one
//! buffer may cover different channels, so an op touches only the channels of its own views.
//! Gradients of parameters are always added to.

use super::{
    Affine, Attention, ChannelNorm, Detect, DropPath, Head, LayerNorm, Param, Pointwise, Shape,
    Statistics, Target, Update, View, WindowAttention,
};

#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "boxing would add a pointer to chase in every step")]
pub enum Op {
    /// Loads `Inputs::images` as interleaved 8-bit pixels, divided by 255.
    LoadPixels {
        output: View,
    },
    /// Makes the 8-bit pixels that `Inputs::images` describes as [`tiles`](crate::tiles), exactly,
    /// and divides them by 255. There are at most 4 channels.
    LoadTiles {
        output: View,
    },
    /// Loads `Inputs::images`, from float number `offset` on, as NCHW floats.
    LoadPlanes {
        offset: usize,
        output: View,
    },
    /// Resizes each image from where its [`Request::source`](crate::Request::source) says.
    Resize {
        output: View,
    },
    /// Writes `input` as NCHW floats into `Store::Outputs`, from float number `offset` on.
    Export {
        input: View,
        offset: usize,
    },

    Conv(Conv),
    ConvBackwardData {
        filter: Filter,
        output_gradient: View,
        input_gradient: Target,
    },
    /// Adds to the gradient of `filter.weights`.
    ConvBackwardWeights {
        filter: Filter,
        input: View,
        output_gradient: View,
    },
    /// For each of `filters` rows of `weights`: `binary = ±(the row's mean magnitude)`, with the
    /// plus for weights above 0. It comes before every convolution that reads `binary`.
    Binarize {
        weights: Param,
        binary: Param,
        filters: usize,
    },

    /// Computes batch statistics where they cannot be fused into a convolution.
    Moments {
        input: View,
        statistics: Statistics,
    },
    /// `output = pointwise(input) + residual`. `output` may be `input`.
    Activate {
        input: View,
        pointwise: Pointwise,
        residual: Option<View>,
        output: View,
    },
    ActivateBackward(ActivateBackward),
    /// Adds each channel's sum to the gradient of `biases`.
    BiasBackward {
        output_gradient: View,
        biases: Param,
    },
    NormalizeChannels {
        kind: ChannelNorm,
        input: View,
        output: View,
    },
    NormalizeChannelsBackward {
        kind: ChannelNorm,
        output: View,
        output_gradient: View,
        input_gradient: Target,
    },

    LayerNorm {
        norm: LayerNorm,
        input: View,
        output: View,
    },
    LayerNormBackward {
        norm: LayerNorm,
        input: View,
        output_gradient: View,
        input_gradient: Target,
        /// Whether the biases and scales get their gradients.
        learn: bool,
    },

    /// For each head, a pixel's result is the sum of its image's values, weighted by the softmax
    /// over their pixels of `attention.scale() * (its query · their key)`.
    Attention {
        attention: Attention,
        input: View,
        output: View,
    },
    /// Computes the weights again, since keeping them would take pixels × pixels floats.
    AttentionBackward {
        attention: Attention,
        input: View,
        output_gradient: View,
        input_gradient: Target,
    },
    /// For each head, a pixel's result is the sum of its window's values, padding included. The
    /// weights are the softmax of `attention.scale() * (its query · their key) + the table's entry`,
    /// plus [`WindowAttention::MASK`] where their regions differ.
    WindowAttention {
        attention: WindowAttention,
        input: View,
        output: View,
    },
    /// Computes the weights again.
    WindowAttentionBackward {
        attention: WindowAttention,
        input: View,
        output_gradient: View,
        input_gradient: Target,
        /// Whether the table gets its gradient, and the biases that of the padding.
        learn: bool,
    },

    /// The largest of each window's cells inside the input, or 0 if none does. `argmax` gets the
    /// first largest one's `row * window width + column`.
    MaxPool {
        window: Window,
        input: View,
        output: View,
        argmax: Option<View>,
    },
    MaxPoolBackward {
        window: Window,
        argmax: View,
        output_gradient: View,
        input_gradient: Target,
    },
    /// The mean of each window's cells inside the input, or 0 if none does.
    AveragePool {
        window: Window,
        input: View,
        output: View,
    },
    AveragePoolBackward {
        window: Window,
        output_gradient: View,
        input_gradient: Target,
    },

    Zero {
        output: View,
    },
    Copy {
        input: View,
        output: Target,
    },
    /// Nearest neighbour: `output(y, x) = scale * input(y / factor, x / factor)`, or 0 outside.
    Upsample {
        factor: usize,
        scale: f32,
        input: View,
        output: Target,
    },
    /// The adjoint of `Upsample`: `scale` times the sum of each `factor` x `factor` block.
    Downsample {
        factor: usize,
        scale: f32,
        input: View,
        output: Target,
    },
    Reorder {
        reorder: Reorder,
        input: View,
        output: Target,
    },
    /// The elementwise product. An operand is broadcast along any axis on which its size is 1, and
    /// an `output` of extent 1 takes the sum along it.
    Multiply {
        left: View,
        right: View,
        output: Target,
    },
    /// One term of a weighted sum: `output = coefficient(term, channel) * input`.
    Weigh {
        blend: Blend,
        term: usize,
        input: View,
        output: Target,
    },
    /// Adds `sum(output_gradient * input) * factor` to the gradient of the term's weights.
    WeighBackward {
        blend: Blend,
        term: usize,
        input: View,
        output_gradient: View,
    },
    /// Serves as its own backward op, since the mask depends only on position and `Scalars`.
    Dropout {
        dropout: Dropout,
        input: View,
        output: Target,
    },
    /// `output = drop.factor(image) * input + residual`. It too serves as its own backward op.
    DropPath {
        drop: DropPath,
        input: View,
        residual: Option<View>,
        output: Target,
    },

    /// Writes a head's activated outputs into `Store::Outputs`, image after image, from float
    /// number `offset` on.
    HeadOutput {
        head: Head,
        offset: usize,
    },
    /// Finds the boxes that each image's [`Request::query`](crate::Request::query) asks for.
    Detect(Detect),
    /// Assigns the gradient of the head's loss, times any loss scale, to each level's view in
    /// `gradients`. It reads `Inputs::assignments[index]`, and overwrites the `LossSums` number
    /// `Scalars::first_loss + index` in `Store::Losses`.
    HeadLoss {
        head: Head,
        index: usize,
        gradients: Vec<View>,
    },

    Update(Update),
}

/// One direction of a sliding window: output `o` reads `o * stride - padding + k * dilation`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    pub size: usize,
    pub stride: usize,
    /// The padding before the first cell. The output's size implies the trailing padding.
    pub padding: usize,
    pub dilation: usize,
}

impl Axis {
    /// The input cell that window cell `tap` of `output` reads, if it lies inside `0..extent`.
    #[inline]
    pub fn source(self, output: usize, tap: usize, extent: usize) -> Option<usize> {
        (output * self.stride + tap * self.dilation)
            .checked_sub(self.padding)
            .filter(|&i| i < extent)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub y: Axis,
    pub x: Axis,
}

impl Window {
    /// Whether a pool with this window turns all of `input` into the one pixel of `output`.
    pub fn is_global(self, input: &View, output: &View) -> bool {
        let covers =
            |axis: Axis, extent| (axis.size, axis.padding, axis.dilation) == (extent, 0, 1);
        covers(self.y, input.height)
            && covers(self.x, input.width)
            && output.height * output.width == 1
    }
}

/// The forms of [`Op::Multiply`] in squeeze-and-excitation, for which backends have faster kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChannelProduct {
    /// The right operand has one pixel for each image.
    Scaling,
    /// The output has one pixel for each image.
    Sum,
}

impl ChannelProduct {
    pub fn of(left: &View, right: &View, output: &View) -> Option<Self> {
        let (whole, pixel) = (left.shape(), Shape::new(1, 1, left.channels));
        match [right.shape(), output.shape()] {
            shapes if shapes == [pixel, whole] => Some(Self::Scaling),
            shapes if shapes == [whole, pixel] => Some(Self::Sum),
            _ => None,
        }
    }
}

/// A cross-correlation with the same zero padding on both sides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Filter {
    /// Laid out as `[filter][row][column][input channel of the group]`.
    pub weights: Param,
    pub window: Window,
    pub groups: usize,
}

/// `output = epilogue(input * filter) + residual`
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Conv {
    pub filter: Filter,
    pub input: View,
    /// Never [`Affine::Batch`].
    pub epilogue: Pointwise,
    pub residual: Option<View>,
    pub output: View,
    /// Batch statistics of `output`. If present, there is neither an epilogue nor a residual.
    pub statistics: Option<Statistics>,
}

/// The exact gradient of [`Op::Activate`], through the batch's statistics too.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ActivateBackward {
    /// The input of the forward `Activate`.
    pub input: View,
    pub pointwise: Pointwise,
    pub output_gradient: View,
    /// Unless it accumulates, this may be the same view as `input` or `output_gradient`.
    pub input_gradient: Target,
    /// Whether the biases and scales get their gradients.
    pub learn: bool,
}

/// Space to depth, or with `inverse` its inverse, which is also its adjoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reorder {
    pub stride: usize,
    /// YOLOv2's variant, which works on the NCHW order and mixes positions with channels.
    pub scrambled: bool,
    pub inverse: bool,
}

impl Reorder {
    /// The `(y, x, channel)` of the wide, shallow tensor `wide` that pairs with `(y, x, channel)`
    /// of the narrow, deep one.
    #[inline]
    pub fn wide_position(self, wide: &View, [y, x, channel]: [usize; 3]) -> [usize; 3] {
        let (s, height, width, channels) = (self.stride, wide.height, wide.width, wide.channels);
        if !self.scrambled {
            let block = channel / channels;
            return [y * s + block / s, x * s + block % s, channel % channels];
        }
        let flat = (channel * (height / s) + y) * (width / s) + x;
        let (k, j, i) = (flat / (height * width), flat / width % height, flat % width);
        let planes = channels / (s * s);
        let block = k / planes;
        let flat = (k % planes * height * s + j * s + block / s) * width * s + i * s + block % s;
        [flat / width % height, flat % width, flat / (height * width)]
    }
}

/// The learned coefficients of a weighted sum of `terms` tensors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Blend {
    /// `[term]`, or `[term][channel]`. A term may have fewer channels than it has weights.
    pub weights: Param,
    pub terms: usize,
    pub norm: BlendNorm,
}

impl Blend {
    /// The number of weights in one term: 1, or one for each channel.
    pub const fn columns(&self) -> usize {
        self.weights.len / self.terms
    }

    /// A term's normalised coefficient. `weights` holds the values of `self.weights`.
    pub fn coefficient(&self, weights: &[f32], term: usize, column: usize) -> f32 {
        let term_weight = weights[term * self.columns() + column];
        let terms = weights[column..].iter().step_by(self.columns()).copied();
        let largest = terms.clone().fold(f32::MIN, f32::max);
        let share = |f: &dyn Fn(f32) -> f32| f(term_weight) / (0.0001 + terms.map(f).sum::<f32>());
        match self.norm {
            BlendNorm::None => term_weight,
            BlendNorm::Relu => share(&|weight| weight.max(0.001)),
            BlendNorm::Softmax => share(&|weight| (weight - largest).exp()),
        }
    }
}

/// With a normalisation, a coefficient is `a = f(w) / (0.0001 + sum of f over the terms)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BlendNorm {
    /// `a = w`, and the gradient's factor is 1.
    None,
    /// `f = max(w, 0.001)`, and the gradient's factor is `a`.
    Relu,
    /// `f = exp(w - the largest w)`, and the gradient's factor is `a (1 - a)`.
    Softmax,
}

/// Dropout or DropBlock. Random draw n is `rng::unit(key, n)`, with `key =
/// rng::bits(rng::bits(Scalars::dropout_key, salt), Scalars::first_image + image)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dropout {
    pub salt: u32,
    pub probability: f32,
    /// If 0, the image's element number n (channels-last) is dropped if draw n is below
    /// `probability`, and the rest are divided by `1 - probability`.
    ///
    /// Otherwise DropBlock. With `r = Scalars::dropblock_ramp`, the side of a block is
    /// `s = floor(block * r)`, kept within `1..=min(width, height)`. Channel c loses one block if
    /// draw 3c is below `1 - (1 - probability * r / s²) ^ (width * height)`. Its left and top edges
    /// are draws 3c + 1 and 3c + 2 times `width - s + 1` and `height - s + 1`, floored. The rest is
    /// divided by the share of the image that was kept, if that is not 0.
    pub block: f32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    Modify,
}

impl Op {
    /// Calls `visit` on every view that the op touches, and lets it replace them.
    pub fn visit_views(&mut self, mut visit: impl FnMut(&mut View, Access)) {
        use Access::{Modify, Read, Write};
        let access = |target: &Target| if target.accumulate { Modify } else { Write };
        match self {
            Self::Binarize { .. } | Self::Detect(_) | Self::Update(_) => {}
            Self::LoadPixels { output }
            | Self::LoadTiles { output }
            | Self::LoadPlanes { output, .. }
            | Self::Resize { output }
            | Self::Zero { output } => {
                visit(output, Write);
            }
            Self::Export { input, .. } | Self::BiasBackward { output_gradient: input, .. } => {
                visit(input, Read)
            }
            Self::HeadOutput { head, .. } => {
                head.inputs.iter_mut().for_each(|view| visit(view, Read));
            }
            Self::HeadLoss { head, gradients, .. } => {
                head.inputs.iter_mut().for_each(|view| visit(view, Read));
                gradients.iter_mut().for_each(|view| visit(view, Write));
            }
            Self::Conv(Conv { input, residual, output, statistics, .. }) => {
                visit(input, Read);
                residual.iter_mut().for_each(|view| visit(view, Read));
                visit(output, Write);
                statistics.iter_mut().for_each(|statistics| visit(&mut statistics.moments, Write));
            }
            Self::ConvBackwardWeights { input, output_gradient, .. }
            | Self::WeighBackward { input, output_gradient, .. } => {
                visit(input, Read);
                visit(output_gradient, Read);
            }
            Self::Activate { input, pointwise, residual, output } => {
                visit(input, Read);
                pointwise.moments().into_iter().chain(residual).for_each(|view| visit(view, Read));
                visit(output, Write);
            }
            Self::ActivateBackward(op) => {
                visit(&mut op.input, Read);
                op.pointwise.moments().into_iter().for_each(|view| visit(view, Read));
                visit(&mut op.output_gradient, Read);
                let access = access(&op.input_gradient);
                visit(&mut op.input_gradient.view, access);
            }
            Self::DropPath { input, residual, output, .. } => {
                visit(input, Read);
                residual.iter_mut().for_each(|view| visit(view, Read));
                let access = access(output);
                visit(&mut output.view, access);
            }
            Self::MaxPool { input, output, argmax, .. } => {
                visit(input, Read);
                visit(output, Write);
                argmax.iter_mut().for_each(|view| visit(view, Write));
            }
            Self::Moments { input, statistics: Statistics { moments: output, .. } }
            | Self::NormalizeChannels { input, output, .. }
            | Self::LayerNorm { input, output, .. }
            | Self::Attention { input, output, .. }
            | Self::WindowAttention { input, output, .. }
            | Self::AveragePool { input, output, .. } => {
                visit(input, Read);
                visit(output, Write);
            }
            Self::ConvBackwardData { output_gradient: input, input_gradient: output, .. }
            | Self::AveragePoolBackward {
                output_gradient: input, input_gradient: output, ..
            }
            | Self::Copy { input, output }
            | Self::Upsample { input, output, .. }
            | Self::Downsample { input, output, .. }
            | Self::Reorder { input, output, .. }
            | Self::Weigh { input, output, .. }
            | Self::Dropout { input, output, .. } => {
                visit(input, Read);
                let access = access(output);
                visit(&mut output.view, access);
            }
            Self::Multiply { left, right, output }
            | Self::AttentionBackward {
                input: left,
                output_gradient: right,
                input_gradient: output,
                ..
            }
            | Self::WindowAttentionBackward {
                input: left,
                output_gradient: right,
                input_gradient: output,
                ..
            }
            | Self::LayerNormBackward {
                input: left,
                output_gradient: right,
                input_gradient: output,
                ..
            }
            | Self::MaxPoolBackward {
                argmax: left,
                output_gradient: right,
                input_gradient: output,
                ..
            }
            | Self::NormalizeChannelsBackward {
                output: left,
                output_gradient: right,
                input_gradient: output,
                ..
            } => {
                visit(left, Read);
                visit(right, Read);
                let access = access(output);
                visit(&mut output.view, access);
            }
        }
    }

    pub fn views(&self) -> Vec<(View, Access)> {
        let mut views = Vec::new();
        self.clone().visit_views(|view, access| views.push((*view, access)));
        views
    }

    /// The op's parameters and cost. No match over `Op` has a catch-all arm, so a new op cannot
    /// leave its parameters untrained.
    pub fn info(&self) -> OpInfo {
        let none = OpInfo::default();
        let flops =
            |filter: &Filter, output: &View| 2 * filter.weights.len as u64 * output.pixels() as u64;
        match self {
            Self::Conv(Conv { filter, epilogue, output, .. }) => OpInfo {
                parameters: [vec![filter.weights], epilogue.affine.parameters()].concat(),
                flops: flops(filter, output),
                ..none
            },
            Self::ConvBackwardData { filter, output_gradient, .. } => {
                OpInfo { flops: flops(filter, output_gradient), ..none }
            }
            Self::ConvBackwardWeights { filter, output_gradient, .. } => OpInfo {
                gradients: vec![filter.weights],
                flops: flops(filter, output_gradient),
                ..none
            },
            // The convolution that reads `binary` passes its gradient straight to `weights`.
            Self::Binarize { .. } => none,
            Self::Activate { pointwise, .. } => {
                OpInfo { parameters: pointwise.affine.parameters(), is_cheap: true, ..none }
            }
            Self::ActivateBackward(ActivateBackward { pointwise, learn, .. }) => OpInfo {
                gradients: if *learn { pointwise.affine.parameters() } else { Vec::new() },
                ..none
            },
            Self::BiasBackward { biases, .. } => OpInfo { gradients: vec![*biases], ..none },
            Self::LayerNorm { norm, .. } => {
                OpInfo { parameters: vec![norm.biases, norm.scales], is_cheap: true, ..none }
            }
            Self::LayerNormBackward { norm, learn: true, .. } => {
                OpInfo { gradients: vec![norm.biases, norm.scales], ..none }
            }
            // In Swin it has less than a tenth of the arithmetic of the linear layers around it.
            Self::WindowAttention { attention, .. } => OpInfo {
                parameters: vec![attention.table, attention.biases],
                is_cheap: true,
                ..none
            },
            Self::WindowAttentionBackward { attention, learn: true, .. } => {
                OpInfo { gradients: vec![attention.table, attention.biases], ..none }
            }
            Self::Weigh { blend, .. } => OpInfo { parameters: vec![blend.weights], ..none },
            Self::WeighBackward { blend, .. } => OpInfo { gradients: vec![blend.weights], ..none },
            Self::Copy { .. }
            | Self::Upsample { .. }
            | Self::Multiply { .. }
            | Self::Dropout { .. } => OpInfo { is_cheap: true, ..none },
            Self::LoadPixels { .. }
            | Self::LoadTiles { .. }
            | Self::LoadPlanes { .. }
            | Self::Resize { .. }
            | Self::Export { .. }
            | Self::Moments { .. }
            | Self::NormalizeChannels { .. }
            | Self::NormalizeChannelsBackward { .. }
            | Self::Attention { .. }
            | Self::AttentionBackward { .. }
            | Self::MaxPool { .. }
            | Self::MaxPoolBackward { .. }
            | Self::AveragePool { .. }
            | Self::AveragePoolBackward { .. }
            | Self::Zero { .. }
            | Self::Downsample { .. }
            | Self::Reorder { .. }
            | Self::LayerNormBackward { learn: false, .. }
            | Self::WindowAttentionBackward { learn: false, .. }
            | Self::DropPath { .. }
            | Self::HeadOutput { .. }
            | Self::Detect(_)
            | Self::HeadLoss { .. }
            | Self::Update(_) => none,
        }
    }

    pub const fn name(&self) -> &'static str {
        match self {
            Self::LoadPixels { .. } => "LoadPixels",
            Self::LoadTiles { .. } => "LoadTiles",
            Self::LoadPlanes { .. } => "LoadPlanes",
            Self::Resize { .. } => "Resize",
            Self::Export { .. } => "Export",
            Self::Conv(_) => "Conv",
            Self::ConvBackwardData { .. } => "ConvBackwardData",
            Self::ConvBackwardWeights { .. } => "ConvBackwardWeights",
            Self::Binarize { .. } => "Binarize",
            Self::Moments { .. } => "Moments",
            Self::Activate { .. } => "Activate",
            Self::ActivateBackward(_) => "ActivateBackward",
            Self::BiasBackward { .. } => "BiasBackward",
            Self::NormalizeChannels { .. } => "NormalizeChannels",
            Self::NormalizeChannelsBackward { .. } => "NormalizeChannelsBackward",
            Self::LayerNorm { .. } => "LayerNorm",
            Self::LayerNormBackward { .. } => "LayerNormBackward",
            Self::Attention { .. } => "Attention",
            Self::AttentionBackward { .. } => "AttentionBackward",
            Self::WindowAttention { .. } => "WindowAttention",
            Self::WindowAttentionBackward { .. } => "WindowAttentionBackward",
            Self::MaxPool { .. } => "MaxPool",
            Self::MaxPoolBackward { .. } => "MaxPoolBackward",
            Self::AveragePool { .. } => "AveragePool",
            Self::AveragePoolBackward { .. } => "AveragePoolBackward",
            Self::Zero { .. } => "Zero",
            Self::Copy { .. } => "Copy",
            Self::Upsample { .. } => "Upsample",
            Self::Downsample { .. } => "Downsample",
            Self::Reorder { .. } => "Reorder",
            Self::Multiply { .. } => "Multiply",
            Self::Weigh { .. } => "Weigh",
            Self::WeighBackward { .. } => "WeighBackward",
            Self::Dropout { .. } => "Dropout",
            Self::DropPath { .. } => "DropPath",
            Self::HeadOutput { .. } => "HeadOutput",
            Self::Detect(_) => "Detect",
            Self::HeadLoss { .. } => "HeadLoss",
            Self::Update(_) => "Update",
        }
    }

    pub const fn detect(&self) -> Option<&Detect> {
        if let Self::Detect(detect) = self { Some(detect) } else { None }
    }

    pub const fn head(&self) -> Option<&Head> {
        if let Self::HeadOutput { head, .. } | Self::HeadLoss { head, .. } = self {
            Some(head)
        } else {
            None
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OpInfo {
    /// The parameters on which a forward op's result depends, and to which its adjoint adds.
    pub parameters: Vec<Param>,
    /// The parameters to whose gradients a backward op adds.
    pub gradients: Vec<Param>,
    /// The floating-point operations of a direct convolution; 0 for any other op.
    pub flops: u64,
    /// Whether to save memory by running the op again for the backward pass.
    pub is_cheap: bool,
}

impl Affine {
    fn parameters(&self) -> Vec<Param> {
        match *self {
            Self::Identity => Vec::new(),
            Self::Bias(biases) => vec![biases],
            Self::Rolling(norm) | Self::Batch { norm, .. } => vec![norm.biases, norm.scales],
        }
    }
}

impl Pointwise {
    fn moments(&mut self) -> Option<&mut View> {
        match &mut self.affine {
            Affine::Batch { moments, .. } => Some(moments),
            _ => None,
        }
    }
}
