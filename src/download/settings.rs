//! The environment variables that `huggingface_hub` reads, with its defaults.

use crate::error::{Error, Result};
use crate::os;
use std::env;
use std::path::PathBuf;
use std::time::Duration;
use ureq::http::Uri;

const ENDPOINT: &str = "https://huggingface.co";
const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Settings {
    /// The hub's address, without a final slash.
    pub endpoint: String,
    /// Its scheme, host and port.
    pub origin: String,
    pub is_offline: bool,
    /// How long a server may stay silent.
    pub timeout: Duration,
}

fn text(name: &str) -> Option<String> {
    Some(env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

fn is_on(name: &str) -> bool {
    text(name).is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()))
}

/// `~` is expanded, since neither a Dockerfile's `ENV` nor a notebook's `%env` does so.
fn path(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env::var_os(name).filter(|value| !value.is_empty())?);
    match path.strip_prefix("~") {
        Ok(rest) => Some(env::home_dir()?.join(rest)),
        Err(_) => Some(path),
    }
}

fn user_cache() -> Option<PathBuf> {
    os::cache_folder(|name| env::var_os(name))
}

fn hub_home() -> Option<PathBuf> {
    path("HF_HOME").or_else(|| Some(user_cache()?.join("huggingface")))
}

pub fn origin_of(address: &str) -> Option<String> {
    let uri: Uri = address.parse().ok()?;
    Some(format!("{}://{}", uri.scheme()?, uri.authority()?))
}

impl Settings {
    pub fn from_environment() -> Result<Self> {
        let endpoint = text("HF_ENDPOINT").unwrap_or_else(|| ENDPOINT.to_owned());
        let origin = origin_of(&endpoint).ok_or_else(|| {
            Error::new("HF_ENDPOINT is not an address")
                .remedy(format!("write it like {ENDPOINT}, or unset it"))
        })?;
        let seconds = text("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|seconds| seconds.parse().ok());
        Ok(Self {
            endpoint: endpoint.trim_end_matches('/').to_owned(),
            origin,
            is_offline: is_on("HF_HUB_OFFLINE"),
            timeout: seconds.filter(|&seconds| seconds > 0).map_or(TIMEOUT, Duration::from_secs),
        })
    }

    /// `HF_TOKEN`, or else what `hf auth login` stored.
    pub fn token(&self) -> Option<String> {
        if is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
            return None;
        }
        text("HF_TOKEN").or_else(|| {
            let file = path("HF_TOKEN_PATH").or_else(|| Some(hub_home()?.join("token")))?;
            let token = std::fs::read_to_string(file).ok()?;
            Some(token.trim().to_owned()).filter(|token| !token.is_empty())
        })
    }

    pub fn hub_cache(&self) -> Result<PathBuf> {
        let folder = path("HF_HUB_CACHE").or_else(|| Some(hub_home()?.join("hub")));
        folder.ok_or_else(|| no_cache("HF_HOME"))
    }

    /// The cache of files that are named by an address.
    pub fn downloads(&self) -> Result<PathBuf> {
        let folder = user_cache().map(|folder| folder.join("darknet/downloads"));
        folder.ok_or_else(|| no_cache("XDG_CACHE_HOME"))
    }
}

fn no_cache(variable: &str) -> Error {
    Error::new("there is no home folder to keep downloads in")
        .remedy(format!("set {variable} to the whole path of a folder"))
}
