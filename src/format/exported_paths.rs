//! Resolves the paths in an exported data set, which may have been written on another machine.

use super::{Resolver, normalize_path};
use std::path::{Component, Path, PathBuf};

/// `folder/root/named` if it exists; else the longest suffix of `root/named` that is in `folder`.
pub fn locate(folder: &Path, root: &Path, named: &Path) -> Option<PathBuf> {
    fn parts(path: &Path) -> Vec<Component<'_>> {
        path.components().filter(|part| matches!(part, Component::Normal(_))).collect()
    }
    let whole = root.join(named);
    // Never shorten `valid/images` to `images`, which would be another folder.
    let shortest = if named.ends_with("images") && parts(named).len() > 1 { 2 } else { 1 };
    let parts = parts(&whole);
    let starts = 0..(parts.len() + 1).saturating_sub(shortest);
    let suffixes = starts.map(|start| PathBuf::from_iter(&parts[start..]));
    let candidates = [whole.clone()].into_iter().chain(suffixes).map(|path| folder.join(path));
    candidates.map(|path| path.components().collect::<PathBuf>()).find(|path| path.exists())
}

/// The image that a line of `list` names. `config` is the file that names the list.
pub fn locate_listed(named: &Path, list: &Path, config: &Path) -> PathBuf {
    let clean = normalize_path(named);
    // Try the list's folder first: the working folder may hold other files with these names.
    let found = Some(list.with_file_name("").join(&clean)).filter(|path| path.exists());
    let resolved =
        || Some(Resolver::beside(&[list, config]).resolve(named)).filter(|path| path.exists());
    let moved = || locate(config.parent()?, Path::new(""), &clean);
    found.or_else(resolved).or_else(moved).unwrap_or(clean)
}
