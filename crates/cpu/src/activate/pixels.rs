//! Loads and stores a vector of channels of a few pixels at once.

use crate::prefetch::prefetch;
use crate::simd::{Arithmetic, Group, Vector};
use crate::tensor::Tensor;
use std::ops::Range;

const PIXELS: usize = 4;

pub type Values<V> = Group<V, PIXELS>;

/// Up to `PIXELS` consecutive pixels.
#[derive(Clone, Copy)]
pub struct Pixels {
    first: usize,
    count: usize,
}

impl Pixels {
    #[inline(always)]
    pub fn of(Range { start, end }: Range<usize>) -> impl Iterator<Item = Self> {
        (start..end).step_by(PIXELS).map(move |first| Self { first, count: end - first })
    }

    /// Loads zeros for absent pixels, and prefetches memory further on.
    #[inline(always)]
    pub unsafe fn load<V: Vector>(self, tensor: &Tensor, c: usize, lanes: usize) -> Values<V> {
        const FLOATS_AHEAD: usize = 2048;
        let (mut at, mut values) = ((tensor.pixel(self.first) + c).opaque(), Values::<V>::zero());
        for (i, value) in values.0.iter_mut().enumerate() {
            if i == 0 || i < self.count {
                prefetch((at + FLOATS_AHEAD).0);
                // SAFETY: the caller guarantees access to the channels.
                *value = unsafe { at.load(lanes) };
            }
            at = at + tensor.stride;
        }
        values
    }

    #[inline(always)]
    pub unsafe fn store<V: Vector>(
        self,
        tensor: &Tensor,
        values: Values<V>,
        c: usize,
        lanes: usize,
        streams: bool,
    ) {
        let mut at = (tensor.pixel(self.first) + c).opaque();
        for (i, &value) in values.0.iter().enumerate() {
            if i == 0 || i < self.count {
                // SAFETY: the caller guarantees access to the channels.
                unsafe { at.write(value, lanes, streams) };
            }
            at = at + tensor.stride;
        }
    }
}
