//! Loads a model from a file, which is a cfg or a checkpoint.

use super::{Checkpoint, is_checkpoint};
use crate::error::{Error, Result};
use crate::format::cfg::{Cfg, Section};
use crate::format::data::DataFile;
use crate::format::model_file::is_model_file;
use crate::format::names;
use crate::format::text::{self, Kind};
use crate::geometry::Size;
use crate::model::Model;
use crate::recipe::batch_in_parts_of;
use std::path::Path;

/// What the command line may set in a checkpoint's cfg, which has no file to edit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Overrides {
    pub size: Option<Size>,
    pub epochs: Option<u64>,
    /// The images at once.
    pub mini_batch: Option<usize>,
}

/// The text of a cfg, or of the cfg that a checkpoint amounts to at `size`.
pub fn cfg_text(path: &Path, size: Option<Size>) -> Result<String> {
    match is_checkpoint(path) {
        true => Ok(Checkpoint::open(path, size)?.cfg),
        false => text::read_whole(path, Kind::config_file("the cfg")),
    }
}

/// Reads a cfg, or the cfg that a checkpoint amounts to at `size`.
fn read_cfg(path: &Path, size: Option<Size>) -> Result<Cfg> {
    if is_checkpoint(path) {
        Cfg::parse(path, Checkpoint::open(path, size)?.cfg.as_bytes())
    } else {
        Cfg::read(path)
    }
}

/// Like `read_cfg`, but the head of a `.pt` gets the classes of `data`. Also returns the text of
/// a checkpoint's cfg, which no file has.
pub fn read_training_cfg(
    path: &Path,
    data: &DataFile,
    overrides: Overrides,
) -> Result<(Cfg, Option<String>)> {
    if !is_checkpoint(path) {
        return Ok((Cfg::read(path)?, None));
    }
    let Checkpoint { cfg, model, .. } = Checkpoint::open(path, overrides.size)?;
    let listed = || Some(names::read(&data.names_path().ok()?).ok()?.len()).filter(|&n| n > 0);
    let classes = data.classes.or_else(listed);
    if is_model_file(path) {
        let own = model.detector()?.classes;
        if let Some(classes) = classes.filter(|&classes| classes != own) {
            let cause = format!("this model has {own} classes, and the data {classes}");
            let remedy = "make a project for them with `darknet detector init FOLDER -model MODEL`";
            return Err(Error::new(cause).in_file(path).remedy(remedy));
        }
        return Ok((Cfg::parse(path, cfg.as_bytes())?, Some(cfg)));
    }
    let batch = overrides.mini_batch.map(|images| batch_in_parts_of(images, model.net.batch));
    let values = [
        ("classes", classes),
        ("epochs", overrides.epochs.map(|epochs| epochs as usize)),
        ("batch", batch.map(|(batch, _)| batch)),
        ("subdivisions", batch.map(|(_, parts)| parts)),
    ];
    let adapt =
        |line: &str| match values.iter().find(|(key, _)| line.split('=').next() == Some(key)) {
            Some((key, Some(value))) => format!("{key}={value}\n"),
            _ => format!("{line}\n"),
        };
    let text: String = cfg.lines().map(adapt).collect();
    Ok((Cfg::parse(path, text.as_bytes())?, Some(text)))
}

/// The weights that were named, or else `cfg` if it is a checkpoint, which then stands for both.
pub fn weights_for<'a>(cfg: &'a Path, named: Option<&'a Path>) -> Option<&'a Path> {
    named.or_else(|| is_checkpoint(cfg).then_some(cfg))
}

impl Model {
    pub fn load(path: &Path) -> Result<Self> {
        Self::from_cfg(&read_cfg(path, None)?)
    }

    /// Loads only the first `layers` layers, so that later ones need not be supported. The count is
    /// clamped to between one and all of the cfg's layers.
    pub fn load_first(path: &Path, layers: usize) -> Result<Self> {
        let mut cfg = read_cfg(path, None)?;
        cfg.sections.truncate(layers.max(1).saturating_add(1));
        Self::from_cfg(&cfg)
    }

    /// `size` is for a checkpoint. `one_to_one` picks the head that `nms=0` does.
    pub fn load_to_detect(path: &Path, size: Option<Size>, one_to_one: bool) -> Result<Self> {
        let mut cfg = read_cfg(path, size)?;
        if !one_to_one {
            return Self::from_cfg(&cfg);
        }
        let has_two = |section: &&mut Section| section.flag("one_to_one", false) != Ok(false);
        let Some(head) = cfg.sections.iter_mut().rfind(has_two) else {
            let error = Error::new("the network has no one-to-one head").in_file(path);
            return Err(error.remedy("leave out -one_to_one, which is for YOLO26"));
        };
        head.set("nms", "0");
        Self::from_cfg(&cfg)
    }
}
