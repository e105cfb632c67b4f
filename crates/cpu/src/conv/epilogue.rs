//! A convolution's epilogue: activates the output, or sums it for batch norm, while in cache.

use super::Convolution;
use crate::activate::{Finish, FusedActivation};
use crate::context::Context;
use crate::simd::Vector;
use crate::statistics::MomentSums;
use crate::tensor::Tensor;
use darknet_ops::{Conv, Pointwise, Statistics};
use std::ops::Range;

#[derive(Clone, Copy)]
pub enum Epilogue<'a> {
    Nothing,
    Activate { fused: FusedActivation, residual: Option<Tensor> },
    MomentSums { moment_sums: MomentSums, request: &'a Statistics },
}

impl<'a> Epilogue<'a> {
    /// A slot holds one task's batch norm sums. `apply` must reach each channel of every slot.
    pub fn new(context: &mut Context<'_>, conv: &Convolution<'a>, slots: usize) -> Self {
        let channels = conv.target.channels;
        match conv.forward {
            Some(Conv { statistics: Some(request), .. }) => {
                Self::MomentSums { moment_sums: MomentSums::new(context, slots, channels), request }
            }
            None | Some(Conv { epilogue: Pointwise::IDENTITY, residual: None, .. }) => {
                Self::Nothing
            }
            Some(Conv { epilogue, residual, .. }) => Self::Activate {
                fused: FusedActivation::new(context, epilogue, channels),
                residual: residual.map(|view| context.tensor(&view)),
            },
        }
    }

    /// Removes and returns the epilogue, if a kernel can apply it to sums in its registers.
    pub fn take_finish(&mut self) -> Option<Finish> {
        let Self::Activate { fused, residual } = *self else { return None };
        fused.in_registers(residual).inspect(|_| *self = Self::Nothing)
    }

    /// Applies the epilogue to some pixels. `is_first` says that their slot is still empty.
    ///
    /// # Safety
    /// These channels of the pixels and of the slot must not be used by another thread.
    #[inline]
    pub unsafe fn apply<V: Vector>(
        &self,
        slot: usize,
        is_first: bool,
        target: Tensor,
        pixels: Range<usize>,
        channels: Range<usize>,
    ) {
        // SAFETY: both callees have this function's safety requirements.
        unsafe {
            match *self {
                Self::Nothing => {}
                Self::Activate { fused, residual } => {
                    fused.apply::<V>([target; 2], residual, pixels, channels, false);
                }
                Self::MomentSums { moment_sums, .. } => {
                    moment_sums.add::<V>(slot, is_first, target, pixels, channels)
                }
            }
        }
    }

    /// Writes the batch statistics, if any. Must be called after the last `apply`.
    pub fn finalize(&self, context: &Context<'_>) {
        if let Self::MomentSums { moment_sums, request } = self {
            moment_sums.finalize(context, request);
        }
    }
}
