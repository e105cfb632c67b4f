//! The consumer's side of the loader: batches are requested, and arrive in the same order.

use super::batch::BatchLayout;
use super::workers::{BatchKind, ImageResult, PendingBatch, QueuedBatch, WorkerPool};
use super::{
    Batch, BatchRequest, Dataset, EvaluationBatch, EvaluationFeed, LoaderPlan, LoaderWarning,
};
use crate::error::{Error, Result};
use crate::geometry::Size;
use crate::memory::pool::{Lease, PinGuard};
use crossbeam::channel::{Receiver, RecvTimeoutError};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

/// How often warnings and stop requests are checked while waiting for a batch.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// Loads batches in the background, each into one of a fixed number of buffers ("slots"). The
/// caller must drop earlier batches before it waits for more, since that frees their slots.
pub struct Loader {
    plan: LoaderPlan,
    /// The sequence numbers of the batches that are requested but not yet delivered.
    outstanding: Range<u64>,
    oldest: Option<PendingBatch>,
    workers: WorkerPool,
}

struct FilledBatch {
    queued: QueuedBatch,
    slot: Lease,
    /// The bytes that the images take.
    used: usize,
    results: Vec<ImageResult>,
}

impl LoaderPlan {
    /// Allocates the planned memory and starts the threads.
    pub fn start(&self) -> Result<Loader> {
        let workers = WorkerPool::start(self)?;
        Ok(Loader { plan: self.clone(), outstanding: 0..0, oldest: None, workers })
    }
}

impl Loader {
    /// Lets a GPU pin the memory of the slots. Call it before the first request.
    pub fn pin_with(&mut self, pin: impl FnOnce(&[u8]) -> Option<PinGuard>) {
        self.workers.pool.pin_with(pin);
    }

    /// Queues a batch without blocking. Its shape must be in [`super::TrainingFeed::variants`].
    pub fn request(&mut self, job: BatchRequest) {
        let feed = self.plan.training.as_ref().expect("the plan has no training feed");
        let planned =
            feed.variants.iter().any(|&(size, images)| size == job.size && images >= job.images);
        assert!(planned, "{job:?} was not planned for");
        let layout = feed.layout(job.size, job.images, self.plan.tile_bytes());
        self.enqueue(BatchKind::Train(job), layout);
    }

    /// The number of batches that are requested but not yet delivered.
    pub fn outstanding(&self) -> usize {
        (self.outstanding.end - self.outstanding.start) as usize
    }

    /// Waits for the oldest outstanding mini-batch. Returns `None` after `timeout`.
    pub fn next_within(
        &mut self,
        timeout: Duration,
        report: &mut dyn FnMut(LoaderWarning),
    ) -> Result<Option<Batch>> {
        Ok(self.receive(timeout, report)?.map(|FilledBatch { queued, slot, used, results }| {
            let BatchKind::Train(job) = queued.kind else { unreachable!("no pass is active") };
            Batch::new(job, slot, queued.layout, used, results.iter().map(|result| result.truths))
        }))
    }

    pub fn evaluation_set(&self) -> &Arc<Dataset> {
        &self.evaluation_feed().dataset
    }

