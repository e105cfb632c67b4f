//! `key=value` lines, as in a cfg's sections and in a .data file.

use super::limits;
use super::number::{self, Parsed, Reading};
use super::text::{self, Line, quote};
use crate::error::{Error, Result, Warning};
use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A type that a setting can be read as.
pub trait Value: Sized {
    fn parse(bytes: &[u8]) -> Parsed<Self>;
    fn show(&self) -> String;
}

impl Value for i64 {
    fn parse(bytes: &[u8]) -> Parsed<Self> {
        number::integer(numeric_part(&text::decode(bytes)))
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

impl Value for f32 {
    fn parse(bytes: &[u8]) -> Parsed<Self> {
        let Reading { value, doubt } = number::real(numeric_part(&text::decode(bytes)))?;
        let value = value as f32;
        if value.is_finite() { Ok(Reading { value, doubt }) } else { Err("is too large") }
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

impl Value for String {
    fn parse(bytes: &[u8]) -> Parsed<Self> {
        Ok(Reading { value: text::decode(bytes).into_owned(), doubt: None })
    }

    fn show(&self) -> String {
        self.clone()
    }
}

/// As written, byte for byte; see [`super::resolve`].
impl Value for PathBuf {
    fn parse(bytes: &[u8]) -> Parsed<Self> {
        Ok(Reading { value: crate::os::path_from_bytes(bytes).to_owned(), doubt: None })
    }

    fn show(&self) -> String {
        self.display().to_string()
    }
}

fn numeric_part(text: &str) -> &str {
    let ends = ["#", " ;", "\t;"].iter().filter_map(|mark| text.find(mark));
    text[..ends.min().unwrap_or(text.len())].trim_matches(text::is_space)
}

#[derive(Clone, Debug)]
struct Entry {
    key: String,
    value: Vec<u8>,
    line: usize,
}

/// Settings with case-insensitive keys. It remembers which keys were asked for, so that it can
/// warn of the others.
#[derive(Clone, Debug)]
pub struct Section {
    /// In lower case, without the brackets.
    pub name: String,
    pub line: usize,
    path: Arc<Path>,
    entries: Vec<Entry>,
    asked: RefCell<Vec<String>>,
    doubts: RefCell<Vec<(usize, Warning)>>,
}

impl Section {
    pub(super) fn new(name: String, line: usize, path: Arc<Path>) -> Self {
        let (asked, doubts) = Default::default();
        Self { name, line, path, entries: Vec::new(), asked, doubts }
    }

    /// Takes a line whose comment has been removed.
    pub(super) fn add(&mut self, line: Line) -> Result<()> {
        if self.entries.len() + self.doubts.get_mut().len() >= limits::KEYS {
            return Err(Error::new(format!("there are over {} settings here", limits::KEYS))
                .remedy("check that this is the right file"));
        }
        let Some(equals) = line.bytes.iter().position(|&byte| byte == b'=') else {
            let cause = format!("{} is ignored", quote(&text::decode(line.bytes)));
            self.doubt(line.number, Error::new(cause).remedy("write settings as key=value"));
            return Ok(());
        };
        let key = text::decode(&line.bytes[..equals]).replace(text::is_space, "").to_lowercase();
        let value = text::unquote(text::trim(&line.bytes[equals + 1..])).to_vec();
        if value.is_empty() {
            self.doubt(line.number, Error::new(format!("{} has no value", quote(&key))));
        } else if let Some(first) = self.entry(&key) {
            let cause =
                format!("{} is set twice; the first, on line {}, counts", quote(&key), first.line);
            self.doubt(line.number, Error::new(cause));
        } else {
            self.entries.push(Entry { key, value, line: line.number });
        }
        Ok(())
    }

    pub fn get<T: Value>(&self, key: &str) -> Result<Option<T>> {
        self.ask(key).map(|entry| self.convert(entry, &entry.value)).transpose()
    }

    /// Items between commas, so here a comma is never a decimal mark.
    pub fn list<T: Value>(&self, key: &str) -> Result<Option<Vec<T>>> {
        let Some(entry) = self.ask(key) else { return Ok(None) };
        let bare = entry.value.strip_prefix(b"[").and_then(|rest| rest.strip_suffix(b"]"));
        let mut items: Vec<_> =
            bare.unwrap_or(&entry.value).split(|&byte| byte == b',').map(text::trim).collect();
        if items.len() > 1 {
            items.pop_if(|last| last.is_empty());
        }
        if let [only] = items[..]
            && text::decode(only).split(text::is_space).filter_map(number::exact).count() > 1
        {
            return Err(self.error(key, format!("the values of `{key}` need commas between them")));
        }
        items.into_iter().map(|item| self.convert(entry, item)).collect::<Result<_>>().map(Some)
    }

    /// An error at the key's line, or at the section's if the key is absent.
    pub fn error(&self, key: &str, cause: impl Into<String>) -> Error {
        Error::new(cause).at(&self.path, self.line_of(key))
    }

    pub fn line_of(&self, key: &str) -> usize {
        self.entry(key).map_or(self.line, |entry| entry.line)
    }

    /// Odd lines and values, and the keys that nobody asked for. Call it after reading.
    pub fn warnings(&self) -> Vec<Warning> {
        let asked = self.asked.borrow();
        let unknown = self.entries.iter().filter(|entry| !asked.contains(&entry.key));
        let mut warnings = self.doubts.borrow().clone();
        warnings.extend(unknown.map(|Entry { key, line, .. }| {
            let warning = Error::new(format!("unknown key {} is ignored", quote(key)));
            let warning = warning.at(&self.path, *line);
            match nearest(key, asked.iter().map(String::as_str)) {
                Some(known) => (*line, warning.remedy(format!("did you mean `{known}`?"))),
                None => (*line, warning),
            }
        }));
        warnings.sort_by_key(|&(line, _)| line);
        warnings.into_iter().map(|(_, warning)| warning).collect()
    }

    pub(super) fn into_pairs(self) -> Vec<(String, Vec<u8>)> {
        self.entries.into_iter().map(|entry| (entry.key, entry.value)).collect()
    }

    fn entry(&self, key: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.key.eq_ignore_ascii_case(key))
    }

    fn ask(&self, key: &str) -> Option<&Entry> {
        let entry = self.entry(key);
        self.asked.borrow_mut().push(key.to_ascii_lowercase());
        entry
    }

    fn convert<T: Value>(&self, entry: &Entry, bytes: &[u8]) -> Result<T> {
        let describe = |fault| format!("{}: {} {fault}", entry.key, quote(&text::decode(bytes)));
        let Reading { value, doubt } =
            T::parse(bytes).map_err(|fault| self.error(&entry.key, describe(fault)))?;
        if let Some(doubt) = doubt {
            let cause = format!("{}, and is read as {}", describe(doubt), value.show());
            self.doubt(entry.line, Error::new(cause));
        }
        Ok(value)
    }

    /// Notes the first doubt about a line.
    pub(super) fn doubt(&self, line: usize, warning: Warning) {
        let mut doubts = self.doubts.borrow_mut();
        if doubts.iter().all(|&(noted, _)| noted != line) {
            doubts.push((line, warning.at(&self.path, line)));
        }
    }
}

/// The known word that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const LONGEST_TYPO: usize = 64;
    let candidates = known.into_iter().filter(|_| word.len() <= LONGEST_TYPO);
    let scored = candidates.map(|candidate| (strsim::osa_distance(word, candidate), candidate));
    let close = scored.filter(|(distance, candidate)| *distance <= 1 + candidate.len() / 4);
    // `val` is short for `valid`, though nearer to `eval`.
    let best = close
        .min_by_key(|&(distance, candidate)| (!candidate.starts_with(word), distance, candidate));
    best.map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::nearest;

    #[test]
    fn a_word_that_is_cut_short_means_the_key_that_it_begins() {
        assert_eq!(nearest("val", ["eval", "valid"]), Some("valid"));
        assert_eq!(nearest("evl", ["eval", "valid"]), Some("eval"));
    }
}
