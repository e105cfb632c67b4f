//! The C ABI, as `include/darknet.h` and `include/yolo_v2_class.hpp` declare it.
//!
//! The headers document each exported function. They require "valid pointers": every pointer is
//! NULL or points to as many values as the header states.

#![allow(clippy::missing_safety_doc, clippy::too_many_arguments)]

mod arguments;
mod boundary;
mod c_types;
mod data;
mod describe;
mod detect;
mod detections;
mod devices;
mod files;
mod forward_pass;
mod hank_ai;
mod heap;
mod images;
mod inference_session;
mod jobs;
mod json_stream;
#[cfg(test)]
mod layout_tests;
mod loaded_network;
mod networks;
mod registry;
mod single_detector;
mod tracking;
mod utilities;
