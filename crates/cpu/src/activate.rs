//! Applies batch norm or bias, activation and residual in one pass, and their gradient in two.

use super::activation_fn::{ActivationFn, specialized};
use super::context::Context;
use super::prefetch::prefetch;
use super::simd::{Vector, for_lanes, vectorized};
use super::tensor::{CACHE_LINE, Ptr, Split, Tensor, chunks};
use darknet_ops::{ActivateBackward, Activation, Affine};
use darknet_ops::{Param, Pointwise, View};
use std::ops::Range;

/// A [`Pointwise`] folded into `function(x * scale + shift)`.
#[derive(Clone, Copy, Debug)]
pub struct FusedActivation {
    scales: Ptr,
    shifts: Ptr,
    function: ActivationFn,
    /// Whether a residual is added before the function.
    adds_first: bool,
}

impl FusedActivation {
    pub fn new(context: &mut Context<'_>, pointwise: &Pointwise, channels: usize) -> Self {
        let per_batch = matches!(pointwise.affine, Affine::Batch { .. });
        let [scales, shifts] = [(); 2].map(|()| {
            if per_batch { context.workspace(channels) } else { context.prepared_buffer(channels) }
        });
        if context.is_running() && (per_batch || context.is_preparing()) {
            // SAFETY: both arrays were just reserved, and no task is running.
            unsafe {
                let (scales, shifts) = (scales.slice_mut(channels), shifts.slice_mut(channels));
                fold(context, &pointwise.affine, scales, shifts);
            }
        }
        let adds_first = pointwise.activation == Activation::ResidualRelu;
        Self { scales, shifts, function: ActivationFn::new(pointwise.activation), adds_first }
    }

    /// `output = fused(input) + residual`, for some pixels and channels.
    ///
    /// # Safety
    /// The ranges must lie inside the tensors, and no other thread may use them in `output`.
    pub unsafe fn apply<V: Vector>(
        self,
        [input, output]: [Tensor; 2],
        residual: Option<Tensor>,
        pixels: Range<usize>,
        channels: Range<usize>,
    ) {
        let (first, function) = (channels.start, self.function);
        let step = pixels_at_a_time(channels.len());
        let (before, after) = if self.adds_first { (residual, None) } else { (None, residual) };
        vectorized!(V, {
            specialized!(function, {
                for pixels in chunks(pixels, step) {
                    for_lanes!(V, channels.len(), |offset, lanes| {
                        let c = first + offset;
                        // SAFETY: the caller guarantees access to these channels of the pixels.
                        unsafe {
                            let (scale, shift) = self.affine::<V>(c, lanes);
                            for pixel in pixels.clone() {
                                let x: V = fetch(&input, pixel, c, lanes);
                                let mut y = x.mul_add(scale, shift);
                                if let Some(residual) = &before {
                                    y = y + fetch(residual, pixel, c, lanes);
                                }
                                y = function.value(y);
                                if let Some(residual) = &after {
                                    y = y + fetch(residual, pixel, c, lanes);
                                }
                                (output.pixel(pixel) + c).store(y, lanes);
                            }
                        }
                    });
                }
            })
        });
    }

    #[inline(always)]
    unsafe fn affine<V: Vector>(&self, c: usize, lanes: usize) -> (V, V) {
        // SAFETY: the caller guarantees access to the channels.
        unsafe { ((self.scales + c).load(lanes), (self.shifts + c).load(lanes)) }
    }
}

/// How many pixels one vector of channels is applied to while its constants are in registers. With
/// more, the accesses would no longer be nearly sequential.
fn pixels_at_a_time(channels: usize) -> usize {
    (256 / channels).max(4)
}

/// Loads channels of a pixel, and prefetches memory further on.
#[inline(always)]
unsafe fn fetch<V: Vector>(tensor: &Tensor, pixel: usize, c: usize, lanes: usize) -> V {
    const FLOATS_AHEAD: usize = 2048;
    let at = tensor.pixel(pixel) + c;
    prefetch((at + FLOATS_AHEAD).0);
    // SAFETY: the caller guarantees access to the channels.
    unsafe { at.load(lanes) }
}

