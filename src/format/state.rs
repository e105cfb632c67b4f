//! The state file: what an exact resume needs besides the weights. `docs/state.md` gives the
//! layout. Arrays are streamed, so that the optimiser's state is never in memory twice.

use crate::error::{Error, Result};
use bytemuck::{Pod, Zeroable};
use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use xxhash_rust::xxh3::Xxh3Default;

const MAGIC: [u8; 12] = *b"darknetstate";
const VERSION: u32 = 2;
const RECORD_TAG: [u8; 8] = *b"run     ";
/// Version 1's record ends before `Record::iteration`.
const RECORD_BYTES_OF_VERSION_1: usize = std::mem::offset_of!(Record, iteration);
const MAX_SECTIONS: usize = 256;

const _: () = assert!(cfg!(target_endian = "little"), "files are written as memory lies");

/// The scalar state of a run. A score that does not exist yet is NaN, except where noted.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
pub struct Record {
    /// The checksum of the weights file to which this state belongs.
    pub weights: u64,
    pub seed: u64,
    pub batch: u64,
    /// The subdivisions that the cfg asked for. `subdivisions` is what the run used.
    pub asked_subdivisions: u64,
    pub subdivisions: u64,
    /// Identifies the validation set and the settings of the scores below.
    pub validation_fingerprint: u64,
    /// The checksum of the `_best` file whose score is `best_file_score`.
    pub best_file: u64,
    pub best_file_score: f32,
    pub best_map: f32,
    pub map: f32,
    pub average_loss: f32,
    pub evaluations_since_best: u64,
    /// In a run by epochs: the iterations completed, and the images of an epoch. Otherwise 0.
    pub iteration: u64,
    pub epoch_images: u64,
    /// 0 for Darknet's optimisers, 1 for AdamW, 2 for Nesterov SGD and 3 for MuSGD.
    pub optimizer: u32,
    /// 1 if the weights file holds the moving average, and `Array::LiveWeights` the weights.
    pub holds_average: u32,
    /// 0 if they have not been measured.
    pub best_map50_95: f32,
    pub map50_95: f32,
    /// The iterations that had been completed when the optimiser's moments were last 0.
    pub moments_start: u64,
    /// The epoch, from 1, of the highest score. 0 if there is none, or the run has no epochs.
    pub best_epoch: u64,
}

/// The sections that hold floats. A missing section reads as empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Array {
    /// Pairs of iteration and value.
    LossHistory,
    MapHistory,
    Map50To95History,
    /// `Momentum` and the next three follow the trainable weights in `.weights` order.
    Momentum,
    Variance,
    MuonMomentum,
    Average,
    /// In float16 training: the loss scale, and the number of updates since it changed.
    LossScale,
    /// The weights that training goes on from, if the weights file holds their moving average.
    LiveWeights,
}

impl Array {
    pub const ALL: [Self; 9] = [
        Self::LossHistory,
        Self::MapHistory,
        Self::Map50To95History,
        Self::Momentum,
        Self::Variance,
        Self::MuonMomentum,
        Self::Average,
        Self::LossScale,
        Self::LiveWeights,
    ];

