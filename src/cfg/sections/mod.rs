//! Turns cfg sections into graph nodes. Each kind of section has a function that reads the
//! section's keys, adds nodes, and returns the output node.

pub mod activation;
pub mod blocks;
mod blur;
mod convolutional;
pub mod detect;
mod dropout;
mod head;
mod head_input;
mod pool;
mod product;
mod reorg;
mod route;
mod shortcut;
mod upsample;

use crate::error::{Error, Result};
use crate::format::cfg::{self, Section};
use crate::format::training_keys::TrainingKeys;
use crate::model::{Builder, Control, LayerKind, Model, NodeId, NodeKind, PoolKind, Shift};
use crate::objective;
use crate::ops::{Activation, Shape};
use blocks::backbones;
use std::ops::Range;

/// The largest window, stride, dilation or padding.
const MAX_WINDOW: usize = 255;
const BATCH_NORM_EPSILON: f32 = 0.000_01;

type Add = fn(&mut Context<'_>) -> Result<NodeId>;

/// Each section's names and function. Darknet's heads are listed in `objective::KINDS` instead.
const SECTIONS: &[(&[&str], Add)] = &[
    (&["convolutional", "conv"], convolutional::add),
    (&["maxpool", "max"], |context| pool::add(context, PoolKind::Max)),
    (&["local_avgpool", "local_avg"], |context| pool::add(context, PoolKind::Average)),
    (&["avgpool", "avg"], |context| {
        context.add_single_node(NodeKind::GlobalPool, LayerKind::GlobalPool)
    }),
    (&["route"], route::add),
    (&["shortcut"], shortcut::add),
    (&["upsample"], upsample::add),
    (&["sam"], product::add_sam),
    (&["scale_channels"], product::add_scale_channels),
    (&["dropout"], dropout::add),
    (&["reorg"], |context| reorg::add(context, true)),
    (&["reorg3d"], |context| reorg::add(context, false)),
    (&["batchnorm"], batch_norm),
];

/// The sections that Darknet does not have.
const NEWER_SECTIONS: &[(&[&str], Add)] = &[
    (&["conv_block"], blocks::conv::add),
    (&["focus"], blocks::conv::add_focus),
    (&["bottleneck"], blocks::csp::add_bottleneck),
    (&["c3"], blocks::csp::add_c3),
    (&["c2f"], blocks::csp::add_c2f),
    (&["c3k2"], blocks::csp::add_c3k2),
    (&["c2psa"], blocks::attention::add_c2psa),
    (&["sppf"], blocks::pyramid::add_sppf),
    (&["spp"], blocks::pyramid::add_spp),
    (&["detect"], detect::add),
    (&["detect_anchors"], detect::add_with_anchors),
];

/// The sections whose weights timm and transformers publish.
const BACKBONE_SECTIONS: &[(&[&str], Add)] = &[
    (&["stem"], backbones::stem::add),
    (&["resnet"], backbones::resnet::add),
    (&["mobilenet"], backbones::mobilenet::add),
    (&["convnext"], backbones::convnext::add),
    (&["swin"], backbones::swin::add),
];

/// Darknet's other sections: recurrent, contrastive, and those of classifiers and YOLOv1.
const UNSUPPORTED: &str = "crnn rnn gru lstm conv_lstm history contrastive connected conn \
    activation softmax soft cost crop detection local lrn normalization implicit empty silence";

pub fn is_newer(name: &str) -> bool {
    is_backbone(name) || NEWER_SECTIONS.iter().any(|(names, _)| names.contains(&name))
}

pub fn is_backbone(name: &str) -> bool {
    BACKBONE_SECTIONS.iter().any(|(names, _)| names.contains(&name))
}

pub fn add(context: &mut Context<'_>) -> Result<NodeId> {
    let name = context.section.name.as_str();
    let sections = || SECTIONS.iter().chain(NEWER_SECTIONS).chain(BACKBONE_SECTIONS);
    if let Some((_, add)) = sections().find(|(names, _)| names.contains(&name)) {
        return add(context);
    }
    if let Some(kind) = objective::KINDS.iter().find(|kind| kind.sections.contains(&name)) {
        return head::add(context, kind);
    }
    if UNSUPPORTED.split(' ').any(|known| known == name) {
        let error = Error::new(format!("the section [{name}] is not supported"));
        return Err(error.remedy("use a feed-forward detector with [yolo] or [region] heads"));
    }
    if matches!(name, "net" | "network") {
        return Err(Error::new("[net] comes a second time").remedy("keep one network a file"));
    }
    let heads = objective::KINDS.iter().flat_map(|kind| kind.sections.iter().copied());
    let known = sections().map(|(names, _)| names[0]).chain(heads);
    let remedy = match cfg::nearest(name, known) {
        Some(nearest) => format!("did you mean [{nearest}]?"),
        None => "docs/cfg.md lists the sections".to_owned(),
    };
    Err(Error::new(format!("unknown section [{name}]")).remedy(remedy))
}

fn batch_norm(context: &mut Context<'_>) -> Result<NodeId> {
    let norm = context.builder.batch_norm("bn", context.input().channels, BATCH_NORM_EPSILON)?;
    let node = NodeKind::Activate { shift: Shift::Norm(norm), activation: Activation::Linear };
    context.add_single_node(node, LayerKind::BatchNorm)
}

/// The network built so far, and the description of the new layer that a section fills in.
pub struct Context<'a> {
    pub section: &'a Section,
    pub net: &'a Section,
    /// The sections of all layers.
    pub sections: &'a [Section],
    /// Errors after which parsing can go on, so that all are reported at once.
    pub errors: &'a mut Vec<Error>,
    /// The model so far. The nodes and parameters of its layers are still in `builder`.
    pub model: &'a mut Model,
    pub builder: &'a mut Builder,
    /// The layers that the section reads. The default is the previous layer.
    pub sources: Vec<usize>,
    /// The new layer's type. It is `Block` until the section's function sets it.
    pub kind: LayerKind,
    pub control: Control,
    /// With `share_index`, the range of the other layer's parameter tensors.
    pub shared_tensors: Option<Range<usize>>,
}

