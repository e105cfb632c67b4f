//! Matches the tensors of a weights file to those of a model, by name and shape. Loading, transfer
//! learning, and the `partial` and `average` commands all use this mapping.

use crate::model::{Model, Role, Tensor};
use std::collections::HashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileTensor<'a> {
    pub name: &'a str,
    pub shape: [usize; 3],
    /// The tensor's start, in floats after the file's header.
    pub offset: usize,
}

/// Where a file holds a tensor of the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source {
    /// The tensor's index in `ParameterLayout::tensors`.
    pub tensor: usize,
    pub offset: usize,
    /// The input channels per filter in the file. Only the first layer's may differ from the model.
    pub channels: usize,
}

/// A class's filter or bias in a head, and where the file has that of a class of the same name.
#[derive(Clone, Copy, Debug)]
pub struct ClassRow {
    /// The row's start among the model's parameters.
    pub parameter: usize,
    pub offset: usize,
    pub floats: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Mapping {
    pub sources: Vec<Source>,
    /// The layers with parameters that the file does not give.
    pub new_layers: Vec<usize>,
    /// Those of `new_layers` of which the file does give some parameters.
    pub mixed_layers: Vec<usize>,
    /// These are loaded after `sources`.
    pub class_rows: Vec<ClassRow>,
    /// The number of classes that `class_rows` are for.
    pub known_classes: usize,
    /// The number of the model's leading layers that the file covers.
    pub layers: usize,
    /// How the file's network differs from this one, as in "80 classes".
    pub differences: Vec<String>,
}

impl Mapping {
    pub fn by_name<'a>(
        model: &Model,
        file: impl Iterator<Item = FileTensor<'a>>,
        obeys_dont_load: bool,
    ) -> Self {
        let file: HashMap<_, _> = file.map(|stored| (stored.name, stored)).collect();
        let (mut sources, mut new_layers) = (Vec::new(), Vec::new());
        let tensors = model.parameters.tensors.iter().enumerate();
        for (index, tensor) in tensors.filter(|(_, tensor)| tensor.role.is_stored()) {
            let fits = |&&FileTensor { shape: [filters, channels, taps], .. }: &&FileTensor| {
                let channels = if reads_image(model, tensor) { tensor.shape[1] } else { channels };
                [filters, channels, taps] == tensor.shape
            };
            let is_wanted = !(obeys_dont_load && is_unloaded(model, tensor));
            match file.get(&*tensor.name).filter(fits).filter(|_| is_wanted) {
                Some(&FileTensor { offset, shape: [_, channels, _], .. }) => {
                    sources.push(Source { tensor: index, offset, channels });
                }
                None => new_layers.push(tensor.layer),
            }
        }
        new_layers.dedup();
        let layers = sources.iter().map(|source| model.parameters.tensors[source.tensor].layer);
        let mut mixed_layers: Vec<_> =
            layers.filter(|layer| new_layers.binary_search(layer).is_ok()).collect();
        mixed_layers.dedup();
        Self { sources, new_layers, mixed_layers, layers: model.layers.len(), ..Self::default() }
    }

    /// Whether the file holds every layer of exactly this network, so that training can resume.
    pub fn is_complete(&self) -> bool {
        self.new_layers.is_empty() && self.differences.is_empty()
    }
}

/// Whether the cfg's `dontload` or `dontloadscales` applies to `tensor`.
pub fn is_unloaded(model: &Model, tensor: &Tensor) -> bool {
    let control = &model.layers[tensor.layer].control;
    let normalizes = tensor.role == Role::Scales || tensor.role.is_rolling();
    control.dont_load || (control.dont_load_scales && normalizes)
}

/// Whether `tensor` is the network's first filters, and each filter reads all image channels.
pub fn reads_image(model: &Model, tensor: &Tensor) -> bool {
    let first = model.parameters.tensors.iter().find(|first| first.role == Role::Filters);
    tensor.layer == 0
        && first.is_some_and(|first| first.param == tensor.param)
        && tensor.shape[1] == model.net.input.channels
        && !model.layers[0].control.flipped
}
