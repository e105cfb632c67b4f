//! Runs a training iteration: forward and backward passes that sum gradients, then one update.

use super::{Averaging, ProgramKind, Session, blueprint, unplanned_error};
use crate::backend::Store;
use crate::error::Result;
use crate::geometry::Size;
use crate::model::{InputFormat, Task, Variant};
use crate::ops::{Inputs, LossSums, Optimizer, Scalars, Truths};
use crate::recipe::Rates;
use crate::rng;

/// DropBlock reaches its full strength after this fraction of the iterations.
const DROPBLOCK_RAMP: f32 = 0.85;

#[derive(Clone, Copy, Debug)]
pub struct Iteration {
    /// The iteration's number, counted from 1.
    pub number: u64,
    /// The number of the run's last iteration.
    pub last: u64,
    pub seed: u64,
    pub rates: Rates,
    /// The number of mini-batches over all devices. In warm-up there are fewer than were planned.
    pub mini_batches: usize,
    /// The number of images that the iteration has with all its planned mini-batches, each full.
    pub batch: usize,
    /// The number of images trained on before.
    pub images_seen: u64,
}

#[cfg(test)]
impl Iteration {
    /// A whole iteration with the cfg's settings, past any warm-up.
    pub fn for_test(model: &crate::model::Model, number: u64) -> Self {
        let (net, last) = (&model.net, model.net.length.iterations().unwrap_or(number));
        Self {
            number,
            last,
            seed: 0,
            rates: model.recipe.rates(&crate::recipe::Position::of_iteration(number, last), 0),
            mini_batches: net.subdivisions,
            batch: net.batch,
            images_seen: (number - 1) * net.batch as u64,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct MiniBatch<'a> {
    pub size: Size,
    pub images: &'a [u8],
    pub truths: Truths<'a>,
    /// The mini-batch's index within the iteration.
    pub index: usize,
    /// How far the run has come, from 0 in its first epoch to 1 in its last.
    pub progress: f32,
}

#[derive(Clone, Copy, Debug)]
pub struct Outcome<'a> {
    /// A loss, the rate or a gradient was not finite, so nothing has changed.
    pub skipped: bool,
    /// By mini-batch and then by head. Those of mini-batches that were not run are 0.
    pub losses: &'a [LossSums],
}

impl Session {
    /// Accumulates a mini-batch's gradients and batch statistics. A GPU may only queue the work.
    pub fn train(&mut self, batch: &MiniBatch<'_>, iteration: &Iteration) -> Result<()> {
        let images = batch.truths.starts.len().saturating_sub(1);
        let planned = self.workload.training.as_ref().map_or(0, |training| training.mini_batches);
        let batches_left = iteration.mini_batches.checked_sub(batch.index + 1);
        let batches_left = batches_left.filter(|_| iteration.mini_batches <= planned);
        let batches_left = batches_left.ok_or_else(|| unplanned_error("so many mini-batches"))?;
        let is_planned_length = |variant: Variant| {
            let (bytes, planned) =
                (batch.images.len(), blueprint::image_bytes(&self.model, variant));
            bytes == planned
                || bytes < planned && matches!(variant.input, InputFormat::Tiles { .. })
        };
        let is_match = |kind| match kind {
            ProgramKind::Run(variant) => {
                matches!(variant.task, Task::Train { iteration: from, .. } if from <= iteration.number)
                    && (variant.size, variant.images) == (batch.size, images)
                    && is_planned_length(variant)
                    && batch.truths.boxes.len() <= self.capacity.truths
            }
            ProgramKind::Update(_) => false,
        };
        let program = self.programs.iter_mut().rfind(|program| is_match(program.kind));
        let program = program.ok_or_else(|| unplanned_error("this mini-batch"))?;
        for (head, assignments) in program.heads.iter().zip(&mut self.assignments) {
            assignments.clear();
            head.objective.assign(&head.grids, batch.truths, assignments);
        }
        let first_image = batch.index * (iteration.batch / planned);
        let seen = iteration.images_seen + (first_image + images) as u64;
        let ramp = (iteration.number - 1) as f32 / (DROPBLOCK_RAMP * iteration.last.max(1) as f32);
        let keep = self.model.recipe.rolling_momentum;
        let scalars = Scalars {
            dropout_key: rng::key(iteration.seed, rng::Purpose::Dropout, &[iteration.number]),
            iteration: iteration.number as u32,
            first_image: first_image as u32,
            first_loss: (batch.index * program.heads.len()) as u32,
            images_seen: seen.try_into().unwrap_or(u32::MAX),
            dropblock_ramp: ramp.min(1.0),
            rolling_weight: (1.0 - keep) * keep.powi(batches_left as i32),
            progress: batch.progress,
            ..Scalars::default()
        };
        let (images, truths, assignments) = (batch.images, batch.truths, &self.assignments[..]);
        program.run(&mut *self.backend, &Inputs { images, truths, assignments, scalars })
    }

    /// Applies the summed gradients to the parameters and clears them. A GPU may only queue the
    /// work. Starts or applies the weights' moving average, if that is due.
    pub fn update(&mut self, iteration: &Iteration) -> Result<Option<Averaging>> {
        if self.model.recipe.delivers_average() && !self.is_averaging {
            self.start_averaging()?;
        }
        let (Iteration { number, last, rates, .. }, recipe) = (*iteration, &self.model.recipe);
        let average = recipe.average.filter(|_| self.is_averaging);
        // Darknet's Adam corrects its bias by the run's iteration, however old its moments are.
        let is_adamw = matches!(recipe.optimizer, Optimizer::AdamW(_));
        let scalars = Scalars {
            iteration: (if is_adamw { number - self.moments_start } else { number }) as u32,
            skip: (!rates.rate.is_finite()).into(),
            rolling_decay: recipe.rolling_momentum.powi(iteration.mini_batches as i32),
            rate: rates.rate,
            bias_rate: rates.extra_bias_rate,
            momentum: rates.momentum,
            batch: iteration.batch as f32,
            average_keep: average.map_or(1.0, |average| average.keep(number, last)),
            ..Scalars::default()
        };
        let is_match = |kind| matches!(kind, ProgramKind::Update(from) if from <= iteration.number);
        let program = self.programs.iter_mut().rfind(|program| is_match(program.kind));
        let program = program.ok_or_else(|| unplanned_error("this iteration"))?;
        program.run(&mut *self.backend, &Inputs { scalars, ..Inputs::default() })?;
        self.advance_average(number, last)
    }

    /// Waits for the last update, but not for the mini-batches that were queued after it.
    pub fn outcome(&mut self) -> Result<Outcome<'_>> {
        self.backend.read(Store::Outcome, 0, &mut self.outcome)?;
        let losses = bytemuck::cast_slice(&self.outcome[1..]);
        Ok(Outcome { skipped: self.outcome[0] != 0.0, losses })
    }
}
