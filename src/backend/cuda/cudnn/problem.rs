//! A `Problem` is the forward or a backward pass of one convolution, as cuDNN is asked to run it.

use super::api::attribute::*;
use super::api::{
    Api, Boolean, ConvolutionMode, DataType, Descriptor, DevicePointer, Kind, PointwiseMode,
    RawDescriptor,
};
use crate::error::Result;
use crate::ops::{Axis, Element, Shape, Window};
use std::fmt;

/// Mirrored in `kernels/engine_check.cuh`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    Forward,
    BackwardData,
    BackwardWeights,
}

/// What follows a forward pass in the same kernel. For anything more, such as a leaky ReLU, cuDNN
/// has only engines that it must compile first, which takes half a second a convolution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Epilogue {
    None,
    Bias,
    BiasRelu,
}

/// All tensors are contiguous and channels-last; their channel counts include any padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Problem {
    pub direction: Direction,
    pub element: Element,
    pub images: usize,
    pub input: Shape,
    pub output: Shape,
    pub window: Window,
    pub groups: usize,
    /// Whether the result is added to the destination instead of overwriting it.
    pub accumulate: bool,
    pub epilogue: Epilogue,
}

/// What problems have in common that differ only in their width and height, and by less than a
/// factor of two in area. The same engines suit them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct SizeClass {
    at_one_pixel: Problem,
    log2_area: u32,
}

/// The addresses of the three tensors or their gradients, and of the workspace.
#[derive(Clone, Copy, Debug)]
pub struct Operands {
    pub weights: u64,
    pub input: u64,
    pub output: u64,
    /// One for each output channel, of the problem's element type, if it has an epilogue.
    pub biases: Option<u64>,
    pub workspace: u64,
    pub workspace_bytes: usize,
    /// Where engines are tried on random weights: `weights`, unless those are the parameters.
    pub trial_weights: u64,
}

/// A problem's operations, and the descriptors that they refer to, which must stay alive.
#[derive(Default)]
pub(super) struct Operations {
    pub sequence: Vec<RawDescriptor>,
    descriptors: Vec<Descriptor>,
}

impl Operations {
    fn keep(&mut self, unfinished: Descriptor) -> Result<RawDescriptor> {
        Ok(self.descriptors.push_mut(unfinished.finalize()?).raw())
    }

    fn append(&mut self, unfinished: Descriptor) -> Result<()> {
        self.keep(unfinished).map(|operation| self.sequence.push(operation))
    }
}

/// The ids of the weights, input, output and biases. Those of an epilogue's virtual tensors are less.
const IDS: [i64; 4] = [b'w' as i64, b'x' as i64, b'y' as i64, b'b' as i64];
const ALIGNMENT: i64 = 16;

impl Problem {
    /// The shape of one filter.
    pub fn filter(&self) -> Shape {
        Shape::new(self.window.x.size, self.window.y.size, self.input.channels / self.groups)
    }

    pub(super) fn biases(&self) -> Shape {
        Shape::new(1, 1, self.output.channels)
    }

    /// The number of weights.
    pub fn weights(&self) -> usize {
        self.output.channels * self.filter().elements()
    }

    pub(super) fn operand_bytes(&self) -> usize {
        let activations = self.images * (self.input.elements() + self.output.elements());
        (activations + self.weights()) * self.element.bytes()
    }

    pub(super) fn size_class(&self) -> SizeClass {
        let [input, output] = [self.input, self.output].map(|map| Shape::new(1, 1, map.channels));
        let log2_area = self.output.size().area().max(1).ilog2();
        SizeClass { at_one_pixel: Self { input, output, ..*self }, log2_area }
    }

