//! Which parameters of a model depend on the classes.

use crate::cfg::default_class_filters;
use crate::model::{Convolution, Model, NodeId, NodeKind, Shift, Tensor};
use crate::ops::Param;
use std::collections::HashMap;

/// The shapes of some tensors, by their offset among the model's parameters.
pub type Shapes = HashMap<usize, [usize; 3]>;

fn tensor(model: &Model, param: Param) -> &Tensor {
    let found = model.parameters.tensors.iter().rfind(|tensor| tensor.param == param);
    found.expect("every parameter is a tensor of the layout")
}

/// The convolutions inside the last head's layer. Darknet's heads have none.
fn head_convolutions(model: &Model) -> impl Iterator<Item = (NodeId, &Convolution)> {
    let head = model.heads().last().map(|(layer, _)| layer);
    model.nodes.iter().enumerate().filter_map(move |(id, node)| match &node.kind {
        NodeKind::Convolution(convolution) if Some(node.layer) == head => Some((id, convolution)),
        _ => None,
    })
}

/// The class branches of `[detect]`.
pub struct ClassBranches<'a> {
    model: &'a Model,
    convolutions: Vec<(NodeId, &'a Convolution)>,
}

impl<'a> ClassBranches<'a> {
    pub fn of(model: &'a Model) -> Option<Self> {
        let convolutions: Vec<_> = head_convolutions(model)
            .filter(|(_, conv)| tensor(model, conv.filter.weights).is_class_branch)
            .collect();
        (!convolutions.is_empty()).then_some(Self { model, convolutions })
    }

    fn input(&self, node: NodeId) -> (NodeId, usize) {
        let input = self.model.nodes[node].inputs[0];
        (input, self.model.nodes[input].output.channels)
    }

    /// The width that the branches have in the model.
    pub fn width(&self) -> usize {
        self.input(self.convolutions[self.convolutions.len() - 1].0).1
    }

    /// The width that they would have for `classes`, if the cfg does not set it.
    pub fn default_width(&self, classes: usize) -> usize {
        default_class_filters(self.input(self.convolutions[0].0).1, classes)
    }

    /// The shapes that their tensors would have for `classes` and `width`.
    pub fn shapes(&self, classes: usize, width: usize) -> Shapes {
        let (mut shapes, mut outputs) = (Shapes::new(), HashMap::new());
        for &(id, conv) in &self.convolutions {
            let (input, channels) = self.input(id);
            let channels = outputs.get(&input).copied().unwrap_or(channels);
            let (filters, per_filter) = match conv.shift {
                Shift::Bias(_) => (classes, channels),
                _ if conv.filter.groups > 1 => (channels, 1),
                _ => (width, channels),
            };
            outputs.insert(id, filters);
            let taps = conv.filter.window.x.size * conv.filter.window.y.size;
            shapes.insert(conv.filter.weights.offset, [filters, per_filter, taps]);
            let vectors = match conv.shift {
                Shift::Norm(n) => vec![n.biases, n.scales, n.rolling_means, n.rolling_variances],
                Shift::Bias(biases) => vec![biases],
                Shift::None => Vec::new(),
            };
            shapes.extend(vectors.into_iter().map(|vector| (vector.offset, [filters, 1, 1])));
        }
        shapes
    }
}

/// The filters and biases of each convolution that has a row for every class: for each box of a
/// cell, the last rows of an equal share.
pub fn class_predictors(model: &Model) -> Vec<[&Tensor; 2]> {
    let has_class_branches = ClassBranches::of(model).is_some();
    let mut convolutions: Vec<_> = head_convolutions(model).map(|(_, conv)| conv).collect();
    if convolutions.is_empty() {
        let heads = model.nodes.iter().filter(|node| matches!(node.kind, NodeKind::Head(_)));
        convolutions.extend(heads.filter_map(|head| match &model.nodes[head.inputs[0]].kind {
            NodeKind::Convolution(before) => Some(before),
            _ => None,
        }));
    }
    let predictors = convolutions.into_iter().filter_map(|conv| {
        let Shift::Bias(biases) = conv.shift else { return None };
        Some([conv.filter.weights, biases].map(|param| tensor(model, param)))
    });
    predictors.filter(|[filters, _]| filters.is_class_branch || !has_class_branches).collect()
}
