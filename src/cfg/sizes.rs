//! Advice on input sizes that a network's stride does not divide.

use crate::error::{Error, Result};
use crate::format::cfg::Section;
use crate::format::limits;
use crate::geometry::Size;
use crate::model::{Model, Net, Node, NodeKind, infer_shapes};

/// Refuses a size that `random=` can draw and the network cannot take.
pub fn check_random_size(model: &Model, size: Size) -> Result<()> {
    let Err(error) = model.shapes(size) else { return Ok(()) };
    let (Size { width, height }, stride) = (size, total_stride(&model.nodes));
    let cause = if model.net.augment.rect { "rect=1 can need" } else { "random= can draw" };
    let advice = format!("{cause} {width} x {height}: set resize_step={stride} in [net]");
    Err(with_default_remedy(error, Some(advice)))
}

pub fn check_letter_box_stride(net: &Net, nodes: &[Node], section: &Section) -> Result<()> {
    let Some(given) = net.letter_box_stride else { return Ok(()) };
    let stride = total_stride(nodes);
    if given.is_multiple_of(stride) {
        return Ok(());
    }
    let cause = format!("letter_box_stride={given} is not a multiple of the network's stride");
    Err(section.error("letter_box_stride", cause).remedy(format!("set it to {stride}")))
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
