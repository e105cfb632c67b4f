//! Chooses the CPU or a GPU, and opens its backend.

use crate::backend::Backend;
use crate::backend::cpu::Cpu;
use crate::error::{Result, Warning};
use crate::os;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    Cpu {
        threads: usize,
    },
    Cuda {
        index: usize,
    },
    /// The slow reference backend.
    #[cfg(test)]
    Reference,
}

impl Device {
    pub const BUILT_WITH_GPU: bool = cfg!(feature = "cuda");

    /// Chooses `gpu` if given and built with CUDA, else the CPU. An unusable GPU fails in `open`.
    pub fn choose(gpu: Option<usize>, threads: Option<usize>) -> Self {
        match gpu {
            Some(index) if Self::BUILT_WITH_GPU => Self::Cuda { index },
            _ => Self::Cpu { threads: threads.unwrap_or_else(os::cpu_count) },
        }
    }

    /// Chooses the first GPU if there is one, else the CPU. A GPU build that finds no usable GPU
    /// also returns a warning that says why.
    pub fn automatic(threads: Option<usize>) -> (Self, Option<Warning>) {
        // The customary way to ask any CUDA program for the CPU.
        let hidden = std::env::var_os("CUDA_VISIBLE_DEVICES")
            .is_some_and(|ids| ids.is_empty() || ids == "-1");
        match if hidden { None } else { gpu::count() } {
            Some(Ok(1..)) => (Self::Cuda { index: 0 }, None),
            other => (Self::choose(None, threads), other.and_then(Result::err)),
        }
    }

    pub fn open(self) -> Result<Box<dyn Backend>> {
        match self {
            Self::Cpu { threads } => Ok(Box::new(Cpu::new(threads))),
            Self::Cuda { index } => gpu::open(index),
            #[cfg(test)]
            Self::Reference => Ok(Box::new(crate::backend::reference::Reference::default())),
        }
    }
}

/// What is known of the machine's GPUs. In a build without CUDA, each gives `None` or an error.
#[cfg(feature = "cuda")]
pub mod gpu {
    use super::{Backend, Result};
    use crate::backend::cuda::{self, AbsentCard, Cuda, Precision};

    pub fn count() -> Option<Result<usize>> {
        Some(cuda::device_count())
    }

    pub fn name(index: usize) -> Option<Result<String>> {
        Some(cuda::device_name(index))
    }

    pub fn has_display(index: usize) -> Result<bool> {
        cuda::has_display(index)
    }

    /// The line of CUDA and cuDNN versions that Darknet prints at start.
    pub fn banner() -> Option<Result<String>> {
        Some(cuda::banner())
    }

    /// A backend that only plans, for a card that need not be in the machine.
    pub fn absent(name: &str) -> Result<Box<dyn Backend>> {
        Ok(Box::new(AbsentCard::named(name, Precision::configured()?)?))
    }

    pub(super) fn open(index: usize) -> Result<Box<dyn Backend>> {
        Ok(Box::new(Cuda::open(index, Precision::configured()?)?))
    }
}

#[cfg(not(feature = "cuda"))]
pub mod gpu {
    use super::{Backend, Result};
    use crate::error::Error;

    pub fn count() -> Option<Result<usize>> {
        None
    }

    pub fn name(_index: usize) -> Option<Result<String>> {
        None
    }

    pub fn banner() -> Option<Result<String>> {
        None
    }

    pub fn has_display(_index: usize) -> Result<bool> {
        Err(unsupported())
    }

    pub fn absent(_name: &str) -> Result<Box<dyn Backend>> {
        Err(unsupported())
    }

    pub(super) fn open(_index: usize) -> Result<Box<dyn Backend>> {
        Err(unsupported())
    }

    fn unsupported() -> Error {
        Error::new("this build has no GPU support").remedy("build it with `make GPU=1`")
    }
}
