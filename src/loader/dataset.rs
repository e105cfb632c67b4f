//! The index of a data set: paths, headers and boxes, packed into a few flat arrays.

use crate::geometry::{Size, Truth};
use crate::image::Header;
use crate::os::{path_bytes, path_from_bytes};
use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;

/// Up to this many folder names are stored once each. Other images store their whole path.
const SHARED_FOLDERS: usize = 1 << 14;

/// The readable images of a list, in its order.
#[derive(Debug, Default)]
pub struct Dataset {
    entries: Vec<Entry>,
    folders: Vec<Box<[u8]>>,
    names: Vec<u8>,
    truths: Vec<Truth>,
    most_truths: usize,
    longest_side: usize,
}

#[derive(Debug)]
struct Entry {
    name_end: usize,
    truths_end: usize,
    folder: Option<u16>,
    list_index: u32,
    file_bytes: u32,
    header: Header,
}

impl Dataset {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn path(&self, image: usize) -> PathBuf {
        let folder =
            self.entries[image].folder.map_or(&[][..], |id| &self.folders[usize::from(id)]);
        let name = &self.names[self.span(image, |entry| entry.name_end)];
        path_from_bytes(&[folder, name].concat()).to_owned()
    }

    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        (0..self.len()).map(|image| self.path(image))
    }

    /// The image's full size, after its EXIF orientation is applied.
    pub fn size(&self, image: usize) -> Size {
        self.header(image).size()
    }

    pub fn truths(&self, image: usize) -> &[Truth] {
        &self.truths[self.span(image, |entry| entry.truths_end)]
    }

    /// The most boxes that any one image has.
    pub fn most_truths(&self) -> usize {
        self.most_truths
    }

    /// How many entries of the list come before this image, skipped ones included.
    pub fn list_index(&self, image: usize) -> usize {
        self.entries[image].list_index as usize
    }

    pub fn index_bytes(&self) -> usize {
        let folders: usize = self.folders.iter().map(|name| size_of_val(name) + name.len()).sum();
        size_of_val(&*self.entries) + folders + self.names.len() + size_of_val(&*self.truths)
    }

    /// The greatest width or height of any image.
    pub(super) fn longest_side(&self) -> usize {
        self.longest_side
    }

    pub(super) fn header(&self, image: usize) -> &Header {
        &self.entries[image].header
    }

    pub(super) fn file_bytes(&self, image: usize) -> usize {
        self.entries[image].file_bytes as usize
    }

    fn span(&self, image: usize, end: impl Fn(&Entry) -> usize) -> Range<usize> {
        self.entries[..image].last().map_or(0, &end)..end(&self.entries[image])
    }
}

pub(super) struct ScannedImage {
    pub path: PathBuf,
    pub list_index: usize,
    pub header: Header,
    pub file_bytes: usize,
    pub truths: Vec<Truth>,
}

#[derive(Default)]
pub(super) struct DatasetBuilder {
    dataset: Dataset,
    folder_ids: HashMap<Box<[u8]>, u16>,
}

impl DatasetBuilder {
    pub fn push(&mut self, record: &ScannedImage) {
        let path = path_bytes(&record.path);
        let cut = path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
        let folder = self.folder_id(&path[..cut]);
        let dataset = &mut self.dataset;
        dataset.names.extend(if folder.is_some() { &path[cut..] } else { path });
        dataset.truths.extend(&record.truths);
        dataset.most_truths = dataset.most_truths.max(record.truths.len());
        let Size { width, height } = record.header.size();
        dataset.longest_side = dataset.longest_side.max(width).max(height);
        dataset.entries.push(Entry {
            name_end: dataset.names.len(),
            truths_end: dataset.truths.len(),
            folder,
            list_index: record.list_index as u32,
            file_bytes: record.file_bytes as u32,
            header: record.header,
        });
    }

    pub fn finish(self) -> Dataset {
        let mut dataset = self.dataset;
        dataset.entries.shrink_to_fit();
        dataset.folders.shrink_to_fit();
        dataset.names.shrink_to_fit();
        dataset.truths.shrink_to_fit();
        dataset
    }

    fn folder_id(&mut self, folder: &[u8]) -> Option<u16> {
        let folders = &mut self.dataset.folders;
        if !self.folder_ids.contains_key(folder) && folders.len() < SHARED_FOLDERS {
            self.folder_ids.insert(folder.into(), folders.len() as u16);
            folders.push(folder.into());
        }
        self.folder_ids.get(folder).copied()
    }
}
