//! The learning rate of each iteration.

use super::Length;
use crate::error::Result;
use crate::format::cfg::{Section, Truncated};
use crate::format::keys::Choice;
use crate::format::training_keys::TrainingKeys;
use crate::rng::{Purpose, Rng};
use std::f64::consts::PI;

#[derive(Clone, Debug, PartialEq)]
pub struct Schedule {
    pub learning_rate: f32,
    pub burn_in: u64,
    power: f64,
    policy: Policy,
}

/// Where an iteration stands in its run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Position {
    /// The iteration's number, counted from 1, and that of the run's last.
    pub iteration: u64,
    pub iterations: u64,
    /// The share of the run's epochs, or else of its iterations, that were complete before.
    pub elapsed: f64,
    /// The share of the warm-up that is complete; 1 if there is none.
    pub warmed: f64,
}

impl Position {
    /// The position in a run of whole iterations, past any warm-up.
    pub fn of_iteration(iteration: u64, iterations: u64) -> Self {
        let elapsed = iteration.saturating_sub(1) as f64 / iterations.max(1) as f64;
        Self { iteration, iterations, elapsed, warmed: 1.0 }
    }
}

#[derive(Clone, Debug, PartialEq)]
enum Policy {
    Constant,
    /// Falls in a straight line to `end` times the rate.
    Linear {
        end: f64,
    },
    Steps(Vec<(i64, f32)>),
    Step {
        every: u64,
        scale: f64,
    },
    Exp {
        gamma: f64,
    },
    Poly,
    Sigmoid {
        gamma: f64,
        middle: u64,
    },
    Random,
    /// Without a `cycle`, one lasts the whole run.
    Sgdr {
        cycle: Option<u64>,
        growth: u64,
        floor: f64,
    },
}

type PolicyParser = fn(&Section) -> Result<Policy>;

const POLICIES: [(&str, PolicyParser); 9] = [
    ("constant", |_| Ok(Policy::Constant)),
    ("linear", |section| {
        Ok(Policy::Linear { end: section.float_within("final_rate", 0.01, 0.0..=1.0)?.into() })
    }),
    ("steps", parse_steps),
    ("step", |section| {
        let every = section.iterations("step", 1)?.max(1);
        Ok(Policy::Step { every, scale: section.float("scale", 1.0)?.into() })
    }),
    ("exp", |section| Ok(Policy::Exp { gamma: section.float("gamma", 1.0)?.into() })),
    ("poly", |_| Ok(Policy::Poly)),
    ("sigmoid", |section| {
        let gamma = section.float("gamma", 1.0)?.into();
        Ok(Policy::Sigmoid { gamma, middle: section.iterations("step", 1)? })
    }),
    ("random", |_| Ok(Policy::Random)),
    ("sgdr", |section| {
        let cycle = section.iterations("sgdr_cycle", 0)?.max(1);
        Ok(Policy::Sgdr {
            cycle: section.has("sgdr_cycle").then_some(cycle),
            growth: section.count("sgdr_mult", 2, 1..=1000)? as u64,
            floor: section.float("learning_rate_min", 0.000_01)?.into(),
        })
    }),
];

/// The keys of all policies. None is unknown, since cfgs often keep those of an unused policy.
const POLICY_KEYS: [&str; 9] = [
    "final_rate",
    "steps",
    "scales",
    "step",
    "scale",
    "gamma",
    "sgdr_cycle",
    "sgdr_mult",
    "learning_rate_min",
];

fn parse_steps(section: &Section) -> Result<Policy> {
    let steps: Vec<Truncated> = section.list("steps")?.unwrap_or_default();
    let scales: Vec<f32> = section.list("scales")?.unwrap_or_default();
    if let Some(scale) = scales.iter().find(|&&scale| scale <= 0.0) {
        let error = section.error("scales", format!("a scale of {scale} ends all learning"));
        return Err(error.remedy("in a list, commas separate: write scales=.1,.1"));
    }
    if steps.is_empty() || scales.len() < steps.len() {
        let cause = format!("policy=steps has {} steps and {} scales", steps.len(), scales.len());
        let remedy = "give a scale for each step, as in steps=4800,5400 and scales=.1,.1";
        return Err(section.error("steps", cause).remedy(remedy));
    }
    if steps.iter().any(|step| step.0 == 0) || !steps.is_sorted_by_key(|step| step.0) {
        let error = section.error("steps", "steps must be iterations, in rising order");
        return Err(error.remedy("write 80% and 90% of max_batches, as in steps=4800,5400"));
    }
    Ok(Policy::Steps(steps.into_iter().map(|Truncated(step)| step).zip(scales).collect()))
}

/// Reports `steps` or `scales` in a cfg whose policy ignores them.
fn check_unused_steps(training: &mut TrainingKeys, policy: &Policy) {
    let section = training.section;
    let Some(key) = ["steps", "scales"].into_iter().find(|key| section.has(key)) else { return };
    let note = section.error(key, format!("`{key}` has no effect without policy=steps"));
    let note = note.remedy("set policy=steps, or delete `steps` and `scales`");
    match policy {
        // Darknet's sgdr reads `steps` and `scales` too, though only for recurrent networks.
        Policy::Steps(_) | Policy::Sgdr { .. } => {}
        Policy::Step { .. } if !section.has("step") => training.fail(note),
        _ if !section.has("policy") => training.fail(note),
        _ => training.warn(note),
    }
}

