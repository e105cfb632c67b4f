//! Today's detectors against the reference vectors of `modern/golden`, and what those tests share.

pub mod detections;
pub mod loss;
mod loss_definition;
pub mod loss_properties;
pub mod loss_yolov5;
pub mod models;
pub mod recipe;

use crate::geometry::{Rect, Truth};
use safetensors::{Dtype, SafeTensors};
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

pub use super::golden::Open;

pub type Verdict = Result<(), String>;

/// A file or folder of the reference vectors.
pub fn golden(relative: &str) -> PathBuf {
    crate::shared::path(&format!("modern/golden/{relative}"))
}

#[derive(Clone, Debug)]
pub struct Array {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

impl Array {
    /// The values of an NCHW array, in the order NHWC.
    pub fn channels_last(&self) -> Vec<f32> {
        let (channels, area) = (self.shape[1], self.shape[2] * self.shape[3]);
        let value = |i: usize| {
            let (pixel, channel) = (i / channels, i % channels);
            self.values[(pixel / area * channels + channel) * area + pixel % area]
        };
        (0..self.values.len()).map(value).collect()
    }
}

/// The arrays of a safetensors file, by name.
pub fn arrays(path: &Path) -> BTreeMap<String, Array> {
    let bytes = fs::read(path).unwrap();
    let tensors = SafeTensors::deserialize(&bytes).unwrap().tensors().into_iter();
    let arrays = tensors.map(|(name, tensor)| {
        assert_eq!(tensor.dtype(), Dtype::F32, "{name}");
        let values = tensor.data().as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
        (name, Array { shape: tensor.shape().to_vec(), values })
    });
    arrays.collect()
}

/// Reads a label file.
pub fn labels(path: &Path) -> Vec<Truth> {
    let truth = |line: &str| {
        let row: Vec<f32> = line.split(' ').map(|word| word.parse().unwrap()).collect();
        Truth { rect: Rect::new(row[1], row[2], row[3], row[4]), class: row[0] as u32 }
    };
    fs::read_to_string(path).unwrap().lines().map(truth).collect()
}

fn norm(values: impl Iterator<Item = f64>) -> f64 {
    values.map(|value| value * value).sum::<f64>().sqrt()
}

/// How far a result may lie from the reference.
#[derive(Clone, Copy, Debug)]
pub enum Tolerance {
    /// For each value.
    Absolute(f64),
    /// For each value, as a share of it.
    Relative(f64),
    /// For the L2 norm of the error, as a `share` of the array's norm or of `floor`, if that is more.
    OfNorm { share: f64, floor: f64 },
}

impl Tolerance {
    pub const EQUAL: Self = Self::Absolute(0.0);
    pub const RAW_OUTPUTS: Self = Self::Absolute(2e-3);
    pub const SCORES: Self = Self::Absolute(3e-4);
    /// In pixels.
    pub const BOXES: Self = Self::Absolute(0.03);
    /// For layers' outputs and running statistics.
    pub const LAYERS: Self = Self::OfNorm { share: 2e-4, floor: 0.0 };
    pub const TARGETS: Self = Self::Absolute(5e-4);
    pub const LOSSES: Self = Self::Relative(1e-4);
    pub const PARAMETER_GRADIENTS: Self = Self::OfNorm { share: 5e-3, floor: 1.0 };
    pub const HEAD_GRADIENTS: Self = Self::OfNorm { share: 2e-4, floor: 1e-3 };

    /// The error that is allowed in a value, or an array, of this size.
    fn limit(self, size: f64) -> f64 {
        match self {
            Self::Absolute(limit) => limit,
            Self::Relative(share) => share * size,
            Self::OfNorm { share, floor } => share * size.max(floor),
        }
    }

    pub fn check(self, what: &str, got: &[f32], want: &[f32]) -> Verdict {
        if got.len() != want.len() {
            return Err(format!("{what} has {} values, not {}", got.len(), want.len()));
        }
        let mut pairs = got.iter().zip(want).map(|(&a, &b)| (f64::from(a), f64::from(b)));
        if let Self::OfNorm { .. } = self {
            let (error, size) = (norm(pairs.clone().map(|(a, b)| a - b)), norm(pairs.map(|p| p.1)));
            let fault = || format!("{what} is off by {error:.3e} at a norm of {size:.3e}");
            return (error <= self.limit(size)).then_some(()).ok_or_else(fault);
        }
        let is_close = |(a, b): (f64, f64)| (a - b).abs() <= self.limit(b.abs());
        match pairs.position(|pair| !is_close(pair)) {
            Some(at) => Err(format!("{what}[{at}] is {}, not {}", got[at], want[at])),
            None => Ok(()),
        }
    }
}

/// Two numbers that stand for a tensor: its L2 norm, and its dot product with a fixed sequence.
#[derive(Clone, Copy, Debug)]
pub struct Sketch {
    pub norm: f64,
    pub dot: f64,
}

impl Sketch {
    /// `values` are in PyTorch's order: NCHW, or out, in, y, x.
    pub fn of(values: &[f32]) -> Self {
        let terms = values.iter().zip(1_u32..).map(|(&value, i)| {
            let hash = i.wrapping_mul(i).wrapping_mul(2_654_435_761);
            f64::from(value) * (f64::from(hash) / 2_f64.powi(31) - 1.0)
        });
        Self { norm: norm(values.iter().copied().map(f64::from)), dot: terms.sum() }
    }

    /// Compares `values` with this sketch of the reference.
    pub fn check(self, what: &str, values: &[f32], tolerance: Tolerance) -> Verdict {
        let (got, limit) = (Self::of(values), tolerance.limit(self.norm));
        let is_close = (got.norm - self.norm).abs() <= limit && (got.dot - self.dot).abs() <= limit;
        is_close.then_some(()).ok_or_else(|| format!("{what} is {got:?}, not {self:?}"))
    }
}

/// The lines of a `sketches.tsv`, in their order.
pub fn sketches(path: &Path) -> Vec<(String, Sketch)> {
    let entry = |line: &str| {
        let words: Vec<_> = line.split('\t').collect();
        let [norm, dot] = [words[1], words[2]].map(|word| word.parse().unwrap());
        (words[0].to_owned(), Sketch { norm, dot })
    };
    fs::read_to_string(path).unwrap().lines().map(entry).collect()
}
