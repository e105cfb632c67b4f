//! Label files: a line `class x y w h` for each box, with centre and size relative to the image.
//! COCO JSON and Pascal VOC XML may stand for them.

mod annotations;
mod layout;
mod location;
mod orphans;
mod parser;
mod pixel_boxes;
pub mod problems;
mod row;
#[cfg(test)]
mod tests;

pub use annotations::Annotations;
pub use location::{existing_file, path_for};
pub use orphans::note_orphans;
pub use parser::Rules;

use super::findings::{Findings, Severity};
use crate::error::Result;
use crate::geometry::{Rect, Size, Truth};
use crate::os;
use parser::Observations;
use problems::{CONFLICTING_FILES, MISSING, UNREADABLE, XML_UNUSED};
use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

/// The boxes of one image. Those that scoring ignores are read only for scoring.
#[derive(Clone, Debug, Default)]
pub struct ImageLabels {
    pub truths: Vec<Truth>,
    /// From a COCO file, the area in pixels of each truth's object. Else empty.
    pub areas: Vec<f32>,
    pub difficult: Vec<Truth>,
    pub crowds: Vec<Truth>,
}

/// Reads the label files of one data set. The boxes are valid only if [`Reader::finish`] finds no
/// error, since the column layout is judged from all files together.
pub struct Reader {
    rules: Rules,
    observed: Observations,
    /// For each folder of images, the distinct folders that may hold their labels.
    folders: HashMap<PathBuf, Vec<PathBuf>>,
}

impl Reader {
    pub fn new(rules: Rules) -> Self {
        Self { rules, observed: Observations::default(), folders: HashMap::new() }
    }

    /// The image's boxes, or `None` if nothing labels it. Only COCO and XML files ask for the
    /// image's `size`.
    pub fn read_for(
        &mut self,
        image: &Path,
        size: impl FnOnce() -> Option<Size>,
        annotations: &Annotations,
    ) -> Option<ImageLabels> {
        let (mut labels, findings) = (ImageLabels::default(), &mut self.observed.findings);
        if annotations.coco().is_some() {
            return annotations
                .read_coco((image, size()?), self.rules, findings, &mut labels)
                .then_some(labels);
        }
        let path = path_for(image);
        if !path.exists()
            && let Some(xml) = location::xml_for(image)
        {
            if !annotations.reads_xml {
                findings.note(&XML_UNUSED, &xml, None, "");
                return None;
            }
            annotations.read_voc(&xml, (image, size()?), self.rules, findings, &mut labels);
            return Some(labels);
        }
        if let Some(other) = self.differing_file(image, &path) {
            let detail = format!("and {}", other.display());
            self.observed.findings.note(&CONFLICTING_FILES, &path, None, detail);
        }
        self.read(&path, &mut labels.truths).then_some(labels)
    }

    /// Appends the file's boxes to `truths`, and says whether the file exists.
    pub fn read(&mut self, path: &Path, truths: &mut Vec<Truth>) -> bool {
        match fs::File::open(path) {
            Ok(file) => self.parse(path, file, truths),
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                self.observed.findings.note(&MISSING, path, None, "");
                return false;
            }
            Err(cause) => self.observed.findings.note(&UNREADABLE, path, None, cause),
        }
        true
    }

    /// Like [`Reader::read`], for a file that is already open.
    pub fn parse(&mut self, path: &Path, source: impl Read, truths: &mut Vec<Truth>) {
        truths.extend(parser::parse(path, source, self.rules, &mut self.observed));
    }

    /// Merges in the findings of another thread's reader of the same data set.
    pub fn merge(&mut self, other: Self) {
        self.observed.findings.merge(other.observed.findings);
        self.observed.possible_errors.merge(other.observed.possible_errors);
        self.observed.evidence.merge(other.observed.evidence);
    }

    pub fn finish(self) -> Findings {
        let Observations { mut findings, mut possible_errors, evidence } = self.observed;
        possible_errors.retain(|problem| !evidence.rules_out(problem));
        if possible_errors.error().is_some() {
            // Drop the warnings: with the wrong layout, they are about misread boxes.
            findings.retain(|problem| problem.severity == Severity::Error);
        }
        findings.merge(possible_errors);
        findings
    }

    /// Another label file of the image, which is neither empty nor a copy of `path`.
    fn differing_file(&mut self, image: &Path, path: &Path) -> Option<PathBuf> {
        let images = location::folder_of(image);
        let folders = self.folders.entry(images.to_owned()).or_insert_with(|| {
            let (mut folders, mut seen) = (location::folders_for(images), HashSet::new());
            folders
                .retain(|folder| folder.join(".").canonicalize().is_ok_and(|at| seen.insert(at)));
            folders
        });
        let words = |path: &Path| {
            let bytes = fs::read(path).unwrap_or_default();
            String::from_utf8_lossy(&bytes).split_whitespace().collect::<Vec<_>>().join(" ")
        };
        let files = folders.iter().map(|folder| location::file_in(folder, image, "txt"));
        files.filter(|other| other != path).find(|other| {
            let content = words(other);
            !content.is_empty() && content != words(path)
        })
    }
}

/// Writes a label file, with Darknet's layout and precision.
pub fn write(path: &Path, truths: &[Truth]) -> Result<()> {
    os::write_atomically(path, |to| {
        truths.iter().try_for_each(|Truth { rect: Rect { x, y, w, h }, class }| {
            writeln!(to, "{class} {x:.4} {y:.4} {w:.4} {h:.4}")
        })
    })
}
