//! The vector type over which every kernel is written, and the instruction sets that provide it.

mod portable;
mod quad;
#[cfg(target_arch = "x86_64")]
mod x86;

#[cfg(debug_assertions)]
pub use portable::Array;
pub use portable::Portable;
#[cfg(target_arch = "x86_64")]
pub use x86::{Avx2, Avx512};

use std::ops::{Add, Div, Mul, Sub};

pub const MAX_LANES: usize = 16;

/// A SIMD register of floats. Its methods execute its instruction set unchecked, so only
/// `KernelSet`, which has checked the processor, may name an implementing type.
pub trait Vector:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    const LANES: usize;
    /// The rows of the matrix kernel's tile, which is two vectors wide and must fit the registers.
    const ROWS: usize;
    /// The columns of that tile.
    const PANEL: usize = 2 * Self::LANES;

    /// Calls `kernel` from a function that may use the instruction set. See [`vectorized`].
    fn enter<R>(kernel: impl FnOnce() -> R) -> R;

    fn splat(value: f32) -> Self;
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// The maximum, or `other` where either is NaN.
    fn max(self, other: Self) -> Self;
    /// The minimum, or `other` where either is NaN.
    fn min(self, other: Self) -> Self;
    /// `yes` where `self > other`, else `no`.
    fn if_greater(self, other: Self, yes: Self, no: Self) -> Self;
    /// `yes` where `self == other`, else 0.
    fn if_equal(self, other: Self, yes: Self) -> Self;
    /// The float whose exponent field is the lowest bits of `self`.
    fn shift_into_exponent(self) -> Self;

    /// Loads `count` floats, from 1 to `LANES`, which must be readable. The other lanes are 0.
    unsafe fn load(from: *const f32, count: usize) -> Self;
    /// Writes the first `count` floats, from 1 to `LANES`.
    unsafe fn store(self, to: *mut f32, count: usize);
    /// Converts `LANES` readable integers.
    unsafe fn load_u16(from: *const u16) -> Self;
    /// Writes `LANES` integers.
    unsafe fn store_u16(self, to: *mut u16);

    /// Transposes a block of 8 x 8 floats between two places that do not overlap.
    #[inline(always)]
    unsafe fn transpose_8x8(from: *const f32, from_row: usize, to: *mut f32, to_row: usize) {
        for row in 0..8 {
            for column in 0..8 {
                // SAFETY: the caller guarantees access to both blocks.
                unsafe { *to.add(column * to_row + row) = *from.add(row * from_row + column) };
            }
        }
    }

    #[inline(always)]
    fn zero() -> Self {
        Self::splat(0.0)
    }

    #[inline(always)]
    fn scale(self, factor: f32) -> Self {
        self * Self::splat(factor)
    }

    /// `self * factor + addend`
    #[inline(always)]
    fn scale_add(self, factor: f32, addend: Self) -> Self {
        self.mul_add(Self::splat(factor), addend)
    }

    /// The sum of the lanes.
    #[inline(always)]
    fn sum(self) -> f32 {
        let (mut lanes, mut half) = (self.to_array(), Self::LANES / 2);
        while half > 0 {
            for lane in 0..half {
                lanes[lane] += lanes[lane + half];
            }
            half /= 2;
        }
        lanes[0]
    }

    /// The lanes, followed by zeros.
    #[inline(always)]
    fn to_array(self) -> [f32; MAX_LANES] {
        let mut lanes = [0.0; MAX_LANES];
        // SAFETY: no vector is longer than the array.
        unsafe { self.store(lanes.as_mut_ptr(), Self::LANES) };
        lanes
    }

    #[inline(always)]
    fn from_array(lanes: &[f32; MAX_LANES]) -> Self {
        // SAFETY: no vector is longer than the array.
        unsafe { Self::load(lanes.as_ptr(), Self::LANES) }
    }
}

/// Compiles a block for `$vector`'s instruction set, as a function of its own. Whatever handles
/// vectors inside it must be `#[inline(always)]`, or each instruction becomes a call.
macro_rules! vectorized {
    ($vector:ty, $body:block) => {
        <$vector>::enter(
            #[inline(always)]
            move || $body,
        )
    };
}

/// Runs a block for each vector of `0..$total`, with its start and its number of lanes. The block
/// is compiled twice, so that only the last, partial vector pays for masks.
macro_rules! for_lanes {
    ($vector:ty, $total:expr, |$start:ident, $count:ident| $body:block) => {{
        let (total, mut $start) = ($total, 0);
        while $start + <$vector>::LANES <= total {
            let $count = <$vector>::LANES;
            $body;
            $start += <$vector>::LANES;
        }
        if $start < total {
            let $count = total - $start;
            $body;
        }
    }};
}

pub(super) use {for_lanes, vectorized};
