//! The reference backend's detection heads. They call `HeadKernels`, whose scalar code is in f32
//! like Darknet's, and which the golden tests compare with Darknet's numbers.

use super::interpreter::Interpreter;
use super::tensor::{Tensor, extent};
use crate::backend::Store;
use crate::{Head, LossInputs, LossSums, LossTotals, Predictions, ScalarMath, View, Word};

impl Interpreter<'_> {
    pub fn head_output(&mut self, head: &Head, mut offset: usize) {
        let activations = head.kernels.plane_activations();
        for input in &head.inputs {
            let (cells, channels) = (input.height * input.width, input.channels);
            for (pixel, values) in self.read_f32(input).chunks(channels).enumerate() {
                let (image, cell) = (pixel / cells, pixel % cells);
                let first = offset + image * head.outputs_per_image();
                let outputs = &mut self.stores.get_mut(Store::Outputs)[first..];
                if activations.is_empty() {
                    head.kernels.activate(values, &mut outputs[cell * channels..][..channels]);
                }
                for (channel, activation) in (0..channels).zip(activations.iter().cycle()) {
                    outputs[channel * cells + cell] = activation.apply(values[channel]);
                }
            }
            offset += cells * channels;
        }
    }

    pub fn head_loss(&mut self, head: &Head, index: usize, gradients: &[View]) {
        let (inputs, kernels) = (self.inputs, &head.kernels);
        let values: Vec<_> = head.inputs.iter().map(|input| self.read_f32(input)).collect();
        let levels: Vec<_> = (values.iter().zip(&head.inputs))
            .map(|(values, &View { channels, .. })| Predictions {
                values,
                channels,
                stride: channels,
            })
            .collect();
        let images = head.inputs[0].images;
        let words = 0..kernels.match_words(&head.grids, images);
        let matches: Vec<_> = words.map(|_| Word::new(f32::NAN.to_bits())).collect();
        let batch = LossInputs {
            grids: &head.grids,
            images,
            levels: &levels,
            truths: inputs.truths,
            search: &inputs.truths,
            math: &ScalarMath,
            assignments: &inputs.assignments[index],
            matches: &matches,
            images_seen: inputs.scalars.images_seen,
            progress: inputs.scalars.progress,
        };
        let stages = (0..).map_while(|stage| kernels.match_tasks(&head.grids, images, stage));
        for (stage, tasks) in stages.enumerate() {
            // Backwards, so that a head that relies on the order differs from other backends.
            (0..tasks).rev().for_each(|task| kernels.match_truths(&batch, stage, task));
        }

        let mut totals = LossTotals::default();
        for (level, view) in gradients.iter().enumerate() {
            let mut gradient = vec![f32::NAN; view.pixels() * view.channels];
            for (pixel, values) in gradient.chunks_mut(view.channels).enumerate() {
                totals.add(kernels.loss(&batch, level, pixel, values));
            }
            let values = gradient.into_iter().map(f64::from).collect();
            self.put(view.assign(), Tensor { extent: extent(view), values });
        }
        let offset = (inputs.scalars.first_loss as usize + index) * LossSums::FLOATS;
        self.stores.write(Store::Losses, offset, &totals.sums().0);
    }

    fn read_f32(&self, view: &View) -> Vec<f32> {
        self.get(view).values.into_iter().map(|value| value as f32).collect()
    }
}
