//! Translates each node of a model into ONNX nodes on NCHW tensors, with batch norm folded in.

use super::window_attention;
use crate::model::{Convolution, NodeKind, PoolKind, Shift, Upsample};
use crate::onnx::proto::Attribute;
use crate::onnx::{Builder, Value, int, ints};
use crate::ops::{Attention, BatchNorm, Blend, Filter, LayerNorm, Reorder, Shape, Window};

type Input = (Value, Shape);

pub fn emit(b: &mut Builder, kind: &NodeKind, inputs: &[Input], parameters: &[f32]) -> Value {
    let (x, shape) = (&inputs[0].0, inputs[0].1);
    match *kind {
        NodeKind::Convolution(conv) => convolution(b, &conv, x, parameters),
        NodeKind::Activate { shift: Shift::None, activation } => b.activate(x, activation),
        NodeKind::Activate { shift, activation } => {
            let (scales, shifts) = scales_and_shifts(shift, shape.channels, parameters);
            let shifted = affine(b, x, &scales, &shifts);
            b.activate(&shifted, activation)
        }
        NodeKind::Standardize(norm) => {
            let (scales, shifts) = fold_batch_norm(&norm, parameters);
            affine(b, x, &scales, &shifts)
        }
        NodeKind::Scale(scales) => {
            b.apply_const("Mul", x, &[scales.len, 1, 1], &parameters[scales.range()])
        }
        NodeKind::LayerNorm(LayerNorm { biases, scales, epsilon }) => {
            let standard = b.standardize_channels(x, shape, epsilon);
            affine(b, &standard, &parameters[scales.range()], &parameters[biases.range()])
        }
        NodeKind::WindowAttention(node) => {
            window_attention::emit(b, &node.for_input(shape), x, shape, parameters)
        }
        NodeKind::NormalizeChannels(kind) => b.normalize_channels(x, shape, kind),
        NodeKind::Attention(options) => attention(b, options, x, shape),
        NodeKind::Pool(pool) => {
            let op = if pool.kind == PoolKind::Max { "MaxPool" } else { "AveragePool" };
            let (before, after) = (pool.padding / 2, pool.padding.div_ceil(2));
            b.node(op, &[x], window_attributes(pool.window, [before, before, after, after]))
        }
        NodeKind::GlobalPool => b.apply("GlobalAveragePool", &[x]),
        NodeKind::Slice { first, channels } => b.slice(x, 1, first..first + channels),
        NodeKind::Concat => b.concat(&Vec::from_iter(inputs.iter().map(|(x, _)| x.clone())), 1),
        NodeKind::Sum { blend, activation } => {
            let sum = sum(b, blend, inputs, parameters);
            b.activate(&sum, activation)
        }
        NodeKind::Product { activation, .. } => {
            let [from, to] = [inputs[1].1, shape].map(|s| [s.channels, s.height, s.width]);
            let factors = b.broadcast(&inputs[1].0, &from, &to);
            let product = b.apply("Mul", &[x, &factors]);
            b.activate(&product, activation)
        }
        NodeKind::Upsample(options) => upsample(b, &options, x),
        NodeKind::Reorder(options) => reorder(b, options, x, shape),
        NodeKind::Image
        | NodeKind::Dropout(_)
        | NodeKind::DropPath(_)
        | NodeKind::StopGradient
        | NodeKind::Head(_) => x.clone(),
    }
}

fn window_attributes(Window { y, x }: Window, pads: [usize; 4]) -> Vec<Attribute> {
    let kernel = ints("kernel_shape", &[y.size, x.size]);
    vec![kernel, ints("strides", &[y.stride, x.stride]), ints("pads", &pads)]
}

fn affine(b: &mut Builder, x: &Value, scales: &[f32], shifts: &[f32]) -> Value {
    let scaled = b.apply_const("Mul", x, &[scales.len(), 1, 1], scales);
    b.apply_const("Add", &scaled, &[shifts.len(), 1, 1], shifts)
}

fn scales_and_shifts(shift: Shift, channels: usize, parameters: &[f32]) -> (Vec<f32>, Vec<f32>) {
    match shift {
        Shift::Norm(norm) => fold_batch_norm(&norm, parameters),
        Shift::Bias(biases) => (vec![1.0; channels], parameters[biases.range()].to_vec()),
        Shift::None => (vec![1.0; channels], vec![0.0; channels]),
    }
}

fn fold_batch_norm(norm: &BatchNorm, parameters: &[f32]) -> (Vec<f32>, Vec<f32>) {
    let [biases, scales, means, variances] =
        [norm.biases, norm.scales, norm.rolling_means, norm.rolling_variances]
            .map(|p| &parameters[p.range()]);
    let channel = |c: usize| {
        let scale = scales[c] / (variances[c] + norm.epsilon).sqrt();
        (scale, biases[c] - scale * means[c])
    };
    (0..biases.len()).map(channel).unzip()
}

