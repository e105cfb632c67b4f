//! Computes a job's memory budget for any choice of size, subdivisions, loader threads and cache.

use super::validation::Validation;
use super::{Job, StartingPoint, Timetable};
use crate::backend::Footprint;
use crate::collective::{HostCollective, Nccl, World};
use crate::error::Result;
use crate::geometry::Size;
use crate::loader::{CacheMode, LoaderPlan, SampleSettings, TrainingFeed};
use crate::model::{InputFormat, LayerKind};
use crate::session::budget::{
    Account, Available, Baseline, Budget, Item, MemorySettings, Request, Threads,
};
use crate::session::{Blueprint, Device, Training, Workload, gpu};
use std::sync::Arc;

const MAX_WORKERS_PER_GPU: usize = 32;
/// The steps by which cuDNN's workspace shrinks when memory is short.
const GPU_WORKSPACE_LIMITS: [usize; 3] = [usize::MAX, 256 << 20, 32 << 20];

/// The plans of each device's network and of the loader, before their memory is allocated.
pub struct Layout {
    pub timetable: Timetable,
    pub blueprints: Vec<Blueprint>,
    pub loader: LoaderPlan,
}

pub struct MemoryEstimator<'a> {
    job: &'a Job,
    starting_point: &'a StartingPoint,
    world: &'a World,
    report_bytes: usize,
    layout: Layout,
    recompute: bool,
    /// What NCCL takes for each device.
    nccl: Footprint,
    workspace_limit: usize,
    /// The process's memory use. It is measured after each replanning, which adds to it.
    baseline: Baseline,
}

impl<'a> MemoryEstimator<'a> {
    pub fn new(
        job: &'a Job,
        starting_point: &'a StartingPoint,
        world: &'a World,
        report_bytes: usize,
        subdivisions: usize,
    ) -> Result<Self> {
        let timetable =
            Timetable::new(job, starting_point, job.model.net.input.size(), subdivisions)?;
        let loader = loader_plan(job, starting_point, &timetable, wants_tiles(job))?;
        let workload = workload(job, starting_point, &timetable, &loader, false);
        let open = |device: &Device| {
            let backend = job.options.card.as_deref().map_or_else(|| device.open(), gpu::absent)?;
            Blueprint::new(Arc::clone(&job.model), backend, workload.clone())
        };
        let blueprints = job.devices.iter().map(open).collect::<Result<_>>()?;
        let layout = Layout { timetable, blueprints, loader };
        let nccl = Nccl::footprint(&job.devices, world);
        Baseline::warm_up_codecs();
        let baseline = Baseline::measure(world.local_ranks());
        let (recompute, workspace_limit) = (false, usize::MAX);
        Ok(Self {
            job,
            starting_point,
            world,
            report_bytes,
            layout,
            recompute,
            workspace_limit,
            nccl,
            baseline,
        })
    }

    pub fn request(&self, subdivisions: Vec<usize>) -> Request {
        let (options, loader) = (&self.job.options, &self.layout.loader);
        let (devices, cores) = (self.job.devices.len(), self.world.cores());
        // A network on the CPU needs the cores more than its loader does.
        let default_workers = match self.job.devices[0] {
            Device::Cpu { threads } => (devices * threads).div_ceil(2).max(2).min(cores),
            _ => cores.min(MAX_WORKERS_PER_GPU * devices),
        };
        let workers = options.loader_threads.unwrap_or(default_workers.max(1));
        let batches_in_progress = workers.div_ceil(self.layout.timetable.largest_batch_shape().1);
        // On a CPU, networks of blocks give a twentieth of their speed for half of their memory.
        // A GPU is bound by its memory's bandwidth, and Darknet's networks keep their speed.
        let always_recompute = matches!(self.job.devices[0], Device::Cpu { .. })
            && self.job.model.layers.iter().any(|layer| matches!(layer.kind, LayerKind::Block(_)));
        // A CPU seldom waits for its loader, and its users are often short of memory.
        let default_cache = if is_on_gpus(self.job) { CacheMode::Modest } else { CacheMode::Off };
        Request {
            subdivisions,
            always_recompute,
            workspace_limits: match self.job.devices[0] {
                Device::Cpu { .. } => &[usize::MAX],
                _ => &GPU_WORKSPACE_LIMITS,
            },
            tiles: wants_tiles(self.job),
            workers: 1..=workers,
            slots: devices + 1..=2 * devices + batches_in_progress,
            cache: options.cache.unwrap_or(default_cache),
            full_cache_bytes: loader.full_cache_bytes(),
            cache_folder: self.job.data.backup.clone(),
        }
    }

    pub fn budget(&mut self, size: Size, choice: &MemorySettings) -> Result<Budget> {
        self.apply_choice(size, choice)?;
        Ok(Budget { host: self.host_account(), devices: self.device_accounts()? })
    }

    pub fn into_layout(mut self, size: Size, choice: &MemorySettings) -> Result<Layout> {
        self.apply_choice(size, choice)?;
        Ok(self.layout)
    }

