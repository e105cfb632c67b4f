//! Anchors that fit a set of box shapes: k-means under the distance 1 - IoU.

use crate::geometry::{Size, Truth};
use crate::rng::{Purpose, Rng};

/// A width and a height, in any one unit.
pub type Shape = [f32; 2];

const ATTEMPTS: u64 = 5;
const MAX_ROUNDS: usize = 1000;
/// Larger sets are subsampled to this many shapes, which is enough for stable cluster means.
const MAX_SHAPES: usize = 50_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Fit {
    /// Sorted by ascending area.
    pub anchors: Vec<Shape>,
    pub rounds: usize,
}

/// The shapes of an image's boxes in the pixels of `input`. With `letterboxed`, which is the
/// image's size, the image keeps its aspect ratio; otherwise it is stretched.
pub fn shapes_in(
    input: Size,
    letterboxed: Option<Size>,
    truths: &[Truth],
) -> impl Iterator<Item = Shape> {
    let sides = |size: Size| [size.width as f32, size.height as f32];
    let ([width, height], image) = (sides(input), letterboxed.map(sides));
    let [width, height] = image.map_or([width, height], |[w, h]| {
        let scale = (width / w).min(height / h);
        [w * scale, h * scale]
    });
    truths.iter().map(move |truth| [truth.rect.w * width, truth.rect.h * height])
}

/// Fits `count` anchors, keeping the best of `ATTEMPTS` runs of k-means. Returns `None` if no shape
/// has an area. With fewer distinct shapes than `count`, anchors repeat.
pub fn fit(shapes: &[Shape], count: usize, seed: u64) -> Option<Fit> {
    let mut shapes: Vec<Shape> =
        shapes.iter().copied().filter(|&[w, h]| w > 0.0 && h > 0.0).collect();
    if shapes.is_empty() {
        return None;
    }
    if shapes.len() > MAX_SHAPES {
        Rng::new(seed, Purpose::Anchors, &[]).shuffle(&mut shapes);
        shapes.truncate(MAX_SHAPES);
    }
    let attempts = (0..ATTEMPTS).map(|attempt| {
        let mut rng = Rng::new(seed, Purpose::Anchors, &[attempt]);
        let fit = k_means(&shapes, initial_centres(&shapes, count, &mut rng));
        (mean_iou(&shapes, &fit.anchors), fit)
    });
    let (_, mut best) = attempts.max_by(|a, b| a.0.total_cmp(&b.0))?;
    best.anchors.sort_by(|a, b| (a[0] * a[1]).total_cmp(&(b[0] * b[1])));
    Some(best)
}

pub fn best_iou(shape: Shape, anchors: &[Shape]) -> f32 {
    nearest(shape, anchors).1
}

/// The mean of `best_iou`; 0 without shapes.
pub fn mean_iou(shapes: &[Shape], anchors: &[Shape]) -> f64 {
    let sum = shapes.iter().fold(0.0, |sum, &shape| sum + f64::from(best_iou(shape, anchors)));
    sum / shapes.len().max(1) as f64
}

/// Returns the index of the anchor that fits a shape best, and their IoU.
pub fn nearest([w, h]: Shape, anchors: &[Shape]) -> (usize, f32) {
    let ious = anchors.iter().map(|&[anchor_w, anchor_h]| {
        let intersection = w.min(anchor_w) * h.min(anchor_h);
        intersection / (w * h + anchor_w * anchor_h - intersection)
    });
    ious.enumerate().fold((0, 0.0), |best, next| if next.1 > best.1 { next } else { best })
}

/// k-means++: a shape's chance to become a centre grows with its distance from earlier centres.
fn initial_centres(shapes: &[Shape], count: usize, rng: &mut Rng) -> Vec<Shape> {
    let mut weights = vec![1.0_f64; shapes.len()];
    let mut draw = || {
        let mut rest = f64::from(rng.unit()) * weights.iter().sum::<f64>();
        let drawn = weights.iter().position(|weight| {
            rest -= weight;
            rest < 0.0
        });
        let centre = shapes[drawn.unwrap_or(0)];
        for (weight, &shape) in weights.iter_mut().zip(shapes) {
            *weight = weight.min(f64::from(1.0 - best_iou(shape, &[centre])).powi(2));
        }
        centre
    };
    (0..count).map(|_| draw()).collect()
}

fn k_means(shapes: &[Shape], mut anchors: Vec<Shape>) -> Fit {
    for round in 1..=MAX_ROUNDS {
        let mut sums = vec![[0.0_f64; 3]; anchors.len()];
        for &[w, h] in shapes {
            if let Some(sum) = sums.get_mut(nearest([w, h], &anchors).0) {
                *sum = [sum[0] + f64::from(w), sum[1] + f64::from(h), sum[2] + 1.0];
            }
        }
        let mean = |(&[w, h, members], &old): (&[f64; 3], &Shape)| {
            if members > 0.0 { [(w / members) as f32, (h / members) as f32] } else { old }
        };
        let means: Vec<Shape> = sums.iter().zip(&anchors).map(mean).collect();
        if means == anchors {
            return Fit { anchors, rounds: round };
        }
        anchors = means;
    }
    Fit { anchors, rounds: MAX_ROUNDS }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recovers_the_centres_of_clusters() {
        let centres = [[10.0, 12.0], [60.0, 20.0], [30.0, 90.0], [200.0, 180.0]];
        let mut rng = Rng::new(5, Purpose::TestData, &[]);
        let mut shapes: Vec<Shape> =
            (0..400).map(|i| centres[i % 4].map(|side| side * rng.uniform(0.9, 1.1))).collect();
        shapes.push([0.0, 0.0]);
        let anchors = fit(&shapes, 4, 0).unwrap().anchors;
        for (anchor, centre) in anchors.iter().zip(centres) {
            assert!(best_iou(*anchor, &[centre]) > 0.96, "{anchors:?}");
        }
        assert!((0.85..0.95).contains(&mean_iou(&shapes, &anchors)));
    }

    #[test]
    fn too_few_shapes_repeat_and_none_fit_nothing() {
        assert_eq!(fit(&[[3.0, 4.0]], 3, 0).unwrap().anchors, [[3.0, 4.0]; 3]);
        assert_eq!(fit(&[[0.0, 4.0]], 3, 0), None);
    }
}
