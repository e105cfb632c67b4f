//! PyTorch's `.pt`: a zip archive of one pickle and the raw storages of its tensors.

mod archive;
mod module;
mod tensor;

pub use module::Module;
pub use tensor::Tensor;

use super::pickle::{Pickle, Value};
use crate::error::{Error, Result};
use archive::Archive;
use std::cell::RefCell;
use std::path::Path;

/// Tensors may share a storage or repeat its elements, but may not add up to more than this many
/// times the file's length.
const MAX_EXPANSION: u64 = 4;

/// Whether `path` is to be read as a PyTorch file: by its extension, or else by its first bytes.
pub fn is_pytorch(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    ["pt", "pth"].iter().any(|known| extension.eq_ignore_ascii_case(known)) || archive::is_zip(path)
}

/// An open checkpoint. Errors do not name the file: the caller adds it.
pub struct PytorchFile {
    pickle: Pickle,
    pub storages: Storages,
}

/// The values of a checkpoint's tensors, which stay in the file until they are read.
#[derive(Debug)]
pub struct Storages(RefCell<Archive>);

impl PytorchFile {
    pub fn open(path: &Path) -> Result<Self> {
        let mut archive = Archive::open(path)?;
        let pickle = Pickle::parse(&archive.pickle()?)?;
        Ok(Self { pickle, storages: Storages(RefCell::new(archive)) })
    }

    /// The value that was saved.
    pub fn root(&self) -> Value<'_> {
        self.pickle.root()
    }

    /// The model to detect with: a run's moving average if it has one, or else its model.
    pub fn model(&self) -> Result<Module<'_>> {
        let root = self.root();
        let model = Module::read(root.get("ema").or(root.get("model")).unwrap_or(root))?;
        let tensors = model.named_tensors();
        let bytes = tensors.iter().map(|(_, tensor)| tensor.bytes()).fold(0, u64::saturating_add);
        let file_bytes = self.storages.0.borrow().bytes;
        if bytes / MAX_EXPANSION > file_bytes {
            let cause = format!("the tensors have {bytes} bytes, but the file only {file_bytes}");
            return Err(archive::damaged(cause));
        }
        Ok(model)
    }
}

impl Storages {
    /// A tensor's values in row-major order. NaN and infinity are refused.
    pub fn read(&self, tensor: &Tensor) -> Result<Vec<f32>> {
        let values = tensor.values(&self.0.borrow_mut().read(&tensor.span)?);
        if values.iter().any(|value| !value.is_finite()) {
            let cause =
                "the weights contain NaN or infinity, so the run that saved them had diverged";
            return Err(Error::new(cause).remedy("use an earlier checkpoint"));
        }
        Ok(values)
    }
}
