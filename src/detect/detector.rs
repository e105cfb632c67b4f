//! Pixels in, boxes out: resize or letterbox, forward, decode, map back, suppress.

use super::input::Crop;
use super::select::Selector;
use super::stitch::Stitcher;
use super::suppress::Judge;
use super::{DetectionSettings, Detections, Input, Nms, Query, Tiling};
use crate::error::Result;
use crate::geometry::Size;
use crate::image::Fit;
use crate::model::Model;
use crate::objective::{Decoding, Head};
use crate::ops::{Request, Shape, Source};
use crate::session::{Found, Images, Session};
use bytemuck::cast_slice_mut;
use std::time::{Duration, Instant};

/// It only borrows a session, so training can lend its own.
#[derive(Debug)]
pub struct Detector {
    /// They must not change between `predict` and `boxes`.
    pub settings: DetectionSettings,
    /// The cfg's input. [`Fit::input_size`] gives that of each image.
    input: Shape,
    /// Those of the last batch. It stays empty if the loader resizes the images.
    requests: Vec<Request>,
    detections: Detections,
    selector: Option<Selector>,
}

impl Detector {
    pub fn new(model: &Model, settings: DetectionSettings) -> Self {
        Self {
            input: model.net.input,
            requests: Vec::new(),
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

    /// The most images that `predict` takes. The tiles of one image fill the session's batch.
    pub fn batch(&self, session: &Session) -> usize {
        if self.settings.tiling.is_some() { 1 } else { session.inference_batch() }
    }

    /// What stands for `predict` where the images are resized already.
    pub fn query(&self) -> Query {
        Query::new(&self.settings, self.input.size())
    }

    pub fn detect(&mut self, session: &mut Session, image: Input<'_>) -> Result<&mut Detections> {
        self.predict(session, [image].into_iter())?;
        Ok(self.boxes(session, 0, image.size()))
    }

    /// Calls `visit` with each image's index and boxes. Images with one size of input run together.
    pub fn detect_each(
        &mut self,
        session: &mut Session,
        images: &[Input<'_>],
        visit: &mut dyn FnMut(usize, &mut Detections) -> Result<()>,
    ) -> Result<()> {
        let sizes = images.iter().map(|image| self.input_size(image.size()));
        let (mut order, batch): (Vec<(Size, usize)>, _) =
            (sizes.zip(0..).collect(), self.batch(session));
        order.sort_unstable();
        for alike in order.chunk_by(|a, b| a.0 == b.0).flat_map(|alike| alike.chunks(batch)) {
            self.predict(session, alike.iter().map(|&(_, index)| images[index]))?;
            for (place, &(_, index)) in alike.iter().enumerate() {
                visit(index, self.boxes(session, place, images[index].size()))?;
            }
        }
        Ok(())
    }

    /// Resizes up to a batch of images and runs the network on them, for `boxes`. Returns the time
    /// from when the images are handed to the device.
    pub fn predict<'a>(
        &mut self,
        session: &mut Session,
        mut images: impl ExactSizeIterator<Item = Input<'a>>,
    ) -> Result<Duration> {
        let Some(tiling) = self.settings.tiling else {
            return self.run(session, images, self.query());
        };
        assert!(images.len() <= 1, "images are tiled one at a time");
        images.next().map_or(Ok(Duration::ZERO), |image| self.run_tiles(session, image, tiling))
    }

    /// Holds one batch of tiles at a time, and leaves the image's boxes in `self.detections`.
    fn run_tiles(
        &mut self,
        session: &mut Session,
        image: Input<'_>,
        tiling: Tiling,
    ) -> Result<Duration> {
        let (mut tiles, mut stitcher) = (tiling.tiles(image.size()), Stitcher::default());
        let mut time = Duration::ZERO;
        loop {
            let batch: Vec<_> = tiles.by_ref().take(session.inference_batch()).collect();
            if batch.is_empty() {
                stitcher.finish(image.size(), &mut self.detections);
                return Ok(time);
            }
            let crops: Vec<_> = batch.iter().map(|tile| Crop::new(image, &tile.area())).collect();
            time += self.run(session, crops.iter().map(Crop::input), self.query())?;
            for (place, tile) in batch.iter().enumerate() {
                stitcher.add(tile, self.boxes_in_batch(session, place, tile.area().size()));
            }
        }
    }

    /// Like `predict`, but the heads' outputs come back whatever the device, for `decode`.
    pub fn predict_outputs(&mut self, session: &mut Session, image: Input<'_>) -> Result<()> {
        self.run(session, [image].into_iter(), self.query().for_outputs()).map(drop)
    }

    fn run<'a>(
        &mut self,
        session: &mut Session,
        images: impl ExactSizeIterator<Item = Input<'a>>,
        query: Query,
    ) -> Result<Duration> {
        let (mut images, shape, fit) = (images.peekable(), self.input, self.settings.fit);
        let input = self.input_size(images.peek().map_or(shape.size(), |image| image.size()));
        session.set_input_size(input)?;
        let (count, resizes) = (images.len(), session.resizes());
        let (batch, room) = (session.inference_batch(), session.capacity().image_bytes);
        assert!(count <= batch, "{count} images are more than the batch of {batch}");
        let resized_bytes = input.area() * shape.channels * size_of::<f32>();
        let (mut own_bytes, mut used) = (None, 0);
        self.requests.clear();
        for (index, image) in images.enumerate() {
            let own = image.as_source(shape, fit).filter(|(bytes, _)| bytes.len() <= room);
            let source = match own {
                _ if !resizes => {
                    let planes = &mut session.input_buffer()?[index * resized_bytes..];
                    image.resize(shape, fit, cast_slice_mut(&mut planes[..resized_bytes]))?;
                    Source::default()
                }
                // The driver's own staging overlaps the transfer, which a copy of ours would not.
                Some((bytes, source)) if count == 1 => {
                    own_bytes = Some(bytes);
                    source
                }
                _ => {
                    let end = room - (count - 1 - index) * resized_bytes;
                    let (bytes, source) =
                        image.put(shape, fit, &mut session.input_buffer()?[used..end])?;
                    let offset = used as u64;
                    used += bytes.next_multiple_of(size_of::<f32>());
                    Source { offset, ..source }
                }
            };
            self.requests.push(Request { source, query: query.of(image.size(), input) });
        }

        let (start, requests) = (Instant::now(), self.requests.iter().copied());
        match own_bytes {
            _ if count == 0 => {}
            Some(bytes) => session.predict_requests(Images::Borrowed(bytes), requests)?,
            None if resizes => session.predict_requests(Images::Buffered(used), requests)?,
            None => {
                let queries = requests.map(|request| request.query);
                session.predict_boxes(Images::Buffered(batch * resized_bytes), queries)?;
            }
        }
        Ok(start.elapsed())
    }

    /// The boxes of one `image` of the last batch, originally of `size`.
    pub fn boxes(&mut self, session: &Session, image: usize, size: Size) -> &mut Detections {
        match self.settings.tiling {
            Some(_) => &mut self.detections,
            None => self.boxes_in_batch(session, image, size),
        }
    }

    fn boxes_in_batch(&mut self, session: &Session, image: usize, size: Size) -> &mut Detections {
        let (Some(found), Ok(input)) = (session.found(image), session.input_size()) else {
            return self.decode(session.heads_of(image), size);
        };
        self.detections.copy_from(found);
        self.choose(input, size, found.is_judged.then_some(found))
    }

    /// Decodes and suppresses the boxes in the heads' outputs for one image, originally of `size`.
    pub fn decode<'a>(
        &mut self,
        heads: impl Iterator<Item = (&'a Head, &'a [f32])>,
        size: Size,
    ) -> &mut Detections {
        let (mut input, settings) = (self.input.size(), &self.settings);
        let decoding =
            Decoding { threshold: settings.threshold, class_map: settings.class_map.as_deref() };
        self.detections.clear();
        for (head, outputs) in heads {
            head.objective.decode(&head.grids, outputs, decoding, &mut self.detections);
            input = head.grids.input;
        }
        self.choose(input, size, None)
    }

