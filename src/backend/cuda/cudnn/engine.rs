//! cuDNN's engines (algorithms): listing those of a problem, and making a plan of one.

use super::api::attribute::*;
use super::api::{
    Api, BehaviorNote, Descriptor, HeuristicsMode, Kind, KnobType, NumericalNote, RawDescriptor,
    RawHandle,
};
use super::problem::{Operations, Problem};
use crate::error::{Error, Result};
use std::fmt;

/// An upper bound on the number of an engine's knobs, or of its notes of one kind.
const MAX_PROPERTIES: usize = 32;

/// The card that cuDNN is asked about. The handle or the description must outlive its use.
#[derive(Clone, Copy)]
pub(super) enum Card {
    Present(RawHandle),
    Described(RawDescriptor),
}

/// Names an engine and its settings, within one version of cuDNN and one direction.
#[derive(Clone, Debug, PartialEq)]
pub struct EngineId {
    pub(super) index: i64,
    pub(super) knobs: Vec<(KnobType, i64)>,
}

/// What cuDNN says of an engine for one problem.
#[derive(Clone, Debug, PartialEq)]
pub struct Engine {
    pub id: EngineId,
    /// In bytes.
    pub workspace: usize,
    pub(super) notes: Vec<NumericalNote>,
}

/// A problem as cuDNN's operation graph. It must outlive the plans that are made of it.
pub(super) struct Graph {
    descriptor: Descriptor,
    _operations: Operations,
    api: &'static Api,
    card: Card,
}

/// An engine that is ready to run, and the descriptors that must stay alive with it.
pub(super) struct Plan {
    pub descriptor: Descriptor,
    pub engine: Engine,
    _config: Config,
}

