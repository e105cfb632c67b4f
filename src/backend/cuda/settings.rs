//! The CUDA backend's precision and use of cuDNN, from the build and the environment.

use crate::error::{Error, Result};
use crate::ops::{Constraints, Element};
use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;

/// The arithmetic of activations and convolutions. Parameters, their gradients, statistics and
/// the optimiser are always `f32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Precision {
    F32,
    /// `F32`, but convolutions may round their operands' mantissas to 10 bits on tensor cores.
    Tf32,
    Bf16,
    /// Trains with dynamic loss scaling.
    F16,
    /// `Bf16` where the card has it, else `F16`.
    Mixed,
}

impl Precision {
    const NAMES: [(&str, Self); 5] = [
        ("f32", Self::F32),
        ("tf32", Self::Tf32),
        ("bf16", Self::Bf16),
        ("f16", Self::F16),
        ("mixed", Self::Mixed),
    ];

    /// Reads `DARKNET_PRECISION`. The default is `Mixed` in a `CUDNN_HALF=1` build, else `Tf32`.
    pub fn configured() -> Result<Self> {
        let half = option_env!("DARKNET_CUDNN_HALF") == Some("1");
        let named = |text: &str| Some(Self::NAMES.iter().find(|(name, _)| *name == text)?.1);
        let chosen = parse_env("DARKNET_PRECISION", "f32, tf32, bf16, f16 or mixed", named)?;
        Ok(chosen.unwrap_or(if half { Self::Mixed } else { Self::Tf32 }))
    }

    pub(super) fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(_, precision)| *precision == self).map_or("", |(name, _)| name)
    }

    /// Returns the precision that is used on a GPU of this major compute capability.
    pub(super) fn resolve(self, compute_capability_major: u32) -> Result<Self> {
        const AMPERE: u32 = 8;
        match (self, compute_capability_major >= AMPERE) {
            (Self::Mixed, true) => Ok(Self::Bf16),
            (Self::Mixed, false) => Ok(Self::F16),
            (Self::Tf32, false) => Ok(Self::F32),
            (Self::Bf16, false) => Err(Error::new("this GPU has no bf16")
                .remedy("set DARKNET_PRECISION to mixed, f16 or f32")),
            _ => Ok(self),
        }
    }

    pub(super) fn element(self) -> Element {
        match self {
            Self::F32 | Self::Tf32 => Element::F32,
            Self::Bf16 | Self::Mixed => Element::Bf16,
            Self::F16 => Element::F16,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct CudaSettings {
    pub precision: Precision,
    pub cudnn: bool,
    /// How many of cuDNN's engines (algorithms) are timed for each convolution. With 0, the first
    /// deterministic engine is taken.
    pub trials: usize,
}

impl CudaSettings {
    pub fn configured(precision: Precision) -> Result<Self> {
        let switch = |text: &str| ["0", "1"].contains(&text).then(|| text == "1");
        let cudnn = parse_env("DARKNET_CUDNN", "0 or 1", switch)?;
        let trials = parse_env("DARKNET_CUDNN_TRIALS", "a whole number", |text| text.parse().ok())?;
        Ok(Self { precision, cudnn: cudnn.unwrap_or(true), trials: trials.unwrap_or(10) })
    }

    pub fn constraints(self) -> Constraints {
        let element = self.precision.element();
        Constraints { element, channel_multiple: 16 / element.bytes(), packed_convolutions: true }
    }
}

impl fmt::Display for CudaSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", self.precision.name(), if self.cudnn { "cuDNN" } else { "no cuDNN" })
    }
}

/// The folder that remembers which of cuDNN's engines were fastest, if there is to be one.
pub fn engine_cache_folder() -> Option<PathBuf> {
    // Unit tests keep out of the user's folders.
    cache_folder_from(|name| std::env::var_os(name).filter(|_| !cfg!(test) || name == CACHE))
}

const CACHE: &str = "DARKNET_CUDNN_CACHE";

fn cache_folder_from(variable: impl Fn(&str) -> Option<OsString>) -> Option<PathBuf> {
    if let Some(chosen) = variable(CACHE).filter(|text| !text.is_empty()) {
        return (chosen != "0").then(|| chosen.into());
    }
    Some(crate::os::cache_folder(variable)?.join("darknet/cudnn"))
}

fn parse_env<T>(name: &str, allowed: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
    let Some(text) = std::env::var_os(name).filter(|text| !text.is_empty()) else {
        return Ok(None);
    };
    let to_error =
        || Error::new(format!("{name} is {text:?}")).remedy(format!("make it {allowed}"));
    text.to_str().and_then(parse).map(Some).ok_or_else(to_error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn precision_depends_on_compute_capability() {
        assert_eq!(Precision::Mixed.resolve(9), Ok(Precision::Bf16));
        assert_eq!(Precision::Mixed.resolve(7), Ok(Precision::F16));
        assert_eq!(Precision::Tf32.resolve(6), Ok(Precision::F32));
        assert!(Precision::Bf16.resolve(7).is_err());
    }

    #[test]
    fn the_cache_folder_follows_xdg_unless_one_is_named() {
        let with = |variables: &[(&str, &str)]| {
            cache_folder_from(|name| Some(variables.iter().find(|(key, _)| *key == name)?.1.into()))
        };
        let (home, xdg) = (("HOME", "/h"), ("XDG_CACHE_HOME", "/x"));
        assert_eq!(with(&[]), None);
        assert_eq!(with(&[home, ("XDG_CACHE_HOME", "x")]), Some("/h/.cache/darknet/cudnn".into()));
        assert_eq!(with(&[home, xdg]), Some("/x/darknet/cudnn".into()));
        assert_eq!(with(&[home, xdg, (CACHE, "mine")]), Some("mine".into()));
        assert_eq!(with(&[home, xdg, (CACHE, "0")]), None);
    }
}
