//! What a checkpoint says besides its network: class names, the size of input, and the licence.

use crate::error::{Error, Result};
use crate::format::pickle::Value;
use crate::format::pytorch::Module;
use crate::format::{limits, names, text};
use crate::geometry::Size;

pub const DEFAULT_SIDE: usize = 640;
const MAX_NAME_BYTES: usize = 1024;
/// A longer licence is cut short.
const LICENCE_CHARACTERS: usize = 200;

pub fn licence(checkpoint: Value<'_>) -> Option<String> {
    let start: String =
        checkpoint.get("license")?.text()?.chars().take(LICENCE_CHARACTERS).collect();
    Some(text::one_line(&start)).filter(|licence| !licence.is_empty())
}

/// `asked`, or else the size that the model was trained at, which training rounds up to `stride`.
pub fn input_size(checkpoint: Value<'_>, asked: Option<Size>, stride: usize) -> Result<Size> {
    limits::check(stride, limits::SIDE, "pixels for one cell of a layer")?;
    let Some(size) = asked else {
        let side = trained_side(checkpoint).unwrap_or(DEFAULT_SIDE).next_multiple_of(stride);
        return Ok(Size::new(side, side));
    };
    check_size(size, stride)
}

pub fn check_size(size: Size, stride: usize) -> Result<Size> {
    match [size.width, size.height].into_iter().find(|side| !side.is_multiple_of(stride)) {
        Some(side) => {
            let below = (side / stride).max(1) * stride;
            let cause =
                format!("the size {side} is not a multiple of the network's stride, {stride}");
            Err(Error::new(cause).remedy(format!("use {below} or {}", below + stride)))
        }
        None => Ok(size),
    }
}

/// Training takes the larger of two sides.
fn trained_side(checkpoint: Value<'_>) -> Option<usize> {
    let size = checkpoint.get("train_args")?.get("imgsz")?;
    let side = size.count().or_else(|| size.sequence()?.filter_map(Value::count).max());
    side.filter(|side| (1..=limits::SIDE).contains(side))
}

/// `names` is a dict by class number, or in older files a list. A missing name gets a placeholder.
pub fn class_names(model: &Module<'_>, classes: usize) -> Result<Vec<String>> {
    let mut found = names::placeholders(classes);
    let Some(stated) = model.attribute("names") else { return Ok(found) };
    let listed = stated.sequence().into_iter().flat_map(Iterator::enumerate);
    let numbered = stated.entries().filter_map(|(class, name)| Some((class.count()?, name)));
    let mut bytes = 0;
    for (class, name) in listed.chain(numbered).filter(|&(class, _)| class < classes) {
        // A name of digits may have been read from YAML as a number.
        let number = name.number().map(|number| number.to_string());
        let name = name.text().or(number.as_deref()).unwrap_or_default();
        bytes += name.len() + 1;
        limits::check(name.len(), MAX_NAME_BYTES, "bytes in the name of a class")?;
        limits::check(bytes, limits::SETTINGS_BYTES as usize / 2, "bytes of class names")?;
        found[class] = names::as_line(name, class);
    }
    Ok(found)
}
