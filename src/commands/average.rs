//! `average`: the mean of several sets of weights for one cfg.

use super::model::{self, Table};
use super::outputs::{keeping_earlier, spare_inputs};
use super::partial::write_weights;
use crate::error::{Error, Result};
use crate::format::weights::WeightsFile;
use crate::os::errln;
use std::path::Path;

/// The count of images seen is the first file's.
pub fn run(cfg: &Path, out: &Path, weights: &[&Path], overwrite: bool) -> Result<()> {
    spare_inputs(out, weights.iter().copied().chain([cfg]))?;
    let graph = model::read_graph(cfg, Table::Inference)?;
    let floats = graph.stored_floats(0..graph.layers.len());
    let open = |path: &&Path| match WeightsFile::open(path)? {
        file if file.floats() == floats => Ok(file),
        file => Err(Error::new(format!(
            "the cfg needs {floats} values, but the file has {}",
            file.floats()
        ))
        .in_file(path)
        .remedy("average only whole models of this cfg")),
    };
    let files = weights.iter().map(open).collect::<Result<Vec<_>>>()?;
    errln!("Saving weights to {}", out.display());
    let seen = files.first().map_or(0, |file| file.header.seen);
    let mean = |offset, piece: &mut [f32]| {
        let mut sums = vec![0.0; piece.len()];
        for file in &files {
            file.read(offset, piece)?;
            sums.iter_mut().zip(&*piece).for_each(|(sum, &value)| *sum += f64::from(value));
        }
        piece
            .iter_mut()
            .zip(sums)
            .for_each(|(mean, sum)| *mean = (sum / files.len() as f64) as f32);
        Ok(())
    };
    let write = || write_weights(out, seen, floats, mean);
    // If OUT is forgotten, the first of the models stands in its place.
    if overwrite { write() } else { keeping_earlier(out, write) }
}
