//! Tests that span the modules.

mod cpu;
pub mod golden;
mod gpu;
mod layering;
mod lowering;
pub mod modern;
