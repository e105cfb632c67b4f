//! A `.weights` file, a checkpoint or a backbone's safetensors, opened and matched to a model.

use super::Coverage;
use super::class_layout::class_predictors;
use super::mapping::{ClassRow, FileTensor, Mapping, is_unloaded};
use crate::error::{Error, Result, Warning};
use crate::format::safetensors::is_safetensors;
use crate::format::weights::{Header, WeightsFile};
use crate::import::{BackboneWeights, Checkpoint, is_checkpoint};
use crate::model::{Model, Tensor};
use std::collections::HashMap;
use std::path::Path;

#[derive(Debug)]
enum File {
    Darknet(WeightsFile),
    Checkpoint(Box<Checkpoint>),
    Backbone(Box<BackboneWeights>),
}

#[derive(Debug)]
pub struct Weights {
    file: File,
    pub coverage: Coverage,
    pub mapping: Mapping,
}

impl Weights {
    /// Whether `path` is not in Darknet's format, the only one from which training resumes.
    pub fn is_foreign(path: &Path) -> bool {
        is_checkpoint(path) || is_safetensors(path)
    }

    pub fn open(model: &Model, path: &Path, coverage: Coverage) -> Result<Self> {
        if !Self::is_foreign(path) {
            return Self::of_file(model, WeightsFile::open(path)?, coverage);
        } else if !is_checkpoint(path) {
            let backbone = BackboneWeights::open(model, path)?;
            let mapping = map_backbone(model, &backbone, coverage).map_err(|e| e.in_file(path))?;
            return Ok(Self { file: File::Backbone(Box::new(backbone)), coverage, mapping });
        }
        let checkpoint = Checkpoint::open(path, None)?;
        let mapping = map_checkpoint(model, &checkpoint, coverage).map_err(|e| e.in_file(path))?;
        Ok(Self { file: File::Checkpoint(Box::new(checkpoint)), coverage, mapping })
    }

    pub fn of_file(model: &Model, mut file: WeightsFile, coverage: Coverage) -> Result<Self> {
        let mapping = Mapping::find(model, &mut file, coverage)?;
        Ok(Self { file: File::Darknet(file), coverage, mapping })
    }

    pub const fn header(&self) -> Header {
        match &self.file {
            File::Darknet(file) => file.header,
            File::Checkpoint(file) => Header { seen: file.seen, old: false },
            File::Backbone(_) => Header { seen: 0, old: false },
        }
    }

    pub fn licence(&self) -> Option<String> {
        let File::Checkpoint(file) = &self.file else { return None };
        file.licence.clone()
    }

    pub fn warning(&self) -> Option<Warning> {
        match &self.file {
            File::Darknet(file) => file.header_warning(),
            File::Checkpoint(file) => {
                file.fusion_warning().filter(|_| self.coverage == Coverage::Transfer)
            }
            File::Backbone(file) => file.unused(),
        }
    }

    /// Fills `into` with a part of one tensor. `offset` starts from that of its `Source`.
    pub fn read(&self, offset: usize, into: &mut [f32]) -> Result<()> {
        match &self.file {
            File::Darknet(file) => file.read(offset, into),
            File::Checkpoint(file) => file.read(offset, into),
            File::Backbone(file) => file.read(offset, into),
        }
    }

