//! `detector init`: turns a folder of labelled images into a project that is ready to train.

mod class_names;
mod coco;
mod data_file;
mod holdout;
mod layout;
mod lists;
mod network;
mod pretrained;
mod project;
mod source;
mod split;
mod unused;
mod yaml;

use super::calc_anchors::shapes_of;
use super::images::size_of;
use crate::download::Downloader;
use crate::error::{Error, Result};
use crate::eval::anchors::{self, Shape};
use crate::format::coco::{is_json, root_of};
use crate::format::data_yaml::is_yaml;
use crate::format::labels::{self, Annotations};
use crate::format::{limits, names};
use crate::geometry::Size;
use crate::os::outln;
use crate::recipe::Length;
use crate::report;
use crate::session::Mapping;
use network::{CfgValues, Network, Schedule};
use project::Project;
use source::SplitImages;
use std::path::{Path, PathBuf};

/// The images in an iteration, unless the cfg counts epochs and so keeps its own recipe.
const DEFAULT_BATCH: usize = 64;

pub struct InitOptions<'a> {
    /// A folder of images, or a `data.yaml` or a COCO file, which then stands for its own folder.
    pub folder: &'a Path,
    /// A cfg file, the name of a built-in cfg, or a checkpoint.
    pub model: Option<&'a Path>,
    /// The network's input size. `None` keeps the default of `model`.
    pub size: Option<Size>,
    /// A file, an address, or the name of a published model.
    pub weights: Option<&'a Path>,
    /// A folder, or a name on the hub. It gives both the network and the weights.
    pub backbone: Option<&'a Path>,
    pub downloader: Downloader<'a>,
    pub names: Option<&'a Path>,
    /// The output folder. `None` means a subfolder of `folder` that is named after the model.
    pub project: Option<&'a Path>,
    /// See [`Schedule`].
    pub batch: Option<usize>,
    pub length: Option<Length>,
    pub seed: u64,
}

pub struct Outcome {
    pub project: Project,
    /// Which layers were taken from the weights that the user gave.
    transfer: Option<Mapping>,
    /// The lines that describe the images, the classes and the network.
    summary: String,
    network: Network,
}

pub fn run(options: &InitOptions) -> Result<Outcome> {
    let (template, weights) = pretrained::starting_point(options)?;
    let named =
        Some(options.folder).filter(|path| is_json(path) || is_yaml(path) && !path.is_dir());
    let folder = &match named.and_then(Path::parent) {
        Some(_) if is_json(options.folder) => root_of(options.folder),
        Some(parent) if parent.as_os_str().is_empty() => PathBuf::from("."),
        parent => parent.unwrap_or(options.folder).to_owned(),
    };
    let options = &InitOptions { folder, weights: weights.as_deref(), ..*options };
    check_schedule(options, &template)?;
    let project = Project::new(options, &template)?;
    let images = SplitImages::find(folder, named, options.seed)?;
    let names = match options.names {
        Some(path) => Some(names::read(path)?),
        None => images.names()?,
    };
    let size = options.size.unwrap_or(template.size);
    let input = (size, template.model.net.letter_box);
    let (shapes, names) = read_labels(&images, names, options.folder, input)?;
    let anchors = match template.anchors_to_fit(options.weights.is_some()) {
        0 => (!shapes.is_empty()).then(Vec::new),
        count => anchors::fit(&shapes, count, options.seed).map(|fit| fit.anchors),
    };
    let anchors = anchors.ok_or_else(|| unused::no_boxes_error(options.folder))?;
    let schedule = schedule(options, &template, names.len(), images.train.len());
    let settings = CfgValues { size, classes: names.len(), anchors: &anchors, schedule };
    let network = template.adapted(&settings, &project.cfg)?;
    let transfer = project.write(&images, &names, &network)?;

    let (train, valid, origin) = (images.train.len(), images.valid.len(), images.split);
    let (boxes, net) = (shapes.len(), &network.model.net);
    let length = match net.length {
        Length::Iterations(count) => format!("{count} iterations of {} images", net.batch),
        Length::Epochs(count) => format!("{count} epochs of {} images at once", net.mini_batch()),
    };
    let mut summary = format!(
        "Images:  {train} to train on, with {boxes} boxes; {valid} to validate on ({origin})\n\
         Classes: {} ({})\n\
         Network: {} at {} x {}, {length}",
        names.len(),
        first_names(&names),
        network.name,
        size.width,
        size.height,
    );
    if !anchors.is_empty() {
        let iou = 100.0 * anchors::mean_iou(&shapes, &anchors);
        summary += &format!("; its anchors fit with a mean IoU of {iou:.0}%");
    }
    Ok(Outcome { project, transfer, summary, network })
}

