//! The optimiser's step: the only op that changes parameters.

use super::Param;
use crate::backend::Store;

/// Updates the parameters, unless `Scalars::skip` is set, or a loss or a gradient in `tensors` or
/// `rolling` is not finite. Either way the losses move to `Store::Outcome`, and they and those
/// gradients are 0 afterwards.
#[derive(Clone, Debug, PartialEq)]
pub struct Update {
    pub optimizer: Optimizer,
    pub tensors: Vec<Trainable>,
    /// The gradients of `tensors` are first multiplied by `min(1, max_norm / (n + 1e-6))`, where n
    /// is the L2 norm of them all. It may be infinity.
    pub max_norm: f32,
    /// Rolling statistics: `r = Scalars::rolling_decay * r + gradient`.
    pub rolling: Vec<Param>,
    /// If true, `Store::Average` exists, and after the step `average = Scalars::average_keep *
    /// average + (1 - Scalars::average_keep) * w` in `tensors` and `rolling`.
    pub average: bool,
    /// The most to which a backend that scales the loss may raise that scale after the step.
    pub max_loss_scale: f32,
    /// For each float of `Store::Losses`, whether it is part of a loss, and not a mere statistic.
    /// Heads zero a box's gradient that is not finite, so the gradients alone do not show a bad step.
    pub is_loss: Vec<bool>,
}

impl Update {
    /// `sums` is `Store::Losses`.
    pub fn has_finite_losses(&self, sums: &[f32]) -> bool {
        self.is_loss.iter().zip(sums).all(|(is_loss, sum)| !is_loss || sum.is_finite())
    }

    /// The factor that clips gradients whose squares add up to `squares`.
    pub fn clipping_factor(&self, squares: f64) -> f64 {
        (f64::from(self.max_norm) / (squares.sqrt() + 1e-6)).min(1.0)
    }

    /// Whether the tensor gets [`muon`]'s step.
    pub fn is_orthogonalized(&self, tensor: &Trainable) -> bool {
        self.optimizer == Optimizer::MuSgd && tensor.matrix_rows > 0
    }

    pub fn matrices(&self) -> impl Iterator<Item = &Trainable> {
        self.tensors.iter().filter(|tensor| self.is_orthogonalized(tensor))
    }
}

/// Below, w is a weight, g its gradient, B = `Scalars::batch`, μ = `Scalars::momentum`,
/// t = `Scalars::iteration` and a = `Scalars::rate * tensor.rate + Scalars::bias_rate *
/// tensor.bias_rate`. u and m are in `Store::Momentum`, and v is in `Store::Variance`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Optimizer {
    /// Darknet's: `u += g - decay B w; w += a u / B; u *= μ`.
    Sgd,
    /// Darknet's: Adam's step with `d = g - decay B w`.
    Adam(Adam),
    /// `w *= 1 - a decay`, then Adam's step with `d = g`.
    AdamW(Adam),
    /// `d = g - decay w; u = μ u + d; w += a (d + μ u)`.
    Nesterov,
    /// `Nesterov`, after one more step for each matrix, which [`muon`] specifies.
    MuSgd,
}

impl Optimizer {
    /// The stores that hold the optimiser's state.
    pub const fn stores(self) -> &'static [Store] {
        match self {
            Self::Sgd | Self::Nesterov => &[Store::Momentum],
            Self::Adam(_) | Self::AdamW(_) => &[Store::Momentum, Store::Variance],
            Self::MuSgd => &[Store::Momentum, Store::MuonMomentum],
        }
    }
}

/// Adam's step: `m = b1 m + (1 - b1) d; v = b2 v + (1 - b2) d²;`
/// `w += a (m / (1 - b1^t)) / (sqrt(v / (1 - b2^t)) + epsilon)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Adam {
    pub b1: f32,
    pub b2: f32,
    pub epsilon: f32,
}

/// Muon's step, which moves a matrix about equally in every singular direction of its momentum.
///
/// With z in `Store::MuonMomentum`: `z = μ z + (1 - μ) g` and `X = μ z + (1 - μ) g`. X is divided
/// by its Frobenius norm plus `EPSILON`. `ITERATIONS` Newton-Schulz iterations follow, each
/// `X = (p0 I + p1 A + p2 A²) X` with `A = X Xᵀ` and p = `POLYNOMIAL`. Then `w += RATE a X`.
///
/// Iterating on Xᵀ gives the transposed result, so a backend may use the smaller of X Xᵀ and Xᵀ X.
pub mod muon {
    pub const EPSILON: f32 = 1e-7;
    pub const ITERATIONS: usize = 5;
    pub const POLYNOMIAL: [f32; 3] = [3.4445, -4.775, 2.0315];
    pub const RATE: f32 = 0.2;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Trainable {
    pub param: Param,
    pub rate: f32,
    pub bias_rate: f32,
    pub decay: f32,
    /// The magnitude to which `Sgd`'s u or `Adam`'s d is clamped before the step, or infinity.
    pub max_update: f32,
    /// The magnitude to which a weight is clamped after the step, or infinity.
    pub max_value: f32,
    /// Darknet steps a shared tensor once for each layer that uses it, with g = 0 after the first.
    /// Muon's step is never repeated.
    pub repeats: u32,
    /// The number of rows if the tensor is a row-major matrix, and otherwise 0.
    pub matrix_rows: usize,
}

impl Trainable {
    /// The rows and columns of a matrix.
    pub const fn matrix_shape(&self) -> [usize; 2] {
        [self.matrix_rows, self.param.len / self.matrix_rows]
    }
}
