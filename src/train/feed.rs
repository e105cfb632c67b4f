//! Requests this process's mini-batches from the loader ahead of time, and hands them to training.

use super::{Event, Observer, Timetable};
use crate::error::Result;
use crate::loader::{Batch, BatchRequest, Loader, LoaderWarning};
use crate::session::{MiniBatch, Session};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// How often to check for a request to stop while waiting for the loader.
const STOP_POLL_PERIOD: Duration = Duration::from_millis(200);

pub struct Prefetcher {
    pub loader: Loader,
    timetable: Timetable,
    seed: u64,
    /// The number of the loader's buffers, which limits the pending requests.
    slots: usize,
    /// The indices, within an iteration, of the mini-batches that this process computes.
    indices: Vec<usize>,
    /// The next mini-batch to request: its iteration, and its position in `indices`.
    next: (u64, usize),
    /// Mini-batches taken from the loader early, for a GPU to upload.
    prefetched: VecDeque<Batch>,
}

impl Prefetcher {
    pub fn new(
        loader: Loader,
        slots: usize,
        timetable: Timetable,
        seed: u64,
        indices: Vec<usize>,
    ) -> Self {
        Self { loader, timetable, seed, slots, indices, next: (1, 0), prefetched: VecDeque::new() }
    }

    /// Starts requesting at `iteration`. No request may be pending, as after an evaluation.
    pub fn start_at(&mut self, iteration: u64) {
        self.next = (iteration, 0);
        self.request_ahead();
    }

    fn request_ahead(&mut self) {
        while self.loader.outstanding() < self.slots && self.next.0 <= self.timetable.max_batches {
            let (iteration, position) = self.next;
            let Some(&index) = self.indices.get(position) else { return };
            let (size, images) = self.timetable.batch_shape(iteration, self.seed);
            self.loader.request(BatchRequest::random(iteration, index, images, size));
            let is_last = position + 1 == self.indices.len();
            self.next = if is_last { (iteration + 1, 0) } else { (iteration, position + 1) };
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
    /// Waits for the next mini-batch. Returns `None` if the run is to stop.
    pub fn next_batch(&mut self) -> Result<Option<Batch>> {
        let started = Instant::now();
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
        };
        self.waited += started.elapsed();
        self.observer.observe(Event::BatchLoaded(&batch));
        Ok(Some(batch))
    }

    /// Lets each GPU upload its first mini-batch of the next iteration, if that is ready.
    pub fn upload_ahead(&mut self, sessions: &mut [Session]) -> Result<()> {
        let (timetable, iteration) = (self.feed.timetable, self.iteration);
        if iteration == timetable.max_batches || timetable.evaluates_at(iteration) {
            return Ok(());
        }
        for backend in sessions.iter_mut().map(Session::backend).take(self.feed.indices.len()) {
            if backend.accelerator().is_none() {
                break;
            }
            let Some(batch) = self.prefetch(Duration::ZERO)? else { break };
            backend.prefetch(batch.images())?;
        }
        Ok(())
    }

    fn prefetch(&mut self, timeout: Duration) -> Result<Option<&Batch>> {
        let mut warn = |problem| warn(&problem, self.observer);
        let batch = self.feed.loader.next_within(timeout, &mut warn)?;
        self.feed.request_ahead();
        Ok(batch.map(|batch| &*self.feed.prefetched.push_back_mut(batch)))
    }
}

pub fn mini_batch(batch: &Batch) -> MiniBatch<'_> {
    let BatchRequest { size, index, .. } = batch.job;
    MiniBatch { size, images: batch.images(), truths: batch.truths(), index, progress: 0.0 }
}

pub fn warn(problem: &LoaderWarning, observer: &mut dyn Observer) {
    observer.observe(Event::Warning(&problem.warning));
    if let Some(path) = &problem.unreadable {
        observer.observe(Event::Unreadable(path));
    }
}
