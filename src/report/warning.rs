//! The one form in which warnings are printed.

use crate::error::Warning;
use crate::os::{self, Stream, errln};
use std::time::Duration;

/// How long one read or write may take before that is reported.
const PATIENCE: Duration = Duration::from_secs(20);

pub fn warn(warning: &Warning) {
    errln!("Warning: {warning}");
}

/// Runs `work`, and warns of any file that keeps it waiting.
pub fn warning_of_stalls<T>(work: impl FnOnce() -> T) -> T {
    let report = |stall: &Warning| {
        // A progress bar leaves the cursor at its end.
        errln!("{}Warning: {stall}", if Stream::Err.is_terminal() { "\n" } else { "" });
    };
    os::watch_for_stalls(PATIENCE, report, work)
}