    /// Maps the candidates back to the image, and suppresses: as the device `judged`, if it did.
    fn choose(&mut self, input: Size, size: Size, judged: Option<Found<'_>>) -> &mut Detections {
        let (settings, detections) = (&self.settings, &mut self.detections);
        if settings.keeps_best_class() {
            detections.keep_best_classes();
        }
        settings.skipped_classes.iter().for_each(|&class| detections.drop_class(class));
        if settings.fit != Fit::Stretch {
            let spans = settings.fit.padded_to(input).spans(size, self.input.size());
            detections.undo_letterbox(input, spans);
        }
        let judge = |rule| judged.map_or(Judge::Rule(rule), Judge::Device);
        let mut nms = settings.nms;
        if let Some((selection, selector)) = settings.selection.zip(self.selector.as_mut()) {
            let judge = if let Nms::ByClass(rule) = nms { Some(judge(rule)) } else { None };
            selector.select(detections, selection.max_detections, judge);
            detections.clip();
            nms = Nms::Off;
        }
        if settings.in_pixels {
            detections.scale(size);
        }
        match nms {
            Nms::Off => {}
            Nms::ByClass(rule) => detections.suppress_by(judge(rule)),
            Nms::ByObjectness(overlap) => detections.suppress_by_objectness(overlap),
        }
        detections
    }
}

/// The number of classes: 0 for a network without a detection head, which the C library can load.
fn classes(model: &Model) -> usize {
    model.detector().map_or(0, |head| head.classes)
}