    const fn tag(self) -> [u8; 8] {
        *match self {
            Self::LossHistory => b"losses  ",
            Self::MapHistory => b"maps    ",
            Self::Map50To95History => b"maps5095",
            Self::Momentum => b"momentum",
            Self::Variance => b"variance",
            Self::MuonMomentum => b"muon    ",
            Self::Average => b"average ",
            Self::LossScale => b"scale   ",
            Self::LiveWeights => b"weights ",
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Preamble {
    magic: [u8; 12],
    version: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct SectionHeader {
    tag: [u8; 8],
    bytes: u64,
}

/// A writer that computes the checksum of all that is written through it.
pub struct Checksummed<W> {
    inner: W,
    hasher: Xxh3Default,
}

impl<W: Write> Checksummed<W> {
    pub fn new(inner: W) -> Self {
        Self { inner, hasher: Xxh3Default::new() }
    }

    pub fn checksum(&self) -> u64 {
        self.hasher.digest()
    }
}

impl<W: Write> Write for Checksummed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.inner.write(bytes)?;
        self.hasher.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

fn checksum_of(mut bytes: impl Read) -> io::Result<u64> {
    let mut sink = Checksummed::new(io::sink());
    io::copy(&mut bytes, &mut sink)?;
    Ok(sink.checksum())
}

pub fn checksum_of_file(path: &Path) -> Result<u64> {
    File::open(path).and_then(checksum_of).map_err(|cause| Error::io("read the file", path, &cause))
}

/// Compares two files by checksum. Returns false if either cannot be read.
pub fn have_same_bytes(one: &Path, other: &Path) -> bool {
    checksum_of_file(one).is_ok_and(|sum| checksum_of_file(other) == Ok(sum))
}

pub struct StateWriter<'a>(Checksummed<&'a mut dyn Write>);

impl<'a> StateWriter<'a> {
    pub fn begin(out: &'a mut dyn Write, record: Record) -> io::Result<Self> {
        let mut out = Checksummed::new(out);
        out.write_all(bytemuck::bytes_of(&Preamble { magic: MAGIC, version: VERSION }))?;
        let header = SectionHeader { tag: RECORD_TAG, bytes: size_of::<Record>() as u64 };
        out.write_all(bytemuck::bytes_of(&header))?;
        out.write_all(bytemuck::bytes_of(&record))?;
        Ok(Self(out))
    }

    /// The caller must then write exactly `floats` floats to the returned writer.
    pub fn begin_array(&mut self, array: Array, floats: usize) -> io::Result<&mut dyn Write> {
        let header = SectionHeader { tag: array.tag(), bytes: (floats * size_of::<f32>()) as u64 };
        self.0.write_all(bytemuck::bytes_of(&header))?;
        Ok(&mut self.0)
    }

    pub fn add_array(&mut self, array: Array, floats: &[f32]) -> io::Result<()> {
        self.begin_array(array, floats.len())?.write_all(bytemuck::cast_slice(floats))
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.0.write_all(&self.0.checksum().to_le_bytes())
    }
}

#[derive(Debug)]
pub enum Unusable {
    /// The file is intact, and so worth keeping.
    FromLaterRelease(Error),
    Broken(Error),
}

/// An open state file whose checksum is right.
#[derive(Debug)]
pub struct StateFile {
    path: PathBuf,
    file: File,
    record: Record,
    /// The byte range of each `Array` in the file.
    arrays: [Range<u64>; Array::ALL.len()],
}

impl StateFile {
    pub fn open(path: &Path) -> std::result::Result<Self, Unusable> {
        let unreadable = |cause| Unusable::Broken(Error::io("read the state", path, &cause));
        let broken = |cause| Unusable::Broken(Error::new(cause).in_file(path));
        let file = File::open(path).map_err(unreadable)?;
        let (record, arrays) = Default::default();
        let mut state = Self { path: path.to_owned(), file, record, arrays };
        let Ok(Preamble { magic: MAGIC, version }) = state.value_at(0) else {
            return Err(broken("this is not a state file"));
        };
        let Some(end) = state.checked_length().map_err(unreadable)? else {
            return Err(broken("the state is cut short or damaged"));
        };
        if version > VERSION {
            let cause =
                format!("the state has version {version}, and this program reads {VERSION}");
            return Err(Unusable::FromLaterRelease(Error::new(cause).in_file(path)));
        }
        state.find_sections(end).ok_or_else(|| broken("the state's sections are malformed"))?;
        Ok(state)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn record(&self) -> Record {
        self.record
    }

    pub fn floats(&self, array: Array) -> usize {
        let Range { start, end } = self.arrays[array as usize];
        (end - start) as usize / size_of::<f32>()
    }

    /// Fills `into` from `array`, skipping the first `offset` floats.
    pub fn read(&self, array: Array, offset: usize, into: &mut [f32]) -> Result<()> {
        if offset.saturating_add(into.len()) > self.floats(array) {
            return Err(Error::new("the state holds too few values").in_file(&self.path));
        }
        let start = self.arrays[array as usize].start + (offset * size_of::<f32>()) as u64;
        self.file
            .read_exact_at(bytemuck::cast_slice_mut(into), start)
            .map_err(|cause| Error::io("read the state", &self.path, &cause))
    }

    fn value_at<T: Pod>(&self, offset: u64) -> io::Result<T> {
        let mut value = T::zeroed();
        let bytes = bytemuck::bytes_of_mut(&mut value);
        self.file.read_exact_at(bytes, offset).map(|()| value)
    }

    /// The file's length without its final checksum, or `None` if the checksum is wrong.
    fn checked_length(&self) -> io::Result<Option<u64>> {
        let length = self.file.metadata()?.len();
        let length = length.saturating_sub(size_of::<u64>() as u64);
        let checksum = checksum_of((&self.file).take(length))?;
        Ok((checksum == self.value_at::<u64>(length)?).then_some(length))
    }

    /// Skips unknown sections and the end of a longer record, which a later release may add.
    fn find_sections(&mut self, end: u64) -> Option<()> {
        let (mut offset, mut record) = (size_of::<Preamble>() as u64, None);
        for _ in 0..MAX_SECTIONS {
            let SectionHeader { tag, bytes } = self.value_at(offset).ok()?;
            let start = offset + size_of::<SectionHeader>() as u64;
            offset = start.checked_add(bytes).filter(|&next| next <= end)?;
            if tag == RECORD_TAG && bytes >= RECORD_BYTES_OF_VERSION_1 as u64 {
                let known = (bytes as usize).min(size_of::<Record>());
                let fields = bytemuck::bytes_of_mut(record.insert(Record::default()));
                self.file.read_exact_at(&mut fields[..known], start).ok()?;
            } else if let Some(&array) = Array::ALL.iter().find(|array| array.tag() == tag) {
                self.arrays[array as usize] = start..offset;
            }
            if offset == end {
                return record.map(|record| self.record = record);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rng::{Purpose, Rng};

    fn bytes_of_state(record: Record, arrays: &[(Array, &[f32])]) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut writer = StateWriter::begin(&mut bytes, record).unwrap();
        arrays.iter().for_each(|&(array, floats)| writer.add_array(array, floats).unwrap());
        writer.finish().unwrap();
        bytes
    }

    fn open(bytes: &[u8]) -> std::result::Result<StateFile, Unusable> {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(bytes).unwrap();
        StateFile::open(file.path())
    }

    fn with_checksum(parts: &[&[u8]]) -> Vec<u8> {
        let body = parts.concat();
        [&body[..], &xxhash_rust::xxh3::xxh3_64(&body).to_le_bytes()].concat()
    }

    #[test]
    fn the_layout_is_the_documented_one() {
        let plain = Record { seed: 9, evaluations_since_best: 3, ..Record::default() };
        let newer = Record { iteration: 7, epoch_images: 5, optimizer: 3, ..plain };
        let newer = Record { moments_start: 4, best_epoch: 2, ..newer };
        for (record, newer_words) in [(plain, [0_u64; 6]), (newer, [7, 5, 3, 0, 4, 2])] {
            let expected = with_checksum(&[
                b"darknetstate\x02\0\0\0run     \x80\0\0\0\0\0\0\0",
                bytemuck::bytes_of(&[0_u64, 9, 0, 0, 0, 0, 0, 0, 0, 3]),
                bytemuck::bytes_of(&newer_words),
                b"momentum\x04\0\0\0\0\0\0\0\0\0\x80\x3f",
            ]);
            assert_eq!(bytes_of_state(record, &[(Array::Momentum, &[1.0])]), expected);
            assert_eq!(open(&expected).unwrap().record(), record);
        }
    }

    #[test]
    fn version_1_reads_with_the_newer_fields_0() {
        let bytes = with_checksum(&[
            b"darknetstate\x01\0\0\0run     \x50\0\0\0\0\0\0\0",
            bytemuck::bytes_of(&[0_u64, 9, 0, 0, 0, 0, 0, 0, 0, 3]),
            b"momentum\x04\0\0\0\0\0\0\0\0\0\x80\x3f",
        ]);
        let (state, mut momentum) = (open(&bytes).unwrap(), [0.0]);
        state.read(Array::Momentum, 0, &mut momentum).unwrap();
        let record = Record { seed: 9, evaluations_since_best: 3, ..Record::default() };
        assert_eq!((state.record(), momentum), (record, [1.0]));
    }

    #[test]
    fn arrays_come_back_and_absent_ones_are_empty() {
        let arrays = [(Array::Average, &[1.0, 2.0, 3.0][..]), (Array::LossScale, &[4.0, 5.0])];
        let state = open(&bytes_of_state(Record::default(), &arrays)).unwrap();
        assert_eq!(Array::ALL.map(|array| state.floats(array)), [0, 0, 0, 0, 0, 0, 3, 2, 0]);
        let mut read = [0.0; 2];
        state.read(Array::Average, 1, &mut read).unwrap();
        assert_eq!(read, [2.0, 3.0]);
        assert!(state.read(Array::Average, 2, &mut read).is_err());
    }

    #[test]
    fn a_later_release_s_additions_are_skipped_and_its_version_is_told_apart() {
        let additions: &[&[u8]] =
            &[b"novelty \x03\0\0\0\0\0\0\0abc", b"run     \x88\0\0\0\0\0\0\0", &[7; 0x88]];
        let of_version = |number: &[u8]| with_checksum(&[&MAGIC, number, &additions.concat()]);
        assert_eq!(open(&of_version(b"\x02\0\0\0")).unwrap().record().seed, 0x0707_0707_0707_0707);
        assert!(matches!(open(&of_version(b"\x03\0\0\0")), Err(Unusable::FromLaterRelease(_))));
    }

    #[test]
    fn any_damage_is_noticed() {
        let whole = bytes_of_state(Record::default(), &[(Array::Momentum, &[0.5; 50])]);
        let is_broken = |bytes: &[u8]| matches!(open(bytes), Err(Unusable::Broken(_)));
        let mut rng = Rng::new(1, Purpose::TestData, &[]);
        for offset in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[offset] ^= 1 << rng.below(8);
            assert!(is_broken(&flipped) && is_broken(&whole[..offset]), "byte {offset}");
        }
        assert!(is_broken(&[&whole[..], &[0]].concat()));
    }
}
