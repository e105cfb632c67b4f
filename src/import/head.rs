//! The section of a `Detect` module, which is the name of both kinds of head.

use super::conv::Conv;
use super::modules::{attribute, child, tensor, unsupported};
use super::sections::{Features, Section, Style, joined};
use crate::cfg::{default_box_filters, default_class_filters};
use crate::error::Result;
use crate::format::pytorch::{Module, Storages, Tensor};

/// An anchor's channels before its classes: the box and the objectness.
const BOX_CHANNELS: usize = 5;
/// How far the moving average and 16-bit floats may have moved the number of a bin.
const BIN_TOLERANCE: f32 = 0.02;

pub struct Head<'m> {
    pub module: &'m Module<'m>,
    pub storages: &'m Storages,
    /// The value of the key `from`.
    pub from: String,
    /// Never empty.
    pub levels: &'m [Features],
}

impl Head<'_> {
    pub fn section(&self, style: Style) -> Result<Section> {
        // The original decodes with the strides that it states, and we with those of the grids.
        let stated = attribute(self.module, "stride", |value| Tensor::parse(value).ok())?;
        let strides: Vec<_> = self.levels.iter().map(|level| level.stride as f32).collect();
        if stated.shape != [strides.len()] || self.storages.read(&stated)? != strides {
            let fault = format!("does not state the strides of its inputs, {strides:?}");
            return Err(unsupported(self.module, fault));
        }
        if self.module.child("m").is_some() { self.with_anchors() } else { self.anchor_free(style) }
    }

    fn with_anchors(&self) -> Result<Section> {
        let anchors = tensor(self.module, "anchors")?;
        let per_level = match anchors.shape[..] {
            [levels, count @ (1..), 2] if levels == self.levels.len() => count,
            ref shape => return Err(unsupported(self.module, format!("has anchors of {shape:?}"))),
        };
        let in_strides = self.storages.read(anchors)?;
        let in_pixels = in_strides
            .chunks(2 * per_level)
            .zip(self.levels)
            .map(|(sides, level)| joined(sides.iter().map(|side| side * level.stride as f32), ","));
        let classes =
            (Conv::at(self.module, "m.0")?.filters / per_level).saturating_sub(BOX_CHANNELS);
        let section = Section::new("detect_anchors").key("from", &self.from);
        Ok(section.key("classes", classes).key("anchors", joined(in_pixels, ", ")))
    }

    fn anchor_free(&self, style: Style) -> Result<Section> {
        let (head, finest) = (self.module, self.levels[0].channels);
        let has_two = head.child("one2one_cv2").is_some();
        if has_two && head.child("cv2").is_none() {
            let error = unsupported(head, "lost its one-to-many half when the model was fused");
            return Err(error.remedy("use the checkpoint that training wrote, such as best.pt"));
        }
        let (first, box_outputs) = (Conv::at(head, "cv2.0.0")?, Conv::at(head, "cv2.0.2")?.filters);
        self.check_bins(box_outputs / 4)?;
        let is_depthwise = child(head, "cv3.0.0")?.class == "Sequential";
        let class_stage = Conv::at(head, if is_depthwise { "cv3.0.0.1" } else { "cv3.0.0" })?;
        let classes = Conv::at(head, "cv3.0.2")?.filters;
        let section = Section::new("detect")
            .key("from", &self.from)
            .key("classes", classes)
            .unless("bins", box_outputs / 4, 16)
            .unless("class_branch", if is_depthwise { "depthwise" } else { "plain" }, "plain")
            .unless("box_filters", first.filters, default_box_filters(finest, box_outputs))
            .unless("class_filters", class_stage.filters, default_class_filters(finest, classes))
            .style(&first, style);
        let second = "A second head finds each object once. With nms=0 it detects, without NMS.";
        Ok(if has_two { section.comment(second).key("one_to_one", 1) } else { section })
    }

    /// A distance is the mean of the bins' numbers, which the original stores as a convolution.
    fn check_bins(&self, bins: usize) -> Result<()> {
        let weights = self.module.child("dfl").and_then(|dfl| dfl.child("conv")?.tensor("weight"));
        let numbers = weights.map_or(Ok(Vec::new()), |weights| self.storages.read(weights))?;
        let is_in_place =
            |(bin, number): (usize, &f32)| (number - bin as f32).abs() < BIN_TOLERANCE;
        let expected = if bins > 1 { bins } else { 0 };
        if numbers.len() != expected || !numbers.iter().enumerate().all(is_in_place) {
            return Err(unsupported(self.module, format!("does not number {bins} bins from 0")));
        }
        Ok(())
    }
}
