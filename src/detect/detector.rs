//! Pixels in, boxes out: resize or letterbox, forward, decode, map back, suppress.

use super::select::Selector;
use super::{DetectionSettings, Detections, Nms};
use crate::error::{Error, Result};
use crate::geometry::Size;
use crate::image::{Fit, Picture, Planes, resize_pixels, resize_planes, resize_to_planes};
use crate::model::Model;
use crate::objective::{Decoding, Head};
use crate::ops::Shape;
use crate::session::Session;
use std::time::{Duration, Instant};

/// A network that can run forward. A [`Detector`] only borrows one, so training can lend its own.
pub trait Network {
    /// Prepares for `images` inputs of `size`. Returns the batch size that `forward` must be given.
    fn prepare(&mut self, size: Size, images: usize) -> Result<usize>;

    fn forward(&mut self, planes: &[f32]) -> Result<()>;

    /// Returns each detection head with its outputs for one image of the last batch.
    fn outputs(&self, image: usize) -> impl Iterator<Item = (&Head, &[f32])>;
}

/// An input image of any size.
#[derive(Clone, Copy)]
pub enum Input<'a> {
    /// A picture with as many channels as the network's input.
    Picture(&'a Picture),
    /// A video frame. Like Darknet, we stretch frames with OpenCV's interpolation, unlike pictures.
    Frame(&'a Picture),
    /// Planar float channels. Those beyond the network's channel count are ignored, as in Darknet.
    Planes(Planes<'a>),
}

#[derive(Debug)]
pub struct Detector {
    pub settings: DetectionSettings,
    /// The cfg's input. [`Fit::input_size`] gives that of each image.
    input: Shape,
    /// The network's input. It stays empty if the loader resizes the images.
    planes: Vec<f32>,
    detections: Detections,
    selector: Option<Selector>,
}

impl Detector {
    pub fn new(model: &Model, settings: DetectionSettings) -> Self {
        Self {
            input: model.net.input,
            planes: Vec::new(),
            detections: Detections::new(classes(model), settings.most_boxes(model)),
            selector: settings.selection.map(|_| Selector::new()),
            settings,
        }
    }

    /// The bytes that `new` allocates. Only `predict` allocates more.
    pub fn bytes(model: &Model, settings: &DetectionSettings) -> usize {
        Detections::bytes(classes(model), settings.most_boxes(model))
            + settings.selection.map_or(0, |_| Selector::BYTES)
    }

    /// The size at which the network sees an image. The images of a batch must agree in it.
    pub fn input_size(&self, image: Size) -> Size {
        self.settings.fit.input_size(image, self.input.size())
    }

    pub fn detect(
        &mut self,
        network: &mut impl Network,
        image: Input<'_>,
    ) -> Result<&mut Detections> {
        self.predict(network, [image].into_iter())?;
        Ok(self.boxes(network, 0, image.size()))
    }

    /// Calls `visit` with each image's index and boxes. Images with one size of input run together,
    /// `batch` at a time.
    pub fn detect_each(
        &mut self,
        network: &mut impl Network,
        images: &[Planes<'_>],
        batch: usize,
        visit: &mut dyn FnMut(usize, &mut Detections) -> Result<()>,
    ) -> Result<()> {
        let sizes = images.iter().map(|image| self.input_size(image.size));
        let mut order: Vec<(Size, usize)> = sizes.zip(0..).collect();
        order.sort_unstable();
        for alike in order.chunk_by(|a, b| a.0 == b.0).flat_map(|alike| alike.chunks(batch)) {
            self.predict(network, alike.iter().map(|&(_, index)| Input::Planes(images[index])))?;
            for (place, &(_, index)) in alike.iter().enumerate() {
                visit(index, self.boxes(network, place, images[index].size))?;
            }
        }
        Ok(())
    }

    /// Resizes a batch of images and runs the network on it. Returns the time of the forward pass.
    pub fn predict<'a>(
        &mut self,
        network: &mut impl Network,
        images: impl ExactSizeIterator<Item = Input<'a>>,
    ) -> Result<Duration> {
        let mut images = images.peekable();
        let size = self.input_size(images.peek().map_or(self.input.size(), |image| image.size()));
        let (batch, channels) = (network.prepare(size, images.len())?, self.input.channels);
        // The buffer is taken once, for the largest input.
        let floats = batch * self.input_size(self.input.size()).area() * channels;
        self.planes.try_reserve_exact(floats.saturating_sub(self.planes.len())).map_err(|_| {
            Error::new(format!("cannot take {} MiB for the input", (floats * 4) >> 20))
        })?;
        self.planes.resize(floats, 0.0);
        let planes = &mut self.planes[..batch * size.area() * channels];
        for (image, planes) in images.zip(planes.chunks_exact_mut(size.area() * channels)) {
            image.resize(self.input, self.settings.fit, planes)?;
        }
        let start = Instant::now();
        network.forward(planes).map(|()| start.elapsed())
    }

    /// Decodes and suppresses the boxes of one `image` of the last batch, originally of `size`.
    pub fn boxes(&mut self, network: &impl Network, image: usize, size: Size) -> &mut Detections {
        let mut input = self.input.size();
        let (settings, detections) = (&self.settings, &mut self.detections);
        let decoding =
            Decoding { threshold: settings.threshold, class_map: settings.class_map.as_deref() };
        detections.clear();
        for (head, outputs) in network.outputs(image) {
            head.objective.decode(&head.grids, outputs, decoding, detections);
            input = head.grids.input;
        }
        if settings.selection.is_some_and(|selection| !selection.every_class) {
            detections.keep_best_classes();
        }
        settings.skipped_classes.iter().for_each(|&class| detections.drop_class(class));
        if settings.fit != Fit::Stretch {
            let spans = settings.fit.padded_to(input).spans(size, self.input.size());
            detections.undo_letterbox(input, spans);
        }
        let mut nms = settings.nms;
        if let Some((selection, selector)) = settings.selection.zip(self.selector.as_mut()) {
            let rule = if let Nms::ByClass(rule) = nms { Some(rule) } else { None };
            selector.select(detections, selection.max_detections, rule);
            detections.clip();
            nms = Nms::Off;
        }
        if settings.in_pixels {
            detections.scale(size);
        }
        match nms {
            Nms::Off => {}
            Nms::ByClass(rule) => detections.suppress(rule),
            Nms::ByObjectness(overlap) => detections.suppress_by_objectness(overlap),
        }
        detections
    }
}

impl Input<'_> {
    fn size(self) -> Size {
        match self {
            Self::Picture(picture) | Self::Frame(picture) => picture.size(),
            Self::Planes(planes) => planes.size,
        }
    }

    fn resize(self, shape: Shape, fit: Fit, target: &mut [f32]) -> Result<()> {
        let (size, channels) = (shape.size(), shape.channels);
        match self {
            Self::Frame(frame) if frame.channels() != channels => {
                Input::Frame(&frame.clone().into_channels(channels)).resize(shape, fit, target)?;
            }
            Self::Frame(frame) if fit == Fit::Stretch => {
                let mut resized = Picture::new(size, channels, 0);
                resize_pixels(frame.pixels(), size, resized.data_mut());
                resize_to_planes(resized.pixels(), size, fit, target);
            }
            Self::Picture(picture) | Self::Frame(picture) => {
                resize_to_planes(picture.pixels(), size, fit, target);
            }
            Self::Planes(Planes { channels: given, .. }) if given < channels => {
                return Err(Error::new(format!(
                    "the network takes {channels} channels, but the image has {given}"
                )));
            }
            Self::Planes(planes) => resize_planes(Planes { channels, ..planes }, size, fit, target),
        }
        Ok(())
    }
}

impl Network for Session {
    /// A session's batch size is fixed when it is built, so a smaller batch has to be padded.
    fn prepare(&mut self, size: Size, images: usize) -> Result<usize> {
        self.set_input_size(size)?;
        Ok(self.inference_batch().max(images))
    }

    fn forward(&mut self, planes: &[f32]) -> Result<()> {
        self.predict(bytemuck::cast_slice(planes))
    }

    fn outputs(&self, image: usize) -> impl Iterator<Item = (&Head, &[f32])> {
        self.heads_of(image)
    }
}

/// The number of classes: 0 for a network without a detection head, which the C library can load.
fn classes(model: &Model) -> usize {
    model.detector().map_or(0, |head| head.classes)
}
