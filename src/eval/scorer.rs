//! Darknet's mAP, in memory that does not depend on the number of detections.
//!
//! Each image is matched as it is added. Only a detection's sort key is kept, with a bit that says
//! whether it is a "hit": the best match of a labelled box (a "truth").

use super::GroundTruth;
use super::curve::Rank;
use super::external_sort::Sorter;
use super::summary::{ClassAccumulator, ClassSummary, Counts, ScoringSettings, Summary};
use crate::detect::{Detections, Neighbours, resident};
use crate::error::Result;
use crate::geometry::{Rect, Truth};
use std::path::Path;

/// The sort buffer holds 65,536 detections. Further ones go to a temporary file.
const BUFFER_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub struct Scorer {
    settings: ScoringSettings,
    counts: Vec<Counts>,
    ranks: Sorter<Rank>,
    /// The current image's truths, followed by its difficult boxes.
    boxes: Neighbours,
    /// For each truth, the best-scoring detection matched to it so far.
    best_detections: Vec<Option<Rank>>,
    /// For each class, the box that the current detection matches.
    matches: Vec<Match>,
}

#[derive(Clone, Copy, Debug, Default)]
enum Match {
    #[default]
    Nothing,
    Difficult,
    Truth {
        index: usize,
        iou: f32,
    },
}

impl Scorer {
    /// `most_truths` is the largest number of boxes in one image, difficult ones included.
    /// Detections that overflow the buffer go to a temporary file in `spill_folder`, at 16 bytes
    /// each.
    pub fn new(settings: ScoringSettings, most_truths: usize, spill_folder: &Path) -> Self {
        Self {
            settings,
            counts: vec![Counts::default(); settings.classes],
            ranks: Sorter::new(BUFFER_BYTES, spill_folder),
            boxes: Neighbours::new(most_truths),
            best_detections: resident(most_truths),
            matches: vec![Match::Nothing; settings.classes],
        }
    }

    /// The bytes that `new` and `finish` allocate.
    pub const fn bytes(classes: usize, most_truths: usize) -> usize {
        let sums = size_of::<Counts>() + size_of::<Match>();
        let per_class = sums + size_of::<ClassAccumulator>() + size_of::<ClassSummary>();
        let per_image = Neighbours::bytes(most_truths) + most_truths * size_of::<Option<Rank>>();
        BUFFER_BYTES + classes * per_class + per_image
    }

    /// Scores one image's detections, after non-maximum suppression. Images may come in any order.
    /// Every truth's class must be below `settings.classes`.
    ///
    /// A detection is matched to the truth of its class that it overlaps most. For average
    /// precision, the best-scoring match of a truth is its hit. The counts of true positives follow
    /// Darknet, where the first match in list order wins, even if it scores under the threshold.
    pub fn add(
        &mut self,
        image: usize,
        detections: &Detections,
        labels @ GroundTruth { truths, difficult, .. }: GroundTruth<'_>,
    ) -> Result<()> {
        self.boxes.clear();
        truths.iter().chain(difficult).for_each(|truth| self.boxes.insert(truth.rect));
        truths.iter().for_each(|truth| self.counts[truth.class as usize].truths += 1);
        self.best_detections.clear();
        self.best_detections.resize(truths.len(), None);
        for (position, detection) in detections.iter().enumerate() {
            if detection.classes().next().is_some() {
                self.find_matches(detection.rect, truths, difficult);
                for (class, score) in detection.classes() {
                    if matches!(self.matches[class], Match::Nothing)
                        && labels.crowd_overlap(detection.rect, class) > self.settings.iou_threshold
                    {
                        continue;
                    }
                    self.count(Rank::new(class, score, image, position))?;
                }
            }
        }
        for best in self.best_detections.iter().flatten() {
            self.counts[best.class()].hits += 1;
            self.ranks.push(best.as_hit())?;
        }
        Ok(())
    }

    fn find_matches(&mut self, rect: Rect, truths: &[Truth], difficult: &[Truth]) {
        self.matches.fill(Match::Nothing);
        self.boxes.any(rect, self.settings.iou_threshold, |index, _, iou| {
            let truth = truths.get(index);
            let class = truth.unwrap_or_else(|| &difficult[index - truths.len()]).class;
            let best = &mut self.matches[class as usize];
            match (*best, truth) {
                (Match::Truth { index: n, iou: i }, _) if i > iou || (i == iou && n < index) => {}
                (Match::Truth { .. }, None) => {}
                (_, None) => *best = Match::Difficult,
                (_, Some(_)) => *best = Match::Truth { index, iou },
            }
            false
        });
    }

    fn count(&mut self, rank: Rank) -> Result<()> {
        let (counts, found) = (&mut self.counts[rank.class()], self.matches[rank.class()]);
        if rank.score() > self.settings.score_threshold {
            match found {
                Match::Truth { index, iou } if self.best_detections[index].is_none() => {
                    counts.true_positives += 1;
                    counts.iou_sum += f64::from(iou);
                }
                _ => counts.false_positives += 1,
            }
        }
        let false_positive = match found {
            Match::Difficult => return Ok(()),
            Match::Nothing => Some(rank),
            Match::Truth { index, .. } => {
                let earlier = self.best_detections[index];
                self.best_detections[index] = earlier.max(Some(rank));
                earlier.min(Some(rank))
            }
        };
        counts.detections += 1;
        false_positive.map_or(Ok(()), |false_positive| self.ranks.push(false_positive))
    }

