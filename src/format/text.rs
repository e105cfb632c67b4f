//! Reads text files. Lines are streamed, except that a UTF-16 file is first loaded whole.
//!
//! Lines come without byte-order marks, line ends (LF, CRLF or CR) or surrounding space. UTF-16 is
//! converted to UTF-8; other bytes are unchanged, so a path in a legacy encoding stays valid.

use super::{limits, wrong_type};
use crate::error::{Error, Result};
use encoding_rs::{Encoding, WINDOWS_1252};
use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

/// A kind of text file: its name in messages, as in "the cfg", and its size limit in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Kind {
    pub name: &'static str,
    pub max_bytes: u64,
}

impl Kind {
    /// A small file that configures a run, such as a cfg or a names file.
    pub const fn config_file(name: &'static str) -> Self {
        Self { name, max_bytes: limits::SETTINGS_BYTES }
    }

    pub fn open(self, path: &Path) -> Result<impl Read> {
        File::open(path).map_err(|cause| self.error("open", path, &cause))
    }

    pub fn too_large(self, path: &Path) -> Error {
        let cause = format!("{} is over the limit of {} MiB", self.name, self.max_bytes >> 20);
        Error::new(cause).in_file(path)
    }

    pub fn error(self, verb: &str, path: &Path, cause: &io::Error) -> Error {
        Error::io(&format!("{verb} {}", self.name), path, cause)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Line<'a> {
    /// Counts from 1, and includes blank lines.
    pub number: usize,
    pub bytes: &'a [u8],
}

/// Calls `visit` for each non-blank line. An error without a location gets this file and line.
pub fn read_lines(path: &Path, kind: Kind, visit: impl FnMut(Line) -> Result<()>) -> Result<()> {
    lines_of(kind.open(path)?, path, kind, visit)
}

/// Like [`read_lines`], for a file that is already open. `path` is only for messages.
pub fn lines_of(
    source: impl Read,
    path: &Path,
    kind: Kind,
    mut visit: impl FnMut(Line) -> Result<()>,
) -> Result<()> {
    let unless_blank = |line: Line| if line.bytes.is_empty() { Ok(()) } else { visit(line) };
    all_lines_of(source, path, kind, unless_blank)
}

/// Like [`lines_of`], but also visits blank lines.
pub fn all_lines_of(
    source: impl Read,
    path: &Path,
    kind: Kind,
    mut visit: impl FnMut(Line) -> Result<()>,
) -> Result<()> {
    let (mut number, mut has_content) = (0, false);
    let mut end_line = |line: &[u8]| {
        number += 1;
        let bytes = trim(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line));
        if !has_content {
            wrong_type::check_signature(bytes, kind.name).map_err(|error| error.in_file(path))?;
        }
        has_content |= !bytes.is_empty();
        let visited = check_line(line, kind).and_then(|()| visit(Line { number, bytes }));
        visited.map_err(|error| error.at(path, number))
    };
    let error = |cause| kind.error("read", path, &cause);
    let mut source = source.take(kind.max_bytes.saturating_add(1));
    let (mut line, mut previous) = (Vec::new(), 0);
    for byte in bytes_as_utf8(&mut source).map_err(error)? {
        let byte = byte.map_err(error)?;
        match byte {
            b'\n' if previous == b'\r' => {}
            b'\n' | b'\r' => end_line(&line).map(|()| line.clear())?,
            _ if line.len() > limits::LINE_BYTES => return end_line(&line),
            _ => line.push(byte),
        }
        previous = byte;
    }
    if source.limit() == 0 {
        return Err(kind.too_large(path));
    }
    if line.is_empty() { Ok(()) } else { end_line(&line) }
}

/// The bytes of `source`, as UTF-8 if they start with the byte-order mark of UTF-16.
fn bytes_as_utf8(source: impl Read) -> io::Result<impl Iterator<Item = io::Result<u8>>> {
    let mut bytes = BufReader::new(source).bytes().peekable();
    let mut whole = Vec::new();
    if matches!(bytes.peek(), Some(Ok(0xfe | 0xff))) {
        whole = bytes.by_ref().collect::<io::Result<_>>()?;
        whole = decode_by_bom(&whole).map_or(whole, String::into_bytes);
    }
    Ok(whole.into_iter().map(Ok).chain(bytes))
}

fn decode_by_bom(bytes: &[u8]) -> Option<String> {
    Encoding::for_bom(bytes).map(|(encoding, _)| encoding.decode(bytes).0.into_owned())
}

fn check_line(line: &[u8], Kind { name, .. }: Kind) -> Result<()> {
    if line.contains(&0) {
        Err(Error::new(format!("{name} holds binary data, or UTF-16 with no byte-order mark"))
            .remedy("check that this is the right file, and save it as UTF-8"))
    } else if line.len() > limits::LINE_BYTES {
        Err(Error::new(format!("the line is over the limit of {} bytes", limits::LINE_BYTES)))
    } else {
        Ok(())
    }
}

/// Reads the whole file into memory, untrimmed, for parsers that cannot work line by line.
pub fn read_whole(path: &Path, kind: Kind) -> Result<String> {
    read_lines(path, kind, |_| Ok(()))?;
    decode_whole(path, kind)
}

