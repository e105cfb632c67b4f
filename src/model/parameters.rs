//! All parameters are stored in one flat array. This is the offset and role of each tensor in it.

use super::Start;
use crate::error::{Error, Result};
use crate::format::limits;
use crate::ops::Param;
use crate::recipe::Group;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ParameterLayout {
    /// The length of the flat array.
    pub floats: usize,
    /// In the order of a `.weights` file.
    pub tensors: Vec<Tensor>,
    /// The number of floats in frozen layers, and in all others. Frozen layers come first in the
    /// network but last in the array, so that the gradient and optimiser arrays can omit them.
    split: Option<(usize, usize)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    /// A name that is unique within the model, such as `12.cv1.bn.bias`.
    pub name: String,
    /// `[filters, input channels per filter, kernel area]`. A vector is `[length, 1, 1]`.
    pub shape: [usize; 3],
    pub param: Param,
    pub role: Role,
    pub layer: usize,
    pub start: Start,
    /// Whether the tensor serves only the class scores of an anchor-free head.
    pub is_class_branch: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    Biases,
    Scales,
    RollingMeans,
    RollingVariances,
    /// A factor for each channel that is no batch norm's: a layer norm's, or a residual branch's.
    LayerScales,
    /// Attention's table of relative positions: `[offset][head]`.
    PositionBiases,
    /// `[filter][kernel y, x][channel]` in memory, `[filter][channel][kernel y, x]` in a file.
    Filters,
    /// The weights of a weighted `[shortcut]`.
    Blend,
    /// A binarised copy of the filters `of`. Its gradient goes to `of`.
    Binary {
        of: Param,
    },
    /// Values that are never trained: this pattern, repeated to fill the tensor.
    Constant(Vec<f32>),
}

impl Role {
    pub const fn is_rolling(&self) -> bool {
        matches!(self, Self::RollingMeans | Self::RollingVariances)
    }

    /// The optimiser's parameter group; `None` for a tensor that the optimiser never updates.
    pub const fn group(&self) -> Option<Group> {
        match self {
            Self::Filters => Some(Group::Filters),
            Self::Biases => Some(Group::Biases),
            Self::Scales | Self::LayerScales | Self::PositionBiases => Some(Group::Scales),
            Self::Blend => Some(Group::BlendWeights),
            Self::RollingMeans
            | Self::RollingVariances
            | Self::Binary { .. }
            | Self::Constant(_) => None,
        }
    }

    pub const fn is_trainable(&self) -> bool {
        self.group().is_some()
    }

    /// Whether a `.weights` file holds tensors of this role.
    pub const fn is_stored(&self) -> bool {
        self.is_trainable() || self.is_rolling()
    }
}

impl ParameterLayout {
    /// An empty layout for the same tensors, of which the first `floats` floats are frozen.
    pub fn with_frozen(&self, floats: usize) -> Self {
        Self { split: Some((floats, self.floats - floats)), ..Self::default() }
    }

    /// The length of the array's first part, which holds every tensor that training can change.
    pub fn trained_floats(&self) -> usize {
        self.split.map_or(self.floats, |(_, others)| others)
    }

    pub fn has_batch_norm(&self) -> bool {
        self.tensors.iter().any(|tensor| tensor.role.is_rolling())
    }

    /// Whether the optimiser updates `tensor`: its role is trainable and its layer is not frozen.
    pub fn is_optimized(&self, tensor: &Tensor) -> bool {
        tensor.role.is_trainable() && tensor.param.offset < self.trained_floats()
    }

    pub fn optimized(&self) -> impl Iterator<Item = &Tensor> {
        self.tensors.iter().filter(|tensor| self.is_optimized(tensor))
    }

    pub(super) fn add(
        &mut self,
        name: String,
        layer: usize,
        role: Role,
        shape: [usize; 3],
    ) -> Result<Param> {
        let len = shape.iter().product();
        if self.floats + len > limits::TENSOR_ELEMENTS {
            let cause = format!("the network has more than {} parameters", limits::TENSOR_ELEMENTS);
            return Err(Error::new(cause).remedy("lower filters or size"));
        }
        let offset = match self.split {
            Some((frozen, others)) => {
                self.floats.checked_sub(frozen).unwrap_or(others + self.floats)
            }
            None => self.floats,
        };
        let param = Param { offset, len };
        self.floats += len.next_multiple_of(Param::ALIGNMENT);
        let start = Start::constant(f32::from(matches!(
            role,
            Role::Scales | Role::LayerScales | Role::Blend
        )));
        self.tensors.push(Tensor {
            name,
            shape,
            param,
            role,
            layer,
            start,
            is_class_branch: false,
        });
        Ok(param)
    }

    /// The tensor that receives the gradient of `param`; `None` if `param` is a constant.
    pub(super) fn gradient_target(&self, param: Param) -> Option<Param> {
        match self.tensors.iter().find(|tensor| tensor.param == param)?.role {
            Role::Binary { of } => Some(of),
            Role::Constant(_) => None,
            _ => Some(param),
        }
    }
}
