//! Groups a run's mini-batches into iterations, and places each in its epoch and in the warm-up.
//!
//! Mini-batches are numbered from 0 over the whole run. In a run by epochs, warm-up raises the
//! number in an iteration from 1 to `subdivisions`, and an iteration may span the end of an epoch.

use crate::recipe::{Length, Position, Warmup};
use std::ops::Range;

/// The sizes that a run's pacing follows from.
#[derive(Clone, Copy, Debug)]
pub struct RunSize {
    pub length: Length,
    /// The number of images in the training set.
    pub images: u64,
    pub mini_batch: u64,
    pub subdivisions: u64,
}

/// How far an earlier run has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Completed {
    pub iterations: u64,
    pub images: u64,
    /// The number of images in each of its epochs, or 0 if it did not count epochs.
    pub epoch_images: u64,
}

#[derive(Clone, Debug)]
pub struct Pacing {
    size: RunSize,
    /// The number of mini-batches in the warm-up, and in the whole run.
    warmup: u64,
    total: u64,
    /// Never empty. The last lasts to the end of the run, which may cut an iteration short.
    stretches: Vec<Stretch>,
}

/// Consecutive iterations of `length` mini-batches each.
#[derive(Clone, Copy, Debug)]
struct Stretch {
    /// The number of iterations, and of mini-batches, that come before.
    iterations: u64,
    mini_batches: u64,
    length: u64,
}

impl RunSize {
    const fn mini_batches_per_epoch(&self) -> u64 {
        self.images.div_ceil(self.mini_batch)
    }

    /// The mini-batch at which a run by epochs goes on. It keeps its epoch even if the set or the
    /// mini-batch has changed size, and then repeats a few images rather than leave any out.
    fn resumed_mini_batch(&self, completed: Completed) -> u64 {
        let epoch_images =
            if completed.epoch_images > 0 { completed.epoch_images } else { self.images };
        let (epoch, images) = (completed.images / epoch_images, completed.images % epoch_images);
        let per_epoch = self.mini_batches_per_epoch();
        epoch
            .saturating_mul(per_epoch)
            .saturating_add((images / self.mini_batch).min(per_epoch - 1))
    }
}

impl Pacing {
    /// Returns `None` if nothing of the run is left. Only iterations after `completed` may be asked
    /// about, though `end_of` also knows the last that was completed.
    pub fn new(size: RunSize, warmup: &Warmup, completed: Completed) -> Option<Self> {
        let RunSize { length, images, mini_batch, subdivisions } = size;
        let (first, total, per_epoch) = match length {
            Length::Iterations(count) => {
                let per_epoch = images as f64 / mini_batch as f64;
                (completed.iterations * subdivisions, count * subdivisions, per_epoch)
            }
            Length::Epochs(count) => {
                let per_epoch = size.mini_batches_per_epoch();
                (size.resumed_mini_batch(completed), count * per_epoch, per_epoch as f64)
            }
        };
        let warmup = warmup.mini_batches(total as f64 / per_epoch, per_epoch);
        let mut pacing = Self { size, warmup, total, stretches: Vec::new() };
        let mut next = Stretch { iterations: completed.iterations, mini_batches: first, length: 1 };
        while next.mini_batches < total {
            // Lengths never fall, since the number that is wanted only rises.
            while next.length < pacing.wanted_at(next.mini_batches + next.length - 1) {
                next.length += 1;
            }
            if pacing.stretches.last().is_none_or(|last| last.length != next.length) {
                pacing.stretches.push(next);
            }
            if next.length == subdivisions {
                break;
            }
            next.iterations += 1;
            next.mini_batches += next.length;
        }
        (first < total).then_some(pacing)
    }

    /// The number of mini-batches that must have been summed for an iteration to end at this one.
    fn wanted_at(&self, mini_batch: u64) -> u64 {
        let RunSize { length, subdivisions, .. } = self.size;
        if length.epochs().is_none() || mini_batch >= self.warmup {
            return subdivisions;
        }
        let gained = (mini_batch * (subdivisions - 1)) as f64 / self.warmup as f64;
        (1.0 + gained).round_ties_even() as u64
    }

    /// The number of the run's last iteration.
    pub fn iterations(&self) -> u64 {
        self.iteration_of(self.total - 1)
    }

    pub const fn total_mini_batches(&self) -> u64 {
        self.total
    }

