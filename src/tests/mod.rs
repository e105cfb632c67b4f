//! Tests that span the modules.

mod backbone_blocks;
mod block_lowering;
mod boxes;
mod cpu;
pub mod golden;
pub mod gpu;
mod layering;
mod lowering;
pub mod modern;
