//! Copies out what a warp or a zoom reads of its source, for a device to do the resampling.
//!
//! That is a window of the stored image, unturned, and the taps of each column and row. Where an
//! axis shrinks so much that the taps skip pixels, the window leaves those out.

use super::taps::{CHUNK, dispatch_channels};
use super::{Area, ColourShift, Pixels};
use crate::ops::tiles::{ALIGNMENT, Resampling, Tap, Taps, Tile};
use std::ops::Range;

/// Two taps on one axis of the stored image, at most a pixel apart. They may lie outside it.
#[derive(Clone, Copy, Default)]
pub struct TapPair {
    pub at: [isize; 2],
    pub weights: [u16; 2],
}

/// Gives the taps of a column (axis 0) or row (axis 1) of the result. They only rise, or only fall.
pub trait FindTaps: Fn(usize, usize) -> [TapPair; 2] {}
impl<F: Fn(usize, usize) -> [TapPair; 2]> FindTaps for F {}

/// How the result is made from the pixels that its taps read.
pub struct Method {
    pub resampling: Resampling,
    /// How many of the two pairs of taps are in use.
    pub pairs: usize,
    pub fill: [u8; 4],
    pub colour: ColourShift,
}

pub struct Excerpt<'a, F> {
    source: Pixels<'a>,
    method: Method,
    find_taps: F,
    /// Across and down the result.
    axes: [Selection; 2],
}

/// The stored pixels that the window holds on one axis.
struct Selection {
    outputs: Range<usize>,
    /// The stored image's pixels on this axis.
    length: usize,
    /// `None` if the window has two pixels for each pair of taps, which is then fewer.
    run: Option<Range<usize>>,
}

impl Selection {
    /// The first of the two stored pixels that are taken for a pair of taps.
    fn first_of(&self, pair: &TapPair) -> usize {
        pair.at[0].min(pair.at[1]).clamp(0, self.length as isize - 2) as usize
    }
}

impl<'a, F: FindTaps> Excerpt<'a, F> {
    /// `area` of the result must not be empty.
    pub(super) fn new(source: Pixels<'a>, area: &Area, method: Method, find_taps: F) -> Self {
        let select = |axis: usize, outputs: &Range<usize>, length: usize| {
            let ends = [outputs.start, outputs.end - 1].map(|output| find_taps(axis, output));
            let read =
                ends.iter().flat_map(|pairs| &pairs[..method.pairs]).flat_map(|pair| pair.at);
            let (low, high) =
                read.fold((isize::MAX, isize::MIN), |(low, high), at| (low.min(at), high.max(at)));
            let [start, end] = [low, high + 1].map(|at| at.clamp(0, length as isize) as usize);
            let run = (end - start <= 2 * method.pairs * outputs.len()).then_some(start..end);
            Selection { outputs: outputs.clone(), length, run }
        };
        let size = source.size();
        let axes = [select(0, &area.columns, size.width), select(1, &area.rows, size.height)];
        Self { source, method, find_taps, axes }
    }

    /// The bytes that [`Self::write`] fills. `None` if the window is too long for a tap's index.
    pub fn bytes(&self) -> Option<usize> {
        let window = self.side(0) * self.side(1) * self.source.channels();
        (self.side(0).max(self.side(1)) <= Tap::OUTSIDE.into())
            .then(|| self.tap_bytes() + window.next_multiple_of(ALIGNMENT))
    }

