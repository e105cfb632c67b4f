//! The loader's threads. A dispatcher leases a buffer (a "slot") for each batch and makes one task
//! for each image, so that all workers fill the oldest batch together.

use super::batch::BatchLayout;
use super::buffers::Buffers;
use super::cache::Cache;
use super::epochs::ImageOrder;
use super::reader::{ImageSource, Reader};
use super::sampler::SampleBuilder;
use super::{BatchRequest, EvaluationFeed, LoaderPlan, LoaderWarning};
use crate::error::{Error, Result};
use crate::geometry::{Size, Truth};
use crate::image::{DecodeRequest, resize_to_planes};
use crate::memory::pool::{Division, Piece, Pool};
use crossbeam::channel::{self, Receiver, Sender};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// The stack size of each loader thread: the workers and the dispatcher.
pub const STACK_BYTES: usize = 1 << 20;

/// How long stopping waits for a worker, which may hang in a read for ever.
const STOP_TIMEOUT: Duration = Duration::from_secs(3);

pub fn thread_builder(name: &str) -> thread::Builder {
    thread::Builder::new().name(name.to_owned()).stack_size(STACK_BYTES)
}

pub fn spawn_error(cause: std::io::Error) -> Error {
    Error::new(format!("cannot start a thread to read images: {cause}"))
        .remedy("ask for fewer threads")
}

#[derive(Clone, Debug)]
pub enum BatchKind {
    Train(BatchRequest),
    /// The images, and the size of their inputs.
    Evaluate(Vec<usize>, Size),
}

#[derive(Clone, Debug)]
pub struct QueuedBatch {
    pub sequence: u64,
    pub kind: BatchKind,
    pub layout: BatchLayout,
}

/// A batch whose slot is being filled.
pub struct PendingBatch {
    pub queued: QueuedBatch,
    pub slot: Division,
    pub reports: Receiver<Report>,
    /// Indexed by position in the batch.
    pub results: Vec<ImageResult>,
    pub remaining: usize,
}

pub type Report = (usize, Result<ImageResult>);

#[derive(Clone, Copy, Debug, Default)]
pub struct ImageResult {
    pub truths: usize,
    pub readable: bool,
}

struct Task {
    queued: QueuedBatch,
    position: usize,
    pixels: Piece,
    truths: Piece,
    report: Sender<Report>,
}

pub struct WorkerPool {
    pub pool: Arc<Pool>,
    pub requests: Sender<QueuedBatch>,
    pub pending: Receiver<PendingBatch>,
    pub warnings: Receiver<LoaderWarning>,
    /// Batches with a lower sequence number are cancelled.
    pub first_wanted: Arc<AtomicU64>,
    /// Declared last, so that the channels close before its drop waits for the threads.
    _threads: Threads,
}

struct Threads {
    handles: Vec<JoinHandle<()>>,
    first_wanted: Arc<AtomicU64>,
    stop: Option<Sender<()>>,
    /// Each thread holds a clone, so that `running` disconnects when the last one ends.
    alive: Option<Sender<()>>,
    running: Receiver<()>,
}

impl WorkerPool {
    pub fn start(plan: &LoaderPlan) -> Result<Self> {
        let pool = Arc::new(Pool::new(plan.slots.max(1), plan.slot_bytes(), "batches of images")?);
        let (warning_sender, warnings) = channel::unbounded();
        let workers = Worker::create_all(plan, &plan.buffers().allocate()?, &warning_sender)?;

        let first_wanted = Arc::new(AtomicU64::new(0));
        let ((stop, stopped), (alive, running)) = (channel::bounded(0), channel::bounded(0));
        let mut threads = Threads {
            handles: Vec::new(),
            first_wanted: first_wanted.clone(),
            stop: Some(stop),
            alive: Some(alive),
            running,
        };
        let ((requests, incoming), (deliveries, pending)) =
            (channel::unbounded(), channel::unbounded());
        let (tasks, queue) = channel::unbounded();
        for worker in workers {
            let (queue, first_wanted) = (queue.clone(), first_wanted.clone());
            threads.spawn(move || worker.run(&queue, &first_wanted))?;
        }
        let dispatcher = Dispatcher { pool: pool.clone(), tasks, deliveries, stopped };
        threads.spawn(move || dispatcher.run(&incoming))?;
        Ok(Self { pool, requests, pending, warnings, first_wanted, _threads: threads })
    }
}

impl Threads {
    fn spawn(&mut self, work: impl FnOnce() + Send + 'static) -> Result<()> {
        let alive = self.alive.clone();
        let run = move || {
            work();
            drop(alive);
        };
        self.handles.push(thread_builder("loader").spawn(run).map_err(spawn_error)?);
        Ok(())
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.first_wanted.store(u64::MAX, Ordering::Relaxed);
        (self.stop, self.alive) = (None, None);
        if self.running.recv_timeout(STOP_TIMEOUT).is_err_and(|cause| cause.is_disconnected()) {
            self.handles.drain(..).for_each(|handle| drop(handle.join()));
        }
    }
}

