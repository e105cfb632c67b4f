//! Prints Darknet's start-up lines: the banner, the table of layers, and the loading of weights.

use crate::geometry::Overlap;
use crate::image;
use crate::model::{
    BlockLayer, ConvolutionalLayer, DetectorOptions, HeadLayer, Layer, LayerKind, Model, NmsKind,
    Pool, PoolKind, ShortcutLayer,
};
use crate::objective::Objective;
use crate::objective::region::Region;
use crate::objective::yolo::{Yolo, YoloPoint};
use crate::ops::{Axis, BlendNorm, Shape, Window};
use crate::os::{err, errln, outln};
use crate::session::{Device, Loaded, Mapping, gpu};
use std::fmt::Write;
use std::path::Path;

pub fn print_banner(device: Device) {
    match device {
        Device::Cuda { .. } => gpu::banner()
            .into_iter()
            .flatten()
            .for_each(|line| errln!("{}", line.trim_end_matches('\n'))),
        _ => outln!(" GPU isn't used "),
    }
    match image::opencv_version() {
        Some(version) => errln!(" OpenCV version: {version}"),
        None => errln!(" OpenCV isn't used "),
    }
}

pub fn print_table(model: &Model, training: bool) {
    let net = &model.net;
    let (mini_batch, batch) =
        if training { (net.mini_batch(), net.batch) } else { (1, net.subdivisions) };
    outln!(
        "mini_batch = {mini_batch}, batch = {batch}, time_steps = 1, train = {} ",
        u8::from(training)
    );
    errln!("   layer   filters  size/strd(dil)      input                output");
    for (index, layer) in model.layers.iter().enumerate() {
        err!("{index:4} {}", layer_row(model, layer));
        if let LayerKind::Head(HeadLayer { options, .. }) = &layer.kind {
            print_nms_kind(options);
        }
    }
    // Summed in `f32` as Darknet does, which affects the last digit.
    let total = model.layers.iter().fold(0.0, |sum, layer| sum + giga_flops(layer));
    errln!("Total BFLOPS {total:5.3} ");
    errln!("avg_outputs = {} ", average_outputs(model));
}

pub fn print_loaded(path: &Path, loaded: &Loaded) {
    print_loaded_layers(path, loaded);
    print_new_layers(&loaded.mapping);
}

pub fn print_loaded_layers(path: &Path, loaded: &Loaded) {
    err!("Loading weights from {}...", path.display());
    let (bits, seen) = (if loaded.old_header { 32 } else { 64 }, loaded.seen);
    outln!(
        "\n seen {bits}, trained: {} K-images ({} Kilo-batches_64) ",
        seen / 1000,
        seen / 64_000
    );
    errln!("Done! Loaded {} layers from weights-file ", loaded.mapping.layers);
}

/// Prints which layers are not loaded, if the weights are not a complete model of this network.
pub fn print_new_layers(mapping: &Mapping) {
    if mapping.known_classes > 0 {
        outln!("{} classes start from those of the same name.", mapping.known_classes);
    }
    if mapping.is_complete() {
        return;
    }
    let origin = match &mapping.differences[..] {
        [] => String::new(),
        differences => format!("These weights are for {}. ", differences.join(" and ")),
    };
    let within_file = mapping.new_layers.iter().filter(|&&layer| layer < mapping.layers);
    let part = |layer| if mapping.mixed_layers.contains(layer) { "part of " } else { "" };
    let mut new: Vec<_> = within_file.map(|layer| format!("{}{layer}", part(layer))).collect();
    if new.len() < mapping.new_layers.len() {
        new.push(format!("all from {} on", mapping.layers));
    }
    let new = if new.is_empty() { "none".to_owned() } else { new.join(", ") };
    outln!("{origin}Layers that start anew: {new}. The others keep their values.");
}

/// Prints each head's layer index and its value in Darknet's `LAYER_TYPE` enum.
pub fn print_heads(model: &Model) {
    for (index, head) in model.heads() {
        let is_gaussian = head.downcast::<Yolo>().is_some_and(|yolo| yolo.gaussian.is_some());
        let kind =
            if head.downcast::<Region>().is_some() { 27 } else { 28 + u8::from(is_gaussian) };
        outln!(" Detection layer: {index} - type = {kind} ");
    }
}

fn giga_flops(layer: &Layer) -> f32 {
    (layer.flops / 1e9) as f32
}

