//! COCO's twelve AP and AR metrics, computed as in pycocotools. A "truth" is a labelled box.

use super::GroundTruth;
use super::curve::{CurveCursor, Rank, RecallPoints, ratio};
use super::external_sort::Sorter;
use crate::detect::{Detections, Neighbours, resident};
use crate::error::Result;
use crate::geometry::{Rect, Size, Truth};
use bytemuck::{Pod, Zeroable};
use std::mem::take;
use std::ops::{Range, RangeInclusive};
use std::path::Path;

const BUFFER_BYTES: usize = 2 << 20;
const RECALL_POINTS: usize = 101;
/// The number of IoU thresholds: 0.50, 0.55, ..., 0.95.
const IOU_STEPS: usize = 10;
/// A "case" is one IoU threshold in one range of areas, numbered `area * IOU_STEPS + iou`.
const CASES: usize = Area::ALL.len() * IOU_STEPS;
/// COCO's `maxDets`: the limits on the detections of one class in one image.
const MAX_DETECTIONS: [usize; 3] = [1, 10, 100];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area {
    All,
    Small,
    Medium,
    Large,
}

impl Area {
    const ALL: [Self; 4] = [Self::All, Self::Small, Self::Medium, Self::Large];

    pub const fn name(self) -> &'static str {
        ["all", "small", "medium", "large"][self as usize]
    }

    fn pixels(self) -> RangeInclusive<f64> {
        match self {
            Self::All => 0.0..=1e10,
            Self::Small => 0.0..=32.0 * 32.0,
            Self::Medium => 32.0 * 32.0..=96.0 * 96.0,
            Self::Large => 96.0 * 96.0..=1e10,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    Precision,
    Recall,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Figure {
    /// The usual short name, as in `AP50`.
    pub name: &'static str,
    pub measure: Measure,
    /// The IoU threshold, or `None` for the mean over 0.50 to 0.95.
    pub iou: Option<f64>,
    pub area: Area,
    pub most_detections: usize,
    /// `None` if no truth lies in this range of areas.
    pub value: Option<f64>,
}

/// A detection, with a bit for each case in `hits` (it matched a truth) and in `ignored`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
struct Record {
    rank: Rank,
    hits: u64,
    ignored: u64,
}

/// The counts for one class in one case (see `CASES`).
#[derive(Clone, Copy, Debug, Default)]
struct Totals {
    truths: u64,
    detections: u64,
    /// The matched detections under each of `MAX_DETECTIONS`. The last limit is the scorer's own.
    hits: [u64; MAX_DETECTIONS.len()],
}

#[derive(Debug)]
pub struct CocoScorer {
    /// The cases of each class: all, or only the first `IOU_STEPS`, which are for any area.
    cases: usize,
    /// The most detections of one class in one image that count.
    most_detections: usize,
    /// `cases` entries for each class.
    totals: Vec<Totals>,
    records: Sorter<Record>,
    image: Matcher,
    /// The current image's detections of the current class.
    ranked: Vec<(Rank, Rect)>,
}

/// Matches detections to the labelled boxes of one image.
#[derive(Debug)]
struct Matcher {
    boxes: Neighbours,
    truths: Vec<TruthState>,
    /// The index and IoU of each truth that the current detection matches at the lowest threshold.
    near: Vec<(usize, f64)>,
}

/// `counts` and `matched` have a bit for each case.
#[derive(Clone, Copy, Debug, Default)]
struct TruthState {
    class: u32,
    counts: u64,
    matched: u64,
}

/// The sizes of the largest image, by which a scorer takes all its memory at the start.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub classes: usize,
    /// Difficult boxes count too.
    pub most_truths: usize,
    pub most_boxes: usize,
}

impl CocoScorer {
    /// A scorer for `figures`.
    pub fn new(extent: Extent, spill_folder: &Path) -> Self {
        Self::with_cases(CASES, MAX_DETECTIONS[2], extent, spill_folder)
    }

    /// A scorer for `map50_95`. It counts all detections, where COCO's limit would fail a crowd.
    pub fn for_map50_95(extent: Extent, spill_folder: &Path) -> Self {
        Self::with_cases(IOU_STEPS, usize::MAX, extent, spill_folder)
    }

    /// The bytes that `for_map50_95` and `map50_95` allocate.
    pub const fn map50_95_bytes(Extent { classes, most_truths, most_boxes }: Extent) -> usize {
        BUFFER_BYTES
            + classes * IOU_STEPS * (size_of::<Totals>() + size_of::<Curve>())
            + Neighbours::bytes(most_truths)
            + most_truths * (size_of::<TruthState>() + size_of::<(usize, f64)>())
            + most_boxes * size_of::<(Rank, Rect)>()
    }

    fn with_cases(cases: usize, most_detections: usize, extent: Extent, folder: &Path) -> Self {
        let Extent { classes, most_truths, most_boxes } = extent;
        let (truths, near) = (resident(most_truths), resident(most_truths));
        Self {
            cases,
            most_detections,
            totals: vec![Totals::default(); classes * cases],
            records: Sorter::new(BUFFER_BYTES, folder),
            image: Matcher { boxes: Neighbours::new(most_truths), truths, near },
            ranked: resident(most_boxes),
        }
    }

    /// Matches one image's detections to its truths. Areas are in pixels of an image of size
    /// `source`. Difficult boxes and crowds are ignored, and so are the detections that match them.
    pub fn add(
        &mut self,
        image: usize,
        source: Size,
        detections: &Detections,
        labels @ GroundTruth { truths, difficult, .. }: GroundTruth<'_>,
    ) -> Result<()> {
        self.image.boxes.clear();
        self.image.truths.clear();
        for (index, &Truth { rect, class }) in truths.iter().chain(difficult).enumerate() {
            let area = labels.areas.get(index).map_or_else(|| pixels(rect, source), |&a| a.into());
            let counts = if index < truths.len() { cases_in_range(area) } else { 0 };
            self.image.boxes.insert(rect);
            self.image.truths.push(TruthState { class, counts, matched: 0 });
            let totals = &mut self.totals[class as usize * self.cases..][..self.cases];
            totals.iter_mut().enumerate().for_each(|(case, sum)| sum.truths += counts >> case & 1);
        }
        for (class, totals) in self.totals.chunks_mut(self.cases).enumerate() {
            let scoring = detections.iter().enumerate().filter(|(_, d)| d.scores[class] > 0.0);
            self.ranked.clear();
            self.ranked.extend(scoring.map(|(index, found)| {
                (Rank::new(class, found.scores[class], image, index), found.rect)
            }));
            self.ranked.sort_unstable_by_key(|&(rank, _)| std::cmp::Reverse(rank));
            for (nth, &(rank, rect)) in self.ranked.iter().take(self.most_detections).enumerate() {
                self.image.find_near(rect, class);
                let in_range = cases_in_range(pixels(rect, source));
                let in_crowd = labels.crowd_overlap(rect, class).into();
                let mut record = Record { rank, hits: 0, ignored: 0 };
                for (case, totals) in totals.iter_mut().enumerate() {
                    match self.image.match_truth(case, in_crowd) {
                        Some(true) => record.hits |= 1 << case,
                        None if in_range >> case & 1 == 1 => {}
                        Some(false) | None => record.ignored |= 1 << case,
                    }
                    totals.count(&record, case, nth);
                }
                self.records.push(record)?;
            }
        }
        Ok(())
    }

    /// Discards all images that were added.
    pub fn clear(&mut self) {
        self.totals.fill(Totals::default());
        self.records.clear();
    }

    /// The mean AP over the IoU thresholds and the classes that have truths. Empties the scorer.
    pub fn map50_95(&mut self) -> Result<f64> {
        Ok(mean(&self.curves()?, self.cases, 0..IOU_STEPS, Measure::Precision, 2).unwrap_or(0.0))
    }

    fn curves(&mut self) -> Result<Vec<Curve>> {
        let mut curves: Vec<_> = self.totals.iter_mut().map(take).map(Curve::new).collect();
        self.records.drain(|record| {
            let of_class = &mut curves[record.rank.class() * self.cases..][..self.cases];
            let cases = of_class.iter_mut().enumerate();
            for (case, curve) in cases.filter(|(case, _)| record.ignored >> case & 1 == 0) {
                curve.step(record.hits >> case & 1 == 1);
            }
        })?;
        Ok(curves)
    }

    pub fn figures(mut self) -> Result<[Figure; 12]> {
        let curves = self.curves()?;
        let figure = |name, measure, iou: Option<usize>, area: Area, limit: usize| {
            let first = area as usize * IOU_STEPS + iou.unwrap_or(0);
            let cases = first..first + iou.map_or(IOU_STEPS, |_| 1);
            let value = mean(&curves, self.cases, cases, measure, limit);
            let (iou, most_detections) = (iou.map(iou_threshold), MAX_DETECTIONS[limit]);
            Figure { name, measure, iou, area, most_detections, value }
        };
        use Measure::{Precision, Recall};
        Ok([
            figure("AP", Precision, None, Area::All, 2),
            figure("AP50", Precision, Some(0), Area::All, 2),
            figure("AP75", Precision, Some(5), Area::All, 2),
            figure("APs", Precision, None, Area::Small, 2),
            figure("APm", Precision, None, Area::Medium, 2),
            figure("APl", Precision, None, Area::Large, 2),
            figure("AR1", Recall, None, Area::All, 0),
            figure("AR10", Recall, None, Area::All, 1),
            figure("AR100", Recall, None, Area::All, 2),
            figure("ARs", Recall, None, Area::Small, 2),
            figure("ARm", Recall, None, Area::Medium, 2),
            figure("ARl", Recall, None, Area::Large, 2),
        ])
    }
}

impl Totals {
    /// Counts a detection that is the `nth` best of its class in its image.
    fn count(&mut self, record: &Record, case: usize, nth: usize) {
        self.detections += !record.ignored >> case & 1;
        let limits = [MAX_DETECTIONS[0], MAX_DETECTIONS[1], usize::MAX];
        for (hits, limit) in self.hits.iter_mut().zip(limits) {
            *hits += record.hits >> case & u64::from(nth < limit);
        }
    }
}

fn iou_threshold(step: usize) -> f64 {
    0.5 + 0.05 * step as f64
}

fn pixels(rect: Rect, source: Size) -> f64 {
    f64::from(rect.w) * f64::from(rect.h) * source.area() as f64
}

/// A bit for each case whose range of areas holds so many pixels.
fn cases_in_range(pixels: f64) -> u64 {
    let areas = Area::ALL.into_iter().filter(|area| area.pixels().contains(&pixels));
    areas.map(|area| ((1 << IOU_STEPS) - 1) << (area as usize * IOU_STEPS)).sum()
}

/// The mean over some `cases` of every class that has truths in them.
fn mean(
    curves: &[Curve],
    per_class: usize,
    cases: Range<usize>,
    measure: Measure,
    limit: usize,
) -> Option<f64> {
    let chosen = curves.chunks(per_class).flat_map(|class| &class[cases.clone()]);
    let values = chosen.filter_map(|curve| curve.value(measure, limit));
    let count = values.clone().count();
    (count > 0).then(|| values.sum::<f64>() / count as f64)
}

impl Matcher {
    fn find_near(&mut self, rect: Rect, class: usize) {
        self.near.clear();
        self.boxes.any(rect, (iou_threshold(0) as f32).next_down(), |index, _, iou| {
            let entry = (index, f64::from(iou));
            if self.truths[index].class as usize == class && !self.near.contains(&entry) {
                self.near.push(entry);
            }
            false
        });
    }

    /// Matches the detection to the unmatched truth of highest IoU, preferring truths that count in
    /// this case to ignored ones. Returns whether that truth counts, or `None` without a match.
    /// A crowd that overlaps it by `in_crowd` is an ignored truth that is never used up.
    fn match_truth(&mut self, case: usize, in_crowd: f64) -> Option<bool> {
        let unmatched = self.near.iter().filter(|&&(index, iou)| {
            iou >= iou_threshold(case % IOU_STEPS) && self.truths[index].matched >> case & 1 == 0
        });
        let counts = |index: usize| self.truths[index].counts >> case & 1 == 1;
        let candidates = unmatched.map(|&(index, iou)| (counts(index), iou.to_bits(), index));
        let best = candidates.max();
        let loses_to_crowd =
            best.is_none_or(|(counted, iou, _)| !counted && iou < in_crowd.to_bits());
        if loses_to_crowd && in_crowd >= iou_threshold(case % IOU_STEPS) {
            return Some(false);
        }
        let (counted, _, index) = best?;
        self.truths[index].matched |= 1 << case;
        Some(counted)
    }
}

/// The precision-recall curve of one class in one case.
struct Curve {
    totals: Totals,
    cursor: CurveCursor,
    points: RecallPoints,
    precision_sum: f64,
}

impl Curve {
    fn new(totals: Totals) -> Self {
        let cursor = CurveCursor::new(totals.truths, totals.hits[2], totals.detections);
        let mut points = RecallPoints::new(RECALL_POINTS);
        // The recalls that are never reached have a precision of 0.
        points.sample(&cursor, |_, _| {});
        Self { totals, cursor, points, precision_sum: 0.0 }
    }

    fn step(&mut self, hit: bool) {
        self.cursor.step(hit);
        self.points.sample(&self.cursor, |_, precision| self.precision_sum += precision);
    }

    fn value(&self, measure: Measure, limit: usize) -> Option<f64> {
        (self.totals.truths > 0).then(|| match measure {
            Measure::Precision => self.precision_sum / RECALL_POINTS as f64,
            Measure::Recall => ratio(self.totals.hits[limit], self.totals.truths),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::detect::Candidate;

    #[test]
    fn a_second_choice_counts_and_areas_are_in_source_pixels() {
        // Two large truths side by side. Both detections overlap the first most; the weaker one
        // then takes the second, with an IoU of 0.72, where Darknet's rule would call it false.
        let rect = |left: f32| Rect::from_edges(left, 0.0, left + 0.5, 0.5);
        let truths = [0.0, 0.1].map(|left| Truth { rect: rect(left), class: 0 });
        let mut detections = Detections::new(1, 2);
        for (left, score) in [(0.0, 0.9), (0.02, 0.8)] {
            detections.push(Candidate { rect: rect(left), ..Candidate::default() }, &[score]);
        }
        let mut scorer = CocoScorer::new(
            Extent { classes: 1, most_truths: 2, most_boxes: 2 },
            &std::env::temp_dir(),
        );
        scorer.add(0, Size::new(400, 400), &detections, GroundTruth::new(&truths, &[])).unwrap();
        let figures = scorer.figures().unwrap();
        let value = |name| figures.iter().find(|figure| figure.name == name).unwrap().value;
        assert_eq!([value("AP50"), value("AP75")], [Some(1.0), Some(51.0 / 101.0)]);
        assert_eq!([value("AR1"), value("ARl"), value("ARs")], [Some(0.5), Some(0.75), None]);
    }

    #[test]
    fn map50_95_counts_a_whole_crowd_and_only_classes_with_truths() {
        // Half of 400 detections are exact. The worse half have an IoU of 0.72: 5 thresholds of 10.
        let rect = |n: usize, w| Rect::new((n % 20) as f32 / 20.0, (n / 20) as f32 / 20.0, w, 0.03);
        let truths: Vec<_> = (0..400).map(|n| Truth { rect: rect(n, 0.025), class: 1 }).collect();
        let mut detections = Detections::new(2, 400);
        for n in 0..400 {
            let (width, score) = if n % 2 == 0 { (0.025, 0.9) } else { (0.018, 0.8) };
            let found = Candidate { rect: rect(n, width), ..Candidate::default() };
            detections.push(found, &[0.5, score]);
        }
        let extent = Extent { classes: 2, most_truths: 400, most_boxes: 400 };
        let mut scorer = CocoScorer::for_map50_95(extent, &std::env::temp_dir());
        for _ in 0..2 {
            scorer
                .add(0, Size::new(900, 900), &detections, GroundTruth::new(&truths, &[]))
                .unwrap();
            assert!((scorer.map50_95().unwrap() - (1.0 + 51.0 / 101.0) / 2.0).abs() < 1e-12);
        }
        assert_eq!(scorer.map50_95().unwrap(), 0.0);
    }
}
