//! The operations that backends run, the [`Program`] that lists them, and the planning of its
//! memory. Nothing here knows of layers or of Darknet's files.
//!
//! Tensors are channels-last. Gradients point downhill, as Darknet's do: the update adds them.

pub mod backend;
pub mod error;
pub mod geometry;
#[allow(unsafe_code)]
pub mod memory;
pub mod rng;
pub mod tiles;

mod activation;
mod attention;
mod colour;
mod detect;
mod drop_path;
mod head;
mod logits;
mod op;
mod program;
mod resize;
mod tensor;
mod update;
mod window_attention;

pub use activation::*;
pub use attention::*;
pub use colour::*;
pub use detect::*;
pub use drop_path::*;
pub use head::*;
pub use logits::*;
pub use op::*;
pub use program::*;
pub use resize::*;
pub use tensor::*;
pub use update::*;
pub use window_attention::*;
