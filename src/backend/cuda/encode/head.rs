//! Implements `Gpu`, through which a detection head launches its output and loss kernels.

use super::{Encoder, Grid, Launch, Occupancy, THREADS};
use crate::backend::Store;
use crate::ops::{Argument, Gpu, LossSums, Threads};
use std::ffi::CStr;

/// The blocks on a multiprocessor of a kernel that sums. They are few, since ending one is costly.
const SUM_BLOCKS: usize = 4;

impl Encoder<'_> {
    fn with_arguments(&mut self, launch: Launch, arguments: &[Argument<'_>]) -> Launch {
        arguments.iter().fold(launch, |launch, argument| match *argument {
            Argument::Bytes(bytes) => launch.with_bytes(bytes),
            Argument::Tensor(view) => launch.with(self.tensor(&view)),
            Argument::Tensors(views) => {
                let tensors: Vec<_> = views.iter().map(|view| self.tensor(view)).collect();
                launch.with(Gpu::table(self, bytemuck::cast_slice(&tensors)))
            }
            Argument::Outputs(offset) => launch.with(self.layout.float(Store::Outputs, offset)),
            Argument::Labels => {
                self.encoded.reads.labels = true;
                launch.with(self.layout.inputs.labels)
            }
            Argument::Scalars => launch.with(self.layout.scalars),
            Argument::LossScale => launch.with(self.loss_scale),
        })
    }
}

impl Gpu for Encoder<'_> {
    fn table(&mut self, bytes: &[u8]) -> u64 {
        Encoder::table(self, bytes)
    }

    fn workspace(&mut self, bytes: usize) -> u64 {
        self.workspace.take(bytes)
    }

    fn launch(&mut self, kernel: &'static CStr, threads: Threads, arguments: &[Argument<'_>]) {
        // The reduction adds `float2` values, so it takes the loss sums in pairs.
        let pairs = LossSums::FLOATS.div_ceil(2);
        let launch = match threads {
            Threads::Indices(count) => Launch::new(kernel, self.grid_1d(count)),
            Threads::Blocks { count, threads } => {
                Launch::new(kernel, Grid::new([count, 1, 1], [threads, 1]))
            }
            Threads::Traversal(view) => {
                Launch::over(kernel, self.traversal(&view, &[], Occupancy::DEFAULT))
            }
            Threads::Sum { items, .. } => {
                let blocks = items.div_ceil(THREADS).min(SUM_BLOCKS * self.device.multiprocessors);
                Launch::new(kernel, Grid::new([1, blocks, 1], [1, items.clamp(pairs, THREADS)]))
            }
        };
        let launch = self.with_arguments(launch, arguments);
        let Threads::Sum { index, .. } = threads else { return Encoder::launch(self, launch) };
        let partials = self.partials(launch.grid, pairs);
        Encoder::launch(self, launch.with(partials));
        let finish = Self::reduction(c"finish_loss", partials).with(index as u32);
        let losses = self.layout.float(Store::Losses, 0);
        Encoder::launch(self, finish.with(self.layout.scalars).with(losses));
    }
}
