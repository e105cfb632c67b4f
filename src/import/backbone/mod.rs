//! Reads a backbone as timm and transformers publish it: a folder with `config.json`, which becomes
//! the cfg of a detector, and `model.safetensors`, which has the weights of that cfg's first layers.

mod architecture;
mod config;
mod neck;
mod renaming;
#[cfg(test)]
mod tests;
mod weights;

pub use weights::BackboneWeights;

use super::metadata::{DEFAULT_SIDE, check_size};
use crate::error::{Error, Result};
use crate::format::cfg::Cfg;
use crate::format::safetensors::SafetensorsFile;
use crate::geometry::Size;
use crate::model::Model;
use config::Config;
use std::ffi::OsString;
use std::path::Path;

pub const CONFIG_FILE: &str = "config.json";
const STRIDE: usize = 32;
/// The new head is for COCO, like those of the shipped cfgs.
const CLASSES: usize = 80;

/// A published backbone under a new neck and head.
#[derive(Debug)]
pub struct Backbone {
    pub cfg: String,
    pub model: Model,
}

impl Backbone {
    /// `path` is the model's folder, or its safetensors file. Fails unless the file fits the config.
    pub fn open(path: &Path, size: Option<Size>) -> Result<Self> {
        let size = check_size(size.unwrap_or(Size::new(DEFAULT_SIDE, DEFAULT_SIDE)), STRIDE)?;
        let file = SafetensorsFile::open(path)?;
        let config = Config::read(&file.path.with_file_name(CONFIG_FILE))?;
        let backbone = Self::of_config(&config, size, CLASSES)?;
        let remedy = "download both files again, from the same model";
        let weights = BackboneWeights::of_file(&backbone.model, file, remedy)?;
        weights.unused().map_or(Ok(backbone), |error| Err(error.remedy(remedy)))
    }

    /// Fails if the config is of an unsupported model. Otherwise names the one other file that is
    /// read if the model has it.
    pub fn optional_file(config: &Path) -> Result<Option<&'static str>> {
        let config = Config::read(config)?;
        config.architecture().map(|_| config.processor_file())
    }

    /// The name of a model that is given by its folder, its file or its name on the hub.
    pub fn name(named: &Path) -> OsString {
        // Resolving gives `.` and `..` a name.
        let resolved = named.canonicalize().unwrap_or_default();
        // The hub's cache has a model in `models--OWNER--NAME/snapshots/COMMIT`.
        let cached = resolved.parent().filter(|parent| parent.ends_with("snapshots"));
        let cached = cached.and_then(|all| all.parent()?.file_name()?.to_str()?.rsplit_once("--"));
        if let Some((_, name)) = cached {
            return name.into();
        }
        let name = if named.is_file() { named.file_stem() } else { named.file_name() };
        name.or(resolved.file_name()).unwrap_or_default().to_owned()
    }

    fn of_config(config: &Config, size: Size, classes: usize) -> Result<Self> {
        let cfg = detector_cfg(config, size, classes)?;
        let model = Cfg::parse(Path::new("its cfg"), cfg.as_bytes())
            .and_then(|cfg| Model::from_cfg(&cfg))
            .map_err(|error| {
                Error::new(format!("the network cannot be built: {error}")).in_file(&config.path)
            })?;
        Ok(Self { cfg, model: Model { path: config.path.clone(), ..model } })
    }
}

/// The cfg of the backbone that `config` describes, under an anchor-free neck and head.
fn detector_cfg(config: &Config, size: Size, classes: usize) -> Result<String> {
    let backbone = config.architecture()?;
    let mut text = include_str!("net.cfg")
        .replace("{backbone}", backbone.name)
        .replace("{layers}", &backbone.sections.len().to_string())
        .replace("{width}", &size.width.to_string())
        .replace("{height}", &size.height.to_string());
    let neck = neck::sections(&backbone, classes);
    for (index, section) in backbone.sections.iter().chain(&neck).enumerate() {
        let note = match backbone.levels.iter().position(|&level| level == index) {
            Some(level) => format!(": the backbone at stride {}", 8 << level),
            None => String::new(),
        };
        text += &format!("\n# Layer {index}{note}\n{section}");
        if index < backbone.sections.len() {
            text += &format!("learning_rate={}\n", backbone.rate);
        }
    }
    Ok(text)
}
