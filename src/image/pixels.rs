//! Borrowed views of interleaved 8-bit pixels.

use super::Orientation;
use crate::geometry::Size;
use std::borrow::Cow;
use std::ops::Range;

/// Grey, grey and alpha, RGB or RGBA pixels, seen in some orientation.
#[derive(Clone, Copy, Debug)]
pub struct Pixels<'a> {
    data: &'a [u8],
    stored: Size,
    channels: usize,
    orientation: Orientation,
}

impl<'a> Pixels<'a> {
    /// The image at the start of `data`, row after row.
    pub fn new(data: &'a [u8], size: Size, channels: usize) -> Self {
        assert!((1..=4).contains(&channels), "an image has 1 to 4 channels, not {channels}");
        let data = &data[..size.area() * channels];
        Self { data, stored: size, channels, orientation: Orientation::UPRIGHT }
    }

    #[must_use]
    pub fn oriented(self, orientation: Orientation) -> Self {
        Self { orientation: self.orientation.then(orientation), ..self }
    }

    pub fn size(&self) -> Size {
        self.orientation.size(self.stored)
    }

    pub fn channels(&self) -> usize {
        self.channels
    }

    /// The bytes as they lie in memory, whatever the orientation.
    pub fn stored(&self) -> &'a [u8] {
        self.data
    }

    /// The bytes in row order with the orientation applied, which copies them unless it is upright.
    pub(super) fn upright_bytes(&self) -> Cow<'a, [u8]> {
        if self.is_upright() {
            return self.data.into();
        }
        let (size, mut data) = (self.size(), Vec::with_capacity(self.data.len()));
        for y in 0..size.height {
            (0..size.width).for_each(|x| data.extend_from_slice(self.at(x, y)));
        }
        data.into()
    }

    pub fn at(&self, x: usize, y: usize) -> &'a [u8] {
        &self.data[self.column_offset(x) + self.row_offset(y)..][..self.channels]
    }

    /// The mean of each channel, rounded.
    pub fn mean(&self) -> [u8; 4] {
        // Divisible by every number of channels and by the width of a vector.
        const LANES: usize = 96;
        let mut totals = [0_u64; 4];
        for block in self.data.chunks(LANES * 256) {
            let (rows, rest) = block.as_chunks::<LANES>();
            let mut sums = [0_u16; LANES];
            for row in rows.iter().map(<[u8; LANES]>::as_slice).chain([rest]) {
                sums.iter_mut().zip(row).for_each(|(sum, &value)| *sum += u16::from(value));
            }
            for pixel in sums.chunks(self.channels) {
                totals.iter_mut().zip(pixel).for_each(|(total, &sum)| *total += u64::from(sum));
            }
        }
        let count = self.stored.area().max(1) as u64;
        totals.map(|total| ((total + count / 2) / count) as u8)
    }

    pub(super) fn stored_size(&self) -> Size {
        self.stored
    }

    pub(super) fn orientation(&self) -> Orientation {
        self.orientation
    }

    pub(super) fn is_upright(&self) -> bool {
        self.orientation == Orientation::UPRIGHT
    }

    /// A pixel's byte offset is `column_offset(x) + row_offset(y)`.
    pub(super) fn column_offset(&self, x: usize) -> usize {
        let x = if self.orientation.left_to_right { self.size().width - 1 - x } else { x };
        x * self.channels * if self.orientation.transposed { self.stored.width } else { 1 }
    }

    pub(super) fn row_offset(&self, y: usize) -> usize {
        let y = if self.orientation.top_to_bottom { self.size().height - 1 - y } else { y };
        y * self.channels * if self.orientation.transposed { 1 } else { self.stored.width }
    }
}

/// A rectangle of whole pixels.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Area {
    pub columns: Range<usize>,
    pub rows: Range<usize>,
}

impl Area {
    pub fn at(left: usize, top: usize, size: Size) -> Self {
        Self { columns: left..left + size.width, rows: top..top + size.height }
    }

    pub fn whole(size: Size) -> Self {
        Self::at(0, 0, size)
    }

    pub fn size(&self) -> Size {
        Size::new(self.columns.len(), self.rows.len())
    }

    /// The part that lies in `bounds`. Even an empty result has its coordinates within `bounds`.
    #[must_use]
    pub fn intersect(&self, bounds: &Self) -> Self {
        let clip = |span: &Range<usize>, Range { start, end }: &Range<usize>| {
            span.start.clamp(*start, *end)..span.end.clamp(*start, *end)
        };
        Self { columns: clip(&self.columns, &bounds.columns), rows: clip(&self.rows, &bounds.rows) }
    }

    /// This area in the coordinates of `outer`, which must contain it.
    #[must_use]
    pub fn relative_to(&self, outer: &Self) -> Self {
        let left = self.columns.start - outer.columns.start;
        Self::at(left, self.rows.start - outer.rows.start, self.size())
    }
}

/// Pixels to write to, which may be part of a wider image.
#[derive(Debug)]
pub struct Canvas<'a> {
    data: &'a mut [u8],
    size: Size,
    channels: usize,
    stride: usize,
}

impl<'a> Canvas<'a> {
    pub fn new(data: &'a mut [u8], size: Size, channels: usize) -> Self {
        let data = &mut data[..size.area() * channels];
        Self { data, size, channels, stride: size.width * channels }
    }

    pub fn size(&self) -> Size {
        self.size
    }

    pub fn channels(&self) -> usize {
        self.channels
    }

    pub fn part(&mut self, area: &Area) -> Canvas<'_> {
        assert!(area.columns.end <= self.size.width && area.rows.end <= self.size.height);
        let start = area.rows.start * self.stride + area.columns.start * self.channels;
        let data = self.data.get_mut(start..).unwrap_or_default();
        Canvas { data, size: area.size(), channels: self.channels, stride: self.stride }
    }

    pub fn row(&mut self, y: usize) -> &mut [u8] {
        // A canvas of no width may end before its last row begins.
        let rest = self.data.get_mut(y * self.stride..).unwrap_or_default();
        &mut rest[..self.size.width * self.channels]
    }

    pub fn fill(&mut self, grey: u8, alpha: u8) {
        let channels = self.channels;
        for y in 0..self.size.height {
            let row = self.row(y);
            row.fill(grey);
            if channels.is_multiple_of(2) {
                row.chunks_exact_mut(channels).for_each(|pixel| pixel[channels - 1] = alpha);
            }
        }
    }

    /// Fills the canvas with `area` of the upright `source`.
    pub fn copy_from(&mut self, source: Pixels<'_>, area: &Area) {
        for (y, from) in area.rows.clone().enumerate() {
            let (row, start) =
                (self.row(y), source.row_offset(from) + area.columns.start * source.channels);
            row.copy_from_slice(&source.data[start..][..row.len()]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mean_of_a_bright_image_does_not_overflow() {
        let size = Size::new(301, 207);
        let data: Vec<u8> =
            (0..size.area()).flat_map(|at| [255, (at % 2 * 100) as u8, 7]).collect();
        assert_eq!(Pixels::new(&data, size, 3).mean(), [255, 50, 7, 0]);
    }
}
