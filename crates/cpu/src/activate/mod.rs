//! Applies batch norm or bias, activation and residual in one pass.

mod backward;
mod pixels;

pub use backward::{backward, bias_backward};

use super::activation_fn::{ActivationFn, Rectifier, specialized};
use super::context::Context;
use super::simd::{Arithmetic, Group, Vector, for_lanes, vectorized};
use super::tensor::{Ptr, Tensor};
use darknet_ops::{Activation, Affine, Param, Pointwise, View};
use pixels::{Pixels, Values};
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

    /// The same for sums that are still in registers, if that takes only a few instructions.
    pub const fn in_registers(self, residual: Option<Tensor>) -> Option<Finish> {
        match self.function {
            ActivationFn::Rectifier(function) if !self.adds_first => {
                Some(Finish { scales: self.scales, shifts: self.shifts, function, residual })
            }
            _ => None,
        }
    }

    /// `output = fused(input) + residual`, for some pixels and channels.
    ///
    /// # Safety
    /// The ranges must lie inside the tensors, and no other thread may use them in `output`. With
    /// `streams`, the output must be [`Tensor::is_aligned`].
    pub unsafe fn apply<V: Vector>(
        self,
        [input, output]: [Tensor; 2],
        residual: Option<Tensor>,
        range: Range<usize>,
        channels: Range<usize>,
        streams: bool,
    ) {
        let (first, function) = (channels.start, self.function);
        let (before, after) = if self.adds_first { (residual, None) } else { (None, residual) };
        vectorized!(V, {
            specialized!(function, {
                for pixels in Pixels::of(range) {
                    for_lanes!(V, channels.len(), |offset, lanes| {
                        let c = first + offset;
                        // SAFETY: the caller guarantees access to these channels of the pixels.
                        unsafe {
                            let (scale, shift) = self.affine::<V>(c, lanes);
                            let mut y = pixels.load::<V>(&input, c, lanes).mul_add(scale, shift);
                            if let Some(residual) = &before {
                                y = y + pixels.load(residual, c, lanes);
                            }
                            y = function.value(y);
                            if let Some(residual) = &after {
                                y = y + pixels.load(residual, c, lanes);
                            }
                            pixels.store(&output, y, c, lanes, streams);
                        }
                    });
                }
            });
            if streams {
                V::end_streaming();
            }
        });
    }

    #[inline(always)]
    unsafe fn affine<V: Vector>(&self, c: usize, lanes: usize) -> (Values<V>, Values<V>) {
        // SAFETY: the caller guarantees access to the channels.
        unsafe {
            (Group::of((self.scales + c).load(lanes)), Group::of((self.shifts + c).load(lanes)))
        }
    }
}

/// `rectifier(x * scale + shift) + residual`, which a convolution applies before it stores a sum.
#[derive(Clone, Copy, Debug)]
pub struct Finish {
    scales: Ptr,
    shifts: Ptr,
    function: Rectifier,
    residual: Option<Tensor>,
}

impl Finish {
    /// For the part of the output that starts at this pixel and channel.
    #[inline(always)]
    pub fn skip(mut self, pixels: usize, channels: usize) -> Self {
        (self.scales, self.shifts) = (self.scales + channels, self.shifts + channels);
        if let Some(residual) = &mut self.residual {
            residual.start = residual.pixel(pixels) + channels;
        }
        self
    }

    /// Finishes a vector of channels, from `c` on, of up to `N` consecutive pixels.
    ///
    /// # Safety
    /// The pixels and the channels must exist.
    #[inline(always)]
    pub unsafe fn apply<V: Vector, const N: usize>(
        &self,
        sums: &mut [V; N],
        pixels: Range<usize>,
        c: usize,
        lanes: usize,
    ) {
        // SAFETY: guaranteed by the caller.
        unsafe {
            let (scale, shift) = ((self.scales + c).load(lanes), (self.shifts + c).load(lanes));
            for sum in sums.iter_mut() {
                *sum = self.function.value(sum.mul_add(scale, shift));
            }
            if let Some(residual) = &self.residual {
                for (i, sum) in sums.iter_mut().enumerate() {
                    if i < pixels.end - pixels.start {
                        *sum = *sum
                            + ((residual.pixel(pixels.start) + c).opaque() + i * residual.stride)
                                .load(lanes);
                    }
                }
            }
        }
    }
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
    let streams = input != output && context.streams(&tensors[1]);
    context.parallel(tasks.count(), |task, _| {
        let (pixels, channels) = (tasks.range(task), 0..output.channels);
        // SAFETY: each task has separate pixels.
        unsafe { fused.apply::<V>(tensors, residual, pixels, channels, streams) };
    });
}
