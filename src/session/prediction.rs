//! Runs inference: what goes to the device, and what comes back.
//!
//! A device that can, resizes the images and finds the boxes itself. Then the heads' outputs stay
//! there, unless they are asked for or an image has too many boxes.

use super::{ProgramKind, Session, blueprint, unplanned_error};
use crate::backend::{Backend, Capacity, Store};
use crate::error::Result;
use crate::geometry::Size;
use crate::memory::Arena;
use crate::model::{Lowered, Variant};
use crate::objective::Head;
use crate::ops::{BoxLevel, BoxQuery, BoxRow, Detect, Inputs, Op, Request, Source, Step};
use bytemuck::{bytes_of, cast_slice};

/// The first copy from the device takes this many more rows of boxes than the last batch had, and a
/// quarter again. A second copy costs about as much as these.
const SPARE_ROWS: usize = 256;

/// The bytes of a batch.
#[derive(Clone, Copy)]
pub enum Images<'a> {
    Borrowed(&'a [u8]),
    /// The start of [`Session::input_buffer`].
    Buffered(usize),
}

/// One image's candidates, as the device found them.
#[derive(Clone, Copy)]
pub struct Found<'a> {
    op: &'a Detect,
    rows: &'a [f32],
    /// Whether the device has also decided which scores are suppressed.
    pub is_judged: bool,
}

impl<'a> Found<'a> {
    /// Each candidate's box, level and scores.
    pub fn iter(self) -> impl Iterator<Item = (BoxRow, &'a BoxLevel, impl Iterator<Item = f32>)> {
        self.rows.chunks_exact(self.op.row_floats()).map(move |floats| {
            let (row, scores) = floats.split_at(BoxRow::FLOATS);
            let row: BoxRow = cast_slice(row)[0];
            (row, &self.op.levels[row.level as usize], scores.iter().map(|score| score.abs()))
        })
    }

    pub fn is_suppressed(self, candidate: usize, class: usize) -> bool {
        self.rows[candidate * self.op.row_floats() + BoxRow::FLOATS + class] < 0.0
    }
}

/// Host memory that a device can copy to and from directly.
struct Locked {
    _guard: Option<Box<dyn Send + Sync>>,
    arena: Arena,
}

impl Locked {
    fn new(backend: &mut dyn Backend, bytes: usize, purpose: &str) -> Result<Self> {
        let arena = Arena::new(bytes, purpose)?;
        Ok(Self { _guard: (bytes > 0).then(|| backend.pin(arena.as_slice())).flatten(), arena })
    }
}

/// The host's side of inference.
pub(super) struct Prediction {
    /// Taken at its first use, since training and evaluation read the loader's buffers.
    inputs: Option<Locked>,
    /// The copy of `Store::Outputs`. Its address never changes.
    outputs: Locked,
    /// The copy of `Store::Requests`, which is written only if `is_stale`.
    requests: Vec<Request>,
    is_stale: bool,
    /// The rows of boxes of the last batch, if it was asked for them.
    rows: Option<usize>,
}

impl Prediction {
    pub(super) fn bytes(capacity: &Capacity) -> usize {
        let bytes = |store| capacity.floats(store) * size_of::<f32>();
        Arena::footprint(bytes(Store::Outputs)) + bytes(Store::Requests)
    }

    pub(super) fn new(backend: &mut dyn Backend, capacity: &Capacity) -> Result<Self> {
        let bytes = capacity.floats(Store::Outputs) * size_of::<f32>();
        let images = capacity.floats(Store::Requests) / Request::FLOATS;
        Ok(Self {
            inputs: None,
            outputs: Locked::new(backend, bytes, "outputs")?,
            requests: vec![Request::default(); images],
            is_stale: false,
            rows: None,
        })
    }

    /// Images beyond the last request get none of their own. Returns whether any wants boxes.
    fn send(
        &mut self,
        backend: &mut dyn Backend,
        mut requests: impl Iterator<Item = Request>,
    ) -> Result<bool> {
        for sent in &mut self.requests {
            let request = requests.next().unwrap_or_default();
            self.is_stale |= bytes_of(&request) != bytes_of(sent);
            *sent = request;
        }
        if self.is_stale {
            backend.write(Store::Requests, 0, cast_slice(&self.requests))?;
            self.is_stale = false;
        }
        Ok(self.requests.iter().any(|request| request.query.is_wanted != 0))
    }

