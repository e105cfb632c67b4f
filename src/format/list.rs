//! A list of images: one path a line, or a folder or a COCO file in its place.

use super::coco::{Coco, is_json};
use super::exported_paths::locate_listed;
use super::labels::{self, Annotations};
use super::text::{self, Kind};
use super::{Resolver, limits, names};
use crate::error::{Error, Result};
use crate::os::path_from_bytes;
use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

const KIND: Kind = Kind { name: "the list of images", max_bytes: limits::LIST_BYTES };
const EXTENSIONS: [&str; 13] =
    ["jpg", "jpeg", "jpe", "jfif", "png", "bmp", "tif", "tiff", "webp", "ppm", "pgm", "pnm", "tga"];
const UNREADABLE_EXTENSIONS: [&str; 12] =
    ["heic", "heif", "avif", "jxl", "gif", "mpo", "jp2", "dng", "exr", "hdr", "pfm", "dcm"];

#[derive(Clone, Debug)]
pub struct ImageList {
    pub path: PathBuf,
    kind: ListKind,
    /// The COCO file with the images' boxes, and what it holds once it has been read.
    coco: Option<(PathBuf, OnceLock<Result<Arc<Coco>>>)>,
    /// The file of class names, for labels that name their classes.
    names: Option<PathBuf>,
}

#[derive(Clone, Debug)]
enum ListKind {
    /// `path` is the list or the folder.
    Single(Resolver),
    /// `path` describes an exported data set, and names these lists and folders.
    Exported(Vec<PathBuf>),
}

impl ImageList {
    /// `data` is the .data file that names the list.
    pub fn new(path: &Path, data: &Path) -> Self {
        let kind = ListKind::Single(Resolver::beside(&[path, data]));
        let coco = is_json(path).then(|| (path.to_owned(), OnceLock::new()));
        Self { path: path.to_owned(), kind, coco, names: None }
    }

    /// The images of each of `places`, the lists and folders that the file `config` names.
    pub fn exported(places: Vec<PathBuf>, config: &Path) -> Self {
        Self { path: config.to_owned(), kind: ListKind::Exported(places), coco: None, names: None }
    }

    /// `coco`, if given, has the boxes of the listed images.
    #[must_use]
    pub fn labelled_by(self, coco: Option<PathBuf>, names: Option<PathBuf>) -> Self {
        Self { coco: coco.map(|path| (path, OnceLock::new())).or(self.coco), names, ..self }
    }

    pub fn coco_path(&self) -> Option<&Path> {
        self.coco.as_ref().map(|(path, _)| &**path)
    }

    fn coco(&self) -> Result<Option<Arc<Coco>>> {
        let read = |(path, read): &(PathBuf, OnceLock<Result<_>>)| {
            read.get_or_init(|| Coco::read(path).map(Arc::new)).clone()
        };
        self.coco.as_ref().map(read).transpose()
    }

    /// What reading the labels needs, for a network of `classes`.
    pub fn annotations(&self, classes: usize) -> Result<Annotations> {
        let mut reads_xml = self.coco.is_none() && self.can_be_read_twice();
        if reads_xml {
            self.for_each(|_, named| {
                reads_xml = reads_xml && !labels::path_for(&self.resolve(named)).exists();
                Ok(())
            })?;
        }
        let path = self.names.clone();
        Annotations::new(self.coco()?, reads_xml, move || {
            let missing = || {
                Error::new("there are no class names")
                    .remedy("add a line `names = FILE` to the .data file")
            };
            names::read_at_most(path.as_deref().ok_or_else(missing)?, classes)
        })
    }

    /// False for a pipe.
    pub fn can_be_read_twice(&self) -> bool {
        self.sources().iter().all(|source| source.is_file() || source.is_dir())
    }

    /// Every file and folder that is read to list the images.
    pub fn sources(&self) -> &[PathBuf] {
        match &self.kind {
            ListKind::Single(_) => std::slice::from_ref(&self.path),
            ListKind::Exported(places) => places,
        }
    }

    /// Calls `visit` with each line's number and its path, for [`Self::resolve`]. No image is opened.
    pub fn for_each(&self, mut visit: impl FnMut(usize, &Path) -> Result<()>) -> Result<()> {
        if self.coco_path() == Some(&self.path)
            && let Some(coco) = self.coco()?
        {
            return coco
                .images
                .iter()
                .zip(1..)
                .try_for_each(|(image, number)| visit(number, &image.path));
        }
        let mut count = 0;
        for place in self.sources() {
            let is_exported_list = matches!(self.kind, ListKind::Exported(_)) && !place.is_dir();
            for_each_in(place, |line, named| {
                count += 1;
                limits::check(count, limits::IMAGES, "images")?;
                match is_exported_list {
                    true => visit(line, &locate_listed(named, place, &self.path)),
                    false => visit(line, named),
                }
            })?;
        }
        Ok(())
    }

