//! A `.data` file, which names a project's lists, class names and folders. An Ultralytics
//! `data.yaml` may stand in its place, and for checking or evaluation a COCO file.

use super::coco::is_json;
use super::data_yaml::{DatasetYaml, is_yaml};
use super::list::ImageList;
use super::model_file::is_model_file;
use super::paths::{normalize_path, resolve};
use super::settings::Section;
use super::subset::Subset;
use super::text::{self, Kind, Line, quote};
use super::{limits, names};
use crate::error::{Error, Result, Warning};
use crate::os::{path_bytes, path_from_bytes};
use std::io::Read;
use std::path::{Path, PathBuf};

const KIND: Kind = Kind::config_file("the .data file");
const KEYS: &str = "backup classes difficult eval labels map names results savelast saveweights \
    top train train_annotations valid valid_annotations";

/// An invalid value stops only the commands that use it: the methods return the error, and the
/// public fields hold their defaults.
///
/// Paths of inputs are already resolved. Output folders are relative to the working folder.
#[derive(Clone, Debug)]
pub struct DataFile {
    pub path: PathBuf,
    pub classes: Option<usize>,
    pub backup: PathBuf,
    pub results: PathBuf,
    /// The format of `detector valid`'s result files, such as `coco`, in lower case.
    pub eval: String,
    pub difficult: Option<PathBuf>,
    pub map: Option<PathBuf>,
    pub save_weights: Option<u64>,
    pub save_last: Option<u64>,
    pub warnings: Vec<Warning>,
    train: Result<Option<ImageList>>,
    valid: Result<Option<ImageList>>,
    names: Result<Option<PathBuf>>,
    classes_line: usize,
    training_check: Result<()>,
    results_check: Result<()>,
    is_cfg: bool,
}

impl DataFile {
    /// A cfg is accepted too, for its first `classes=` and `names=`: library clients pass one.
    pub fn read(path: &Path) -> Result<Self> {
        if path.is_dir() {
            let error = Error::new("this is a folder, not the .data file").in_file(path);
            return Err(error.remedy("`darknet detector init` makes a project of labelled images"));
        } else if is_yaml(path) {
            return Self::of_yaml(&DatasetYaml::read(path)?);
        } else if is_json(path) {
            let (valid, names) = (Ok(Some(ImageList::new(path, path))), Ok(Some(path.to_owned())));
            let empty = Self::parse(path, std::io::empty())?;
            return Ok(Self { valid, names, eval: "coco".into(), ..empty });
        }
        Self::parse(path, KIND.open(path)?)
    }

    /// The file names the images and the classes. All else is as in an empty .data file.
    fn of_yaml(yaml: &DatasetYaml) -> Result<Self> {
        let list = |subset| {
            let places: Vec<_> = yaml.places(subset)?.into_iter().collect::<Result<_>>()?;
            Ok((!places.is_empty()).then(|| ImageList::exported(places, &yaml.path)))
        };
        Ok(Self {
            classes: Some(yaml.required_names()?.len()),
            classes_line: yaml.classes_line(),
            train: list(Subset::Train),
            valid: list(Subset::Valid),
            names: Ok(Some(yaml.path.clone())),
            ..Self::parse(&yaml.path, std::io::empty())?
        })
    }

