//! Picks an image's detections as YOLOv5 and its successors do: (box, class) pairs are ranked by
//! score and suppressed class by class, until enough are kept.

use super::suppress::{Judge, rank_key};
use super::{Detections, Neighbours, Suppression, resident};
use crate::format::limits;

/// Only this many of the best pairs are considered, which bounds the time of suppression.
const MAX_PAIRS: usize = limits::DETECTIONS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Selection {
    /// Lets a box be detected as each of its classes, and not only as its best.
    pub every_class: bool,
    pub max_detections: usize,
}

/// The scratch memory of a selection.
#[derive(Debug)]
pub struct Selector {
    /// A `rank_key` for each pair, of its score and its position in `Detections::scores`.
    pairs: Vec<u64>,
    kept_boxes: Neighbours,
}

impl Selector {
    pub const BYTES: usize = 2 * MAX_PAIRS * size_of::<u64>() + Neighbours::bytes(MAX_PAIRS);

    pub fn new() -> Self {
        Self { pairs: resident(2 * MAX_PAIRS), kept_boxes: Neighbours::new(MAX_PAIRS) }
    }

    /// Leaves only the selected boxes in `detections`, best first, with only the selected scores.
    pub(super) fn select(
        &mut self,
        detections: &mut Detections,
        max_detections: usize,
        judge: Option<Judge<'_>>,
    ) {
        self.rank(&detections.scores);
        match judge {
            None => {}
            Some(Judge::Rule(rule)) => self.suppress(detections, rule, max_detections),
            Some(Judge::Device(found)) => self.pairs.retain(|&pair| {
                let (index, class) = box_and_class(pair, detections.classes);
                !found.is_suppressed(index, class)
            }),
        }
        let Detections { classes, scores, order, .. } = detections;
        scores.fill(0.0);
        order.clear();
        for &pair in self.pairs.iter().take(max_detections) {
            let (index, class) = box_and_class(pair, *classes);
            let row = &mut scores[index * *classes..][..*classes];
            if row.iter().all(|&score| score == 0.0) {
                order.push(index as u32);
            }
            row[class] = f32::from_bits(!(pair >> 32) as u32);
        }
    }

    /// Sorts the best pairs, in linear time however many there are.
    fn rank(&mut self, scores: &[f32]) {
        let (pairs, mut floor) = (&mut self.pairs, 0.0);
        pairs.clear();
        for (position, &score) in scores.iter().enumerate() {
            if score > floor {
                pairs.push(rank_key(score, position as u32));
                if pairs.len() == 2 * MAX_PAIRS {
                    floor = scores[*pairs.select_nth_unstable(MAX_PAIRS).1 as u32 as usize];
                    pairs.truncate(MAX_PAIRS);
                }
            }
        }
        pairs.sort_unstable();
        pairs.truncate(MAX_PAIRS);
    }

    /// Drops each pair that a better one of its class overlaps, and all after the first `most`.
    fn suppress(&mut self, detections: &Detections, rule: Suppression, most: usize) {
        let (pairs, classes, mut kept) = (&mut self.pairs, detections.classes, 0);
        self.kept_boxes.clear();
        for next in 0..pairs.len() {
            let (index, class) = box_and_class(pairs[next], classes);
            let rect = detections.candidates[index].rect;
            let is_suppressed = self.kept_boxes.any(rect, rule.threshold, |number, better, _| {
                box_and_class(pairs[number], classes).1 == class && rule.confirms(better, rect)
            });
            if !is_suppressed {
                self.kept_boxes.insert(rect);
                pairs[kept] = pairs[next];
                kept += 1;
            }
            if kept == most {
                break;
            }
        }
        pairs.truncate(kept);
    }
}

fn box_and_class(pair: u64, classes: usize) -> (usize, usize) {
    let position = pair as u32 as usize;
    (position / classes, position % classes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::detect::Candidate;
    use crate::geometry::Rect;
    use crate::rng::{Purpose, Rng};

    /// A box's index, a class and its score.
    type Pair = (usize, usize, f32);

    fn pairs(detections: &Detections) -> Vec<Pair> {
        let of_box = |found: crate::detect::Detection<'_>| {
            found.classes().map(|(class, score)| (found.index, class, score)).collect::<Vec<_>>()
        };
        let mut pairs: Vec<_> = detections.iter().flat_map(of_box).collect();
        pairs.sort_by(|a, b| b.2.total_cmp(&a.2).then((a.0, a.1).cmp(&(b.0, b.1))));
        pairs
    }

    #[test]
    fn the_selection_is_that_of_the_plain_rule() {
        let mut rng = Rng::new(6, Purpose::TestData, &[]);
        let mut selector = Selector::new();
        // The last case has more pairs than the scratch holds.
        let cases = [(0, 3, 9, Some(0.5)), (90, 3, 999, Some(0.3)), (90, 3, 20, None)];
        for (boxes, classes, most, overlap) in cases.into_iter().chain([(900, 99, 200, Some(0.1))])
        {
            let mut detections = Detections::new(classes, boxes);
            for _ in 0..boxes {
                let rect = Rect::new(rng.unit(), rng.unit(), rng.uniform(0.1, 0.4), 0.3);
                let scores: Vec<f32> = (0..classes).map(|_| rng.below(50) as f32 / 50.0).collect();
                detections.push(Candidate { rect, objectness: 1.0, gaussian: None }, &scores);
            }
            let rect = |pair: &Pair| detections.candidates[pair.0].rect;
            let mut expected: Vec<Pair> = Vec::new();
            for pair in pairs(&detections).into_iter().take(MAX_PAIRS) {
                let hides = |better: &Pair| {
                    better.1 == pair.1 && overlap.is_some_and(|t| rect(better).iou(rect(&pair)) > t)
                };
                if expected.len() < most && !expected.iter().any(hides) {
                    expected.push(pair);
                }
            }
            selector.select(
                &mut detections,
                most,
                overlap.map(Suppression::plain).map(Judge::Rule),
            );
            assert_eq!(pairs(&detections), expected);
            assert!(
                detections.iter().is_sorted_by(|a, b| a.best().unwrap().1 >= b.best().unwrap().1)
            );
            assert_eq!(selector.pairs.capacity(), 2 * MAX_PAIRS);
        }
    }
}
