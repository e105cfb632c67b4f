//! Conformance cases, which compare a backend's anchor heads with the reference on random data.

use super::Anchors;
use crate::geometry::Size;
use crate::objective::Objective;
use crate::ops::backend::conformance::{Builder, Layout, Suite};
use crate::ops::{Grids, Head, logistic};
use std::sync::Arc;

pub const CELLS: Size = Size::new(5, 4);
const INPUT: Size = Size::new(80, 64);
/// The anchors' widths and heights, in fractions of the image.
const ANCHOR_SIZES: [[f32; 2]; 4] = [[0.12, 0.15], [0.2, 0.35], [0.4, 0.25], [0.55, 0.6]];

pub fn anchors(mask: Vec<usize>, in_cells: bool) -> Anchors {
    let unit = if in_cells { CELLS } else { INPUT };
    let sizes = ANCHOR_SIZES.map(|[w, h]| [w * unit.width as f32, h * unit.height as f32]).to_vec();
    let (class_map, focal_loss) = (None, false);
    Anchors { classes: 6, sizes, in_cells, mask, objectness_entry: 4, class_map, focal_loss }
}

/// Adds an output case and a loss case for each head. The first two heads are in the quick suite.
pub fn add(suite: &mut Suite, heads: Vec<(&str, Arc<dyn Objective>)>) {
    for (i, (name, objective)) in heads.into_iter().enumerate() {
        let (layout, for_output) = (Layout::ALL[i % 4], Arc::clone(&objective));
        let case = suite.add("HeadOutput", name, layout, move |b| {
            let head = random_head(b, &for_output, CELLS, 2);
            b.head_output(head);
        });
        (case.quick, case.rerun) = (i < 2, i == 0);
        let case = suite.add("HeadLoss", name, layout, loss(objective, CELLS, &[9, 0, 25]));
        (case.quick, case.rerun) = (i < 2, true);
    }
}

/// Builds a loss case in which image i has `truths[i]` boxes.
pub fn loss(
    objective: Arc<dyn Objective>,
    cells: Size,
    truths: &'static [usize],
) -> impl Fn(&mut Builder) {
    move |b| {
        b.truths(truths, &ANCHOR_SIZES, objective.classes());
        let head = random_head(b, &objective, cells, truths.len());
        b.head_loss(head);
    }
}

fn random_head(b: &mut Builder, of: &Arc<dyn Objective>, cells: Size, images: usize) -> Head {
    let anchors = of.anchors().expect("these cases are for anchor heads");
    // A head that applies no logistic to its classes expects probabilities.
    let is_activated = of.plane_activations().last().is_some_and(|last| !last.logistic);
    let extent = [images, cells.height, cells.width, anchors.channels()];
    let input = b.input_of(extent, |rng, channel| {
        // About half of the predictions get no class above 0.25, the bar for `ignore_thresh`.
        let value = match channel % anchors.entries() > anchors.objectness_entry {
            true if rng.below(3 * anchors.classes / 2 + 1) == 0 => rng.uniform(-1.0, 3.0),
            true => rng.uniform(-4.0, -1.2),
            false => rng.uniform(-1.0, 1.0),
        };
        if is_activated { logistic(value) } else { value }
    });
    let grids = Grids { input: INPUT, levels: vec![cells] };
    Head { kernels: of.clone(), grids, inputs: vec![input] }
}
