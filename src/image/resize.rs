//! Resizes an image into a network's input. Darknet's resize is bilinear in floats, with the corner
//! pixels aligned and no antialiasing. That of [`Fit::Padded`] has pixel centres at half pixels.

use super::taps::{CHUNK, Corners, channel, dispatch_channels};
use super::{Area, Canvas, ColourShift, Crop, Fit, Pixels, Warp};
use crate::geometry::Size;

const BORDER_GREY: f32 = 0.5;

/// An image as planar (CHW) floats from 0 to 1.
#[derive(Clone, Copy, Debug)]
pub struct Planes<'a> {
    pub data: &'a [f32],
    pub size: Size,
    pub channels: usize,
}

/// `size` is the cfg's. `target` gets an image of [`Fit::input_size`].
pub fn resize_to_planes(source: Pixels<'_>, size: Size, fit: Fit, target: &mut [f32]) {
    let input = fit.input_size(source.size(), size);
    let target = &mut target[..input.area() * source.channels()];
    let Some(area) = prepare(fit, source.size(), size, target) else { return };
    match fit {
        Fit::Padded(_) => warp_into(source, input, &area, target),
        _ => dispatch_channels!(source.channels(), resize_into(source, input, &area, target)),
    }
}

pub fn resize_planes(source: Planes<'_>, size: Size, fit: Fit, target: &mut [f32]) {
    let input = fit.input_size(source.size, size);
    let target = &mut target[..input.area() * source.channels];
    let Some(area) = prepare(fit, source.size, size, target) else { return };
    let axis = if matches!(fit, Fit::Padded(_)) { Axis::centred } else { Axis::new };
    let across = axis(source.size.width, area.columns.len());
    let down = axis(source.size.height, area.rows.len());
    for (from, to) in source.data.chunks(source.size.area()).zip(target.chunks_mut(input.area())) {
        for (y, row) in
            to.chunks_mut(input.width).skip(area.rows.start).take(down.outputs).enumerate()
        {
            let (rows, dy) = down.taps(y);
            let [top, bottom] = rows.map(|row| &from[row * source.size.width..]);
            for (x, value) in row[area.columns.clone()].iter_mut().enumerate() {
                let ([left, right], dx) = across.taps(x);
                *value = lerp(
                    lerp(top[left], top[right], dx),
                    lerp(bottom[left], bottom[right], dx),
                    dy,
                );
            }
        }
    }
}

impl Fit {
    /// The value of the pixels that the image does not cover, or `None` if they are left alone.
    pub fn border(self) -> Option<f32> {
        match self {
            Self::Stretch | Self::Letterbox => Some(BORDER_GREY),
            Self::Padded(padding) => Some(f32::from(padding.fill) / 255.0),
            Self::Inset => None,
        }
    }
}

/// Fills the border, and returns the area for the image, or `None` if either size is empty.
fn prepare(fit: Fit, source: Size, size: Size, target: &mut [f32]) -> Option<Area> {
    if source.area() == 0 || size.area() == 0 {
        return None;
    }
    let area = fit.area(source, size);
    if let Some(grey) = fit.border().filter(|_| area.size() != fit.input_size(source, size)) {
        target.fill(grey);
    }
    Some(area)
}

/// Resizes in 8 bits, to OpenCV's very values, a tile at a time.
fn warp_into(source: Pixels<'_>, size: Size, area: &Area, target: &mut [f32]) {
    const TILE: Size = Size::new(CHUNK, 32);
    let crop = Crop { left: 0, top: 0, size: source.size() };
    let warp = Warp { crop, size: area.size(), colour: ColourShift::NONE };
    let mut bytes = [0; TILE.area() * 4];
    for top in (0..warp.size.height).step_by(TILE.height) {
        for left in (0..warp.size.width).step_by(TILE.width) {
            let tile = Area::at(left, top, TILE).intersect(&Area::whole(warp.size));
            let mut canvas = Canvas::new(&mut bytes, tile.size(), source.channels());
            warp.render(source, [0; 4], &tile, &mut canvas);
            for y in 0..tile.rows.len() {
                let start = (area.rows.start + top + y) * size.width + area.columns.start + left;
                let (row, target) = (&*canvas.row(y), &mut target[start..]);
                dispatch_channels!(source.channels(), split_channels(row, size.area(), target));
            }
        }
    }
}

#[inline(always)]
fn split_channels<const C: usize>(row: &[u8], plane_length: usize, target: &mut [f32]) {
    for index in 0..C {
        for (value, pixel) in target[index * plane_length..].iter_mut().zip(row.as_chunks::<C>().0)
        {
            *value = f32::from(pixel[index]) / 255.0;
        }
    }
}

struct Axis {
    last: usize,
    outputs: usize,
    scale: f32,
    /// Whether the pixels' centres are spread evenly. If not, the end pixels are aligned.
    is_centred: bool,
}

impl Axis {
    fn new(length: usize, outputs: usize) -> Self {
        let scale = (length - 1) as f32 / (outputs - 1) as f32;
        Self { last: length - 1, outputs, scale, is_centred: false }
    }

    fn centred(length: usize, outputs: usize) -> Self {
        Self { last: length - 1, outputs, scale: length as f32 / outputs as f32, is_centred: true }
    }

