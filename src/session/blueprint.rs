//! Compiles every program (list of ops) that a session will run, and sizes its memory in advance.

use super::prediction::{self, Prediction};
use super::{LoadedProgram, ProgramKind, Session, weights};
use crate::backend::{Backend, Capacity, DeviceMemory, Footprint, Plan, Store};
use crate::error::{Error, Result, Warning};
use crate::geometry::Size;
use crate::memory::Arena;
use crate::model::{InputFormat, Lowered, Model, Task, Variant};
use crate::ops::{Assignment, LossSums, Op, Pass, Program, Request, Step, Update};
use std::sync::Arc;

/// Where the device resizes, a batch may be larger than its input by this many images of the input's
/// size. At 416 x 416, that holds one frame of 1920 x 1080. The host shrinks what does not fit.
const SPARE_IMAGES: usize = 3;

/// Everything that a session will be asked to do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Workload {
    pub training: Option<Training>,
    pub inference: Option<Inference>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Training {
    /// Each input size, with the number of images in a mini-batch at that size.
    pub variants: Vec<(Size, usize)>,
    /// The number of mini-batches per iteration, over all devices.
    pub mini_batches: usize,
    pub truths_per_image: usize,
    pub input: InputFormat,
    /// Recomputes activations in the backward pass: less memory, more time, the same results.
    pub recompute: bool,
    /// The number of iterations completed before this run.
    pub from_iteration: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inference {
    /// Each size of input. The first holds until [`Session::set_input_size`] is called.
    pub sizes: Vec<Size>,
    pub images: usize,
    pub input: InputFormat,
    /// Copies every layer's output to the host, not only those of the heads and the last layer.
    pub keep_outputs: bool,
}

impl Inference {
    pub(super) fn variant(&self, size: Size) -> Variant {
        let Self { images, input, keep_outputs, .. } = *self;
        Variant { size, images, input, task: Task::Infer { keep_outputs } }
    }
}

/// The bytes that the largest training program needs in the memory block that all programs share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TrainingBytes {
    pub training: usize,
    /// The bytes of `training` without the backend's workspace and prepared weights.
    pub activations: usize,
}

/// A session before its memory is allocated.
pub struct Blueprint {
    model: Arc<Model>,
    backend: Box<dyn Backend>,
    workload: Workload,
    programs: Vec<(ProgramKind, Lowered, Plan)>,
    capacity: Capacity,
    timed: bool,
}

impl Blueprint {
    pub fn new(model: Arc<Model>, backend: Box<dyn Backend>, workload: Workload) -> Result<Self> {
        let (programs, capacity) = (Vec::new(), Capacity::default());
        let mut blueprint = Self {
            model,
            backend,
            workload: Workload::default(),
            programs,
            capacity,
            timed: false,
        };
        blueprint.replan(workload)?;
        Ok(blueprint)
    }

    pub fn replan(&mut self, workload: Workload) -> Result<()> {
        self.programs.clear();
        for kind in program_kinds(&self.model, &workload) {
            let lowered = match kind {
                ProgramKind::Run(variant) => {
                    check_size(&self.model, variant)?;
                    let mut lowered = self.model.lower(variant, self.backend.constraints())?;
                    if let Task::Infer { .. } = variant.task {
                        // Training evaluates images that its loader has resized.
                        let resizes = workload.training.is_none();
                        prediction::add_device_ops(&mut lowered, variant, resizes, &*self.backend);
                    }
                    lowered
                }
                ProgramKind::Update(iteration) => update_program(&self.model, &workload, iteration),
            };
            let backend = &*self.backend;
            check_support(&self.model, &lowered.program, &backend.name(), |op| {
                backend.supports(op)
            })?;
            let plan = Plan::new(&lowered.program, self.backend.needs(&lowered.program)?);
            self.programs.push((kind, lowered, plan));
        }
        self.workload = workload;
        self.capacity = self.required_capacity();
        Ok(())
    }

    /// See [`Backend::limit_workspace`]. It must be followed by `replan`.
    pub fn limit_workspace(&mut self, bytes: usize) {
        self.backend.limit_workspace(bytes);
    }

    /// Makes the session time each step of every run, for [`Session::step_times`].
    pub fn time_steps(&mut self) {
        self.timed = true;
    }

    pub fn capacity(&self) -> &Capacity {
        &self.capacity
    }

    pub fn backend_name(&self) -> String {
        self.backend.name()
    }

