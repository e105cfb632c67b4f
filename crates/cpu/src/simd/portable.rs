//! Vectors for any processor, as arrays of 4-float registers (`Quad`).

use super::quad::{self, Quad};
use super::{Arithmetic, MAX_LANES, Vector};
use std::ops::{Add, Div, Mul, Sub};

pub type Portable = Array<1, { if cfg!(target_arch = "aarch64") { 32 } else { 16 } }>;

#[derive(Clone, Copy, Debug)]
pub struct Array<const QUADS: usize, const REGISTERS: usize>([Quad; QUADS]);

/// Defines methods that apply the function of the same name to each quad.
macro_rules! quad_by_quad {
    ($($name:ident($($operand:ident),*)),*) => {$(
        #[inline(always)]
        fn $name(mut self, $($operand: Self),*) -> Self {
            let mut i = 0;
            while i < QUADS {
                self.0[i] = quad::$name(self.0[i], $($operand.0[i]),*);
                i += 1;
            }
            self
        }
    )*};
}

macro_rules! operators {
    ($($name:ident $method:ident),*) => {$(
        impl<const QUADS: usize, const REGISTERS: usize> $name for Array<QUADS, REGISTERS> {
            type Output = Self;
            quad_by_quad!($method(other));
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl<const QUADS: usize, const REGISTERS: usize> Arithmetic for Array<QUADS, REGISTERS> {
    #[inline(always)]
    fn splat(value: f32) -> Self {
        // SAFETY: a quad is four floats.
        Self([unsafe { std::mem::transmute_copy(&[value; 4]) }; QUADS])
    }

    quad_by_quad!(mul_add(factor, addend), max(other), min(other), shift_into_exponent());
    quad_by_quad!(if_greater(other, yes, no), if_equal(other, yes));
}

impl<const QUADS: usize, const REGISTERS: usize> Vector for Array<QUADS, REGISTERS> {
    const LANES: usize = 4 * QUADS;
    const REGISTERS: usize = REGISTERS;
    type Narrow = Self;

    #[inline(never)]
    fn enter<R>(kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    #[inline(always)]
    unsafe fn load(from: *const f32, count: usize) -> Self {
        // SAFETY: only the first `count` floats are read.
        unsafe {
            if count == Self::LANES {
                return Self(from.cast::<[Quad; QUADS]>().read_unaligned());
            }
            let mut lanes = [0.0; MAX_LANES];
            copy_few(from, lanes.as_mut_ptr(), count, Self::LANES);
            Self(std::mem::transmute_copy(&lanes))
        }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32, count: usize) {
        // SAFETY: only the first `count` floats are written.
        unsafe {
            if count == Self::LANES {
                to.cast::<[Quad; QUADS]>().write_unaligned(self.0);
            } else {
                copy_few(self.0.as_ptr().cast(), to, count, Self::LANES);
            }
        }
    }

    #[inline(always)]
    unsafe fn load_u16(from: *const u16) -> Self {
        let mut lanes = [0.0; MAX_LANES];
        // SAFETY: the caller guarantees access to `LANES` integers.
        let integers = unsafe { std::slice::from_raw_parts(from, Self::LANES) };
        lanes.iter_mut().zip(integers).for_each(|(lane, &integer)| *lane = f32::from(integer));
        Self::from_array(&lanes)
    }

    #[inline(always)]
    unsafe fn store_u16(self, to: *mut u16) {
        // SAFETY: the caller guarantees access to `LANES` integers.
        let integers = unsafe { std::slice::from_raw_parts_mut(to, Self::LANES) };
        integers.iter_mut().zip(self.to_array()).for_each(|(integer, lane)| *integer = lane as u16);
    }
}

/// Copies `count` floats. The loop's bound is the constant `lanes`, so it is unrolled and does not
/// become a call to `memcpy`.
#[inline(always)]
unsafe fn copy_few(from: *const f32, to: *mut f32, count: usize, lanes: usize) {
    for i in 0..lanes {
        if i < count {
            // SAFETY: the caller guarantees access to `count` floats on both sides.
            unsafe { *to.add(i) = *from.add(i) };
        }
    }
}
