//! Assigns each node's output to a buffer. A slice is a view of its input, a concatenation's inputs
//! write straight into it, and a residual sum is fused into the node before it.

use super::{Emitter, Task};
use crate::model::{Model, Node, NodeId, NodeKind};
use crate::ops::{Activation, Shape, View};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Storage {
    /// The node has a separate buffer.
    Own,
    /// The output is a view of the node's first input, from channel `first` on.
    Alias { first: usize },
    /// The output is written into the output of a later `node`, from channel `first` on.
    Inside { node: NodeId, first: usize },
}

pub struct Placement<'a> {
    model: &'a Model,
    shapes: &'a [Shape],
    storage: Vec<Storage>,
    /// The node that each one adds to its result, if any.
    residuals: Vec<Option<NodeId>>,
    /// Whether a ReLU follows that addition.
    rectifies: Vec<bool>,
    fused: Vec<bool>,
    /// How often each node is another's input.
    readers: Vec<usize>,
    views: Vec<Option<View>>,
}

impl<'a> Placement<'a> {
    pub fn new(model: &'a Model, shapes: &'a [Shape], task: Task, image: View) -> Self {
        let count = model.nodes.len();
        let mut placement = Self {
            model,
            shapes,
            storage: model.nodes.iter().map(|node| initial_storage(model, node, task)).collect(),
            residuals: vec![None; count],
            rectifies: vec![false; count],
            fused: vec![false; count],
            readers: vec![0; count],
            views: vec![None; count],
        };
        placement.views[0] = Some(image);
        model.nodes.iter().flat_map(|node| &node.inputs).for_each(|&id| placement.readers[id] += 1);
        for (id, node) in model.nodes.iter().enumerate() {
            // A node that stops gradients must not share their memory with its inputs.
            if stops_gradients(model, node) || placement.storage[id] != Storage::Own {
                continue;
            }
            match node.kind {
                NodeKind::Concat => placement.place_concat_inputs(id),
                NodeKind::Sum { blend: None, activation }
                    if task != (Task::Infer { keep_outputs: true }) =>
                {
                    placement.fuse(id, activation);
                }
                _ => {}
            }
        }
        placement
    }

    /// Whether node `id` is a sum that the preceding node computes.
    pub fn is_fused(&self, id: NodeId) -> bool {
        self.fused[id]
    }

    pub fn inputs(&mut self, id: NodeId, emitter: &mut Emitter) -> Vec<View> {
        self.model.nodes[id].inputs.iter().map(|&input| self.output(input, emitter)).collect()
    }

    pub fn residual(&mut self, id: NodeId, emitter: &mut Emitter) -> Option<View> {
        self.residuals[id].map(|other| self.output(other, emitter))
    }

    pub fn rectifies_sum(&self, id: NodeId) -> bool {
        self.rectifies[id]
    }

    /// The inputs and the residual of node `id` to which it sends no gradient.
    pub fn constant_inputs(&mut self, id: NodeId, emitter: &mut Emitter) -> Vec<View> {
        let mut inputs = self.model.nodes[id].inputs.clone();
        inputs.extend(self.residuals[id]);
        inputs.retain(|&input| self.is_constant(input));
        inputs.into_iter().map(|input| self.output(input, emitter)).collect()
    }

    /// Whether node `id` is a `StopGradient`, or a view of one.
    fn is_constant(&self, mut id: NodeId) -> bool {
        while let Storage::Alias { .. } = self.storage[id] {
            match &self.model.nodes[id] {
                Node { kind: NodeKind::StopGradient, .. } => return true,
                node => id = node.inputs[0],
            }
        }
        false
    }

    pub fn output(&mut self, id: NodeId, emitter: &mut Emitter) -> View {
        if let Some(view) = self.views[id] {
            return view;
        }
        let (whole, first) = if let Storage::Alias { first } = self.storage[id] {
            (self.output(self.model.nodes[id].inputs[0], emitter), first)
        } else {
            let (owner, first) = self.buffer_owner(id);
            (*self.views[owner].get_or_insert_with(|| emitter.tensor(self.shapes[owner])), first)
        };
        *self.views[id].insert(whole.slice(first, self.shapes[id].channels))
    }

