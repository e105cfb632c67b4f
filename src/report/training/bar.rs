//! The progress bar that replaces Darknet's per-iteration lines on a terminal.

use crate::os;
use crate::recipe::Metric;
use crate::train::Progress;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use std::fmt::Write;

/// The loader is shown as the bottleneck if training waits for it over this share of the time.
const BOTTLENECK_WAIT_SHARE: f64 = 0.2;
/// The time constant of the exponential moving averages.
const DECAY_SECONDS: f64 = 30.0;

pub struct TrainingBar {
    bar: ProgressBar,
    /// Exponentially decaying sums, whose ratios are the recent rates.
    iterations: f64,
    mini_batches: f64,
    images: f64,
    seconds: f64,
    seconds_waited: f64,
}

impl TrainingBar {
    /// `None` unless standard output and standard error are both terminals. Both are checked
    /// because `mpirun` makes standard output a terminal even when it is redirected to a file.
    pub fn open(completed: u64, max_iterations: u64) -> Option<Self> {
        let target = ProgressDrawTarget::stdout_with_hz(5);
        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len}  {prefix}\n{wide_msg}");
        let bar = ProgressBar::with_draw_target(Some(max_iterations), target);
        let bar = (!bar.is_hidden() && os::Stream::Err.is_terminal())
            .then_some(bar)?
            .with_style(style.ok()?)
            .with_position(completed);
        bar.tick();
        Some(Self {
            bar,
            iterations: 0.0,
            mini_batches: 0.0,
            images: 0.0,
            seconds: 0.0,
            seconds_waited: 0.0,
        })
    }

    pub fn suspend(&self, print: impl FnOnce()) {
        self.bar.suspend(print);
    }

    pub fn show_iteration(&mut self, progress: &Progress) {
        let seconds = (progress.busy + progress.waited).as_secs_f64();
        let decay = (-seconds / DECAY_SECONDS).exp();
        self.iterations = self.iterations * decay + 1.0;
        self.mini_batches = self.mini_batches * decay + progress.mini_batches as f64;
        self.images = self.images * decay + progress.batch as f64;
        self.seconds = self.seconds * decay + seconds;
        self.seconds_waited = self.seconds_waited * decay + progress.waited.as_secs_f64();

        let left = progress.mini_batches_left as f64 * self.seconds / self.mini_batches;
        let epoch = progress.epoch.map(|epoch| format!("epoch {}/{}  ", epoch.number, epoch.last));
        self.bar.set_prefix(format!("{}{} left", epoch.unwrap_or_default(), h_mm_ss(left)));
        self.bar.set_message(self.status_text(progress));
        self.bar.set_position(progress.iteration);
    }

    fn status_text(&self, progress: &Progress) -> String {
        let mut text = format!("loss {:.3}", progress.average_loss);
        for (part, loss) in progress.loss.parts() {
            _ = write!(text, "  {} {loss:.2}", part.name());
        }
        for (metric, scores) in [
            (Metric::Map, progress.map.zip(progress.best_map)),
            (Metric::Map50To95, progress.map50_95.zip(progress.best_map50_95)),
        ] {
            let Some((latest, best)) = scores else { continue };
            _ = write!(
                text,
                "  {} {:.1}% (best {:.1}%)",
                metric.name(),
                latest * 100.0,
                best * 100.0
            );
        }
        let (speed, memory) = (self.images / self.seconds, os::memory_use().resident >> 20);
        _ = write!(text, "  {speed:.*} img/s  {memory} MiB", usize::from(speed < 100.0));
        if self.seconds_waited > BOTTLENECK_WAIT_SHARE * self.seconds && self.iterations > 3.0 {
            text.push_str("  bottleneck: loader");
        }
        if progress.skipped {
            text.push_str("  step skipped");
        }
        text
    }

    pub fn show_evaluation(&self, done: usize, total: usize) {
        self.bar.set_message(format!("measuring mAP: {done}/{total} images"));
    }
}

impl Drop for TrainingBar {
    fn drop(&mut self) {
        self.bar.abandon();
        os::outln!();
    }
}

fn h_mm_ss(seconds: f64) -> String {
    let seconds = seconds.round() as u64;
    format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}
