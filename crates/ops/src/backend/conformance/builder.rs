//! Builds a test case: operands filled with seeded data, the ops under test, and the exports.

use super::case_data::{CaseData, Region};
use crate::backend::Store;
use crate::rng::Rng;
use crate::{
    Activation, Affine, Axis, BatchNorm, Constraints, Conv, Element, Filter, Op, Param, Pass,
    Pointwise, Scalars, Shape, Statistics, Step, Target, View, Window,
};
use std::ops::Range;

/// `[images, height, width, channels]`
pub type Extent = [usize; 4];

/// How operands lie in their buffers: alone, or as slices between other channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Packed,
    /// Slices that start and step by whole vectors, if their channels allow.
    Aligned,
    Unaligned,
    Mixed,
}

impl Layout {
    pub const ALL: [Self; 4] = [Self::Packed, Self::Unaligned, Self::Aligned, Self::Mixed];

    const fn margins(self) -> &'static [[usize; 2]] {
        match self {
            Self::Packed => &[[0, 0]],
            Self::Aligned => &[[16, 0], [8, 8], [0, 16]],
            Self::Unaligned => &[[3, 2], [5, 0], [1, 1], [0, 7]],
            Self::Mixed => &[[0, 0], [3, 5], [8, 0]],
        }
    }
}

pub struct Builder {
    pub rng: Rng,
    pub constraints: Constraints,
    pub layout: Layout,
    pub data: CaseData,
    /// The pass of the ops pushed from now on. The program trains if any is not `Forward`.
    pub pass: Pass,
    /// The views to export at the end, with their names and whether they must be untouched.
    exports: Vec<(View, String, bool)>,
    tensors: usize,
}

impl Builder {
    pub fn new(mut rng: Rng, constraints: Constraints, layout: Layout) -> Self {
        let scalars = Scalars {
            dropout_key: rng.bits(),
            iteration: 1 + rng.below(9) as u32,
            first_image: rng.below(50) as u32,
            dropblock_ramp: rng.uniform(0.7, 1.0),
            rolling_weight: rng.uniform(0.5, 1.0),
            rolling_decay: rng.uniform(0.5, 0.9),
            rate: rng.uniform(0.5, 1.0),
            batch: 2.0 + rng.below(3) as f32,
            average_keep: rng.uniform(0.3, 0.7),
            bias_rate: 0.25,
            momentum: 0.9,
            ..Scalars::default()
        };
        let data = CaseData { scalars, ..CaseData::default() };
        Self { rng, constraints, layout, data, pass: Pass::Forward, exports: vec![], tensors: 0 }
    }

    pub fn push(&mut self, op: Op) {
        self.data.program.steps.push(Step { op, layer: 0, pass: self.pass });
    }

    /// Makes later views fill their whole buffers, if the backend's convolutions need that.
    pub fn for_convolution(&mut self) {
        if self.constraints.packed_convolutions {
            self.layout = Layout::Packed;
        }
    }

    /// Adds an operand that no op may change, with values between -1 and 1.
    pub fn input(&mut self, extent: Extent) -> View {
        self.input_of(extent, |rng, _| rng.uniform(-1.0, 1.0))
    }

    /// As `input`, with the values of `draw(rng, channel)`.
    pub fn input_of(&mut self, extent: Extent, draw: impl Fn(&mut Rng, usize) -> f32) -> View {
        self.tensor(extent, "input", Some(&draw))
    }

    /// Adds an operand that is both read and overwritten.
    pub fn in_place(&mut self, extent: Extent, draw: impl Fn(&mut Rng, usize) -> f32) -> View {
        self.tensor(extent, "result", Some(&draw))
    }

    /// Adds a view for a result, filled with NaN, padding included.
    pub fn output(&mut self, extent: Extent) -> View {
        self.tensor(extent, "result", None)
    }

    pub fn target(&mut self, extent: Extent, accumulate: bool) -> Target {
        if accumulate {
            self.in_place(extent, |rng, _| rng.uniform(-1.0, 1.0)).accumulate()
        } else {
            self.output(extent).assign()
        }
    }

    /// Adds parameters that the backend's element type holds exactly, with random gradients.
    pub fn param(&mut self, len: usize, values: Range<f32>) -> Param {
        let param = Param { offset: self.data.stores[Store::Parameters as usize].len(), len };
        let element = self.constraints.element;
        self.extend(Store::Parameters, len, |rng| {
            truncate(rng.uniform(values.start, values.end), element)
        });
        self.extend(Store::Gradients, len, |rng| rng.uniform(-1.0, 1.0));
        param
    }

    /// Appends a tensor to an array laid out like the parameters, and marks it for comparison.
    pub fn extend(&mut self, store: Store, len: usize, draw: impl Fn(&mut Rng) -> f32) {
        let floats = &mut self.data.stores[store as usize];
        let start = floats.len();
        floats.extend((0..len).map(|_| draw(&mut self.rng)));
        floats.resize(floats.len().next_multiple_of(Param::ALIGNMENT), 0.0);
        let (name, gap) = (format!("{store:?} at {start}"), start + len..floats.len());
        self.compare(format!("the gap after {name}"), store, gap, true);
        self.compare(name, store, start..start + len, false);
    }

