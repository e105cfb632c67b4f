//! Advice on input sizes that a network's stride does not divide.

use crate::error::{Error, Result};
use crate::format::limits;
use crate::geometry::Size;
use crate::model::{Model, Node, NodeKind, infer_shapes};

/// Refuses a size that `random=` can draw and the network cannot take.
pub fn check_random_size(model: &Model, size: Size) -> Result<()> {
    let Err(error) = model.shapes(size) else { return Ok(()) };
    let (Size { width, height }, stride) = (size, total_stride(&model.nodes));
    let cause = if model.net.augment.rect { "rect=1 can need" } else { "random= can draw" };
    let advice = format!("{cause} {width} x {height}: set resize_step={stride} in [net]");
    Err(with_default_remedy(error, Some(advice)))
}

pub fn with_default_remedy(error: Error, advice: Option<String>) -> Error {
    match advice {
        Some(advice) if !error.has_remedy() => error.remedy(advice),
        _ => error,
    }
}

/// If the total stride does not divide the input size, returns advice with the nearest valid sizes.
pub fn nearest_sizes(nodes: &[Node]) -> Option<String> {
    let (image, stride) = (nodes[0].output, total_stride(nodes));
    let advice = |(key, side): (&str, usize)| {
        let below = (side / stride).max(1) * stride;
        (!side.is_multiple_of(stride)).then(|| format!("{key}={below} or {}", below + stride))
    };
    let sides = [("width", image.width), ("height", image.height)];
    let sides: Vec<_> = sides.into_iter().filter_map(advice).collect();
    (!sides.is_empty()).then(|| format!("use multiples of {stride}: {}", sides.join(", ")))
}

/// The input pixels per cell of the coarsest feature map, measured with sides of `limits::SIDE`.
fn total_stride(nodes: &[Node]) -> usize {
    let (shapes, _) = infer_shapes(nodes, Size::new(limits::SIDE, limits::SIDE), NodeKind::shape);
    let narrowest = shapes.iter().map(|shape| shape.width).filter(|&width| width > 1).min();
    narrowest.map_or(1, |width| ((limits::SIDE + width / 2) / width).max(1))
}
