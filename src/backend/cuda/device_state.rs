//! What the backend holds once `Backend::allocate` has run: GPU memory and loaded programs.

use super::abi::{Address, LossScale};
use super::driver::{DeviceAllocation, Event, Function, GpuContext, Priority, Stream};
use super::encode::{self, DeviceInfo, Encoded};
use super::executable::{Executable, Queue};
use super::launch::{Grid, Launch};
use super::layout::Layout;
use super::schedule;
use super::streams::StreamId;
use super::upload::Uploader;
use crate::backend::{Bucket, Capacity, Plan, ProgramId, StepTimes, Store};
use crate::error::{Error, Result};
use crate::ops::{Inputs, Op, Program};
use std::ops::Range;
use std::sync::Arc;

/// The f16 loss scale until `Backend::set_loss_scale` gives the one that suits the model.
const INITIAL_LOSS_SCALE: f32 = 4.0;

pub struct DeviceState {
    /// Each program, and whether it changes the parameters.
    programs: Vec<(Executable, bool)>,
    /// The program whose converted copies of the weights (for cuDNN) are in memory and up to date.
    pub prepared: Option<ProgramId>,
    uploader: Uploader,
    set_scalars: Function,
    buckets: Vec<Range<usize>>,
    /// For each bucket (a range of the gradients), an event that is recorded once it is final.
    bucket_events: Vec<Event>,
    /// The stream for all-reduce and for reading an update's outcome, of the highest priority.
    reductions: Stream,
    reduced: Event,
    /// Recorded after each update.
    pub updated: Event,
    table_bytes: usize,
    capacity: Capacity,
    pub layout: Layout,
    _allocation: DeviceAllocation,
}

impl DeviceState {
    pub fn new(card: &Arc<GpuContext>, capacity: &Capacity, queue: &Queue) -> Result<Self> {
        let allocation = DeviceAllocation::new(Layout::new(capacity, 0).bytes)?;
        let (layout, main) = (Layout::new(capacity, allocation.address), &queue.streams.main);
        main.clear(allocation.address, layout.bytes)?;
        let loss_scale = LossScale { factor: INITIAL_LOSS_SCALE, clean_updates: 0 };
        main.upload(layout.loss_scale, bytemuck::bytes_of(&loss_scale))?;
        let buckets = schedule::buckets(capacity.floats(Store::Gradients));
        Ok(Self {
            programs: Vec::new(),
            prepared: None,
            uploader: Uploader::new(card, capacity, &layout)?,
            set_scalars: queue.module.function(c"set_scalars")?,
            bucket_events: buckets.iter().map(|_| Event::new()).collect::<Result<_>>()?,
            buckets,
            reductions: Stream::new(Priority::Highest)?,
            reduced: Event::new()?,
            updated: Event::new()?,
            table_bytes: 0,
            capacity: *capacity,
            layout,
            _allocation: allocation,
        })
    }

    /// Encodes the next program, and frees the block for the trials of cuDNN's engines.
    pub fn encode(
        &mut self,
        program: &Program,
        plan: &Plan,
        device: DeviceInfo,
        queue: &mut Queue,
    ) -> Result<Encoded> {
        let tables = self.layout.tables + self.table_bytes as Address;
        let encoded = encode::encode(program, plan, device, queue.catalog(), &self.layout, tables);
        let table_bytes = self.table_bytes + encoded.tables.len();
        if plan.bytes > self.capacity.block_bytes || table_bytes > self.capacity.table_bytes {
            return Err(Error::new("internal error: a program exceeds the planned memory"));
        }
        // This also waits for earlier runs, whose tensors the trials will overwrite.
        queue.streams.main.upload(tables, &encoded.tables)?;
        self.prepared = None;
        Ok(encoded)
    }

    pub fn load(
        &mut self,
        program: &Program,
        plan: &Plan,
        device: DeviceInfo,
        queue: &mut Queue,
    ) -> Result<ProgramId> {
        let encoded = self.encode(program, plan, device, queue)?;
        let table_bytes = self.table_bytes + encoded.tables.len();
        let syncs = schedule::synchronize(program, plan, &encoded.tasks, &self.buckets);
        let executable = queue.load(encoded, &syncs, &self.bucket_events)?;
        self.table_bytes = table_bytes;
        self.programs.push((executable, program.ops().any(|op| matches!(op, Op::Update(_)))));
        Ok(ProgramId(self.programs.len() - 1))
    }

    /// Queues a program after what it needs: converted weights, scalars and inputs.
    pub fn execute(
        &mut self,
        id: ProgramId,
        inputs: &Inputs<'_>,
        times: StepTimes<'_>,
        queue: &Queue,
    ) -> Result<()> {
        let ((executable, updates), main) = (&mut self.programs[id.0], &queue.streams.main);
        if self.prepared != Some(id) {
            queue.queue(&executable.preparation, StreamId::Main)?;
        }
        self.prepared = (!*updates).then_some(id);
        // The scalars are passed as a kernel argument, which needs no upload and so no wait.
        let launch = Launch::new(c"set_scalars", Grid::SINGLE).with(self.layout.scalars);
        self.set_scalars.launch(&launch.with(inputs.scalars), main)?;
        self.uploader.upload(inputs, executable.reads, main)?;
        match times {
            Some(times) => executable.time(queue, times)?,
            None => main.launch(&executable.graph)?,
        }
        if *updates { main.record(&self.updated) } else { Ok(()) }
    }

    pub fn read(&self, store: Store, offset: usize, to: &mut [f32], main: &Stream) -> Result<()> {
        let mut stream = main;
        if store == Store::Outcome {
            // The main stream may hold the next iteration's first mini-batch already.
            stream = &self.reductions;
            stream.wait(&self.updated)?;
        }
        stream.download(self.address(store, offset, to.len())?, bytemuck::cast_slice_mut(to))
    }

    /// Returns the address of a range of a `Store`'s floats, after checking its bounds.
    pub fn address(&self, store: Store, offset: usize, floats: usize) -> Result<Address> {
        if offset + floats > self.capacity.floats(store) {
            return Err(Error::new(format!("internal error: a copy reaches past {store:?}")));
        }
        Ok(self.layout.float(store, offset))
    }

    pub fn reduce_gradients(
        &self,
        reduce: &mut dyn FnMut(Bucket) -> Result<()>,
        main: &Stream,
    ) -> Result<()> {
        let bucket = |store, floats: &Range<usize>| Bucket {
            address: self.layout.float(store, floats.start),
            floats: floats.len(),
            stream: self.reductions.raw().cast(),
        };
        for (floats, bucket_event) in self.buckets.iter().zip(&self.bucket_events).rev() {
            self.reductions.wait(bucket_event)?;
            reduce(bucket(Store::Gradients, floats))?;
        }
        self.reductions.wait_for(main, &self.reduced)?;
        reduce(bucket(Store::Losses, &(0..self.capacity.floats(Store::Losses))))?;
        main.wait_for(&self.reductions, &self.reduced)
    }
}
