//! MobileNetV3: its stem, and the `[mobilenet]` section.

use super::{MAX_REPEATS, Stage, scope};
use crate::cfg::sections::blocks::Scope;
use crate::cfg::sections::blocks::conv::odd_size;
use crate::cfg::sections::blocks::parts::strided;
use crate::cfg::sections::{Context, activation};
use crate::error::Result;
use crate::format::cfg::Section;
use crate::format::keys::Choice;
use crate::format::limits;
use crate::model::NodeId;
use crate::ops::Activation::{HardSwish, Linear};
use crate::ops::Window;

#[derive(Clone, Copy)]
enum Unit {
    Inverted,
    Separable,
    Conv,
}

const UNITS: Choice<Unit> = Choice {
    words: &[("inverted", Unit::Inverted), ("separable", Unit::Separable), ("conv", Unit::Conv)],
    default: Unit::Inverted,
    fallback: None,
};

#[derive(Clone, Copy)]
struct Block {
    filters: usize,
    window: Window,
    squeezes: bool,
}

pub fn stem(mut scope: Scope<'_>, image: NodeId, filters: usize) -> Result<NodeId> {
    scope.conv_norm(["conv_stem", "bn1"], image, (filters, strided(3, 2), 1), HardSwish)
}

/// The multiple of 8 that is nearest to a quarter of `channels`, but not over a tenth below it.
const fn squeezed(channels: usize) -> usize {
    let nearest = (channels + 16) / 32 * 8;
    if 40 * nearest < 9 * channels { nearest + 8 } else { nearest }
}

impl Block {
    fn depthwise(self, scope: &mut Scope<'_>, norm: &str, x: NodeId) -> Result<NodeId> {
        let (channels, activation) = (scope.channels(x), scope.activation);
        let x =
            scope.conv_norm(["conv_dw", norm], x, (channels, self.window, channels), activation)?;
        if self.squeezes { scope.at("se").squeeze_excite(x, squeezed(channels)) } else { Ok(x) }
    }

    /// Ends a block with a linear 1 x 1 convolution, and adds the block's `input` if that fits.
    fn project(
        self,
        mut scope: Scope<'_>,
        names: [&str; 2],
        x: NodeId,
        input: NodeId,
    ) -> Result<NodeId> {
        let x = scope.conv_norm(names, x, (self.filters, strided(1, 1), 1), Linear)?;
        let fits = self.window.x.stride == 1 && scope.channels(input) == self.filters;
        if fits { scope.sum(x, input) } else { Ok(x) }
    }

    fn separable(self, mut scope: Scope<'_>, input: NodeId) -> Result<NodeId> {
        let x = self.depthwise(&mut scope, "bn1", input)?;
        self.project(scope, ["conv_pw", "bn2"], x, input)
    }

    fn inverted(self, mut scope: Scope<'_>, input: NodeId, hidden: usize) -> Result<NodeId> {
        let activation = scope.activation;
        let x =
            scope.conv_norm(["conv_pw", "bn1"], input, (hidden, strided(1, 1), 1), activation)?;
        let x = self.depthwise(&mut scope, "bn2", x)?;
        self.project(scope, ["conv_pwl", "bn3"], x, input)
    }
}

/// Reads `hidden`, which has the inner width of each block.
fn hidden_widths(section: &Section) -> Result<Vec<usize>> {
    let widths = section.list::<i64>("hidden")?.unwrap_or_default();
    let is_valid = |width: &i64| (1..=limits::CHANNELS as i64).contains(width);
    if !(1..=MAX_REPEATS).contains(&widths.len()) || !widths.iter().all(is_valid) {
        let error = section.error("hidden", "[mobilenet] needs the inner width of each block");
        return Err(error.remedy(format!("list 1 to {MAX_REPEATS}, as in hidden=96,240,240")));
    }
    Ok(widths.into_iter().map(|width| width as usize).collect())
}

pub fn add(context: &mut Context<'_>) -> Result<NodeId> {
    let stage @ Stage { section, number, input, filters, stride } = Stage::new(context)?;
    let activation = activation::of_block(section, "activation", HardSwish)?;
    let name = |index: usize| format!("blocks.{number}.{index}");
    let block = |index| -> Result<Block> {
        let window = strided(odd_size(section, 3)?, stage.stride_of(index));
        Ok(Block { filters, window, squeezes: section.flag("squeeze", false)? })
    };
    match section.word("unit", &UNITS)? {
        Unit::Inverted => {
            let widths = hidden_widths(section)?;
            let mut scope = scope(context, (widths.len(), "inverted"), activation)?;
            (widths.into_iter().enumerate()).try_fold(input, |x, (index, hidden)| {
                block(index)?.inverted(scope.at(name(index)), x, hidden)
            })
        }
        Unit::Separable => {
            block(0)?.separable(scope(context, (1, "separable"), activation)?.at(name(0)), input)
        }
        Unit::Conv => {
            let shape = (filters, strided(odd_size(section, 1)?, stride), 1);
            let mut scope = scope(context, (1, "conv"), activation)?;
            scope.at(name(0)).conv_norm(["conv", "bn1"], input, shape, activation)
        }
    }
}
