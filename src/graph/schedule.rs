//! The learning rate of each iteration.

use super::keys::{Choice, Keys};
use crate::error::{Result, Warning};
use crate::format::cfg::Section;
use crate::rng::{Purpose, Rng};
use std::f64::consts::PI;

#[derive(Clone, Debug, PartialEq)]
pub struct Schedule {
    pub learning_rate: f32,
    pub burn_in: u64,
    power: f64,
    policy: Policy,
}

#[derive(Clone, Debug, PartialEq)]
enum Policy {
    Constant,
    Steps(Vec<(i64, f32)>),
    Step { every: u64, scale: f64 },
    Exp { gamma: f64 },
    Poly { end: u64 },
    Sigmoid { gamma: f64, middle: u64 },
    Random,
    Sgdr { cycle: u64, growth: u64, floor: f64 },
}

type PolicyParser = fn(&Section, u64) -> Result<Policy>;

const POLICIES: [(&str, PolicyParser); 8] = [
    ("constant", |_, _| Ok(Policy::Constant)),
    ("steps", |section, _| steps(section)),
    ("step", |section, _| {
        let every = section.iterations("step", 1)?.max(1);
        Ok(Policy::Step { every, scale: section.float("scale", 1.0)?.into() })
    }),
    ("exp", |section, _| Ok(Policy::Exp { gamma: section.float("gamma", 1.0)?.into() })),
    ("poly", |_, max_batches| Ok(Policy::Poly { end: max_batches.max(1) })),
    ("sigmoid", |section, _| {
        let gamma = section.float("gamma", 1.0)?.into();
        Ok(Policy::Sigmoid { gamma, middle: section.iterations("step", 1)? })
    }),
    ("random", |_, _| Ok(Policy::Random)),
    ("sgdr", |section, max_batches| {
        Ok(Policy::Sgdr {
            cycle: section.iterations("sgdr_cycle", max_batches)?.max(1),
            growth: section.count("sgdr_mult", 2, 1..=1000)? as u64,
            floor: section.float("learning_rate_min", 0.000_01)?.into(),
        })
    }),
];

/// Cfgs keep the keys of the policies that they do not use.
const POLICY_KEYS: [&str; 8] =
    ["steps", "scales", "step", "scale", "gamma", "sgdr_cycle", "sgdr_mult", "learning_rate_min"];

fn steps(section: &Section) -> Result<Policy> {
    let steps: Vec<i64> = section.list("steps")?.unwrap_or_default();
    let scales: Vec<f32> = section.list("scales")?.unwrap_or_default();
    // Spare scales are harmless, unless decimal commas have split them, as in `0,1,0,1`.
    let split = scales.len() > steps.len() && scales.contains(&0.0);
    if steps.is_empty() || scales.len() < steps.len() || split {
        let cause = format!("policy=steps has {} steps and {} scales", steps.len(), scales.len());
        let remedy = "give a scale for each step, as in steps=4800,5400 and scales=.1,.1";
        return Err(section.error("steps", cause).remedy(remedy));
    }
    Ok(Policy::Steps(steps.into_iter().zip(scales).collect()))
}

fn idle_steps(section: &Section) -> Result<Option<Warning>> {
    for key in ["steps", "scales"] {
        if section.get::<String>(key)?.is_some() {
            let warning = section.error(key, format!("`{key}` has no effect without policy=steps"));
            return Ok(Some(warning.remedy("set policy=steps, or delete `steps` and `scales`")));
        }
    }
    Ok(None)
}

