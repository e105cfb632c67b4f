//! The network and the weights that a new project starts from.

use super::InitOptions;
use super::network::Network;
use crate::download::catalog;
use crate::error::{Error, Result};
use crate::format::weights::WeightsFile;
use crate::import::{Backbone, CONFIG_FILE, is_checkpoint, weights_for};
use crate::model::Model;
use crate::report::warn;
use crate::session::{Coverage, Mapping, Session, Weights};
use std::path::{Path, PathBuf};
use std::sync::Arc;

const DEFAULT_MODEL: &str = "yolov4-tiny";

/// Downloads whatever the options name that is not a file.
pub fn starting_point(options: &InitOptions) -> Result<(Network, Option<PathBuf>)> {
    let InitOptions { model, weights, backbone, downloader, .. } = *options;
    if let Some(named) = backbone {
        if model.or(weights).is_some() {
            let error = Error::new("a backbone gives both the network and its weights");
            return Err(error.remedy("leave out -model and -weights, or else -backbone"));
        }
        let folder = downloader.backbone(named)?;
        let cfg = Backbone::open(&folder, None)?.cfg;
        // The backup's files are named up to the first dot too.
        let name = PathBuf::from(Backbone::name(named));
        let name = Path::new(name.file_prefix().unwrap_or_default()).with_added_extension("cfg");
        return Ok((Network::parse(cfg, &name)?, Some(folder)));
    }
    let is_backbone =
        |named: &&Path| catalog::is_backbone(named) || named.join(CONFIG_FILE).exists();
    if let Some(named) = model.or(weights).filter(is_backbone) {
        let error = Error::new("this is a backbone, and not a whole detector").in_file(named);
        return Err(error.remedy("give it to -backbone"));
    }
    let published = weights.and_then(catalog::detector).map(|model| Path::new(model.name));
    let model = model.map(|named| downloader.path(named)).transpose()?;
    let model = model.as_deref();
    let file = weights.map(|named| downloader.weights(named)).transpose()?;
    // A checkpoint is both a network and its weights.
    let model = model.or(published).or(file.as_deref().filter(|file| is_checkpoint(file)));
    let model = model.unwrap_or(Path::new(DEFAULT_MODEL));
    Ok((Network::open(model)?, weights_for(model, file.as_deref()).map(Path::to_owned)))
}

/// Fails unless `weights` are for the architecture of `model`. Classes and anchors may differ.
pub fn check(model: &Model, weights: &Path) -> Result<()> {
    let remedy =
        "name the cfg that they were trained with, as in -model their.cfg, or get a whole copy";
    if Weights::is_foreign(weights) {
        return Weights::open(model, weights, Coverage::Transfer).map(drop);
    }
    let opened = Weights::of_file(model, WeightsFile::open(weights)?, Coverage::Transfer);
    opened.map(drop).map_err(|error| error.remedy(remedy))
}

/// Writes full weights at iteration 0: layers whose shape fits are copied, the others are random.
pub fn transfer(model: &Model, names: &[String], weights: &Path, out: &Path) -> Result<Mapping> {
    let mut session = Session::for_parameters(Arc::new(model.clone()))?;
    session.initialize(0)?;
    let mut file = Weights::open(model, weights, Coverage::Transfer)?;
    file.match_classes(model, names);
    let loaded = session.load(&file)?;
    loaded.warnings.iter().for_each(warn);
    session.save_weights(out, 0, model.layers.len())?;
    Ok(loaded.mapping)
}

pub fn advice(model: &str) -> String {
    let flag = match catalog::DETECTORS.iter().any(|published| published.name == model) {
        true => format!("-weights {model}"),
        false => "-weights FILE".to_owned(),
    };
    format!(
        "Training will start from random weights. To learn faster and from fewer images, make the \
         project\nwith {flag}, or with -backbone NAME; `darknet models` lists the names."
    )
}
