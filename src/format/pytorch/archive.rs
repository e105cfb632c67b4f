//! The zip archive of a `.pt`, whose entries lie uncompressed in one folder.

use crate::error::{Error, Result};
use crate::format::text::quote;
use crate::format::{limits, wrong_type};
use crate::os;
use std::collections::HashMap;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::path::Path;
use zip::{CompressionMethod, ZipArchive};

const ZIP_SIGNATURE: &[u8] = b"PK\x03\x04";
/// Before version 1.6, PyTorch wrote a row of pickles, of which the first is this number.
const LEGACY_SIGNATURE: &[u8] = b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
const SAVE_AGAIN: &str = "load it with PyTorch 1.6 or later, and write it again with torch.save";

pub fn damaged(cause: impl Display) -> Error {
    Error::new(format!("the checkpoint is damaged: {cause}")).remedy("get a whole copy")
}

/// Does not open a pipe, whose first bytes would be lost to its real reader.
pub fn is_zip(path: &Path) -> bool {
    let mut start = [0; ZIP_SIGNATURE.len()];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == ZIP_SIGNATURE
}

/// A part of a storage.
#[derive(Clone, Debug)]
pub struct Span {
    pub key: String,
    /// The storage's length according to the pickle.
    pub storage_bytes: u64,
    pub bytes: Range<u64>,
}

#[derive(Debug)]
pub struct Archive {
    file: File,
    /// The file's length.
    pub bytes: u64,
    zip: ZipArchive<BufReader<File>>,
    folder: String,
    /// Where in the file each entry lies whose checksum has been verified.
    verified: HashMap<String, Range<u64>>,
    verified_bytes: u64,
}

impl Archive {
    pub fn open(path: &Path) -> Result<Self> {
        let failed = |cause| Error::io("open the checkpoint", path, &cause);
        let metadata = path.metadata().map_err(|cause| {
            failed(cause).remedy("check the path; no .pt is downloaded by name")
        })?;
        if !metadata.is_file() {
            let error = Error::new("a checkpoint cannot be read from a folder or a pipe");
            return Err(error.remedy("name the .pt file itself"));
        }
        let file = File::open(path).map_err(failed)?;
        let mut start = Vec::new();
        (&file).take(256).read_to_end(&mut start).map_err(failed)?;
        check_signature(&start)?;
        let zip = ZipArchive::new(BufReader::new(file.try_clone().map_err(failed)?)).map_err(
            |cause| damaged(format!("it is cut short, or its index is broken ({cause})")),
        )?;
        let folder = zip.file_names().flatten().find_map(|name| {
            let (folder, rest) = name.split_once('/')?;
            (rest == "data.pkl").then(|| folder.to_owned())
        });
        let folder = folder.ok_or_else(|| {
            Error::new("this is a zip archive, but not a PyTorch checkpoint")
                .remedy("if there is a .pt file inside, unpack it")
        })?;
        let (bytes, verified) = (metadata.len(), HashMap::new());
        Ok(Self { file, bytes, zip, folder, verified, verified_bytes: 0 })
    }

    /// The bytes of the pickle, once it is clear that they describe what can be read here.
    pub fn pickle(&mut self) -> Result<Vec<u8>> {
        if self.index("constants.pkl").is_some() {
            return Err(Error::new("this is a TorchScript export, not a checkpoint")
                .remedy("use the .pt that it was exported from"));
        }
        if self.index("byteorder").is_some() && self.whole("byteorder")? != b"little" {
            return Err(Error::new("the checkpoint is not little-endian").remedy(SAVE_AGAIN));
        }
        self.whole("data.pkl")
    }

    pub fn read(&mut self, span: &Span) -> Result<Vec<u8>> {
        let name = format!("data/{}", span.key);
        let entry = self.locate(&name, u64::MAX)?;
        let (bytes, stated) = (entry.end - entry.start, span.storage_bytes);
        if bytes != stated {
            return Err(damaged(format!("{} has {bytes} bytes, not {stated}", quote(&name))));
        }
        self.bytes_at(entry.start + span.bytes.start..entry.start + span.bytes.end)
    }

    fn index(&self, name: &str) -> Option<usize> {
        self.zip.index_for_name(&format!("{}/{name}", self.folder))
    }

    fn whole(&mut self, name: &str) -> Result<Vec<u8>> {
        self.locate(name, limits::PICKLE_BYTES).and_then(|entry| self.bytes_at(entry))
    }

    fn bytes_at(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        os::read_mapped(&self.file, range.start, &mut bytes).map_err(damaged)?;
        Ok(bytes)
    }

    /// Finds an entry, and the first time verifies its checksum.
    fn locate(&mut self, name: &str, max_bytes: u64) -> Result<Range<u64>> {
        if let Some(range) = self.verified.get(name) {
            return Ok(range.clone());
        }
        let bad = |cause: &dyn Display| damaged(format!("{}: {cause}", quote(name)));
        let index = self.index(name).ok_or_else(|| bad(&"it is missing"))?;
        let entry = self.zip.by_index_raw(index).map_err(|cause| bad(&cause))?;
        if entry.compression() != CompressionMethod::Stored {
            return Err(Error::new("the checkpoint was unpacked and compressed again")
                .remedy("use the original file, or pack its folder with `zip -0 -r`"));
        }
        let (start, bytes, checksum) = (entry.data_start(), entry.size(), entry.crc32());
        drop(entry);
        if bytes > max_bytes {
            let (name, limit) = (quote(name), max_bytes >> 20);
            return Err(Error::new(format!("{name} is over the limit of {limit} MiB")));
        }
        // Entries that overlap would let a small file take long to verify.
        self.verified_bytes = self.verified_bytes.saturating_add(bytes);
        let start = start.filter(|start| start.saturating_add(bytes) <= self.bytes);
        let start = start.filter(|_| self.verified_bytes <= self.bytes);
        let start = start.ok_or_else(|| bad(&"it does not fit in the file"))?;
        // PyTorch can be told to save time by writing 0 for every checksum.
        if checksum != 0 {
            let mut entry = self.zip.by_index(index).map_err(|cause| bad(&cause))?;
            io::copy(&mut entry, &mut io::sink()).map_err(|cause| bad(&cause))?;
        }
        self.verified.insert(name.to_owned(), start..start + bytes);
        Ok(start..start + bytes)
    }
}

fn check_signature(start: &[u8]) -> Result<()> {
    if start.starts_with(ZIP_SIGNATURE) {
        return Ok(());
    }
    wrong_type::check_signature(start, "a PyTorch checkpoint")?;
    Err(if start.starts_with(LEGACY_SIGNATURE) {
        Error::new("the checkpoint has the format of PyTorch before 1.6").remedy(SAVE_AGAIN)
    } else if ZIP_SIGNATURE.starts_with(start) {
        damaged(format!("it has only {} bytes", start.len()))
    } else {
        Error::new("this is not a PyTorch checkpoint")
            .remedy("use a .pt that training wrote, such as best.pt")
    })
}
