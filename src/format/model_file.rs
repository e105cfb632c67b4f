//! A model in one file: safetensors whose metadata holds the cfg and the class names.

use super::safetensors::{SafetensorsFile, has_safetensors_extension};
use super::text;
use crate::error::{Error, Result};
use std::path::Path;

const FORMAT: &str = "darknet";
const VERSION: u32 = 1;

/// True for every `.safetensors` but a sound one of another library, so that a missing or damaged
/// file is reported as that.
pub fn is_model_file(path: &Path) -> bool {
    let is_foreign = |file: SafetensorsFile| file.metadata("format") != Some(FORMAT);
    has_safetensors_extension(path) && !SafetensorsFile::open(path).is_ok_and(is_foreign)
}

/// What the file holds besides tensors.
#[derive(Debug)]
pub struct Description {
    pub cfg: String,
    pub names: Vec<String>,
    /// The number of images that the weights were trained on.
    pub seen: u64,
    pub licence: Option<String>,
}

impl Description {
    pub fn read(file: &SafetensorsFile) -> Result<Self> {
        let version: u32 = value(file, "version", |text| text.parse().ok())?;
        if version > VERSION {
            let cause = format!("this model has format version {version}, from a later release");
            return Err(Error::new(cause).in_file(&file.path).remedy("upgrade darknet"));
        }
        let names: Vec<String> = value(file, "names", |text| serde_json::from_str(text).ok())?;
        Ok(Self {
            cfg: value(file, "cfg", |text| Some(text.to_owned()))?,
            names: names.iter().map(|name| text::one_line(name)).collect(),
            seen: value(file, "seen", |text| text.parse().ok())?,
            licence: file.metadata("license").map(text::one_line),
        })
    }

    pub fn metadata(&self) -> Vec<(&'static str, String)> {
        let mut entries = vec![
            ("format", FORMAT.to_owned()),
            ("version", VERSION.to_string()),
            ("names", serde_json::json!(self.names).to_string()),
            ("seen", self.seen.to_string()),
            ("cfg", self.cfg.clone()),
        ];
        entries.extend(self.licence.clone().map(|licence| ("license", licence)));
        entries
    }
}

fn value<T>(file: &SafetensorsFile, key: &str, parse: impl Fn(&str) -> Option<T>) -> Result<T> {
    file.metadata(key).and_then(parse).ok_or_else(|| {
        Error::new(format!("the model's metadata has no valid `{key}`"))
            .in_file(&file.path)
            .remedy("get a whole copy, or write it again with `darknet export`")
    })
}
