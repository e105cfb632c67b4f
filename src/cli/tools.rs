//! The commands that work on labels, weights and cfgs.

use super::detector::{DEFAULT_THRESHOLD, inference_options};
use super::{Arguments, Command, Flag};
use crate::commands::calc_anchors::AnchorOptions;
use crate::commands::inference::InferenceOptions;
use crate::commands::{average, calc_anchors, export, import, models, partial, speed};
use crate::download::Downloader;
use crate::error::{Error, Result, Warning};
use crate::export::ExportOptions;
use crate::format::safetensors::{has_safetensors_extension, is_safetensors};
use crate::geometry::Size;
use crate::import::{Backbone, is_checkpoint};
use crate::model::Model;
use crate::os::outln;
use crate::report::warn;
use crate::session::Device;
use std::path::{Path, PathBuf};

pub const CALC_ANCHORS: Command = Command {
    name: "detector calc_anchors",
    operands: "DATA [CFG] [WEIGHTS]",
    summary: "Fit anchors to the boxes of the training images\n\
        It writes anchors.txt and counters_per_class.txt. CFG gives their number and the\n\
        network's size; without it, -width and -height are needed. WEIGHTS is not read.",
    flags: &[
        Flag::Clusters,
        Flag::Width,
        Flag::Height,
        Flag::Seed,
        Flag::Show,
        Flag::DontShow,
        Flag::Overwrite,
    ],
    prints_banner: true,
    run: run_calc_anchors,
};

pub const IMPORT: Command = Command {
    name: "import",
    operands: "MODEL",
    summary: "Convert a .pt or a .safetensors to a cfg, weights and names\n\
        MODEL is a checkpoint of Ultralytics or YOLOv5, or a file that `export` wrote.\n\
        The files are named after it. Nothing in it is executed, and no Python is needed.\n\
        A model of timm or transformers, as a folder or a name on the Hugging Face hub, becomes\n\
        the backbone of a new detector.",
    flags: &[Flag::OutDir, Flag::Size, Flag::Overwrite],
    prints_banner: false,
    run: |arguments| {
        let (folder, size) = (arguments.path(Flag::OutDir), arguments.size(Flag::Size)?);
        let (named, overwrite) = (arguments.required("MODEL"), arguments.has(Flag::Overwrite));
        let (model, folder) = (&Downloader::VERBOSE.model(named)?, folder.unwrap_or(Path::new("")));
        if is_safetensors(model) && !is_checkpoint(model) {
            return import::backbone(model, &Backbone::name(named), folder, size, overwrite);
        }
        import::run(model, folder, size, overwrite).map(|imported| imported.print())
    },
};

pub const MODELS: Command = Command {
    name: "models",
    operands: "",
    summary: "List the published detectors and backbones that can be fetched by name",
    flags: &[],
    prints_banner: false,
    run: |_| {
        models::run();
        Ok(())
    },
};

pub const EXPORT: Command = Command {
    name: "export",
    operands: "CFG WEIGHTS OUT",
    summary: "Write a model as one file: OUT.onnx or OUT.safetensors\n\
        ONNX's input is `images` (float32 NCHW RGB in 0..1), its outputs `boxes` and `scores`.\n\
        A .safetensors stands for the cfg, the weights and the names in every command.",
    flags: &[
        Flag::Names,
        Flag::WithNms,
        Flag::Thresh,
        Flag::Nms,
        Flag::Layout,
        Flag::Size,
        Flag::OneToOne,
        Flag::Overwrite,
    ],
    prints_banner: false,
    run: run_export,
};

pub const PARTIAL: Command = Command {
    name: "partial",
    operands: "CFG WEIGHTS OUT N",
    summary: "Keep the first N layers of a model, as a backbone to train from",
    flags: &[Flag::Overwrite],
    prints_banner: true,
    run: |arguments| {
        let [cfg, out] = ["CFG", "OUT"].map(|name| arguments.required(name));
        let weights = &arguments.weights()?[0];
        let layers = arguments.count("N")?.unwrap_or_default();
        partial::run(cfg, weights, out, layers, arguments.has(Flag::Overwrite))
    },
};

pub const AVERAGE: Command = Command {
    name: "average",
    operands: "CFG OUT WEIGHTS...",
    summary: "Write the mean of several weights files",
    flags: &[Flag::Overwrite],
    prints_banner: true,
    run: |arguments| {
        let files = arguments.weights()?;
        let weights: Vec<_> = files.iter().map(PathBuf::as_path).collect();
        let (cfg, out) = (arguments.required("CFG"), arguments.required("OUT"));
        average::run(cfg, out, &weights, arguments.has(Flag::Overwrite))
    },
};

