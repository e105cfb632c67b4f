//! A backend for a card that is not in the machine. It plans as `Cuda` would, and runs nothing.

mod cards;
#[cfg(test)]
mod engine_tests;
#[cfg(test)]
mod kernel_tests;

use super::cudnn::Catalog;
use super::driver;
use super::encode::{self, DeviceInfo, Encoded};
use super::settings::{CudaSettings, Precision};
use crate::backend::{
    Backend, Capacity, DeviceMemory, Footprint, Needs, Plan, ProgramId, StepTimes, Store,
};
use crate::error::{Error, Result};
use crate::ops::{Constraints, Inputs, Op, Program};
pub use cards::Card;

pub struct AbsentCard {
    card: &'static Card,
    settings: CudaSettings,
    catalog: Option<Catalog>,
}

impl AbsentCard {
    pub fn named(name: &str, precision: Precision) -> Result<Self> {
        let card = Card::named(name)?;
        Self::new(card, CudaSettings::configured(precision.resolve(card.capability / 10)?)?)
    }

    fn new(card: &'static Card, settings: CudaSettings) -> Result<Self> {
        let remedy = "-card needs cuDNN 9.11 or later, so `pip install -U nvidia-cudnn-cu12`";
        let catalog =
            settings.cudnn.then(|| Catalog::of_description(&card.description(), settings));
        let catalog = catalog.transpose().map_err(|cause| cause.remedy(remedy))?;
        Ok(Self { card, settings, catalog })
    }

    fn measure(&mut self, program: &Program) -> Encoded {
        let element = self.settings.precision.element();
        let device = DeviceInfo { multiprocessors: self.card.multiprocessors, element };
        encode::measure(program, device, self.catalog.as_mut())
    }

    fn cannot_run<T>(&self) -> Result<T> {
        Err(Error::new(format!("the {} is not in this machine", self.card.name)))
    }
}

impl Backend for AbsentCard {
    fn name(&self) -> String {
        format!("an absent {} ({})", self.card.name, self.settings)
    }

    fn constraints(&self) -> Constraints {
        self.settings.constraints()
    }

    fn supports(&self, op: &Op) -> bool {
        encode::supports(op)
    }

    fn needs(&mut self, program: &Program) -> Result<Needs> {
        Ok(self.measure(program).needs)
    }

    fn limit_workspace(&mut self, bytes: usize) {
        self.catalog.iter_mut().for_each(|catalog| catalog.workspace_limit = bytes);
    }

    fn footprint(&self, capacity: &Capacity) -> Footprint {
        super::footprint(capacity)
    }

    /// That of an idle card without a display.
    fn device_memory(&self) -> Result<Option<DeviceMemory>> {
        let total = self.card.memory_mib << 20;
        let used = driver::context_bytes(self.card.multiprocessors);
        let expected_growth = super::UNPLANNED_DEVICE_BYTES;
        Ok(Some(DeviceMemory { total, free: total - used, used, expected_growth }))
    }

    fn allocate(&mut self, _: &Capacity) -> Result<()> {
        self.cannot_run()
    }

    fn load(&mut self, _: Program, _: Plan) -> Result<ProgramId> {
        self.cannot_run()
    }

    fn execute(&mut self, _: ProgramId, _: &Inputs<'_>, _: StepTimes<'_>) -> Result<()> {
        self.cannot_run()
    }

    fn read(&mut self, _: Store, _: usize, _: &mut [f32]) -> Result<()> {
        self.cannot_run()
    }

    fn write(&mut self, _: Store, _: usize, _: &[f32]) -> Result<()> {
        self.cannot_run()
    }
}