    /// Fills `bytes`, which lie at `offset` in the device's input. The tile starts at the origin.
    pub fn write(&self, offset: usize, bytes: &mut [u8]) -> Tile {
        let (taps, window) = bytes.split_at_mut(self.tap_bytes());
        let (columns, rows) =
            bytemuck::cast_slice_mut(taps).split_at_mut(self.axes[0].outputs.len());
        self.write_taps(0, columns);
        self.write_taps(1, rows);

        // The axis of the result that runs along the stored rows.
        let (along, channels) =
            (usize::from(self.source.orientation().transposed), self.source.channels());
        let row_bytes = self.side(along) * channels;
        match &self.axes[along].run {
            Some(run) => self.for_each_row(1 - along, |row, stored| {
                let run = &stored[run.start * channels..run.end * channels];
                window[row * row_bytes..][..row_bytes].copy_from_slice(run);
            }),
            None => dispatch_channels!(channels, pick_pairs(self, along, window)),
        }
        let Method { resampling, fill, colour, .. } = self.method;
        Tile {
            start: [0; 2],
            size: [0, 1].map(|axis| self.axes[axis].outputs.len() as u32),
            window: (offset + self.tap_bytes()) as u64,
            taps: offset as u64,
            strides: [0, 1].map(|axis| if axis == along { channels } else { row_bytes } as u32),
            resampling,
            fill: u32::from_le_bytes(fill),
            colour,
        }
    }

    fn side(&self, axis: usize) -> usize {
        let Selection { outputs, run, .. } = &self.axes[axis];
        run.as_ref().map_or(2 * self.method.pairs * outputs.len(), Range::len)
    }

    fn tap_bytes(&self) -> usize {
        (self.axes[0].outputs.len() + self.axes[1].outputs.len()) * size_of::<Taps>()
    }

    fn write_taps(&self, axis: usize, table: &mut [Taps]) {
        let (selection, pairs) = (&self.axes[axis], self.method.pairs);
        for (entry, (taps, output)) in table.iter_mut().zip(selection.outputs.clone()).enumerate() {
            *taps = Taps::default();
            for (number, pair) in (self.find_taps)(axis, output)[..pairs].iter().enumerate() {
                // Where a stored pixel lies in the window.
                let (stored, placed) = match &selection.run {
                    Some(run) => (run.start, 0),
                    None => (selection.first_of(pair), 2 * (entry * pairs + number)),
                };
                for side in 0..2 {
                    let at =
                        usize::try_from(pair.at[side]).ok().filter(|&at| at < selection.length);
                    let index = at.map_or(Tap::OUTSIDE, |at| (at - stored + placed) as u16);
                    taps[2 * number + side] = Tap { index, weight: pair.weights[side] };
                }
            }
        }
    }

    /// The first stored pixel of each pair of taps, on an axis that has no run.
    fn firsts(&self, axis: usize) -> impl Iterator<Item = usize> {
        let selection = &self.axes[axis];
        let pairs =
            move |output| (self.find_taps)(axis, output).into_iter().take(self.method.pairs);
        selection.outputs.clone().flat_map(pairs).map(|pair| selection.first_of(&pair))
    }

    /// Calls `copy` with the number of each row of the window, and the stored row that it is from.
    #[inline(always)]
    fn for_each_row(&self, axis: usize, mut copy: impl FnMut(usize, &[u8])) {
        let row_bytes = self.source.stored_size().width * self.source.channels();
        let copy = |(row, stored): (usize, usize)| {
            copy(row, &self.source.stored()[stored * row_bytes..][..row_bytes]);
        };
        match &self.axes[axis].run {
            Some(run) => run.clone().enumerate().for_each(copy),
            None => self.firsts(axis).flat_map(|row| [row, row + 1]).enumerate().for_each(copy),
        }
    }
}

#[inline(always)]
fn pick_pairs<const C: usize>(
    excerpt: &Excerpt<'_, impl FindTaps>,
    along: usize,
    window: &mut [u8],
) {
    let (pairs, mut firsts) = (excerpt.side(along) / 2, excerpt.firsts(along));
    let mut offsets = [0; CHUNK];
    for start in (0..pairs).step_by(CHUNK) {
        let offsets = &mut offsets[..CHUNK.min(pairs - start)];
        offsets.iter_mut().zip(&mut firsts).for_each(|(offset, first)| *offset = first * C);
        excerpt.for_each_row(1 - along, |row, stored| {
            let targets = window[(row * pairs + start) * 2 * C..].chunks_exact_mut(2 * C);
            for (target, &offset) in targets.zip(&*offsets) {
                target.copy_from_slice(&stored[offset..offset + 2 * C]);
            }
        });
    }
}
