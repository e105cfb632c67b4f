//! Computes the validation set's mAP during training, reusing training's devices and loader.
//! Each rank detects a share of the images, and rank 0 scores them all.

use super::relay::{Received, Receiver, Sender};
use super::replicas::Replicas;
use super::{Event, Job, Observer, Timetable, feed};
use crate::collective::World;
use crate::detect::{DetectionSettings, Detections, Detector, check_readable};
use crate::error::Result;
use crate::eval::coco::Extent;
use crate::eval::{Difficult, Evaluator, LOWEST_SCORE, ScoringSettings, Summary};
use crate::loader::{EvaluationFeed, Loader};
use crate::model::InputFormat;
use crate::os::Wait;
use crate::recipe::Metric;
use crate::rng;
use crate::session::{Inference, Session};
use std::cell::{Cell, RefCell};
use std::ops::Range;

/// The largest evaluation batch. Larger ones gain little speed, and their outputs take memory.
const MAX_IMAGES: usize = 8;

/// Built once and run many times, in memory that is known beforehand.
pub struct Validation {
    world: World,
    detector: Detector,
    role: Role,
}

enum Role {
    Scores(Box<Scoring>),
    Sends(Sender),
}

struct Scoring {
    difficult: Difficult,
    scorer: Evaluator,
    /// `None` if there are no other ranks.
    receiver: Option<Receiver>,
}

impl Validation {
    /// Returns `None` if the run does not evaluate, as do `loader_input` and `inference`.
    pub fn new(job: &Job, world: &World) -> Option<Self> {
        job.validation_set.as_ref()?;
        let settings = ScoringSettings {
            classes: job.detector.classes,
            iou_threshold: job.options.iou_thresh,
            score_threshold: job.options.thresh,
            points: 0,
        };
        let extent = extent(job);
        let scoring = || Scoring {
            difficult: job.difficult.clone(),
            scorer: Evaluator::new(settings, extent, wants_map50_95(job), &job.data.backup),
            receiver: (world.ranks() > 1).then(|| Receiver::new(extent.classes, extent.most_boxes)),
        };
        let role = match world.is_root() {
            true => Role::Scores(Box::new(scoring())),
            false => Role::Sends(Sender::new()),
        };
        let detector = Detector::new(&job.model, detection_settings(job));
        Some(Self { world: world.clone(), detector, role })
    }

    /// The evaluation batch is as many `f32` images as fit in the loader's buffer for one 8-bit
    /// training mini-batch.
    pub fn loader_input(job: &Job, timetable: &Timetable) -> Option<EvaluationFeed> {
        let images = (timetable.largest_batch_shape().1 / size_of::<f32>()).clamp(1, MAX_IMAGES);
        let mut feed =
            detection_settings(job).feed(&job.model, job.validation_set.as_ref()?, images);
        feed.size = timetable.size;
        Some(feed)
    }

    pub fn inference(job: &Job, timetable: &Timetable) -> Option<Inference> {
        let feed = Self::loader_input(job, timetable)?;
        let (sizes, input) = (feed.input_sizes(), InputFormat::Planes);
        Some(Inference { sizes, images: feed.images, input, keep_outputs: false })
    }

    /// The bytes that `new` allocates.
    pub fn bytes(job: &Job, world: &World) -> usize {
        let detector = Detector::bytes(&job.model, &detection_settings(job));
        let extent = extent(job);
        let scorer = Evaluator::bytes(extent, wants_map50_95(job));
        let role = match (world.is_root(), world.ranks()) {
            (true, 1) => scorer,
            (true, _) => scorer + Receiver::bytes(extent.classes, extent.most_boxes),
            (false, _) => Sender::BYTES,
        };
        job.validation_set.as_ref().map_or(0, |_| detector + role)
    }

    /// Hashes the labels and the settings that affect a score. Only scores with equal hashes are
    /// comparable.
    pub fn fingerprint(job: &Job) -> u64 {
        let Some(dataset) = &job.validation_set else { return 0 };
        let net = &job.model.net;
        let settings = [net.input.width, net.input.height, net.letter_box.into(), dataset.len()];
        let truths =
            (0..dataset.len()).flat_map(|image| bytemuck::cast_slice(dataset.truths(image)));
        let words = truths.map(|&word: &u32| word.into()).chain(settings.map(|n| n as u64));
        // These are hashed only if they are set, so that older state files keep their fingerprint.
        let by_map50_95 = (job.model.recipe.best_metric == Metric::Map50To95).then_some(0);
        let words =
            words.chain(net.letter_box_stride.map(|stride| stride as u64)).chain(by_map50_95);
        let words = words.chain(
            job.model.detector().is_ok_and(|head| head.has_validation_margin()).then_some(1),
        );
        words.fold(job.options.iou_thresh.to_bits().into(), rng::bits)
    }

    pub fn score(summary: &Summary, metric: Metric) -> f32 {
        let score = match metric {
            Metric::Map => summary.mean_average_precision(),
            Metric::Map50To95 => summary.map50_95.expect("it is measured if it is watched"),
        };
        score as f32
    }

