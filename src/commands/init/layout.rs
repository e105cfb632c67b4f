//! Finds the train/validation/test split of a folder without a YAML file, from lists or subfolders.

use super::lists;
use super::split::{Split, any_labelled};
use crate::error::Result;
use crate::format::subset::FolderSubsets;
use crate::format::{labels, list};
use std::collections::HashSet;
use std::path::{Path, PathBuf};

/// Lists take precedence over subfolders. By default, all images not held out are for training.
pub fn split(folder: &Path) -> Result<Split> {
    let mut images = list::images_in(folder)?;
    images.retain(|image| !is_our_output(image));
    let mut listed = lists::split(folder, &images)?;
    let missing = std::mem::take(&mut listed.missing);
    let by_folder = by_subfolders(folder, &images);
    let lists_name_images = !listed.train.is_empty() || listed.has_held_out();
    let mut split = if listed.is_divided() || lists_name_images && !by_folder.is_divided() {
        listed.test.extend(by_folder.test);
        Split { missing, ..listed }
    } else {
        Split { missing, ..by_folder }
    };
    let has_explicit_split = !split.train.is_empty() && split.has_validation();
    if split.train.is_empty() {
        let real = |image: &PathBuf| image.canonicalize().ok();
        let held_out: HashSet<_> = split.valid.iter().chain(&split.test).map(real).collect();
        split.train.extend(images.iter().filter(|image| !held_out.contains(&real(image))).cloned());
    }
    // If nothing is left to train on, a name such as `val` or `test` did not mean a split.
    for held_out in [&mut split.valid, &mut split.test] {
        if split.train.is_empty() {
            split.train = std::mem::take(held_out);
        }
    }
    if !has_explicit_split {
        lists::refuse_unused(folder, &images, &split)?;
    }
    Ok(split)
}

fn by_subfolders(folder: &Path, images: &[PathBuf]) -> Split {
    let (subsets, mut split) =
        (FolderSubsets::new(folder, images), Split::new("as the subfolders say"));
    for image in images {
        subsets.of(image).into_iter().for_each(|subset| split.add(subset, [image.clone()]));
    }
    // A `train` folder is no split if it holds all labelled images, or none (like `runs/train`).
    let others: Vec<_> =
        images.iter().filter(|image| subsets.of(image).is_none()).cloned().collect();
    if !split.has_held_out() && !any_labelled(&others) || !any_labelled(&split.train) {
        split.train.clear();
    }
    split
}

/// Whether `image` is a chart or a prediction that an earlier run left among the images.
fn is_our_output(image: &Path) -> bool {
    let name = image.file_name().unwrap_or_default().to_string_lossy();
    let is_chart = name == "chart.png" || name.starts_with("chart_") && name.ends_with(".png");
    (is_chart || name == "predictions.jpg") && !labels::path_for(image).exists()
}
