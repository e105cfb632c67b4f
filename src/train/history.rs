//! A run's history of loss and mAP, in a fixed amount of memory.

use crate::recipe::Metric;
use bytemuck::{Pod, Zeroable};

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
pub struct Point {
    pub iteration: f32,
    pub value: f32,
}

/// A curve that drops every second point when it is full.
#[derive(Debug)]
pub struct Series(Vec<Point>);

impl Default for Series {
    fn default() -> Self {
        Self(Vec::with_capacity(Self::CAPACITY))
    }
}

impl Series {
    const CAPACITY: usize = 4096;

    pub fn points(&self) -> &[Point] {
        &self.0
    }

    pub fn push(&mut self, point: Point) {
        if self.0.len() == Self::CAPACITY {
            let mut keep = false;
            self.0.retain(|_| {
                keep = !keep;
                keep
            });
        }
        self.0.push(point);
    }
}

/// The values of one metric over a run.
#[derive(Debug, Default)]
pub struct Scores {
    pub latest: Option<f32>,
    pub best: Option<f32>,
    pub curve: Series,
}

impl Scores {
    /// Returns whether `value` is higher than all before.
    fn add(&mut self, iteration: u64, value: f32) -> bool {
        let is_best = self.best.is_none_or(|best| value > best);
        self.curve.push(Point { iteration: iteration as f32, value });
        self.latest = Some(value);
        if is_best {
            self.best = Some(value);
        }
        is_best
    }
}

#[derive(Debug, Default)]
pub struct History {
    pub average_loss: Option<f32>,
    pub losses: Series,
    pub map: Scores,
    /// Empty if the run does not measure it.
    pub map50_95: Scores,
    pub evaluations_since_best: u64,
    /// The epoch, from 1, of the highest score. 0 if there is none, or the run has no epochs.
    pub best_epoch: u64,
}

impl History {
    pub fn add_loss(&mut self, iteration: u64, iterations: u64, loss: f32) {
        let average = self.average_loss.map_or(loss, |average| 0.9 * average + 0.1 * loss);
        self.average_loss = Some(average);
        if iteration.is_multiple_of(iterations.div_ceil(Series::CAPACITY as u64)) {
            self.losses.push(Point { iteration: iteration as f32, value: average });
        }
    }

    /// Records an evaluation, which counts as an improvement if the `watched` metric is at its best.
    pub fn add_maps(&mut self, iteration: u64, map: f32, map50_95: Option<f32>, watched: Metric) {
        let map_rose = self.map.add(iteration, map);
        let map50_95_rose = map50_95.is_some_and(|value| self.map50_95.add(iteration, value));
        let improved = match watched {
            Metric::Map => map_rose,
            Metric::Map50To95 => map50_95_rose,
        };
        self.evaluations_since_best = if improved { 0 } else { self.evaluations_since_best + 1 };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_keeps_its_whole_curve_in_the_first_allocation() {
        let mut history = History::default();
        for iteration in 1..=500_200 {
            history.add_loss(iteration, 500_200, 1.0);
            history.add_maps(iteration, 0.5, None, Metric::Map);
        }
        for series in [&history.losses, &history.map.curve] {
            let points = series.points();
            assert_eq!(series.0.capacity(), Series::CAPACITY);
            assert!(points[0].iteration < 200.0 && points[points.len() - 1].iteration > 500_000.0);
        }
    }

    #[test]
    fn only_a_higher_score_of_the_watched_metric_is_an_improvement() {
        for (watched, expected) in
            [(Metric::Map, [0, 1, 2, 0, 1]), (Metric::Map50To95, [0, 0, 1, 2, 0])]
        {
            let mut history = History::default();
            let counts = [0.2, 0.1, 0.2, 0.3, 0.0].map(|map| {
                history.add_maps(1, map, Some(0.5 - map), watched);
                history.evaluations_since_best
            });
            assert_eq!(counts, expected);
            assert_eq!((history.map.best, history.map50_95.best), (Some(0.3), Some(0.5)));
        }
    }
}
