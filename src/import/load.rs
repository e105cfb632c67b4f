//! Loads a model from a file, which is a cfg or a checkpoint.

use super::Checkpoint;
use crate::error::{Error, Result};
use crate::format::cfg::{Cfg, Section};
use crate::format::data::DataFile;
use crate::format::{names, pytorch};
use crate::model::Model;
use std::path::Path;

/// Reads a cfg, or the cfg that a checkpoint amounts to.
fn read_cfg(path: &Path) -> Result<Cfg> {
    if pytorch::is_checkpoint(path) {
        Cfg::parse(path, Checkpoint::open(path, None)?.cfg.as_bytes())
    } else {
        Cfg::read(path)
    }
}

/// Like `read_cfg`, but a checkpoint's head gets the classes of `data`. Also returns the text of
/// a checkpoint's cfg, which no file has.
pub fn read_training_cfg(path: &Path, data: &DataFile) -> Result<(Cfg, Option<String>)> {
    if !pytorch::is_checkpoint(path) {
        return Ok((Cfg::read(path)?, None));
    }
    let Checkpoint { cfg, names: own, .. } = Checkpoint::open(path, None)?;
    let listed = || Some(names::read(&data.names_path().ok()?).ok()?.len()).filter(|&n| n > 0);
    let classes = data.classes.or_else(listed).unwrap_or(own.len());
    let [from, to] = [own.len(), classes].map(|classes| format!("\nclasses={classes}\n"));
    let text = cfg.replace(&from, &to);
    Ok((Cfg::parse(path, text.as_bytes())?, Some(text)))
}

/// The weights that were named, or else `cfg` if it is a checkpoint, which then stands for both.
pub fn weights_for<'a>(cfg: &'a Path, named: Option<&'a Path>) -> Option<&'a Path> {
    named.or_else(|| pytorch::is_checkpoint(cfg).then_some(cfg))
}

impl Model {
    pub fn load(path: &Path) -> Result<Self> {
        Self::from_cfg(&read_cfg(path)?)
    }

    /// Loads only the first `layers` layers, so that later ones need not be supported. The count is
    /// clamped to between one and all of the cfg's layers.
    pub fn load_first(path: &Path, layers: usize) -> Result<Self> {
        let mut cfg = read_cfg(path)?;
        cfg.sections.truncate(layers.max(1).saturating_add(1));
        Self::from_cfg(&cfg)
    }

    /// Loads the network to detect with its one-to-one head, as `nms=0` does.
    pub fn load_one_to_one(path: &Path) -> Result<Self> {
        let mut cfg = read_cfg(path)?;
        let has_two = |section: &&mut Section| section.flag("one_to_one", false) != Ok(false);
        let Some(head) = cfg.sections.iter_mut().rfind(has_two) else {
            let error = Error::new("the network has no one-to-one head").in_file(path);
            return Err(error.remedy("leave out -one_to_one, which is for YOLO26"));
        };
        head.set("nms", "0");
        Self::from_cfg(&cfg)
    }
}
