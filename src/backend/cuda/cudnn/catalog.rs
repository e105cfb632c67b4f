//! Which of cuDNN's engines may run a problem on one card, and how much workspace to plan for them.
//!
//! It allocates nothing on the card, and the card need not be in the machine.

use super::api::attribute::DEVICE_JSON;
use super::api::{Api, Descriptor, Handle, HeuristicsMode, Kind, KnobType, NumericalNote};
use super::engine::{Card, Engine, Graph};
use super::problem::{Direction, Problem, SizeClass};
use super::{library, trial};
use crate::backend::cuda::settings::{CudaSettings, Precision};
use crate::error::{Error, Result};
use crate::ops::Element;
use std::collections::HashMap;

/// An engine that wants this much more than two copies of its operands, as FFTs do, is ignored.
const ABSURD_EXTRA: usize = 64 << 20;
/// The first `RIVALS` engines get room too, if they want at most this much more than the best one.
/// That is enough for the partial sums of split-K.
const RIVALS_EXTRA: usize = 32 << 20;
const RIVALS: usize = 10;

pub struct Catalog {
    pub(super) api: &'static Api,
    pub(super) card: Card,
    _description: Option<Descriptor>,
    pub(super) settings: CudaSettings,
    /// The most bytes of workspace that one problem may have.
    pub workspace_limit: usize,
    listings: HashMap<Problem, Result<Vec<Engine>>>,
    first_of_class: HashMap<SizeClass, Problem>,
}

impl Catalog {
    /// For the handle's card. The handle must outlive the catalog.
    pub(super) fn of_handle(handle: &Handle, settings: CudaSettings) -> Self {
        Self::new(handle.api, Card::Present(handle.raw()), settings)
    }

    /// For a card that is described by cuDNN's JSON of device properties.
    pub fn of_description(json: &str, settings: CudaSettings) -> Result<Self> {
        let api = library::load()?;
        if api.version() < [9, 11, 0] {
            return Err(Error::new("cuDNN before 9.11 cannot answer for a card that is absent"));
        }
        let description = Descriptor::new(api, Kind::DeviceProperties)?;
        let description = description.with(DEVICE_JSON, json.as_bytes())?.finalize()?;
        let card = Card::Described(description.raw());
        Ok(Self { _description: Some(description), ..Self::new(api, card, settings) })
    }

    fn new(api: &'static Api, card: Card, settings: CudaSettings) -> Self {
        let (listings, first_of_class) = Default::default();
        let workspace_limit = usize::MAX;
        Self { api, card, _description: None, settings, workspace_limit, listings, first_of_class }
    }

    /// The engines that may run the problem, whatever their workspace; the most promising first.
    pub fn engines(&mut self, problem: &Problem) -> Result<&[Engine]> {
        if !self.listings.contains_key(problem) {
            self.listings.insert(*problem, self.list(problem));
        }
        self.listings[problem].as_deref().map_err(Error::clone)
    }

    fn list(&self, problem: &Problem) -> Result<Vec<Engine>> {
        let graph = Graph::new(self.api, self.card, problem)?;
        let mut engines = Vec::new();
        for mode in [HeuristicsMode::INSTANT, HeuristicsMode::FALLBACK] {
            let listed = match graph.engines(mode) {
                Err(cause) if mode == HeuristicsMode::FALLBACK && engines.is_empty() => {
                    return Err(cause);
                }
                listed => listed.unwrap_or_default(),
            };
            for engine in listed {
                if is_allowed(&engine, problem, self.settings) && !engines.contains(&engine) {
                    engines.push(engine);
                }
            }
        }
        Ok(engines)
    }

    /// The bytes of workspace to plan. Asking again gives the same answer.
    pub fn workspace(&mut self, problem: &Problem) -> usize {
        workspace_for(&self.fitting(problem)).max(trial::WORKSPACE)
    }

    /// Whether the problem has an engine, and on tensor cores unless the precision forbids them.
    pub fn has_fast_engine(&mut self, problem: &Problem) -> bool {
        let any_will_do = self.settings.precision == Precision::F32;
        self.fitting(problem).iter().any(|&(_, tensor_cores)| tensor_cores || any_will_do)
    }

