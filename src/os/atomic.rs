//! Atomic replacement of files: write a temporary file, sync it, close it, and rename it.
//!
//! NFS and rclone report a full disk only when the file is closed, and VirtualBox's shared folders
//! cannot rename a file that is open.

use super::paths::{discard, hidden_sibling, real_path};
use super::{create_in_place, is_special_file};
use crate::error::{Error, Result};
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::os::fd::IntoRawFd;
use std::path::{Path, PathBuf};

/// Replaces `path` by what `write` produces. After a failure or a kill at any instant, `path` is
/// either as it was or complete. Links are followed; a pipe or a device is written directly.
pub fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    replace(path, write).map_err(|cause| write_error(path, &cause))
}

fn replace(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    // Other processes may be writing the same name.
    let suffix = format!(".{:08x}.partial", RandomState::new().hash_one(std::process::id()) as u32);
    StagedFile::create(path, &suffix, write)?.put_in_place()
}

/// A file's new content, kept in a hidden file until `publish` renames it or a drop deletes it.
///
/// The caller must exclude other writers: the hidden name is fixed, so that the next write replaces
/// what a killed process left behind.
#[derive(Debug)]
pub struct StagedFile {
    path: PathBuf,
    /// The hidden file, or `None` for a pipe or a device, which is written directly.
    partial: Option<PathBuf>,
}

