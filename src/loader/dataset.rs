//! The index of a data set: paths, headers and boxes, packed into a few flat arrays.

use crate::format::labels::ImageLabels;
use crate::geometry::{Size, Truth};
use crate::image::Header;
use crate::os::{path_bytes, path_from_bytes};
use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;
use xxhash_rust::xxh3::Xxh3;

/// Up to this many folder names are stored once each. Other images store their whole path.
const SHARED_FOLDERS: usize = 1 << 14;

/// The readable images of a list, in its order.
#[derive(Debug, Default)]
pub struct Dataset {
    entries: Vec<Entry>,
    folders: Vec<Box<[u8]>>,
    names: Vec<u8>,
    truths: Vec<Truth>,
    /// Empty, or one for each of `truths`.
    areas: Vec<f32>,
    difficult: RareBoxes,
    crowds: RareBoxes,
    most_truths: usize,
    longest_side: usize,
}

/// Boxes of a kind that few images have, each with its image's index.
#[derive(Debug, Default)]
struct RareBoxes {
    boxes: Vec<Truth>,
    images: Vec<u32>,
}

impl RareBoxes {
    fn push(&mut self, image: usize, boxes: &[Truth]) {
        self.boxes.extend(boxes);
        self.images.resize(self.boxes.len(), image as u32);
    }

    fn of(&self, image: usize) -> &[Truth] {
        let start = |image: usize| self.images.partition_point(|&other| (other as usize) < image);
        &self.boxes[start(image)..start(image + 1)]
    }

    fn bytes(&self) -> usize {
        size_of_val(&*self.boxes) + size_of_val(&*self.images)
    }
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

    /// The area in pixels of each truth's object, if the labels state it.
    pub fn areas(&self, image: usize) -> &[f32] {
        self.areas.get(self.span(image, |entry| entry.truths_end)).unwrap_or_default()
    }

    pub fn difficult(&self, image: usize) -> &[Truth] {
        self.difficult.of(image)
    }

    pub fn crowds(&self, image: usize) -> &[Truth] {
        self.crowds.of(image)
    }

    /// The most boxes that any one image has.
    pub fn most_truths(&self) -> usize {
        self.most_truths
    }

    /// How many entries of the list come before this image, skipped ones included.
    pub fn list_index(&self, image: usize) -> usize {
        self.entries[image].list_index as usize
    }

    /// Hashes each image's size in bytes and pixels, and its boxes. Paths do not count.
    pub fn fingerprint(&self) -> u64 {
        let mut hash = Xxh3::new();
        for entry in &self.entries {
            let (size, truths) = (entry.header.size(), entry.truths_end as u64);
            let words = [entry.file_bytes.into(), size.width as u64, size.height as u64, truths];
            hash.update(bytemuck::cast_slice(&words));
        }
        hash.update(bytemuck::cast_slice(&self.truths));
        hash.digest()
    }

    pub fn index_bytes(&self) -> usize {
        let folders: usize = self.folders.iter().map(|name| size_of_val(name) + name.len()).sum();
        let scoring = size_of_val(&*self.areas) + self.difficult.bytes() + self.crowds.bytes();
        size_of_val(&*self.entries)
            + folders
            + self.names.len()
            + size_of_val(&*self.truths)
            + scoring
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
    pub labels: ImageLabels,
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
        let ImageLabels { truths, areas, difficult, crowds } = &record.labels;
        dataset.truths.extend(truths);
        dataset.areas.extend(areas);
        dataset.difficult.push(dataset.entries.len(), difficult);
        dataset.crowds.push(dataset.entries.len(), crowds);
        dataset.most_truths = dataset.most_truths.max(truths.len());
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
