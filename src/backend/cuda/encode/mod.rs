//! Encodes a program: turns its ops into kernel launches and cuDNN convolutions.
//!
//! The same code runs twice: first with dummy addresses, to measure the memory that the program
//! needs, and then with the addresses of the memory plan. So the two cannot disagree.

mod attention;
mod convolution;
mod direct;
mod elementwise;
mod head;
mod inference;
mod layer_norm;
mod normalize;
mod per_image;
mod tiles;
mod update;
mod window_attention;

use super::abi::{self, Address};
use super::cudnn::{Catalog, Operands, Problem};
use super::launch::{Grid, Launch, Occupancy, SIDE, THREADS, Traversal};
use super::layout::{BumpAllocator, Layout};
use super::streams::StreamId;
use super::upload::InputsRead;
use crate::backend::{Needs, Plan, Store};
use crate::ops::{ChannelProduct, Element, GpuKernels, Head, Op, Param, Program, Target, View};
use bytemuck::NoUninit;
use std::ops::Range;

pub enum Action {
    Launch(Box<Launch>),
    Convolve(Box<Convolution>),
}

/// A cuDNN call, the launches that follow it, and what to do instead if cuDNN cannot run it.
pub struct Convolution {
    pub problem: Problem,
    pub operands: Operands,
    pub then: Vec<Launch>,
    pub fallback: Vec<Action>,
}

/// The work of one op.
pub struct Task {
    pub actions: Vec<Action>,
    pub stream_id: StreamId,
    /// The ranges of `Store::Gradients` that the op changes.
    pub gradients: Vec<Range<usize>>,
}

#[derive(Default)]
pub struct Encoded {
    pub tasks: Vec<Task>,
    /// The launches that convert the weights for cuDNN, or binarise them, after they change.
    pub preparation: Vec<Launch>,
    pub tables: Vec<u8>,
    pub reads: InputsRead,
    pub needs: Needs,
}

/// The properties of the GPU and its settings that the encoding depends on.
#[derive(Clone, Copy)]
pub struct DeviceInfo {
    pub multiprocessors: usize,
    pub element: Element,
}

/// Encodes with dummy addresses. Without a catalog, our own kernels convolve.
pub fn measure(program: &Program, device: DeviceInfo, cudnn: Option<&mut Catalog>) -> Encoded {
    let empty_plan = Plan {
        buffers: vec![0; program.buffers.len()],
        workspaces: vec![0; program.steps.len()],
        prepared: 0,
        needs: Needs::default(),
        bytes: 0,
        live_bytes: 0,
    };
    encode(program, &empty_plan, device, cudnn, &Layout::default(), 0)
}

/// `tables` is the address to which the kernels' constants, `Encoded::tables`, will be uploaded.
pub fn encode(
    program: &Program,
    plan: &Plan,
    device: DeviceInfo,
    cudnn: Option<&mut Catalog>,
    layout: &Layout,
    tables: Address,
) -> Encoded {
    let in_block = |offset: usize| layout.block + offset as Address;
    let mut encoder = Encoder {
        device,
        cudnn,
        trains: program.trains(),
        layout,
        plan,
        loss_scale: if needs_loss_scale(program, device) { layout.loss_scale } else { 0 },
        task: Task::new(),
        workspace: BumpAllocator::default(),
        prepared: BumpAllocator::new(in_block(plan.prepared)),
        side_scratch: 0,
        packings: Vec::new(),
        tables,
        encoded: Encoded::default(),
    };
    for (op, &workspace) in program.ops().zip(&plan.workspaces) {
        encoder.workspace = BumpAllocator::new(in_block(workspace));
        encoder.op(op);
        encoder.encoded.needs.workspaces.push(encoder.workspace.used);
        encoder.encoded.tasks.push(std::mem::replace(&mut encoder.task, Task::new()));
    }
    encoder.pack_weights();
    let Encoder { mut encoded, prepared, side_scratch, .. } = encoder;
    encoded.needs.prepared = prepared.used + side_scratch;
    let on_side = |step: &usize| encoded.tasks[*step].stream_id == StreamId::Side;
    encoded.needs.background = (0..encoded.tasks.len()).filter(on_side).collect();
    encoded.needs.tables = encoded.tables.len();
    encoded
}

/// Whether to scale the loss: only in f16, and only if some op removes the scale from a gradient.
fn needs_loss_scale(program: &Program, device: DeviceInfo) -> bool {
    device.element == Element::F16
        && program.ops().any(|op| matches!(op, Op::HeadLoss { .. }))
        && program.ops().any(|op| !op.info().gradients.is_empty())
}

