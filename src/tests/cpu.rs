//! The CPU kernels against the reference, and against Darknet's numbers.

use crate::backend::conformance::{self, SuiteOptions};
use crate::backend::cpu::{Caches, Cpu, KernelSet};
use crate::backend::reference::Reference;
use crate::backend::{Backend, Capacity, Plan, Store};
use crate::ops::{
    ActivateBackward, Pass, Pointwise, Program, Scalars, Shape, Statistics, Step, Window,
};
use crate::ops::{
    Activation, Affine, Axis, BatchNorm, Constraints, Conv, Filter, Inputs, Op, Param,
};
use crate::rng::{Purpose, Rng};
use crate::tests::golden::{self, Settings};

/// So small that small tensors cross the edge of every kind of block.
const TINY_CACHES: Caches = Caches { l1: 1024, l2: 16 << 10, l3: 48 << 10 };

fn conform(mut cpu: Cpu, ops: Option<&[&str]>) {
    let options = SuiteOptions {
        ops,
        more_cases: Some(crate::objective::add_cases),
        ..SuiteOptions::default()
    };
    let report = conformance::run(&mut cpu, &options).unwrap();
    assert!(report.passed(), "{}: {report}", cpu.name());
    let unsupported = &report.unsupported;
    let is_for_gpus =
        |case: &String| ["LoadTiles", "Resize", "Detect"].iter().any(|op| case.starts_with(op));
    assert!(unsupported.iter().all(is_for_gpus), "{unsupported:?}");
}

#[test]
fn every_kernel_set_conforms() {
    for kernels in KernelSet::available() {
        conform(Cpu::with(kernels, Caches::detect(), 2), None);
    }
}

#[test]
fn convolutions_conform_in_small_blocks_on_many_threads() {
    let ops = ["Conv", "ConvBackwardData", "ConvBackwardWeights"];
    conform(Cpu::with(KernelSet::available()[0], TINY_CACHES, 9), Some(&ops));
}

#[test]
fn ops_conform_when_they_write_past_the_caches() {
    for kernels in KernelSet::available() {
        let caches = Caches { l3: 0, ..Caches::detect() };
        conform(Cpu::with(kernels, caches, 2), Some(&["Activate", "Upsample"]));
    }
}

#[test]
#[ignore = "needs the reference data"]
fn reference_data_every_kernel_set_computes_what_darknet_does() {
    for kernels in KernelSet::available() {
        golden::check_all(&|| Box::new(Cpu::with(kernels, Caches::detect(), 2)), Settings::EXACT);
    }
}

/// A convolution with an epilogue. If it `trains`, one with batch norm goes forward and backward first.
#[derive(Clone, Copy, Debug)]
struct Layer {
    trains: bool,
    images: usize,
    input: Shape,
    filters: usize,
    groups: usize,
    axis: Axis,
}

impl Layer {
    /// Every other one is for Winograd's kernels.
    fn random(seed: u64, trains: bool) -> Self {
        let mut rng = Rng::new(seed, Purpose::TestData, &[]);
        let mut from = |choices: &[usize]| choices[rng.below(choices.len())];
        let (mut width, mut height) = (from(&[7, 8, 9, 13]), from(&[6, 7, 8, 12]));
        let images = from(&[1, 2, 3, 4]);
        let mut axis = Axis { size: 3, stride: 1, padding: 1, dilation: 1 };
        let (mut channels, mut filters) = (from(&[8, 16, 24, 48]), from(&[8, 16, 48]));
        let mut groups = 1;
        if seed % 4 == 2 {
            axis.stride = 2;
            (width, height) = (from(&[8, 16, 22, 30]), from(&[8, 14, 16, 24]));
            (channels, filters) = (from(&[16, 24, 48]), from(&[16, 16, 48]));
        } else if seed % 2 == 1 {
            let (size, dilation) = (from(&[1, 2, 3]), from(&[1, 1, 2]));
            axis = Axis { size, stride: from(&[1, 2, 3, 4]), padding: from(&[0, 1, 3]), dilation };
            groups = from(&[1, 1, 2, 11]);
            width = from(&[width, width, if groups == 1 { 70 * axis.stride } else { 23 }]);
            (channels, filters) = (groups * from(&[1, 1, 3, 9]), groups * from(&[1, 1, 5]));
        }
        Self { trains, images, input: Shape::new(width, height, channels), filters, groups, axis }
    }

    fn output(&self) -> Shape {
        let Axis { size, stride, padding, dilation } = self.axis;
        let cells = |extent: usize| (extent + 2 * padding - dilation * (size - 1) - 1) / stride + 1;
        Shape::new(cells(self.input.width), cells(self.input.height), self.filters)
    }