    /// Summarises all images that were added, and empties the scorer.
    pub fn finish(&mut self) -> Result<Summary> {
        let start = |counts: &mut Counts| {
            ClassAccumulator::new(std::mem::take(counts), self.settings.points)
        };
        let mut accumulators: Vec<ClassAccumulator> = self.counts.iter_mut().map(start).collect();
        self.ranks.drain(|rank| accumulators[rank.class()].step(rank.score(), rank.is_hit()))?;
        let classes = accumulators.into_iter().map(ClassAccumulator::finish).collect();
        Ok(Summary { settings: self.settings, classes, map50_95: None })
    }

    /// Discards all images that were added, as after an interrupted evaluation.
    pub fn clear(&mut self) {
        self.counts.fill(Counts::default());
        self.ranks.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::detect::Candidate;
    use crate::rng::{Purpose, Rng};

    const SETTINGS: ScoringSettings =
        ScoringSettings { classes: 2, iou_threshold: 0.5, score_threshold: 0.25, points: 0 };

    fn square(x: f32) -> Rect {
        Rect::new(x, 0.5, 0.1, 0.1)
    }

    fn truth(x: f32, class: u32) -> Truth {
        Truth { rect: square(x), class }
    }

    fn detections(boxes: &[(f32, [f32; 2])]) -> Detections {
        let mut detections = Detections::new(2, boxes.len());
        for (x, scores) in boxes {
            detections
                .push(Candidate { rect: square(*x), objectness: 1.0, gaussian: None }, scores);
        }
        detections
    }

    fn scorer() -> Scorer {
        Scorer::new(SETTINGS, 8, &std::env::temp_dir())
    }

    #[test]
    fn the_best_scoring_detection_hits_but_the_first_listed_is_counted() {
        let mut scorer = scorer();
        let found = detections(&[(0.2, [0.1, 0.0]), (0.2, [0.9, 0.0]), (0.8, [0.5, 0.0])]);
        scorer.add(0, &found, GroundTruth::new(&[truth(0.2, 0), truth(0.5, 0)], &[])).unwrap();
        let summary = scorer.finish().unwrap();
        let (class, counts) = (&summary.classes[0], summary.totals());
        assert_eq!((counts.detections, counts.hits, class.average_precision), (3, 1, 0.5));
        assert_eq!((counts.true_positives, counts.false_positives), (0, 2));
        assert_eq!(class.best.map(|best| (best.score, best.f1)), Some((0.9, 2.0 / 3.0)));
        assert_eq!(
            (summary.mean_average_precision(), summary.mean_over_present_classes()),
            (0.25, 0.5)
        );
    }

    #[test]
    fn a_detection_on_a_difficult_box_of_its_class_is_discarded() {
        let mut scorer = scorer();
        let found = detections(&[(0.8, [0.9, 0.9]), (0.2, [0.5, 0.5])]);
        let difficult = [truth(0.8, 0), truth(0.2, 0)];
        scorer
            .add(0, &found, GroundTruth::new(&[truth(0.2, 0), truth(0.2, 1)], &difficult))
            .unwrap();
        let summary = scorer.finish().unwrap();
        assert_eq!([0, 1].map(|class| summary.classes[class].average_precision), [1.0, 0.5]);
        assert_eq!((summary.totals().detections, summary.totals().false_positives), (3, 2));
    }

    #[test]
    fn nothing_detected_scores_zero() {
        let mut scorer = scorer();
        scorer.add(0, &detections(&[]), GroundTruth::new(&[truth(0.2, 0)], &[])).unwrap();
        assert_eq!(scorer.finish().unwrap().mean_average_precision(), 0.0);
    }

    #[test]
    fn spilling_to_disk_changes_nothing() {
        let mut rng = Rng::new(4, Purpose::TestData, &[]);
        let [mut whole, mut spilling] = [(); 2].map(|()| scorer());
        spilling.ranks = Sorter::new(50 * size_of::<Rank>(), &std::env::temp_dir());
        for image in 0..40 {
            let truths = [0, 0, 1].map(|class| truth(rng.unit(), class));
            let mut random_box = || (rng.unit(), [(); 2].map(|()| rng.below(6) as f32 / 5.0));
            let found = detections(&[(); 20].map(|()| random_box()));
            whole.add(image, &found, GroundTruth::new(&truths, &[])).unwrap();
            spilling.add(image, &found, GroundTruth::new(&truths, &[])).unwrap();
        }
        let expected = whole.finish().unwrap();
        assert!(expected.mean_average_precision() > 0.01);
        assert_eq!(spilling.finish().unwrap(), expected);
        assert_eq!(spilling.finish().unwrap().totals(), Counts::default());
    }
}