    fn apply_choice(&mut self, size: Size, choice: &MemorySettings) -> Result<()> {
        let (job, layout) = (self.job, &mut self.layout);
        let current = (layout.timetable.size, layout.timetable.subdivisions, self.recompute);
        if current != (size, choice.subdivisions, choice.recompute)
            || self.workspace_limit != choice.workspace_limit
            || layout.loader.tile_bytes().is_some() != choice.tiles
        {
            layout.timetable = Timetable::new(job, self.starting_point, size, choice.subdivisions)?;
            layout.loader = loader_plan(job, self.starting_point, &layout.timetable, choice.tiles)?;
            (self.recompute, self.workspace_limit) = (choice.recompute, choice.workspace_limit);
            let workload = workload(
                job,
                self.starting_point,
                &layout.timetable,
                &layout.loader,
                self.recompute,
            );
            for blueprint in &mut layout.blueprints {
                blueprint.limit_workspace(choice.workspace_limit);
                blueprint.replan(workload.clone())?;
            }
            self.baseline = Baseline::measure(self.world.local_ranks());
        }
        let loader = &mut layout.loader;
        (loader.workers, loader.slots) = (choice.workers, choice.slots);
        loader.cache = choice.cache.clone();
        Ok(())
    }

    fn host_account(&self) -> Account {
        let (job, Layout { blueprints, loader, .. }) = (self.job, &self.layout);
        let threads_of = |device: &Device| match device {
            Device::Cpu { threads } => *threads,
            _ => 1,
        };
        let computing = job.devices.iter().map(threads_of).sum::<usize>() - 1;
        let threads = Threads { computing, loading: loader.workers + 1 };
        let free = self.baseline.available(threads).limited(job.options.memory_limit, "-mem_limit");
        let mut host = Account::new(None, free);
        for blueprint in blueprints {
            match blueprint.footprint() {
                footprint if footprint.device == 0 => host.add_network(blueprint, footprint.host),
                footprint => host.add(Item::Workspace, footprint.host),
            }
        }
        host.add(Item::Workspace, HostCollective::bytes(blueprints.len(), self.world));
        host.add(Item::Workspace, blueprints.len() * self.nccl.host);
        host.add(Item::Evaluation, Validation::bytes(job, self.world));
        if self.world.is_root() {
            host.add(Item::Reports, self.report_bytes);
        }
        let sets = [&job.training_set].into_iter().chain(&job.validation_set);
        host.add(Item::Index, sets.map(|set| set.index_bytes()).sum());
        let footprint = loader.footprint();
        host.add(Item::Loader, footprint.total() - footprint.cache);
        host.add(Item::Cache, footprint.cache);
        let overhead = self.baseline.overhead(threads, host.peak(), host.bytes_of(Item::Index));
        host.add(Item::Overhead, overhead as usize);
        host
    }

    /// Returns the memory budget of each GPU. Replicas on the same GPU share one budget.
    fn device_accounts(&self) -> Result<Vec<Account>> {
        let mut accounts: Vec<Account> = Vec::new();
        for (device, blueprint) in self.job.devices.iter().zip(&self.layout.blueprints) {
            let (&Device::Cuda { index }, Some(memory)) = (device, blueprint.device_memory()?)
            else {
                continue;
            };
            let known = accounts.iter().position(|account| account.device == Some(index));
            let account = match known {
                Some(position) => &mut accounts[position],
                None => {
                    let limit = self.job.options.device_memory_limit;
                    let has_display = self.job.options.card.is_none() && gpu::has_display(index)?;
                    let free = Available::of_device(memory, has_display, limit);
                    let account = accounts.push_mut(Account::new(Some(index), free));
                    account.add(Item::Overhead, memory.used + memory.expected_growth);
                    account
                }
            };
            account.add_network(blueprint, blueprint.footprint().device);
            account.add(Item::Workspace, self.nccl.device);
        }
        Ok(accounts)
    }
}

fn is_on_gpus(job: &Job) -> bool {
    job.devices.iter().all(|device| matches!(device, Device::Cuda { .. }))
}

/// Samples that are to be shown need their pixels on the host.
fn wants_tiles(job: &Job) -> bool {
    is_on_gpus(job) && !job.options.show_images
}

fn loader_plan(
    job: &Job,
    starting_point: &StartingPoint,
    timetable: &Timetable,
    tiles: bool,
) -> Result<LoaderPlan> {
    let variants = timetable.batch_shapes();
    for &(size, _) in variants.iter().filter(|(size, _)| *size != timetable.size) {
        crate::cfg::check_random_size(&job.model, size)?;
    }
    let training = TrainingFeed {
        dataset: Arc::clone(&job.training_set),
        settings: SampleSettings::new(&job.model, starting_point.seed)?,
        variants,
    };
    let mut plan = LoaderPlan::new(Some(training), Validation::loader_input(job, timetable));
    if tiles {
        plan.use_tiles();
    }
    Ok(plan)
}

fn workload(
    job: &Job,
    starting_point: &StartingPoint,
    timetable: &Timetable,
    loader: &LoaderPlan,
    recompute: bool,
) -> Workload {
    let training = Training {
        variants: timetable.batch_shapes(),
        mini_batches: timetable.subdivisions,
        truths_per_image: loader.truths_per_image(),
        input: loader
            .tile_bytes()
            .map_or(InputFormat::Pixels, |bytes| InputFormat::Tiles { bytes }),
        recompute,
        from_iteration: starting_point.completed.iterations,
    };
    Workload { training: Some(training), inference: Validation::inference(job, timetable) }
}