    pub fn device_memory(&self) -> Result<Option<DeviceMemory>> {
        self.backend.device_memory()
    }

    pub fn warnings(&mut self) -> Vec<Warning> {
        self.backend.warnings()
    }

    pub fn training_bytes(&self) -> TrainingBytes {
        let training = self.programs.iter().filter(|(_, lowered, _)| lowered.program.trains());
        let largest = training.map(|(.., plan)| plan).max_by_key(|plan| plan.bytes);
        largest.map_or_else(TrainingBytes::default, |plan| TrainingBytes {
            training: plan.bytes,
            activations: plan.bytes
                - plan.needs.prepared
                - plan.needs.workspaces.iter().max().unwrap_or(&0),
        })
    }

    /// The memory that `build` will allocate.
    pub fn footprint(&self) -> Footprint {
        let (capacity, backend) = (&self.capacity, self.backend.footprint(&self.capacity));
        let session_bytes = Prediction::bytes(capacity)
            + Arena::footprint(weights::staging_bytes(&self.model))
            + capacity.heads * capacity.assignments * size_of::<Assignment>()
            + capacity.floats(Store::Outcome) * size_of::<f32>();
        Footprint { host: backend.host + session_bytes, ..backend }
    }

    /// Allocates the memory. The parameters must then be initialised or loaded.
    pub fn build(self) -> Result<Session> {
        self.build_with_progress(&mut |_, _| {})
    }

    /// While a GPU chooses its algorithms, `progress` gets the steps that are done, and their total.
    pub fn build_with_progress(self, progress: &mut dyn FnMut(usize, usize)) -> Result<Session> {
        let Self { model, mut backend, workload, mut programs, capacity, timed } = self;
        backend.allocate(&capacity)?;
        // Loading is slow on a GPU, and few sizes of input may ever occur. Training loads them all,
        // since it must not grow.
        let needed = if workload.training.is_some() { usize::MAX } else { 1 };
        let unloaded = programs.split_off(needed.min(programs.len()));
        let total = programs.iter().map(|(_, lowered, _)| lowered.program.steps.len()).sum();
        let mut earlier = 0;
        let load = |(kind, lowered, plan): (_, Lowered, _)| {
            backend.tune(&lowered.program, &plan, &mut |done| progress(earlier + done, total))?;
            earlier += lowered.program.steps.len();
            LoadedProgram::load(&mut *backend, (kind, lowered, plan), timed)
        };
        let mut session = Session {
            programs: programs.into_iter().map(load).collect::<Result<_>>()?,
            unloaded,
            predicting: 0,
            prediction: Prediction::new(&mut *backend, &capacity)?,
            staging: Arena::new(weights::staging_bytes(&model), "copying weights")?,
            assignments: vec![vec![Assignment::default(); capacity.assignments]; capacity.heads],
            outcome: vec![0.0; capacity.floats(Store::Outcome)],
            is_averaging: false,
            moments_start: 0,
            model,
            backend,
            workload,
            capacity,
        };
        session.write_constants()?;
        Ok(session)
    }

    fn required_capacity(&self) -> Capacity {
        let mut capacity = Capacity { programs: self.programs.len(), ..Capacity::default() };
        let (model, mut outputs, mut requests) = (&self.model, 0, 0);
        for (kind, lowered, plan) in &self.programs {
            capacity.block_bytes = capacity.block_bytes.max(plan.bytes);
            capacity.table_bytes += plan.needs.tables;
            outputs = outputs.max(lowered.outputs.iter().map(|output| output.floats).sum());
            let ProgramKind::Run(variant) = *kind else { continue };
            capacity.image_bytes = capacity.image_bytes.max(image_bytes(model, variant));
            capacity.images = capacity.images.max(variant.images);
            for op in lowered.program.ops() {
                if let Op::Detect(op) = op {
                    (outputs, requests) = (outputs.max(op.end()), variant.images);
                } else if let Op::Resize { .. } = op {
                    let larger = Variant { images: variant.images + SPARE_IMAGES, ..variant };
                    capacity.image_bytes = capacity.image_bytes.max(image_bytes(model, larger));
                    requests = variant.images;
                }
            }
            if let (Task::Train { .. }, Some(training)) = (variant.task, &self.workload.training) {
                let per_truth =
                    lowered.heads.iter().map(|head| head.objective.assignments_per_truth());
                capacity.heads = lowered.heads.len();
                capacity.truths = capacity.truths.max(variant.images * training.truths_per_image);
                capacity.assignments = capacity.truths * per_truth.max().unwrap_or(0);
            }
        }
        let (training, floats) = (self.workload.training.as_ref(), model.parameters.floats);
        let trained = training.map_or(0, |_| model.parameters.trained_floats());
        let losses = is_loss(model, &self.workload).len();
        capacity.stores = Store::ALL.map(|store| match store {
            Store::Parameters => floats,
            Store::Gradients => trained,
            Store::Momentum | Store::Variance | Store::MuonMomentum | Store::Average => {
                if model.recipe.keeps(store) { trained } else { 0 }
            }
            Store::Outputs => outputs,
            Store::Requests => requests * Request::FLOATS,
            Store::Losses => losses,
            Store::Outcome => 1 + losses,
        });
        capacity
    }
}

