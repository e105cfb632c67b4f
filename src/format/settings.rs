//! `key=value` lines, as in a cfg's sections and in a .data file.
//!
//! A broken line or a misspelt key is an error only when that key is read.

use super::number::{self, Parsed};
use super::text::{self, Line, quote};
use super::{limits, spelling};
use crate::error::{Error, Result, Warning};
use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A type that a setting can be read as.
pub trait Value: Sized {
    fn parse(bytes: &[u8]) -> Parsed<Self>;
}

impl Value for i64 {
    fn parse(bytes: &[u8]) -> Parsed<Self> {
        number::integer(numeric_part(&text::decode(bytes)))
    }
}

/// As in Darknet, any whole number but 0 turns a switch on.
impl Value for bool {
    fn parse(bytes: &[u8]) -> Parsed<Self> {
        let remedy = "this key is a switch: write 0 or 1";
        let number = i64::parse(bytes).map_err(|error| number::NumberError { remedy, ..error });
        number.map(|number| number != 0)
    }
}

/// An integer whose fraction is dropped, as in `steps=1799.1` from a script that computes 80%.
pub struct Truncated(pub i64);

impl Value for Truncated {
    fn parse(bytes: &[u8]) -> Parsed<Self> {
        number::truncated(numeric_part(&text::decode(bytes))).map(Self)
    }
}

impl Value for f32 {
    fn parse(bytes: &[u8]) -> Parsed<Self> {
        let value = number::real(numeric_part(&text::decode(bytes)))? as f32;
        if value.is_finite() { Ok(value) } else { Err(number::TOO_LARGE) }
    }
}

impl Value for String {
    fn parse(bytes: &[u8]) -> Parsed<Self> {
        Ok(text::decode(bytes).into_owned())
    }
}

/// The path is not yet resolved; see [`super::resolve`].
impl Value for PathBuf {
    fn parse(bytes: &[u8]) -> Parsed<Self> {
        Ok(crate::os::path_from_bytes(bytes).to_owned())
    }
}

fn numeric_part(text: &str) -> &str {
    let ends = ["#", " ;", "\t;"].iter().filter_map(|mark| text.find(mark));
    text[..ends.min().unwrap_or(text.len())].trim_matches(text::is_space)
}

#[derive(Clone, Debug)]
struct Entry {
    key: String,
    /// An error if the line is not `key=value`.
    value: Result<Vec<u8>>,
    line: usize,
    is_known: bool,
    /// As in `steps=4800 ; 5400`, where the `;` may be meant as a separator.
    has_numbers_as_comment: bool,
    was_read: Cell<bool>,
    /// Accepted in silence, though it has no effect.
    is_ignored: Cell<bool>,
}

/// Settings with case-insensitive keys. A section records which lines were read, in order to warn
/// of the unread ones.
#[derive(Clone, Debug)]
pub struct Section {
    /// In lower case, without the brackets.
    pub name: String,
    pub line: usize,
    path: Arc<Path>,
    /// All keys of this kind of file, separated by spaces. They never count as misspellings.
    known_keys: &'static str,
    entries: Vec<Entry>,
}

impl Section {
    pub(super) fn new(name: String, line: usize, path: Arc<Path>, keys: &'static str) -> Self {
        Self { name, line, path, known_keys: keys, entries: Vec::new() }
    }

    /// Adds a line. `comment` is the comment that was cut from the line.
    pub(super) fn add(&mut self, line: Line, comment: &[u8]) -> Result<()> {
        if self.entries.len() >= limits::KEYS {
            return Err(Error::new(format!("there are over {} settings here", limits::KEYS))
                .remedy("check that this is the right file"));
        }
        let (key, value) = split_key_value(line.bytes);
        self.entries.push(Entry {
            is_known: self.knows(&key),
            key,
            value: value.map_err(|error| error.at(&self.path, line.number)),
            line: line.number,
            has_numbers_as_comment: is_numbers_after_semicolon(comment),
            was_read: Cell::new(false),
            is_ignored: Cell::new(false),
        });
        Ok(())
    }