impl Context<'_> {
    fn index(&self) -> usize {
        self.model.layers.len()
    }

    fn training(&mut self) -> TrainingKeys<'_> {
        TrainingKeys { section: self.section, problems: &mut self.model.training }
    }

    /// The shape of the previous layer's output, or of the image.
    fn input(&self) -> Shape {
        self.model.layers.last().map_or(self.model.net.input, |layer| layer.output)
    }

    /// The output node of each layer in `sources`; for the first layer, the image node.
    fn inputs(&self) -> Result<Vec<NodeId>> {
        let layers = &self.model.layers;
        let node = |&source: &usize| {
            if layers[source].head().is_some() {
                let name = &self.section.name;
                let cause = format!("[{name}] reads layer {source}, which is a detection head");
                return Err(
                    Error::new(cause).remedy("put a [route] to an earlier layer after each head")
                );
            }
            // Darknet drops values in place, so whatever reads a dropout's input sees its output.
            let later = layers[source + 1..].iter();
            let dropouts =
                later.take_while(|layer| matches!(layer.kind, LayerKind::Dropout { .. }));
            Ok(dropouts.last().unwrap_or(&layers[source]).node)
        };
        if layers.is_empty() {
            Ok(vec![Builder::IMAGE])
        } else {
            self.sources.iter().map(node).collect()
        }
    }

    /// Makes the layer a single node that reads `sources`.
    fn add_single_node(&mut self, node: NodeKind, kind: LayerKind) -> Result<NodeId> {
        self.kind = kind;
        self.builder.add(node, &self.inputs()?)
    }

    /// The indices of the earlier layers that `key` lists. Empty if the key is absent.
    fn references(&self, key: &str) -> Result<Vec<usize>> {
        let index = self.index();
        let resolve = |reference: i64| {
            let layer = if reference < 0 { index as i64 + reference } else { reference };
            usize::try_from(layer).ok().filter(|&layer| layer < index).ok_or_else(|| {
                let cause = format!("{key}={reference} names no layer before this one ({index})");
                let remedy = "count layers from 0, or back from this one with a negative number";
                self.section.error(key, cause).remedy(remedy)
            })
        };
        self.section.list(key)?.unwrap_or_default().into_iter().map(resolve).collect()
    }

    fn required_references(&self, key: &str) -> Result<Vec<usize>> {
        let layers = self.references(key)?;
        if layers.is_empty() {
            let error = Error::new(format!("[{}] has no {key}=", self.section.name));
            return Err(error.remedy(format!("name the layer that it reads, as in {key}=-2")));
        }
        Ok(layers)
    }
}
