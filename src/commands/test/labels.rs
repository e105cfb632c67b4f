//! `-save_labels`: writes each image's detections to its label file.

use crate::commands::outputs::OverwriteGuard;
use crate::detect::Detections;
use crate::error::Result;
use crate::format::findings::{Findings, Problem};
use crate::format::labels;
use crate::geometry::Truth;
use crate::os;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

static EXISTING_LABELS_KEPT: Problem = Problem::warning(
    "label files exist, and are kept",
    "pass -overwrite to replace them, or delete them first",
);
static SHARED_LABEL_FILE: Problem = Problem::error(
    "images got no labels, since their label file is another image's",
    "give them names that differ in more than the extension",
);

pub struct LabelWriter {
    threshold: f32,
    /// Maps each label file that this run wrote to its image. Both paths are canonical.
    written: HashMap<PathBuf, PathBuf>,
}

impl LabelWriter {
    pub fn new(threshold: f32) -> Self {
        Self { threshold, written: HashMap::new() }
    }

    pub fn save(
        &mut self,
        image: &Path,
        detections: &Detections,
        guard: &OverwriteGuard,
        findings: &mut Findings,
    ) -> Result<()> {
        let canonical = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let path = labels::path_for(image);
        if let Some(owner) = self.written.get(&canonical(&path)) {
            if *owner != canonical(image) {
                findings.note(&SHARED_LABEL_FILE, image, None, owner.display());
            }
            return Ok(());
        }
        // An empty file is a label too: it marks a background image.
        let existing = labels::existing_file(image).filter(|_| path == image || !guard.overwrite);
        if let Some(existing) = existing {
            findings.note(&EXISTING_LABELS_KEPT, &existing, None, "");
            return Ok(());
        }
        guard.refuse_input(&path)?;
        let truths = detections.iter().filter_map(|detection| {
            let (class, _) = detection.best().filter(|&(_, score)| score > self.threshold)?;
            Some(Truth { rect: detection.rect, class: class as u32 })
        });
        os::create_folder_of(&path)?;
        labels::write(&path, &truths.collect::<Vec<_>>())?;
        self.written.insert(canonical(&path), canonical(image));
        Ok(())
    }
}