    pub fn batch_norm(&mut self, channels: usize) -> BatchNorm {
        BatchNorm {
            biases: self.param(channels, -1.0..1.0),
            scales: self.param(channels, 0.5..2.0),
            rolling_means: self.param(channels, -0.5..0.5),
            rolling_variances: self.param(channels, 0.2..2.0),
            // Large enough that a backend with a hard-coded epsilon fails.
            epsilon: 0.01,
        }
    }

    pub fn statistics(&mut self, channels: usize) -> Statistics {
        let (moments, norm) = (self.data.program.moments(channels), self.batch_norm(channels));
        Statistics { moments, norm, share: 0.75 }
    }

    /// Normalises `input` with the moments, so that wrong moments show in an exported result.
    pub fn normalize(&mut self, input: View, Statistics { moments, norm, .. }: Statistics) {
        let output = self.output([input.images, input.height, input.width, input.channels]);
        let affine = Affine::Batch { norm, moments };
        let pointwise = Pointwise { affine, activation: Activation::Linear };
        self.push(Op::Activate { input, pointwise, residual: None, output });
    }

    /// Reserves floats in `Store::Outputs`, and returns their offset.
    pub fn outputs(&mut self, name: String, len: usize, untouched: bool) -> usize {
        let floats = &mut self.data.stores[Store::Outputs as usize];
        let start = floats.len();
        floats.resize(start + len, f32::NAN);
        self.compare(name, Store::Outputs, start..start + len, untouched);
        start
    }

    pub fn compare(&mut self, name: String, store: Store, range: Range<usize>, untouched: bool) {
        if !range.is_empty() {
            self.data.regions.push(Region { name, store, range, untouched });
        }
    }

    /// Adds a convolution that reads each result's padding, to check that the padding is finite.
    pub fn probe_padding(&mut self) {
        let results = self.exports.iter().filter(|(_, _, untouched)| !untouched);
        let padded = results.map(|exports| exports.0).filter(|v| v.padding > 0 && v.is_packed());
        self.layout = Layout::Packed;
        for input in padded.collect::<Vec<_>>() {
            let axis = Axis { size: 1, stride: 1, padding: 0, dilation: 1 };
            let weights = self.param(input.channels, 0.0..0.0);
            let filter = Filter { weights, window: Window { y: axis, x: axis }, groups: 1 };
            let output = self.tensor([input.images, input.height, input.width, 1], "probe", None);
            let (epilogue, residual, statistics) = (Pointwise::IDENTITY, None, None);
            self.push(Op::Conv(Conv { filter, input, epilogue, residual, output, statistics }));
        }
    }

    pub fn finish(mut self) -> CaseData {
        for (input, name, untouched) in std::mem::take(&mut self.exports) {
            let offset = self.outputs(name, input.pixels() * input.channels, untouched);
            self.push(Op::Export { input, offset });
        }
        self.data
    }

    fn tensor(&mut self, extent: Extent, role: &str, draw: Option<Draw<'_>>) -> View {
        let [images, height, width, channels] = extent;
        let margins = self.layout.margins();
        let [before, after] = margins[self.tensors % margins.len()];
        self.tensors += 1;
        let shape = Shape::new(width, height, before + channels + after);
        let whole = self.data.program.tensor(images, shape, self.constraints);
        let view = whole.slice(before, channels);

        let nan_channels = if draw.is_none() { view.padding } else { 0 };
        let (all, padding) = (whole.channels + nan_channels, whole.padding - nan_channels);
        self.load(View { channels: all, padding, ..whole }, &|rng, channel| match channel
            .checked_sub(before)
            .filter(|&index| index < channels + nan_channels)
        {
            Some(index) => draw.map_or(f32::NAN, |draw| draw(rng, index)),
            None => rng.uniform(5.0, 9.0),
        });

        let name = format!("{role} (tensor {})", self.tensors);
        self.exports.push((view, name.clone(), role == "input"));
        for beside in [whole.slice(0, before), whole.slice(before + channels, after)] {
            if beside.channels > 0 {
                self.exports.push((beside, format!("the channels beside {name}"), true));
            }
        }
        view
    }

    fn load(&mut self, output: View, draw: Draw<'_>) {
        let (offset, area) = (self.data.planes.len(), output.height * output.width);
        for plane in 0..output.images * output.channels {
            let channel = plane % output.channels;
            let values = (0..area).map(|_| truncate(draw(&mut self.rng, channel), output.element));
            self.data.planes.extend(values);
        }
        let op = Op::LoadPlanes { offset, output };
        self.data.program.steps.push(Step { op, layer: 0, pass: Pass::Forward });
    }
}

type Draw<'a> = &'a dyn Fn(&mut Rng, usize) -> f32;

/// A nearby value that `element` holds exactly.
fn truncate(value: f32, element: Element) -> f32 {
    const SMALLEST_NORMAL_F16: f32 = 1.0 / 16384.0;
    match element {
        Element::Bf16 => f32::from_bits(value.to_bits() & !0xffff),
        Element::F16 if value.abs() < SMALLEST_NORMAL_F16 => 0.0,
        Element::F16 => f32::from_bits(value.to_bits() & !0x1fff),
        Element::F32 | Element::U16 => value,
    }
}