/// An engine's configuration, then the descriptors that it refers to.
struct Config(Descriptor, #[expect(dead_code, reason = "kept alive")] Vec<Descriptor>);

impl Engine {
    pub fn uses_tensor_cores(&self) -> bool {
        self.notes.contains(&NumericalNote::TENSOR_CORE)
    }
}

impl Graph {
    pub fn new(api: &'static Api, card: Card, problem: &Problem) -> Result<Self> {
        let operations = problem.describe(api)?;
        let mut graph = Descriptor::new(api, Kind::OperationGraph)?;
        if let Card::Present(handle) = card {
            graph = graph.with(GRAPH_HANDLE, &[handle])?;
        }
        let descriptor = graph.with(GRAPH_OPERATIONS, &operations.sequence)?.finalize()?;
        Ok(Self { descriptor, _operations: operations, api, card })
    }

    /// The precompiled engines that the heuristics list, the most promising first.
    pub fn engines(&self, mode: HeuristicsMode) -> Result<Vec<Engine>> {
        let heuristics = self
            .for_card(Kind::Heuristics, HEURISTICS_DEVICE)?
            .with(HEURISTICS_GRAPH, &[self.descriptor.raw()])?
            .with(HEURISTICS_MODE, &[mode])?
            .finalize()?;
        let count = heuristics.count_descriptors(HEURISTICS_RESULTS)?;
        let configs = heuristics.descriptors(HEURISTICS_RESULTS, Kind::EngineConfig, count)?;
        // The heuristics also list engines that cannot be used. The cause matters if all are such.
        let (usable, unusable): (Vec<_>, Vec<_>) =
            configs.iter().map(|config| self.read(config)).partition(Result::is_ok);
        if usable.is_empty() { unusable } else { usable }.into_iter().collect()
    }

    /// The engine's notes and workspace for this problem, though it was listed for another.
    #[cfg(test)]
    pub fn engine(&self, id: &EngineId) -> Result<Engine> {
        self.read(&self.configure(id)?.0)
    }

    pub fn plan(&self, id: &EngineId) -> Result<Plan> {
        let config = self.configure(id)?;
        let engine = self.read(&config.0)?;
        let descriptor = self.plan_of(&config.0)?;
        let workspace = descriptor.value::<i64>(PLAN_WORKSPACE)? as usize;
        Ok(Plan { descriptor, engine: Engine { workspace, ..engine }, _config: config })
    }

    fn for_card(&self, kind: Kind, device_attribute: i32) -> Result<Descriptor> {
        let descriptor = Descriptor::new(self.api, kind)?;
        match self.card {
            Card::Present(_) => Ok(descriptor),
            Card::Described(description) => descriptor.with(device_attribute, &[description]),
        }
    }

    fn configure(&self, id: &EngineId) -> Result<Config> {
        let engine = self
            .for_card(Kind::Engine, ENGINE_DEVICE)?
            .with(ENGINE_GRAPH, &[self.descriptor.raw()])?
            .with(ENGINE_INDEX, &[id.index])?
            .finalize()?;
        let describe = |&(knob, value): &(KnobType, i64)| {
            let choice = Descriptor::new(self.api, Kind::KnobChoice)?;
            choice.with(KNOB_TYPE, &[knob])?.with(KNOB_VALUE, &[value])?.finalize()
        };
        let mut parts = id.knobs.iter().map(describe).collect::<Result<Vec<_>>>()?;
        let mut config =
            Descriptor::new(self.api, Kind::EngineConfig)?.with(CONFIG_ENGINE, &[engine.raw()])?;
        if !parts.is_empty() {
            let knobs: Vec<_> = parts.iter().map(Descriptor::raw).collect();
            config = config.with(CONFIG_KNOBS, &knobs)?;
        }
        parts.push(engine);
        Ok(Config(config.finalize()?, parts))
    }

    fn read(&self, config: &Descriptor) -> Result<Engine> {
        let engine = config.descriptors(CONFIG_ENGINE, Kind::Engine, 1)?.pop();
        let engine = engine.ok_or_else(|| Error::new("cuDNN's configuration has no engine"))?;
        let behavior: Vec<BehaviorNote> = engine.values(ENGINE_BEHAVIOR_NOTES, MAX_PROPERTIES)?;
        if behavior.contains(&BehaviorNote::RUNTIME_COMPILATION) {
            return Err(Error::new("the engine would have to be compiled, which takes seconds"));
        }
        let knobs = config.descriptors(CONFIG_KNOBS, Kind::KnobChoice, MAX_PROPERTIES)?;
        let knobs = knobs.iter().map(|knob| Ok((knob.value(KNOB_TYPE)?, knob.value(KNOB_VALUE)?)));
        // Before cuDNN 9.2, only a plan knows its workspace.
        let workspace: i64 = (config.value(CONFIG_WORKSPACE))
            .or_else(|_| self.plan_of(config)?.value(PLAN_WORKSPACE))?;
        Ok(Engine {
            id: EngineId {
                index: engine.value(ENGINE_INDEX)?,
                knobs: knobs.collect::<Result<_>>()?,
            },
            workspace: workspace as usize,
            notes: engine.values(ENGINE_NUMERICAL_NOTES, MAX_PROPERTIES)?,
        })
    }

    fn plan_of(&self, config: &Descriptor) -> Result<Descriptor> {
        let Card::Present(handle) = self.card else {
            return Err(Error::new("internal error: a plan for a card that is not present"));
        };
        Descriptor::new(self.api, Kind::ExecutionPlan)?
            .with(PLAN_HANDLE, &[handle])?
            .with(PLAN_CONFIG, &[config.raw()])?
            .finalize()
    }
}

/// The index, then each knob's type and value: `10 2=5 13=1`.
impl fmt::Display for EngineId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.index)?;
        self.knobs.iter().try_for_each(|(knob, value)| write!(f, " {}={value}", knob.0))
    }
}

impl EngineId {
    /// Reads what `Display` wrote.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let mut words = text.split(' ');
        let index = words.next()?.parse().ok()?;
        let knobs = words.map(|word| {
            let (knob, value) = word.split_once('=')?;
            Some((KnobType(knob.parse().ok()?), value.parse().ok()?))
        });
        Some(Self { index, knobs: knobs.collect::<Option<_>>()? })
    }
}
