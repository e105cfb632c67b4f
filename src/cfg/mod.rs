//! Builds a [`Model`] from a Darknet cfg.

mod augment;
#[cfg(test)]
mod backbone_tests;
#[cfg(test)]
mod block_tests;
mod foreign_keys;
mod net;
mod parse;
mod sections;
pub mod shipped;
mod sizes;
#[cfg(test)]
mod tests;

pub use sections::activation::name as activation_name;
#[cfg(test)]
pub use sections::blocks::{Scope, parts};
pub use sections::detect::{default_box_filters, default_class_filters};
pub use sections::is_backbone as is_backbone_section;
pub use sizes::check_random_size;

use crate::error::{Error, Result};
use crate::format::cfg::Cfg;
use crate::model::Model;

impl Model {
    pub fn from_cfg(cfg: &Cfg) -> Result<Self> {
        parse::build_model(cfg).map_err(|mut errors| errors.swap_remove(0))
    }

    /// Like [`Self::from_cfg`], but returns every error that can be found and not only the first.
    pub fn diagnose(cfg: &Cfg) -> std::result::Result<Self, Vec<Error>> {
        parse::build_model(cfg)
    }
}
