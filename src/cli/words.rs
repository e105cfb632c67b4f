//! Sorts the words of a command line into flags and plain words.
//!
//! As in Darknet, flags may stand anywhere, even before the command's name.

use super::Command;
use super::flags::{Flag, essence};
use super::slips::{costly_slip, nearest};
use crate::error::{Error, Result, Warning};
use crate::os;
use crate::report::json;
use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::path::Path;

/// The operands that a file's extension gives away, wherever the file stands.
pub const TELLING_EXTENSIONS: [(&str, &str); 3] =
    [("DATA", "data"), ("CFG", "cfg"), ("WEIGHTS", "weights")];

/// A command line with its flags taken out.
#[derive(Default)]
pub struct Words {
    pub plain: Vec<OsString>,
    /// For each empty word, how many plain ones came before it.
    pub gaps: Vec<usize>,
    /// Each with its spelling and its value.
    pub flags: Vec<(Flag, String, OsString)>,
    pub warnings: Vec<Warning>,
    fault: Option<Error>,
}

impl Words {
    /// Reads the line as one that is meant for `command`.
    pub fn split(words: &[OsString], command: Option<&Command>) -> Self {
        let rest = words.iter().map(|word| without_line_end(word)).collect();
        let mut reader = Reader { command, rest, read: Self::default() };
        while let Some(word) = reader.rest.pop_front() {
            if word == "--" {
                reader.rest.drain(..).for_each(|word| reader.read.add_plain(word));
            } else if let Some((spelling, attached)) = as_flag(&word) {
                let fault = reader.flag(spelling, attached).err();
                reader.read.fault = reader.read.fault.or(fault);
            } else {
                reader.read.add_plain(word);
            }
        }
        reader.read
    }

    fn add_plain(&mut self, word: OsString) {
        if word.is_empty() { self.gaps.push(self.plain.len()) } else { self.plain.push(word) }
    }

    pub fn has(&self, flag: Flag) -> bool {
        self.flags.iter().any(|given| given.0 == flag)
    }

    pub fn start_with(&self, name: &str) -> bool {
        let mut plain = self.plain.iter();
        name.split(' ').all(|part| plain.next().is_some_and(|word| word == part))
    }

    /// The first flag that could not be read, if any.
    pub fn check(&mut self) -> Result<()> {
        self.fault.take().map_or(Ok(()), Err)
    }
}

struct Reader<'a> {
    command: Option<&'a Command>,
    rest: VecDeque<OsString>,
    read: Words,
}