    /// The two source pixels around an output pixel, and the weight of the second.
    #[inline(always)]
    fn taps(&self, output: usize) -> ([usize; 2], f32) {
        let at = if self.is_centred {
            ((output as f32 + 0.5) * self.scale - 0.5).max(0.0)
        } else if output + 1 == self.outputs {
            // The last output is exactly the last source pixel, however `scale` was rounded.
            self.last as f32
        } else {
            output as f32 * self.scale
        };
        let first = (at as usize).min(self.last);
        ([first, (first + 1).min(self.last)], at - first as f32)
    }
}

#[inline(always)]
fn lerp(first: f32, second: f32, weight: f32) -> f32 {
    (1.0 - weight) * first + weight * second
}

#[inline(always)]
fn resize_into<const C: usize>(source: Pixels<'_>, size: Size, area: &Area, target: &mut [f32]) {
    let across = Axis::new(source.size().width, area.columns.len());
    let down = Axis::new(source.size().height, area.rows.len());
    let (mut columns, mut weights, mut corners) = ([[0; 2]; CHUNK], [0.0; CHUNK], Corners::new());
    for first in (0..across.outputs).step_by(CHUNK) {
        let count = CHUNK.min(across.outputs - first);
        for x in 0..count {
            let (taps, weight) = across.taps(first + x);
            (columns[x], weights[x]) = (taps.map(|x| source.column_offset(x)), weight);
        }
        for y in 0..down.outputs {
            let (rows, dy) = down.taps(y);
            let rows = rows.map(|y| source.row_offset(y));
            corners.fetch::<C>(source.stored(), 0, rows, &columns[..count]);
            let start = (area.rows.start + y) * size.width + area.columns.start + first;
            for index in 0..C {
                let row = &mut target[index * size.area() + start..][..count];
                for x in 0..count {
                    let value = |corner: usize| channel(corners.0[corner][x], index) as f32;
                    let top = lerp(value(0), value(1), weights[x]);
                    row[x] = lerp(top, lerp(value(2), value(3), weights[x]), dy) / 255.0;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::{Padding, letterbox_size};

    /// Resizes from bytes and from floats, and asserts that the results agree.
    fn resized(grey: &[u8], from: Size, to: Size, fit: Fit) -> Vec<f32> {
        let floats: Vec<f32> = grey.iter().map(|&value| f32::from(value) / 255.0).collect();
        let (mut of_bytes, mut of_floats) = (vec![-1.0; to.area()], vec![-1.0; to.area()]);
        resize_to_planes(Pixels::new(grey, from, 1), to, fit, &mut of_bytes);
        resize_planes(Planes { data: &floats, size: from, channels: 1 }, to, fit, &mut of_floats);
        assert!(of_bytes.iter().zip(&of_floats).all(|(a, b)| (a - b).abs() < 1e-6));
        of_bytes
    }

    #[test]
    fn corners_are_aligned() {
        let got = resized(&[0, 102, 51, 255], Size::new(2, 2), Size::new(3, 3), Fit::Stretch);
        assert_eq!(got, [0.0, 0.2, 0.4, 0.1, 0.4, 0.7, 0.2, 0.6, 1.0]);
    }

    #[test]
    fn the_last_row_is_the_source_s_last_at_every_height() {
        for height in 1..300 {
            let got =
                resized(&vec![255; height], Size::new(1, height), Size::new(1, 416), Fit::Stretch);
            assert!(got.iter().all(|&value| value > 0.9999), "{height} rows");
        }
    }

    #[test]
    fn a_ramp_stays_a_ramp_across_chunks() {
        let ramp: Vec<u8> = (0..=255).collect();
        let got = resized(&ramp, Size::new(256, 1), Size::new(1201, 1), Fit::Stretch);
        assert!(got.iter().enumerate().all(|(x, value)| (value - x as f32 / 1200.0).abs() < 1e-5));
    }

    #[test]
    fn a_padded_image_is_the_same_from_bytes_and_from_floats() {
        let (from, size) = (Size::new(301, 37), Size::new(608, 608));
        let grey: Vec<u8> = (0..from.area()).map(|at| (at * at % 251) as u8).collect();
        let floats: Vec<f32> = grey.iter().map(|&value| f32::from(value) / 255.0).collect();
        let fit = Fit::Padded(Padding::new(114, Some(32)));
        let [mut of_bytes, mut of_floats] = [(); 2].map(|()| vec![-1.0; 608 * 96]);
        resize_to_planes(Pixels::new(&grey, from, 1), size, fit, &mut of_bytes);
        resize_planes(Planes { data: &floats, size: from, channels: 1 }, size, fit, &mut of_floats);
        assert!(of_bytes.iter().zip(&of_floats).all(|(a, b)| (a - b).abs() <= 1.0 / 255.0));
        let is_border = |row: &[f32]| row.iter().all(|&value| value == 114.0 / 255.0);
        let border: Vec<_> = of_bytes.chunks(608).map(is_border).collect();
        assert_eq!(border, [vec![true; 10], vec![false; 75], vec![true; 11]].concat());
    }

    #[test]
    fn a_letterbox_is_centred_and_rounds_down() {
        let (from, to) = (Size::new(4, 2), Size::new(2, 4));
        assert_eq!(
            resized(&[255; 8], from, to, Fit::Letterbox),
            [0.5, 0.5, 1.0, 1.0, 0.5, 0.5, 0.5, 0.5]
        );
        assert_eq!(resized(&[255; 8], from, to, Fit::Inset)[..4], [-1.0, -1.0, 1.0, 1.0]);
        assert_eq!(letterbox_size(Size::new(640, 427), Size::new(416, 416)), Size::new(416, 277));
    }
}
