//! Defines `detector train`, and `detector plan`, which reports the memory that training needs.

use super::{Arguments, Command, Flag};
use crate::commands::train;
use crate::error::{Error, Result, Warning};
use crate::format::text::quote;
use crate::os;
use crate::report::warn;
use crate::session::gpu;
use crate::train::{Hardware, MAX_DEVICES, TrainOptions};
use std::path::{Component, Path, PathBuf};

/// The flags of `detector plan`. `detector train` takes all but the first three.
#[rustfmt::skip]
const FLAGS: &[Flag] = {
    use Flag::*;
    &[
        Json, Overwrite, Card, Map, MapEpochs, Thresh, IouThresh, Patience, Clear, Seed, SaveWeights,
        Set, Name, Epochs, Size, Batch,
        Gpus, Gpu, NoGpu, Threads, LoaderThreads, Replicas,
        MemLimit, GpuMemLimit, Subdivisions, Cache,
        DontShow, Chart, ShowImages, MjpegPort, Bind, BenchmarkLayers,
    ]
};

pub const TRAIN: Command = Command {
    name: "detector train",
    operands: "DATA CFG [WEIGHTS]",
    summary: "Train a detector\n\
        WEIGHTS is a model to start from, or a checkpoint to resume. Ctrl-C saves and stops.\n\
        With a .pt as CFG, -epochs, -size and -batch (the images at once) adjust its recipe.",
    flags: FLAGS.split_at(3).1,
    // `train::run` prints the banner itself, so that only MPI rank 0 prints it.
    prints_banner: false,
    run: |arguments| {
        let words = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
        let options = TrainOptions { command: words.collect(), ..train_options(arguments)? };
        arguments.text(Flag::Gpus).iter().for_each(|list| os::outln!("{list}"));
        train(&options)
    },
};

pub const PLAN: Command = Command {
    name: "detector plan",
    operands: "DATA CFG [WEIGHTS]",
    summary: "Say how much memory training needs, without allocating it\n\
        It has the flags of `detector train`, and fails if the run would not fit.",
    flags: FLAGS,
    prints_banner: false,
    run: |arguments| train::plan(&plan_options(arguments)?, arguments.json().as_ref()),
};

pub fn train(options: &TrainOptions) -> Result<()> {
    train::run(options, &mut |_| (), &|| os::stop_requested().is_some()).map(drop)
}

pub fn name(arguments: &Arguments) -> Result<Option<PathBuf>> {
    let name = arguments.path(Flag::Name);
    let is_inside =
        |name: &Path| name.components().all(|part| matches!(part, Component::Normal(_)));
    if name.is_none_or(is_inside) {
        Ok(name.map(Path::to_owned))
    } else {
        Err(arguments.invalid(Flag::Name))
    }
}

fn settings(arguments: &Arguments) -> Result<Vec<(String, String)>> {
    let mut settings: Vec<(String, String)> = Vec::new();
    for text in arguments.texts(Flag::Set) {
        let (key, value) = text.split_once('=').unwrap_or_default();
        let (key, value) = (key.trim().to_lowercase(), value.replace(' ', ""));
        if key.is_empty()
            || value.is_empty()
            || value.contains(|c: char| c.is_control() || "#;".contains(c))
        {
            let error = Error::new(format!("-set cannot be {}", quote(&text)));
            return Err(error.remedy("write KEY=VALUE, as in -set learning_rate=0.002"));
        } else if settings.iter().any(|(earlier, _)| *earlier == key) {
            return Err(
                Error::new(format!("-set gives {} twice", quote(&key))).remedy("leave out one")
            );
        }
        settings.push((key, value));
    }
    Ok(settings)
}

fn plan_options(arguments: &Arguments) -> Result<TrainOptions> {
    let options = train_options(arguments)?;
    let Some(card) = arguments.text(Flag::Card) else { return Ok(options) };
    let hardware = match options.hardware {
        Hardware::Cpu { .. } => {
            let error = Error::new("-card plans for a GPU, and another flag asks for the CPU");
            return Err(error.remedy("leave out -card, or -replicas, -nogpu and `-i -1`"));
        }
        Hardware::Automatic => Hardware::Gpus(vec![0]),
        gpus @ Hardware::Gpus(_) => gpus,
    };
    // Refuse now, since reading the data set can take long.
    gpu::absent(card)?;
    Ok(TrainOptions { hardware, card: Some(card.to_owned()), ..options })
}

pub fn train_options(arguments: &Arguments) -> Result<TrainOptions> {
    let defaults = TrainOptions::new(arguments.required("DATA"), arguments.required("CFG"));
    Ok(TrainOptions {
        overrides: arguments.overrides()?,
        settings: settings(arguments)?,
        name: name(arguments)?,
        clear: arguments.has(Flag::Clear),
        seed: arguments.value(Flag::Seed)?,
        hardware: hardware(arguments)?,
        threads: arguments.value(Flag::Threads)?,
        loader_threads: arguments.value(Flag::LoaderThreads)?,
        map: arguments.has(Flag::Map),
        map_epochs: arguments.value(Flag::MapEpochs)?,
        thresh: arguments.value(Flag::Thresh)?.unwrap_or(defaults.thresh),
        iou_thresh: arguments.value(Flag::IouThresh)?.unwrap_or(defaults.iou_thresh),
        patience: arguments.value(Flag::Patience)?,
        save_weights: arguments.value(Flag::SaveWeights)?,
        memory_limit: arguments.value(Flag::MemLimit)?,
        device_memory_limit: arguments.value(Flag::GpuMemLimit)?,
        subdivisions: arguments.value(Flag::Subdivisions)?,
        cache: arguments.value(Flag::Cache)?,
        owns_process: true,
        show: !arguments.has(Flag::DontShow),
        show_images: arguments.has(Flag::ShowImages),
        chart: arguments.path(Flag::Chart).map(Path::to_owned),
        mjpeg: arguments.listen_address(Flag::MjpegPort)?,
        benchmark_layers: arguments.has(Flag::BenchmarkLayers),
        weights: arguments.weights()?.pop(),
        ..defaults
    })
}

fn hardware(arguments: &Arguments) -> Result<Hardware> {
    let replicas = arguments.value(Flag::Replicas)?;
    // Darknet's scripts choose the CPU with `-i -1`.
    let index = arguments.value::<i32>(Flag::Gpu)?;
    if arguments.has(Flag::NoGpu) || replicas.is_some() || index == Some(-1) {
        if arguments.has(Flag::Gpus) || index.is_some_and(|index| index >= 0) {
            let note = Warning::new("the GPUs that are named are not used: this run is on the CPU");
            warn(&note.remedy("to train on them, leave out -replicas, -nogpu and `-i -1`"));
        }
        return Ok(Hardware::Cpu { replicas: replicas.unwrap_or(1) });
    }
    let Some(list) = arguments.text(Flag::Gpus) else {
        return Ok(index.map_or(Hardware::Automatic, |index| Hardware::Gpus(vec![index as usize])));
    };
    let indices = list.trim_end_matches(',').split(',').map(|index| index.trim().parse().ok());
    let indices = indices.collect::<Option<Vec<_>>>().filter(|list| list.len() <= MAX_DEVICES);
    indices.map(Hardware::Gpus).ok_or_else(|| arguments.invalid(Flag::Gpus))
}
