//! The loss of one anchor, and its negative gradient.

use super::{TaskAligned, assign, edges_at};
use crate::geometry::Rect;
use crate::objective::ciou::{Corners, edges_around};
use crate::ops::{LogitMath, LossInputs, LossSums, ScalarMath};

/// The sums are the box, class and distance losses, times their gains and the number of images,
/// and then their total times the head's weight, which is what training minimises.
pub fn of_anchor(
    head: &TaskAligned,
    batch: &LossInputs<'_>,
    level: usize,
    pixel: usize,
    gradient: &mut [f32],
) -> LossSums {
    let cells = batch.grids.levels[level];
    let (image, cell) = (pixel / cells.area(), pixel % cells.area());
    let scale = batch.images as f32 / assign::total(batch).max(1.0);
    let [box_gain, class_gain, distance_gain] = head.gains.map(|gain| gain * scale);
    let [first, last] = head.weights;
    let weight = first + (last - first) * batch.progress;

    let (bins, logits) = head.split(batch.levels[level].pixel(pixel));
    let (of_bins, of_logits) = gradient.split_at_mut(bins.len());
    let mut class_loss = batch.math.background_loss(logits, -weight * class_gain, of_logits);
    let (mut box_loss, mut distance_loss) = (0.0, 0.0);
    match assign::assigned(batch, image, batch.grids.first_cell(level) + cell) {
        None => of_bins.fill(0.0),
        Some((truth, target)) => {
            let truth = batch.truths.of(image)[truth];
            class_loss -= target * logits[truth.class as usize];
            of_logits[truth.class as usize] += weight * class_gain * target;

            let anchor = Anchor {
                bins,
                at: [cell % cells.width, cell / cells.width],
                cells: [cells.width as f32, cells.height as f32],
            };
            let factors = [box_gain, distance_gain].map(|gain| -weight * gain * target);
            [box_loss, distance_loss] =
                anchor.regress(head, batch.math, truth.rect, factors, of_bins).map(|x| target * x);
        }
    }
    let parts = [box_gain * box_loss, class_gain * class_loss, distance_gain * distance_loss];
    let mut sums = LossSums::default();
    sums.0[..3].copy_from_slice(&parts);
    sums.0[3] = weight * parts.iter().sum::<f32>();
    sums
}

struct Anchor<'a> {
    bins: &'a [f32],
    /// The column and the row.
    at: [usize; 2],
    /// The width and the height of the level.
    cells: [f32; 2],
}

impl Anchor<'_> {
    /// Returns the box loss and the distance loss, and writes the sum of their derivatives times
    /// their `factors`. Lengths are in strides.
    fn regress(
        &self,
        head: &TaskAligned,
        math: &dyn LogitMath,
        Rect { x, y, w, h }: Rect,
        [box_factor, distance_factor]: [f32; 2],
        gradient: &mut [f32],
    ) -> [f32; 2] {
        let ([width, height], distances) = (self.cells, head.distances(self.bins, math));
        let truth = Corners::new(edges_around([x * width, y * height, w * width, h * height]));
        let predicted = Corners::new(edges_at(self.at, distances, [1.0; 2]));
        let ((ciou, slopes), mut distance_loss) = (predicted.ciou_with_slopes(truth), 0.0);
        let sides = self.bins.chunks_exact(head.bins).zip(gradient.chunks_exact_mut(head.bins));
        for (side, (bins, gradient)) in sides.enumerate() {
            let (axis, outwards) = (side % 2, if side < 2 { -1.0 } else { 1.0 });
            let wanted = outwards * (truth.edges[side] - (self.at[axis] as f32 + 0.5));
            let by_distance = -box_factor * outwards * slopes[side];
            if let [only] = gradient {
                let error = (distances[side] - wanted) / self.cells[axis];
                let sign = f32::from(error > 0.0) - f32::from(error < 0.0);
                *only = by_distance + distance_factor / 4.0 * sign / self.cells[axis];
                distance_loss += error.abs();
            } else {
                let wanted = wanted.max(0.0).min(head.bins as f32 - 1.01);
                let (below, share_above) = (wanted as usize, wanted.fract());
                let log_sum = softmax(bins, gradient);
                for (bin, slope) in gradient.iter_mut().enumerate() {
                    *slope *= by_distance * (bin as f32 - distances[side]) + distance_factor / 4.0;
                }
                for (bin, share) in [(below, 1.0 - share_above), (below + 1, share_above)] {
                    gradient[bin] -= distance_factor / 4.0 * share;
                    distance_loss += share * (log_sum - bins[bin]);
                }
            }
        }
        [1.0 - ciou, distance_loss / 4.0]
    }
}

/// Writes the softmax, and returns the logarithm of the sum of the exponentials.
fn softmax(logits: &[f32], probabilities: &mut [f32]) -> f32 {
    let largest = ScalarMath.max(logits);
    probabilities.iter_mut().zip(logits).for_each(|(p, logit)| *p = (logit - largest).exp());
    let sum: f32 = probabilities.iter().sum();
    probabilities.iter_mut().for_each(|p| *p /= sum);
    largest + sum.ln()
}