    /// Lets each class of `model` start from the rows of the checkpoint's class of the same name.
    /// A `.weights` file has no names.
    pub fn match_classes(&mut self, model: &Model, names: &[String]) {
        let File::Checkpoint(checkpoint) = &self.file else { return };
        let key = |name: &String| name.to_lowercase();
        let known: HashMap<_, _> = checkpoint.names.iter().map(key).zip(0..).collect();
        let pairs =
            (0..).zip(names).filter_map(|(class, name)| Some((class, *known.get(&key(name))?)));
        let pairs: Vec<(usize, usize)> = pairs.collect();
        let boxes =
            boxes_per_cell(model).filter(|&own| Some(own) == boxes_per_cell(&checkpoint.model));
        let Some(boxes) = boxes.filter(|_| names != checkpoint.names) else { return };
        let stored = checkpoint.tensors();
        let stored: HashMap<_, _> =
            stored.map(|(t, offset)| (&t.name, (t.shape, offset))).collect();
        let source = |tensor: &Tensor| {
            let &(shape, offset) = stored.get(&tensor.name)?;
            (shape[1..] == tensor.shape[1..] && !is_unloaded(model, tensor))
                .then_some((shape, offset))
        };
        for tensors in class_predictors(model) {
            // A bias is of no use without its filters, which may read a branch of another width.
            let [Some(filters), Some(biases)] = tensors.map(source) else { continue };
            for (tensor, ([rows, channels, taps], offset)) in
                tensors.into_iter().zip([filters, biases])
            {
                let floats = channels * taps;
                let row = |rows: usize, slot: usize, classes: usize, class: usize| {
                    Some((rows / boxes * (slot + 1)).checked_sub(classes)? + class)
                };
                let copies =
                    (0..boxes).flat_map(|slot| pairs.iter().map(move |&pair| (slot, pair)));
                self.mapping.class_rows.extend(copies.filter_map(|(slot, (class, known))| {
                    let to = row(tensor.shape[0], slot, names.len(), class)?;
                    let from = row(rows, slot, checkpoint.names.len(), known)?;
                    let (parameter, offset) =
                        (tensor.param.offset + to * floats, offset + from * floats);
                    Some(ClassRow { parameter, offset, floats })
                }));
            }
            self.mapping.known_classes = pairs.len();
        }
    }
}

/// `None` unless all heads agree.
fn boxes_per_cell(model: &Model) -> Option<usize> {
    let mut counts = model.heads().map(|(_, head)| head.boxes_per_cell());
    counts.next().filter(|&first| counts.all(|count| count == first))
}

fn map_backbone(model: &Model, backbone: &BackboneWeights, coverage: Coverage) -> Result<Mapping> {
    let tensors = backbone.tensors().iter();
    let tensors = tensors.map(|t| FileTensor { name: &t.name, shape: t.shape, offset: t.offset });
    let mapping = Mapping::by_name(model, tensors, coverage == Coverage::Transfer);
    if !mapping.is_complete() && matches!(coverage, Coverage::Whole | Coverage::Checkpoint) {
        let error = Error::new("these weights are only a backbone, which detects nothing");
        return Err(error.remedy("start `detector train` from them, and use what that writes"));
    }
    let last = mapping.sources.last().map(|source| &model.parameters.tensors[source.tensor]);
    Ok(Mapping { layers: last.map_or(0, |tensor| tensor.layer + 1), ..mapping })
}

fn map_checkpoint(model: &Model, checkpoint: &Checkpoint, coverage: Coverage) -> Result<Mapping> {
    let tensors = checkpoint.tensors();
    let tensors = tensors.map(|(t, offset)| FileTensor { name: &t.name, shape: t.shape, offset });
    let is_transfer = matches!(coverage, Coverage::Transfer | Coverage::Leading);
    let mapping = Mapping {
        differences: checkpoint.differences(model),
        ..Mapping::by_name(model, tensors, coverage == Coverage::Transfer)
    };
    // Shapes also match by chance, deep in a network of another width.
    let first = model.parameters.tensors.iter().find(|tensor| !is_unloaded(model, tensor));
    let has_first_layer = first.is_some_and(|first| !mapping.new_layers.contains(&first.layer));
    if mapping.is_complete() || is_transfer && has_first_layer {
        return Ok(mapping);
    }
    let origin = match &mapping.differences[..] {
        [] => "a network of other sections".to_owned(),
        differences => differences.join(" and "),
    };
    let cause = format!("the checkpoint does not fit {}: it is for {origin}", model.path.display());
    Err(Error::new(cause).remedy("use its own cfg, which `darknet import` writes"))
}