    pub fn parse(path: &Path, source: impl Read) -> Result<Self> {
        let (settings, is_cfg) = read_settings(path, source)?;
        let input = |key| Ok(settings.get::<PathBuf>(key)?.map(|named| find_input(&named, path)));
        let count =
            |key, most: usize| match settings.get::<i64>(key)? {
                Some(count) if !(1..=most as i64).contains(&count) => Err(settings
                    .error(key, format!("`{key}` is {count}, but must be from 1 to {most}"))),
                count => Ok(count.map(i64::unsigned_abs)),
            };
        let mut warnings = Vec::new();
        let [backup, results] =
            ["backup", "results"].map(|key| output_folder(&settings, path, key, &mut warnings));
        let [save_weights, save_last] =
            ["saveweights", "savelast"].map(|key| count(key, i32::MAX as usize));
        let [train, valid, names, labels, difficult, map] =
            ["train", "valid", "names", "labels", "difficult", "map"].map(input);
        let as_list = |list: Result<Option<PathBuf>>, key| -> Result<_> {
            let coco = input(key)?;
            let list = list?.or_else(|| coco.clone());
            Ok(list.map(|list| ImageList::new(&list, path).labelled_by(coco, None)))
        };
        let (train, valid) =
            (as_list(train, "train_annotations"), as_list(valid, "valid_annotations"));
        let coco_of = |list: &Result<Option<ImageList>>| {
            Some(list.as_ref().ok()?.as_ref()?.coco_path()?.to_owned())
        };
        let (train_coco, valid_coco) = (coco_of(&train), coco_of(&valid));
        let default_eval = if valid_coco.is_some() { "coco" } else { "voc" };
        let names = names.and_then(|names| names.map_or(labels, |names| Ok(Some(names))));
        let names = names.map(|names| names.or(train_coco).or(valid_coco));
        let eval = settings.get::<String>("eval");
        let classes = count("classes", limits::CLASSES)?.map(|classes| classes as usize);
        // `top` is for classifiers, but is often copied into a detector's file.
        settings.ignore("top");
        warnings.extend(settings.warnings());
        Ok(Self {
            path: path.to_owned(),
            classes,
            training_check: error_of(&backup)
                .and(error_of(&save_weights))
                .and(error_of(&save_last))
                .and(error_of(&valid))
                .and(error_of(&names)),
            results_check: error_of(&results).and(error_of(&eval)).and(error_of(&map)),
            valid: error_of(&difficult).and(valid),
            backup: backup.ok().flatten().unwrap_or_else(default_backup),
            results: results.ok().flatten().unwrap_or_else(|| "results".into()),
            eval: eval.ok().flatten().map_or(default_eval.into(), |eval| eval.to_lowercase()),
            difficult: difficult.ok().flatten(),
            map: map.ok().flatten(),
            save_weights: save_weights.ok().flatten(),
            save_last: save_last.ok().flatten(),
            train,
            names,
            classes_line: settings.line_of("classes"),
            is_cfg,
            warnings: if is_cfg { Vec::new() } else { warnings },
        })
    }

    pub fn train(&self) -> Result<ImageList> {
        let default = || {
            Some(ImageList::new(
                first_existing(&["data/train.txt", "data/train.list"])?,
                &self.path,
            ))
        };
        let list = self.train.clone()?.or_else(|| default().filter(|_| !is_json(&self.path)));
        self.with_names(list, "train")
    }

    fn with_names(&self, list: Option<ImageList>, key: &str) -> Result<ImageList> {
        let list = list.ok_or_else(|| self.missing_key_error(key))?;
        Ok(list.labelled_by(None, self.names_path().ok()))
    }

    /// Whether a validation set is named, though it may not exist.
    pub fn has_valid(&self) -> bool {
        !matches!(self.valid, Ok(None))
    }

    /// The validation list. It never defaults to the training list, which would inflate mAP.
    pub fn valid(&self) -> Result<ImageList> {
        self.with_names(self.valid.clone()?, "valid")
    }

    pub fn names_path(&self) -> Result<PathBuf> {
        let default = || first_existing(&["data/names.list"]).map(Path::to_owned);
        self.names.clone()?.or_else(default).ok_or_else(|| self.missing_key_error("names"))
    }

    /// False if there is no `names=` line.
    pub fn has_names(&self) -> bool {
        self.names != Ok(None)
    }

    /// Without a `names=` line, takes the names of `cfg`, if that is a model's `.safetensors`.
    pub fn default_names_to(&mut self, cfg: &Path) {
        if !self.has_names() && is_model_file(cfg) {
            self.names = Ok(Some(cfg.to_owned()));
        }
    }

    /// One name for each of the cfg's `classes`.
    pub fn names(&self, classes: usize, warnings: &mut Vec<Warning>) -> Result<Vec<String>> {
        names::read_for(&self.names_path()?, classes, warnings)
    }

    /// A warning if this file disagrees with the cfg's `classes`.
    pub fn check_classes(&self, classes: usize) -> Option<Warning> {
        let stated = self.classes.filter(|&stated| stated != classes)?;
        let cause =
            format!("classes={stated} here, but the cfg has classes={classes}, which counts");
        Some(Error::new(cause).at(&self.path, self.classes_line))
    }

    /// The first error in the keys that training uses, such as a `backup=` on a Windows drive.
    pub fn check_training(&self) -> Result<()> {
        self.training_check.clone()
    }

    /// The first error in the keys that `detector valid` uses.
    pub fn check_results(&self) -> Result<()> {
        self.results_check.clone()
    }

    fn missing_key_error(&self, key: &str) -> Error {
        if is_json(&self.path) {
            let error = Error::new("a COCO file alone has no split").in_file(&self.path);
            return error.remedy("`darknet detector init` makes a project of it");
        }
        // A YAML file is refused earlier for lack of anything else.
        if is_yaml(&self.path) {
            let error = Error::new("there is no `val:`").in_file(&self.path);
            return error.remedy("add a line `val: FOLDER` with images that are not trained on");
        }
        let remedy = if self.is_cfg {
            "this is a cfg: give the .data file first, then the cfg".to_owned()
        } else if key == "valid" {
            "add a line `valid = FILE` with images that are not trained on; to score the training \
             images, name their list there"
                .to_owned()
        } else {
            format!("add a line `{key} = FILE`")
        };
        Error::new(format!("there is no `{key}=`")).in_file(&self.path).remedy(remedy)
    }
}

