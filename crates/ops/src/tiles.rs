//! The input of [`Op::LoadTiles`](crate::Op::LoadTiles): images that are yet to be resized,
//! recoloured and put together.
//!
//! It starts with a [`Collage`] for each image. What those point to follows in any order. The host
//! finds the taps of every column and row, so that resampling is arithmetic on integers alone.

use crate::ColourShift;
use bytemuck::{Pod, Zeroable, pod_read_unaligned};

/// Every offset is a multiple of this.
pub const ALIGNMENT: usize = 16;

/// One image. A pixel is packed into a word, with its first channel in the low byte.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
pub struct Collage {
    /// A later tile hides an earlier one. Those that are not in use have no area.
    pub tiles: [Tile; 4],
    /// The pixel wherever there is no tile.
    pub background: u32,
    pub unused: [u32; 3],
}

/// A rectangle of an image, which is resampled from a window of pixels and then recoloured.
/// Pairs are across and down the image.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
pub struct Tile {
    pub start: [u32; 2],
    pub size: [u32; 2],
    /// The offset of the window's interleaved 8-bit pixels.
    pub window: u64,
    /// The offset of the [`Taps`] of each of the tile's columns, and then of each of its rows.
    pub taps: u64,
    /// The bytes by which a tap's index steps through the window.
    pub strides: [u32; 2],
    pub resampling: Resampling,
    /// The pixel of a tap that is [`Tap::OUTSIDE`].
    pub fill: u32,
    pub colour: ColourShift,
}

#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Resampling(u32);

impl Resampling {
    /// The window has the tile's size, and there are no taps.
    pub const COPY: Self = Self(0);
    /// OpenCV's 8-bit `INTER_LINEAR`, from two taps whose weights add up to [`LINEAR_ONE`].
    pub const LINEAR: Self = Self(1);
    /// Two passes that each round to bytes, from four taps whose weights add up to [`PASS_ONE`].
    pub const DOWN_THEN_ACROSS: Self = Self(2);
    pub const ACROSS_THEN_DOWN: Self = Self(3);
}

pub const LINEAR_ONE: i32 = 2048;
/// It times 255 fits 16 bits.
pub const PASS_ONE: u16 = 256;

/// A column or row of a window, and its share in a column or row of a tile.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Tap {
    pub index: u16,
    pub weight: u16,
}

impl Tap {
    /// The index of what lies beyond the window.
    pub const OUTSIDE: u16 = u16::MAX;
}

pub type Taps = [Tap; 4];

/// One channel in [`Resampling::LINEAR`], from its neighbours row by row. `across` and `down` are
/// the weights of the right and the bottom ones.
#[inline(always)]
pub fn linear(corners: [i32; 4], across: i32, down: i32) -> i32 {
    let between = |left: i32, right: i32| (left * LINEAR_ONE + (right - left) * across) >> 4;
    let top = (between(corners[0], corners[1]) * (LINEAR_ONE - down)) >> 16;
    let bottom = (between(corners[2], corners[3]) * down) >> 16;
    (top + bottom + 2) >> 2
}

/// One of two passes over `value(index)`.
fn pass(taps: Taps, value: impl Fn(u16) -> i32) -> i32 {
    let weighed = taps.iter().filter(|tap| tap.weight > 0);
    let sum: i32 = weighed.map(|tap| value(tap.index) * i32::from(tap.weight)).sum();
    (sum + i32::from(PASS_ONE / 2)) / i32::from(PASS_ONE)
}

fn entry<T: Pod>(input: &[u8], offset: u64, index: usize) -> T {
    pod_read_unaligned(&input[offset as usize + index * size_of::<T>()..][..size_of::<T>()])
}

impl Collage {
    pub fn of_image(input: &[u8], image: usize) -> Self {
        entry(input, 0, image)
    }

    /// The pixel `at` a column and row. Its bytes after the first `channels` are arbitrary.
    pub fn pixel(&self, input: &[u8], channels: usize, at: [usize; 2]) -> [u8; 4] {
        let shown = self.tiles.iter().rev().find_map(|tile| {
            let [x, y] = [0, 1].map(|axis| (at[axis] as u32).wrapping_sub(tile.start[axis]));
            (x < tile.size[0] && y < tile.size[1])
                .then(|| tile.pixel(input, channels, x as usize, y as usize))
        });
        shown.unwrap_or(self.background).to_le_bytes()
    }
}

impl Tile {
    fn pixel(&self, input: &[u8], channels: usize, x: usize, y: usize) -> u32 {
        let mut bytes = [0; 4];
        for (channel, byte) in bytes.iter_mut().enumerate().take(channels) {
            *byte = self.resampled(input, channel, x, y) as u8;
        }
        let mut pixel = [u32::from_le_bytes(bytes)];
        if channels < 3 {
            self.colour.apply::<1>(&mut pixel);
        } else {
            self.colour.apply::<3>(&mut pixel);
        }
        pixel[0]
    }

    fn resampled(&self, input: &[u8], channel: usize, x: usize, y: usize) -> i32 {
        let window = &input[self.window as usize..];
        let [x_stride, y_stride] = self.strides.map(|stride| stride as usize);
        let stored = |x: usize, y: usize| window[x * x_stride + y * y_stride + channel].into();
        if self.resampling == Resampling::COPY {
            return stored(x, y);
        }
        let value = |x: u16, y: u16| match (x, y) {
            (Tap::OUTSIDE, _) | (_, Tap::OUTSIDE) => self.fill.to_le_bytes()[channel].into(),
            _ => stored(x.into(), y.into()),
        };
        let across: Taps = entry(input, self.taps, x);
        let down: Taps = entry(input, self.taps, self.size[0] as usize + y);
        match self.resampling {
            Resampling::LINEAR => {
                let corners =
                    [0, 1, 2, 3].map(|at| value(across[at % 2].index, down[at / 2].index));
                linear(corners, across[1].weight.into(), down[1].weight.into())
            }
            Resampling::DOWN_THEN_ACROSS => pass(across, |x| pass(down, |y| value(x, y))),
            _ => pass(down, |y| pass(across, |x| value(x, y))),
        }
    }
}
