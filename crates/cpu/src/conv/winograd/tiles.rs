//! Cuts images into tiles, and moves tiles between a tensor and the transformed domain.

use super::Matrices;
use super::transforms::Transform;
use crate::simd::{Vector, vectorized};
use crate::tensor::{Ptr, Tensor};
use std::ops::Range;

pub const MAX_CHANNELS: usize = 4096;
/// Stands in for every pixel of the padding.
static ZEROS: [f32; MAX_CHANNELS] = [0.0; MAX_CHANNELS];

/// One axis of the canvas: an imaginary picture that holds all images, with padding between them.
#[derive(Clone, Copy, Debug)]
struct CanvasAxis {
    images: usize,
    extent: usize,
    /// The canvas cells from the start of one image to the start of the next.
    period: usize,
    /// The distance in the tensor, in pixels, to the next image and to the next cell.
    image_step: usize,
    cell_step: usize,
}

impl CanvasAxis {
    const fn tiles(&self) -> usize {
        ((self.images - 1) * self.period + self.extent).div_ceil(4)
    }

    /// The image and the cell in it at which a tile starts.
    #[inline(always)]
    const fn place(&self, tile: usize) -> (usize, usize) {
        (4 * tile / self.period, 4 * tile % self.period)
    }

    #[inline(always)]
    const fn next_place(&self, (mut image, mut cell): (usize, usize)) -> (usize, usize) {
        cell += 4;
        while cell >= self.period {
            (image, cell) = (image + 1, cell - self.period);
        }
        (image, cell)
    }

    /// The pixel offset of the first of `count` cells, if they all lie in one image.
    #[inline(always)]
    const fn span(
        &self,
        (image, cell): (usize, usize),
        border: usize,
        count: usize,
    ) -> Option<usize> {
        if cell < border || cell - border + count > self.extent {
            return None;
        }
        Some(image * self.image_step + (cell - border) * self.cell_step)
    }

    /// The pixel offsets of a tile's 4 cells and its borders, of which `border` cells (0 or 1) come
    /// first. `None` is padding.
    #[inline(always)]
    fn cells<const N: usize>(
        &self,
        (mut image, mut cell): (usize, usize),
        border: usize,
    ) -> [Option<usize>; N] {
        let mut cells = [None; N];
        // Before an image's first cell lies padding, and so it does after the last of images that touch.
        let wraps = self.period > self.extent;
        let skipped = if cell < border {
            border
        } else {
            cell -= border;
            0
        };
        for (index, offset) in cells.iter_mut().enumerate() {
            if index >= skipped {
                if image < self.images && cell < self.extent {
                    *offset = Some(image * self.image_step + cell * self.cell_step);
                }
                (image, cell) = if wraps && cell + 1 == self.period {
                    (image + 1, 0)
                } else {
                    (image, cell + 1)
                };
            }
        }
        cells
    }
}

/// The division of the canvas into tiles of 4 x 4 pixels, numbered row by row.
#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    y: CanvasAxis,
    x: CanvasAxis,
    tiles_across: usize,
}

impl Tiling {
    /// With `shared`, a tile may span neighbouring images: 8 maps of 13 x 13 then take 98 tiles
    /// and not 128, but an image's rounding errors depend on its place in the batch.
    pub fn new(tensor: &Tensor, shared: bool) -> Self {
        let Tensor { images, height, width, .. } = *tensor;
        let canvas = |across: usize, period_y| {
            let (image_step, period) = (height * width, width + 1);
            let x = CanvasAxis { images: across, extent: width, period, image_step, cell_step: 1 };
            let (images, image_step) = (images / across, across * image_step);
            let y = CanvasAxis {
                images,
                extent: height,
                period: period_y,
                image_step,
                cell_step: width,
            };
            Self { y, x, tiles_across: x.tiles() }
        };
        let separate = canvas(1, height.next_multiple_of(4));
        let widths = (1..=images).filter(|&across| shared && images.is_multiple_of(across));
        let canvases = widths.map(|across| canvas(across, height + 1));
        canvases.fold(
            separate,
            |best, canvas| if canvas.tiles() < best.tiles() { canvas } else { best },
        )
    }

