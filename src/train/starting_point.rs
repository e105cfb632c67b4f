//! Where a run begins: from scratch, from pretrained weights, or from another run's checkpoint.

use super::names::{Checkpoint, is_state_of, state_paths};
use super::{BackupNames, Completed, Event, Observer, TrainOptions};
use crate::collective::World;
use crate::error::{Error, Result, Warning};
use crate::format::state::{StateFile, Unusable, checksum_of_file};
use crate::format::weights::WeightsFile;
use crate::model::Model;
use crate::session::{Coverage, Weights};
use std::hash::{BuildHasher, RandomState};
use std::path::Path;

#[derive(Debug, Default)]
pub struct StartingPoint {
    pub completed: Completed,
    pub seed: u64,
    /// The resumed run's `Record::optimizer`, or 0.
    pub optimizer: u32,
    /// The resumed run's subdivisions, unless the cfg's batch or subdivisions have since changed.
    pub subdivisions: Option<usize>,
    /// The `.state` file saved with the weights, which holds the optimiser's state and the history.
    pub state: Option<StateFile>,
    /// Only rank 0 has them.
    pub weights: Option<Weights>,
}

impl StartingPoint {
    /// Rank 0 reads the files, and broadcasts the result to the other MPI ranks.
    pub fn find(
        options: &TrainOptions,
        model: &Model,
        names: &BackupNames,
        world: &World,
        observer: &mut dyn Observer,
    ) -> Result<Self> {
        let mut starting_point = Self::default();
        if world.is_root() {
            starting_point = Self::read(options, model, names, observer)?;
        }
        let subdivisions =
            world.broadcast(starting_point.subdivisions.unwrap_or(0) as u64)? as usize;
        let Completed { iterations, images, epoch_images } = starting_point.completed;
        let [iterations, images, epoch_images] =
            [iterations, images, epoch_images].map(|count| world.broadcast(count));
        Ok(Self {
            completed: Completed {
                iterations: iterations?,
                images: images?,
                epoch_images: epoch_images?,
            },
            optimizer: world.broadcast(starting_point.optimizer.into())? as u32,
            seed: world.broadcast(starting_point.seed)?,
            subdivisions: (subdivisions > 0).then_some(subdivisions),
            ..starting_point
        })
    }

    /// Whether the run resumes from the backup folder's `_last`, or a copy of it, with its state.
    pub fn is_last_checkpoint(&self, names: &BackupNames) -> bool {
        self.state
            .as_ref()
            .is_some_and(|state| is_state_of(state, &names.weights(Checkpoint::Last)))
    }

    fn read(
        options: &TrainOptions,
        model: &Model,
        names: &BackupNames,
        observer: &mut dyn Observer,
    ) -> Result<Self> {
        let mut starting_point = match &options.weights {
            Some(path) => Self::from_weights(path, options.clear, model, names, observer)?,
            None => Self::default(),
        };
        let record = starting_point.state.as_ref().map(StateFile::record);
        starting_point.seed =
            options.seed.or(record.map(|record| record.seed)).unwrap_or_else(new_seed);
        starting_point.optimizer = record.map_or(0, |record| record.optimizer);
        starting_point.subdivisions = record
            .filter(|record| record.batch == model.net.batch as u64)
            .filter(|record| record.asked_subdivisions == model.net.subdivisions as u64)
            .map(|record| record.subdivisions as usize);
        Ok(starting_point)
    }

