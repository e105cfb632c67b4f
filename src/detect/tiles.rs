//! Divides a large image into overlapping tiles.

use crate::error::{Error, Result};
use crate::geometry::Size;
use crate::image::Area;
use std::ops::Range;

pub const DEFAULT_TILE_OVERLAP: f32 = 0.25;
const MAX_OVERLAP: f32 = 0.5;
/// A smaller side was more likely meant as a number of tiles.
const MIN_SIDE: usize = 32;

#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    /// In pixels of the image.
    size: Size,
    /// The least share of a tile's side that its neighbour also covers.
    overlap: f32,
}

/// A tile's extent along one axis.
#[derive(Clone, Debug)]
pub(super) struct Span {
    pub pixels: Range<usize>,
    /// The pixels that it shares with the tiles before and after it, where there are such.
    pub shared: [Option<usize>; 2],
}

#[derive(Clone, Debug)]
pub(super) struct Tile {
    /// Across, and down.
    pub spans: [Span; 2],
}

impl Tile {
    pub fn area(&self) -> Area {
        let [columns, rows] = self.spans.clone().map(|span| span.pixels);
        Area { columns, rows }
    }
}

impl Tiling {
    pub fn new(size: Size, overlap: f32) -> Result<Self> {
        if size.width.min(size.height) < MIN_SIDE {
            let cause = format!("a tile cannot be {} x {}", size.width, size.height);
            return Err(Error::new(cause)
                .remedy(format!("give its size in pixels of the image, at least {MIN_SIDE}")));
        } else if !(0.0..=MAX_OVERLAP).contains(&overlap) {
            return Err(Error::new(format!("tiles cannot overlap by {overlap}"))
                .remedy(format!("give a share of their side from 0 to {MAX_OVERLAP}")));
        }
        Ok(Self { size, overlap })
    }

    /// Row after row. All have one size, so that they can share a batch.
    pub(super) fn tiles(self, image: Size) -> impl Iterator<Item = Tile> {
        self.spans(image.height, self.size.height).flat_map(move |down| {
            let row = self.spans(image.width, self.size.width);
            row.map(move |across| Tile { spans: [across, down.clone()] })
        })
    }

    /// The fewest spans that cover `length`, evenly spread.
    fn spans(self, length: usize, side: usize) -> impl Iterator<Item = Span> {
        let longest_step = side - (side as f32 * self.overlap).round() as usize;
        let side = side.min(length);
        let steps = (length - side).div_ceil(longest_step);
        let start = move |index: usize| index * (length - side) / steps.max(1);
        let shared = move |first: usize| start(first) + side - start(first + 1);
        (0..=steps).map(move |index| Span {
            pixels: start(index)..start(index) + side,
            shared: [index.checked_sub(1).map(shared), (index < steps).then(|| shared(index))],
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fewest_equal_tiles_cover_the_image_with_the_overlap() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (length, side) = (random.usize(1..5000), random.usize(MIN_SIDE..700));
            let overlap = random.u8(..=50) as f32 / 100.0;
            let least = (side as f32 * overlap).round() as usize;
            let tiling = Tiling::new(Size::new(side, side), overlap).unwrap();
            let spans: Vec<_> = tiling.spans(length, side).collect();
            let (first, last) = (&spans[0], &spans[spans.len() - 1]);
            assert_eq!((first.pixels.start, first.shared[0]), (0, None));
            assert_eq!((last.pixels.end, last.shared[1]), (length, None));
            assert!(spans.iter().all(|span| span.pixels.len() == side.min(length)));
            for pair in spans.windows(2) {
                let shared = pair[0].pixels.end - pair[1].pixels.start;
                assert!(shared >= least);
                assert_eq!([pair[0].shared[1], pair[1].shared[0]], [Some(shared); 2]);
            }
            let fewer = spans.len() - 1;
            assert!(fewer == 0 || fewer * (side - least) + least < length);
        }
    }
}
