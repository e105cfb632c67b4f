//! Everything that commands show: console text, charts, JSON, HTML and HTTP streams.

pub mod bar;
pub mod boxes;
pub mod budget;
pub mod comparison;
pub mod figures;
pub mod http;
pub mod json;
pub mod map;
pub mod network;
pub mod page;
pub mod progress;
pub mod timing;
pub mod training;

use crate::error::Warning;
use crate::os::{console, errln};

/// Prints a warning, unless a library caller has asked to receive warnings.
pub fn warn(warning: &Warning) {
    if !console::send_warning_to_callback(&warning.to_string()) {
        errln!("Warning: {warning}");
    }
}
