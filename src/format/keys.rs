//! Typed, range-checked reading of a section's keys.

use crate::error::Result;
use crate::format::cfg::{self, Section};
use crate::format::text::quote;
use std::ops::RangeInclusive;

/// Other frameworks' names for activations and optimisers, each with ours.
const SYNONYMS: [(&str, &str); 9] = [
    ("sgd", "nesterov"),
    ("silu", "swish"),
    ("sigmoid", "logistic"),
    ("leakyrelu", "leaky"),
    ("leaky_relu", "leaky"),
    ("lrelu", "leaky"),
    ("identity", "linear"),
    ("none", "linear"),
    ("softmax", "normalize_channels_softmax"),
];

/// Keys that Darknet does not have, whose words may therefore be in any case.
const ANY_CASE: &str = "augmentation best_metric class_branch hsv_h_mode model_size optimizer unit";

/// The allowed values of a key that holds a word.
pub struct Choice<'a, T> {
    pub words: &'a [(&'a str, T)],
    pub default: T,
    /// The word that Darknet substitutes for an unknown one, if that affects trained weights.
    pub fallback: Option<&'a str>,
}

impl<T> Choice<'_, T> {
    fn remedy(&self, key: &str, word: &str) -> String {
        let (word, names) = (word.to_lowercase(), self.words.iter().map(|&(name, _)| name));
        let synonym = SYNONYMS
            .iter()
            .find(|&&(other, name)| other == word && names.clone().any(|known| known == name));
        let meant = synonym.map(|&(_, name)| name).or_else(|| cfg::nearest(&word, names.clone()));
        let remedy = match meant {
            Some(name) => format!("did you mean {key}={name}?"),
            None => format!("use one of {}.", names.collect::<Vec<_>>().join(", ")),
        };
        match self.fallback {
            Some(name) => {
                format!("{remedy} Weights that Darknet trained with this cfg need {key}={name}")
            }
            None => remedy,
        }
    }
}

impl Section {
    pub fn count(&self, key: &str, default: usize, range: RangeInclusive<usize>) -> Result<usize> {
        let value = self.get::<i64>(key)?;
        let count = value.map_or(Ok(default), usize::try_from).ok();
        count.filter(|count| range.contains(count)).ok_or_else(|| {
            let cause = match value {
                Some(value) => format!("{key}={value} is out of range"),
                None => format!("[{}] has no {key}=", self.name),
            };
            let remedy = format!("set {key} to a number from {} to {}", range.start(), range.end());
            self.error(key, cause).remedy(remedy)
        })
    }

    pub fn iterations(&self, key: &str, default: u64) -> Result<u64> {
        Ok(self.count(key, default as usize, 0..=i32::MAX as usize)? as u64)
    }

    pub fn flag(&self, key: &str, default: bool) -> Result<bool> {
        Ok(self.get(key)?.unwrap_or(default))
    }

    pub fn float(&self, key: &str, default: f32) -> Result<f32> {
        Ok(self.get(key)?.unwrap_or(default))
    }

    pub fn float_within(&self, key: &str, default: f32, range: RangeInclusive<f32>) -> Result<f32> {
        let value = self.float(key, default)?;
        if range.contains(&value) {
            return Ok(value);
        }
        let remedy = format!("set {key} to a number from {} to {}", range.start(), range.end());
        Err(self.error(key, format!("{key}={value} is out of range")).remedy(remedy))
    }

    /// Reads one of `choice`'s words. In Darknet's keys case matters: it does not know `Leaky`.
    pub fn word<T: Copy>(&self, key: &str, choice: &Choice<T>) -> Result<T> {
        self.chosen(key, self.get::<String>(key)?.as_deref(), choice)
    }

    /// Like [`Self::word`], for a `word` that has been read from `key` already.
    pub fn chosen<T: Copy>(&self, key: &str, word: Option<&str>, choice: &Choice<T>) -> Result<T> {
        let Some(word) = word else { return Ok(choice.default) };
        let any_case = ANY_CASE.split(' ').any(|other| other == key);
        let is_word = |name: &str| name == word || any_case && name.eq_ignore_ascii_case(word);
        let found = choice.words.iter().find(|(name, _)| is_word(name));
        found.map(|&(_, value)| value).ok_or_else(|| {
            let error = self.error(key, format!("unknown {key} {}", quote(word)));
            error.remedy(choice.remedy(key, word))
        })
    }

    /// Refuses each unsupported key, unless it is set to the neutral value paired with it.
    pub fn refuse(&self, keys: &[(&str, f32)]) -> Result<()> {
        for &(key, neutral) in keys.iter().filter(|(key, _)| self.has(key)) {
            let value = self.float(key, neutral)?;
            if value != neutral {
                let cause = format!("{key}={value} in [{}] is not supported", self.name);
                return Err(self.error(key, cause).remedy("remove the line"));
            }
        }
        Ok(())
    }

    /// Accepts, without a warning, keys that have no effect in Darknet's detectors either.
    pub fn accept(&self, keys: &[&str]) {
        keys.iter().for_each(|key| self.ignore(key));
    }
}
