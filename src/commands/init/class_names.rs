//! The class names of a set: in the files that labelling tools leave, or in the labels themselves.

use crate::error::{Error, Result};
use crate::format::coco::Coco;
use crate::format::voc::Voc;
use crate::format::{labels, list, names};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Files of class names, besides `*.names`.
const NAME_FILES: [&str; 4] = ["classes.txt", "labels.txt", "_darknet.labels", "classes.labels"];

/// Returns the longest list of names found. The other lists must be its prefixes, which LabelImg
/// leaves as it adds classes. If the .data names a file (`stated`), other `*.names` are ignored.
pub fn find<'a>(
    folder: &Path,
    images: impl Iterator<Item = &'a PathBuf>,
    stated: Option<PathBuf>,
) -> Result<Option<Vec<String>>> {
    let holds_names = |path: &PathBuf| {
        stated.is_none() && list::has_extension(path, &["names"])
            || NAME_FILES.iter().any(|name| path.ends_with(name))
    };
    let (mut source, mut longest) = (None::<PathBuf>, Vec::new());
    let folders = folders_of(folder, images);
    let found = folders.iter().flat_map(|folder| list::entries(folder)).filter(holds_names);
    for path in stated.iter().cloned().chain(found) {
        let names = names::read(&path)?;
        if let Some(other) = &source
            && let Some(class) = names.iter().zip(&longest).position(|(this, that)| this != that)
        {
            let (this, that, other) = (&names[class], &longest[class], other.display());
            let cause = format!("class {class} is `{this}` here, but `{that}` in {other}");
            let remedy = "number the classes alike in all labels, then choose with -names FILE";
            return Err(Error::new(cause).in_file(&path).remedy(remedy));
        }
        if names.len() > longest.len() {
            (source, longest) = (Some(path), names);
        }
    }
    Ok(source.map(|_| longest))
}

/// The training file's categories, and then any that only the validation file uses.
pub fn of_coco([train, valid]: &[Arc<Coco>; 2]) -> Vec<String> {
    let mut names = train.names();
    for category in valid.categories.iter().filter(|category| category.has_boxes) {
        if !names.contains(&category.name) {
            names.push(category.name.clone());
        }
    }
    names
}

/// The names in the images' XML files, sorted. `None` if a `.txt` has numbers for some of them.
pub fn of_voc<'a>(images: impl Iterator<Item = &'a PathBuf>) -> Option<Vec<String>> {
    let mut names = BTreeSet::new();
    for file in images.filter_map(|image| labels::existing_file(image)) {
        if !list::has_extension(&file, &["xml"]) {
            return None;
        }
        // Reading the labels reports a broken file.
        names.extend(
            Voc::read(&file).into_iter().flat_map(|voc| voc.objects).map(|object| object.name),
        );
    }
    (!names.is_empty()).then(|| names.into_iter().collect())
}

/// `top`, each folder that holds images or labels, and the folders between `top` and these.
fn folders_of<'a>(top: &Path, images: impl Iterator<Item = &'a PathBuf>) -> BTreeSet<PathBuf> {
    let mut folders = BTreeSet::from([top.to_owned()]);
    let is_inside = |folder: &&Path| folder.starts_with(top) && folder.file_name().is_some();
    for file in images.flat_map(|image| [image.clone(), labels::path_for(image)]) {
        if let Some(parent) = file.parent().filter(|parent| !folders.contains(*parent)) {
            let above = parent.ancestors().take_while(is_inside);
            folders.extend(above.chain([parent]).map(Path::to_owned));
        }
    }
    folders
}