/// # Safety
/// No task may be running.
unsafe fn fold(context: &Context<'_>, affine: &Affine, scales: &mut [f32], shifts: &mut [f32]) {
    // SAFETY: nothing writes parameters or moments meanwhile.
    let values = |param: Param| unsafe { context.param(param).slice(param.len) };
    scales.fill(1.0);
    let (norm, means) = match *affine {
        Affine::Identity => return shifts.fill(0.0),
        Affine::Bias(biases) => return shifts.copy_from_slice(values(biases)),
        Affine::Rolling(norm) => {
            for (scale, variance) in scales.iter_mut().zip(values(norm.rolling_variances)) {
                *scale = (variance + norm.epsilon).sqrt().recip();
            }
            (norm, values(norm.rolling_means))
        }
        Affine::Batch { norm, moments } => {
            let moments = context.tensor(&moments);
            // SAFETY: as above.
            let [means, inverses] = [0, 1].map(|i| unsafe { moments.pixel(i).slice(scales.len()) });
            scales.copy_from_slice(inverses);
            (norm, means)
        }
    };
    let (gains, biases) = (values(norm.scales), values(norm.biases));
    for (c, (scale, shift)) in scales.iter_mut().zip(shifts).enumerate() {
        *scale *= gains[c];
        *shift = biases[c] - means[c] * *scale;
    }
}

pub fn forward<V: Vector>(
    context: &mut Context<'_>,
    [input, output]: [&View; 2],
    pointwise: &Pointwise,
    residual: Option<&View>,
) {
    let tensors = [context.tensor(input), context.tensor(output)];
    let residual = residual.map(|view| context.tensor(view));
    let fused = FusedActivation::new(context, pointwise, output.channels);
    let tasks = tensors[1].split_pixels();
    context.parallel(tasks.count(), |task, _| {
        // SAFETY: each task has separate pixels.
        unsafe { fused.apply::<V>(tensors, residual, tasks.range(task), 0..output.channels) };
    });
}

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
        let Self { input, gradient, fused, .. } = self;
        let (function, step) = (fused.function, pixels_at_a_time(input.channels));
        vectorized!(V, {
            specialized!(function, {
                for pixels in chunks(range.clone(), step) {
                    for_lanes!(V, input.channels, |c, lanes| {
                        let (mut sum, mut product) = (V::zero(), V::zero());
                        // SAFETY: the pixels are in bounds, and the caller provides the rows.
                        unsafe {
                            let (scale, shift) = fused.affine::<V>(c, lanes);
                            let centre = (centres + c).load(lanes);
                            for pixel in pixels.clone() {
                                let x: V = fetch(&input, pixel, c, lanes);
                                let d = function.slope(x.mul_add(scale, shift))
                                    * fetch(&gradient, pixel, c, lanes);
                                (sum, product) = (sum + d, d.mul_add(x - centre, product));
                            }
                            (sums + c).put(sum, lanes, pixels.start > range.start);
                            (products + c).put(product, lanes, pixels.start > range.start);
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
        pixels: Range<usize>,
    ) {
        let Self { input, gradient, fused, .. } = self;
        let (function, step) = (fused.function, pixels_at_a_time(input.channels));
        vectorized!(V, {
            specialized!(function, {
                for pixels in chunks(pixels, step) {
                    for_lanes!(V, input.channels, |c, lanes| {
                        // SAFETY: the caller guarantees access to the pixels. Each value is read
                        // before the one in its place is written.
                        unsafe {
                            let (scale, shift) = fused.affine::<V>(c, lanes);
                            let (slope, offset) = match correction {
                                Some(Correction { slopes, offsets }) => {
                                    ((slopes + c).load(lanes), (offsets + c).load(lanes))
                                }
                                None => (V::zero(), V::zero()),
                            };
                            for pixel in pixels.clone() {
                                let x: V = fetch(&input, pixel, c, lanes);
                                let d = function.slope(x.mul_add(scale, shift))
                                    * fetch(&gradient, pixel, c, lanes);
                                let result = d.mul_add(scale, x.mul_add(slope, offset));
                                (target.pixel(pixel) + c).put(result, lanes, accumulate);
                            }
                        }
                    });
                }
            })
        });
    }
}