    fn iteration_of(&self, mini_batch: u64) -> u64 {
        let stretch = self.stretch(|stretch| stretch.mini_batches <= mini_batch);
        stretch.iterations + (mini_batch - stretch.mini_batches) / stretch.length + 1
    }

    /// The number of mini-batches that are complete after `iteration`.
    pub fn end_of(&self, iteration: u64) -> u64 {
        let stretch = self.stretch(|stretch| stretch.iterations <= iteration);
        (stretch.mini_batches + (iteration - stretch.iterations) * stretch.length).min(self.total)
    }

    fn stretch(&self, has_begun: impl Fn(&Stretch) -> bool) -> Stretch {
        self.stretches[self.stretches.partition_point(has_begun) - 1]
    }

    pub fn mini_batches(&self, iteration: u64) -> Range<u64> {
        self.end_of(iteration - 1)..self.end_of(iteration)
    }

    /// In a run by epochs: a mini-batch's epoch, and its index in that epoch, both from 0.
    pub const fn epoch_and_index(&self, mini_batch: u64) -> (u64, u64) {
        let per_epoch = self.size.mini_batches_per_epoch();
        (mini_batch / per_epoch, mini_batch % per_epoch)
    }

    /// In a run by epochs: the epoch, from 0, in which `iteration` ends.
    pub fn epoch_of(&self, iteration: u64) -> u64 {
        self.epoch_and_index(self.end_of(iteration).saturating_sub(1)).0
    }

    /// The number of images that have been trained on after `iteration`.
    pub fn images_after(&self, iteration: u64) -> u64 {
        let (RunSize { length, images, mini_batch, .. }, end) = (self.size, self.end_of(iteration));
        let (epochs, rest) = length.epochs().map_or((0, end), |_| self.epoch_and_index(end));
        epochs * images + rest * mini_batch
    }

    /// The first iteration from `iteration` on that is the last to end within a `period` of epochs.
    pub fn end_of_period(&self, iteration: u64, period: f32) -> u64 {
        let period = f64::from(period) * self.size.mini_batches_per_epoch() as f64;
        match self.end_of(iteration).max(1).next_multiple_of((period.round() as u64).max(1)) {
            next if next < self.total => self.iteration_of(next) - 1,
            _ => self.iterations(),
        }
    }

    /// An iteration takes its rates from its last mini-batch.
    pub fn position(&self, iteration: u64) -> Position {
        let last = self.end_of(iteration) - 1;
        let whole = Position::of_iteration(iteration, self.iterations());
        let by_epochs = |epochs: u64| self.epoch_of(iteration) as f64 / epochs as f64;
        Position {
            elapsed: self.size.length.epochs().map_or(whole.elapsed, by_epochs),
            warmed: if last < self.warmup { last as f64 / self.warmup as f64 } else { 1.0 },
            ..whole
        }
    }

