//! YOLOv5's assignment, in memory that depends on the number of cells alone. On every level a truth
//! trains the anchors of about its shape, in its own cell and in two neighbours.
//!
//! No list of matches is kept. An image's truths form `GROUPS` groups by their remainders, and a
//! cell has a bit for each group that reaches it. The loss looks through those groups only.

use super::Yolov5;
use crate::geometry::{Rect, Size, Truth};
use crate::objective::Objective;
use crate::ops::{Grids, LossInputs, Word};

const GROUPS: usize = u32::BITS as usize;

/// The words are each level's number of matches, then the cells' bits, image after image.
pub fn words(grids: &Grids, images: usize) -> usize {
    grids.levels.len() + images * grids.cells()
}

/// Stage 0 clears the counts, and stage 1 has a task for each image and level.
pub fn tasks(head: &Yolov5, images: usize, stage: usize) -> Option<usize> {
    [1, images * head.levels.len()].get(stage).copied()
}

pub fn run(head: &Yolov5, batch: &LossInputs<'_>, stage: usize, task: usize) {
    let counts = &batch.matches[..head.levels.len()];
    if stage == 0 {
        return counts.iter().for_each(|count| count.set(0));
    }
    let (image, level) = (task / counts.len(), task % counts.len());
    let (groups, mut count) = (groups(batch, image, level), 0);
    groups.iter().for_each(|bits| bits.set(0));
    for (index, truth) in batch.truths.of(image).iter().enumerate() {
        let truth = in_cells(truth, batch.grids.levels[level]);
        let slots = fitting_slots(head, batch.grids, level, truth).count() as u32;
        for cell in cells_of(truth, batch.grids.levels[level]).filter(|_| slots > 0) {
            groups[cell].set_bits(1 << (index % GROUPS));
            count += slots;
        }
    }
    counts[level].add(count);
}

/// The number of matches on a level, in the whole mini-batch.
pub fn count(batch: &LossInputs<'_>, level: usize) -> u32 {
    batch.matches[level].get()
}

/// Calls `body(slot, truth)` for each match in a cell. The truth's box is in cells.
pub fn for_each_match(
    head: &Yolov5,
    batch: &LossInputs<'_>,
    level: usize,
    image: usize,
    cell: usize,
    mut body: impl FnMut(usize, Truth),
) {
    let (truths, cells) = (batch.truths.of(image), batch.grids.levels[level]);
    let mut bits = groups(batch, image, level)[cell].get();
    while bits != 0 {
        // Most of a group's truths are far away, and their centre's row rules them out.
        let row = cell / cells.width;
        let top = if row < 2 { f32::NEG_INFINITY } else { row as f32 - 1.0 };
        let bottom = if row + 2 >= cells.height { f32::INFINITY } else { row as f32 + 2.0 };
        for truth in truths[bits.trailing_zeros() as usize..].iter().step_by(GROUPS) {
            let rect = in_cells(truth, cells);
            if (rect.y < top) | (rect.y > bottom) || cells_of(rect, cells).all(|at| at != cell) {
                continue;
            }
            for slot in fitting_slots(head, batch.grids, level, rect) {
                body(slot, Truth { rect, ..*truth });
            }
        }
        bits &= bits - 1;
    }
}

fn fitting_slots(
    head: &Yolov5,
    grids: &Grids,
    level: usize,
    truth: Rect,
) -> impl Iterator<Item = usize> {
    let is_near = |a: f32, b: f32| a < head.anchor_ratio * b && b < head.anchor_ratio * a;
    (0..head.boxes_per_cell()).filter(move |&slot| {
        let [width, height] = head.anchor(grids, level, slot);
        is_near(truth.w, width) && is_near(truth.h, height)
    })
}

fn groups<'a>(batch: &LossInputs<'a>, image: usize, level: usize) -> &'a [Word] {
    let grids = batch.grids;
    &batch.matches[words(grids, image) + grids.first_cell(level)..][..grids.levels[level].area()]
}

fn in_cells(truth: &Truth, cells: Size) -> Rect {
    let (Rect { x, y, w, h }, width, height) =
        (truth.rect, cells.width as f32, cells.height as f32);
    Rect::new(x * width, y * height, w * width, h * height)
}

/// The cell of the truth's centre and, on each axis, the adjacent cell that is closer to it.
fn cells_of(truth: Rect, Size { width, height }: Size) -> impl Iterator<Item = usize> {
    let along = |at: f32, cells: usize| {
        let own = (at as u32 as usize).min(cells - 1);
        let neighbour = match at - own as f32 {
            offset if offset < 0.5 => own.checked_sub(1),
            offset => (offset > 0.5 && own + 1 < cells).then_some(own + 1),
        };
        (own, neighbour)
    };
    let ((column, across), (row, down)) = (along(truth.x, width), along(truth.y, height));
    let neighbours = [across.map(|x| row * width + x), down.map(|y| y * width + column)];
    std::iter::once(row * width + column).chain(neighbours.into_iter().flatten())
}
