//! Resizing an image and then zooming it, with new colours, in one pass.
//!
//! Both steps are bilinear. Their filters are multiplied into one, so there is no image in between,
//! and a large photo is smoothed as much as by two passes. Each row of the result is blended from
//! whole stored rows first, which vectorises, and then sampled across.

use super::excerpt::{Excerpt, FindTaps, Method, TapPair};
use super::taps::{CHUNK, dispatch_channels, store};
use super::{Area, Canvas, ColourShift, Orientation, Pixels, Span};
use crate::geometry::Size;
use crate::ops::tiles::{PASS_ONE, Resampling};
use std::ops::Range;

/// Two neighbouring pixels are loaded as one `u64`, which may reach past the end of a row.
const PAIR_BYTES: usize = size_of::<u64>();

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Zoom {
    /// The size to which the image is resized first.
    pub resized: Size,
    /// Where the whole image lies in the result, across and down. It may reach beyond it.
    pub spans: [Span; 2],
    pub colour: ColourShift,
}

impl Zoom {
    /// The length of the `line` that [`Self::render`] needs for rows of `row_bytes`.
    pub const fn line_bytes(row_bytes: usize) -> usize {
        row_bytes + PAIR_BYTES
    }

    /// Computes only `area` of the result, which must not be empty, into a canvas of that size.
    pub fn render(&self, source: Pixels<'_>, area: &Area, line: &mut [u8], target: &mut Canvas) {
        assert_eq!((area.size(), source.channels()), (target.size(), target.channels()));
        let walk = self.walk(source.stored_size(), source.orientation(), area);
        let data = source.stored();
        dispatch_channels!(source.channels(), render(&walk, data, self.colour, line, target));
    }

    /// What a device needs to give the same bytes as [`Self::render`].
    pub fn excerpt<'a>(
        &self,
        source: Pixels<'a>,
        area: &Area,
    ) -> Excerpt<'a, impl FindTaps + use<>> {
        let Walk { across, down, transposed, shrinks } =
            self.walk(source.stored_size(), source.orientation(), area);
        let (axes, resampling) = if transposed {
            ([down, across], Resampling::ACROSS_THEN_DOWN)
        } else {
            ([across, down], Resampling::DOWN_THEN_ACROSS)
        };
        let pairs = 1 + usize::from(shrinks);
        let method = Method { resampling, pairs, fill: [0; 4], colour: self.colour };
        Excerpt::new(source, area, method, move |axis: usize, output| {
            let axis = &axes[axis];
            let pairs = if shrinks { axis.pairs(output) } else { [axis.pairs::<1>(output)[0]; 2] };
            pairs.map(|Pair { first, weights }| {
                let at = [first, (first + 1).min(axis.length - 1)];
                TapPair { at: at.map(|at| at as isize), weights }
            })
        })
    }

    /// How many leading rows of the stored image are needed to render `area`.
    pub fn stored_rows(&self, stored: Size, orientation: Orientation, area: &Area) -> usize {
        let Walk { down, shrinks, .. } = self.walk(stored, orientation, area);
        let rows = down.outputs.clone();
        if shrinks { down.source_range::<2>(rows).end } else { down.source_range::<1>(rows).end }
    }

    fn walk(&self, stored: Size, orientation: Orientation, area: &Area) -> Walk {
        let (size, resized) = (orientation.size(stored), self.resized);
        let axis = |span, outputs: &Range<usize>, resized, length, mirrored| Axis {
            span,
            outputs: outputs.clone(),
            resized,
            length,
            mirrored,
        };
        let Orientation { transposed, left_to_right, top_to_bottom } = orientation;
        let x = axis(self.spans[0], &area.columns, resized.width, size.width, left_to_right);
        let y = axis(self.spans[1], &area.rows, resized.height, size.height, top_to_bottom);
        let (across, down) = if transposed { (y, x) } else { (x, y) };
        let shrinks = resized.width < size.width || resized.height < size.height;
        Walk { across, down, transposed, shrinks }
    }
}

/// A zoom in terms of the stored image: `across` runs along its rows.
struct Walk {
    across: Axis,
    down: Axis,
    transposed: bool,
    /// If false, the first step loses nothing, and is left out.
    shrinks: bool,
}

struct Axis {
    span: Span,
    outputs: Range<usize>,
    resized: usize,
    /// The stored image's pixels on this axis.
    length: usize,
    mirrored: bool,
}

/// The weights of the pixels `first` and `first + 1`. Past the image's end the weight is 0.
#[derive(Clone, Copy)]
struct Pair {
    first: usize,
    weights: [u16; 2],
}

impl Pair {
    /// Shares `weight` between the neighbours of a point, given as a fraction of `length` pixels.
    fn around(fraction: f64, length: usize, weight: u16) -> Self {
        let at = (fraction * length as f64 - 0.5).clamp(0.0, (length - 1) as f64);
        let first = at as usize;
        let second = ((at - first as f64) * f64::from(weight) + 0.5) as u16;
        Self { first, weights: [weight - second, second] }
    }
}

impl Axis {
    /// The stored pixels that make up `output`: one pair, or one for each of two resized pixels.
    #[inline(always)]
    fn pairs<const P: usize>(&self, output: usize) -> [Pair; P] {
        let Span { start, length } = self.span;
        let fraction = (output as f64 + 0.5 - f64::from(start)) / f64::from(length);
        let fraction = if self.mirrored { 1.0 - fraction } else { fraction };
        if P == 1 {
            return [Pair::around(fraction, self.length, PASS_ONE); P];
        }
        let Pair { first, weights } = Pair::around(fraction, self.resized, PASS_ONE);
        std::array::from_fn(|step| {
            let centre = (first + step).min(self.resized - 1) as f64 + 0.5;
            Pair::around(centre / self.resized as f64, self.length, weights[step])
        })
    }

