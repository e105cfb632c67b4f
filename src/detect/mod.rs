//! Object detection: the [`Detector`], and the [`Detections`] that it returns.

mod dataset;
mod detector;
mod input;
mod neighbours;
mod query;
mod select;
mod settings;
mod stitch;
mod suppress;
mod tiles;

pub use dataset::check_readable;
pub use detector::Detector;
pub use input::Input;
pub use neighbours::Neighbours;
pub use query::Query;
pub use select::Selection;
pub use settings::{DetectionSettings, Nms, letterbox};
pub use suppress::Suppression;
pub use tiles::{DEFAULT_TILE_OVERLAP, Tiling};

use crate::geometry::{Rect, Size};
use crate::image::Span;
use crate::objective::Boxes;
pub use crate::objective::{Candidate, Uncertainty};
use crate::session::Found;

/// One box of [`Detections`].
#[derive(Clone, Copy, Debug)]
pub struct Detection<'a> {
    /// The box's index in the order in which it was decoded or pushed.
    pub index: usize,
    pub rect: Rect,
    pub objectness: f32,
    pub gaussian: Option<Uncertainty>,
    /// The score of each class, or 0 where the score is under the threshold or was suppressed.
    pub scores: &'a [f32],
}

impl<'a> Detection<'a> {
    /// The classes with a score above 0, and their scores.
    pub fn classes(self) -> impl Iterator<Item = (usize, f32)> + Clone + 'a {
        self.scores.iter().copied().enumerate().filter(|&(_, score)| score > 0.0)
    }

    /// The class that scores highest; the first on a tie.
    pub fn best(self) -> Option<(usize, f32)> {
        self.classes().reduce(|best, next| if next.1 > best.1 { next } else { best })
    }
}

/// The boxes of one image. The buffers are reused for the next image.
#[derive(Debug)]
pub struct Detections {
    classes: usize,
    candidates: Vec<Candidate>,
    /// A row of `classes` scores for each candidate.
    scores: Vec<f32>,
    /// Indices into `candidates`, in the order that non-maximum suppression leaves them.
    order: Vec<u32>,
    /// Scratch for sorting: see `suppress::rank_key`.
    ranking: Vec<u64>,
    kept_boxes: Neighbours,
}

/// Returns an empty vector with its pages already touched, so that filling it does not raise RSS.
pub fn resident<T: Clone + Default>(capacity: usize) -> Vec<T> {
    let mut items = Vec::with_capacity(capacity);
    items.resize(capacity, std::hint::black_box(T::default()));
    std::hint::black_box(&mut items).clear();
    items
}

impl Detections {
    /// Allocates for `max_boxes` boxes, so that adding up to that many allocates nothing more.
    pub fn new(classes: usize, max_boxes: usize) -> Self {
        Self {
            classes,
            candidates: resident(max_boxes),
            scores: resident(max_boxes * classes),
            order: resident(max_boxes),
            ranking: resident(max_boxes),
            kept_boxes: Neighbours::new(max_boxes),
        }
    }

    /// The bytes that `new` allocates.
    pub const fn bytes(classes: usize, max_boxes: usize) -> usize {
        let fixed = size_of::<Candidate>() + size_of::<u32>() + size_of::<u64>();
        max_boxes * (fixed + classes * size_of::<f32>()) + Neighbours::bytes(max_boxes)
    }

    pub const fn classes(&self) -> usize {
        self.classes
    }

    pub fn clear(&mut self) {
        self.candidates.clear();
        self.scores.clear();
        self.order.clear();
    }

    /// Adds a box. `scores` has one entry for each class.
    pub fn push(&mut self, candidate: Candidate, scores: &[f32]) {
        self.add(candidate).copy_from_slice(scores);
    }

    /// Replaces the boxes with the candidates that a device found, none of them suppressed yet.
    fn copy_from(&mut self, found: Found<'_>) {
        self.clear();
        for (row, level, scores) in found.iter() {
            self.order.push(self.candidates.len() as u32);
            self.candidates.push(Candidate::of_row(row, level));
            self.scores.extend(scores);
        }
    }

