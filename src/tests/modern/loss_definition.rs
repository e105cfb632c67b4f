//! The heads' assignments and losses once more, as plainly as they can be written: dense, in double
//! precision and without derivatives.

use super::Open;
use super::loss::{HeadRun, run_head};
use crate::geometry::{Rect, Truth};
use crate::objective::Objective;
use crate::objective::task_aligned::{Branch, TaskAligned};
use crate::ops::Grids;
use std::f64::consts::PI;
use std::sync::Arc;

/// A head with the predictions and the truths of one mini-batch.
#[derive(Clone)]
pub struct Problem {
    pub head: Arc<dyn Objective>,
    pub grids: Grids,
    /// Channels-last.
    pub levels: Vec<Vec<f32>>,
    pub truths: Vec<Vec<Truth>>,
}

pub const PROGRESS: f32 = 0.25;

impl Problem {
    /// `draw(channel)` makes each prediction.
    pub fn new(
        head: Arc<dyn Objective>,
        grids: Grids,
        truths: Vec<Vec<Truth>>,
        mut draw: impl FnMut(usize) -> f32,
    ) -> Self {
        let levels = grids.levels.iter().zip(head.channels()).map(|(cells, channels)| {
            (0..truths.len() * cells.area() * channels).map(|i| draw(i % channels)).collect()
        });
        Self { levels: levels.collect(), head, grids, truths }
    }

    pub fn run(&self, open: Open<'_>) -> HeadRun {
        run_head(open, &self.head, &self.grids, &self.levels, &self.truths, PROGRESS)
    }

    /// Every cell of an image, level after level.
    fn cells(&self, image: usize) -> Vec<Cell> {
        let mut cells = Vec::new();
        for (level, (size, channels)) in
            self.grids.levels.iter().zip(self.head.channels()).enumerate()
        {
            let values = self.levels[level].chunks(channels).skip(image * size.area());
            cells.extend(values.take(size.area()).enumerate().map(|(cell, values)| Cell {
                level,
                at: [cell % size.width, cell / size.width].map(|index| index as f64),
                stride: (self.grids.input.width / size.width) as f64,
                values: values.iter().copied().map(f64::from).collect(),
            }));
        }
        cells
    }

    /// Centre and size.
    fn in_pixels(&self, truth: &Truth) -> [f64; 4] {
        let (Rect { x, y, w, h }, input) = (truth.rect, self.grids.input);
        let sides = [input.width as f64, input.height as f64];
        std::array::from_fn(|i| f64::from([x, y, w, h][i]) * sides[i % 2])
    }
}

struct Cell {
    level: usize,
    at: [f64; 2],
    stride: f64,
    values: Vec<f64>,
}

/// The values that have no gradient. The first evaluation of a loss records them, and later ones,
/// with nudged predictions, get the same again.
#[derive(Default)]
pub struct Constants {
    values: Vec<f64>,
    next: usize,
}

impl Constants {
    pub fn rewind(&mut self) -> &mut Self {
        self.next = 0;
        self
    }

    fn hold(&mut self, value: f64) -> f64 {
        if self.next == self.values.len() {
            self.values.push(value);
        }
        self.next += 1;
        self.values[self.next - 1]
    }
}

