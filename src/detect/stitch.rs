//! Joins the boxes of overlapping tiles into those of the whole image.
//!
//! Two tiles saw the same object if their boxes agree within the area that both cover. That holds
//! whether the object is whole in both, or cut by the edge of one or both.

use super::tiles::{Span, Tile};
use super::{Candidate, Detections};
use crate::geometry::{Rect, Size};
use crate::objective::Boxes;

/// The IoU, within the area of both tiles, above which two boxes are one object.
const SAME_OBJECT: f32 = 0.5;
/// The share of an overlap, at a tile's edge, in which a box's centre leaves it to the neighbour.
/// Such a box may be a sliver. Below a half, so that an object in the middle is not lost by both.
const MARGIN: f32 = 1.0 / 3.0;
/// A box with less than this share of another's score does not extend it.
const LEAST_SCORE_RATIO: f32 = 0.25;

/// The low and high edge across, and then down, in pixels of the image.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Edges([[f32; 2]; 2]);

impl Edges {
    fn of_tile(tile: &Tile, edges: impl Fn(&Span) -> [f32; 2]) -> Self {
        Self(tile.spans.each_ref().map(edges))
    }

    fn combine(self, other: Self, axis: impl Fn([f32; 2], [f32; 2]) -> [f32; 2]) -> Self {
        Self([0, 1].map(|index| axis(self.0[index], other.0[index])))
    }

    fn within(self, bounds: Self) -> Self {
        self.combine(bounds, |own, [low, high]| own.map(|edge| edge.max(low).min(high)))
    }

    fn around(self, other: Self) -> Self {
        self.combine(other, |own, other| [own[0].min(other[0]), own[1].max(other[1])])
    }

    fn is_empty(self) -> bool {
        self.0.iter().any(|[low, high]| low >= high)
    }

    fn holds_centre_of(self, other: Self) -> bool {
        let centres = other.0.map(|[low, high]| low.midpoint(high));
        self.0.iter().zip(centres).all(|(&[low, high], centre)| (low..=high).contains(&centre))
    }

    fn rect(self) -> Rect {
        let [[left, right], [top, bottom]] = self.0;
        Rect::from_edges(left, top, right, bottom)
    }
}

/// A span's edges, moved in by a share of each overlap. At the image's border it has no end, since
/// the boxes of Darknet's heads may leave the image.
fn inner_edges(span: &Span, share: f32) -> [f32; 2] {
    let [before, after] = span.shared.map(|shared| shared.map(|pixels| pixels as f32 * share));
    [
        before.map_or(f32::NEG_INFINITY, |margin| span.pixels.start as f32 + margin),
        after.map_or(f32::INFINITY, |margin| span.pixels.end as f32 - margin),
    ]
}

/// A box with one class.
#[derive(Clone, Copy, Debug)]
struct Object {
    edges: Edges,
    /// What the tiles that found it cover.
    view: Edges,
    class: usize,
    score: f32,
    objectness: f32,
}

impl Object {
    fn is_same_as(&self, other: &Self) -> bool {
        let common = |object: &Self| object.edges.within(self.view).within(other.view).rect();
        self.class == other.class && common(self).iou(common(other)) > SAME_OBJECT
    }

    /// The stronger box, extended where the weaker goes beyond what the stronger could see.
    fn joined(self, other: Self) -> Self {
        let (mut strong, weak) =
            if other.score > self.score { (other, self) } else { (self, other) };
        let is_trusted = weak.score >= LEAST_SCORE_RATIO * strong.score;
        for axis in (0..2).filter(|_| is_trusted) {
            let ([low, high], view) = (weak.edges.0[axis], strong.view.0[axis]);
            if low < view[0] {
                strong.edges.0[axis][0] = low;
            }
            if high > view[1] {
                strong.edges.0[axis][1] = high;
            }
        }
        Self { view: self.view.around(other.view), ..strong }
    }
}

#[derive(Debug, Default)]
pub(super) struct Stitcher {
    objects: Vec<Object>,
    /// The indices of the objects that a later tile may also see.
    open: Vec<usize>,
}

impl Stitcher {
    /// Takes the tiles row after row. `found` is in fractions of the tile.
    pub fn add(&mut self, tile: &Tile, found: &Detections) {
        let view = Edges::of_tile(tile, |span| inner_edges(span, 0.0));
        let core = Edges::of_tile(tile, |span| inner_edges(span, MARGIN));
        let pixels =
            Edges::of_tile(tile, |span| [span.pixels.start as f32, span.pixels.end as f32]);
        let mut new = Vec::new();
        for each in found.iter() {
            let (rect, objectness) = (each.rect, each.objectness);
            let fractions = Edges([[rect.left(), rect.right()], [rect.top(), rect.bottom()]]);
            let in_pixels =
                |own: [f32; 2], [low, high]: [f32; 2]| own.map(|at| low + at * (high - low));
            let edges = fractions.combine(pixels, in_pixels).within(view);
            let object = |(class, score)| Some(Object { edges, view, class, score, objectness });
            new.extend(each.classes().filter(|_| core.holds_centre_of(edges)).map(object));
        }

        let objects = &mut self.objects;
        self.open.retain(|&index| objects[index].edges.0[1][1] > view.0[1][0]);
        let is_near = |&index: &usize| !objects[index].edges.within(view).is_empty();
        let mut near: Vec<_> = self.open.iter().copied().filter(is_near).collect();
        // The strongest choose first, and each object is matched once.
        near.sort_by(|&a, &b| objects[b].score.total_cmp(&objects[a].score));
        let score = |object: &Option<Object>| object.map_or(0.0, |object| object.score);
        for index in near {
            let old = objects[index];
            let same = new.iter_mut().filter(|new| new.is_some_and(|new| old.is_same_as(&new)));
            if let Some(best) =
                same.max_by(|a, b| score(a).total_cmp(&score(b))).and_then(Option::take)
            {
                objects[index] = old.joined(best);
            }
        }
        let first = objects.len();
        objects.extend(new.into_iter().flatten());
        self.open.extend(first..objects.len());
    }

