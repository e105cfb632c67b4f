//! Compares a backend's results with the reference's, within a tolerance.

use super::case_data::{CaseData, Region, Stores};
use crate::backend::Store;
use crate::{Element, Op};

/// The allowed error, as a fraction of a value's magnitude plus its region's root mean square.
pub struct Tolerance(f32);

impl Tolerance {
    pub fn new(data: &CaseData, element: Element, tf32: bool) -> Self {
        let convolves = data.program.ops().any(|op| op.info().flops > 0);
        let has_tensors = !data.program.ops().all(|op| op.views().is_empty());
        let orthogonalizes = |op: &Op| matches!(op, Op::Update(it) if it.matrices().count() > 0);
        Self(match element {
            // Allows for a few roundings, each of 2^-8 in bfloat16 or 2^-11 in float16 and TF32.
            Element::Bf16 if has_tensors => 2.5e-2,
            Element::F16 if has_tensors => 4e-3,
            // Muon's iterations may round to float16, which moves a weight by up to 1e-3.
            Element::Bf16 | Element::F16 if data.program.ops().any(orthogonalizes) => 2e-3,
            _ if convolves && tf32 => 4e-3,
            // Winograd's transforms lose one decimal digit of precision.
            _ if convolves => 2e-4,
            _ if data.program.ops().any(|op| matches!(op, Op::HeadLoss { .. })) => 1e-4,
            _ => 2e-5,
        })
    }

    /// Describes the first region that differs.
    pub fn difference(&self, data: &CaseData, got: &Stores, expected: &Stores) -> Option<String> {
        data.regions.iter().find_map(|region| {
            let [got, expected] =
                [got, expected].map(|stores| &stores[region.store as usize][region.range.clone()]);
            self.compare(region, got, expected)
        })
    }

    fn compare(&self, region: &Region, got: &[f32], expected: &[f32]) -> Option<String> {
        let squares: f32 = expected.iter().map(|value| value * value).sum();
        // The scale has a floor, since a sum of IoUs or a gradient can cancel to nearly 0.
        let floor = if region.store == Store::Losses { 1.0 } else { 1e-2 };
        let scale = (squares / expected.len() as f32).sqrt().max(floor);
        let tolerance = if region.untouched { 0.0 } else { self.0 };
        let close =
            |i: usize| (got[i] - expected[i]).abs() <= tolerance * (scale + expected[i].abs());
        let mut wrong = (0..got.len()).filter(|&i| !close(i));
        let first = wrong.next()?;
        Some(format!(
            "{}: {} of {} values are wrong; number {first} is {}, not {}",
            region.name,
            wrong.count() + 1,
            got.len(),
            got[first],
            expected[first]
        ))
    }
}
