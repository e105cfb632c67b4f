//! Checks that the layer before a detection head has the right channel count and activation.

use super::{Context, activation};
use crate::error::Error;
use crate::model::{LayerKind, NodeKind, Nonlinearity};
use crate::objective::Objective;
use crate::objective::yolo::Yolo;
use crate::ops::Activation;

pub fn errors(context: &Context<'_>, head: &dyn Objective) -> Vec<Error> {
    channels_error(context, head).into_iter().chain(activation_error(context, head)).collect()
}

fn channels_error(context: &Context<'_>, head: &dyn Objective) -> Option<Error> {
    let source = context.model.layers.iter().enumerate().next_back();
    let (given, needed) = (context.input().channels, head.channels()[0]);
    if given == needed {
        return None;
    }
    let sum = head.anchors().map_or_else(String::new, |anchors| {
        let (classes, slots) = (anchors.classes, anchors.mask.len());
        format!("({classes} classes + {}) x {slots} anchors = ", anchors.entries() - classes)
    });
    let line = context.section.line;
    let cause = format!("the head at line {line} needs {sum}{needed} channels, not {given}");
    Some(match source {
        Some((index, layer)) if matches!(layer.kind, LayerKind::Convolutional(_)) => {
            context.sections[index].error("filters", cause).remedy(format!("set filters={needed}"))
        }
        _ => context
            .section
            .error("classes", cause)
            .remedy(format!("put a convolution with filters={needed} before it")),
    })
}

/// With `new_coords=1` a head expects probabilities. Any other head applies the logistic function
/// itself, and so can score near 0 only if its input can be far below 0.
fn activation_error(context: &Context<'_>, head: &dyn Objective) -> Option<Error> {
    use Activation::{Leaky, Lhtan, Linear, Logistic, Plse, Ramp, Relie, RevLeaky, Stair};
    let new_coords = head.downcast::<Yolo>().is_some_and(|yolo| yolo.new_coords);
    let allowed: &[_] = match new_coords {
        true => &[Logistic],
        false => &[Linear, Leaky, Relie, Ramp, Plse, Lhtan, RevLeaky, Stair],
    };
    let (layer, found) = last_activations(context).into_iter().find(|(_, found)| {
        !matches!(found, Nonlinearity::Pointwise(activation) if allowed.contains(activation))
    })?;
    let (line, name) = (context.section.line, activation::name(found));
    let (cause, remedy) = if new_coords {
        let line = context.section.line_of("new_coords");
        (
            format!("new_coords=1 at line {line} needs values from 0 to 1, not activation={name}"),
            "set activation=logistic, or delete new_coords",
        )
    } else {
        let remedy = match found {
            Nonlinearity::Pointwise(Logistic) => {
                "set activation=linear, or new_coords=1 in a [yolo] head that was trained with it"
            }
            _ => "set activation=linear",
        };
        (format!("after activation={name}, the head at line {line} can give no low score"), remedy)
    };
    Some(context.sections[layer].error("activation", cause).remedy(remedy))
}

/// Finds the activations that produce the last layer's values, each with its layer's index.
fn last_activations(context: &Context<'_>) -> Vec<(usize, Nonlinearity)> {
    let model = &*context.model;
    let mut reaches_head = vec![false; model.layers.len()];
    reaches_head.last_mut().into_iter().for_each(|last| *last = true);
    let mut found = Vec::new();
    for (index, layer) in model.layers.iter().enumerate().rev() {
        match &layer.kind {
            _ if !reaches_head[index] => {}
            LayerKind::Convolutional(conv) => found.push((index, conv.activation)),
            LayerKind::Shortcut(sum) => {
                found.push((index, Nonlinearity::Pointwise(sum.activation)))
            }
            LayerKind::Product { activation, .. } if *activation != Activation::Linear => {
                found.push((index, Nonlinearity::Pointwise(*activation)));
            }
            // The product is linear, and `sources[0]` only scales the values of `sources[1]`.
            LayerKind::Product { .. } => reaches_head[layer.sources[1]] = true,
            LayerKind::BatchNorm => {
                found.push((index, Nonlinearity::Pointwise(Activation::Linear)))
            }
            LayerKind::Block(_) => {
                if let NodeKind::Convolution(last) = context.builder.nodes[layer.node].kind {
                    found.push((index, Nonlinearity::Pointwise(last.activation)));
                }
            }
            LayerKind::Head(_) => {}
            LayerKind::Pool { .. }
            | LayerKind::GlobalPool
            | LayerKind::Route { .. }
            | LayerKind::Upsample(_)
            | LayerKind::Dropout { .. }
            | LayerKind::Reorg(_) => {
                layer.sources.iter().for_each(|&source| reaches_head[source] = true)
            }
        }
    }
    found
}
