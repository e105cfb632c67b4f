//! Small operations on paths, files and folders.

use crate::error::{Error, Result};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The user's folder for caches, given a way to read the environment.
pub fn cache_folder(variable: impl Fn(&str) -> Option<OsString>) -> Option<PathBuf> {
    let folder = |name| variable(name).map(PathBuf::from).filter(|path| path.is_absolute());
    folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")))
}

pub fn create_folder(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).map_err(|cause| Error::io("create the folder", folder, &cause))
}

pub fn create_folder_of(file: &Path) -> Result<()> {
    file.parent().map_or(Ok(()), create_folder)
}

/// Deletes a file, if it is there and can be deleted.
pub fn discard(path: &Path) {
    _ = fs::remove_file(path);
}

pub fn rename(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to).map_err(|cause| Error::io("rename the file", from, &cause))
}

/// The target of `path` after following symbolic links, even if the target does not exist.
pub fn real_path(path: &Path) -> PathBuf {
    link_chain(path).last().unwrap_or_default()
}

/// `path`, then each target in its chain of symbolic links.
pub(super) fn link_chain(path: &Path) -> impl Iterator<Item = PathBuf> {
    const MAX_LINKS: usize = 40;
    let follow = |link: &PathBuf| Some(link.with_file_name(fs::read_link(link).ok()?));
    std::iter::successors(Some(path.to_owned()), follow).take(MAX_LINKS)
}

/// The path `.NAME` + `suffix`, in the same folder as `path`.
pub(super) fn hidden_sibling(path: &Path, suffix: &str) -> io::Result<PathBuf> {
    let mut name = OsString::from(".");
    name.extend([path.file_name().ok_or(ErrorKind::InvalidFilename)?, suffix.as_ref()]);
    Ok(path.with_file_name(name))
}

/// The path with exactly these bytes, whatever their encoding.
pub fn path_from_bytes(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub fn path_bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}
