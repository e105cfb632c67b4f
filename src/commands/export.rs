//! `export`: writes a model as an ONNX file, or as one safetensors file.

use super::inference::InferenceOptions;
use super::outputs::{OverwriteGuard, write_keeping_earlier};
use crate::error::{Error, Result, Warning};
use crate::export::{ExportOptions, write_model_file};
use crate::format::list::has_extension;
use crate::format::model_file::Description;
use crate::format::names;
use crate::import::{build_self_contained, cfg_text};
use crate::model::Model;
use crate::os::{self, errln};
use crate::report::{network, warn};
use crate::session::{Coverage, Session, Store, Weights};
use std::path::Path;

/// Marks an ONNX file as ours: its `producer_name`, preceded by the protobuf tag and length.
const PRODUCER: &str = "\x12\x07darknet";

/// Without `names`, or names of the model's own, the classes have their numbers.
pub fn onnx(
    source: &InferenceOptions,
    out: &Path,
    names: Option<&Path>,
    options: &ExportOptions,
    overwrite: bool,
) -> Result<()> {
    let (cfg, weights) = (source.cfg.as_path(), source.weights()?);
    if !has_extension(out, &["onnx"]) {
        let error = Error::new("the file to write must end in .onnx or .safetensors").in_file(out);
        return Err(error.remedy("give the arguments as CFG WEIGHTS OUT.onnx"));
    }
    OverwriteGuard::new([cfg, weights], overwrite).check(out, |start| start.contains(PRODUCER))?;
    let model = source.read_model()?;
    let (classes, names) = (model.detector()?.classes, class_names(source, names, &model)?);
    let names = names.unwrap_or_else(|| (0..classes).map(|class| class.to_string()).collect());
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

pub fn safetensors(
    source: &InferenceOptions,
    out: &Path,
    names: Option<&Path>,
    overwrite: bool,
) -> Result<()> {
    let weights = source.weights()?;
    OverwriteGuard::new(source.inputs(names), overwrite).refuse_input(out)?;
    let cfg = cfg_text(&source.cfg, source.size)?;
    let model = build_self_contained(&source.cfg, &cfg)?;
    model.warnings.iter().for_each(warn);
    let (classes, names) = (model.detector()?.classes, class_names(source, names, &model)?);
    let names = names.unwrap_or_else(|| {
        warn(&Warning::new("the classes have no names").remedy("add -names FILE"));
        names::placeholders(classes)
    });
    let file = Weights::open(&model, weights, Coverage::Whole)?;
    file.warning().iter().for_each(warn);
    let description = Description { cfg, names, seen: file.header().seen, licence: file.licence() };

    errln!("Saving the model to {}", out.display());
    let write =
        || os::write_atomically(out, |to| write_model_file(to, &description, &model, &file));
    // The earlier file may be the only copy of another model.
    write_keeping_earlier(out, overwrite, write)
}

/// `named` is a .data or a .names file.
fn class_names(
    source: &InferenceOptions,
    named: Option<&Path>,
    model: &Model,
) -> Result<Option<Vec<String>>> {
    let file = named.map(Path::to_owned).or_else(|| source.own_names_file(model));
    file.map(|file| source.class_names_from(&file, model)).transpose()
}
