//! The lists of training, validation and test images that a folder holds.

use super::data_file;
use super::split::Split;
use crate::error::{Error, Result};
use crate::format::list::{self, ImageList, images_at};
use crate::format::subset::Subset;
use crate::format::{labels, normalize_path};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// The folder's images by their names without extension.
type ByStem<'a> = HashMap<&'a OsStr, Vec<&'a PathBuf>>;

/// Builds the split from the lists in the folder's .data, else from lists like `2007_train.txt`.
pub fn split(folder: &Path, images: &[PathBuf]) -> Result<Split> {
    let (mut split, by_stem) = (Split::new("as the lists say"), by_stem(images));
    // In a .data file, `eval=` is a result format and not a validation list.
    let subset_of = |key: &str| Subset::named(key).filter(|_| key != "eval");
    let mut lists = data_file::files(folder, subset_of, &mut split.missing)?;
    if lists.is_empty() {
        lists = find_by_name(folder, &by_stem)?;
    }
    for (subset, path) in lists {
        let Some(listed) = read(&path, folder, &by_stem)? else {
            let error = Error::new("no image of this list is here").in_file(&path);
            split.missing.push(error.remedy("correct its paths, or delete it"));
            continue;
        };
        let earlier: HashSet<_> = split.images_mut(subset).iter().cloned().collect();
        split.add(subset, listed.into_iter().filter(|image| !earlier.contains(image)));
    }
    Ok(split)
}

/// Fails if an unused list names only some of the training images: it may be a validation list.
pub fn refuse_unused(folder: &Path, images: &[PathBuf], split: &Split) -> Result<()> {
    const NON_SPLIT_FILES: [&str; 5] = ["classes", "labels", "bad", "bad_label", "bad_valid"];
    let canonical = |images: &[PathBuf]| -> HashSet<_> {
        images.iter().filter_map(|image| image.canonicalize().ok()).collect()
    };
    let (train, by_stem) = (&canonical(&split.train) - &canonical(&split.test), by_stem(images));
    for path in candidates(folder)? {
        let stem = path.file_stem().unwrap_or_default();
        let name = stem.to_string_lossy();
        let is_other = by_stem.contains_key(stem)
            || NON_SPLIT_FILES.contains(&&*name)
            || matches!(Subset::find_in(&name), Some((Subset::Train, _)));
        if is_other || !is_image_list(&path, &by_stem).unwrap_or(false) {
            continue;
        }
        let listed = canonical(&read(&path, folder, &by_stem)?.unwrap_or_default());
        if !train.is_disjoint(&listed) && !train.is_subset(&listed) {
            let error = Error::new("this lists some of the images, and may be part of a split");
            let remedy = "name the lists train.txt, val.txt and test.txt, or move this one away";
            return Err(error.in_file(&path).remedy(remedy));
        }
    }
    Ok(())
}

fn by_stem(images: &[PathBuf]) -> ByStem<'_> {
    let mut by_stem = ByStem::new();
    for image in images {
        by_stem.entry(image.file_stem().unwrap_or_default()).or_default().push(image);
    }
    by_stem
}

/// The files that may be lists. Subfolders with a cfg are earlier projects, and are skipped.
fn candidates(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_wanted = |path: &Path| list::has_extension(path, &["txt", "list", "lst", "part", "cfg"]);
    let (cfgs, mut files): (Vec<_>, Vec<_>) = list::files_below(folder, is_wanted)?
        .into_iter()
        .partition(|path| list::has_extension(path, &["cfg"]));
    let projects: Vec<_> =
        cfgs.iter().map(|cfg| cfg.parent()).filter(|&at| at != Some(folder)).collect();
    files.retain(|path| !projects.contains(&path.parent()));
    Ok(files)
}

/// Finds lists by file name: in `folder` itself, else in the only subfolder that has any.
fn find_by_name(folder: &Path, by_stem: &ByStem) -> Result<Vec<(Subset, PathBuf)>> {
    let mut by_folder = BTreeMap::<_, Vec<_>>::new();
    for path in candidates(folder)? {
        let stem = path.file_stem().unwrap_or_default();
        let Some((subset, rest)) = Subset::find_in(&stem.to_string_lossy()) else { continue };
        let is_list = match is_image_list(&path, by_stem) {
            Err(error) if rest.is_empty() && !by_stem.contains_key(stem) => return Err(error),
            result => result.unwrap_or(false),
        };
        if is_list {
            by_folder.entry(path.with_file_name("")).or_default().push((subset, rest.len(), path));
        }
    }
    // Of Pascal VOC's folders of lists, `ImageSets/Main` is the one for detection.
    let preferred = by_folder.keys().find(|at| *at == folder || at.ends_with("ImageSets/Main"));
    if let Some(preferred) = preferred.cloned() {
        by_folder.retain(|at, _| *at == preferred);
    }
    if let [first, second, ..] = by_folder.keys().collect::<Vec<_>>()[..] {
        let cause =
            format!("both {} and {} hold lists of images", first.display(), second.display());
        return Err(
            Error::new(cause).remedy(format!("copy the lists to use to {}", folder.display()))
        );
    }
    // For each subset use only the shortest names: `train.txt`, and not also `train_small.txt`.
    let found = by_folder.into_values().next().unwrap_or_default();
    let shortest = found.iter().filter(|(subset, words, _)| {
        !found.iter().any(|(other, fewer, _)| other == subset && fewer < words)
    });
    Ok(shortest.map(|(subset, _, path)| (*subset, path.clone())).collect())
}

/// Whether most lines of a text file name images. A `train.txt` may also hold labels, or a log.
fn is_image_list(text: &Path, by_stem: &ByStem) -> Result<bool> {
    let (mut lines, mut images) = (0, 0);
    ImageList::new(text, text).for_each(|_, named| {
        lines += 1;
        images += usize::from(list::is_image(named) || by_stem.contains_key(named.as_os_str()));
        Ok(())
    })?;
    Ok(2 * images > lines)
}

/// Returns a list's images, or `None` if none of them is found. If most paths do not exist (a list
/// from another machine, or of bare names as in Pascal VOC), images are matched by file name.
fn read(path: &Path, folder: &Path, by_stem: &ByStem) -> Result<Option<Vec<PathBuf>>> {
    let is_usable = |images: &[PathBuf]| {
        2 * images.iter().filter(|image| image.is_file()).count() >= images.len()
    };
    let mut images = images_at(path, &folder.join("obj.data"))?;
    if is_usable(&images) {
        return Ok(Some(images));
    }
    let mut any_found = false;
    for image in &mut images {
        let clean = normalize_path(&image);
        let stem = if list::is_image(&clean) { clean.file_stem() } else { clean.file_name() };
        let candidates = stem.and_then(|stem| by_stem.get(stem)).map_or(&[][..], Vec::as_slice);
        let exists = image.is_file();
        any_found |= exists || !candidates.is_empty();
        if exists {
            continue;
        }
        // Pascal VOC's masks are named like its photographs.
        let mut meant = candidates
            .iter()
            .filter(|image| candidates.len() == 1 || labels::existing_file(image).is_some());
        if let (Some(only), None) = (meant.next(), meant.next()) {
            image.clone_from(only);
        }
    }
    if any_found && !is_usable(&images) {
        let error = Error::new("most paths of this list lead to no image").in_file(path);
        return Err(error.remedy("correct them, or delete the list"));
    }
    Ok(any_found.then_some(images))
}
