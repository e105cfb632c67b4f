//! Writes detections in the result formats of VOC, COCO, KITTI, ImageNet and BDD.

use super::files::TextFiles;
use super::ids::Ids;
use crate::commands::outputs::OverwriteGuard;
use crate::detect::Detections;
use crate::error::{Error, Result};
use crate::format::data::DataFile;
use crate::geometry::{Rect, Size};
use crate::os::{self, FileLock};
use crate::report::json::{finite, quoted};
use std::collections::HashSet;
use std::path::{Path, PathBuf};

const KITTI_NAMES: [&str; 3] = ["car", "pedestrian", "cyclist"];
/// KITTI's placeholders for the 3D size, position and rotation, which a 2D detector cannot give.
const KITTI_UNKNOWN: &str = "-1 -1 -1 -1000 -1000 -1000 -10";
#[rustfmt::skip]
const BDD_NAMES: [&str; 10] = [
    "bike", "bus", "car", "motor", "person", "rider", "traffic light", "traffic sign", "train", "truck",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Voc,
    Coco,
    Kitti,
    Imagenet,
    Bdd,
}

pub struct Results {
    format: Format,
    names: Vec<String>,
    ids: Ids,
    files: TextFiles,
    /// The text before the next object of a JSON array: empty at first, and then a comma.
    separator: &'static str,
    /// Declared after `files` so that it is released last. Otherwise a second run could create its
    /// temporary files, under the same names, just before dropping `files` deletes them.
    _lock: FileLock,
}

impl Format {
    pub fn of(data: &DataFile) -> Result<Self> {
        match data.eval.as_str() {
            "voc" => Ok(Self::Voc),
            "coco" => Ok(Self::Coco),
            "kitti" => Ok(Self::Kitti),
            "imagenet" => Ok(Self::Imagenet),
            "bdd" => Ok(Self::Bdd),
            other => Err(Error::new(format!("eval={other} is no known format"))
                .in_file(&data.path)
                .remedy("choose voc, coco, kitti, imagenet or bdd")),
        }
    }

    pub fn default_stem(self) -> &'static str {
        match self {
            Self::Voc => "comp4_det_test_",
            Self::Coco => "coco_results",
            Self::Kitti => "kitti_results",
            Self::Imagenet => "imagenet-detection",
            Self::Bdd => "bdd_results",
        }
    }

    /// Whether `header`, the first bytes of a file, looks like a result file in this format.
    fn is_result_file(self, header: &str) -> bool {
        let line = header.lines().next().unwrap_or_default();
        // Scores and coordinates are always written with six decimals.
        let is_float = |word: &str| word.split_once('.').is_some_and(|parts| parts.1.len() == 6);
        let has_five_floats = line.rsplit(' ').take(5).filter(|word| is_float(word)).count() == 5;
        match self {
            // A label file has only four floats on a line, so it does not match.
            Self::Voc | Self::Imagenet => has_five_floats,
            Self::Kitti => line.contains(KITTI_UNKNOWN) && line.split(' ').count() == 16,
            Self::Coco | Self::Bdd if header == "[\n\n]\n" => true,
            Self::Coco => {
                header.starts_with("[\n{\"image_id\":") && header.contains("], \"score\":")
            }
            Self::Bdd => {
                header.starts_with("[\n\t{\n\t\t\"name\":") && header.contains("\t\"score\":")
            }
        }
    }

    /// The class names to write. As in Darknet, KITTI and BDD get the benchmark's own names, unless
    /// the model has more classes or lists one of those names at another index.
    fn names(self, names: &[String]) -> Vec<String> {
        let official: &[&str] = match self {
            Self::Kitti => &KITTI_NAMES,
            Self::Bdd => &BDD_NAMES,
            _ => &[],
        };
        let index =
            |name: &String| official.iter().position(|known| known.eq_ignore_ascii_case(name));
        let is_in_order =
            names.iter().enumerate().all(|(class, name)| index(name).is_none_or(|at| at == class));
        if names.len() <= official.len() && is_in_order {
            official.iter().map(|&name| name.to_owned()).collect()
        } else if self == Self::Kitti {
            names.iter().map(|name| name.replace(char::is_whitespace, "_")).collect()
        } else {
            names.to_vec()
        }
    }
}

/// Keeps a second run from writing to the files whose paths begin with `prefix`.
fn lock(prefix: &Path) -> Result<FileLock> {
    let path = with_suffix(prefix, "_valid.lock");
    os::create_folder_of(&path)?;
    FileLock::try_acquire(&path)?.ok_or_else(|| {
        Error::new(format!("another run is writing {}*", prefix.display()))
            .remedy("wait for it, or give this run another name with -out")
    })
}

