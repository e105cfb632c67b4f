//! Decides which layers are trained in a given iteration, and builds the optimiser's update.

use super::{Control, Model};
use crate::ops::{Trainable, Update};
use crate::recipe::TensorUse;

/// How a layer is trained in one iteration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TrainingMode {
    /// Batch norm uses the mini-batch's statistics, and updates the rolling ones.
    pub batch_statistics: bool,
    /// Gradients pass through the layer.
    pub backward: bool,
    /// The optimiser updates the layer's parameters, if only by weight decay.
    pub update: bool,
}

impl Model {
    pub(super) fn modes(&self, iteration: u64) -> Vec<TrainingMode> {
        let last = |marked: &dyn Fn(&Control) -> bool| {
            self.layers.iter().rposition(|layer| marked(&layer.control))
        };
        let after_freeze = last(&|control| control.is_frozen).map_or(0, |index| index + 1);
        let first_unfrozen =
            last(&|control| control.stop_backward == 1).unwrap_or(0).max(after_freeze);
        let last_stop =
            last(&|control| control.stop_backward == 1 || control.stop_backward >= iteration);
        let last_bn_only = last(&|control| control.train_only_bn);
        let mode = |index: usize, control: &Control| TrainingMode {
            batch_statistics: index >= first_unfrozen,
            backward: Some(index) > last_stop && !control.is_frozen && !control.only_forward,
            update: index >= first_unfrozen
                && Some(index) > last_bn_only
                && iteration >= control.first_update,
        };
        self.layers.iter().enumerate().map(|(index, layer)| mode(index, &layer.control)).collect()
    }

    /// The number of floats in the parameters that only frozen layers use.
    pub fn frozen_floats(&self) -> usize {
        let layers = self.layers.iter().zip(self.modes(1));
        let unfrozen = layers.filter(|(_, mode)| mode.batch_statistics);
        let first = unfrozen.filter_map(|(layer, _)| layer.tensors.clone().next()).min();
        first.map_or(0, |index| self.parameters.tensors[index].param.offset)
    }

    /// The first iteration of each phase, from `first` on. A phase is a range of iterations in
    /// which no layer changes its `TrainingMode`, and is compiled separately.
    pub fn phases(&self, first: u64) -> Vec<u64> {
        let controls = self.layers.iter().map(|layer| &layer.control);
        let changes =
            controls.flat_map(|control| [control.stop_backward + 1, control.first_update]);
        let last = self.net.length.iterations().unwrap_or(u64::MAX);
        let mut starts: Vec<u64> =
            changes.filter(|&start| start > first && start <= last).collect();
        starts.push(first);
        starts.sort_unstable();
        starts.dedup();
        starts.dedup_by_key(|start| self.modes(*start));
        starts
    }

    /// Describes the optimiser's step in `iteration`: which tensors it updates, and how.
    pub fn update(&self, iteration: u64) -> Update {
        let mut trainables: Vec<Option<Trainable>> = vec![None; self.parameters.tensors.len()];
        let mut rolling = Vec::new();
        for (layer, mode) in self.layers.iter().zip(self.modes(iteration)) {
            for index in layer.tensors.clone() {
                let tensor = &self.parameters.tensors[index];
                let (param, Control { rate, clip, .. }) = (tensor.param, layer.control);
                if tensor.role.is_rolling() && mode.batch_statistics && !rolling.contains(&param) {
                    rolling.push(param);
                }
                let Some(group) = tensor.role.group().filter(|_| mode.update) else { continue };
                let (rows, is_class_branch) = (tensor.shape[0], tensor.is_class_branch);
                let usage = TensorUse { param, group, rows, is_class_branch, rate, clip };
                match &mut trainables[index] {
                    Some(shared) => shared.repeats += u32::from(self.recipe.repeats_shared_steps()),
                    first => *first = Some(self.recipe.trainable(usage, self.net.batch)),
                }
            }
        }
        Update {
            max_loss_scale: self.loss_scales().most,
            is_loss: Vec::new(),
            optimizer: self.recipe.optimizer,
            tensors: trainables.into_iter().flatten().collect(),
            max_norm: self.recipe.max_norm,
            rolling,
            average: self.recipe.average.is_some(),
        }
    }
}
