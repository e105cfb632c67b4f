//! Raw pointers and tensors that threads share, and helpers that split ranges into tasks.

use super::simd::Vector;
use std::ops::{Add, Range};

/// The number of floats in a cache line.
pub const CACHE_LINE: usize = 16;

/// The address of a float. To dereference it, the caller must know that the floats exist and that
/// no other thread writes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ptr(pub *mut f32);

// SAFETY: a `Ptr` is only an address, and every way to dereference it is unsafe.
unsafe impl Send for Ptr {}
// SAFETY: as above.
unsafe impl Sync for Ptr {}

impl Add<usize> for Ptr {
    type Output = Self;

    #[inline(always)]
    fn add(self, floats: usize) -> Self {
        Self(self.0.wrapping_add(floats))
    }
}

impl Ptr {
    pub const NULL: Self = Self(std::ptr::null_mut());

    /// The same address, hidden from the optimiser. It would otherwise keep a running pointer for
    /// every address that a loop derives from this one, and spill them all.
    #[inline(always)]
    pub fn opaque(mut self) -> Self {
        // SAFETY: there is no instruction.
        #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
        #[expect(clippy::pointers_in_nomem_asm_block, reason = "the pointer is not followed")]
        unsafe {
            std::arch::asm!("/* {} */", inout(reg) self.0, options(pure, nomem, nostack, preserves_flags));
        }
        self
    }

    #[inline(always)]
    pub unsafe fn get(self) -> f32 {
        // SAFETY: the caller guarantees access to the float.
        unsafe { *self.0 }
    }

    #[inline(always)]
    pub unsafe fn set(self, value: f32) {
        // SAFETY: the caller guarantees access to the float.
        unsafe { *self.0 = value }
    }

    #[inline(always)]
    pub unsafe fn load<V: Vector>(self, count: usize) -> V {
        // SAFETY: the caller guarantees access to `count` floats.
        unsafe { V::load(self.0, count) }
    }

    #[inline(always)]
    pub unsafe fn store<V: Vector>(self, value: V, count: usize) {
        // SAFETY: the caller guarantees access to `count` floats.
        unsafe { value.store(self.0, count) }
    }

    /// Stores `value`, and with `streams` a whole one past the caches. See [`Vector::stream`].
    #[inline(always)]
    pub unsafe fn write<V: Vector>(self, value: V, count: usize, streams: bool) {
        // SAFETY: the caller guarantees access to `count` floats, aligned if it streams.
        unsafe {
            if streams && count == V::LANES {
                value.stream(self.0)
            } else {
                self.store(value, count)
            }
        }
    }

    /// Stores `value`, or adds it to what is there.
    #[inline(always)]
    pub unsafe fn put<V: Vector>(self, value: V, count: usize, accumulate: bool) {
        // SAFETY: the caller guarantees access to `count` floats.
        unsafe { self.store(if accumulate { value + self.load(count) } else { value }, count) }
    }

    #[inline(always)]
    pub unsafe fn slice<'a>(self, count: usize) -> &'a [f32] {
        // SAFETY: the caller guarantees access to `count` floats.
        unsafe { std::slice::from_raw_parts(self.0, count) }
    }

    #[inline(always)]
    pub unsafe fn slice_mut<'a>(self, count: usize) -> &'a mut [f32] {
        // SAFETY: the caller guarantees exclusive access to `count` floats.
        unsafe { std::slice::from_raw_parts_mut(self.0, count) }
    }
}

/// A [`View`](darknet_ops::View), resolved to an address in memory.
#[derive(Clone, Copy, Debug)]
pub struct Tensor {
    pub start: Ptr,
    pub images: usize,
    pub height: usize,
    pub width: usize,
    pub channels: usize,
    pub stride: usize,
}

impl Tensor {
    /// Describes a matrix as a tensor that is one pixel high, with a pixel for each matrix row.
    pub const fn rows(start: Ptr, width: usize, channels: usize, stride: usize) -> Self {
        Self { start, images: 1, height: 1, width, channels, stride }
    }

    #[inline(always)]
    pub const fn pixels(&self) -> usize {
        self.images * self.height * self.width
    }

