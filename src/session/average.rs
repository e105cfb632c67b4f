//! Starts and applies the moving average of the weights, and puts it in their place for a while.

use super::weights::ReadAt;
use super::{Coverage, Session};
use crate::backend::Store;
use crate::error::Result;
use crate::model::{Model, Tensor};
use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

/// A change in the state of Darknet's moving average.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Averaging {
    Started,
    Applied,
}

impl Session {
    /// Whether the moving average of the weights has started.
    pub fn is_averaging(&self) -> bool {
        self.is_averaging
    }

    /// Starts the moving average as a copy of the weights.
    pub fn start_averaging(&mut self) -> Result<()> {
        self.is_averaging = true;
        self.copy_averaged(Store::Parameters, Store::Average)
    }

    /// Marks the moving average as restored from a checkpoint, so that `update` does not reset it.
    pub fn resume_averaging(&mut self) {
        self.is_averaging = true;
    }

    /// Whether the run's result is in the moving average, and not in the weights.
    pub fn delivers_average(&self) -> bool {
        self.is_averaging && self.model.recipe.delivers_average()
    }

    /// Starts or applies the average, if that is due after `completed` of `iterations` iterations.
    pub(super) fn advance_average(
        &mut self,
        completed: u64,
        iterations: u64,
    ) -> Result<Option<Averaging>> {
        let average = self.model.recipe.average;
        match average.filter(|average| completed >= average.start(iterations)) {
            Some(_) if !self.is_averaging => {
                self.start_averaging().map(|()| Some(Averaging::Started))
            }
            Some(average) if average.end(iterations) == Some(completed) => {
                self.copy_averaged(Store::Average, Store::Parameters)?;
                Ok(Some(Averaging::Applied))
            }
            _ => Ok(None),
        }
    }

    /// Calls `work` with the moving average in the place of the weights.
    pub fn with_average<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> Result<T> {
        self.exchange_average()?;
        let outcome = work(self);
        self.exchange_average().map(|()| outcome)
    }

    /// Exchanges the weights with their moving average. A second call undoes it.
    pub fn exchange_average(&mut self) -> Result<()> {
        let staging: &mut [f32] = self.staging.as_mut_slice();
        let (weights, averages) = staging.split_at_mut(staging.len() / 2);
        for piece in averaged_pieces(&self.model, weights.len()) {
            let (weights, averages) = (&mut weights[..piece.len()], &mut averages[..piece.len()]);
            self.backend.read(Store::Parameters, piece.start, weights)?;
            self.backend.read(Store::Average, piece.start, averages)?;
            self.backend.write(Store::Parameters, piece.start, averages)?;
            self.backend.write(Store::Average, piece.start, weights)?;
        }
        Ok(())
    }

    /// Writes the weights that training goes on from, as in a `.weights` file without its header.
    pub fn write_live_weights(&mut self, to: &mut dyn Write) -> io::Result<()> {
        let model = Arc::clone(&self.model);
        stored(&model).try_for_each(|tensor| self.write_tensor(to, Store::Parameters, tensor))
    }

    /// Reads what `write_live_weights` wrote.
    pub fn load_live_weights(&mut self, read: ReadAt<'_>) -> Result<()> {
        let mut offset = 0;
        for tensor in stored(&Arc::clone(&self.model)) {
            self.load_tensor(read, offset, Store::Parameters, tensor, Coverage::Checkpoint)?;
            offset += tensor.param.len;
        }
        Ok(())
    }

    fn copy_averaged(&mut self, from: Store, to: Store) -> Result<()> {
        let staging: &mut [f32] = self.staging.as_mut_slice();
        for piece in averaged_pieces(&self.model, staging.len()) {
            self.backend.read(from, piece.start, &mut staging[..piece.len()])?;
            self.backend.write(to, piece.start, &staging[..piece.len()])?;
        }
        Ok(())
    }
}

fn stored(model: &Model) -> impl Iterator<Item = &Tensor> {
    model.parameters.tensors.iter().filter(|tensor| tensor.role.is_stored())
}

/// The parameters that have an average, in ranges of at most `max_floats`. Frozen layers have none,
/// and Darknet's average leaves out the rolling statistics.
fn averaged_pieces(model: &Model, max_floats: usize) -> impl Iterator<Item = Range<usize>> {
    let is_averaged = |Tensor { role, param, .. }: &&Tensor| {
        param.offset < model.parameters.trained_floats()
            && (role.is_trainable() || role.is_rolling() && model.recipe.delivers_average())
    };
    model.parameters.tensors.iter().filter(is_averaged).flat_map(move |tensor| {
        let Range { start, end } = tensor.param.range();
        (start..end).step_by(max_floats).map(move |first| first..end.min(first + max_floats))
    })
}
