//! A model's training recipe: the optimiser, parameter groups, clipping, learning-rate schedule and
//! moving average of the weights. The recipe also determines which arrays of optimiser state are
//! allocated and saved.

mod average;
mod conflicts;
mod optimizer;
mod schedule;
mod warmup;

pub use average::MovingAverage;
pub use optimizer::{ALL_STATE, State, state_code};
pub use schedule::{Position, Schedule};
pub use warmup::Warmup;

use crate::format::keys::Choice;
use crate::format::training_keys::TrainingKeys;
use crate::ops::backend::Store;
use crate::ops::{Optimizer, Param, Trainable};
use optimizer::{Automatic, OptimizerKeys};

/// `decay` is stated for this batch. Gradients that are not divided by the batch grow with it, and
/// the decay must keep pace.
const NOMINAL_BATCH: f32 = 64.0;
/// MuSGD's factor on the rate of a head's class branches.
const CLASS_BRANCH_RATE: f32 = 3.0;

#[derive(Clone, Debug, PartialEq)]
pub struct Recipe {
    /// With `optimizer=auto`, this is final only after `choose_optimizer`.
    pub optimizer: Optimizer,
    automatic: Option<Automatic>,
    momentum: f32,
    pub weight_decay: f32,
    /// The L2 norm to which an iteration's gradients are clipped, or infinity.
    pub max_norm: f32,
    pub schedule: Schedule,
    pub warmup: Warmup,
    pub average: Option<MovingAverage>,
    /// The factor by which batch norm's old rolling statistics are multiplied at each mini-batch.
    pub rolling_momentum: f32,
    pub best_metric: Metric,
    pub patience: Option<Patience>,
}

/// How long a run goes on without a better `best_metric`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    Evaluations(u64),
    Epochs(u64),
}

/// How long a run lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    /// `max_batches` updates of a whole batch each.
    Iterations(u64),
    /// Passes over the training set. The number of iterations depends on the set.
    Epochs(u64),
}

impl Length {
    pub const fn iterations(self) -> Option<u64> {
        match self {
            Self::Iterations(count) => Some(count),
            Self::Epochs(_) => None,
        }
    }

    pub const fn epochs(self) -> Option<u64> {
        match self {
            Self::Iterations(_) => None,
            Self::Epochs(count) => Some(count),
        }
    }
}

/// The `batch` and `subdivisions` for `images` at once. An iteration keeps about the `batch` that
/// the rates were chosen for.
pub fn batch_in_parts_of(images: usize, batch: usize) -> (usize, usize) {
    let parts = (batch as f64 / images as f64).round_ties_even().max(1.0) as usize;
    (parts * images, parts)
}

/// The score that picks `_best.weights`, and that patience watches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    /// mAP at one IoU threshold: 0.5, unless `-iou_thresh` gives another.
    Map,
    /// The mean of the mAPs at the thresholds from 0.5 to 0.95.
    Map50To95,
}

impl Metric {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Map => "mAP",
            Self::Map50To95 => "mAP50-95",
        }
    }
}

/// Parameters that the optimiser treats alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    Filters,
    Biases,
    Scales,
    /// The weights of a weighted sum of feature maps.
    BlendWeights,
}

/// What the recipe needs to know of a tensor that learns.
#[derive(Clone, Copy, Debug)]
pub struct TensorUse {
    pub param: Param,
    pub group: Group,
    /// The tensor's first dimension.
    pub rows: usize,
    pub is_class_branch: bool,
    /// The layer's factor on the learning rate.
    pub rate: f32,
    /// Unless it is 0, the largest magnitude of the layer's filter weights.
    pub clip: f32,
}

/// The optimiser's settings that change from one iteration to the next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rates {
    pub rate: f32,
    /// What warm-up adds to the rate of biases.
    pub extra_bias_rate: f32,
    pub momentum: f32,
}

impl Recipe {
    /// Reads the recipe from the keys of `[net]`.
    pub fn parse(keys: &mut TrainingKeys, length: Length) -> Self {
        const METRICS: Choice<Metric> = Choice {
            words: &[("map50", Metric::Map), ("map50-95", Metric::Map50To95)],
            default: Metric::Map,
            fallback: None,
        };
        conflicts::check(keys);
        let OptimizerKeys { optimizer, automatic, momentum, defaults } = OptimizerKeys::parse(keys);
        let max_norm = keys.float_within("clip_norm", defaults.max_norm, 0.0..=f32::MAX);
        let rolling_momentum = match keys.float_within("bn_momentum", 0.0, 0.0..=1.0) {
            share if keys.section.has("bn_momentum") => 1.0 - share,
            _ => 0.99,
        };
        Self {
            optimizer,
            automatic,
            momentum,
            weight_decay: keys.float("decay", defaults.decay),
            max_norm: if max_norm > 0.0 { max_norm } else { f32::INFINITY },
            schedule: Schedule::parse(keys, length, defaults.rate),
            warmup: Warmup::parse(keys, defaults.bias_rate),
            average: MovingAverage::parse(keys),
            rolling_momentum,
            best_metric: keys.word("best_metric", &METRICS),
            patience: match (keys.iterations("patience", 0), length) {
                (0, _) => None,
                (count, Length::Iterations(_)) => Some(Patience::Evaluations(count)),
                (count, Length::Epochs(_)) => Some(Patience::Epochs(count)),
            },
        }
    }