fn average_outputs(model: &Model) -> usize {
    let is_feature_map = |layer: &&Layer| layer.input.width > 1 && layer.input.height > 1;
    let owns_output = |layer: &&Layer| !matches!(layer.kind, LayerKind::Dropout { .. });
    let counted = model.layers.iter().filter(is_feature_map).filter(owns_output);
    counted.clone().map(|layer| layer.output.elements()).sum::<usize>() / counted.count().max(1)
}

fn shape_text(Shape { width, height, channels }: Shape) -> String {
    format!("{width:4} x{height:4} x{channels:4}")
}

fn layer_row(model: &Model, layer: &Layer) -> String {
    let (from, to, flops) = (shape_text(layer.input), shape_text(layer.output), giga_flops(layer));
    match &layer.kind {
        LayerKind::Convolutional(conv) => {
            let to = shape_text(conv.convolved);
            format!("{}{from} -> {to} {flops:5.3} BF\n", format_convolution(conv))
        }
        LayerKind::Pool { pool, over_channels } => {
            format!("{}{from} -> {to} {flops:5.3} BF\n", format_pooling(pool, *over_channels))
        }
        LayerKind::GlobalPool => format!("{:29}{from} ->   {:4}\n", "avg", layer.output.channels),
        LayerKind::Route { groups, group_id } => route_row(layer, *groups, *group_id),
        LayerKind::Shortcut(shortcut) => shortcut_row(model, layer, shortcut),
        LayerKind::Upsample(upsample) => {
            let name = if upsample.shrinks { "downsample" } else { "upsample" };
            format!("{name:24}{:2}x  {from} -> {to}\n", upsample.factor)
        }
        LayerKind::Product { .. } => format!("scale Layer: {}\n", layer.sources[1]),
        LayerKind::Dropout { probability } => {
            let values = layer.input.elements();
            format!("dropout    p = {:.3}        {values:4}  ->   {values:4}\n", probability)
        }
        LayerKind::Reorg(reorg) if reorg.scrambled => {
            format!("{:23}/{:2}  {from}   ->  {to}\n", "reorg_old", reorg.stride)
        }
        LayerKind::Reorg(reorg) => format!("{:25}/{:2} {from} -> {to}\n", "reorg", reorg.stride),
        LayerKind::BatchNorm => {
            let Shape { width, height, channels } = layer.input;
            format!("Batch Normalization Layer: {width} x {height} x {channels} image\n")
        }
        LayerKind::Head(HeadLayer { objective, .. }) => match objective.downcast() {
            Some(yolo) => yolo_row(yolo),
            None if objective.downcast::<Region>().is_some() => "detection\n".to_owned(),
            None => detect_row(model, layer, &**objective),
        },
        LayerKind::Block(block) => {
            format!("{}{from} -> {to} {flops:5.3} BF\n", format_block(block, layer.output.channels))
        }
    }
}

fn format_block(block: &BlockLayer, filters: usize) -> String {
    let BlockLayer { name, window, units } = block;
    let detail = match (window, units) {
        (Some(Axis { size, stride, .. }), _) => format!(" {size:2} x{size:2}/{stride:2}"),
        (_, Some((repeats, unit))) => format!("{repeats:2} {unit}"),
        _ => String::new(),
    };
    format!("{name:10}{filters:5} {detail:13}")
}

/// The row of a head that holds its own convolutions.
fn detect_row(model: &Model, layer: &Layer, objective: &dyn Objective) -> String {
    let sources: Vec<String> = layer.sources.iter().map(usize::to_string).collect();
    let grids = layer.sources.iter().map(|&source| model.layers[source].output);
    let grids: Vec<String> = grids.map(|grid| format!("{}x{}", grid.width, grid.height)).collect();
    let name = format!("detect {}", sources.join(" "));
    let output = format!("{} -> {} classes", grids.join(" "), objective.classes());
    format!("{name:29}{output:>36} {:5.3} BF\n", giga_flops(layer))
}

