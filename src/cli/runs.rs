//! The commands that read the records of earlier training runs.

use super::train::{self, TRAIN};
use super::words::SplitWords;
use super::{Arguments, Command, Flag};
use crate::commands::compare;
use crate::error::{Error, Result};
use crate::format::run::Run;
use crate::train::{Subdivisions, TrainOptions};
use std::ffi::OsString;
use std::path::Path;

pub const COMPARE: Command = Command {
    name: "detector compare",
    operands: "RUN...",
    summary: "Put training runs side by side, as a table and a chart\n\
        RUN is a metrics file, or a folder with runs in it, such as backup.",
    flags: &[Flag::Out, Flag::Overwrite],
    prints_banner: false,
    run: |arguments| {
        let chart = arguments.path(Flag::Out).unwrap_or(Path::new("compare.svg"));
        compare::run(&Vec::from_iter(arguments.all("RUN")), chart, arguments.has(Flag::Overwrite))
    },
};

pub const REPEAT: Command = Command {
    name: "detector repeat",
    operands: "RUN",
    summary: "Train a run again from its record\n\
        RUN is its folder or its metrics file. The new run is named `repeat` by default.",
    flags: &[Flag::Name],
    prints_banner: false,
    run: repeat,
};

fn repeat(arguments: &Arguments) -> Result<()> {
    let place = arguments.required("RUN");
    let [run] = Run::find(place)?.try_into().map_err(|runs: Vec<Run>| {
        let error = Error::new(format!("there are {} runs here", runs.len())).in_file(place);
        error.remedy(format!("name one, such as {}", runs[0].path.display()))
    })?;
    let words = run.record.iter().flat_map(|record| &record.command).map(OsString::from);
    let words = SplitWords::split(&words.collect::<Vec<_>>());
    let Some(record) = run.record.filter(|_| words.starts_with(TRAIN.name)) else {
        let error = Error::new("this run has no record of a command").in_file(&run.path);
        return Err(error.remedy("only `detector train` leaves one, from release 0.2.0 on"));
    };
    if run.was_changed {
        let error =
            Error::new("this run was resumed with other settings or data").in_file(&run.path);
        return Err(error.remedy("train its parts again, as its `start` events record them"));
    }
    let folder = Path::new(&record.working_folder);
    std::env::set_current_dir(folder)
        .map_err(|cause| Error::io("enter the run's working folder", folder, &cause))?;
    let mut recorded = Arguments::new(words, &TRAIN)?;
    recorded.fetch_cfg()?;
    let options = train::train_options(&recorded)?;
    train::train(&TrainOptions {
        name: Some(train::name(arguments)?.unwrap_or_else(|| "repeat".into())),
        seed: run.seed,
        subdivisions: run.subdivisions.map(Subdivisions::Count),
        command: record.command.clone(),
        repeats: Some(record),
        ..options
    })
}
