//! Readers and writers of files. Encodings and line ends are handled in `text`, the
//! notation of numbers in `number`, and the lookup of relative paths in `paths`.

pub mod cfg;
pub mod class_map;
pub mod coco;
pub mod data;
pub mod data_yaml;
pub mod exported_paths;
pub mod findings;
pub mod keys;
pub mod labels;
pub mod limits;
pub mod list;
pub mod model_file;
pub mod names;
mod number;
mod paths;
pub mod pickle;
pub mod pytorch;
pub mod run;
pub mod safetensors;
mod settings;
mod spelling;
pub mod state;
pub mod subset;
pub mod text;
pub mod training_keys;
pub mod tree;
pub mod voc;
pub mod weights;
pub mod wrong_type;
mod yaml;

pub use paths::{Resolver, normalize_path, resolve};