    /// The node that owns the buffer with the output of `id`, and that output's first channel.
    fn buffer_owner(&self, mut id: NodeId) -> (NodeId, usize) {
        let mut channel = 0;
        while let Storage::Inside { node, first } = self.storage[id] {
            (id, channel) = (node, channel + first);
        }
        (id, channel)
    }

    /// Follows aliases of a whole tensor back to the node that computes it, or makes it constant.
    fn unaliased(&self, mut id: NodeId) -> NodeId {
        while let (Storage::Alias { .. }, &[input]) =
            (self.storage[id], &self.model.nodes[id].inputs[..])
            && self.shapes[input] == self.shapes[id]
            && !matches!(self.model.nodes[id].kind, NodeKind::StopGradient)
        {
            id = input;
        }
        id
    }

    /// Places the inputs of a concatenation inside its buffer, unless they are placed already.
    fn place_concat_inputs(&mut self, concat: NodeId) {
        let mut first = 0;
        for &input in &self.model.nodes[concat].inputs {
            let unaliased = self.unaliased(input);
            if self.storage[unaliased] == Storage::Own && self.views[unaliased].is_none() {
                self.storage[unaliased] = Storage::Inside { node: concat, first };
            }
            first += self.shapes[input].channels;
        }
    }

    /// Fuses `sum` and its activation into the preceding node, if nothing else reads that node.
    fn fuse(&mut self, sum: NodeId, activation: Activation) {
        let &[previous, other] = &self.model.nodes[sum].inputs[..] else { return };
        let producer = self.unaliased(previous);
        let node = &self.model.nodes[producer];
        let can_add_residual =
            can_add(&node.kind, activation) && !stops_gradients(self.model, node);
        let fits = other < producer && self.shapes[other] == self.shapes[sum];
        if can_add_residual && fits && self.is_chain(producer, sum) {
            self.storage[producer] = Storage::Inside { node: sum, first: 0 };
            self.residuals[producer] = Some(other);
            self.rectifies[producer] = activation == Activation::Relu;
            self.fused[sum] = true;
        }
    }

    /// Whether each node from `first` up to `last` is read by the next one, and by no other.
    fn is_chain(&self, first: NodeId, last: NodeId) -> bool {
        (first..last)
            .all(|id| self.readers[id] == 1 && self.model.nodes[id + 1].inputs.contains(&id))
    }
}

/// Whether a node can add a residual to its result, and then apply `activation`.
fn can_add(kind: &NodeKind, activation: Activation) -> bool {
    match (kind, activation) {
        (NodeKind::Convolution(conv), Activation::Relu) => conv.activation == Activation::Linear,
        (
            NodeKind::Convolution(_) | NodeKind::Scale(_) | NodeKind::DropPath(_),
            Activation::Linear,
        ) => true,
        _ => false,
    }
}

fn stops_gradients(model: &Model, node: &Node) -> bool {
    model.layers[node.layer].control.only_forward
}

fn initial_storage(model: &Model, node: &Node, task: Task) -> Storage {
    let infers = matches!(task, Task::Infer { .. });
    let may_alias = infers || !stops_gradients(model, node);
    let whole = Storage::Alias { first: 0 };
    match node.kind {
        NodeKind::Slice { first, .. } => Storage::Alias { first },
        NodeKind::Concat if node.inputs.len() == 1 && may_alias => whole,
        NodeKind::Dropout(dropout) if infers || (dropout.probability == 0.0 && may_alias) => whole,
        NodeKind::DropPath(_) if infers => whole,
        NodeKind::Head(_) | NodeKind::StopGradient => whole,
        _ => Storage::Own,
    }
}
