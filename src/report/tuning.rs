//! Shows how far a GPU is in choosing the algorithms of its convolutions.

use super::bar::Bar;
use crate::os::errln;
use std::time::{Duration, Instant};

const ACTIVITY: &str = "Choosing cuDNN's engines";
/// Where there is no terminal, as in a notebook or a log, a line is printed this often.
const LINE_PERIOD: Duration = Duration::from_secs(5);

/// Once begun: the bar, and when the last line was printed.
#[derive(Default)]
pub struct TuningProgress(Option<(Bar, Instant)>);

impl TuningProgress {
    pub fn show(&mut self, done: usize, total: usize) {
        let (bar, last) = self.0.get_or_insert_with(|| (Bar::in_percent(ACTIVITY), Instant::now()));
        bar.show(done, total);
        if !bar.is_shown() && last.elapsed() >= LINE_PERIOD {
            errln!("{ACTIVITY}: {}%", 100 * done / total);
            *last = Instant::now();
        }
    }

    /// Erases the bar.
    pub fn end(&mut self) {
        self.0 = None;
    }
}
