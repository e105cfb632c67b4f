//! Lets tests see a backend's assignment, which otherwise lives only while the loss is computed.

use super::{TaskAligned, assign, gpu};
use crate::ops::{Argument, Gpu, GpuKernels, Grids, Head, HeadKernels, LossInputs, LossSums, View};
use parking_lot::Mutex;
use std::collections::BTreeMap;

/// Which of the image's truths an anchor was given, and its target.
pub type Assigned = Option<(usize, f32)>;

/// A head that runs the assignment of another, and records it in place of a loss. On a GPU the
/// record is the first `output_floats` of `Store::Outputs`.
#[derive(Debug)]
pub struct Probe {
    head: TaskAligned,
    on_host: Mutex<BTreeMap<[usize; 2], Assigned>>,
}

impl Probe {
    pub fn new(head: TaskAligned) -> Self {
        Self { head, on_host: Mutex::default() }
    }

    pub fn output_floats(grids: &Grids, images: usize) -> usize {
        images * grids.cells() * gpu::MATCH_WORDS
    }

    /// Every anchor's assignment, image after image.
    pub fn assignment(&self, outputs: &[f32]) -> Vec<Assigned> {
        let on_host = self.on_host.lock();
        if !on_host.is_empty() {
            return on_host.values().copied().collect();
        }
        let of_match = |&[_, truth, _, target]: &[f32; gpu::MATCH_WORDS]| {
            (truth.to_bits() != assign::BACKGROUND).then_some((truth.to_bits() as usize, target))
        };
        outputs.as_chunks().0.iter().map(of_match).collect()
    }
}

impl HeadKernels for Probe {
    fn name(&self) -> &'static str {
        "probe"
    }

    fn match_words(&self, grids: &Grids, images: usize) -> usize {
        self.head.match_words(grids, images)
    }

    fn match_tasks(&self, grids: &Grids, images: usize, stage: usize) -> Option<usize> {
        self.head.match_tasks(grids, images, stage)
    }

    fn match_truths(&self, batch: &LossInputs<'_>, stage: usize, task: usize) {
        self.head.match_truths(batch, stage, task);
    }

    fn loss(&self, batch: &LossInputs<'_>, level: usize, pixel: usize, _: &mut [f32]) -> LossSums {
        let cells = batch.grids.levels[level].area();
        let (image, anchor) = (pixel / cells, batch.grids.first_cell(level) + pixel % cells);
        self.on_host.lock().insert([image, anchor], assign::assigned(batch, image, anchor));
        LossSums::default()
    }

    fn gpu(&self) -> Option<&dyn GpuKernels> {
        Some(self)
    }
}

impl GpuKernels for Probe {
    fn output(&self, gpu: &mut dyn Gpu, head: &Head, offset: usize) {
        self.head.output(gpu, head, offset);
    }

    fn loss(&self, gpu: &mut dyn Gpu, head: &Head, _: usize, _: &[View]) {
        gpu::assign(&self.head, gpu, head, Argument::Outputs(0));
    }
}
