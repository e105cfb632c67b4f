//! The files of a new project.

use super::network::Network;
use super::source::SplitImages;
use super::{InitOptions, pretrained};
use crate::error::{Error, Result};
use crate::os::{self, outln};
use crate::session::Mapping;
use std::fs;
use std::path::{Path, PathBuf};

/// The paths of the files to create. None of them exists yet.
pub struct Project {
    pub folder: PathBuf,
    pub data: PathBuf,
    pub cfg: PathBuf,
    pub names: PathBuf,
    train: PathBuf,
    valid: PathBuf,
    pub weights: Option<PathBuf>,
    /// The pretrained weights that the user gave, from which `weights` is made.
    pretrained: Option<PathBuf>,
}

impl Project {
    pub(super) fn new(options: &InitOptions, template: &Network) -> Result<Self> {
        let model = &template.name;
        let folder = options.project.map_or_else(|| options.folder.join(model), Path::to_owned);
        let project = Self {
            data: folder.join("obj.data"),
            cfg: folder.join(format!("{model}.cfg")),
            names: folder.join("obj.names"),
            train: folder.join("train.txt"),
            valid: folder.join("valid.txt"),
            weights: options.weights.map(|_| folder.join(format!("{model}.start.weights"))),
            pretrained: options.weights.map(Path::to_owned),
            folder,
        };
        let is_taken = |path: &&PathBuf| path.symlink_metadata().is_ok();
        if let Some(taken) = project.files().find(is_taken) {
            let error = Error::new("this file exists, and init overwrites nothing").in_file(taken);
            return Err(error.remedy("move it away, or choose another folder with -out_dir"));
        }
        options.weights.map_or(Ok(()), |weights| pretrained::check(&template.model, weights))?;
        Ok(project)
    }

    fn files(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.data, &self.cfg, &self.names, &self.train, &self.valid]
            .into_iter()
            .chain(&self.weights)
    }

    /// Writes all files or none, since leftover files would make a second attempt fail.
    pub(super) fn write(
        &self,
        images: &SplitImages,
        names: &[String],
        network: &Network,
    ) -> Result<Option<Mapping>> {
        let is_new = !self.folder.exists();
        os::create_folder(&self.folder)
            .map_err(|error| error.remedy("choose another with -out_dir"))?;
        let weights = self.pretrained.as_ref().zip(self.weights.as_ref());
        let transfer =
            weights.map(|(from, to)| pretrained::transfer(&network.model, names, from, to));
        let written = (transfer.transpose())
            .and_then(|mapping| self.write_text(images, names, network).map(|()| mapping));
        written.inspect_err(|_| {
            self.files().for_each(|path| os::discard(path));
            if is_new {
                _ = fs::remove_dir(&self.folder);
            }
        })
    }

    fn write_text(&self, images: &SplitImages, names: &[String], network: &Network) -> Result<()> {
        write_lines(&self.train, images.train.iter().map(|image| absolute_bytes(image)))?;
        write_lines(&self.valid, images.valid.iter().map(|image| absolute_bytes(image)))?;
        write_lines(&self.names, names.iter().map(|name| Ok(name.clone().into_bytes())))?;
        os::write_atomically(&self.cfg, |to| to.write_all(network.text.as_bytes()))?;
        let backup = self.folder.join("backup");
        let paths = [
            ("train", &self.train),
            ("valid", &self.valid),
            ("names", &self.names),
            ("backup", &backup),
        ];
        let coco = images.coco.iter().flatten().map(|coco| &coco.path);
        let coco = ["train_annotations", "valid_annotations"].into_iter().zip(coco);
        let settings = paths.into_iter().chain(coco).map(|(key, path)| {
            let path = absolute_bytes(path)?;
            // Unquoted, `#` or `;` would start a comment. Darknet itself does not accept quotes.
            let quote = if path.contains(&b'#') || path.contains(&b';') { &b"\""[..] } else { b"" };
            Ok([key.as_bytes(), b" = ", quote, &path, quote].concat())
        });
        let classes = format!("classes = {}", names.len()).into_bytes();
        write_lines(&self.data, std::iter::once(Ok(classes)).chain(settings))
    }

    pub fn print_next_steps(&self, model: &str) {
        if self.weights.is_none() {
            outln!("\n{}", pretrained::advice(model));
        }
        let files = [&self.data, &self.cfg].into_iter().chain(&self.weights);
        let files: Vec<_> = files.map(|path| shell_quoted(path)).collect();
        outln!("\nTrain with:\n  darknet detector train {} -map", files.join(" "));
    }
}

/// Returns the bytes of the absolute path, so that the project works from any working folder.
fn absolute_bytes(path: &Path) -> Result<Vec<u8>> {
    let absolute =
        std::path::absolute(path).map_err(|cause| Error::io("locate the file", path, &cause))?;
    let bytes = os::path_bytes(&absolute);
    if bytes.contains(&b'\n') || bytes.contains(&b'\r') {
        return Err(Error::new("a list cannot hold a path with a line break")
            .in_file(path)
            .remedy("rename it"));
    }
    Ok(bytes.to_vec())
}

fn write_lines(path: &Path, lines: impl Iterator<Item = Result<Vec<u8>>>) -> Result<()> {
    let lines: Vec<_> = lines.collect::<Result<_>>()?;
    os::write_atomically(path, |to| {
        lines.iter().try_for_each(|line| to.write_all(line).and_then(|()| to.write_all(b"\n")))
    })
}

fn shell_quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    let text = if text.starts_with('-') { format!("./{text}") } else { text.into_owned() };
    if text.chars().all(|c| c.is_alphanumeric() || "/._-+".contains(c)) {
        text
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}
