//! The `[detect]` and `[detect_anchors]` sections. Unlike Darknet's heads, each reads all levels
//! of the feature pyramid and holds its own convolutions.

use super::blocks::{self, Scope};
use super::{Context, head};
use crate::error::Result;
use crate::format::keys::Choice;
use crate::format::limits;
use crate::model::{Builder, NodeId, NodeKind, SelectionOptions, Start};
use crate::objective::task_aligned::{self, Branch};
use crate::objective::{Objective, yolov5};
use std::sync::Arc;

const MAX_LEVELS: usize = 5;
/// Starting biases expect a certain number of objects in an image with this side.
const NOMINAL_SIDE: f32 = 640.0;
/// The channel of an anchor's objectness, which follows its box and precedes its classes.
const OBJECTNESS: usize = 4;

const ANCHOR_FREE_DEFAULTS: SelectionOptions = SelectionOptions {
    nms_threshold: 0.7,
    needs_nms: true,
    max_detections: 300,
    validation_margin: true,
};
const ANCHORED_DEFAULTS: SelectionOptions =
    SelectionOptions { nms_threshold: 0.6, validation_margin: false, ..ANCHOR_FREE_DEFAULTS };

const IS_DEPTHWISE: Choice<bool> =
    Choice { words: &[("plain", false), ("depthwise", true)], default: false, fallback: None };

/// The width of the box branches, given the channels of the finest level.
pub fn default_box_filters(finest: usize, box_outputs: usize) -> usize {
    box_outputs.max(16).max(finest / 4)
}

pub fn default_class_filters(finest: usize, classes: usize) -> usize {
    classes.min(100).max(finest)
}

/// The convolutions of an anchor-free head: on each level, a branch for boxes and one for classes.
struct Branches {
    box_filters: usize,
    box_outputs: usize,
    class_filters: usize,
    classes: usize,
    is_depthwise: bool,
}

impl Branches {
    fn parse(context: &Context<'_>, objective: &dyn Objective, finest: NodeId) -> Result<Self> {
        let (section, channels) = (context.section, context.builder.shape(finest).channels);
        let classes = objective.classes();
        let box_outputs = objective.channels()[0] - classes;
        let for_boxes = default_box_filters(channels, box_outputs);
        let for_classes = default_class_filters(channels, classes);
        Ok(Self {
            box_filters: blocks::channels(section, "box_filters", for_boxes)?,
            box_outputs,
            class_filters: blocks::channels(section, "class_filters", for_classes)?,
            classes,
            is_depthwise: section.word("class_branch", &IS_DEPTHWISE)?,
        })
    }

    fn box_branch(&self, mut scope: Scope<'_>, x: NodeId) -> Result<NodeId> {
        let x = scope.at(0).conv(x, self.box_filters, 3)?;
        let x = scope.at(1).conv(x, self.box_filters, 3)?;
        scope.at(2).predictor(x, self.box_outputs, |biases| *biases = Start::constant(2.0))
    }

    fn class_stage(&self, mut scope: Scope<'_>, x: NodeId) -> Result<NodeId> {
        if !self.is_depthwise {
            return scope.conv(x, self.class_filters, 3);
        }
        let x = scope.at(0).depthwise(x, 3)?;
        scope.at(1).conv(x, self.class_filters, 1)
    }

    fn class_branch(&self, mut scope: Scope<'_>, x: NodeId) -> Result<NodeId> {
        let first_tensor = scope.builder.parameters.tensors.len();
        let bias = (5.0 / self.classes as f32 / nominal_cells(scope.builder, x)).ln();
        let x = self.class_stage(scope.at(0), x)?;
        let x = self.class_stage(scope.at(1), x)?;
        let x = scope.at(2).predictor(x, self.classes, |biases| *biases = Start::constant(bias))?;
        for tensor in &mut scope.builder.parameters.tensors[first_tensor..] {
            tensor.is_class_branch = true;
        }
        Ok(x)
    }

    /// Adds the branches of every level, with `prefix` before their names, and their head.
    fn add(
        &self,
        scope: &mut Scope<'_>,
        prefix: &str,
        inputs: &[NodeId],
        objective: &Arc<dyn Objective>,
    ) -> Result<NodeId> {
        // Each copy of the branches starts with the same weights.
        scope.builder.next_stream = 0;
        let mut levels = Vec::new();
        for (level, &x) in inputs.iter().enumerate() {
            let boxes = self.box_branch(scope.at(format!("{prefix}cv2.{level}")), x)?;
            let classes = self.class_branch(scope.at(format!("{prefix}cv3.{level}")), x)?;
            levels.push(scope.concat(&[boxes, classes])?);
        }
        scope.builder.add(NodeKind::Head(objective.clone()), &levels)
    }
}

