//! The two checksums by which the hub names a file. Published weights have the first.

use crate::error::{Error, Result};
use ring::digest::{Algorithm, Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};
use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

/// In lower-case hexadecimal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Checksum {
    Sha256(String),
    /// Git's name for a small file: the SHA-1 of its length and its content.
    GitBlob(String),
}

pub fn is_hexadecimal(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl Checksum {
    pub fn parse(text: &str) -> Option<Self> {
        match text.len() {
            64 if is_hexadecimal(text) => Some(Self::Sha256(text.to_lowercase())),
            40 if is_hexadecimal(text) => Some(Self::GitBlob(text.to_lowercase())),
            _ => None,
        }
    }

    pub fn sha256_of(path: &Path) -> Result<Self> {
        digest(path, &SHA256, |_| String::new()).map(Self::Sha256)
    }

    /// The file's checksum of the same kind as this one.
    pub fn of_file(&self, path: &Path) -> Result<Self> {
        let header = |length| format!("blob {length}\0");
        match self {
            Self::Sha256(_) => Self::sha256_of(path),
            Self::GitBlob(_) => digest(path, &SHA1_FOR_LEGACY_USE_ONLY, header).map(Self::GitBlob),
        }
    }

    pub fn matches(&self, path: &Path) -> bool {
        self.of_file(path).is_ok_and(|found| found == *self)
    }
}

impl fmt::Display for Checksum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Sha256(digits) | Self::GitBlob(digits)) = self;
        f.write_str(digits)
    }
}

/// Hashes what `header` makes of the file's length, and then the file.
fn digest(path: &Path, kind: &'static Algorithm, header: fn(u64) -> String) -> Result<String> {
    let hash = || -> io::Result<_> {
        let (file, mut context) = (File::open(path)?, Context::new(kind));
        context.update(header(file.metadata()?.len()).as_bytes());
        let mut file = BufReader::with_capacity(1 << 16, file);
        while let piece @ [_, ..] = file.fill_buf()? {
            context.update(piece);
            let length = piece.len();
            file.consume(length);
        }
        Ok(context.finish())
    };
    let hash = hash().map_err(|cause| Error::io("read the file", path, &cause))?;
    Ok(hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From `sha256sum` and `git hash-object`.
    #[test]
    fn checksums_are_those_of_other_tools() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for digits in [
            "BA7816BF8F01CFEA414140DE5DAE2223B00361A396177A9CB410FF61F20015AD",
            "f2ba8f84ab5c1bce84a7b441cb1959cfc7093b7f",
        ] {
            let checksum = Checksum::parse(digits).unwrap();
            for (content, matches) in [("abc", true), ("abd", false), ("", false)] {
                std::fs::write(&file, content).unwrap();
                assert_eq!(checksum.matches(file.path()), matches);
            }
        }
        assert_eq!(Checksum::parse(&"../x".repeat(10)), None);
    }
}
