//! Reads a file that holds a whole model as a cfg and its weights: our own safetensors, or a
//! checkpoint of Ultralytics or YOLOv5. `backbone` does that for a model of timm or transformers.
//!
//! A PyTorch checkpoint's cfg is written from its modules, not from its yaml, whose meaning has
//! changed between versions. The cfg is then built, and that model is checked against the modules,
//! so that what the sections cannot express is refused.

mod backbone;
mod checkpoint;
mod compare;
mod conv;
mod head;
mod load;
mod metadata;
mod model_file;
mod modules;
mod network;
mod sections;
#[cfg(test)]
mod tests;
mod verify;

pub use backbone::{Backbone, BackboneWeights, CONFIG_FILE};
pub use checkpoint::{Checkpoint, is_checkpoint};
pub use load::{Overrides, cfg_text, read_training_cfg, weights_for};
pub use model_file::{build_self_contained, stored_shape};