    /// From 0 in the first epoch to 1 in the last. Without epochs, iterations take their place.
    pub fn progress(&self, mini_batch: u64) -> f32 {
        let (done, all) = match self.size.length {
            Length::Iterations(count) => (mini_batch / self.size.subdivisions, count),
            Length::Epochs(count) => (self.epoch_and_index(mini_batch).0, count),
        };
        (done as f64 / (all - 1).max(1) as f64) as f32
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::cfg::Cfg;
    use crate::model::Model;
    use crate::rng::{Purpose, Rng};

    fn warmup(keys: &str) -> Warmup {
        let text = format!("[net] width=1 height=1 channels=1 {keys} [maxpool] size=1");
        let cfg = Cfg::parse("net.cfg".as_ref(), text.replace(' ', "\n").as_bytes()).unwrap();
        Model::from_cfg(&cfg).unwrap().recipe.warmup
    }

    fn random_runs() -> impl Iterator<Item = (RunSize, Warmup, Pacing)> {
        let mut rng = Rng::new(1, Purpose::TestData, &[]);
        (0..300).map(move |_| {
            let [epochs, images, mini_batch, subdivisions] =
                [12, 60, 9, 8].map(|most| 1 + rng.below(most) as u64);
            let size = RunSize { length: Length::Epochs(epochs), images, mini_batch, subdivisions };
            let (epochs, least) = (rng.below(9) as f32 / 2.0, 100 * rng.below(2));
            let warmup = warmup(&format!("warmup_epochs={epochs} warmup_min_batches={least}"));
            (size, warmup, Pacing::new(size, &warmup, Completed::default()).unwrap())
        })
    }

    fn completed_after(pacing: &Pacing, iterations: u64) -> Completed {
        let (images, epoch_images) = (pacing.images_after(iterations), pacing.size.images);
        Completed { iterations, images, epoch_images }
    }

    #[test]
    fn iterations_end_where_a_loop_over_mini_batches_would_update() {
        for (size, _, pacing) in random_runs() {
            let (mut ends, mut summed) = (Vec::new(), 0);
            for mini_batch in 0..pacing.total {
                summed += 1;
                if summed >= pacing.wanted_at(mini_batch) || mini_batch + 1 == pacing.total {
                    assert!(summed <= size.subdivisions);
                    ends.push(mini_batch + 1);
                    summed = 0;
                }
            }
            let last = pacing.iterations();
            assert_eq!(Vec::from_iter((1..=last).map(|t| pacing.end_of(t))), ends, "{size:?}");
            assert_eq!(pacing.images_after(last), size.length.epochs().unwrap() * size.images);
        }
    }

    #[test]
    fn a_run_resumed_after_any_iteration_is_paced_as_before() {
        for (size, warmup, whole) in random_runs() {
            let (last, resumed) = (whole.iterations(), |completed| {
                Pacing::new(size, &warmup, completed_after(&whole, completed))
            });
            assert!(resumed(last).is_none());
            for completed in 1..last {
                let describe = |pacing: &Pacing| {
                    let each = |t| (pacing.mini_batches(t), pacing.position(t));
                    let rest: Vec<_> = (completed + 1..=last).take(12).map(each).collect();
                    (rest, pacing.end_of_period(completed, 1.0))
                };
                assert_eq!(describe(&resumed(completed).unwrap()), describe(&whole), "{size:?}");
            }
        }
    }

    #[test]
    fn other_subdivisions_or_another_set_resume_in_the_same_epoch() {
        for (size, warmup, before) in random_runs() {
            let completed = completed_after(&before, before.iterations() / 2);
            let epoch = completed.images / size.images;
            let smaller = RunSize { mini_batch: size.mini_batch.div_ceil(2), ..size };
            for size in [smaller, RunSize { images: 7, ..size }, RunSize { images: 99, ..size }] {
                let after = Pacing::new(size, &warmup, completed).unwrap();
                let next = after.mini_batches(completed.iterations + 1).start;
                assert_eq!(after.epoch_and_index(next).0, epoch);
                if size.images == completed.epoch_images {
                    let repeated = completed.images - after.images_after(completed.iterations);
                    assert!(repeated < size.mini_batch);
                }
            }
        }
    }

    #[test]
    fn an_epoch_ends_with_the_last_iteration_that_has_nothing_of_the_next() {
        for (_, _, pacing) in random_runs() {
            let last = pacing.iterations();
            for t in 1..=last {
                let ends_epoch = t == last || pacing.epoch_of(t + 1) > pacing.epoch_of(t);
                assert_eq!(pacing.end_of_period(t, 1.0) == t, ends_epoch);
            }
        }
    }

    #[test]
    fn warm_up_spares_the_last_epoch_unless_it_has_a_minimum() {
        let length_of = |length, keys| {
            let size = RunSize { length, images: 95, mini_batch: 10, subdivisions: 2 };
            Pacing::new(size, &warmup(keys), Completed::default()).unwrap().warmup
        };
        let of_epochs = |epochs| length_of(Length::Epochs(epochs), "warmup_epochs=3");
        assert_eq!([1, 2, 4, 100].map(of_epochs), [0, 10, 30, 30]);
        assert_eq!(length_of(Length::Epochs(50), "warmup_epochs=3 warmup_min_batches=100"), 100);
        assert_eq!(length_of(Length::Iterations(500), "warmup_epochs=2"), 19);
    }

    #[test]
    fn progress_runs_from_0_to_1() {
        let ends = |length| {
            let size = RunSize { length, images: 8, mini_batch: 2, subdivisions: 4 };
            let pacing = Pacing::new(size, &warmup(""), Completed::default()).unwrap();
            [0, 3, 4, pacing.total - 1].map(|mini_batch| pacing.progress(mini_batch))
        };
        assert_eq!(ends(Length::Epochs(5)), [0.0, 0.0, 0.25, 1.0]);
        assert_eq!(ends(Length::Iterations(3)), [0.0, 0.0, 0.5, 1.0]);
    }
}