    fn source_range<const P: usize>(&self, outputs: Range<usize>) -> Range<usize> {
        let [a, b] = [outputs.start, outputs.end - 1].map(|output| self.pairs::<P>(output));
        a[0].first.min(b[0].first)..(a[P - 1].first.max(b[P - 1].first) + 2).min(self.length)
    }
}

#[inline(always)]
fn render<const C: usize>(
    walk: &Walk,
    data: &[u8],
    colour: ColourShift,
    line: &mut [u8],
    target: &mut Canvas<'_>,
) {
    if walk.shrinks {
        render_pairs::<C, 2>(walk, data, colour, line, target);
    } else {
        render_pairs::<C, 1>(walk, data, colour, line, target);
    }
}

#[inline(always)]
fn render_pairs<const C: usize, const P: usize>(
    Walk { across, down, transposed, .. }: &Walk,
    data: &[u8],
    colour: ColourShift,
    line: &mut [u8],
    target: &mut Canvas<'_>,
) {
    let (mut columns, mut pixels) = (Columns::<P>::new(), [0; CHUNK]);
    for first in across.outputs.clone().step_by(CHUNK) {
        let outputs = first..across.outputs.end.min(first + CHUNK);
        let (read, count) = (across.source_range::<P>(outputs.clone()), outputs.len());
        for (x, output) in outputs.enumerate() {
            columns.set::<C>(x, across.pairs(output), read.start);
        }
        for y in down.outputs.clone() {
            let row =
                |row: usize| &data[(row.min(down.length - 1) * across.length + read.start) * C..];
            let rows = down.pairs::<P>(y).map(|Pair { first, weights }| {
                [(row(first), weights[0]), (row(first + 1), weights[1])]
            });
            blend_rows(rows, &mut line[..read.len() * C]);
            // Pad to whole vectors, so that no scalar loop runs for the remainder.
            let padded = &mut pixels[..count.next_multiple_of(16)];
            columns.sample::<C>(line, count, padded);
            colour.apply::<C>(padded);
            let (first, y) = (first - across.outputs.start, y - down.outputs.start);
            if *transposed {
                for (output, pixel) in (first..first + count).zip(&pixels) {
                    target.row(output)[y * C..][..C].copy_from_slice(&pixel.to_le_bytes()[..C]);
                }
            } else {
                store::<C>(&pixels, &mut target.row(y)[first * C..][..count * C]);
            }
        }
    }
}

#[inline(always)]
fn blend_rows<const P: usize>(rows: [[(&[u8], u16); 2]; P], line: &mut [u8]) {
    let [(a, weight_a), (b, weight_b)] = rows[0];
    let [(c, weight_c), (d, weight_d)] = rows[P - 1];
    for ((((value, &a), &b), &c), &d) in line.iter_mut().zip(a).zip(b).zip(c).zip(d) {
        let mut sum = PASS_ONE / 2 + u16::from(a) * weight_a + u16::from(b) * weight_b;
        if P == 2 {
            sum += u16::from(c) * weight_c + u16::from(d) * weight_d;
        }
        *value = (sum / PASS_ONE) as u8;
    }
}

/// The pairs of a chunk of output pixels, as arrays.
struct Columns<const P: usize> {
    offsets: [[u32; CHUNK]; P],
    weights: [[[u32; CHUNK]; 2]; P],
    loaded: [[u64; CHUNK]; P],
}

impl<const P: usize> Columns<P> {
    fn new() -> Self {
        Self { offsets: [[0; CHUNK]; P], weights: [[[0; CHUNK]; 2]; P], loaded: [[0; CHUNK]; P] }
    }

    /// `origin` is the stored column with which the line starts.
    #[inline(always)]
    fn set<const C: usize>(&mut self, x: usize, pairs: [Pair; P], origin: usize) {
        for (index, Pair { first, weights }) in pairs.into_iter().enumerate() {
            self.offsets[index][x] = ((first - origin) * C) as u32;
            self.weights[index][0][x] = weights[0].into();
            self.weights[index][1][x] = weights[1].into();
        }
    }

    /// Blends packed pixels from `line`. Those after the first `count` are arbitrary.
    #[inline(always)]
    fn sample<const C: usize>(&mut self, line: &[u8], count: usize, pixels: &mut [u32]) {
        // Every other byte of a pixel: two channels are weighted by one multiplication.
        const EVEN: u32 = 0x00ff_00ff;
        const HALF: u32 = 0x0080_0080;
        let last = line.len() - PAIR_BYTES;
        for (loaded, offsets) in self.loaded.iter_mut().zip(&self.offsets) {
            for (pair, &offset) in loaded.iter_mut().zip(&offsets[..count]) {
                let bytes = line[(offset as usize).min(last)..].first_chunk();
                *pair = bytes.copied().map_or(0, u64::from_le_bytes);
            }
        }
        for x in 0..pixels.len().min(CHUNK) {
            let (mut even, mut odd) = (HALF, HALF);
            for (loaded, [left, right]) in self.loaded.iter().zip(&self.weights) {
                let (first, second) = (loaded[x] as u32, (loaded[x] >> (8 * C)) as u32);
                even += (first & EVEN) * left[x] + (second & EVEN) * right[x];
                odd += (first >> 8 & EVEN) * left[x] + (second >> 8 & EVEN) * right[x];
            }
            pixels[x] = even >> 8 & EVEN | odd & !EVEN;
        }
    }
}
