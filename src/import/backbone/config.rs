//! A model's `config.json`. timm's names an architecture, and that of transformers gives its sizes.

use super::architecture::{Architecture, SUPPORTED, Stages, Swin};
use crate::error::{Error, Result};
use crate::format::limits;
use crate::format::text::{self, Kind, quote};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

const KIND: Kind = Kind::config_file("the model's config");
const PROCESSOR_FILE: &str = "preprocessor_config.json";
/// What timm saves with a model, and leaves its features as they are.
const HARMLESS_ARGUMENTS: [&str; 5] =
    ["num_classes", "global_pool", "img_size", "drop_rate", "drop_path_rate"];
const DOWNLOAD: &str = "download the model's whole folder again";

pub struct Config {
    pub path: PathBuf,
    pub json: Value,
}

fn count(value: &Value) -> Option<usize> {
    value
        .as_u64()
        .map(|count| count as usize)
        .filter(|count| (1..=limits::CHANNELS).contains(count))
}

fn array<T, const N: usize>(list: &Value, item: fn(&Value) -> Option<T>) -> Option<[T; N]> {
    list.as_array()?.iter().map(item).collect::<Option<Vec<_>>>()?.try_into().ok()
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let text = text::read_whole(path, KIND)
            .map_err(|error| if error.has_remedy() { error } else { error.remedy(DOWNLOAD) })?;
        let json = serde_json::from_str(&text).map_err(|cause| {
            Error::new(format!("this is not JSON: {cause}")).in_file(path).remedy(DOWNLOAD)
        })?;
        Ok(Self { path: path.to_owned(), json })
    }

    pub fn architecture(&self) -> Result<Architecture> {
        match (self.json["architecture"].as_str(), self.json["model_type"].as_str()) {
            (Some(name), _) => self.of_timm(name),
            (_, Some(name)) => self.of_transformers(name),
            _ => Err(self.refusal("this config names no architecture or model_type".to_owned())),
        }
    }

    /// transformers keeps the image's statistics in a file of their own.
    pub fn processor_file(&self) -> Option<&'static str> {
        (!self.json["architecture"].is_string()).then_some(PROCESSOR_FILE)
    }

    fn of_timm(&self, name: &str) -> Result<Architecture> {
        let architecture = Architecture::of_timm(name).ok_or_else(|| self.unsupported(name))?;
        let changes_features = |(key, value): &(&String, &Value)| match key.as_str() {
            "in_chans" => **value != 3,
            key => !HARMLESS_ARGUMENTS.contains(&key),
        };
        let mut arguments = self.json["model_args"].as_object().into_iter().flatten();
        if let Some((key, _)) = arguments.find(changes_features) {
            let cause = format!("a model whose model_args set {} is not supported", quote(key));
            return Err(self.refusal(cause));
        }
        // Older configs have these keys at the top.
        let json = self.json.get("pretrained_cfg").unwrap_or(&self.json).clone();
        Self { path: self.path.clone(), json }.with_statistics(architecture, ["mean", "std"])
    }

    fn of_transformers(&self, name: &str) -> Result<Architecture> {
        let architecture = match name {
            "resnet" => self.resnet()?,
            "convnext" => self.convnext()?,
            "swin" => self.swin()?,
            _ => return Err(self.unsupported(name)),
        };
        self.require(&json!({"num_channels": 3}))?;
        let processor = self.path.with_file_name(PROCESSOR_FILE);
        if !processor.exists() {
            return Ok(architecture);
        }
        let processor = Self::read(&processor)?;
        processor.require(&json!({"do_normalize": true, "do_rescale": true}))?;
        processor.with_statistics(architecture, ["image_mean", "image_std"])
    }

    fn resnet(&self) -> Result<Architecture> {
        self.require(&json!({
            "hidden_act": "relu",
            "downsample_in_first_stage": false,
            "downsample_in_bottleneck": false,
        }))?;
        let unit = self.get("layer_type", |unit| {
            ["basic", "bottleneck"].into_iter().find(|known| unit == known)
        })?;
        let (widths, depths) = (self.stages("hidden_sizes")?, self.stages("depths")?);
        Ok(Architecture::resnet(self.get("embedding_size", count)?, widths, depths, unit))
    }

    fn convnext(&self) -> Result<Architecture> {
        self.require(&json!({"hidden_act": "gelu", "patch_size": 4}))?;
        let (widths, depths) = (self.stages("hidden_sizes")?, self.stages("depths")?);
        Ok(Architecture::convnext(widths, depths, self.drop_path()?))
    }

    fn swin(&self) -> Result<Architecture> {
        self.require(&json!({
            "hidden_act": "gelu",
            "patch_size": 4,
            "mlp_ratio": 4,
            "qkv_bias": true,
            "use_absolute_embeddings": false,
            "layer_norm_eps": 1e-5,
        }))?;
        Ok(Architecture::swin(Swin {
            width: self.get("embed_dim", count)?,
            depths: self.stages("depths")?,
            heads: self.stages("num_heads")?,
            window: self.get("window_size", count)?,
            drop_path: self.drop_path()?,
            rolls_first: false,
        }))
    }

    /// Gives the stem the means and the deviations that `keys` have, if they are set.
    fn with_statistics(&self, mut into: Architecture, keys: [&str; 2]) -> Result<Architecture> {
        for (key, of_stem) in keys.into_iter().zip(["mean", "std"]) {
            if !self.json[key].is_null() {
                into = into.with_statistic(of_stem, self.get(key, |v| array(v, Value::as_f64))?);
            }
        }
        Ok(into)
    }

    fn stages(&self, key: &str) -> Result<Stages> {
        self.get(key, |list| array(list, count))
    }

    fn drop_path(&self) -> Result<f64> {
        self.get("drop_path_rate", |rate| if rate.is_null() { Some(0.0) } else { rate.as_f64() })
    }

    fn get<T>(&self, key: &str, convert: impl FnOnce(&Value) -> Option<T>) -> Result<T> {
        convert(&self.json[key]).ok_or_else(|| self.unsupported_value(key))
    }

    /// Each key of the object `usual` must be absent, or have the value that it has there.
    fn require(&self, usual: &Value) -> Result<()> {
        let differs = |(key, usual): &(&String, &Value)| match &self.json[key] {
            Value::Null => false,
            Value::Number(number) => number.as_f64() != usual.as_f64(),
            value => value != *usual,
        };
        let other = usual.as_object().into_iter().flatten().find(differs);
        other.map_or(Ok(()), |(key, _)| Err(self.unsupported_value(key)))
    }

    fn unsupported_value(&self, key: &str) -> Error {
        self.refusal(match &self.json[key] {
            Value::Null => format!("this config has no {key}"),
            value => {
                format!("a model whose {key} is {} is not supported", quote(&value.to_string()))
            }
        })
    }

    fn unsupported(&self, name: &str) -> Error {
        self.refusal(format!("the architecture {} is not supported", quote(name)))
    }

    fn refusal(&self, cause: String) -> Error {
        Error::new(cause).in_file(&self.path).remedy(SUPPORTED)
    }
}