impl Outcome {
    pub fn print(&self) {
        self.transfer.iter().for_each(report::network::print_new_layers);
        outln!("{}\nProject: {}", self.summary, self.project.folder.display());
        self.project.print_next_steps(&self.network.name);
    }
}

fn check_schedule(options: &InitOptions, template: &Network) -> Result<()> {
    match (template.model.net.length, options.length, options.batch) {
        (Length::Epochs(_), Some(Length::Iterations(_)), _) => {
            let cause = format!("{} trains for a number of epochs, not of batches", template.name);
            Err(Error::new(cause).remedy("give -epochs in place of -max_batches"))
        }
        (Length::Iterations(_), _, Some(1)) => {
            Err(Error::new("-batch cannot be `1`").remedy("training needs at least 2"))
        }
        _ => Ok(()),
    }
}

fn schedule(options: &InitOptions, template: &Network, classes: usize, images: usize) -> Schedule {
    if template.model.net.length.epochs().is_some() {
        let epochs = options.length.and_then(Length::epochs);
        return Schedule::Epochs { epochs, mini_batch: options.batch };
    }
    let batch = options.batch.unwrap_or(DEFAULT_BATCH);
    let max_batches = match options.length {
        Some(Length::Iterations(count)) => count,
        Some(Length::Epochs(count)) => (count * images as u64).div_ceil(batch as u64),
        // Darknet's rule of thumb.
        None => (2000 * classes).max(6000).max(images) as u64,
    };
    Schedule::Iterations { batch, max_batches }
}

/// Returns the training boxes' shapes in the input, and the class names or else placeholders.
fn read_labels(
    images: &SplitImages,
    names: Option<Vec<String>>,
    folder: &Path,
    (size, letter_box): (Size, bool),
) -> Result<(Vec<Shape>, Vec<String>)> {
    let rules =
        labels::Rules { classes: names.as_ref().map_or(limits::CLASSES, Vec::len), clip: true };
    let mut reader = labels::Reader::new(rules);
    let (mut highest, mut shapes) = (None, Vec::new());
    for (index, paths) in [&images.train, &images.valid].into_iter().enumerate() {
        let known = names.clone().ok_or_else(|| Error::new("no class names were found"));
        let coco = images.coco.as_ref().map(|files| files[index].clone());
        let reads_xml = !paths.iter().any(|image| labels::path_for(image).exists());
        let annotations = Annotations::new(coco, reads_xml, move || known.clone())?;
        for image in paths {
            let labels =
                reader.read_for(image, || size_of(image), &annotations).unwrap_or_default();
            highest = labels.truths.iter().map(|truth| truth.class).max().max(highest);
            if index == 0 {
                shapes.extend(shapes_of(image, &labels.truths, size, letter_box));
            }
        }
    }
    let findings = reader.finish();
    findings.error().map_or(Ok(()), Err)?;
    findings.warnings().iter().for_each(report::warn);
    if names.is_none() && highest.is_some() {
        let warning =
            Error::new("no class names were found, so the classes are numbered").in_file(folder);
        report::warn(&warning.remedy("edit obj.names in the project, or give -names FILE"));
    }
    let numbered = || names::placeholders(highest.unwrap_or(0) as usize + 1);
    Ok((shapes, names.unwrap_or_else(numbered)))
}

fn first_names(names: &[String]) -> String {
    const SHOWN: usize = 8;
    let more = if names.len() > SHOWN { ", ..." } else { "" };
    names[..names.len().min(SHOWN)].join(", ") + more
}
