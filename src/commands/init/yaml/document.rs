//! A YAML file whose values are all text.

use crate::error::{Error, Result};
use crate::format::limits;
use crate::format::text::{self, Kind};
use std::path::Path;
use yaml_rust2::parser::{Event, MarkedEventReceiver, Parser};
use yaml_rust2::scanner::{Marker, ScanError, Scanner, TScalarStyle, TokenType};
use yaml_rust2::{Yaml, YamlLoader};

const KIND: Kind = Kind::settings("the data set's YAML file");
/// Lists and maps within one another. A data set's description has three.
const DEEPEST: usize = 32;
const MOST_ALIASES: usize = 4;

pub fn read(path: &Path) -> Result<Yaml> {
    let text = text::read_whole(path, KIND)?;
    refuse_runaways(&text).map_err(|error| error.in_file(path))?;
    let invalid = |cause: ScanError| {
        Error::new(format!("this is not valid YAML: {}", cause.info()))
            .at(path, cause.marker().line())
    };
    // A loader that is fed by hand keeps its errors, such as a repeated key, to itself.
    YamlLoader::load_from_str(&text).map_err(invalid)?;
    let mut loader = AsText::default();
    Parser::new_from_str(&text).load(&mut loader, false).map_err(invalid)?;
    Ok(loader.0.documents().first().cloned().unwrap_or(Yaml::Null))
}

/// Keeps `007`, `0x1F` and `True` as they are written.
#[derive(Default)]
struct AsText(YamlLoader);

impl MarkedEventReceiver for AsText {
    fn on_event(&mut self, mut event: Event, mark: Marker) {
        if let Event::Scalar(text, style, ..) = &mut event
            && !Yaml::from_str(text).is_null()
        {
            *style = TScalarStyle::DoubleQuoted;
        }
        self.0.on_event(event, mark);
    }
}

/// The loader recurses into nested values and copies each alias, so a small file could take all the
/// stack or all the memory.
fn refuse_runaways(text: &str) -> Result<()> {
    use TokenType::*;
    let (mut depth, mut aliases) = (0_usize, 0);
    for token in Scanner::new(text.chars()) {
        match token.1 {
            BlockSequenceStart | BlockMappingStart | FlowSequenceStart | FlowMappingStart => {
                depth += 1
            }
            BlockEnd | FlowSequenceEnd | FlowMappingEnd => depth = depth.saturating_sub(1),
            Alias(_) => aliases += 1,
            _ => {}
        }
        limits::check(depth, DEEPEST, "levels of nesting")?;
        limits::check(aliases, MOST_ALIASES, "aliases")?;
    }
    Ok(())
}
