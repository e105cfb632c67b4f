//! A tensor of a checkpoint: a strided view of a storage.

use super::archive::{Span, damaged};
use crate::error::{Error, Result};
use crate::format::limits;
use crate::format::pickle::Value;
use crate::format::text::quote;
use half::{bf16, f16};

const MAX_DIMENSIONS: usize = 8;
const MAX_KEY_BYTES: usize = 64;

#[derive(Clone, Copy, Debug)]
enum Element {
    F16,
    Bf16,
    F32,
    F64,
    I64,
}

impl Element {
    fn of_storage(class: &str) -> Option<Self> {
        Some(match class {
            "HalfStorage" => Self::F16,
            "BFloat16Storage" => Self::Bf16,
            "FloatStorage" => Self::F32,
            "DoubleStorage" => Self::F64,
            "LongStorage" => Self::I64,
            _ => return None,
        })
    }

    const fn bytes(self) -> usize {
        match self {
            Self::F16 | Self::Bf16 => 2,
            Self::F32 => 4,
            Self::F64 | Self::I64 => 8,
        }
    }

    fn get(self, bytes: &[u8], index: usize) -> f32 {
        match self {
            Self::F16 => f16::from_le_bytes(bytes.as_chunks().0[index]).to_f32(),
            Self::Bf16 => bf16::from_le_bytes(bytes.as_chunks().0[index]).to_f32(),
            Self::F32 => f32::from_le_bytes(bytes.as_chunks().0[index]),
            Self::F64 => f64::from_le_bytes(bytes.as_chunks().0[index]) as f32,
            Self::I64 => i64::from_le_bytes(bytes.as_chunks().0[index]) as f32,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Tensor {
    pub shape: Vec<usize>,
    strides: Vec<usize>,
    element: Element,
    /// From the view's first element to its last.
    pub(super) span: Span,
}

impl Tensor {
    /// Reads the record of a tensor or a parameter, and checks the view against its storage.
    pub fn parse(value: Value<'_>) -> Result<Self> {
        let value = match value.class() {
            Some(("torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state")) => {
                value.arguments().and_then(|mut arguments| arguments.next()).unwrap_or(value)
            }
            _ => value,
        };
        let malformed = || damaged("a tensor is malformed, or reaches outside its storage");
        match value.class().ok_or_else(malformed)? {
            ("torch._utils", "_rebuild_tensor_v2") => {}
            (_, function) => return Err(unsupported(function)),
        }
        let [storage, offset, shape, strides] = first(value.arguments()).ok_or_else(malformed)?;
        let id = storage.persistent_id().and_then(Value::sequence);
        let [_, class, key, _device, elements] = first(id).ok_or_else(malformed)?;
        let (_, class) = class.global().ok_or_else(malformed)?;
        let element = Element::of_storage(class).ok_or_else(|| unsupported(class))?;
        let view = || {
            let (shape, strides) = (dimensions(shape)?, dimensions(strides)?);
            let (offset, extent) = (offset.count()?, extent(&shape, &strides)?);
            let bytes = |elements: usize| Some(elements.checked_mul(element.bytes())? as u64);
            let span = Span {
                key: key.text().filter(|key| key.len() <= MAX_KEY_BYTES)?.to_owned(),
                storage_bytes: bytes(elements.count()?)?,
                bytes: bytes(offset)?..bytes(offset.checked_add(extent)?)?,
            };
            (span.bytes.end <= span.storage_bytes).then_some(Self { shape, strides, element, span })
        };
        view().ok_or_else(malformed)
    }

    fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// What reading the tensor costs: the bytes of its span, or of its elements if those are more.
    pub(super) fn bytes(&self) -> u64 {
        let elements = (self.elements() * self.element.bytes()) as u64;
        elements.max(self.span.bytes.end - self.span.bytes.start)
    }

    /// Gathers the elements, in row-major order, from the bytes of the span.
    pub(super) fn values(&self, span: &[u8]) -> Vec<f32> {
        let (mut position, mut index) = ([0; MAX_DIMENSIONS], 0);
        let next = |_| {
            let value = self.element.get(span, index);
            for axis in (0..self.shape.len()).rev() {
                if position[axis] + 1 < self.shape[axis] {
                    (position[axis], index) = (position[axis] + 1, index + self.strides[axis]);
                    break;
                }
                (position[axis], index) = (0, index - position[axis] * self.strides[axis]);
            }
            value
        };
        (0..self.elements()).map(next).collect()
    }
}

fn unsupported(kind: &str) -> Error {
    Error::new(format!("tensors of the kind {} are not supported", quote(kind)))
        .remedy("use a checkpoint with dense floating-point weights, from before any quantisation")
}

fn first<'a, const N: usize>(
    values: Option<impl Iterator<Item = Value<'a>>>,
) -> Option<[Value<'a>; N]> {
    values?.take(N).collect::<Vec<_>>().try_into().ok()
}

fn dimensions(tuple: Value<'_>) -> Option<Vec<usize>> {
    tuple.sequence().filter(|values| values.len() <= MAX_DIMENSIONS)?.map(Value::count).collect()
}

/// The number of storage elements from a view's first to its last. `None` if it is too large.
fn extent(shape: &[usize], strides: &[usize]) -> Option<usize> {
    let elements = shape.iter().try_fold(1_usize, |all, &size| all.checked_mul(size.max(1)))?;
    if shape.len() != strides.len() || elements > limits::TENSOR_ELEMENTS {
        return None;
    } else if shape.contains(&0) {
        return Some(0);
    }
    let mut axes = shape.iter().zip(strides);
    axes.try_fold(1_usize, |end, (size, &stride)| end.checked_add((size - 1).checked_mul(stride)?))
}