impl Results {
    /// `prefix` is the results folder joined with the common beginning of the file names.
    pub fn create(
        format: Format,
        prefix: &Path,
        names: &[String],
        ids: Ids,
        guard: &OverwriteGuard,
    ) -> Result<Self> {
        let (_lock, names) = (lock(prefix)?, format.names(names));
        let suffixes = match format {
            Format::Voc => class_file_names(&names),
            Format::Coco | Format::Bdd => vec![".json".to_owned()],
            Format::Imagenet => vec![".txt".to_owned()],
            Format::Kitti => ids.images.iter().map(|id| format!("/data/{id}.txt")).collect(),
        };
        let paths: Vec<_> = suffixes.iter().map(|suffix| with_suffix(prefix, suffix)).collect();
        paths.iter().try_for_each(|path| guard.check(path, |text| format.is_result_file(text)))?;
        paths.first().map_or(Ok(()), |path| os::create_folder_of(path))?;
        let files = TextFiles::create(&paths)?;
        let mut results = Self { format, names, ids, files, separator: "", _lock };
        results.write_bracket("[\n")?;
        Ok(results)
    }

    /// Writes the detections of one image. Their boxes are in pixels, and `size` is the image's.
    pub fn add(&mut self, image: usize, size: Size, detections: &Detections) -> Result<()> {
        for detection in detections.iter() {
            for (class, score) in detection.classes() {
                if self.format == Format::Coco && self.ids.categories[class].is_none() {
                    continue;
                }
                let line = self.render(
                    &self.ids.images[image],
                    size,
                    detection.rect,
                    class,
                    finite(score),
                );
                let file = match self.format {
                    Format::Voc => class,
                    Format::Kitti => image,
                    Format::Coco | Format::Imagenet | Format::Bdd => 0,
                };
                self.files.append(file, &line)?;
                self.separator = ",\n";
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<()> {
        self.write_bracket("\n]\n")?;
        self.files.finish()
    }

    fn render(&self, id: &str, size: Size, rect: Rect, class: usize, score: f32) -> String {
        // VOC counts pixels from 1.
        let origin = if self.format == Format::Voc { 1.0 } else { 0.0 };
        let [left, right] = clipped_edges(rect.x, rect.w, origin, size.width);
        let [top, bottom] = clipped_edges(rect.y, rect.h, origin, size.height);
        let corners = |gap| format!("{left:.6}{gap}{top:.6}{gap}{right:.6}{gap}{bottom:.6}");
        let (name, separator) = (&self.names[class], self.separator);
        match self.format {
            Format::Voc => format!("{id} {score:.6} {}\n", corners(" ")),
            Format::Imagenet => {
                format!("{id} {} {score:.6} {}\n", class + 1, corners(" "))
            }
            Format::Kitti => {
                format!("{name} -1 -1 -10 {} {KITTI_UNKNOWN} {score:.6}\n", corners(" "))
            }
            Format::Coco => format!(
                "{separator}{{\"image_id\":{id}, \"category_id\":{}, \
                 \"bbox\":[{left:.6}, {top:.6}, {:.6}, {:.6}], \"score\":{score:.6}}}",
                self.ids.categories[class].as_deref().unwrap_or_default(),
                finite(right - left),
                finite(bottom - top),
            ),
            Format::Bdd => format!(
                "{separator}\t{{\n\t\t\"name\":{},\n\t\t\"category\":{},\n\
                 \t\t\"bbox\":[{}],\n\t\t\"score\":{score:.6}\n\t}}",
                quoted(id),
                quoted(name),
                corners(", "),
            ),
        }
    }

    fn write_bracket(&mut self, bracket: &str) -> Result<()> {
        if matches!(self.format, Format::Coco | Format::Bdd) {
            self.files.append(0, bracket)
        } else {
            Ok(())
        }
    }
}

fn with_suffix(prefix: &Path, suffix: &str) -> PathBuf {
    let mut path = prefix.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

/// Returns a file name for each class. A repeated name (ImageNet's `crane`) gets the class number.
fn class_file_names(names: &[String]) -> Vec<String> {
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

fn clipped_edges(centre: f32, extent: f32, origin: f32, length: usize) -> [f32; 2] {
    let [low, high] =
        [centre - extent / 2.0, centre + extent / 2.0].map(|edge| finite(edge + origin));
    [low.max(origin), high.min(length as f32)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_classes_share_a_file() {
        let names = ["a/b", "crane", "a_b", "crane"].map(String::from);
        assert_eq!(class_file_names(&names), ["a_b.txt", "crane.txt", "a_b_2.txt", "crane_3.txt"]);
    }
}
