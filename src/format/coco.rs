//! A COCO JSON file of images, categories and boxes.

use super::exported_paths::locate;
use super::list::has_extension;
use super::subset::Subset;
use super::text::{Kind, quote};
use super::{limits, names, normalize_path, number};
use crate::error::{Error, Result};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::Deserialize;
use serde_json::Value;
use std::collections::{HashMap, HashSet};
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

const KIND: Kind = Kind { name: "the COCO file", max_bytes: limits::COCO_BYTES };
const REMEDY: &str = "correct that entry, or export the set again";

pub fn is_json(path: &Path) -> bool {
    has_extension(path, &["json"]) && !path.is_dir()
}

/// An ID as JSON: a whole number, or a string that is none.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "Value")]
pub enum Id {
    Number(i64),
    Text(Box<str>),
}

impl TryFrom<Value> for Id {
    type Error = &'static str;

    fn try_from(value: Value) -> std::result::Result<Self, Self::Error> {
        let whole =
            |number: f64| (number.fract() == 0.0 && number.abs() < 1e15).then_some(number as i64);
        match value {
            Value::String(text) => Ok(Self::Text(text.into())),
            Value::Number(number) => {
                Ok(match number.as_i64().or_else(|| whole(number.as_f64()?)) {
                    Some(number) => Self::Number(number),
                    None => {
                        return Err("an ID must be a whole number of at most 63 bits, or a string");
                    }
                })
            }
            _ => Err("an ID must be a whole number or a string"),
        }
    }
}

impl Id {
    /// As the file has it.
    pub fn to_json(&self) -> String {
        match self {
            Self::Number(number) => number.to_string(),
            Self::Text(text) => Value::from(&**text).to_string(),
        }
    }

    /// Converters write an ID as 7 in one list and as "7" in another.
    fn key(&self) -> Self {
        match self {
            Self::Text(text) => text.parse().map_or_else(|_| self.clone(), Self::Number),
            Self::Number(_) => self.clone(),
        }
    }
}

/// A number, which some tools write as a string or a boolean.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
struct Number(f64);

impl TryFrom<Value> for Number {
    type Error = String;

    fn try_from(value: Value) -> std::result::Result<Self, Self::Error> {
        let number = match &value {
            Value::String(text) => number::finite(text.trim()),
            &Value::Bool(flag) => Some(f64::from(flag)),
            other => other.as_f64(),
        };
        number.map(Self).ok_or_else(|| format!("{} is not a number", quote(&value.to_string())))
    }
}

#[derive(Deserialize)]
struct File {
    images: Vec<ImageEntry>,
    annotations: Vec<AnnotationEntry>,
    categories: Vec<CategoryEntry>,
}

#[derive(Deserialize)]
struct ImageEntry {
    id: Id,
    file_name: String,
    width: Option<Number>,
    height: Option<Number>,
}

#[derive(Deserialize)]
struct AnnotationEntry {
    image_id: Id,
    category_id: Id,
    bbox: [Number; 4],
    area: Option<Number>,
    iscrowd: Option<Number>,
}

#[derive(Deserialize)]
struct CategoryEntry {
    id: Id,
    name: String,
    supercategory: Option<Value>,
}

#[derive(Debug)]
pub struct Coco {
    pub path: PathBuf,
    pub images: Vec<Image>,
    /// In the order of their IDs.
    pub categories: Vec<Category>,
    /// The index in `images` of each file that exists, by its canonical path.
    by_file: HashMap<PathBuf, usize>,
}

#[derive(Debug)]
pub struct Image {
    pub id: Id,
    /// Where it was found, or else where it should be.
    pub path: PathBuf,
    /// The width and height that the file states.
    pub size: [Option<f64>; 2],
    pub annotations: Vec<Annotation>,
}

#[derive(Debug)]
pub struct Category {
    pub id: Id,
    pub name: String,
    pub has_boxes: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Annotation {
    /// Its place in the file's `annotations`.
    pub index: usize,
    /// An index into `Coco::categories`.
    pub category: usize,
    /// Left, top, width and height, in pixels.
    pub bbox: [f64; 4],
    pub area: Option<f64>,
    pub is_crowd: bool,
}

impl Coco {
    pub fn read(path: &Path) -> Result<Self> {
        Self::read_if_coco(path)?.ok_or_else(|| {
            Error::new("this JSON is not in COCO's format").in_file(path).remedy(
                "export the labels as COCO, which has `images`, `annotations` and `categories`",
            )
        })
    }

