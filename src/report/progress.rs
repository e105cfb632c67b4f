//! Shows how far a long step has come, on a terminal and in a log.

use super::bar::Bar;
use crate::os::errln;
use std::time::{Duration, Instant};

/// Where there is no terminal, as in a notebook or a log, a line is printed this often.
const LINE_PERIOD: Duration = Duration::from_secs(5);

pub struct PercentProgress {
    activity: &'static str,
    /// Once begun: the bar, and when the last line was printed.
    begun: Option<(Bar, Instant)>,
}

impl PercentProgress {
    pub const fn new(activity: &'static str) -> Self {
        Self { activity, begun: None }
    }

    /// For a GPU that chooses the algorithms of its convolutions.
    pub const fn of_tuning() -> Self {
        Self::new("Choosing cuDNN's engines")
    }

    pub fn show(&mut self, done: usize, total: usize) {
        let begin = || (Bar::in_percent(self.activity), Instant::now());
        let (bar, last) = self.begun.get_or_insert_with(begin);
        bar.show(done, total);
        if !bar.is_shown() && last.elapsed() >= LINE_PERIOD {
            errln!("{}: {}%", self.activity, 100 * done / total);
            *last = Instant::now();
        }
    }

    /// Erases the bar.
    pub fn end(&mut self) {
        self.begun = None;
    }
}
