//! Collects a folder's readable images, and divides them into training and validation sets.

use super::coco::CocoFiles;
use super::holdout::{self, Image};
use super::split::{Split, any_labelled};
use super::{class_names, data_file, layout, unused, yaml};
use crate::error::{Error, Result};
use crate::format::coco::{Coco, is_json};
use crate::format::data_yaml::DatasetYaml;
use crate::format::findings::{Findings, Problem};
use crate::format::names::placeholders;
use crate::loader::duplicates;
use crate::os;
use crate::report::{self, bar::Bar};
use std::path::{Path, PathBuf};
use std::sync::Arc;

static UNREADABLE: Problem = Problem::warning("images that cannot be read are left out", "");

pub struct SplitImages {
    pub train: Vec<PathBuf>,
    pub valid: Vec<PathBuf>,
    /// Where the split comes from, for the summary, such as "a random fifth".
    pub split: &'static str,
    /// The COCO files with the boxes of the training images and of the validation images.
    pub coco: Option<[Arc<Coco>; 2]>,
    folder: PathBuf,
    yaml: Option<DatasetYaml>,
}

impl SplitImages {
    /// Keeps a split given by the folder's `data.yaml`, COCO files, lists or subfolders; else splits
    /// at random. With a `named` file, the folder may hold anything else, and so is not searched.
    pub fn find(folder: &Path, named: Option<&Path>, seed: u64) -> Result<Self> {
        let (yaml, coco) = match named {
            Some(path) if is_json(path) => (None, Some(CocoFiles::named(path)?)),
            Some(path) => (Some(DatasetYaml::read(path)?), None),
            None => match yaml::find(folder)? {
                None => (None, CocoFiles::find(folder)?),
                yaml => (yaml, None),
            },
        };
        let mut split = match (&yaml, &coco) {
            (Some(yaml), _) => yaml::split(yaml)?,
            (_, Some(coco)) => coco.split(),
            _ => layout::split(folder)
                .and_then(|split| unused::refuse_nested_yaml(folder, &split).map(|()| split))?,
        };
        let mut findings = if named.is_some() || coco.is_some() {
            split.missing.iter().for_each(report::warn);
            Findings::default()
        } else {
            unused::inspect(folder, &split)?
        };
        if !split.has_validation() {
            split.valid.clear();
        } else if coco.is_none() && !any_labelled(&split.valid) {
            let warning = Error::new("no validation image has a label file, so they are left out");
            report::warn(&warning.in_file(folder));
            split.valid.clear();
        }
        let [mut train, mut valid, test] =
            decode(&split, &mut findings).map_err(|error| error.in_file(folder))?;
        holdout::remove_leaks(&mut train, &mut valid, &test, &mut findings);
        findings.warnings().iter().for_each(report::warn);

        let is_random = valid.is_empty() || train.is_empty();
        let coco = coco.map(|files| match files.valid {
            Some(file) if train.is_empty() => [file.clone(), file],
            Some(file) if !is_random => [files.train, file],
            _ => [files.train.clone(), files.train],
        });
        let ([train, valid], split) = if is_random {
            train.append(&mut valid);
            let too_few = || {
                let error = Error::new("there are not even two different images here");
                error
                    .in_file(folder)
                    .remedy("name a folder of images with a .txt of labels for each")
            };
            (holdout::split_at_random(train, seed).ok_or_else(too_few)?, "a random fifth")
        } else {
            let paths = |images: Vec<Image>| images.into_iter().map(|image| image.path).collect();
            ([train, valid].map(paths), split.origin)
        };
        Ok(Self { train, valid, split, coco, folder: folder.to_owned(), yaml })
    }

    /// The class names from the COCO or YAML file, else from files of names, else from XML files,
    /// else `nc:` placeholders.
    pub fn names(&self) -> Result<Option<Vec<String>>> {
        if let Some(files) = &self.coco {
            return Ok(Some(class_names::of_coco(files)));
        }
        let yaml = self.yaml.as_ref();
        if let Some(names) = yaml.map_or(Ok(None), DatasetYaml::names)? {
            return Ok(Some(names));
        }
        // An unreadable .data is ignored: it may be another kind of file, such as a model's.
        let mut missing = Vec::new();
        let stated =
            data_file::files(&self.folder, |key| (key == "names").then_some(()), &mut missing);
        missing.iter().for_each(report::warn);
        let stated = stated.into_iter().flatten().map(|(_, path)| path).find(|path| path.is_file());
        let names = class_names::find(&self.folder, self.train.iter().chain(&self.valid), stated)?;
        let classes = yaml.map_or(Ok(None), DatasetYaml::classes)?;
        let names = names.or_else(|| class_names::of_voc(self.train.iter().chain(&self.valid)));
        Ok(names.or(classes.map(placeholders)))
    }
}

/// Returns the readable images as `[train, valid, test]`. Fails, as training would, if most
/// training and validation images are unreadable.
fn decode(split: &Split, findings: &mut Findings) -> Result<[Vec<Image>; 3]> {
    let paths = [&split.train[..], &split.valid, &split.test].concat();
    let bar = Bar::new("Decoding", true);
    let mut progress = |done| bar.show(done, paths.len());
    let hashes = duplicates::pixel_hashes(&paths, os::cpu_count(), &mut progress)?;
    let duplicate_groups = duplicates::duplicate_groups(&paths, &hashes);

    let non_test = split.train.len() + split.valid.len();
    let (mut sets, mut unreadable) = (<[Vec<Image>; 3]>::default(), Findings::default());
    for (index, path) in paths.into_iter().enumerate() {
        let set = usize::from(index >= split.train.len()) + usize::from(index >= non_test);
        match &hashes[index] {
            &Ok(digest) => sets[set].push(Image { path, digest, group: duplicate_groups[index] }),
            Err(error) if index < non_test => unreadable.note_error(&UNREADABLE, &path, error),
            Err(_) => {}
        }
    }
    if let Some(bad) = unreadable.groups().first().filter(|bad| 2 * bad.count > non_test) {
        let (count, first) = (bad.count, &bad.first_locations()[0]);
        return Err(Error::new(format!(
            "{count} of {non_test} images cannot be read, such as {first}"
        )));
    }
    findings.merge(unreadable);
    Ok(sets)
}
