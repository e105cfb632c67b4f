//! The results of one evaluation. A "truth" is a labelled box.

use super::curve::{CurveCursor, RecallPoints};

/// The number of recalls at which a class's curve is kept: 0, 0.01, ..., 1.
pub const CURVE_POINTS: usize = 101;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ScoringSettings {
    pub classes: usize,
    /// A detection matches a truth if their IoU is above this.
    pub iou_threshold: f32,
    /// The threshold for the counts of true and false positives. Average precision ignores it.
    pub score_threshold: f32,
    /// The number of recalls over which precision is averaged; 0 takes the area under the curve.
    pub points: usize,
}

/// Sums over the images, for one class or for all.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub truths: u64,
    /// The number of detections at any score.
    pub detections: u64,
    /// The number of detections that are the best match of a truth.
    pub hits: u64,
    /// True and false positives are counted above the score threshold: see `Scorer::add`.
    pub true_positives: u64,
    pub false_positives: u64,
    pub iou_sum: f64,
}

impl Counts {
    pub const fn false_negatives(&self) -> u64 {
        self.truths - self.true_positives
    }

    /// NaN without detections. Likewise `recall` is NaN without truths, and `f1` without matches.
    pub fn precision(&self) -> f32 {
        self.true_positives as f32 / (self.true_positives + self.false_positives) as f32
    }

    pub fn recall(&self) -> f32 {
        self.true_positives as f32 / self.truths as f32
    }

    pub fn f1(&self) -> f32 {
        2.0 * self.precision() * self.recall() / (self.precision() + self.recall())
    }

    /// The mean IoU over true and false positives. A false positive counts as 0.
    pub fn average_iou(&self) -> f64 {
        self.iou_sum / (self.true_positives + self.false_positives).max(1) as f64
    }
}

/// Precision, recall and F1 if only detections that score at least `score` are kept.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct OperatingPoint {
    pub score: f32,
    pub precision: f64,
    pub recall: f64,
    pub f1: f64,
}

impl OperatingPoint {
    /// The highest `-thresh` of three decimals that keeps the detections scoring at least `score`.
    pub fn threshold(&self) -> f32 {
        ((self.score * 1000.0).ceil() - 1.0) / 1000.0
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClassSummary {
    pub counts: Counts,
    pub average_precision: f64,
    /// For each recall, the best precision at that recall or a higher one.
    pub curve: [f32; CURVE_POINTS],
    /// The point of highest F1, or `None` if no detection matched a truth.
    pub best: Option<OperatingPoint>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Summary {
    pub settings: ScoringSettings,
    pub classes: Vec<ClassSummary>,
    /// See [`CocoScorer::map50_95`](super::coco::CocoScorer::map50_95). `None` unless asked for.
    pub map50_95: Option<f64>,
}

impl Summary {
    pub fn totals(&self) -> Counts {
        let mut sum = Counts::default();
        for ClassSummary { counts, .. } in &self.classes {
            sum.truths += counts.truths;
            sum.detections += counts.detections;
            sum.hits += counts.hits;
            sum.true_positives += counts.true_positives;
            sum.false_positives += counts.false_positives;
            sum.iou_sum += counts.iou_sum;
        }
        sum
    }

    /// The mean over all classes. A class without truths counts as 0.
    pub fn mean_average_precision(&self) -> f64 {
        self.sum_of_precisions() / self.classes.len().max(1) as f64
    }

    /// The number of classes that have at least one truth.
    pub fn present_classes(&self) -> usize {
        self.classes.iter().filter(|class| class.counts.truths > 0).count()
    }

    pub fn mean_over_present_classes(&self) -> f64 {
        self.sum_of_precisions() / self.present_classes().max(1) as f64
    }

    fn sum_of_precisions(&self) -> f64 {
        self.classes.iter().fold(0.0, |sum, class| sum + class.average_precision)
    }
}

/// Builds a class's summary from its detections, which come from worst to best.
pub(super) struct ClassAccumulator {
    cursor: CurveCursor,
    points: usize,
    ap_points: RecallPoints,
    precision_sum: f64,
    curve_points: RecallPoints,
    last_score: f32,
    summary: ClassSummary,
}

impl ClassAccumulator {
    pub fn new(counts: Counts, points: usize) -> Self {
        let curve = [0.0; CURVE_POINTS];
        let mut accumulator = Self {
            cursor: CurveCursor::new(counts.truths, counts.hits, counts.detections),
            points,
            ap_points: RecallPoints::new(points),
            precision_sum: 0.0,
            curve_points: RecallPoints::new(CURVE_POINTS),
            last_score: 0.0,
            summary: ClassSummary { counts, average_precision: 0.0, curve, best: None },
        };
        accumulator.read_points();
        accumulator
    }

    pub fn step(&mut self, score: f32, hit: bool) {
        // A threshold cannot separate equal scores, so only the first of them is a candidate.
        if std::mem::replace(&mut self.last_score, score) != score {
            let (precision, recall, f1) =
                (self.cursor.precision(), self.cursor.recall(), self.cursor.f1());
            if f1 > 0.0 && self.summary.best.is_none_or(|best| f1 >= best.f1) {
                self.summary.best = Some(OperatingPoint { score, precision, recall, f1 });
            }
        }
        self.cursor.step(hit);
        self.read_points();
    }

    fn read_points(&mut self) {
        self.ap_points.sample(&self.cursor, |_, precision| self.precision_sum += precision);
        let curve = &mut self.summary.curve;
        self.curve_points.sample(&self.cursor, |point, precision| curve[point] = precision as f32);
    }

    pub fn finish(self) -> ClassSummary {
        let average_precision = match self.points {
            0 => self.cursor.area,
            points => self.precision_sum / points as f64,
        };
        ClassSummary { average_precision, ..self.summary }
    }
}
