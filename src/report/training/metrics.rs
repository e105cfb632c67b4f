//! The metrics file, with one JSON object per line. Every training run appends to it.

use super::tensorboard::EventFile;
use crate::error::{Error, Result};
use crate::eval;
use crate::format::run::METRICS_VERSION;
use crate::os;
use crate::report::figures;
use crate::train::{Ending, Progress, Summary};
use serde_json::{Value, json};
use std::path::PathBuf;
use std::time::{Duration, Instant, UNIX_EPOCH};

/// Lines are buffered for this long, since a write to a cloud drive can outlast an iteration.
const FLUSH_PERIOD: Duration = Duration::from_secs(1);
const FLUSH_BYTES: usize = 16 << 10;
/// The most bytes that are buffered while the disk is full or cannot append.
const MAX_BUFFERED_BYTES: usize = 1 << 20;

pub struct Metrics {
    path: PathBuf,
    buffer: String,
    last_flush: Instant,
    /// False once appending has failed. Lines then stay buffered until weights are next saved.
    can_append: bool,
    tensorboard: EventFile,
}

impl Metrics {
    pub fn new(path: PathBuf, tensorboard: PathBuf) -> Self {
        let tensorboard = EventFile::new(tensorboard);
        Self {
            path,
            buffer: String::with_capacity(2 * FLUSH_BYTES),
            last_flush: Instant::now(),
            can_append: true,
            tensorboard,
        }
    }

    pub fn add(&mut self, event: &str, fields: Value) {
        let time = UNIX_EPOCH.elapsed().unwrap_or_default();
        let time = time.as_millis() as f64 / 1000.0;
        let mut record = json!({ "version": METRICS_VERSION, "event": event, "time": time });
        if let (Some(record), Value::Object(fields)) = (record.as_object_mut(), fields) {
            record.extend(fields);
        }
        self.tensorboard.add(&record);
        self.buffer += &format!("{record}\n");
    }

    /// Writes the buffered lines if they are due, or if `force` is set. Lines that fail stay
    /// buffered. Returns `None` if nothing was written, or if a failed write will be retried.
    pub fn flush(&mut self, force: bool) -> Option<Result<()>> {
        let (lines, is_full) = (self.buffer.as_bytes(), self.buffer.len() >= MAX_BUFFERED_BYTES);
        let is_due = self.last_flush.elapsed() >= FLUSH_PERIOD || lines.len() >= FLUSH_BYTES;
        if lines.is_empty() || !(force || is_full || is_due && self.can_append) {
            return None;
        }
        self.last_flush = Instant::now();
        self.tensorboard.flush();
        self.can_append = os::append_lines_in_place(&self.path, lines).is_ok();
        let written = match self.can_append {
            true => Ok(()),
            false if force || is_full => os::append_lines(&self.path, lines),
            false => return None,
        };
        if written.is_ok() || is_full {
            self.buffer.clear();
        }
        Some(written.map_err(|cause| Error::io("write the metrics", &self.path, &cause)))
    }
}

impl Drop for Metrics {
    fn drop(&mut self) {
        self.flush(true);
    }
}

fn number(value: impl Into<Option<f32>>) -> Value {
    value.into().map_or(Value::Null, figures::f32_json)
}

pub fn iteration_fields(progress: &Progress) -> Value {
    let parts = progress.loss.parts().map(|(part, loss)| (part.name(), number(loss)));
    json!({
        "iteration": progress.iteration,
        "max_iterations": progress.max_iterations,
        "epoch": progress.epoch.map(|epoch| epoch.number),
        "max_epochs": progress.epoch.map(|epoch| epoch.last),
        "mini_batches": progress.mini_batches,
        "loss": number(progress.loss.total),
        "loss_parts": parts.collect::<Value>(),
        "average_loss": number(progress.average_loss),
        "rate": number(progress.rate),
        "skipped": progress.skipped,
        "width": progress.size.width,
        "height": progress.size.height,
        "images": progress.images,
        "seconds": progress.busy.as_secs_f64(),
        "load_seconds": progress.waited.as_secs_f64(),
    })
}

pub fn map_fields(
    iteration: u64,
    epoch: Option<u64>,
    summary: &eval::Summary,
    names: &[String],
) -> Value {
    let (totals, settings) = (summary.totals(), summary.settings);
    let classes = summary.classes.iter().zip(names);
    let classes = classes.map(|(class, name)| json!({"name": name, "ap": class.average_precision}));
    json!({
        "iteration": iteration,
        "epoch": epoch,
        "map": summary.mean_average_precision(),
        "map50_95": summary.map50_95,
        "iou_threshold": number(settings.iou_threshold),
        "score_threshold": number(settings.score_threshold),
        "precision": number(totals.precision()),
        "recall": number(totals.recall()),
        "classes": classes.collect::<Value>(),
    })
}

pub fn end_fields(summary: &Summary) -> Value {
    json!({
        "iteration": summary.iteration,
        "ending": match summary.ending {
            Ending::Finished => "finished",
            Ending::Stopped => "stopped",
            Ending::NoImprovement => "no_improvement",
        },
        "best_map": number(summary.best_map),
        "best_map50_95": number(summary.best_map50_95),
        "skipped_steps": summary.skipped_steps,
        "peak_host_bytes": os::memory_use().peak_resident,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_a_power_cut_left_unfinished_spoils_no_other() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("metrics.jsonl");
        std::fs::write(&path, "{\"version\":1,\"ev").unwrap();
        let fields = json!({ "loss": number(0.1), "map": number(f32::NAN) });
        Metrics::new(path.clone(), path.with_extension("events")).add("iteration", fields);
        let text = std::fs::read_to_string(path).unwrap();
        let last = text.lines().nth(1).unwrap();
        assert!(last.starts_with(r#"{"version":1,"event":"iteration","time":"#), "{last}");
        assert!(last.ends_with(r#""loss":0.1,"map":null}"#), "{last}");
    }
}
