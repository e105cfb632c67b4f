//! Looking at, making and deleting the entries of folders. On a hung disk these wait as long as a
//! read does, so they are watched too.

use super::watched;
use crate::error::{Error, Result};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

pub fn exists(path: &Path) -> bool {
    watched(path, || path.exists())
}

pub fn is_file(path: &Path) -> bool {
    watched(path, || path.is_file())
}

pub fn is_folder(path: &Path) -> bool {
    watched(path, || path.is_dir())
}

/// The same for every path to one file, which must exist.
pub fn canonical(path: &Path) -> io::Result<PathBuf> {
    watched(path, || path.canonicalize())
}

/// The folder, and any above it that are missing.
pub fn create_folder(folder: &Path) -> Result<()> {
    watched(folder, || fs::create_dir_all(folder))
        .map_err(|cause| Error::io("create the folder", folder, &cause))
}

pub fn create_folder_of(file: &Path) -> Result<()> {
    file.parent().map_or(Ok(()), create_folder)
}

/// Deletes a file, if it is there and can be deleted.
pub fn discard(path: &Path) {
    _ = watched(path, || fs::remove_file(path));
}
