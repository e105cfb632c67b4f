//! Conformance cases for convolutions and their gradients, and for binary weights.

use super::{Builder, Extent, Layout, Suite, mode, variation};
use crate::{Activation, Affine, Axis, Conv, Filter, Op, Pass, Pointwise, View, Window};

#[derive(Clone, Copy, Debug)]
pub struct Geometry {
    pub input: Extent,
    filters: usize,
    size: usize,
    /// `[y, x]`
    stride: [usize; 2],
    padding: usize,
    dilation: usize,
    groups: usize,
}

pub const fn conv(input: Extent, filters: usize, size: usize, stride: usize) -> Geometry {
    let (stride, padding) = ([stride; 2], size / 2);
    Geometry { input, filters, size, stride, padding, dilation: 1, groups: 1 }
}

impl Geometry {
    pub const fn grouped(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    pub const fn dilated(self, dilation: usize) -> Self {
        Self { dilation, padding: self.padding * dilation, ..self }
    }

    const fn padded(self, padding: usize) -> Self {
        Self { padding, ..self }
    }

    pub fn output(&self) -> Extent {
        let [images, height, width, _] = self.input;
        let window_span = self.dilation * (self.size - 1) + 1;
        let cells = |extent: usize, stride| (extent + 2 * self.padding - window_span) / stride + 1;
        [images, cells(height, self.stride[0]), cells(width, self.stride[1]), self.filters]
    }

    /// A filter whose random weights keep the output near the scale of the input.
    pub fn filter(&self, b: &mut Builder) -> Filter {
        let Self { size, padding, dilation, groups, .. } = *self;
        let [y, x] = self.stride.map(|stride| Axis { size, stride, padding, dilation });
        let row = size * size * self.input[3] / groups;
        let limit = 3.0 / (row as f32).sqrt();
        Filter {
            weights: b.param(self.filters * row, -limit..limit),
            window: Window { y, x },
            groups,
        }
    }

    fn name(&self) -> String {
        let Self { input, filters, size, stride, padding, dilation, groups } = self;
        format!(
            "{input:?} to {filters}, size {size}, stride {stride:?}, padding {padding}, \
             dilation {dilation}, groups {groups}"
        )
    }
}

const GEOMETRIES: &[Geometry] = &[
    conv([2, 6, 7, 8], 16, 3, 1),
    conv([2, 9, 7, 3], 8, 3, 2),
    conv([2, 5, 3, 24], 17, 1, 1),
    conv([1, 1, 1, 1], 1, 1, 1),
    conv([3, 1, 1, 17], 24, 3, 1),
    conv([1, 4, 3, 64], 255, 1, 1),
    conv([1, 3, 3, 255], 24, 1, 1),
    conv([2, 7, 9, 1], 3, 3, 1),
    conv([1, 12, 19, 3], 32, 3, 1),
    conv([2, 8, 10, 17], 24, 3, 2),
    conv([1, 9, 7, 32], 32, 3, 2),
    conv([2, 7, 8, 8], 8, 1, 2),
    conv([1, 8, 7, 16], 17, 3, 1).padded(0),
    conv([1, 8, 8, 8], 3, 3, 2).padded(0),
    conv([1, 5, 4, 16], 16, 3, 1).padded(2),
    conv([1, 4, 5, 8], 8, 1, 1).padded(1),
    conv([1, 7, 6, 3], 8, 2, 1),
    conv([1, 9, 8, 8], 17, 5, 1),
    conv([2, 13, 11, 3], 8, 7, 2),
    conv([1, 11, 10, 8], 8, 3, 3),
    Geometry { stride: [1, 2], ..conv([1, 7, 9, 8], 8, 3, 1) },
    conv([1, 9, 8, 16], 16, 3, 1).dilated(2),
    conv([1, 10, 11, 3], 8, 3, 2).dilated(3),
    conv([2, 5, 6, 32], 48, 3, 1).grouped(2),
    conv([1, 7, 5, 12], 18, 3, 2).grouped(3),
    conv([1, 5, 5, 64], 64, 3, 1).grouped(16),
    conv([1, 4, 5, 24], 8, 1, 1).grouped(4),
    conv([2, 9, 11, 24], 24, 3, 1).grouped(24),
    conv([1, 8, 9, 17], 17, 3, 2).grouped(17),
    conv([1, 7, 6, 8], 8, 5, 1).grouped(8),
    conv([2, 9, 8, 40], 40, 5, 2).grouped(40),
    conv([1, 5, 6, 8], 16, 3, 1).grouped(8),
    // Large enough for Winograd's tiles, and to cross the edges of cache blocks.
    conv([2, 13, 13, 64], 64, 3, 1),
    conv([1, 27, 22, 32], 24, 3, 1),
    conv([3, 8, 12, 33], 47, 3, 1),
    conv([1, 5, 6, 300], 40, 3, 1),
    conv([1, 5, 5, 16], 272, 3, 1),
    conv([1, 7, 5, 1040], 17, 1, 1),
    conv([2, 21, 19, 24], 40, 1, 1),
    conv([1, 67, 45, 3], 8, 3, 2),
    // The stems and narrow layers of the smallest modern detectors.
    conv([2, 14, 18, 3], 16, 6, 2).padded(2),
    conv([2, 18, 28, 3], 16, 3, 2),
    conv([2, 12, 14, 16], 32, 3, 2),
    conv([2, 11, 14, 16], 8, 3, 1),
    conv([2, 10, 15, 8], 16, 3, 1),
    conv([2, 12, 9, 16], 16, 3, 1),
    conv([2, 6, 5, 64], 3, 1, 1),
    conv([2, 6, 5, 16], 4, 1, 1),
    conv([2, 7, 13, 80], 80, 3, 1).grouped(80),
    // Stems and depthwise layers with more than one tile of filters or channels.
    conv([2, 27, 25, 1], 40, 3, 1),
    conv([3, 41, 45, 3], 48, 3, 2).padded(0),
    conv([2, 9, 18, 136], 136, 3, 1).grouped(136),
    conv([1, 6, 9, 16], 16, 3, 1).grouped(16).padded(0),
    conv([1, 4, 1, 8], 8, 3, 1).grouped(8).padded(2),
    // Winograd's phases of stride 2, with whole tiles.
    conv([2, 16, 8, 16], 32, 3, 2),
    // So wide that patches are read where they lie.
    conv([2, 5, 131, 3], 8, 3, 2),
    conv([1, 3, 66, 2], 5, 3, 1),
    // The phases with cut tiles.
    conv([1, 16, 22, 48], 16, 3, 2),
];

/// The geometries of the quick suite: a plain one, a stem and a depthwise one.
const QUICK: [usize; 3] = [0, 1, 27];

/// What is fused after the convolution's sum.
#[derive(Clone, Copy, Debug)]
enum Epilogue {
    Statistics,
    Bare,
    Bias(Activation),
    Rolling(Activation),
    Residual(Activation),
}

const FUSED: [Epilogue; 9] = [
    Epilogue::Rolling(Activation::Leaky),
    Epilogue::Bias(Activation::Linear),
    Epilogue::Residual(Activation::Mish),
    Epilogue::Bare,
    Epilogue::Rolling(Activation::Swish),
    Epilogue::Bias(Activation::Logistic),
    Epilogue::Residual(Activation::Leaky),
    Epilogue::Rolling(Activation::Relu6),
    Epilogue::Bias(Activation::Gelu),
];

pub(super) fn add(suite: &mut Suite) {
    for (i, &geometry) in GEOMETRIES.iter().enumerate() {
        let (layout, accumulate) = variation(i);
        let small = geometry.input.iter().product::<usize>() < 1000;
        let quick = QUICK.contains(&i);
        let fused = FUSED[i % FUSED.len()];
        let trained = if i % 3 == 2 { FUSED[i / 3 % FUSED.len()] } else { Epilogue::Statistics };
        for (epilogue, pass) in [(fused, Pass::Forward), (trained, Pass::Backward)] {
            let purpose = if pass == Pass::Forward { "inference" } else { "training" };
            let name = format!("{}, {epilogue:?}, {purpose}", geometry.name());
            let layout = if pass == Pass::Forward { layout } else { variation(i / 2).0 };
            let case = suite.add("Conv", name, layout, move |b| {
                forward(b, &geometry, epilogue);
                b.pass = pass;
            });
            (case.quick, case.rerun) = (quick, small && i % 3 == 0);
        }

        let name = format!("{}, {}", geometry.name(), mode(accumulate));
        let data = suite.add("ConvBackwardData", name, layout, move |b| {
            b.for_convolution();
            b.pass = Pass::Backward;
            let (filter, output_gradient) = (geometry.filter(b), b.input(geometry.output()));
            let input_gradient = b.target(geometry.input, accumulate);
            b.push(Op::ConvBackwardData { filter, output_gradient, input_gradient });
        });
        data.quick = quick;
        let weights = suite.add("ConvBackwardWeights", geometry.name(), layout, move |b| {
            b.for_convolution();
            b.pass = Pass::Backward;
            let (filter, input) = (geometry.filter(b), b.input(geometry.input));
            let output_gradient = b.input(geometry.output());
            b.push(Op::ConvBackwardWeights { filter, input, output_gradient });
        });
        weights.quick = quick;
    }
    suite.add("Conv", "from one slice of a buffer into another", Layout::Packed, within_one_buffer);

    for (i, pass) in [Pass::Forward, Pass::Backward, Pass::Forward].into_iter().enumerate() {
        let geometry = GEOMETRIES[i];
        let name = format!("{}, {pass:?}", geometry.name());
        let case = suite.add("Binarize", name, Layout::Packed, move |b| {
            let (weights, filter) = (geometry.filter(b).weights, geometry.filter(b));
            let (input, output) = (b.input(geometry.input), b.output(geometry.output()));
            b.push(Op::Binarize { weights, binary: filter.weights, filters: geometry.filters });
            b.push(Op::Conv(bare_conv(filter, input, output)));
            b.pass = pass;
        });
        case.rerun = true;
    }
}

pub fn bare_conv(filter: Filter, input: View, output: View) -> Conv {
    Conv { filter, input, epilogue: Pointwise::IDENTITY, residual: None, output, statistics: None }
}

fn forward(b: &mut Builder, geometry: &Geometry, epilogue: Epilogue) {
    b.for_convolution();
    let mut conv =
        bare_conv(geometry.filter(b), b.input(geometry.input), b.output(geometry.output()));
    let filters = geometry.filters;
    match epilogue {
        Epilogue::Bare => {}
        Epilogue::Statistics => conv.statistics = Some(b.statistics(filters)),
        Epilogue::Bias(activation) => {
            let affine = Affine::Bias(b.param(filters, -1.0..1.0));
            conv.epilogue = Pointwise { affine, activation };
        }
        Epilogue::Rolling(activation) | Epilogue::Residual(activation) => {
            let affine = Affine::Rolling(b.batch_norm(filters));
            conv.epilogue = Pointwise { affine, activation };
        }
    }
    if matches!(epilogue, Epilogue::Residual(_)) && !b.constraints.packed_convolutions {
        conv.residual = Some(b.input(geometry.output()));
    }
    b.push(Op::Conv(conv));
    // Over a few pixels the deviation can be so small that it magnifies every rounding.
    if let Some(statistics) = conv.statistics.filter(|_| conv.output.pixels() > 8) {
        b.normalize(conv.output, statistics);
    }
}

/// As in the blocks of yolov4-tiny, where a layer reads one part of a route and writes another.
fn within_one_buffer(b: &mut Builder) {
    let geometry = conv([2, 9, 10, 16], 16, 3, 1);
    let (input, output) = if b.constraints.packed_convolutions {
        (b.input(geometry.input), b.output(geometry.output()))
    } else {
        let both = b.in_place([2, 9, 10, 32], |rng, _| rng.uniform(-1.0, 1.0));
        (both.slice(16, 16), both.slice(0, 16))
    };
    let filter = geometry.filter(b);
    b.push(Op::Conv(bare_conv(filter, input, output)));
}
