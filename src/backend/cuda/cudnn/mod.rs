//! Convolutions through cuDNN's graph API, each with an engine (algorithm) that fits its workspace.

mod api;
mod catalog;
mod choices;
mod engine;
mod library;
mod problem;
mod search;
mod trial;

pub use catalog::Catalog;
pub use problem::{Direction, Epilogue, Operands, Problem};

use super::driver::{GpuContext, Module};
use super::settings::{self, CudaSettings};
use super::streams::{StreamId, Streams};
use crate::error::{Error, Result, Warning};
use api::{Descriptor, Handle};
use choices::{Choices, Key};
use engine::{EngineId, Graph, Plan};
use parking_lot::Mutex;
use search::Search;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use trial::Trial;

/// By `Cudnn::choices_name`, so that further GPUs of a kind start faster and use the same engines.
/// The lock also keeps two threads from timing engines at once.
static CHOICES: Mutex<BTreeMap<String, Choices>> = Mutex::new(BTreeMap::new());

/// Fields are dropped in declaration order, so each comes before the fields that it relies on.
pub struct Cudnn {
    pub catalog: Catalog,
    plans: HashMap<Problem, Option<Arc<(Plan, Graph)>>>,
    /// Convolutions that have no engine, with the reasons, until `take_warnings` reports them.
    unsupported: Vec<(Problem, Error)>,
    /// Likewise, the engines that gave wrong results.
    wrong: Vec<(Problem, EngineId)>,
    /// One handle for each stream, since two streams must not share a handle's internal buffers.
    handles: [Handle; 2],
    gpu_name: String,
    choices_name: String,
}

/// A convolution that is ready to queue: the chosen engine, and its tensors' addresses.
pub struct Call {
    plan: Arc<(Plan, Graph)>,
    operands: Descriptor,
}

/// Returns cuDNN's version, as in `9.10.2`, if it is installed.
pub fn version() -> Option<String> {
    library::load().ok().map(|api| api.version().map(|part| part.to_string()).join("."))
}

impl Cudnn {
    pub fn open(card: &Arc<GpuContext>, streams: &Streams, settings: CudaSettings) -> Result<Self> {
        let api = library::load()?;
        let handles =
            [Handle::new(api, card, &streams.main)?, Handle::new(api, card, &streams.side)?];
        let choices_name = format!(
            "{} sm{} cudnn{} cuda{} {} trials{}",
            card.name,
            card.multiprocessors,
            version().unwrap_or_default(),
            api.cuda_major(),
            settings.precision.name(),
            settings.trials
        );
        Ok(Self {
            catalog: Catalog::of_handle(&handles[0], settings),
            plans: HashMap::new(),
            unsupported: Vec::new(),
            wrong: Vec::new(),
            handles,
            gpu_name: card.name.clone(),
            choices_name,
        })
    }

    /// Chooses the problem's engine; `None` if cuDNN has none. Choosing overwrites the input, the
    /// output, the biases, the workspace and `Operands::trial_weights`.
    pub fn prepare(
        &mut self,
        problem: &Problem,
        operands: &Operands,
        (streams, stream_id): (&Streams, StreamId),
        module: &Module,
    ) -> Result<Option<Call>> {
        if !self.plans.contains_key(problem) {
            let plan = self.choose(problem, operands, (streams, stream_id), module);
            streams.stream(stream_id).synchronize()?;
            // Without its epilogue, a problem gets another chance.
            if let (Err(cause), Epilogue::None) = (&plan, problem.epilogue) {
                self.unsupported.push((*problem, cause.clone()));
            }
            self.plans.insert(*problem, plan.ok().map(Arc::new));
        }
        let operands = operands.describe(self.catalog.api)?;
        Ok(self.plans[problem].clone().map(|plan| Call { plan, operands }))
    }

    fn choose(
        &mut self,
        problem: &Problem,
        operands: &Operands,
        (streams, stream_id): (&Streams, StreamId),
        module: &Module,
    ) -> Result<(Plan, Graph)> {
        let (handle, settings) = (&self.handles[stream_id as usize], self.catalog.settings);
        let graph = Graph::new(handle.api, engine::Card::Present(handle.raw()), problem)?;
        let mut all_choices = CHOICES.lock();
        let mut choices = (settings.trials > 0).then(|| {
            all_choices.entry(self.choices_name.clone()).or_insert_with_key(|name| {
                Choices::open(settings::engine_cache_folder().as_deref(), name)
            })
        });
        let mut search = Search {
            graph: &graph,
            trial: Trial::new((handle, streams.stream(stream_id), module), problem, operands)?,
            problem,
            workspace: operands.workspace_bytes,
            settings,
            wrong: Vec::new(),
            last_error: None,
        };
        let key = Key(*problem, self.catalog.workspace_limit);
        let remembered = choices.as_ref().and_then(|choices| search.confirm(choices.get(key)?));
        let is_new = remembered.is_none();
        let plan = remembered.map_or_else(|| search.choose(self.catalog.engines(problem)?), Ok);
        self.wrong.extend(search.wrong.into_iter().map(|engine| (*problem, engine)));
        let plan = plan?;
        if let Some(choices) = &mut choices {
            choices.share(key, &plan.engine.id);
            if is_new {
                choices.insert(key, &plan.engine.id);
            }
        }
        Ok((plan, graph))
    }

    /// Keeps the engines that have been timed for later runs.
    pub fn save_choices(&self) {
        CHOICES.lock().get_mut(&self.choices_name).into_iter().for_each(Choices::save);
    }

    /// Warns of the engines that were wrong since the last call, and then of the convolutions that
    /// need the slow fallback kernels.
    pub fn take_warnings(&mut self) -> Vec<Warning> {
        let (wrong, gpu) = (std::mem::take(&mut self.wrong), &self.gpu_name);
        let wrong = wrong.first().map(|(problem, engine)| {
            let cause = format!(
                "{} of cuDNN's engines gave wrong results on the {gpu} and will not be used, such \
                 as number {} for {problem}",
                wrong.len(),
                engine.index
            );
            Warning::new(cause).remedy("update cuDNN and the NVIDIA driver")
        });
        let unsupported = std::mem::take(&mut self.unsupported);
        let unsupported = unsupported.first().map(|(problem, cause)| {
            let (refused, all) = (unsupported.len(), self.plans.len());
            let cause = format!(
                "slow kernels will do {refused} of {all} kinds of convolution on the {gpu}, such \
                 as {problem}: {cause}"
            );
            Warning::new(cause)
                .remedy("update cuDNN, or for a card before the GTX 16 series take 9.10")
        });
        wrong.into_iter().chain(unsupported).collect()
    }

    /// Whether no convolution so far has had an engine, as on a GPU that cuDNN no longer supports.
    pub fn supports_nothing(&self) -> bool {
        !self.plans.is_empty() && self.plans.values().all(Option::is_none)
    }

    pub fn queue(&self, call: &Call, stream_id: StreamId) -> Result<()> {
        self.handles[stream_id as usize].execute(&call.plan.0.descriptor, &call.operands)
    }
}
