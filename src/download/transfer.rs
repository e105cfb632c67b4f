//! Saves a download. It gets its name only once it is whole and checked.

use super::Downloader;
use super::checksum::Checksum;
use super::client::{Client, Reply};
use crate::error::{Error, Result};
use crate::os::{self, FileLock, StagedFile, errln};
use crate::report::progress::PercentProgress;
use std::io::{Read, Write};
use std::path::Path;
use std::time::Duration;

const PIECE_BYTES: usize = 1 << 16;
/// Smaller files, such as a config, come without a word.
const ANNOUNCED_BYTES: u64 = 1 << 16;
const LOCK_POLL: Duration = Duration::from_millis(100);
const CACHE_REMEDY: &str = "HF_HOME moves the cache of backbones, and XDG_CACHE_HOME every cache";

impl Downloader<'_> {
    /// Nothing is fetched if `path` has that checksum already.
    pub(super) fn save(
        self,
        client: &Client<'_>,
        address: &str,
        path: &Path,
        checksum: Option<&Checksum>,
    ) -> Result<()> {
        let is_saved = || checksum.is_some_and(|checksum| checksum.matches(path));
        if is_saved() {
            return Ok(());
        }
        let _lock = self.lock(path).map_err(with_cache_remedy)?;
        // Another process may have saved it meanwhile.
        if is_saved() {
            return Ok(());
        }
        let reply = client.get(address)?.successful()?;
        let (address, mut received) = (reply.address.clone(), Ok(()));
        let staged = StagedFile::write(path, |to| {
            received = self.receive(reply, path, to);
            Ok(())
        });
        received.map_err(with_cache_remedy)?;
        let staged = staged.map_err(with_cache_remedy)?;
        if let Some(stated) = checksum {
            let found = stated.of_file(staged.content())?;
            if found != *stated {
                let cause = format!("the download has the checksum {found}, and not {stated}");
                return Err(Error::new(cause).in_file(&address).remedy(
                    "try again; if that fails too, the file has changed or a proxy alters it, so \
                     get a copy that you trust and name that",
                ));
            }
        }
        staged.publish()
    }

    /// Waits for any other process that downloads `path`, such as another MPI rank.
    fn lock(self, path: &Path) -> Result<FileLock> {
        os::create_folder_of(path)?;
        let name = path.file_name().unwrap_or_default().display();
        loop {
            match FileLock::try_acquire(&path.with_file_name(format!(".{name}.lock")))? {
                Some(lock) => return Ok(lock),
                None => self.check_stop()?,
            }
            std::thread::sleep(LOCK_POLL);
        }
    }

    fn receive(self, reply: Reply, path: &Path, to: &mut dyn Write) -> Result<()> {
        let (address, length) = (reply.address, reply.body.content_length());
        let is_shown = !self.quiet && length.is_none_or(|length| length >= ANNOUNCED_BYTES);
        if is_shown {
            let size = length.map(|length| format!(" ({})", megabytes(length)));
            errln!("Downloading {}{}", address.display(), size.unwrap_or_default());
        }
        let (mut body, mut progress) =
            (reply.body.into_reader(), PercentProgress::new("Downloading"));
        let (mut piece, mut done) = (vec![0; PIECE_BYTES], 0);
        loop {
            self.check_stop()?;
            let count = body.read(&mut piece).map_err(|cause| {
                let cause = format!("the download broke off after {}: {cause}", megabytes(done));
                Error::new(cause).in_file(&address).remedy("check the network, and try again")
            })?;
            if count == 0 {
                return Ok(());
            }
            to.write_all(&piece[..count])
                .map_err(|cause| Error::io("write the file", path, &cause))?;
            done += count as u64;
            if let Some(length) = length.filter(|_| is_shown) {
                progress.show(done as usize, length as usize);
            }
        }
    }

    fn check_stop(self) -> Result<()> {
        match (self.should_stop)() {
            true => Err(Error::new("the download was stopped").remedy("run the job again")),
            false => Ok(()),
        }
    }
}

pub fn megabytes(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / 1e6)
}

pub(super) fn with_cache_remedy(error: Error) -> Error {
    if error.has_remedy() { error } else { error.remedy(CACHE_REMEDY) }
}
