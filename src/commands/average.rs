//! `average`: the mean of several sets of weights for one cfg.

use super::inference::{self, Table};
use super::outputs::{OverwriteGuard, write_keeping_earlier};
use crate::error::Result;
use crate::format::weights::write_header;
use crate::model::Model;
use crate::os::{self, errln};
use crate::report::warn;
use crate::session::{Coverage, Weights};
use std::io::{self, Write};
use std::path::Path;

/// The floats that are in memory at a time.
const CHUNK: usize = 1 << 16;

/// The result takes its count of images seen from the first file.
pub fn run(cfg: &Path, out: &Path, weights: &[&Path], overwrite: bool) -> Result<()> {
    OverwriteGuard::new(weights.iter().chain([&cfg]), overwrite).refuse_input(out)?;
    let model = inference::read_model(cfg, Table::Inference)?;
    let open = |path: &&Path| {
        Weights::open(&model, path, Coverage::Whole)
            .inspect(|file| file.warning().iter().for_each(warn))
    };
    let files = weights.iter().map(open).collect::<Result<Vec<_>>>()?;
    errln!("Saving weights to {}", out.display());
    let write = || os::write_atomically(out, |to| write_mean(to, &model, &files));
    // If the user forgets OUT, the first model is taken for it, and must not be lost.
    write_keeping_earlier(out, overwrite, write)
}

/// Each file holds the whole model, so its mapping lists the same tensors in the same order.
fn write_mean(to: &mut dyn Write, model: &Model, files: &[Weights]) -> io::Result<()> {
    write_header(to, files[0].header().seen)?;
    for (index, source) in files[0].mapping.sources.iter().enumerate() {
        let floats = model.parameters.tensors[source.tensor].param.len;
        for start in (0..floats).step_by(CHUNK) {
            let mut chunk = vec![0.0; CHUNK.min(floats - start)];
            let mut sums = vec![0.0; chunk.len()];
            for file in files {
                let offset = file.mapping.sources[index].offset + start;
                file.read(offset, &mut chunk).map_err(io::Error::other)?;
                sums.iter_mut().zip(&chunk).for_each(|(sum, &value)| *sum += f64::from(value));
            }
            for (mean, sum) in chunk.iter_mut().zip(sums) {
                *mean = (sum / files.len() as f64) as f32;
            }
            to.write_all(bytemuck::cast_slice(&chunk))?;
        }
    }
    Ok(())
}
