//! Loads a cfg and its weights for inference, and prints the lines that Darknet prints for that.

use crate::detect::{DetectionSettings, Tiling, letterbox};
use crate::error::{Error, Result, Warning};
use crate::format::data::DataFile;
use crate::geometry::Size;
use crate::loader::{Dataset, check_input};
use crate::model::Model;
use crate::report::progress::PercentProgress;
use crate::report::{network, warn};
use crate::session::{Blueprint, Coverage, Device, Inference, InputFormat, Session, Workload};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Clone, Debug)]
pub struct InferenceOptions {
    pub cfg: PathBuf,
    /// `None` only for `speed`, which can use random weights.
    pub weights: Option<PathBuf>,
    pub device: Device,
    /// Letterbox even if the cfg does not ask for it.
    pub letter_box: bool,
    /// Overrides the command's default threshold for non-maximum suppression.
    pub nms: Option<f32>,
    /// Detect with the head that needs no suppression, whatever the cfg says.
    pub one_to_one: bool,
    /// Replaces the size of input of a checkpoint that stands for the cfg.
    pub size: Option<Size>,
    pub skipped_classes: Vec<RangeInclusive<usize>>,
    pub tiling: Option<Tiling>,
    /// The number of images in a forward pass, if the command has several images.
    pub batch: Option<usize>,
    pub benchmark_layers: bool,
    /// Print nothing but warnings.
    pub quiet: bool,
}

/// Which form of the table of layers is printed when a cfg is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Table {
    Hidden,
    Inference,
    Training,
}

impl InferenceOptions {
    pub fn new(cfg: &Path, weights: Option<&Path>, device: Device) -> Self {
        Self {
            cfg: cfg.to_owned(),
            weights: weights.map(Path::to_owned),
            device,
            letter_box: false,
            nms: None,
            one_to_one: false,
            size: None,
            skipped_classes: Vec::new(),
            tiling: None,
            batch: None,
            benchmark_layers: false,
            quiet: false,
        }
    }

    /// The files that no output may replace: cfg, weights, `data`, and its names and `valid=` list.
    pub fn inputs(&self, data: Option<&Path>) -> Vec<PathBuf> {
        let mut inputs = vec![self.cfg.clone()];
        inputs.extend(self.weights.clone().into_iter().chain(data.map(Path::to_owned)));
        // `data` may be a pipe, which can be read only once, so only a regular file is read here.
        if let Some(Ok(data)) = data.filter(|data| data.is_file()).map(DataFile::read) {
            inputs.extend(data.names_path());
            inputs.extend(data.valid().iter().flat_map(|list| list.sources()).cloned());
            inputs.extend(data.valid().ok().and_then(|list| list.coco_path().map(Path::to_owned)));
        }
        inputs
    }

    pub fn weights(&self) -> Result<&Path> {
        self.weights.as_deref().ok_or_else(|| {
            Error::new("no weights file is named").remedy("name the weights of a trained model")
        })
    }

    pub fn read_model(&self) -> Result<Arc<Model>> {
        let model = Model::load_to_detect(&self.cfg, self.size, self.one_to_one)?;
        Ok(announce(model, if self.quiet { Table::Hidden } else { Table::Inference }))
    }

    /// Like `read_model`, but also fails if the network's input cannot take images.
    pub fn read_model_for_images(&self) -> Result<Arc<Model>> {
        let model = self.read_model()?;
        check_input(&model).map(|()| model)
    }

    /// The batch size to use for a total of `images`.
    pub fn batch_for(&self, model: &Model, images: usize) -> usize {
        let default = match self.device {
            Device::Cuda { .. } => 8,
            // A batch has one size of input, so mixed images would leave batches mostly empty.
            _ if model.net.letter_box_stride.is_some() => 1,
            _ => 4,
        };
        let inputs = if self.tiling.is_some() { usize::MAX } else { images };
        self.batch.unwrap_or(default).min(inputs).max(1)
    }

    /// Opens the network for batches of `images` images of any size.
    pub fn open_for_any(&self, model: &Arc<Model>, images: usize) -> Result<Session> {
        let sizes = self.detection(model, 0.0)?.fit.input_sizes(model.net.input.size());
        self.open(model, sizes, images)
    }

    /// Opens the network for just the sizes of input that `dataset` needs.
    pub fn open_for_set(
        &self,
        model: &Arc<Model>,
        dataset: &Arc<Dataset>,
        settings: &DetectionSettings,
    ) -> Result<Session> {
        let batch = self.batch_for(model, dataset.len());
        if settings.tiling.is_some() {
            return self.open(model, settings.fit.input_sizes(model.net.input.size()), batch);
        }
        let feed = settings.feed(model, dataset, batch);
        self.open(model, feed.input_sizes(), feed.images)
    }

    /// Allocates the network for batches of `images` images, and loads the weights into it.
    pub fn open(&self, model: &Arc<Model>, sizes: Vec<Size>, images: usize) -> Result<Session> {
        let path = self.weights()?;
        let mut session = self.open_without_weights(model, sizes, images)?;
        let loaded = session.load_weights(path, Coverage::Whole)?;
        if !self.quiet {
            network::print_loaded(path, &loaded);
        }
        loaded.warnings.iter().for_each(warn);
        Ok(session)
    }

    pub fn open_without_weights(
        &self,
        model: &Arc<Model>,
        sizes: Vec<Size>,
        images: usize,
    ) -> Result<Session> {
        let input = InputFormat::Planes;
        let inference = Some(Inference { sizes, images, input, keep_outputs: false });
        let workload = Workload { training: None, inference };
        let mut blueprint = Blueprint::new(model.clone(), self.device.open()?, workload)?;
        blueprint.warnings().iter().for_each(warn);
        if self.benchmark_layers {
            blueprint.time_steps();
        }
        let mut tuning = PercentProgress::of_tuning();
        let mut session = blueprint.build_with_progress(&mut |done, all| tuning.show(done, all))?;
        tuning.end();
        session.backend().warnings().iter().for_each(warn);
        Ok(session)
    }

    /// The cfg's detection settings, overridden by the command-line flags.
    pub fn detection(&self, model: &Model, threshold: f32) -> Result<DetectionSettings> {
        let mut settings = DetectionSettings::new(model, threshold, self.nms);
        if self.letter_box {
            settings.fit = letterbox(&model.net);
        }
        let skipped =
            |class: &usize| self.skipped_classes.iter().any(|range| range.contains(class));
        settings.skipped_classes = (0..model.detector()?.classes).filter(skipped).collect();
        Ok(DetectionSettings { tiling: self.tiling, ..settings })
    }
}

pub fn read_model(cfg: &Path, table: Table) -> Result<Arc<Model>> {
    Ok(announce(Model::load(cfg)?, table))
}

/// Prints a model's table and warnings.
fn announce(model: Model, table: Table) -> Arc<Model> {
    if table != Table::Hidden {
        network::print_table(&model, table == Table::Training);
    }
    model.warnings.iter().for_each(warn);
    Arc::new(model)
}

pub fn read_data(path: &Path) -> Result<DataFile> {
    DataFile::read(path).inspect(|data| data.warnings.iter().for_each(warn))
}

pub fn with_warnings_printed<T>(work: impl FnOnce(&mut Vec<Warning>) -> T) -> T {
    let mut warnings = Vec::new();
    let outcome = work(&mut warnings);
    warnings.iter().for_each(warn);
    outcome
}