impl Reader<'_> {
    fn flag(&mut self, spelling: &str, attached: Option<&str>) -> Result<()> {
        let Some(mut flag) = Flag::spelled(spelling) else {
            return self.unknown_flag(spelling, attached.is_some());
        };
        if essence(spelling) == "gpu" {
            match attached.or_else(|| self.rest.front()?.to_str()) {
                Some(list) if is_numeric(list) && list.contains(',') => flag = Flag::Gpus,
                Some(index) if is_numeric(index) => {}
                _ => return self.ignore(spelling, attached.is_some(), "write -gpu N to pick one"),
            }
        }
        let value = match attached {
            Some(_) if !flag.takes_value() => {
                return Err(Error::new(format!("{spelling} takes no value")));
            }
            Some(value) => value.into(),
            None if flag == Flag::Json => self.json_file().unwrap_or_default(),
            None if flag.takes_value() => {
                let lacking = || format!("{spelling} needs a value ({})", flag.spec().value);
                let value = self.rest.pop_front_if(|next| !is_known_flag(next));
                value.ok_or_else(|| Error::new(lacking()))?
            }
            None => {
                if let Some(number) = self.stray_number() {
                    let number = number.display();
                    let note = format!("{spelling} takes no value, so `{number}` is ignored");
                    self.warn(note, "to turn a switch off, leave it out");
                }
                OsString::new()
            }
        };
        if value.is_empty() && flag.takes_value() && flag != Flag::Json {
            self.warn(format!("the value of {spelling} is empty"), "the flag is ignored");
        } else {
            self.read.flags.push((flag, spelling.to_owned(), value));
        }
        Ok(())
    }

    /// Darknet ignores what it does not know, and scripts have come to carry such flags.
    fn unknown_flag(&mut self, spelling: &str, has_value: bool) -> Result<()> {
        let expected = self.command.map_or(&[][..], |command| command.flags);
        let slip = costly_slip(spelling, expected);
        let names = expected.iter().chain(Flag::ALL).map(|flag| flag.name());
        let remedy = match slip.map(Flag::name).or_else(|| nearest(spelling, names)) {
            Some(name) => format!("did you mean -{name}?"),
            None => "--help lists the flags".to_owned(),
        };
        let refusal = Error::new(format!("unknown flag {spelling}")).remedy(&remedy);
        if self.command.is_none() {
            return Err(refusal);
        }
        let ignored = self.ignore(spelling, has_value, &remedy);
        if slip.is_some() { Err(refusal) } else { ignored }
    }

    /// Passes over a flag, and over the next word if that can only be its value.
    fn ignore(&mut self, spelling: &str, has_value: bool, remedy: &str) -> Result<()> {
        let mut ignored = spelling.to_owned();
        if !has_value && self.next_plain().is_some() {
            let number = self.stray_number();
            let is_value = number.is_some() || !self.has_room_for_operands();
            let word = number.or_else(|| self.rest.pop_front()).unwrap_or_default();
            if !is_value {
                let word = word.display();
                let doubt = format!("unknown flag {spelling}, of which `{word}` may be the value");
                return Err(Error::new(doubt).remedy(remedy));
            }
            ignored = format!("{spelling} {}", word.display());
        }
        self.warn(format!("unknown flag `{ignored}` is ignored"), remedy);
        Ok(())
    }

    /// The word after `-json`, unless it is one of the command's own files.
    fn json_file(&mut self) -> Option<OsString> {
        let path = Path::new(self.next_plain()?);
        let tells = |end: &OsStr| TELLING_EXTENSIONS.iter().any(|told| end == told.1);
        let is_input =
            || path.extension().is_some_and(tells) || json::check_replaceable(path).is_err();
        if self.has_room_for_operands() && is_input() { None } else { self.rest.pop_front() }
    }

    /// The next word, if it is a number that neither names a file nor can be an operand.
    fn stray_number(&mut self) -> Option<OsString> {
        let wants_count = self.command.is_some_and(|command| command.expects("N"));
        let may_be_count = wants_count && self.has_room_for_operands();
        self.rest.pop_front_if(|next| {
            next.to_str().is_some_and(is_numeric) && !may_be_count && !os::exists(Path::new(next))
        })
    }

    /// The next word, unless it is empty, a flag, or a part of the command's name.
    fn next_plain(&self) -> Option<&OsStr> {
        let next = self.rest.front()?;
        let name =
            self.command.and_then(|command| command.name.split(' ').nth(self.read.plain.len()));
        let is_name = name.is_some_and(|name| next == name);
        (!next.is_empty() && next != "--" && as_flag(next).is_none() && !is_name).then_some(next)
    }

    /// An operand that repeats counts once.
    fn has_room_for_operands(&self) -> bool {
        self.command.is_some_and(|command| {
            self.read.plain.len() < command.words_in_name() + command.slots().count()
        })
    }

    fn warn(&mut self, note: String, remedy: &str) {
        self.read.warnings.push(Warning::new(note).remedy(remedy));
    }
}

/// Scripts saved with Windows line ends leave a CR on their last word.
fn without_line_end(word: &OsStr) -> OsString {
    word.to_str().map_or_else(|| word.into(), |text| text.trim_end_matches(['\r', '\n']).into())
}

/// The spelling, and any value attached with `=`. A dash may be the long one that word processors
/// and web pages put in its place.
fn as_flag(word: &OsStr) -> Option<(&str, Option<&str>)> {
    let word = word.to_str()?;
    let bare = word.trim_start_matches(['-', '\u{2013}', '\u{2014}']);
    (bare.len() < word.len() && bare.starts_with(char::is_alphabetic))
        .then(|| word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value))))
}

fn is_known_flag(word: &OsStr) -> bool {
    as_flag(word).is_some_and(|(spelling, _)| Flag::spelled(spelling).is_some())
}

/// A number, or a list of them.
fn is_numeric(word: &str) -> bool {
    let digits = word.strip_prefix('-').unwrap_or(word).replace(['.', ','], "");
    !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())
}
