//! A file that stands for a cfg, its weights and its names.

use super::network::Network;
use super::verify::{self, Origin};
use super::{compare, metadata, model_file};
use crate::error::{Error, Result, Warning};
use crate::format::cfg::Cfg;
use crate::format::model_file::{Description, is_model_file};
use crate::format::pytorch::{PytorchFile, Storages, is_pytorch};
use crate::format::safetensors::SafetensorsFile;
use crate::format::weights::write_header;
use crate::geometry::Size;
use crate::model::{Model, Role, Tensor};
use std::cell::RefCell;
use std::io::{self, Write};
use std::path::Path;

/// Whether `path` is to be read as a [`Checkpoint`].
pub fn is_checkpoint(path: &Path) -> bool {
    is_model_file(path) || is_pytorch(path)
}

/// A `.pt`, or our own `.safetensors`, seen as a cfg and the `.weights` file of that cfg.
#[derive(Debug)]
pub struct Checkpoint {
    pub cfg: String,
    pub model: Model,
    /// One for each class, and each fit to be a line of a names file.
    pub names: Vec<String>,
    pub licence: Option<String>,
    /// The number of images that were trained on, or 0 if the file does not say.
    pub seen: u64,
    values: Values,
    stored: Vec<Stored>,
    /// The index in `stored` and the values of the tensor that was read last.
    last_read: RefCell<Option<(usize, Vec<f32>)>>,
}

#[derive(Debug)]
enum Values {
    /// With an origin for each of `stored`.
    Pytorch(Storages, Vec<Origin>),
    Safetensors(SafetensorsFile),
}

#[derive(Debug)]
struct Stored {
    /// The index in the model's `ParameterLayout::tensors`.
    tensor: usize,
    /// Where a `.weights` file has it, in floats after the header.
    offset: usize,
}

impl Checkpoint {
    /// `size` replaces the size of input that the model was trained at.
    pub fn open(path: &Path, size: Option<Size>) -> Result<Self> {
        let opened = match is_model_file(path) {
            true => SafetensorsFile::open(path).and_then(|file| {
                let (description, model) = model_file::read(&file, size)?;
                Ok(Self::new(description, model, Values::Safetensors(file)))
            }),
            false => PytorchFile::open(path).and_then(|file| Self::translate(file, path, size)),
        };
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
        Ok(Self::new(
            Description { cfg, names, seen: 0, licence },
            Model { path: path.to_owned(), ..model },
            Values::Pytorch(file.storages, origins),
        ))
    }

    fn new(description: Description, model: Model, values: Values) -> Self {
        let Description { cfg, names, seen, licence } = description;
        let tensors = model.parameters.tensors.iter().enumerate();
        let stored = tensors.filter(|(_, t)| t.role.is_stored()).scan(0, |end, (tensor, t)| {
            let offset = *end;
            *end += t.param.len;
            Some(Stored { tensor, offset })
        });
        let (stored, last_read) = (stored.collect(), RefCell::default());
        Self { cfg, model, names, licence, seen, values, stored, last_read }
    }

    /// The stored tensors of `model`, each with its offset for [`Self::read`].
    pub fn tensors(&self) -> impl Iterator<Item = (&Tensor, usize)> {
        let tensors = &self.model.parameters.tensors;
        self.stored.iter().map(|stored| (&tensors[stored.tensor], stored.offset))
    }

    /// How this network differs from `other`. Each phrase goes on from "these weights are for".
    pub fn differences(&self, other: &Model) -> Vec<String> {
        match self.values {
            Values::Pytorch(..) => compare::differences(&self.model, other),
            // As with `.weights`, whoever names a cfg may have edited what needs no other tensors.
            Values::Safetensors(_) => compare::of_classes_and_channels(&self.model, other),
        }
    }

    /// A warning for training, if the model was saved with batch norm folded into its convolutions.
    pub fn fusion_warning(&self) -> Option<Warning> {
        let Values::Pytorch(_, origins) = &self.values else { return None };
        origins.iter().any(|origin| matches!(origin, Origin::Constant(_))).then(|| {
            Warning::new("this model was saved fused, without the statistics of its batch norms")
                .in_file(&self.model.path)
                .remedy("it detects as before, but the checkpoint that training wrote fine-tunes better")
        })
    }

    /// Fills `into` from `offset` on, within one tensor. Only that tensor is held in memory.
    pub fn read(&self, offset: usize, into: &mut [f32]) -> Result<()> {
        let index = self.stored.partition_point(|stored| stored.offset <= offset) - 1;
        let mut last_read = self.last_read.borrow_mut();
        let values = match last_read.take().filter(|(last, _)| *last == index) {
            Some((_, values)) => values,
            None => self.values(index)?,
        };
        into.copy_from_slice(&values[offset - self.stored[index].offset..][..into.len()]);
        *last_read = Some((index, values));
        Ok(())
    }

    /// Reads every tensor, to find any damage before something is written.
    pub fn check_values(&self) -> Result<()> {
        (0..self.stored.len()).try_for_each(|index| self.values(index).map(drop))
    }

    pub fn write_weights(&self, to: &mut dyn Write) -> io::Result<()> {
        write_header(to, self.seen)?;
        (0..self.stored.len()).try_for_each(|index| {
            to.write_all(bytemuck::cast_slice(&self.values(index).map_err(io::Error::other)?))
        })
    }

    fn values(&self, index: usize) -> Result<Vec<f32>> {
        let tensor = &self.model.parameters.tensors[self.stored[index].tensor];
        let path = &self.model.path;
        let values = match &self.values {
            Values::Pytorch(storages, origins) => match &origins[index] {
                Origin::File(view) => storages.read(view).map_err(|error| error.in_file(path))?,
                &Origin::Constant(value) => vec![value; tensor.param.len],
            },
            Values::Safetensors(file) => {
                let mut values = vec![0.0; tensor.param.len];
                file.read(&tensor.name, 0, &mut values).map(|()| values)?
            }
        };
        if tensor.role == Role::RollingVariances && values.iter().any(|&variance| variance < 0.0) {
            let cause = format!("the checkpoint is damaged: {} is negative", tensor.name);
            return Err(Error::new(cause).in_file(path).remedy("use another checkpoint"));
        }
        Ok(values)
    }
}
