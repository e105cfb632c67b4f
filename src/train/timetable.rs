//! What each iteration trains on and at which rates, and when a run evaluates and saves. All of it
//! follows from the cfg, the training set and the seed, so a resumed run keeps to the same.

use super::pacing::{Pacing, RunSize};
use super::sizes::RandomSizes;
use super::{Epoch, Job, StartingPoint};
use crate::error::{Error, Result};
use crate::geometry::Size;
use crate::loader::{BatchRequest, EpochBatch, Epochs, SampleSettings};
use crate::model::Model;
use crate::session::Iteration;
use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

/// In a run by iterations, the fewest between evaluations, however small the training set.
const SHORTEST_EVALUATION_PERIOD: u64 = 100;
/// Without `savelast=`, `_last.weights` is saved at most this often. On Google Drive each replaced
/// file goes to the trash, where it counts against the quota.
const DEFAULT_LAST_SAVE_INTERVAL: Duration = Duration::from_secs(180);
/// As for `max_batches`.
const MAX_ITERATIONS: u64 = i32::MAX as u64;

#[derive(Clone, Debug)]
pub struct Timetable {
    model: Arc<Model>,
    seed: u64,
    pub pacing: Pacing,
    /// In a run by epochs: their number, and how each is cut into mini-batches.
    epochs: Option<(u64, Epochs)>,
    /// The number of the last iteration.
    pub iterations: u64,
    /// The input size before any `random=` scaling or `rect=1` trimming.
    pub size: Size,
    pub batch: usize,
    pub subdivisions: usize,
    pub random: Option<RandomSizes>,
    evaluations: Option<Evaluations>,
    /// The iterations between checkpoints that are named by iteration, such as `_1000.weights`.
    pub numbered_weights_period: u64,
    /// The iterations between saves of `_last.weights`.
    pub last_weights_period: u64,
    /// A save of `_last.weights` is skipped if the previous one is more recent than this.
    pub min_last_save_interval: Duration,
}

#[derive(Clone, Copy, Debug)]
enum Evaluations {
    ByIterations { first: u64, period: u64 },
    ByEpochs { period: f32 },
}

impl Evaluations {
    fn of(job: &Job) -> Option<Self> {
        job.validation_set.as_ref()?;
        let (net, epochs) = (&job.model.net, job.options.map_epochs);
        if net.length.epochs().is_some() {
            return Some(Self::ByEpochs { period: epochs.unwrap_or(1.0) });
        }
        let images = f64::from(epochs.unwrap_or(4.0)) * job.training_set.len() as f64;
        let period = SHORTEST_EVALUATION_PERIOD.max((images / net.batch as f64) as u64);
        Some(Self::ByIterations { first: period.max(job.model.recipe.schedule.burn_in), period })
    }

    fn next(self, iteration: u64, pacing: &Pacing) -> u64 {
        match self {
            Self::ByIterations { first, period } => {
                let wait = iteration.saturating_sub(first).next_multiple_of(period);
                first.saturating_add(wait).min(pacing.iterations())
            }
            Self::ByEpochs { period } => pacing.end_of_period(iteration, period),
        }
    }
}

impl Timetable {
    pub fn new(job: &Job, start: &StartingPoint, size: Size, subdivisions: usize) -> Result<Self> {
        let (net, options) = (&job.model.net, &job.options);
        let pacing = pacing(job, start, subdivisions)?;
        let settings = SampleSettings::new(&job.model, start.seed)?;
        let cut = || Epochs::new(&job.training_set, &settings, net.batch / subdivisions);
        let iterations = pacing.iterations();
        let default_period = if iterations < 10_000 { 1000 } else { 10_000 };
        Ok(Self {
            model: Arc::clone(&job.model),
            seed: start.seed,
            pacing,
            epochs: net.length.epochs().map(|count| (count, cut())),
            iterations,
            size,
            batch: net.batch,
            subdivisions,
            random: RandomSizes::new(size, net.resize_step, job.detector.random),
            evaluations: Evaluations::of(job),
            numbered_weights_period: options
                .save_weights
                .or(job.data.save_weights)
                .unwrap_or(default_period),
            last_weights_period: job.data.save_last.unwrap_or(100),
            min_last_save_interval: match job.data.save_last {
                Some(_) => Duration::ZERO,
                None => DEFAULT_LAST_SAVE_INTERVAL,
            },
        })
    }

    /// The largest input that a job can train on, whatever its subdivisions.
    pub fn largest_size(job: &Job) -> Size {
        let (size, step) = (job.model.net.input.size(), job.model.net.resize_step);
        RandomSizes::new(size, step, job.detector.random).map_or(size, |random| random.largest())
    }

    pub fn iteration(&self, number: u64) -> Iteration {
        let batch = self.full_batch_shape(number).1 * self.subdivisions;
        Iteration {
            number,
            last: self.iterations,
            seed: self.seed,
            rates: self.model.recipe.rates(&self.pacing.position(number), self.seed),
            mini_batches: self.mini_batches(number),
            batch,
            images_seen: match self.epochs {
                Some(_) => self.pacing.images_after(number - 1),
                // Darknet's count, which is off with `dynamic_minibatch`.
                None => (number - 1) * batch as u64,
            },
        }
    }

    /// `None` in a run by iterations.
    pub fn epoch_of(&self, iteration: u64) -> Option<Epoch> {
        let &(last, _) = self.epochs.as_ref()?;
        Some(Epoch { number: self.pacing.epoch_of(iteration) + 1, last })
    }

    pub fn mini_batches(&self, iteration: u64) -> usize {
        self.pacing.mini_batches(iteration).count()
    }

