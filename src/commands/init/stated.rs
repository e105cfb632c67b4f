//! The files that a Darknet project's .data names.

use super::places::{files_in, locate, slashed};
use crate::error::{Error, Result};
use crate::format::{data, list};
use crate::os;
use crate::report;
use std::path::{Path, PathBuf};

/// Of `obj.data`, or the only .data file in `folder`, the file of each key that `role` knows.
pub fn files<T>(folder: &Path, role: impl Fn(&str) -> Option<T>) -> Result<Vec<(T, PathBuf)>> {
    let mut all = files_in(folder);
    all.retain(|path| list::has_extension(path, &["data"]) && os::is_file(path));
    let only = all.first().filter(|_| all.len() == 1);
    let Some(data) = all.get(&folder.join("obj.data")).or(only) else { return Ok(Vec::new()) };
    let mut files = Vec::new();
    for (key, value) in data::pairs(data)? {
        let Some(role) = role(&key) else { continue };
        let find = |named| locate(folder, Path::new(""), &slashed(named));
        match data::readings(&value).find_map(find) {
            Some(file) => files.push((role, file)),
            None => {
                let warning = Error::new(format!("the list of `{key}=` is not here"));
                report::warn(&warning.in_file(data).remedy("correct its path, or delete it"));
            }
        }
    }
    Ok(files)
}
