//! The `[bottleneck]` section, and the cross-stage blocks built on it: `[c3]`, `[c2f]`, `[c3k2]`.

use super::conv::odd_size;
use super::{Block, Scope, attention, channels, scope};
use crate::cfg::sections::Context;
use crate::error::Result;
use crate::format::keys::Choice;
use crate::model::NodeId;

/// Two convolutions, of which the second is 3 x 3.
#[derive(Clone, Copy)]
struct Bottleneck {
    /// The first convolution's filters and size.
    hidden: usize,
    size: usize,
    filters: usize,
    residual: bool,
}

impl Bottleneck {
    fn add(self, mut scope: Scope<'_>, x: NodeId) -> Result<NodeId> {
        let y = scope.at("cv1").conv(x, self.hidden, self.size)?;
        let y = scope.at("cv2").conv(y, self.filters, 3)?;
        if self.residual { scope.sum(y, x) } else { Ok(y) }
    }

    fn chain(self, mut scope: Scope<'_>, x: NodeId, repeats: usize) -> Result<NodeId> {
        (0..repeats).try_fold(x, |x, index| self.add(scope.at(index), x))
    }
}

/// A chain of bottlenecks, joined with a convolution that bypasses it.
fn c3(
    mut scope: Scope<'_>,
    x: NodeId,
    filters: usize,
    unit: Bottleneck,
    repeats: usize,
) -> Result<NodeId> {
    let chain = scope.at("cv1").conv(x, unit.filters, 1)?;
    let chain = unit.chain(scope.at("m"), chain, repeats)?;
    let bypass = scope.at("cv2").conv(x, unit.filters, 1)?;
    let joined = scope.concat(&[chain, bypass])?;
    scope.at("cv3").conv(joined, filters, 1)
}

/// A chain of units from the second half of a convolution, which is joined with every unit's result.
fn c2f(
    mut scope: Scope<'_>,
    block: &Block<'_>,
    hidden: usize,
    repeats: usize,
    unit: impl Fn(Scope<'_>, NodeId) -> Result<NodeId>,
) -> Result<NodeId> {
    // The halves are joined as one tensor, which can then be written straight into its place.
    let halves = scope.at("cv1").conv(block.input, 2 * hidden, 1)?;
    let (mut parts, mut last) = (vec![halves], scope.builder.chunk(halves, 1, 2)?);
    for index in 0..repeats {
        last = unit(scope.at("m").at(index), last)?;
        parts.push(last);
    }
    let joined = scope.concat(&parts)?;
    scope.at("cv2").conv(joined, block.filters, 1)
}

pub fn add_bottleneck(context: &mut Context<'_>) -> Result<NodeId> {
    let block = Block::new(context)?;
    let bottleneck = Bottleneck {
        hidden: block.hidden()?,
        size: odd_size(block.section, 3)?,
        filters: block.filters,
        residual: block.residual(context, true)?,
    };
    match block.repeats(context, "bottleneck")? {
        1 => bottleneck.add(scope(context)?, block.input),
        repeats => bottleneck.chain(scope(context)?, block.input, repeats),
    }
}

/// Reads the keys of the bottlenecks inside a block. Their hidden channels are by default
/// `1 / narrowing` of the block's.
fn inner_bottleneck(block: &Block<'_>, size: usize, narrowing: usize) -> Result<Bottleneck> {
    let filters = block.hidden()?;
    let hidden = channels(block.section, "unit_hidden", filters / narrowing)?;
    Ok(Bottleneck { hidden, size, filters, residual: block.section.flag("residual", true)? })
}

pub fn add_c3(context: &mut Context<'_>) -> Result<NodeId> {
    let block = Block::new(context)?;
    let unit = inner_bottleneck(&block, odd_size(block.section, 1)?, 1)?;
    let repeats = block.repeats(context, "bottleneck")?;
    c3(scope(context)?, block.input, block.filters, unit, repeats)
}

pub fn add_c2f(context: &mut Context<'_>) -> Result<NodeId> {
    let block = Block::new(context)?;
    let unit = inner_bottleneck(&block, 3, 1)?;
    let repeats = block.repeats(context, "bottleneck")?;
    c2f(scope(context)?, &block, unit.filters, repeats, |scope, x| unit.add(scope, x))
}

#[derive(Clone, Copy)]
enum Unit {
    Bottleneck,
    C3,
    Attention,
}

const UNITS: Choice<Unit> = Choice {
    words: &[("bottleneck", Unit::Bottleneck), ("c3", Unit::C3), ("attention", Unit::Attention)],
    default: Unit::Bottleneck,
    fallback: None,
};

/// A `[c2f]` with a choice of units.
pub fn add_c3k2(context: &mut Context<'_>) -> Result<NodeId> {
    let block = Block::new(context)?;
    let (section, bottleneck) = (block.section, inner_bottleneck(&block, 3, 2)?);
    let word = block.scaling.for_size::<String>(section, "unit")?;
    let (unit, hidden) = (section.chosen("unit", word.as_deref(), &UNITS)?, bottleneck.filters);
    let repeats = block.repeats(context, UNITS.words[unit as usize].0)?;
    let scope = scope(context)?;
    match unit {
        Unit::Bottleneck => {
            c2f(scope, &block, hidden, repeats, |scope, x| bottleneck.add(scope, x))
        }
        Unit::C3 => {
            let inner = Bottleneck { filters: bottleneck.hidden, ..bottleneck };
            c2f(scope, &block, hidden, repeats, |scope, x| c3(scope, x, hidden, inner, 2))
        }
        Unit::Attention => {
            let heads = attention::heads(section, hidden)?;
            c2f(scope, &block, hidden, repeats, |mut scope, x| {
                let x = bottleneck.add(scope.at(0), x)?;
                attention::psa(scope.at(1), x, heads)
            })
        }
    }
}
