//! Refuses keys of `[net]` that contradict each other, or that the others would leave without
//! effect. Errors in the values themselves are reported where the keys are read.

use crate::format::cfg::Section;
use crate::format::training_keys::TrainingKeys;

/// Pairs of keys that do the same job, so that only one may be other than 0.
const RIVALS: [(&str, &str, &str); 4] = [
    ("epochs", "max_batches", "set the length of the run"),
    ("optimizer", "adam", "choose the optimiser"),
    ("warmup_epochs", "burn_in", "warm the learning rate up"),
    ("ema_decay", "ema_alpha", "set a moving average"),
];

/// Keys that only adjust another.
const DEPENDENTS: [(&str, &str); 4] = [
    ("warmup_min_batches", "warmup_epochs"),
    ("warmup_momentum", "warmup_epochs"),
    ("warmup_bias_rate", "warmup_epochs"),
    ("ema_ramp", "ema_decay"),
];

pub fn check(keys: &mut TrainingKeys) {
    let section = keys.section;
    for (key, rival, job) in RIVALS {
        if is_on(section, key) && is_on(section, rival) {
            let error = section.error(rival, format!("`{key}` and `{rival}` both {job}"));
            keys.fail(error.remedy("delete one of them"));
        }
    }
    let mut refuse = |key: &str, is_idle: bool, circumstance: &str| {
        if is_idle && section.has(key) {
            let error = section.error(key, format!("`{key}` has no effect {circumstance}"));
            keys.fail(error.remedy("delete the line"));
        }
    };
    for (key, needed) in DEPENDENTS {
        refuse(key, !section.has(needed), &format!("without `{needed}`"));
    }
    let word = |key| section.get::<String>(key).ok().flatten().unwrap_or_default();
    refuse("final_rate", word("policy") != "linear", "without policy=linear");

    let optimizer = word("optimizer").to_lowercase();
    let (is_adamw, with_optimizer) = (optimizer == "adamw", format!("with optimizer={optimizer}"));
    for key in ["B1", "B2", "eps"] {
        refuse(key, matches!(&*optimizer, "nesterov" | "musgd"), &with_optimizer);
    }
    refuse("momentum", is_adamw && section.has("B1"), "on AdamW beside `B1`");
    refuse("warmup_momentum", is_adamw, &with_optimizer);
    refuse("warmup_momentum", is_on(section, "adam"), "with adam=1");
    for key in ["B1", "B2", "eps", "warmup_momentum"] {
        if optimizer == "auto" && section.has(key) {
            let cause = format!("`{key}` has no effect on one of optimizer=auto's two choices");
            keys.fail(section.error(key, cause).remedy("name the optimiser, or delete the line"));
        }
    }
}

/// Whether the section sets `key` to anything but 0.
fn is_on(section: &Section, key: &str) -> bool {
    section.has(key) && section.get(key) != Ok(Some(0.0_f32))
}
