//! Scores the images of a data set by Darknet's mAP and, on request, by mAP50-95.

use super::coco::{CocoScorer, Extent};
use super::scorer::Scorer;
use super::{GroundTruth, ScoringSettings, Summary};
use crate::detect::Detections;
use crate::error::Result;
use crate::geometry::Size;
use std::path::Path;

/// Built once and used for many evaluations, in memory that is known beforehand.
#[derive(Debug)]
pub struct Evaluator {
    darknet: Scorer,
    map50_95: Option<CocoScorer>,
}

impl Evaluator {
    /// Detections that overflow the buffers go to temporary files in `folder`.
    pub fn new(settings: ScoringSettings, extent: Extent, map50_95: bool, folder: &Path) -> Self {
        Self {
            darknet: Scorer::new(settings, extent.most_truths, folder),
            map50_95: map50_95.then(|| CocoScorer::for_map50_95(extent, folder)),
        }
    }

    pub const fn bytes(extent: Extent, map50_95: bool) -> usize {
        Scorer::bytes(extent.classes, extent.most_truths)
            + if map50_95 { CocoScorer::map50_95_bytes(extent) } else { 0 }
    }

    /// Scores an image of size `source`. Images may come in any order.
    pub fn add(
        &mut self,
        image: usize,
        source: Size,
        detections: &Detections,
        labels: GroundTruth<'_>,
    ) -> Result<()> {
        if let Some(scorer) = &mut self.map50_95 {
            scorer.add(image, source, detections, labels)?;
        }
        self.darknet.add(image, detections, labels)
    }

    /// Summarises all images that were added, and forgets them.
    pub fn finish(&mut self) -> Result<Summary> {
        let map50_95 = self.map50_95.as_mut().map(CocoScorer::map50_95).transpose()?;
        Ok(Summary { map50_95, ..self.darknet.finish()? })
    }

    /// Discards all images that were added, as after an interrupted evaluation.
    pub fn clear(&mut self) {
        self.darknet.clear();
        self.map50_95.iter_mut().for_each(CocoScorer::clear);
    }
}
