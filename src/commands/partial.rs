//! `partial`: the first layers of a model, as a backbone for training others.

use super::model::{self, Table};
use super::outputs::{keeping_earlier, spare_inputs};
use crate::error::{Error, Result, Warning};
use crate::format::weights::{Header, WeightsFile, write_header};
use crate::graph::Graph;
use crate::os::{self, errln};
use crate::report::{network, warn};
use crate::session::Loaded;
use std::path::Path;

/// The floats that are in memory at a time.
const PIECE: usize = 1 << 16;

pub fn run(cfg: &Path, weights: &Path, out: &Path, layers: usize, overwrite: bool) -> Result<()> {
    let graph = model::read_graph(cfg, Table::Inference)?;
    let file = WeightsFile::open(weights)?;
    let (floats, Header { seen, old }) = (file.floats(), file.header);
    spare_inputs(out, [weights, cfg])?;
    let write = || cut(&graph, weights, out, layers);
    if overwrite || is_backbone(out, graph.stored_floats(0..layers)) {
        write()?;
    } else {
        keeping_earlier(out, write)?;
    }
    let layers = layers.min(graph.layers.len());
    network::loaded(weights, &Loaded { seen, layers, old_header: old, warnings: Vec::new() });
    if !(0..=graph.layers.len()).any(|count| graph.stored_floats(0..count) == floats) {
        let warning = Warning::new(format!("these weights are not for {}", cfg.display()));
        let remedy =
            format!("the result is right only if their cfg has the same first {layers} layers");
        warn(&warning.in_file(weights).remedy(remedy));
    }
    errln!("Saving weights to {}", out.display());
    Ok(())
}

/// What an earlier run of this command left, as against a model that is named there by mistake.
fn is_backbone(path: &Path, floats: usize) -> bool {
    let fits = |file: WeightsFile| file.header.seen == 0 && file.floats() <= floats;
    os::is_file(path) && WeightsFile::open(path).is_ok_and(fits)
}

/// Prints nothing. The file need only hold the first `layers` layers.
pub fn cut(graph: &Graph, weights: &Path, out: &Path, layers: usize) -> Result<()> {
    let (file, floats) = (WeightsFile::open(weights)?, graph.stored_floats(0..layers));
    if floats == 0 {
        return Err(
            Error::new(format!("the first {layers} layers have no weights")).in_file(&graph.path)
        );
    }
    if file.floats() < floats {
        let cause = format!(
            "the first {layers} layers need {floats} values, but the file has {}",
            file.floats()
        );
        return Err(Error::new(cause)
            .in_file(weights)
            .remedy("name the cfg that it was trained with"));
    }
    write_weights(out, 0, floats, |offset, piece| file.read(offset, piece))
}

/// Writes a weights file whose `floats` values `fill` gives, piece by piece.
pub(super) fn write_weights(
    out: &Path,
    seen: u64,
    floats: usize,
    mut fill: impl FnMut(usize, &mut [f32]) -> Result<()>,
) -> Result<()> {
    let (mut buffer, mut fault) = (vec![0.0; PIECE], None);
    let written = os::write_atomically(out, |file| {
        write_header(file, seen)?;
        (0..floats).step_by(PIECE).try_for_each(|offset| {
            let piece = &mut buffer[..PIECE.min(floats - offset)];
            fill(offset, piece)
                .map_err(|error| std::io::Error::other(fault.insert(error).clone()))?;
            file.write_all(bytemuck::cast_slice(piece))
        })
    });
    fault.map_or(written, Err)
}
