//! Hue, saturation and exposure, in OpenCV's 8-bit HSV.

use bytemuck::{Pod, Zeroable};

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
pub struct ColourShift {
    /// Added to the hue, as a fraction of the circle.
    pub hue: f32,
    /// Multiplies the hue, which is counted from red, before `hue` is added.
    pub hue_factor: f32,
    pub saturation: f32,
    pub exposure: f32,
}

/// 1.5 × 2²³. Adding it leaves a small number's nearest integer in the low bits of the sum, which,
/// unlike `round` and `as`, takes one vector instruction on every CPU.
const ROUNDING_BIAS: f32 = 12_582_912.0;

/// A channel of a pixel that is packed into a word, with its first channel in the low byte.
#[inline(always)]
pub fn channel_of(pixel: u32, index: usize) -> i32 {
    (pixel >> (8 * index) & 0xff) as i32
}

#[inline(always)]
fn round(value: f32) -> f32 {
    value + ROUNDING_BIAS - ROUNDING_BIAS
}

#[inline(always)]
fn round_to_byte(value: f32) -> u32 {
    (value + ROUNDING_BIAS).to_bits() & 0xff
}

/// Compiles to a single instruction, unlike `f32::min`.
#[inline(always)]
fn min(a: f32, b: f32) -> f32 {
    if a < b { a } else { b }
}

#[inline(always)]
fn max(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

/// `dividend * scale / divisor` as OpenCV's 12-bit tables of reciprocals give it.
#[inline(always)]
fn quotient(dividend: f32, scale: f32, divisor: f32) -> f32 {
    let reciprocal = round(scale * 4096.0 / max(divisor, 1.0));
    // Adding 0.5 makes ties round up.
    round((dividend * reciprocal + 0.5) / 4096.0)
}

impl ColourShift {
    pub const NONE: Self = Self { hue: 0.0, hue_factor: 1.0, saturation: 1.0, exposure: 1.0 };

    /// The grey that the grey `level` becomes.
    pub fn of_grey(self, level: u8) -> u8 {
        self.apply_exposure(level.into()) as u8
    }

    /// Shifts packed pixels of `C` channels. Grey changes only in exposure, and alpha not at all.
    #[inline(always)]
    pub fn apply<const C: usize>(self, pixels: &mut [u32]) {
        if self == Self::NONE {
            return;
        }
        let hue_shift = (179.0 * self.hue).round_ties_even().rem_euclid(180.0);
        for pixel in pixels {
            *pixel = if C < 3 {
                *pixel & !0xff | round_to_byte(self.apply_exposure(channel_of(*pixel, 0) as f32))
            } else {
                *pixel & !0xff_ffff | self.shifted(*pixel, hue_shift)
            };
        }
    }

    #[inline(always)]
    fn apply_exposure(self, value: f32) -> f32 {
        round(min(value * self.exposure, 255.0))
    }

    #[inline(always)]
    fn shifted(self, pixel: u32, hue_shift: f32) -> u32 {
        let (r, g, b) =
            (channel_of(pixel, 0) as f32, channel_of(pixel, 1) as f32, channel_of(pixel, 2) as f32);
        let value = max(r, max(g, b));
        let range = value - min(r, min(g, b));
        let green_or_blue_hue = if value == g { b - r + 2.0 * range } else { r - g + 4.0 * range };
        let hue = quotient(if value == r { g - b } else { green_or_blue_hue }, 30.0, range);
        let from_red = if hue < 0.0 { hue + 180.0 } else { hue };
        let hue = hue + hue_shift + from_red * (self.hue_factor - 1.0);
        let saturation = round(min(quotient(range, 255.0, value) * self.saturation, 255.0));

        let value = self.apply_exposure(value);
        let slope = value * saturation * (1.0 / (255.0 * 30.0));
        component(hue, 0.0, value, slope)
            | component(hue, 60.0, value, slope) << 8
            | component(hue, 120.0, value, slope) << 16
    }
}

/// One RGB channel from HSV. It is `value` while `hue` is within 30 steps (of 180) of `primary`,
/// and falls by `slope` for each of the next 30 steps.
#[inline(always)]
fn component(hue: f32, primary: f32, value: f32, slope: f32) -> u32 {
    let offset = hue - primary;
    let distance = (offset - 180.0 * round(offset * (1.0 / 180.0))).abs();
    round_to_byte(value - slope * min(max(distance - 30.0, 0.0), 30.0))
}
