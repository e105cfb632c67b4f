//! Reads an image's labels from COCO JSON or Pascal VOC XML, where classes have names.

use super::pixel_boxes::{PixelBox, PixelBoxes, Role};
use super::problems::{BROKEN_XML, NOT_IN_COCO, UNKNOWN_NAME};
use super::{ImageLabels, Rules};
use crate::error::{Error, Result};
use crate::format::coco::{Coco, Id};
use crate::format::findings::Findings;
use crate::format::text::quote;
use crate::format::voc::Voc;
use crate::geometry::Size;
use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};

type ReadNames = dyn Fn() -> Result<Vec<String>> + Send + Sync;

/// COCO's names that Darknet's `coco.names` spells in its own way.
const DARKNET_SPELLINGS: [(&str, &str); 6] = [
    ("motorcycle", "motorbike"),
    ("airplane", "aeroplane"),
    ("couch", "sofa"),
    ("potted plant", "pottedplant"),
    ("dining table", "diningtable"),
    ("tv", "tvmonitor"),
];

/// What the readers of one list share.
pub struct Annotations {
    /// With it, no label file is read. Each category has its class, unless the names lack it.
    coco: Option<(Arc<Coco>, Vec<Option<u32>>)>,
    /// False if any image has a `.txt`: a set that was converted often keeps its XML files.
    pub(super) reads_xml: bool,
    /// Called only once a name must be looked up, since Darknet's labels need no names.
    read_names: Box<ReadNames>,
    classes: OnceLock<Result<Classes>>,
}

/// Finds a class by its name, or failing that by its name in any case.
struct Classes {
    exact: HashMap<String, u32>,
    lower_case: HashMap<String, u32>,
}

impl Classes {
    fn new(names: &[String]) -> Self {
        // Reversed, so that the first of equal names counts.
        let numbered = || names.iter().enumerate().rev().map(|(class, name)| (name, class as u32));
        Self {
            exact: numbered().map(|(name, class)| (name.clone(), class)).collect(),
            lower_case: numbered().map(|(name, class)| (name.to_lowercase(), class)).collect(),
        }
    }

    fn find(&self, name: &str) -> Option<u32> {
        self.exact.get(name).or_else(|| self.lower_case.get(&name.to_lowercase())).copied()
    }

    fn of_categories(&self, coco: &Coco) -> Vec<Option<u32>> {
        let darknets = |name: &str| {
            DARKNET_SPELLINGS
                .iter()
                .find(|(coco, _)| *coco == name)
                .and_then(|pair| self.find(pair.1))
        };
        coco.categories
            .iter()
            .map(|entry| self.find(&entry.name).or(darknets(&entry.name)))
            .collect()
    }
}

impl Annotations {
    pub fn new(
        coco: Option<Arc<Coco>>,
        reads_xml: bool,
        read_names: impl Fn() -> Result<Vec<String>> + Send + Sync + 'static,
    ) -> Result<Self> {
        let mut annotations = Self {
            coco: None,
            reads_xml,
            read_names: Box::new(read_names),
            classes: OnceLock::new(),
        };
        if let Some(coco) = coco {
            let classes = annotations.classes()?.of_categories(&coco);
            let mut pairs = coco.categories.iter().zip(&classes);
            if let Some((category, _)) =
                pairs.find(|(entry, class)| entry.has_boxes && class.is_none())
            {
                let cause =
                    format!("the category {} is none of the classes", quote(&category.name));
                return Err(Error::new(cause).in_file(&coco.path).remedy(UNKNOWN_NAME.remedy));
            }
            annotations.coco = Some((coco, classes));
        }
        Ok(annotations)
    }

    /// For images that come without a .data file.
    pub fn without_names() -> Self {
        let read_names = Box::new(|| Err(Error::new("there are no class names")));
        Self { coco: None, reads_xml: false, read_names, classes: OnceLock::new() }
    }

    pub fn coco(&self) -> Option<&Coco> {
        self.coco.as_ref().map(|(coco, _)| &**coco)
    }

    /// The ID that the COCO file has for each of so many classes.
    pub fn category_ids(&self, classes: usize) -> Option<Vec<Option<Id>>> {
        let ((coco, of_categories), mut ids) = (self.coco.as_ref()?, vec![None; classes]);
        for (category, class) in coco.categories.iter().zip(of_categories).rev() {
            if let Some(id) = class.and_then(|class| ids.get_mut(class as usize)) {
                *id = Some(category.id.clone());
            }
        }
        Some(ids)
    }

    fn classes(&self) -> Result<&Classes> {
        let classes = self.classes.get_or_init(|| Ok(Classes::new(&(self.read_names)()?)));
        classes.as_ref().map_err(Error::clone)
    }

    /// Says whether the COCO file has the image.
    pub(super) fn read_coco(
        &self,
        image: (&Path, Size),
        rules: Rules,
        findings: &mut Findings,
        labels: &mut ImageLabels,
    ) -> bool {
        let Some((coco, classes)) = &self.coco else { return false };
        let Some(entry) = coco.image(image.0) else {
            findings.note(&NOT_IN_COCO, image.0, None, coco.path.display());
            return false;
        };
        let mut boxes = PixelBoxes::new((&coco.path, entry.size), image, rules, findings, labels);
        for annotation in &entry.annotations {
            let class = classes[annotation.category].expect("`new` refuses a box without a class");
            let (bbox @ [.., width, height], index) = (annotation.bbox, annotation.index);
            let role = if annotation.is_crowd { Role::Crowd } else { Role::Counted };
            let area = annotation.area.or(Some(width * height));
            boxes.add(PixelBox { class, bbox, area, role }, format_args!("annotations[{index}]"));
        }
        true
    }

    pub(super) fn read_voc(
        &self,
        file: &Path,
        image: (&Path, Size),
        rules: Rules,
        findings: &mut Findings,
        labels: &mut ImageLabels,
    ) {
        let voc = match Voc::read(file) {
            Ok(voc) => voc,
            Err(error) => return findings.note_error(&BROKEN_XML, file, &error),
        };
        let mut known = Vec::new();
        for object in &voc.objects {
            let (number, name) = (object.number, quote(&object.name));
            match self.classes().map(|classes| classes.find(&object.name)) {
                Ok(Some(class)) => known.push((object, class)),
                Ok(None) => findings.note(
                    &UNKNOWN_NAME,
                    file,
                    None,
                    format_args!("object {number}, {name}"),
                ),
                Err(error) => findings.note(&UNKNOWN_NAME, file, None, error),
            }
        }
        let mut boxes = PixelBoxes::new((file, voc.size), image, rules, findings, labels);
        for (object, class) in known {
            let role = if object.is_difficult { Role::Difficult } else { Role::Counted };
            let entry = format!("object {}", object.number);
            boxes.add(PixelBox { class, bbox: object.bbox, area: None, role }, entry);
        }
    }
}
