//! The index arithmetic of a convolution, and im2col. A sweep is one pass of the filter window over
//! the images. A position is one place of the window, and a tap is one cell of the filter.

use crate::gemm::Left;
use crate::packing::{copy, copy_rows};
use crate::simd::{Vector, vectorized};
use crate::tensor::{Ptr, Tensor, trim};
use darknet_ops::{Axis, Window};
use std::ops::Range;

/// One direction of a sweep. At position `s`, tap `t` reads cell `s * step + t * spacing + origin`.
#[derive(Clone, Copy, Debug)]
pub struct SweepAxis {
    pub positions: usize,
    pub taps: usize,
    pub step: usize,
    pub spacing: usize,
    origin: isize,
    /// The source's size along this axis.
    extent: usize,
    /// Position `s` writes cell `first_target + s * target_step`.
    first_target: usize,
    pub target_step: usize,
    /// Tap `t` has the filter's weight `first_weight + t * weight_step`.
    first_weight: usize,
    weight_step: isize,
}

impl SweepAxis {
    fn forward(axis: Axis, extent: usize, positions: usize) -> Self {
        Self {
            positions,
            taps: axis.size,
            step: axis.stride,
            spacing: axis.dilation,
            origin: -(axis.padding as isize),
            extent,
            first_target: 0,
            target_step: 1,
            first_weight: 0,
            weight_step: 1,
        }
    }

    /// The sweep of the data gradient for the input cells `phase`, `phase + stride`, and so on.
    /// These cells all use the same taps, so they form a convolution of stride 1.
    fn backward(axis: Axis, extent: usize, targets: usize, phase: usize) -> Self {
        let offset = |tap: usize| (phase + axis.padding) as isize - (tap * axis.dilation) as isize;
        let taps = (0..axis.size).rev().filter(|&tap| offset(tap) % axis.stride as isize == 0);
        let first_weight = taps.clone().next().unwrap_or(0);
        let period = taps.clone().nth(1).map_or(axis.stride, |second| first_weight - second);
        Self {
            positions: targets.saturating_sub(phase).div_ceil(axis.stride),
            taps: taps.count(),
            step: 1,
            spacing: period * axis.dilation / axis.stride,
            origin: offset(first_weight) / axis.stride as isize,
            extent,
            first_target: phase,
            target_step: axis.stride,
            first_weight,
            weight_step: -(period as isize),
        }
    }

    /// The source cell that a tap reads. Valid only if `is_inside`.
    #[inline(always)]
    pub fn source(&self, position: usize, tap: usize) -> usize {
        (position * self.step + tap * self.spacing).wrapping_add_signed(self.origin)
    }

    #[inline(always)]
    pub fn is_inside(&self, position: usize, tap: usize) -> bool {
        self.source(position, tap) < self.extent
    }

    /// The positions in `range` at which all of `taps` read inside the source.
    #[inline(always)]
    pub fn positions_inside(&self, range: Range<usize>, taps: Range<usize>) -> Range<usize> {
        trim(range, |position| {
            self.is_inside(position, taps.start) && self.is_inside(position, taps.end - 1)
        })
    }

    /// The taps that read inside the source at a position.
    #[inline(always)]
    pub fn taps_inside(&self, position: usize) -> Range<usize> {
        trim(0..self.taps, |tap| self.is_inside(position, tap))
    }

    /// The number of source cells, padding included, that this many consecutive positions span.
    pub const fn reach(&self, positions: usize) -> usize {
        positions.saturating_sub(1) * self.step + self.taps.saturating_sub(1) * self.spacing + 1
    }

    #[inline(always)]
    pub fn target(&self, position: usize) -> usize {
        self.first_target + position * self.target_step
    }

    fn weight(&self, tap: usize) -> usize {
        self.first_weight.wrapping_add_signed(tap as isize * self.weight_step)
    }

    fn is_identity(&self) -> bool {
        self.taps == 1 && self.step == 1 && self.origin == 0 && self.positions == self.extent
    }
}

/// One pass of the window over all images. Positions are numbered by image, row and column.
#[derive(Clone, Copy, Debug)]
pub struct Sweep {
    pub images: usize,
    pub y: SweepAxis,
    pub x: SweepAxis,
    filter_width: usize,
}

/// Consecutive positions within one row.
pub struct RowSegment {
    pub image: usize,
    pub y: usize,
    pub xs: Range<usize>,
    /// The number of positions in the earlier segments.
    pub offset: usize,
}

impl Sweep {
    pub fn forward(window: Window, source: &Tensor, target: &Tensor) -> Self {
        Self {
            images: source.images,
            y: SweepAxis::forward(window.y, source.height, target.height),
            x: SweepAxis::forward(window.x, source.width, target.width),
            filter_width: window.x.size,
        }
    }

    pub fn backward(window: Window, source: &Tensor, target: &Tensor, phase: usize) -> Self {
        Self {
            images: source.images,
            y: SweepAxis::backward(window.y, source.height, target.height, phase / window.x.stride),
            x: SweepAxis::backward(window.x, source.width, target.width, phase % window.x.stride),
            filter_width: window.x.size,
        }
    }

    pub const fn positions(&self) -> usize {
        self.images * self.y.positions * self.x.positions
    }

    pub const fn taps(&self) -> usize {
        self.y.taps * self.x.taps
    }

    /// The index in the filter, `row * width + column`, of one of this sweep's taps.
    pub fn weight(&self, tap: usize) -> usize {
        self.y.weight(tap / self.x.taps) * self.filter_width + self.x.weight(tap % self.x.taps)
    }

