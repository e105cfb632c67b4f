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

    /// The file for weights that are named by a path, an address, or their name in the catalog.
    pub fn weights(self, named: &Path) -> Result<PathBuf> {
        if let Some(model) = catalog::detector(named) {
            return self.file(model.source, model.sha256.and_then(Checksum::parse));
        }
        let text = named.to_str().unwrap_or_default();
        if is_address(text) {
            let (address, checksum) = split_checksum(text)?;
            return self.file(address, checksum);
        }
        if !named.is_file() && shipped::cfg(text).is_some() {
            let cause = format!("the published weights of {text} are under AGPL-3.0");
            return Err(Error::new(cause + ", so they are not downloaded by name")
                .remedy("if that licence suits you, give the .pt file or its address"));
        }
        Ok(named.to_owned())
    }

    /// The folder of a backbone that is named by its path, or by its name on the Hugging Face hub.
    pub fn backbone(self, named: &Path) -> Result<PathBuf> {
        if named.exists() {
            return Ok(named.to_owned());
        }
        let Some(name) = named.to_str().filter(|name| hub::is_model_name(name)) else {
            return Err(Error::new("there is no such folder").in_file(named).remedy(
                "name a model's folder, or a model on the Hugging Face hub as OWNER/NAME; \
                 `darknet models` lists some",
            ));
        };
        hub::backbone(self, &Settings::from_environment()?, name)
    }

    /// The checkpoint, or the backbone's folder, that `import` is to read.
    pub fn model(self, named: &Path) -> Result<PathBuf> {
        match named.to_str() {
            Some(address) if is_address(address) => self.weights(named),
            // `runs/best.pt` has the form of a name on the hub too.
            Some(name) if hub::is_model_name(name) && !Weights::is_foreign(named) => {
                self.backbone(named)
            }
            _ => Ok(named.to_owned()),
        }
    }

    /// Without a checksum, nothing says that an earlier copy is current, so it is replaced.
    fn file(self, address: &str, checksum: Option<Checksum>) -> Result<PathBuf> {
        let settings = Settings::from_environment()?;
        let folder = format!("{:016x}", xxh3_64(address.as_bytes()));
        let path = settings.downloads()?.join(folder).join(file_name(address));
        let client = Client::new(&settings);
        let checksum = match checksum {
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
    let path = address.split('?').next().unwrap_or_default();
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
