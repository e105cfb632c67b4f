//! Prints Darknet's training output, character for character, since scripts parse it. What
//! Darknet does not have, such as epochs, goes on lines of its own.

use crate::eval;
use crate::geometry::{Overlap, Size};
use crate::loader::BatchRequest;
use crate::model::Model;
use crate::objective::Objective;
use crate::objective::anchors::LossStatistics;
use crate::objective::yolo::Yolo;
use crate::ops::LossSums;
use crate::os::{err, out, outln};
use crate::recipe::Metric;
use crate::report::{map, network};
use crate::session::Averaging;
use crate::train::{Epoch, Job, Progress, Step, Timetable};
use std::cell::LazyCell;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A wait for the data loader that is longer than this is reported as a bottleneck.
const SLOW_LOADING: Duration = Duration::from_millis(100);

/// A lower mAP prints as 0.00 %, and is not announced as a new best.
const MIN_SHOWN_MAP: f64 = 0.00005;

pub struct Console {
    model: Arc<Model>,
    iou_thresh: f32,
    /// Darknet's `total_bbox` and `rewritten_bbox`: the truths assigned to an anchor since the
    /// start, and how many were assigned to an anchor that already had one.
    boxes: u64,
    rewritten_boxes: u64,
    past_first_iteration: bool,
    evaluating_since: Option<Instant>,
}

/// Displays a number as C's `%f` does, or with a precision as `%.Nf`.
struct Fixed(f32);

impl fmt::Display for Fixed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = f.precision().unwrap_or(6);
        if self.0.is_nan() { f.write_str("-nan") } else { write!(f, "{:.digits$}", self.0) }
    }
}

/// Formats a number as C's `%g` does.
pub fn format_g(value: f32) -> String {
    let trimmed = |digits: &str| match digits.contains('.') {
        true => digits.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => digits.to_owned(),
    };
    let scientific = format!("{value:.5e}");
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or((&scientific, "0"));
    match exponent.parse().unwrap_or(0) {
        exponent @ -4..6 => trimmed(&format!("{value:.*}", (5 - exponent) as usize)),
        exponent => format!("{}e{exponent:+03}", trimmed(mantissa)),
    }
}

/// Prints what was settled only once the training set was known, if anything.
pub fn print_recipe(job: &Job, timetable: &Timetable) {
    let Model { net, recipe, .. } = &*job.model;
    if let Some(epochs) = net.length.epochs() {
        let (images, iterations) = (job.training_set.len(), timetable.iterations);
        outln!("Epochs: {epochs} of {images} images each, in {iterations} iterations");
    }
    if recipe.is_automatic() {
        let (name, rate) = (recipe.optimizer_name(), format_g(recipe.schedule.learning_rate));
        outln!("optimizer=auto chose {name}, at a learning rate of {rate}");
    }
}

impl Console {
    pub fn new(model: Arc<Model>, iou_thresh: f32) -> Self {
        Self {
            model,
            iou_thresh,
            boxes: 0,
            rewritten_boxes: 0,
            past_first_iteration: false,
            evaluating_since: None,
        }
    }

    pub fn print_start(&self, timetable: &Timetable) {
        let net = &self.model.net;
        if net.batch < 8 && net.length.epochs().is_none() {
            outln!(
                "\n Warning: You set batch={} lower than 64! It is recommended to set batch=64 \
                 subdivision=64 ",
                net.batch
            );
        }
        // Before Darknet's lines, which scripts expect to follow each other.
        if !timetable.min_last_save_interval.is_zero() {
            let minutes = timetable.min_last_save_interval.as_secs() / 60;
            outln!(
                "Without savelast=, a save of the last weights is skipped within {minutes} minutes of another."
            );
        }
        outln!(
            "Weights are saved after: {} iterations. Last weights (*_last.weight) are stored \
             every {} iterations. ",
            timetable.numbered_weights_period,
            timetable.last_weights_period
        );
        let recipe = &self.model.recipe;
        let [rate, momentum, decay] =
            [recipe.schedule.learning_rate, recipe.momentum(), recipe.weight_decay].map(format_g);
        outln!("Learning Rate: {rate}, Momentum: {momentum}, Decay: {decay}");
        network::print_heads(&self.model);
    }

