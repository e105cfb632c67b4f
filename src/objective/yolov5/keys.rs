//! Parses the keys of `[detect_anchors]` that belong to its objective.

use super::{MAX_SLOTS, Yolov5};
use crate::error::Result;
use crate::format::cfg::Section;
use crate::objective::{HeadSection, Objective, loss};
use std::sync::Arc;

/// Parses the head of a section that reads `levels` feature maps.
pub fn parse(context: &mut HeadSection<'_>, levels: usize) -> Result<Arc<dyn Objective>> {
    let (section, classes) = (context.section, context.classes);
    let sizes = anchor_sizes(section, levels)?;
    let mut training = context.training();
    let balance = training.ok_or_record(balance(section, levels)).flatten();
    Ok(Arc::new(Yolov5 {
        levels: Yolov5::split_anchors(&sizes, levels, classes),
        anchor_ratio: training.float_within("anchor_ratio", 4.0, 1.01..=1000.0),
        gains: [("box_gain", 0.05), ("class_gain", 0.5), ("objectness_gain", 1.0)]
            .map(|(key, default)| training.float_within(key, default, loss::GAINS)),
        balance: balance.unwrap_or_else(|| match levels {
            3 => vec![4.0, 1.0, 0.4],
            _ => (0..levels).map(|level| 4.0 * 0.25_f32.powi(level as i32)).collect(),
        }),
    }))
}

fn anchor_sizes(section: &Section, levels: usize) -> Result<Vec<[f32; 2]>> {
    let sides: Vec<f32> = section.list("anchors")?.unwrap_or_default();
    let (count, per_level) = (sides.len(), sides.len() / (2 * levels));
    if count != 2 * levels * per_level || !(1..=MAX_SLOTS).contains(&per_level) {
        let cause = format!("anchors has {count} numbers for {levels} layers");
        return Err(section.error("anchors", cause).remedy(format!(
            "list the same number of width,height pairs for each, from 1 to {MAX_SLOTS}"
        )));
    }
    if sides.iter().any(|&side| side <= 0.0) {
        let error = section.error("anchors", "an anchor has a side that is not above 0");
        return Err(error.remedy("give each width and height in pixels"));
    }
    Ok(sides.as_chunks().0.to_vec())
}

fn balance(section: &Section, levels: usize) -> Result<Option<Vec<f32>>> {
    let key = "objectness_balance";
    let Some(weights) = section.list::<f32>(key)? else { return Ok(None) };
    if weights.len() != levels || !weights.iter().all(|weight| loss::GAINS.contains(weight)) {
        let cause = format!("{key} needs {levels} numbers from 0 to {}", loss::GAINS.end());
        return Err(section.error(key, cause).remedy("give one for each layer in `from`"));
    }
    Ok(Some(weights))
}
