//! `export`: writes a model as an ONNX file.

use super::inference::InferenceOptions;
use super::outputs::OverwriteGuard;
use crate::error::{Error, Result};
use crate::export::ExportOptions;
use crate::os::{self, errln};
use crate::report::{network, warn};
use crate::session::{Coverage, Session, Store};
use std::path::Path;

/// Marks an ONNX file as ours: its `producer_name`, preceded by the protobuf tag and length.
const PRODUCER: &str = "\x12\x07darknet";

/// `names` is a .data or a .names file. Without one, the classes have the model's own names, or
/// else their numbers.
pub fn run(
    source: &InferenceOptions,
    out: &Path,
    names: Option<&Path>,
    options: &ExportOptions,
    overwrite: bool,
) -> Result<()> {
    let (cfg, weights) = (source.cfg.as_path(), source.weights()?);
    if !out.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx")) {
        let error = Error::new("the file to write must end in .onnx").in_file(out);
        return Err(error.remedy("give the arguments as CFG WEIGHTS OUT.onnx"));
    }
    OverwriteGuard::new([cfg, weights], overwrite).check(out, |start| start.contains(PRODUCER))?;
    let model = source.read_model()?;
    let names = match names.map(Path::to_owned).or_else(|| source.own_names_file(&model)) {
        Some(path) => source.class_names_from(&path, &model)?,
        None => (0..model.detector()?.classes).map(|class| class.to_string()).collect(),
    };
    let mut session = Session::for_parameters(model.clone())?;
    let loaded = session.load_weights(weights, Coverage::Whole)?;
    network::print_loaded(weights, &loaded);
    loaded.warnings.iter().for_each(warn);
    let mut parameters = vec![0.0; model.parameters.floats];
    session.backend().read(Store::Parameters, 0, &mut parameters)?;
    drop(session);

    let onnx = crate::export::onnx(&model, &parameters, &names, options)?;
    errln!("Saving the ONNX model to {}", out.display());
    os::write_atomically(out, |file| file.write_all(&onnx))
}