    pub const fn is_automatic(&self) -> bool {
        self.automatic.is_some()
    }

    /// Settles `optimizer=auto` for a run of about `updates` iterations. A resumed run keeps the
    /// optimiser whose `state_code` is `resumed`, even if it has been made longer since.
    pub fn choose_optimizer(&mut self, updates: u64, classes: usize, resumed: u32) {
        if let Some(automatic) = self.automatic {
            (self.optimizer, self.schedule.learning_rate) =
                automatic.choose(updates, classes, resumed);
        }
    }

    pub const fn optimizer_name(&self) -> &'static str {
        match self.optimizer {
            Optimizer::Sgd => "SGD",
            Optimizer::Adam(_) => "Adam",
            Optimizer::AdamW(_) => "AdamW",
            Optimizer::Nesterov => "Nesterov SGD",
            Optimizer::MuSgd => "MuSGD",
        }
    }

    /// The momentum after the warm-up, or AdamW's first beta.
    pub const fn momentum(&self) -> f32 {
        match self.optimizer {
            Optimizer::AdamW(adam) => adam.b1,
            _ => self.momentum,
        }
    }

    pub fn optimizer_state(&self) -> impl Iterator<Item = State> + use<> {
        let stores = self.optimizer.stores();
        ALL_STATE.into_iter().filter(|state| stores.contains(&state.store))
    }

    /// Whether `store` is one of the optimiser or moving-average arrays that this recipe needs.
    pub fn keeps(&self, store: Store) -> bool {
        self.optimizer.stores().contains(&store)
            || (store == Store::Average && self.average.is_some())
    }

    /// Whether the moving average, and not the live weights, is what a run scores and saves.
    pub fn delivers_average(&self) -> bool {
        matches!(self.average, Some(MovingAverage::Throughout { .. }))
    }

    pub fn rates(&self, position: &Position, seed: u64) -> Rates {
        let (rate, warmed) = (self.schedule.rate(position, seed), position.warmed);
        let blend = |start: f32, end: f32| {
            ((1.0 - warmed) * f64::from(start) + warmed * f64::from(end)) as f32
        };
        Rates {
            rate: blend(0.0, rate),
            extra_bias_rate: blend(self.warmup.bias_rate, 0.0),
            momentum: blend(self.warmup.momentum, self.momentum),
        }
    }

    /// The optimiser's settings for one tensor, with `batch` images in a whole iteration.
    pub fn trainable(&self, tensor: TensorUse, batch: usize) -> Trainable {
        let TensorUse { param, group, rows, is_class_branch, rate, clip } = tensor;
        let is_filters = group == Group::Filters;
        let is_boosted = is_class_branch && self.optimizer == Optimizer::MuSgd;
        let decay = match self.optimizer {
            // Darknet's Adam also decays biases and scales.
            Optimizer::Adam(_) if group != Group::BlendWeights => self.weight_decay,
            _ if !is_filters => 0.0,
            Optimizer::Sgd | Optimizer::Adam(_) => self.weight_decay,
            Optimizer::AdamW(_) | Optimizer::Nesterov | Optimizer::MuSgd => {
                self.weight_decay * batch as f32 / NOMINAL_BATCH
            }
        };
        Trainable {
            param,
            rate: if is_boosted { CLASS_BRANCH_RATE * rate } else { rate },
            bias_rate: if group == Group::Biases { rate } else { 0.0 },
            decay,
            max_update: if group == Group::BlendWeights { 1.0 } else { f32::INFINITY },
            max_value: if is_filters && clip > 0.0 { clip } else { f32::INFINITY },
            repeats: 1,
            matrix_rows: if is_filters { rows } else { 0 },
        }
    }

    /// Whether a tensor is stepped once for each layer that shares it, as Darknet's optimisers do.
    pub const fn repeats_shared_steps(&self) -> bool {
        matches!(self.optimizer, Optimizer::Sgd | Optimizer::Adam(_))
    }
}
