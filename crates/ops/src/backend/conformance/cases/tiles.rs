//! Conformance cases for `LoadTiles`.

use super::{Builder, Extent, Suite, variation};
use crate::rng::Rng;
use crate::tiles::{ALIGNMENT, Collage, LINEAR_ONE, PASS_ONE, Resampling, Tap, Taps, Tile};
use crate::{ColourShift, Op};
use bytemuck::cast_slice;

const RESAMPLINGS: [Resampling; 4] = [
    Resampling::LINEAR,
    Resampling::DOWN_THEN_ACROSS,
    Resampling::ACROSS_THEN_DOWN,
    Resampling::COPY,
];

pub(super) fn add(suite: &mut Suite) {
    let extents = [
        [4, 11, 13, 3],
        [4, 9, 7, 3],
        [4, 6, 17, 1],
        [4, 8, 9, 4],
        // Enough colours that one rounding too few or too many changes some.
        [8, 61, 67, 3],
        [4, 5, 6, 4],
        [1, 1, 1, 3],
    ];
    for (i, extent) in extents.into_iter().enumerate() {
        suite.add("LoadTiles", format!("{extent:?}"), variation(i).0, move |b| build(b, extent));
    }
}

/// No size is random, since each round must lay out its input alike.
fn build(b: &mut Builder, extent @ [images, height, width, channels]: Extent) {
    let mut input = vec![0; images * size_of::<Collage>()];
    for image in 0..images {
        let mut collage = Collage { background: b.rng.bits() as u32, ..Collage::default() };
        // The quarters overlap by a column, and leave a row between them.
        let (x, y) = (width / 3 + image % (width / 3 + 1), height / 2);
        let (columns, rows) = ([0..x + 1, x..width], [0..y, y + 1..height]);
        for (quarter, tile) in collage.tiles.iter_mut().enumerate() {
            let area = [&columns[quarter % 2], &rows[quarter / 2]];
            *tile = Tile {
                start: area.map(|span| span.start as u32),
                size: area.map(|span| span.len() as u32),
                resampling: RESAMPLINGS[(image + quarter) % 4],
                fill: b.rng.bits() as u32,
                colour: if quarter == 3 { ColourShift::NONE } else { colour(&mut b.rng, quarter) },
                ..Tile::default()
            };
            add_window(&mut b.rng, tile, channels, &mut input);
        }
        input[image * size_of::<Collage>()..][..size_of::<Collage>()]
            .copy_from_slice(bytemuck::bytes_of(&collage));
    }
    b.data.planes.extend(input.as_chunks().0.iter().copied().map(f32::from_ne_bytes));
    let output = b.output(extent);
    b.push(Op::LoadTiles { output });
}

fn colour(rng: &mut Rng, quarter: usize) -> ColourShift {
    ColourShift {
        hue: rng.uniform(-1.2, 1.2),
        hue_factor: if quarter == 0 { 1.0 } else { rng.uniform(0.7, 1.3) },
        saturation: rng.scale(1.5),
        exposure: rng.scale(1.5),
    }
}

fn add_window(rng: &mut Rng, tile: &mut Tile, channels: usize, input: &mut Vec<u8>) {
    let is_copy = tile.resampling == Resampling::COPY;
    let sides = tile.size.map(|side| side as usize + if is_copy { 0 } else { 3 });
    let strides = if rng.coin() { [1, sides[0]] } else { [sides[1], 1] };
    tile.strides = strides.map(|pixels| (pixels * channels) as u32);
    tile.window = input.len() as u64;
    let bytes = (sides[0] * sides[1] * channels).next_multiple_of(ALIGNMENT);
    input.extend((0..bytes).map(|_| rng.bits() as u8));
    tile.taps = input.len() as u64;
    for (outputs, side) in tile.size.into_iter().zip(sides).filter(|_| !is_copy) {
        for _ in 0..outputs {
            input.extend_from_slice(cast_slice(&taps(rng, tile.resampling, side)));
        }
    }
}

fn taps(rng: &mut Rng, resampling: Resampling, side: usize) -> Taps {
    let (count, mut left) = match resampling {
        Resampling::LINEAR => (2, LINEAR_ONE as u16),
        _ => (2 + 2 * rng.below(2), PASS_ONE),
    };
    let mut taps = Taps::default();
    for (number, tap) in (1..=count).zip(&mut taps) {
        tap.index = if rng.below(9) == 0 { Tap::OUTSIDE } else { rng.below(side) as u16 };
        tap.weight = if number == count { left } else { rng.below(usize::from(left) + 1) as u16 };
        left -= tap.weight;
    }
    taps
}
