//! Training: what happens when (`timetable`), the memory budget (`plan`), where a run begins
//! (`starting_point`), the loop (`trainer`), and checkpoints (`saving` decides when, and `backup`
//! writes them). This module prints nothing: it reports events to an [`Observer`].

mod backup;
mod divergence;
mod estimator;
mod event;
mod feed;
mod history;
mod job;
mod names;
mod options;
mod pacing;
mod plan;
mod record;
mod relay;
mod replicas;
mod saver;
mod saving;
mod setup;
mod sizes;
mod snapshot;
mod starting_point;
mod timetable;
mod trainer;
mod validation;

pub use backup::{Backup, old_file_warning};
pub use event::{Ending, Epoch, Event, Observer, Progress, Step, Summary};
pub use history::{History, Point};
pub use job::{Job, check_box_limit, check_has_boxes, check_network, network_errors};
pub use names::BackupNames;
pub use options::{Hardware, Subdivisions, TrainOptions};
pub use pacing::Completed;
#[cfg(test)]
pub use pacing::{Pacing, RunSize};
pub use plan::Plan;
pub use replicas::MAX_DEVICES;
pub use starting_point::StartingPoint;
pub use timetable::Timetable;
pub use trainer::Trainer;