fn convolution(b: &mut Builder, conv: &Convolution, x: &Value, parameters: &[f32]) -> Value {
    let (scales, shifts) = scales_and_shifts(conv.shift, conv.filters, parameters);
    let mut weights = parameters[conv.filter.weights.range()].to_vec();
    for (row, scale) in weights.chunks_mut(conv.filter.weights.len / conv.filters).zip(scales) {
        if conv.binary.is_some() {
            let magnitude = row.iter().map(|weight| weight.abs()).sum::<f32>() / row.len() as f32;
            row.iter_mut().for_each(|w| *w = if *w > 0.0 { magnitude } else { -magnitude });
        }
        row.iter_mut().for_each(|weight| *weight *= scale);
    }
    let raw = convolve(b, &conv.filter, x, &weights, &shifts);
    b.activate(&raw, conv.activation)
}

/// Adds a `Conv` node. `weights` are channels-last, and are transposed to ONNX's order.
fn convolve(
    b: &mut Builder,
    filter: &Filter,
    input: &Value,
    weights: &[f32],
    biases: &[f32],
) -> Value {
    let Window { y, x } = filter.window;
    let (row, taps) = (weights.len() / biases.len(), y.size * x.size);
    let channels = row / taps;
    let planar =
        (0..weights.len()).map(|i| weights[i - i % row + i % taps * channels + i % row / taps]);
    let weights = b.floats(&[biases.len(), channels, y.size, x.size], &planar.collect::<Vec<_>>());
    let biases = b.floats(&[biases.len()], biases);
    let mut attributes =
        window_attributes(filter.window, [y.padding, x.padding, y.padding, x.padding]);
    attributes.extend([ints("dilations", &[y.dilation, x.dilation]), int("group", filter.groups)]);
    b.node("Conv", &[input, &weights, &biases], attributes)
}

fn attention(b: &mut Builder, attention: Attention, x: &Value, shape: Shape) -> Value {
    let heads = attention.heads;
    let by_head = b.reshape(x, &[heads, shape.channels / heads, shape.size().area()]);
    let [queries, keys, values] = attention.operands(0).map(|range| b.slice(&by_head, 2, range));
    let queries = b.apply_scalar("Mul", &queries, attention.scale() as f32);
    let [queries, values] = [queries, values].map(|columns| b.transpose(&columns, &[1, 3, 2]));
    let logits = b.apply("MatMul", &[&queries, &keys]);
    let weights = b.node("Softmax", &[&logits], [int("axis", 3)]);
    let rows = b.apply("MatMul", &[&weights, &values]);
    let columns = b.transpose(&rows, &[1, 3, 2]);
    b.reshape(&columns, &[attention.output_channels(), shape.height, shape.width])
}

fn sum(b: &mut Builder, blend: Option<Blend>, inputs: &[Input], parameters: &[f32]) -> Value {
    let channels = inputs[0].1.channels;
    let term = |b: &mut Builder, index: usize| {
        let (x, shape) = &inputs[index];
        let x = match shape.channels {
            more if more > channels => b.slice(x, 1, 0..channels),
            fewer if fewer < channels => {
                let pads = b.list(&[0, 0, 0, 0, 0, channels - fewer, 0, 0]);
                b.apply("Pad", &[x, &pads])
            }
            _ => x.clone(),
        };
        let Some(blend) = blend else { return x };
        let weights = &parameters[blend.weights.range()];
        let coefficients: Vec<_> =
            (0..blend.columns()).map(|c| blend.coefficient(weights, index, c)).collect();
        b.apply_const("Mul", &x, &[coefficients.len(), 1, 1], &coefficients)
    };
    let mut sum = term(b, 0);
    for index in 1..inputs.len() {
        let next = term(b, index);
        sum = b.apply("Add", &[&sum, &next]);
    }
    sum
}

fn upsample(b: &mut Builder, layer: &Upsample, x: &Value) -> Value {
    let factor = layer.factor;
    let (resized, scale) = if layer.shrinks {
        let blocks = [ints("kernel_shape", &[factor; 2]), ints("strides", &[factor; 2])];
        (b.node("AveragePool", &[x], blocks), layer.scale * (factor * factor) as f32)
    } else {
        (b.upsample_nearest(x, [factor; 2]), layer.scale)
    };
    if scale == 1.0 { resized } else { b.apply_scalar("Mul", &resized, scale) }
}

fn reorder(b: &mut Builder, reorder: Reorder, x: &Value, shape: Shape) -> Value {
    let (s, Shape { width, height, channels }) = (reorder.stride, shape);
    if reorder.inverse && !reorder.scrambled {
        let blocks = b.reshape(x, &[s, s, channels / (s * s), height, width]);
        let spread = b.transpose(&blocks, &[3, 4, 1, 5, 2]);
        return b.reshape(&spread, &[channels / (s * s), height * s, width * s]);
    }
    // YOLOv2's `[reorg]` (`scrambled`) reads its input as if it had fewer and larger planes.
    let blocks = match reorder.scrambled {
        true => b.reshape(x, &[channels / (s * s), height, s, width, s]),
        false => b.reshape(x, &[channels, height / s, s, width / s, s]),
    };
    let stacked = b.transpose(&blocks, &[3, 5, 1, 2, 4]);
    b.reshape(&stacked, &[channels * s * s, height / s, width / s])
}
