//! Non-maximum suppression, which leaves the boxes in the order that Darknet's does.
//!
//! Darknet sorts one array again for each class, stably. Its JSON, its result files and its counts
//! of true and false positives all follow the order that comes out.

use super::Detections;
use crate::geometry::Rect;
use crate::model::NmsKind;
use crate::session::Found;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Suppression {
    /// A box's score for a class is zeroed if it overlaps a higher-scoring box by more than this.
    pub threshold: f32,
    /// `Some(p)` selects DIoU: the overlap is the IoU minus the centres' relative distance to the
    /// power `p`.
    pub distance_power: Option<f32>,
}

impl Suppression {
    pub const fn plain(threshold: f32) -> Self {
        Self { threshold, distance_power: None }
    }

    /// Builds the rule from the cfg's `nms_kind` and `beta_nms`.
    pub const fn of_kind(kind: NmsKind, beta: f32, threshold: f32) -> Self {
        let distance_power = match kind {
            NmsKind::Default | NmsKind::Corners => None,
            // Darknet's `greedynms` is DIoU with a fixed power, and ignores `beta_nms`.
            NmsKind::Greedy => Some(0.6),
            NmsKind::Diou => Some(beta),
        };
        Self { threshold, distance_power }
    }

    /// Whether `better` suppresses `rect`, given that their IoU is above the threshold.
    pub(super) fn confirms(self, better: Rect, rect: Rect) -> bool {
        self.distance_power.is_none_or(|power| better.diou(rect, power) > self.threshold)
    }
}

/// Who decides which scores are suppressed.
#[derive(Clone, Copy)]
pub(super) enum Judge<'a> {
    Rule(Suppression),
    /// A device has applied the rule already.
    Device(Found<'a>),
}

impl Detections {
    /// Class by class, zeroes the score of every box that a better one overlaps.
    pub fn suppress(&mut self, rule: Suppression) {
        self.suppress_by(Judge::Rule(rule));
    }

    pub(super) fn suppress_by(&mut self, judge: Judge<'_>) {
        let (non_empty, classes) = (self.move_empty_boxes_to_end(), self.classes);
        for class in 0..classes {
            let position = |index: u32| index as usize * classes + class;
            let score = |index| self.scores[position(index)];
            let with_score = sort_by_score(&mut self.order[..non_empty], &mut self.ranking, score);
            self.kept_boxes.clear();
            for &index in &self.order[..with_score] {
                let rect = self.candidates[index as usize].rect;
                let is_suppressed = match judge {
                    Judge::Device(found) => found.is_suppressed(index as usize, class),
                    Judge::Rule(rule) => {
                        let hides = |_, better, _| rule.confirms(better, rect);
                        let is_suppressed = self.kept_boxes.any(rect, rule.threshold, hides);
                        if !is_suppressed {
                            self.kept_boxes.insert(rect);
                        }
                        is_suppressed
                    }
                };
                if is_suppressed {
                    self.scores[position(index)] = 0.0;
                }
            }
        }
    }

    /// Whatever the classes, zeroes the objectness and the scores of every box whose IoU with one
    /// of higher objectness is above `threshold`.
    pub fn suppress_by_objectness(&mut self, threshold: f32) {
        let non_empty = self.move_empty_boxes_to_end();
        let objectness = |index: u32| self.candidates[index as usize].objectness;
        let with_score = sort_by_score(&mut self.order[..non_empty], &mut self.ranking, objectness);
        self.kept_boxes.clear();
        for &index in &self.order[..with_score] {
            let candidate = &mut self.candidates[index as usize];
            if self.kept_boxes.any(candidate.rect, threshold, |_, _, _| true) {
                candidate.objectness = 0.0;
                self.scores[index as usize * self.classes..][..self.classes].fill(0.0);
            } else {
                self.kept_boxes.insert(candidate.rect);
            }
        }
    }

    /// Moves the boxes with an objectness of 0 to the end. Returns the number of other boxes.
    fn move_empty_boxes_to_end(&mut self) -> usize {
        let (mut next, mut non_empty) = (0, self.order.len());
        while next < non_empty {
            if self.candidates[self.order[next] as usize].objectness == 0.0 {
                non_empty -= 1;
                self.order.swap(next, non_empty);
            } else {
                next += 1;
            }
        }
        non_empty
    }
}

