//! Requests this process's mini-batches from the loader ahead of time, and hands them to training.

use super::{Event, Observer, Timetable};
use crate::collective::World;
use crate::error::Result;
use crate::loader::{Batch, BatchRequest, Loader, LoaderWarning};
use crate::os::Wait;
use crate::session::MiniBatch;
use std::collections::VecDeque;
use std::iter::StepBy;
use std::ops::Range;
use std::time::{Duration, Instant};

/// How often to check for a request to stop while waiting for the loader.
const STOP_POLL_PERIOD: Duration = Duration::from_millis(200);

pub struct Prefetcher {
    pub loader: Loader,
    timetable: Timetable,
    /// The number of the loader's buffers, which limits the pending requests.
    slots: usize,
    world: World,
    /// The iteration whose mini-batches are being requested, and the indices that remain.
    iteration: u64,
    unrequested: StepBy<Range<usize>>,
    /// The last iteration to request: the one before an evaluation, which needs the loader itself.
    horizon: u64,
    /// Mini-batches that have been taken from the loader, and not yet trained on.
    prefetched: VecDeque<Batch>,
}

impl Prefetcher {
    pub fn new(loader: Loader, slots: usize, timetable: Timetable, world: World) -> Self {
        let (unrequested, prefetched) = ((0..0).step_by(1), VecDeque::new());
        Self { loader, timetable, slots, world, iteration: 0, unrequested, horizon: 0, prefetched }
    }

    /// Starts requesting what follows iteration `completed`, up to the next evaluation.
    pub fn start_after(&mut self, completed: u64) {
        self.iteration = completed;
        let next_evaluation = self.timetable.next_evaluation(completed + 1);
        self.horizon = next_evaluation.unwrap_or(self.timetable.iterations);
        self.request_ahead();
    }

    /// Whether the loader is asked for this iteration before any evaluation.
    pub fn reaches(&self, iteration: u64) -> bool {
        iteration <= self.horizon
    }

    /// The indices, within an iteration, of the mini-batches that this process computes.
    fn indices(&self, iteration: u64) -> StepBy<Range<usize>> {
        (self.world.rank()..self.timetable.mini_batches(iteration)).step_by(self.world.ranks())
    }

    fn request_ahead(&mut self) {
        let has_work = self.world.rank() < self.timetable.subdivisions;
        while has_work && self.loader.outstanding() < self.slots {
            if let Some(index) = self.unrequested.next() {
                self.loader.request(self.timetable.request(self.iteration, index));
            } else if self.iteration < self.horizon {
                self.iteration += 1;
                self.unrequested = self.indices(self.iteration);
            } else {
                break;
            }
        }
    }

    /// Returns one iteration's mini-batches. With `may_stop`, the observer can end them early.
    pub fn source<'a>(
        &'a mut self,
        iteration: u64,
        observer: &'a mut dyn Observer,
        may_stop: bool,
    ) -> IterationSource<'a> {
        IterationSource { feed: self, iteration, observer, may_stop, waited: Duration::ZERO }
    }
}

pub struct IterationSource<'a> {
    feed: &'a mut Prefetcher,
    observer: &'a mut dyn Observer,
    iteration: u64,
    may_stop: bool,
    pub waited: Duration,
}

impl IterationSource<'_> {
    /// The number of mini-batches that this process computes. In warm-up it may be 0.
    pub fn mini_batches(&self) -> usize {
        self.feed.indices(self.iteration).len()
    }

    pub fn mini_batch<'b>(&self, batch: &'b Batch) -> MiniBatch<'b> {
        let BatchRequest { size, index, .. } = batch.job;
        let progress = self.feed.timetable.progress(&batch.job);
        MiniBatch { size, images: batch.images(), truths: batch.truths(), index, progress }
    }

    /// Waits for the next mini-batch. Returns `None` if the run is to stop.
    pub fn next_batch(&mut self) -> Result<Option<Batch>> {
        let (started, has_peers) = (Instant::now(), self.feed.world.ranks() > 1);
        let _wait = has_peers.then(Wait::begin);
        let batch = loop {
            if self.may_stop && self.observer.wants_to_stop() {
                return Ok(None);
            }
            if self.feed.prefetched.is_empty() {
                self.prefetch(STOP_POLL_PERIOD)?;
            }
            if let Some(batch) = self.feed.prefetched.pop_front() {
                break batch;
            }
            self.feed.world.alarm().check()?;
        };
        self.waited += started.elapsed();
        self.observer.observe(Event::BatchLoaded(&batch));
        Ok(Some(batch))
    }

    /// Whether `count` mini-batches are ready, or become so within about `timeout`.
    pub fn has_ready(&mut self, count: usize, timeout: Duration) -> Result<bool> {
        while self.feed.prefetched.len() < count && self.prefetch(timeout)? {}
        Ok(self.feed.prefetched.len() >= count)
    }

    /// Returns whether a mini-batch came in time.
    fn prefetch(&mut self, timeout: Duration) -> Result<bool> {
        let mut warn = |problem| warn(&problem, self.observer);
        let batch = self.feed.loader.next_within(timeout, &mut warn)?;
        self.feed.request_ahead();
        Ok(batch.map(|batch| self.feed.prefetched.push_back(batch)).is_some())
    }
}

pub fn warn(problem: &LoaderWarning, observer: &mut dyn Observer) {
    observer.observe(Event::Warning(&problem.warning));
    if let Some(path) = &problem.unreadable {
        observer.observe(Event::Unreadable(path));
    }
}
