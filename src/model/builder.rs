//! Builds a model's graph of nodes and its named parameters. A block of layers is a function that
//! calls `Builder`'s methods, or other blocks, and returns its last node.

use super::{
    Convolution, Initializer, Node, NodeId, NodeKind, ParameterLayout, Role, Shift, Start,
};
use crate::error::Result;
use crate::ops::{Activation, BatchNorm, Filter, Param, Shape, Window};

pub struct Builder {
    pub nodes: Vec<Node>,
    pub parameters: ParameterLayout,
    /// The layer of new nodes and parameters. Its index is the prefix of each parameter's name.
    layer: usize,
    /// The `Start::stream` of the layer's next random tensor.
    pub next_stream: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct ConvOptions {
    pub filters: usize,
    pub window: Window,
    pub groups: usize,
    /// `Some(epsilon)` gives the convolution a batch norm instead of a bias.
    pub batch_norm: Option<f32>,
    pub activation: Activation,
    pub initializer: Initializer,
}

impl Builder {
    pub const IMAGE: NodeId = 0;

    pub fn new(image: Shape, parameters: ParameterLayout) -> Self {
        let image = Node {
            kind: NodeKind::Image,
            inputs: Vec::new(),
            output: image,
            layer: 0,
            is_training_only: false,
        };
        Self { nodes: vec![image], parameters, layer: 0, next_stream: 0 }
    }

    pub const fn enter_layer(&mut self, layer: usize) {
        (self.layer, self.next_stream) = (layer, 0);
    }

    pub fn shape(&self, node: NodeId) -> Shape {
        self.nodes[node].output
    }

    pub fn add(&mut self, kind: NodeKind, inputs: &[NodeId]) -> Result<NodeId> {
        let shapes: Vec<_> = inputs.iter().map(|&input| self.shape(input)).collect();
        let (output, inputs) = (kind.checked_shape(&shapes)?, inputs.to_vec());
        self.nodes.push(Node { kind, inputs, output, layer: self.layer, is_training_only: false });
        Ok(self.nodes.len() - 1)
    }

    /// Adds a parameter tensor. `shape` is `[filters, input channels, kernel area]`.
    pub fn parameter(&mut self, name: &str, role: Role, shape: [usize; 3]) -> Result<Param> {
        self.parameters.add(format!("{}.{name}", self.layer), self.layer, role, shape)
    }

    /// The starting values of `param`, to be changed.
    pub fn start(&mut self, param: Param) -> &mut Start {
        let tensor = self.parameters.tensors.iter_mut().rfind(|tensor| tensor.param == param);
        &mut tensor.expect("every parameter is a tensor of the layout").start
    }

    /// Makes `param` start uniform within `spread` of 0.
    pub fn randomize(&mut self, param: Param, spread: f32) {
        *self.start(param) = Start { means: vec![0.0], spread, stream: self.next_stream };
        self.next_stream += 1;
    }

    pub fn batch_norm(&mut self, name: &str, channels: usize, epsilon: f32) -> Result<BatchNorm> {
        let mut vector =
            |part, role| self.parameter(&format!("{name}.{part}"), role, [channels, 1, 1]);
        Ok(BatchNorm {
            biases: vector("bias", Role::Biases)?,
            scales: vector("weight", Role::Scales)?,
            rolling_means: vector("running_mean", Role::RollingMeans)?,
            rolling_variances: vector("running_var", Role::RollingVariances)?,
            epsilon,
        })
    }

    /// Adds a convolution with its batch norm or bias, and its activation. After `prefix`, the
    /// tensors are named `bn.*` and `conv.weight`, or else `bias` and `weight`.
    pub fn conv(&mut self, prefix: &str, input: NodeId, options: ConvOptions) -> Result<NodeId> {
        let ConvOptions { filters, window, groups, batch_norm, activation, initializer } = options;
        let [norm, bias] = ["bn", "bias"].map(|name| format!("{prefix}{name}"));
        let (shift, name) = match batch_norm {
            Some(epsilon) => {
                (Shift::Norm(self.batch_norm(&norm, filters, epsilon)?), "conv.weight")
            }
            None => (Shift::Bias(self.parameter(&bias, Role::Biases, [filters, 1, 1])?), "weight"),
        };
        let shape = [filters, self.shape(input).channels / groups, window.x.size * window.y.size];
        let weights = self.parameter(&format!("{prefix}{name}"), Role::Filters, shape)?;
        self.initialize(initializer, weights, shift, (weights.len / filters) as f32);
        let filter = Filter { weights, window, groups };
        let convolution = Convolution { filters, filter, shift, activation, binary: None };
        self.add(NodeKind::Convolution(convolution), &[input])
    }

    fn initialize(&mut self, initializer: Initializer, weights: Param, shift: Shift, fan_in: f32) {
        if initializer == Initializer::Darknet {
            return self.randomize(weights, (2.0 / fan_in).sqrt());
        }
        let spread = fan_in.sqrt().recip();
        self.randomize(weights, spread);
        match shift {
            Shift::Norm(norm) => *self.start(norm.rolling_variances) = Start::constant(1.0),
            Shift::Bias(biases) => self.randomize(biases, spread),
            Shift::None => {}
        }
    }

    /// Splits the channels into `parts` equal parts, and returns part number `part`.
    pub fn chunk(&mut self, input: NodeId, part: usize, parts: usize) -> Result<NodeId> {
        let channels = self.shape(input).channels / parts;
        match parts {
            1 => Ok(input),
            _ => self.add(NodeKind::Slice { first: part * channels, channels }, &[input]),
        }
    }
}
