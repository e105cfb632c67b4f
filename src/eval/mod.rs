//! Evaluation: Darknet's mAP, COCO's metrics, an analysis of mistakes, and the fitting of anchors.

pub mod anchors;
pub mod coco;
mod curve;
mod difficult;
mod evaluator;
mod external_sort;
mod ground_truth;
pub mod mistakes;
mod scorer;
mod summary;

pub use difficult::Difficult;
pub use evaluator::Evaluator;
pub use ground_truth::GroundTruth;
pub use summary::{CURVE_POINTS, ClassSummary, Counts, ScoringSettings, Summary};

/// The score above which a detection counts towards mAP.
pub const LOWEST_SCORE: f32 = 0.005;