/// Lists the programs: inference first, then training's for each set of frozen layers in turn.
fn program_kinds(model: &Model, workload: &Workload) -> Vec<ProgramKind> {
    let inference = (workload.inference.iter())
        .flat_map(|inference| inference.sizes.iter().map(|&size| inference.variant(size)));
    let mut program_kinds: Vec<_> = inference.map(ProgramKind::Run).collect();
    let Some(training) = &workload.training else { return program_kinds };
    for iteration in model.phases(training.from_iteration + 1) {
        let task = Task::Train { iteration, recompute: training.recompute };
        let variant = |&(size, images)| Variant { size, images, input: training.input, task };
        program_kinds.extend(training.variants.iter().map(variant).map(ProgramKind::Run));
        program_kinds.push(ProgramKind::Update(iteration));
    }
    program_kinds
}

/// For each float of `Store::Losses`, whether its head's printed loss depends on it.
fn is_loss(model: &Model, workload: &Workload) -> Vec<bool> {
    let mini_batches = workload.training.as_ref().map_or(0, |training| training.mini_batches);
    let of_heads = model.trained_heads().flat_map(|(_, head)| {
        (0..LossSums::FLOATS).map(|index| {
            let mut sums = LossSums([1.0; LossSums::FLOATS]);
            sums.0[index] = f32::NAN;
            head.printed_loss(&sums).is_nan()
        })
    });
    of_heads.collect::<Vec<_>>().repeat(mini_batches)
}

fn update_program(model: &Model, workload: &Workload, iteration: u64) -> Lowered {
    let update = Update { is_loss: is_loss(model, workload), ..model.update(iteration) };
    let step = Step { op: Op::Update(update), layer: 0, pass: Pass::Update };
    let program = Program { buffers: Vec::new(), steps: vec![step] };
    Lowered { program, heads: Vec::new(), outputs: Vec::new() }
}

pub(super) fn check_support(
    model: &Model,
    program: &Program,
    backend: &str,
    supports: impl Fn(&Op) -> bool,
) -> Result<()> {
    let Some(Step { op, layer, .. }) = program.steps.iter().find(|step| !supports(&step.op)) else {
        return Ok(());
    };
    let name = op.head().map_or(op.name(), |head| head.kernels.name());
    let error = Error::new(format!("{backend} cannot run this layer's `{name}` op"));
    Err(error.at(&model.path, model.layers[*layer].line).remedy("run on the CPU, with -nogpu"))
}

/// Refuses a mini-batch whose pixel count overflows the kernels' 32 bits, or whose size is absurd.
fn check_size(model: &Model, variant: Variant) -> Result<()> {
    const MAX_PIXELS: usize = i32::MAX as usize;
    const MAX_VALUES: usize = 1 << 40;
    let Variant { size, images, .. } = variant;
    let shapes = model.shapes(size)?;
    let mut maps = shapes.iter().map(|shape| (shape.size().area(), shape.elements()));
    let fits = |(pixels, values): (usize, usize)| {
        pixels.saturating_mul(images) <= MAX_PIXELS && values.saturating_mul(images) <= MAX_VALUES
    };
    if images > 0 && maps.all(fits) {
        return Ok(());
    }
    let (width, height) = (size.width, size.height);
    let cause = format!("a mini-batch of {images} images of {width} x {height} is out of range");
    Err(Error::new(cause).in_file(&model.path).remedy("raise subdivisions, or lower the size"))
}

pub(super) fn image_bytes(model: &Model, variant: Variant) -> usize {
    let values = variant.images * variant.size.area() * model.net.input.channels;
    variant.input.bytes(values)
}