struct Dispatcher {
    pool: Arc<Pool>,
    tasks: Sender<Task>,
    deliveries: Sender<PendingBatch>,
    stopped: Receiver<()>,
}

impl Dispatcher {
    fn run(self, batches: &Receiver<QueuedBatch>) {
        for queued in batches {
            let Some(lease) = self.pool.lease_unless(&self.stopped) else { return };
            if self.deliveries.send(self.dispatch(queued, lease.divide())).is_err() {
                return;
            }
        }
    }

    fn dispatch(&self, queued: QueuedBatch, mut slot: Division) -> PendingBatch {
        let layout = queued.layout;
        let images = match &queued.kind {
            BatchKind::Train(job) => job.images,
            BatchKind::Evaluate(images, _) => images.len(),
        };
        let (report, reports) = channel::bounded(images);
        let pixels: Vec<_> = (0..images).map(|_| slot.piece(layout.image_bytes)).collect();
        slot.piece(layout.truths_start() - images * layout.image_bytes);
        for (position, pixels) in pixels.into_iter().enumerate() {
            let truths = slot.piece(layout.truths_per_image * size_of::<Truth>());
            let task =
                Task { queued: queued.clone(), position, pixels, truths, report: report.clone() };
            // If every worker has died, the consumer finds `reports` disconnected.
            let _ = self.tasks.send(task);
        }
        let results = vec![ImageResult::default(); images];
        PendingBatch { queued, slot, reports, results, remaining: images }
    }
}

struct Worker {
    reader: Reader,
    builder: Option<SampleBuilder>,
    evaluation: Option<(EvaluationFeed, Arc<ImageSource>)>,
}

impl Worker {
    fn create_all(
        plan: &LoaderPlan,
        buffers: &Arc<Buffers>,
        warnings: &Sender<LoaderWarning>,
    ) -> Result<Vec<Self>> {
        let mut training = None;
        if let Some(feed) = &plan.training {
            let source =
                ImageSource::new(feed.dataset.clone(), feed.settings.request(), &plan.cache)?;
            let order = ImageOrder::new(&feed.dataset, &feed.settings);
            training = Some((feed, Arc::new(source), Arc::new(order)));
        }
        let mut evaluation = None;
        if let Some(feed) = &plan.evaluation {
            let source = ImageSource::new(
                feed.dataset.clone(),
                DecodeRequest::whole(feed.channels),
                &Cache::Off,
            )?;
            evaluation = Some((feed.clone(), Arc::new(source)));
        }
        let create = |_| {
            let builder = training.as_ref().map(|(feed, source, order)| {
                SampleBuilder::new(source.clone(), order.clone(), feed.settings, feed.max_size())
            });
            let reader = Reader::new(buffers, warnings.clone());
            Ok(Self { reader, builder: builder.transpose()?, evaluation: evaluation.clone() })
        };
        (0..plan.threads()).map(create).collect()
    }

    fn run(mut self, tasks: &Receiver<Task>, first_wanted: &AtomicU64) {
        for mut task in
            tasks.iter().filter(|task| task.queued.sequence >= first_wanted.load(Ordering::Relaxed))
        {
            let result =
                catch_unwind(AssertUnwindSafe(|| self.fill(&mut task))).unwrap_or_else(|_| {
                    let cause =
                        "internal error: a loader thread panicked while it worked on this image";
                    Err(Error::new(cause).in_file(&self.reader.last_file))
                });
            // Release the slot's pieces first: after the last report, the consumer takes the slot.
            drop((task.pixels, task.truths));
            let _ = task.report.send((task.position, result));
        }
    }

    fn fill(&mut self, task: &mut Task) -> Result<ImageResult> {
        match (&task.queued.kind, &mut self.builder, &self.evaluation) {
            (BatchKind::Train(job), Some(builder), _) => {
                let truths =
                    builder.sample(&mut self.reader, job, task.position, &mut task.pixels)?;
                task.truths[..size_of_val(truths)].copy_from_slice(bytemuck::cast_slice(truths));
                Ok(ImageResult { truths: truths.len(), readable: true })
            }
            (BatchKind::Evaluate(images, size), _, Some((feed, source))) => {
                let planes = bytemuck::cast_slice_mut(&mut task.pixels);
                let image = images[task.position];
                let read = self.reader.with_image(source, image, usize::MAX, |pixels, _| {
                    resize_to_planes(pixels, feed.size, feed.fit.padded_to(*size), planes);
                });
                if read.is_err() {
                    planes.fill(0.0);
                }
                Ok(ImageResult { truths: 0, readable: read.is_ok() })
            }
            _ => unreachable!("the loader orders only what it has a feed for"),
        }
    }
}