fn error_of<T>(value: &Result<T>) -> Result<()> {
    value.as_ref().map(drop).map_err(Error::clone)
}

fn first_existing(paths: &[&'static str]) -> Option<&'static Path> {
    paths.iter().map(|&path| Path::new(path)).find(|path| path.exists())
}

/// Reads every key of a .data file, in lower case, with its unparsed value.
pub fn pairs(path: &Path) -> Result<Vec<(String, Vec<u8>)>> {
    Ok(read_settings(path, KIND.open(path)?)?.0.pairs())
}

/// `set #2` may be a name, and `train.txt #80%` a name and a comment: take the path that exists.
fn find_input(named: &Path, data: &Path) -> PathBuf {
    let mut places =
        path_candidates(path_bytes(named)).map(|name| resolve(path_from_bytes(name), data));
    places.find(|path| path.exists()).unwrap_or_else(|| resolve(named, data))
}

/// The whole value, then the value cut at each `#` or `;` that may start a comment; longest first.
pub fn path_candidates(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    const MAX_MARKS: usize = 8;
    let marks: Vec<_> = comment_marks(value).take(MAX_MARKS).collect();
    let starts = marks.into_iter().rev().map(|at| text::unquote(text::trim(&value[..at])));
    std::iter::once(value).chain(starts)
}

/// Reads a folder's path. Warns if it does not exist and its name seems to end in a comment.
fn output_folder(
    settings: &Section,
    path: &Path,
    key: &str,
    warnings: &mut Vec<Warning>,
) -> Result<Option<PathBuf>> {
    let Some(folder) = settings.get::<PathBuf>(key)?.map(|named| normalize_path(&named)) else {
        return Ok(None);
    };
    let name = folder.file_name().unwrap_or_default().as_encoded_bytes();
    if let Some(at) = comment_marks(name).next().filter(|_| !folder.exists()) {
        let cause = format!("{} is part of the folder's name", quote(&text::decode(&name[at..])));
        let remedy = "for a comment, put a space after its mark";
        warnings.push(settings.error(key, cause).remedy(remedy));
    }
    check_folder(&folder).map_err(|error| error.at(path, settings.line_of(key)))?;
    Ok(Some(folder))
}

fn comment_marks(value: &[u8]) -> impl Iterator<Item = usize> {
    (1..value.len())
        .filter(|&at| matches!(value[at], b'#' | b';') && value[at - 1].is_ascii_whitespace())
}

/// Refuses to create a folder that is named after a Windows drive or a shell variable.
fn check_folder(folder: &Path) -> Result<()> {
    let starts_name =
        |rest: &str| rest.starts_with(|c: char| c.is_alphabetic() || "_{(".contains(c));
    for part in folder.ancestors() {
        let name = part.file_name().unwrap_or_default().to_string_lossy();
        let is_drive = matches!(name.as_bytes(), [letter, b':'] if letter.is_ascii_alphabetic());
        let is_variable = matches!(name.as_bytes(), [b'%', _, .., b'%'])
            || name.split('$').skip(1).any(starts_name);
        let (fault, remedy) = if is_drive {
            ("a Windows drive", "name a folder of this machine")
        } else if is_variable {
            ("a variable, which is not expanded here", "write the path out, or use `~` for home")
        } else {
            continue;
        };
        let error = Error::new(format!("{} is {fault}", quote(&name))).remedy(remedy);
        return if part.exists() { Ok(()) } else { Err(error) };
    }
    Ok(())
}

/// Darknet's default is `/backup/`, which is used only if it exists.
fn default_backup() -> PathBuf {
    if Path::new("/backup/").is_dir() { "/backup/" } else { "backup" }.into()
}

/// Returns the settings, and whether the file is a cfg.
fn read_settings(path: &Path, source: impl Read) -> Result<(Section, bool)> {
    let (mut settings, mut is_cfg) = (Section::new(String::new(), 1, path.into(), KEYS), false);
    text::lines_of(source, path, KIND, |Line { number, bytes }| {
        let bytes = without_comment(bytes);
        is_cfg |= [&b"[net]"[..], b"[network]"].iter().any(|net| bytes.eq_ignore_ascii_case(net));
        let is_wanted = !is_cfg || bytes.starts_with(b"classes") || bytes.starts_with(b"names");
        // Template files leave unused keys blank, as in `difficult=`.
        let is_blank =
            bytes.iter().position(|&byte| byte == b'=').map(|at| at + 1) == Some(bytes.len());
        if bytes.is_empty() || is_blank || !is_wanted {
            return Ok(());
        }
        settings.add(Line { number, bytes }, b"")
    })?;
    Ok((settings, is_cfg))
}

/// Paths may hold `#` and `;`, so a comment needs a space before it and no digit after it.
fn without_comment(line: &[u8]) -> &[u8] {
    let mut in_quotes = false;
    let starts_comment = |&at: &usize| {
        in_quotes ^= line[at] == b'"';
        let is_comment_mark = || {
            line[at - 1].is_ascii_whitespace() && !line.get(at + 1).is_some_and(u8::is_ascii_digit)
        };
        matches!(line[at], b'#' | b';') && !in_quotes && (at == 0 || is_comment_mark())
    };
    text::trim(&line[..(0..line.len()).find(starts_comment).unwrap_or(line.len())])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<DataFile> {
        DataFile::parse(Path::new("a.data"), text.as_bytes())
    }

    #[test]
    fn paths_keep_their_spaces_and_lose_their_quotes() {
        let data = parse(
            "Classes= 3 #4\ntrain = my set #2\\train.txt  # all\nnames=\"a # b.names\"\n\
             ;valid=x\nbackup = 'run 1'\neval=COCO\nsaveweights=500\ntop=5",
        )
        .unwrap();
        assert_eq!((data.classes, data.save_weights, data.save_last), (Some(3), Some(500), None));
        assert_eq!(data.names_path().unwrap(), Path::new("a # b.names"));
        assert_eq!((data.backup.to_str(), data.eval.as_str()), (Some("run 1"), "coco"));
        assert_eq!(data.train().unwrap().path, Path::new("my set #2/train.txt"));
        assert!(data.valid().unwrap_err().to_string().contains("there is no `valid=`"));
        assert_eq!(data.warnings, []);
        assert!(data.check_classes(3).is_none() && data.check_classes(80).is_some());
    }

    #[test]
    fn a_cfg_gives_its_classes_and_is_named_when_more_is_asked() {
        let layers = "[convolutional]\nsize=3\n".repeat(300);
        let data = parse(&format!("[net]\n{layers}[yolo]\nclasses=2\nnames=x.names")).unwrap();
        assert_eq!((data.classes, data.names_path()), (Some(2), Ok("x.names".into())));
        assert!(data.train().unwrap_err().to_string().contains("this is a cfg"));
    }

    #[test]
    fn bad_counts_and_misspelt_keys_are_placed() {
        assert!(parse("\nclasses=0").unwrap_err().to_string().starts_with("a.data:2: "));
        let data = parse("train=t.txt\nnames=n\nval=v.txt\nevl=coco").unwrap();
        assert!(data.valid().unwrap_err().to_string().starts_with("a.data:3: unknown key `val`"));
        assert!(data.check_training().unwrap_err().to_string().contains("mean `valid`?"));
        assert!(data.check_results().unwrap_err().to_string().contains("mean `eval`?"));
        assert!(data.train().is_ok() && data.names_path().is_ok());
        for line in ["savelast=0", "saveweights=1k", "bakup=b", "backup: b"] {
            let data = parse(&format!("valid=v.txt\n{line}\ndifficult=")).unwrap();
            assert!(data.check_training().unwrap_err().to_string().starts_with("a.data:2: "));
            assert!(data.valid().is_ok() && data.check_results().is_ok());
        }
    }

    #[test]
    fn a_comment_that_starts_with_a_digit_is_one_if_only_the_rest_exists() {
        let list = |value: &str| parse(&format!("train={value}")).unwrap().train().unwrap().path;
        for value in ["Cargo.toml #80% of images #2", "\"Cargo.toml\"\t;80%"] {
            assert_eq!(list(value), Path::new("Cargo.toml"));
        }
        assert_eq!(list("absent #2"), Path::new("absent #2"));
        let warnings = parse("backup=src #2nd run\nresults=set #2/out").unwrap().warnings;
        assert!(warnings.len() == 1 && warnings[0].to_string().starts_with("a.data:1: `#2nd run`"));
    }

    #[test]
    fn no_folder_is_named_after_a_drive_or_a_variable() {
        for folder in ["C:\\darknet\\backup", "$HOME/bk", "/scratch/run_${USER}", "%TEMP%\\bk"] {
            let data = parse(&format!("backup={folder}\nresults={folder}")).unwrap();
            assert!(data.check_training().unwrap_err().to_string().starts_with("a.data:1: "));
            assert!(data.check_results().unwrap_err().to_string().starts_with("a.data:2: "));
        }
        for folder in ["runs/12:30", "US$/5$", "80%", "~/bk"] {
            assert_eq!(parse(&format!("backup={folder}")).unwrap().check_training(), Ok(()));
        }
    }
}
