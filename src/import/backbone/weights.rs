//! Finds the tensors of a model's backbone in a safetensors file.

use super::renaming::{self, PREFIXES};
use crate::cfg::is_backbone_section;
use crate::error::{Error, Result};
use crate::format::safetensors::SafetensorsFile;
use crate::format::text::quote;
use crate::model::{LayerKind, Model, Role, Tensor};
use std::collections::HashSet;
use std::path::{Path, PathBuf};

/// The first part of the names of a classifier's tensors, and of the norms that end a backbone.
const CLASSIFIER: &str = "fc head conv_head classifier norm layernorm hidden_states_norms";
/// The last part of the names of tensors that nothing has learnt.
const BUFFERS: &str = "num_batches_tracked relative_position_index attn_mask";
/// Grey, RGB and RGBA filters are converted to each other.
const MAX_IMAGE_CHANNELS: usize = 4;

#[derive(Debug)]
pub struct BackboneWeights {
    file: SafetensorsFile,
    /// The file that describes the model.
    cfg: PathBuf,
    found: Vec<Found>,
}

/// One tensor of the model, as the file has it.
#[derive(Debug)]
pub struct Found {
    /// Its name in the model.
    pub name: String,
    pub shape: [usize; 3],
    /// Where it would start if all that were found lay in a row, in floats.
    pub offset: usize,
    /// The file's tensors, of equal shape, that are joined to make it.
    parts: Vec<String>,
    is_variance: bool,
}

/// The names of the tensors in `file` that make the model's `tensor`.
fn parts(file: &SafetensorsFile, tensor: &Tensor) -> Option<Vec<String>> {
    let (_layer, name) = tensor.name.split_once('.')?;
    let has = |name: &String| file.shape(name).is_some();
    let stored =
        |name: &String| PREFIXES.iter().chain(&[""]).map(|p| format!("{p}{name}")).find(has);
    match Some(name.to_owned()).filter(has) {
        Some(name) => Some(vec![name]),
        None => renaming::of_transformers(name)?.iter().map(stored).collect(),
    }
}

/// A shape as `Tensor::shape`.
fn flattened(shape: &[usize]) -> Option<[usize; 3]> {
    match *shape {
        [length] => Some([length, 1, 1]),
        [filters, channels] => Some([filters, channels, 1]),
        [filters, channels, height, width] if height == width => {
            Some([filters, channels, height.checked_mul(width)?])
        }
        _ => None,
    }
}

impl Found {
    /// On failure, says how the file does not fit.
    fn new(
        file: &SafetensorsFile,
        tensor: &Tensor,
        offset: usize,
    ) -> std::result::Result<Self, String> {
        let parts = parts(file, tensor).ok_or_else(|| format!("nothing for {}", tensor.name))?;
        let [filters, mut channels, taps] = tensor.shape;
        for part in &parts {
            let stored = file.shape(part).unwrap_or_default();
            if let (0, Role::Filters, &[_, of_image @ 1..=MAX_IMAGE_CHANNELS, _, _]) =
                (tensor.layer, &tensor.role, stored)
            {
                channels = of_image;
            }
            let wanted = [filters / parts.len(), channels, taps];
            if flattened(stored) != Some(wanted) {
                let stored = quote(&format!("{stored:?}"));
                return Err(format!("{part} in the shape {stored}, where {wanted:?} is needed"));
            }
        }
        let (name, is_variance) = (tensor.name.clone(), tensor.role == Role::RollingVariances);
        Ok(Self { name, shape: [filters, channels, taps], offset, parts, is_variance })
    }

    fn floats(&self) -> usize {
        self.shape.iter().product()
    }
}

impl BackboneWeights {
    /// Fails unless the file has every tensor of the model's backbone, but for `dontload` layers.
    pub fn open(model: &Model, path: &Path) -> Result<Self> {
        let remedy = "use the cfg that `darknet import` writes for this model, and give any \
                      stage that you change dontload=1";
        Self::of_file(model, SafetensorsFile::open(path)?, remedy)
    }

    pub(super) fn of_file(model: &Model, file: SafetensorsFile, remedy: &str) -> Result<Self> {
        let is_wanted = |tensor: &&Tensor| {
            let layer = &model.layers[tensor.layer];
            matches!(&layer.kind, LayerKind::Block(block) if is_backbone_section(&block.name))
                && tensor.role.is_stored()
                && !layer.control.dont_load
        };
        let mut weights = Self { file, cfg: model.path.clone(), found: Vec::new() };
        for tensor in model.parameters.tensors.iter().filter(is_wanted) {
            let offset = weights.found.last().map_or(0, |last| last.offset + last.floats());
            let found = Found::new(&weights.file, tensor, offset);
            weights.found.push(found.map_err(|fault| weights.misfit(&fault).remedy(remedy))?);
        }
        if weights.found.is_empty() {
            let cause = format!("{} has no backbone to load this into", model.path.display());
            return Err(Error::new(cause).in_file(&weights.file.path).remedy(remedy));
        }
        Ok(weights)
    }

    fn misfit(&self, what_it_has: &str) -> Error {
        let cause = format!("this file does not fit {}: it has {what_it_has}", self.cfg.display());
        Error::new(cause).in_file(&self.file.path)
    }

    pub fn tensors(&self) -> &[Found] {
        &self.found
    }

    /// Complains if the file's backbone has more than the model's, as a deeper one of its family has.
    pub fn unused(&self) -> Option<Error> {
        let used: HashSet<_> = self.found.iter().flat_map(|found| &found.parts).collect();
        let is_among = |list: &str, word: Option<&str>| list.split(' ').any(|w| Some(w) == word);
        let is_spare = |name: &String| {
            let bare = PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
            !used.contains(name)
                && !is_among(CLASSIFIER, bare.split('.').next())
                && !is_among(BUFFERS, bare.rsplit('.').next())
        };
        let spare: Vec<_> = self.file.names().into_iter().filter(is_spare).collect();
        let first = quote(spare.first()?);
        Some(self.misfit(&format!("{} tensors that are not used, such as {first}", spare.len())))
    }

    /// Fills `into` from `offset` on, within one tensor.
    pub fn read(&self, offset: usize, into: &mut [f32]) -> Result<()> {
        let found = &self.found[self.found.partition_point(|found| found.offset <= offset) - 1];
        let (part_floats, mut done) = (found.floats() / found.parts.len(), 0);
        while done < into.len() {
            let at = offset - found.offset + done;
            let (part, first) = (&found.parts[at / part_floats], at % part_floats);
            let count = (part_floats - first).min(into.len() - done);
            self.file.read(part, first, &mut into[done..][..count])?;
            done += count;
        }
        if found.is_variance && into.iter().any(|&variance| variance < 0.0) {
            let cause = format!("the safetensors file is damaged: {} is negative", found.parts[0]);
            return Err(Error::new(cause).in_file(&self.file.path).remedy("download it again"));
        }
        Ok(())
    }
}
