//! Tells from the name of a key, list or folder whether it is for training, validation or testing.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Subset {
    Train,
    Valid,
    Test,
}

impl Subset {
    /// The subset that `name` states, if it has no other meaningful word: `val2017`, `val_set`.
    pub fn named(name: &str) -> Option<Self> {
        Self::find_in(name).filter(|(_, rest)| rest.is_empty()).map(|(subset, _)| subset)
    }

    /// The subset that one word of `name` states, and the other words: `cars` for `cars_val`.
    pub fn find_in(name: &str) -> Option<(Self, Vec<String>)> {
        const IGNORED_WORDS: [&str; 8] =
            ["", "obj", "dataset", "data", "set", "images", "imgs", "list"];
        let (mut subsets, mut rest) = (Vec::new(), Vec::new());
        for word in
            name.to_lowercase().replace("test-dev", "test").split(|c: char| !c.is_alphabetic())
        {
            let stripped = IGNORED_WORDS[1..].iter().find_map(|ending| word.strip_suffix(ending));
            match stripped.unwrap_or(word) {
                "train" | "training" => subsets.push(Self::Train),
                "val" | "valid" | "validation" | "eval" | "dev" => subsets.push(Self::Valid),
                "test" | "testing" => subsets.push(Self::Test),
                // Training and validation together; the validation images are taken out later.
                "trainval" | "trainvalno" => {
                    subsets.push(Self::Train);
                    rest.push(word.to_owned());
                }
                _ if IGNORED_WORDS.contains(&word) => {}
                _ => rest.push(word.to_owned()),
            }
        }
        if let [subset] = subsets[..] { Some((subset, rest)) } else { None }
    }
}

/// The subset that each subfolder of a data set holds.
pub struct FolderSubsets<'a> {
    top: &'a Path,
    subsets: HashMap<&'a OsStr, Subset>,
}

impl<'a> FolderSubsets<'a> {
    /// `cars_train` is a subset only if `cars_val` or `cars_test` exists; `train_station` is none.
    pub fn new(top: &'a Path, images: &'a [PathBuf]) -> Self {
        let names: HashSet<_> = images.iter().flat_map(|image| subfolders(top, image)).collect();
        let parsed: Vec<_> = names
            .into_iter()
            .filter_map(|name| Some((name, Subset::find_in(name.to_str()?)?)))
            .collect();
        let is_subset = |(subset, rest): &(Subset, Vec<String>)| {
            rest.is_empty()
                || parsed.iter().any(|(_, other)| other.0 != *subset && other.1 == *rest)
        };
        let subsets = parsed.iter().filter(|(_, found)| is_subset(found));
        Self { top, subsets: subsets.map(|(name, found)| (*name, found.0)).collect() }
    }

    /// The subset of the innermost folder above `image` that has one.
    pub fn of(&self, image: &Path) -> Option<Subset> {
        subfolders(self.top, image).rev().find_map(|name| self.subsets.get(name).copied())
    }
}

fn subfolders<'a>(top: &Path, image: &'a Path) -> std::path::Iter<'a> {
    image.strip_prefix(top).ok().and_then(Path::parent).unwrap_or(Path::new("")).iter()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_words_name_a_subset() {
        for name in [
            "val",
            "Validation",
            "val2017",
            "2007_val",
            "obj_Validation_data",
            "valid-set",
            "ValImages",
        ] {
            assert_eq!(Subset::named(name), Some(Subset::Valid), "{name}");
        }
        for name in ["", "2017", "train_station", "interval", "trainval", "train_test", "猫猫"] {
            assert_eq!(Subset::named(name), None, "{name}");
        }
    }
}
