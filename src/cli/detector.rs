//! The commands that run a trained detector.

use super::{Arguments, Command, Flag};
use crate::commands::demo::DemoOptions;
use crate::commands::inference::InferenceOptions;
use crate::commands::json_output::Destination;
use crate::commands::map::MapOptions;
use crate::commands::test::TestOptions;
use crate::commands::{demo, map, recall, test, valid};
use crate::detect::{DEFAULT_TILE_OVERLAP, Tiling};
use crate::error::{Error, Result};
use crate::image::VideoSource;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

const MAX_BATCH: usize = 1024;
pub const DEFAULT_THRESHOLD: f32 = 0.25;

#[rustfmt::skip]
const TEST_FLAGS: &[Flag] = &[
    Flag::Thresh, Flag::ExtOutput, Flag::DontShow, Flag::Out, Flag::OutDir, Flag::SaveLabels,
    Flag::Overwrite, Flag::LetterBox, Flag::Nms, Flag::OneToOne, Flag::SkipClasses, Flag::Batch,
    Flag::Size, Flag::Tile, Flag::TileOverlap, Flag::BenchmarkLayers, Flag::Gpu, Flag::NoGpu,
    Flag::Threads,
];

pub const TEST: Command = Command {
    name: "detector test",
    operands: "DATA CFG WEIGHTS [IMAGE...]",
    summary: "Detect objects in images or in a folder of them\n\
        An image's boxes are drawn in predictions.jpg; a folder's go to -out_dir (predictions).\n\
        Without IMAGE, paths are read from standard input. DATA may be a .names file.",
    flags: TEST_FLAGS,
    prints_banner: true,
    run: |arguments| run_test(arguments, Some(arguments.required("DATA")), DEFAULT_THRESHOLD),
};

pub const DETECT: Command = Command {
    name: "detect",
    operands: "CFG WEIGHTS [IMAGE...]",
    summary: "As `detector test`, with the model's own classes or COCO's\n\
        The names are those in a .pt or .safetensors of weights, or in NAME.names beside the cfg\n\
        of YOLOv5 or later. Otherwise cfg/coco.data gives them, if there is one.\n\
        The threshold is 0.24.",
    flags: TEST_FLAGS,
    prints_banner: true,
    run: |arguments| run_test(arguments, None, 0.24),
};

pub const MAP: Command = Command {
    name: "detector map",
    operands: "DATA CFG WEIGHTS",
    summary: "Measure mAP on the validation images\n\
        -thresh sets the counts of true and false positives; it does not change mAP.",
    #[rustfmt::skip]
    flags: &[
        Flag::IouThresh, Flag::Points, Flag::Thresh, Flag::Coco, Flag::Json, Flag::Report,
        Flag::Overwrite, Flag::LetterBox, Flag::Nms, Flag::OneToOne, Flag::Size, Flag::Batch,
        Flag::Tile, Flag::TileOverlap, Flag::BenchmarkLayers, Flag::Gpu, Flag::NoGpu, Flag::Threads,
    ],
    prints_banner: true,
    run: run_map,
};

pub const VALID: Command = Command {
    name: "detector valid",
    operands: "DATA CFG WEIGHTS",
    summary: "Write result files for the validation images\n\
        In DATA, eval= chooses voc, coco, kitti, imagenet or bdd, and results= the folder.",
    flags: &[
        Flag::Out,
        Flag::Overwrite,
        Flag::LetterBox,
        Flag::Nms,
        Flag::OneToOne,
        Flag::Size,
        Flag::Batch,
        Flag::Gpu,
        Flag::NoGpu,
        Flag::Threads,
    ],
    prints_banner: true,
    run: |arguments| {
        valid::run(
            arguments.required("DATA"),
            &inference_options(arguments)?,
            arguments.path(Flag::Out),
            arguments.has(Flag::Overwrite),
        )
    },
};

pub const RECALL: Command = Command {
    name: "detector recall",
    operands: "DATA CFG WEIGHTS",
    summary: "Measure how many labelled boxes are proposed, whatever their class",
    flags: &[
        Flag::Thresh,
        Flag::Nms,
        Flag::LetterBox,
        Flag::Size,
        Flag::Batch,
        Flag::Gpu,
        Flag::NoGpu,
        Flag::Threads,
    ],
    prints_banner: true,
    run: |arguments| {
        recall::run(
            arguments.required("DATA"),
            &inference_options(arguments)?,
            threshold(arguments, 0.001)?,
        )
    },
};

pub const DEMO: Command = Command {
    name: "detector demo",
    operands: "DATA CFG WEIGHTS [VIDEO]",
    summary: "Detect objects in a video file, a stream or a camera\n\
        VIDEO is a file, a URL or a pattern such as frames/%03d.jpg. Esc or Ctrl-C ends it.",
    #[rustfmt::skip]
    flags: &[
        Flag::Camera, Flag::Thresh, Flag::ExtOutput, Flag::DontShow, Flag::OutFilename,
        Flag::JsonFileOutput, Flag::Prefix, Flag::JsonPort, Flag::MjpegPort, Flag::Bind,
        Flag::HttpPostHost, Flag::TimeLimit, Flag::FrameSkip, Flag::DontDrawBoxes, Flag::LetterBox,
        Flag::Nms, Flag::OneToOne, Flag::SkipClasses, Flag::Benchmark, Flag::BenchmarkLayers,
        Flag::Size, Flag::Gpu, Flag::NoGpu, Flag::Threads, Flag::Overwrite,
    ],
    prints_banner: true,
    run: run_demo,
};

