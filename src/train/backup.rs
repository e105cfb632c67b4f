//! Locks the backup folder, and writes checkpoints (`_last.weights`, `_best.weights` and so on).
//!
//! A run replaces only the files that it has written, or inherited by resuming from `_last`. Any
//! other file of the same name is first kept as `NAME.oldN`.

use super::names::{BackupNames, Checkpoint, is_state_of, state_paths};
use super::snapshot::Snapshot;
use super::{Event, Observer, StartingPoint};
use crate::error::{Error, Result, Warning};
use crate::format::state::{Array, Checksummed, Record, StateFile};
use crate::format::state::{checksum_of_file, have_same_bytes};
use crate::format::weights::WeightsFile;
use crate::os::{self, FileLock, StagedFile};
use crate::session::Session;
use std::fs;
use std::path::{Path, PathBuf};

pub fn old_file_warning(path: &Path, kept: &Path) -> Warning {
    let note = Warning::new("this file was from an earlier run").in_file(path);
    note.remedy(format!("it is kept as {}", kept.display()))
}

#[derive(Debug)]
pub struct Backup {
    pub names: BackupNames,
    lock: FileLock,
    /// The files that this run may replace.
    owned: Vec<Checkpoint>,
}

impl Backup {
    pub fn open(names: BackupNames, observer: &mut dyn Observer) -> Result<Self> {
        let lock = create_and_lock(&names, observer)?;
        // Write the probe twice: some mounts can create a file but cannot replace one.
        let probe = names.file("running.probe");
        let replaced = (0..2).try_for_each(|_| StagedFile::begin(&probe)?.publish());
        os::discard(&probe);
        replaced.map_err(unwritable)?;
        Ok(Self { names, lock, owned: Vec::new() })
    }

    /// Checks that the folder could be created and written, without creating it.
    pub fn check(folder: &Path) -> Result<()> {
        check_links(folder)?;
        let existing = folder.ancestors().find(|folder| folder.exists());
        let made = tempfile::tempfile_in(existing.unwrap_or(Path::new("."))).map(drop);
        made.map_err(|cause| unwritable(Error::io("write to the backup folder", folder, &cause)))
    }

    /// If the run resumes from `_last`, takes over that file and the files saved with it.
    pub fn inherit(&mut self, starting_point: &StartingPoint) {
        use Checkpoint::{Average, Best, Final, Last, Previous};
        let names = &self.names;
        let Some(state) =
            starting_point.state.as_ref().filter(|_| starting_point.is_last_checkpoint(names))
        else {
            return;
        };
        let seen = |file| WeightsFile::open(&names.weights(file)).ok().map(|file| file.header.seen);
        // The `_ema` of a finished run is a result, like its `_final`, and is not inherited.
        let has_average = state.floats(Array::Average) > 0
            && seen(Average) == seen(Last)
            && !have_same_bytes(&names.weights(Final), &names.weights(Last));
        let inherited = [
            (Last, true),
            (Previous, names.with_state(Previous)[1].exists()),
            (Best, checksum_of_file(&names.weights(Best)) == Ok(state.record().best_file)),
            (Average, has_average),
        ];
        self.owned.extend(inherited.into_iter().filter(|pair| pair.1).map(|pair| pair.0));
    }

    pub fn owns(&self, checkpoint: Checkpoint) -> bool {
        self.owned.contains(&checkpoint)
    }

    /// Writes a weights file without a `.state` file, and returns its checksum.
    pub fn save(
        &mut self,
        checkpoint: Checkpoint,
        snapshot: &mut Snapshot<'_>,
        observer: &mut dyn Observer,
    ) -> Result<u64> {
        let (weights, checksum) = self.stage(checkpoint, snapshot, observer)?;
        if let Checkpoint::Numbered(_) | Checkpoint::Final = checkpoint {
            // A run that repeats iterations after a kill writes the same bytes again.
            let path = self.names.weights(checkpoint);
            if path.is_file() && checksum_of_file(&path) != Ok(checksum) {
                keep_as_old([&path], observer)?;
            }
        } else if !self.owns(checkpoint) {
            keep_as_old([&self.names.weights(checkpoint)], observer)?;
            self.owned.push(checkpoint);
        }
        weights.publish().map(|()| checksum)
    }