    /// Sets a key, whatever the file says.
    pub fn set(&mut self, key: &str, value: &str) {
        self.entries.retain(|entry| !entry.key.eq_ignore_ascii_case(key));
        self.entries.push(Entry {
            key: key.to_owned(),
            value: Ok(value.into()),
            line: self.line,
            is_known: true,
            has_numbers_as_comment: false,
            was_read: Cell::new(false),
            is_ignored: Cell::new(false),
        });
    }

    pub(super) fn was_read(&self, key: &str) -> bool {
        self.entry(key).is_some_and(|entry| entry.was_read.get())
    }

    /// Makes reading one of `keys` an error if it is missing here but set in the section `other`.
    pub(super) fn flag_misplaced(&mut self, keys: &str, other: &Self) {
        for entry in keys.split(' ').filter_map(|key| other.entry(key)) {
            if !self.has(&entry.key) {
                let cause = format!("`{}` has no effect in [{}]", entry.key, other.name);
                let remedy = format!("move it to the [{}] on line {}", self.name, self.line);
                let value = Err(other.error(&entry.key, cause).remedy(remedy));
                self.entries.push(Entry { value, was_read: Cell::new(true), ..entry.clone() });
            }
        }
    }

    pub fn get<T: Value>(&self, key: &str) -> Result<Option<T>> {
        self.read(key)?.map(|(entry, value)| self.convert(entry, value)).transpose()
    }

    /// Reads a comma-separated list, in which a comma is never a decimal mark.
    pub fn list<T: Value>(&self, key: &str) -> Result<Option<Vec<T>>> {
        let Some((entry, value)) = self.read(key)? else { return Ok(None) };
        if entry.has_numbers_as_comment {
            let error = self.error(key, format!("`{key}` has numbers after a `;`"));
            return Err(error.remedy("put commas between values, or `#` before a comment"));
        }
        let bare = value.strip_prefix(b"[").and_then(|rest| rest.strip_suffix(b"]"));
        let mut items: Vec<_> =
            bare.unwrap_or(value).split(|&byte| byte == b',').map(text::trim).collect();
        if items.len() > 1 {
            items.pop_if(|last| last.is_empty());
        }
        items.into_iter().map(|item| self.convert(entry, item)).collect::<Result<_>>().map(Some)
    }

    pub fn has(&self, key: &str) -> bool {
        self.entry(key).is_some()
    }

    /// Keeps a key that has no effect out of the warnings.
    pub fn ignore(&self, key: &str) {
        self.entry(key).inspect(|entry| entry.is_ignored.set(true));
    }

    /// An error at the key's line, or at the section's if the key is absent.
    pub fn error(&self, key: &str, cause: impl Into<String>) -> Error {
        Error::new(cause).at(&self.path, self.line_of(key))
    }

    pub fn line_of(&self, key: &str) -> usize {
        self.entry(key).map_or(self.line, |entry| entry.line)
    }

    /// A warning for each line that was never read. Call it after reading all keys.
    pub fn warnings(&self) -> Vec<Warning> {
        let unread =
            self.entries.iter().filter(|entry| !entry.was_read.get() && !entry.is_ignored.get());
        unread.map(|entry| self.unread_warning(entry).at(&self.path, entry.line)).collect()
    }

    fn unread_warning(&self, entry: &Entry) -> Warning {
        let key = quote(&entry.key);
        match (&entry.value, self.line_of(&entry.key)) {
            (Err(error), _) => error.clone(),
            (_, first) if first != entry.line => {
                Warning::new(format!("{key} is set twice; the first, on line {first}, counts"))
            }
            _ if entry.is_known => Warning::new(format!("{key} has no effect here")),
            _ => {
                let warning = Warning::new(format!("unknown key {key} is ignored"));
                let present = self.known_keys.split(' ').filter(|known| self.has(known));
                match spelling::nearest(&entry.key, present) {
                    Some(known) => {
                        warning.remedy(format!("`{known}` on line {} counts", self.line_of(known)))
                    }
                    None => warning,
                }
            }
        }
    }

