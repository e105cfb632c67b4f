//! Task-aligned assignment, in memory that depends on the number of anchors alone.
//!
//! A truth's candidates are the anchors inside it, and a candidate's metric is
//! `score^score_power * overlap^overlap_power`, where the overlap is the CIoU of its box.
//! Candidates are compared by their rank, `weight * overlap`, which is a root of the metric: it
//! orders them the same, needs no power of the overlap, and does not underflow.

use super::tiles::{self, Cells, Tile};
use super::{Branch, MAX_TOP_K, TaskAligned, edges_at};
use crate::geometry::{Rect, Truth};
use crate::objective::ciou::{Corners, area, edges_around};
use crate::ops::{Grids, LossInputs, Word, softplus};

/// The truth of an anchor that has none.
pub const BACKGROUND: u32 = u32::MAX;
/// The tasks among which one image's truths are divided.
const PICKERS: usize = 32;
/// Raises upper bounds, so that rounding cannot hide a candidate.
const SLACK: f32 = 1.001;

#[derive(Clone, Copy)]
enum Stage {
    /// For each tile: decodes its anchors' boxes.
    Decode,
    /// For each truth: picks its best candidates.
    Pick,
    /// For each tile: gives each picked anchor to one truth.
    Resolve,
    /// For each image: turns the metrics into targets.
    Targets,
    /// Once: adds up the targets.
    Total,
}

impl Stage {
    const ALL: [Self; 5] = [Self::Decode, Self::Pick, Self::Resolve, Self::Targets, Self::Total];
}

/// An anchor's box in pixels, its angle, and a bound on its weight for any class.
type Prediction = [Word; 6];
/// How often an anchor was picked, its truth, its overlap with that, and its metric or target.
type Match = [Word; 4];
/// For a tile: the largest weight, and the least and largest area of a box.
type Bounds = [Word; 3];
/// For a truth: the largest overlap and metric of its anchors, and the anchor with that metric.
type Maxima = [Word; 3];

const fn length<Record>() -> usize {
    size_of::<Record>() / size_of::<Word>()
}

/// One image's part of `LossInputs::matches`, whose first word is the total of all targets.
struct Scratch<'a> {
    total: &'a Word,
    matches: &'a [Match],
    predictions: &'a [Prediction],
    maxima: &'a [Maxima],
    bounds: &'a [Bounds],
}

impl<'a> Scratch<'a> {
    fn words(grids: &Grids) -> usize {
        let per_anchor = length::<Match>() + length::<Prediction>() + length::<Maxima>();
        1 + grids.cells() * per_anchor + Tile::count(grids) * length::<Bounds>()
    }

    #[inline]
    fn of(batch: &LossInputs<'a>, image: usize) -> Self {
        let (anchors, words) = (batch.grids.cells(), Self::words(batch.grids));
        let (total, rest) = batch.matches[1 + image * words..][..words].split_at(1);
        let (matches, rest) = rest.split_at(anchors * length::<Match>());
        let (predictions, rest) = rest.split_at(anchors * length::<Prediction>());
        let (maxima, bounds) = rest.split_at(anchors * length::<Maxima>());
        Self {
            total: &total[0],
            matches: matches.as_chunks().0,
            predictions: predictions.as_chunks().0,
            maxima: maxima.as_chunks().0,
            bounds: bounds.as_chunks().0,
        }
    }

    /// An anchor's box, and the bound on its weight.
    #[inline]
    fn prediction(&self, anchor: usize) -> (Corners, f32) {
        let [left, top, right, bottom, angle, weight] = &self.predictions[anchor];
        let edges = [left.float(), top.float(), right.float(), bottom.float()];
        (Corners { edges, angle: angle.float() }, weight.float())
    }

    /// A bound on the IoU of a tile's boxes with any box of this area.
    #[inline]
    fn top_iou(&self, tile: &Tile, area: f32) -> f32 {
        let [_, least_area, top_area] = &self.bounds[tile.index];
        SLACK * (top_area.float() / area).min(area / least_area.float()).min(1.0)
    }
}

pub fn words(grids: &Grids, images: usize) -> usize {
    1 + images * Scratch::words(grids)
}