impl Schedule {
    pub(super) fn parse(training: &mut TrainingKeys, length: Length, default_rate: f32) -> Self {
        let section = training.section;
        section.accept(&POLICY_KEYS);
        let choice = Choice { words: &POLICIES, default: POLICIES[0].1, fallback: None };
        let policy = section.word("policy", &choice).and_then(|parse| parse(section));
        let policy =
            training.ok_or_record(policy).inspect(|policy| check_unused_steps(training, policy));
        let schedule = Self {
            learning_rate: training.float_within("learning_rate", default_rate, 0.0..=f32::MAX),
            burn_in: training.iterations("burn_in", 0),
            power: training.float("power", 4.0).into(),
            policy: policy.unwrap_or(Policy::Constant),
        };
        if schedule.learning_rate == 0.0 {
            let error = section.error("learning_rate", "at learning_rate=0 nothing is learned");
            training.fail(error.remedy("set a rate such as 0.001"));
        }
        if let Length::Iterations(end @ 1..) = length {
            schedule.check_length(training, end);
        }
        schedule
    }

    /// Warns if the run ends before its schedule does, as a short test of a published cfg will.
    fn check_length(&self, training: &mut TrainingKeys, end: u64) {
        let Self { burn_in, learning_rate, .. } = *self;
        if let Some(share) = self.share_reached(end) {
            let cause = format!(
                "burn_in={burn_in} is past max_batches={end}, so the rate only reaches {share:.1e} \
                 of learning_rate={learning_rate}"
            );
            let remedy =
                format!("for a run that learns, set burn_in={} or raise max_batches", end / 6);
            training.warn(training.section.error("burn_in", cause).remedy(remedy));
        }
        if let Some(step) = self.step_after(end) {
            let cause = format!("steps has {step}, which is past max_batches={end}");
            let remedy = "set steps to 80% and 90% of max_batches";
            training.warn(training.section.error("steps", cause).remedy(remedy));
        }
    }

    /// The share of the rate at which a run of `iterations` ends, if that is within `burn_in`.
    pub fn share_reached(&self, iterations: u64) -> Option<f64> {
        (self.burn_in > iterations)
            .then(|| (iterations as f64 / self.burn_in as f64).powf(self.power))
    }

    /// The first of `steps` that a run of `iterations` does not reach.
    pub fn step_after(&self, iterations: u64) -> Option<i64> {
        let Policy::Steps(steps) = &self.policy else { return None };
        steps.iter().map(|&(step, _)| step).find(|&step| step > iterations as i64)
    }

    /// The learning rate, before `Warmup` is applied.
    pub fn rate(&self, position: &Position, seed: u64) -> f32 {
        let (iteration, end) = (position.iteration, position.iterations.max(1));
        let (rate, t) = (f64::from(self.learning_rate), iteration as f64);
        let factor = match self.policy {
            _ if iteration < self.burn_in => (t / self.burn_in as f64).powf(self.power),
            Policy::Constant => 1.0,
            Policy::Linear { end } => end + (1.0 - end) * (1.0 - position.elapsed),
            Policy::Steps(ref steps) => {
                let reached = steps.iter().take_while(|(step, _)| *step <= iteration as i64);
                reached.map(|&(_, scale)| f64::from(scale)).product()
            }
            Policy::Step { every, scale } => scale.powf((iteration / every) as f64),
            Policy::Exp { gamma } => gamma.powf(t),
            Policy::Poly => (1.0 - t / end as f64).max(0.0).powf(self.power),
            Policy::Sigmoid { gamma, middle } => 1.0 / (1.0 + (gamma * (t - middle as f64)).exp()),
            Policy::Random => {
                f64::from(Rng::new(seed, Purpose::Rate, &[iteration]).unit()).powf(self.power)
            }
            Policy::Sgdr { cycle, growth, floor } => {
                let cosine = (PI * cycle_progress(iteration, cycle.unwrap_or(end), growth)).cos();
                return (floor + (rate - floor) * (1.0 + cosine) / 2.0) as f32;
            }
        };
        (rate * factor) as f32
    }
}

/// How far `iteration` is through its SGDR cycle, in `(0, 1]`. Each cycle grows by `growth` times.
fn cycle_progress(iteration: u64, mut length: u64, growth: u64) -> f64 {
    let mut left = if growth == 1 { iteration.saturating_sub(1) % length + 1 } else { iteration };
    while left > length {
        left -= length;
        length = length.saturating_mul(growth);
    }
    left as f64 / length as f64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::cfg::Cfg;

    #[test]
    #[ignore = "needs the reference data"]
    fn reference_data_rates_are_darknets() {
        let table = crate::shared::path("golden/schedules.tsv");
        for row in std::fs::read_to_string(table).unwrap().lines().skip(1) {
            let [policy, settings, iteration, rate] = row.split('\t').collect::<Vec<_>>()[..]
            else {
                panic!("{row}")
            };
            let text = format!("[net]\npolicy={policy}\n{}", settings.replace(' ', "\n"));
            let net = &Cfg::parse("net.cfg".as_ref(), text.as_bytes()).unwrap().sections[0];
            let end = net.iterations("max_batches", 0).unwrap();
            let training = &mut TrainingKeys { section: net, problems: &mut Default::default() };
            let schedule = Schedule::parse(training, Length::Iterations(end), 0.001);
            let position = Position::of_iteration(iteration.parse().unwrap(), end);
            let (got, want) = (schedule.rate(&position, 0), rate.parse::<f32>().unwrap());
            assert!(f32::abs(got - want) <= 1e-3 * want + 1e-12, "{row}: {got}");
        }
    }
}
