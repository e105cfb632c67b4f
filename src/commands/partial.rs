//! `partial`: saves the first layers of a model, as a backbone for training other models.

use super::outputs::{OverwriteGuard, write_keeping_earlier};
use crate::error::{Error, Result};
use crate::model::{Model, Role};
use crate::os::errln;
use crate::report::{network, warn};
use crate::session::{Coverage, Session, Weights};
use std::path::Path;
use std::sync::Arc;

pub fn run(cfg: &Path, weights: &Path, out: &Path, layers: usize, overwrite: bool) -> Result<()> {
    OverwriteGuard::new([weights, cfg], overwrite).refuse_input(out)?;
    let (model, file) = open(cfg, weights, layers)?;
    network::print_table(&model, false);
    model.warnings.iter().for_each(warn);
    if model.stored_floats(0..layers) == 0 {
        return Err(Error::new(format!("the first {layers} layers have no weights")).in_file(cfg));
    }

    let mut session = Session::for_parameters(Arc::new(model))?;
    let mut loaded = session.load(&file)?;
    let mapping = &mut loaded.mapping;
    if let Some(missing) = mapping.new_layers.iter().find(|&&layer| layer < layers) {
        let cause = format!("this file has no values for layer {missing} of {}", cfg.display());
        let remedy = format!("keep {missing} layers, or name the cfg that it was trained with");
        return Err(Error::new(cause).in_file(weights).remedy(remedy));
    }
    mapping.layers = mapping.layers.min(layers);
    network::print_loaded_layers(weights, &loaded);
    loaded.warnings.iter().for_each(warn);

    errln!("Saving weights to {}", out.display());
    write_keeping_earlier(out, overwrite, || session.save_weights(out, 0, layers))
}

/// Matches the weights to the whole cfg if they fit it, else to only its first `layers` layers.
fn open(cfg: &Path, weights: &Path, layers: usize) -> Result<(Model, Weights)> {
    let leading =
        |first| Weights::open(&first, weights, Coverage::Leading).map(|file| (first, file));
    // A classifier's cfg has sections that we cannot read, but they come after the layers to keep.
    let Ok(whole) = Model::load(cfg) else { return leading(Model::load_first(cfg, layers)?) };
    let mismatch = match Weights::open(&whole, weights, Coverage::Transfer) {
        Ok(file) => return Ok((whole, file)),
        Err(mismatch) => mismatch,
    };
    // Another network's weights are accepted only if loading can check two batch norms' variances.
    // One is too few: if the file's first layer is wider, its scales would pass for variances.
    let first = Model::load_first(cfg, layers)?;
    let norms = first.parameters.tensors.iter().filter(|tensor| tensor.role == Role::Scales);
    if norms.count() > 1 { leading(first) } else { Err(mismatch) }
}