    /// Copies the boxes, mostly with one wait. Returns whether every image's are there.
    fn read_boxes(
        &mut self,
        backend: &mut dyn Backend,
        op: &Detect,
        last_rows: usize,
    ) -> Result<bool> {
        let outputs = self.outputs.arena.as_mut_slice();
        let guess = (last_rows + last_rows / 4 + SPARE_ROWS).min(op.images * op.limit);
        backend.read(Store::Outputs, op.offset, &mut outputs[op.offset..op.rows(0..guess).end])?;
        let is_complete = row_counts(op, outputs).all(|count| count.is_some());
        let rows = row_counts(op, outputs).flatten().sum();
        if rows > guess {
            let rest = op.rows(guess..rows);
            backend.read(Store::Outputs, rest.start, &mut outputs[rest])?;
        }
        self.rows = Some(rows);
        Ok(is_complete)
    }
}

/// Each image's number of rows, or `None` if it has too many candidates.
fn row_counts(op: &Detect, outputs: &[f32]) -> impl Iterator<Item = Option<usize>> {
    let counts = outputs[op.offset..][..op.images].iter().map(|&count| count as usize);
    counts.map(|count| (count <= op.limit).then_some(count))
}

/// Lets an inference program find its boxes, and with `resizes` also resize its images, as far as
/// the backend and the heads allow.
pub(super) fn add_device_ops(
    lowered: &mut Lowered,
    variant: Variant,
    resizes: bool,
    backend: &dyn Backend,
) {
    let detect = detection(lowered, variant.images).map(Op::Detect);
    let steps = &mut lowered.program.steps;
    if let Op::LoadPlanes { output, .. } = steps[0].op
        && resizes
        && backend.supports(&Op::Resize { output })
    {
        steps[0].op = Op::Resize { output };
    }
    if let Some((op, head)) = detect.filter(|op| backend.supports(op)).zip(lowered.heads.last()) {
        steps.push(Step { op, layer: head.layer, pass: steps[0].pass });
    }
}

fn detection(Lowered { heads, outputs, .. }: &Lowered, images: usize) -> Option<Detect> {
    let (classes, mut levels) = (heads.last()?.objective.classes(), Vec::new());
    for head in heads {
        let mut offset = outputs.iter().find(|output| output.layer == head.layer)?.offset;
        for level in head.objective.box_levels(&head.grids)? {
            let floats = level.slots() * level.entries;
            levels.push(BoxLevel { offset, per_image: head.outputs_per_image(), ..level });
            offset += floats;
        }
    }
    let limit = levels.iter().map(BoxLevel::slots).sum::<usize>().min(Detect::MAX_LIMIT);
    let offset = outputs.iter().map(|output| output.floats).sum();
    Some(Detect { levels, images, classes, limit, offset })
}

impl Session {
    /// The size of input that the next prediction takes.
    pub fn input_size(&self) -> Result<Size> {
        self.variant().map(|variant| variant.size)
    }

    fn variant(&self) -> Result<Variant> {
        self.workload.inference.as_ref().ok_or_else(|| unplanned_error("inference"))?;
        match self.programs[self.predicting].kind {
            ProgramKind::Run(variant) => Ok(variant),
            ProgramKind::Update(_) => Err(unplanned_error("inference")),
        }
    }

    /// Runs inference on exactly the planned number of images, in the planned format.
    pub fn predict(&mut self, images: &[u8]) -> Result<()> {
        self.predict_boxes(Images::Borrowed(images), std::iter::empty())
    }

    /// Like `predict`, with a query for each of the first images. If any is wanted, an image's
    /// boxes are then in `found`, and `heads_of` is valid only for those whose boxes are not.
    pub fn predict_boxes(
        &mut self,
        images: Images<'_>,
        mut queries: impl Iterator<Item = BoxQuery>,
    ) -> Result<()> {
        let variant = self.variant()?;
        let bytes = match images {
            Images::Borrowed(bytes) => bytes.len(),
            Images::Buffered(bytes) => bytes,
        };
        if bytes != blueprint::image_bytes(&self.model, variant) {
            return Err(unplanned_error("an input of this size"));
        }
        let whole = [variant.size.width, variant.size.height].map(|side| (side, 0..side));
        let unchanged = Source::new(whole, true, true);
        let requests = (0..variant.images).map(|image| Request {
            source: Source { offset: (bytes / variant.images * image) as u64, ..unchanged },
            query: queries.next().unwrap_or_default(),
        });
        self.predict_requests(images, requests)
    }

