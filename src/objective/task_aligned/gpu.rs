//! Launches the GPU kernels of the task-aligned head.

use super::{Branch, TaskAligned};
use crate::objective::levels;
use crate::ops::{Argument, Gpu, GpuKernels, Head, Threads, View};
use bytemuck::{NoUninit, bytes_of};

/// The threads that share one truth's candidates, as in `assign.cuh`.
const PICK_THREADS: usize = 64;
/// The blocks among which one image's truths are divided.
const PICK_BLOCKS: usize = 128;
const TARGET_THREADS: usize = 256;

/// The words of `Match`, `Corners` and `Maxima` in the kernels.
pub const MATCH_WORDS: usize = 4;
const CORNERS_WORDS: usize = 5;
const MAXIMA_WORDS: usize = 3;

/// Mirrors `task_aligned::Head` in `assign.cuh`, field for field.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
pub struct DeviceHead {
    predictions: u64,
    maxima: u64,
    totals: u64,
    images: u32,
    levels: u32,
    anchors: u32,
    bins: u32,
    top_k: u32,
    one_to_one: u32,
    size: [f32; 2],
    score_power: f32,
    overlap_power: f32,
    gains: [f32; 3],
    weights: [f32; 2],
    padding: f32,
}

impl GpuKernels for TaskAligned {
    fn output(&self, gpu: &mut dyn Gpu, head: &Head, offset: usize) {
        levels::raw_outputs(gpu, head, offset);
    }

    fn loss(&self, gpu: &mut dyn Gpu, head: &Head, index: usize, gradients: &[View]) {
        let anchors = head.inputs[0].images * head.grids.cells();
        let matches = gpu.workspace(anchors * MATCH_WORDS * size_of::<u32>());
        let matches = Argument::Bytes(bytes_of(&matches));
        let device_head = assign(self, gpu, head, matches);
        let arguments = [
            Argument::Bytes(bytes_of(&device_head)),
            Argument::Tensors(&head.inputs),
            Argument::Labels,
            matches,
            Argument::Tensors(gradients),
            Argument::Scalars,
            Argument::LossScale,
        ];
        gpu.launch(c"task_aligned_regress", Threads::Indices(anchors), &arguments);
        let items = head.inputs[0].pixels() * head.inputs[0].channels;
        gpu.launch(c"task_aligned_loss", Threads::Sum { items, index }, &arguments);
    }
}

/// Queues the assignment, which writes a `Match` for each anchor of each image at `matches`.
pub fn assign(
    options: &TaskAligned,
    gpu: &mut dyn Gpu,
    head: &Head,
    matches: Argument<'_>,
) -> DeviceHead {
    let (images, input) = (head.inputs[0].images, head.grids.input);
    let anchors = images * head.grids.cells();
    let [predictions, maxima, totals] = [anchors * CORNERS_WORDS, anchors * MAXIMA_WORDS, images]
        .map(|words| gpu.workspace(words * size_of::<u32>()));
    let device_head = DeviceHead {
        predictions,
        maxima,
        totals,
        images: images as u32,
        levels: options.levels as u32,
        anchors: head.grids.cells() as u32,
        bins: options.bins as u32,
        top_k: options.top_k as u32,
        one_to_one: (options.branch == Branch::OneToOne).into(),
        size: [input.width as f32, input.height as f32],
        score_power: options.score_power,
        overlap_power: options.overlap_power,
        gains: options.gains,
        weights: options.weights,
        padding: 0.0,
    };
    let (shared, inputs) =
        (Argument::Bytes(bytes_of(&device_head)), Argument::Tensors(&head.inputs));
    let blocks = |per_image, threads| Threads::Blocks { count: images * per_image, threads };
    for (kernel, threads) in [
        (c"task_aligned_decode", Threads::Indices(anchors)),
        (c"task_aligned_pick", blocks(PICK_BLOCKS, PICK_THREADS)),
        (c"task_aligned_resolve", Threads::Indices(anchors)),
        (c"task_aligned_targets", blocks(1, TARGET_THREADS)),
    ] {
        gpu.launch(kernel, threads, &[shared, inputs, Argument::Labels, matches]);
    }
    device_head
}