    /// `None` for sound JSON of another kind.
    pub fn read_if_coco(path: &Path) -> Result<Option<Self>> {
        limits::check_file(path, KIND)?;
        Self::parse(path, KIND.open(path)?)
    }

    pub fn parse(path: &Path, source: impl Read) -> Result<Option<Self>> {
        let text = BufReader::new(DecodeReaderBytesBuilder::new().strip_bom(true).build(source));
        let mut json = serde_json::Deserializer::from_reader(text);
        let error = |entry: &str, cause: &serde_json::Error| {
            let remedy = if cause.is_eof() { "it is cut short: copy it again" } else { REMEDY };
            Error::new(format!("{entry}{cause}")).at(path, cause.line()).remedy(remedy)
        };
        let file: File = match serde_path_to_error::deserialize(&mut json) {
            Ok(file) => file,
            Err(fault) if fault.path().iter().len() < 2 && fault.inner().is_data() => {
                return Ok(None);
            }
            Err(fault) if fault.path().iter().len() < 2 => return Err(error("", fault.inner())),
            Err(fault) => return Err(error(&format!("in {}: ", fault.path()), fault.inner())),
        };
        json.end().map_err(|cause| error("", &cause))?;
        Self::link(path, file).map(Some).map_err(|error| error.in_file(path))
    }

    fn link(path: &Path, file: File) -> Result<Self> {
        limits::check(file.images.len(), limits::IMAGES, "images")?;
        limits::check(file.categories.len(), limits::CLASSES, "classes")?;
        let categories = categories(&file)?;
        let category_of: HashMap<_, _> = categories.iter().map(|c| c.id.key()).zip(0..).collect();
        let (folders, mut image_of, mut by_file) =
            (image_folders(path), HashMap::new(), HashMap::new());
        // Label Studio writes the paths of its server, so their leading folders must go.
        let drops_folders =
            file.images.iter().all(|entry| find_image(&folders, &entry.file_name, false).is_err());
        let mut images = Vec::new();
        for (index, ImageEntry { id, file_name, width, height }) in
            file.images.into_iter().enumerate()
        {
            let path =
                find_image(&folders, &file_name, drops_folders).unwrap_or_else(|missing| missing);
            let same_id = image_of.insert(id.key(), index).map(|first| (first, "ID"));
            let same_file = path.canonicalize().ok().and_then(|file| by_file.insert(file, index));
            if let Some((first, what)) = same_id.or(same_file.map(|first| (first, "file"))) {
                let cause = format!(
                    "images[{index}], {}, has the {what} of images[{first}]",
                    quote(&file_name)
                );
                return Err(Error::new(cause)
                    .remedy(format!("give each image one entry, and its own {what}")));
            }
            let size = [width, height].map(|side| side.map(|side| side.0));
            images.push(Image { id, path, size, annotations: Vec::new() });
        }
        for (index, entry) in file.annotations.into_iter().enumerate() {
            let find = |ids: &HashMap<Id, usize>, id: &Id, key, list| {
                ids.get(&id.key()).copied().ok_or_else(|| {
                    let id = quote(&id.to_json());
                    Error::new(format!(
                        "annotations[{index}] has the {key} {id}, which is not in `{list}`"
                    ))
                    .remedy(REMEDY)
                })
            };
            let image = find(&image_of, &entry.image_id, "image_id", "images")?;
            let annotations = &mut images[image].annotations;
            annotations.push(Annotation {
                index,
                category: find(&category_of, &entry.category_id, "category_id", "categories")?,
                bbox: entry.bbox.map(|number| number.0),
                area: entry.area.map(|area| area.0),
                is_crowd: entry.iscrowd.is_some_and(|flag| flag.0 != 0.0),
            });
            limits::check(annotations.len(), limits::BOXES_PER_IMAGE, "boxes in one image")?;
        }
        Ok(Self { path: path.to_owned(), images, categories, by_file })
    }

