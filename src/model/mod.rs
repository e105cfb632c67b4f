//! A network: its graph of nodes, its named parameters, and its lowering to a list of ops (a
//! [`Program`](crate::ops::Program)). The `cfg` module builds a model through [`Builder`].

mod augment;
mod builder;
mod freezing;
mod layer;
mod lower;
mod node;
mod options;
mod parameters;
mod start;
mod windows;

pub use augment::{Affine, Augment};
pub use builder::{Builder, ConvOptions};
pub use layer::*;
pub use lower::{InputFormat, Lowered, Output, Task, Variant};
pub use node::*;
pub use options::*;
pub use parameters::{ParameterLayout, Role, Tensor};
pub use start::{Initializer, Start};
pub use windows::{WindowAttentionNode, Windows};

use crate::error::{Error, Result, Warning};
use crate::format::training_keys::TrainingProblems;
use crate::geometry::Size;
use crate::objective::{LossScales, Objective};
use crate::ops::{Grids, Shape};
use crate::recipe::Recipe;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

#[derive(Clone, Debug)]
pub struct Model {
    pub path: PathBuf,
    pub net: Net,
    pub recipe: Recipe,
    /// In topological order. The first node is the image.
    pub nodes: Vec<Node>,
    /// One group of nodes for each cfg section after `[net]`. Never empty.
    pub layers: Vec<Layer>,
    pub parameters: ParameterLayout,
    pub warnings: Vec<Warning>,
    /// Errors and warnings about the cfg that matter only for training.
    pub training: TrainingProblems,
}

impl Model {
    /// Each head that detects, with its layer's index.
    pub fn heads(&self) -> impl Iterator<Item = (usize, &Arc<dyn Objective>)> {
        let layers = self.layers.iter().enumerate();
        layers.filter_map(|(index, layer)| Some((index, &layer.head()?.objective)))
    }

    /// Each head that has a loss, with its layer's index. One layer may have two.
    pub fn trained_heads(&self) -> impl Iterator<Item = (usize, &Arc<dyn Objective>)> + Clone {
        self.nodes.iter().filter_map(|node| match &node.kind {
            NodeKind::Head(objective) => Some((node.layer, objective)),
            _ => None,
        })
    }

    /// One scale serves all heads, so it is that of the head whose gradients overflow first.
    pub fn loss_scales(&self) -> LossScales {
        let scales = self.trained_heads().map(|(_, head)| head.loss_scales());
        scales.min_by(|a, b| a.start.total_cmp(&b.start)).unwrap_or(LossScales::FOR_SUMS)
    }

    /// The sizes of the feature maps that the head at `layer` reads, at the cfg's input size.
    pub fn grids(&self, layer: usize) -> Grids {
        let inputs = &self.nodes[self.layers[layer].node].inputs;
        let levels = inputs.iter().map(|&input| self.nodes[input].output.size()).collect();
        Grids { input: self.net.input.size(), levels }
    }

    /// The number of boxes that the heads predict for one image, at the cfg's input size.
    pub fn most_boxes(&self) -> usize {
        let boxes = |(layer, head): (usize, &Arc<dyn Objective>)| {
            let cells: usize = self.grids(layer).levels.iter().map(|level| level.area()).sum();
            cells * head.boxes_per_cell()
        };
        self.heads().map(boxes).sum()
    }

    /// The options of the whole detector, which Darknet takes from its last head.
    pub fn detector(&self) -> Result<&DetectorOptions> {
        let last = self.layers.iter().rev().find_map(Layer::head);
        last.map(|head| &head.options).ok_or_else(|| {
            Error::new("the network has no detection head, such as [yolo] or [detect]")
                .in_file(&self.path)
                .remedy("use the cfg of a detector")
        })
    }

    /// The output shape of every node, for an input of `size`.
    pub fn shapes(&self, size: Size) -> Result<Vec<Shape>> {
        let (shapes, error) = infer_shapes(&self.nodes, size, NodeKind::checked_shape);
        let line = || self.layers[self.nodes[shapes.len()].layer].line;
        error.map_or(Ok(()), |error| Err(error.at(&self.path, line())))?;
        Ok(shapes)
    }

    /// The number of floats that `layers` occupy in a `.weights` file.
    pub fn stored_floats(&self, layers: Range<usize>) -> usize {
        let stored = self.parameters.tensors.iter().filter(|tensor| tensor.role.is_stored());
        stored.filter(|tensor| layers.contains(&tensor.layer)).map(|tensor| tensor.param.len).sum()
    }
}
