//! `detector recall`: the share of labelled boxes that a predicted box covers, whatever its class.

use super::images;
use super::inference::{self, InferenceOptions};
use crate::detect::{DetectionSettings, Detections, Nms};
use crate::error::Result;
use crate::geometry::Truth;
use crate::loader::Labels;
use crate::os::errln;
use crate::report::bar::Bar;
use crate::report::map::two_decimals;
use std::path::Path;

const DEFAULT_NMS_THRESHOLD: f32 = 0.4;
const MIN_COVERING_IOU: f32 = 0.5;

#[derive(Default)]
struct Totals {
    images: usize,
    proposals: usize,
    truths: usize,
    covered: usize,
    iou_sum: f32,
}

/// A proposal is a box whose objectness is above `threshold`.
pub fn run(data: &Path, inference: &InferenceOptions, threshold: f32) -> Result<()> {
    let data = inference::read_data(data)?;
    let model = inference.read_model_for_images()?;
    let dataset = images::open_valid(&data, model.detector()?.classes, Labels::Unclipped, true)?;
    let nms = Nms::ByObjectness(inference.nms.unwrap_or(DEFAULT_NMS_THRESHOLD));
    let detection =
        DetectionSettings { nms, selection: None, ..inference.detection(&model, threshold)? };
    let mut session = inference.open_for_set(&model, &dataset, &detection)?;
    let (mut totals, no_bar) = (Totals::default(), Bar::new("", false));
    images::detect_all(
        &mut session,
        &dataset,
        detection,
        &no_bar,
        &|| false,
        |image, detections| {
            totals.add(detections, threshold, dataset.truths(image));
            totals.print(dataset.list_index(image));
            Ok(())
        },
    )
}

impl Totals {
    fn add(&mut self, detections: &Detections, threshold: f32, truths: &[Truth]) {
        let proposals = detections.iter().filter(|detection| detection.objectness > threshold);
        let proposals: Vec<_> = proposals.map(|proposal| proposal.rect).collect();
        self.images += 1;
        self.proposals += proposals.len();
        self.truths += truths.len();
        for truth in truths {
            let best = proposals.iter().map(|rect| rect.iou(truth.rect)).fold(0.0, f32::max);
            self.iou_sum += best;
            self.covered += usize::from(best > MIN_COVERING_IOU);
        }
    }

    fn print(&self, list_index: usize) {
        let Self { covered, truths, .. } = *self;
        let proposals = self.proposals as f32 / self.images as f32;
        let [iou, recall] =
            [self.iou_sum, covered as f32].map(|sum| two_decimals(100.0 * sum / truths as f32));
        errln!(
            "{list_index:5} {covered:5} {truths:5}\tRPs/Img: {proposals:.2}\tIOU: {iou}%\tRecall:{recall}%"
        );
    }
}
