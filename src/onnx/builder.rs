//! Builds an ONNX graph, and names its nodes and constants after the cfg layer that they belong to.
//!
//! Models must run in OpenCV 4.6 at any batch size. That rules out `Clip`, `Gather`, `Where`,
//! `Reduce*` and `SpaceToDepth`, and all broadcasting except of a constant that is one number or
//! whose axes start right after the batch. Only the optional NMS is free of that.

use super::proto::{self, Attribute};
use std::ops::Range;

/// A tensor of the graph, identified by its name.
#[derive(Clone, Debug)]
pub struct Value(String);

impl Value {
    pub fn named(name: &str) -> Self {
        Self(name.to_owned())
    }
}

fn attribute(name: &str, kind: i32) -> Attribute {
    Attribute { name: name.to_owned(), kind, ..Attribute::default() }
}

pub fn int(name: &str, value: usize) -> Attribute {
    Attribute { i: Some(value as i64), ..attribute(name, Attribute::INT) }
}

pub fn ints(name: &str, values: &[usize]) -> Attribute {
    Attribute { ints: to_i64(values), ..attribute(name, Attribute::INTS) }
}

pub fn float(name: &str, value: f32) -> Attribute {
    Attribute { f: Some(value), ..attribute(name, Attribute::FLOAT) }
}

pub fn text(name: &str, value: &str) -> Attribute {
    Attribute { s: Some(value.to_owned()), ..attribute(name, Attribute::STRING) }
}

fn to_i64(values: &[usize]) -> Vec<i64> {
    values.iter().map(|&value| value as i64).collect()
}

#[derive(Default)]
pub struct Builder {
    graph: proto::Graph,
    layer: usize,
    names_in_layer: usize,
}

impl Builder {
    pub fn enter_layer(&mut self, layer: usize) {
        if layer != self.layer {
            (self.layer, self.names_in_layer) = (layer, 0);
        }
    }

    pub fn finish(self) -> proto::Graph {
        self.graph
    }

    fn unique_name(&mut self, kind: &str) -> String {
        self.names_in_layer += 1;
        format!("layer{}/{kind}_{}", self.layer, self.names_in_layer)
    }

    pub fn named_node(
        &mut self,
        output: &str,
        op: &str,
        inputs: &[&Value],
        attributes: impl Into<Vec<Attribute>>,
    ) -> Value {
        self.graph.node.push(proto::Node {
            input: inputs.iter().map(|input| input.0.clone()).collect(),
            output: vec![output.to_owned()],
            name: output.to_owned(),
            op_type: op.to_owned(),
            attribute: attributes.into(),
        });
        Value::named(output)
    }

    pub fn node(
        &mut self,
        op: &str,
        inputs: &[&Value],
        attributes: impl Into<Vec<Attribute>>,
    ) -> Value {
        let name = self.unique_name(op);
        self.named_node(&name, op, inputs, attributes)
    }

    pub fn apply(&mut self, op: &str, inputs: &[&Value]) -> Value {
        self.node(op, inputs, [])
    }

    /// The `count` largest values along the last axis, largest first, and their indices.
    pub fn top(&mut self, x: &Value, count: &Value) -> [Value; 2] {
        [self.apply("TopK", &[x, count]), self.another_output()]
    }

    /// Adds an output to the last node.
    fn another_output(&mut self) -> Value {
        let name = self.unique_name("output");
        self.graph.node.last_mut().expect("a node was just added").output.push(name.clone());
        Value(name)
    }

    /// Replaces two float tensors by what `step` makes of them, while `goes_on` and at most `most`
    /// times. `step` may use any earlier value.
    pub fn repeat(
        &mut self,
        most: usize,
        start: [&Value; 2],
        goes_on: impl Fn(&mut Self, [&Value; 2]) -> Value,
        step: impl FnOnce(&mut Self, [&Value; 2]) -> [Value; 2],
    ) -> [Value; 2] {
        let most = self.constant(&[], proto::INT64, &(most as i64).to_le_bytes());
        let starts = goes_on(self, start);
        let outer = std::mem::take(&mut self.graph);
        let [turn, condition, first, second] = [(); 4].map(|()| Value(self.unique_name("input")));
        let next = step(self, [&first, &second]);
        let next_condition = goes_on(self, next.each_ref());
        let scalar = |value: &Value, kind| proto::ValueInfo::scalar(&value.0, kind);
        let tensor = |value: &Value| proto::ValueInfo::floats(&value.0);
        let body = proto::Graph {
            name: self.unique_name("body"),
            input: vec![
                scalar(&turn, proto::INT64),
                scalar(&condition, proto::BOOL),
                tensor(&first),
                tensor(&second),
            ],
            output: vec![scalar(&next_condition, proto::BOOL), tensor(&next[0]), tensor(&next[1])],
            ..std::mem::replace(&mut self.graph, outer)
        };
        let body = Attribute { g: Some(body), ..attribute("body", Attribute::GRAPH) };
        [self.node("Loop", &[&most, &starts, start[0], start[1]], [body]), self.another_output()]
    }

