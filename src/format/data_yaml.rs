//! The `data.yaml` of an Ultralytics, Roboflow or CVAT export.

use super::exported_paths::locate;
use super::subset::Subset;
use super::text::quote;
use super::yaml::{Document, Value};
use super::{limits, list, names, normalize_path};
use crate::error::{Error, Result};
use std::path::{Path, PathBuf};

pub fn is_yaml(path: &Path) -> bool {
    list::has_extension(path, &["yaml", "yml"])
}

pub struct DatasetYaml {
    pub path: PathBuf,
    document: Document,
}

/// One folder or list of images.
struct Entry<'a> {
    key: &'a str,
    subset: Subset,
    path: String,
}

impl DatasetYaml {
    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self { document: Document::read(path)?, path: path.to_owned() })
    }

    fn value(&self, key: &str) -> Option<Value<'_>> {
        let found =
            self.document.pairs().into_iter().find(|(name, _)| name.eq_ignore_ascii_case(key));
        found.map(|(_, value)| value).filter(|value| !value.is_null())
    }

    /// The paths under the first key for `subset`; a file may have both `val:` and `valid:`.
    fn entries(&self, subset: Subset) -> Result<Vec<Entry<'_>>> {
        let names_subset =
            |(key, value): &(&str, Value)| Subset::named(key) == Some(subset) && !value.is_null();
        let Some((key, value)) = self.document.pairs().into_iter().find(names_subset) else {
            return Ok(Vec::new());
        };
        let one = value.path().map(|path| vec![path]);
        let paths = one.or_else(|| value.items()?.into_iter().map(Value::path).collect());
        let paths = paths.ok_or_else(|| {
            self.error(&format!("`{key}:` cannot be read"))
                .remedy("write a path, or a list of paths")
        })?;
        let paths = paths.into_iter().filter(|path| !path.trim().is_empty());
        Ok(paths.map(|path| Entry { key, subset, path }).collect())
    }

    pub fn has(&self, subset: Subset) -> bool {
        self.entries(subset).is_ok_and(|entries| !entries.is_empty())
    }

    /// Each folder or list of `subset`. The inner error is for one that does not exist.
    pub fn places(&self, subset: Subset) -> Result<Vec<Result<PathBuf>>> {
        if self.value("kpt_shape").is_some() {
            let error = self.error("`kpt_shape:` marks a set of keypoints, which would be misread");
            return Err(error.remedy("export it for detection, with `class x y w h` on each line"));
        }
        let entries = self.entries(subset)?;
        if entries.is_empty() && subset == Subset::Train {
            let error = self.error("there is no `train:`");
            return Err(error.remedy("name the folder of training images"));
        }
        // Shortening a path that is not here may lead validation to the training images.
        let training =
            if subset == Subset::Valid { self.entries(Subset::Train) } else { Ok(Vec::new()) };
        let located = |entry| self.locate(&entry).map(|place| (entry, place));
        let mut seen: Vec<_> = training.into_iter().flatten().filter_map(located).collect();
        let mut places = Vec::new();
        for entry in entries {
            let Some(place) = self.locate(&entry) else {
                places.push(Err(self.missing_error(&entry)));
                continue;
            };
            if subset != Subset::Test {
                self.refuse_repeat(&entry, &place, &seen)?;
            }
            places.push(Ok(place.clone()));
            seen.push((entry, place));
        }
        Ok(places)
    }

    fn missing_error(&self, entry: &Entry) -> Error {
        let cause = format!("`{}:` names {}, which is not here", entry.key, quote(&entry.path));
        self.error(&cause).remedy(match self.value("download") {
            Some(_) => "`download:` is never run: get the images, and set `path:` to their folder",
            None => "write its path from this file's folder",
        })
    }

    /// Looks from this file's folder. A `path:` may also start at the working folder.
    fn locate(&self, entry: &Entry) -> Option<PathBuf> {
        let root = self.value("path").and_then(Value::path).map(normalize_path);
        let named = normalize_path(&entry.path);
        let found = locate(self.path.parent()?, root.as_deref().unwrap_or(Path::new("")), &named);
        found.or_else(|| Some(root?.join(named)).filter(|place| place.exists()))
    }

    /// Fails if two entries lead to one folder, unless `val:` is a copy of `train:` (no split).
    fn refuse_repeat(&self, entry: &Entry, place: &Path, seen: &[(Entry, PathBuf)]) -> Result<()> {
        let repeated = seen.iter().find(|(other, its_place)| {
            its_place.canonicalize().ok() == place.canonicalize().ok()
                && (other.subset == entry.subset || other.path != entry.path)
        });
        let Some((other, _)) = repeated else { return Ok(()) };
        let (first, second) = (quote(&other.path), quote(&entry.path));
        let error = self.error(&format!("{first} and {second} both lead to {}", place.display()));
        Err(error.remedy("write each path from this file's folder, and only once"))
    }

    /// The class names, from a list or a map by class number. Gaps get placeholder names.
    pub fn names(&self) -> Result<Option<Vec<String>>> {
        let Some(names) = self.value("names") else { return Ok(None) };
        let numbered: Option<Vec<(usize, &str)>> = match (names.items(), names.pairs()) {
            (Some(list), _) => {
                (0..).zip(list).map(|(class, name)| Some((class, name.text()?))).collect()
            }
            (_, Some(map)) => map
                .into_iter()
                .map(|(class, name)| Some((class.parse().ok()?, name.text()?)))
                .collect(),
            _ => None,
        };
        let numbered = numbered.ok_or_else(|| {
            self.error("`names:` cannot be read")
                .remedy("write a list of names, or a line `0: name` for each class")
        })?;
        let classes = numbered.iter().map(|(class, _)| class.saturating_add(1)).max().unwrap_or(0);
        limits::check(classes, limits::CLASSES, "classes")
            .map_err(|error| error.in_file(&self.path))?;
        let mut names = names::placeholders(classes);
        for (class, name) in numbered {
            names[class] = names::as_line(name, class);
        }
        if let Some(stated) = self.classes()?.filter(|&stated| classes > 0 && stated != classes) {
            let cause = format!("`nc:` is {stated}, but there are {classes} names");
            return Err(self.error(&cause).remedy("add the missing names, or correct `nc:`"));
        }
        Ok((classes > 0).then_some(names))
    }

    /// The class names, or else as many placeholders as `nc:` says.
    pub fn required_names(&self) -> Result<Vec<String>> {
        let names = self.names()?.or(self.classes()?.map(names::placeholders));
        names.ok_or_else(|| {
            self.error("there is no `names:`").remedy("list the names of the classes")
        })
    }

    /// The line that tells the number of classes.
    pub fn classes_line(&self) -> usize {
        self.value("nc").or(self.value("names")).map_or(1, Value::line)
    }

    /// The number of classes, if `nc:` states it.
    pub fn classes(&self) -> Result<Option<usize>> {
        let Some(text) = self.value("nc").and_then(Value::text) else { return Ok(None) };
        let classes = text.parse().ok().filter(|classes| (1..=limits::CLASSES).contains(classes));
        let wrong = || self.error(&format!("`nc:` is {}, not a number of classes", quote(text)));
        classes.map(Some).ok_or_else(|| wrong().remedy("correct it, or delete the line"))
    }

    fn error(&self, cause: &str) -> Error {
        Error::new(cause).in_file(&self.path)
    }
}
