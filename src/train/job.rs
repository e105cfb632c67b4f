//! Reads and checks the inputs of a training run: the model, the datasets and the class names.

use super::{Event, Observer, StartingPoint, TrainOptions};
use crate::collective::{Watchdog, World};
use crate::error::{Error, Result, Warning};
use crate::eval::Difficult;
use crate::format::data::DataFile;
use crate::format::data_yaml::is_yaml;
use crate::format::list::ImageList;
use crate::loader::{Dataset, Labels, ScanOptions, check_input};
use crate::model::{DetectorOptions, Model};
use crate::os;
use crate::recipe::{Length, Metric, Patience};
use crate::session::Device;
use std::sync::Arc;

pub struct Job {
    pub options: TrainOptions,
    pub model: Arc<Model>,
    pub detector: DetectorOptions,
    pub devices: Vec<Device>,
    pub data: DataFile,
    pub training_set: Arc<Dataset>,
    pub validation_set: Option<Arc<Dataset>>,
    pub difficult: Difficult,
    pub names: Vec<String>,
}

/// Refuses a network that cannot be trained.
pub fn check_network(model: &Model) -> Result<()> {
    network_errors(model).into_iter().next().map_or(Ok(()), Err)
}

/// Returns every error that prevents training this network.
pub fn network_errors(model: &Model) -> Vec<Error> {
    let of_model = [model.detector().err(), check_input(model).err()].into_iter().flatten();
    of_model.chain(model.training.errors.iter().cloned()).collect()
}

/// Refuses a training set that has images but no boxes.
pub fn check_has_boxes(dataset: &Dataset) -> Result<()> {
    if dataset.is_empty() || dataset.most_truths() > 0 {
        return Ok(());
    }
    Err(Error::new("no training image has a box, so the network would learn to find nothing")
        .remedy("check that the label files are not all empty"))
}

/// A warning if the cfg's `max=` leaves out boxes of the training set.
pub fn check_box_limit(dataset: &Dataset, model: &Model) -> Option<Warning> {
    let max = model.detector().ok()?.max_boxes?;
    let count = (0..dataset.len()).filter(|&image| dataset.truths(image).len() > max).count();
    let cause = format!("{count} images have more boxes than max={max}, and the rest are left out");
    (count > 0).then(|| Warning::new(cause).in_file(&model.path).remedy("remove max= to use all"))
}

impl Job {
    /// Keeps the deadline for this process's own GPUs, while they are checked and engines are timed.
    pub(super) fn watch_start(&self) -> Result<Option<Watchdog>> {
        let has_gpu = matches!(self.devices[0], Device::Cuda { .. });
        has_gpu.then(|| Watchdog::start(&World::alone(), self.options.owns_process)).transpose()
    }

    /// Reads the lists, the labels and the images' headers, and reports each kind of problem once.
    pub fn open(
        options: TrainOptions,
        mut model: Arc<Model>,
        data: DataFile,
        starting_point: &StartingPoint,
        world: &World,
        observer: &mut dyn Observer,
    ) -> Result<Self> {
        let detector = model.detector()?.clone();
        let classes = detector.classes;
        let (devices, warning) = options.devices(world);
        let mut warnings = [&data.warnings[..], &model.training.warnings].concat();
        warnings.extend(data.check_classes(classes).into_iter().chain(warning));
        let (mut names, mut validation_list, mut difficult) = Default::default();
        let asks_for_map = asks_for_map(&model);
        if asks_for_map && !options.map && !data.has_valid() {
            let (key, line) = match is_yaml(&data.path) {
                true => ("val:", "val: FOLDER"),
                false => ("valid=", "valid = FILE"),
            };
            let cause = format!(
                "there is no `{key}`, so no mAP picks the best weights or ends the run early"
            );
            let remedy = format!("add a line `{line}` with images that are not trained on");
            warnings.push(Warning::new(cause).in_file(&data.path).remedy(remedy));
        }
        if options.map || (asks_for_map && data.has_valid()) {
            names = data.names(classes, &mut warnings)?;
            validation_list = Some(data.valid()?);
            difficult = Difficult::read(&data, classes)?;
        } else if options.patience.is_some() {
            return Err(Error::new("-patience needs a mAP to watch").remedy("add -map"));
        } else if data.names_path().is_ok_and(|path| path.exists()) {
            names = data.names(classes, &mut warnings)?;
        }
        warnings.iter().for_each(|warning| observer.observe(Event::Warning(warning)));

        let training_set = scan(&data.train()?, classes, Labels::Clipped, observer)?;
        check_has_boxes(&training_set)?;
        if let Some(warning) = check_box_limit(&training_set, &model) {
            observer.observe(Event::Warning(&warning));
        }
        let validation_set =
            validation_list.map(|list| scan(&list, classes, Labels::Unclipped, observer));
        let validation_set = validation_set.transpose()?;
        if model.recipe.is_automatic() {
            let updates = match model.net.length {
                Length::Iterations(count) => count,
                Length::Epochs(count) => {
                    count * training_set.len().div_ceil(model.net.batch) as u64
                }
            };
            let recipe = &mut Arc::make_mut(&mut model).recipe;
            recipe.choose_optimizer(updates, classes, starting_point.optimizer);
        }
        Ok(Self {
            options,
            model,
            detector,
            devices,
            data,
            training_set,
            validation_set,
            difficult,
            names,
        })
    }

    pub fn patience(&self) -> Option<Patience> {
        self.options.patience.map(Patience::Evaluations).or(self.model.recipe.patience)
    }
}

/// Whether the cfg has a key that makes a run evaluate even without `-map`.
fn asks_for_map(Model { net, recipe, .. }: &Model) -> bool {
    net.length.epochs().is_some() || recipe.patience.is_some() || recipe.best_metric != Metric::Map
}

fn scan(
    list: &ImageList,
    classes: usize,
    labels: Labels,
    observer: &mut dyn Observer,
) -> Result<Arc<Dataset>> {
    let options = ScanOptions { classes, labels, threads: os::cpu_count() };
    let (dataset, findings) = Dataset::scan(list, &options, &mut |done, total| {
        observer.observe(Event::Scanning { done, total });
    })?;
    observer.observe(Event::Scanned(&findings));
    findings.error().map_or_else(|| Ok(Arc::new(dataset)), Err)
}
