//! `import`: writes a `.pt` or a model's `.safetensors` as a cfg, weights and names; or a
//! backbone of timm or transformers as the cfg of a detector, and the weights of its first layers.

use super::outputs::OverwriteGuard;
use crate::error::{Error, Result};
use crate::geometry::Size;
use crate::import::{Backbone, Checkpoint};
use crate::os::{self, StagedFile, outln};
use crate::report::warn;
use crate::session::{Coverage, Session};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub struct Imported {
    pub cfg: PathBuf,
    pub weights: PathBuf,
    pub names: PathBuf,
    pub checkpoint: Checkpoint,
}

/// Nothing is put in place until all three files have been written.
pub fn run(path: &Path, folder: &Path, size: Option<Size>, overwrite: bool) -> Result<Imported> {
    let checkpoint = Checkpoint::open(path, size)?;
    let files @ [cfg, weights, names] = &[".cfg", ".weights", ".names"]
        .map(|extension| output(folder, path.file_stem(), extension));
    check_outputs(files, path, overwrite)?;
    checkpoint.check_values()?;
    os::create_folder_of(cfg).map_err(|error| error.remedy("choose another with -out_dir"))?;
    let staged = [
        StagedFile::write(weights, |to| checkpoint.write_weights(to))?,
        StagedFile::write(names, |to| {
            checkpoint.names.iter().try_for_each(|n| writeln!(to, "{n}"))
        })?,
        StagedFile::write(cfg, |to| to.write_all(checkpoint.cfg.as_bytes()))?,
    ];
    staged.into_iter().try_for_each(StagedFile::publish)?;
    checkpoint.fusion_warning().iter().for_each(warn);
    let [cfg, weights, names] = files.clone();
    Ok(Imported { cfg, weights, names, checkpoint })
}

/// The weights hold only the backbone, so they suit any neck and any classes.
pub fn backbone(
    path: &Path,
    name: &OsStr,
    folder: &Path,
    size: Option<Size>,
    overwrite: bool,
) -> Result<()> {
    let Backbone { cfg: text, model } = Backbone::open(path, size)?;
    let files @ [cfg, weights] =
        &[".cfg", ".weights"].map(|extension| output(folder, Some(name), extension));
    check_outputs(files, path, overwrite)?;
    let (layers, Size { width, height }) = (model.layers.len(), model.net.input.size());
    let mut session = Session::for_parameters(Arc::new(model))?;
    let loaded = session.load_weights(path, Coverage::Transfer)?.mapping.layers;
    os::create_folder_of(cfg).map_err(|error| error.remedy("choose another with -out_dir"))?;
    let staged = [
        StagedFile::write(weights, |to| session.write_weights(to, 0, loaded))?,
        StagedFile::write(cfg, |to| to.write_all(text.as_bytes()))?,
    ];
    staged.into_iter().try_for_each(StagedFile::publish)?;
    outln!(
        "Network: {layers} layers at {width} x {height}, of which the first {loaded} have weights"
    );
    outln!("Written: {} and {}", cfg.display(), weights.display());
    outln!("Set classes in the cfg's last section, and train it from these weights.");
    Ok(())
}

fn output(folder: &Path, name: Option<&OsStr>, extension: &str) -> PathBuf {
    let mut name = name.unwrap_or_default().to_owned();
    name.push(extension);
    folder.join(name)
}

impl Imported {
    pub fn print(&self) {
        let Self { cfg, weights, names, checkpoint } = self;
        let (model, classes) = (&checkpoint.model, checkpoint.names.len());
        let (layers, Size { width, height }) = (model.layers.len(), model.net.input.size());
        outln!("Network: {layers} layers at {width} x {height}, for {classes} classes");
        outln!(
            "Licence: {}",
            checkpoint.licence.as_deref().unwrap_or("the checkpoint states none")
        );
        outln!("Written: {}, {} and {}", cfg.display(), weights.display(), names.display());
    }
}

/// An earlier import's files are kept too: the cfg may have been edited, and many a `best.pt` exists.
fn check_outputs(files: &[PathBuf], input: &Path, overwrite: bool) -> Result<()> {
    files.iter().try_for_each(|file| OverwriteGuard::new([input], overwrite).refuse_input(file))?;
    match files.iter().find(|file| file.is_dir() || !overwrite && file.symlink_metadata().is_ok()) {
        Some(folder) if folder.is_dir() => {
            Err(Error::new("this is a folder").in_file(folder).remedy("choose another -out_dir"))
        }
        Some(taken) => Err(Error::new("the result would replace this file")
            .in_file(taken)
            .remedy("choose another -out_dir, move the file away, or pass -overwrite")),
        None => Ok(()),
    }
}
