//! The interface between backends and detection heads. Each kind of head implements
//! [`HeadKernels`]. A level is one feature map that a head reads, and a truth is a labelled box.

use crate::geometry::{Rect, Size, Truth};
use crate::{LogitMath, View, logits};
use bytemuck::{Pod, Zeroable};
use std::ffi::CStr;
use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// The most feature maps that one head reads.
pub const MAX_LEVELS: usize = 8;

/// A head's activation, assignment and loss, in scalar code. No method may allocate.
pub trait HeadKernels: Debug + Send + Sync {
    /// The head's name in messages, as in `yolo`.
    fn name(&self) -> &'static str;

    /// If this list is not empty, the outputs are NCHW and channel `c` uses activation `c % len`.
    /// Otherwise they are channels-last, and each pixel passes through `activate`.
    fn plane_activations(&self) -> &[PlaneActivation] {
        &[]
    }

    fn activate(&self, input: &[f32], output: &mut [f32]) {
        output.copy_from_slice(input);
    }

    /// The most assignments that `assign` makes for one truth.
    fn assignments_per_truth(&self) -> usize {
        0
    }

    /// Appends the assignments that follow from the labels alone, sorted. It runs on the host,
    /// before the forward pass.
    fn assign(&self, _grids: &Grids, _truths: Truths<'_>, _assignments: &mut Vec<Assignment>) {}

    /// The length of [`LossInputs::matches`]. It cannot depend on the number of truths, so a
    /// crowded image cannot exhaust memory.
    fn match_words(&self, _grids: &Grids, _images: usize) -> usize {
        0
    }

    /// The number of tasks in a stage of `match_truths`, or `None` after the last stage.
    fn match_tasks(&self, _grids: &Grids, _images: usize, _stage: usize) -> Option<usize> {
        None
    }

    /// Does one task of the assignment that precedes `loss`, on all levels and from this step's
    /// predictions. Stages run in turn. A stage's tasks run at once, and what later stages read
    /// must not depend on their order.
    fn match_truths(&self, _batch: &LossInputs<'_>, _stage: usize, _task: usize) {}

    /// Writes the whole gradient of one pixel, which is `image * cells + cell` of that level, and
    /// returns the pixel's terms of the loss.
    fn loss(
        &self,
        batch: &LossInputs<'_>,
        level: usize,
        pixel: usize,
        gradient: &mut [f32],
    ) -> LossSums;

    /// `None` for a head that runs only on the CPU.
    fn gpu(&self) -> Option<&dyn GpuKernels> {
        None
    }
}

/// The input size of the network, and the size of each feature map that a head reads at it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grids {
    pub input: Size,
    pub levels: Vec<Size>,
}

impl Grids {
    /// The pixels from one cell of a level to the next: across, then down.
    #[inline]
    pub fn stride(&self, level: usize) -> [f32; 2] {
        let (input, cells) = (self.input, self.levels[level]);
        [input.width as f32 / cells.width as f32, input.height as f32 / cells.height as f32]
    }

    /// The number of a level's first cell, if an image's cells are counted level after level.
    #[inline]
    pub fn first_cell(&self, level: usize) -> usize {
        self.levels[..level].iter().map(|cells| cells.area()).sum()
    }

    /// The cells of all levels.
    #[inline]
    pub fn cells(&self) -> usize {
        self.first_cell(self.levels.len())
    }
}

/// A head at one input size, with its operands.
#[derive(Clone, Debug)]
pub struct Head {
    pub kernels: Arc<dyn HeadKernels>,
    pub grids: Grids,
    /// The raw predictions of each level.
    pub inputs: Vec<View>,
}

impl PartialEq for Head {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.kernels, &other.kernels)
            && (&self.grids, &self.inputs) == (&other.grids, &other.inputs)
    }
}

impl Head {
    /// The floats of one image's outputs, which lie level after level.
    pub fn outputs_per_image(&self) -> usize {
        self.inputs.iter().map(|input| input.shape().elements()).sum()
    }
}

/// `y = scale * f(x) - (scale - 1) / 2`, where `f` is the logistic or the identity.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PlaneActivation {
    pub logistic: bool,
    pub scale: f32,
}

impl PlaneActivation {
    #[inline]
    pub fn apply(self, x: f32) -> f32 {
        let value = if self.logistic { logits::logistic(x) } else { x };
        self.scale * value - 0.5 * (self.scale - 1.0)
    }
}

/// The labelled boxes of a mini-batch, image after image.
#[derive(Clone, Copy, Debug, Default)]
pub struct Truths<'a> {
    pub boxes: &'a [Truth],
    /// Image i has `boxes[starts[i]..starts[i + 1]]`.
    pub starts: &'a [u32],
}

impl<'a> Truths<'a> {
    #[inline]
    pub fn of(&self, image: usize) -> &'a [Truth] {
        &self.boxes[self.starts[image] as usize..self.starts[image + 1] as usize]
    }
}

/// Says that anchor number `slot` of a pixel trains on a truth.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
pub struct Assignment {
    /// `image * cells + cell`
    pub pixel: u32,
    /// An index into [`Truths::boxes`].
    pub truth: u32,
    pub slot: u32,
}

/// Finds the truth that best overlaps a prediction. This dominates the loss on crowded images, so a
/// backend may vectorise it.
pub trait TruthSearch: Sync {
    /// The first of the image's truths with the highest `Rect::iou` with `predicted`, as its index
    /// within the image and that IoU, if the IoU is above `threshold`, which is at least 0.
    fn best(&self, image: usize, predicted: Rect, threshold: f32) -> Option<(usize, f32)>;
}