    pub const fn tiles(&self) -> usize {
        self.y.tiles() * self.tiles_across
    }

    /// For prefetching: roughly the new pixels that the next block of tiles will use.
    pub fn pixels_after(&self, tiles: Range<usize>, tensor: Tensor) -> (Tensor, Range<usize>) {
        let (first, pixels) = (tiles.end + self.tiles_across, tensor.pixels());
        (tensor, first * pixels / self.tiles()..(first + tiles.len()) * pixels / self.tiles())
    }

    /// The pixels of a tensor of the tiling's size. Of one twice as high and wide, every other row
    /// and column from `first` on.
    pub fn grid(mut self, mut tensor: Tensor, [y, x]: [usize; 2]) -> Grid {
        if tensor.width > self.x.extent {
            tensor.start = tensor.at(0, y, x);
            self.y.image_step *= 4;
            self.x.image_step *= 4;
            self.y.cell_step *= 4;
            self.x.cell_step *= 2;
        }
        Grid { tiling: self, tensor }
    }

    /// Visits the pixels of `tiles` as contiguous ranges. Every tile has at least one pixel.
    pub fn for_each_pixel_range(&self, tiles: Range<usize>, mut visit: impl FnMut(Range<usize>)) {
        let (across, x) = (self.tiles_across, self.x);
        for tile_y in tiles.start / across..tiles.end.div_ceil(across) {
            let left = 4 * tiles.start.saturating_sub(tile_y * across);
            let right = 4 * (tiles.end - tile_y * across).min(across);
            for row in self.y.cells::<4>(self.y.place(tile_y), 0).into_iter().flatten() {
                for image in left / x.period..right.div_ceil(x.period).min(x.images) {
                    let (edge, first) = (image * x.period, row + image * x.image_step);
                    let cells = left.saturating_sub(edge)..(right - edge).min(x.extent);
                    if !cells.is_empty() {
                        visit(first + cells.start..first + cells.end);
                    }
                }
            }
        }
    }
}

/// A tile's image and cell along each axis of the canvas.
type Place = [(usize, usize); 2];

/// The pixels that a tiling covers, with whole vectors of channels.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    tiling: Tiling,
    tensor: Tensor,
}

impl Grid {
    #[inline(always)]
    fn places(&self, tiles: Range<usize>) -> impl Iterator<Item = Place> + use<> {
        let Tiling { y, x, tiles_across } = self.tiling;
        let mut column = tiles.start % tiles_across;
        let mut next = [y.place(tiles.start / tiles_across), x.place(column)];
        tiles.map(
            #[inline(always)]
            move |_| {
                let place = next;
                (column, next) = match column + 1 {
                    last if last == tiles_across => (0, [y.next_place(next[0]), (0, 0)]),
                    following => (following, [next[0], x.next_place(next[1])]),
                };
                place
            },
        )
    }

    /// The first of a tile's `side` x `side` pixels, if none of them is padding.
    #[inline(always)]
    fn corner(&self, place: Place, border: [usize; 2], side: usize) -> Option<Ptr> {
        let Tiling { y, x, .. } = self.tiling;
        Some(
            self.tensor
                .pixel(y.span(place[0], border[0], side)? + x.span(place[1], border[1], side)?),
        )
    }

    /// The floats from one row to the next, and from one column to the next.
    #[inline(always)]
    const fn steps(&self) -> [usize; 2] {
        [self.tiling.y.cell_step * self.tensor.stride, self.tiling.x.cell_step * self.tensor.stride]
    }

    /// The address of each pixel of a tile, or `outside`.
    #[inline(always)]
    fn pixels<const N: usize>(
        &self,
        place: Place,
        border: [usize; 2],
        outside: Ptr,
    ) -> [[Ptr; N]; N] {
        let rows = self.tiling.y.cells::<N>(place[0], border[0]);
        let columns = self.tiling.x.cells::<N>(place[1], border[1]);
        let mut pixels = [[outside; N]; N];
        for (pixels, row) in pixels.iter_mut().zip(rows) {
            for (pixel, column) in pixels.iter_mut().zip(columns) {
                if let (Some(row), Some(column)) = (row, column) {
                    *pixel = self.tensor.pixel(row + column);
                }
            }
        }
        pixels
    }

