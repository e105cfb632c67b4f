//! The reference backend's decoding and suppression of boxes. It is in f32, so that it finds the
//! very boxes that the host's decoders do.

use super::interpreter::Interpreter;
use crate::backend::Store;
use crate::geometry::Rect;
use crate::{BoxCoding, BoxLevel, BoxQuery, BoxRow, Detect, LogitMath, ScalarMath};

type Candidate = (BoxRow, Vec<f32>);

impl Interpreter<'_> {
    pub fn detect(&mut self, op: &Detect) {
        let mut rows = 0;
        for image in 0..op.images {
            let query = self.request(image).query;
            let mut found = candidates(op, self.stores.get(Store::Outputs), image, &query);
            self.stores.write(Store::Outputs, op.offset + image, &[found.len() as f32]);
            if found.len() > op.limit {
                continue;
            }
            if query.suppresses != 0 {
                (0..op.classes).for_each(|class| suppress(&mut found, class, &query));
            }
            for (row, scores) in found {
                let floats = [bytemuck::cast_slice(&[row]), &scores[..]].concat();
                self.stores.write(Store::Outputs, op.rows(rows..rows + 1).start, &floats);
                rows += 1;
            }
        }
    }
}

fn candidates(op: &Detect, outputs: &[f32], image: usize, query: &BoxQuery) -> Vec<Candidate> {
    let mut found = Vec::new();
    for (number, level) in op.levels.iter().enumerate().filter(|_| query.is_wanted != 0) {
        let (per_cell, [cell_step, slot_step, step]) = (level.slots_per_cell(), level.steps());
        for (cell, slot) in (0..level.slots()).map(|index| (index / per_cell, index % per_cell)) {
            let first =
                level.offset + image * level.per_image + cell * cell_step + slot * slot_step;
            let entries: Vec<_> = (0..level.entries).map(|i| outputs[first + i * step]).collect();
            let (row, mut scores, is_always_listed) =
                decode(level, cell, slot, &entries, op.classes);
            if !(is_always_listed || row.objectness > query.threshold) {
                continue;
            }
            let best = scores.iter().position(|&score| score == ScalarMath.max(&scores));
            for (class, score) in scores.iter_mut().enumerate() {
                let is_kept = query.keeps_best_class == 0 || Some(class) == best;
                *score = if is_kept && *score > query.threshold { *score } else { 0.0 };
            }
            found.push((BoxRow { level: number as f32, ..row }, scores));
        }
    }
    found
}

/// A slot's box and scores, and whether it is a candidate whatever its objectness.
fn decode(
    level: &BoxLevel,
    cell: usize,
    slot: usize,
    entries: &[f32],
    classes: usize,
) -> (BoxRow, Vec<f32>, bool) {
    let (entries, logits) = entries.split_at(level.entries - classes);
    let probabilities = logits.iter().map(|&entry| level.probability.apply(entry));
    let (column, row) = ((cell % level.cells.width) as f32, (cell / level.cells.width) as f32);
    let (columns, rows) = (level.cells.width as f32, level.cells.height as f32);
    match &level.coding {
        &BoxCoding::Distances { bins } => {
            let [left, top, right, bottom] = std::array::from_fn(|side| match bins {
                1 => entries[side],
                _ => ScalarMath.expected_index(&entries[side * bins..][..bins]),
            });
            let (x, y, across, down) = (column + 0.5, row + 0.5, 1.0 / columns, 1.0 / rows);
            let (left, right) = ((x - left) * across, (x + right) * across);
            let rect = Rect::from_edges(left, (y - top) * down, right, (y + bottom) * down);
            let objectness = level.probability.apply(ScalarMath.max(logits));
            (BoxRow { rect, objectness, ..BoxRow::default() }, probabilities.collect(), false)
        }
        BoxCoding::Anchored(coding) => {
            let step = 1 + usize::from(coding.gaussian_shift.is_some());
            let [x, y] = [0, 1].map(|i| coding.offset.apply(entries[i * step]));
            let [w, h] = [0, 1]
                .map(|i| coding.side.apply(entries[(2 + i) * step]) * coding.anchors[slot][i]);
            let mut rect = Rect::new((column + x) / columns, (row + y) / rows, w, h);
            if let Some(shift) = coding.gaussian_shift.filter(|&shift| shift != 0.0) {
                (rect.x, rect.y) = (rect.x - shift * w, rect.y - shift * h);
            }
            let uncertainties =
                coding.gaussian_shift.map_or([0.0; 4], |_| [1, 3, 5, 7].map(|i| entries[i]));
            let certainty = 1.0 - uncertainties.iter().sum::<f32>() / 4.0;
            let own = level.probability.apply(entries[4 * step]);
            let (objectness, factor) = match coding.least_objectness {
                Some(least) => (1.0, if own < least { 0.0 } else { own }),
                None => (own, own),
            };
            let scores =
                probabilities.map(|probability| factor * probability * certainty).collect();
            let row = BoxRow { rect, objectness, level: 0.0, uncertainties };
            (row, scores, coding.least_objectness.is_some())
        }
    }
}

fn suppress(found: &mut [Candidate], class: usize, query: &BoxQuery) {
    let mut order: Vec<_> = (0..found.len()).filter(|&i| found[i].1[class] > 0.0).collect();
    for by in if query.ties_by_class != 0 { 0 } else { class }..=class {
        order.sort_by(|&a, &b| found[b].1[by].abs().total_cmp(&found[a].1[by].abs()));
    }
    let BoxQuery { start, share, unit, .. } = *query;
    let mut kept: Vec<Rect> = Vec::new();
    for index in order {
        let Rect { x, y, w, h } = found[index].0.rect;
        let [x, y] = [(x, 0), (y, 1)].map(|(centre, i)| (centre - start[i]) / share[i] * unit[i]);
        let rect = Rect::new(x, y, w / share[0] * unit[0], h / share[1] * unit[1]);
        let hides = |better: &Rect| {
            let is_near = || better.diou(rect, query.distance_power) > query.overlap;
            better.iou(rect) > query.overlap && (query.uses_distance == 0 || is_near())
        };
        if kept.iter().any(hides) {
            found[index].1[class] *= -1.0;
        } else {
            kept.push(rect);
        }
    }
}
