//! Initialises, loads and saves parameters, in small pieces so that memory never holds a second
//! copy. A `Store` names one of the backend's flat arrays, such as parameters or momentum.

use super::{Coverage, Mapping, Session, Weights};
use crate::backend::Store;
use crate::error::{Result, Warning};
use crate::format::weights::write_header;
use crate::model::{Model, Role, Tensor};
use crate::os;
use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

const PIECE_FLOATS: usize = 1 << 15;

/// Reads floats from a file into a slice, starting at an offset that is counted in floats.
pub(super) type ReadAt<'a> = &'a dyn Fn(usize, &mut [f32]) -> Result<()>;

#[derive(Clone, Debug)]
pub struct Loaded {
    /// The number of images that the weights were trained on.
    pub seen: u64,
    pub mapping: Mapping,
    pub old_header: bool,
    pub warnings: Vec<Warning>,
}

/// The number of floats in one filter, or 1 for a vector. Copied pieces hold whole rows.
fn row_floats(tensor: &Tensor) -> usize {
    let [_, channels, taps] = tensor.shape;
    channels * taps
}

pub(super) fn staging_bytes(model: &Model) -> usize {
    let rows = model.parameters.tensors.iter().map(row_floats);
    2 * rows.fold(PIECE_FLOATS, usize::max) * size_of::<f32>()
}

/// Splits a tensor into ranges of whole rows, each of at most `max_floats` floats.
fn pieces(tensor: &Tensor, max_floats: usize) -> impl Iterator<Item = Range<usize>> {
    let (len, step) = (tensor.param.len, max_floats - max_floats % row_floats(tensor));
    (0..len).step_by(step).map(move |start| start..len.min(start + step))
}

/// Transposes each of the consecutive `rows` x `columns` matrices of `from`.
fn transpose(from: &[f32], to: &mut [f32], rows: usize, columns: usize) {
    for (from, to) in from.chunks(rows * columns).zip(to.chunks_mut(rows * columns)) {
        for (row, values) in from.chunks(columns).enumerate() {
            to[row..].iter_mut().step_by(rows).zip(values).for_each(|(to, from)| *to = *from);
        }
    }
}

/// Adapts a first-layer filter between grey, RGB and RGBA input, keeping its response to grey
/// images. An added alpha channel gets zero weights. `taps` is the kernel's area.
fn convert_channels(from: &[f32], to: &mut [f32], taps: usize) {
    let colours = |filter: &[f32]| (filter.len() / taps).min(3);
    let (from_colours, to_colours) = (colours(from), colours(to));
    to.fill(0.0);
    for (index, weight) in to[..to_colours * taps].iter_mut().enumerate() {
        let over_colours = from[index % taps..].iter().step_by(taps).take(from_colours);
        *weight = if from_colours == to_colours {
            from[index]
        } else {
            over_colours.sum::<f32>() / to_colours as f32
        };
    }
}

fn halves(staging: &mut [f32]) -> (&mut [f32], &mut [f32]) {
    staging.split_at_mut(staging.len() / 2)
}

impl Session {
    /// Gives the parameters their starting values.
    pub fn initialize(&mut self, seed: u64) -> Result<()> {
        let model = Arc::clone(&self.model);
        for tensor in model.parameters.tensors.iter().filter(|tensor| tensor.role.is_stored()) {
            self.write_pieces(Store::Parameters, tensor.param.range(), |first, piece| {
                tensor.start.fill(seed, tensor.layer, first, piece);
            })?;
        }
        Ok(())
    }

    pub fn load_weights(&mut self, path: &Path, coverage: Coverage) -> Result<Loaded> {
        self.load(&Weights::open(&self.model, path, coverage)?)
    }

    /// Loads weights that were opened for this session's model.
    pub fn load(&mut self, file: &Weights) -> Result<Loaded> {
        let (model, mapping) = (Arc::clone(&self.model), file.mapping.clone());
        for source in &mapping.sources {
            let tensor = &model.parameters.tensors[source.tensor];
            let [_, channels, taps] = tensor.shape;
            let read = |start: usize, into: &mut [f32]| {
                if source.channels == channels {
                    return file.read(source.offset + start, into);
                }
                let mut stored = vec![0.0; source.channels * taps];
                for (filter, to) in
                    (start / (channels * taps)..).zip(into.chunks_mut(channels * taps))
                {
                    file.read(source.offset + filter * stored.len(), &mut stored)?;
                    convert_channels(&stored, to, taps);
                }
                Ok(())
            };
            self.load_tensor(&read, 0, Store::Parameters, tensor, file.coverage)?;
        }
        for row in &mapping.class_rows {
            let values = &mut self.staging.as_mut_slice()[..row.floats];
            file.read(row.offset, values)?;
            self.backend.write(Store::Parameters, row.parameter, values)?;
        }
        let (header, warnings) = (file.header(), file.warning().into_iter().collect());
        Ok(Loaded { seen: header.seen, mapping, old_header: header.old, warnings })
    }