    /// The boxes in Darknet's order. Suppressed ones are still there, with scores of 0.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Detection<'_>> + Clone {
        self.order.iter().map(|&index| {
            let index = index as usize;
            let Candidate { rect, objectness, gaussian } = self.candidates[index];
            let scores = &self.scores[index * self.classes..][..self.classes];
            Detection { index, rect, objectness, gaussian, scores }
        })
    }

    /// Converts boxes from fractions of the `input` to fractions of the image that lies in it.
    pub fn undo_letterbox(&mut self, input: Size, [across, down]: [Span; 2]) {
        let axis = |centre: &mut f32, extent: &mut f32, whole: usize, image: Span| {
            let share = image.length / whole as f32;
            *centre = (*centre - image.start / whole as f32) / share;
            *extent /= share;
        };
        for Candidate { rect, .. } in &mut self.candidates {
            axis(&mut rect.x, &mut rect.w, input.width, across);
            axis(&mut rect.y, &mut rect.h, input.height, down);
        }
    }

    /// Clips boxes, in fractions of the image, to its edges.
    fn clip(&mut self) {
        for Candidate { rect, .. } in &mut self.candidates {
            let edges = [rect.left(), rect.top(), rect.right(), rect.bottom()];
            let [left, top, right, bottom] = edges.map(|edge| edge.clamp(0.0, 1.0));
            *rect = Rect::from_edges(left, top, right, bottom);
        }
    }

    /// Converts the boxes from fractions of the image to pixels.
    pub fn scale(&mut self, image: Size) {
        for Candidate { rect, .. } in &mut self.candidates {
            *rect = in_pixels(*rect, image);
        }
    }

    /// Zeroes each box's scores but the highest.
    fn keep_best_classes(&mut self) {
        for scores in self.scores.chunks_exact_mut(self.classes) {
            let best = scores.iter().copied().fold(0.0, f32::max);
            let class = scores.iter().position(|&score| score == best).unwrap_or(0);
            scores.fill(0.0);
            scores[class] = best;
        }
    }

    /// Zeroes a class's score in every box.
    pub fn drop_class(&mut self, class: usize) {
        for scores in self.scores.chunks_exact_mut(self.classes) {
            scores[class] = 0.0;
        }
    }
}

impl Boxes for Detections {
    fn add(&mut self, candidate: Candidate) -> &mut [f32] {
        let start = self.scores.len();
        self.order.push(self.candidates.len() as u32);
        self.candidates.push(candidate);
        self.scores.resize(start + self.classes, 0.0);
        &mut self.scores[start..]
    }
}

/// Converts a box from fractions of the image to pixels.
pub fn in_pixels(rect: Rect, image: Size) -> Rect {
    let (width, height) = (image.width as f32, image.height as f32);
    Rect::new(rect.x * width, rect.y * height, rect.w * width, rect.h * height)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_box_around_the_letterboxed_content_becomes_the_whole_image() {
        let mut detections = Detections::new(1, 1);
        let rect = Rect::new(0.5, 0.375, 1.0, 0.25);
        detections.push(Candidate { rect, ..Candidate::default() }, &[1.0]);
        let spans = [(0.0, 400.0), (100.0, 200.0)].map(|(start, length)| Span { start, length });
        detections.undo_letterbox(Size::new(400, 400), spans);
        detections.scale(Size::new(800, 400));
        assert_eq!(detections.iter().next().unwrap().rect, Rect::new(400.0, 100.0, 800.0, 200.0));
    }

    #[test]
    fn the_stated_bytes_are_those_taken() {
        let d = Detections::new(7, 100);
        let taken = d.candidates.capacity() * size_of::<Candidate>()
            + (d.scores.capacity() + d.order.capacity()) * 4
            + d.ranking.capacity() * 8
            + Neighbours::bytes(100);
        assert_eq!(Detections::bytes(7, 100), taken);
    }
}
