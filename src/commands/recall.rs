//! `detector recall`: how many labelled boxes any proposal covers, whatever the classes.

use super::{images, model};
use crate::detect::Detections;
use crate::error::Result;
use crate::eval::Predicted;
use crate::geometry::Truth;
use crate::image::Fit;
use crate::loader::Labels;
use crate::os::errln;
use crate::report::bar::Bar;
use crate::report::map::share;
use std::path::Path;

const LOWEST_OBJECTNESS: f32 = 0.001;
const NMS: f32 = 0.4;
const IOU_THRESHOLD: f32 = 0.5;

#[derive(Default)]
struct Totals {
    images: usize,
    proposals: usize,
    truths: usize,
    covered: usize,
    iou_sum: f32,
}

pub fn run(data: &Path, model: &model::Options) -> Result<()> {
    let data = model::read_data(data)?;
    let graph = model.read_graph_for_images()?;
    let dataset = images::open_valid(&data, graph.detector()?.classes, Labels::AsWritten, true)?;
    let mut session = model.open(&graph, model.batch_for(dataset.len()))?;
    let mut finder = model.finder(&graph, LOWEST_OBJECTNESS)?;
    // As in Darknet, the cfg's `letter_box` does not apply here.
    finder.fit = if model.letter_box { Fit::Letterbox } else { Fit::Stretch };
    let (mut totals, no_bar) = (Totals::default(), Bar::new("", false));
    images::predict_all(
        &mut session,
        &dataset,
        finder.fit,
        &no_bar,
        &|| false,
        |Predicted { session, slot, image }| {
            let detections = finder.decode(session, slot, dataset.size(image));
            detections.suppress_by_objectness(NMS);
            totals.add(detections, dataset.truths(image));
            totals.print(dataset.place(image));
            Ok(())
        },
    )
}

impl Totals {
    fn add(&mut self, detections: &Detections, truths: &[Truth]) {
        let proposals =
            detections.iter().filter(|detection| detection.objectness > LOWEST_OBJECTNESS);
        let proposals: Vec<_> = proposals.map(|proposal| proposal.rect).collect();
        self.images += 1;
        self.proposals += proposals.len();
        self.truths += truths.len();
        for truth in truths {
            let best = proposals.iter().map(|rect| rect.iou(truth.rect)).fold(0.0, f32::max);
            self.iou_sum += best;
            self.covered += usize::from(best > IOU_THRESHOLD);
        }
    }

    fn print(&self, line: usize) {
        let Self { covered, truths, .. } = *self;
        let proposals = self.proposals as f32 / self.images as f32;
        let [iou, recall] =
            [self.iou_sum, covered as f32].map(|sum| share(100.0 * sum / truths as f32));
        errln!(
            "{line:5} {covered:5} {truths:5}\tRPs/Img: {proposals:.2}\tIOU: {iou}%\tRecall:{recall}%"
        );
    }
}