    /// The path of the image that a line of the list names.
    pub fn resolve(&self, named: &Path) -> PathBuf {
        match &self.kind {
            ListKind::Single(resolver) => resolver.resolve(named),
            ListKind::Exported(_) => named.to_owned(),
        }
    }
}

fn for_each_in(place: &Path, mut visit: impl FnMut(usize, &Path) -> Result<()>) -> Result<()> {
    if place.is_dir() {
        let images = images_in(place)?;
        return images.iter().zip(1..).try_for_each(|(image, number)| visit(number, image));
    }
    text::read_lines(place, KIND, |line| {
        let named = path_from_bytes(text::unquote(line.bytes));
        let is_comment = line.bytes.starts_with(b"#") && !is_image(named);
        if is_comment { Ok(()) } else { visit(line.number, named) }
    })
}

/// The images of `place`, a folder or list named in the file `config`. Listed ones may not exist.
pub fn images_at(place: &Path, config: &Path) -> Result<Vec<PathBuf>> {
    let mut images = Vec::new();
    ImageList::exported(vec![place.to_owned()], config).for_each(|_, image| {
        images.push(image.to_owned());
        Ok(())
    })?;
    Ok(images)
}

pub fn is_image(path: &Path) -> bool {
    has_extension(path, &EXTENSIONS)
}

/// Like [`is_image`], but also true for image formats that cannot be decoded.
pub fn is_any_image(path: &Path) -> bool {
    is_image(path) || has_extension(path, &UNREADABLE_EXTENSIONS)
}

pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension()
        .is_some_and(|found| extensions.iter().any(|known| found.eq_ignore_ascii_case(known)))
}

/// The visible entries of a folder, or none if it cannot be read.
pub fn entries(folder: &Path) -> BTreeSet<PathBuf> {
    let entries = fs::read_dir(Path::new(".").join(folder)).into_iter().flatten().flatten();
    let names = entries.map(|entry| entry.file_name());
    names
        .filter(|name| !name.as_encoded_bytes().starts_with(b"."))
        .map(|name| folder.join(name))
        .collect()
}

pub fn images_in(folder: &Path) -> Result<Vec<PathBuf>> {
    files_below(folder, is_image)
}

/// The wanted files in a folder and its subfolders, sorted. Hidden files, such as the `._` files
/// that macOS leaves, are skipped.
pub fn files_below(folder: &Path, is_wanted: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
    let (mut files, mut pending, mut visited) =
        (Vec::new(), vec![folder.to_owned()], HashSet::new());
    while let Some(folder) = pending.pop() {
        let failed = |cause| Error::io("read the folder", &folder, &cause);
        // Symbolic links may form a cycle.
        if !visited.insert(folder.canonicalize().map_err(failed)?) {
            continue;
        }
        for entry in fs::read_dir(&folder).map_err(failed)? {
            let entry = entry.map_err(failed)?;
            let path = entry.path();
            let kind = entry.file_type().map_err(failed)?;
            if entry.file_name().as_encoded_bytes().starts_with(b".") {
                continue;
            } else if kind.is_dir() || kind.is_symlink() && path.is_dir() {
                pending.push(path);
            } else if is_wanted(&path) {
                files.push(path);
                limits::check(files.len(), limits::IMAGES, "images")?;
            }
        }
        pending.sort_unstable_by(|a, b| b.cmp(a));
    }
    files.sort_unstable_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    Ok(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries(list: &Path) -> Vec<(usize, PathBuf)> {
        let mut entries = Vec::new();
        let visit = |line, named: &Path| {
            entries.push((line, named.to_owned()));
            Ok(())
        };
        ImageList::new(list, list).for_each(visit).unwrap();
        entries
    }

    #[test]
    fn quotes_and_comments_go_and_bytes_stay() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, b"# day one\n\"a b.jpg\"\n\n#1.jpg\ncaf\xe9.png").unwrap();
        let latin = path_from_bytes(b"caf\xe9.png").to_owned();
        assert_eq!(entries(file.path()), [(2, "a b.jpg".into()), (4, "#1.jpg".into()), (5, latin)]);
    }

    #[test]
    fn a_folder_gives_its_images_sorted() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        fs::create_dir(path("b")).unwrap();
        std::os::unix::fs::symlink("..", path("b/up")).unwrap();
        for name in ["c.Jpg", "c.txt", "._c.Jpg", "b/x.y.tga", "a.TIF"] {
            fs::write(path(name), "").unwrap();
        }
        let expected = [(1, path("a.TIF")), (2, path("b/x.y.tga")), (3, path("c.Jpg"))];
        assert_eq!(entries(folder.path()), expected);
    }
}