    /// Transforms each of `tiles`, with `border` cells before it on each axis, into a row of `to`.
    ///
    /// # Safety
    /// The rows must not be used by another thread.
    pub unsafe fn read<V: Vector, T: Transform<N, SIDE>, const N: usize, const SIDE: usize>(
        self,
        tiles: Range<usize>,
        border: [usize; 2],
        to: Matrices,
    ) {
        vectorized!(V, {
            let [row_step, column_step] = self.steps();
            for (row, place) in self.places(tiles).enumerate() {
                let to = to.skip(row, 0);
                // SAFETY: a pixel lies in the tensor or in `ZEROS`, which is only read.
                unsafe {
                    if let Some(corner) = self.corner(place, border, N) {
                        self.read_tile::<V, T, N, SIDE>(
                            to,
                            #[inline(always)]
                            |y, x, c| (corner + c).opaque() + (y * row_step + x * column_step),
                        );
                    } else {
                        let pixels =
                            self.pixels::<N>(place, border, Ptr(ZEROS.as_ptr().cast_mut()));
                        self.read_tile::<V, T, N, SIDE>(
                            to,
                            #[inline(always)]
                            |y, x, c| pixels[y][x] + c,
                        );
                    }
                }
            }
        });
    }

    #[inline(always)]
    unsafe fn read_tile<V: Vector, T: Transform<N, SIDE>, const N: usize, const SIDE: usize>(
        &self,
        to: Matrices,
        pixel: impl Fn(usize, usize, usize) -> Ptr,
    ) {
        for c in (0..self.tensor.channels).step_by(V::LANES) {
            let to = to.skip(0, c);
            // SAFETY: guaranteed by the caller.
            unsafe {
                T::square::<V>(
                    #[inline(always)]
                    |y, x| pixel(y, x, c).load(V::LANES),
                    #[inline(always)]
                    |y, x, value| to.position(SIDE * y + x).store(value, V::LANES),
                );
            }
        }
    }

    /// Transforms each row of `from` into one of `tiles`.
    ///
    /// # Safety
    /// The tiles must not be used by another thread.
    pub unsafe fn write<V: Vector, T: Transform<SIDE, 4>, const SIDE: usize>(
        self,
        from: Matrices,
        tiles: Range<usize>,
        accumulate: bool,
    ) {
        vectorized!(V, {
            let [row_step, column_step] = self.steps();
            for (row, place) in self.places(tiles).enumerate() {
                let from = from.skip(row, 0);
                // SAFETY: pixels outside the tensor are left out.
                unsafe {
                    if let Some(corner) = self.corner(place, [0; 2], 4) {
                        self.write_tile::<V, T, SIDE>(
                            from,
                            accumulate,
                            #[inline(always)]
                            |y, x, c| {
                                Some((corner + c).opaque() + (y * row_step + x * column_step))
                            },
                        );
                    } else {
                        let pixels = self.pixels::<4>(place, [0; 2], Ptr::NULL);
                        self.write_tile::<V, T, SIDE>(
                            from,
                            accumulate,
                            #[inline(always)]
                            |y, x, c| (pixels[y][x] != Ptr::NULL).then_some(pixels[y][x] + c),
                        );
                    }
                }
            }
        });
    }

    #[inline(always)]
    unsafe fn write_tile<V: Vector, T: Transform<SIDE, 4>, const SIDE: usize>(
        &self,
        from: Matrices,
        accumulate: bool,
        pixel: impl Fn(usize, usize, usize) -> Option<Ptr>,
    ) {
        for c in (0..self.tensor.channels).step_by(V::LANES) {
            let from = from.skip(0, c);
            // SAFETY: guaranteed by the caller.
            unsafe {
                T::square::<V>(
                    #[inline(always)]
                    |y, x| from.position(SIDE * y + x).load(V::LANES),
                    #[inline(always)]
                    |y, x, value| {
                        if let Some(pixel) = pixel(y, x, c) {
                            pixel.put(value, V::LANES, accumulate);
                        }
                    },
                );
            }
        }
    }
}
