//! The optimiser's step: one pass measures the gradients, and a second applies them.

mod muon;

use super::context::Context;
use super::simd::{Vector, vectorized};
use super::tensor::{CACHE_LINE, Ptr, Split, chunks};
use darknet_ops::backend::Store;
use darknet_ops::{Adam, Optimizer, Param, Scalars, Trainable, Update};
use std::mem::take;
use std::ops::Range;

const FLOATS_PER_TASK: usize = 32 << 10;
/// A chunk small enough to stay in the L1 cache between the loops over it.
const FLOATS_AT_A_TIME: usize = 512;

/// What every part of one step shares.
#[derive(Clone, Copy)]
struct Step<'a> {
    update: &'a Update,
    scalars: Scalars,
    /// The factor that clips the gradients.
    clipping: f32,
    weights: Ptr,
    gradients: Ptr,
    momenta: Ptr,
    variances: Ptr,
    muon_momenta: Ptr,
    averages: Ptr,
}

pub fn step<V: Vector>(context: &mut Context<'_>, update: &Update) {
    let trained = || update.tensors.iter().map(|tensor| tensor.param);
    let params = || trained().chain(update.rolling.iter().copied());
    let end = params().map(|param| param.range().end).max().unwrap_or(0);
    let tasks = Split::new(end, FLOATS_PER_TASK, CACHE_LINE);
    let partial_sums = context.workspace(2 * tasks.count());
    let scratch = muon::Scratch::reserve(context, update);
    if !context.is_running() {
        return;
    }
    let in_task = |param: Param, task: usize| {
        let range = tasks.range(task);
        param.offset.clamp(range.start, range.end)..param.range().end.clamp(range.start, range.end)
    };
    let gradients = context.store(Store::Gradients, 0, end);

    // Squares of finite floats cannot overflow in f64, so their sum also shows what is not finite.
    let partial_sum = |task: usize| (partial_sums + 2 * task).0.cast::<f64>();
    // SAFETY: nothing writes the gradients meanwhile, and each task has its own aligned sum.
    context.parallel(tasks.count(), |task, _| unsafe {
        let squares = |param| {
            let range = in_task(param, task);
            sum_of_squares::<V>((gradients + range.start).slice(range.len()))
        };
        let is_finite = update.rolling.iter().all(|&param| squares(param).is_finite());
        *partial_sum(task) = if is_finite { trained().map(squares).sum() } else { f64::NAN };
    });
    // SAFETY: the tasks have ended.
    let squares: f64 = (0..tasks.count()).map(|task| unsafe { *partial_sum(task) }).sum();
    let scalars = context.inputs.scalars;
    // SAFETY: no task is running, and the two stores do not overlap.
    let (losses, outcome) = unsafe {
        let whole = |store, floats| context.store(store, 0, floats).slice_mut(floats);
        let sums = update.is_loss.len();
        (whole(Store::Losses, sums), whole(Store::Outcome, 1 + sums))
    };
    let is_finite = squares.is_finite() && update.has_finite_losses(losses);
    let skip = scalars.skip != 0 || !is_finite;
    outcome[0] = f32::from(skip);
    outcome[1..].copy_from_slice(losses);
    losses.fill(0.0);
    if skip {
        // SAFETY: each task has its own range of the gradients.
        return context.parallel(tasks.count(), |task, _| unsafe {
            for range in params().map(|param| in_task(param, task)) {
                (gradients + range.start).slice_mut(range.len()).fill(0.0);
            }
        });
    }

    let array = |store, is_used: bool| context.store(store, 0, if is_used { end } else { 0 });
    let state = |store| array(store, update.optimizer.stores().contains(&store));
    let step = Step {
        update,
        scalars,
        clipping: update.clipping_factor(squares) as f32,
        weights: array(Store::Parameters, true),
        gradients,
        momenta: state(Store::Momentum),
        variances: state(Store::Variance),
        muon_momenta: state(Store::MuonMomentum),
        averages: array(Store::Average, update.average),
    };
    update.matrices().for_each(|tensor| muon::step::<V>(context, &step, tensor, scratch));
    // SAFETY: each task has its own range of every array.
    context.parallel(tasks.count(), |task, _| unsafe {
        for tensor in &update.tensors {
            for range in chunks(in_task(tensor.param, task), FLOATS_AT_A_TIME) {
                step.optimize::<V>(tensor, range.clone());
                step.average::<V>(range);
            }
        }
        for range in update.rolling.iter().map(|&param| in_task(param, task)) {
            for index in range.clone() {
                let (value, gradient) = (step.weights + index, gradients + index);
                value.set(scalars.rolling_decay * value.get() + gradient.get());
                gradient.set(0.0);
            }
            step.average::<V>(range);
        }
    });
}

