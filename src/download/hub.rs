//! Backbones from the Hugging Face hub, kept in the cache that its own libraries use:
//!
//! ```text
//! models--OWNER--NAME/refs/main             the commit
//!                     blobs/CHECKSUM        a file's content
//!                     snapshots/COMMIT/     the model's folder: links to blobs
//!                     .no_exist/COMMIT/     an empty file for each that the model lacks
//! ```

use super::Downloader;
use super::checksum::Checksum;
use super::client::{Client, is_commit};
use super::settings::Settings;
use super::transfer::with_cache_remedy;
use crate::error::{Error, Result};
use crate::format::list::has_extension;
use crate::format::safetensors::FILE_IN_FOLDER;
use crate::import::{Backbone, CONFIG_FILE};
use crate::os;
use crate::report::warn;
use std::fs;
use std::path::{Path, PathBuf};

const BRANCH: &str = "main";
/// What the name of a model starts with in timm's code, and in a browser.
const PREFIXES: [&str; 3] = ["hf_hub:", "hf-hub:", "https://huggingface.co/"];
/// `runs/best.pt` has the form of a name too.
const FILE_EXTENSIONS: [&str; 6] = ["pt", "pth", "safetensors", "weights", "onnx", "cfg"];

/// The `OWNER/NAME` that `named` is.
pub fn model_name(named: &Path) -> Option<&str> {
    let text = named.to_str().filter(|_| !has_extension(named, &FILE_EXTENSIONS))?;
    let text = PREFIXES.iter().find_map(|prefix| text.strip_prefix(prefix)).unwrap_or(text);
    let is_word = |word: &str| {
        word.starts_with(|first: char| first.is_ascii_alphanumeric())
            && word.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter))
    };
    let (owner, name) = text.split_once('/')?;
    (is_word(owner) && is_word(name)).then_some(text)
}

/// Returns the model's folder. The weights come last, once the config is known to be supported.
pub fn backbone(downloader: Downloader<'_>, settings: &Settings, name: &str) -> Result<PathBuf> {
    let cache = settings.hub_cache()?.join(format!("models--{}", name.replace('/', "--")));
    let model = Repository { downloader, client: Client::new(settings), settings, name, cache };
    let commit = model.latest_commit()?;
    let folder = model.snapshot(&commit);
    model.require(&commit, CONFIG_FILE)?;
    if let Some(file) = Backbone::optional_file(&folder.join(CONFIG_FILE))? {
        model.fetch(&commit, file)?;
    }
    model.require(&commit, FILE_IN_FOLDER)?;
    if model.cached_commit().as_ref() != Some(&commit) {
        write(&model.reference(), &commit)?;
    }
    Ok(folder)
}

struct Repository<'a> {
    downloader: Downloader<'a>,
    client: Client<'a>,
    settings: &'a Settings,
    name: &'a str,
    cache: PathBuf,
}

