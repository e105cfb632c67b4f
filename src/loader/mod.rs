//! Loads mini-batches from a list of image files, in memory that is planned and allocated once.
//!
//! A [`Dataset`] indexes the list. A [`LoaderPlan`] predicts the memory that loading needs, and
//! starts a [`Loader`], whose workers write each batch into a preallocated buffer (a "slot").

mod augment;
mod batch;
mod bit_depth;
mod buffers;
mod cache;
mod dataset;
mod delivery;
pub mod duplicates;
mod epochs;
mod evaluation;
mod input;
mod parallel;
mod plan;
mod reader;
mod sampler;
mod scan;
mod settings;
mod target;
#[cfg(test)]
mod tests;
mod warning;
mod workers;

pub use batch::{Batch, BatchRequest, EvaluationBatch};
pub use cache::{Cache, CacheMode};
pub use dataset::Dataset;
pub use delivery::{EvaluationPass, Loader};
pub use epochs::{EpochBatch, Epochs};
pub use evaluation::EvaluationFeed;
pub use input::check_input;
pub use plan::{LoaderPlan, TrainingFeed};
pub use sampler::Sampler;
pub use scan::{Labels, ScanOptions};
pub use settings::SampleSettings;
pub use warning::LoaderWarning;
pub use workers::STACK_BYTES;