    /// Evaluates the weights that the run delivers. Every rank must call this. Returns `None` on
    /// all but rank 0, and there if an observer asked to stop.
    pub fn run(
        &mut self,
        replicas: &mut Replicas,
        loader: &mut Loader,
        observer: &mut dyn Observer,
    ) -> Result<Option<Summary>> {
        let Self { world, detector, role } = self;
        let (total, ranks) = (loader.evaluation_set().len(), world.ranks());
        let images = total * world.rank() / ranks..total * (world.rank() + 1) / ranks;
        let turn = replicas.sessions().len() * replicas.first().inference_batch();
        let mut share = Share { world, detector, loader, images, turn };
        match role {
            Role::Scores(scoring) => {
                scoring.receiver.iter_mut().for_each(|receiver| receiver.begin(world));
                let summary = replicas.with_delivered_weights(|replicas| {
                    share.score(replicas.sessions(), scoring, observer)
                });
                scoring.receiver.iter_mut().for_each(|receiver| receiver.end(world));
                summary?
            }
            Role::Sends(sender) => {
                sender.begin();
                let is_whole = replicas.with_delivered_weights(|replicas| {
                    share.send(replicas.sessions(), sender, observer)
                });
                sender.end(world, is_whole.flatten()).map(|()| None)
            }
        }
    }
}

/// One rank's part in one evaluation.
struct Share<'a> {
    world: &'a World,
    detector: &'a mut Detector,
    loader: &'a mut Loader,
    images: Range<usize>,
    /// The images that a rank detects at once, after which it hands them to rank 0.
    turn: usize,
}

impl Share<'_> {
    fn score(
        &mut self,
        sessions: &mut [Session],
        Scoring { difficult, scorer, receiver }: &mut Scoring,
        observer: &mut dyn Observer,
    ) -> Result<Option<Summary>> {
        let dataset = self.loader.evaluation_set().clone();
        let total = dataset.len();
        observer.observe(Event::Evaluating { done: 0, total });
        let observer = RefCell::new(observer);
        let mut report = |problem| feed::warn(&problem, *observer.borrow_mut());
        let (has_peers, alarm) = (self.world.ranks() > 1, self.world.alarm());
        let wants_to_stop =
            || observer.borrow().wants_to_stop() || (has_peers && alarm.cause().is_some());
        // The other ranks wait for this one's loader, so each image has a deadline.
        let wait = Cell::new(has_peers.then(Wait::begin));
        scorer.clear();
        let (mut done, mut own) = (0, 0);
        let mut score = |received: Received<'_>| {
            match received {
                Received::Problem(problem) => feed::warn(&problem, *observer.borrow_mut()),
                Received::Image(image, detections) => {
                    let size = dataset.size(image);
                    scorer.add(image, size, detections, difficult.ground_truth(&dataset, image))?;
                    done += 1;
                    observer.borrow_mut().observe(Event::Evaluating { done, total });
                }
            }
            Ok(())
        };
        let visit = |image, detections: &Detections| {
            score(Received::Image(image, detections))?;
            own += 1;
            wait.set(has_peers.then(Wait::begin));
            let others = receiver.as_mut().filter(|_| own % self.turn == 0);
            others.map_or(Ok(()), |others| others.take_turns(self.world, &mut score))
        };
        let (loader, images) = (&mut *self.loader, self.images.clone());
        let flow =
            self.detector.detect_some(sessions, loader, images, &mut report, &wants_to_stop, visit);
        drop(wait);
        let mut is_whole = flow?.is_continue();
        while let Some(others) = receiver.as_mut().filter(|others| !others.is_finished()) {
            is_whole &= !wants_to_stop();
            if !is_whole {
                break;
            }
            others.take_turns(self.world, &mut score)?;
        }
        is_whole &= !receiver.as_ref().is_some_and(|others| others.was_stopped);
        is_whole.then(|| check_readable(done, total).and_then(|()| scorer.finish())).transpose()
    }

    /// Returns false if it was stopped.
    fn send(
        &mut self,
        sessions: &mut [Session],
        sender: &mut Sender,
        observer: &dyn Observer,
    ) -> Result<bool> {
        let (world, sender, mut own) = (self.world, RefCell::new(sender), 0);
        // This fails only after an alarm, and then so does the next message.
        let mut report = |problem| _ = sender.borrow_mut().report(world, &problem);
        let wants_to_stop = || sender.borrow().is_refused || observer.wants_to_stop();
        let visit = |image, detections: &Detections| {
            sender.borrow_mut().add(world, image, detections)?;
            own += 1;
            if own % self.turn == 0 { sender.borrow_mut().end_turn(world) } else { Ok(()) }
        };
        let (loader, images) = (&mut *self.loader, self.images.clone());
        let flow =
            self.detector.detect_some(sessions, loader, images, &mut report, &wants_to_stop, visit);
        Ok(flow?.is_continue())
    }
}

fn detection_settings(job: &Job) -> DetectionSettings {
    DetectionSettings::new(&job.model, LOWEST_SCORE, None).for_scoring(&job.model, most_truths(job))
}

fn wants_map50_95(job: &Job) -> bool {
    job.detector.selection.is_some() || job.model.recipe.best_metric == Metric::Map50To95
}

fn most_truths(job: &Job) -> usize {
    job.validation_set.as_ref().map_or(0, |set| job.difficult.most_boxes(set))
}

fn extent(job: &Job) -> Extent {
    let most_boxes = detection_settings(job).most_boxes(&job.model);
    Extent { classes: job.detector.classes, most_truths: most_truths(job), most_boxes }
}
