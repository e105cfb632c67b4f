//! Launches the GPU kernels of YOLOv5's head.

use super::{Yolov5, assign};
use crate::objective::{Objective, levels};
use crate::ops::{Argument, Gpu, GpuKernels, Head, Threads, View};
use bytemuck::{NoUninit, bytes_of, cast_slice};

const MARK_THREADS: usize = 128;

/// Mirrors `yolov5::Head` in `kernels.cuh`, field for field.
#[repr(C)]
#[derive(Clone, Copy, NoUninit)]
struct DeviceHead {
    anchors: u64,
    gains: u64,
    words: u64,
    images: u32,
    levels: u32,
    cells: u32,
    slots: u32,
    classes: u32,
    anchor_ratio: f32,
}

impl GpuKernels for Yolov5 {
    fn output(&self, gpu: &mut dyn Gpu, head: &Head, offset: usize) {
        levels::raw_outputs(gpu, head, offset);
    }

    fn loss(&self, gpu: &mut dyn Gpu, head: &Head, index: usize, gradients: &[View]) {
        let (grids, images) = (&head.grids, head.inputs[0].images);
        let (levels, slots) = (self.levels.len(), self.boxes_per_cell());
        let anchor = |i| self.anchor(grids, i / slots, i % slots);
        let anchors: Vec<_> = (0..levels * slots).map(anchor).collect();
        let gains: Vec<_> = (0..levels).map(|i| self.level_gains(grids, i, images)).collect();
        let words = assign::words(grids, images);
        let device_head = DeviceHead {
            anchors: gpu.table(cast_slice(&anchors)),
            gains: gpu.table(cast_slice(&gains)),
            words: gpu.workspace(words * size_of::<u32>()),
            images: images as u32,
            levels: levels as u32,
            cells: grids.cells() as u32,
            slots: slots as u32,
            classes: self.classes() as u32,
            anchor_ratio: self.anchor_ratio,
        };
        let arguments = [
            Argument::Bytes(bytes_of(&device_head)),
            Argument::Tensors(&head.inputs),
            Argument::Labels,
            Argument::Tensors(gradients),
            Argument::LossScale,
        ];
        gpu.launch(c"yolov5_clear", Threads::Indices(words), &arguments[..1]);
        let marking = Threads::Blocks { count: images * levels, threads: MARK_THREADS };
        gpu.launch(c"yolov5_mark", marking, &arguments[..3]);
        let items = head.inputs[0].pixels() * head.inputs[0].channels;
        gpu.launch(c"yolov5_loss", Threads::Sum { items, index }, &arguments);
    }
}
