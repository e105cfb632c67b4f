//! The IDs by which the result files refer to the images and the classes.

use super::formats::Format;
use crate::error::{Error, Result};
use crate::format::labels::Annotations;
use crate::loader::Dataset;
use crate::os::errln;
use std::collections::HashSet;
use std::path::PathBuf;

/// The IDs from 1 to 90 that COCO's categories skip.
const UNUSED_COCO_IDS: [usize; 10] = [12, 26, 29, 30, 45, 66, 68, 69, 71, 83];

pub struct Ids {
    pub images: Vec<String>,
    /// COCO's `category_id` of each class. `None` if the set has no such category.
    pub categories: Vec<Option<String>>,
}

impl Ids {
    /// Results for a COCO file have that file's IDs.
    pub fn assign(
        dataset: &Dataset,
        format: Format,
        annotations: &Annotations,
        classes: usize,
    ) -> Result<Self> {
        let own = annotations.coco().zip(annotations.category_ids(classes));
        let Some((coco, categories)) = own.filter(|_| format == Format::Coco) else {
            let categories = (0..classes).map(|class| Some(coco_category(class).to_string()));
            return Ok(Self {
                images: by_name(dataset, format)?,
                categories: categories.collect(),
            });
        };
        let image = |path: PathBuf| {
            coco.image(&path).map(|image| image.id.to_json()).ok_or_else(|| {
                let error = Error::new(format!("this image has no ID in {}", coco.path.display()));
                error.in_file(&path).remedy("add it there, or take it off the list")
            })
        };
        let categories = categories.iter().map(|id| Some(id.as_ref()?.to_json())).collect();
        Ok(Self { images: dataset.paths().map(image).collect::<Result<_>>()?, categories })
    }
}

fn coco_category(class: usize) -> usize {
    UNUSED_COCO_IDS.iter().fold(class + 1, |category, &gap| category + usize::from(category >= gap))
}

/// Returns an ID for each image. Fails if two images would get the same ID.
fn by_name(dataset: &Dataset, format: Format) -> Result<Vec<String>> {
    let ids_by = |id: &dyn Fn(&str, usize) -> String| {
        let of_image = |image| {
            let path = dataset.path(image);
            id(
                &path.file_name().unwrap_or_default().to_string_lossy(),
                dataset.list_index(image) + 1,
            )
        };
        (0..dataset.len()).map(of_image).collect::<Vec<_>>()
    };
    let mut ids = ids_by(&|name, position| darknet_id(format, name, position));
    if matches!(format, Format::Voc | Format::Kitti) && first_repeat(&ids).is_some() {
        errln!(
            "Some names differ only after their first dot, so each ID is a name up to its last."
        );
        ids = ids_by(&|name, _| name.rsplit_once('.').map_or(name, |parts| parts.0).to_owned());
    }
    let Some(id) = first_repeat(&ids) else { return Ok(ids) };
    let colliding: Vec<_> = (0..ids.len()).filter(|&image| ids[image] == id).collect();
    let paths: Vec<_> =
        colliding.iter().take(3).map(|&image| dataset.path(image).display().to_string()).collect();
    let more = if colliding.len() > paths.len() { ", ..." } else { "" };
    let unique_part =
        if format == Format::Coco { "number of its own, set eval=voc" } else { "name of its own" };
    Err(Error::new(format!(
        "{} images have the ID {id}, so their results would be mixed: {}{more}",
        colliding.len(),
        paths.join(", ")
    ))
    .remedy(format!(
        "list each image once and give it a {unique_part}, or use `detector test -out`, \
         which records whole paths"
    )))
}

/// The ID that Darknet gives an image. `position` is the image's place in the list, from 1.
fn darknet_id(format: Format, file_name: &str, position: usize) -> String {
    let stem = file_name.split('.').next().unwrap_or_default();
    match format {
        Format::Voc | Format::Kitti => stem.to_owned(),
        Format::Coco => coco_number(stem).unwrap_or(position as u64).to_string(),
        Format::Imagenet => position.to_string(),
        Format::Bdd => file_name.strip_suffix(".jpg").unwrap_or(file_name).to_owned(),
    }
}

/// The number that a name starts with, else the one that it ends with, as in `COCO_val2014_42`.
fn coco_number(name: &str) -> Option<u64> {
    let mut numbers = name.split(|character: char| !character.is_ascii_digit());
    numbers.next()?.parse().ok().or_else(|| numbers.next_back()?.parse().ok())
}

fn first_repeat(ids: &[String]) -> Option<&str> {
    let mut seen = HashSet::new();
    ids.iter().map(String::as_str).find(|&id| !seen.insert(id))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn coco_numbers_images() {
        let names =
            ["000000000139.jpg", "COCO_val2014_000000000042.jpg", "12_left.png", "cat.1.jpg"];
        assert_eq!(names.map(|name| darknet_id(Format::Coco, name, 7)), ["139", "42", "12", "7"]);
    }

    #[test]
    fn coco_numbers_categories() {
        // Person, fire hydrant, stop sign, handbag and toothbrush.
        assert_eq!([0, 10, 11, 26, 79].map(coco_category), [1, 11, 13, 31, 90]);
    }
}
