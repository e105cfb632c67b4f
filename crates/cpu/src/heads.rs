//! Runs detection heads by calling their scalar code, `HeadKernels`. Only the logistic of the
//! outputs, `LogitMath` and the search for overlapping truths (labelled boxes) are vectorised.

use super::activation_fn::logistic;
use super::context::Context;
use super::logits::VectorMath;
use super::packing::transpose;
use super::simd::{MAX_LANES, Vector, for_lanes, vectorized};
use super::tensor::{Ptr, Split, Tensor, chunks, unravel};
use darknet_ops::backend::Store;
use darknet_ops::geometry::Rect;
use darknet_ops::{
    Head, LossInputs, LossSums, LossTotals, MAX_LEVELS, PlaneActivation, Predictions, TruthSearch,
    Truths, View, Word,
};
use std::marker::PhantomData;
use std::ops::Range;

const PIXELS_PER_TASK: usize = 32;

pub fn output<V: Vector>(context: &Context<'_>, head: &Head, offset: usize) {
    let (per_image, activations) = (head.outputs_per_image(), head.kernels.plane_activations());
    let mut outputs = context.store(Store::Outputs, offset, head.inputs[0].images * per_image);
    for input in head.inputs.iter().map(|view| context.tensor(view)) {
        let (area, channels) = (input.height * input.width, input.channels);
        let parts = Split::new(area, 2 * PIXELS_PER_TASK, MAX_LANES);
        let counts = [input.images, parts.count()];
        context.parallel(counts.iter().product(), |task, _| {
            let [image, part] = unravel(task, counts);
            let input = Tensor { start: input.at(image, 0, 0), images: 1, ..input };
            let (outputs, cells) = (outputs + image * per_image, parts.range(part));
            // SAFETY: each task has separate cells.
            unsafe {
                if !activations.is_empty() {
                    return write_planes::<V>(activations, input, cells, outputs);
                }
                for cell in cells {
                    let output = (outputs + cell * channels).slice_mut(channels);
                    head.kernels.activate(input.values(cell), output);
                }
            }
        });
        outputs = outputs + area * channels;
    }
}

/// Transposes some cells of one image to NCHW, and activates them in place.
unsafe fn write_planes<V: Vector>(
    activations: &[PlaneActivation],
    input: Tensor,
    cells: Range<usize>,
    outputs: Ptr,
) {
    vectorized!(V, {
        let (area, planes) = (input.pixels(), outputs + cells.start);
        // SAFETY: the caller guarantees access to these cells of the input and of every plane.
        unsafe {
            let sizes = [cells.len(), input.channels];
            transpose::<V>(input.pixel(cells.start), input.stride, sizes, planes, area);
            for (channel, &activation) in (0..input.channels).zip(activations.iter().cycle()) {
                let (plane, scale) = (planes + channel * area, activation.scale);
                for_lanes!(V, cells.len(), |i, lanes| {
                    let mut value: V = (plane + i).load(lanes);
                    if activation.logistic {
                        value = logistic(value);
                    }
                    if scale != 1.0 {
                        value = value.scale_add(scale, V::splat(-0.5 * (scale - 1.0)));
                    }
                    (plane + i).store(value, lanes);
                });
            }
        }
    });
}

pub fn loss<V: Vector>(context: &mut Context<'_>, head: &Head, index: usize, gradients: &[View]) {
    let (inputs, kernels, images) = (context.inputs, &*head.kernels, gradients[0].images);
    let split = |view: &View| Split::new(view.pixels(), PIXELS_PER_TASK, 1);
    let all_tasks: usize = gradients.iter().map(|view| split(view).count()).sum();
    let words = kernels.match_words(&head.grids, images);
    let partials = context.workspace(all_tasks * LossSums::FLOATS);
    let matches = context.workspace(words);
    if !context.is_running() {
        return;
    }

    let mut levels = [Predictions::default(); MAX_LEVELS];
    for (level, view) in levels.iter_mut().zip(&head.inputs) {
        let Tensor { start, channels, stride, .. } = context.tensor(view);
        // SAFETY: the view lies in its buffer, which this op does not write.
        let values = unsafe { start.slice((view.pixels() - 1) * stride + channels) };
        *level = Predictions { values, channels, stride };
    }
    let batch = LossInputs {
        grids: &head.grids,
        images,
        levels: &levels[..head.inputs.len()],
        truths: inputs.truths,
        search: &Edges::<V>::new(context),
        math: &VectorMath::<V>::NEW,
        assignments: &inputs.assignments[index],
        // SAFETY: a word has the layout of a float, and nothing else refers to this workspace.
        matches: unsafe { std::slice::from_raw_parts(matches.0.cast::<Word>(), words) },
        images_seen: inputs.scalars.images_seen,
        progress: inputs.scalars.progress,
    };
    let stages = (0..).map_while(|stage| kernels.match_tasks(&head.grids, images, stage));
    for (stage, tasks) in stages.enumerate() {
        context.parallel(tasks, |task, _| kernels.match_truths(&batch, stage, task));
    }

    let mut first_partial = partials;
    for (level, view) in gradients.iter().enumerate() {
        let (gradient, tasks) = (context.tensor(view), split(view));
        context.parallel(tasks.count(), |task, _| {
            let mut totals = LossTotals::default();
            // SAFETY: each task writes separate pixels and separate partial sums.
            unsafe {
                for pixel in tasks.range(task) {
                    let values = gradient.pixel(pixel).slice_mut(gradient.channels);
                    totals.add(kernels.loss(&batch, level, pixel, values));
                }
                (first_partial + task * LossSums::FLOATS).0.cast::<LossSums>().write(totals.sums());
            }
        });
        first_partial = first_partial + tasks.count() * LossSums::FLOATS;
    }

    let offset = (inputs.scalars.first_loss as usize + index) * LossSums::FLOATS;
    let (result, mut totals) =
        (context.store(Store::Losses, offset, LossSums::FLOATS), LossTotals::default());
    // SAFETY: no task is running.
    unsafe {
        let partials = bytemuck::cast_slice(partials.slice(all_tasks * LossSums::FLOATS));
        partials.iter().for_each(|&sums| totals.add(sums));
        result.slice_mut(LossSums::FLOATS).copy_from_slice(&totals.sums().0);
    }
}

