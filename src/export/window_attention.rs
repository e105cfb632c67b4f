//! Attention within windows as ONNX nodes.

use crate::onnx::{Builder, Value, int};
use crate::ops::{Shape, WindowAttention};

pub fn emit(
    b: &mut Builder,
    attention: &WindowAttention,
    x: &Value,
    shape: Shape,
    parameters: &[f32],
) -> Value {
    let WindowAttention { heads, head_width, size, shift, rolls_first, .. } = *attention;
    let extents = [shape.height, shape.width];
    let padded = extents.map(|extent| extent.next_multiple_of(size));
    let [down, across] = padded.map(|extent| extent / size);
    let (channels, tokens, groups) =
        (attention.channels(), attention.tokens(), heads * down * across);
    // The map is rolled while it has one of its two sizes.
    let [early, late] = if rolls_first { [shift, [0; 2]] } else { [[0; 2], shift] };

    let x = roll(b, x, extents, early);
    let x = pad(b, &x, extents, padded, &parameters[attention.biases.range()]);
    let x = roll(b, &x, padded, late);
    let mut operand = |part: usize, axes: [usize; 6], matrix: [usize; 2]| {
        let operand = b.slice(&x, 1, part * channels..(part + 1) * channels);
        let cut = b.reshape(&operand, &[heads, head_width, down, size, across, size]);
        let windows = b.transpose(&cut, &axes);
        b.reshape(&windows, &[groups, matrix[0], matrix[1]])
    };
    let [queries, values] =
        [0, 2].map(|part| operand(part, [1, 3, 5, 4, 6, 2], [tokens, head_width]));
    let keys = operand(1, [1, 3, 5, 2, 4, 6], [head_width, tokens]);

    let queries = b.apply_scalar("Mul", &queries, attention.scale() as f32);
    let products = b.apply("MatMul", &[&queries, &keys]);
    let logits = add_biases(b, attention, &products, extents, &parameters[attention.table.range()]);
    let weights = b.node("Softmax", &[&logits], [int("axis", 3)]);
    let results = b.apply("MatMul", &[&weights, &values]);

    let windows = b.reshape(&results, &[heads, down, across, size, size, head_width]);
    let cut = b.transpose(&windows, &[1, 6, 2, 4, 3, 5]);
    let y = b.reshape(&cut, &[channels, padded[0], padded[1]]);
    let mut y = roll_back(b, &y, padded, late);
    for axis in (0..2).filter(|&axis| padded[axis] > extents[axis]) {
        y = b.slice(&y, 2 + axis, 0..extents[axis]);
    }
    roll_back(b, &y, extents, early)
}

/// Rolls a map up and left.
fn roll(b: &mut Builder, x: &Value, extents: [usize; 2], shift: [usize; 2]) -> Value {
    (0..2).fold(x.clone(), |x, axis| match shift[axis] % extents[axis] {
        0 => x,
        cut => {
            let parts = [cut..extents[axis], 0..cut].map(|range| b.slice(&x, 2 + axis, range));
            b.concat(&parts, 2 + axis)
        }
    })
}

fn roll_back(b: &mut Builder, x: &Value, extents: [usize; 2], shift: [usize; 2]) -> Value {
    roll(b, x, extents, [0, 1].map(|axis| extents[axis] - shift[axis] % extents[axis]))
}

/// Pads a map right and below with a value for each channel.
fn pad(b: &mut Builder, x: &Value, from: [usize; 2], to: [usize; 2], values: &[f32]) -> Value {
    if from == to {
        return x.clone();
    }
    let negated: Vec<_> = values.iter().map(|value| -value).collect();
    let lowered = b.apply_const("Add", x, &[values.len(), 1, 1], &negated);
    let pads = b.list(&[0, 0, 0, 0, 0, 0, to[0] - from[0], to[1] - from[1]]);
    let padded = b.apply("Pad", &[&lowered, &pads]);
    b.apply_const("Add", &padded, &[values.len(), 1, 1], values)
}

/// Adds the table's entries, which are the same in all windows, and the mask, which is the same for
/// all heads. Each is broadcast along the last axis, so the logits are transposed to suit.
fn add_biases(
    b: &mut Builder,
    attention: &WindowAttention,
    logits: &Value,
    extents: [usize; 2],
    table: &[f32],
) -> Value {
    let (heads, size, tokens) = (attention.heads, attention.size, attention.tokens());
    let [down, across] = extents.map(|extent| extent.div_ceil(size));
    let (windows, pairs) = (down * across, tokens * tokens);
    let by_head = b.reshape(logits, &[heads, windows, pairs]);
    let entry = |index: usize| {
        let (head, pair) = (index / pairs, index % pairs);
        table[attention.table_row(pair / tokens, pair % tokens) * heads + head]
    };
    let by_pair = b.transpose(&by_head, &[1, 3, 2]);
    let biased = add_to_rows(b, &by_pair, [heads, pairs, windows], entry);
    let by_head = if attention.shift == [0; 2] {
        b.transpose(&biased, &[1, 3, 2])
    } else {
        let [rows, columns] = [(0, down), (1, across)].map(|(axis, count)| {
            let cells = (0..count).flat_map(|index| attention.cells(axis, extents[axis], index));
            cells.map(|(_, is_last)| is_last).collect::<Vec<_>>()
        });
        let mask = |index: usize| {
            let (window, pair) = (index / pairs, index % pairs);
            let region = |token: usize| {
                (
                    rows[window / across * size + token / size],
                    columns[window % across * size + token % size],
                )
            };
            if region(pair / tokens) == region(pair % tokens) { 0.0 } else { WindowAttention::MASK }
        };
        let by_window = b.transpose(&biased, &[3, 2, 1]);
        let masked = add_to_rows(b, &by_window, [windows, pairs, heads], mask);
        b.transpose(&masked, &[3, 1, 2])
    };
    b.reshape(&by_head, &[heads * windows, tokens, tokens])
}

/// Adds `term(n)` to all of row number n. OpenCV 4.6 can do that only to an image's channels.
fn add_to_rows(b: &mut Builder, x: &Value, dims: [usize; 3], term: impl Fn(usize) -> f32) -> Value {
    let rows = dims[0] * dims[1];
    let channels = b.reshape(x, &[rows, dims[2], 1]);
    let sum = b.apply_const("Add", &channels, &[rows, 1, 1], &Vec::from_iter((0..rows).map(term)));
    b.reshape(&sum, &dims)
}
