//! Cropping, padding, resizing and recolouring in one pass. The resize is OpenCV's 8-bit
//! `INTER_LINEAR`: centres at half pixels, 11-bit weights, no antialiasing.

use super::excerpt::{Excerpt, FindTaps, Method, TapPair};
use super::taps::{CHUNK, Chunk, Corners, OUTSIDE, channel, dispatch_channels, store};
use super::{Area, Canvas, ColourShift, Orientation, Pixels};
use crate::geometry::Size;
use crate::ops::tiles::{LINEAR_ONE, Resampling, linear};
use std::ops::Range;

/// A rectangle of the source image, which may extend beyond the image's edges.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Crop {
    pub left: isize,
    pub top: isize,
    pub size: Size,
}

/// A transform that stretches `crop` to `size` and shifts its colours.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Warp {
    pub crop: Crop,
    pub size: Size,
    pub colour: ColourShift,
}

pub fn resize_pixels(source: Pixels<'_>, size: Size, target: &mut [u8]) {
    let crop = Crop { left: 0, top: 0, size: source.size() };
    let warp = Warp { crop, size, colour: ColourShift::NONE };
    let mut canvas = Canvas::new(target, size, source.channels());
    warp.render(source, [0; 4], &Area::whole(size), &mut canvas);
}

impl Warp {
    /// Computes only `area` of the result, into a canvas of that size. Whatever lies outside the
    /// source has the colour `fill`.
    pub fn render(&self, source: Pixels<'_>, fill: [u8; 4], area: &Area, target: &mut Canvas<'_>) {
        assert_eq!((area.size(), source.channels()), (target.size(), target.channels()));
        dispatch_channels!(source.channels(), render(self, source, fill, area, target));
    }

    /// What a device needs to give the same bytes as [`Self::render`].
    pub fn excerpt<'a>(
        &self,
        source: Pixels<'a>,
        fill: [u8; 4],
        area: &Area,
    ) -> Excerpt<'a, impl FindTaps + use<>> {
        let (size, orientation) = (source.size(), source.orientation());
        let axes = [
            (self.x_axis(), size.width, orientation.left_to_right),
            (self.y_axis(), size.height, orientation.top_to_bottom),
        ];
        let method = Method { resampling: Resampling::LINEAR, pairs: 1, fill, colour: self.colour };
        Excerpt::new(source, area, method, move |axis: usize, output| {
            let (axis, length, mirrored) = &axes[axis];
            let (taps, weight) = axis.taps(output);
            let at = taps.map(|at| if *mirrored { *length as isize - 1 - at } else { at });
            let weights = [(LINEAR_ONE - weight) as u16, weight as u16];
            [TapPair { at, weights }, TapPair::default()]
        })
    }

    /// How many leading rows of the stored image are needed to render `area`.
    pub fn stored_rows(&self, stored: Size, orientation: Orientation, area: &Area) -> usize {
        let (axis, outputs, mirrored) = if orientation.transposed {
            (self.x_axis(), &area.columns, orientation.left_to_right)
        } else {
            (self.y_axis(), &area.rows, orientation.top_to_bottom)
        };
        let (read, rows) = (axis.source_range(outputs), stored.height as isize);
        (if mirrored { rows - read.start } else { read.end }).clamp(0, rows) as usize
    }

    fn x_axis(&self) -> Axis {
        Axis::new(self.crop.left, self.crop.size.width, self.size.width)
    }

    fn y_axis(&self) -> Axis {
        Axis::new(self.crop.top, self.crop.size.height, self.size.height)
    }
}

struct Axis {
    start: isize,
    last: isize,
    scale: f64,
}

impl Axis {
    fn new(start: isize, length: usize, outputs: usize) -> Self {
        Self { start, last: length as isize - 1, scale: 1.0 / (outputs as f64 / length as f64) }
    }

    /// The two source pixels around an output pixel, and the weight of the second.
    fn taps(&self, output: usize) -> ([isize; 2], i32) {
        let at = ((output as f64 + 0.5) * self.scale - 0.5) as f32;
        let first = at.floor();
        let weight = ((at - first) * LINEAR_ONE as f32).round_ties_even() as i32;
        let taps = [0, 1].map(|step| self.start + (first as isize + step).clamp(0, self.last));
        (taps, weight)
    }

    fn source_range(&self, outputs: &Range<usize>) -> Range<isize> {
        self.taps(outputs.start).0[0]..self.taps(outputs.end.saturating_sub(1)).0[1] + 1
    }
}

fn offsets(taps: [isize; 2], length: usize, offset: impl Fn(usize) -> usize) -> [usize; 2] {
    taps.map(|at| usize::try_from(at).ok().filter(|&at| at < length).map_or(OUTSIDE, &offset))
}

#[inline(always)]
fn render<const C: usize>(
    warp: &Warp,
    source: Pixels<'_>,
    fill: [u8; 4],
    area: &Area,
    target: &mut Canvas<'_>,
) {
    let (across, down, bounds) = (warp.x_axis(), warp.y_axis(), source.size());
    let (mut columns, mut weights) = ([[0; 2]; CHUNK], [0; CHUNK]);
    let (mut corners, mut blended) = (Corners::new(), [0; CHUNK]);
    for first in (0..area.columns.len()).step_by(CHUNK) {
        let count = CHUNK.min(area.columns.len() - first);
        for x in 0..count {
            let (taps, weight) = across.taps(area.columns.start + first + x);
            columns[x] = offsets(taps, bounds.width, |x| source.column_offset(x));
            weights[x] = weight;
        }
        for y in 0..area.rows.len() {
            let (taps, weight) = down.taps(area.rows.start + y);
            let rows = offsets(taps, bounds.height, |y| source.row_offset(y));
            corners.fetch::<C>(source.stored(), u32::from_le_bytes(fill), rows, &columns[..count]);
            // Pad to whole vectors, so that no scalar loop runs for the remainder.
            let padded = &mut blended[..count.next_multiple_of(16)];
            blend::<C>(&corners, &weights, weight, padded);
            warp.colour.apply::<C>(padded);
            store::<C>(&blended, &mut target.row(y)[first * C..][..count * C]);
        }
    }
}

#[inline(always)]
fn blend<const C: usize>(corners: &Corners, across: &[i32; CHUNK], down: i32, blended: &mut [u32]) {
    let [top_left, top_right, bottom_left, bottom_right] = &corners.0;
    for x in 0..blended.len().min(CHUNK) {
        // The masks change nothing, but let the compiler use 16-bit multiplications.
        let (across, down) = (across[x] & 0xfff, down & 0xfff);
        let mut pixel = 0;
        for index in 0..C {
            let of = |corner: &Chunk| channel(corner[x], index);
            let values = [of(top_left), of(top_right), of(bottom_left), of(bottom_right)];
            pixel |= (linear(values, across, down) as u32) << (8 * index);
        }
        blended[x] = pixel;
    }
}