pub fn tasks(grids: &Grids, images: usize, stage: usize) -> Option<usize> {
    Some(match Stage::ALL.get(stage)? {
        Stage::Decode | Stage::Resolve => images * Tile::count(grids),
        Stage::Pick => images * PICKERS,
        Stage::Targets => images,
        Stage::Total => 1,
    })
}

pub fn run(head: &TaskAligned, batch: &LossInputs<'_>, stage: usize, task: usize) {
    let image = |index| Image::new(head, batch, index);
    let tiles = Tile::count(batch.grids);
    match Stage::ALL[stage] {
        Stage::Decode => image(task / tiles).decode(&Tile::numbered(batch.grids, task % tiles)),
        Stage::Pick => {
            let image = image(task / PICKERS);
            (task % PICKERS..image.truths.len()).step_by(PICKERS).for_each(|i| image.pick(i));
        }
        Stage::Resolve => image(task / tiles).resolve(&Tile::numbered(batch.grids, task % tiles)),
        Stage::Targets => image(task).write_targets(),
        Stage::Total => {
            let totals = (0..batch.images).map(|image| Scratch::of(batch, image).total.float());
            batch.matches[0].set_float(totals.sum());
        }
    }
}

/// The sum of the mini-batch's targets.
#[inline]
pub fn total(batch: &LossInputs<'_>) -> f32 {
    batch.matches[0].float()
}

/// Which of the image's truths an anchor was given, and its target for that truth's class.
#[inline]
pub fn assigned(batch: &LossInputs<'_>, image: usize, anchor: usize) -> Option<(usize, f32)> {
    let [_, truth, _, target] = &Scratch::of(batch, image).matches[anchor];
    (truth.get() != BACKGROUND).then(|| (truth.get() as usize, target.float()))
}

struct Image<'a> {
    head: &'a TaskAligned,
    batch: &'a LossInputs<'a>,
    index: usize,
    truths: &'a [Truth],
    scratch: Scratch<'a>,
    /// The size of a cell of the second level, in fractions of the image.
    least_size: [f32; 2],
}

impl<'a> Image<'a> {
    fn new(head: &'a TaskAligned, batch: &'a LossInputs<'a>, index: usize) -> Self {
        let second = batch.grids.levels[1.min(head.levels - 1)];
        let least_size = [second.width, second.height].map(|cells| 1.0 / cells as f32);
        let (truths, scratch) = (batch.truths.of(index), Scratch::of(batch, index));
        Self { head, batch, index, truths, scratch, least_size }
    }

    /// Returns the function from a level's column and row to the anchor's number in the image.
    #[inline]
    fn anchors(&self, level: usize) -> impl Fn([usize; 2]) -> usize {
        let grids = self.batch.grids;
        let (first, width) = (grids.first_cell(level), grids.levels[level].width);
        move |[column, row]| first + row * width + column
    }

    /// An anchor's bins and logits.
    #[inline]
    fn channels(&self, level: usize, [column, row]: [usize; 2]) -> (&[f32], &[f32]) {
        let cells = self.batch.grids.levels[level];
        let pixel = (self.index * cells.height + row) * cells.width + column;
        self.head.split(self.batch.levels[level].pixel(pixel))
    }

    /// The score to the power `score_power / overlap_power`.
    fn weight(&self, logit: f32) -> f32 {
        (-softplus(-logit) * self.head.score_power / self.head.overlap_power).exp()
    }

    fn rank(&self, level: usize, cell: [usize; 2], truth: &Truth, overlap: f32) -> f32 {
        overlap * self.weight(self.channels(level, cell).1[truth.class as usize])
    }

    #[inline]
    fn in_pixels(&self, truth: &Truth) -> [f32; 4] {
        let (Rect { x, y, w, h }, input) = (truth.rect, self.batch.grids.input);
        let (width, height) = (input.width as f32, input.height as f32);
        edges_around([x * width, y * height, w * width, h * height])
    }

    /// A small truth is widened, so that it has some candidates.
    #[inline]
    fn candidates(&self, truth: &Truth, level: usize) -> Cells {
        let (Rect { x, y, w, h }, [least_w, least_h]) = (truth.rect, self.least_size);
        let edges = edges_around([x, y, w.max(least_w), h.max(least_h)]);
        Cells::inside(edges, self.batch.grids.levels[level])
    }