    pub fn print_resize(&self, timetable: &Timetable, size: Size, mini_batch: usize) {
        let Some(random) = timetable.random else { return };
        outln!("Resizing, random_coef = {:.2} ", random.limit);
        if self.model.net.dynamic_minibatch {
            outln!("\n {} x {}  (batch = {mini_batch}) ", size.width, size.height);
        } else {
            outln!("\n {} x {} ", size.width, size.height);
        }
    }

    pub fn print_iteration(&mut self, timetable: &Timetable, step: &Step<'_>, progress: &Progress) {
        self.evaluating_since = None;
        let is_slow = std::mem::replace(&mut self.past_first_iteration, true)
            && progress.waited > SLOW_LOADING;
        let remark = if is_slow { " - performance bottleneck on CPU or Disk HDD/SSD" } else { "" };
        outln!("Loaded: {:.6} seconds{remark}", progress.waited.as_secs_f64());
        let heads = self.model.trained_heads().count();
        for (request, losses) in
            timetable.requests(progress.iteration).zip(step.losses.chunks(heads))
        {
            self.print_head_losses(&request, losses);
        }
        match step.averaging {
            Some(Averaging::Started) => outln!(" EMA initialization "),
            Some(Averaging::Applied) => outln!(" ema_apply() "),
            None => {}
        }
        print_epoch_and_parts(progress);
        self.print_status(step, progress);
        let Progress { iteration, images, .. } = progress;
        let [loss, average, rate] =
            [progress.loss.total, progress.average_loss, progress.rate].map(Fixed);
        let (seconds, hours) = (progress.busy.as_secs_f64(), progress.hours_left.unwrap_or(-1.0));
        outln!(
            "\n {iteration}: {loss}, {average} avg loss, {rate} rate, {seconds:.6} seconds, \
             {images} images, {hours:.6} hours left"
        );
    }

    /// Prints the status line, without Darknet's codes that clear the screen and ring the bell.
    fn print_status(&self, step: &Step<'_>, progress: &Progress) {
        let scores = progress.map.filter(|&map| map > 0.0).zip(progress.best_map);
        if let Some(next) = step.next_evaluation {
            out!("\n (next mAP calculation at {next} iterations) ");
            if let Some((map, best)) = scores {
                let (iou, map, best) = (self.iou_thresh, map * 100.0, best * 100.0);
                out!("\n Last accuracy mAP@{iou:.2} = {map:.2} %, best = {best:.2} % ");
            }
            if let Some((latest, best)) = progress.map50_95.zip(progress.best_map50_95) {
                let (latest, best) = (latest * 100.0, best * 100.0);
                out!("\n Last mAP50-95 = {latest:.2} %, best = {best:.2} % ");
            }
        }
        let Progress { iteration, max_iterations, loss, hours_left, .. } = *progress;
        let scores = scores.map(|(map, best)| format!(" map={map:.2} best={best:.2}"));
        let (scores, hours) = (scores.unwrap_or_default(), hours_left.unwrap_or(-1.0));
        out!(
            "{iteration}/{max_iterations}: loss={:.1}{scores} hours left={hours:.1}",
            Fixed(loss.total)
        );
    }

    /// Prints the lines of Darknet's heads for one mini-batch.
    fn print_head_losses(&mut self, request: &BatchRequest, losses: &[LossSums]) {
        let shapes = LazyCell::new(|| self.model.shapes(request.size).unwrap_or_default());
        for ((layer, head), sums) in self.model.trained_heads().zip(losses) {
            let Some(anchors) = head.anchors() else { continue };
            let shape = shapes.get(self.model.layers[layer].node);
            let cells = shape.map_or(1, |shape| shape.size().area());
            let sums = LossStatistics::of(sums);
            print_head(layer, &**head, &sums, request.images, cells * anchors.mask.len());
            self.boxes += sums.boxes as u64;
            self.rewritten_boxes += sums.rewritten_boxes as u64;
        }
        if self.boxes > 0 {
            let share = 100.0 * self.rewritten_boxes as f32 / self.boxes as f32;
            err!(" total_bbox = {}, rewritten_bbox = {share:.6} % \n", self.boxes);
        }
    }

    pub fn print_evaluation_progress(&mut self, timetable: &Timetable, done: usize) {
        if self.evaluating_since.is_none() {
            self.evaluating_since = Some(Instant::now());
            if timetable.random.is_some() {
                let Size { width, height } = timetable.size;
                out!("Resizing to initial size: {width} x {height} ");
            }
            map::print_opening(&self.model);
        }
        if done > 0 && done.is_multiple_of(4) {
            err!("\r{done}");
        }
    }

