//! Each command as a plain function that prints Darknet's lines. The command line and the C ABI
//! are both thin adapters over these.

pub mod average;
pub mod calc_anchors;
pub mod check;
mod class_names;
pub mod compare;
pub mod demo;
pub mod export;
pub mod images;
pub mod import;
pub mod inference;
pub mod init;
pub mod json_output;
pub mod map;
pub mod models;
mod outputs;
pub mod partial;
pub mod recall;
pub mod speed;
pub mod test;
pub mod train;
pub mod valid;
