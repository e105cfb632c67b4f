//! The five kinds of result files.

use super::sheets::Sheets;
use crate::detect::Detections;
use crate::error::{Error, Result, Warning};
use crate::format::data::DataFile;
use crate::geometry::{Rect, Size};
use crate::os::{self, FileLock};
use crate::report::json::{finite, quoted};
use crate::report::warn;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

const KITTI_NAMES: [&str; 3] = ["car", "pedestrian", "cyclist"];
#[rustfmt::skip]
const BDD_NAMES: [&str; 10] = [
    "bike", "bus", "car", "motor", "person", "rider", "traffic light", "traffic sign", "train", "truck",
];
/// The numbers from 1 to 90 that are no category of COCO's.
const COCO_GAPS: [usize; 10] = [12, 26, 29, 30, 45, 66, 68, 69, 71, 83];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Voc,
    Coco,
    Kitti,
    Imagenet,
    Bdd,
}

pub struct Image<'a> {
    pub path: &'a Path,
    /// Its place in the list, from 1.
    pub number: usize,
    pub size: Size,
}

pub struct Results {
    format: Format,
    /// The results folder and the stem.
    start: PathBuf,
    names: Vec<String>,
    sheets: Sheets,
    /// What goes before the next object of a JSON array.
    separator: &'static str,
    /// Dropped last, since unfinished sheets delete files that the next holder would use.
    _lock: FileLock,
}

impl Format {
    /// With the usual stem of its files.
    fn of(data: &DataFile) -> (Self, &'static str) {
        match data.eval.as_str() {
            "coco" => (Self::Coco, "coco_results"),
            "kitti" => (Self::Kitti, "kitti_results"),
            "imagenet" => (Self::Imagenet, "imagenet-detection"),
            "bdd" => (Self::Bdd, "bdd_results"),
            other => {
                if other != "voc" {
                    let warning =
                        Warning::new(format!("eval={other} is unknown, so VOC files are written"));
                    warn(
                        &warning
                            .in_file(&data.path)
                            .remedy("choose voc, coco, kitti, imagenet or bdd"),
                    );
                }
                (Self::Voc, "comp4_det_test_")
            }
        }
    }

    /// A benchmark's own names, unless the network has more classes than it.
    fn names(self, names: &[String]) -> Vec<String> {
        let fixed: &[&str] = match self {
            Self::Kitti => &KITTI_NAMES,
            Self::Bdd => &BDD_NAMES,
            _ => &[],
        };
        if names.len() <= fixed.len() {
            fixed.iter().map(|&name| name.to_owned()).collect()
        } else if self == Self::Kitti {
            names.iter().map(|name| name.replace(char::is_whitespace, "_")).collect()
        } else {
            names.to_vec()
        }
    }
}

/// Keeps a second run from mixing its lines into the files that start so.
fn claim(start: &Path) -> Result<FileLock> {
    let mut path = start.as_os_str().to_owned();
    path.push("_valid.lock");
    let path = PathBuf::from(path);
    os::create_folder_of(&path)?;
    FileLock::try_acquire(&path)?.ok_or_else(|| {
        Error::new(format!("another run is writing {}*", start.display()))
            .remedy("wait for it, or give this run another name with -out")
    })
}

impl Results {
    pub fn create(data: &DataFile, stem: Option<&Path>, names: &[String]) -> Result<Self> {
        let (format, usual_stem) = Format::of(data);
        let start = data.results.join(stem.unwrap_or(usual_stem.as_ref()));
        let _lock = claim(&start)?;
        let (names, sheets) = (format.names(names), Sheets::default());
        let mut results = Self { format, start, names, sheets, separator: "", _lock };
        let endings = match format {
            Format::Voc => class_files(&results.names),
            Format::Coco | Format::Bdd => vec![".json".to_owned()],
            Format::Imagenet => vec![".txt".to_owned()],
            Format::Kitti => Vec::new(),
        };
        if format == Format::Kitti {
            os::create_folder(&results.path("/data"))?;
        }
        for ending in endings {
            results.sheets.create(&results.path(&ending))?;
        }
        results.frame_array("[\n")?;
        Ok(results)
    }

