//! Defines the command `detector init`, which creates a training project from labelled images.

use super::{Arguments, Command, Flag};
use crate::commands::init::{self, InitOptions};
use crate::download::Downloader;
use crate::error::{Error, Result};
use crate::recipe::Length;

pub const INIT: Command = Command {
    name: "detector init",
    operands: "FOLDER",
    summary: "Turn a folder of labelled images into a project\n\
              It takes Darknet's layout, or an Ultralytics or Roboflow export, and writes the lists,\n\
              the names, the .data and a cfg that suits them to FOLDER/MODEL. It overwrites nothing.\n\
              FOLDER may be a data.yaml, which stands for the folder that it lies in.\n\
              For a model that trains by epochs, -batch is the images at once, as in Ultralytics.",
    flags: &[
        Flag::Model,
        Flag::Size,
        Flag::Weights,
        Flag::Backbone,
        Flag::Names,
        Flag::Batch,
        Flag::Epochs,
        Flag::MaxBatches,
        Flag::OutDir,
        Flag::Seed,
    ],
    prints_banner: false,
    run,
};

fn run(arguments: &Arguments) -> Result<()> {
    let length = match (arguments.value(Flag::Epochs)?, arguments.value(Flag::MaxBatches)?) {
        (Some(_), Some(_)) => {
            let error = Error::new("-epochs and -max_batches both set the length of training");
            return Err(error.remedy("leave out one"));
        }
        (epochs, iterations) => epochs.map(Length::Epochs).or(iterations.map(Length::Iterations)),
    };
    let options = InitOptions {
        folder: arguments.required("FOLDER"),
        model: arguments.path(Flag::Model),
        size: arguments.size(Flag::Size)?,
        weights: arguments.path(Flag::Weights),
        backbone: arguments.path(Flag::Backbone),
        downloader: Downloader::VERBOSE,
        names: arguments.path(Flag::Names),
        project: arguments.path(Flag::OutDir),
        batch: arguments.value(Flag::Batch)?,
        length,
        seed: arguments.value(Flag::Seed)?.unwrap_or(0),
    };
    init::run(&options).map(|outcome| outcome.print())
}
