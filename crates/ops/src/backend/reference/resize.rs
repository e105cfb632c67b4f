//! The reference backend's resize.

use super::interpreter::Interpreter;
use super::tensor::{Tensor, extent};
use crate::backend::Store;
use crate::{Request, Source, SourceAxis, View};

/// OpenCV's weights are multiples of 1 / 2048.
const WEIGHT_ONE: i64 = 2048;

impl Interpreter<'_> {
    pub fn request(&self, image: usize) -> Request {
        let floats = &self.stores.get(Store::Requests)[image * Request::FLOATS..];
        bytemuck::pod_read_unaligned(bytemuck::cast_slice(&floats[..Request::FLOATS]))
    }

    pub fn resize(&mut self, output: View) {
        let sources: Vec<_> = (0..output.images).map(|image| self.request(image).source).collect();
        let resized = Tensor::from_fn(extent(&output), |[image, y, x, channel]| {
            let source = &sources[image];
            let Some((down, across)) = taps(source, source.y, y).zip(taps(source, source.x, x))
            else {
                return f64::from(source.fill);
            };
            let bytes = &self.inputs.images[source.offset as usize..];
            let (width, height) = (source.x.length as usize, source.y.length as usize);
            let corners = down.0.map(|row| {
                across.0.map(|column| {
                    if source.is_planar == 0 {
                        let byte = if source.is_reversed == 0 {
                            channel
                        } else {
                            output.channels - 1 - channel
                        };
                        return f64::from(bytes[(row * width + column) * output.channels + byte]);
                    }
                    let at = 4 * ((channel * height + row) * width + column);
                    f64::from(bytemuck::pod_read_unaligned::<f32>(&bytes[at..at + 4]))
                })
            });
            match (source.is_planar, source.is_fixed_point) {
                (0, 0) => blend(corners, across.1, down.1) / 255.0,
                (0, _) => blend_bytes(corners, across.1, down.1) / 255.0,
                _ => blend(corners, across.1, down.1),
            }
        });
        self.put(output.assign(), resized);
    }
}

/// The two pixels around an output, and the weight of the second, if the image covers the output.
fn taps(source: &Source, axis: SourceAxis, output: usize) -> Option<([usize; 2], f32)> {
    let output = (output as u32).checked_sub(axis.start).filter(|&at| at < axis.outputs)?;
    let last = axis.length as usize - 1;
    let at = if source.is_centred != 0 {
        ((f64::from(output) + 0.5) * axis.scale - 0.5) as f32
    } else if output + 1 == axis.outputs {
        last as f32
    } else {
        output as f32 * axis.scale as f32
    };
    Some(([0.0, 1.0].map(|step| ((at.floor() + step) as usize).min(last)), at - at.floor()))
}

fn blend(corners: [[f64; 2]; 2], across: f32, down: f32) -> f64 {
    let between = |[first, second]: [f64; 2], weight| first + (second - first) * f64::from(weight);
    between(corners.map(|row| between(row, across)), down)
}

fn blend_bytes(corners: [[f64; 2]; 2], across: f32, down: f32) -> f64 {
    let [across, down] = [across, down].map(|w| (w * WEIGHT_ONE as f32).round_ties_even() as i64);
    let [top, bottom] = corners
        .map(|[left, right]| (left as i64 * (WEIGHT_ONE - across) + right as i64 * across) >> 4);
    ((((top * (WEIGHT_ONE - down)) >> 16) + ((bottom * down) >> 16) + 2) >> 2) as f64
}
