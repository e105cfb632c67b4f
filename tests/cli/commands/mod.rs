//! The commands that do not train.

mod annotations;
pub mod backbones;
#[cfg(feature = "opencv")]
mod demo;
mod full_disk;
mod map;
mod model_file;
mod modern;
mod outputs;
mod published;
pub mod squares;
mod test;
mod tiles;
mod tools;
mod usage;
mod valid;
