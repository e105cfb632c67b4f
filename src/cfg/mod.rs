//! Builds a [`Model`] from a Darknet cfg.

mod augment;
#[cfg(test)]
mod block_tests;
mod net;
mod parse;
mod sections;
pub mod shipped;
mod sizes;
#[cfg(test)]
mod tests;

pub use sizes::check_random_size;

use crate::error::{Error, Result};
use crate::format::cfg::{Cfg, Section};
use crate::model::Model;
use std::path::Path;

impl Model {
    pub fn load(path: &Path) -> Result<Self> {
        Self::from_cfg(&Cfg::read(path)?)
    }

    /// Loads only the first `layers` layers, so that later ones need not be supported. The count is
    /// clamped to between one and all of the cfg's layers.
    pub fn load_first(path: &Path, layers: usize) -> Result<Self> {
        let mut cfg = Cfg::read(path)?;
        cfg.sections.truncate(layers.max(1).saturating_add(1));
        Self::from_cfg(&cfg)
    }

    /// Loads the network to detect with its one-to-one head, as `nms=0` does.
    pub fn load_one_to_one(path: &Path) -> Result<Self> {
        let mut cfg = Cfg::read(path)?;
        let has_two = |section: &&mut Section| section.flag("one_to_one", false) != Ok(false);
        let Some(head) = cfg.sections.iter_mut().rfind(has_two) else {
            let error = Error::new("the network has no one-to-one head").in_file(path);
            return Err(error.remedy("leave out -one_to_one, which is for YOLO26"));
        };
        head.set("nms", "0");
        Self::from_cfg(&cfg)
    }

    pub fn from_cfg(cfg: &Cfg) -> Result<Self> {
        parse::build_model(cfg).map_err(|mut errors| errors.swap_remove(0))
    }

    /// Like [`Self::load`], but returns every error that can be found and not only the first.
    pub fn diagnose(path: &Path) -> std::result::Result<Self, Vec<Error>> {
        parse::build_model(&Cfg::read(path).map_err(|error| vec![error])?)
    }
}
