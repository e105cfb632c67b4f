//! The division into training, validation and test images that lists or subfolders state.

use super::places::{files_in, images_at};
use super::stated;
use crate::error::{Error, Result};
use crate::format::{labels, list};
use crate::os;
use crate::report;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Train,
    Valid,
    Test,
}

impl Role {
    /// Of a key, a list or a folder: `val`, `Validation`, `val2017`, `obj_Validation_data`.
    pub fn named(name: &str) -> Option<Self> {
        const FILLERS: [&str; 5] = ["", "obj", "data", "set", "images"];
        let is_year = |digits: &str| digits.len() == 4 && digits.parse::<u16>().is_ok();
        let name = name.to_lowercase();
        let dated = name.len().checked_sub(4).and_then(|at| name.split_at_checked(at));
        let name = dated.filter(|(_, end)| is_year(end)).map_or(&*name, |(start, _)| start);
        let words = name.split(['_', '-', ' ']).filter(|word| !FILLERS.contains(word));
        match words.collect::<Vec<_>>()[..] {
            ["train" | "training"] => Some(Self::Train),
            ["val" | "valid" | "validation"] => Some(Self::Valid),
            ["test" | "testing"] => Some(Self::Test),
            _ => None,
        }
    }

    /// By the innermost subfolder of `folder` that names one.
    pub fn of_image(image: &Path, folder: &Path) -> Option<Self> {
        let subfolders = image.strip_prefix(folder).ok()?.parent()?;
        subfolders.iter().rev().find_map(|name| Self::named(name.to_str()?))
    }
}

#[derive(Default)]
pub struct Split {
    pub train: Vec<PathBuf>,
    pub valid: Vec<PathBuf>,
    pub test: Vec<PathBuf>,
    /// Completes "so many to validate on".
    pub how: &'static str,
}

impl Split {
    pub fn new(how: &'static str) -> Self {
        Self { how, ..Self::default() }
    }

    /// Lists count before subfolders. With neither, every image is for training.
    pub fn stated_in(folder: &Path) -> Result<Self> {
        let listed = by_lists(folder)?;
        if listed.is_divided() {
            return Ok(listed);
        }
        let mut images = list::images_in(folder)?;
        images.retain(|image| !is_our_output(image));
        let mut filed = Self::new("as the subfolders say");
        for image in &images {
            Role::of_image(image, folder)
                .into_iter()
                .for_each(|role| filed.add(role, [image.clone()]));
        }
        Ok(if filed.is_divided() {
            filed
        } else if listed.train.is_empty() {
            Self { train: images, ..Self::default() }
        } else {
            listed
        })
    }

    pub fn add(&mut self, role: Role, images: impl IntoIterator<Item = PathBuf>) {
        match role {
            Role::Train => self.train.extend(images),
            Role::Valid => self.valid.extend(images),
            Role::Test => self.test.extend(images),
        }
    }

    pub fn has_validation(&self) -> bool {
        !self.valid.is_empty() && self.valid != self.train
    }

    fn is_divided(&self) -> bool {
        !self.train.is_empty() && (self.has_validation() || !self.test.is_empty())
    }
}

/// A list whose images are gone is from another time, and is passed over with a warning.
fn by_lists(folder: &Path) -> Result<Split> {
    let mut split = Split::new("as the lists say");
    for (role, path) in lists_in(folder)? {
        let images = images_at(&path, &folder.join("obj.data"))?;
        // `train.txt` may also be the labels of `train.jpg`.
        if !images.iter().any(|image| list::is_image(image)) {
            continue;
        }
        if 2 * images.iter().filter(|image| os::exists(image)).count() < images.len() {
            let warning = Error::new("most images of this list are not here, so it is ignored");
            report::warn(&warning.in_file(&path).remedy("correct its paths, or delete it"));
        } else {
            split.add(role, images);
        }
    }
    Ok(split)
}

/// Those that `obj.data` or the only .data file names, else those with names such as `train.txt`.
fn lists_in(folder: &Path) -> Result<Vec<(Role, PathBuf)>> {
    let mut lists = stated::files(folder, Role::named)?;
    if lists.is_empty() {
        let is_text = |path: &PathBuf| list::has_extension(path, &["txt"]) && os::is_file(path);
        let role = |path: &Path| Role::named(path.file_stem()?.to_str()?);
        let texts = files_in(folder).into_iter().filter(is_text);
        lists.extend(texts.filter_map(|path| Some((role(&path)?, path))));
    }
    Ok(lists)
}

/// A chart or a prediction that an earlier run left among the images.
fn is_our_output(image: &Path) -> bool {
    let name = image.file_name().unwrap_or_default().to_string_lossy();
    let is_chart = name == "chart.png" || name.starts_with("chart_") && name.ends_with(".png");
    (is_chart || name == "predictions.jpg") && !os::exists(&labels::path_for(image))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_names_give_a_role() {
        for name in ["val", "Validation", "val2017", "obj_Validation_data", "valid-set"] {
            assert_eq!(Role::named(name), Some(Role::Valid), "{name}");
        }
        for name in ["", "2017", "train2", "train_station", "interval", "trainval", "猫猫"] {
            assert_eq!(Role::named(name), None, "{name}");
        }
    }
}