    /// The entry of an image file, however its path is spelt.
    pub fn image(&self, file: &Path) -> Option<&Image> {
        Some(&self.images[*self.by_file.get(&file.canonicalize().ok()?)?])
    }

    /// The categories' names, each once.
    pub fn names(&self) -> Vec<String> {
        let mut seen = HashSet::new();
        let names = self.categories.iter().map(|category| category.name.clone());
        names.filter(|name| seen.insert(name.clone())).collect()
    }
}

/// Leaves out a category that has no box and only groups others, as Roboflow's first does.
fn categories(file: &File) -> Result<Vec<Category>> {
    let used: HashSet<_> = file.annotations.iter().map(|entry| entry.category_id.key()).collect();
    let mut members = HashMap::<_, usize>::new();
    let parent = |entry: &CategoryEntry| Some(entry.supercategory.as_ref()?.as_str()?.to_owned());
    file.categories
        .iter()
        .filter_map(parent)
        .for_each(|name| *members.entry(name).or_default() += 1);
    let is_group = |entry: &CategoryEntry| {
        let itself = usize::from(parent(entry).as_ref() == Some(&entry.name));
        members.get(&entry.name).is_some_and(|&count| count > itself)
    };
    let mut entries: Vec<_> = file.categories.iter().collect();
    entries.sort_by_cached_key(|entry| entry.id.key());
    if let Some(pair) = entries.windows(2).find(|pair| pair[0].id.key() == pair[1].id.key()) {
        let [first, second] = [0, 1].map(|i| quote(&pair[i].name));
        let cause = format!("the categories {first} and {second} have the same ID");
        return Err(Error::new(cause).remedy("give each its own"));
    }
    entries.retain(|entry| used.contains(&entry.id.key()) || !is_group(entry));
    let category = |(class, entry): (usize, &CategoryEntry)| Category {
        id: entry.id.clone(),
        name: names::as_line(&entry.name, class),
        has_boxes: used.contains(&entry.id.key()),
    };
    Ok(entries.into_iter().enumerate().map(category).collect())
}

/// The set's own folder: the file's, or the one above `annotations`.
pub fn root_of(path: &Path) -> PathBuf {
    let folder = path.parent().unwrap_or(Path::new(""));
    let absolute = std::path::absolute(Path::new(".").join(folder)).unwrap_or_default();
    match (
        absolute.file_name().is_some_and(|name| name.eq_ignore_ascii_case("annotations")),
        folder.file_name(),
    ) {
        (false, _) => Path::new(".").join(folder).components().collect(),
        (true, Some(_)) => Path::new(".").join(folder.with_file_name("")).components().collect(),
        (true, None) => folder.join(".."),
    }
}

/// Where tools put the images of `instances_SUBSET.json`. The most specific place comes first.
fn image_folders(path: &Path) -> Vec<PathBuf> {
    let (root, stem) = (root_of(path), path.file_stem().unwrap_or_default().to_string_lossy());
    let after_kind = stem.split_once('_').map_or(&*stem, |(_, subset)| subset);
    let words = stem.split(['_', '-', '.']).filter(|word| Subset::named(word).is_some());
    let (images, subsets) = (root.join("images"), [after_kind].into_iter().chain(words));
    let mut folders = Vec::from_iter(subsets.flat_map(|name| [images.join(name), root.join(name)]));
    folders.extend([root.clone(), images, root.join("data")]);
    folders.retain(|folder| folder.is_dir());
    folders
}

/// The error is the place where the image was expected.
fn find_image(
    folders: &[PathBuf],
    file_name: &str,
    drops_folders: bool,
) -> std::result::Result<PathBuf, PathBuf> {
    let named = normalize_path(file_name);
    let found = folders.iter().find_map(|folder| match drops_folders {
        true => locate(folder, Path::new(""), &named),
        false => Some(folder.join(&named)).filter(|path| path.is_file()),
    });
    found.ok_or_else(|| folders.first().map_or(named.clone(), |first| first.join(&named)))
}
