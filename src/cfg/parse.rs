//! Builds a model from a cfg: reads `[net]`, then adds one layer for each further section.

use super::sections::{self, Context};
use super::{foreign_keys, net, sizes};
use crate::error::{Error, Result};
use crate::format::cfg::{Cfg, Section};
use crate::format::training_keys::{TrainingKeys, TrainingProblems};
use crate::model::{
    BlockLayer, Builder, Control, Layer, LayerKind, Model, NodeId, NodeKind, ParameterLayout,
};
use crate::ops::Attention;

/// On failure, the list of errors is never empty.
pub fn build_model(cfg: &Cfg) -> std::result::Result<Model, Vec<Error>> {
    let foreign = foreign_keys::errors(cfg);
    if !foreign.is_empty() {
        return Err(foreign);
    }
    let model = build(cfg, ParameterLayout::default())?;
    match model.frozen_floats() {
        0 => Ok(model),
        // Build again: the layout of the parameters depends on how many are frozen.
        frozen => build(cfg, model.parameters.with_frozen(frozen)),
    }
}

fn build(cfg: &Cfg, parameters: ParameterLayout) -> std::result::Result<Model, Vec<Error>> {
    let mut model = model_without_layers(cfg).map_err(|error| vec![error])?;
    let mut builder = Builder::new(model.net.input, parameters);
    let (net, mut errors) = (&cfg.sections[0], Vec::new());
    for section in &cfg.sections[1..] {
        match build_layer(&mut model, &mut builder, cfg, &mut errors) {
            Ok(layer) => model.layers.push(layer),
            Err(error) => {
                let error = sizes::with_default_remedy(error, sizes::nearest_sizes(&builder.nodes));
                errors.push(error.at(&cfg.path, section.line));
                break;
            }
        }
        model.warnings.extend(section.warnings());
    }
    if !errors.is_empty() {
        return Err([errors, model.training.errors].concat());
    }
    sizes::check_letter_box_stride(&model.net, &builder.nodes, net).map_err(|error| vec![error])?;
    freeze(&mut model, net);
    // Blocks read keys of `[net]` too, so only now is it known which have no effect.
    model.warnings.splice(..0, net.warnings());
    if let Some(advice) = sizes::nearest_sizes(&builder.nodes) {
        let cause = "the input size is not a multiple of the network's stride";
        model.warnings.push(net.error("width", cause).remedy(advice));
    }
    Ok(Model { nodes: builder.nodes, parameters: builder.parameters, ..model })
}

fn model_without_layers(cfg: &Cfg) -> Result<Model> {
    let (first, sections) = match cfg.sections.split_first() {
        Some((first, rest)) if matches!(first.name.as_str(), "net" | "network") => (first, rest),
        other => {
            let line = other.map_or(1, |(first, _)| first.line);
            let error = Error::new("a network's cfg must start with [net]").at(&cfg.path, line);
            return Err(error.remedy("check the order of the arguments: DATA, CFG, WEIGHTS"));
        }
    };
    if sections.is_empty() {
        let error = Error::new("the cfg has no layers").in_file(&cfg.path);
        return Err(error.remedy("check that the file is whole"));
    }
    let mut training = TrainingProblems::default();
    let (net, recipe) = net::parse(first, &mut training)?;
    let (nodes, layers, parameters, warnings) = Default::default();
    Ok(Model { path: cfg.path.clone(), net, recipe, nodes, layers, parameters, warnings, training })
}

/// Reads `freeze`, the number of leading layers that do not learn.
fn freeze(model: &mut Model, net: &Section) {
    let mut training = TrainingKeys { section: net, problems: &mut model.training };
    let last_learner = model.layers.iter().rposition(|layer| !layer.tensors.is_empty());
    let frozen = training.count("freeze", 0, 0..=last_learner.unwrap_or(0));
    model.layers[..frozen].iter_mut().for_each(|layer| layer.control.is_frozen = true);
}

