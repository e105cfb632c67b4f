//! A `.safetensors` file: the length of a JSON header, that header, and the tensors' values.

use super::list::has_extension;
use super::text::quote;
use super::{limits, wrong_type};
use crate::error::{Error, Result};
use crate::os;
use half::{bf16, f16};
use safetensors::tensor::{Dtype, Metadata, TensorInfo};
use serde_json::{Value, json};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// What the weights are called in a model's folder.
pub const FILE_IN_FOLDER: &str = "model.safetensors";
const LENGTH_BYTES: u64 = 8;
const SIGNATURE_BYTES: u64 = 256;

pub fn has_safetensors_extension(path: &Path) -> bool {
    has_extension(path, &["safetensors"])
}

/// Whether `path` is to be read as safetensors: a file with that extension, or a model's folder.
pub fn is_safetensors(path: &Path) -> bool {
    path.is_dir() || has_safetensors_extension(path)
}

/// Writes what precedes the values of `tensors`, which are F32, in a fixed order.
pub fn write_header<'a>(
    to: &mut dyn Write,
    metadata: Vec<(&str, String)>,
    tensors: impl Iterator<Item = (&'a str, Vec<usize>)>,
) -> io::Result<()> {
    let (mut header, mut end) = (json!({ "__metadata__": Value::from_iter(metadata) }), 0);
    for (name, shape) in tensors {
        let start = end;
        end += shape.iter().product::<usize>() * size_of::<f32>();
        header[name] = json!(TensorInfo { dtype: Dtype::F32, shape, data_offsets: (start, end) });
    }
    let mut header = header.to_string().into_bytes();
    // Readers map the values, and so want them aligned.
    header.resize(header.len().next_multiple_of(LENGTH_BYTES as usize), b' ');
    limits::check(header.len(), limits::SETTINGS_BYTES as usize, "bytes of cfg and names")
        .map_err(io::Error::other)?;
    to.write_all(&(header.len() as u64).to_le_bytes())?;
    to.write_all(&header)
}

/// An open file. Its values stay there until they are read.
#[derive(Debug)]
pub struct SafetensorsFile {
    pub path: PathBuf,
    file: File,
    header: Metadata,
    /// Where the values start.
    data: u64,
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::new(format!("the safetensors file is damaged: {cause}")).remedy("download it again")
}

impl SafetensorsFile {
    /// Opens a file, or the one in a model's folder.
    pub fn open(path: &Path) -> Result<Self> {
        if !path.is_dir() {
            return Self::open_file(path).map_err(|error| error.in_file(path));
        }
        let file = path.join(FILE_IN_FOLDER);
        if !file.exists() {
            let error = Error::new(format!("this is a folder, and it has no {FILE_IN_FOLDER}"));
            return Err(error.in_file(path).remedy(
                "name a weights file, or a model that timm or transformers saved as one such file",
            ));
        }
        Self::open_file(&file).map_err(|error| error.in_file(&file))
    }

    fn open_file(path: &Path) -> Result<Self> {
        let failed = |cause| Error::io("open the weights", path, &cause);
        // Opening a pipe would wait for its writer.
        if !fs::metadata(path).map_err(failed)?.is_file() {
            return Err(Error::new("this is not a plain file").remedy("save the weights to one"));
        }
        let file = File::open(path).map_err(failed)?;
        let bytes = file.metadata().map_err(failed)?.len();
        let read = |offset, count: u64| {
            let mut part = vec![0; count as usize];
            os::read_mapped(&file, offset, &mut part).map(|()| part).map_err(failed)
        };
        let start = read(0, bytes.min(SIGNATURE_BYTES))?;
        let length = start.first_chunk().map(|&length| u64::from_le_bytes(length));
        let Some(length) = length.filter(|&length| length <= limits::SETTINGS_BYTES) else {
            wrong_type::check_signature(&start, "a safetensors file")?;
            return Err(damaged("it does not start with the length of a header"));
        };
        let data = LENGTH_BYTES + length;
        if data > bytes {
            return Err(damaged("it ends within its header"));
        }
        // This also checks that the tensors fill the data, and that each has the bytes of its shape.
        let header: Metadata = serde_json::from_slice(&read(LENGTH_BYTES, length)?)
            .map_err(|cause| damaged(format!("its header has {}", quote(&cause.to_string()))))?;
        let (stated, found) = (header.data_len() as u64, bytes - data);
        if stated != found {
            return Err(damaged(format!("it has {found} bytes of values, and not {stated}")));
        }
        Ok(Self { path: path.to_owned(), file, header, data })
    }

