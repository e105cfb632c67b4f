//! Several vectors that take each step together.

use super::Arithmetic;
use std::ops::{Add, Div, Mul, Sub};

/// Interleaves the instructions of `N` vectors. One vector's chain of dependent steps, as in an
/// exponential, is longer than a processor looks ahead.
#[derive(Clone, Copy, Debug)]
pub struct Group<V, const N: usize>(pub [V; N]);

impl<V: Arithmetic, const N: usize> Group<V, N> {
    #[inline(always)]
    pub const fn of(member: V) -> Self {
        Self([member; N])
    }

    /// The sum of the members.
    #[inline(always)]
    pub fn total(self) -> V {
        let (mut total, mut i) = (self.0[0], 1);
        while i < N {
            (total, i) = (total + self.0[i], i + 1);
        }
        total
    }
}

/// Defines methods that call the method of the same name on each member.
macro_rules! member_by_member {
    ($($name:ident($($operand:ident),*)),*) => {$(
        #[inline(always)]
        fn $name(mut self, $($operand: Self),*) -> Self {
            let mut i = 0;
            while i < N {
                self.0[i] = self.0[i].$name($($operand.0[i]),*);
                i += 1;
            }
            self
        }
    )*};
}

macro_rules! operators {
    ($($name:ident $method:ident),*) => {$(
        impl<V: Arithmetic, const N: usize> $name for Group<V, N> {
            type Output = Self;
            member_by_member!($method(other));
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl<V: Arithmetic, const N: usize> Arithmetic for Group<V, N> {
    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self::of(V::splat(value))
    }

    member_by_member!(mul_add(factor, addend), max(other), min(other), shift_into_exponent());
    member_by_member!(if_greater(other, yes, no), if_equal(other, yes), quick_div(divisor));
}
