//! The events that a training run reports, and the observer that receives them.

use super::History;
use crate::error::{Error, Warning};
use crate::format::findings::Findings;
use crate::geometry::Size;
use crate::loader::Batch;
use crate::objective::Loss;
use crate::ops::LossSums;
use crate::{eval, session};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub trait Observer {
    fn observe(&mut self, event: Event<'_>);

    /// Polled between mini-batches and while waiting for one. If true, the run saves and returns.
    fn wants_to_stop(&self) -> bool;
}

#[derive(Clone, Copy)]
pub enum Event<'a> {
    Warning(&'a Warning),
    /// A save or an evaluation failed, and the run continues.
    Failure(&'a Error),
    Scanning {
        done: usize,
        total: usize,
    },
    Scanned(&'a Findings),
    /// An image that was readable at the start can no longer be read.
    Unreadable(&'a Path),
    /// A GPU is choosing the algorithms for the steps of its programs.
    Tuning {
        done: usize,
        total: usize,
    },
    WeightsLoaded(&'a Path, &'a session::Loaded),
    /// The `_best.weights` of an earlier run was evaluated, by the recipe's `best_metric`.
    EarlierBestEvaluated {
        weights: &'a Path,
        score: f32,
    },
    /// All memory is allocated, and iteration `completed + 1` is next.
    Started {
        completed: u64,
    },
    Resized {
        size: Size,
        mini_batch: usize,
    },
    /// A mini-batch is about to be trained on.
    BatchLoaded(&'a Batch),
    Stepped(&'a Step<'a>, &'a Progress),
    Evaluating {
        done: usize,
        total: usize,
    },
    Evaluated {
        iteration: u64,
        summary: &'a eval::Summary,
        is_best: bool,
    },
    /// An iteration and its evaluation are done.
    Completed(&'a Progress, &'a History),
    Saving(&'a Path),
    SavedAverage(&'a Path),
    Ended(&'a Summary, &'a History),
    /// The run ends with this error, which is also returned to the caller.
    Failed {
        iteration: u64,
        error: &'a Error,
    },
}

/// The details of one iteration.
#[derive(Clone, Copy, Debug)]
pub struct Step<'a> {
    /// The loss sums, by mini-batch and then by head.
    pub losses: &'a [LossSums],
    pub averaging: Option<session::Averaging>,
    pub next_evaluation: Option<u64>,
}

/// Where a run stands after an iteration.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Progress {
    pub iteration: u64,
    pub max_iterations: u64,
    /// `None` in a run by iterations.
    pub epoch: Option<Epoch>,
    /// The number of mini-batches in this iteration, and in all later ones.
    pub mini_batches: usize,
    pub mini_batches_left: u64,
    /// The input size of the iteration's last mini-batch.
    pub size: Size,
    pub loss: Loss,
    pub average_loss: f32,
    pub rate: f32,
    /// The update was left out, because a loss or a gradient was not finite.
    pub skipped: bool,
    /// The time spent computing, as opposed to `waited`, the time spent waiting for the loader.
    pub busy: Duration,
    pub waited: Duration,
    /// The number of images in this iteration, and in all so far.
    pub batch: usize,
    pub images: u64,
    /// `None` until an iteration has been timed.
    pub hours_left: Option<f64>,
    /// Whether `map` was measured after this iteration, and not after an earlier one.
    pub evaluated: bool,
    pub map: Option<f32>,
    pub best_map: Option<f32>,
    pub map50_95: Option<f32>,
    pub best_map50_95: Option<f32>,
}

/// The epoch in which an iteration ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Epoch {
    /// Counted from 1.
    pub number: u64,
    pub last: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Finished,
    /// The observer asked to stop. The run can be resumed.
    Stopped,
    /// The watched metric did not improve for [`Job::patience`](super::Job::patience).
    NoImprovement,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Summary {
    pub ending: Ending,
    pub iteration: u64,
    /// The path of the final weights; `None` if the run stopped before completing an iteration.
    pub weights: Option<PathBuf>,
    pub best_weights: Option<PathBuf>,
    pub average_loss: Option<f32>,
    pub map: Option<f32>,
    pub best_map: Option<f32>,
    pub map50_95: Option<f32>,
    pub best_map50_95: Option<f32>,
    pub skipped_steps: u64,
}
