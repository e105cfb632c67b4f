//! The vector type over which every kernel is written, and the instruction sets that provide it.

mod group;
mod portable;
mod quad;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use group::Group;
#[cfg(debug_assertions)]
pub use portable::Array;
pub use portable::Portable;
#[cfg(target_arch = "x86_64")]
pub use x86::{Avx2, Avx512};

use std::ops::{Add, Div, Mul, Sub};

pub const MAX_LANES: usize = 16;

/// Floats that are computed on lane by lane: a [`Vector`], or a [`Group`] of them.
pub trait Arithmetic:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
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

    /// `self / divisor` to within a few units in the last place, for a divisor from 1 to 2^126.
    #[inline(always)]
    fn quick_div(self, divisor: Self) -> Self {
        self / divisor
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
}

/// A SIMD register of floats. Its methods execute its instruction set unchecked, so only
/// `KernelSet`, which has checked the processor, may name an implementing type.
pub trait Vector: Arithmetic {
    const LANES: usize;
    /// How many vectors the processor's registers hold: 16 or 32.
    const REGISTERS: usize;
    /// The most columns of the matrix kernel's tile.
    const PANEL: usize = Self::REGISTERS / 8 * Self::LANES;
    /// A shorter vector, for layers of few channels, or else this one.
    type Narrow: Vector;

    /// Calls `kernel` from a function that may use the instruction set. See [`vectorized`].
    fn enter<R>(kernel: impl FnOnce() -> R) -> R;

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

    /// Writes a whole vector, to an aligned address, without fetching its cache line first. Other
    /// threads may see it only after [`Vector::end_streaming`].
    #[inline(always)]
    unsafe fn stream(self, to: *mut f32) {
        // SAFETY: the caller guarantees access to `LANES` floats.
        unsafe { self.store(to, Self::LANES) }
    }

    #[inline(always)]
    fn end_streaming() {}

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

/// Whether so many channels would leave too much of `V` empty, and fill `V::Narrow` better.
pub fn prefers_narrow<V: Vector>(channels: usize) -> bool {
    let padded = channels.next_multiple_of(V::Narrow::LANES);
    !padded.is_multiple_of(V::LANES) && padded < 2 * V::LANES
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

/// Runs a block for each index below a constant of at most 8, without a loop. Arrays stay in
/// registers only under constant indices, and the compiler does not unroll a large body.
macro_rules! unrolled {
    ($count:expr, |$index:ident| $body:block) => {
        unrolled!($count, $index, $body, 0 1 2 3 4 5 6 7)
    };
    ($count:expr, $index:ident, $body:block, $($value:literal)*) => {{
        const { assert!($count <= 8) };
        $(if const { $value < $count } {
            let $index: usize = $value;
            $body
        })*
    }};
}

pub(super) use {for_lanes, unrolled, vectorized};