    /// Resumes only from weights for exactly this network. Any other weights start at iteration 0.
    fn from_weights(
        path: &Path,
        clear: bool,
        model: &Model,
        names: &BackupNames,
        observer: &mut dyn Observer,
    ) -> Result<Self> {
        let anew = |weights| Ok(Self { weights: Some(weights), ..Self::default() });
        if Weights::is_foreign(path) {
            return anew(Weights::open(model, path, Coverage::Transfer)?);
        }
        let (file, net) = (WeightsFile::open(path)?, &model.net);
        let seen = if clear { 0 } else { file.header.seen };
        let is_whole = file.floats() == model.stored_floats(0..model.layers.len());
        let found = (seen > 0 && is_whole).then(|| find_state(path, names)).transpose()?;
        let (state, why_no_state) = match found {
            Some(Ok(state)) => (Some(state), None),
            other => (None, other.and_then(Result::err)),
        };
        // Cfg keys that adapt pretrained weights (`flipped`, `dontload`) would corrupt a checkpoint
        // of this network, so they apply only if there is no state.
        let coverage = if state.is_some() { Coverage::Checkpoint } else { Coverage::Transfer };
        let weights = Weights::of_file(model, file, coverage)?;
        if !weights.mapping.is_complete() {
            return anew(weights);
        }

        if state.is_none() && net.length.epochs().is_some() {
            // Without a state, the count of images does not tell the epoch.
            if let Some(warning) = why_no_state {
                let remedy = "fine-tuning them from the first epoch, as with -clear";
                observer.observe(Event::Warning(&warning.remedy(remedy)));
            }
            return anew(weights);
        }

        // The weights file counts images. Only the state records the batch size.
        let record = state.as_ref().map(StateFile::record);
        let batch = record.map_or(net.batch as u64, |record| record.batch.max(1));
        let by_epochs = record.filter(|record| record.epoch_images > 0);
        let completed = by_epochs.map_or(seen / batch, |record| record.iteration);
        let count = format!("iteration {completed} ({seen} images at batch={batch})");
        if let Some(max_batches) = net.length.iterations().filter(|&last| completed >= last) {
            let cause = format!("these weights are at {count}, and max_batches is {max_batches}");
            let remedy = "add -clear to train on them from iteration 0, or raise max_batches";
            let or =
                if state.is_none() { ", or set the batch that they were trained with" } else { "" };
            return Err(Error::new(cause).in_file(path).remedy(format!("{remedy}{or}")));
        }
        if state.is_none() && completed > 0 {
            let warning = why_no_state.unwrap_or_else(|| no_state_warning(path));
            let remedy = format!(
                "resuming with fresh momentum at {count}, as Darknet does; if batch was different then, set it back"
            );
            observer.observe(Event::Warning(&warning.remedy(remedy)));
        }
        let epoch_images = by_epochs.map_or(0, |record| record.epoch_images);
        let completed = Completed { iterations: completed, images: seen, epoch_images };
        Ok(Self { completed, state, weights: Some(weights), ..Self::default() })
    }
}

/// A random seed that is short enough to type after `-seed`.
fn new_seed() -> u64 {
    RandomState::new().hash_one(()) % 1_000_000_000
}

fn no_state_warning(weights: &Path) -> Warning {
    Warning::new("no state file belongs to these weights").in_file(weights)
}

/// Finds the state of these weights; the inner error says why there is none. States are matched by
/// checksum, so the state of `_last` also serves a renamed copy of `_last`.
fn find_state(weights: &Path, names: &BackupNames) -> Result<Result<StateFile>> {
    let checksum = checksum_of_file(weights)?;
    let (mut why_no_state, mut newer_format_error) = (no_state_warning(weights), None);
    let candidates = [state_paths(weights), state_paths(&names.weights(Checkpoint::Last))];
    for path in candidates.as_flattened().iter().filter(|path| path.exists()) {
        match StateFile::open(path) {
            Ok(state) if state.record().weights == checksum => return Ok(Ok(state)),
            Ok(_) => {}
            Err(Unusable::Broken(fault)) => why_no_state = fault,
            Err(Unusable::FromLaterRelease(fault)) => newer_format_error = Some(fault),
        }
    }
    let remedy = "upgrade, or move that file away to resume with fresh momentum";
    newer_format_error.map_or(Ok(Err(why_no_state)), |fault| Err(fault.remedy(remedy)))
}
