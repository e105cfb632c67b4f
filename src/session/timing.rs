//! Measures the time that each op takes, for per-layer benchmarks.

use super::Session;
use crate::ops::{Conv, Filter, Op, Pass, Program, Shape};
use std::time::Duration;

/// One op's totals over all runs so far. The first, which is cold, counts only if it is alone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StepTime {
    pub program: usize,
    pub layer: usize,
    pub pass: Pass,
    pub op: &'static str,
    pub convolution: Option<ConvolutionShape>,
    pub runs: u32,
    pub flops: f64,
    pub time: Duration,
}

/// A convolution as its forward pass sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConvolutionShape {
    pub filter: Filter,
    pub input: Shape,
    pub filters: usize,
}

impl ConvolutionShape {
    fn of(op: &Op) -> Option<Self> {
        let (filter, input, output) = match op {
            Op::Conv(Conv { filter, input, output, .. })
            | Op::ConvBackwardWeights { filter, input, output_gradient: output } => {
                (filter, input, output)
            }
            Op::ConvBackwardData { filter, output_gradient, input_gradient } => {
                (filter, &input_gradient.view, output_gradient)
            }
            _ => return None,
        };
        Some(Self { filter: *filter, input: input.shape(), filters: output.channels })
    }
}

pub(super) struct Timing {
    /// Each step's description, with the flops of one run and no time.
    steps: Vec<StepTime>,
    times: Vec<Duration>,
    /// Includes the first.
    runs: u32,
}

impl Timing {
    pub(super) fn new(program: &Program) -> Self {
        let steps = program.steps.iter().map(|step| StepTime {
            program: 0,
            layer: step.layer,
            pass: step.pass,
            op: step.op.name(),
            convolution: ConvolutionShape::of(&step.op),
            runs: 1,
            flops: step.op.info().flops as f64,
            time: Duration::ZERO,
        });
        Self { steps: steps.collect(), times: vec![Duration::ZERO; program.steps.len()], runs: 0 }
    }

    pub(super) fn next_run(&mut self) -> &mut [Duration] {
        self.runs += 1;
        if self.runs == 2 {
            self.times.fill(Duration::ZERO);
        }
        &mut self.times
    }
}

impl Session {
    /// The totals of every op that has run. Empty unless `Blueprint::time_steps` was called.
    pub fn step_times(&self) -> impl Iterator<Item = StepTime> {
        let timings = self.programs.iter().filter_map(|entry| entry.timing.as_ref());
        timings.filter(|timing| timing.runs > 0).enumerate().flat_map(|(program, timing)| {
            let (runs, steps) = ((timing.runs - 1).max(1), timing.steps.iter().zip(&timing.times));
            let flops = move |step: &StepTime| step.flops * f64::from(runs);
            steps.map(move |(step, &time)| StepTime {
                program,
                runs,
                flops: flops(step),
                time,
                ..*step
            })
        })
    }
}