    fn decode(&self, tile: &Tile) {
        let (math, stride) = (self.batch.math, self.batch.grids.stride(tile.level));
        let anchor_at = self.anchors(tile.level);
        let (mut top_weight, mut least_area, mut top_area) = (0.0_f32, f32::INFINITY, 0.0_f32);
        for cell in tile.cells.iter() {
            let [picks, truth, overlap, _] = &self.scratch.matches[anchor_at(cell)];
            picks.set(0);
            truth.set(BACKGROUND);
            overlap.set_float(0.0);
            if self.truths.is_empty() {
                continue;
            }
            let (bins, logits) = self.channels(tile.level, cell);
            let predicted = Corners::new(edges_at(cell, self.head.distances(bins, math), stride));
            let weight = SLACK * self.weight(math.max(logits));
            let [left, top, right, bottom] = predicted.edges;
            let values = [left, top, right, bottom, predicted.angle, weight];
            for (word, value) in self.scratch.predictions[anchor_at(cell)].iter().zip(values) {
                word.set_float(value);
            }
            // A box without area, or with a NaN, overlaps nothing.
            let area = area(predicted.edges);
            if area > 0.0 {
                top_weight = top_weight.max(weight);
                least_area = least_area.min(area);
                top_area = top_area.max(area);
            }
        }
        let bounds = self.scratch.bounds[tile.index].iter().zip([top_weight, least_area, top_area]);
        bounds.for_each(|(word, bound)| word.set_float(bound));
    }

    fn pick(&self, index: usize) {
        let (truth, mut best) = (&self.truths[index], Best::new(self.head.top_k));
        let wanted = Corners::new(self.in_pixels(truth));
        let area = area(wanted.edges);
        // Coarse levels first: they are small, and what they offer a large truth rules out most of
        // the fine levels' tiles.
        for level in (0..self.head.levels).rev() {
            let (candidates, anchor_at) = (self.candidates(truth, level), self.anchors(level));
            Tile::covering(self.batch.grids, level, &candidates).for_each(|tile| {
                let [top_weight, ..] = &self.scratch.bounds[tile.index];
                if top_weight.float() * self.scratch.top_iou(&tile, area) < best.bar {
                    return;
                }
                tile.cells.shared_with(&candidates).iter().for_each(|cell| {
                    let (predicted, weight) = self.scratch.prediction(anchor_at(cell));
                    if weight * predicted.iou(wanted) >= best.bar {
                        let overlap = predicted.ciou(wanted);
                        if weight * overlap >= best.bar {
                            best.offer(self.rank(level, cell, truth, overlap), anchor_at(cell));
                        }
                    }
                });
            });
        }
        for anchor in best.anchors() {
            // If several truths write here, `resolve` decides among them.
            let [picks, truth, ..] = &self.scratch.matches[anchor];
            picks.add(1);
            truth.set(index as u32);
        }
    }

    fn resolve(&self, tile: &Tile) {
        let (anchor_at, mut picked, mut contested) = (self.anchors(tile.level), 0, 0);
        let mut least_overlap = f32::INFINITY;
        for cell in tile.cells.iter() {
            let [picks, truth, overlap, _] = &self.scratch.matches[anchor_at(cell)];
            if picks.get() == 0 {
                continue;
            }
            let wanted = Corners::new(self.in_pixels(&self.truths[truth.get() as usize]));
            overlap.set_float(self.scratch.prediction(anchor_at(cell)).0.ciou(wanted));
            picked |= tiles::bit(cell);
            if picks.get() > 1 {
                contested |= tiles::bit(cell);
                least_overlap = least_overlap.min(overlap.float());
            }
        }
        if contested != 0 {
            self.settle_contests(tile, contested, least_overlap);
        }
        for cell in tile.cells_in(picked) {
            let [_, truth, overlap, metric] = &self.scratch.matches[anchor_at(cell)];
            let truth = &self.truths[truth.get() as usize];
            let rank = self.rank(tile.level, cell, truth, overlap.float());
            metric.set_float(rank.powf(self.head.overlap_power));
        }
    }

