//! Each optimiser's cfg keys, defaults and state. `ops::Optimizer` specifies the update rule.

use crate::format::keys::Choice;
use crate::format::state::Array;
use crate::format::training_keys::TrainingKeys;
use crate::ops::backend::Store;
use crate::ops::{Adam, Optimizer};

/// `optimizer=auto` takes AdamW for a run of at most this many updates, and MuSGD for a longer one.
const MOST_ADAMW_UPDATES: u64 = 10_000;
const SGD_RATE: f32 = 0.01;

/// An array of optimiser state, such as momentum, with one value for each trained parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct State {
    pub store: Store,
    /// The array's section in a checkpoint's `.state` file; `store` is its place in the backend.
    pub array: Array,
    /// The values scale with this power of the batch size, since gradients are summed over a batch.
    pub batch_power: i32,
}

/// Every array that some optimiser keeps.
pub const ALL_STATE: [State; 3] = [
    State { store: Store::Momentum, array: Array::Momentum, batch_power: 1 },
    State { store: Store::Variance, array: Array::Variance, batch_power: 2 },
    State { store: Store::MuonMomentum, array: Array::MuonMomentum, batch_power: 1 },
];

/// The optimiser's number in a state file. Darknet's two are told apart by their arrays.
pub const fn state_code(optimizer: Optimizer) -> u32 {
    match optimizer {
        Optimizer::Sgd | Optimizer::Adam(_) => 0,
        Optimizer::AdamW(_) => 1,
        Optimizer::Nesterov => 2,
        Optimizer::MuSgd => 3,
    }
}

/// What `optimizer=auto` chooses from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Automatic {
    adamw: Optimizer,
    /// `learning_rate`, if the cfg has it.
    rate: Option<f32>,
}

impl Automatic {
    /// Returns the optimiser and its learning rate.
    pub fn choose(self, updates: u64, classes: usize, resumed: u32) -> (Optimizer, f32) {
        let adamw_rate = ((1e4 / (4 + classes) as f64).round_ties_even().max(1.0) / 1e6) as f32;
        let choices = [(self.adamw, adamw_rate), (Optimizer::MuSgd, SGD_RATE)];
        let kept = choices.into_iter().find(|&(optimizer, _)| state_code(optimizer) == resumed);
        let (optimizer, rate) = kept.unwrap_or(choices[usize::from(updates > MOST_ADAMW_UPDATES)]);
        (optimizer, self.rate.unwrap_or(rate))
    }
}

/// The values of other keys that suit an optimiser.
pub struct Defaults {
    pub rate: f32,
    pub decay: f32,
    pub max_norm: f32,
    /// The rate at which biases start their warm-up.
    pub bias_rate: f32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Name {
    Darknet,
    Auto,
    AdamW,
    Nesterov,
    MuSgd,
}

const NAMES: Choice<Name> = Choice {
    words: &[
        ("auto", Name::Auto),
        ("adamw", Name::AdamW),
        ("nesterov", Name::Nesterov),
        ("musgd", Name::MuSgd),
    ],
    default: Name::Darknet,
    fallback: None,
};

/// The keys `optimizer`, `momentum` and Adam's.
pub struct OptimizerKeys {
    pub optimizer: Optimizer,
    pub automatic: Option<Automatic>,
    pub momentum: f32,
    pub defaults: Defaults,
}

impl OptimizerKeys {
    pub fn parse(keys: &mut TrainingKeys) -> Self {
        const BETAS: std::ops::RangeInclusive<f32> = 0.0..=0.999_999;
        let (name, is_adam) = (keys.word("optimizer", &NAMES), keys.flag("adam", false));
        let momentum = match name {
            Name::Darknet => keys.float("momentum", 0.9),
            Name::AdamW => keys.float_within("momentum", 0.9, BETAS),
            _ => keys.float_within("momentum", 0.937, BETAS),
        };
        let sets_beta = name != Name::Darknet && keys.section.has("momentum");
        let adam = Adam {
            b1: keys.float_within("B1", if sets_beta { momentum } else { 0.9 }, BETAS),
            b2: keys.float_within("B2", 0.999, BETAS),
            epsilon: keys.float("eps", if name == Name::Darknet { 1e-6 } else { 1e-8 }),
        };
        let rate = keys.section.get("learning_rate").ok().flatten();
        let modern = Defaults { rate: SGD_RATE, decay: 0.0005, max_norm: 10.0, bias_rate: 0.1 };
        let darknet = Defaults { rate: 0.001, decay: 0.0001, max_norm: 0.0, bias_rate: 0.0 };
        let (optimizer, defaults) = match name {
            Name::Darknet if is_adam => (Optimizer::Adam(adam), darknet),
            Name::Darknet => (Optimizer::Sgd, darknet),
            Name::Auto => (Optimizer::MuSgd, Defaults { bias_rate: 0.0, ..modern }),
            Name::AdamW => (Optimizer::AdamW(adam), Defaults { rate: 0.001, ..modern }),
            Name::Nesterov => (Optimizer::Nesterov, modern),
            Name::MuSgd => (Optimizer::MuSgd, modern),
        };
        let automatic = Automatic { adamw: Optimizer::AdamW(adam), rate };
        Self { optimizer, automatic: (name == Name::Auto).then_some(automatic), momentum, defaults }
    }
}
