//! The `difficult=` list of a .data file.

use super::GroundTruth;
use crate::error::{Error, Result};
use crate::format::data::DataFile;
use crate::format::labels::{self, Rules};
use crate::format::list::ImageList;
use crate::geometry::Truth;
use crate::loader::Dataset;

/// Boxes that the evaluation ignores: missing one is no error, and neither is detecting one.
#[derive(Clone, Debug, Default)]
pub struct Difficult {
    truths: Vec<Truth>,
    /// For each line of the list, the end of its boxes in `truths`.
    ends: Vec<usize>,
}

impl Difficult {
    /// Reads the label files of the `difficult=` list, whose line N belongs to line N of `valid=`.
    pub fn read(data: &DataFile, classes: usize) -> Result<Self> {
        let mut difficult = Self::default();
        let Some(path) = &data.difficult else { return Ok(difficult) };
        let list = ImageList::new(path, &data.path);
        let mut reader = labels::Reader::new(Rules { classes, clip: false });
        list.for_each(|_, named| {
            // The listed images need not exist, so the path is resolved again for the label file.
            let beside_image = labels::path_for(&list.resolve(named));
            reader.read(&list.resolve(&beside_image), &mut difficult.truths);
            difficult.ends.push(difficult.truths.len());
            Ok(())
        })?;
        let (lines, mut images) = (difficult.ends.len(), 0);
        data.valid()?.for_each(|_, _| {
            images += 1;
            Ok(())
        })?;
        if lines != images {
            let cause =
                format!("this list has {lines} lines, but the validation list has {images}");
            let remedy =
                "give one line for each validation image, in order, or remove `difficult=`";
            return Err(Error::new(cause).in_file(path).remedy(remedy));
        }
        reader.finish().error().map_or(Ok(difficult), Err)
    }

    /// An image's labels. The list's difficult boxes take the place of those of its XML file.
    pub fn ground_truth<'a>(&'a self, dataset: &'a Dataset, image: usize) -> GroundTruth<'a> {
        let listed = self.on_line(dataset.list_index(image));
        GroundTruth {
            truths: dataset.truths(image),
            difficult: if listed.is_empty() { dataset.difficult(image) } else { listed },
            crowds: dataset.crowds(image),
            areas: dataset.areas(image),
        }
    }

    /// At least the truths and the difficult boxes of any one image.
    pub fn most_boxes(&self, dataset: &Dataset) -> usize {
        let count = |image| self.ground_truth(dataset, image).difficult.len();
        dataset.most_truths() + (0..dataset.len()).map(count).max().unwrap_or(0)
    }

    fn on_line(&self, line: usize) -> &[Truth] {
        let Some(&end) = self.ends.get(line) else { return &[] };
        &self.truths[line.checked_sub(1).map_or(0, |before| self.ends[before])..end]
    }
}
