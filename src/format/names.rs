//! A `.names` file: line `i` names class `i`. A `data.yaml`, a COCO file or a model's
//! `.safetensors` may stand in its place.

use super::coco::{Coco, is_json};
use super::data_yaml::{DatasetYaml, is_yaml};
use super::model_file::{Description, is_model_file};
use super::safetensors::SafetensorsFile;
use super::text::{self, Kind};
use super::{limits, wrong_type};
use crate::error::{Error, Result, Warning};
use std::path::Path;

/// Other frameworks' names for a background class, which would shift every class number by one.
const BACKGROUND: [&str; 6] = ["background", "bg", "unlabeled", "unlabelled", "none", "???"];

/// Reads the names, skipping blank lines.
pub fn read(path: &Path) -> Result<Vec<String>> {
    Ok(read_numbered_lines(path)?.into_iter().map(|(_, name)| name).collect())
}

/// Returns exactly `classes` names. If the count is right only when blank lines are included, each
/// blank line is a class with no name, as in Darknet.
pub fn read_for(path: &Path, classes: usize, warnings: &mut Vec<Warning>) -> Result<Vec<String>> {
    let lines = read_numbered_lines(path)?;
    if lines.last().is_some_and(|&(last, _)| last == classes) {
        let mut names = vec![String::new(); classes];
        lines.into_iter().for_each(|(line, name)| names[line - 1] = name);
        return Ok(names);
    }
    let mismatch = format!("there are {} names for the cfg's {classes} classes", lines.len());
    let mismatch = Error::new(mismatch);
    if lines.len() < classes {
        let remedy = match is_yaml(path) || is_json(path) {
            true => format!("set classes={} in the cfg", lines.len()),
            false => "write one name a line, or correct `classes=` in the cfg".to_owned(),
        };
        return Err(mismatch.in_file(path).remedy(remedy));
    } else if lines.len() > classes {
        let (line, first) = &lines[0];
        if BACKGROUND.contains(&first.to_lowercase().trim_matches('_')) {
            let remedy = format!("delete `{first}`: Darknet has no class for the background");
            return Err(mismatch.at(path, *line).remedy(remedy));
        }
        warnings.push(mismatch.in_file(path).remedy("the rest are ignored"));
    }
    Ok(lines.into_iter().take(classes).map(|(_, name)| name).collect())
}

/// The names of up to `classes` classes. [`read_for`] reports a wrong count.
pub fn read_at_most(path: &Path, classes: usize) -> Result<Vec<String>> {
    read_for(path, classes, &mut Vec::new())
        .or_else(|_| Ok(read(path)?.into_iter().take(classes).collect()))
}

pub fn placeholders(classes: usize) -> Vec<String> {
    (0..classes).map(placeholder).collect()
}

fn placeholder(class: usize) -> String {
    format!("class_{class}")
}

/// The name of `class` from another kind of file, as a line that `read` will give back unchanged.
pub fn as_line(name: &str, class: usize) -> String {
    let line = text::one_line(name);
    if line.is_empty() {
        placeholder(class)
    } else if class == 0 && wrong_type::check_signature(line.as_bytes(), "").is_err() {
        format!("_{line}")
    } else {
        line
    }
}

fn read_numbered_lines(path: &Path) -> Result<Vec<(usize, String)>> {
    if is_yaml(path) {
        return Ok((1..).zip(DatasetYaml::read(path)?.required_names()?).collect());
    } else if is_json(path) {
        return Ok((1..).zip(Coco::read(path)?.names()).collect());
    } else if is_model_file(path) {
        return Ok((1..).zip(Description::read(&SafetensorsFile::open(path)?)?.names).collect());
    }
    let mut names = Vec::new();
    text::read_lines(path, Kind::config_file("the class names"), |line| {
        names.push((line.number, text::decode(line.bytes).into_owned()));
        limits::check(names.len(), limits::CLASSES, "classes")
    })?;
    Ok(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blank_lines_count_only_when_classes_would_be_missing() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, b"sea lion\r\n\r\ncaf\xe9 \r\n\r\n").unwrap();
        let mut warnings = Vec::new();
        let mut names = |classes| read_for(file.path(), classes, &mut warnings);
        assert_eq!(names(2).unwrap(), ["sea lion", "café"]);
        assert_eq!(names(3).unwrap(), ["sea lion", "", "café"]);
        assert_eq!(names(1).unwrap(), ["sea lion"]);
        assert!(names(4).unwrap_err().to_string().contains("2 names for the cfg's 4 classes"));
        assert_eq!(warnings.len(), 1);
    }
}