fn sum_of_squares<V: Vector>(values: &[f32]) -> f64 {
    vectorized!(V, {
        let square = |value: &f32| f64::from(*value) * f64::from(*value);
        let (lines, rest) = values.as_chunks::<CACHE_LINE>();
        let mut sums = [0.0; CACHE_LINE];
        for line in lines {
            sums.iter_mut().zip(line).for_each(|(sum, value)| *sum += square(value));
        }
        sums.into_iter().chain(rest.iter().map(square)).sum()
    })
}

impl Step<'_> {
    fn rate_of(&self, tensor: &Trainable) -> f32 {
        self.scalars.rate * tensor.rate + self.scalars.bias_rate * tensor.bias_rate
    }

    /// # Safety
    /// No other thread may use `range` of any array.
    unsafe fn optimize<V: Vector>(&self, tensor: &Trainable, range: Range<usize>) {
        let Trainable { decay, max_update, max_value, repeats, .. } = *tensor;
        let Scalars { batch, momentum, iteration, .. } = self.scalars;
        let (rate, clipping, batch_decay) = (self.rate_of(tensor), self.clipping, decay * batch);
        // Not `f32::clamp`, whose possible panic would keep the loops from being vectorised.
        let limit = |x: f32, maximum: f32| if x.abs() > maximum { maximum.copysign(x) } else { x };
        let adam_step = |Adam { b1, b2, epsilon }| {
            let unbias = |b| (1.0 - f64::powf(b, iteration.into())).recip() as f32;
            let (rate, unbias) = (rate * unbias(b1.into()), unbias(b2.into()));
            #[inline(always)]
            move |d: f32, m: &mut f32, v: &mut f32| {
                *m = b1 * *m + (1.0 - b1) * d;
                *v = b2 * *v + (1.0 - b2) * d * d;
                rate * *m / ((*v * unbias).sqrt() + epsilon)
            }
        };
        vectorized!(V, {
            // SAFETY: the caller guarantees access to the range in each array that the update uses.
            let slice = |array: Ptr| unsafe { (array + range.start).slice_mut(range.len()) };
            for _ in 0..repeats {
                let gradients = slice(self.gradients).iter_mut().map(|g| clipping * take(g));
                let state = slice(self.weights).iter_mut().zip(gradients).zip(slice(self.momenta));
                match self.update.optimizer {
                    Optimizer::Sgd => {
                        let rate = rate / batch;
                        for ((w, g), m) in state {
                            let u = limit(*m + (g - batch_decay * *w), max_update);
                            (*w, *m) = (limit(*w + rate * u, max_value), momentum * u);
                        }
                    }
                    Optimizer::Adam(adam) => {
                        let step = adam_step(adam);
                        for (((w, g), m), v) in state.zip(slice(self.variances)) {
                            let d = limit(g - batch_decay * *w, max_update);
                            *w = limit(*w + step(d, m, v), max_value);
                        }
                    }
                    Optimizer::AdamW(adam) => {
                        let (step, shrink) = (adam_step(adam), rate * decay);
                        for (((w, g), m), v) in state.zip(slice(self.variances)) {
                            *w = limit(*w + (step(g, m, v) - shrink * *w), max_value);
                        }
                    }
                    Optimizer::Nesterov | Optimizer::MuSgd => {
                        for ((w, g), m) in state {
                            let d = g - decay * *w;
                            *m = momentum * *m + d;
                            *w = limit(*w + rate * (d + momentum * *m), max_value);
                        }
                    }
                }
            }
        });
    }

    /// # Safety
    /// No other thread may use `range` of the weights or their average.
    unsafe fn average<V: Vector>(&self, range: Range<usize>) {
        if !self.update.average {
            return;
        }
        let share = 1.0 - self.scalars.average_keep;
        vectorized!(V, {
            // SAFETY: guaranteed by the caller.
            let slice = |array: Ptr| unsafe { (array + range.start).slice_mut(range.len()) };
            for (average, w) in slice(self.averages).iter_mut().zip(slice(self.weights)) {
                *average += share * (*w - *average);
            }
        });
    }
}
