//! Remembers which engine was fastest for each problem, within the process and in a file.
//!
//! The file is only a hint: an engine from it is vetted like any other, and a file that cannot be
//! read or written costs nothing but time. Its first line is a version and a checksum of the rest.
//! Each other line is a problem, a tab, and an engine.

use super::engine::EngineId;
use super::problem::{Problem, SizeClass};
use crate::os;
use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use xxhash_rust::xxh3::xxh3_64;

/// Raise it when the lines change, or when earlier choices are no longer the best.
const VERSION: u32 = 1;

/// A problem, and the limit on workspace under which its engine was chosen.
#[derive(Clone, Copy)]
pub struct Key(pub Problem, pub usize);

/// The choices for one kind of card, cuDNN, precision and number of trials.
#[derive(Default)]
pub struct Choices {
    file: Option<PathBuf>,
    timed: BTreeMap<String, EngineId>,
    is_changed: bool,
    /// Not saved, so that each run has the first size of a class timed, and not one near it.
    of_class: HashMap<(SizeClass, usize), EngineId>,
}

impl Key {
    fn text(self) -> String {
        match self {
            Self(problem, usize::MAX) => problem.to_string(),
            Self(problem, limit) => format!("{problem} within {limit} bytes"),
        }
    }

    fn class(self) -> (SizeClass, usize) {
        (self.0.size_class(), self.1)
    }
}

impl Choices {
    /// `name` tells apart all that the choices depend on, other than their keys.
    pub fn open(folder: Option<&Path>, name: &str) -> Self {
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
        let file = folder.map(|folder| folder.join(format!("{name}.v{VERSION}")));
        Self { timed: file.as_deref().and_then(read).unwrap_or_default(), file, ..Self::default() }
    }

    /// The engine that was timed for this very problem, or else the one of a near size.
    pub fn get(&self, key: Key) -> Option<&EngineId> {
        self.timed.get(&key.text()).or_else(|| self.of_class.get(&key.class()))
    }

    /// Lets near sizes use the engine, unless they have one.
    pub fn share(&mut self, key: Key, engine: &EngineId) {
        self.of_class.entry(key.class()).or_insert_with(|| engine.clone());
    }

    pub fn insert(&mut self, key: Key, engine: &EngineId) {
        self.timed.insert(key.text(), engine.clone());
        self.is_changed = true;
    }

    /// Writes the file, with whatever other processes have added to it meanwhile.
    pub fn save(&mut self) {
        let is_changed = std::mem::take(&mut self.is_changed);
        let Some(file) = self.file.as_deref().filter(|_| is_changed) else { return };
        let mut all = read(file).unwrap_or_default();
        all.extend(self.timed.clone());
        let lines: String = all.iter().map(|(key, engine)| format!("{key}\t{engine}\n")).collect();
        _ = os::create_folder_of(file).and_then(|()| {
            os::write_atomically(file, |out| write!(out, "{}\n{lines}", header(&lines)))
        });
    }
}

fn header(lines: &str) -> String {
    format!("darknet cudnn engines {VERSION} {:016x}", xxh3_64(lines.as_bytes()))
}

fn read(file: &Path) -> Option<BTreeMap<String, EngineId>> {
    let text = fs::read_to_string(file).ok()?;
    let (_, lines) = text.split_once('\n').filter(|(first, lines)| *first == header(lines))?;
    let parse = |line: &str| {
        let (key, engine) = line.split_once('\t')?;
        Some((key.to_owned(), EngineId::parse(engine)?))
    };
    lines.lines().map(parse).collect()
}

#[cfg(test)]
mod tests {
    use super::super::{Direction, Epilogue};
    use super::*;
    use crate::ops::{Axis, Element, Shape, Window};

    fn key(side: usize) -> Key {
        let (axis, shape) =
            (Axis { size: 1, stride: 1, padding: 0, dilation: 1 }, Shape::new(side, side, 8));
        let problem = Problem {
            direction: Direction::Forward,
            element: Element::F32,
            images: 2,
            input: shape,
            output: shape,
            window: Window { y: axis, x: axis },
            groups: 1,
            accumulate: false,
            epilogue: Epilogue::None,
        };
        Key(problem, usize::MAX)
    }

    fn engine() -> EngineId {
        EngineId::parse("10 2=5 12=-1").unwrap()
    }

    fn choose(choices: &mut Choices, key: Key) {
        choices.insert(key, &engine());
        choices.share(key, &engine());
        choices.save();
    }

    #[test]
    fn near_sizes_share_a_choice_within_a_run() {
        let folder = tempfile::tempdir().unwrap();
        let open = |name| Choices::open(Some(&folder.path().join("new")), name);
        let mut choices = open("A/1");
        choose(&mut choices, key(52));
        assert_eq!([48, 60, 64].map(|side| choices.get(key(side)).is_some()), [true, true, false]);
        assert_eq!(choices.get(Key(key(52).0, 1 << 20)), None);
        assert_eq!(open("A/1").get(key(52)), Some(&engine()));
        assert_eq!(open("A/1").get(key(48)), None);
        assert_eq!(open("B").get(key(52)), None);
    }

    #[test]
    fn runs_that_overlap_keep_each_others_choices() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Choices::open(Some(folder.path()), "A");
        let (mut first, mut second) = (open(), open());
        choose(&mut first, key(13));
        choose(&mut second, key(52));
        assert_eq!([13, 52].map(|side| open().get(key(side)).is_some()), [true; 2]);
    }

    #[test]
    fn a_damaged_file_is_ignored_and_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let (open, file) = (|| Choices::open(Some(folder.path()), "A"), folder.path().join("A.v1"));
        choose(&mut open(), key(52));
        let whole = fs::read(&file).unwrap();
        for at in 0..whole.len() {
            let mut changed = whole.clone();
            changed[at] ^= 1;
            for damaged in [&whole[..at], &changed] {
                fs::write(&file, damaged).unwrap();
                assert_eq!(open().get(key(52)), None, "at byte {at}");
            }
        }
        choose(&mut open(), key(52));
        assert_eq!(fs::read(&file).unwrap(), whole);
    }

    #[test]
    fn a_folder_that_cannot_be_made_leaves_the_choices_in_memory() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut choices = Choices::open(Some(file.path()), "A");
        choose(&mut choices, key(52));
        assert_eq!(choices.get(key(52)), Some(&engine()));
    }
}
