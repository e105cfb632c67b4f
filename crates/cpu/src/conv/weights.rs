//! Packs weights into panels: blocks of columns, as the matrix kernel reads them.

use crate::context::Context;
use crate::packing::{copy, transpose};
use crate::simd::{Vector, vectorized};
use crate::tensor::{Ptr, Tensor};
use darknet_ops::{Filter, Param};
use std::ops::Range;

/// Weights as a matrix, from source to target channels, for each group and tap (filter cell).
#[derive(Clone, Copy, Debug)]
pub struct Weights {
    pub start: Ptr,
    pub taps: usize,
    /// The numbers of filters and of input channels in one group.
    filters: usize,
    inputs: usize,
    /// Whether the source channels are the filters, as in the data gradient.
    transposed: bool,
}

impl Weights {
    pub fn new(context: &Context<'_>, filter: &Filter, filters: usize, transposed: bool) -> Self {
        let taps = filter.window.y.size * filter.window.x.size;
        Self {
            start: context.param(filter.weights),
            taps,
            filters: filters / filter.groups,
            inputs: filter.weights.len / (filters * taps),
            transposed,
        }
    }

    /// For prefetching: the memory of the first group's weights from `sources` to `targets`.
    pub fn rows(&self, sources: Range<usize>, targets: Range<usize>) -> Tensor {
        let (filters, inputs) =
            if self.transposed { (sources, targets) } else { (targets, sources) };
        let start = self.start + (filters.start * self.taps * self.inputs + inputs.start);
        Tensor::rows(start, filters.len() * self.taps, inputs.len(), self.inputs)
    }

    /// Writes a row of `width` floats for each of `sources`, holding the weights of `targets`.
    ///
    /// # Safety
    /// The ranges must lie inside a group, and the rows must not be used by another thread.
    pub unsafe fn pack<V: Vector>(
        self,
        group: usize,
        tap: usize,
        sources: Range<usize>,
        targets: Range<usize>,
        (panel, width): (Ptr, usize),
    ) {
        let filter_step = self.taps * self.inputs;
        let start = self.start + (group * self.filters * filter_step + tap * self.inputs);
        let (rows, columns) = (sources.len(), targets.len());
        vectorized!(V, {
            // SAFETY: the caller guarantees access to the ranges and the panel.
            unsafe {
                if columns < width {
                    panel.slice_mut(rows * width).fill(0.0);
                }
                if self.transposed {
                    for (row, filter) in sources.enumerate() {
                        let from = start + (filter * filter_step + targets.start);
                        copy::<V>(from, panel + row * width, columns);
                    }
                } else {
                    let from = start + (targets.start * filter_step + sources.start);
                    transpose::<V>(from, filter_step, [columns, rows], panel, width);
                }
            }
        });
    }
}

pub fn binarize(context: &Context<'_>, weights: Param, binary: Param, filters: usize) {
    let (from, to, length) = (context.param(weights), context.param(binary), weights.len / filters);
    context.prepare(filters, |filter, _| {
        // SAFETY: each task has a filter of its own.
        let (from, to) = unsafe {
            ((from + filter * length).slice(length), (to + filter * length).slice_mut(length))
        };
        let total: f64 = from.iter().map(|weight| f64::from(weight.abs())).sum();
        let magnitude = (total / length as f64) as f32;
        for (binary, &weight) in to.iter_mut().zip(from) {
            *binary = if weight > 0.0 { magnitude } else { -magnitude };
        }
    });
}