fn format_convolution(layer: &ConvolutionalLayer) -> String {
    let conv = &layer.convolution;
    let name = match (conv.binary, layer.shares) {
        (Some(_), _) if layer.bin_output => "convXB",
        (Some(_), _) => "convX ",
        (None, Some(_)) => "convS ",
        (None, None) => "conv  ",
    };
    let groups = conv.filter.groups;
    let groups = if groups > 1 { format!("/{groups:4} ") } else { " ".repeat(6) };
    let Window { x: Axis { size, stride, dilation, .. }, y } = conv.filter.window;
    let window = if stride != y.stride {
        format!("{size:2}x{size:2}/{stride:2}x{:2} ", y.stride)
    } else if dilation > 1 {
        format!("{size:2} x{size:2}/{stride:2}({dilation})")
    } else {
        format!("{size:2} x{size:2}/{stride:2}   ")
    };
    format!("{name}{:5}{groups}{window}", conv.filters)
}

fn format_pooling(pool: &Pool, over_channels: bool) -> String {
    let name = match pool.kind {
        PoolKind::Max if over_channels => "max-depth",
        PoolKind::Max => "max",
        PoolKind::Average => "avg",
    };
    let Window { x: Axis { size, stride, .. }, y } = pool.window;
    if stride == y.stride {
        format!("{name:18}{size:2}x{size:2}/{stride:2}   ")
    } else {
        format!("{name:17}{size:2}x{size:2}/{stride:2}x{:2} ", y.stride)
    }
}

fn route_row(layer: &Layer, groups: usize, group_id: usize) -> String {
    let sources: Vec<String> = layer.sources.iter().map(usize::to_string).collect();
    let (tabs, spaces) = match sources.len() {
        1 => ("\t\t", 23),
        2 | 3 => ("\t", 23),
        _ => ("\t", 15),
    };
    let group = if groups > 1 { format!("{group_id}/{groups}") } else { String::new() };
    format!(
        "route  {} {tabs}{:spaces$}{group:3} -> {} \n",
        sources.join(" "),
        "",
        shape_text(layer.output)
    )
}

fn shortcut_row(model: &Model, layer: &Layer, shortcut: &ShortcutLayer) -> String {
    let mut row = "Shortcut Layer: ".to_owned();
    let others = &layer.sources[1..];
    others.iter().for_each(|source| _ = write!(row, "{source}, "));
    let weights = shortcut.blend.map_or(0, |_| if shortcut.per_channel { 2 } else { 1 });
    let norm = shortcut.blend.map_or(0, |blend| match blend.norm {
        BlendNorm::None => 0,
        BlendNorm::Relu => 1,
        BlendNorm::Softmax => 2,
    });
    let (output, flops) = (shape_text(layer.output), giga_flops(layer));
    _ = writeln!(row, " wt = {weights}, wn = {norm}, outputs:{output} {flops:5.3} BF");
    for other in others.iter().map(|&source| model.layers[source].output) {
        if other != layer.output {
            _ = writeln!(row, " ({output}) + ({}) ", shape_text(other));
        }
    }
    row
}

fn yolo_row(yolo: &Yolo) -> String {
    let loss = match yolo.iou_loss {
        Some(Overlap::Iou) => "iou (0)",
        Some(Overlap::Giou) => "giou (1)",
        None => "mse (2)",
        Some(Overlap::Diou) => "diou (3)",
        Some(Overlap::Ciou) => "ciou (4)",
    };
    let Yolo {
        iou_normalizer, obj_normalizer, cls_normalizer, delta_normalizer, scale_x_y, ..
    } = yolo;
    let common = format!(
        "iou loss: {loss}, iou_norm: {iou_normalizer:.2}, obj_norm: {obj_normalizer:.2}, \
         cls_norm: {cls_normalizer:.2}, delta_norm: {delta_normalizer:.2}"
    );
    let point = match yolo.gaussian.map(|gaussian| gaussian.point) {
        None => return format!("yolo\n[yolo] params: {common}, scale_x_y: {scale_x_y:.2}\n"),
        Some(YoloPoint::Center) => 1,
        Some(YoloPoint::LeftTop) => 2,
        Some(YoloPoint::RightBottom) => 4,
    };
    format!("[Gaussian_yolo] {common}, scale: {scale_x_y:.2}, point: {point}\n")
}

fn print_nms_kind(options: &DetectorOptions) {
    let kind = match options.nms {
        NmsKind::Default => return,
        NmsKind::Greedy => "greedynms (1)",
        NmsKind::Diou => "diounms (2)",
        NmsKind::Corners => "cornersnms (3)",
    };
    outln!("nms_kind: {kind}, beta = {:.6} ", options.beta_nms);
}
