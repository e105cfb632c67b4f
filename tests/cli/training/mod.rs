//! `detector train` and `detector plan`.

mod augmentation;
mod backup_folder;
mod earlier_runs;
pub mod epochs;
mod experiments;
mod full_disk;
mod memory;
mod mounts;
mod never_lost;
mod reports;
mod results;
mod resuming;
mod state_format;
mod stopping;
pub mod toy;
pub mod watch;
