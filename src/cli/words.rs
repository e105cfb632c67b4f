//! Sorts the words of a command line into flags and positional words.
//!
//! As in Darknet, flags may appear anywhere, even before the command's name.

use super::flags::{Flag, ValueType, normalize, parse_switch};
use super::{COMMANDS, Command};
use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::path::Path;

/// (Name, file extension) of the positional arguments that are recognised in any order.
pub const OPERAND_EXTENSIONS: [(&str, &str); 3] =
    [("DATA", "data"), ("CFG", "cfg"), ("WEIGHTS", "weights")];

/// A command line split into flags and positional words. Nothing is validated yet.
#[derive(Default)]
pub struct SplitWords {
    pub positional: Vec<OsString>,
    /// For each empty word that was dropped, its index in `positional`.
    pub empty_positions: Vec<usize>,
    /// Each known flag, with the spelling that the user typed and its value.
    pub flags: Vec<(Flag, String, Option<OsString>)>,
    /// Each unknown flag's spelling, and whether something follows that could be its value.
    pub unknown_flags: Vec<(String, bool)>,
}

impl SplitWords {
    pub fn split(words: &[OsString]) -> Self {
        let mut rest: VecDeque<_> = words.iter().map(|word| without_line_end(word)).collect();
        let mut split = Self::default();
        while let Some(word) = rest.pop_front() {
            if word == "--" {
                rest.drain(..).for_each(|word| split.add_positional(word));
            } else if let Some((spelling, attached)) = split_flag(&word) {
                split.add_flag(spelling, attached, &mut rest);
            } else {
                split.add_positional(word);
            }
        }
        split
    }

    pub fn has(&self, flag: Flag) -> bool {
        self.flags.iter().any(|given| given.0 == flag)
    }

    pub fn starts_with(&self, name: &str) -> bool {
        let mut positional = self.positional.iter();
        // As in hank-ai's Darknet, which spells one command `calcanchors`.
        let is_same = |word: &OsString, part| normalize(&word.to_string_lossy()) == normalize(part);
        name.split(' ').all(|part| positional.next().is_some_and(|word| is_same(word, part)))
    }

    pub fn command(&self) -> Option<&'static Command> {
        COMMANDS.iter().find(|command| self.starts_with(command.name))
    }

    fn add_positional(&mut self, word: OsString) {
        if word.is_empty() {
            self.empty_positions.push(self.positional.len())
        } else {
            self.positional.push(word)
        }
    }

    fn add_flag(&mut self, spelling: &str, attached: Option<&str>, rest: &mut VecDeque<OsString>) {
        // Until the command's name is complete, a positional word is part of it, not a value.
        let has_command = self.command().is_some();
        let next = rest.front().filter(|next| has_command && is_positional(next));
        // In other Darknet forks, `-h 720` is a height, not a request for help.
        let is_height =
            spelling == "-h" && next.and_then(|next| next.to_str()).is_some_and(is_numeric);
        let Some(mut flag) = Flag::from_name(spelling).filter(|_| !is_height) else {
            // A value may be joined to the name, as in `-thresh0.5`.
            let has_joined_value = spelling.contains(|letter: char| letter.is_ascii_digit());
            let has_value = attached.is_some() || has_joined_value || next.is_some();
            return self.unknown_flags.push((spelling.to_owned(), has_value));
        };
        if normalize(spelling) == "gpu" {
            let value = attached.or_else(|| rest.front()?.to_str()).filter(|text| is_numeric(text));
            match value {
                Some(list) if list.contains(',') => flag = Flag::Gpus,
                // `-gpu` without a value asks for the default device.
                None if attached.is_none() => return,
                _ => {}
            }
        }
        let value = match flag.spec().value {
            _ if attached.is_some() => attached.map(OsString::from),
            ValueType::Switch => rest.pop_front_if(|next| parse_switch(next).is_some()),
            ValueType::OptionalFile if next.is_none_or(|next| has_operand_extension(next)) => None,
            _ => rest.pop_front_if(|next| !is_known_flag(next)),
        };
        self.flags.push((flag, spelling.to_owned(), value));
    }
}

/// Scripts saved with Windows line ends leave a CR on their last word.
fn without_line_end(word: &OsStr) -> OsString {
    word.to_str().map_or_else(|| word.into(), |text| text.trim_end_matches(['\r', '\n']).into())
}

/// Splits a flag into its spelling and any value after `=`; `None` if it is not a flag. Word
/// processors and web pages turn `-` into an en or em dash, so those are accepted too.
fn split_flag(word: &OsStr) -> Option<(&str, Option<&str>)> {
    let word = word.to_str()?;
    let undashed = word.trim_start_matches(['-', '\u{2013}', '\u{2014}']);
    (undashed.len() < word.len() && undashed.starts_with(char::is_alphabetic))
        .then(|| word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value))))
}

fn is_known_flag(word: &OsStr) -> bool {
    split_flag(word).is_some_and(|(spelling, _)| Flag::from_name(spelling).is_some())
}

fn is_positional(word: &OsStr) -> bool {
    !word.is_empty() && word != "--" && split_flag(word).is_none()
}

fn has_operand_extension(word: &OsStr) -> bool {
    let extension = Path::new(word).extension().unwrap_or_default();
    OPERAND_EXTENSIONS.iter().any(|operand| extension == operand.1)
}

/// Whether `word` is a whole number, or a comma-separated list of whole numbers.
fn is_numeric(word: &str) -> bool {
    word.trim_end_matches(',').split(',').all(|part| part.parse::<i64>().is_ok())
}
