//! The loss as it is reported: a mean over images and heads, with its named parts.

use super::Objective;
use crate::ops::LossSums;
use std::ops::RangeInclusive;

/// The factors on a loss that keep its gradients within the range of float16.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LossScales {
    pub start: f32,
    pub most: f32,
}

impl LossScales {
    /// Darknet's losses are sums over cells and images, so their gradients are already large.
    pub const FOR_SUMS: Self = Self { start: 4.0, most: 1024.0 };
    /// A mean over thousands of cells has gradients near 1e-7, and float16's least normal is 6e-5.
    pub const FOR_MEANS: Self = Self { start: 1024.0, most: 65536.0 };
}

/// The values that a cfg may give as the gain of a part.
pub(super) const GAINS: RangeInclusive<f32> = 0.0..=10_000.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LossPart {
    Box,
    Class,
    Distance,
    Objectness,
}

impl LossPart {
    pub const ALL: [Self; 4] = [Self::Box, Self::Class, Self::Distance, Self::Objectness];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Box => "box",
            Self::Class => "class",
            Self::Distance => "distance",
            Self::Objectness => "objectness",
        }
    }
}

/// The loss of one iteration. A part includes its gain, and is the figure that Ultralytics prints.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Loss {
    /// Not finite if the loss of any head is not.
    pub total: f32,
    /// Indexed by `LossPart`. Darknet's heads have none.
    parts: [Option<f32>; LossPart::ALL.len()],
}

impl Loss {
    /// `sums` has an entry for each of `heads`, for one mini-batch after another. The mini-batches
    /// have `images` images in all.
    pub fn of<'a>(
        heads: impl Iterator<Item = &'a dyn Objective> + Clone,
        sums: &[LossSums],
        images: usize,
    ) -> Self {
        let mut loss = Self::default();
        for (head, sums) in heads.clone().cycle().zip(sums) {
            let printed = head.printed_loss(sums);
            if head.is_auxiliary() && printed.is_finite() {
                continue;
            }
            loss.total += printed;
            for (&part, sum) in head.loss_parts().iter().zip(sums.0) {
                *loss.parts[part as usize].get_or_insert(0.0) += sum;
            }
        }
        let count = (heads.filter(|head| !head.is_auxiliary()).count() * images) as f32;
        Self { total: loss.total / count, parts: loss.parts.map(|sum| Some(sum? / count)) }
    }

    pub fn parts(self) -> impl Iterator<Item = (LossPart, f32)> + Clone {
        LossPart::ALL.into_iter().filter_map(move |part| Some((part, self.parts[part as usize]?)))
    }
}
