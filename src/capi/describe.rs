//! Builds the C structs `network` and `layer` that describe a [`Model`].

use super::arguments::int;
use super::c_types::{self as c, Layer, Network};
use crate::geometry::Overlap;
use crate::model::{
    ConvolutionalLayer, Factors, HeadLayer, LayerKind, Model, NmsKind, Nonlinearity, PoolKind,
    Shift, ShortcutLayer,
};
use crate::objective::Head;
use crate::objective::region::Region;
use crate::objective::yolo::{Yolo, YoloPoint};
use crate::ops::{Activation, BlendNorm, ChannelNorm, Grids, Shape, Window};
use std::ffi::c_int;

/// Values of the `mixup` field of `network` and `load_args`, which also selects mosaic.
pub const MIXUP: c_int = 1;
pub const MOSAIC: c_int = 3;

/// The number of floats per ground-truth box: x, y, w, h, class and track id.
const TRUTH_SIZE: c_int = 6;
/// Darknet's default for a head's `max=`: the most ground-truth boxes in one image.
const DEFAULT_MAX_BOXES: usize = 200;

/// Builds the C `network`. The caller must set `batch`, `gpu_index` and the pointers.
pub fn network_to_c(model: &Model) -> Network {
    let (net, augment) = (&model.net, &model.net.augment);
    let (w, h, c, inputs) = dimensions(net.input);
    Network {
        n: int(model.layers.len()),
        subdivisions: int(net.subdivisions),
        time_steps: 1,
        max_batches: int(net.length.iterations().unwrap_or(0)),
        inputs,
        outputs: int(output_floats(model, model.layers.len() - 1)),
        w,
        h,
        c,
        max_crop: 2 * w,
        min_crop: w,
        flip: augment.flip.into(),
        gaussian_noise: int(augment.gaussian_noise),
        blur: int(augment.blur),
        mixup: if augment.mosaic { MOSAIC } else { MIXUP * c_int::from(augment.mixup) },
        letter_box: net.letter_box.into(),
        mosaic_bound: augment.mosaic_bound.into(),
        aspect: 1.0,
        exposure: augment.exposure,
        saturation: augment.saturation,
        hue: augment.hue,
        ..Network::default()
    }
}

/// Builds a C `layer`. The caller must set `batch` and `output`.
pub fn layer_to_c(model: &Model, index: usize) -> Layer {
    let (model_layer, mut layer) = (&model.layers[index], Layer::default());
    (layer.w, layer.h, layer.c, layer.inputs) = dimensions(model_layer.input);
    (layer.out_w, layer.out_h, layer.out_c, _) = dimensions(model_layer.output);
    layer.outputs = int(output_floats(model, index));
    layer.r#type = layer_type(&model_layer.kind);
    match &model_layer.kind {
        LayerKind::Convolutional(ConvolutionalLayer { convolution, activation, .. }) => {
            layer.n = int(convolution.filters);
            layer.groups = int(convolution.filter.groups);
            layer.batch_normalize = matches!(convolution.shift, Shift::Norm(_)).into();
            layer.activation = nonlinearity_to_c(*activation);
            (layer.size, layer.stride) = size_and_stride(convolution.filter.window);
        }
        LayerKind::Pool { pool, .. } => (layer.size, layer.stride) = size_and_stride(pool.window),
        LayerKind::Route { groups, .. } => {
            (layer.n, layer.groups) = (int(model_layer.sources.len()), int(*groups));
            (layer.c, layer.inputs) = (layer.out_c, layer.outputs);
        }
        LayerKind::Shortcut(shortcut) => {
            layer.n = int(model_layer.sources.len() - 1);
            layer.activation = activation_to_c(shortcut.activation);
            (layer.weights_type, layer.weights_normalization) = shortcut_weighting(shortcut);
        }
        LayerKind::Upsample(upsample) => layer.stride = int(upsample.factor),
        LayerKind::Product { activation: kind, .. } => layer.activation = activation_to_c(*kind),
        LayerKind::Reorg(reorg) => layer.stride = int(reorg.stride),
        LayerKind::Head(section) => fill_head_fields(section, &model.grids(index), &mut layer),
        LayerKind::GlobalPool
        | LayerKind::Dropout { .. }
        | LayerKind::BatchNorm
        | LayerKind::Block(_) => {}
    }
    layer
}

/// The floats of a layer's output for one image. A head's output holds all of its levels.
pub fn output_floats(model: &Model, index: usize) -> usize {
    let layer = &model.layers[index];
    layer.head().map_or(layer.output.elements(), |head| {
        let (objective, grids) = (head.objective.clone(), model.grids(index));
        Head { layer: index, objective, grids }.outputs_per_image()
    })
}

/// Returns the width, height, channels, and their product.
fn dimensions(Shape { width, height, channels }: Shape) -> (c_int, c_int, c_int, c_int) {
    (int(width), int(height), int(channels), int(width * height * channels))
}

fn size_and_stride(window: Window) -> (c_int, c_int) {
    (int(window.x.size), int(window.x.stride))
}

