//! A `.cfg`: `[sections]` of `key=value` lines. What the keys mean is the graph's business.

pub use super::settings::{Section, nearest};

use super::text::{self, Kind, Line, quote};
use super::{limits, number};
use crate::error::{Error, Result, Warning};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const KIND: Kind = Kind::settings("the cfg");

#[derive(Clone, Debug)]
pub struct Cfg {
    pub path: PathBuf,
    /// Never empty.
    pub sections: Vec<Section>,
}

impl Cfg {
    pub fn read(path: &Path) -> Result<Self> {
        Self::from_source(path, KIND.open(path)?)
    }

    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self> {
        Self::from_source(path, bytes)
    }

    fn from_source(path: &Path, source: impl Read) -> Result<Self> {
        let shared_path: Arc<Path> = path.into();
        let mut sections: Vec<Section> = Vec::new();
        text::lines_of(source, path, KIND, |Line { number, bytes }| {
            let (bytes, comment) = split_comment(bytes);
            if bytes.starts_with(b"[") {
                limits::check(sections.len(), limits::LAYERS, "layers")?;
                sections.push(Section::new(section_name(bytes)?, number, shared_path.clone()));
            } else if !bytes.is_empty() {
                let section = sections.last_mut().ok_or_else(|| stray(bytes))?;
                section.add(Line { number, bytes })?;
                if let Some(warning) = lost_values(comment) {
                    section.doubt(number, warning);
                }
            }
            Ok(())
        })?;
        if sections.is_empty() {
            return Err(Error::new("the cfg is empty").in_file(path));
        }
        Ok(Self { path: path.to_owned(), sections })
    }
}

fn split_comment(line: &[u8]) -> (&[u8], &[u8]) {
    let starts_comment = |at: usize| {
        let follows_space = at == 0 || line[at - 1].is_ascii_whitespace();
        match &line[at..] {
            [b'#', ..] => true,
            [b'/', b'/', ..] => follows_space,
            // In `steps=4800;5400` it is a wrong separator, which must not hide the rest.
            [b';', rest @ ..] => {
                follows_space || !matches!(rest.trim_ascii_start(), [b'0'..=b'9' | b'-' | b'.', ..])
            }
            _ => false,
        }
    };
    let start = (0..line.len()).find(|&at| starts_comment(at)).unwrap_or(line.len());
    (text::trim(&line[..start]), &line[start..])
}

/// The `;` of `steps=4800 ; 5400` may have been meant as a separator.
fn lost_values(comment: &[u8]) -> Option<Warning> {
    let rest = text::decode(comment.strip_prefix(b";")?);
    let rest = rest.split('#').next()?.trim_matches(text::is_space);
    let is_separator = |c| text::is_space(c) || matches!(c, ',' | ';');
    let mut words = rest.split(is_separator).filter(|word| !word.is_empty()).peekable();
    (words.peek().is_some() && words.all(|word| number::exact(word).is_some())).then(|| {
        Error::new(format!("{} follows a `;`, and so is a comment", quote(rest)))
            .remedy("put commas between values, or `#` before a comment")
    })
}

fn section_name(line: &[u8]) -> Result<String> {
    let line = text::decode(line);
    let name = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).ok_or_else(|| {
        Error::new(format!("{} is not a section header", quote(&line)))
            .remedy("write [name] alone on its line")
    })?;
    Ok(name.replace(text::is_space, "").to_lowercase())
}

