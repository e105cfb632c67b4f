//! A terminal progress bar.

use crate::os::Stream;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const IMAGES: &str = "{prefix} {wide_bar} {human_pos}/{human_len} images, {eta} left";
const PERCENT: &str = "{prefix} {wide_bar} {percent}%";

/// A progress bar on standard error, if that is a terminal. It is erased when dropped.
#[derive(Debug)]
pub struct Bar(ProgressBar);

impl Bar {
    /// A bar that counts images.
    pub fn new(activity: &'static str, enabled: bool) -> Self {
        Self::with_template(IMAGES, activity, enabled)
    }

    pub fn in_percent(activity: &'static str) -> Self {
        Self::with_template(PERCENT, activity, true)
    }

    fn with_template(template: &str, activity: &'static str, enabled: bool) -> Self {
        let is_shown = enabled && Stream::Err.is_terminal();
        let bar = if is_shown { ProgressBar::no_length() } else { ProgressBar::hidden() };
        let style = ProgressStyle::with_template(template).unwrap_or_else(|_| bar.style());
        Self(bar.with_style(style).with_prefix(activity).with_finish(ProgressFinish::AndClear))
    }

    pub fn is_shown(&self) -> bool {
        !self.0.is_hidden()
    }

    pub fn show(&self, done: usize, total: usize) {
        self.0.update(|state| {
            state.set_len(total as u64);
            state.set_pos(done as u64);
        });
    }

    /// Hides the bar while `print` runs.
    pub fn suspend<T>(&self, print: impl FnOnce() -> T) -> T {
        self.0.suspend(print)
    }
}
