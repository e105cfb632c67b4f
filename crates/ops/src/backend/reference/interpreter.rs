//! Runs the reference backend's ops. Each reads all operands before it writes a result, so in-place
//! ops need no special care.

use super::tensor::{Tensor, extent, positions};
use super::update;
use crate::backend::Store;
use crate::backend::host::Stores;
use crate::tiles::Collage;
use crate::{Element, Inputs, Op, Param, Target, View};
use std::ops::Range;

pub struct Interpreter<'a> {
    /// The memory that holds every buffer of the program.
    pub block: &'a mut [u8],
    /// The offset of each buffer in `block`.
    pub buffers: &'a [usize],
    /// The arrays that outlive a run: parameters, gradients, optimiser state and outputs.
    pub stores: &'a mut Stores,
    pub inputs: Inputs<'a>,
}

impl Interpreter<'_> {
    pub fn execute(&mut self, op: &Op) {
        match *op {
            Op::LoadPixels { output } => self.put(output.assign(), self.load_pixels(&output)),
            Op::LoadTiles { output } => self.put(output.assign(), self.load_tiles(&output)),
            Op::LoadPlanes { offset, output } => {
                self.put(output.assign(), self.load_planes(offset, &output));
            }
            Op::Resize { output } => self.resize(output),
            Op::Export { input, offset } => self.export(&input, offset),

            Op::Conv(conv) => self.conv(&conv),
            Op::ConvBackwardData { filter, output_gradient, input_gradient } => {
                self.conv_backward_data(&filter, &output_gradient, input_gradient);
            }
            Op::ConvBackwardWeights { filter, input, output_gradient } => {
                self.conv_backward_weights(&filter, &input, &output_gradient);
            }
            Op::Binarize { weights, binary, filters } => self.binarize(weights, binary, filters),

            Op::Moments { input, statistics } => {
                self.compute_moments(&self.get(&input), &statistics)
            }
            Op::Activate { input, pointwise, residual, output } => {
                self.put(output.assign(), self.activate(&self.get(&input), &pointwise, residual));
            }
            Op::ActivateBackward(op) => self.activate_backward(&op),
            Op::BiasBackward { output_gradient, biases } => {
                self.add_gradient(biases, self.get(&output_gradient).channel_sums());
            }
            Op::NormalizeChannels { kind, input, output } => {
                self.put(output.assign(), Self::normalize(kind, self.get(&input)));
            }
            Op::NormalizeChannelsBackward { kind, output, output_gradient, input_gradient } => {
                let (output, upstream) = (self.get(&output), self.get(&output_gradient));
                self.put(input_gradient, Self::normalize_backward(kind, &output, &upstream));
            }

            Op::LayerNorm { norm, input, output } => self.layer_norm(&norm, &input, output),
            Op::LayerNormBackward { norm, input, output_gradient, input_gradient, learn } => {
                self.layer_norm_backward(&norm, [&input, &output_gradient], input_gradient, learn);
            }

            Op::Attention { attention, input, output } => self.attention(attention, &input, output),
            Op::AttentionBackward { attention, input, output_gradient, input_gradient } => {
                self.attention_backward(attention, &input, &output_gradient, input_gradient);
            }

            Op::WindowAttention { attention, input, output } => {
                self.window_attention(&attention, &input, output);
            }
            Op::WindowAttentionBackward {
                attention,
                input,
                output_gradient,
                input_gradient,
                learn,
            } => {
                self.window_attention_backward(
                    &attention,
                    [&input, &output_gradient],
                    input_gradient,
                    learn,
                );
            }

            Op::MaxPool { window, input, output, argmax } => {
                self.max_pool(window, &input, output, argmax);
            }
            Op::MaxPoolBackward { window, argmax, output_gradient, input_gradient } => {
                self.max_pool_backward(window, &argmax, &output_gradient, input_gradient);
            }
            Op::AveragePool { window, input, output } => self.average_pool(window, &input, output),
            Op::AveragePoolBackward { window, output_gradient, input_gradient } => {
                self.average_pool_backward(window, &output_gradient, input_gradient);
            }

            Op::Zero { output } => self.put(output.assign(), Tensor::zeros(extent(&output))),
            Op::Copy { input, output } => self.put(output, self.get(&input)),
            Op::Upsample { factor, scale, input, output } => {
                self.upsample(factor, scale, &input, output);
            }
            Op::Downsample { factor, scale, input, output } => {
                self.downsample(factor, scale, &input, output);
            }
            Op::Reorder { reorder, input, output } => self.reorder(reorder, &input, output),
            Op::Multiply { left, right, output } => self.multiply(&left, &right, output),
            Op::Weigh { blend, term, input, output } => self.weigh(&blend, term, &input, output),
            Op::WeighBackward { blend, term, input, output_gradient } => {
                self.weigh_backward(&blend, term, &input, &output_gradient);
            }
            Op::DropPath { drop, input, residual, output } => {
                self.drop_path(drop, &input, residual, output);
            }
            Op::Dropout { dropout, input, output } => self.dropout(&dropout, &input, output),

            Op::HeadOutput { ref head, offset } => self.head_output(head, offset),
            Op::Detect(ref op) => self.detect(op),
            Op::HeadLoss { ref head, index, ref gradients } => {
                self.head_loss(head, index, gradients);
            }
            Op::Update(ref op) => update::step(op, &self.inputs.scalars, self.stores),
        }
    }

    pub fn get(&self, view: &View) -> Tensor {
        let buffer = &self.block[self.buffers[view.buffer.0]..];
        let mut values = Vec::with_capacity(view.pixels() * view.channels);
        for pixel in 0..view.pixels() {
            let bytes = &buffer[pixel_bytes(view, pixel)];
            if view.element == Element::U16 {
                values.extend(bytemuck::cast_slice::<_, u16>(bytes).iter().map(|&v| f64::from(v)));
            } else {
                values.extend(bytemuck::cast_slice::<_, f32>(bytes).iter().map(|&v| f64::from(v)));
            }
        }
        Tensor { extent: extent(view), values }
    }

    pub fn put(&mut self, Target { view, accumulate }: Target, tensor: Tensor) {
        assert_eq!(tensor.extent, extent(&view), "a result must have the shape of its view");
        let buffer = &mut self.block[self.buffers[view.buffer.0]..];
        for (pixel, values) in tensor.values.chunks(view.channels).enumerate() {
            let bytes = &mut buffer[pixel_bytes(&view, pixel)];
            if view.element == Element::U16 {
                for (cell, &value) in bytemuck::cast_slice_mut(bytes).iter_mut().zip(values) {
                    *cell = value as u16;
                }
                continue;
            }
            for (cell, &value) in bytemuck::cast_slice_mut(bytes).iter_mut().zip(values) {
                *cell = if accumulate { (f64::from(*cell) + value) as f32 } else { value as f32 };
            }
        }
    }

    pub fn parameter(&self, param: Param) -> Vec<f64> {
        self.stores.get(Store::Parameters)[param.range()].iter().map(|&v| f64::from(v)).collect()
    }

    pub fn add_gradient(&mut self, param: Param, terms: Vec<f64>) {
        assert_eq!(terms.len(), param.len, "a gradient must have the length of its tensor");
        let gradients = &mut self.stores.get_mut(Store::Gradients)[param.range()];
        for (gradient, term) in gradients.iter_mut().zip(terms) {
            *gradient = (f64::from(*gradient) + term) as f32;
        }
    }

    fn load_pixels(&self, output: &View) -> Tensor {
        let bytes = &self.inputs.images[..output.pixels() * output.channels];
        let values = bytes.iter().map(|&byte| f64::from(byte) / 255.0).collect();
        Tensor { extent: extent(output), values }
    }

    fn load_tiles(&self, output: &View) -> Tensor {
        let input = self.inputs.images;
        Tensor::from_fn(extent(output), |[image, y, x, channel]| {
            let pixel = Collage::of_image(input, image).pixel(input, output.channels, [x, y]);
            f64::from(pixel[channel]) / 255.0
        })
    }

    fn load_planes(&self, offset: usize, output: &View) -> Tensor {
        let planes = &bytemuck::cast_slice::<_, f32>(self.inputs.images)[offset..];
        let extent = extent(output);
        Tensor::from_fn(extent, |at| f64::from(planes[Tensor::planar_offset(extent, at)]))
    }

    fn export(&mut self, input: &View, offset: usize) {
        let Tensor { extent, values } = self.get(input);
        let planes = &mut self.stores.get_mut(Store::Outputs)[offset..];
        for (at, value) in positions(extent).zip(values) {
            planes[Tensor::planar_offset(extent, at)] = value as f32;
        }
    }
}

/// The bytes of a view's channels of one pixel, within its buffer.
fn pixel_bytes(view: &View, pixel: usize) -> Range<usize> {
    let first = pixel * view.stride + view.first;
    first * view.element.bytes()..(first + view.channels) * view.element.bytes()
}
