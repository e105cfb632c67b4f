//! Parses the keys of `[detect]` that belong to its objective.

use super::{Branch, MAX_TOP_K, TaskAligned};
use crate::error::Result;
use crate::format::training_keys::{TrainingKeys, TrainingProblems};
use crate::objective::{HeadSection, Objective, loss};
use std::sync::Arc;

const MAX_BINS: usize = 256;
const TWO_HEAD_KEYS: [&str; 3] =
    ["one_to_one_top_k", "one_to_many_weight", "final_one_to_many_weight"];

/// Parses one head of a section that reads `levels` feature maps.
pub fn parse(
    context: &mut HeadSection<'_>,
    levels: usize,
    branch: Branch,
) -> Result<Arc<dyn Objective>> {
    let (section, classes) = (context.section, context.classes);
    let bins = section.count("bins", 16, 1..=MAX_BINS)?;
    // Both of a section's heads read every key, and the first reports the errors.
    let mut repeated = TrainingProblems::default();
    let mut training = match branch {
        Branch::OneToOne => TrainingKeys { section, problems: &mut repeated },
        Branch::Only | Branch::OneToMany => context.training(),
    };
    let top_k = training.count("top_k", 10, 1..=MAX_TOP_K);
    let one_to_one_top_k = training.count("one_to_one_top_k", 7, 1..=MAX_TOP_K);
    let one_to_many = [("one_to_many_weight", 0.8), ("final_one_to_many_weight", 0.1)]
        .map(|(key, default)| training.float_within(key, default, 0.0..=1.0));
    let (top_k, weights) = match branch {
        Branch::Only => (top_k, [1.0; 2]),
        Branch::OneToMany => (top_k, one_to_many),
        Branch::OneToOne => (one_to_one_top_k, one_to_many.map(|weight| 1.0 - weight)),
    };
    for key in TWO_HEAD_KEYS.into_iter().filter(|key| branch == Branch::Only && section.has(key)) {
        let error = section.error(key, format!("{key} has no effect on a layer with one head"));
        training.fail(error.remedy("remove the line, or set one_to_one=1"));
    }
    Ok(Arc::new(TaskAligned {
        classes,
        levels,
        bins,
        branch,
        top_k,
        score_power: training.float_within("score_power", 0.5, 0.0..=10.0),
        overlap_power: training.float_within("overlap_power", 6.0, 0.1..=10.0),
        gains: [("box_gain", 7.5), ("class_gain", 0.5), ("distance_gain", 1.5)]
            .map(|(key, default)| training.float_within(key, default, loss::GAINS)),
        weights,
    }))
}
