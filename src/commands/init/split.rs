//! The division into training, validation and test images that a folder states.

use crate::error::Error;
use crate::format::labels;
use crate::format::subset::Subset;
use std::path::PathBuf;

#[derive(Default)]
pub struct Split {
    pub train: Vec<PathBuf>,
    pub valid: Vec<PathBuf>,
    pub test: Vec<PathBuf>,
    /// Where the split comes from, for the summary: "as the lists say".
    pub origin: &'static str,
    /// An error for each folder or list that the data set refers to but that does not exist.
    pub missing: Vec<Error>,
}

impl Split {
    pub fn new(origin: &'static str) -> Self {
        Self { origin, ..Self::default() }
    }

    pub fn add(&mut self, subset: Subset, images: impl IntoIterator<Item = PathBuf>) {
        self.images_mut(subset).extend(images);
    }

    pub fn images_mut(&mut self, subset: Subset) -> &mut Vec<PathBuf> {
        match subset {
            Subset::Train => &mut self.train,
            Subset::Valid => &mut self.valid,
            Subset::Test => &mut self.test,
        }
    }

    pub fn has_validation(&self) -> bool {
        !self.valid.is_empty() && self.valid != self.train
    }

    pub fn has_held_out(&self) -> bool {
        self.has_validation() || !self.test.is_empty()
    }

    pub fn is_divided(&self) -> bool {
        !self.train.is_empty() && self.has_held_out()
    }
}

pub fn any_labelled(images: &[PathBuf]) -> bool {
    images.iter().any(|image| labels::existing_file(image).is_some())
}