pub fn inference_options(arguments: &Arguments) -> Result<InferenceOptions> {
    let skipped = arguments.text(Flag::SkipClasses).map_or(Some(Vec::new()), parse_ranges);
    let batch = arguments.value(Flag::Batch)?;
    if batch > Some(MAX_BATCH) {
        return Err(arguments.invalid(Flag::Batch).remedy(format!("give at most {MAX_BATCH}")));
    }
    let weights = arguments.weights()?.pop();
    Ok(InferenceOptions {
        letter_box: arguments.has(Flag::LetterBox),
        nms: arguments.value(Flag::Nms)?,
        one_to_one: arguments.has(Flag::OneToOne),
        size: arguments.checkpoint_size()?,
        skipped_classes: skipped.ok_or_else(|| arguments.invalid(Flag::SkipClasses))?,
        tiling: tiling(arguments)?,
        batch,
        benchmark_layers: arguments.has(Flag::BenchmarkLayers),
        ..InferenceOptions::new(arguments.required("CFG"), weights.as_deref(), arguments.device()?)
    })
}

fn tiling(arguments: &Arguments) -> Result<Option<Tiling>> {
    match (arguments.size(Flag::Tile)?, arguments.value(Flag::TileOverlap)?) {
        (Some(size), overlap) => {
            Tiling::new(size, overlap.unwrap_or(DEFAULT_TILE_OVERLAP)).map(Some)
        }
        (None, Some(_)) => Err(Error::new("-tile_overlap is for tiles").remedy("add -tile WxH")),
        (None, None) => Ok(None),
    }
}

/// Parses a list of numbers and ranges, as in `2,5-8`.
fn parse_ranges(text: &str) -> Option<Vec<RangeInclusive<usize>>> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.trim().parse().ok()?..=last.trim().parse().ok()?)
            .filter(|range| !range.is_empty())
    };
    text.split(',').map(range).collect()
}

fn threshold(arguments: &Arguments, default: f32) -> Result<f32> {
    Ok(arguments.value(Flag::Thresh)?.unwrap_or(default))
}

fn path_buf(arguments: &Arguments, flag: Flag) -> Option<PathBuf> {
    arguments.path(flag).map(Path::to_owned)
}

fn run_test(arguments: &Arguments, data: Option<&Path>, default_threshold: f32) -> Result<()> {
    let inputs: Vec<PathBuf> = arguments.all("IMAGE").map(Path::to_owned).collect();
    let (mut json, mut out_folder) =
        (path_buf(arguments, Flag::Out), path_buf(arguments, Flag::OutDir));
    if arguments.text(Flag::Out) == Some("") {
        return Err(arguments.invalid(Flag::Out));
    }
    if out_folder.is_none() && inputs.iter().any(|input| input.is_dir()) {
        // With a folder as input, an `-out` that does not look like a file is the output folder.
        out_folder =
            json.take_if(|out| out.is_dir() || (out.extension().is_none() && !out.exists()));
    }
    test::run(&TestOptions {
        inputs,
        threshold: threshold(arguments, default_threshold)?,
        dont_show: arguments.has(Flag::DontShow),
        ext_output: arguments.has(Flag::ExtOutput),
        save_labels: arguments.has(Flag::SaveLabels),
        overwrite: arguments.has(Flag::Overwrite),
        json,
        out_folder,
        data: data.map(Path::to_owned),
        inference: inference_options(arguments)?,
    })
}

fn run_map(arguments: &Arguments) -> Result<()> {
    let quiet = arguments.json() == Some(Destination::StandardOutput);
    let inference = InferenceOptions { quiet, ..inference_options(arguments)? };
    let defaults = MapOptions::new(arguments.required("DATA"), inference);
    let options = MapOptions {
        threshold: threshold(arguments, defaults.threshold)?,
        iou_threshold: arguments.value(Flag::IouThresh)?.unwrap_or(defaults.iou_threshold),
        points: match arguments.value(Flag::Points)? {
            Some(1) => return Err(arguments.invalid(Flag::Points)),
            points => points.unwrap_or(defaults.points),
        },
        coco: arguments.has(Flag::Coco),
        json: arguments.json(),
        report: path_buf(arguments, Flag::Report),
        overwrite: arguments.has(Flag::Overwrite),
        ..defaults
    };
    map::run(&options, &mut |_, _| (), &|| false).map(drop)
}

fn run_demo(arguments: &Arguments) -> Result<()> {
    let source = match arguments.optional("VIDEO") {
        Some(video) => VideoSource::Named(video.to_string_lossy().into_owned()),
        None => VideoSource::Camera(arguments.value(Flag::Camera)?.unwrap_or(0)),
    };
    demo::run(&DemoOptions {
        data: arguments.required("DATA").to_owned(),
        inference: inference_options(arguments)?,
        source,
        threshold: threshold(arguments, DEFAULT_THRESHOLD)?,
        ext_output: arguments.has(Flag::ExtOutput),
        draw_boxes: !arguments.has(Flag::DontDrawBoxes),
        dont_show: arguments.has(Flag::DontShow),
        frame_skip: arguments.value(Flag::FrameSkip)?.unwrap_or(0),
        prefix: path_buf(arguments, Flag::Prefix),
        video: path_buf(arguments, Flag::OutFilename),
        json: path_buf(arguments, Flag::JsonFileOutput),
        json_port: arguments.listen_address(Flag::JsonPort)?,
        mjpeg_port: arguments.listen_address(Flag::MjpegPort)?,
        post_target: arguments.text(Flag::HttpPostHost).map(str::to_owned),
        time_limit: arguments
            .value(Flag::TimeLimit)?
            .filter(|&seconds| seconds > 0)
            .map(Duration::from_secs),
        benchmark: arguments.has(Flag::Benchmark),
        overwrite: arguments.has(Flag::Overwrite),
    })
}