    /// Starts to load these evaluation images. Outstanding training requests are dropped.
    pub fn evaluation<'a>(
        &'a mut self,
        images: Range<usize>,
        wants_to_stop: &'a dyn Fn() -> bool,
    ) -> EvaluationPass<'a> {
        self.drop_outstanding();
        let images = images.start..images.end.min(self.evaluation_set().len());
        let unrequested = Box::new(self.evaluation_feed().clone().batches(images));
        EvaluationPass { loader: self, unrequested, wants_to_stop, was_stopped: false }
    }

    fn evaluation_feed(&self) -> &EvaluationFeed {
        self.plan.evaluation.as_ref().expect("the plan has no evaluation feed")
    }

    pub(super) fn enqueue(&mut self, kind: BatchKind, layout: BatchLayout) {
        let sequence = self.outstanding.end;
        // If the dispatcher has died, `receive` returns an error.
        let _ = self.workers.requests.send(QueuedBatch { sequence, kind, layout });
        self.outstanding.end += 1;
    }

    fn drop_outstanding(&mut self) {
        self.outstanding.start = self.outstanding.end;
        self.workers.first_wanted.store(self.outstanding.end, Ordering::Relaxed);
        self.oldest = None;
    }

    fn receive(
        &mut self,
        timeout: Duration,
        report: &mut dyn FnMut(LoaderWarning),
    ) -> Result<Option<FilledBatch>> {
        assert!(self.outstanding() > 0, "no batch has been requested");
        let start = Instant::now();
        loop {
            let left = timeout.saturating_sub(start.elapsed());
            let filled = self.collect(Instant::now() + left.min(POLL_INTERVAL));
            self.workers.warnings.try_iter().for_each(&mut *report);
            if !matches!(filled, Ok(None)) {
                self.outstanding.start += 1;
                return filled;
            }
            if left <= POLL_INTERVAL {
                return Ok(None);
            }
        }
    }

    /// Gathers the workers' results for the oldest batch, until it is complete or time is up.
    fn collect(&mut self, deadline: Instant) -> Result<Option<FilledBatch>> {
        let pending = loop {
            let pending = match self.oldest.take() {
                None => receive_by(&self.workers.pending, deadline)?,
                begun => begun,
            };
            match pending {
                None => return Ok(None),
                Some(pending) if pending.queued.sequence == self.outstanding.start => {
                    break pending;
                }
                Some(_dropped) => {}
            }
        };
        if pending.ended.recv_deadline(deadline).is_err_and(|cause| cause.is_timeout()) {
            self.oldest = Some(pending);
            return Ok(None);
        }
        let mut results = vec![ImageResult::default(); pending.queued.kind.images()];
        for _ in 0..results.len() {
            let (position, result) = pending.reports.try_recv().map_err(|_| died())?;
            results[position] = result?;
        }
        let (slot, used) =
            pending.slot.reunite().expect("a worker drops its pieces before it ends");
        let used = used.unwrap_or(pending.queued.layout.pixel_bytes());
        Ok(Some(FilledBatch { queued: pending.queued, slot, used, results }))
    }
}

fn receive_by<T>(channel: &Receiver<T>, deadline: Instant) -> Result<Option<T>> {
    match channel.recv_deadline(deadline) {
        Ok(message) => Ok(Some(message)),
        Err(RecvTimeoutError::Timeout) => Ok(None),
        Err(RecvTimeoutError::Disconnected) => Err(died()),
    }
}

fn died() -> Error {
    Error::new("internal error: a loader thread has died")
}

/// Iterates over batches of evaluation images, with prefetching.
pub struct EvaluationPass<'a> {
    loader: &'a mut Loader,
    unrequested: Box<dyn Iterator<Item = (Vec<usize>, Size)>>,
    wants_to_stop: &'a dyn Fn() -> bool,
    was_stopped: bool,
}

impl EvaluationPass<'_> {
    pub fn was_stopped(&self) -> bool {
        self.was_stopped
    }

    /// Returns `None` at the end, or once a stop is requested, even if a read is blocked.
    pub fn next(
        &mut self,
        report: &mut dyn FnMut(LoaderWarning),
    ) -> Result<Option<EvaluationBatch>> {
        while self.loader.outstanding() <= self.loader.plan.slots
            && let Some((images, size)) = self.unrequested.next()
        {
            let layout = self.loader.evaluation_feed().layout(size);
            self.loader.enqueue(BatchKind::Evaluate(images, size), layout);
        }
        loop {
            self.was_stopped |= (self.wants_to_stop)();
            if self.was_stopped || self.loader.outstanding() == 0 {
                return Ok(None);
            }
            if let Some(FilledBatch { queued, slot, results, .. }) =
                self.loader.receive(POLL_INTERVAL, report)?
            {
                let BatchKind::Evaluate(images, size) = queued.kind else {
                    unreachable!("a pass cancels all training requests")
                };
                let readable = results.iter().map(|result| result.readable).collect();
                return Ok(Some(EvaluationBatch::new(images, size, slot, queued.layout, readable)));
            }
        }
    }
}

impl Drop for EvaluationPass<'_> {
    fn drop(&mut self) {
        self.loader.drop_outstanding();
    }
}