impl Repository<'_> {
    fn reference(&self) -> PathBuf {
        self.cache.join("refs").join(BRANCH)
    }

    fn snapshot(&self, commit: &str) -> PathBuf {
        self.cache.join("snapshots").join(commit)
    }

    fn cached_commit(&self) -> Option<String> {
        let text = fs::read_to_string(self.reference()).ok()?;
        Some(text.trim().to_owned()).filter(|commit| is_commit(commit))
    }

    fn address(&self, revision: &str, file: &str) -> String {
        format!("{}/{}/resolve/{revision}/{file}", self.settings.endpoint, self.name)
    }

    /// The cache answers if the hub does not.
    fn latest_commit(&self) -> Result<String> {
        match (self.published_commit(), self.cached_commit()) {
            (Err(_), Some(commit)) if self.settings.is_offline => Ok(commit),
            (Err(error), Some(commit)) => {
                warn(&error.remedy("the copy in the cache is used"));
                Ok(commit)
            }
            (published, _) => published,
        }
    }

    fn published_commit(&self) -> Result<String> {
        let reply = self.client.head(&self.address(BRANCH, CONFIG_FILE))?;
        // The hub answers 401 for a model that does not exist, as for a private one.
        if matches!(reply.status.as_u16(), 401 | 403 | 404) {
            let cause = format!("there is no folder {0}, and no model {0} at", self.name);
            let error = Error::new(format!("{cause} {} ({})", self.host(), reply.status));
            return Err(error.remedy(
                "check the name, or see `darknet models`; a private or gated model needs an \
                 HF_TOKEN that may read it",
            ));
        }
        let reply = reply.successful()?;
        reply.commit.ok_or_else(|| not_a_hub(&reply.address))
    }

    fn host(&self) -> &str {
        self.settings.origin.rsplit(['@', '/']).next().unwrap_or_default()
    }

    fn require(&self, commit: &str, file: &str) -> Result<()> {
        if self.fetch(commit, file)? {
            return Ok(());
        }
        Err(Error::new(format!("the model {} has no {file}", self.name)).remedy(
            "choose another, or save this one as one safetensors file with its library, and name \
             that folder",
        ))
    }

    /// Puts the file into the commit's snapshot, and returns whether the model has it.
    fn fetch(&self, commit: &str, file: &str) -> Result<bool> {
        let link = self.snapshot(commit).join(file);
        let absence = self.cache.join(".no_exist").join(commit).join(file);
        if is_intact(&link) {
            return Ok(true);
        } else if absence.exists() {
            return Ok(false);
        }
        let address = self.address(commit, file);
        let reply = match self.client.head(&address)? {
            // Without the commit, the answer may be a proxy's passing fault, and is not kept.
            reply if reply.status == 404 => {
                return reply.commit.map_or(Ok(()), |_| write(&absence, "")).map(|()| false);
            }
            reply => reply.successful()?,
        };
        let checksum = reply.checksum.ok_or_else(|| not_a_hub(&reply.address))?;
        let blob = Path::new("blobs").join(checksum.to_string());
        self.downloader.save(&self.client, &address, &self.cache.join(&blob), Some(&checksum))?;
        os::create_folder_of(&link)?;
        // As in the hub's libraries, a disk without links gets the file itself.
        if std::os::unix::fs::symlink(Path::new("../..").join(&blob), &link).is_err()
            && !is_intact(&link)
        {
            os::rename(&self.cache.join(blob), &link)?;
        }
        Ok(true)
    }
}

/// A link is checked against the name of its blob. A plain file has nothing to be checked against.
fn is_intact(link: &Path) -> bool {
    let blob = fs::read_link(link).unwrap_or_default();
    match blob.file_name().and_then(|name| Checksum::parse(name.to_str()?)) {
        Some(checksum) => checksum.matches(link),
        None => link.is_file(),
    }
}

fn write(path: &Path, text: &str) -> Result<()> {
    os::create_folder_of(path)
        .and_then(|()| os::write_atomically(path, |to| to.write_all(text.as_bytes())))
        .map_err(with_cache_remedy)
}

fn not_a_hub(address: &Path) -> Error {
    Error::new("the answer lacks the commit or the checksum that the hub gives")
        .in_file(address)
        .remedy("check HF_ENDPOINT, and any proxy or login page in between")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_not_taken_for_the_name_of_a_model() {
        for prefix in ["", "hf_hub:", "https://huggingface.co/"] {
            let named = format!("{prefix}timm/resnet18.a1_in1k");
            assert_eq!(model_name(named.as_ref()), Some("timm/resnet18.a1_in1k"));
        }
        let paths =
            "resnet18 ./a ../a a/.. /a a/ a/b/c a/b?c runs/best.pt out/best.weights a/b.onnx";
        for text in paths.split(' ').chain(["a b/c"]) {
            assert_eq!(model_name(text.as_ref()), None, "{text}");
        }
    }
}
