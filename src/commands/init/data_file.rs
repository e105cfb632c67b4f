//! Finds the files that the .data file of an existing Darknet project refers to.

use crate::error::{Error, Result};
use crate::format::exported_paths::locate;
use crate::format::{data, list, normalize_path};
use crate::os::path_from_bytes;
use std::path::{Path, PathBuf};

/// Reads `obj.data`, or else the only .data file in `folder`. Returns `(tag, file)` for each key
/// that `tag_of` maps to a tag. Adds an error to `missing` for each such file that is absent.
pub fn files<T>(
    folder: &Path,
    tag_of: impl Fn(&str) -> Option<T>,
    missing: &mut Vec<Error>,
) -> Result<Vec<(T, PathBuf)>> {
    let mut all = list::entries(folder);
    all.retain(|path| list::has_extension(path, &["data"]) && path.is_file());
    let only = all.first().filter(|_| all.len() == 1);
    let Some(data) = all.get(&folder.join("obj.data")).or(only) else {
        return Ok(Vec::new());
    };
    let mut files = Vec::new();
    for (key, value) in data::pairs(data)? {
        let Some(tag) = tag_of(&key) else { continue };
        let find = |named| locate(folder, Path::new(""), &normalize_path(path_from_bytes(named)));
        match data::path_candidates(&value).find_map(find) {
            Some(file) => files.push((tag, file)),
            None => {
                let error = Error::new(format!("the file of `{key}=` is not here")).in_file(data);
                missing.push(error.remedy("correct its path, or delete the line"));
            }
        }
    }
    Ok(files)
}
