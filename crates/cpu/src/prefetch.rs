//! Fetches what a task needs next while it multiplies, so that memory and arithmetic overlap.

use super::tensor::{CACHE_LINE, Ptr, Tensor};
use std::ops::Range;

/// Prefetches into the L2 cache. Any address is allowed: a prefetch never faults.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    // SAFETY: the instructions are hints, and part of the targets' baselines.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly));
    }
    let _ = address;
}

/// A position in the memory that the micro-kernel prefetches as it goes.
#[derive(Clone, Copy)]
pub struct Cursor {
    at: *const u8,
    step: usize,
}

impl Cursor {
    /// A cursor that passes over `floats` floats in `steps` calls of `advance`.
    #[inline(always)]
    pub fn new(floats: usize, steps: usize) -> Self {
        let step = ((floats * size_of::<f32>()) as u32).div_ceil(steps.max(1) as u32);
        Self { at: std::ptr::null(), step: (step as usize).min(CACHE_LINE * size_of::<f32>()) }
    }

    #[inline(always)]
    pub const fn go_to(&mut self, start: Ptr) {
        self.at = start.0.cast();
    }

    #[inline(always)]
    pub fn advance(&mut self) {
        prefetch(self.at);
        self.at = self.at.wrapping_add(self.step);
    }
}

/// The cache lines of a range of pixels that remain to be prefetched.
#[derive(Clone, Copy, Debug)]
struct Stream {
    next: Ptr,
    lines: usize,
    /// Lines are contiguous within a span, and `gap` floats lie between spans.
    span: usize,
    until_gap: usize,
    gap: usize,
    per_tick: usize,
}

/// Prefetches pixels of two tensors, a few cache lines at each tick of a matrix product.
#[derive(Clone, Copy, Debug)]
pub struct Lookahead([Stream; 2]);

impl Lookahead {
    pub const NONE: Self =
        Self([Stream { next: Ptr::NULL, lines: 0, span: 0, until_gap: 0, gap: 0, per_tick: 0 }; 2]);

    /// Spreads the fetching over `ticks` ticks. Pixels past a tensor's end are left out.
    #[inline]
    pub fn new(pixels: [(Tensor, Range<usize>); 2], ticks: usize) -> Self {
        // More prefetches than a core can have in flight would stall it.
        const MAX_PER_TICK: usize = 24;
        Self(pixels.map(|(tensor, pixels)| {
            let count = pixels.end.min(tensor.pixels()).saturating_sub(pixels.start);
            let per_pixel = tensor.channels.div_ceil(CACHE_LINE);
            let (lines, span, gap) = match tensor.stride.checked_sub(per_pixel * CACHE_LINE) {
                Some(gap @ CACHE_LINE..) => (count * per_pixel, per_pixel, gap),
                _ => ((count * tensor.stride).div_ceil(CACHE_LINE), usize::MAX, 0),
            };
            let per_tick = lines.div_ceil(ticks.max(1)).min(MAX_PER_TICK);
            Stream { next: tensor.pixel(pixels.start), lines, span, until_gap: span, gap, per_tick }
        }))
    }

    #[inline(always)]
    pub fn advance(&mut self) {
        for stream in &mut self.0 {
            if stream.lines == 0 {
                continue;
            }
            let count = stream.per_tick.min(stream.lines);
            let Stream { mut next, mut until_gap, span, gap, .. } = *stream;
            for _ in 0..count {
                prefetch(next.0);
                (next, until_gap) = match until_gap {
                    1 => (next + (CACHE_LINE + gap), span),
                    more => (next + CACHE_LINE, more - 1),
                };
            }
            *stream = Stream { next, until_gap, lines: stream.lines - count, ..*stream };
        }
    }
}
