//! Caches of decoded training images. A cache holds exactly what the decoder gives, so it never
//! changes a result.

mod disk;
mod ram;

pub(super) use disk::DiskCache;
pub(super) use ram::RamCache;

use crate::error::Error;
use std::path::{Path, PathBuf};
use std::str::FromStr;

/// The kind of cache that the user asks for. Memory planning turns it into a [`Cache`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CacheMode {
    Off,
    /// In a smaller share of the memory than `Ram`. It is a GPU's default, and has no name.
    Modest,
    Ram,
    Disk,
    Auto,
}

impl FromStr for CacheMode {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self, Error> {
        match word.to_ascii_lowercase().as_str() {
            "off" | "none" => Ok(Self::Off),
            "ram" => Ok(Self::Ram),
            "disk" => Ok(Self::Disk),
            "auto" => Ok(Self::Auto),
            _ => Err(Error::new(format!("`{word}` is not a kind of cache"))
                .remedy("write ram, disk, auto or off")),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Cache {
    #[default]
    Off,
    /// Caches as many images as fit in `bytes`.
    Ram { bytes: usize },
    /// A file for each image, kept from run to run in `image-cache` inside `folder`.
    Disk { folder: PathBuf },
}

impl Cache {
    pub(super) fn ram_bytes(&self) -> usize {
        if let Self::Ram { bytes } = self { *bytes } else { 0 }
    }

    pub(super) fn folder(&self) -> Option<&Path> {
        if let Self::Disk { folder } = self { Some(folder) } else { None }
    }
}
