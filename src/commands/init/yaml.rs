//! Finds a folder's `data.yaml`, and takes the split of the images from it.

use super::split::Split;
use crate::error::{Error, Result};
use crate::format::data_yaml::{DatasetYaml, is_yaml};
use crate::format::list::{self, images_at};
use crate::format::subset::Subset;
use std::path::Path;

/// `data.yaml`, else the one YAML file in the folder that names training images.
pub fn find(folder: &Path) -> Result<Option<DatasetYaml>> {
    let default = folder.join("data.yaml");
    if default.exists() {
        return DatasetYaml::read(&default).map(Some);
    }
    let mut found = Vec::new();
    for path in list::entries(folder).into_iter().filter(|path| is_yaml(path)) {
        match DatasetYaml::read(&path) {
            Ok(yaml) => found.extend(yaml.has(Subset::Train).then_some(yaml)),
            Err(error) if seems_to_name_training(&path) => return Err(error),
            Err(_) => {}
        }
    }
    let mut found = found.into_iter();
    match (found.next(), found.next()) {
        (Some(first), Some(second)) => {
            let cause = format!("{} describes a data set too", first.path.display());
            Err(Error::new(cause).in_file(&second.path).remedy("name the one to use data.yaml"))
        }
        (only, _) => Ok(only),
    }
}

pub fn split(yaml: &DatasetYaml) -> Result<Split> {
    let mut split = Split::new("as the YAML file says");
    for place in yaml.places(Subset::Train)? {
        split.add(Subset::Train, images_at(&place?, &yaml.path)?);
    }
    for place in yaml.places(Subset::Valid)? {
        match place {
            Ok(place) => split.add(Subset::Valid, images_at(&place, &yaml.path)?),
            // Roboflow names a validation folder even when it exports none.
            Err(missing) => split.missing.push(missing),
        }
    }
    // Test images are only excluded from training, so errors in reading them are ignored.
    for place in yaml.places(Subset::Test).into_iter().flatten().flatten() {
        split.add(Subset::Test, images_at(&place, &yaml.path).unwrap_or_default());
    }
    Ok(split)
}

/// Whether a file that is not valid YAML was meant to describe the data set.
fn seems_to_name_training(path: &Path) -> bool {
    let bytes = std::fs::read(path).unwrap_or_default();
    String::from_utf8_lossy(&bytes).lines().any(|line| line.starts_with("train:"))
}