    /// Whether the device resizes images, so that `predict_requests` may be given any sources.
    pub fn resizes(&self) -> bool {
        self.programs[self.predicting].resizes
    }

    /// Memory for a batch, from which the device copies fastest. It holds the largest input, and
    /// more if the device `resizes`.
    pub fn input_buffer(&mut self) -> Result<&mut [u8]> {
        let inputs = self.prediction.inputs.take().map_or_else(
            || Locked::new(&mut *self.backend, self.capacity.image_bytes, "the input"),
            Ok,
        )?;
        Ok(self.prediction.inputs.insert(inputs).arena.as_mut_slice())
    }

    /// Like `predict_boxes`, but each request also says where its image lies in `images`.
    pub fn predict_requests(
        &mut self,
        images: Images<'_>,
        requests: impl Iterator<Item = Request>,
    ) -> Result<()> {
        self.variant()?;
        let (backend, prediction) = (&mut *self.backend, &mut self.prediction);
        let (program, last_rows) = (&mut self.programs[self.predicting], prediction.rows.take());
        let wants_boxes = prediction.send(backend, requests)?;
        let images = match (images, &prediction.inputs) {
            (Images::Borrowed(bytes), _) => bytes,
            (Images::Buffered(bytes), Some(inputs)) => &inputs.arena.as_slice()[..bytes],
            (Images::Buffered(_), None) => return Err(unplanned_error("an empty buffer")),
        };
        program.run(backend, &Inputs { images, ..Inputs::default() })?;
        if let Some(op) = program.detect.as_ref().filter(|_| wants_boxes)
            && prediction.read_boxes(backend, op, last_rows.unwrap_or(0))?
        {
            return Ok(());
        }
        let floats = program.outputs.iter().map(|output| output.floats).sum();
        backend.read(Store::Outputs, 0, &mut prediction.outputs.arena.as_mut_slice()[..floats])
    }

    /// The candidates of one image of the last batch, if the device found them.
    pub fn found(&self, image: usize) -> Option<Found<'_>> {
        let op = self.prediction.rows.and(self.programs[self.predicting].detect.as_ref())?;
        let outputs = self.prediction.outputs.arena.as_slice();
        let first: usize = row_counts(op, outputs).take(image).flatten().sum();
        let rows = &outputs[op.rows(first..first + row_counts(op, outputs).nth(image)??)];
        Some(Found { op, rows, is_judged: self.prediction.requests[image].query.suppresses != 0 })
    }

    /// Each head, and its outputs from the last `predict`, image after image.
    pub fn heads(&self) -> impl Iterator<Item = (&Head, &[f32])> + Clone {
        let (entry, floats) =
            (&self.programs[self.predicting], self.prediction.outputs.arena.as_slice());
        entry.outputs.iter().filter_map(move |output| {
            let head = entry.heads.iter().find(|head| head.layer == output.layer)?;
            Some((head, &floats[output.offset..][..output.floats]))
        })
    }

    /// Like `heads`, but with the outputs of one image of the batch.
    pub fn heads_of(&self, image: usize) -> impl Iterator<Item = (&Head, &[f32])> + Clone {
        let images = self.inference_batch();
        self.heads().map(move |(head, outputs)| {
            let floats = outputs.len() / images;
            (head, &outputs[image * floats..][..floats])
        })
    }

    /// A layer's NCHW output from the last `predict`, if inference keeps it.
    pub fn output(&mut self, layer: usize) -> Option<&mut [f32]> {
        let outputs = &self.programs[self.predicting].outputs;
        let output = outputs.iter().find(|output| output.layer == layer)?;
        Some(&mut self.prediction.outputs.arena.as_mut_slice()[output.offset..][..output.floats])
    }
}