fn stray(line: &[u8]) -> Error {
    Error::new(format!("{} stands before any section", quote(&text::decode(line))))
        .remedy("a cfg starts with [net]: check that this is the right file")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_section(text: &str) -> Section {
        Cfg::parse(Path::new("a.cfg"), text.as_bytes()).unwrap().sections.remove(0)
    }

    #[test]
    fn case_spaces_and_comments_do_not_matter() {
        let net = first_section(
            "; title\n[ Net ] # input\nBatch = 64 ; 32 on small cards\nlearning_rate=0,001\n\
             policy=steps#x\nsteps = 10, 20, ###P6\nscales=0,1\nwidth=\"416\" // pixels\n",
        );
        assert_eq!((net.name.as_str(), net.line), ("net", 2));
        assert_eq!(net.get("batch"), Ok(Some(64_i64)));
        assert_eq!(net.get("width"), Ok(Some(416_i64)));
        assert_eq!(net.get("learning_rate"), Ok(Some(0.001_f32)));
        assert_eq!(net.get("policy"), Ok(Some("steps".to_owned())));
        assert_eq!(net.list("steps"), Ok(Some(vec![10_i64, 20])));
        assert_eq!(net.list("scales"), Ok(Some(vec![0.0_f32, 1.0])));
        assert_eq!(net.warnings(), []);
    }

    #[test]
    fn repeated_unknown_and_broken_lines_are_warned_of() {
        let net = first_section("[net]\nbatch=1\nbatch=2\nlearning_rat=1\nwidth: 3\nhue=\nzebra=1");
        assert_eq!(net.get("batch"), Ok(Some(1_i64)));
        assert_eq!(net.get::<f32>("learning_rate"), Ok(None));
        let expected = [
            "a.cfg:3: `batch` is set twice; the first, on line 2, counts",
            "a.cfg:4: unknown key `learning_rat` is ignored; did you mean `learning_rate`?",
            "a.cfg:5: `width: 3` is ignored; write settings as key=value",
            "a.cfg:6: `hue` has no value",
            "a.cfg:7: unknown key `zebra` is ignored",
        ];
        assert_eq!(net.warnings().iter().map(Error::to_string).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn lists_with_other_separators_are_not_misread() {
        for list in ["4800 5400", "4800;5400", "4800; 5400", "4800,,5400", ","] {
            let error = first_section(&format!("[net]\nsteps={list}")).list::<i64>("steps");
            assert!(error.unwrap_err().to_string().starts_with("a.cfg:2: "), "{list}");
        }
    }

    #[test]
    fn numbers_after_a_semicolon_are_warned_of() {
        let net = first_section("[net]\nsteps=4800 ; 5400 # late\nbatch=1 ;\n; 64");
        assert_eq!(
            (net.list("steps"), net.get("batch")),
            (Ok(Some(vec![4800_i64])), Ok(Some(1_i64)))
        );
        let [warning] = &net.warnings()[..] else { panic!("{:?}", net.warnings()) };
        assert!(warning.to_string().starts_with("a.cfg:2: `5400` follows a `;`"));
    }

    /// Darknet's reading of a number: spaces dropped, then the longest prefix that parses.
    fn by_prefix(text: &str) -> f32 {
        let text = text.replace(' ', "");
        (1..=text.len()).rev().find_map(|end| text[..end].parse().ok()).unwrap()
    }

    #[test]
    fn published_cfgs_give_darknets_numbers() {
        let Some(folder) = crate::shared::path("cfg") else { return };
        let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        let cfgs: Vec<_> = paths.filter(|path| path.extension() == Some("cfg".as_ref())).collect();
        assert_eq!(cfgs.len(), 54);
        for path in cfgs {
            let mut sections = Cfg::read(&path).unwrap().sections.into_iter();
            let mut section = None;
            for (line, number) in std::fs::read_to_string(&path).unwrap().lines().zip(1..) {
                if line.starts_with('[') {
                    section = sections.next();
                }
                let Some((key, value)) = line.split_once('=') else { continue };
                let (key, is_word) = (key.trim(), value.trim().starts_with(char::is_alphabetic));
                if let Some(section) =
                    section.as_ref().filter(|s| s.line_of(key) == number && !is_word)
                {
                    let expected = value.split(',').map(by_prefix).collect();
                    assert_eq!(section.list(key), Ok(Some(expected)));
                }
            }
        }
    }
}
