//! Helpers for the conformance cases of detection heads, and a toy head that tests what Darknet's
//! heads do not use: several levels, and assignment from the predictions.

use super::{Builder, Layout, Suite};
use crate::backend::Store;
use crate::geometry::{Rect, Size, Truth};
use crate::{Grids, Head, HeadKernels, LossInputs, LossSums, Op, Pass, Truths, View};
use std::sync::Arc;

impl Builder {
    pub fn head_output(&mut self, head: Head) {
        let floats = head.inputs[0].images * head.outputs_per_image();
        let offset = self.outputs("the outputs".into(), floats, false);
        self.push(Op::HeadOutput { head, offset });
    }

    /// Gives image i `counts[i]` random boxes, each near one of `shapes` in size.
    pub fn truths(&mut self, counts: &[usize], shapes: &[[f32; 2]], classes: usize) {
        self.data.starts.push(0);
        for &count in counts {
            for _ in 0..count {
                let rng = &mut self.rng;
                let [w, h] = shapes[rng.below(shapes.len())].map(|side| side * rng.scale(1.5));
                let [x, y] = [w, h].map(|side| rng.uniform(side / 2.0, 1.0 - side / 2.0));
                let class = rng.below(classes) as u32;
                self.data.boxes.push(Truth { rect: Rect::new(x, y, w, h), class });
            }
            self.data.starts.push(self.data.boxes.len() as u32);
        }
    }

    /// Adds a `HeadLoss` on the boxes from `truths`, as head 1 of 2 in one of three mini-batches.
    pub fn head_loss(&mut self, head: Head) {
        let (data, mut assignments) = (&mut self.data, Vec::new());
        let truths = Truths { boxes: &data.boxes, starts: &data.starts };
        head.kernels.assign(&head.grids, truths, &mut assignments);
        data.assignments = vec![Vec::new(), assignments];
        data.scalars.first_loss = 2 * self.rng.below(3) as u32;
        data.scalars.images_seen = if self.rng.coin() { 0 } else { u32::MAX };
        data.scalars.progress = 0.3;
        for float in 0..6 * LossSums::FLOATS {
            self.data.stores[Store::Losses as usize].push(-7.0);
            let (sums, field) = (float / LossSums::FLOATS, float % LossSums::FLOATS);
            let name = format!("field {field} of LossSums {sums}");
            self.compare(name, Store::Losses, float..float + 1, false);
        }
        let like = |v: &View| self.output([v.images, v.height, v.width, v.channels]);
        let gradients = head.inputs.iter().map(like).collect();
        self.pass = Pass::Backward;
        self.push(Op::HeadLoss { head, index: 1, gradients });
    }
}

/// Pulls every value towards its image's largest on any level, plus the image's number of truths.
#[derive(Debug)]
struct Toy;

impl HeadKernels for Toy {
    fn name(&self) -> &'static str {
        "toy"
    }

    fn match_words(&self, _: &Grids, images: usize) -> usize {
        images
    }

    fn match_tasks(&self, _: &Grids, images: usize, stage: usize) -> Option<usize> {
        (stage == 0).then_some(images)
    }

    fn match_truths(&self, batch: &LossInputs<'_>, _: usize, image: usize) {
        let values = batch.levels.iter().zip(&batch.grids.levels).flat_map(|(level, cells)| {
            (image * cells.area()..(image + 1) * cells.area()).flat_map(|pixel| level.pixel(pixel))
        });
        let largest = values.copied().fold(f32::MIN, f32::max);
        batch.matches[image].set_float(largest + batch.truths.of(image).len() as f32);
    }

    fn loss(&self, batch: &LossInputs<'_>, level: usize, pixel: usize, to: &mut [f32]) -> LossSums {
        let target = batch.matches[pixel / batch.grids.levels[level].area()].float();
        let mut sums = LossSums::default();
        for (gradient, value) in to.iter_mut().zip(batch.levels[level].pixel(pixel)) {
            *gradient = target - value;
            sums.0[level] += *gradient * *gradient;
        }
        sums
    }
}

pub(super) fn add(suite: &mut Suite) {
    let toy = |b: &mut Builder| {
        let levels = vec![Size::new(9, 8), Size::new(5, 4)];
        let inputs =
            levels.iter().map(|cells| b.input([3, cells.height, cells.width, 7])).collect();
        Head { kernels: Arc::new(Toy), grids: Grids { input: Size::new(72, 64), levels }, inputs }
    };
    for layout in [Layout::Packed, Layout::Mixed] {
        suite.add("HeadOutput", "toy", layout, move |b| {
            let head = toy(b);
            b.head_output(head);
        });
        suite.add("HeadLoss", "toy", layout, move |b| {
            b.truths(&[2, 0, 5], &[[0.2, 0.3]], 1);
            let head = toy(b);
            b.head_loss(head);
        });
    }
}
