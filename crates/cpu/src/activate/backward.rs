//! The gradient of batch norm or bias and activation, in two passes: one sums, one propagates.

use super::FusedActivation;
use super::pixels::Pixels;
use crate::activation_fn::{ActivationFn, specialized};
use crate::context::Context;
use crate::simd::{Arithmetic, Group, Vector, for_lanes, vectorized};
use crate::tensor::{CACHE_LINE, Ptr, Split, Tensor};
use darknet_ops::{ActivateBackward, Activation, Affine, Param, Pointwise, View};
use std::ops::Range;

pub fn backward<V: Vector>(context: &mut Context<'_>, op: &ActivateBackward) {
    let pass = Backward::new(context, &op.input, &op.pointwise, &op.output_gradient);
    let correction = match op.pointwise.affine {
        Affine::Batch { norm, moments } => {
            let learned = op.learn.then_some([norm.biases, norm.scales]);
            Some(pass.batch_norm_correction::<V>(context, &moments, learned))
        }
        Affine::Bias(biases) if op.learn => {
            pass.add_bias_gradient::<V>(context, biases);
            None
        }
        _ => None,
    };
    let (target, accumulate) = (op.input_gradient.view, op.input_gradient.accumulate);
    let target = context.tensor(&target);
    context.parallel(pass.tasks.count(), |task, _| {
        // SAFETY: each task has separate pixels.
        unsafe { pass.propagate::<V>(correction, target, accumulate, pass.tasks.range(task)) };
    });
}

pub fn bias_backward<V: Vector>(context: &mut Context<'_>, gradient: &View, biases: Param) {
    Backward::new(context, gradient, &Pointwise::bare(Activation::Linear), gradient)
        .add_bias_gradient::<V>(context, biases);
}

/// The gradient's path through the batch statistics. With d the gradient before the activation, the
/// input's gradient is `scale * d + slope * x + offset`.
#[derive(Clone, Copy)]
struct Correction {
    slopes: Ptr,
    offsets: Ptr,
}

#[derive(Clone, Copy)]
struct Backward {
    input: Tensor,
    gradient: Tensor,
    fused: FusedActivation,
    tasks: Split,
}

impl Backward {
    fn new(
        context: &mut Context<'_>,
        input: &View,
        pointwise: &Pointwise,
        gradient: &View,
    ) -> Self {
        let fused = FusedActivation::new(context, pointwise, input.channels);
        let (input, gradient) = (context.tensor(input), context.tensor(gradient));
        Self { input, gradient, fused, tasks: input.split_pixels() }
    }

    fn add_bias_gradient<V: Vector>(&self, context: &mut Context<'_>, biases: Param) {
        // The centres do not matter here, since the sum of `d * (x - centre)` is ignored.
        let (centres, gradients) = (self.fused.shifts, context.gradient(biases));
        // SAFETY: the callback runs once for each channel.
        self.sum::<V>(context, centres, &|c, sum, _| unsafe {
            (gradients + c).set((gradients + c).get() + sum);
        });
    }

    fn batch_norm_correction<V: Vector>(
        &self,
        context: &mut Context<'_>,
        moments: &View,
        learned: Option<[Param; 2]>,
    ) -> Correction {
        let moments = context.tensor(moments);
        let learned = learned.map(|params| params.map(|param| context.gradient(param)));
        let [slopes, offsets] = [(); 2].map(|()| context.workspace(self.input.channels));
        let count = self.input.pixels() as f32;
        // SAFETY: the callback runs once for each channel.
        self.sum::<V>(context, moments.pixel(0), &|c, sum, centred_sum| unsafe {
            let (mean, inverse) = ((moments.pixel(0) + c).get(), (moments.pixel(1) + c).get());
            let (scale, normalized_sum) = ((self.fused.scales + c).get(), centred_sum * inverse);
            let slope = -scale * inverse * normalized_sum / count;
            (slopes + c).set(slope);
            (offsets + c).set(-scale * sum / count - slope * mean);
            if let Some([biases, scales]) = learned {
                (biases + c).set((biases + c).get() + sum);
                (scales + c).set((scales + c).get() + normalized_sum);
            }
        });
        Correction { slopes, offsets }
    }