/// Builds the next layer. Errors that do not prevent reading later layers go to `errors`.
fn build_layer(
    model: &mut Model,
    builder: &mut Builder,
    cfg: &Cfg,
    errors: &mut Vec<Error>,
) -> Result<Layer> {
    let (net, sections, index) = (&cfg.sections[0], &cfg.sections[1..], model.layers.len());
    let section = &sections[index];
    let (first_node, first_tensor) = (builder.nodes.len(), builder.parameters.tensors.len());
    builder.enter_layer(index);
    let training = &mut TrainingKeys { section, problems: &mut model.training };
    let control = parse_control(training, model.recipe.schedule.burn_in)?;
    let sources = index.checked_sub(1).into_iter().collect();
    let (kind, shared_tensors) = (LayerKind::Block(BlockLayer::new(&section.name)), None);
    let mut context = Context {
        section,
        net,
        sections,
        errors,
        model,
        builder,
        sources,
        kind,
        control,
        shared_tensors,
    };
    let node = sections::add(&mut context)?;
    let Context { sources, kind, control, shared_tensors, .. } = context;
    let mut layer = Layer {
        kind,
        node,
        input: sources.first().map_or(model.net.input, |&source| model.layers[source].output),
        sources,
        output: builder.shape(node),
        flops: 0.0,
        control,
        tensors: shared_tensors.unwrap_or(first_tensor..builder.parameters.tensors.len()),
        line: section.line,
    };
    layer.flops = flops(&layer, builder, first_node);
    Ok(layer)
}

/// Reads the training and loading keys that any layer may have.
fn parse_control(training: &mut TrainingKeys, burn_in: u64) -> Result<Control> {
    let after_burn_in = training.iterations("burnin_update", 0) * burn_in;
    Ok(Control {
        is_frozen: false,
        stop_backward: training.iterations("stopbackward", 0),
        only_forward: training.flag("onlyforward", false),
        first_update: after_burn_in.max(training.iterations("dont_update", 0) + 1),
        train_only_bn: training.flag("train_only_bn", false),
        rate: training.float("learning_rate", 1.0),
        clip: training.float_within("clip", 0.0, 0.0..=f32::MAX),
        dont_load: training.section.flag("dontload", false)?,
        dont_load_scales: training.section.flag("dontloadscales", false)?,
        flipped: false,
    })
}

/// Counts the operations of detection as Darknet does: none for a blur, and 1/32 for a binary convolution.
fn flops(layer: &Layer, builder: &Builder, first_node: NodeId) -> f64 {
    let nodes = &builder.nodes[first_node..];
    let mut products = nodes.iter().filter(|node| !node.is_training_only).filter_map(|node| {
        let pixels = node.output.size().area() as f64;
        match node.kind {
            NodeKind::Convolution(conv) => {
                let flops = 2.0 * conv.filter.weights.len as f64 * pixels;
                Some(if conv.binary.is_some() { flops / 32.0 } else { flops })
            }
            NodeKind::Attention(Attention { heads, key_width, value_width }) => {
                Some(2.0 * (heads * (key_width + value_width)) as f64 * pixels * pixels)
            }
            NodeKind::WindowAttention(attention) => {
                Some(4.0 * (node.output.channels * attention.windows.size.pow(2)) as f64 * pixels)
            }
            _ => None,
        }
    });
    match layer.kind {
        LayerKind::Convolutional(_) => products.next().unwrap_or(0.0),
        LayerKind::Pool { pool, over_channels } => {
            let pooled = if over_channels { layer.output } else { nodes[0].output };
            let taps = pool.window.x.size * pool.window.y.size;
            taps as f64 * (pooled.size().area() * layer.input.channels) as f64
        }
        LayerKind::Shortcut(_) => (layer.output.elements() * (layer.sources.len() - 1)) as f64,
        _ => products.fold(0.0, |sum, flops| sum + flops),
    }
}