fn fill_head_fields(
    HeadLayer { objective, options }: &HeadLayer,
    grids: &Grids,
    layer: &mut Layer,
) {
    // Callers take `w * h * n` for the most boxes, and `w` and `h` are the finest level's.
    let cells: usize = grids.levels.iter().map(|level| level.area()).sum();
    layer.n = int((cells * objective.boxes_per_cell()).div_ceil(grids.levels[0].area()));
    layer.total = objective.anchors().map_or(layer.n, |anchors| int(anchors.sizes.len()));
    layer.classes = int(objective.classes());
    (layer.jitter, layer.resize) = (options.jitter, options.resize);
    layer.max_boxes = int(options.max_boxes.unwrap_or(DEFAULT_MAX_BOXES));
    layer.truth_size = TRUTH_SIZE;
    layer.beta_nms = options.beta_nms;
    layer.nms_kind = match options.nms {
        NmsKind::Default => c::DEFAULT_NMS,
        NmsKind::Greedy => c::GREEDY_NMS,
        NmsKind::Diou => c::DIOU_NMS,
        NmsKind::Corners => c::CORNERS_NMS,
    };
    if let Some(yolo) = objective.downcast::<Yolo>() {
        layer.iou_loss = yolo.iou_loss.map_or(c::MSE, iou_kind_to_c);
        layer.iou_thresh_kind = iou_kind_to_c(yolo.iou_thresh_kind);
        layer.yolo_point = yolo.gaussian.map_or(0, |gaussian| yolo_point_to_c(gaussian.point));
    } else if objective.downcast::<Region>().is_some() {
        layer.coords = 4;
    }
}

/// Returns a shortcut's `weights_type` and `weights_normalization`.
fn shortcut_weighting(shortcut: &ShortcutLayer) -> (c_int, c_int) {
    let Some(blend) = shortcut.blend else { return (c::NO_WEIGHTS, c::NO_NORMALIZATION) };
    let normalization = match blend.norm {
        BlendNorm::None => c::NO_NORMALIZATION,
        BlendNorm::Relu => c::RELU_NORMALIZATION,
        BlendNorm::Softmax => c::SOFTMAX_NORMALIZATION,
    };
    (if shortcut.per_channel { c::PER_CHANNEL } else { c::PER_FEATURE }, normalization)
}

fn layer_type(kind: &LayerKind) -> c_int {
    match kind {
        LayerKind::Convolutional(_) => c::CONVOLUTIONAL,
        LayerKind::Pool { pool, .. } if pool.kind == PoolKind::Max => c::MAXPOOL,
        LayerKind::Pool { .. } => c::LOCAL_AVGPOOL,
        LayerKind::GlobalPool => c::AVGPOOL,
        LayerKind::Route { .. } => c::ROUTE,
        LayerKind::Shortcut(_) => c::SHORTCUT,
        LayerKind::Upsample(_) => c::UPSAMPLE,
        LayerKind::Product { factors: Factors::Elements, .. } => c::SAM,
        LayerKind::Product { .. } => c::SCALE_CHANNELS,
        LayerKind::Dropout { .. } => c::DROPOUT,
        LayerKind::Reorg(reorg) if reorg.scrambled => c::REORG_OLD,
        LayerKind::Reorg(_) => c::REORG,
        LayerKind::BatchNorm => c::BATCHNORM,
        LayerKind::Head(HeadLayer { objective, .. }) => match objective.downcast::<Yolo>() {
            Some(yolo) if yolo.gaussian.is_some() => c::GAUSSIAN_YOLO,
            None if objective.downcast::<Region>().is_some() => c::REGION,
            // Other heads are also reported as `YOLO`, since C callers find heads by layer type.
            _ => c::YOLO,
        },
        LayerKind::Block(_) => c::BLANK,
    }
}

pub fn yolo_point_to_c(point: YoloPoint) -> c_int {
    match point {
        YoloPoint::Center => c::YOLO_CENTER,
        YoloPoint::LeftTop => c::YOLO_LEFT_TOP,
        YoloPoint::RightBottom => c::YOLO_RIGHT_BOTTOM,
    }
}

fn iou_kind_to_c(kind: Overlap) -> c_int {
    match kind {
        Overlap::Iou => c::IOU,
        Overlap::Giou => c::GIOU,
        Overlap::Diou => c::DIOU,
        Overlap::Ciou => c::CIOU,
    }
}

fn nonlinearity_to_c(kind: Nonlinearity) -> c_int {
    match kind {
        Nonlinearity::Pointwise(kind) => activation_to_c(kind),
        Nonlinearity::AcrossChannels(ChannelNorm::Relu) => c::NORM_CHAN,
        Nonlinearity::AcrossChannels(ChannelNorm::Softmax) => c::NORM_CHAN_SOFTMAX,
        Nonlinearity::AcrossChannels(ChannelNorm::ShiftedSoftmax) => c::NORM_CHAN_SOFTMAX_MAXVAL,
    }
}

/// An activation that Darknet lacks is described by the nearest that it has.
fn activation_to_c(kind: Activation) -> c_int {
    match kind {
        Activation::Linear | Activation::Sign => c::LINEAR,
        Activation::Leaky => c::LEAKY,
        Activation::Logistic | Activation::HardSigmoid => c::LOGISTIC,
        Activation::Mish => c::MISH,
        Activation::Swish | Activation::HardSwish => c::SWISH,
        Activation::Relu | Activation::ResidualRelu => c::RELU,
        Activation::Relu6 => c::RELU6,
        Activation::Elu => c::ELU,
        Activation::Selu => c::SELU,
        Activation::Gelu | Activation::GeluErf => c::GELU,
        Activation::HardMish => c::HARD_MISH,
        Activation::Tanh => c::TANH,
        Activation::Relie => c::RELIE,
        Activation::Ramp => c::RAMP,
        Activation::Plse => c::PLSE,
        Activation::Hardtan => c::HARDTAN,
        Activation::Lhtan => c::LHTAN,
        Activation::Loggy => c::LOGGY,
        Activation::Stair => c::STAIR,
        Activation::RevLeaky => c::REVLEAKY,
    }
}