    /// Calls `on_channel` with each channel, its sum of d, and its sum of `d * (x - centre)`.
    fn sum<V: Vector>(
        &self,
        context: &mut Context<'_>,
        centres: Ptr,
        on_channel: &(dyn Fn(usize, f32, f32) + Sync),
    ) {
        let (channels, tasks) = (self.input.channels, self.tasks.count());
        let row = channels.next_multiple_of(CACHE_LINE);
        let partials = context.workspace(tasks * 2 * row);
        let rows = |task: usize| [partials + task * 2 * row, partials + (task * 2 + 1) * row];
        context.parallel(tasks, |task, _| {
            // SAFETY: each task has two rows of its own.
            unsafe { self.sum_pixels::<V>(centres, rows(task), self.tasks.range(task)) };
        });
        let blocks = Split::new(channels, CACHE_LINE, CACHE_LINE);
        context.parallel(blocks.count(), |block, _| {
            let (block, mut totals) = (blocks.range(block), [[0.0; CACHE_LINE]; 2]);
            for task in 0..tasks {
                for (totals, row) in totals.iter_mut().zip(rows(task)) {
                    // SAFETY: the partial sums are complete.
                    let partials = unsafe { (row + block.start).slice(block.len()) };
                    totals.iter_mut().zip(partials).for_each(|(sum, &x)| *sum += f64::from(x));
                }
            }
            for (i, channel) in block.enumerate() {
                on_channel(channel, totals[0][i] as f32, totals[1][i] as f32);
            }
        });
    }

    unsafe fn sum_pixels<V: Vector>(
        self,
        centres: Ptr,
        [sums, products]: [Ptr; 2],
        range: Range<usize>,
    ) {
        let (Self { input, gradient, fused, .. }, function) = (self, self.fused.function);
        vectorized!(V, {
            specialized!(function, {
                for (index, pixels) in Pixels::of(range).enumerate() {
                    for_lanes!(V, input.channels, |c, lanes| {
                        // SAFETY: the pixels are in bounds, and the caller provides the rows.
                        unsafe {
                            let (scale, shift) = fused.affine::<V>(c, lanes);
                            let x = pixels.load::<V>(&input, c, lanes);
                            let d = function.slope(x.mul_add(scale, shift))
                                * pixels.load(&gradient, c, lanes);
                            let centred = x - Group::of((centres + c).load(lanes));
                            (sums + c).put(d.total(), lanes, index > 0);
                            (products + c).put((d * centred).total(), lanes, index > 0);
                        }
                    });
                }
            })
        });
    }

    unsafe fn propagate<V: Vector>(
        self,
        correction: Option<Correction>,
        target: Tensor,
        accumulate: bool,
        range: Range<usize>,
    ) {
        let (Self { input, gradient, fused, .. }, function) = (self, self.fused.function);
        vectorized!(V, {
            specialized!(function, {
                for pixels in Pixels::of(range) {
                    for_lanes!(V, input.channels, |c, lanes| {
                        // SAFETY: the caller guarantees access to the pixels. Each value is read
                        // before the one in its place is written.
                        unsafe {
                            let (scale, shift) = fused.affine::<V>(c, lanes);
                            let x = pixels.load::<V>(&input, c, lanes);
                            let d = function.slope(x.mul_add(scale, shift))
                                * pixels.load(&gradient, c, lanes);
                            let mut result = match correction {
                                Some(Correction { slopes, offsets }) => {
                                    let slope = Group::of((slopes + c).load(lanes));
                                    let offset = Group::of((offsets + c).load(lanes));
                                    d.mul_add(scale, x.mul_add(slope, offset))
                                }
                                None => d * scale,
                            };
                            if accumulate {
                                result = result + pixels.load(&target, c, lanes);
                            }
                            pixels.store(&target, result, c, lanes, false);
                        }
                    });
                }
            })
        });
    }
}
