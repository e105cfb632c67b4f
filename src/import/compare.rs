//! Tells how a checkpoint's network differs from that of a cfg.

use super::conv::Conv;
use crate::model::{Model, Node, NodeKind};
use crate::objective::yolov5::Yolov5;

/// Anchors are stored in 16 bits, and a cfg may have them with fewer digits.
const ANCHOR_TOLERANCE: f32 = 0.001;

/// Each phrase goes on from "these weights are for". There is none if both compute the same.
pub fn differences(checkpoint: &Model, cfg: &Model) -> Vec<String> {
    // Other classes change the head's convolutions, which would say nothing new.
    let has_other_classes = classes(checkpoint) != classes(cfg);
    let layers = if has_other_classes { checkpoint.layers.len() - 1 } else { usize::MAX };
    let mut all = of_classes_and_channels(checkpoint, cfg);
    all.extend(have_other_anchors(checkpoint, cfg).then(|| "other anchors".to_owned()));
    all.extend(first_difference(checkpoint, cfg, layers));
    all
}

pub fn of_classes_and_channels(checkpoint: &Model, cfg: &Model) -> Vec<String> {
    let (own, channels) = (classes(checkpoint), checkpoint.net.input.channels);
    let both = [
        (own != classes(cfg)).then(|| format!("{own} classes")),
        (channels != cfg.net.input.channels).then(|| format!("channels={channels}")),
    ];
    both.into_iter().flatten().collect()
}

fn classes(model: &Model) -> usize {
    model.detector().map_or(0, |detector| detector.classes)
}

fn have_other_anchors(checkpoint: &Model, cfg: &Model) -> bool {
    let sides = |model: &Model| -> Option<Vec<f32>> {
        let levels = &model.heads().last()?.1.downcast::<Yolov5>()?.levels;
        Some(levels.iter().flat_map(|level| level.sizes.concat()).collect())
    };
    let is_other = |(a, b): (&f32, &f32)| (a - b).abs() > ANCHOR_TOLERANCE * a;
    (sides(checkpoint).zip(sides(cfg)))
        .is_some_and(|(a, b)| a.len() != b.len() || a.iter().zip(&b).any(is_other))
}

/// Compares the graphs, node by node, in the first `layers` layers.
fn first_difference(checkpoint: &Model, cfg: &Model, layers: usize) -> Option<String> {
    for index in 0..checkpoint.nodes.len().max(cfg.nodes.len()) {
        let (own, other) = (checkpoint.nodes.get(index), cfg.nodes.get(index));
        let layer = own.into_iter().chain(other).map(|node| node.layer).min()?;
        if layer >= layers {
            break;
        }
        if let Some(difference) =
            own.zip(other).and_then(|(a, b)| of_convolutions(checkpoint, a, b))
        {
            return Some(difference);
        } else if !own.zip(other).is_some_and(|(own, other)| are_alike(own, other)) {
            return Some(format!("a network with another layer {layer}"));
        }
    }
    None
}

fn of_convolutions(checkpoint: &Model, own: &Node, other: &Node) -> Option<String> {
    let (NodeKind::Convolution(own), NodeKind::Convolution(other)) = (&own.kind, &other.kind)
    else {
        return None;
    };
    let difference = Conv::of_node(own).difference(&Conv::of_node(other))?;
    let filters = checkpoint.parameters.tensors.iter().find(|t| t.param == own.filter.weights)?;
    let name = filters.name.trim_end_matches(".weight").trim_end_matches(".conv");
    Some(format!("a network whose layer {name} has {difference}"))
}

/// Whether two nodes do the same to the same inputs, apart from the settings of convolutions.
fn are_alike(own: &Node, other: &Node) -> bool {
    use NodeKind::*;
    let is_same_operation = match (&own.kind, &other.kind) {
        (Image, Image) | (Concat, Concat) | (StopGradient, StopGradient) => true,
        (Convolution(_), Convolution(other)) => other.binary.is_none(),
        (Attention(own), Attention(other)) => own == other,
        (Pool(own), Pool(other)) => own == other,
        (Upsample(own), Upsample(other)) => own == other,
        (Reorder(own), Reorder(other)) => own == other,
        (Slice { first, channels }, Slice { first: start, channels: count }) => {
            (first, channels) == (start, count)
        }
        (Sum { activation, .. }, Sum { activation: other, blend: None }) => activation == other,
        (Head(own), Head(other)) => own.name() == other.name(),
        _ => false,
    };
    is_same_operation && (own.layer, &own.inputs) == (other.layer, &other.inputs)
}