    /// Gives each anchor that was picked more than once to the first truth of highest overlap, of
    /// all that have it as a candidate. Each starts with one of the truths that picked it, and
    /// overlaps that by `least_overlap` or more.
    fn settle_contests(&self, tile: &Tile, contested: u64, least_overlap: f32) {
        let anchor_at = self.anchors(tile.level);
        for (index, truth) in (0..).zip(self.truths) {
            let inside = self.candidates(truth, tile.level).shared_with(&tile.cells).bits();
            if inside & contested == 0
                || self.scratch.top_iou(tile, area(self.in_pixels(truth))) < least_overlap
            {
                continue;
            }
            let wanted = Corners::new(self.in_pixels(truth));
            for cell in tile.cells_in(inside & contested) {
                let [_, winner, highest, _] = &self.scratch.matches[anchor_at(cell)];
                let (predicted, _) = self.scratch.prediction(anchor_at(cell));
                if predicted.iou(wanted) >= highest.float() {
                    let overlap = predicted.ciou(wanted);
                    if (overlap, winner.get()) > (highest.float(), index) {
                        highest.set_float(overlap);
                        winner.set(index);
                    }
                }
            }
        }
    }

    /// Scales each truth's metrics so that the largest becomes its largest overlap.
    fn write_targets(&self) {
        let (Scratch { matches, maxima, .. }, mut total) = (&self.scratch, 0.0);
        let is_one_to_one = self.head.branch == Branch::OneToOne;
        // There is room for as many truths as anchors. More take several rounds.
        for first in (0..self.truths.len()).step_by(maxima.len()) {
            let maxima = &maxima[..maxima.len().min(self.truths.len() - first)];
            let of_round = || {
                matches.iter().enumerate().filter_map(|(anchor, words)| {
                    let truth = (words[1].get() as usize).checked_sub(first)?;
                    Some((anchor as u32, words, maxima.get(truth)?))
                })
            };
            for [top_overlap, top_metric, best] in maxima {
                top_overlap.set_float(0.0);
                top_metric.set_float(-1.0);
                best.set(BACKGROUND);
            }
            for (anchor, [.., overlap, metric], [top_overlap, top_metric, best]) in of_round() {
                top_overlap.set_float(top_overlap.float().max(overlap.float()));
                if metric.float() > top_metric.float() {
                    top_metric.set(metric.get());
                    best.set(anchor);
                }
            }
            for (anchor, [_, truth, overlap, metric], [top_overlap, top_metric, best]) in of_round()
            {
                if is_one_to_one && anchor != best.get() {
                    truth.set(BACKGROUND);
                    continue;
                }
                let top_overlap = if is_one_to_one { overlap } else { top_overlap };
                let target = metric.float() * top_overlap.float() / (top_metric.float() + 1e-9);
                metric.set_float(target);
                total += f64::from(target);
            }
        }
        self.scratch.total.set_float(total as f32);
    }
}

/// The `count` candidates of highest rank so far; on a tie, the first anchors.
struct Best {
    /// Descending. A key is the bits of a rank, then the complement of the anchor; 0 is none.
    keys: [u64; MAX_TOP_K],
    count: usize,
    /// No candidate of a lower rank can enter.
    bar: f32,
}

impl Best {
    const fn new(count: usize) -> Self {
        Self { keys: [0; MAX_TOP_K], count, bar: f32::MIN_POSITIVE }
    }

    #[inline]
    fn offer(&mut self, rank: f32, anchor: usize) {
        if rank >= self.bar {
            let mut key = u64::from(rank.to_bits()) << 32 | u64::from(!(anchor as u32));
            for kept in &mut self.keys[..self.count] {
                (*kept, key) = (key.max(*kept), key.min(*kept));
            }
            self.bar = self.bar.max(f32::from_bits((self.keys[self.count - 1] >> 32) as u32));
        }
    }

    fn anchors(&self) -> impl Iterator<Item = usize> {
        self.keys.iter().take_while(|&&key| key != 0).map(|&key| !(key as u32) as usize)
    }
}