/// A stable sort by descending score that allocates nothing, and takes linear time for boxes that
/// score 0. Returns the number of boxes that score above 0.
fn sort_by_score(order: &mut [u32], ranking: &mut Vec<u64>, score: impl Fn(u32) -> f32) -> usize {
    ranking.clear();
    let scores = order.iter().map(|&index| score(index)).enumerate();
    ranking.extend(scores.filter(|&(_, s)| s > 0.0).map(|(i, s)| rank_key(s, i as u32)));
    if ranking.is_empty() {
        return 0;
    }
    ranking.sort_unstable();
    const MOVED: u32 = u32::MAX;
    for key in ranking.iter_mut() {
        *key = u64::from(std::mem::replace(&mut order[*key as u32 as usize], MOVED));
    }
    let mut free = order.len();
    for position in (0..order.len()).rev() {
        if order[position] != MOVED {
            free -= 1;
            order[free] = order[position];
        }
    }
    order.iter_mut().zip(ranking.iter()).for_each(|(entry, &index)| *entry = index as u32);
    ranking.len()
}

/// A key that sorts by descending score, and then by `position`, which is in the low 32 bits.
pub(super) fn rank_key(score: f32, position: u32) -> u64 {
    u64::from(!score.to_bits()) << 32 | u64::from(position)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::detect::Candidate;
    use crate::rng::{Purpose, Rng};

    type BoxList = Vec<(usize, Rect, Vec<f32>)>;

    /// The rule as Darknet states it, in quadratic time.
    fn suppress_naively(boxes: &mut BoxList, rule: Suppression) {
        let overlap = |a: Rect, b| rule.distance_power.map_or(a.iou(b), |power| a.diou(b, power));
        for class in 0..boxes[0].2.len() {
            boxes.sort_by(|a, b| b.2[class].total_cmp(&a.2[class]));
            for i in 0..boxes.len() {
                for j in i + 1..boxes.len() {
                    if boxes[i].2[class] > 0.0 && overlap(boxes[i].1, boxes[j].1) > rule.threshold {
                        boxes[j].2[class] = 0.0;
                    }
                }
            }
        }
    }

    #[test]
    fn scores_and_order_are_those_of_the_plain_rule() {
        let mut rng = Rng::new(2, Purpose::TestData, &[]);
        let mut detections = Detections::new(3, 300);
        for (count, distance_power) in [(1, None), (20, None), (300, None), (300, Some(0.6))] {
            let mut boxes = BoxList::new();
            detections.clear();
            for index in 0..count {
                let (w, h) = (rng.uniform(0.05, 0.3), rng.uniform(0.05, 0.3));
                let rect = Rect::new(rng.unit(), rng.unit(), w, h);
                // Few distinct scores, so that ties abound.
                let scores: Vec<f32> = (0..3).map(|_| rng.below(5) as f32 / 4.0).collect();
                detections.push(Candidate { rect, objectness: 1.0, gaussian: None }, &scores);
                boxes.push((index, rect, scores));
            }
            let rule = Suppression { threshold: 0.45, distance_power };
            detections.suppress(rule);
            suppress_naively(&mut boxes, rule);
            let ours: BoxList =
                detections.iter().map(|d| (d.index, d.rect, d.scores.into())).collect();
            assert_eq!(ours, boxes);
        }
    }

    #[test]
    fn suppression_by_objectness_crosses_classes() {
        let mut detections = Detections::new(2, 4);
        let boxes = [(0.5, 0.0, [0.9, 0.0]), (0.5, 0.6, [0.5, 0.0]), (0.51, 0.8, [0.0, 0.4])];
        for (x, objectness, scores) in boxes.into_iter().chain([(0.1, 0.7, [0.3, 0.0])]) {
            let rect = Rect::new(x, 0.5, 0.2, 0.2);
            detections.push(Candidate { rect, objectness, gaussian: None }, &scores);
        }
        detections.suppress_by_objectness(0.4);
        let left: Vec<_> = detections.iter().map(|d| (d.index, d.objectness, d.best())).collect();
        let kept = [(2, 0.8, Some((1, 0.4))), (3, 0.7, Some((0, 0.3)))];
        assert_eq!(left, [kept[0], kept[1], (1, 0.0, None), (0, 0.0, Some((0, 0.9)))]);
    }
}
