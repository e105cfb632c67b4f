//! Tracks the gradient buffer of each forward buffer, and which of its channels are written.
//!
//! A buffer's gradient has its channels in the same order, so a slice applies to both. The first
//! writer of a channel assigns and later ones add; only a partly written view needs zeros.

use crate::ops::{BufferId, Op, Program, Target, View};
use std::ops::Range;

/// A set of channels of one buffer.
#[derive(Clone, Debug, Default)]
pub struct Channels(Vec<Range<usize>>);

impl Channels {
    pub fn insert(&mut self, view: &View) {
        let at = self.0.partition_point(|span| span.start < view.first);
        self.0.insert(at, view.span());
    }

    pub fn overlaps(&self, view: &View) -> bool {
        self.0.iter().any(|span| span.start < view.span().end && view.first < span.end)
    }

    /// The parts of `view` that are not in the set.
    fn gaps(&self, view: &View) -> Vec<View> {
        let (mut next, end) = (view.first, view.span().end);
        let mut gaps = Vec::new();
        for span in self.0.iter().chain([&(end..end)]) {
            if next < span.start.min(end) {
                gaps.push(view.slice(next - view.first, span.start.min(end) - next));
            }
            next = next.max(span.end);
        }
        gaps
    }
}

/// Where the gradient of a whole buffer lies.
#[derive(Clone, Copy)]
struct Place {
    buffer: BufferId,
    first: usize,
    stride: usize,
}

impl Place {
    const fn of(self, value: View) -> View {
        View { buffer: self.buffer, first: self.first + value.first, stride: self.stride, ..value }
    }
}

pub struct Gradients {
    places: Vec<Option<Place>>,
    written: Vec<Channels>,
    /// Backward ops that have been emitted, and not yet appended to the program.
    pub ops: Vec<Op>,
}

impl Gradients {
    pub fn new(buffers: usize) -> Self {
        Self {
            places: vec![None; buffers],
            written: vec![Channels::default(); buffers],
            ops: vec![],
        }
    }

    /// Returns the gradient of `value`, if any op has written to it. Unwritten channels are zeroed.
    pub fn read(&mut self, value: View) -> Option<View> {
        let place = self.places[value.buffer.0]
            .filter(|_| self.written[value.buffer.0].overlaps(&value))?;
        for gap in self.written[value.buffer.0].gaps(&value) {
            self.written[value.buffer.0].insert(&gap);
            self.ops.push(Op::Zero { output: place.of(gap) });
        }
        Some(place.of(value))
    }

    /// Returns the target to which the next op writes its part of the gradient of `value`.
    pub fn write(&mut self, program: &mut Program, value: View) -> Target {
        if let Some(gradient) = self.read(value) {
            return gradient.accumulate();
        }
        self.written[value.buffer.0].insert(&value);
        let new =
            || Place { buffer: program.buffer_like(value.buffer), first: 0, stride: value.stride };
        self.places[value.buffer.0].get_or_insert_with(new).of(value).assign()
    }

    /// Tries to adopt the buffer of `gradient`, which has no later reader, as the gradient of
    /// `value`. Returns false unless both are whole buffers and `value` has no gradient yet.
    pub fn reuse_buffer(&mut self, value: View, gradient: View) -> bool {
        gradient.is_packed() && self.reuse_slice(value, gradient)
    }

    /// Like [`Self::reuse_buffer`], but `gradient` may be a slice of a wider buffer.
    pub fn reuse_slice(&mut self, value: View, gradient: View) -> bool {
        let place =
            Place { buffer: gradient.buffer, first: gradient.first, stride: gradient.stride };
        let fits = value.is_packed() && place.of(value) == gradient;
        let reuses = fits && self.places[value.buffer.0].is_none();
        if reuses {
            self.places[value.buffer.0] = Some(place);
            self.written[value.buffer.0].insert(&value);
        }
        reuses
    }
}
