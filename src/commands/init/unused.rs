//! Reports the images and labels in a folder that the new project will not use.

use super::split::Split;
use crate::error::{Error, Result};
use crate::format::findings::{Findings, Problem};
use crate::format::subset::{FolderSubsets, Subset};
use crate::format::{labels, list};
use crate::report;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

static LEFT_OUT: Problem = Problem::warning(
    "labelled images are left out",
    "add them to the training or validation images, as JPEG or PNG",
);

/// Finds labelled images that `split` omits, and labels without an image. An omitted image is an
/// error if a folder or list is missing or there is no validation set, as it may belong there.
pub fn inspect(folder: &Path, split: &Split) -> Result<Findings> {
    let is_wanted = |path: &Path| list::is_any_image(path) || list::has_extension(path, &["txt"]);
    // An unreadable subfolder is ignored here; if the split needed it, that has failed already.
    let files = list::files_below(folder, is_wanted).unwrap_or_default();
    let mut findings = Findings::default();
    labels::note_orphans(&files, &mut findings);

    // Do not report test images, or an image whose label file another image in the split uses.
    let label_file = |image: &PathBuf| labels::existing_file(image)?.canonicalize().ok();
    let in_split = [&split.train, &split.valid, &split.test].into_iter().flatten();
    let used: HashSet<_> = in_split.filter_map(label_file).collect();
    let subsets = FolderSubsets::new(folder, &files);
    let is_left_out = |file: &&PathBuf| {
        list::is_any_image(file)
            && subsets.of(file) != Some(Subset::Test)
            && label_file(file).is_some_and(|labels| !used.contains(&labels))
    };
    let (omitted, unreadable): (Vec<_>, Vec<_>) =
        files.iter().filter(is_left_out).partition(|picture| list::is_image(picture));
    if let (Some(missing), false) = (split.missing.first(), omitted.is_empty()) {
        return Err(missing.clone());
    }
    if let (Some(image), false) = (omitted.first(), split.has_validation()) {
        let error =
            Error::new("this labelled image is in no set, and nothing names the validation set");
        return Err(error.in_file(image).remedy(
            "name the folders or lists train, val and test, or state them in a data.yaml; \
             rename a `train` folder that holds a class",
        ));
    }
    if unreadable.len() > used.len() + omitted.len() {
        let error = Error::new("most labelled images have a format that cannot be read");
        return Err(error.in_file(unreadable[0]).remedy("convert them to JPEG or PNG"));
    }
    split.missing.iter().for_each(report::warn);
    omitted.iter().for_each(|image| findings.note(&LEFT_OUT, image, None, "in neither set"));
    unreadable.iter().for_each(|image| findings.note(&LEFT_OUT, image, None, "another format"));
    Ok(findings)
}

/// Fails if a used subfolder has a `data.yaml`, whose split and class names would be ignored.
pub fn refuse_nested_yaml(folder: &Path, split: &Split) -> Result<()> {
    let is_used = |inner: &PathBuf| {
        inner.join("data.yaml").exists()
            && split.train.iter().chain(&split.valid).any(|image| image.starts_with(inner))
    };
    let Some(inner) = list::entries(folder).into_iter().find(is_used) else { return Ok(()) };
    let remedy = format!(
        "run init on {}, or write a data.yaml for all of {}",
        inner.display(),
        folder.display()
    );
    let error = Error::new("this describes a data set, but lies one folder down");
    Err(error.in_file(&inner.join("data.yaml")).remedy(remedy))
}

/// The error for a data set in which no training image has a box.
pub fn no_boxes_error(folder: &Path) -> Error {
    Error::new("no training image has a box").in_file(folder).remedy(
        "put a .txt with a line `class x y w h` for each box beside each image, or under labels/; \
         or give Pascal VOC's XML files likewise, or under Annotations/; or a COCO JSON file",
    )
}
