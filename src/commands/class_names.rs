//! The names of a trained model's classes.

use super::inference::{InferenceOptions, read_data, with_warnings_printed};
use crate::error::{Error, Result, Warning};
use crate::format::data::DataFile;
use crate::format::list::has_extension;
use crate::format::names;
use crate::import::{Checkpoint, is_checkpoint};
use crate::model::Model;
use crate::report::warn;
use std::path::{Path, PathBuf};

impl InferenceOptions {
    pub fn class_names(&self, data: &DataFile, model: &Model) -> Result<Vec<String>> {
        let classes = model.detector()?.classes;
        if let Some(stated) = data.classes.filter(|&n| n < classes && is_checkpoint(&self.cfg)) {
            let cause = format!("classes={stated} here, but {} has {classes}", self.cfg.display());
            return Err(Error::new(cause).in_file(&data.path).remedy(
                "name the data that it was trained on; for weights that were fine-tuned from it, \
                 give the cfg in the backup folder",
            ));
        }
        data.check_classes(classes).iter().for_each(warn);
        if let Some(own) = self.checkpoint().filter(|_| !data.has_names()) {
            return self.class_names_from(own, model);
        }
        let names = with_warnings_printed(|warnings| data.names(classes, warnings))?;
        self.compare_with_weights(&names, &data.names_path()?).map(|()| names)
    }

    /// Like `class_names`, but `path` may also be a .names file or a checkpoint.
    pub fn class_names_from(&self, path: &Path, model: &Model) -> Result<Vec<String>> {
        let classes = model.detector()?.classes;
        if is_checkpoint(path) {
            let names = Checkpoint::open(path, None)?.names;
            if names.len() != classes {
                let cause =
                    format!("the checkpoint has {} classes, and the cfg {classes}", names.len());
                return Err(Error::new(cause)
                    .in_file(path)
                    .remedy("use its own cfg, which `darknet import` writes"));
            }
            Ok(names)
        } else if has_extension(path, &["names"]) {
            let names = with_warnings_printed(|warnings| names::read_for(path, classes, warnings))?;
            self.compare_with_weights(&names, path).map(|()| names)
        } else {
            self.class_names(&read_data(path)?, model)
        }
    }

    /// The file of names that belongs to the model. A checkpoint that only gives the network is
    /// none, since the weights may have been fine-tuned from it on other classes.
    pub fn own_names_file(&self, model: &Model) -> Option<PathBuf> {
        let has_newer_head = model.heads().any(|(_, head)| head.anchors().is_none());
        let beside = Some(self.cfg.with_extension("names"))
            .filter(|file| has_newer_head && !is_checkpoint(&self.cfg) && file.is_file());
        self.checkpoint().map(Path::to_owned).or(beside)
    }

    fn checkpoint(&self) -> Option<&Path> {
        self.weights.as_deref().filter(|weights| is_checkpoint(weights))
    }

    /// A checkpoint knows its classes. As in training, the case of a name does not count.
    fn compare_with_weights(&self, names: &[String], file: &Path) -> Result<()> {
        let Some(path) = self.checkpoint() else { return Ok(()) };
        let own = Checkpoint::open(path, None)?.names;
        let lists = [names, &own];
        if lists.iter().any(|list| *list == names::placeholders(list.len())) {
            return Ok(());
        }
        let [mut ours, mut theirs] =
            lists.map(|list| list.iter().map(|name| name.to_lowercase()).collect::<Vec<_>>());
        let Some(class) = ours.iter().zip(&theirs).position(|(ours, theirs)| ours != theirs) else {
            return Ok(());
        };
        let (here, there, path) = (&names[class], &own[class], path.display());
        let cause = format!("class {class} is `{here}` here, but `{there}` in {path}");
        ours.sort_unstable();
        theirs.sort_unstable();
        if ours == theirs {
            return Err(Error::new(format!("{cause}, which has the classes in another order"))
                .in_file(file)
                .remedy(
                    "number the names and the labels as it does; `darknet import` lists them",
                ));
        }
        warn(&Warning::new(cause).in_file(file).remedy("check that the two belong together"));
        Ok(())
    }
}
