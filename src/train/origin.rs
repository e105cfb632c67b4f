//! Where a run begins: afresh, from pretrained weights, or where another stopped.

use super::names::state_paths;
use super::{BackupNames, Event, Observer, Options};
use crate::collective::World;
use crate::error::{Error, Result, Warning};
use crate::format::state::{StateFile, Unusable, checksum_of_file};
use crate::format::weights::WeightsFile;
use crate::graph::{Graph, Net};
use crate::os;
use crate::session::Coverage;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;

const FRESH_MOMENTUM: &str = "resuming with fresh momentum";

#[derive(Debug, Default)]
pub struct Origin {
    /// The iterations that are done.
    pub completed: u64,
    pub seed: u64,
    /// Those that the resumed run used, unless the cfg's have been changed since.
    pub subdivisions: Option<usize>,
    pub state: Option<StateFile>,
    /// The length of the weights, if a state shows that they are a checkpoint of ours.
    checkpoint_floats: Option<usize>,
}

impl Origin {
    /// The root reads the files, and the other ranks learn the result.
    pub fn agree(
        options: &Options,
        net: &Net,
        names: &BackupNames,
        world: &World,
        observer: &mut dyn Observer,
    ) -> Result<Self> {
        let mut origin = Self::default();
        if world.is_root() {
            origin = Self::find(options, net, names, observer)?;
        }
        let subdivisions = world.broadcast(origin.subdivisions.unwrap_or(0) as u64)? as usize;
        Ok(Self {
            completed: world.broadcast(origin.completed)?,
            seed: world.broadcast(origin.seed)?,
            subdivisions: (subdivisions > 0).then_some(subdivisions),
            ..origin
        })
    }

    /// The keys that adapt foreign weights would scramble a checkpoint of this very network.
    pub fn coverage(&self, graph: &Graph) -> Coverage {
        let whole = graph.stored_floats(0..graph.layers.len());
        if self.checkpoint_floats == Some(whole) { Coverage::Checkpoint } else { Coverage::Prefix }
    }

    fn find(
        options: &Options,
        net: &Net,
        names: &BackupNames,
        observer: &mut dyn Observer,
    ) -> Result<Self> {
        let mut origin = Self::default();
        if let Some(weights) = &options.weights {
            let file = WeightsFile::open(weights)?;
            origin.completed = if options.clear { 0 } else { file.header.seen / net.batch as u64 };
            if origin.completed >= net.max_batches {
                let (completed, max_batches) = (origin.completed, net.max_batches);
                return Err(Error::new(format!(
                    "these weights are at iteration {completed}, and max_batches is {max_batches}"
                ))
                .in_file(weights)
                .remedy("add -clear to train on them from iteration 0, or raise max_batches"));
            }
            if origin.completed > 0 {
                let state = find_state(weights, names, observer)?;
                origin.checkpoint_floats = state.is_some().then(|| file.floats());
                origin.state = state.filter(|state| is_for_this_batch(state, net, observer));
            }
        }
        let record = origin.state.as_ref().map(StateFile::record);
        origin.seed = options.seed.or(record.map(|record| record.seed)).unwrap_or_else(new_seed);
        origin.subdivisions = record
            .filter(|record| record.asked_subdivisions == net.subdivisions as u64)
            .map(|record| record.subdivisions as usize);
        Ok(origin)
    }
}

/// Short enough to type after `-seed`.
fn new_seed() -> u64 {
    RandomState::new().hash_one(()) % 1_000_000_000
}

/// The checksum decides, so the state of `_last` also serves a copy of it under another name.
fn find_state(
    weights: &Path,
    names: &BackupNames,
    observer: &mut dyn Observer,
) -> Result<Option<StateFile>> {
    let checksum = checksum_of_file(weights)?;
    let mut why_not = Warning::new("no state file belongs to these weights").in_file(weights);
    let mut later = None;
    let places = [state_paths(weights), state_paths(&names.weights("last"))];
    for path in places.as_flattened().iter().filter(|path| os::exists(path)) {
        match StateFile::open(path) {
            Ok(state) if state.record().weights == checksum => return Ok(Some(state)),
            Ok(_) => {}
            Err(Unusable::Broken(fault)) => why_not = fault,
            Err(Unusable::FromLaterRelease(fault)) => later = Some(fault),
        }
    }
    if let Some(fault) = later {
        return Err(fault.remedy("upgrade, or move that file away to resume with fresh momentum"));
    }
    observer.observe(Event::Warning(&why_not.remedy(FRESH_MOMENTUM)));
    Ok(None)
}

fn is_for_this_batch(state: &StateFile, net: &Net, observer: &mut dyn Observer) -> bool {
    let batch = state.record().batch;
    let fits = batch == net.batch as u64;
    if !fits {
        let note = Warning::new(format!("the state is for batch={batch}")).in_file(state.path());
        observer.observe(Event::Warning(&note.remedy(FRESH_MOMENTUM)));
    }
    fits
}