    /// Whether each pixel is whole cache lines.
    pub fn is_aligned(&self) -> bool {
        let start = self.start.0.addr() / size_of::<f32>();
        [start, self.channels, self.stride].iter().all(|floats| floats.is_multiple_of(CACHE_LINE))
    }

    #[inline(always)]
    pub const fn index(&self, image: usize, y: usize, x: usize) -> usize {
        (image * self.height + y) * self.width + x
    }

    #[inline(always)]
    pub const fn position(&self, pixel: usize) -> [usize; 3] {
        let row = pixel / self.width;
        [row / self.height, row % self.height, pixel % self.width]
    }

    #[inline(always)]
    pub fn pixel(&self, pixel: usize) -> Ptr {
        self.start + pixel * self.stride
    }

    #[inline(always)]
    pub fn at(&self, image: usize, y: usize, x: usize) -> Ptr {
        self.pixel(self.index(image, y, x))
    }

    /// # Safety
    /// The pixel must exist, and nothing may write it meanwhile.
    #[inline(always)]
    pub unsafe fn values<'a>(&self, pixel: usize) -> &'a [f32] {
        // SAFETY: the caller guarantees access to the pixel.
        unsafe { self.pixel(pixel).slice(self.channels) }
    }

    #[inline(always)]
    pub fn slice(&self, channels: Range<usize>) -> Self {
        Self { start: self.start + channels.start, channels: channels.len(), ..*self }
    }

    /// The channels of one of `groups` equal groups.
    pub fn group(&self, group: usize, groups: usize) -> Self {
        let channels = self.channels / groups;
        self.slice(group * channels..(group + 1) * channels)
    }

    /// Splits the pixels into tasks for a memory-bound op. The split depends only on the shape, so
    /// sums do not depend on the number of threads.
    pub fn split_pixels(&self) -> Split {
        const MIN_FLOATS: usize = 8192;
        const MAX_TASKS: usize = 256;
        let minimum = MIN_FLOATS.div_ceil(self.channels);
        Split::new(self.pixels(), minimum.max(self.pixels().div_ceil(MAX_TASKS)), 1)
    }
}

/// `0..total`, cut into ranges of `size` and a last one that may be shorter.
#[derive(Clone, Copy, Debug)]
pub struct Split {
    pub total: usize,
    pub size: usize,
}

impl Split {
    /// Splits `total` evenly into ranges of about `maximum` or less, rounded up to `multiple`.
    #[inline]
    pub fn new(total: usize, maximum: usize, multiple: usize) -> Self {
        let count = total.div_ceil(maximum.max(1).next_multiple_of(multiple)).max(1);
        Self { total, size: total.div_ceil(count).max(1).next_multiple_of(multiple) }
    }

    /// The number of ranges. At least 1, so that an empty sum is still written.
    #[inline]
    pub fn count(&self) -> usize {
        self.total.div_ceil(self.size).max(1)
    }

    #[inline]
    pub fn range(&self, index: usize) -> Range<usize> {
        (index * self.size).min(self.total)..((index + 1) * self.size).min(self.total)
    }

    #[inline]
    pub fn ranges(self) -> impl Iterator<Item = Range<usize>> {
        (0..self.count()).map(move |index| self.range(index))
    }
}

#[inline]
pub fn chunks(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    let end = range.end;
    range.step_by(size).map(move |start| start..end.min(start + size))
}

/// Turns a task's number into an index for each of `counts`, the last changing fastest.
#[inline]
pub fn unravel<const N: usize>(mut task: usize, counts: [usize; N]) -> [usize; N] {
    let mut indices = [0; N];
    for (index, count) in indices.iter_mut().zip(counts).rev() {
        (*index, task) = (task % count, task / count);
    }
    indices
}

/// Rounds `floats` up to an odd number of cache lines, so that rows spread over all cache sets.
pub const fn pad_to_odd_lines(floats: usize) -> usize {
    (floats.div_ceil(CACHE_LINE) | 1) * CACHE_LINE
}

/// Shrinks a range from both ends until `keep` holds. For thin borders this beats a division.
#[inline(always)]
pub fn trim(mut range: Range<usize>, keep: impl Fn(usize) -> bool) -> Range<usize> {
    while range.start < range.end && !keep(range.start) {
        range.start += 1;
    }
    while range.start < range.end && !keep(range.end - 1) {
        range.end -= 1;
    }
    range
}
