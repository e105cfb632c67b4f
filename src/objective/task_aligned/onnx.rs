//! Decodes the anchor-free head in ONNX. Its sums over channels are 1x1 convolutions, which every
//! runtime has.

use super::TaskAligned;
use crate::geometry::Size;
use crate::onnx::{Builder, Value, int, ints};
use crate::ops::{Activation, Grids};

pub fn decode(head: &TaskAligned, b: &mut Builder, grids: &Grids, inputs: &[Value]) -> [Value; 2] {
    let (mut boxes, mut scores, first_class) = (Vec::new(), Vec::new(), 4 * head.bins);
    for (input, &cells) in inputs.iter().zip(&grids.levels) {
        let bins = b.slice(input, 1, 0..first_class);
        let distances = if head.bins == 1 { bins } else { mean_bins(b, &bins, head.bins, cells) };
        boxes.push(boxes_at(b, &distances, cells));
        let logits = b.slice(input, 1, first_class..first_class + head.classes);
        let logits = by_anchor(b, &logits, cells, head.classes);
        scores.push(b.activate(&logits, Activation::Logistic));
    }
    [b.concat(&boxes, 1), b.concat(&scores, 1)]
}

/// From `[batch, 4 * bins, y, x]` to the distances `[batch, 4, y, x]`.
fn mean_bins(b: &mut Builder, logits: &Value, bins: usize, cells: Size) -> Value {
    let by_side = b.reshape(logits, &[4, bins, cells.area()]);
    let by_bin = b.transpose(&by_side, &[2, 1, 3]);
    let probabilities = b.node("Softmax", &[&by_bin], [int("axis", 1)]);
    let indices: Vec<_> = (0..bins).map(|bin| bin as f32).collect();
    let means = mix_channels(b, &probabilities, 1, &indices);
    b.reshape(&means, &[4, cells.height, cells.width])
}

/// From distances in strides to each box's centre and size, in fractions of the image.
fn boxes_at(b: &mut Builder, distances: &Value, cells: Size) -> Value {
    let (w, h) = (1.0 / cells.width as f32, 1.0 / cells.height as f32);
    let weights = [
        [-w / 2.0, 0.0, w / 2.0, 0.0],
        [0.0, -h / 2.0, 0.0, h / 2.0],
        [w, 0.0, w, 0.0],
        [0.0, h, 0.0, h],
    ];
    let around_origin = mix_channels(b, distances, 4, weights.as_flattened());
    let around_origin = by_anchor(b, &around_origin, cells, 4);
    let centre = |cell: usize| {
        let (column, row) = ((cell % cells.width) as f32, (cell / cells.width) as f32);
        [(column + 0.5) * w, (row + 0.5) * h, 0.0, 0.0]
    };
    let centres: Vec<_> = (0..cells.area()).flat_map(centre).collect();
    b.apply_const("Add", &around_origin, &[cells.area(), 4], &centres)
}

fn mix_channels(b: &mut Builder, input: &Value, outputs: usize, weights: &[f32]) -> Value {
    let weights = b.floats(&[outputs, weights.len() / outputs, 1, 1], weights);
    b.node("Conv", &[input, &weights], [ints("kernel_shape", &[1, 1])])
}

/// From NCHW to `[batch, anchor, channel]`.
fn by_anchor(b: &mut Builder, input: &Value, cells: Size, channels: usize) -> Value {
    let channels_last = b.transpose(input, &[2, 3, 1]);
    b.reshape(&channels_last, &[cells.area(), channels])
}