    /// Writes `_last` and its `.state` file. Wherever the process is killed, the `_last` on disk
    /// has a matching state under one of the two [`state_paths`].
    pub fn save_last(
        &mut self,
        snapshot: &mut Snapshot<'_>,
        record: Record,
        observer: &mut dyn Observer,
    ) -> Result<()> {
        let last = self.names.weights(Checkpoint::Last);
        let [state, new_state] = state_paths(&last);
        let (staged_weights, checksum) = self.stage(Checkpoint::Last, snapshot, observer)?;
        let record = Record { weights: checksum, ..record };
        let staged_state = StagedFile::write(&new_state, |out| snapshot.write_state(out, record))?;

        // If an earlier run was killed between the last two steps below, finish its rename.
        if StateFile::open(&new_state).is_ok_and(|left| is_state_of(&left, &last)) {
            os::rename(&new_state, &state)?;
        }
        let mut outgoing = None;
        if self.owns(Checkpoint::Last) {
            outgoing = HardLinks::to_last(&self.names);
        } else {
            keep_as_old([&last, &state], observer)?;
            self.owned.push(Checkpoint::Last);
        }
        staged_state.publish()?;
        staged_weights.publish()?;
        os::rename(&new_state, &state)?;

        if let Err(error) = self.replace_previous(outgoing, observer) {
            observer.observe(Event::Failure(&error));
        }
        Ok(())
    }

    /// Makes the outgoing `_last` the new `_previous`. Another run's `_previous` is moved away even
    /// if there is no replacement, since a run that resumes from the new `_last` would inherit it.
    fn replace_previous(
        &mut self,
        outgoing: Option<HardLinks>,
        observer: &mut dyn Observer,
    ) -> Result<()> {
        let previous = self.names.with_state(Checkpoint::Previous);
        if !self.owns(Checkpoint::Previous) {
            keep_as_old([&previous[0], &previous[1]], observer)?;
            self.owned.push(Checkpoint::Previous);
            self.delete_previous();
        }
        let mut links = outgoing.iter().flat_map(|links| &links.0).zip(&previous);
        links.try_for_each(|(link, path)| os::rename(link, path))
    }

    pub fn delete_previous(&self) {
        if self.owns(Checkpoint::Previous) {
            self.names.with_state(Checkpoint::Previous).iter().for_each(|file| os::discard(file));
        }
    }

    /// Writes the weights to a temporary file. Returns that file and the checksum.
    fn stage(
        &mut self,
        checkpoint: Checkpoint,
        snapshot: &mut Snapshot<'_>,
        observer: &mut dyn Observer,
    ) -> Result<(StagedFile, u64)> {
        if !self.lock.is_in_place() {
            self.lock = create_and_lock(&self.names, observer)?;
            // Another run may have written to the folder meanwhile.
            self.owned.clear();
            let note = Warning::new("the backup folder had gone, and is made again");
            observer.observe(Event::Warning(&note.in_file(&self.names.folder)));
        }
        let (path, mut checksum) = (self.names.weights(checkpoint), 0);
        observer.observe(Event::Saving(&path));
        let staged = StagedFile::write(&path, |out| {
            let mut out = Checksummed::new(out);
            write_weights(snapshot, checkpoint == Checkpoint::Average, &mut out)
                .map(|()| checksum = out.checksum())
        })?;
        Ok((staged, checksum))
    }

    /// The last resort when the final save has failed: writes the weights, without state, to the
    /// backup folder, the working folder or a temporary folder. Returns the path that worked.
    pub fn rescue(
        &self,
        snapshot: &mut Snapshot<'_>,
        observer: &mut dyn Observer,
    ) -> Option<PathBuf> {
        let iteration = snapshot.iteration;
        // Never replace an earlier rescued file, which is the only copy of its run.
        let free_name = |folder: PathBuf| {
            let names = BackupNames { folder, ..self.names.clone() };
            let marks = std::iter::once(String::new()).chain((2..).map(|n: u64| n.to_string()));
            let mut paths = marks.map(|mark| names.weights(format!("{iteration}.rescued{mark}")));
            paths.find(|path| !path.exists())
        };
        let temporary = || Some(tempfile::Builder::new().prefix("darknet-").tempdir().ok()?.keep());
        let folders = [self.names.folder.clone(), PathBuf::new()].into_iter();
        let folders = folders.chain(std::iter::once_with(temporary).flatten());
        folders.filter_map(free_name).find(|path| {
            observer.observe(Event::Saving(path));
            os::write_atomically(path, |out| write_weights(snapshot, false, out)).is_ok()
        })
    }
}

