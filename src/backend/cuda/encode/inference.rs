//! Encodes the two ends of inference: resizing the images, and finding the boxes.

use super::{Address, Encoder, Grid, Launch, THREADS};
use crate::backend::Store;
use crate::geometry::Rect;
use crate::ops::{BoxCoding, BoxLevel, Detect, View};
use bytemuck::NoUninit;

/// Mirrors `detection::Level` in `kernels/detect.cuh`, field for field.
#[repr(C)]
#[derive(Clone, Copy, Default, NoUninit)]
struct DeviceLevel {
    outputs: Address,
    anchors: Address,
    per_image: u64,
    steps: [u64; 3],
    first_block: u32,
    cells: [u32; 2],
    slots: u32,
    first_class: u32,
    bins: u32,
    probability: u32,
    offset: u32,
    side: u32,
    is_gaussian: u32,
    lists_all: u32,
    shift: f32,
    least_objectness: f32,
    unused: u32,
}

/// Mirrors `detection::Detect`.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
struct DeviceDetect {
    levels: Address,
    requests: Address,
    results: Address,
    counts: Address,
    picks: Address,
    compared: Address,
    level_count: u32,
    images: u32,
    classes: u32,
    limit: u32,
}

impl Encoder<'_> {
    pub(super) fn resize(&mut self, output: &View) {
        self.encoded.reads.images = true;
        let (requests, images) = (self.layout.float(Store::Requests, 0), self.layout.inputs.images);
        self.map(c"resize_images", |l| l.with(requests).with(images), &[], &output.assign());
    }

    pub(super) fn detect(&mut self, op: &Detect) {
        let (mut levels, mut chunks) = (Vec::new(), 0);
        for level in &op.levels {
            levels
                .push(DeviceLevel { first_block: chunks as u32, ..self.level(level, op.classes) });
            chunks += level.slots().div_ceil(THREADS);
        }
        let argument = DeviceDetect {
            levels: self.table(&levels),
            requests: self.layout.float(Store::Requests, 0),
            results: self.layout.float(Store::Outputs, op.offset),
            counts: self.workspace.take(op.images * chunks * size_of::<u32>()),
            picks: self.workspace.take(op.images * chunks * THREADS),
            compared: self.workspace.take(op.images * op.limit * size_of::<Rect>()),
            level_count: levels.len() as u32,
            images: op.images as u32,
            classes: op.classes as u32,
            limit: op.limit as u32,
        };
        for (kernel, blocks) in
            [(c"pick_boxes", chunks), (c"decode_boxes", chunks), (c"suppress_boxes", op.classes)]
        {
            self.launch(
                Launch::new(kernel, Grid::new([blocks, op.images, 1], [THREADS, 1])).with(argument),
            );
        }
    }

    fn level(&mut self, level: &BoxLevel, classes: usize) -> DeviceLevel {
        let shared = DeviceLevel {
            outputs: self.layout.float(Store::Outputs, level.offset),
            per_image: level.per_image as u64,
            steps: level.steps().map(|step| step as u64),
            cells: [level.cells.width as u32, level.cells.height as u32],
            slots: level.slots_per_cell() as u32,
            first_class: (level.entries - classes) as u32,
            probability: level.probability as u32,
            ..DeviceLevel::default()
        };
        match &level.coding {
            BoxCoding::Distances { bins } => DeviceLevel { bins: *bins as u32, ..shared },
            BoxCoding::Anchored(coding) => DeviceLevel {
                anchors: self.table(&coding.anchors),
                offset: coding.offset as u32,
                side: coding.side as u32,
                is_gaussian: coding.gaussian_shift.is_some().into(),
                lists_all: coding.least_objectness.is_some().into(),
                shift: coding.gaussian_shift.unwrap_or(0.0),
                least_objectness: coding.least_objectness.unwrap_or(0.0),
                ..shared
            },
        }
    }
}

/// Whether the images fit in the y axis of a grid.
pub fn can_detect(op: &Detect) -> bool {
    u16::try_from(op.images).is_ok() && op.limit <= Detect::MAX_LIMIT
}