    /// Replaces `detections` with the boxes in fractions of the `image`.
    pub fn finish(self, image: Size, detections: &mut Detections) {
        let (width, height) = (image.width as f32, image.height as f32);
        detections.clear();
        // The classes of one box become one detection again.
        for classes in self.objects.chunk_by(|a, b| a.edges == b.edges && a.class < b.class) {
            let (Rect { x, y, w, h }, objectness) =
                (classes[0].edges.rect(), classes[0].objectness);
            let rect = Rect::new(x / width, y / height, w / width, h / height);
            let scores = detections.add(Candidate { rect, objectness, gaussian: None });
            classes.iter().for_each(|object| scores[object.class] = object.score);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::Tiling;
    use super::*;

    /// Boxes that do not touch, from a few pixels to larger than a tile.
    fn scene(random: &mut fastrand::Rng, image: Size) -> Vec<Rect> {
        let mut truths: Vec<Rect> = Vec::new();
        for _ in 0..200 {
            let most = random.choice([20, 80, 300]).unwrap();
            let (w, h) = (random.usize(4..most), random.usize(4..most));
            let (left, top) = (random.usize(..image.width - w), random.usize(..image.height - h));
            let [left, top, right, bottom] = [left, top, left + w, top + h].map(|at| at as f32);
            let rect = Rect::from_edges(left, top, right, bottom);
            if truths.iter().all(|other| other.intersection(rect) == 0.0) {
                truths.push(rect);
            }
        }
        truths
    }

    /// What a perfect detector finds: the visible part of each object, however small.
    fn visible(truths: &[Rect], tile: &Tile, random: &mut fastrand::Rng) -> Detections {
        let (mut found, area) = (Detections::new(2, 0), tile.area());
        let part = |at: f32, span: &std::ops::Range<usize>| {
            ((at - span.start as f32) / span.len() as f32).clamp(0.0, 1.0)
        };
        for (index, truth) in truths.iter().enumerate() {
            let [left, right] = [truth.left(), truth.right()].map(|at| part(at, &area.columns));
            let [top, bottom] = [truth.top(), truth.bottom()].map(|at| part(at, &area.rows));
            let rect = Rect::from_edges(left, top, right, bottom);
            if rect.area() > 0.0 {
                found.add(Candidate { rect, ..Candidate::default() })[index % 2] =
                    0.5 + random.f32();
            }
        }
        found
    }

    #[test]
    fn each_object_is_found_once_and_whole_wherever_tiles_cut_it() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let image = Size::new(random.usize(310..1200), random.usize(310..1200));
            let size = Size::new(random.usize(100..400), random.usize(100..400));
            let tiling = Tiling::new(size, 0.1 + 0.4 * random.f32()).unwrap();
            let (truths, mut stitcher) = (scene(&mut random, image), Stitcher::default());
            for tile in tiling.tiles(image) {
                stitcher.add(&tile, &visible(&truths, &tile, &mut random));
            }
            let mut found = Detections::new(2, 0);
            stitcher.finish(image, &mut found);
            found.scale(image);
            assert_eq!(found.iter().len(), truths.len());
            for (index, truth) in truths.iter().enumerate() {
                let same = found.iter().find(|each| each.rect.iou(*truth) > 0.999);
                assert_eq!(same.and_then(|each| each.best()).map(|best| best.0), Some(index % 2));
            }
        }
    }

    #[test]
    fn a_faint_box_does_not_extend_a_confident_one() {
        let view = |low, high| Edges([[low, high], [0.0, 100.0]]);
        let object = |edges, view, score| Object { edges, view, class: 0, score, objectness: 1.0 };
        let cut = object(view(80.0, 100.0), view(0.0, 100.0), 0.8);
        let whole = |score| object(view(80.0, 130.0), view(75.0, 175.0), score);
        assert_eq!(cut.joined(whole(0.3)).edges, view(80.0, 130.0));
        assert_eq!(cut.joined(whole(0.1)).edges, cut.edges);
    }

    #[test]
    fn boxes_of_one_tile_or_of_two_classes_are_never_joined() {
        let (image, mut stitcher) = (Size::new(150, 100), Stitcher::default());
        let tiles = Tiling::new(Size::new(100, 100), 0.5).unwrap().tiles(image);
        for (tile, (x, class, count)) in tiles.zip([(0.75, 0, 2), (0.25, 1, 1)]) {
            let (mut found, rect) = (Detections::new(2, 0), Rect::new(x, 0.5, 0.2, 0.2));
            (0..count)
                .for_each(|_| found.add(Candidate { rect, ..Candidate::default() })[class] = 0.5);
            stitcher.add(&tile, &found);
        }
        assert_eq!(stitcher.objects.iter().map(|each| each.class).collect::<Vec<_>>(), [0, 0, 1]);
    }
}
