//! Parses a cfg's `[net]` section.

use super::augment;
use crate::error::Result;
use crate::format::cfg::Section;
use crate::format::limits;
use crate::format::training_keys::{TrainingKeys, TrainingProblems};
use crate::model::Net;
use crate::ops::Shape;
use crate::recipe::{Length, Recipe};

/// Keys that training refuses, unless they have the value given here, which has no effect.
const UNSUPPORTED_IN_TRAINING: [(&str, f32); 11] = [
    ("track", 0.0),
    ("time_steps", 1.0),
    ("contrastive", 0.0),
    ("unsupervised", 0.0),
    ("adversarial_lr", 0.0),
    ("attention", 0.0),
    ("weights_reject_freq", 0.0),
    ("equidistant_point", 0.0),
    ("badlabels_rejection_percentage", 0.0),
    ("num_sigmas_reject_badlabels", 0.0),
    ("try_fix_nan", 0.0),
];

const IGNORED_KEYS: [&str; 16] = [
    "inputs",
    "angle",
    "aspect",
    "min_crop",
    "max_crop",
    "label_smooth_eps",
    "max_epochs",
    "loss_scale",
    "show_receptive_field",
    "use_cuda_graph",
    "optimized_memory",
    "workspace_size_limit_MB",
    "augment_speed",
    "seq_scales",
    "contrastive_jit_flip",
    "contrastive_color",
];

pub fn parse(section: &Section, problems: &mut TrainingProblems) -> Result<(Net, Recipe)> {
    section.accept(&IGNORED_KEYS);
    let side = |key| section.count(key, 0, 1..=limits::SIDE);
    let channels = section.count("channels", 0, 1..=limits::CHANNELS)?;
    let training = &mut TrainingKeys { section, problems };
    training.refuse(&UNSUPPORTED_IN_TRAINING);
    let (batch, subdivisions) = batch(training);
    let length = length(training);
    let recipe = Recipe::parse(training, length);
    let letter_box = section.flag("letter_box", false)?;
    let letter_box_stride = letter_box_stride(section)?;
    let net = Net {
        input: Shape::new(side("width")?, side("height")?, channels),
        batch,
        subdivisions,
        length,
        letter_box_stride,
        augment: augment::parse(training, letter_box),
        letter_box,
        letter_box_fill: match section.get::<i64>("letter_box_fill")? {
            Some(_) => Some(section.count("letter_box_fill", 0, 0..=255)? as u8),
            None => None,
        },
        resize_step: training.count(
            "resize_step",
            letter_box_stride.unwrap_or(32),
            1..=limits::SIDE,
        ),
        dynamic_minibatch: training.flag("dynamic_minibatch", false),
        max_chart_loss: training.float("max_chart_loss", 20.0),
    };
    if net.dynamic_minibatch && length.epochs().is_some() {
        let error = section.error("dynamic_minibatch", "dynamic_minibatch=1 needs max_batches");
        training.fail(error.remedy("delete the line, or replace `epochs` with `max_batches`"));
    }
    Ok((net, recipe))
}

fn letter_box_stride(section: &Section) -> Result<Option<usize>> {
    let key = "letter_box_stride";
    let stride = section.count(key, 0, 0..=limits::SIDE)?;
    if stride > 0 && !section.flag("letter_box", false)? {
        let error = section.error(key, "letter_box_stride has no effect without letter_box=1");
        return Err(error.remedy("set letter_box=1, or remove the line"));
    }
    Ok((stride > 0).then_some(stride))
}

/// Returns `(batch, subdivisions)`, with the batch rounded down to a multiple of subdivisions.
fn batch(training: &mut TrainingKeys) -> (usize, usize) {
    let section = training.section;
    let requested = training.ok_or_record(section.count("batch", 1, 1..=limits::BATCH));
    if requested == Some(1) {
        let error = section.error("batch", "batch=1 is for testing, and cannot train");
        training.fail(error.remedy(match section.has("epochs") {
            true => "for one image at once, set batch=64 and subdivisions=64 in [net]",
            false => "set batch=64 and subdivisions=16 in [net]",
        }));
    }
    let (requested, parts) =
        (requested.unwrap_or(1), training.count("subdivisions", 1, 1..=limits::BATCH));
    training.refuse(&[("sequential_subdivisions", parts as f32)]);
    let subdivisions = parts.min(requested);
    let batch = requested - requested % subdivisions;
    if requested > 1 && (batch, subdivisions) != (requested, parts) {
        let cause = format!(
            "subdivisions={parts} does not divide batch={requested}, so an iteration is {batch} \
             images in {subdivisions} parts"
        );
        training.warn(section.error("subdivisions", cause).remedy("use a divisor of batch"));
    }
    (batch, subdivisions)
}

fn length(training: &mut TrainingKeys) -> Length {
    let epochs = training.count("epochs", 1, 1..=limits::EPOCHS);
    if training.section.has("epochs") {
        training.section.ignore("max_batches");
        return Length::Epochs(epochs as u64);
    }
    let count = training.ok_or_record(training.section.iterations("max_batches", 0));
    if count == Some(0) {
        let error = training.section.error("max_batches", "max_batches is 0");
        training.fail(error.remedy("set it in [net], to 2000 for each class and at least 6000"));
    }
    Length::Iterations(count.unwrap_or(0))
}