pub const OPS: Command = Command {
    name: "ops",
    operands: "CFG",
    summary: "Print the layers, and count the operations of one prediction",
    flags: &[],
    prints_banner: true,
    run: |arguments| speed::count_operations(arguments.required("CFG")),
};

pub const SPEED: Command = Command {
    name: "speed",
    operands: "CFG [N] [IMAGE]",
    summary: "Time N predictions (1000)\n\
        With IMAGE, each is a whole frame: from its pixels to its boxes.",
    flags: &[
        Flag::BenchmarkLayers,
        Flag::Batch,
        Flag::Weights,
        Flag::Thresh,
        Flag::Gpu,
        Flag::NoGpu,
        Flag::Threads,
    ],
    prints_banner: true,
    run: |arguments| {
        let passes = arguments.count("N")?.filter(|&passes| passes > 0).unwrap_or(1000);
        let (inference, threshold) =
            (inference_options(arguments)?, arguments.value(Flag::Thresh)?);
        match arguments.optional("IMAGE") {
            Some(image) => speed::run_on_frames(
                &inference,
                passes,
                image,
                threshold.unwrap_or(DEFAULT_THRESHOLD),
            ),
            None => speed::run(&inference, passes),
        }
    },
};

fn run_export(arguments: &Arguments) -> Result<()> {
    let [cfg, out] = ["CFG", "OUT"].map(|name| arguments.required(name));
    let weights = &arguments.weights()?[0];
    let source = InferenceOptions {
        size: arguments.checkpoint_size()?,
        one_to_one: arguments.has(Flag::OneToOne),
        ..InferenceOptions::new(cfg, Some(weights), Device::choose(None, None))
    };
    let (names, overwrite) = (arguments.path(Flag::Names), arguments.has(Flag::Overwrite));
    if !has_safetensors_extension(out) {
        return export::onnx(&source, out, names, &export_options(arguments)?, overwrite);
    }
    let of_onnx = [Flag::WithNms, Flag::Thresh, Flag::Nms, Flag::Layout, Flag::OneToOne];
    if let Some(flag) = of_onnx.into_iter().find(|&flag| arguments.has(flag)) {
        return Err(Error::new(format!("-{} is only for ONNX", flag.name()))
            .remedy("leave it out: a .safetensors is run with the flags of each command"));
    }
    export::safetensors(&source, out, names, overwrite)
}

fn export_options(arguments: &Arguments) -> Result<ExportOptions> {
    let (with_nms, nms) = (arguments.has(Flag::WithNms), arguments.value(Flag::Nms)?);
    if nms.is_some() && !with_nms {
        return Err(Error::new("-nms is for a model with NMS inside").remedy("add -with_nms"));
    } else if arguments.has(Flag::Thresh) && !with_nms {
        warn(&Warning::new("-thresh has no effect without -with_nms"));
    }
    let as_ultralytics = match arguments.text(Flag::Layout).map(str::to_lowercase).as_deref() {
        None | Some("darknet") => false,
        Some("ultralytics") => true,
        Some(_) => return Err(arguments.invalid(Flag::Layout)),
    };
    let threshold = arguments.value(Flag::Thresh)?.unwrap_or(DEFAULT_THRESHOLD);
    Ok(ExportOptions { as_ultralytics, with_nms, threshold, nms })
}

fn run_calc_anchors(arguments: &Arguments) -> Result<()> {
    // Darknet does not read the cfg, so one that cannot be loaded is no error here.
    let model = arguments.optional("CFG").and_then(|cfg| Model::load(cfg).ok());
    let (count, size) = model.as_ref().and_then(calc_anchors::count_and_size).unzip();
    let letter_box = model.as_ref().is_some_and(|model| model.net.letter_box);
    if count.is_none() && model.is_some_and(|model| model.detector().is_ok()) {
        outln!("{}", calc_anchors::ANCHOR_FREE);
        return Ok(());
    }
    let side = |flag, in_cfg: Option<usize>| {
        arguments.value(flag)?.or(in_cfg).ok_or_else(|| {
            Error::new("the network's size is missing")
                .remedy("name its cfg, or add it as in -width 416 -height 416")
        })
    };
    let (width, height) = size.map(|size| (size.width, size.height)).unzip();
    calc_anchors::run(&AnchorOptions {
        data: arguments.required("DATA").to_owned(),
        clusters: arguments.value(Flag::Clusters)?.or(count).unwrap_or(5),
        size: Size::new(side(Flag::Width, width)?, side(Flag::Height, height)?),
        letter_box,
        seed: arguments.value(Flag::Seed)?.unwrap_or(0),
        plot: arguments.has(Flag::Show),
        dont_show: arguments.has(Flag::DontShow),
        overwrite: arguments.has(Flag::Overwrite),
    })
}
