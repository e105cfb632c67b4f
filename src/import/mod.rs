//! Turns a checkpoint of Ultralytics or YOLOv5 into a cfg and its weights. `backbone` does that
//! for a model of timm or transformers.
//!
//! The cfg is written from the checkpoint's modules, not from its yaml, whose meaning has changed
//! between versions. The cfg is then built, and that model is checked against the modules, so that
//! what the sections cannot express is refused.

mod backbone;
mod compare;
mod conv;
mod head;
mod load;
mod metadata;
mod modules;
mod network;
mod sections;
#[cfg(test)]
mod tests;
mod verify;

pub use backbone::{Backbone, BackboneWeights, CONFIG_FILE};
pub use compare::differences;
pub use load::{Overrides, read_training_cfg, weights_for};

use crate::error::{Error, Result, Warning};
use crate::format::cfg::Cfg;
use crate::format::pytorch::{PytorchFile, Storages};
use crate::format::weights::write_header;
use crate::geometry::Size;
use crate::model::{Model, Role, Tensor};
use network::Network;
use std::cell::RefCell;
use std::io::{self, Write};
use std::path::Path;
use verify::Origin;

/// A checkpoint, seen as a cfg and the `.weights` file of that cfg.
#[derive(Debug)]
pub struct Checkpoint {
    pub cfg: String,
    pub model: Model,
    /// One for each class, and each fit to be a line of a names file.
    pub names: Vec<String>,
    pub licence: Option<String>,
    storages: Storages,
    stored: Vec<Stored>,
    /// The index in `stored` and the values of the tensor that was read last.
    last_read: RefCell<Option<(usize, Vec<f32>)>>,
}

#[derive(Debug)]
struct Stored {
    /// The index in the model's `ParameterLayout::tensors`.
    tensor: usize,
    /// Where a `.weights` file has it, in floats after the header.
    offset: usize,
    origin: Origin,
}

impl Checkpoint {
    /// `size` replaces the size of input that the model was trained at.
    pub fn open(path: &Path, size: Option<Size>) -> Result<Self> {
        let opened = PytorchFile::open(path).and_then(|file| Self::translate(file, path, size));
        opened.map_err(|error| error.in_file(path))
    }

    fn translate(file: PytorchFile, path: &Path, size: Option<Size>) -> Result<Self> {
        let (root, licence) = (file.model()?, metadata::licence(file.root()));
        let network = Network::read(&root, &file.storages)?;
        let size = metadata::input_size(file.root(), size, network.stride())?;
        let cfg = network.cfg(size, licence.as_deref());
        let model = Cfg::parse(Path::new("its cfg"), cfg.as_bytes())
            .and_then(|cfg| Model::from_cfg(&cfg))
            .map_err(|error| Error::new(format!("the network cannot be built: {error}")))?;
        let origins = verify::origins(&model, &network, &root)?;
        let names = metadata::class_names(&root, model.detector()?.classes)?;
        let stored = origins.into_iter().scan(0, |end, (tensor, origin)| {
            let offset = *end;
            *end += model.parameters.tensors[tensor].param.len;
            Some(Stored { tensor, offset, origin })
        });
        let (stored, last_read) = (stored.collect(), RefCell::default());
        let model = Model { path: path.to_owned(), ..model };
        Ok(Self { cfg, model, names, licence, storages: file.storages, stored, last_read })
    }

    /// The stored tensors of `model`, each with its offset for [`Self::read`].
    pub fn tensors(&self) -> impl Iterator<Item = (&Tensor, usize)> {
        let tensors = &self.model.parameters.tensors;
        self.stored.iter().map(|stored| (&tensors[stored.tensor], stored.offset))
    }

    /// A warning for training, if the model was saved with batch norm folded into its convolutions.
    pub fn fusion_warning(&self) -> Option<Warning> {
        self.stored.iter().any(|stored| matches!(stored.origin, Origin::Constant(_))).then(|| {
            Warning::new("this model was saved fused, without the statistics of its batch norms")
                .in_file(&self.model.path)
                .remedy("it detects as before, but the checkpoint that training wrote fine-tunes better")
        })
    }

    /// Fills `into` from `offset` on, within one tensor. Only that tensor is held in memory.
    pub fn read(&self, offset: usize, into: &mut [f32]) -> Result<()> {
        let index = self.stored.partition_point(|stored| stored.offset <= offset) - 1;
        let (stored, mut last_read) = (&self.stored[index], self.last_read.borrow_mut());
        let values = match last_read.take().filter(|(last, _)| *last == index) {
            Some((_, values)) => values,
            None => self.values(stored)?,
        };
        into.copy_from_slice(&values[offset - stored.offset..][..into.len()]);
        *last_read = Some((index, values));
        Ok(())
    }

    /// Reads every tensor, to find any damage before something is written.
    pub fn check_values(&self) -> Result<()> {
        self.stored.iter().try_for_each(|stored| self.values(stored).map(drop))
    }

    pub fn write_weights(&self, to: &mut dyn Write) -> io::Result<()> {
        write_header(to, 0)?;
        self.stored.iter().try_for_each(|stored| {
            to.write_all(bytemuck::cast_slice(&self.values(stored).map_err(io::Error::other)?))
        })
    }

    fn values(&self, stored: &Stored) -> Result<Vec<f32>> {
        let (tensor, path) = (&self.model.parameters.tensors[stored.tensor], &self.model.path);
        let values = match &stored.origin {
            Origin::File(view) => self.storages.read(view).map_err(|error| error.in_file(path))?,
            &Origin::Constant(value) => vec![value; tensor.param.len],
        };
        if tensor.role == Role::RollingVariances && values.iter().any(|&variance| variance < 0.0) {
            let cause = format!("the checkpoint is damaged: {} is negative", tensor.name);
            return Err(Error::new(cause).in_file(path).remedy("use another checkpoint"));
        }
        Ok(values)
    }
}
