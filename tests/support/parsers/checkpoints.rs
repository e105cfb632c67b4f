//! The readers of `.pt` and `.safetensors` models, with what must hold of whatever they accept.

use super::put;
use crate::format::names;
use crate::import::Checkpoint;
use crate::test_checkpoint::{archive, detector, patch_index};
use std::path::Path;
use std::sync::LazyLock;

/// The sample's pickle and storage.
static PARTS: LazyLock<(Vec<u8>, Vec<u8>)> = LazyLock::new(|| detector(&["cat", "dog"]).pickle());

pub fn sample_pickle() -> Vec<u8> {
    PARTS.0.clone()
}

/// Its checksums are 0, which stands for none, so that damage gets past them.
pub fn sample_archive() -> Vec<u8> {
    let mut bytes = with_storage(&PARTS.0);
    patch_index(&mut bytes, 16, &[0; 4]);
    bytes
}

fn with_storage(pickle: &[u8]) -> Vec<u8> {
    archive(&[("data.pkl", pickle), ("data/0", &PARTS.1)])
}

/// The input is the pickle of an archive that is otherwise sound.
pub fn pickle(bytes: &[u8], path: &Path) -> bool {
    checkpoint(&with_storage(bytes), path)
}

/// The input is the header of a file whose length and values are sound.
pub fn model_file(header: &[u8], path: &Path) -> bool {
    let path = path.with_extension("safetensors");
    put(&path, &[&(header.len() as u64).to_le_bytes(), header, &[1; 36]].concat());
    let Ok(checkpoint) = Checkpoint::open(&path, None) else { return false };
    let (model, mut weights) = (&checkpoint.model, Vec::new());
    assert_eq!(names::read(&path).unwrap().len(), model.detector().unwrap().classes);
    let is_written = checkpoint.write_weights(&mut weights).is_ok();
    assert!(!is_written || weights.len() == 20 + 4 * model.stored_floats(0..model.layers.len()));
    is_written
}

pub fn checkpoint(bytes: &[u8], path: &Path) -> bool {
    put(path, bytes);
    let opened = Checkpoint::open(path, None).and_then(|file| file.check_values().map(|()| file));
    let is_printable = |text: &str| !text.contains(char::is_control);
    let checkpoint = match opened {
        Ok(checkpoint) => checkpoint,
        Err(error) => {
            assert!(is_printable(&error.to_string()), "{error:?}");
            return false;
        }
    };
    let (model, mut weights) = (&checkpoint.model, Vec::new());
    checkpoint.write_weights(&mut weights).unwrap();
    assert_eq!(weights.len(), 20 + 4 * model.stored_floats(0..model.layers.len()));
    assert!(weights.len() <= 20 * bytes.len());
    assert!(checkpoint.cfg.split('\n').chain(checkpoint.licence.as_deref()).all(is_printable));
    assert_eq!(checkpoint.differences(model), [""; 0]);
    put(path, checkpoint.names.join("\n").as_bytes());
    assert_eq!(names::read(path).unwrap(), checkpoint.names);
    assert_eq!(checkpoint.names.len(), model.detector().unwrap().classes);
    true
}
