//! The loader's threads. A dispatcher leases a buffer (a "slot") for each batch and makes one task
//! for each image, so that all workers fill the oldest batch together.

use super::batch::BatchLayout;
use super::buffers::Buffers;
use super::cache::Cache;
use super::epochs::ImageOrder;
use super::reader::{ImageSource, Reader};
use super::sampler::SampleBuilder;
use super::target::TileSpace;
use super::{BatchRequest, EvaluationFeed, LoaderPlan, LoaderWarning};
use crate::error::{Error, Result};
use crate::geometry::{Size, Truth};
use crate::image::{DecodeRequest, resize_to_planes};
use crate::memory::pool::{Division, Lease, Piece, Pool};
use crate::ops::tiles::Collage;
use crossbeam::channel::{self, Receiver, Sender};
use parking_lot::Mutex;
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

impl BatchKind {
    pub fn images(&self) -> usize {
        match self {
            Self::Train(job) => job.images,
            Self::Evaluate(images, _) => images.len(),
        }
    }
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
    pub slot: DividedSlot,
    pub reports: Receiver<Report>,
    /// Disconnects after the last report, and gets a message after an error's. Waiting for this
    /// wakes the consumer once a batch, and not once an image.
    pub ended: Receiver<()>,
}

pub enum DividedSlot {
    Fixed(Division),
    /// Workers take what their tiles need.
    Shared(Arc<Mutex<TileSpace>>),
}

impl DividedSlot {
    /// The whole slot and the bytes of any tiles, if no task holds a part of it.
    pub fn reunite(self) -> Option<(Lease, Option<usize>)> {
        match self {
            Self::Fixed(slot) => Some((slot.reunite()?, None)),
            Self::Shared(space) => {
                let TileSpace { slot, used, .. } = Arc::into_inner(space)?.into_inner();
                Some((slot.reunite()?, Some(used)))
            }
        }
    }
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
    /// The image's pixels, or with a `space` its collage.
    image: Piece,
    space: Option<Arc<Mutex<TileSpace>>>,
    truths: Piece,
    report: Sender<Report>,
    end: Sender<()>,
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
        let (layout, images) = (queued.layout, queued.kind.images());
        let truth_bytes = layout.truths_per_image * size_of::<Truth>();
        let truths: Vec<_> = (0..images).map(|_| slot.piece(truth_bytes)).collect();
        slot.piece(layout.images_start() - images * truth_bytes);
        let piece_bytes = layout.tile_bytes.map_or(layout.image_bytes, |_| size_of::<Collage>());
        let pieces: Vec<_> = (0..images).map(|_| slot.piece(piece_bytes)).collect();
        let (slot, space) = match layout.tile_bytes {
            None => (DividedSlot::Fixed(slot), None),
            Some(bytes) => {
                let space = TileSpace::new(slot, bytes, images, layout.image_bytes);
                let space = Arc::new(Mutex::new(space));
                (DividedSlot::Shared(space.clone()), Some(space))
            }
        };
        let ((report, reports), (end, ended)) = (channel::bounded(images), channel::bounded(1));
        for (position, (image, truths)) in pieces.into_iter().zip(truths).enumerate() {
            let (queued, space) = (queued.clone(), space.clone());
            let (report, end) = (report.clone(), end.clone());
            // If every worker has died, the consumer finds `reports` disconnected.
            let _ = self.tasks.send(Task { queued, position, image, space, truths, report, end });
        }
        PendingBatch { queued, slot, reports, ended }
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
            drop((task.image, task.space, task.truths));
            let has_failed = result.is_err();
            let _ = task.report.send((task.position, result));
            if has_failed {
                let _ = task.end.try_send(());
            }
        }
    }

    fn fill(&mut self, task: &mut Task) -> Result<ImageResult> {
        match (&task.queued.kind, &mut self.builder, &self.evaluation) {
            (BatchKind::Train(job), Some(builder), _) => {
                let (image, space) = (&mut task.image, task.space.as_deref());
                let truths = builder.sample(&mut self.reader, job, task.position, image, space)?;
                task.truths[..size_of_val(truths)].copy_from_slice(bytemuck::cast_slice(truths));
                Ok(ImageResult { truths: truths.len(), readable: true })
            }
            (BatchKind::Evaluate(images, size), _, Some((feed, source))) => {
                let planes = bytemuck::cast_slice_mut(&mut task.image);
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