    /// In the order of their values.
    pub fn names(&self) -> Vec<String> {
        self.header.offset_keys()
    }

    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.header.metadata().as_ref()?.get(key).map(String::as_str)
    }

    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.header.info(name).map(|tensor| &tensor.shape[..])
    }

    /// Fills `into` with a tensor's values from number `first` on. NaN and infinity are refused.
    pub fn read(&self, name: &str, first: usize, into: &mut [f32]) -> Result<()> {
        let tensor = self.header.info(name).ok_or_else(|| damaged("a tensor is missing"));
        let read = tensor.and_then(|tensor| match tensor.dtype {
            Dtype::F32 => self.convert(tensor, first, into, f32::from_le_bytes),
            Dtype::F16 => self.convert(tensor, first, into, |x| f16::from_le_bytes(x).to_f32()),
            Dtype::BF16 => self.convert(tensor, first, into, |x| bf16::from_le_bytes(x).to_f32()),
            other => Err(Error::new(format!("{} holds values of type {other:?}", quote(name)))
                .remedy("use weights in F32, F16 or BF16, from before any quantisation")),
        });
        read.map_err(|error| error.in_file(&self.path))?;
        if into.iter().any(|value| !value.is_finite()) {
            return Err(damaged(format!("{} has NaN or infinity", quote(name))).in_file(&self.path));
        }
        Ok(())
    }

    fn convert<const BYTES: usize>(
        &self,
        tensor: &TensorInfo,
        first: usize,
        into: &mut [f32],
        value: impl Fn([u8; BYTES]) -> f32,
    ) -> Result<()> {
        let (start, end) = tensor.data_offsets;
        if first + into.len() > (end - start) / BYTES {
            return Err(damaged("a tensor is too short"));
        }
        let mut stored = vec![[0; BYTES]; into.len()];
        let offset = self.data + (start + first * BYTES) as u64;
        os::read_mapped(&self.file, offset, stored.as_flattened_mut())
            .map_err(|cause| Error::io("read the weights", &self.path, &cause))?;
        into.iter_mut().zip(stored).for_each(|(into, bytes)| *into = value(bytes));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADER: &str = r#"{"__metadata__":{"format":"pt"},
        "a":{"dtype":"F32","shape":[2,1],"data_offsets":[0,8]},
        "b":{"dtype":"F16","shape":[2],"data_offsets":[8,12]},
        "c":{"dtype":"BF16","shape":[2],"data_offsets":[12,16]},
        "d":{"dtype":"I8","shape":[],"data_offsets":[16,17]}}"#;
    /// 1 and -2.5 in each of the three formats, and then an integer.
    const VALUES: &[u8] = b"\0\0\x80\x3f\0\0\x20\xc0\0\x3c\0\xc1\x80\x3f\x20\xc0\x07";

    fn bytes(header: &str, values: &[u8]) -> Vec<u8> {
        [&(header.len() as u64).to_le_bytes(), header.as_bytes(), values].concat()
    }

    fn open(bytes: &[u8]) -> Result<SafetensorsFile> {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, bytes).unwrap();
        SafetensorsFile::open(file.path())
    }

    fn values(file: &SafetensorsFile, name: &str) -> Result<Vec<f32>> {
        let mut values = vec![0.0; file.shape(name).unwrap().iter().product()];
        file.read(name, 0, &mut values).map(|()| values)
    }

    #[test]
    fn floats_of_each_width_are_read() {
        let file = open(&bytes(HEADER, VALUES)).unwrap();
        assert_eq!(file.names(), ["a", "b", "c", "d"]);
        for name in ["a", "b", "c"] {
            assert_eq!(values(&file, name).unwrap(), [1.0, -2.5]);
            let mut last = [0.0];
            file.read(name, 1, &mut last).unwrap();
            assert_eq!(last, [-2.5]);
            assert!(file.read(name, 2, &mut last).is_err());
        }
        assert!(
            values(&file, "d").unwrap_err().to_string().contains("type I8; use weights in F32")
        );
    }

    #[test]
    fn faults_are_named() {
        let edited = |from, to| bytes(&HEADER.replace(from, to), VALUES);
        let infinite = [&f32::INFINITY.to_le_bytes(), &VALUES[4..]].concat();
        for (bytes, message) in [
            (vec![], "does not start with the length of a header"),
            (vec![255; 99], "does not start with the length of a header"),
            (b"version https://git-lfs.github.com/spec/v1".to_vec(), "git lfs pull"),
            (b"<!DOCTYPE html>".to_vec(), "an HTML page"),
            (bytes(HEADER, VALUES)[..50].to_vec(), "ends within its header"),
            (bytes(HEADER, &VALUES[..9]), "9 bytes of values, and not 17; download it again"),
            (edited("[2,1]", "[2,2]"), "its header has"),
            (edited("[2,1]", "[4294967296,4294967296]"), "its header has"),
            (edited("[8,12]", "[4,8]"), "its header has"),
            (bytes(&"[".repeat(99_999), &[]), "its header has"),
            (bytes(HEADER, &infinite), "`a` has NaN or infinity"),
        ] {
            let error = open(&bytes).and_then(|file| values(&file, "a")).unwrap_err();
            assert!(error.has_remedy() && error.to_string().contains(message), "{error}");
        }
    }

    #[test]
    fn a_changed_file_is_read_within_its_length_or_refused_with_a_remedy() {
        const WORDS: [&str; 8] =
            ["0", "1", "-1", "1e9", "18446744073709551615", "2305843009213693952", "0,3", "[]"];
        let (mut random, mut opened) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..2000 {
            let mut header = HEADER.to_owned();
            if random.bool() {
                let digits: Vec<_> = header.match_indices(char::is_numeric).map(|m| m.0).collect();
                let at = random.choice(digits).unwrap();
                header.replace_range(at..=at, random.choice(WORDS).unwrap());
            }
            let mut changed = bytes(&header, VALUES);
            let at = random.usize(..changed.len());
            match random.u8(..3) {
                0 => changed[at] = random.u8(..),
                1 => changed.truncate(at),
                _ => {}
            }
            let read_all = |file: SafetensorsFile| {
                opened += 1;
                for name in file.names() {
                    assert!(file.shape(&name).unwrap().iter().product::<usize>() < changed.len());
                    assert!(values(&file, &name)?.iter().all(|value| value.is_finite()));
                }
                Ok(())
            };
            let error = open(&changed).and_then(read_all).unwrap_err();
            assert!(error.has_remedy(), "{error}");
        }
        assert!((200..1000).contains(&opened), "{opened}");
    }
}
