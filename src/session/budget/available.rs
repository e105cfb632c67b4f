//! The memory that is available to a run, and the limits that users set on it.

use crate::backend::DeviceMemory;
use std::fmt;
use std::str::FromStr;

const MAX_DISPLAY_ROOM: u64 = 1 << 30;

/// An amount of memory, shown in MiB.
#[derive(Clone, Copy, Debug)]
pub struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{:.1} MiB", self.0 as f64 / f64::from(1 << 20)))
    }
}

/// The value of `-mem_limit` and `-gpu_mem_limit`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    Bytes(u64),
    /// A fraction of the available memory.
    Share(f64),
}

impl FromStr for Limit {
    type Err = &'static str;

    /// Units are powers of 1024, as they are for Docker and Slurm.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected a size such as 480M or 6G, or a share such as 80%";
        let text = text.trim().to_ascii_lowercase();
        let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        let number = text[..digits].parse().ok().filter(|&n: &f64| n > 0.0).ok_or(EXPECTED)?;
        let power = match text[digits..].trim_start() {
            "%" if number <= 100.0 => return Ok(Self::Share(number / 100.0)),
            "" | "b" => 0,
            "k" | "kb" | "ki" | "kib" => 1,
            "m" | "mb" | "mi" | "mib" => 2,
            "g" | "gb" | "gi" | "gib" => 3,
            "t" | "tb" | "ti" | "tib" => 4,
            _ => return Err(EXPECTED),
        };
        Ok(Self::Bytes((number * 1024f64.powi(power)) as u64))
    }
}

/// The most that the process may use of the host's or a GPU's memory, its present use included.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Available {
    pub bytes: u64,
    /// What sets `bytes`, such as `-mem_limit`, for use in messages.
    pub bound: String,
}

impl Available {
    /// A desktop's use of its card grows with every window, so it is left room, unless the user has
    /// set a `limit`.
    pub fn of_device(memory: DeviceMemory, has_display: bool, limit: Option<Limit>) -> Self {
        let (bytes, bound) = ((memory.used + memory.free) as u64, "the GPU's free memory");
        if has_display && limit.is_none() {
            let room = Bytes(MAX_DISPLAY_ROOM.min(memory.total as u64 / 8));
            let bound = format!("{bound} less {room} for its display");
            return Self { bytes: bytes.saturating_sub(room.0), bound };
        }
        Self { bytes, bound: bound.into() }.limited(limit, "-gpu_mem_limit")
    }

    /// Lowers the available memory to `limit`, which the user set with the command-line `flag`.
    #[must_use]
    pub fn limited(self, limit: Option<Limit>, flag: &str) -> Self {
        let bytes = match limit {
            Some(Limit::Bytes(bytes)) => bytes,
            Some(Limit::Share(share)) => (self.bytes as f64 * share) as u64,
            None => u64::MAX,
        };
        if bytes < self.bytes { Self { bytes, bound: flag.to_owned() } } else { self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_are_read_as_docker_slurm_and_kubernetes_spell_them() {
        for text in ["1536M", "1536m", "1.5G", "1.5 GiB", "1536Mi", "1.5gb", "1610612736"] {
            assert_eq!(text.parse(), Ok(Limit::Bytes(1536 << 20)), "{text}");
        }
        assert_eq!("80%".parse(), Ok(Limit::Share(0.8)));
        for text in ["", "G", "0", "-1G", "120%", "6X", "1.2.3M", "nan", "六G"] {
            assert!(text.parse::<Limit>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_limit_only_lowers_the_available_memory() {
        let memory = Available { bytes: 1000, bound: "the machine".into() };
        let limited = |limit| memory.clone().limited(Some(limit), "-mem_limit");
        assert_eq!(limited(Limit::Bytes(2000)), memory);
        assert_eq!(
            limited(Limit::Share(0.8)),
            Available { bytes: 800, bound: "-mem_limit".into() }
        );
    }
}
