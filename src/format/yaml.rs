//! Reads YAML as PyYAML does, except that scalars such as `007` and `no` remain strings.

use crate::error::{Error, Result};
use crate::format::limits;
use crate::format::text::{self, Kind};
use libyaml_safer::{NodeData, Parser, ScalarStyle};
use std::collections::HashSet;
use std::path::{Path, PathBuf};

const FILE_KIND: Kind = Kind::config_file("the data set's YAML file");
/// Limits the nesting depth, since parsing time grows with its square.
const MAX_BRACKETS: usize = 10_000;

pub struct Document(libyaml_safer::Document);

#[derive(Clone, Copy)]
pub struct Value<'a> {
    document: &'a Document,
    /// The node's index in the document, from 1.
    index: i32,
}

impl Document {
    pub fn read(path: &Path) -> Result<Self> {
        let mut text = text::read_whole(path, FILE_KIND)?;
        // Ultralytics drops control characters too.
        text.retain(|c| !c.is_control() || "\t\n\r".contains(c));
        if !text.ends_with('\n') {
            text.push('\n');
        }
        limits::check(text.matches(['[', '{']).count(), MAX_BRACKETS, "brackets")
            .map_err(|error| error.in_file(path))?;
        // The parser panics at a tag that ends in a comma, as in `[!a, b]`, which PyYAML refuses.
        // The masked text fails at that tag with an ordinary error.
        parse(&mask_tags_before_commas(&text)).and_then(|_| parse(&text)).map(Self).map_err(
            |cause| {
                let mark = cause.problem_mark().unwrap_or_default();
                let error = if text.as_bytes().get(mark.index as usize) == Some(&b'!') {
                    Error::new("YAML takes a `!` here for the start of a type's name")
                        .remedy("delete it, or put the whole value in quotes")
                } else {
                    let message =
                        format!("{} {}", cause.problem(), cause.context().unwrap_or_default());
                    Error::new(format!("this is not valid YAML: {}", message.trim_end()))
                        .remedy("check the quotes, brackets and indentation up to this line")
                };
                error.at(path, mark.line as usize + 1)
            },
        )
    }

    pub fn pairs(&self) -> Vec<(&str, Value<'_>)> {
        Value { document: self, index: 1 }.pairs().unwrap_or_default()
    }
}

fn parse(text: &str) -> libyaml_safer::Result<libyaml_safer::Document> {
    let mut parser = Parser::new();
    parser.set_input(text.as_bytes());
    libyaml_safer::Document::load(&mut parser)
}

/// Replaces `!` by `@` in each word that ends in a comma. Both are plain characters inside a string
/// or a comment, but where `!` would start a tag, `@` is a syntax error.
fn mask_tags_before_commas(text: &str) -> String {
    let mask = |word: &str| if word.ends_with(',') { word.replace('!', "@") } else { word.into() };
    text.split_inclusive([' ', '\t', '\n', '\r', ',']).map(mask).collect()
}

impl<'a> Value<'a> {
    fn data(self) -> Option<&'a NodeData> {
        Some(&self.document.0.get_node(self.index)?.data)
    }

    /// The line on which the value starts, from 1.
    pub fn line(self) -> usize {
        self.document.0.get_node(self.index).map_or(1, |node| node.start_mark.line as usize + 1)
    }

    pub fn is_null(self) -> bool {
        matches!(self.data(), Some(NodeData::Scalar { value, style: ScalarStyle::Plain })
            if ["", "~", "null", "Null", "NULL"].contains(&value.as_str()))
    }

    pub fn text(self) -> Option<&'a str> {
        let NodeData::Scalar { value, .. } = self.data()? else { return None };
        Some(value)
    }

    pub fn items(self) -> Option<Vec<Self>> {
        let NodeData::Sequence { items, .. } = self.data()? else { return None };
        Some(items.iter().map(|&index| Self { index, ..self }).collect())
    }

    /// Reads a path from a string, or from the list of parts that PyYAML writes for `pathlib.Path`.
    pub fn path(self) -> Option<String> {
        if !self.document.0.get_node(self.index)?.tag.as_ref()?.contains(":pathlib.") {
            return self.text().filter(|_| !self.is_null()).map(str::to_owned);
        }
        let parts: Option<PathBuf> = self.items()?.into_iter().map(Self::text).collect();
        Some(parts?.to_string_lossy().into_owned())
    }

    /// The entries of a map. The last of repeated keys wins, and `<<` merges in other maps.
    pub fn pairs(self) -> Option<Vec<(&'a str, Self)>> {
        let NodeData::Mapping { .. } = self.data()? else { return None };
        let (mut found, mut pending) = (Vec::new(), vec![self]);
        let (mut keys, mut visited) = (HashSet::new(), HashSet::new());
        while let Some(map) = pending.pop().map(|map| (map.data(), visited.insert(map.index))) {
            let (Some(NodeData::Mapping { pairs, .. }), true) = map else { continue };
            for pair in pairs.iter().rev() {
                let [key, value] = [pair.key, pair.value].map(|index| Self { index, ..self });
                match key.text() {
                    Some("<<") => pending.extend(value.items().unwrap_or(vec![value]).iter().rev()),
                    Some(key) if keys.insert(key) => found.push((key, value)),
                    _ => {}
                }
            }
        }
        found.reverse();
        Some(found)
    }
}