    pub fn print_evaluation(&mut self, summary: &eval::Summary, names: &[String], is_best: bool) {
        map::print(summary, names);
        if let Some(start) = self.evaluating_since.take() {
            err!("Total Detection Time: {} Seconds\n", start.elapsed().as_secs());
            map::print_points_hint();
        }
        let (iou, map) = (self.iou_thresh, summary.mean_average_precision());
        outln!("\n mean_average_precision (mAP@{iou:.2}) = {map:.6} ");
        let metric = self.model.recipe.best_metric;
        let score = summary.map50_95.filter(|_| metric == Metric::Map50To95).unwrap_or(map);
        if is_best && score >= MIN_SHOWN_MAP {
            outln!("New best {}!", metric.name());
        }
    }
}

/// Prints a line such as ` epoch 3/100, box 1.2345, class 2.3456`, unless it would be empty.
fn print_epoch_and_parts(progress: &Progress) {
    let epoch = progress.epoch.map(|Epoch { number, last }| format!("epoch {number}/{last}"));
    let parts =
        progress.loss.parts().map(|(part, loss)| format!("{} {:.4}", part.name(), Fixed(loss)));
    let fields: Vec<_> = epoch.into_iter().chain(parts).collect();
    if !fields.is_empty() {
        outln!(" {}", fields.join(", "));
    }
}

fn print_head(
    layer: usize,
    head: &dyn Objective,
    sums: &LossStatistics,
    images: usize,
    anchors: usize,
) {
    let count = sums.count;
    let [iou, class, object, recall, strict_recall] =
        [sums.iou, sums.class_probability, sums.objectness, sums.recall_50, sums.recall_75]
            .map(|sum| Fixed(sum / count));
    let any = Fixed(sums.any_objectness / (images * anchors) as f32);
    let means = format_args!("IOU: {iou}, Class: {class}, Obj: {object}, No Obj: {any}");
    match head.downcast::<Yolo>() {
        None => outln!("Region Avg {means}, Avg Recall: {recall},  count: {count}"),
        Some(yolo) if yolo.gaussian.is_none() => print_yolo(layer, yolo, sums, images),
        Some(_) => {
            let [class, boxes, uncertainty, total] =
                [sums.class_squares, sums.box_squares, sums.uncertainty_squares, sums.squares()]
                    .map(|sum| Fixed(sum / images as f32));
            err!(
                "Region {layer} Avg {means}, .5R: {recall}, .75R: {strict_recall},  count: {count}, \
                 class_loss = {class:.2}, iou_loss = {boxes:.2}, uc_loss = {uncertainty:.2}, \
                 total_loss = {total:.2} \n"
            );
        }
    }
}

fn print_yolo(layer: usize, yolo: &Yolo, sums: &LossStatistics, images: usize) {
    let kind = match yolo.iou_loss {
        None => "mse",
        Some(Overlap::Giou) => "giou",
        Some(_) => "iou",
    };
    let count = sums.count.max(1.0);
    let class = yolo.obj_normalizer * sums.class_squares;
    let [class, boxes, total] =
        [class, sums.squares() - class, sums.squares()].map(|sum| Fixed(sum / images as f32));
    let details = format!("class_loss = {class}, iou_loss = {boxes}, ");
    err!(
        "v3 ({kind} loss, Normalizer: (iou: {:.2}, obj: {:.2}, cls: {:.2}) Region {layer} \
         Avg (IOU: {}), count: {count}, {}total_loss = {total} \n",
        yolo.iou_normalizer,
        yolo.obj_normalizer,
        yolo.cls_normalizer,
        Fixed(sums.iou / count),
        if yolo.show_details { &details } else { "" },
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_as_c_prints_them() {
        let values = [0.00261, 0.9, 0.0005, 0.00005, 0.0, 100.0, 1.0, 1234567.0, 0.000012345678];
        let printf = "0.00261 0.9 0.0005 5e-05 0 100 1 1.23457e+06 1.23457e-05";
        assert_eq!(values.map(format_g).join(" "), printf);
        let [nan, infinite, third] = [f32::NAN, f32::INFINITY, 1.0 / 3.0].map(Fixed);
        assert_eq!(format!("{nan} {infinite} {third} {third:.1}"), "-nan inf 0.333333 0.3");
    }
}
