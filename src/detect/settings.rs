//! How a [`Detector`](super::Detector) resizes images and chooses among the boxes.

use super::{Selection, Suppression, Tiling};
use crate::image::{DEFAULT_FILL, Fit, Padding};
use crate::model::{Model, Net};

/// The overlap above which a box is suppressed, unless the cfg or a command says otherwise.
const DEFAULT_NMS_THRESHOLD: f32 = 0.45;
/// The score above which a [`Selection`] is scored.
const LOWEST_SELECTED_SCORE: f32 = 0.001;

/// Which boxes non-maximum suppression compares.
#[derive(Clone, Copy, Debug)]
pub enum Nms {
    Off,
    ByClass(Suppression),
    /// Compare all boxes whatever their class, ranked by objectness, with this IoU threshold.
    ByObjectness(f32),
}

#[derive(Clone, Debug)]
pub struct DetectionSettings {
    pub fit: Fit,
    /// The score that a box must exceed.
    pub threshold: f32,
    pub nms: Nms,
    /// Keeps only the best detections, and clips them to the image. Darknet's heads keep all.
    pub selection: Option<Selection>,
    /// Convert boxes from fractions of the image to pixels before suppression.
    pub in_pixels: bool,
    /// See [`Decoding::class_map`](crate::objective::Decoding::class_map).
    pub class_map: Option<Vec<u32>>,
    pub skipped_classes: Vec<usize>,
    /// Runs the network on parts of each image. The other settings apply to each part.
    pub tiling: Option<Tiling>,
}

impl DetectionSettings {
    /// The cfg's settings for prediction. `nms` overrides its overlap threshold.
    pub fn new(model: &Model, threshold: f32, nms: Option<f32>) -> Self {
        let mut settings = Self {
            fit: if model.net.letter_box { letterbox(&model.net) } else { Fit::Stretch },
            threshold,
            nms: Nms::Off,
            selection: None,
            in_pixels: false,
            class_map: None,
            skipped_classes: Vec::new(),
            tiling: None,
        };
        let Ok(head) = model.detector() else { return settings };
        if head.selection.is_none_or(|options| options.needs_nms) || nms.is_some() {
            let own = head.selection.map_or(DEFAULT_NMS_THRESHOLD, |options| options.nms_threshold);
            let overlap = nms.unwrap_or(own);
            settings.nms = Nms::ByClass(Suppression::of_kind(head.nms, head.beta_nms, overlap));
        }
        let selection = head.selection.map(|options| Selection {
            every_class: !options.needs_nms,
            max_detections: options.max_detections,
        });
        Self { selection, ..settings }
    }

    /// Adapts the settings to measuring mAP on images with up to `most_truths` labelled boxes.
    #[must_use]
    pub fn for_scoring(mut self, model: &Model, most_truths: usize) -> Self {
        if let Some(Selection { max_detections, .. }) = self.selection {
            let max_detections = max_detections.max(most_truths);
            self.selection = Some(Selection { every_class: true, max_detections });
            self.threshold = LOWEST_SELECTED_SCORE;
        }
        if let Fit::Padded(padding) = &mut self.fit {
            padding.margin = model.detector().is_ok_and(|head| head.has_validation_margin());
        }
        self
    }

    pub fn keeps_best_class(&self) -> bool {
        self.selection.is_some_and(|selection| !selection.every_class)
    }

    /// The number of boxes that the heads predict on the largest input.
    pub fn most_boxes(&self, model: &Model) -> usize {
        let size = model.net.input.size();
        (model.most_boxes() * self.fit.input_size(size, size).area()).div_ceil(size.area())
    }
}

/// The letterbox that the cfg describes, whether or not it asks for one.
pub fn letterbox(net: &Net) -> Fit {
    match (net.letter_box_fill, net.letter_box_stride) {
        (None, None) => Fit::Letterbox,
        (fill, stride) => Fit::Padded(Padding::new(fill.unwrap_or(DEFAULT_FILL), stride)),
    }
}