    /// For prefetching: roughly the pixels of `tensor` that the next block of positions will use.
    pub fn pixels_after(&self, positions: Range<usize>, tensor: Tensor) -> (Tensor, Range<usize>) {
        let first = positions.end + if self.reads_in_place() { 0 } else { self.x.positions };
        let pixel = |position: usize| position * tensor.pixels() / self.positions();
        (tensor, pixel(first)..pixel(first + positions.len()))
    }

    /// Whether position n reads source pixel n and nothing else.
    pub fn reads_in_place(&self) -> bool {
        self.y.is_identity() && self.x.is_identity()
    }

    /// Whether to use `first_patches`: each row of a patch is contiguous, as in a network's first
    /// layer, and the image is so wide that few patches reach into the padding.
    pub fn reads_in_runs(&self, source: &Tensor) -> bool {
        const MIN_POSITIONS: usize = 64;
        self.taps() > 0
            && self.x.spacing * source.stride == source.channels
            && self.x.positions >= MIN_POSITIONS
            && self.x.taps <= source.width
    }

    /// How many of the first `positions` lie in one row, and all touch the padding or all do not.
    /// If they do not, also their patches, where they lie in the source.
    pub fn first_patches(&self, source: &Tensor, positions: Range<usize>) -> (usize, Option<Left>) {
        let Self { y, x, .. } = self;
        let segment = self.segments(positions).next().expect("there is a position");
        let inside = x.positions_inside(segment.xs.clone(), 0..x.taps);
        if y.taps_inside(segment.y).len() < y.taps || inside.is_empty() {
            return (segment.xs.len(), None);
        }
        if inside.start > segment.xs.start {
            return (inside.start - segment.xs.start, None);
        }
        let start = source.at(segment.image, y.source(segment.y, 0), x.source(inside.start, 0));
        let (run, run_step) = (x.taps * source.channels, y.spacing * source.width * source.stride);
        let patches = Left::rows(start, x.step * source.stride).in_runs(run, run_step);
        (inside.len(), Some(patches))
    }

    /// Whether position n writes target pixel n.
    pub const fn writes_in_place(&self) -> bool {
        self.y.target_step == 1 && self.x.target_step == 1
    }

    #[inline(always)]
    pub fn segments(&self, positions: Range<usize>) -> impl Iterator<Item = RowSegment> + use<> {
        let (height, width, mut next) = (self.y.positions, self.x.positions, positions.start);
        std::iter::from_fn(move || {
            (next < positions.end).then(|| {
                let (row, x, offset) = (next / width, next % width, next - positions.start);
                let count = (width - x).min(positions.end - next);
                next += count;
                RowSegment { image: row / height, y: row % height, xs: x..x + count, offset }
            })
        })
    }

    /// im2col: writes a row for each position, with the range `columns` of its patch. A patch is
    /// laid out as `[tap][channel]`, with zeros for the padding.
    ///
    /// # Safety
    /// The rows must not be used by another thread, and must be a vector longer than `columns`.
    pub unsafe fn gather<V: Vector>(
        self,
        source: Tensor,
        positions: Range<usize>,
        columns: Range<usize>,
        rows: Ptr,
        row_step: usize,
    ) {
        let (channels, x) = (source.channels, self.x);
        // Where the taps of a row lie side by side in memory, they are copied as one.
        let adjacent_taps = if x.spacing * source.stride == channels { x.taps } else { 1 };
        vectorized!(V, {
            for segment in self.segments(positions) {
                let mut column = columns.start;
                while column < columns.end {
                    let (tap, skipped) = (column / channels, column % channels);
                    let (tap_y, tap_x) = (tap / x.taps, tap % x.taps);
                    let maximum = (adjacent_taps - tap_x % adjacent_taps) * channels - skipped;
                    let length = maximum.min(columns.end - column);
                    let taps = tap_x..tap_x + (skipped + length).div_ceil(channels);
                    let first = rows + (segment.offset * row_step + column - columns.start);
                    let to = |position: usize| first + (position - segment.xs.start) * row_step;
                    let row_inside = self.y.is_inside(segment.y, tap_y);
                    let y = if row_inside { self.y.source(segment.y, tap_y) } else { 0 };
                    let from = |position, tap| source.at(segment.image, y, x.source(position, tap));
                    let interior = match row_inside {
                        true => x.positions_inside(segment.xs.clone(), taps.clone()),
                        false => segment.xs.end..segment.xs.end,
                    };
                    // SAFETY: only taps inside the source are read. Writes overrun by less than
                    // a vector, into columns that come later or past the row's last column.
                    unsafe {
                        if !interior.is_empty() {
                            copy_rows::<V>(
                                from(interior.start, tap_x) + skipped,
                                x.step * source.stride,
                                [interior.len(), length],
                                to(interior.start),
                                row_step,
                            );
                        }
                        for position in
                            (segment.xs.start..interior.start).chain(interior.end..segment.xs.end)
                        {
                            let (mut done, mut skipped) = (0, skipped);
                            for tap in taps.clone() {
                                let count = (channels - skipped).min(length - done);
                                if row_inside && x.is_inside(position, tap) {
                                    copy::<V>(
                                        from(position, tap) + skipped,
                                        to(position) + done,
                                        count,
                                    );
                                } else {
                                    (to(position) + done).slice_mut(count).fill(0.0);
                                }
                                (done, skipped) = (done + count, 0);
                            }
                        }
                    }
                    column += length;
                }
            }
        });
    }
}
