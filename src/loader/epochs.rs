//! The order of an epoch: one pass over the training set, shuffled by the seed and the epoch.
//!
//! Images are grouped by the rectangle that they need, from the widest to the tallest, and are
//! shuffled within their groups. So the same rectangles recur in every epoch, and can be planned
//! for. Without `rect=1` there is one group.

use super::{Dataset, SampleSettings};
use crate::geometry::Size;
use crate::rng::{self, Purpose};
use std::collections::BTreeMap;
use std::ops::Range;

/// Cuts each epoch into mini-batches. All are full but the last.
#[derive(Clone, Debug)]
pub struct Epochs {
    groups: Groups,
    images: usize,
    mini_batch: usize,
}

/// The fields of a [`super::BatchRequest`] that follow from a mini-batch's place in its epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EpochBatch {
    pub first_image: usize,
    pub images: usize,
    pub size: Size,
}

impl Epochs {
    pub fn new(dataset: &Dataset, settings: &SampleSettings, mini_batch: usize) -> Self {
        Self { groups: Groups::new(dataset, settings), images: dataset.len(), mini_batch }
    }

    /// The number of mini-batches in an epoch.
    pub fn mini_batches(&self) -> usize {
        self.images.div_ceil(self.mini_batch)
    }

    /// Mini-batch `index` of `epoch`, both from 0. `input` is the cfg's size, or what `random=` drew.
    pub fn mini_batch(&self, epoch: u64, index: usize, input: Size) -> EpochBatch {
        let full = self.images / self.mini_batch;
        let is_shuffled = self.groups.ends.len() > 1 && index < full;
        let key = rng::key(self.groups.settings.seed, Purpose::Order, &[epoch, 0]);
        self.cut(if is_shuffled { shuffled(index, full, key) } else { index }, input)
    }

    /// Every size and number of images that [`Self::mini_batch`] gives for `input`, largest first.
    pub fn shapes(&self, input: Size) -> Vec<(Size, usize)> {
        let mut shapes = Vec::new();
        for batch in (0..self.mini_batches()).map(|index| self.cut(index, input)) {
            if !shapes.contains(&(batch.size, batch.images)) {
                shapes.push((batch.size, batch.images));
            }
        }
        shapes.sort_by_key(|&(size, images)| std::cmp::Reverse(size.area() * images));
        shapes
    }

    fn cut(&self, index: usize, input: Size) -> EpochBatch {
        let first_image = index * self.mini_batch;
        let images = self.mini_batch.min(self.images - first_image);
        let [(widest, _), (tallest, _)] =
            [first_image, first_image + images - 1].map(|position| self.groups.at(position));
        let SampleSettings { size, size_step, .. } = self.groups.settings;
        let scaled = |side: usize, from: usize, to: usize| {
            (side * to).div_ceil(from).next_multiple_of(size_step).min(to)
        };
        let size = Size::new(
            scaled(widest.width, size.width, input.width),
            scaled(tallest.height, size.height, input.height),
        );
        EpochBatch { first_image, images, size }
    }
}

/// Finds the image at each position of an epoch.
pub(super) struct ImageOrder {
    groups: Groups,
    /// The indices of the images, group after group.
    grouped: Vec<u32>,
}

impl ImageOrder {
    pub fn footprint(dataset: &Dataset) -> usize {
        dataset.len() * size_of::<u32>()
    }

    pub fn new(dataset: &Dataset, settings: &SampleSettings) -> Self {
        let mut grouped: Vec<_> = (0..dataset.len() as u32).collect();
        grouped.sort_unstable_by_key(|&image| {
            (tallness(rectangle(dataset.size(image as usize), settings)), image)
        });
        Self { groups: Groups::new(dataset, settings), grouped }
    }

    pub fn image(&self, epoch: u64, position: usize) -> usize {
        let (_, group) = self.groups.at(position);
        let path = [epoch, 1 + group.start as u64];
        let key = rng::key(self.groups.settings.seed, Purpose::Order, &path);
        self.grouped[group.start + shuffled(position - group.start, group.len(), key)] as usize
    }
}

#[derive(Clone, Debug)]
struct Groups {
    settings: SampleSettings,
    /// Each group's rectangle, and the position after its last image.
    ends: Vec<(Size, usize)>,
}

impl Groups {
    fn new(dataset: &Dataset, settings: &SampleSettings) -> Self {
        let mut counts = BTreeMap::new();
        for size in (0..dataset.len()).map(|image| rectangle(dataset.size(image), settings)) {
            counts.entry(tallness(size)).or_insert((size, 0)).1 += 1;
        }
        let ends = counts.into_values().scan(0, |end, (size, count)| {
            *end += count;
            Some((size, *end))
        });
        Self { settings: *settings, ends: ends.collect() }
    }

    /// The rectangle and the positions of the group that holds `position`.
    fn at(&self, position: usize) -> (Size, Range<usize>) {
        let index = self.ends.partition_point(|&(_, end)| end <= position);
        let (size, end) = self.ends[index];
        (size, self.ends[..index].last().map_or(0, |&(_, start)| start)..end)
    }
}

/// The part of the cfg's input size that an image needs.
fn rectangle(image: Size, settings: &SampleSettings) -> Size {
    let input = settings.size;
    let needed = if settings.augment.rect { settings.fitted(image, input) } else { input };
    let side = |needed: usize, most| needed.next_multiple_of(settings.size_step).min(most);
    Size::new(side(needed.width, input.width), side(needed.height, input.height))
}

/// Every rectangle has the input's full width or full height, so this tells them apart.
fn tallness(rectangle: Size) -> isize {
    rectangle.height as isize - rectangle.width as isize
}

/// Where `index` goes in the permutation of `0..count` that `key` names. This is the swap-or-not
/// shuffle of Hoang, Morris and Rogaway, which needs no table, so workers share nothing that changes.
fn shuffled(index: usize, count: usize, key: u64) -> usize {
    const ROUNDS: u64 = 128;
    (0..ROUNDS).map(|round| rng::bits(key, round)).fold(index, |index, round_key| {
        let partner = ((round_key % count as u64) as usize + count - index) % count;
        let swaps = rng::bits(round_key, index.max(partner) as u64) & 1 == 1;
        if swaps { partner } else { index }
    })
}