    /// `detections` are in pixels.
    pub fn add(&mut self, image: &Image<'_>, detections: &Detections) -> Result<()> {
        let name = image.path.file_name().unwrap_or_default().to_string_lossy();
        let id = name.split('.').next().unwrap_or_default();
        if self.format == Format::Kitti {
            std::mem::take(&mut self.sheets).publish()?;
            self.sheets.create(&self.path(&format!("/data/{id}.txt")))?;
        }
        for detection in detections.iter() {
            for (class, score) in detection.classes() {
                let line = self.line(image, (&name, id), detection.rect, class, finite(score));
                self.sheets.append(if self.format == Format::Voc { class } else { 0 }, &line)?;
                self.separator = ",\n";
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.frame_array("\n]\n")?;
        self.sheets.publish()
    }

    fn line(
        &self,
        image: &Image<'_>,
        (file, id): (&str, &str),
        rect: Rect,
        class: usize,
        score: f32,
    ) -> String {
        // VOC counts pixels from 1.
        let origin = if self.format == Format::Voc { 1.0 } else { 0.0 };
        let [left, right] = edges(rect.x, rect.w, origin, image.size.width);
        let [top, bottom] = edges(rect.y, rect.h, origin, image.size.height);
        let corners = |gap| format!("{left:.6}{gap}{top:.6}{gap}{right:.6}{gap}{bottom:.6}");
        let (name, separator) = (&self.names[class], self.separator);
        match self.format {
            Format::Voc => format!("{id} {score:.6} {}\n", corners(" ")),
            Format::Imagenet => {
                format!("{} {} {score:.6} {}\n", image.number, class + 1, corners(" "))
            }
            Format::Kitti => {
                format!(
                    "{name} -1 -1 -10 {} -1 -1 -1 -1000 -1000 -1000 -10 {score:.6}\n",
                    corners(" ")
                )
            }
            Format::Coco => format!(
                "{separator}{{\"image_id\":{}, \"category_id\":{}, \
                 \"bbox\":[{left:.6}, {top:.6}, {:.6}, {:.6}], \"score\":{score:.6}}}",
                coco_image_id(id).unwrap_or(image.number as u64),
                coco_category(class),
                finite(right - left),
                finite(bottom - top),
            ),
            Format::Bdd => format!(
                "{separator}\t{{\n\t\t\"name\":{},\n\t\t\"category\":{},\n\
                 \t\t\"bbox\":[{}],\n\t\t\"score\":{score:.6}\n\t}}",
                quoted(file.strip_suffix(".jpg").unwrap_or(file)),
                quoted(name),
                corners(", "),
            ),
        }
    }

    fn frame_array(&mut self, bracket: &str) -> Result<()> {
        if matches!(self.format, Format::Coco | Format::Bdd) {
            self.sheets.append(0, bracket)
        } else {
            Ok(())
        }
    }

    fn path(&self, ending: &str) -> PathBuf {
        let mut path = self.start.clone().into_os_string();
        path.push(ending);
        path.into()
    }
}

/// Classes that share a name, as ImageNet's two cranes do, are told apart by their numbers.
fn class_files(names: &[String]) -> Vec<String> {
    let mut taken = HashSet::new();
    let file = |(class, name): (usize, &String)| {
        let mut stem = name.replace('/', "_");
        while !taken.insert(stem.clone()) {
            stem = format!("{stem}_{class}");
        }
        stem + ".txt"
    };
    names.iter().enumerate().map(file).collect()
}

fn edges(centre: f32, extent: f32, origin: f32, length: usize) -> [f32; 2] {
    let [low, high] =
        [centre - extent / 2.0, centre + extent / 2.0].map(|edge| finite(edge + origin));
    [low.max(origin), high.min(length as f32)]
}

/// The number that a name starts with, else the one that it ends with, as in `COCO_val2014_42`.
fn coco_image_id(id: &str) -> Option<u64> {
    let mut numbers = id.split(|character: char| !character.is_ascii_digit());
    numbers.next()?.parse().ok().or_else(|| numbers.next_back()?.parse().ok())
}

fn coco_category(class: usize) -> usize {
    COCO_GAPS.iter().fold(class + 1, |category, &gap| category + usize::from(category >= gap))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_classes_share_a_file() {
        let names = ["a/b", "crane", "a_b", "crane"].map(String::from);
        assert_eq!(class_files(&names), ["a_b.txt", "crane.txt", "a_b_2.txt", "crane_3.txt"]);
    }

    #[test]
    fn coco_numbers_images_and_categories() {
        let ids =
            ["000000000139", "COCO_val2014_000000000042", "12_left", "cat"].map(coco_image_id);
        assert_eq!(ids, [Some(139), Some(42), Some(12), None]);
        // Person, fire hydrant, stop sign, handbag and toothbrush.
        assert_eq!([0, 10, 11, 26, 79].map(coco_category), [1, 11, 13, 31, 90]);
    }
}