pub fn supports(op: &Op) -> bool {
    match op {
        Op::HeadOutput { head, .. } | Op::HeadLoss { head, .. } => head.kernels.gpu().is_some(),
        Op::Detect(op) => inference::can_detect(op),
        Op::WindowAttention { attention, .. } | Op::WindowAttentionBackward { attention, .. } => {
            attention.head_width <= window_attention::HEAD_WIDTH
        }
        Op::LoadPixels { .. }
        | Op::LoadTiles { .. }
        | Op::LoadPlanes { .. }
        | Op::Resize { .. }
        | Op::Export { .. }
        | Op::Conv(_)
        | Op::ConvBackwardData { .. }
        | Op::ConvBackwardWeights { .. }
        | Op::Binarize { .. }
        | Op::Moments { .. }
        | Op::Activate { .. }
        | Op::ActivateBackward(_)
        | Op::BiasBackward { .. }
        | Op::NormalizeChannels { .. }
        | Op::NormalizeChannelsBackward { .. }
        | Op::LayerNorm { .. }
        | Op::LayerNormBackward { .. }
        | Op::Attention { .. }
        | Op::AttentionBackward { .. }
        | Op::MaxPool { .. }
        | Op::MaxPoolBackward { .. }
        | Op::AveragePool { .. }
        | Op::AveragePoolBackward { .. }
        | Op::Zero { .. }
        | Op::Copy { .. }
        | Op::Upsample { .. }
        | Op::Downsample { .. }
        | Op::Reorder { .. }
        | Op::Multiply { .. }
        | Op::Weigh { .. }
        | Op::WeighBackward { .. }
        | Op::Dropout { .. }
        | Op::DropPath { .. }
        | Op::Update(_) => true,
    }
}

fn kernels_of(head: &Head) -> &dyn GpuKernels {
    head.kernels.gpu().expect("planning has asked `supports`")
}

impl Task {
    fn new() -> Self {
        Self { actions: Vec::new(), stream_id: StreamId::Main, gradients: Vec::new() }
    }
}

struct Encoder<'a> {
    device: DeviceInfo,
    cudnn: Option<&'a mut Catalog>,
    trains: bool,
    layout: &'a Layout,
    plan: &'a Plan,
    /// The address of the f16 loss scale; null if gradients are not scaled.
    loss_scale: Address,
    task: Task,
    workspace: BumpAllocator,
    prepared: BumpAllocator,
    /// The bytes of scratch for weight gradients. Their stream runs out of step with the memory
    /// plan, so this scratch has a fixed place, after the `prepared` (converted) weights.
    side_scratch: usize,
    packings: Vec<abi::Packing>,
    tables: Address,
    encoded: Encoded,
}

