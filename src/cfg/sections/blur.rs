//! `antialiasing`: a fixed blur after a convolution or max-pool. The blur does the striding.

use super::Context;
use crate::error::Result;
use crate::model::{Convolution, NodeId, NodeKind, Role, Shift};
use crate::ops::{Activation, Axis, Filter, Window};

const BINOMIAL: [f32; 9] = [0.0625, 0.125, 0.0625, 0.125, 0.25, 0.125, 0.0625, 0.125, 0.0625];
const BOX: [f32; 4] = [0.25; 4];

#[derive(Clone, Copy)]
pub struct Blur {
    pattern: &'static [f32],
    window: Window,
}

/// Reads `antialiasing`. If it is set, moves the stride of `window` to the returned blur.
pub fn parse(context: &Context<'_>, window: &mut Window) -> Result<Option<Blur>> {
    let (pattern, size, padding): (&[f32], _, _) =
        match context.section.count("antialiasing", 0, 0..=2)? {
            0 => return Ok(None),
            1 => (&BINOMIAL, 3, 1),
            _ => (&BOX, 2, 0),
        };
    let take_stride = |axis: &mut Axis| Axis {
        size,
        stride: std::mem::replace(&mut axis.stride, 1),
        padding,
        dilation: 1,
    };
    let window = Window { y: take_stride(&mut window.y), x: take_stride(&mut window.x) };
    Ok(Some(Blur { pattern, window }))
}

pub fn add(context: &mut Context<'_>, blur: Option<Blur>, input: NodeId) -> Result<NodeId> {
    let Some(Blur { pattern, window }) = blur else { return Ok(input) };
    let filters = context.builder.shape(input).channels;
    let shape = [filters, 1, pattern.len()];
    let weights = context.builder.parameter("blur", Role::Constant(pattern.to_vec()), shape)?;
    let (filter, activation) = (Filter { weights, window, groups: filters }, Activation::Linear);
    let convolution = Convolution { filters, filter, shift: Shift::None, activation, binary: None };
    context.builder.add(NodeKind::Convolution(convolution), &[input])
}