impl Schedule {
    pub(super) fn parse(section: &Section, end: u64, warnings: &mut Vec<Warning>) -> Result<Self> {
        let choice = Choice { words: &POLICIES, default: POLICIES[0].1, fallback: "constant" };
        let policy = section.word("policy", &choice, warnings)?(section, end)?;
        section.accept(&POLICY_KEYS)?;
        // Darknet's sgdr has a use of its own for them, in recurrent networks.
        if !matches!(policy, Policy::Steps(_) | Policy::Sgdr { .. }) {
            warnings.extend(idle_steps(section)?);
        }
        if let Policy::Steps(steps) = &policy
            && let Some((step, _)) = steps.iter().find(|(_, scale)| *scale == 0.0)
        {
            let cause = format!("a scale of 0 ends all learning at iteration {step}");
            let remedy = "in a list, commas separate: write scales=.1,.1";
            warnings.push(section.error("scales", cause).remedy(remedy));
        }
        if let Policy::Steps(steps) = &policy
            && let Some((step, _)) = steps.iter().find(|(step, _)| *step > end as i64)
        {
            let cause = format!("steps has {step}, which is past max_batches={end}");
            let remedy = "set steps to 80% and 90% of max_batches";
            warnings.push(section.error("steps", cause).remedy(remedy));
        }
        Ok(Self {
            learning_rate: section.float_within("learning_rate", 0.001, 0.0..=f32::MAX)?,
            burn_in: section.iterations("burn_in", 0)?,
            power: section.float("power", 4.0)?.into(),
            policy,
        })
    }

    /// The rate of the update that completes `iteration`, which counts from 1.
    pub fn rate(&self, iteration: u64, seed: u64) -> f32 {
        let (rate, t) = (f64::from(self.learning_rate), iteration as f64);
        let factor = match self.policy {
            _ if iteration < self.burn_in => (t / self.burn_in as f64).powf(self.power),
            Policy::Constant => 1.0,
            Policy::Steps(ref steps) => {
                let reached = steps.iter().take_while(|(step, _)| *step <= iteration as i64);
                reached.map(|&(_, scale)| f64::from(scale)).product()
            }
            Policy::Step { every, scale } => scale.powf((iteration / every) as f64),
            Policy::Exp { gamma } => gamma.powf(t),
            Policy::Poly { end } => (1.0 - t / end as f64).max(0.0).powf(self.power),
            Policy::Sigmoid { gamma, middle } => 1.0 / (1.0 + (gamma * (t - middle as f64)).exp()),
            Policy::Random => {
                f64::from(Rng::new(seed, Purpose::Rate, &[iteration]).unit()).powf(self.power)
            }
            Policy::Sgdr { cycle, growth, floor } => {
                let cosine = (PI * cycle_progress(iteration, cycle, growth)).cos();
                return (floor + (rate - floor) * (1.0 + cosine) / 2.0) as f32;
            }
        };
        (rate * factor) as f32
    }
}

/// How far `iteration` is through its cycle, in `(0, 1]`.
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
    fn rates_are_darknets() {
        let Some(table) = crate::shared::path("golden/schedules.tsv") else { return };
        for row in std::fs::read_to_string(table).unwrap().lines().skip(1) {
            let [policy, settings, iteration, rate] = row.split('\t').collect::<Vec<_>>()[..]
            else {
                panic!("{row}")
            };
            let text = format!("[net]\npolicy={policy}\n{}", settings.replace(' ', "\n"));
            let net = &Cfg::parse("net.cfg".as_ref(), text.as_bytes()).unwrap().sections[0];
            let end = net.iterations("max_batches", 0).unwrap();
            let schedule = Schedule::parse(net, end, &mut Vec::new()).unwrap();
            let (got, want) =
                (schedule.rate(iteration.parse().unwrap(), 0), rate.parse::<f32>().unwrap());
            assert!(f32::abs(got - want) <= 1e-3 * want + 1e-12, "{row}: {got}");
        }
    }

    fn warnings_of(cfg: &Cfg) -> Vec<String> {
        let mut warnings = Vec::new();
        Schedule::parse(&cfg.sections[0], u32::MAX.into(), &mut warnings).unwrap();
        warnings.iter().map(Warning::to_string).collect()
    }

    #[test]
    fn steps_without_their_policy_are_warned_of() {
        for policy in ["", "policy=step"] {
            let text = format!("[net]\nsteps=8,9\nscales=.1,.1\n{policy}");
            let warnings = warnings_of(&Cfg::parse("a.cfg".as_ref(), text.as_bytes()).unwrap());
            assert!(
                warnings.len() == 1 && warnings[0].starts_with("a.cfg:2: `steps` has no effect")
            );
        }
        let Some(sgdr) = crate::shared::path("cfg/resnet152_trident.cfg") else { return };
        assert_eq!(warnings_of(&Cfg::read(&sgdr).unwrap()), [""; 0]);
    }
}
