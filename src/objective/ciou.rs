//! Complete IoU and its true derivative. `ciou.cuh` is the GPU form. Darknet's heads have their own
//! inexact derivative, in `yolo/overlap.rs`.

use std::f32::consts::PI;

/// Added to heights and denominators, so that a box without area divides nothing by 0.
const EPSILON: f32 = 1e-7;
const ASPECT_FACTOR: f32 = 4.0 / (PI * PI);

/// A box by its corners. It keeps its angle, so that comparing two boxes takes no arctangent.
#[derive(Clone, Copy, Debug)]
pub struct Corners {
    /// Left, top, right and bottom.
    pub edges: [f32; 4],
    /// The arctangent of the width over the height.
    pub angle: f32,
}

/// The edges of the box with this centre and size.
#[inline]
pub fn edges_around([x, y, w, h]: [f32; 4]) -> [f32; 4] {
    [x - w / 2.0, y - h / 2.0, x + w / 2.0, y + h / 2.0]
}

#[inline]
fn size([left, top, right, bottom]: [f32; 4]) -> [f32; 2] {
    [right - left, bottom - top + EPSILON]
}

#[inline]
pub fn area(edges: [f32; 4]) -> f32 {
    let [width, height] = size(edges);
    width * height
}

/// The terms of CIoU, which is `iou - separation / diagonal - aspect_weight * aspect`.
struct Terms {
    iou: f32,
    /// Twice the offset of this box's centre from the other's.
    offset: [f32; 2],
    enclosure: [f32; 2],
    /// The squares of the centres' distance and of the enclosing box's diagonal.
    separation: f32,
    diagonal: f32,
    aspect: f32,
    aspect_weight: f32,
}

impl Terms {
    #[inline]
    fn ciou(&self) -> f32 {
        self.iou - self.separation / self.diagonal - self.aspect_weight * self.aspect
    }
}

impl Corners {
    pub fn new(edges: [f32; 4]) -> Self {
        let [width, height] = size(edges);
        Self { edges, angle: (width / height).atan() }
    }

    /// The width and height of the intersection.
    #[inline]
    fn shared(self, other: Self) -> [f32; 2] {
        let (a, b) = (self.edges, other.edges);
        [max(min(a[2], b[2]) - max(a[0], b[0]), 0.0), max(min(a[3], b[3]) - max(a[1], b[1]), 0.0)]
    }

    #[inline]
    fn union(self, other: Self, intersection: f32) -> f32 {
        area(self.edges) + area(other.edges) - intersection + EPSILON
    }

    /// Never below `ciou`, and cheaper.
    #[inline]
    pub fn iou(self, other: Self) -> f32 {
        let [width, height] = self.shared(other);
        width * height / self.union(other, width * height)
    }

    #[inline]
    pub fn ciou(self, other: Self) -> f32 {
        self.terms(other).ciou()
    }

    #[inline]
    fn terms(self, other: Self) -> Terms {
        let (a, b, iou) = (self.edges, other.edges, self.iou(other));
        let [x, y] = [(a[0] - b[0]) + (a[2] - b[2]), (a[1] - b[1]) + (a[3] - b[3])];
        let [width, height] =
            [max(a[2], b[2]) - min(a[0], b[0]), max(a[3], b[3]) - min(a[1], b[1])];
        let aspect = ASPECT_FACTOR * (self.angle - other.angle) * (self.angle - other.angle);
        Terms {
            iou,
            offset: [x, y],
            enclosure: [width, height],
            separation: (x * x + y * y) / 4.0,
            diagonal: width * width + height * height + EPSILON,
            aspect,
            aspect_weight: aspect / (max(1.0 - iou, 0.0) + aspect + EPSILON),
        }
    }

    /// Returns the CIoU and its derivatives by this box's edges, with `aspect_weight` constant.
    pub fn ciou_with_slopes(self, truth: Self) -> (f32, [f32; 4]) {
        let (terms, size, shared) = (self.terms(truth), size(self.edges), self.shared(truth));
        let union = self.union(truth, shared[0] * shared[1]);
        let by_angle = 2.0 * ASPECT_FACTOR * terms.aspect_weight * (self.angle - truth.angle)
            / (size[0] * size[0] + size[1] * size[1]);
        let slopes = std::array::from_fn(|edge| {
            let (axis, across) = (edge % 2, 1 - edge % 2);
            let outwards = if edge < 2 { -1.0 } else { 1.0 };
            // An edge moves either the enclosing box or the intersection.
            let is_outer = outwards * (self.edges[edge] - truth.edges[edge]) > 0.0;
            let by_shared = if is_outer || shared[axis] == 0.0 { 0.0 } else { shared[across] };
            let by_diagonal = if is_outer { 2.0 * terms.enclosure[axis] } else { 0.0 };
            let iou = (by_shared - terms.iou * (size[across] - by_shared)) / union;
            let distance = (outwards * terms.offset[axis] / 2.0
                - terms.separation / terms.diagonal * by_diagonal)
                / terms.diagonal;
            let aspect = by_angle * if axis == 0 { size[1] } else { -size[0] };
            outwards * (iou - distance - aspect)
        });
        (terms.ciou(), slopes)
    }
}

// These are one instruction each, unlike `f32::min` and `f32::max`, which have a rule for NaN.
#[inline]
fn min(a: f32, b: f32) -> f32 {
    if a < b { a } else { b }
}

#[inline]
fn max(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}
