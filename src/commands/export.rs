//! `export`: writes a model as an ONNX file.

use super::inference::{self, Table};
use super::outputs::OverwriteGuard;
use crate::error::{Error, Result};
use crate::format::pytorch::is_checkpoint;
use crate::os::{self, errln};
use crate::report::{network, warn};
use crate::session::{Coverage, Session, Store};
use std::path::Path;

/// Marks an ONNX file as ours: its `producer_name`, preceded by the protobuf tag and length.
const PRODUCER: &str = "\x12\x07darknet";

/// `names` is a .data or a .names file. Without one, the classes have the names in a checkpoint,
/// or else their numbers.
pub fn run(
    cfg: &Path,
    weights: &Path,
    out: &Path,
    names: Option<&Path>,
    overwrite: bool,
) -> Result<()> {
    if !out.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx")) {
        let error = Error::new("the file to write must end in .onnx").in_file(out);
        return Err(error.remedy("give the arguments as CFG WEIGHTS OUT.onnx"));
    }
    OverwriteGuard::new([cfg, weights], overwrite).check(out, |start| start.contains(PRODUCER))?;
    let model = inference::read_model(cfg, Table::Inference)?;
    let names = match names.or([weights, cfg].into_iter().find(|file| is_checkpoint(file))) {
        Some(path) => inference::class_names_from(path, &model)?,
        None => (0..model.detector()?.classes).map(|class| class.to_string()).collect(),
    };
    let mut session = Session::for_parameters(model.clone())?;
    let loaded = session.load_weights(weights, Coverage::Whole)?;
    network::print_loaded(weights, &loaded);
    loaded.warnings.iter().for_each(warn);
    let mut parameters = vec![0.0; model.parameters.floats];
    session.backend().read(Store::Parameters, 0, &mut parameters)?;
    drop(session);

    let onnx = crate::export::onnx(&model, &parameters, &names)?;
    errln!("Saving the ONNX model to {}", out.display());
    os::write_atomically(out, |file| file.write_all(&onnx))
}