    /// For each engine within the limit, its workspace and whether it uses tensor cores.
    ///
    /// A listing takes milliseconds, and `random=1` has thousands of problems, so one listing serves
    /// a whole size class. But runs that must repeat exactly cannot depend on what was asked first.
    fn fitting(&mut self, problem: &Problem) -> Vec<(usize, bool)> {
        let listed = match self.settings.trials {
            0 => *problem,
            _ => *self.first_of_class.entry(problem.size_class()).or_insert(*problem),
        };
        let limit = self.workspace_limit.min(2 * problem.operand_bytes() + ABSURD_EXTRA);
        // A workspace holds copies of operands, and parts that do not grow with the image.
        let growth = [(problem.input, listed.input), (problem.output, listed.output)]
            .map(|(own, listed)| own.elements() as f64 / listed.elements() as f64)
            .into_iter()
            .fold(1.0, f64::max);
        let engines = self.engines(&listed).unwrap_or_default().iter().map(|engine| {
            ((engine.workspace as f64 * growth).ceil() as usize, engine.uses_tensor_cores())
        });
        engines.filter(|&(bytes, _)| bytes <= limit).collect()
    }
}

/// Makes room for the best engine, the best on tensor cores, and their modest rivals.
fn workspace_for(engines: &[(usize, bool)]) -> usize {
    let best = [engines.first(), engines.iter().find(|(_, tensor_cores)| *tensor_cores)];
    let needed = best.into_iter().flatten().map(|&(bytes, _)| bytes).max().unwrap_or(0);
    let rivals = engines.iter().take(RIVALS).map(|&(bytes, _)| bytes);
    rivals.filter(|&bytes| bytes <= needed + RIVALS_EXTRA).fold(needed, usize::max)
}

pub(super) fn is_allowed(engine: &Engine, problem: &Problem, settings: CudaSettings) -> bool {
    let is_weight_gradient = problem.direction == Direction::BackwardWeights;
    let is_refused = |note: &NumericalNote| match *note {
        NumericalNote::DOWN_CONVERT_INPUTS => true,
        NumericalNote::TENSOR_CORE => settings.precision == Precision::F32,
        NumericalNote::REDUCED_PRECISION_REDUCTION => is_weight_gradient,
        NumericalNote::NONDETERMINISTIC => {
            settings.trials == 0 || problem.direction == Direction::Forward
        }
        // Its transforms magnify the rounding of short mantissas past the self-check's tolerance.
        NumericalNote::WINOGRAD => settings.trials == 0 && settings.precision != Precision::F32,
        _ => false,
    };
    !(engine.notes.iter().any(is_refused) || is_weight_gradient && sums_in_half(engine, problem))
}

/// Whether an engine splits a weight gradient's sum (split-K), and has no room for the parts in
/// f32. It then adds each to the result, in half precision, and no note says so.
fn sums_in_half(engine: &Engine, problem: &Problem) -> bool {
    let splits = |&(knob, parts): &(KnobType, i64)| {
        [KnobType::SPLIT_K, KnobType::SPLIT_K_SLICES].contains(&knob) && parts > 1
    };
    problem.element != Element::F32
        && engine.id.knobs.iter().any(splits)
        && engine.workspace < problem.weights() * size_of::<f32>()
}

#[cfg(test)]
mod tests {
    use super::super::Epilogue;
    use super::*;
    use crate::ops::{Axis, Shape, Window};

    const MIB: usize = 1 << 20;

    #[test]
    fn the_workspace_admits_the_best_engine_on_tensor_cores_and_modest_rivals() {
        assert_eq!(workspace_for(&[]), 0);
        let (plain, tensor) = (|mib| (mib * MIB, false), |mib| (mib * MIB, true));
        assert_eq!(workspace_for(&[plain(0), tensor(508), tensor(515), tensor(900)]), 515 * MIB);
        assert_eq!(workspace_for(&[tensor(2), tensor(25), tensor(340)]), 25 * MIB);
        assert_eq!(workspace_for(&[plain(100), plain(0)]), 100 * MIB);
    }

    fn rtx_4090(precision: Precision) -> Catalog {
        let json = &crate::backend::cuda::absent::Card::named("rtx4090").unwrap().description();
        Catalog::of_description(json, CudaSettings { precision, cudnn: true, trials: 10 }).unwrap()
    }

