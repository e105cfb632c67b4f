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
use crate::cfg::shipped::Family;
use crate::error::{Error, Result};
use crate::format::cfg::Cfg;
use crate::format::safetensors::SafetensorsFile;
use crate::geometry::Size;
use crate::model::Model;
use config::Config;
use std::path::Path;

const STRIDE: usize = 32;

/// A published backbone under a new neck and head.
#[derive(Debug)]
pub struct Backbone {
    pub cfg: String,
    pub model: Model,
}

impl Backbone {
    /// `path` is the model's folder, or its safetensors file. Fails unless the file fits the config.
    pub fn open(path: &Path, size: Option<Size>, classes: usize) -> Result<Self> {
        let size = check_size(size.unwrap_or(Size::new(DEFAULT_SIDE, DEFAULT_SIDE)), STRIDE)?;
        let file = SafetensorsFile::open(path)?;
        let config = Config::read(&file.path.with_file_name("config.json"))?;
        let backbone = Self::of_config(&config, size, classes)?;
        let remedy = "download both files again, from the same model";
        let weights = BackboneWeights::of_file(&backbone.model, file, remedy)?;
        weights.unused().map_or(Ok(backbone), |error| Err(error.remedy(remedy)))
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
    let recipe = Family::V11.net_section();
    let adapt = |line: &str| match line.split_once('=') {
        Some(("width", _)) => format!("width={}\n", size.width),
        Some(("height", _)) => format!("height={}\n", size.height),
        _ => {
            line.replace("YOLO11.", &format!("{}, under a new neck and head.", backbone.name))
                + "\n"
        }
    };
    let mut text: String = recipe.trim_end().lines().map(adapt).collect();
    let neck = neck::sections(&backbone, classes);
    for (index, section) in backbone.sections.iter().chain(&neck).enumerate() {
        let note = match backbone.levels.iter().position(|&level| level == index) {
            Some(level) => format!(": the backbone at stride {}", 8 << level),
            None => String::new(),
        };
        text += &format!("\n# Layer {index}{note}\n{section}");
    }
    Ok(text)
}
