//! The weights that a new project starts from.

use crate::error::Result;
use crate::format::weights::WeightsFile;
use crate::model::Model;
use crate::report::warn;
use crate::session::{Coverage, Mapping, Session, Weights};
use std::path::Path;
use std::sync::Arc;

const RELEASES: &str = "https://github.com/AlexeyAB/darknet/releases/download";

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

pub fn download_advice(model: &str) -> String {
    let source = match model {
        "yolov3-tiny" => "https://pjreddie.com/media/files".to_owned(),
        "yolov4-tiny" => format!("{RELEASES}/darknet_yolo_v4_pre"),
        "yolov4" => format!("{RELEASES}/darknet_yolo_v3_optimal"),
        "yolov7-tiny" => format!("{RELEASES}/yolov4"),
        _ => {
            return "Training will start from random weights. To learn faster and from fewer images, add \
                    the weights of a\npretrained model of this cfg to the command below."
                .to_owned();
        }
    };
    format!(
        "Training will start from random weights. To learn faster and from fewer images, download\n  \
         {source}/{model}.weights\n\
         and add that file to the command below."
    )
}
