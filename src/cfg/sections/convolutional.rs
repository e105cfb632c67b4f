//! The `[convolutional]` section.

use super::{BATCH_NORM_EPSILON, Context, MAX_WINDOW, activation, blur};
use crate::error::Result;
use crate::format::limits;
use crate::model::{
    ConvOptions, Convolution, ConvolutionalLayer, Initializer, LayerKind, NodeId, NodeKind,
    Nonlinearity, Role, Shift,
};
use crate::ops::{Activation, Axis, Filter, Window};

/// This list and the next give each key with its only accepted value, which has no effect.
const UNSUPPORTED: [(&str, f32); 2] = [("binary", 0.0), ("coordconv", 0.0)];

const UNSUPPORTED_IN_TRAINING: [(&str, f32); 9] = [
    ("cbn", 0.0),
    ("grad_centr", 0.0),
    ("assisted_excitation", 0.0),
    ("sway", 0.0),
    ("rotate", 0.0),
    ("stretch", 0.0),
    ("stretch_sway", 0.0),
    ("reverse", 0.0),
    ("dot", 0.0),
];

pub fn add(context: &mut Context<'_>) -> Result<NodeId> {
    let section = context.section;
    section.refuse(&UNSUPPORTED)?;
    context.training().refuse(&UNSUPPORTED_IN_TRAINING);
    section.accept(&["angle", "stream", "wait_stream"]);
    let filters = section.count("filters", 1, 1..=limits::CHANNELS)?;
    // Darknet treats groups=0 as groups=1.
    let groups = section.count("groups", 1, 0..=limits::CHANNELS)?.max(1);
    check_groups(context, groups, filters)?;
    let mut window = window(context)?;
    let blur = blur::parse(context, &mut window)?;
    context.control.flipped = section.flag("flipped", false)?;
    // Outside training, cross-iteration batch norm is an ordinary one.
    let normalized = section.flag("batch_normalize", false)? | section.flag("cbn", false)?;
    let nonlinearity = activation::nonlinearity(section, Activation::Logistic)?;
    let activation = match nonlinearity {
        Nonlinearity::Pointwise(activation) => activation,
        Nonlinearity::AcrossChannels(_) => Activation::Linear,
    };
    let (batch_norm, initializer) =
        (normalized.then_some(BATCH_NORM_EPSILON), Initializer::Darknet);
    let options = ConvOptions { filters, window, groups, batch_norm, activation, initializer };

    let (mut node, xnor) = (context.inputs()?[0], section.flag("xnor", false)?);
    if xnor {
        let sign = NodeKind::Activate { shift: Shift::None, activation: Activation::Sign };
        node = context.builder.add(sign, &[node])?;
    }
    let shares = context.references("share_index")?.first().copied();
    node = match shares {
        Some(owner) => add_shared(context, owner, node, options)?,
        None => context.builder.conv("", node, options)?,
    };
    let NodeKind::Convolution(mut convolution) = context.builder.nodes[node].kind else {
        unreachable!("a convolution was just added")
    };
    if xnor {
        let of = convolution.filter.weights;
        let binary = context.builder.parameter("binary", Role::Binary { of }, [of.len, 1, 1])?;
        convolution.binary = Some(binary);
        context.builder.nodes[node].kind = NodeKind::Convolution(convolution);
    }
    context.kind = LayerKind::Convolutional(ConvolutionalLayer {
        convolution,
        convolved: context.builder.shape(node),
        activation: nonlinearity,
        shares,
        bin_output: section.flag("bin_output", false)?,
    });
    if let Nonlinearity::AcrossChannels(kind) = nonlinearity {
        node = context.builder.add(NodeKind::NormalizeChannels(kind), &[node])?;
    }
    blur::add(context, blur, node)
}

pub fn check_groups(context: &Context<'_>, groups: usize, filters: usize) -> Result<()> {
    let channels = context.input().channels;
    if channels.is_multiple_of(groups) && filters.is_multiple_of(groups) {
        return Ok(());
    }
    let cause = format!("groups={groups} must divide {channels} channels and {filters} filters");
    Err(context.section.error("groups", cause).remedy("change groups or filters"))
}

fn window(context: &Context<'_>) -> Result<Window> {
    let section = context.section;
    let size = section.count("size", 1, 1..=MAX_WINDOW)?;
    let stride = section.count("stride", 1, 1..=MAX_WINDOW)?;
    let dilation = section.count("dilation", 1, 1..=MAX_WINDOW)?;
    let dilation = if size == 1 { 1 } else { dilation };
    let padding = section.count("padding", 0, 0..=MAX_WINDOW)?;
    let padding = dilation * if section.flag("pad", false)? { size / 2 } else { padding };
    if dilation > 1 && 2 * padding != (size - 1) * dilation {
        let cause = "a dilated convolution must keep the size of its input";
        return Err(section.error("dilation", cause).remedy("use an odd size with pad=1"));
    }
    let axis = |key| -> Result<Axis> {
        Ok(Axis { size, stride: section.count(key, stride, 1..=MAX_WINDOW)?, padding, dilation })
    };
    Ok(Window { y: axis("stride_y")?, x: axis("stride_x")? })
}

/// Adds a convolution that shares the parameters of the layer `owner`.
fn add_shared(
    context: &mut Context<'_>,
    owner: usize,
    input: NodeId,
    options: ConvOptions,
) -> Result<NodeId> {
    let ConvOptions { filters, window, groups, batch_norm, activation, .. } = options;
    let len = filters * (context.input().channels / groups) * window.x.size * window.y.size;
    let layer = &context.model.layers[owner];
    match layer.kind {
        LayerKind::Convolutional(ConvolutionalLayer { convolution: other, .. })
            if (other.filters, other.filter.weights.len) == (filters, len)
                && matches!(other.shift, Shift::Norm(_)) == batch_norm.is_some() =>
        {
            context.shared_tensors = Some(layer.tensors.clone());
            let filter = Filter { window, groups, ..other.filter };
            let convolution = Convolution { filter, activation, binary: None, ..other };
            context.builder.add(NodeKind::Convolution(convolution), &[input])
        }
        _ => Err(context
            .section
            .error("share_index", format!("layer {owner} is not a convolution like this one"))
            .remedy("share one with the same channels, filters, size and batch_normalize")),
    }
}
