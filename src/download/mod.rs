//! Turns the name or the address of a model into a file in a cache.
//!
//! Only an address, a name in the catalog, or a backbone's name reaches the network.

pub mod catalog;
mod checksum;
mod client;
mod hub;
mod settings;
mod transfer;

pub use transfer::megabytes;

use crate::cfg::shipped;
use crate::error::{Error, Result, Warning};
use crate::format::safetensors::is_safetensors;
use crate::import::{is_checkpoint, weights_for};
use crate::report::warn;
use crate::session::Weights;
use checksum::Checksum;
use client::{Client, shown};
use settings::Settings;
use std::path::{Path, PathBuf};
use xxhash_rust::xxh3::xxh3_64;

#[derive(Clone, Copy)]
pub struct Downloader<'a> {
    pub quiet: bool,
    pub should_stop: &'a dyn Fn() -> bool,
}

impl Downloader<'_> {
    /// For the command line, which a signal ends.
    pub const VERBOSE: Downloader<'static> = Downloader { quiet: false, should_stop: &|| false };

    /// The file for a path or an address.
    pub fn path(self, named: &Path) -> Result<PathBuf> {
        let Some(text) = named.to_str().filter(|text| is_address(text)) else {
            return Ok(named.to_owned());
        };
        let (address, checksum) = split_checksum(text)?;
        let file = self.file(address, checksum)?;
        if is_safetensors(&file) && !is_checkpoint(&file) {
            return Err(Error::new("a backbone needs its config.json too")
                .in_file(&shown(address))
                .remedy("give its name on the Hugging Face hub as OWNER/NAME, or its folder"));
        }
        Ok(file)
    }

    /// The file for weights that are named by a path, an address, or their name in the catalog.
    pub fn weights(self, named: &Path) -> Result<PathBuf> {
        if let Some(model) = catalog::detector(named) {
            return self.file(model.source, model.sha256.and_then(Checksum::parse));
        } else if catalog::is_backbone(named) {
            return self.backbone(named);
        }
        let text = named.to_str().unwrap_or_default();
        if !named.is_file() && shipped::cfg(text).is_some() {
            let cause = format!("the published weights of {text} are under AGPL-3.0");
            return Err(Error::new(cause + ", so they are not downloaded by name")
                .remedy("if that licence suits you, give the .pt file or its address"));
        }
        let looks_published = text.starts_with("yolo") && !text.contains('/');
        match named.metadata() {
            Err(cause) if looks_published && !Weights::is_foreign(named) => {
                Err(Error::io("open the weights", named, &cause)
                    .remedy("check the path, or give a name just as `darknet models` lists it"))
            }
            _ => self.path(named),
        }
    }

    /// The files for a cfg and its weights. A checkpoint that stands for both is fetched once.
    pub fn network(self, cfg: &Path, weights: Option<&Path>) -> Result<(PathBuf, Option<PathBuf>)> {
        let file = self.path(cfg)?;
        let weights = match weights {
            Some(named) if named != cfg => Some(self.weights(named)?),
            Some(_) => Some(file.clone()),
            None => weights_for(&file, None).map(Path::to_owned),
        };
        Ok((file, weights))
    }

    /// The folder of a backbone that is named by its path, or by its name on the Hugging Face hub.
    pub fn backbone(self, named: &Path) -> Result<PathBuf> {
        if named.exists() {
            return Ok(named.to_owned());
        }
        let Some(name) = hub::model_name(named) else {
            return Err(Error::new("there is no such folder").in_file(named).remedy(
                "name a model's folder, or a model on the Hugging Face hub as OWNER/NAME; \
                 `darknet models` lists some",
            ));
        };
        hub::backbone(self, &Settings::from_environment()?, name)
    }

    /// The checkpoint, or the backbone's folder, that `import` is to read.
    pub fn model(self, named: &Path) -> Result<PathBuf> {
        match hub::model_name(named) {
            Some(_) => self.backbone(named),
            None => self.path(named),
        }
    }

    /// Without a checksum, nothing says that an earlier copy is current, so it is replaced.
    fn file(self, address: &str, checksum: Option<Checksum>) -> Result<PathBuf> {
        let settings = Settings::from_environment()?;
        let folder = format!("{:016x}", xxh3_64(address.as_bytes()));
        let path = settings.downloads()?.join(folder).join(file_name(address));
        let client = Client::new(&settings);
        let checksum = match checksum {
            // Whatever is there came whole from the hub.
            None if client.is_hub(address) && settings.is_offline && path.is_file() => {
                return Ok(path);
            }
            None if client.is_hub(address) => client.head(address)?.successful()?.checksum,
            stated => stated,
        };
        self.save(&client, address, &path, checksum.as_ref())?;
        if checksum.is_none() {
            let found = Checksum::sha256_of(&path)?;
            let warning = Warning::new("there is no checksum to check this download against");
            warn(&warning.in_file(&shown(address)).remedy(format!(
                "if you trust this copy, add #sha256={found} to the address, and it will be reused"
            )));
        }
        Ok(path)
    }
}

/// `named`, or for an address the name that its file gets.
pub fn local_name(named: &Path) -> &Path {
    named.to_str().filter(|text| is_address(text)).map_or(named, |text| file_name(text).as_ref())
}

fn is_address(text: &str) -> bool {
    text.split_once("://").is_some_and(|(scheme, _)| {
        scheme.eq_ignore_ascii_case("http") || scheme.eq_ignore_ascii_case("https")
    })
}

/// As in pip, an address may end in `#sha256=HEX`.
fn split_checksum(text: &str) -> Result<(&str, Option<Checksum>)> {
    let Some((address, fragment)) = text.split_once('#') else { return Ok((text, None)) };
    match fragment.strip_prefix("sha256=").and_then(Checksum::parse) {
        checksum @ Some(Checksum::Sha256(_)) => Ok((address, checksum)),
        _ => Err(Error::new(format!("`#{fragment}` is not a checksum"))
            .remedy("end the address in #sha256= and 64 hexadecimal digits, or leave that out")),
    }
}

/// The last part of the address's path, since its extension tells the format.
fn file_name(address: &str) -> &str {
    const LONGEST: usize = 200;
    let path = address.split(['?', '#']).next().unwrap_or_default();
    let last = path.splitn(4, '/').nth(3).and_then(|path| path.rsplit('/').next());
    last.filter(|name| !name.starts_with('.') && (1..=LONGEST).contains(&name.len()))
        .unwrap_or("model.weights")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_named_after_its_address_and_stays_in_its_folder() {
        for (address, name) in [
            ("https://a.test/x/best.pt", "best.pt"),
            ("https://a.test/x/best.pt?download=true&from=a/b", "best.pt"),
            ("https://user:secret@a.test", "model.weights"),
            ("https://a.test/x/", "model.weights"),
            ("https://a.test/x/..", "model.weights"),
            (&format!("https://a.test/{}", "x".repeat(300)), "model.weights"),
        ] {
            assert_eq!(file_name(address), name);
        }
    }
}