/// Writes the moving average if `average` is set or if it is what the run delivers.
fn write_weights(
    snapshot: &mut Snapshot<'_>,
    average: bool,
    out: &mut dyn std::io::Write,
) -> std::io::Result<()> {
    let (seen, layers) = (snapshot.images, snapshot.session.model().layers.len());
    let mut write = |session: &mut Session| session.write_weights(out, seen, layers);
    if !average && !snapshot.session.delivers_average() {
        return write(snapshot.session);
    }
    snapshot.session.with_average(write).map_err(std::io::Error::other)?
}

/// Duplicates each existing file as `NAME.oldN`. It is not renamed, so that it still exists if the
/// process is killed before its replacement is written.
fn keep_as_old<const N: usize>(files: [&Path; N], observer: &mut dyn Observer) -> Result<()> {
    let kept = os::old_names(files);
    let existing = || files.into_iter().zip(&kept).filter(|(file, _)| file.is_file());
    existing()
        .try_for_each(|(file, kept)| os::link_or_copy(file, kept))
        .inspect_err(|_| kept.iter().for_each(|kept| os::discard(kept)))?;
    if let Some((file, kept)) = existing().next() {
        observer.observe(Event::Warning(&old_file_warning(file, kept)));
    }
    Ok(())
}

/// Hard links to `_last` and its state, which keep their contents while they are replaced, and are
/// then renamed to `_previous` without copying. They are deleted on drop.
struct HardLinks([PathBuf; 2]);

impl HardLinks {
    /// `None` on a disk that has no hard links.
    fn to_last(names: &BackupNames) -> Option<Self> {
        let links = Self(["weights", "state"].map(|end| names.file(format!("outgoing.{end}.new"))));
        for (file, link) in names.with_state(Checkpoint::Last).iter().zip(&links.0) {
            os::discard(link);
            os::link(file, link).ok()?;
        }
        Some(links)
    }
}

impl Drop for HardLinks {
    fn drop(&mut self) {
        self.0.iter().for_each(|link| os::discard(link));
    }
}

fn create_and_lock(names: &BackupNames, observer: &mut dyn Observer) -> Result<FileLock> {
    let folder = &names.folder;
    check_links(folder)?;
    let whole = std::path::absolute(folder).unwrap_or_else(|_| folder.to_owned());
    let missing_parent = whole.ancestors().skip(1).take_while(|parent| !parent.exists()).last();
    fs::create_dir_all(folder)
        .map_err(|cause| unwritable(Error::io("create the backup folder", folder, &cause)))?;
    if let Some(parent) = missing_parent {
        let note = Warning::new(format!("{} did not exist, and is created", parent.display()));
        let note = note.in_file(&whole).remedy("if a drive belongs there, stop and mount it");
        observer.observe(Event::Warning(&note));
    }
    FileLock::try_acquire(&names.file("running.lock")).map_err(unwritable)?.ok_or_else(|| {
        Error::new(format!("another run is writing {}", names.weights("*").display()))
            .remedy("stop it, or give this run another backup= folder or cfg name")
    })
}

fn check_links(folder: &Path) -> Result<()> {
    let is_dangling = |link: &&Path| link.is_symlink() && !link.exists();
    let Some(link) = folder.ancestors().find(is_dangling) else { return Ok(()) };
    let target = fs::read_link(link).unwrap_or_default();
    Err(Error::new(format!("this is a link to {}, which is missing", target.display()))
        .in_file(link)
        .remedy("mount its drive or create it, or set backup= to another folder"))
}

fn unwritable(error: Error) -> Error {
    error.remedy("set backup= to a folder that you may write")
}