    pub fn cast_to_float(&mut self, x: &Value) -> Value {
        self.node("Cast", &[x], [int("to", proto::FLOAT as usize)])
    }

    pub fn zero_unless(&mut self, condition: &Value, x: &Value) -> Value {
        let zero = self.floats(&[], &[0.0]);
        self.apply("Where", &[condition, x, &zero])
    }

    fn constant(&mut self, dims: &[usize], data_type: i32, bytes: &[u8]) -> Value {
        let (name, raw_data) = (self.unique_name("constant"), bytes.to_vec());
        let tensor = proto::Tensor { dims: to_i64(dims), data_type, name: name.clone(), raw_data };
        self.graph.initializer.push(tensor);
        Value(name)
    }

    /// Adds a constant tensor of floats.
    pub fn floats(&mut self, dims: &[usize], values: &[f32]) -> Value {
        self.constant(dims, proto::FLOAT, bytemuck::cast_slice(values))
    }

    /// Adds a constant list of integers.
    pub fn list(&mut self, values: &[usize]) -> Value {
        self.constant(&[values.len()], proto::INT64, bytemuck::cast_slice(&to_i64(values)))
    }

    /// Applies a binary operator, such as `Mul`, to `x` and one number.
    pub fn apply_scalar(&mut self, op: &str, x: &Value, operand: f32) -> Value {
        self.apply_const(op, x, &[], &[operand])
    }

    /// Applies a binary operator to `x` and a constant tensor of shape `dims`.
    pub fn apply_const(&mut self, op: &str, x: &Value, dims: &[usize], operand: &[f32]) -> Value {
        let operand = self.floats(dims, operand);
        self.apply(op, &[x, &operand])
    }

    pub fn slice(&mut self, x: &Value, axis: usize, range: Range<usize>) -> Value {
        let [start, end, axis] = [range.start, range.end, axis].map(|value| self.list(&[value]));
        self.apply("Slice", &[x, &start, &end, &axis])
    }

    /// Repeats each row and each column of an NCHW tensor.
    pub fn upsample_nearest(&mut self, x: &Value, [down, across]: [usize; 2]) -> Value {
        let scales = self.floats(&[4], &[1.0, 1.0, down as f32, across as f32]);
        let nearest = [
            text("mode", "nearest"),
            text("coordinate_transformation_mode", "asymmetric"),
            text("nearest_mode", "floor"),
        ];
        self.node("Resize", &[x, &Value::named(""), &scales], nearest)
    }

    /// Broadcasts by repeating values. The shapes `from` and `to` omit the batch, and differ either
    /// in their first axis or in their last ones.
    pub fn broadcast(&mut self, x: &Value, from: &[usize], to: &[usize]) -> Value {
        if from == to {
            return x.clone();
        }
        let length: usize = from.iter().product();
        let copies = to.iter().product::<usize>() / length;
        let (plane, factors) = match from[0] == to[0] {
            true => ([1, length, 1], [1, copies]),
            false => ([1, 1, length], [copies, 1]),
        };
        let plane = self.reshape(x, &plane);
        let repeated = self.upsample_nearest(&plane, factors);
        self.reshape(&repeated, to)
    }

    /// Permutes the axes from 1 on into the order `axes`. The batch stays axis 0.
    pub fn transpose(&mut self, x: &Value, axes: &[usize]) -> Value {
        self.node("Transpose", &[x], [ints("perm", &[&[0], axes].concat())])
    }

    pub fn concat(&mut self, parts: &[Value], axis: usize) -> Value {
        match parts {
            [only] => only.clone(),
            _ => self.node("Concat", &Vec::from_iter(parts), [int("axis", axis)]),
        }
    }

    /// Reshapes `x` to `[batch, dims...]`.
    pub fn reshape(&mut self, x: &Value, dims: &[usize]) -> Value {
        let shape = self.list(&[&[0], dims].concat());
        self.apply("Reshape", &[x, &shape])
    }
}