    pub(super) fn pairs(&self) -> Vec<(String, Vec<u8>)> {
        let first = self.entries.iter().filter(|entry| self.line_of(&entry.key) == entry.line);
        first.filter_map(|entry| Some((entry.key.clone(), entry.value.clone().ok()?))).collect()
    }

    fn knows(&self, key: &str) -> bool {
        self.known_keys.split(' ').any(|known| known.eq_ignore_ascii_case(key))
    }

    fn entry(&self, key: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.value.is_ok() && entry.key.eq_ignore_ascii_case(key))
    }

    fn read(&self, key: &str) -> Result<Option<(&Entry, &[u8])>> {
        debug_assert!(self.knows(key), "`{key}` is missing from the known keys");
        let lower = key.to_ascii_lowercase();
        let misspelt = || self.entries.iter().find(|entry| self.is_meant_as(entry, &lower));
        let Some(entry) = self.entry(key).or_else(misspelt) else { return Ok(None) };
        entry.was_read.set(true);
        let value = entry.value.as_deref().map_err(Error::clone)?;
        if entry.key == lower {
            return Ok(Some((entry, value)));
        }
        let error = self.error(&entry.key, format!("unknown key {}", quote(&entry.key)));
        Err(error.remedy(format!("did you mean `{key}`? If not, delete the line")))
    }

    /// Whether `entry` is a failed attempt to set `key`: no known key is closer in spelling, and
    /// none that is equally close is already set in this section.
    fn is_meant_as(&self, entry: &Entry, key: &str) -> bool {
        if entry.is_known {
            return entry.key == key;
        }
        let Some(to_key) = spelling::distance(&entry.key, key) else { return false };
        self.known_keys.split(' ').all(|other| match spelling::distance(&entry.key, other) {
            Some(distance) if self.has(other) => distance.mistakes > to_key.mistakes,
            Some(distance) => distance >= to_key,
            None => true,
        })
    }

    fn convert<T: Value>(&self, entry: &Entry, bytes: &[u8]) -> Result<T> {
        T::parse(bytes).map_err(|number::NumberError { cause, remedy }| {
            let cause = format!("{}: {} {cause}", entry.key, quote(&text::decode(bytes)));
            self.error(&entry.key, cause).remedy(remedy)
        })
    }
}

/// The key in lower case, and the value. A line with no `=` has its first word as its key.
fn split_key_value(line: &[u8]) -> (String, Result<Vec<u8>>) {
    let Some(equals) = line.iter().position(|&byte| byte == b'=') else {
        let line = text::decode(line);
        let word = line.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or("");
        let error = Error::new(format!("{} sets nothing", quote(&line)));
        return (word.to_lowercase(), Err(error.remedy("write settings as key=value")));
    };
    let key = text::decode(&line[..equals]).replace(text::is_space, "").to_lowercase();
    let value = match text::unquote(text::trim(&line[equals + 1..])) {
        [] => Err(Error::new(format!("{} has no value", quote(&key)))
            .remedy("give it one, or delete the line")),
        value => Ok(value.to_vec()),
    };
    (key, value)
}

fn is_numbers_after_semicolon(comment: &[u8]) -> bool {
    let Some(rest) = comment.strip_prefix(b";").map(text::decode) else { return false };
    let is_separator = |c| text::is_space(c) || matches!(c, ',' | ';');
    let words = rest.split('#').next().unwrap_or("").split(is_separator);
    let mut words = words.filter(|word| !word.is_empty()).peekable();
    words.peek().is_some() && words.all(|word| number::finite(word).is_some())
}
