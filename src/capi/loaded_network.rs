//! The library's state for one C `network`: the model, its detector, and the buffers that the C
//! struct points to.

use super::arguments::int;
use super::c_types::{Layer, Network};
use super::describe;
use super::forward_pass::ForwardPass;
use super::heap::CArray;
use super::inference_session::InferenceSession;
use crate::detect::{DetectionSettings, Detections, Detector, Input, Nms, Suppression, letterbox};
use crate::error::{Error, Result};
use crate::geometry::Size;
use crate::image::{Fit, Planes};
use crate::import::weights_for;
use crate::model::Model;
use crate::report::warn;
use crate::session::{Coverage, Device};
use std::collections::BTreeSet;
use std::ffi::c_int;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub struct LoadedNetwork {
    /// An absolute path, since the caller may change its working directory.
    pub cfg: PathBuf,
    pub model: Arc<Model>,
    pub pass: ForwardPass,
    /// Darknet's functions give these no score.
    pub skipped_classes: BTreeSet<usize>,
    detector: Detector,
    /// How many images `network_predict` reads.
    batch: usize,
    /// The value behind `network.seen`: the number of images trained on.
    seen: CArray<u64>,
    /// The value behind `network.cur_iteration`.
    iteration: CArray<c_int>,
}

impl LoadedNetwork {
    /// `batch` defaults to the cfg's mini-batch. Without `weights`, the parameters are random,
    /// unless `cfg` is a checkpoint.
    pub fn load(
        cfg: &Path,
        weights: Option<&Path>,
        batch: Option<usize>,
        device: Device,
    ) -> Result<Self> {
        let model = Arc::new(Model::load(cfg)?);
        model.warnings.iter().for_each(warn);
        // Without `batch`, allocate for one image: few callers ever run the cfg's mini-batch.
        let session = InferenceSession::new(Arc::clone(&model), device, batch.unwrap_or(1))?;
        let pass = ForwardPass::new(session)?;
        let mut loaded = Self {
            cfg: std::path::absolute(cfg).unwrap_or_else(|_| cfg.to_owned()),
            batch: batch.unwrap_or(model.net.batch / model.net.subdivisions),
            seen: CArray::zeroed(1)?,
            iteration: CArray::zeroed(1)?,
            detector: Detector::new(&model, DetectionSettings::new(&model, 0.0, None)),
            skipped_classes: BTreeSet::new(),
            model,
            pass,
        };
        loaded.pass.set_batch(loaded.batch)?;
        match weights_for(cfg, weights) {
            Some(path) => loaded.load_weights(path)?,
            None => loaded.pass.session.current()?.initialize(0)?,
        }
        Ok(loaded)
    }

    /// Builds the C struct. Its pointers stay valid until `self` is dropped.
    pub fn to_c(&self) -> Network {
        Network {
            batch: int(self.batch),
            layers: self.pass.layers.as_raw(),
            seen: self.seen.as_raw(),
            cur_iteration: self.iteration.as_raw(),
            gpu_index: if let Device::Cuda { index } = self.device() { int(index) } else { -1 },
            ..describe::network_to_c(&self.model)
        }
    }

    pub fn device(&self) -> Device {
        self.pass.session.device
    }

    pub fn batch(&self) -> usize {
        self.batch
    }

    pub fn layer(&self, index: c_int) -> Result<*mut Layer> {
        let count = self.pass.layers.len();
        match usize::try_from(index) {
            Ok(index) if index < count => Ok(self.pass.layers.as_raw().wrapping_add(index)),
            _ => Err(Error::new(format!("there is no layer {index} among {count}"))),
        }
    }

    pub fn load_weights(&mut self, path: &Path) -> Result<()> {
        let weights = self.pass.session.current()?.load_weights(path, Coverage::Whole)?;
        weights.warnings.iter().for_each(warn);
        self.set_seen(weights.seen);
        Ok(())
    }

    pub fn save_weights(&mut self, path: &Path) -> Result<()> {
        self.pass.session.current()?.save_weights(path, self.seen[0], self.pass.layers.len())
    }

    pub fn set_seen(&mut self, images: u64) {
        self.seen[0] = images;
        self.iteration[0] = int(images / self.model.net.batch as u64);
    }

    pub fn set_batch(&mut self, batch: usize) -> Result<()> {
        if batch != self.batch {
            self.pass.session.for_batch(batch)?;
            self.pass.set_batch(batch)?;
            self.batch = batch;
        }
        Ok(())
    }

    /// Calls `run`, and returns the last layer's output. A failure blanks the outputs, since few
    /// callers check the result before they ask for boxes.
    pub fn try_predict(&mut self, run: impl FnOnce(&mut Self) -> Result<()>) -> Result<*mut f32> {
        run(self).inspect_err(|_| self.pass.clear_outputs())?;
        Ok(self.pass.last_output())
    }

    /// The settings of Darknet's functions. Their input always has the cfg's size, and they return
    /// every box, since their callers suppress for themselves.
    pub fn classic_settings(&self, threshold: f32, letter_box: bool) -> DetectionSettings {
        let fit = if letter_box { letterbox(&self.model.net).fixed() } else { Fit::Stretch };
        let of_cfg = DetectionSettings::new(&self.model, threshold, None);
        let skipped_classes = self.skipped_classes.iter().copied().collect();
        DetectionSettings { fit, nms: Nms::Off, selection: None, skipped_classes, ..of_cfg }
    }

    /// Resizes an image to the cfg's size, and runs the network on it.
    pub fn resize_and_predict(&mut self, image: Planes<'_>, fit: Fit) -> Result<()> {
        self.detector.settings.fit = fit;
        self.pass.run(1, |session| self.detector.predict_outputs(session, Input::Planes(image)))
    }

    /// Gives what `network_predict_image`, `get_network_boxes` and `do_nms_sort` would, the last
    /// unless `overlap` is 0. But only the boxes leave a GPU, so `layer.output` stays as it is.
    pub fn classic_boxes(
        &mut self,
        image: Planes<'_>,
        threshold: f32,
        overlap: f32,
    ) -> Result<&mut Detections> {
        let nms = if overlap == 0.0 { Nms::Off } else { Nms::ByClass(Suppression::plain(overlap)) };
        let settings = self.classic_settings(threshold, self.model.net.letter_box);
        self.detector.settings = DetectionSettings { nms, ..settings };
        self.detector.detect(self.pass.session.for_batch(1)?, Input::Planes(image))
    }

    /// Calls `visit` with each image's index and its boxes, in no particular order.
    /// `layer.output` stays as it is.
    pub fn detect(
        &mut self,
        images: &[Input<'_>],
        settings: &DetectionSettings,
        visit: &mut dyn FnMut(usize, &mut Detections) -> Result<()>,
    ) -> Result<()> {
        self.detector.settings.clone_from(settings);
        let fills_batch = settings.fit.varies() || settings.tiling.is_some();
        let batch = if fills_batch { self.batch } else { self.batch.min(images.len()) };
        if images.is_empty() {
            return Ok(());
        }
        self.detector.detect_each(self.pass.session.for_batch(batch)?, images, visit)
    }

    /// Decodes the boxes of image number `image` of the last batch. `size` is its original size.
    pub fn boxes(
        &mut self,
        image: usize,
        size: Size,
        settings: &DetectionSettings,
    ) -> &mut Detections {
        self.detector.settings.clone_from(settings);
        self.detector.decode(self.pass.outputs(image), size)
    }
}
