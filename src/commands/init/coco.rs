//! Finds a folder's COCO files, and takes the split of the images from them.

use super::split::{Split, any_labelled};
use crate::error::{Error, Result, Warning};
use crate::format::coco::{Coco, is_json};
use crate::format::list;
use crate::format::subset::Subset;
use crate::report;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub struct CocoFiles {
    pub train: Arc<Coco>,
    pub valid: Option<Arc<Coco>>,
    test: Vec<PathBuf>,
}

impl CocoFiles {
    pub fn named(path: &Path) -> Result<Self> {
        Ok(Self { train: Arc::new(Coco::read(path)?), valid: None, test: Vec::new() })
    }

    /// `None` if the images have label files of their own, which come first.
    pub fn find(folder: &Path) -> Result<Option<Self>> {
        let mut paths = list::files_below(folder, is_json)?;
        if paths.is_empty() {
            return Ok(None);
        }
        // COCO's own folder also has files of captions and keypoints.
        let is_instances = |path: &PathBuf| {
            path.file_name().unwrap_or_default().as_encoded_bytes().starts_with(b"instances")
        };
        if paths.iter().any(is_instances) {
            paths.retain(is_instances);
        }
        if any_labelled(&list::images_in(folder)?) {
            if let Some(path) =
                paths.iter().find(|path| matches!(Coco::read_if_coco(path), Ok(Some(_))))
            {
                let warning =
                    Warning::new("this COCO file is not used, since images have label files");
                report::warn(
                    &warning.in_file(path).remedy("to use it, name it in place of the folder"),
                );
            }
            return Ok(None);
        }
        let mut files: [Option<Coco>; 3] = Default::default();
        for path in paths {
            let Some(coco) = Coco::read_if_coco(&path)? else { continue };
            if let Some(other) = files[subset_of(&path, folder) as usize].replace(coco) {
                let cause = format!("{} is a COCO file for the same subset", other.path.display());
                let remedy = "give init the one to use in place of the folder, or put train, val and test into their names";
                return Err(Error::new(cause).in_file(&path).remedy(remedy));
            }
        }
        // A lone file is split at random, whatever its name.
        let [train, mut valid, mut test] = files;
        let train = train.or_else(|| valid.take()).or_else(|| test.take());
        Ok(train.map(|train| Self {
            train: Arc::new(train),
            valid: valid.map(Arc::new),
            test: test.iter().flat_map(images).collect(),
        }))
    }

    pub fn split(&self) -> Split {
        Split {
            train: images(&self.train).collect(),
            valid: self.valid.iter().flat_map(|coco| images(coco)).collect(),
            test: self.test.clone(),
            ..Split::new("as the COCO files say")
        }
    }
}

fn images(coco: &Coco) -> impl Iterator<Item = PathBuf> {
    coco.images.iter().map(|image| image.path.clone())
}

/// By the file's name, else by the innermost folder that has a subset's name.
fn subset_of(path: &Path, folder: &Path) -> Subset {
    let inner = path.strip_prefix(folder).unwrap_or(path).with_extension("");
    let mut subsets =
        inner.iter().rev().filter_map(|name| Subset::find_in(&name.to_string_lossy()));
    subsets.next().map_or(Subset::Train, |(subset, _)| subset)
}
