//! Finds the label file of an image.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// The only folders below `images` that Darknet maps to `labels`.
const COCO_SETS: [&str; 4] = ["train2017", "val2017", "train2014", "val2014"];
const FOLDER_NAMES: [&str; 3] = ["labels", "Labels", "LABELS"];

/// The image's label file. If it has none, the file that Darknet would look for.
pub fn path_for(image: &Path) -> PathBuf {
    let default = file_in(&darknet_folder(folder_of(image)), image, "txt");
    if default.exists() { default } else { files_of(image).next().unwrap_or(default) }
}

/// The image's Pascal VOC file: beside it, or where `Annotations` stands for its folder of images.
pub fn xml_for(image: &Path) -> Option<PathBuf> {
    let images = folder_of(image);
    let siblings = ["Annotations", "annotations", "labels"].into_iter();
    let siblings = siblings.filter_map(|name| sibling_folder(images, name));
    let folders = [images.to_owned()].into_iter().chain(siblings);
    let files = folders.flat_map(|folder| ["xml", "XML"].map(|end| file_in(&folder, image, end)));
    files.into_iter().find(|file| file.is_file())
}

/// The file that has the image's labels, in either format.
pub fn existing_file(image: &Path) -> Option<PathBuf> {
    Some(path_for(image)).filter(|path| path.exists()).or_else(|| xml_for(image))
}

/// The label files of `image` that exist.
fn files_of(image: &Path) -> impl Iterator<Item = PathBuf> {
    let folders = folders_for(folder_of(image));
    let files = ["txt", "TXT"].map(|extension| {
        folders.iter().map(|folder| file_in(folder, image, extension)).collect::<Vec<_>>()
    });
    files.into_iter().flatten().filter(|file| file.exists())
}

/// The folders that may hold labels for the folder `images`: Darknet's choice, `images` itself,
/// the path with its last `images` or `JPEGImages` replaced by `labels`, and a subfolder `labels`.
pub(super) fn folders_for(images: &Path) -> Vec<PathBuf> {
    let mut folders = vec![darknet_folder(images), images.to_owned()];
    folders.dedup();
    folders.extend(FOLDER_NAMES.into_iter().filter_map(|name| sibling_folder(images, name)));
    folders.extend(FOLDER_NAMES.map(|name| images.join(name)));
    folders
}

pub(super) fn folder_of(file: &Path) -> &Path {
    file.parent().unwrap_or(Path::new(""))
}

pub(super) fn file_in(folder: &Path, image: &Path, extension: &str) -> PathBuf {
    folder.join(image.file_name().unwrap_or_default()).with_extension(extension)
}

fn darknet_folder(images: &Path) -> PathBuf {
    let parts: Vec<_> = images.iter().collect();
    let is_mapped = |&at: &usize| {
        let is_coco = |next: &&OsStr| COCO_SETS.iter().any(|set| next == set);
        parts[at] == "JPEGImages" || parts[at] == "images" && parts.get(at + 1).is_some_and(is_coco)
    };
    // Darknet's patterns begin with a slash, so they never match the first folder.
    match (1..parts.len()).find(is_mapped) {
        Some(index) => with_component(parts, index, "labels"),
        None => images.to_owned(),
    }
}

fn sibling_folder(images: &Path, labels: &str) -> Option<PathBuf> {
    let holds_images = |part: &&OsStr| part.eq_ignore_ascii_case("images") || *part == "JPEGImages";
    let replace = |folder: &Path| {
        let parts: Vec<_> = folder.iter().collect();
        let index = parts.iter().rposition(holds_images)?;
        Some(with_component(parts, index, labels))
    };
    // The folder to be replaced may lie above the working folder.
    replace(images).or_else(|| replace(&std::path::absolute(Path::new(".").join(images)).ok()?))
}

fn with_component<'a>(mut parts: Vec<&'a OsStr>, index: usize, name: &'a str) -> PathBuf {
    parts[index] = OsStr::new(name);
    parts.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    #[test]
    fn with_no_label_file_the_place_is_darknets() {
        for (image, label) in [
            ("data/images/a.b.Jpg", "data/images/a.b.txt"),
            ("/coco/images/val2017/a.webp", "/coco/labels/val2017/a.txt"),
            ("voc/JPEGImages/a.tif", "voc/labels/a.txt"),
            ("JPEGImages/a.jpg", "JPEGImages/a.txt"),
            ("set.1/frame", "set.1/frame.txt"),
        ] {
            assert_eq!(path_for(Path::new(image)), Path::new(label));
        }
    }

    #[test]
    fn a_label_file_is_found_in_any_layout() {
        for (image, label) in [
            ("images/set/images/train/a.jpg", "images/set/labels/train/a.txt"),
            ("JPEGImages/a.jpg", "JPEGImages/a.txt"),
            ("A.JPG", "A.TXT"),
            ("Images/a.jpg", "Labels/a.txt"),
            ("photos/a.jpg", "photos/labels/a.txt"),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let label = folder.path().join(label);
            fs::create_dir_all(label.parent().unwrap()).unwrap();
            fs::write(&label, "").unwrap();
            assert_eq!(path_for(&folder.path().join(image)), label);
        }
    }
}
