//! A program loaded on the GPU: its kernel launches and cuDNN calls, captured as a CUDA graph.

use super::cudnn::{Call, Catalog, Cudnn};
use super::driver::{Event, Function, Graph, Module, Previous};
use super::encode::{Action, Encoded, Task};
use super::launch::Launch;
use super::schedule::StepSync;
use super::streams::{StreamId, Streams};
use super::upload::InputsRead;
use crate::error::Result;
use std::time::Duration;

/// The cuDNN handles, streams and kernels with which work is queued on a card.
pub struct Queue {
    pub cudnn: Option<Cudnn>,
    pub streams: Streams,
    pub module: Module,
}

enum Command {
    Kernel(Function, Box<Launch>),
    Cudnn(Call),
}

pub struct Step {
    commands: Vec<Command>,
    stream_id: StreamId,
}

pub struct Executable {
    pub graph: Graph,
    /// For profiling: the steps as one sequence, with events between them. Built on first use.
    timed: Option<(Graph, Vec<Event>)>,
    steps: Vec<Step>,
    pub preparation: Step,
    pub reads: InputsRead,
}

impl Queue {
    pub fn catalog(&mut self) -> Option<&mut Catalog> {
        self.cudnn.as_mut().map(|cudnn| &mut cudnn.catalog)
    }

    /// Does the slow part of `load`, and tells `done` how many of the tasks are behind it.
    pub fn choose_engines(&mut self, tasks: &[Task], done: &mut dyn FnMut(usize)) -> Result<()> {
        let Some(cudnn) = &mut self.cudnn else { return Ok(()) };
        for (index, task) in tasks.iter().enumerate() {
            for action in &task.actions {
                if let Action::Convolve(convolution) = action {
                    let stream = (&self.streams, task.stream_id);
                    cudnn.prepare(
                        &convolution.problem,
                        &convolution.operands,
                        stream,
                        &self.module,
                    )?;
                    done(index + 1);
                }
            }
        }
        Ok(())
    }

    /// Builds the graph, which records `bucket_events[i]` once range `i` of the gradients is final.
    pub fn load(
        &mut self,
        encoded: Encoded,
        syncs: &[StepSync],
        bucket_events: &[Event],
    ) -> Result<Executable> {
        let preparation =
            Step { commands: self.kernels(encoded.preparation)?, stream_id: StreamId::Main };
        let mut steps = Vec::new();
        for task in encoded.tasks {
            let commands = self.commands_of(task.actions, task.stream_id)?;
            steps.push(Step { commands, stream_id: task.stream_id });
        }
        self.cudnn.iter().for_each(Cudnn::save_choices);
        let graph = self.capture(&steps, syncs, bucket_events)?;
        Ok(Executable { graph, timed: None, steps, preparation, reads: encoded.reads })
    }

    fn commands_of(&mut self, actions: Vec<Action>, stream_id: StreamId) -> Result<Vec<Command>> {
        let mut commands = Vec::new();
        for action in actions {
            commands.extend(self.commands(action, stream_id)?);
        }
        Ok(commands)
    }

    fn commands(&mut self, action: Action, stream_id: StreamId) -> Result<Vec<Command>> {
        let convolution = match action {
            Action::Launch(launch) => return self.kernels([*launch]),
            Action::Convolve(convolution) => convolution,
        };
        let (problem, operands) = (&convolution.problem, &convolution.operands);
        let prepare = |cudnn: &mut Cudnn| {
            cudnn.prepare(problem, operands, (&self.streams, stream_id), &self.module)
        };
        let Some(call) = self.cudnn.as_mut().map(prepare).transpose()?.flatten() else {
            return self.commands_of(convolution.fallback, stream_id);
        };
        Ok([Command::Cudnn(call)].into_iter().chain(self.kernels(convolution.then)?).collect())
    }

    fn kernels(&self, launches: impl IntoIterator<Item = Launch>) -> Result<Vec<Command>> {
        let bind = |launch: Launch| {
            Ok(Command::Kernel(self.module.function(launch.kernel)?, Box::new(launch)))
        };
        launches.into_iter().map(bind).collect()
    }

    fn capture(
        &self,
        steps: &[Step],
        syncs: &[StepSync],
        bucket_events: &[Event],
    ) -> Result<Graph> {
        let Streams { main, side } = &self.streams;
        let fork = Event::new()?;
        let end_events = steps
            .iter()
            .map(|step| (step.stream_id == StreamId::Side).then(Event::new).transpose());
        let end_events = end_events.collect::<Result<Vec<_>>>()?;
        main.capture(|| {
            side.wait_for(main, &fork)?;
            let mut on_main = Previous::Other;
            for ((step, sync), end) in steps.iter().zip(syncs).zip(&end_events) {
                if let Some(event) = sync.after.and_then(|earlier| end_events[earlier].as_ref()) {
                    main.wait(event)?;
                    on_main = Previous::Other;
                }
                if step.stream_id == StreamId::Side {
                    side.wait_for(main, &fork)?;
                    self.queue(step, StreamId::Side)?;
                } else {
                    on_main = self.queue_after(on_main, step, StreamId::Main)?;
                }
                end.iter().try_for_each(|event| side.record(event))?;
                for &bucket in &sync.completes {
                    side.wait_for(main, &fork)?;
                    side.record_in_graph(&bucket_events[bucket])?;
                }
            }
            main.wait_for(side, &fork)
        })
    }

    pub fn queue(&self, step: &Step, stream_id: StreamId) -> Result<()> {
        self.queue_after(Previous::Other, step, stream_id).map(drop)
    }

    /// Returns what the stream's next launch will follow.
    fn queue_after(&self, first: Previous, step: &Step, stream_id: StreamId) -> Result<Previous> {
        step.commands.iter().try_fold(first, |previous, command| match command {
            Command::Kernel(function, launch) => {
                function.launch_after(previous, launch, self.streams.stream(stream_id))?;
                Ok(Previous::OwnKernel)
            }
            Command::Cudnn(call) => {
                self.cudnn.iter().try_for_each(|cudnn| cudnn.queue(call, stream_id))?;
                Ok(Previous::Other)
            }
        })
    }
}

impl Executable {
    /// Runs the program, waits, and adds the time of each step to `times`.
    pub fn time(&mut self, queue: &Queue, times: &mut [Duration]) -> Result<()> {
        let timed = self.timed.take().map_or_else(|| self.capture_timed(queue), Ok)?;
        let (graph, events) = self.timed.insert(timed);
        queue.streams.main.launch(graph)?;
        queue.streams.main.synchronize()?;
        for (time, bounds) in times.iter_mut().zip(events.windows(2)) {
            *time += bounds[1].since(&bounds[0])?;
        }
        Ok(())
    }

    fn capture_timed(&self, queue: &Queue) -> Result<(Graph, Vec<Event>)> {
        let main = &queue.streams.main;
        let events = (0..=self.steps.len()).map(|_| Event::timed()).collect::<Result<Vec<_>>>()?;
        let graph = main.capture(|| {
            main.record_in_graph(&events[0])?;
            self.steps.iter().zip(&events[1..]).try_for_each(|(step, end)| {
                queue.queue(step, StreamId::Main)?;
                main.record_in_graph(end)
            })
        })?;
        Ok((graph, events))
    }
}