/// Like [`read_whole`], without its checks of the lines and the size.
pub fn decode_whole(path: &Path, kind: Kind) -> Result<String> {
    let mut bytes = Vec::new();
    kind.open(path)?.read_to_end(&mut bytes).map_err(|cause| kind.error("read", path, &cause))?;
    Ok(decode_by_bom(&bytes).unwrap_or_else(|| decode(&bytes).into_owned()))
}

/// True for whitespace, a byte-order mark, a zero-width space and DOS's end-of-file mark.
pub fn is_space(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\u{feff}' | '\u{200b}' | '\u{1a}')
}

pub fn trim(bytes: &[u8]) -> &[u8] {
    if let Ok(text) = str::from_utf8(bytes) {
        return text.trim_matches(is_space).as_bytes();
    }
    // 0x85 is whitespace in Unicode, but an ellipsis in Windows-1252.
    let is_content = |&byte: &u8| byte == 0x85 || !is_space(char::from(byte));
    let start = bytes.iter().position(is_content).unwrap_or(0);
    &bytes[start..bytes.iter().rposition(is_content).map_or(start, |last| last + 1)]
}

/// Decodes as UTF-8 if that is valid, or else as Windows-1252, which includes Latin-1.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes)
        .map_or_else(|_| WINDOWS_1252.decode_without_bom_handling(bytes).0, Cow::from)
}

/// Strips one pair of straight or typographic quotes, if there is one.
pub fn unquote(bytes: &[u8]) -> &[u8] {
    [("\"", "\""), ("'", "'"), ("“", "”"), ("‘", "’")]
        .iter()
        .find_map(|(open, close)| {
            bytes.strip_prefix(open.as_bytes())?.strip_suffix(close.as_bytes())
        })
        .unwrap_or(bytes)
}

/// A file's text as one trimmed line, with spaces in place of control characters.
pub fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ").trim_matches(is_space).to_owned()
}

/// Formats a user's text for a message: quoted, shortened, and without control characters.
pub fn quote(text: &str) -> String {
    const SHOWN: usize = 60;
    let mut characters = text.chars().map(|c| if c.is_control() { ' ' } else { c });
    let shown: String = characters.by_ref().take(SHOWN).collect();
    format!("`{shown}{}`", if characters.next().is_some() { "..." } else { "" })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(bytes: impl Read) -> Result<Vec<(usize, Vec<u8>)>> {
        let mut lines = Vec::new();
        lines_of(bytes, Path::new("f"), Kind::config_file("the cfg"), |line| {
            lines.push((line.number, line.bytes.to_vec()));
            Ok(())
        })?;
        Ok(lines)
    }

    #[test]
    fn line_ends_and_encodings_agree() {
        let line = |number: usize| format!("voilà 猫 😀 {number}");
        let expected: Vec<_> = (0..2000).map(|n| (2 * n + 1, line(n).into_bytes())).collect();
        for end in ["\n", "\r\n", "\r"] {
            let text: String =
                (0..2000).map(|n| format!("\t{}\u{a0} {end}{end}", line(n))).collect();
            let marked = format!("\u{feff}{}", text.trim_end());
            let little: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big: Vec<u8> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
            for bytes in [text.as_bytes(), marked.as_bytes(), &little, &big] {
                assert!(lines(bytes).unwrap() == expected);
            }
        }
    }

    #[test]
    fn a_line_is_handed_over_as_soon_as_it_has_arrived() {
        let mut pipe = (&b"\xef"[..]).chain(&b"\xbb\xbfa\n"[..]).chain(&b"unread"[..]);
        let stop = |line: Line| Err(Error::new(decode(line.bytes)));
        let stopped = lines_of(&mut pipe, Path::new("f"), Kind::config_file("the list"), stop);
        assert_eq!(stopped.unwrap_err().to_string(), "f:1: a");
        assert_eq!(io::read_to_string(pipe).unwrap(), "unread");
    }

    #[test]
    fn latin_1_bytes_are_kept_and_can_be_decoded() {
        assert_eq!(lines(&b"caf\xe9\xa0\n\xa0\n"[..]).unwrap(), [(1, b"caf\xe9".to_vec())]);
        assert_eq!(decode(b"caf\xe9"), "café");
    }

    #[test]
    fn a_file_of_another_type_is_named_in_the_error() {
        let message = |bytes: &[u8]| lines(bytes).unwrap_err().to_string();
        assert!(
            message(b"\n\n<!DOCTYPE html>\n").starts_with("f: this is an HTML page, not the cfg")
        );
        assert!(message(b"version https://git-lfs.github.com/spec/v1\n").contains("Git LFS"));
        assert!(message(b"a\nb\0c\0").starts_with("f:2: the cfg holds binary data"));
        assert_eq!(lines(&b"<script>\n<html>\n"[..]).unwrap().len(), 2);
    }

    #[test]
    fn a_file_past_its_limit_is_refused_and_not_cut_short() {
        for bytes in [&b"a\nb\nc\nd"[..], b"\xff\xfea\0\n\0b\0"] {
            let kind = Kind { name: "the cfg", max_bytes: 6 };
            let error = lines_of(bytes, Path::new("f"), kind, |_| Ok(())).unwrap_err();
            assert!(error.to_string().contains("over the limit"));
        }
    }

    #[test]
    fn an_endless_line_is_refused() {
        let message = lines(io::repeat(b'x')).unwrap_err().to_string();
        assert_eq!(message, "f:1: the line is over the limit of 1048576 bytes");
    }
}
