//! Where an image's labels lie.

use crate::os::exists;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// The only folders below `images` that Darknet maps to `labels`.
const COCO_SETS: [&str; 4] = ["train2017", "val2017", "train2014", "val2014"];

/// The first that exists of: Darknet's place, beside the image, and under `labels` in place of the
/// last `images` or `JPEGImages` folder. If none does, Darknet's place.
pub fn path_for(image: &Path) -> PathBuf {
    let usual = darknet_place(image);
    if exists(&usual) {
        return usual;
    }
    other_files(image, &usual).next().unwrap_or(usual)
}

/// The label files of `image` that exist, apart from `known`.
pub fn other_files(image: &Path, known: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    // The folder to be replaced may lie above the working folder.
    let mirrored =
        |name| mirror(image, name).or_else(|| mirror(&std::path::absolute(image).ok()?, name));
    let mut places = vec![image.to_owned()];
    places.extend(["labels", "Labels", "LABELS"].into_iter().filter_map(mirrored));
    let spelt = |extension| places.iter().map(move |place| place.with_extension(extension));
    let candidates: Vec<_> =
        ["txt", "TXT"].into_iter().flat_map(spelt).filter(|path| path != known).collect();
    candidates.into_iter().filter(|path| exists(path))
}

fn darknet_place(image: &Path) -> PathBuf {
    let parts: Vec<_> = image.iter().collect();
    let is_mapped = |pair: &[&OsStr]| {
        pair[0] == "JPEGImages"
            || pair[0] == "images" && COCO_SETS.iter().any(|set| pair[1] == *set)
    };
    // Darknet's patterns begin with a slash, so they never match the first folder.
    match parts.windows(2).skip(1).position(is_mapped) {
        Some(index) => renamed(parts, index + 1, "labels").with_extension("txt"),
        None => image.with_extension("txt"),
    }
}

fn mirror(image: &Path, labels: &str) -> Option<PathBuf> {
    let parts: Vec<_> = image.iter().collect();
    let holds_images = |part: &&OsStr| part.eq_ignore_ascii_case("images") || *part == "JPEGImages";
    let index = parts.split_last()?.1.iter().rposition(holds_images)?;
    Some(renamed(parts, index, labels))
}

fn renamed<'a>(mut parts: Vec<&'a OsStr>, index: usize, name: &'a str) -> PathBuf {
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
        ] {
            let folder = tempfile::tempdir().unwrap();
            let label = folder.path().join(label);
            fs::create_dir_all(label.parent().unwrap()).unwrap();
            fs::write(&label, "").unwrap();
            assert_eq!(path_for(&folder.path().join(image)), label);
        }
    }
}