impl StagedFile {
    pub fn write(
        path: &Path,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<Self> {
        Self::create(path, ".partial", write).map_err(|cause| write_error(path, &cause))
    }

    /// Starts an empty file to append to. No descriptor stays open.
    pub fn begin(path: &Path) -> Result<Self> {
        if is_special_file(path) {
            return Ok(Self { path: path.to_owned(), partial: None });
        }
        Self::write(path, |_| Ok(()))
    }

    pub fn append(&self, bytes: &[u8]) -> Result<()> {
        append(self.content(), bytes).map_err(|cause| write_error(&self.path, &cause))
    }

    /// The file that holds what has been written.
    pub fn content(&self) -> &Path {
        self.partial.as_ref().unwrap_or(&self.path)
    }

    pub fn publish(mut self) -> Result<()> {
        // `append` does not sync, so sync here.
        let synced = self.partial.iter().try_for_each(|partial| sync(&File::open(partial)?));
        synced.and_then(|()| self.put_in_place()).map_err(|cause| write_error(&self.path, &cause))
    }

    fn create(
        named: &Path,
        suffix: &str,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<Self> {
        if is_special_file(named) {
            write_synced(create_in_place(named)?, write)?;
            return Ok(Self { path: named.to_owned(), partial: None });
        }
        let path = real_path(named);
        let partial = hidden_sibling(&path, suffix)?;
        discard(&partial);
        let (file, partial) = match File::options().write(true).create_new(true).open(&partial) {
            // A writable file may be mounted into a container's read-only folder.
            Err(cause) if is_not_writable(&cause) && path.is_file() => {
                tempfile::NamedTempFile::new().map_err(|_| cause)?.keep()?
            }
            created => {
                let file = created?;
                // Some mounts (FAT, cloud drives) have no permissions to keep.
                _ = fs::metadata(&path).and_then(|old| file.set_permissions(old.permissions()));
                (file, partial)
            }
        };
        let staged = Self { path, partial: Some(partial) };
        write_synced(file, write).map(|()| staged)
    }

    fn put_in_place(&mut self) -> io::Result<()> {
        let Some(partial) = &self.partial else { return Ok(()) };
        let is_in_same_folder = partial.parent() == self.path.parent();
        match fs::rename(partial, &self.path) {
            // A file that is itself a mount point cannot be replaced, only written.
            Err(cause) if cause.kind() == ErrorKind::ResourceBusy || !is_in_same_folder => {
                let (mut content, file) = (File::open(partial)?, File::create(&self.path)?);
                write_synced(file, |out| io::copy(&mut content, out).map(drop)).map_err(|cause| {
                    let whole = self.partial.take().unwrap_or_default();
                    io::Error::other(format!("{cause}; its content is in {}", whole.display()))
                })
            }
            renamed => {
                renamed?;
                self.partial = None;
                // Makes the rename survive a power cut, on the file systems that can sync a folder.
                _ = File::open(self.path.with_file_name(".")).and_then(|folder| folder.sync_all());
                Ok(())
            }
        }
    }
}

impl Drop for StagedFile {
    fn drop(&mut self) {
        self.partial.iter().for_each(|partial| discard(partial));
    }
}

fn is_not_writable(cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem)
}

fn write_synced(
    file: File,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let mut writer = BufWriter::with_capacity(1 << 16, file);
    write(&mut writer)?;
    sync_and_close(writer.into_inner()?)
}

/// Reports the write errors that some file systems delay until a sync or a close.
pub fn sync_and_close(file: File) -> io::Result<()> {
    sync(&file).and_then(|()| close(file))
}

fn sync(file: &File) -> io::Result<()> {
    // Pipes, and some FUSE and SMB mounts, cannot sync.
    let unsupported = [libc::EINVAL, libc::ENOTSUP, libc::ENOSYS].map(Some);
    file.sync_all().or_else(|cause| {
        if unsupported.contains(&cause.raw_os_error()) { Ok(()) } else { Err(cause) }
    })
}

/// Closes the file and returns any error, which dropping a `File` would discard.
fn close(file: File) -> io::Result<()> {
    // SAFETY: the descriptor is ours, and is not used again.
    match unsafe { libc::close(file.into_raw_fd()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

fn write_error(path: &Path, cause: &io::Error) -> Error {
    Error::io("write the file", path, cause)
}

pub(super) fn file_length(path: &Path) -> u64 {
    fs::metadata(path).map_or(0, |file| file.len())
}

pub(super) fn append(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let length = file_length(path);
    append_in_place(path, bytes).or_else(|cause| {
        replace(path, |out| {
            let is_whole =
                length == 0 || io::copy(&mut File::open(path)?.take(length), out)? == length;
            if is_whole { out.write_all(bytes) } else { Err(cause) }
        })
    })
}

pub(super) fn append_in_place(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::options().append(true).create(true).open(path)?;
    let length = file.metadata()?.len();
    file.write_all(bytes).inspect_err(|_| _ = file.set_len(length))?;
    close(file)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::fixture;

    fn file_count(folder: &Path) -> usize {
        fs::read_dir(folder).unwrap().count()
    }

    #[test]
    fn a_failed_write_leaves_the_old_file_and_nothing_else() {
        let folder = fixture(&[("a", "old")]);
        let path = folder.path().join("a");
        let error = write_atomically(&path, |to| {
            to.write_all(&[0; 100_000])?;
            Err(io::Error::from_raw_os_error(libc::ENOSPC))
        });
        assert!(error.unwrap_err().to_string().contains("No space left"));
        assert_eq!(fs::read(path).unwrap(), b"old");
        assert_eq!(file_count(folder.path()), 1);
    }

    #[test]
    fn links_are_followed_and_leftovers_reused() {
        let folder = fixture(&[("a", "old"), (".a.partial", "left by a killed run")]);
        let link = folder.path().join("link");
        std::os::unix::fs::symlink("a", &link).unwrap();
        StagedFile::write(&link, |to| to.write_all(b"new")).unwrap().publish().unwrap();
        assert_eq!(fs::read(folder.path().join("a")).unwrap(), b"new");
        assert!(link.is_symlink());
        assert_eq!(file_count(folder.path()), 2);
    }

    #[test]
    fn a_link_to_nothing_yet_gets_its_target() {
        let folder = fixture(&[("drive/other", "")]);
        let link = folder.path().join("link");
        std::os::unix::fs::symlink("drive/a", &link).unwrap();
        write_atomically(&link, |to| to.write_all(b"new")).unwrap();
        assert_eq!(fs::read(folder.path().join("drive/a")).unwrap(), b"new");
    }

    #[test]
    fn writers_of_one_name_do_not_mix() {
        let folder = fixture(&[]);
        let path = &folder.path().join("a");
        std::thread::scope(|scope| {
            for byte in 0..4 {
                scope.spawn(move || {
                    for _ in 0..5 {
                        write_atomically(path, |to| to.write_all(&vec![byte; 200_000])).unwrap();
                        let seen = fs::read(path).unwrap();
                        assert!(seen == vec![seen[0]; 200_000]);
                    }
                });
            }
        });
    }
}