    /// Mini-batch `index` of an iteration, as the loader is asked for it.
    pub fn request(&self, iteration: u64, index: usize) -> BatchRequest {
        let (size, images) = self.full_batch_shape(iteration);
        let Some((count, epochs)) = &self.epochs else {
            return BatchRequest::random(iteration, index, images, size);
        };
        let (epoch, in_epoch) = self.pacing.epoch_and_index(self.number_of(iteration, index));
        let EpochBatch { first_image, images, size } =
            epochs.mini_batch(epoch, in_epoch as usize, size);
        let mosaic = self.model.net.augment.has_mosaic_in(epoch, *count);
        BatchRequest { iteration, index, epoch: Some(epoch), first_image, images, size, mosaic }
    }

    pub fn requests(&self, iteration: u64) -> impl Iterator<Item = BatchRequest> {
        (0..self.mini_batches(iteration)).map(move |index| self.request(iteration, index))
    }

    /// See [`Pacing::progress`].
    pub fn progress(&self, request: &BatchRequest) -> f32 {
        self.pacing.progress(self.number_of(request.iteration, request.index))
    }

    fn number_of(&self, iteration: u64, index: usize) -> u64 {
        self.pacing.end_of(iteration - 1) + index as u64
    }

    /// An iteration's input size and mini-batch, before an epoch's end or `rect=1` reduces them.
    pub fn full_batch_shape(&self, iteration: u64) -> (Size, usize) {
        let size = self.random.map(|random| random.at(iteration, self.iterations, self.seed));
        self.full_batch_shape_at(size.unwrap_or(self.size))
    }

    fn full_batch_shape_at(&self, size: Size) -> (Size, usize) {
        let images = self.batch / self.subdivisions;
        let dynamic = self.random.filter(|_| self.model.net.dynamic_minibatch);
        (size, dynamic.map_or(images, |random| random.dynamic_mini_batch(images, size)))
    }

    /// Every size and number of images that `request` can return.
    pub fn batch_shapes(&self) -> Vec<(Size, usize)> {
        let sizes = self.random.map_or_else(|| vec![self.size], |random| random.all());
        let mut shapes: Vec<_> = sizes.into_iter().flat_map(|size| self.shapes_at(size)).collect();
        // With `rect=1`, two of `random=`'s sizes may be trimmed to the same.
        shapes.sort_by_key(|&(size, images)| (size.width, size.height, Reverse(images)));
        shapes.dedup();
        shapes
    }

    pub fn largest_batch_shape(&self) -> (Size, usize) {
        self.shapes_at(self.random.map_or(self.size, |random| random.largest()))[0]
    }

    /// Largest first.
    fn shapes_at(&self, size: Size) -> Vec<(Size, usize)> {
        match &self.epochs {
            Some((_, epochs)) => epochs.shapes(size),
            None => vec![self.full_batch_shape_at(size)],
        }
    }

    pub fn resizes_at(&self, iteration: u64) -> bool {
        self.random.is_some() && RandomSizes::picks_new_size_at(iteration)
    }

    /// The first iteration at or after `iteration` that is followed by an evaluation.
    pub fn next_evaluation(&self, iteration: u64) -> Option<u64> {
        self.evaluations.map(|evaluations| evaluations.next(iteration, &self.pacing))
    }

    pub fn evaluates_at(&self, iteration: u64) -> bool {
        self.next_evaluation(iteration) == Some(iteration)
    }

    pub fn saves_numbered_at(&self, iteration: u64) -> bool {
        iteration.is_multiple_of(self.numbered_weights_period)
    }

    /// Also true at each numbered checkpoint, since only `_last.weights` can be resumed exactly.
    pub fn saves_last_at(&self, iteration: u64) -> bool {
        iteration.is_multiple_of(self.last_weights_period) || self.saves_numbered_at(iteration)
    }
}

fn pacing(job: &Job, start: &StartingPoint, subdivisions: usize) -> Result<Pacing> {
    let (model, images) = (&job.model, job.training_set.len() as u64);
    let [mini_batch, subdivisions] =
        [model.net.batch / subdivisions, subdivisions].map(|n| n as u64);
    let size = RunSize { length: model.net.length, images, mini_batch, subdivisions };
    // `StartingPoint` has already refused weights that have reached `max_batches`.
    let epochs = size.length.epochs().unwrap_or(0);
    let Some(pacing) = Pacing::new(size, &model.recipe.warmup, start.completed) else {
        let error = Error::new(format!("these weights have been trained for all {epochs} epochs"));
        let error = error.in_file(job.options.weights.as_ref().unwrap_or(&model.path));
        return Err(error.remedy("add -clear to train on them from the start, or raise epochs"));
    };
    if pacing.iterations() > MAX_ITERATIONS {
        let cause =
            format!("{epochs} epochs of {images} images are over {MAX_ITERATIONS} iterations");
        return Err(Error::new(cause).in_file(&model.path).remedy("lower epochs"));
    }
    Ok(pacing)
}

#[cfg(test)]
mod tests {
    use super::super::pacing::Completed;
    use super::*;
    use crate::recipe::{Length, Warmup};

    #[test]
    fn evaluations_start_after_burn_in_and_include_the_last_iteration() {
        let length = Length::Iterations(1500);
        let size = RunSize { length, images: 100, mini_batch: 8, subdivisions: 8 };
        let pacing = Pacing::new(size, &Warmup::default(), Completed::default()).unwrap();
        let next = |t| Evaluations::ByIterations { first: 1000, period: 150 }.next(t, &pacing);
        let due: Vec<_> = (0..=1500).filter(|&t| next(t) == t).collect();
        assert_eq!(due, [1000, 1150, 1300, 1450, 1500]);
        assert_eq!([1, 1001].map(next), [1000, 1150]);
    }
}
