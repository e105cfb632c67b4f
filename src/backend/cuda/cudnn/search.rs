//! Chooses a convolution's engine: the fastest of the first few that gives the right results.

use super::catalog::is_allowed;
use super::engine::{Engine, EngineId, Graph, Plan};
use super::problem::Problem;
use super::trial::Trial;
use crate::backend::cuda::settings::CudaSettings;
use crate::error::{Error, Result};
use std::time::Duration;

pub struct Search<'a> {
    pub graph: &'a Graph,
    pub trial: Trial<'a>,
    pub problem: &'a Problem,
    pub workspace: usize,
    pub settings: CudaSettings,
    /// The engines that gave wrong results.
    pub wrong: Vec<EngineId>,
    /// Why the most recently tried engine was unusable.
    pub last_error: Option<Error>,
}

impl Search<'_> {
    /// Returns the engine's plan, if it is allowed, fits, and gives the right results.
    pub fn confirm(&mut self, engine: &EngineId) -> Option<Plan> {
        self.plan(engine).filter(|plan| self.is_right(plan))
    }

    /// Returns the best plan, or the reason why there is none.
    pub fn choose(&mut self, engines: &[Engine]) -> Result<Plan> {
        let workspace = self.workspace;
        let mut fitting = engines.iter().filter(|engine| engine.workspace <= workspace);
        let trials = self.settings.trials;
        let plans = fitting.by_ref().filter_map(|engine| self.plan(&engine.id));
        let rivals = plans.take(trials).collect();
        let best = self.fastest_first(rivals).into_iter().find(|plan| self.is_right(plan));
        best.or_else(|| fitting.find_map(|engine| self.confirm(&engine.id))).ok_or_else(|| {
            let none = || Error::new("cuDNN lists no engine that is allowed and fits");
            self.last_error.take().unwrap_or_else(none)
        })
    }

    /// Records an error and goes on, since the heuristics also list engines that cannot be used.
    fn ok_or_record<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|cause| self.last_error = Some(cause)).ok()
    }

    fn plan(&mut self, engine: &EngineId) -> Option<Plan> {
        self.ok_or_record(self.graph.plan(engine)).filter(|Plan { engine, .. }| {
            engine.workspace <= self.workspace
                && is_allowed(engine, self.problem, self.settings)
                && !self.wrong.contains(&engine.id)
        })
    }

    fn is_right(&mut self, plan: &Plan) -> bool {
        let verdict = self.ok_or_record(self.trial.is_right(plan));
        if verdict == Some(false) {
            self.wrong.push(plan.engine.id.clone());
            self.last_error = Some(Error::new("its engines give wrong results"));
        }
        verdict == Some(true)
    }

    fn fastest_first(&mut self, plans: Vec<Plan>) -> Vec<Plan> {
        if plans.len() < 2 {
            return plans;
        }
        let (mut timed, mut shortest) = (Vec::new(), Duration::MAX);
        // Engines without tensor cores can take seconds, so once one has lost by far, the rest of
        // them are not timed.
        let (mut shortest_on_tensor_cores, mut plain_has_lost) = (Duration::MAX, false);
        for plan in plans {
            let is_plain = !plan.engine.uses_tensor_cores();
            if is_plain && plain_has_lost {
                timed.push((Duration::MAX, plan));
            } else if let Some(time) = self.ok_or_record(self.trial.time(&plan, shortest)) {
                shortest = shortest.min(time);
                if is_plain {
                    plain_has_lost = time / 2 > shortest_on_tensor_cores;
                } else {
                    shortest_on_tensor_cores = shortest_on_tensor_cores.min(time);
                }
                timed.push((time, plan));
            }
        }
        timed.sort_by_key(|(time, _)| *time);
        timed.into_iter().map(|(_, plan)| plan).collect()
    }
}