/// The floats kept for each truth: its left, right, top and bottom edges, and its area.
const EDGES: usize = 5;

pub const fn edge_bytes(truths: usize) -> usize {
    EDGES * truths * size_of::<f32>()
}

/// The truths as a structure of arrays, so that one vector tests several truths at once.
struct Edges<'a, V> {
    truths: Truths<'a>,
    start: Ptr,
    vector: PhantomData<fn() -> V>,
}

impl<'a, V: Vector> Edges<'a, V> {
    fn new(context: &Context<'a>) -> Self {
        let (truths, count) = (context.inputs.truths, context.inputs.truths.boxes.len());
        let start = context.truth_edges(EDGES * count);
        context.parallel(1, |_, _| {
            // SAFETY: this is the only task.
            let arrays = unsafe { start.slice_mut(EDGES * count) };
            for (index, truth) in truths.boxes.iter().enumerate() {
                for (array, edge) in edges(truth.rect).into_iter().enumerate() {
                    arrays[array * count + index] = edge;
                }
            }
        });
        Self { truths, start, vector: PhantomData }
    }

    /// False only if none of these truths has an IoU above `threshold`.
    #[inline(always)]
    fn may_exceed(&self, truths: Range<usize>, predicted: Rect, threshold: f32) -> bool {
        let (count, [left, right, top, bottom, area]) = (self.truths.boxes.len(), edges(predicted));
        // A slightly lower threshold, so that rounding cannot hide a match.
        let threshold = threshold * 0.999;
        let mut excess = V::zero();
        for_lanes!(V, truths.len(), |i, lanes| {
            let mut edges = [V::zero(); EDGES];
            for (array, edge) in edges.iter_mut().enumerate() {
                // SAFETY: `truths` lies inside `boxes`, and `new` wrote every box's edges.
                *edge = unsafe { (self.start + (array * count + truths.start + i)).load(lanes) };
            }
            let width = edges[1].min(V::splat(right)) - edges[0].max(V::splat(left));
            let height = edges[3].min(V::splat(bottom)) - edges[2].max(V::splat(top));
            let intersection = width.max(V::zero()) * height.max(V::zero());
            let union = edges[4] + V::splat(area) - intersection;
            excess = union.scale_add(-threshold, intersection).max(excess);
        });
        excess.to_array()[..V::LANES].iter().fold(false, |any, &excess| any | (excess > 0.0))
    }
}

#[inline(always)]
fn edges(rect: Rect) -> [f32; EDGES] {
    [rect.left(), rect.right(), rect.top(), rect.bottom(), rect.area()]
}

impl<V: Vector> TruthSearch for Edges<'_, V> {
    fn best(&self, image: usize, predicted: Rect, mut threshold: f32) -> Option<(usize, f32)> {
        const TRUTHS_PER_BLOCK: usize = 64;
        let (first, truths) = (self.truths.starts[image] as usize, self.truths.of(image));
        vectorized!(V, {
            let mut best = None;
            for block in chunks(0..truths.len(), TRUTHS_PER_BLOCK) {
                if self.may_exceed(first + block.start..first + block.end, predicted, threshold) {
                    for index in block {
                        let iou = predicted.iou(truths[index].rect);
                        if iou > threshold {
                            (best, threshold) = (Some((index, iou)), iou);
                        }
                    }
                }
            }
            best
        })
    }
}
