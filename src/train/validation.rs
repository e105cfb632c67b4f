//! Computes the validation set's mAP during training, reusing training's devices and loader.

use super::replicas::Replicas;
use super::{Event, Job, Observer, Timetable, feed};
use crate::detect::{DetectionSettings, Detections, Detector};
use crate::error::Result;
use crate::eval::coco::Extent;
use crate::eval::{Difficult, Evaluator, LOWEST_SCORE, ScoringSettings, Summary};
use crate::loader::{EvaluationFeed, Loader};
use crate::model::InputFormat;
use crate::recipe::Metric;
use crate::rng;
use crate::session::Inference;
use std::cell::RefCell;

/// The largest evaluation batch. Larger ones gain little speed, and their outputs take memory.
const MAX_IMAGES: usize = 8;

/// Built once and run many times, in memory that is known beforehand.
pub struct Validation {
    detector: Detector,
    difficult: Difficult,
    scorer: Evaluator,
}

impl Validation {
    /// Returns `None` if the run does not evaluate, as do `loader_input` and `inference`.
    pub fn new(job: &Job) -> Option<Self> {
        job.validation_set.as_ref()?;
        let settings = ScoringSettings {
            classes: job.detector.classes,
            iou_threshold: job.options.iou_thresh,
            score_threshold: job.options.thresh,
            points: 0,
        };
        Some(Self {
            detector: Detector::new(&job.model, detection_settings(job)),
            difficult: job.difficult.clone(),
            scorer: Evaluator::new(settings, extent(job), wants_map50_95(job), &job.data.backup),
        })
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
    pub fn bytes(job: &Job) -> usize {
        let detector = Detector::bytes(&job.model, &detection_settings(job));
        let scorer = Evaluator::bytes(extent(job), wants_map50_95(job));
        job.validation_set.as_ref().map_or(0, |_| detector + scorer)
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

    /// Evaluates the weights that the run delivers. Returns `None` if the observer asked to stop.
    pub fn run(
        &mut self,
        replicas: &mut Replicas,
        loader: &mut Loader,
        observer: &mut dyn Observer,
    ) -> Result<Option<Summary>> {
        replicas.with_delivered_weights(|replicas| self.evaluate(replicas, loader, observer))?
    }

    fn evaluate(
        &mut self,
        replicas: &mut Replicas,
        loader: &mut Loader,
        observer: &mut dyn Observer,
    ) -> Result<Option<Summary>> {
        let dataset = loader.evaluation_set().clone();
        let total = dataset.len();
        observer.observe(Event::Evaluating { done: 0, total });
        let observer = RefCell::new(observer);
        let mut report = |problem| feed::warn(&problem, *observer.borrow_mut());

        let wants_to_stop = || observer.borrow().wants_to_stop();
        self.scorer.clear();
        let mut done = 0;
        let score = |image, detections: &Detections| {
            let difficult = self.difficult.of(&dataset, image);
            self.scorer.add(
                image,
                dataset.size(image),
                detections,
                dataset.truths(image),
                difficult,
            )?;
            done += 1;
            observer.borrow_mut().observe(Event::Evaluating { done, total });
            Ok(())
        };
        let sessions = replicas.sessions();
        let flow =
            self.detector.detect_all(sessions, loader, &mut report, &wants_to_stop, score)?;
        flow.is_continue().then(|| self.scorer.finish()).transpose()
    }
}

fn detection_settings(job: &Job) -> DetectionSettings {
    DetectionSettings::new(&job.model, LOWEST_SCORE, None).for_scoring(&job.model, most_truths(job))
}

fn wants_map50_95(job: &Job) -> bool {
    job.detector.selection.is_some() || job.model.recipe.best_metric == Metric::Map50To95
}

fn most_truths(job: &Job) -> usize {
    job.validation_set.as_ref().map_or(0, |set| set.most_truths() + job.difficult.max_boxes())
}

fn extent(job: &Job) -> Extent {
    let most_boxes = detection_settings(job).most_boxes(&job.model);
    Extent { classes: job.detector.classes, most_truths: most_truths(job), most_boxes }
}