impl Encoder<'_> {
    fn op(&mut self, op: &Op) {
        match op {
            Op::LoadPixels { output } => self.load_pixels(output),
            Op::LoadTiles { output } => self.load_tiles(output),
            Op::LoadPlanes { offset, output } => self.load_planes(*offset, output),
            Op::Resize { output } => self.resize(output),
            Op::Export { input, offset } => self.export(input, *offset),
            Op::Conv(conv) => self.conv(conv),
            Op::ConvBackwardData { filter, output_gradient, input_gradient } => {
                self.conv_backward_data(filter, output_gradient, input_gradient);
            }
            Op::ConvBackwardWeights { filter, input, output_gradient } => {
                self.conv_backward_weights(filter, input, output_gradient);
            }
            Op::Binarize { weights, binary, filters } => self.binarize(*weights, *binary, *filters),
            Op::Moments { input, statistics } => self.moments(input, statistics),
            Op::Activate { input, pointwise, residual, output } => {
                self.activate(input, pointwise, *residual, output);
            }
            Op::ActivateBackward(op) => self.activate_backward(op),
            Op::BiasBackward { output_gradient, biases } => {
                self.bias_backward(output_gradient, *biases);
            }
            Op::NormalizeChannels { kind, input, output } => self.normalize(*kind, input, output),
            Op::NormalizeChannelsBackward { kind, output, output_gradient, input_gradient } => {
                self.normalize_backward(*kind, output, output_gradient, input_gradient);
            }
            Op::LayerNorm { norm, input, output } => self.layer_norm(norm, input, output),
            Op::LayerNormBackward { norm, input, output_gradient, input_gradient, learn } => {
                self.layer_norm_backward(norm, [input, output_gradient], input_gradient, *learn);
            }
            Op::Attention { attention, input, output } => self.attention(*attention, input, output),
            Op::AttentionBackward { attention, input, output_gradient, input_gradient } => {
                self.attention_backward(*attention, input, output_gradient, input_gradient);
            }
            Op::WindowAttention { attention, input, output } => {
                self.window_attention(attention, input, output);
            }
            Op::WindowAttentionBackward {
                attention,
                input,
                output_gradient,
                input_gradient,
                learn,
            } => {
                self.window_attention_backward(
                    attention,
                    [input, output_gradient],
                    input_gradient,
                    *learn,
                );
            }
            Op::MaxPool { window, input, output, argmax } => {
                self.max_pool(*window, input, output, *argmax);
            }
            Op::MaxPoolBackward { window, argmax, output_gradient, input_gradient } => {
                self.max_pool_backward(*window, [*argmax, *output_gradient], input_gradient);
            }
            Op::AveragePool { window, input, output } if window.is_global(input, output) => {
                let share = 1.0 / (input.height * input.width) as f32;
                self.sum_pixels(share, input, None, &output.assign());
            }
            Op::AveragePool { window, input, output } => {
                let window = abi::Window::from(*window);
                self.map(c"average_pool", |l| l.with(window), &[*input], &output.assign());
            }
            Op::AveragePoolBackward { window, output_gradient, input_gradient } => {
                let (window, inputs) = (abi::Window::from(*window), [*output_gradient]);
                self.map(c"average_pool_backward", |l| l.with(window), &inputs, input_gradient);
            }
            Op::Zero { output } => self.map(c"zero", |l| l, &[], &output.assign()),
            Op::Copy { input, output } => self.copy(input, output),
            Op::Upsample { factor, scale, input, output } => {
                self.map(c"upsample", |l| l.with(*factor as u32).with(*scale), &[*input], output);
            }
            Op::Downsample { factor, scale, input, output } => {
                self.map(c"downsample", |l| l.with(*factor as u32).with(*scale), &[*input], output);
            }
            Op::Reorder { reorder, input, output } => self.reorder(*reorder, input, output),
            Op::Multiply { left, right, output } => {
                match ChannelProduct::of(left, right, &output.view) {
                    Some(ChannelProduct::Scaling) => {
                        self.map(c"scale_channels", |l| l, &[*left, *right], output)
                    }
                    Some(ChannelProduct::Sum) => self.sum_pixels(1.0, left, Some(*right), output),
                    None => self.multiply(left, right, output),
                }
            }
            Op::Weigh { blend, term, input, output } => self.weigh(blend, *term, input, output),
            Op::WeighBackward { blend, term, input, output_gradient } => {
                self.weigh_backward(blend, *term, input, output_gradient);
            }
            Op::DropPath { drop, input, residual, output } => {
                self.drop_path(*drop, input, *residual, output);
            }
            Op::Dropout { dropout, input, output } => self.dropout(dropout, input, output),
            Op::HeadOutput { head, offset } => kernels_of(head).output(self, head, *offset),
            Op::Detect(op) => self.detect(op),
            Op::HeadLoss { head, index, gradients } => {
                kernels_of(head).loss(self, head, *index, gradients);
            }
            Op::Update(update) => self.update(update),
        }
    }

    fn launch(&mut self, launch: Launch) {
        self.task.actions.push(Action::Launch(Box::new(launch)));
    }

    fn tensor(&self, view: &View) -> abi::Tensor {
        let offset = self.plan.buffers[view.buffer.0] + view.first * view.element.bytes();
        abi::Tensor {
            data: self.layout.block + offset as Address,
            element: view.element as u32,
            images: view.images as u32,
            height: view.height as u32,
            width: view.width as u32,
            channels: view.channels as u32,
            stride: view.stride as u32,
            padding: view.padding as u32,
            accumulate: 0,
        }
    }

    fn optional_tensor(&self, view: Option<View>) -> abi::Tensor {
        view.map_or_else(abi::Tensor::default, |view| self.tensor(&view))
    }

    fn target(&self, target: &Target) -> abi::Tensor {
        abi::Tensor { accumulate: target.accumulate.into(), ..self.tensor(&target.view) }
    }

    fn parameter(&self, param: Param) -> Address {
        self.layout.float(Store::Parameters, param.offset)
    }

    /// Returns the address of a gradient, and records that the current task changes it.
    fn gradient(&mut self, param: Param) -> Address {
        self.task.gradients.push(param.range());
        self.layout.float(Store::Gradients, param.offset)
    }

    /// Adds constants that are uploaded when the program is loaded, and returns their address.
    fn table<T: NoUninit>(&mut self, entries: &[T]) -> Address {
        let tables = &mut self.encoded.tables;
        let address = self.tables + tables.len() as Address;
        tables.extend_from_slice(bytemuck::cast_slice(entries));
        tables.resize(tables.len().next_multiple_of(Plan::ALIGNMENT), 0);
        address
    }

    fn traversal(&self, output: &View, inputs: &[View], occupancy: Occupancy) -> Traversal {
        Traversal::new(output, true, inputs, occupancy, self.device.multiprocessors)
    }

    /// Like `traversal`, but each thread takes one channel instead of a vector of them.
    fn scalar_traversal(&self, covered: &View) -> Traversal {
        Traversal::with_lanes(1, covered, Occupancy::DEFAULT, self.device.multiprocessors)
    }

    /// The grid of a kernel that calls `for_each_index`.
    fn grid_1d(&self, count: usize) -> Grid {
        let blocks =
            count.div_ceil(THREADS).min(self.device.multiprocessors * Occupancy::DEFAULT.blocks);
        Grid::new([blocks, 1, 1], [count.clamp(1, THREADS), 1])
    }
}
