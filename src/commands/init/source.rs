//! The images of a folder that can be used, divided into training and validation.

use super::split::Split;
use super::yaml::Description;
use super::{class_names, stated, unused};
use crate::error::{Error, Result};
use crate::format::findings::{Findings, Problem};
use crate::format::labels;
use crate::image::Header;
use crate::os;
use crate::report;
use crate::rng::{Purpose, Rng};
use std::collections::HashSet;
use std::path::{Path, PathBuf};

/// One image in this many is kept for validation.
const VALIDATION_SHARE: usize = 5;

static UNREADABLE: Problem = Problem::warning("images that cannot be read are left out", "");

pub struct Source {
    pub train: Vec<PathBuf>,
    pub valid: Vec<PathBuf>,
    /// How the two were divided.
    pub split: &'static str,
    folder: PathBuf,
    description: Option<Description>,
}

impl Source {
    /// A division that the folder states, in its `data.yaml`, lists or subfolders, is kept.
    pub fn find(folder: &Path, seed: u64) -> Result<Self> {
        let description = Description::find(folder)?;
        let mut split = match &description {
            Some(description) => description.split()?,
            None => Split::stated_in(folder).and_then(|split| {
                unused::check_inner_descriptions(folder, &split).map(|()| split)
            })?,
        };
        unused::warn_of_labelled_images(folder, &split);
        drop_unreadable(&mut split, folder)?;
        review_validation(&mut split, folder);
        let Split { train, valid, how, .. } = split;
        let mut source = Self { train, valid, split: how, folder: folder.to_owned(), description };
        if source.valid.is_empty() {
            source.split_at_random(seed);
        }
        if source.train.is_empty() {
            let error = Error::new("there are not even two images here").in_file(folder);
            return Err(error.remedy("name a folder of images with a .txt of labels for each"));
        }
        Ok(source)
    }

    fn split_at_random(&mut self, seed: u64) {
        Rng::new(seed, Purpose::Split, &[]).shuffle(&mut self.train);
        let kept = self.train.len() - self.train.len().div_ceil(VALIDATION_SHARE);
        self.valid = self.train.split_off(kept);
        self.train.sort();
        self.valid.sort();
        self.split = "a random fifth";
    }

    /// From the YAML file, else from the files of names.
    pub fn names(&self) -> Result<Option<Vec<String>>> {
        if let Some(names) = self.description.as_ref().map_or(Ok(None), Description::names)? {
            return Ok(Some(names));
        }
        // A file that only ends in .data, such as a model's, states nothing.
        let stated = stated::files(&self.folder, |key| (key == "names").then_some(()));
        let stated =
            stated.into_iter().flatten().map(|(_, path)| path).find(|path| os::is_file(path));
        class_names::find(&self.folder, self.train.iter().chain(&self.valid), stated)
    }
}

/// A validation set that could not give a mAP is dropped; one that flatters it draws a warning.
fn review_validation(split: &mut Split, folder: &Path) {
    if !split.has_validation() {
        return split.valid.clear();
    }
    if !split.valid.iter().any(|image| os::exists(&labels::path_for(image))) {
        let warning = Error::new("no validation image has a label file, so they are left out");
        report::warn(&warning.in_file(folder));
        return split.valid.clear();
    }
    let training: HashSet<_> = split.train.iter().collect();
    let shared = split.valid.iter().filter(|image| training.contains(image)).count();
    if shared > 0 {
        let cause = format!("validation images that are trained on too flatter mAP ({shared})");
        report::warn(&Error::new(cause).in_file(folder).remedy("name each image in one set only"));
    }
}

/// Fails if that is most of them, as training would.
fn drop_unreadable(Split { train, valid, .. }: &mut Split, folder: &Path) -> Result<()> {
    let (total, mut findings) = (train.len() + valid.len(), Findings::default());
    for images in [train, valid] {
        images.retain(|image| {
            let header = Header::with_length(image);
            header.map_err(|cause| findings.note(&UNREADABLE, image, None, cause)).is_ok()
        });
    }
    if let Some(bad) = findings.groups().first().filter(|bad| 2 * bad.count > total) {
        let (count, first) = (bad.count, &bad.first_places()[0]);
        let cause = format!("{count} of {total} images cannot be read, such as {first}");
        return Err(Error::new(cause).in_file(folder));
    }
    findings.warnings().iter().for_each(report::warn);
    Ok(())
}