    /// With the floats of parameters that it uses.
    fn program(&self) -> (Program, usize) {
        let Self { trains, images, input, filters, groups, axis } = *self;
        let output = self.output();
        let mut program = Program::default();
        let [x, dx, y, dy] = [input, input, output, output]
            .map(|shape| program.tensor(images, shape, Constraints::NONE));
        let moments = program.moments(filters);

        let [biases, scales, rolling_means, rolling_variances] =
            [0, 1, 2, 3].map(|index| Param { offset: index * Param::ALIGNMENT, len: filters });
        let norm = BatchNorm { biases, scales, rolling_means, rolling_variances, epsilon: 1e-5 };
        let len = filters * axis.size * axis.size * input.channels / groups;
        let weights = Param { offset: 4 * Param::ALIGNMENT, len };
        let filter = Filter { weights, window: Window { y: axis, x: axis }, groups };
        let statistics = Some(Statistics { moments, norm, share: 1.0 });
        let epilogue = Pointwise::IDENTITY;
        let pointwise =
            Pointwise { affine: Affine::Batch { norm, moments }, activation: Activation::Swish };
        let leaky = Pointwise { affine: Affine::Bias(biases), activation: Activation::Leaky };
        let loading =
            [Op::LoadPlanes { offset: 0, output: x }, Op::LoadPlanes { offset: 1, output: dy }];
        let training = [
            Op::Conv(Conv { filter, input: x, epilogue, residual: None, output: y, statistics }),
            Op::ActivateBackward(ActivateBackward {
                input: y,
                pointwise,
                output_gradient: dy,
                input_gradient: y.assign(),
                learn: true,
            }),
            Op::ConvBackwardWeights { filter, input: x, output_gradient: y },
            Op::ConvBackwardData { filter, output_gradient: y, input_gradient: dx.assign() },
            Op::Export { input: dx, offset: 0 },
        ];
        let inference = [
            Op::Conv(Conv {
                filter,
                input: x,
                epilogue: leaky,
                residual: Some(dy),
                output: y,
                statistics: None,
            }),
            Op::Export { input: y, offset: images * input.elements() },
        ];
        let ops = loading.into_iter().chain(training.into_iter().filter(|_| trains));
        let pass = if trains { Pass::Backward } else { Pass::Forward };
        program.steps = ops.chain(inference).map(|op| Step { op, layer: 0, pass }).collect();
        (program, weights.range().end)
    }

    /// The gradients of the parameters and of the input, and the last output.
    fn results(&self, mut backend: impl Backend) -> [Vec<f32>; 3] {
        let (program, parameters) = self.program();
        let plan = Plan::new(&program, backend.needs(&program).unwrap());
        let [inputs, outputs] = [self.input, self.output()].map(|s| self.images * s.elements());
        let mut results = [parameters, inputs, outputs].map(|floats| vec![0.0; floats]);
        let stores = [parameters.max(inputs + outputs); Store::ALL.len()];
        let capacity = Capacity { stores, block_bytes: plan.bytes, ..Capacity::default() };
        let mut rng = Rng::new(0, Purpose::TestData, &[]);
        let floats = parameters.max(program.buffers.iter().sum::<usize>() / size_of::<f32>());
        let values: Vec<f32> = (0..floats).map(|_| rng.uniform(-1.0, 1.0)).collect();

        backend.allocate(&capacity).unwrap();
        let id = backend.load(program, plan).unwrap();
        backend.write(Store::Parameters, 0, &values[floats - parameters..]).unwrap();
        let scalars = Scalars { rolling_weight: 1.0, ..Scalars::default() };
        let inputs = Inputs { images: bytemuck::cast_slice(&values), scalars, ..Inputs::default() };
        backend.run(id, &inputs).unwrap();
        backend.read(Store::Gradients, 0, &mut results[0]).unwrap();
        backend.read(Store::Outputs, 0, &mut results[1]).unwrap();
        backend.read(Store::Outputs, results[1].len(), &mut results[2]).unwrap();
        results
    }
}

#[test]
fn random_layers_match_the_reference_and_are_the_same_on_any_number_of_threads() {
    for (seed, trains) in (0..64).flat_map(|seed| [(seed, true), (seed, false)]) {
        let layer = Layer::random(seed, trains);
        let expected = layer.results(Reference::default());
        let caches = if seed % 8 < 4 { TINY_CACHES } else { Caches::detect() };
        for kernels in KernelSet::available() {
            let [one, many] =
                [1, 7].map(|threads| layer.results(Cpu::with(kernels, caches, threads)));
            let case = format!("{layer:?} on {}", kernels.name());
            assert!(one == many, "{case} depends on the number of threads");
            for (got, expected) in one.iter().zip(&expected) {
                let squares: f32 = expected.iter().map(|value| value * value).sum();
                let errors: f32 = got.iter().zip(expected).map(|(a, b)| (a - b) * (a - b)).sum();
                assert!(errors.sqrt() <= 2e-5 * squares.sqrt(), "{case}: {errors} in {squares}");
            }
        }
    }
}
