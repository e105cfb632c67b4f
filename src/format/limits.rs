//! The largest inputs that are accepted. Each lies far above real use; past it, a file is refused
//! at once, before memory is spent on it.

use super::text::Kind;
use crate::error::{Error, Result};
use std::path::Path;

/// Bytes in one line of any text file.
pub const LINE_BYTES: usize = 1 << 20;
/// Bytes in a cfg, a .data, a names, a tree or a map file.
pub const SETTINGS_BYTES: u64 = 16 << 20;
/// Bytes in one label file.
pub const LABEL_BYTES: u64 = 256 << 20;
/// Bytes in a COCO JSON file.
pub const COCO_BYTES: u64 = 16 << 30;
/// Bytes in a list of images.
pub const LIST_BYTES: u64 = 16 << 30;
/// Keys in one section of a cfg.
pub const KEYS: usize = 256;
pub const LAYERS: usize = 10_000;
pub const CLASSES: usize = 100_000;
/// The width or height of a network's input or of any layer's output.
pub const SIDE: usize = 1 << 15;
pub const CHANNELS: usize = 1 << 20;
/// Values in one tensor: a layer's weights, or its output for one image.
pub const TENSOR_ELEMENTS: usize = (1 << 31) - 1;
/// Images in one iteration.
pub const BATCH: usize = 1 << 16;
pub const EPOCHS: usize = 1_000_000;
pub const IMAGE_PIXELS: usize = 1 << 28;
/// Images in one list.
pub const IMAGES: usize = 100_000_000;
pub const BOXES_PER_IMAGE: usize = 100_000;
/// Lines that one run adds to `bad.list` or `bad_label.list` for one kind of problem.
pub const LISTED_LOCATIONS: usize = 10_000;
/// The most detections of one image that a head with `max_detections` can keep.
pub const DETECTIONS: usize = 30_000;
/// Bytes in the pickle of a `.pt`, which describes its tensors but does not hold them.
pub const PICKLE_BYTES: u64 = 64 << 20;
/// Opcodes in that pickle, which bounds its values, its stack and its memo.
pub const PICKLE_OPCODES: usize = 1_000_000;
/// Modules and tensors in the model of a `.pt`. One that is shared counts each time.
pub const MODULE_MEMBERS: usize = 50_000;
/// Attributes of those modules, counted likewise.
pub const MODULE_ATTRIBUTES: usize = 1_000_000;

/// Refuses a file that is larger than its kind may be.
pub fn check_file(path: &Path, kind: Kind) -> Result<()> {
    match path.metadata().is_ok_and(|file| file.len() > kind.max_bytes) {
        true => Err(kind.too_large(path)),
        false => Ok(()),
    }
}

/// Refuses a `count` of `things` that is over `limit`.
pub fn check(count: usize, limit: usize, things: &str) -> Result<()> {
    if count > limit {
        return Err(Error::new(format!("more than the limit of {limit} {things}")));
    }
    Ok(())
}
