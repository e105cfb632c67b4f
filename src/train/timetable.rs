//! The iterations at which a run resizes, evaluates and saves. A resumed run keeps the same ones.

use super::Job;
use super::sizes::RandomSizes;
use crate::geometry::Size;
use std::time::Duration;

/// The fewest iterations between evaluations, however small the training set.
const SHORTEST_EVALUATION_PERIOD: u64 = 100;
/// Without `savelast=`, `_last.weights` is saved at most this often. On Google Drive each replaced
/// file goes to the trash, where it counts against the quota.
const DEFAULT_LAST_SAVE_INTERVAL: Duration = Duration::from_secs(180);

#[derive(Clone, Copy, Debug)]
pub struct Timetable {
    pub max_batches: u64,
    /// The input size before any `random=` scaling.
    pub size: Size,
    pub batch: usize,
    pub subdivisions: usize,
    pub random: Option<RandomSizes>,
    pub dynamic_minibatch: bool,
    evaluations: Option<Evaluations>,
    /// The iterations between checkpoints that are named by iteration, such as `_1000.weights`.
    pub numbered_weights_period: u64,
    /// The iterations between saves of `_last.weights`.
    pub last_weights_period: u64,
    /// A save of `_last.weights` is skipped if the previous one is more recent than this.
    pub min_last_save_interval: Duration,
}

#[derive(Clone, Copy, Debug)]
struct Evaluations {
    first: u64,
    period: u64,
}

impl Timetable {
    pub fn new(job: &Job, size: Size, subdivisions: usize) -> Self {
        let (net, options) = (&job.model.net, &job.options);
        let images = f64::from(options.map_epochs) * job.training_set.len() as f64;
        let period = SHORTEST_EVALUATION_PERIOD.max((images / net.batch as f64) as u64);
        let first = period.max(job.model.recipe.schedule.burn_in);
        let max_batches = net.length.iterations().unwrap_or(0);
        let default_period = if max_batches < 10_000 { 1000 } else { 10_000 };
        Self {
            max_batches,
            size,
            batch: net.batch,
            subdivisions,
            random: RandomSizes::new(size, net.resize_step, job.detector.random),
            dynamic_minibatch: net.dynamic_minibatch,
            evaluations: options.map.then_some(Evaluations { first, period }),
            numbered_weights_period: options
                .save_weights
                .or(job.data.save_weights)
                .unwrap_or(default_period),
            last_weights_period: job.data.save_last.unwrap_or(100),
            min_last_save_interval: match job.data.save_last {
                Some(_) => Duration::ZERO,
                None => DEFAULT_LAST_SAVE_INTERVAL,
            },
        }
    }

    /// Returns an iteration's input size, and the number of images in each of its mini-batches.
    pub fn batch_shape(&self, iteration: u64, seed: u64) -> (Size, usize) {
        let size = self.random.map(|random| random.at(iteration, self.max_batches, seed));
        self.batch_shape_at_size(size.unwrap_or(self.size))
    }

    /// Every value that `batch_shape` can return.
    pub fn batch_shapes(&self) -> Vec<(Size, usize)> {
        let sizes = self.random.map_or_else(|| vec![self.size], |random| random.all());
        sizes.into_iter().map(|size| self.batch_shape_at_size(size)).collect()
    }

    pub fn largest_batch_shape(&self) -> (Size, usize) {
        self.batch_shape_at_size(self.random.map_or(self.size, |random| random.largest()))
    }

    fn batch_shape_at_size(&self, size: Size) -> (Size, usize) {
        let images = self.batch / self.subdivisions;
        let dynamic = self.random.filter(|_| self.dynamic_minibatch);
        (size, dynamic.map_or(images, |random| random.dynamic_mini_batch(images, size)))
    }

    pub fn resizes_at(&self, iteration: u64) -> bool {
        self.random.is_some() && RandomSizes::picks_new_size_at(iteration)
    }

    /// The first iteration at or after `iteration` that is followed by an evaluation.
    pub fn next_evaluation(&self, iteration: u64) -> Option<u64> {
        let Evaluations { first, period } = self.evaluations?;
        let wait = iteration.saturating_sub(first).next_multiple_of(period);
        Some(first.saturating_add(wait).min(self.max_batches))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn evaluations_start_after_burn_in_and_include_the_last_iteration() {
        let timetable = Timetable {
            max_batches: 1500,
            size: Size::new(416, 416),
            batch: 64,
            subdivisions: 8,
            random: None,
            dynamic_minibatch: false,
            evaluations: Some(Evaluations { first: 1000, period: 150 }),
            numbered_weights_period: 1000,
            last_weights_period: 100,
            min_last_save_interval: Duration::ZERO,
        };
        let due: Vec<_> = (0..=1500).filter(|&t| timetable.evaluates_at(t)).collect();
        assert_eq!(due, [1000, 1150, 1300, 1450, 1500]);
        assert_eq!([1, 1001].map(|t| timetable.next_evaluation(t)), [Some(1000), Some(1150)]);
    }
}
