//! `detector compare`: a table and a chart of several training runs.

use super::outputs::OverwriteGuard;
use crate::error::{Error, Result};
use crate::format::list::has_extension;
use crate::format::run::Run;
use crate::os::{self, errln, outln};
use crate::report::comparison::{self, CHART_START, Chart};
use std::path::Path;

/// `places` are metrics files or folders, and at least one.
pub fn run(places: &[&Path], chart: &Path, overwrite: bool) -> Result<()> {
    if !has_extension(chart, &["svg"]) {
        return Err(Error::new("the chart is an SVG file")
            .in_file(chart)
            .remedy("end its name in .svg"));
    }
    let mut runs = Vec::new();
    for place in places {
        runs.extend(Run::find(place)?);
    }
    let guard = OverwriteGuard::new(runs.iter().map(|run| &run.path), overwrite);
    guard.check(chart, |start| start.starts_with(CHART_START))?;
    outln!("{}", comparison::table(&runs));
    os::write_atomically(chart, |file| write!(file, "{}", Chart(&runs)))?;
    errln!("The chart is in {}", chart.display());
    Ok(())
}
