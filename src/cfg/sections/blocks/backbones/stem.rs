//! The `[stem]` section: normalises the image, and makes a backbone's first feature map.

use super::{convnext, mobilenet, resnet, scope, swin};
use crate::cfg::sections::Context;
use crate::cfg::sections::blocks::Scope;
use crate::error::{Error, Result};
use crate::format::cfg::Section;
use crate::format::keys::Choice;
use crate::format::limits;
use crate::model::{Builder, NodeId};
use crate::ops::Activation::Linear;
use std::ops::RangeInclusive;

/// ImageNet's statistics, for RGB from 0 to 1.
const MEANS: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATIONS: [f32; 3] = [0.229, 0.224, 0.225];

type Stem = fn(Scope<'_>, NodeId, usize) -> Result<NodeId>;

const STEMS: Choice<Option<(&str, Stem)>> = Choice {
    words: &[
        ("resnet", Some(("resnet", resnet::stem))),
        ("mobilenet", Some(("mobilenet", mobilenet::stem))),
        ("convnext", Some(("convnext", convnext::stem))),
        ("swin", Some(("swin", swin::stem))),
    ],
    default: None,
    fallback: None,
};

pub fn add(context: &mut Context<'_>) -> Result<NodeId> {
    let (section, channels) = (context.section, context.input().channels);
    if context.index() > 0 {
        return Err(Error::new("[stem] reads the image").remedy("make it the first layer"));
    }
    let (name, stem) = section.word("backbone", &STEMS)?.ok_or_else(|| {
        Error::new("[stem] has no backbone=")
            .remedy("set it to resnet, mobilenet, convnext or swin")
    })?;
    let filters = section.count("filters", 0, 1..=limits::CHANNELS)?;
    let means = statistic(section, "mean", MEANS, channels, -1000.0..=1000.0)?;
    let deviations = statistic(section, "std", DEVIATIONS, channels, 0.001..=1000.0)?;
    let mut scope = scope(context, (1, name), Linear)?;
    let image = scope.at("input").standardize(Builder::IMAGE, &means, &deviations)?;
    stem(scope, image, filters)
}

/// Reads one value, or one for each channel. Unless the image is RGB, three give their mean.
fn statistic(
    section: &Section,
    key: &str,
    of_rgb: [f32; 3],
    channels: usize,
    range: RangeInclusive<f32>,
) -> Result<Vec<f32>> {
    let mut values = section.list(key)?.unwrap_or(of_rgb.to_vec());
    if values.len() == 3 && channels != 3 {
        values = vec![values.iter().sum::<f32>() / 3.0];
    }
    let (count, (least, most)) = (values.len(), range.clone().into_inner());
    let cause = if count != 1 && count != channels {
        format!("{key} has {count} values, for channels={channels}")
    } else if !values.iter().all(|value| range.contains(value)) {
        format!("{key} is out of range")
    } else {
        return Ok(values);
    };
    let remedy = format!("give one number from {least} to {most}, or one for each channel");
    Err(section.error(key, cause).remedy(remedy))
}
