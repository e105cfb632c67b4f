//! The operands of [`Op::Resize`](crate::Op::Resize).

use bytemuck::{Pod, Zeroable};

/// One image in `Inputs::images`, and where it goes in the network's input. The resize is bilinear.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Source {
    /// The image's first byte: a multiple of 4.
    pub offset: u64,
    pub x: SourceAxis,
    pub y: SourceAxis,
    /// The value of the pixels that the image does not cover.
    pub fill: f32,
    /// Not 0 for NCHW floats. Otherwise the image is interleaved bytes, which are divided by 255.
    pub is_planar: u32,
    /// If not 0, output `i` lies at `(i + 0.5) * scale - 0.5` in the image. Otherwise it lies at
    /// `i * scale`, and the last output on the last pixel.
    pub is_centred: u32,
    /// If not 0, bytes are blended into bytes, as by OpenCV's `INTER_LINEAR`.
    pub is_fixed_point: u32,
    /// If not 0, a pixel's bytes are in reverse order, as in BGR.
    pub is_reversed: u32,
    pub unused: u32,
}

/// Along one axis, the image's `length` pixels become the `outputs` pixels from `start` on.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct SourceAxis {
    pub scale: f64,
    pub length: u32,
    pub start: u32,
    pub outputs: u32,
    pub unused: u32,
}

impl Source {
    /// `x` and `y` are each the image's length, and the range of the input that it is to cover.
    /// Centred bytes are blended as OpenCV does.
    pub fn new(
        [x, y]: [(usize, std::ops::Range<usize>); 2],
        is_planar: bool,
        is_centred: bool,
    ) -> Self {
        let [x, y] = [x, y].map(|(length, covered)| {
            let (from, to) = (length as f64, covered.len() as f64);
            SourceAxis {
                // OpenCV inverts the inverse, which is not always the same to the last bit.
                scale: if is_centred { 1.0 / (to / from) } else { (from - 1.0) / (to - 1.0) },
                length: length as u32,
                start: covered.start as u32,
                outputs: covered.len() as u32,
                unused: 0,
            }
        });
        let [is_planar, is_centred, is_fixed_point] =
            [is_planar, is_centred, is_centred && !is_planar].map(u32::from);
        Self { x, y, is_planar, is_centred, is_fixed_point, ..Self::default() }
    }
}