impl TruthSearch for Truths<'_> {
    fn best(&self, image: usize, predicted: Rect, mut threshold: f32) -> Option<(usize, f32)> {
        let mut best = None;
        for (index, truth) in self.of(image).iter().enumerate() {
            let iou = predicted.iou(truth.rect);
            if iou > threshold {
                (best, threshold) = (Some((index, iou)), iou);
            }
        }
        best
    }
}

/// The predictions of one level in host memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct Predictions<'a> {
    pub values: &'a [f32],
    pub channels: usize,
    /// Floats from one pixel to the next.
    pub stride: usize,
}

impl<'a> Predictions<'a> {
    #[inline]
    pub fn pixel(&self, pixel: usize) -> &'a [f32] {
        &self.values[pixel * self.stride..][..self.channels]
    }
}

/// A word of scratch that tasks share, read as an integer or as a float. The end of a stage makes
/// its writes visible to the next.
#[repr(transparent)]
#[derive(Debug)]
pub struct Word(AtomicU32);

impl Word {
    pub const fn new(value: u32) -> Self {
        Self(AtomicU32::new(value))
    }

    #[inline]
    pub fn get(&self) -> u32 {
        self.0.load(Relaxed)
    }

    #[inline]
    pub fn set(&self, value: u32) {
        self.0.store(value, Relaxed);
    }

    #[inline]
    pub fn float(&self) -> f32 {
        f32::from_bits(self.get())
    }

    #[inline]
    pub fn set_float(&self, value: f32) {
        self.set(value.to_bits());
    }

    #[inline]
    pub fn add(&self, term: u32) {
        self.0.fetch_add(term, Relaxed);
    }

    #[inline]
    pub fn set_bits(&self, bits: u32) {
        self.0.fetch_or(bits, Relaxed);
    }
}

/// The data of one mini-batch from which a head computes its loss.
#[derive(Clone, Copy)]
pub struct LossInputs<'a> {
    pub grids: &'a Grids,
    pub images: usize,
    pub levels: &'a [Predictions<'a>],
    pub truths: Truths<'a>,
    pub search: &'a dyn TruthSearch,
    pub math: &'a dyn LogitMath,
    /// The result of [`HeadKernels::assign`].
    pub assignments: &'a [Assignment],
    /// What [`HeadKernels::match_truths`] has written so far. Any other word is arbitrary.
    pub matches: &'a [Word],
    /// As [`Scalars::images_seen`](crate::Scalars::images_seen).
    pub images_seen: u32,
    /// As [`Scalars::progress`](crate::Scalars::progress).
    pub progress: f32,
}

/// Sums over one head and mini-batch, from which the loss and the console's figures follow. The
/// kind of head decides what each of the floats means.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
pub struct LossSums(pub [f32; LossSums::FLOATS]);

impl LossSums {
    pub const FLOATS: usize = 13;
}

/// Adds up `LossSums` in double precision.
#[derive(Clone, Copy, Debug, Default)]
pub struct LossTotals([f64; LossSums::FLOATS]);

impl LossTotals {
    #[inline]
    pub fn add(&mut self, sums: LossSums) {
        self.0.iter_mut().zip(sums.0).for_each(|(total, term)| *total += f64::from(term));
    }

    pub fn sums(&self) -> LossSums {
        LossSums(self.0.map(|total| total as f32))
    }
}

/// Queues the GPU kernels of [`Op::HeadOutput`](crate::Op::HeadOutput) and
/// [`Op::HeadLoss`](crate::Op::HeadLoss), with the fields of those ops as arguments.
pub trait GpuKernels {
    fn output(&self, gpu: &mut dyn Gpu, head: &Head, offset: usize);

    fn loss(&self, gpu: &mut dyn Gpu, head: &Head, index: usize, gradients: &[View]);
}

/// What a GPU backend offers to [`GpuKernels`].
pub trait Gpu {
    /// Uploads `bytes`, and returns the address of the copy, which lasts as long as the program.
    fn table(&mut self, bytes: &[u8]) -> u64;

    /// The device address of scratch that lasts for this op.
    fn workspace(&mut self, bytes: usize) -> u64;

    fn launch(&mut self, kernel: &'static CStr, threads: Threads, arguments: &[Argument<'_>]);
}

/// How a GPU kernel's work is divided among threads.
#[derive(Clone, Copy, Debug)]
pub enum Threads {
    /// The kernel calls `for_each_index` with this count.
    Indices(usize),
    /// Exactly `count` blocks of `threads` threads, in one dimension.
    Blocks { count: usize, threads: usize },
    /// The kernel writes this view, and takes a `Traversal` before its other arguments.
    Traversal(View),
    /// The kernel sums over `items`, and takes `Partials` after its other arguments. The totals
    /// become the `LossSums` of head number `index`.
    Sum { items: usize, index: usize },
}

#[derive(Clone, Copy, Debug)]
pub enum Argument<'a> {
    /// A number or a struct, by value.
    Bytes(&'a [u8]),
    Tensor(View),
    /// The address of an array of tensors.
    Tensors(&'a [View]),
    /// The address of this float of `Store::Outputs`.
    Outputs(usize),
    /// The truths and the assignments.
    Labels,
    Scalars,
    LossScale,
}