/// The anchor-free head. With `one_to_one=1` there are two, of which both learn and one detects.
pub fn add(context: &mut Context<'_>) -> Result<NodeId> {
    let (section, inputs, classes) = (context.section, levels(context)?, head::classes(context)?);
    let (has_two, uses_nms) = (section.flag("one_to_one", false)?, section.flag("nms", true)?);
    if !uses_nms && !has_two {
        let error = section.error("nms", "nms=0 needs a head that learnt to find each object once");
        return Err(error.remedy("delete it, or train with one_to_one=1"));
    }
    let mut parse =
        |branch| task_aligned::parse(&mut head::section(context, classes), inputs.len(), branch);
    let first = parse(if has_two { Branch::OneToMany } else { Branch::Only })?;
    let second = has_two.then(|| parse(Branch::OneToOne)).transpose()?;
    let branches = Branches::parse(context, &*first, inputs[0])?;
    let defaults = SelectionOptions { needs_nms: uses_nms, ..ANCHOR_FREE_DEFAULTS };

    let mut scope = blocks::scope(context)?;
    let start = scope.builder.nodes.len();
    let first_head = branches.add(&mut scope, "", &inputs, &first)?;
    let Some(second) = second else {
        return describe(context, first, defaults).map(|()| first_head);
    };
    let features = inputs.iter().map(|&x| scope.builder.add(NodeKind::StopGradient, &[x]));
    let features = features.collect::<Result<Vec<_>>>()?;
    let second_head = branches.add(&mut scope, "one2one_", &features, &second)?;
    let (node, objective, unused) = match uses_nms {
        true => (first_head, first, first_head + 1..=second_head),
        false => (second_head, second, start..=first_head),
    };
    scope.builder.nodes[unused].iter_mut().for_each(|node| node.is_training_only = true);
    describe(context, objective, defaults).map(|()| node)
}

/// YOLOv5's head: one convolution on each level predicts for all of its anchors.
pub fn add_with_anchors(context: &mut Context<'_>) -> Result<NodeId> {
    let (inputs, classes) = (levels(context)?, head::classes(context)?);
    let objective = yolov5::parse(&mut head::section(context, classes), inputs.len())?;
    let (mut scope, mut levels) = (Scope::new(context.builder), Vec::new());
    for (level, (&x, filters)) in inputs.iter().zip(objective.channels()).enumerate() {
        let mut means = vec![0.0; OBJECTNESS];
        means.push((8.0 / nominal_cells(scope.builder, x)).ln());
        means.extend(vec![(0.6 / (classes as f64 - 0.99999)).ln() as f32; classes]);
        levels.push(scope.at("m").at(level).predictor(x, filters, |biases| biases.means = means)?);
    }
    let node = context.builder.add(NodeKind::Head(objective.clone()), &levels)?;
    describe(context, objective, ANCHORED_DEFAULTS).map(|()| node)
}

/// Makes the layer a head that detects with `objective`, and reads the keys that choose its boxes.
fn describe(
    context: &mut Context<'_>,
    objective: Arc<dyn Objective>,
    defaults: SelectionOptions,
) -> Result<()> {
    let (section, counts) = (context.section, 1..=limits::DETECTIONS);
    let selection = SelectionOptions {
        nms_threshold: section.float_within("nms_threshold", defaults.nms_threshold, 0.0..=1.0)?,
        max_detections: section.count("max_detections", defaults.max_detections, counts)?,
        validation_margin: context.model.net.letter_box_stride.is_some()
            && section.flag("validation_margin", defaults.validation_margin)?,
        ..defaults
    };
    head::describe(context, objective, Some(selection))
}

/// Reads `from`, and returns the feature map of each level.
fn levels(context: &mut Context<'_>) -> Result<Vec<NodeId>> {
    context.sources = context.required_references("from")?;
    let (section, inputs) = (context.section, context.inputs()?);
    if inputs.len() > MAX_LEVELS {
        let error = section.error("from", format!("from names {} layers", inputs.len()));
        return Err(error.remedy(format!("name at most {MAX_LEVELS}")));
    }
    let sizes: Vec<_> = inputs.iter().map(|&x| context.builder.shape(x).size()).collect();
    if !sizes.is_sorted_by(|finer, coarser| finer.area() >= coarser.area()) {
        let error = section.error("from", "from names a coarser feature map before a finer one");
        return Err(error.remedy("list the layers from the largest map to the smallest"));
    }
    Ok(inputs)
}

/// The cells that the feature map `x` would have at an input of `NOMINAL_SIDE`.
fn nominal_cells(builder: &Builder, x: NodeId) -> f32 {
    let stride = builder.shape(Builder::IMAGE).width as f32 / builder.shape(x).width as f32;
    (NOMINAL_SIDE / stride).powi(2)
}
