//! Runs plans on a problem's own memory, filled with random numbers, to time and to check them.

use super::api::{Descriptor, Handle};
use super::engine::Plan;
use super::problem::{Direction, Epilogue, Operands, Problem};
use crate::backend::cuda::abi;
use crate::backend::cuda::driver::{Event, Module, Stream};
use crate::backend::cuda::launch::{Grid, Launch, THREADS};
use crate::error::Result;
use crate::ops::Shape;
use std::time::Duration;

/// How many of a result's values are checked. Sums of more than `MAX_TERMS` in all get fewer.
const SAMPLES: std::ops::RangeInclusive<usize> = 16..=256;
const MAX_TERMS: usize = 1 << 24;
/// The least workspace of any problem, in which the check leaves its errors.
pub const WORKSPACE: usize = *SAMPLES.end() * size_of::<f32>();

const TERMS_PER_THREAD: usize = 256;
const FILLING_BLOCKS: usize = 1024;

pub struct Trial<'a> {
    handle: &'a Handle,
    stream: &'a Stream,
    module: &'a Module,
    problem: &'a Problem,
    /// The input, weights, output and any biases, and the index of the one that is written.
    tensors: [abi::Tensor; 4],
    result: usize,
    workspace: abi::Address,
    pack: Descriptor,
}

impl<'a> Trial<'a> {
    pub fn new(
        (handle, stream, module): (&'a Handle, &'a Stream, &'a Module),
        problem: &'a Problem,
        operands: &Operands,
    ) -> Result<Self> {
        let operands = Operands { weights: operands.trial_weights, ..*operands };
        let tensor = |data, count, shape: Shape| abi::Tensor {
            height: shape.height as u32,
            ..abi::Tensor::matrices(data, problem.element, [count, shape.width, shape.channels])
        };
        let mut tensors = [
            tensor(operands.input, problem.images, problem.input),
            tensor(operands.weights, problem.output.channels, problem.filter()),
            tensor(operands.output, problem.images, problem.output),
            tensor(operands.biases.unwrap_or(0), 1, problem.biases()),
        ];
        let result = match problem.direction {
            Direction::BackwardData => 0,
            Direction::BackwardWeights => 1,
            Direction::Forward => 2,
        };
        tensors[result].accumulate = problem.accumulate.into();
        let (workspace, pack) = (operands.workspace, operands.describe(handle.api)?);
        let trial = Self { handle, stream, module, problem, tensors, result, workspace, pack };
        let is_read = |&operand: &usize| operand != result && tensors[operand].data != 0;
        (0..tensors.len()).filter(is_read).try_for_each(|operand| trial.fill(operand))?;
        Ok(trial)
    }

    /// Times a plan inside a CUDA graph, as it will run, so that launch overhead does not count.
    pub fn time(&self, plan: &Plan, to_beat: Duration) -> Result<Duration> {
        // The first run loads the plan's kernels, which cannot be done during a capture.
        self.run(plan)?;
        let (stream, start, end) = (self.stream, Event::timed()?, Event::timed()?);
        let graph = stream.capture(|| {
            stream.record_in_graph(&start)?;
            (0..2).try_for_each(|_| self.run(plan))?;
            stream.record_in_graph(&end)
        })?;
        let mut shortest = Duration::MAX;
        for _ in 0..3 {
            stream.launch(&graph)?;
            stream.synchronize()?;
            shortest = shortest.min(end.since(&start)?);
            if shortest.mul_f32(0.8) > to_beat {
                break;
            }
        }
        Ok(shortest)
    }

    /// Runs a plan, and compares a sample of its results with our own kernel's.
    pub fn is_right(&self, plan: &Plan) -> Result<bool> {
        self.fill(self.result)?;
        self.run(plan)?;
        let (problem, [input, weights, output, biases]) = (self.problem, self.tensors);
        let terms = match problem.direction {
            Direction::Forward => problem.filter().elements(),
            Direction::BackwardData => problem.weights() / problem.input.channels,
            Direction::BackwardWeights => problem.images * problem.output.size().area(),
        };
        let has_relu = problem.epilogue == Epilogue::BiasRelu;
        let samples = (MAX_TERMS / terms).clamp(*SAMPLES.start(), *SAMPLES.end());
        let threads = terms.div_ceil(TERMS_PER_THREAD).min(THREADS);
        self.launch(
            Launch::new(c"check_convolution", Grid::new([samples, 1, 1], [threads, 1]))
                .with(input)
                .with(weights)
                .with(output)
                .with(biases)
                .with(abi::Window::from(problem.window))
                .with([problem.direction as u32, self.result as u32, has_relu.into()])
                .with(self.workspace),
        )?;
        let mut errors = vec![0.0_f32; samples];
        self.stream.download(self.workspace, bytemuck::cast_slice_mut(&mut errors))?;
        Ok(errors.iter().all(|&error| error <= 1.0))
    }

    fn run(&self, plan: &Plan) -> Result<()> {
        self.handle.execute(&plan.descriptor, &self.pack)
    }

    fn fill(&self, operand: usize) -> Result<()> {
        let tensor = self.tensors[operand];
        let extents = [tensor.images, tensor.height, tensor.width, tensor.channels];
        let count: usize = extents.map(|extent| extent as usize).iter().product();
        let threads = count.div_ceil(TERMS_PER_THREAD);
        let blocks = threads.div_ceil(THREADS).min(FILLING_BLOCKS);
        let grid = Grid::new([blocks, 1, 1], [threads.min(THREADS), 1]);
        // In a run, a result's memory holds any bits, so multiplying them by 0 is not enough.
        self.launch(match operand == self.result && !self.problem.accumulate {
            true => Launch::new(c"fill_with_nan", grid).with(tensor),
            false => Launch::new(c"fill_with_noise", grid).with(tensor).with(operand as u32),
        })
    }

    fn launch(&self, launch: Launch) -> Result<()> {
        self.module.function(launch.kernel)?.launch(&launch, self.stream)
    }
}
