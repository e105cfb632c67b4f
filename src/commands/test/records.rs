//! The JSON file of `detector test`, and what it may replace.

use super::Options;
use super::inputs::Input;
use crate::commands::outputs::spare_inputs;
use crate::error::{Error, Result};
use crate::format::data::DataFile;
use crate::image::Header;
use crate::os;
use crate::report::json::{RecordFile, check_replaceable};
use std::path::Path;

pub fn create(path: &Path, options: &Options, inputs: &[Input]) -> Result<RecordFile> {
    if let Err(refusal) = check_replaceable(path) {
        // These are refused first, since -overwrite is no remedy for them.
        if is_input(path, options, inputs) {
            return Err(Error::new("the results would replace this input, which is not JSON")
                .in_file(path)
                .remedy("give them another name, such as result.json"));
        } else if !options.overwrite {
            return Err(
                refusal.remedy("give them another name, pass -overwrite, or delete it first")
            );
        }
    }
    os::create_folder_of(path)?;
    RecordFile::replace(path)
}

/// Any image counts, since standard input may name it later.
fn is_input(path: &Path, options: &Options, inputs: &[Input]) -> bool {
    let (data, model) = (options.data.as_deref(), &options.model);
    let names = data.and_then(|data| DataFile::read(data).ok()?.names_path().ok());
    let list = Path::new("/dev/stdin");
    let files = [data, names.as_deref(), Some(&model.cfg), model.weights.as_deref(), Some(list)];
    let images = inputs.iter().map(|input| input.path.as_path());
    spare_inputs(path, files.into_iter().flatten().chain(images)).is_err()
        || Header::read(path).is_ok()
}
