//! Tests each kind of op on the user's GPU against the f64 reference, before a network uses it.
//!
//! Its tensors are tiny. The engines that cuDNN will run are checked as they are chosen.

use super::driver::GpuContext;
use super::settings::{CudaSettings, Precision};
use super::{Backend, Cuda};
use crate::backend::conformance::{self, SuiteOptions};
use crate::error::{Error, Result, Warning};
use crate::ops::{Op, Program};
use std::collections::BTreeSet;
use std::sync::Arc;

#[derive(Default)]
pub struct SelfCheck {
    passed: BTreeSet<&'static str>,
}

impl SelfCheck {
    /// Checks the program's ops that have not passed yet, on a temporary second backend.
    pub fn check_new_ops(
        &mut self,
        program: &Program,
        card: &Arc<GpuContext>,
        settings: CudaSettings,
    ) -> Result<Option<Warning>> {
        let names: BTreeSet<_> = program.ops().map(Op::name).collect();
        let new: Vec<_> = names.difference(&self.passed).copied().collect();
        if new.is_empty() {
            return Ok(None);
        }
        let mut backend = Cuda::on_card(Arc::clone(card), CudaSettings { trials: 0, ..settings })?;
        let tf32 = settings.precision == Precision::Tf32;
        let more_cases = Some(crate::objective::add_cases as fn(&mut _));
        let report = conformance::run(
            &mut backend,
            &SuiteOptions { ops: Some(&new), quick: true, tf32, more_cases },
        )?;
        if let Some(failure) = report.failures.first() {
            let cause = format!("{} failed its self-check: {failure}", backend.name());
            return Err(Error::new(cause).remedy(
                "update the NVIDIA driver and cuDNN, or try DARKNET_CUDNN=0, another card or -nogpu",
            ));
        }
        self.passed.extend(new);
        // cuDNN may refuse some of the tests' odd shapes, so warn only if it refused them all.
        let unusable = backend.queue.cudnn.as_mut().filter(|cudnn| cudnn.supports_nothing());
        Ok(unusable.and_then(|cudnn| cudnn.take_warnings().pop()))
    }
}
