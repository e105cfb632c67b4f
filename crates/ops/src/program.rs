//! A `Program` is a list of ops and their buffers. `Inputs` is what changes from run to run.

use super::{Assignment, BufferId, Constraints, Element, Op, Shape, Truths, View};
use bytemuck::{Pod, Zeroable};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Program {
    /// The size of each buffer in bytes. Nothing in a buffer outlives a run.
    pub buffers: Vec<usize>,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub op: Op,
    /// The index of the layer that the op came from, for timings and messages only.
    pub layer: usize,
    pub pass: Pass,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    Forward,
    Backward,
    Update,
}

impl Program {
    /// A new buffer of activations, with the element type and stride that `constraints` ask for.
    pub fn tensor(&mut self, images: usize, shape: Shape, constraints: Constraints) -> View {
        let stride = shape.channels.next_multiple_of(constraints.channel_multiple);
        self.buffer(images, shape, stride, constraints.element)
    }

    /// A new buffer for [`Statistics::moments`](super::Statistics::moments).
    pub fn moments(&mut self, channels: usize) -> View {
        self.buffer(1, Shape::new(2, 1, channels), channels, Element::F32)
    }

    /// A new buffer for a max-pool's argmax indices, with the pixel stride of a packed `output`.
    pub fn argmax(&mut self, output: &View, constraints: Constraints) -> View {
        self.tensor(
            output.images,
            output.shape(),
            Constraints { element: Element::U16, ..constraints },
        )
    }

    pub fn buffer_like(&mut self, buffer: BufferId) -> BufferId {
        self.buffers.push(self.buffers[buffer.0]);
        BufferId(self.buffers.len() - 1)
    }

    fn buffer(&mut self, images: usize, shape: Shape, stride: usize, element: Element) -> View {
        let Shape { width, height, channels } = shape;
        self.buffers.push(images * height * width * stride * element.bytes());
        let buffer = BufferId(self.buffers.len() - 1);
        let padding = stride - channels;
        View { buffer, element, images, height, width, channels, first: 0, stride, padding }
    }

    pub fn ops(&self) -> impl Iterator<Item = &Op> {
        self.steps.iter().map(|step| &step.op)
    }

    /// Whether the program trains. Inference runs many times on the same parameters, so backends
    /// keep packed weights between its runs.
    pub fn trains(&self) -> bool {
        self.steps.iter().any(|step| step.pass != Pass::Forward)
    }
}

/// What one run of a program reads from the host.
#[derive(Clone, Copy, Debug, Default)]
pub struct Inputs<'a> {
    /// Bytes for `LoadPixels` or `LoadTiles`, or aligned floats for `LoadPlanes`.
    pub images: &'a [u8],
    pub truths: Truths<'a>,
    /// One list for each head.
    pub assignments: &'a [Vec<Assignment>],
    pub scalars: Scalars,
}

/// The numbers that change between runs. They reach ops through this struct and never as
/// arguments, which a captured GPU graph would freeze.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
pub struct Scalars {
    pub dropout_key: u64,
    /// The iteration being completed, from 1. In an update, the t of Adam's bias correction.
    pub iteration: u32,
    /// The index of the mini-batch's first image in its iteration.
    pub first_image: u32,
    /// The index of the mini-batch's first `LossSums` in `Store::Losses`.
    pub first_loss: u32,
    /// The images trained on so far, this mini-batch included, or `u32::MAX` if they are more.
    pub images_seen: u32,
    /// Not 0 if the update must change nothing, because the rate is not finite.
    pub skip: u32,
    /// DropBlock's strength, which rises from 0 to 1 over the run.
    pub dropblock_ramp: f32,
    /// The weight of this mini-batch in the rolling statistics after the update.
    pub rolling_weight: f32,
    /// The weight that the old rolling statistics keep in the update.
    pub rolling_decay: f32,
    pub rate: f32,
    /// What warm-up adds to the rate of biases.
    pub bias_rate: f32,
    pub momentum: f32,
    /// The number of images in a whole iteration.
    pub batch: f32,
    /// The weight that the old moving average keeps in the update.
    pub average_keep: f32,
    /// How far the run has come, from 0 in its first epoch to 1 in its last.
    pub progress: f32,
}
