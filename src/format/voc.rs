//! A Pascal VOC XML file, with the boxes of one image.

use super::text::{self, Kind, quote};
use super::{limits, number};
use crate::error::{Error, Result};
use serde::Deserialize;
use std::path::Path;

const KIND: Kind = Kind { name: "the XML file", max_bytes: limits::LABEL_BYTES };

#[derive(Deserialize)]
struct File {
    filename: Option<String>,
    size: Option<SizeEntry>,
    #[serde(default)]
    object: Vec<ObjectEntry>,
}

#[derive(Deserialize)]
struct SizeEntry {
    width: Option<String>,
    height: Option<String>,
}

#[derive(Deserialize)]
struct ObjectEntry {
    name: Option<String>,
    difficult: Option<String>,
    #[serde(default)]
    bndbox: Vec<BoxEntry>,
}

#[derive(Deserialize)]
struct BoxEntry {
    xmin: Option<String>,
    ymin: Option<String>,
    xmax: Option<String>,
    ymax: Option<String>,
}

#[derive(Debug)]
pub struct Voc {
    /// The width and height that the file states.
    pub size: [Option<f64>; 2],
    pub objects: Vec<Object>,
}

#[derive(Debug)]
pub struct Object {
    /// Its place among the file's objects, from 1.
    pub number: usize,
    pub name: String,
    /// Left, top, width and height, in pixels.
    pub bbox: [f64; 4],
    pub is_difficult: bool,
}

impl Voc {
    pub fn read(path: &Path) -> Result<Self> {
        limits::check_file(path, KIND)?;
        Self::parse(path, &text::decode_whole(path, KIND)?)
    }

    pub fn parse(path: &Path, xml: &str) -> Result<Self> {
        let mut reader = quick_xml::de::Deserializer::from_str(xml);
        let file = File::deserialize(&mut reader).map_err(|cause| {
            let read = xml.bytes().take(reader.get_ref().get_ref().buffer_position() as usize);
            let line = 1 + read.filter(|&byte| byte == b'\n').count();
            Error::new(format!("the XML is broken: {}", text::one_line(&cause.to_string())))
                .at(path, line)
        })?;
        if file.filename.is_none() && file.size.is_none() && file.object.is_empty() {
            return Err(Error::new("there is no <filename>, <size> or <object>").in_file(path));
        }
        let mut objects = Vec::new();
        for (entry, number) in file.object.iter().zip(1..) {
            let fault = |cause| Error::new(format!("object {number} {cause}")).in_file(path);
            objects.extend(entry.objects(number).map_err(fault)?);
        }
        limits::check(objects.len(), limits::BOXES_PER_IMAGE, "boxes in one image")
            .map_err(|error| error.in_file(path))?;
        let size = file.size.map_or([None, None], |size| [size.width, size.height]);
        Ok(Self { size: size.map(|side| number::finite(side?.trim())), objects })
    }
}

impl ObjectEntry {
    fn objects(&self, number: usize) -> std::result::Result<Vec<Object>, String> {
        let name = self.name.as_deref().map(text::one_line).filter(|name| !name.is_empty());
        let name = name.ok_or("has no <name>")?;
        let is_difficult =
            match self.difficult.as_deref().unwrap_or("").trim().to_lowercase().as_str() {
                "" | "0" | "false" | "unspecified" => false,
                "1" | "true" => true,
                other => return Err(format!("has <difficult> {}, and not 0 or 1", quote(other))),
            };
        if self.bndbox.is_empty() {
            return Err("has no <bndbox>".to_owned());
        }
        let edge = |tag, value: &Option<String>| {
            let value = value.as_deref().ok_or_else(|| format!("has no <{tag}>"))?;
            number::finite(value.trim())
                .ok_or_else(|| format!("has <{tag}> {}, which is not a number", quote(value)))
        };
        let object = |edges: &BoxEntry| {
            let (left, top) = (edge("xmin", &edges.xmin)?, edge("ymin", &edges.ymin)?);
            let (right, bottom) = (edge("xmax", &edges.xmax)?, edge("ymax", &edges.ymax)?);
            // Some tools write the corners in the order in which they were dragged.
            let bbox =
                [left.min(right), top.min(bottom), (right - left).abs(), (bottom - top).abs()];
            Ok(Object { number, name: name.clone(), bbox, is_difficult })
        };
        self.bndbox.iter().map(object).collect()
    }
}
