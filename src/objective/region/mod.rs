//! `[region]`: the head of YOLOv2 and YOLO9000. A slot is one anchor of one cell.

mod cases;
mod decode;
mod gpu;
mod keys;
mod loss;
mod onnx;

use super::anchors::{Anchors, Grid, LossStatistics, train_slots};
use super::{Boxes, Decoding, Kind, Objective};
use crate::geometry::Rect;
use crate::onnx::{Builder, Value};
use crate::ops::{
    Assignment, BoxLevel, GpuKernels, Grids, HeadKernels, LossInputs, LossSums, Truths, logistic,
};
use std::ops::Range;

pub(super) const KIND: Kind =
    Kind { sections: &["region"], parse: keys::parse, add_cases: cases::add };

/// The indices of objectness and of the first class among a slot's channels, after the box.
const OBJECTNESS: usize = 4;
const FIRST_CLASS: usize = 5;
/// An `Assignment::slot` that leaves the loss to pick the slot whose predicted shape fits best.
const BEST_PREDICTION: u32 = u32::MAX;

/// A `[region]` head's options, mostly named as in the cfg.
#[derive(Clone, Debug, PartialEq)]
pub struct Region {
    pub anchors: Anchors,
    pub softmax: bool,
    pub tree: Option<Tree>,
    pub bias_match: bool,
    pub rescore: bool,
    pub thresh: f32,
    pub classfix: i32,
    pub object_scale: f32,
    pub noobject_scale: f32,
    pub class_scale: f32,
    pub coord_scale: f32,
}

/// A hierarchy of classes, in which a parent comes before its children.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tree {
    pub parents: Vec<Option<usize>>,
    /// The ranges of classes that share a parent, and so a softmax.
    pub groups: Vec<Range<usize>>,
    pub group_of: Vec<usize>,
}

impl Tree {
    pub fn new(parents: Vec<Option<usize>>) -> Self {
        let (mut groups, mut group_of) = (Vec::new(), Vec::new());
        for siblings in parents.chunk_by(|a, b| a == b) {
            let first = group_of.len();
            group_of.resize(first + siblings.len(), groups.len());
            groups.push(first..group_of.len());
        }
        Self { parents, groups, group_of }
    }
}

fn softmax(inputs: &[f32]) -> impl Iterator<Item = f32> {
    let largest = inputs.iter().copied().fold(f32::MIN, f32::max);
    let powers = inputs.iter().map(move |input| (input - largest).exp());
    let sum: f32 = powers.clone().sum();
    powers.map(move |power| power / sum)
}

fn box_of(grid: Grid<'_>, cell: usize, slot: usize, input: &[f32]) -> Rect {
    grid.place(cell, slot, [logistic(input[0]), logistic(input[1]), input[2].exp(), input[3].exp()])
}

impl Region {
    /// Turns class inputs into probabilities. In a tree, each is conditional on the class's parent.
    fn class_probabilities(&self, inputs: &[f32], outputs: &mut [f32]) {
        let mut normalize = |group: Range<usize>| {
            let probabilities = softmax(&inputs[group.clone()]);
            outputs[group].iter_mut().zip(probabilities).for_each(|(output, p)| *output = p);
        };
        match &self.tree {
            Some(tree) => tree.groups.iter().cloned().for_each(normalize),
            None if self.softmax => normalize(0..inputs.len()),
            None => outputs.copy_from_slice(inputs),
        }
    }
}

impl HeadKernels for Region {
    fn name(&self) -> &'static str {
        "region"
    }

    fn activate(&self, input: &[f32], output: &mut [f32]) {
        let entries = self.anchors.entries();
        for (input, output) in input.chunks_exact(entries).zip(output.chunks_exact_mut(entries)) {
            output[..OBJECTNESS].copy_from_slice(&input[..OBJECTNESS]);
            output[OBJECTNESS] = logistic(input[OBJECTNESS]);
            self.class_probabilities(&input[FIRST_CLASS..], &mut output[FIRST_CLASS..]);
        }
    }

    fn assignments_per_truth(&self) -> usize {
        1
    }

    fn assign(&self, grids: &Grids, truths: Truths<'_>, assignments: &mut Vec<Assignment>) {
        let grid = self.anchors.on(grids);
        let slot =
            |rect| if self.bias_match { grid.best_anchor(rect) as u32 } else { BEST_PREDICTION };
        grid.assign(truths, 0.0, |rect| std::iter::once(slot(rect)), assignments);
    }

    fn loss(&self, batch: &LossInputs<'_>, _: usize, pixel: usize, to: &mut [f32]) -> LossSums {
        let inputs = batch.levels[0].pixel(pixel);
        train_slots(self.anchors.on(batch.grids), batch, pixel, to, |slot| {
            loss::train(self, slot, inputs, batch.images_seen);
        })
    }

    fn gpu(&self) -> Option<&dyn GpuKernels> {
        Some(self)
    }
}

impl Objective for Region {
    fn classes(&self) -> usize {
        self.anchors.classes
    }

    fn channels(&self) -> Vec<usize> {
        vec![self.anchors.channels()]
    }

    fn anchors(&self) -> Option<&Anchors> {
        Some(&self.anchors)
    }

    fn printed_loss(&self, sums: &LossSums) -> f32 {
        LossStatistics::of(sums).squares()
    }

    fn decode(&self, grids: &Grids, outputs: &[f32], mode: Decoding<'_>, boxes: &mut dyn Boxes) {
        decode::decode(self, self.anchors.on(grids), outputs, mode, boxes);
    }

    fn box_levels(&self, grids: &Grids) -> Option<Vec<BoxLevel>> {
        Some(vec![decode::box_level(self, self.anchors.on(grids))?])
    }

    fn onnx(&self, builder: &mut Builder, grids: &Grids, inputs: &[Value]) -> [Value; 2] {
        onnx::decode(self, builder, self.anchors.on(grids), &inputs[0])
    }
}
