//! The labelled boxes of one image, as scoring sees them.

use crate::geometry::{Rect, Truth};

#[derive(Clone, Copy, Debug, Default)]
pub struct GroundTruth<'a> {
    pub truths: &'a [Truth],
    /// Missing one of these is no error, and neither is detecting one.
    pub difficult: &'a [Truth],
    /// Regions in which any number of detections of their class are ignored.
    pub crowds: &'a [Truth],
    /// The area in pixels of each truth's object. If empty, the boxes' own areas count.
    pub areas: &'a [f32],
}

impl GroundTruth<'_> {
    /// The largest share of a detection that lies in one crowd of its class.
    pub fn crowd_overlap(&self, rect: Rect, class: usize) -> f32 {
        let crowds = self.crowds.iter().filter(|crowd| crowd.class as usize == class);
        crowds.map(|crowd| crowd.rect.intersection(rect) / rect.area()).fold(0.0, f32::max)
    }
}

#[cfg(test)]
impl<'a> GroundTruth<'a> {
    pub fn new(truths: &'a [Truth], difficult: &'a [Truth]) -> Self {
        Self { truths, difficult, ..Self::default() }
    }
}
