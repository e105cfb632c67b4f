//! A drop-in replacement for Darknet, the YOLO trainer.
//!
//! The supported interfaces are the command line, the C ABI and the Python package.
//! `docs/architecture.md` describes the modules.

#[allow(unsafe_code)]
mod backend;
#[allow(unsafe_code)]
mod capi;
mod cfg;
mod cli;
#[allow(unsafe_code)]
mod collective;
mod commands;
mod detect;
mod download;
mod eval;
mod export;
mod format;
#[allow(unsafe_code)]
mod image;
mod import;
mod loader;
mod model;
mod objective;
mod onnx;
#[allow(unsafe_code)]
mod os;
#[cfg(test)]
#[path = "../tests/support/parsers/mod.rs"]
mod parsers;
mod recipe;
mod report;
mod session;
#[cfg(test)]
#[path = "../tests/support/shared.rs"]
mod shared;
#[cfg(test)]
#[path = "../tests/support/checkpoint.rs"]
mod test_checkpoint;
#[cfg(test)]
mod tests;
mod train;

use darknet_ops::{self as ops, error, geometry, memory, rng};

/// The entry point of the `darknet` program. It is no part of the supported interface.
#[doc(hidden)]
pub use cli::main as run_command_line;
