//! What the heads that read several levels share: their GPU outputs and their conformance cases.

use super::Objective;
use crate::geometry::Size;
use crate::ops::backend::conformance::{Builder, Layout, Suite};
use crate::ops::{Argument, Gpu, Grids, Head, Threads};
use crate::rng::Rng;
use bytemuck::bytes_of;
use std::sync::Arc;

/// Queues the kernels that copy a head's inputs to its outputs, unchanged.
pub fn raw_outputs(gpu: &mut dyn Gpu, head: &Head, mut offset: usize) {
    let per_image = head.outputs_per_image() as u64;
    for &input in &head.inputs {
        let per_image = Argument::Bytes(bytes_of(&per_image));
        let arguments = [Argument::Tensor(input), per_image, Argument::Outputs(offset)];
        gpu.launch(c"raw_outputs", Threads::Indices(input.pixels() * input.channels), &arguments);
        offset += input.shape().elements();
    }
}

/// The widths and heights of the cases' truths, in fractions of the image.
const SHAPES: [[f32; 2]; 5] = [[0.06, 0.1], [0.2, 0.35], [0.4, 0.25], [0.55, 0.6], [0.3, 0.05]];

/// A conformance case on random predictions. Its levels have strides of 8, 16 and so on.
#[derive(Clone)]
pub struct Case {
    pub name: &'static str,
    pub objective: Arc<dyn Objective>,
    pub input: Size,
    /// The number of truths of each image.
    pub truths: &'static [usize],
}

/// Adds an output case and a loss case for each, and puts the first into the quick suite.
/// `draw(objective, rng, channel)` makes a prediction.
pub fn add_cases(suite: &mut Suite, cases: Vec<Case>, draw: Draw) {
    for (i, case) in cases.into_iter().enumerate() {
        let (layout, for_output) = (Layout::ALL[i % 4], case.clone());
        let name = format!("{}, {}", case.objective.name(), case.name);
        let output = suite.add("HeadOutput", &name, layout, move |b| {
            let head = for_output.random_head(b, draw);
            b.head_output(head);
        });
        output.quick = i == 0;
        let loss = suite.add("HeadLoss", &name, layout, move |b| {
            b.truths(case.truths, &SHAPES, case.objective.classes());
            let head = case.random_head(b, draw);
            b.head_loss(head);
        });
        (loss.quick, loss.rerun) = (i == 0, i == 0);
    }
}

type Draw = fn(&dyn Objective, &mut Rng, usize) -> f32;

impl Case {
    fn random_head(&self, b: &mut Builder, draw: Draw) -> Head {
        let (Size { width, height }, channels) = (self.input, self.objective.channels());
        let cells =
            |level: usize| Size::new(width.div_ceil(8 << level), height.div_ceil(8 << level));
        let levels: Vec<_> = (0..channels.len()).map(cells).collect();
        let inputs = levels.iter().zip(channels).map(|(cells, channels)| {
            let extent = [self.truths.len(), cells.height, cells.width, channels];
            b.input_of(extent, |rng, channel| draw(&*self.objective, rng, channel))
        });
        let (kernels, inputs) = (self.objective.clone(), inputs.collect());
        Head { kernels, grids: Grids { input: self.input, levels }, inputs }
    }
}