    /// yolov4-tiny's third convolution, which has a side of 104.
    fn problem(direction: Direction, precision: Precision, side: usize) -> Problem {
        let (axis, shape) =
            (Axis { size: 3, stride: 1, padding: 1, dilation: 1 }, Shape::new(side, side, 64));
        Problem {
            direction,
            element: precision.element(),
            images: 64,
            input: shape,
            output: shape,
            window: Window { y: axis, x: axis },
            groups: 1,
            accumulate: direction == Direction::BackwardData,
            epilogue: Epilogue::None,
        }
    }

    #[test]
    #[ignore = "needs cuDNN"]
    fn real_cudnn_finds_each_engine_again_by_its_id_and_fits_near_sizes() {
        use Direction::*;
        for precision in [Precision::Tf32, Precision::Bf16, Precision::F16] {
            let mut catalog = rtx_4090(precision);
            for direction in [Forward, BackwardData, BackwardWeights] {
                let first = problem(direction, precision, 104);
                let graph = Graph::new(catalog.api, catalog.card, &first).unwrap();
                let engines = catalog.engines(&first).unwrap().to_vec();
                for engine in &engines {
                    assert_eq!(graph.engine(&engine.id).as_ref(), Ok(engine));
                }
                let best = engines.iter().find(|engine| engine.uses_tensor_cores()).unwrap();
                for near in [104, 92, 127].map(|side| problem(direction, precision, side)) {
                    let graph = Graph::new(catalog.api, catalog.card, &near).unwrap();
                    assert!(graph.engine(&best.id).unwrap().workspace <= catalog.workspace(&near));
                }
                let misshapen = Problem { output: Shape::new(4, 7, 64), ..first };
                assert!(catalog.engines(&misshapen).is_err());
            }
            assert_eq!(catalog.listings.len(), 6, "near sizes share a listing");
        }
    }

    #[test]
    #[ignore = "needs cuDNN"]
    fn real_cudnn_has_precompiled_engines_for_each_epilogue() {
        for precision in [Precision::F32, Precision::Tf32, Precision::Bf16, Precision::F16] {
            let mut catalog = rtx_4090(precision);
            for epilogue in [Epilogue::Bias, Epilogue::BiasRelu] {
                let fused = Problem { epilogue, ..problem(Direction::Forward, precision, 26) };
                assert!(catalog.has_fast_engine(&fused), "{fused} in {precision:?}");
                let graph = Graph::new(catalog.api, catalog.card, &fused).unwrap();
                for engine in catalog.engines(&fused).unwrap() {
                    assert_eq!(graph.engine(&engine.id).as_ref(), Ok(engine));
                }
            }
        }
    }

    #[test]
    #[ignore = "needs cuDNN"]
    fn real_cudnn_gets_less_workspace_under_a_limit() {
        let problem = problem(Direction::Forward, Precision::Tf32, 104);
        let mut catalog = rtx_4090(Precision::Tf32);
        assert!(catalog.workspace(&problem) >= 64 * problem.input.elements() * size_of::<f32>());
        catalog.workspace_limit = 32 * MIB;
        let limited = catalog.workspace(&problem);
        assert!(limited <= 32 * MIB);
        assert!(catalog.engines(&problem).unwrap().iter().any(|left| left.workspace <= limited));
    }

    #[test]
    #[ignore = "needs cuDNN"]
    fn real_cudnn_lists_engines_that_sum_in_half_and_they_are_refused() {
        let problem = problem(Direction::BackwardWeights, Precision::Bf16, 104);
        let mut catalog = rtx_4090(Precision::Bf16);
        let graph = Graph::new(catalog.api, catalog.card, &problem).unwrap();
        let noted =
            |engine: &Engine| engine.notes.contains(&NumericalNote::REDUCED_PRECISION_REDUCTION);
        let unnoted = |engine: &Engine| !noted(engine) && sums_in_half(engine, &problem);
        let listed = graph.engines(HeuristicsMode::INSTANT).unwrap();
        assert!(listed.iter().any(noted) && listed.iter().any(unnoted));
        let allowed = catalog.engines(&problem).unwrap();
        assert!(!allowed.iter().any(|engine| noted(engine) || unnoted(engine)));
        assert_eq!(allowed[0], listed[0]);
    }
}
