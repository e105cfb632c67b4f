//! Makes one cfg serve five model sizes, by scaling the `filters` and `repeats` of its blocks.
//!
//! A key of `[net]` is read when a block needs it, so one that scales nothing gets a warning.

use crate::cfg::shipped::SIZES;
use crate::error::Result;
use crate::format::cfg::{Section, Value};
use crate::format::keys::Choice;
use crate::format::limits;
use std::fmt::Display;
use std::ops::RangeInclusive;

pub const MAX_REPEATS: usize = 100;
/// Scaled filters are a multiple of this.
const FILTER_MULTIPLE: usize = 8;

#[derive(Clone, Copy)]
pub struct Scaling<'a> {
    pub net: &'a Section,
}

impl Scaling<'_> {
    pub fn filters(self, section: &Section) -> Result<usize> {
        let filters = section.count("filters", 0, 1..=limits::CHANNELS)?;
        let cap = self.number("max_filters", 1..=limits::CHANNELS as i64)?;
        let filters = cap.map_or(filters, |cap| filters.min(cap as usize));
        let Some(width) = self.number("width_multiple", 0.001..=100.0_f32)? else {
            return Ok(filters);
        };
        Ok(((filters as f32 * width).ceil() as usize).next_multiple_of(FILTER_MULTIPLE))
    }

    pub fn repeats(self, section: &Section) -> Result<usize> {
        let repeats = section.count("repeats", 1, 1..=MAX_REPEATS)?;
        let depth = self.number("depth_multiple", 0.001..=10.0_f32)?.unwrap_or(1.0);
        Ok(((repeats as f32 * depth).round_ties_even() as usize).max(1))
    }

    /// Reads a key that holds one value, or one for each size.
    pub fn for_size<T: Value>(self, section: &Section, key: &str) -> Result<Option<T>> {
        let Some(mut values) = section.list::<T>(key)? else { return Ok(None) };
        let index = match values.len() {
            1 => 0,
            count if count == SIZES.len() => self.size(key)?,
            count => {
                let error = section.error(key, format!("{key} has {count} values"));
                let remedy =
                    "give one, or five for the sizes n, s, m, l and x; write a half as 0.5";
                return Err(error.remedy(remedy));
            }
        };
        Ok(Some(values.swap_remove(index)))
    }

    /// The index of `model_size` among the five values of `key`.
    fn size(self, key: &str) -> Result<usize> {
        let words: Vec<_> = SIZES.into_iter().zip((0..).map(Some)).collect();
        let choice = Choice { words: &words, default: None, fallback: None };
        self.net.word("model_size", &choice)?.ok_or_else(|| {
            let cause = format!("{key} has a value for each size, but there is no model_size");
            self.net.error(key, cause).remedy("set model_size to n, s, m, l or x in [net]")
        })
    }

    fn number<T>(self, key: &str, range: RangeInclusive<T>) -> Result<Option<T>>
    where
        T: Value + PartialOrd + Display,
    {
        match self.for_size(self.net, key)? {
            Some(value) if !range.contains(&value) => {
                let remedy = format!("use numbers from {} to {}", range.start(), range.end());
                Err(self.net.error(key, format!("{key}={value} is out of range")).remedy(remedy))
            }
            value => Ok(value),
        }
    }
}
