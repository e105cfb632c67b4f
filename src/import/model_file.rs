//! Holds our own model file to the network that its cfg describes.

use crate::error::{Error, Result};
use crate::format::cfg::Cfg;
use crate::format::model_file::Description;
use crate::format::safetensors::SafetensorsFile;
use crate::format::text::quote;
use crate::geometry::Size;
use crate::model::{Model, Role, Tensor};
use std::path::Path;

/// Keys whose value is the path of another file.
const FILE_KEYS: [&str; 2] = ["tree", "map"];

/// Builds the network of a model file's cfg, which may need no other file.
pub fn build_self_contained(path: &Path, text: &str) -> Result<Model> {
    let cfg = Cfg::parse(path, text.as_bytes())?;
    for section in &cfg.sections {
        if let Some(key) = FILE_KEYS.into_iter().find(|key| section.has(key)) {
            let error = section.error(key, format!("`{key}` needs a file besides the model's one"));
            return Err(error.remedy("keep this model as a cfg and weights, or export it as ONNX"));
        }
    }
    Model::from_cfg(&cfg)
}

/// Filters have four dimensions, as in PyTorch, and vectors one.
pub fn stored_shape(tensor: &Tensor) -> Vec<usize> {
    match tensor.shape {
        [filters, channels, taps]
            if tensor.role == Role::Filters && taps.isqrt().pow(2) == taps =>
        {
            vec![filters, channels, taps.isqrt(), taps.isqrt()]
        }
        [length, 1, 1] => vec![length],
        [rows, columns, depth] => vec![rows, columns * depth],
    }
}

/// `size` replaces the cfg's size of input.
pub fn read(file: &SafetensorsFile, size: Option<Size>) -> Result<(Description, Model)> {
    let mut description = Description::read(file)?;
    if let Some(Size { width, height }) = size {
        let mut cfg = Cfg::parse(&file.path, description.cfg.as_bytes())?;
        cfg.sections[0].set("width", &width.to_string());
        cfg.sections[0].set("height", &height.to_string());
        description.cfg = cfg.to_text();
    }
    let model = build_self_contained(&file.path, &description.cfg)?;
    let (names, classes) = (description.names.len(), model.detector()?.classes);
    let mut stored = model.parameters.tensors.iter().filter(|tensor| tensor.role.is_stored());
    let cause = match stored.find(|t| file.shape(&t.name) != Some(&stored_shape(t))) {
        Some(t) => format!("it has no tensor {} of shape {:?}", quote(&t.name), stored_shape(t)),
        None if names != classes => format!("it has {names} names for {classes} classes"),
        None => return Ok((description, model)),
    };
    Err(Error::new(format!("the model does not fit its own cfg: {cause}"))
        .remedy("write it again with `darknet export`"))
}
