//! Muon's step, one matrix at a time. `darknet_ops::muon` specifies it.
//!
//! X is held upright, transposed if need be so that it is at least as tall as it is wide. Then the
//! Gram matrix Xᵀ X is the smaller of the two, and every right operand is row-major.

use super::{Step, sum_of_squares};
use crate::context::Context;
use crate::gemm::{Left, Product, Right, tile_rows};
use crate::prefetch::Lookahead;
use crate::simd::Vector;
use crate::tensor::{CACHE_LINE, Ptr, Split, Tensor, chunks, pad_to_odd_lines, unravel};
use darknet_ops::{Trainable, Update, muon};

/// The part of a product that one task computes.
const TASK_ROWS: usize = 48;
const TASK_COLUMNS: usize = 128;

/// Room for the largest matrix of an update.
#[derive(Clone, Copy)]
pub struct Scratch {
    /// X, and the next X.
    upright: [Ptr; 2],
    /// The Gram matrix, and its polynomial.
    square: [Ptr; 2],
}

impl Scratch {
    pub fn reserve(context: &mut Context<'_>, update: &Update) -> Self {
        let mut pair = |rows: fn([usize; 2]) -> usize| {
            let shapes = update.matrices().map(upright_shape);
            let floats = shapes.map(|shape| rows(shape) * pad_to_odd_lines(shape[1])).max();
            [(); 2].map(|()| context.workspace(floats.unwrap_or(0)))
        };
        Self { upright: pair(|[long, _]| long), square: pair(|[_, short]| short) }
    }
}

fn upright_shape(tensor: &Trainable) -> [usize; 2] {
    let [rows, columns] = tensor.matrix_shape();
    [rows.max(columns), rows.min(columns)]
}

pub fn step<V: Vector>(context: &Context<'_>, step: &Step<'_>, tensor: &Trainable, room: Scratch) {
    let [long, short] = upright_shape(tensor);
    let stride = pad_to_odd_lines(short);
    let [mut x, mut next] = room.upright.map(|start| Tensor::rows(start, long, short, stride));
    let [gram, polynomial] = room.square.map(|start| Tensor::rows(start, short, short, stride));
    let (momentum, [p0, p1, p2]) = (step.scalars.momentum, muon::POLYNOMIAL);

    // SAFETY: each element is visited once.
    for_each_element(context, tensor, x, |index, x| unsafe {
        let pull = (1.0 - momentum) * step.clipping * (step.gradients + index).get();
        let z = momentum * (step.muon_momenta + index).get() + pull;
        (step.muon_momenta + index).set(z);
        x.set(momentum * z + pull);
    });
    // SAFETY: no task is running.
    let squares: f64 = (0..long).map(|row| sum_of_squares::<V>(unsafe { x.values(row) })).sum();
    let scale = (squares.sqrt() + f64::from(muon::EPSILON)).recip() as f32;
    for_each_row(context, x, |_, values| values.iter_mut().for_each(|value| *value *= scale));

    for _ in 0..muon::ITERATIONS {
        multiply::<V>(context, gram, |row, k| Left::transposed(x.pixel(k) + row, stride), x);
        multiply::<V>(context, polynomial, |row, k| Left::rows(gram.pixel(row) + k, stride), gram);
        for_each_row(context, polynomial, |row, values| {
            // SAFETY: nothing writes the Gram matrix meanwhile.
            for (value, a) in values.iter_mut().zip(unsafe { gram.values(row) }) {
                *value = p1 * a + p2 * *value;
            }
            values[row] += p0;
        });
        multiply::<V>(context, next, |row, k| Left::rows(x.pixel(row) + k, stride), polynomial);
        (x, next) = (next, x);
    }

    let rate = muon::RATE * step.rate_of(tensor);
    // SAFETY: each element is visited once.
    for_each_element(context, tensor, x, |index, x| unsafe {
        (step.weights + index).set((step.weights + index).get() + rate * x.get());
    });
}

/// Calls `visit` with each element's index among the parameters, and its address in `upright`.
fn for_each_element(
    context: &Context<'_>,
    tensor: &Trainable,
    upright: Tensor,
    visit: impl Fn(usize, Ptr) + Sync,
) {
    let [rows, columns] = tensor.matrix_shape();
    let [row_step, column_step] =
        if rows == upright.pixels() { [upright.stride, 1] } else { [1, upright.stride] };
    // Square tiles use whole cache lines on both sides of a transposition.
    let tasks = Split::new(rows, CACHE_LINE, CACHE_LINE);
    context.parallel(tasks.count(), |task, _| {
        for tile in chunks(0..columns, CACHE_LINE) {
            for row in tasks.range(task) {
                for column in tile.clone() {
                    let index = tensor.param.offset + row * columns + column;
                    visit(index, upright.start + (row * row_step + column * column_step));
                }
            }
        }
    });
}

fn for_each_row(context: &Context<'_>, matrix: Tensor, visit: impl Fn(usize, &mut [f32]) + Sync) {
    let tasks = matrix.split_pixels();
    context.parallel(tasks.count(), |task, _| {
        for row in tasks.range(task) {
            // SAFETY: each task has its own rows.
            visit(row, unsafe { matrix.pixel(row).slice_mut(matrix.channels) });
        }
    });
}

/// `result = left * right`, where `left(row, k)` is the left operand from that element on.
fn multiply<V: Vector>(
    context: &Context<'_>,
    result: Tensor,
    left: impl Fn(usize, usize) -> Left + Sync,
    right: Tensor,
) {
    let rows = Split::new(result.pixels(), TASK_ROWS, tile_rows::<V>(V::PANEL));
    let columns = Split::new(result.channels, TASK_COLUMNS, V::PANEL);
    let (counts, panel_depth) = ([rows.count(), columns.count()], context.panel_depth::<V>());
    context.parallel(counts[0] * counts[1], |task, _| {
        let [row_task, column_task] = unravel(task, counts);
        let (rows, columns) = (rows.range(row_task), columns.range(column_task));
        for depth in chunks(0..right.pixels(), panel_depth.max(1)) {
            let product = Product {
                left: left(rows.start, depth.start),
                right: Right::rows::<V>(right.pixel(depth.start) + columns.start, right.stride),
                result: result.pixel(rows.start) + columns.start,
                result_step: result.stride,
                rows: rows.len(),
                columns: columns.len(),
                depth: depth.len(),
                accumulate: depth.start > 0,
            };
            // SAFETY: each task has its own part of the result, and rows are whole vectors apart.
            unsafe { product.compute::<V>(&mut { Lookahead::NONE }) };
        }
    });
}
