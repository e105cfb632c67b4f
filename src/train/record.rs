//! The record from which a run can be repeated.

use super::Job;
use crate::error::{Error, Result, Warning};
use crate::format::cfg::Cfg;
use crate::format::run::Record;
use crate::format::state::checksum_of_file;
use crate::rng;

impl Job {
    /// Fails if this job is to repeat a run whose inputs were other.
    pub fn record(&self, cfg: &Cfg, ranks: usize) -> Result<Record> {
        let sets = [&self.training_set].into_iter().chain(&self.validation_set);
        let weights = self.options.weights.as_deref().filter(|path| path.is_file());
        let record = Record {
            program_version: env!("CARGO_PKG_VERSION").to_owned(),
            command: self.options.command.clone(),
            working_folder: std::env::current_dir().unwrap_or_default().display().to_string(),
            cfg: cfg.to_text(),
            data: format!("{:016x}", sets.map(|set| set.fingerprint()).fold(0, rng::bits)),
            weights: weights.map(checksum_of_file).transpose()?.map(|sum| format!("{sum:016x}")),
            ranks,
        };
        let changed = |what: &str, path| {
            let error = Error::new(format!("{what} have changed since the run")).in_file(path);
            Err(error.remedy("restore them, or start a new run with `detector train`"))
        };
        match &self.options.repeats {
            Some(earlier) if earlier.data != record.data => {
                changed("the images or the labels", &self.data.path)
            }
            Some(earlier) if earlier.weights != record.weights => {
                changed("the first weights", weights.unwrap_or(&self.options.cfg))
            }
            Some(Record { ranks: earlier, .. }) if *earlier != ranks => {
                Err(Error::new(format!("the run had {earlier} MPI ranks, and this has {ranks}"))
                    .remedy(format!("repeat it under `mpirun -n {earlier}`")))
            }
            _ => Ok(record),
        }
    }

    /// A warning if this job repeats a run of another release.
    pub fn check_release(&self) -> Option<Warning> {
        let version = &self.options.repeats.as_ref()?.program_version;
        let cause = format!("release {version} made the run, so its last bits may differ");
        (version != env!("CARGO_PKG_VERSION")).then(|| Warning::new(cause))
    }
}
