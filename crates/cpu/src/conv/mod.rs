//! Chooses the algorithm for a convolution's forward pass, data gradient and weight gradient.
//!
//! The data gradient is itself a convolution, of the output's gradient with the transposed
//! weights, so the forward kernels compute it too.

mod depthwise;
mod direct;
mod direct_gradient;
mod epilogue;
mod partials;
mod sweep;
mod weights;
mod winograd;

pub use partials::Partials;
pub use weights::binarize;

use super::context::Context;
use super::simd::{Vector, prefers_narrow};
use super::tensor::{Ptr, Tensor};
use darknet_ops::{Conv, Filter, Target, View, Window};
use sweep::Sweep;
use weights::Weights;

/// Computes `target = source * weights`, or `+=` with `accumulate`.
#[derive(Clone, Copy)]
struct Convolution<'a> {
    source: Tensor,
    target: Tensor,
    accumulate: bool,
    weights: Weights,
    window: Window,
    groups: usize,
    /// The forward op, which specifies the epilogue. `None` when computing the data gradient.
    forward: Option<&'a Conv>,
}

impl Convolution<'_> {
    fn compute<V: Vector>(&self, context: &mut Context<'_>) {
        let tensors = [self.source, self.target];
        if prefers_narrow::<V>(self.target.channels) {
            self.compute::<V::Narrow>(context);
        } else if is_depthwise(tensors, self.groups) {
            depthwise::convolve::<V>(context, self);
        } else if winograd::is_applicable::<V>(tensors, self.window, self.groups) {
            winograd::convolve::<V>(context, self);
        } else if winograd::is_applicable::<V::Narrow>(tensors, self.window, self.groups) {
            winograd::convolve::<V::Narrow>(context, self);
        } else {
            direct::convolve::<V>(context, self);
        }
    }

    /// The passes of the window: 1 forward, and one for each stride phase in the data gradient.
    fn sweeps(&self) -> usize {
        if self.forward.is_some() { 1 } else { self.window.y.stride * self.window.x.stride }
    }

    /// Sweep 0 has the most positions.
    fn sweep(&self, index: usize) -> Sweep {
        match self.forward {
            Some(_) => Sweep::forward(self.window, &self.source, &self.target),
            None => Sweep::backward(self.window, &self.source, &self.target, index),
        }
    }

    /// The filter's cells (taps), in the order in which their weights are packed.
    fn taps_by_sweep(&self) -> impl Iterator<Item = usize> {
        let sweeps = (0..self.sweeps()).map(|index| self.sweep(index));
        sweeps.flat_map(|sweep| (0..sweep.taps()).map(move |tap| sweep.weight(tap)))
    }

    /// The index of a sweep's first tap in `taps_by_sweep`.
    fn first_tap(&self, sweep: usize) -> usize {
        (0..sweep).map(|earlier| self.sweep(earlier).taps()).sum()
    }

    /// Each task sums batch statistics separately, so with them the tasks must not depend on the
    /// number of threads.
    const fn has_statistics(&self) -> bool {
        matches!(self.forward, Some(Conv { statistics: Some(_), .. }))
    }

    const fn wanted_tasks(&self, context: &Context<'_>) -> usize {
        const TASKS_WITH_STATISTICS: usize = 48;
        if self.has_statistics() { TASKS_WITH_STATISTICS } else { context.wanted_tasks() }
    }
}

/// `gradient += input * output_gradient`, summed over the pixels.
#[derive(Clone, Copy)]
struct WeightGradient {
    input: Tensor,
    output_gradient: Tensor,
    gradient: Ptr,
    window: Window,
    groups: usize,
}

fn is_depthwise([source, target]: [Tensor; 2], groups: usize) -> bool {
    source.channels == groups && target.channels == groups
}

pub fn forward<V: Vector>(context: &mut Context<'_>, op: &Conv) {
    let Filter { window, groups, .. } = op.filter;
    let (source, target) = (context.tensor(&op.input), context.tensor(&op.output));
    let weights = Weights::new(context, &op.filter, target.channels, false);
    Convolution { source, target, accumulate: false, weights, window, groups, forward: Some(op) }
        .compute::<V>(context);
}

pub fn backward_data<V: Vector>(
    context: &mut Context<'_>,
    filter: &Filter,
    output_gradient: &View,
    &Target { view, accumulate }: &Target,
) {
    let Filter { window, groups, .. } = *filter;
    let (source, target) = (context.tensor(output_gradient), context.tensor(&view));
    let weights = Weights::new(context, filter, source.channels, true);
    Convolution { source, target, accumulate, weights, window, groups, forward: None }
        .compute::<V>(context);
}

pub fn backward_weights<V: Vector>(
    context: &mut Context<'_>,
    &Filter { weights, window, groups }: &Filter,
    input: &View,
    output_gradient: &View,
) {
    let tensors @ [input, output_gradient] = [input, output_gradient].map(|v| context.tensor(v));
    let gradient = context.gradient(weights);
    let op = WeightGradient { input, output_gradient, gradient, window, groups };
    if is_depthwise(tensors, groups) {
        depthwise::weight_gradient::<V>(context, &op);
    } else if winograd::is_applicable::<V>(tensors, window, groups) {
        winograd::weight_gradient::<V>(context, &op);
    } else if winograd::is_applicable::<V::Narrow>(tensors, window, groups) {
        winograd::weight_gradient::<V::Narrow>(context, &op);
    } else {
        direct_gradient::weight_gradient::<V>(context, &op);
    }
}
