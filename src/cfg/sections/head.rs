//! Parses the keys common to all detection heads. The head's `Objective` parses the other keys.

use super::{Context, head_input};
use crate::error::Result;
use crate::format::keys::Choice;
use crate::format::limits;
use crate::model::{
    DetectorOptions, HeadLayer, LayerKind, NmsKind, NodeId, NodeKind, SelectionOptions,
};
use crate::objective::{HeadSection, Kind, Objective};
use std::sync::Arc;

const NMS_KINDS: Choice<NmsKind> = Choice {
    words: &[
        ("default", NmsKind::Default),
        ("greedynms", NmsKind::Greedy),
        ("diounms", NmsKind::Diou),
        ("cornersnms", NmsKind::Corners),
    ],
    default: NmsKind::Default,
    fallback: None,
};

/// Adds one of Darknet's heads, which read the predictions of the layer before them.
pub fn add(context: &mut Context<'_>, kind: &Kind) -> Result<NodeId> {
    let classes = classes(context)?;
    let objective = (kind.parse)(&mut section(context, classes))?;
    let errors = head_input::errors(context, &*objective);
    context.errors.extend(errors);
    // In Darknet's heads, `nms_threshold` is a key for OpenCV, and has no effect.
    describe(context, objective.clone(), None)?;
    context.builder.add(NodeKind::Head(objective), &context.inputs()?)
}

pub fn section<'a>(context: &'a mut Context<'_>, classes: usize) -> HeadSection<'a> {
    HeadSection {
        section: context.section,
        cfg: &context.model.path,
        classes,
        errors: context.errors,
        warnings: &mut context.model.warnings,
        problems: &mut context.model.training,
    }
}

/// Makes the layer a head that detects with `objective`, and reads the detector's options.
pub fn describe(
    context: &mut Context<'_>,
    objective: Arc<dyn Objective>,
    selection: Option<SelectionOptions>,
) -> Result<()> {
    let (section, classes) = (context.section, objective.classes());
    // Darknet reads no nms_kind in [region].
    let nms = if section.name == "region" {
        NmsKind::Default
    } else {
        section.word("nms_kind", &NMS_KINDS)?
    };
    let augment = context.model.net.augment;
    let mut training = context.training();
    crate::cfg::augment::check_head(&mut training, &augment);
    let options = DetectorOptions {
        classes,
        jitter: training.float_within("jitter", 0.2, 0.0..=1.0),
        resize: training.float_within("resize", 1.0, 0.01..=100.0),
        random: match training.float("random", 0.0) {
            0.0 => 0.0,
            _ => training.float_within("random", 0.0, 0.1..=10.0),
        },
        max_boxes: training
            .ok_or_record(section.get::<i64>("max"))
            .flatten()
            .and_then(|_| training.ok_or_record(section.count("max", 0, 1..=i32::MAX as usize))),
        nms,
        beta_nms: section.float("beta_nms", 0.6)?,
        selection,
    };
    context.kind = LayerKind::Head(HeadLayer { objective, options });
    Ok(())
}

pub fn classes(context: &mut Context<'_>) -> Result<usize> {
    let classes = context.section.count("classes", 20, 1..=limits::CLASSES)?;
    if let Some((layer, first)) = context.model.heads().next()
        && first.classes() != classes
    {
        let (line, other) = (context.model.layers[layer].line, first.classes());
        let cause = format!("classes={classes} here, but the head at line {line} has {other}");
        let error = context.section.error("classes", cause);
        context.errors.push(error.remedy("set the same classes in every head"));
    }
    Ok(classes)
}