    pub(super) fn describe(&self, api: &'static Api) -> Result<Operations> {
        let (mut all, element) = (Operations::default(), self.element);
        let convolution = all.keep(self.describe_window(api)?)?;
        let weights =
            all.keep(tensor(api, IDS[0], element, self.output.channels, self.filter())?)?;
        let input = all.keep(tensor(api, IDS[1], element, self.images, self.input)?)?;
        let stages: &[_] = match self.epilogue {
            Epilogue::None => &[],
            Epilogue::Bias => &[PointwiseMode::ADD],
            Epilogue::BiasRelu => &[PointwiseMode::ADD, PointwiseMode::RELU],
        };
        // The result of the convolution, then of each stage. Only the last is stored.
        let mut results = Vec::new();
        for id in 1..=stages.len() as i64 {
            let unstored = tensor(api, id, Element::F32, self.images, self.output)?;
            results.push(all.keep(unstored.with(TENSOR_IS_VIRTUAL, &[Boolean::TRUE])?)?);
        }
        results.push(all.keep(tensor(api, IDS[2], element, self.images, self.output)?)?);

        let (kind, first) = match self.direction {
            Direction::Forward => (Kind::Forward, FORWARD),
            Direction::BackwardData => (Kind::BackwardData, BACKWARD_DATA),
            Direction::BackwardWeights => (Kind::BackwardFilter, BACKWARD_FILTER),
        };
        let operation = Descriptor::new(api, kind)?
            .with(first, &[1.0_f32])?
            .with(first + 1, &[f32::from(self.accumulate)])?
            .with(first + 2, &[convolution])?
            .with(first + 3, &[weights])?
            .with(first + 4, &[input])?
            .with(first + 5, &results[..1])?;
        all.append(operation)?;

        for (&mode, ends) in stages.iter().zip(results.windows(2)) {
            let function = Descriptor::new(api, Kind::Pointwise)?
                .with(POINTWISE_MODE, &[mode])?
                .with(POINTWISE_COMPUTE_TYPE, &[DataType::FLOAT])?;
            let mut operation = Descriptor::new(api, Kind::PointwiseOperation)?
                .with(POINTWISE_FUNCTION, &[all.keep(function)?])?
                .with(POINTWISE_INPUT, &ends[..1])?
                .with(POINTWISE_OUTPUT, &ends[1..])?;
            if mode == PointwiseMode::ADD {
                let biases = tensor(api, IDS[3], element, 1, self.biases())?;
                operation = operation.with(POINTWISE_SECOND_INPUT, &[all.keep(biases)?])?;
            }
            all.append(operation)?;
        }
        Ok(all)
    }

    fn describe_window(&self, api: &'static Api) -> Result<Descriptor> {
        let per_axis =
            |field: fn(Axis) -> usize| [self.window.y, self.window.x].map(|a| field(a) as i64);
        Descriptor::new(api, Kind::Convolution)?
            .with(CONVOLUTION_COMPUTE_TYPE, &[DataType::FLOAT])?
            .with(CONVOLUTION_MODE, &[ConvolutionMode::CROSS_CORRELATION])?
            .with(CONVOLUTION_SPATIAL_DIMENSIONS, &[2_i64])?
            .with(CONVOLUTION_PRE_PADDINGS, &per_axis(|axis| axis.padding))?
            .with(CONVOLUTION_POST_PADDINGS, &per_axis(|axis| axis.padding))?
            .with(CONVOLUTION_DILATIONS, &per_axis(|axis| axis.dilation))?
            .with(CONVOLUTION_STRIDES, &per_axis(|axis| axis.stride))
    }
}

/// cuDNN takes dimensions in NCHW order whatever the layout, and infers the groups from them.
fn tensor(
    api: &'static Api,
    id: i64,
    element: Element,
    count: usize,
    shape: Shape,
) -> Result<Descriptor> {
    let data_type = match element {
        Element::Bf16 => DataType::BFLOAT16,
        Element::F16 => DataType::HALF,
        Element::F32 | Element::U16 => DataType::FLOAT,
    };
    let [n, c, h, w] = [count, shape.channels, shape.height, shape.width].map(|n| n as i64);
    Descriptor::new(api, Kind::Tensor)?
        .with(TENSOR_DATA_TYPE, &[data_type])?
        .with(TENSOR_DIMENSIONS, &[n, c, h, w])?
        .with(TENSOR_STRIDES, &[h * w * c, 1, w * c, c])?
        .with(TENSOR_ID, &[id])?
        .with(TENSOR_ALIGNMENT, &[ALIGNMENT])
}

/// Gives every field but the element type.
impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            direction,
            element: _,
            images,
            input,
            output,
            window,
            groups,
            accumulate,
            epilogue,
        } = self;
        let pass = match (direction, epilogue) {
            (Direction::Forward, Epilogue::None) => "forward pass",
            (Direction::Forward, Epilogue::Bias) => "forward pass and bias",
            (Direction::Forward, Epilogue::BiasRelu) => "forward pass, bias and ReLU",
            (Direction::BackwardData, _) => "data gradient",
            (Direction::BackwardWeights, _) => "weight gradient",
        };
        let added = if *accumulate { "added " } else { "" };
        write!(f, "the {added}{pass} of {input} -> {output} (batch {images}, groups {groups}")?;
        let (x, y) = (window.x, window.y);
        write!(f, ", size {}x{}, stride {}x{}", x.size, y.size, x.stride, y.stride)?;
        write!(f, ", padding {}x{}, dilation {}x{})", x.padding, y.padding, x.dilation, y.dilation)
    }
}

impl Operands {
    pub(super) fn describe(&self, api: &'static Api) -> Result<Descriptor> {
        let addresses = [self.weights, self.input, self.output].into_iter().chain(self.biases);
        let pointers: Vec<_> = addresses.map(DevicePointer).collect();
        Descriptor::new(api, Kind::VariantPack)?
            .with(PACK_IDS, &IDS[..pointers.len()])?
            .with(PACK_POINTERS, &pointers)?
            .with(PACK_WORKSPACE, &[DevicePointer(self.workspace)])?
            .finalize()
    }
}