    /// Writes the first `layers` layers, atomically.
    pub fn save_weights(&mut self, path: &Path, seen: u64, layers: usize) -> Result<()> {
        os::write_atomically(path, |file| self.write_weights(file, seen, layers))
    }

    pub fn write_weights(
        &mut self,
        to: &mut dyn Write,
        seen: u64,
        layers: usize,
    ) -> io::Result<()> {
        write_header(to, seen)?;
        let model = Arc::clone(&self.model);
        let stored = model.parameters.tensors.iter().filter(|tensor| tensor.role.is_stored());
        let mut kept = stored.take_while(|tensor| tensor.layer < layers);
        kept.try_for_each(|tensor| self.write_tensor(to, Store::Parameters, tensor))
    }

    /// The number of floats that `write_optimized` writes: 0 if the optimiser does not use `store`.
    pub fn optimized_floats(&self, store: Store) -> usize {
        let lengths = self.model.parameters.optimized().map(|tensor| tensor.param.len);
        if self.capacity.floats(store) > 0 { lengths.sum() } else { 0 }
    }

    /// Writes the values in `store` of each tensor that the optimiser updates. They are in the
    /// order of a `.weights` file, which does not depend on which layers are frozen.
    pub fn write_optimized(&mut self, to: &mut dyn Write, store: Store) -> io::Result<()> {
        let model = Arc::clone(&self.model);
        model.parameters.optimized().try_for_each(|tensor| self.write_tensor(to, store, tensor))
    }

    /// Reads what `write_optimized` wrote.
    pub fn load_optimized(&mut self, store: Store, read: ReadAt<'_>) -> Result<()> {
        let mut offset = 0;
        for tensor in Arc::clone(&self.model).parameters.optimized() {
            self.load_tensor(read, offset, store, tensor, Coverage::Checkpoint)?;
            offset += tensor.param.len;
        }
        Ok(())
    }

    pub(super) fn write_tensor(
        &mut self,
        to: &mut dyn Write,
        store: Store,
        tensor: &Tensor,
    ) -> io::Result<()> {
        let (memory_order, file_order) = halves(self.staging.as_mut_slice());
        for piece in pieces(tensor, memory_order.len()) {
            let mut values = &mut memory_order[..piece.len()];
            let offset = tensor.param.offset + piece.start;
            self.backend.read(store, offset, values).map_err(io::Error::other)?;
            if let [_, channels, taps @ (2..)] = tensor.shape {
                transpose(values, file_order, taps, channels);
                values = &mut file_order[..piece.len()];
            }
            to.write_all(bytemuck::cast_slice(values))?;
        }
        Ok(())
    }

    pub(super) fn load_tensor(
        &mut self,
        read: ReadAt<'_>,
        offset: usize,
        store: Store,
        tensor: &Tensor,
        coverage: Coverage,
    ) -> Result<()> {
        let is_flipped = tensor.role == Role::Filters
            && self.model.layers[tensor.layer].control.flipped
            && coverage != Coverage::Checkpoint;
        let (memory_order, file_order) = halves(self.staging.as_mut_slice());
        for piece in pieces(tensor, memory_order.len()) {
            let (memory_order, file_order) =
                (&mut memory_order[..piece.len()], &mut file_order[..piece.len()]);
            match tensor.shape {
                [_, channels, taps] if is_flipped => {
                    let row = channels * taps;
                    let (filters, count) = (tensor.param.len / row, piece.len() / row);
                    for (position, values) in memory_order.chunks_mut(count).enumerate() {
                        read(offset + position * filters + piece.start / row, values)?;
                    }
                    transpose(memory_order, file_order, row, count);
                    transpose(file_order, memory_order, channels, taps);
                }
                [_, channels, taps @ (2..)] => {
                    read(offset + piece.start, file_order)?;
                    transpose(file_order, memory_order, channels, taps);
                }
                _ => read(offset + piece.start, memory_order)?,
            }
            self.backend.write(store, tensor.param.offset + piece.start, memory_order)?;
        }
        Ok(())
    }

    pub(super) fn write_constants(&mut self) -> Result<()> {
        for tensor in &Arc::clone(&self.model).parameters.tensors {
            let Role::Constant(pattern) = &tensor.role else { continue };
            self.write_pieces(Store::Parameters, tensor.param.range(), |start, piece| {
                (start..).zip(piece).for_each(|(n, value)| *value = pattern[n % pattern.len()]);
            })?;
        }
        Ok(())
    }

    /// Writes `range` of a store in pieces, each filled by `fill(offset in the range, piece)`.
    pub(super) fn write_pieces(
        &mut self,
        store: Store,
        range: Range<usize>,
        mut fill: impl FnMut(usize, &mut [f32]),
    ) -> Result<()> {
        for start in range.clone().step_by(PIECE_FLOATS) {
            let piece = &mut self.staging.as_mut_slice()[..PIECE_FLOATS.min(range.end - start)];
            fill(start - range.start, piece);
            self.backend.write(store, start, piece)?;
        }
        Ok(())
    }
}
