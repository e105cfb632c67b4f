//! Writes a model as one safetensors file.

use crate::format::model_file::Description;
use crate::format::safetensors::write_header;
use crate::import::stored_shape;
use crate::model::Model;
use crate::session::Weights;
use std::io::{self, Write};

/// The floats that are in memory at a time.
const CHUNK: usize = 1 << 16;

/// `weights` hold the whole of `model`. Their values are copied as they lie in their file.
pub fn write_model_file(
    to: &mut dyn Write,
    description: &Description,
    model: &Model,
    weights: &Weights,
) -> io::Result<()> {
    let mut metadata = description.metadata();
    // For programs that do not parse a cfg.
    metadata.push(("letter_box", u8::from(model.net.letter_box).to_string()));
    metadata.extend(model.net.letter_box_fill.map(|fill| ("letter_box_fill", fill.to_string())));
    let stride = model.net.letter_box_stride;
    metadata.extend(stride.map(|stride| ("letter_box_stride", stride.to_string())));

    let sources = weights.mapping.sources.iter();
    let tensors = sources.map(|source| (&model.parameters.tensors[source.tensor], source.offset));
    write_header(to, metadata, tensors.clone().map(|(t, _)| (&*t.name, stored_shape(t))))?;
    let mut chunk = vec![0.0; CHUNK];
    for (tensor, offset) in tensors {
        for start in (0..tensor.param.len).step_by(CHUNK) {
            let values = &mut chunk[..CHUNK.min(tensor.param.len - start)];
            weights.read(offset + start, values).map_err(io::Error::other)?;
            to.write_all(bytemuck::cast_slice(values))?;
        }
    }
    Ok(())
}
