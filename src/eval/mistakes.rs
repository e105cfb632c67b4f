//! Analyses a model's mistakes at the score threshold: the confusion matrix and the worst images.

use super::GroundTruth;
use super::ScoringSettings;
use crate::detect::{Detections, Neighbours};
use crate::geometry::{Rect, Truth};
use std::cmp::Reverse;
use std::collections::BTreeMap;

const WORST_IMAGES: usize = 12;
/// The most detections of one image that are kept for drawing. The best-scoring ones stay.
const MAX_DRAWN_BOXES: usize = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MatchResult {
    Found,
    FalseAlarm,
    Missed,
}

/// A detection, or a labelled box (a "truth") that was missed and so has no score.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MatchedBox {
    pub rect: Rect,
    pub class: usize,
    pub score: Option<f32>,
    pub result: MatchResult,
}

#[derive(Clone, Debug, PartialEq)]
pub struct BadImage {
    pub image: usize,
    pub found: usize,
    pub false_alarms: usize,
    pub misses: usize,
    pub boxes: Vec<MatchedBox>,
}

#[derive(Debug)]
pub struct Mistakes {
    settings: ScoringSettings,
    /// Counts by (true class, predicted class). `None` is the background.
    pub confusions: BTreeMap<(Option<usize>, Option<usize>), u64>,
    /// The images with the most mistakes, worst first.
    pub worst: Vec<BadImage>,
}

impl Mistakes {
    pub const fn new(settings: ScoringSettings) -> Self {
        Self { settings, confusions: BTreeMap::new(), worst: Vec::new() }
    }

    /// Matches detections to truths by descending score: first within their own class, and then, as
    /// confusions, to the truths that are left. A confusion is drawn as a false alarm and a miss.
    pub fn add(
        &mut self,
        image: usize,
        detections: &Detections,
        labels @ GroundTruth { truths, difficult, .. }: GroundTruth<'_>,
    ) {
        let mut boxes = self.boxes_above_threshold(detections);
        let mut unmatched = UnmatchedTruths::new(truths, self.settings.iou_threshold);
        let on_difficult = |entry: &MatchedBox, threshold| {
            let covers =
                |t: &Truth| t.class as usize == entry.class && t.rect.iou(entry.rect) > threshold;
            difficult.iter().any(covers)
                || labels.crowd_overlap(entry.rect, entry.class) > threshold
        };
        boxes.retain_mut(|entry| {
            if unmatched.take(entry.rect, Some(entry.class)).is_some() {
                entry.result = MatchResult::Found;
            }
            entry.result == MatchResult::Found || !on_difficult(entry, self.settings.iou_threshold)
        });
        let missed: Vec<MatchedBox> = unmatched.remaining().map(MatchedBox::missed).collect();
        for entry in &boxes {
            let hit_class = (entry.result == MatchResult::Found).then_some(entry.class);
            self.count(hit_class.or_else(|| unmatched.take(entry.rect, None)), Some(entry.class));
        }
        unmatched.remaining().for_each(|truth| self.count(Some(truth.class as usize), None));

        let (found, misses) = (truths.len() - missed.len(), missed.len());
        let false_alarms = boxes.len() - found;
        boxes.truncate(MAX_DRAWN_BOXES);
        boxes.extend(missed);
        boxes.shrink_to_fit();
        self.keep_if_bad(BadImage { image, found, false_alarms, misses, boxes });
    }

    fn boxes_above_threshold(&self, detections: &Detections) -> Vec<MatchedBox> {
        let mut boxes = Vec::new();
        for detection in detections.iter() {
            for (class, score) in
                detection.classes().filter(|c| c.1 > self.settings.score_threshold)
            {
                let (rect, result) = (detection.rect, MatchResult::FalseAlarm);
                boxes.push(MatchedBox { rect, class, score: Some(score), result });
            }
        }
        boxes.sort_by_key(|entry| Reverse(entry.score.map(f32::to_bits)));
        boxes
    }

    fn count(&mut self, truth: Option<usize>, predicted: Option<usize>) {
        *self.confusions.entry((truth, predicted)).or_default() += 1;
    }

    fn keep_if_bad(&mut self, image: BadImage) {
        if image.false_alarms + image.misses > 0 {
            self.worst.push(image);
            self.worst.sort_by_key(|bad| (Reverse(bad.false_alarms + bad.misses), bad.image));
            self.worst.truncate(WORST_IMAGES);
        }
    }
}

impl MatchedBox {
    const fn missed(truth: &Truth) -> Self {
        Self {
            rect: truth.rect,
            class: truth.class as usize,
            score: None,
            result: MatchResult::Missed,
        }
    }
}

struct UnmatchedTruths<'a> {
    truths: &'a [Truth],
    index: Neighbours,
    matched: Vec<bool>,
    threshold: f32,
}

impl<'a> UnmatchedTruths<'a> {
    fn new(truths: &'a [Truth], threshold: f32) -> Self {
        let mut index = Neighbours::new(truths.len());
        truths.iter().for_each(|truth| index.insert(truth.rect));
        Self { truths, index, matched: vec![false; truths.len()], threshold }
    }

    /// Matches `rect` to the unmatched truth that it overlaps most, of `class` if one is given.
    /// Returns that truth's class.
    fn take(&mut self, rect: Rect, class: Option<usize>) -> Option<usize> {
        let mut best = None;
        self.index.any(rect, self.threshold, |i, _, iou| {
            let eligible = class.is_none_or(|class| self.truths[i].class as usize == class);
            if eligible && !self.matched[i] {
                best = best.max(Some((iou.to_bits(), i)));
            }
            false
        });
        let (_, i) = best?;
        self.matched[i] = true;
        Some(self.truths[i].class as usize)
    }

    fn remaining(&self) -> impl Iterator<Item = &'a Truth> {
        self.truths.iter().zip(&self.matched).filter(|(_, done)| !**done).map(|(t, _)| t)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::detect::Candidate;

    #[test]
    fn every_truth_and_detection_lands_in_one_cell() {
        let square = |x| Rect::new(x, 0.5, 0.1, 0.1);
        let truths = [0.1, 0.3, 0.5].map(|x| Truth { rect: square(x), class: 0 });
        let mut detections = Detections::new(2, 4);
        for (x, scores) in
            [(0.1, [0.6, 0.9]), (0.3, [0.0, 0.8]), (0.5, [0.1, 0.0]), (0.9, [0.7, 0.0])]
        {
            detections.push(Candidate { rect: square(x), ..Candidate::default() }, &scores);
        }
        let settings =
            ScoringSettings { classes: 2, iou_threshold: 0.5, score_threshold: 0.25, points: 0 };
        let mut mistakes = Mistakes::new(settings);
        mistakes.add(0, &Detections::new(2, 0), GroundTruth::default());
        mistakes.add(
            1,
            &detections,
            GroundTruth::new(&truths, &[Truth { rect: square(0.9), class: 0 }]),
        );
        let cells = [(None, Some(1)), (Some(0), None), (Some(0), Some(0)), (Some(0), Some(1))];
        assert_eq!(mistakes.confusions, cells.map(|cell| (cell, 1)).into());
        let worst: Vec<_> =
            mistakes.worst.iter().map(|w| (w.image, w.found, w.false_alarms, w.misses)).collect();
        assert_eq!(worst, [(1, 1, 2, 2)]);
    }
}
