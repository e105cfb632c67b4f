//! Asks a device for the boxes that a [`Detector`](super::Detector)'s settings want.

use super::{DetectionSettings, Nms};
use crate::error::Result;
use crate::geometry::Size;
use crate::image::Fit;
use crate::ops::BoxQuery;
use crate::session::{Images, Session};

/// The part of the settings that a device applies. The host does the rest to the boxes that return.
#[derive(Clone, Copy, Debug)]
pub struct Query {
    shared: BoxQuery,
    fit: Fit,
    /// The cfg's size.
    size: Size,
    compares_in_pixels: bool,
}

impl Query {
    pub(super) fn new(settings: &DetectionSettings, size: Size) -> Self {
        let rule = match settings.nms {
            // A skipped class must not break ties, and the device does not know of it.
            Nms::ByClass(rule) if settings.skipped_classes.is_empty() => Some(rule),
            _ => None,
        };
        let power = rule.and_then(|rule| rule.distance_power);
        let shared = BoxQuery {
            is_wanted: (settings.threshold >= 0.0).into(),
            threshold: settings.threshold,
            keeps_best_class: settings.keeps_best_class().into(),
            suppresses: rule.is_some().into(),
            overlap: rule.map_or(0.0, |rule| rule.threshold),
            uses_distance: power.is_some().into(),
            distance_power: power.unwrap_or(0.0),
            ties_by_class: settings.selection.is_none().into(),
            start: [0.0; 2],
            share: [1.0; 2],
            unit: [1.0; 2],
        };
        let compares_in_pixels = settings.in_pixels && settings.selection.is_none();
        Self { shared, fit: settings.fit, size, compares_in_pixels }
    }

    /// Asks for the heads' outputs instead.
    pub(super) fn for_outputs(self) -> Self {
        Self { shared: BoxQuery::default(), ..self }
    }

    /// For an image of size `image`, in a network's `input`.
    pub(super) fn of(self, image: Size, input: Size) -> BoxQuery {
        let mut query = self.shared;
        if query.suppresses != 0 && self.fit != Fit::Stretch {
            let spans = self.fit.padded_to(input).spans(image, self.size);
            let sides = [input.width as f32, input.height as f32];
            query.start = [0, 1].map(|axis| spans[axis].start / sides[axis]);
            query.share = [0, 1].map(|axis| spans[axis].length / sides[axis]);
        }
        if query.suppresses != 0 && self.compares_in_pixels {
            query.unit = [image.width as f32, image.height as f32];
        }
        query
    }

    /// Runs the network on a batch that is already resized, from images of these `sizes`.
    pub fn predict(
        self,
        session: &mut Session,
        planes: &[u8],
        sizes: impl Iterator<Item = Size>,
    ) -> Result<()> {
        let input = session.input_size()?;
        session.predict_boxes(Images::Borrowed(planes), sizes.map(|size| self.of(size, input)))
    }
}
