//! What a folder holds that the project will not use, though its owner may expect it to.

use super::places::files_in;
use super::split::{Role, Split};
use crate::error::{Error, Result};
use crate::format::findings::{Findings, Problem};
use crate::format::{labels, list};
use crate::os;
use crate::report;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

/// Pictures that a folder's images do not include.
const OTHER_FORMATS: [&str; 12] =
    ["heic", "heif", "avif", "jxl", "gif", "mpo", "jp2", "dng", "exr", "hdr", "pfm", "dcm"];

static LEFT_OUT: Problem = Problem::warning(
    "labelled images are left out",
    "add them to the training or validation images, as JPEG or PNG",
);

/// Test images are left out on purpose, and a label file that another copy uses is not lost.
pub fn warn_of_labelled_images(folder: &Path, split: &Split) {
    let label_file = |image: &PathBuf| os::canonical(&labels::path_for(image)).ok();
    let placed = [&split.train, &split.valid, &split.test].into_iter().flatten();
    let used: HashSet<_> = placed.filter_map(label_file).collect();
    let is_picture =
        |path: &Path| list::is_image(path) || list::has_extension(path, &OTHER_FORMATS);
    let mut findings = Findings::default();
    // A subfolder that cannot be read and that nothing names is no reason to stop.
    for image in list::files_below(folder, is_picture).unwrap_or_default() {
        let is_test = Role::of_image(&image, folder) == Some(Role::Test);
        if !is_test && label_file(&image).is_some_and(|file| !used.contains(&file)) {
            let why = if list::is_image(&image) { "in neither set" } else { "another format" };
            findings.note(&LEFT_OUT, &image, None, why);
        }
    }
    findings.warnings().iter().for_each(report::warn);
}

/// An archive often unpacks into a folder of its own, which is then the one that was meant.
pub fn check_inner_descriptions(folder: &Path, split: &Split) -> Result<()> {
    for inner in files_in(folder) {
        let description = inner.join("data.yaml");
        if os::exists(&description) {
            let unread = Error::new("this describes a data set, but lies one folder down")
                .in_file(&description)
                .remedy(format!("run init on {}", inner.display()));
            if split.train.iter().chain(&split.valid).all(|image| image.starts_with(&inner)) {
                return Err(unread);
            }
            report::warn(&unread);
        }
    }
    Ok(())
}

/// Why no training image has a box.
pub fn lack_of_boxes(folder: &Path) -> Error {
    const LAYOUT: &str =
        "a .txt with a line `class x y w h` for each box beside each image, or under labels/";
    let annotations = list::files_below(folder, |path| list::has_extension(path, &["xml"]));
    match annotations.unwrap_or_default().first() {
        Some(first) => Error::new("the labels are XML files, as of Pascal VOC, which are not read")
            .in_file(first)
            .remedy(format!("export or convert them to the YOLO format: {LAYOUT}")),
        None => Error::new("no training image has a box")
            .in_file(folder)
            .remedy(format!("put {LAYOUT}")),
    }
}