fn logistic(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn cross_entropy(logit: f64, target: f64) -> f64 {
    -target * logistic(logit).ln() - (1.0 - target) * logistic(-logit).ln()
}

fn softmax(logits: &[f64]) -> Vec<f64> {
    let sum: f64 = logits.iter().map(|logit| logit.exp()).sum();
    logits.iter().map(|logit| logit.exp() / sum).collect()
}

/// The boxes are a centre and a size.
fn ciou(a: [f64; 4], b: [f64; 4], hold: impl FnOnce(f64) -> f64) -> f64 {
    let (mut shared, mut separation, mut diagonal) = (1.0, 0.0, 1e-7);
    for axis in 0..2 {
        let [low, high] = [-0.5, 0.5].map(|side| [a, b].map(|of| of[axis] + side * of[axis + 2]));
        shared *= (high[0].min(high[1]) - low[0].max(low[1])).max(0.0);
        separation += (a[axis] - b[axis]).powi(2);
        diagonal += (high[0].max(high[1]) - low[0].min(low[1])).powi(2);
    }
    let [a_height, b_height] = [a[3] + 1e-7, b[3] + 1e-7];
    let iou = shared / (a[2] * a_height + b[2] * b_height - shared + 1e-7);
    let v = 4.0 / (PI * PI) * ((a[2] / a_height).atan() - (b[2] / b_height).atan()).powi(2);
    iou - separation / diagonal - v * hold(v / (1.0 - iou + v + 1e-7))
}

impl Cell {
    fn centre(&self) -> [f64; 2] {
        self.at.map(|at| (at + 0.5) * self.stride)
    }

    /// In strides.
    fn distances(&self, bins: usize) -> [f64; 4] {
        std::array::from_fn(|side| match &self.values[side * bins..][..bins] {
            [only] => *only,
            bins => softmax(bins).iter().zip(0..).map(|(p, bin)| p * f64::from(bin)).sum(),
        })
    }

    /// In pixels.
    fn predicted(&self, bins: usize) -> [f64; 4] {
        let ([x, y], [l, t, r, b]) = (self.centre(), self.distances(bins).map(|d| d * self.stride));
        [x + (r - l) / 2.0, y + (b - t) / 2.0, l + r, t + b]
    }
}

pub type Assignment = Vec<Option<(usize, f64)>>;

/// Each anchor's truth and target, or `None` if rounding to 32 bits could change a decision.
pub fn dense_assignment(problem: &Problem, image: usize) -> Option<Assignment> {
    let head = problem.head.downcast::<TaskAligned>().unwrap();
    let (cells, truths) = (problem.cells(image), &problem.truths[image]);
    let boxes: Vec<_> = cells.iter().map(|cell| cell.predicted(head.bins)).collect();
    let mut overlaps = vec![vec![0.0; cells.len()]; truths.len()];
    let (mut metrics, mut pickers) = (overlaps.clone(), vec![Vec::new(); cells.len()]);
    // Orders by falling value, and refuses if the first `count` are not clearly ahead.
    let best = |mut items: Vec<usize>, count: usize, value: &dyn Fn(usize) -> f64| {
        items.sort_by(|&a, &b| value(b).total_cmp(&value(a)));
        let ratio = items.get(count).map_or(0.0, |&next| value(next) / value(items[count - 1]));
        items.truncate(count);
        (ratio == 1.0 || ratio < 1.0 - 2e-5).then_some(items)
    };

    for (g, truth) in truths.iter().enumerate() {
        let wanted = problem.in_pixels(truth);
        for (a, cell) in cells.iter().enumerate() {
            let inset =
                |i: usize| wanted[i + 2].max(16.0) / 2.0 - (cell.centre()[i] - wanted[i]).abs();
            let (inset, overlap) = (inset(0).min(inset(1)), ciou(boxes[a], wanted, |x| x));
            if inset.abs() < 3e-5 || (inset > 0.0 && overlap.abs() < 1e-6) {
                return None;
            }
            if inset > 0.0 && overlap > 0.0 {
                let score = logistic(cell.values[4 * head.bins + truth.class as usize]);
                overlaps[g][a] = overlap;
                metrics[g][a] =
                    score.powf(head.score_power.into()) * overlap.powf(head.overlap_power.into());
            }
        }
        let candidates = (0..cells.len()).filter(|&a| metrics[g][a] > 0.0).collect();
        best(candidates, head.top_k, &|a| metrics[g][a])?.iter().for_each(|&a| pickers[a].push(g));
    }

    for (a, pickers) in pickers.iter_mut().enumerate().filter(|(_, pickers)| pickers.len() > 1) {
        *pickers = best((0..truths.len()).collect(), 1, &|g| overlaps[g][a])?;
    }
    let mut assignment = vec![None; cells.len()];
    for g in 0..truths.len() {
        let mut anchors: Vec<_> = (0..cells.len()).filter(|&a| pickers[a] == [g]).collect();
        if head.branch == Branch::OneToOne {
            anchors = best(anchors, 1, &|a| metrics[g][a])?;
        }
        let largest = |of: &[f64]| anchors.iter().map(|&a| of[a]).fold(0.0, f64::max);
        let scale = largest(&overlaps[g]) / (largest(&metrics[g]) + 1e-9);
        anchors.iter().for_each(|&a| assignment[a] = Some((g, metrics[g][a] * scale)));
    }
    Some(assignment)
}

/// The box, class and distance losses with the default gains, for each image's `assignments`.
pub fn task_aligned_loss(
    problem: &Problem,
    assignments: &[Assignment],
    constants: &mut Constants,
) -> [f64; 3] {
    let (bins, input) = (problem.head.downcast::<TaskAligned>().unwrap().bins, problem.grids.input);
    let (mut boxes, mut classes, mut distances, mut total) = (0.0, 0.0, 0.0, 0.0);
    for (image, truths) in problem.truths.iter().enumerate() {
        for (cell, assigned) in problem.cells(image).iter().zip(&assignments[image]) {
            for (class, &logit) in (0..).zip(&cell.values[4 * bins..]) {
                let target = assigned.filter(|&(truth, _)| truths[truth].class == class);
                classes += cross_entropy(logit, target.map_or(0.0, |(_, target)| target));
            }
            let Some((truth, target)) = *assigned else { continue };
            let (wanted, [x, y]) = (problem.in_pixels(&truths[truth]), cell.centre());
            total += target;
            boxes += target * (1.0 - ciou(cell.predicted(bins), wanted, |x| constants.hold(x)));
            let offsets = [x - wanted[0], y - wanted[1], wanted[0] - x, wanted[1] - y];
            for (side, offset) in offsets.into_iter().enumerate() {
                let (pixels, logits) =
                    (offset + wanted[2 + side % 2] / 2.0, &cell.values[side * bins..]);
                let loss = if bins == 1 {
                    (logits[0] * cell.stride - pixels).abs()
                        / [input.width, input.height][side % 2] as f64
                } else {
                    let y = (pixels / cell.stride).clamp(0.0, bins as f64 - 1.01);
                    let (j, p) = (y.floor(), softmax(&logits[..bins]));
                    -(j + 1.0 - y) * p[j as usize].ln() - (y - j) * p[j as usize + 1].ln()
                };
                distances += target * loss / 4.0;
            }
        }
    }
    let scale = problem.truths.len() as f64 / f64::max(total, 1.0);
    [7.5 * boxes, 0.5 * classes, 1.5 * distances].map(|loss| loss * scale)
}

/// The box, class and objectness losses with the default gains. Each level has three `anchors`.
pub fn yolov5_loss(problem: &Problem, anchors: &[[f64; 2]], constants: &mut Constants) -> [f64; 3] {
    let classes = problem.head.classes();
    // For each level and part, the terms of its mean.
    let mut terms = vec![[vec![], vec![], vec![]]; 3];
    for (image, truths) in problem.truths.iter().enumerate() {
        for cell in problem.cells(image) {
            let [of_boxes, of_classes, of_objectness] = &mut terms[cell.level];
            for (slot, anchor) in cell.values.chunks(5 + classes).zip(&anchors[3 * cell.level..]) {
                let centre = |i: usize| (2.0 * logistic(slot[i]) - 0.5 + cell.at[i]) * cell.stride;
                let side = |i: usize| (2.0 * logistic(slot[i + 2])).powi(2) * anchor[i];
                let mut target = 0.0_f64;
                for truth in truths {
                    let wanted = problem.in_pixels(truth);
                    let fits = (0..2).all(|i| (wanted[i + 2] / anchor[i]).ln().abs() < 4_f64.ln());
                    let holds = |i: usize| (wanted[i] / cell.stride).floor() == cell.at[i];
                    let is_near = |i: usize| (wanted[i] - cell.centre()[i]).abs() < cell.stride;
                    if fits && (holds(0) && is_near(1) || holds(1) && is_near(0)) {
                        let predicted = [centre(0), centre(1), side(0), side(1)];
                        let overlap = ciou(predicted, wanted, |x| constants.hold(x));
                        target = target.max(constants.hold(overlap));
                        of_boxes.push(1.0 - overlap);
                        let targets = (0..).map(|class| f64::from(class == truth.class));
                        of_classes.extend(
                            slot[5..].iter().zip(targets).map(|(&x, t)| cross_entropy(x, t)),
                        );
                    }
                }
                of_objectness.push(cross_entropy(slot[4], target));
            }
        }
    }
    let size = problem.grids.input.width.max(problem.grids.input.height) as f64;
    let class_gain = if classes > 1 { 0.5 * classes as f64 / 80.0 } else { 0.0 };
    let mut loss = [0.0; 3];
    for (terms, balance) in terms.iter().zip([4.0, 1.0, 0.4]) {
        let gains = [0.05, class_gain, (size / 640.0).powi(2) * balance];
        for ((loss, terms), gain) in loss.iter_mut().zip(terms).zip(gains) {
            *loss += gain * terms.iter().sum::<f64>() / terms.len().max(1) as f64;
        }
    }
    loss.map(|loss| loss * problem.truths.len() as f64)
}

/// Asserts that the head gives `loss`, and that `weight` times its slope along some directions is
/// what the head's gradient says. Each direction moves one channel of one level.
pub fn assert_loss_and_slopes(
    problem: &Problem,
    run: &HeadRun,
    weight: f64,
    loss: impl Fn(&Problem, &mut Constants) -> [f64; 3],
) {
    let mut constants = Constants::default();
    for (want, got) in loss(problem, &mut constants).into_iter().zip(run.sums.0) {
        assert!((f64::from(got) - want).abs() <= 1e-5 * want, "a loss is {got}, not {want}");
    }
    for (level, channels) in problem.head.channels().into_iter().enumerate() {
        for channel in 0..channels {
            let [(above, high), (below, low)] = [1e-5, -1e-5].map(|step| {
                let mut nudged = problem.clone();
                let values = nudged.levels[level].iter_mut().skip(channel).step_by(channels);
                values.zip(1..).for_each(|(x, i)| *x += step * (i as f32).sin());
                let total: f64 = loss(&nudged, constants.rewind()).iter().sum();
                (nudged.levels.swap_remove(level), weight * total)
            });
            let steps = above.iter().zip(below).map(|(above, below)| f64::from(above - below));
            let terms = steps.zip(&run.gradients[level]).map(|(step, &x)| step * f64::from(x));
            let (got, size) = (terms.clone().sum::<f64>(), terms.map(f64::abs).sum::<f64>());
            let (want, what) = (high - low, format!("channel {channel} of level {level}"));
            assert!((got - want).abs() <= 1e-3 * size + 1e-11, "{what}: {got:e}, not {want:e}");
        }
    }
}
