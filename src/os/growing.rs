//! Files that are written incrementally, because other programs read them as they grow.

use super::atomic::{append, append_in_place, file_length};
use super::is_special_file;
use super::paths::{discard, hidden_sibling, real_path, rename};
use crate::error::Error;
use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

/// Appends all of `lines` or none. The file is reopened each time, so that users can move it and
/// cloud mounts can upload it. If appending fails, as on rclone, the file is rewritten.
pub fn append_lines(path: &Path, lines: &[u8]) -> io::Result<()> {
    append(path, &starting_on_new_line(path, lines))
}

/// Like [`append_lines`], but fails instead of rewriting the file.
pub fn append_lines_in_place(path: &Path, lines: &[u8]) -> io::Result<()> {
    append_in_place(path, &starting_on_new_line(path, lines))
}

/// `lines`, after a newline if a power cut or an editor left the file without a final one.
fn starting_on_new_line<'a>(path: &Path, lines: &'a [u8]) -> Cow<'a, [u8]> {
    let mut last = [b'\n'];
    if file_length(path) > 0 {
        _ = File::open(path).and_then(|mut file| {
            file.seek(SeekFrom::End(-1))?;
            file.read_exact(&mut last)
        });
    }
    if last == [b'\n'] { lines.into() } else { [b"\n", lines].concat().into() }
}

/// The previous version of a file that is being written in place. It is kept as `.NAME.previous`
/// until this value is dropped.
#[derive(Debug)]
pub struct PreviousFile {
    path: PathBuf,
    hidden: Option<PathBuf>,
}

impl PreviousFile {
    /// Renames the file, and leaves an empty one with the same permissions. Special files and files
    /// that cannot be renamed, such as a container's mounts, stay where they are.
    pub fn hide(named: &Path) -> Self {
        let path = real_path(named);
        let move_earlier = || {
            let earlier =
                fs::metadata(&path).ok().filter(|file| file.is_file() && file.len() > 0)?;
            let hidden = hidden_sibling(&path, ".previous").ok()?;
            fs::rename(&path, &hidden).ok()?;
            _ = File::create(&path).and_then(|file| file.set_permissions(earlier.permissions()));
            Some(hidden)
        };
        Self { hidden: if is_special_file(named) { None } else { move_earlier() }, path }
    }

    /// Brings the earlier file back after `error`, and keeps the new one as `NAME.incomplete`.
    pub fn restore(&mut self, error: Error) -> Error {
        let Some(hidden) = self.hidden.take() else { return error };
        let incomplete = self.path.with_added_extension("incomplete");
        let has_new_content = fs::metadata(&self.path).is_ok_and(|file| file.len() > 0)
            && rename(&self.path, &incomplete).is_ok();
        if rename(&hidden, &self.path).is_err() {
            error.remedy(format!("the earlier file is now {}", hidden.display()))
        } else if has_new_content {
            error.remedy(format!("the earlier file stays, and the new is {}", incomplete.display()))
        } else {
            error
        }
    }
}

impl Drop for PreviousFile {
    fn drop(&mut self) {
        self.hidden.iter().for_each(|hidden| discard(hidden));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::fixture;

    #[test]
    fn lines_start_on_a_line_of_their_own() {
        let folder = fixture(&[("a", "unfinish")]);
        let path = folder.path().join("a");
        [b"one\n", b"two\n"].iter().for_each(|&line| append_lines(&path, line).unwrap());
        assert_eq!(fs::read_to_string(path).unwrap(), "unfinish\none\ntwo\n");
    }

    #[test]
    fn the_earlier_file_comes_back_only_after_a_failure() {
        let folder = fixture(&[("a", "old")]);
        let path = folder.path().join("a");
        let replace = |text| (PreviousFile::hide(&path), fs::write(&path, text).unwrap()).0;
        drop(replace("whole"));
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
        let error = replace("hal").restore(Error::new("full")).to_string();
        assert!(error.ends_with("a.incomplete"), "{error}");
        let texts = ["a", "a.incomplete"].map(|name| fs::read(folder.path().join(name)).unwrap());
        assert_eq!(texts, [&b"whole"[..], b"hal"]);
    }
}
