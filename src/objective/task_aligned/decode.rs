//! Decodes one image's outputs. A box's objectness is the score of its best class.

use super::{TaskAligned, edges_at};
use crate::geometry::Rect;
use crate::objective::anchors::{logit_below, score_or_zero};
use crate::objective::{Boxes, Candidate};
use crate::ops::{BoxCoding, BoxLevel, Curve, Grids, LogitMath, ScalarMath, logistic};

pub fn decode(
    head: &TaskAligned,
    grids: &Grids,
    outputs: &[f32],
    threshold: f32,
    boxes: &mut dyn Boxes,
) {
    let bar = logit_below(threshold);
    let mut anchors = outputs.chunks_exact(4 * head.bins + head.classes);
    for cells in &grids.levels {
        let cell_size = [1.0 / cells.width as f32, 1.0 / cells.height as f32];
        for (cell, channels) in (0..cells.area()).zip(&mut anchors) {
            let (bins, logits) = head.split(channels);
            // Without an early exit this is vectorised, and most anchors end here.
            if !logits.iter().fold(false, |any, &logit| any | (logit > bar)) {
                continue;
            }
            let objectness = logistic(ScalarMath.max(logits));
            if objectness <= threshold {
                continue;
            }
            let at = [cell % cells.width, cell / cells.width];
            let [left, top, right, bottom] =
                edges_at(at, head.distances(bins, &ScalarMath), cell_size);
            let rect = Rect::from_edges(left, top, right, bottom);
            let scores = boxes.add(Candidate { rect, objectness, gaussian: None });
            for (score, &logit) in scores.iter_mut().zip(logits).filter(|(_, x)| **x > bar) {
                *score = score_or_zero(logistic(logit), threshold);
            }
        }
    }
}

pub fn box_levels(head: &TaskAligned, grids: &Grids) -> Vec<BoxLevel> {
    let level = |&cells| BoxLevel {
        offset: 0,
        per_image: 0,
        cells,
        entries: 4 * head.bins + head.classes,
        is_planar: false,
        probability: Curve::Logistic,
        coding: BoxCoding::Distances { bins: head.bins },
    };
    grids.levels.iter().map(level).collect()
}
