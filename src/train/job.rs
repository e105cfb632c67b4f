//! A run's inputs, read and checked.

use super::{Event, Observer, Options};
use crate::collective::World;
use crate::error::{Error, Result, Warning};
use crate::eval::Difficult;
use crate::format::data::DataFile;
use crate::format::list::ImageList;
use crate::graph::{DetectorOptions, Graph};
use crate::loader::{Dataset, Labels, ScanOptions, check_input};
use crate::os;
use crate::session::Device;
use std::sync::Arc;

pub struct Job {
    pub options: Options,
    pub graph: Arc<Graph>,
    pub detector: DetectorOptions,
    pub devices: Vec<Device>,
    pub data: DataFile,
    pub training_set: Arc<Dataset>,
    /// With `-map`.
    pub validation_set: Option<Arc<Dataset>>,
    pub difficult: Difficult,
    pub names: Vec<String>,
}

/// Refuses a network that cannot be trained.
pub fn check_network(graph: &Graph) -> Result<()> {
    graph.detector()?;
    check_input(graph)?;
    let (cause, remedy) = if graph.net.batch == 1 {
        ("batch=1 is for testing, and cannot train", "set batch=64 and subdivisions=16 in [net]")
    } else if graph.net.max_batches == 0 {
        ("max_batches is 0", "set it in [net], to 2000 for each class and at least 6000")
    } else {
        return Ok(());
    };
    Err(Error::new(cause).in_file(&graph.path).remedy(remedy))
}

/// A warning if the training set has images, and not one box.
pub fn check_has_boxes(dataset: &Dataset) -> Option<Warning> {
    let note =
        Warning::new("no training image has a box, so the network will learn to find nothing");
    let is_bare = !dataset.is_empty() && dataset.most_truths() == 0;
    is_bare.then(|| note.remedy("check that the label files are not all empty"))
}

/// A warning if the cfg's `max=` leaves out boxes of the training set.
pub fn check_box_limit(dataset: &Dataset, graph: &Graph) -> Option<Warning> {
    let max = graph.detector().ok()?.max_boxes?;
    let count = (0..dataset.len()).filter(|&image| dataset.truths(image).len() > max).count();
    let cause = format!("{count} images have more boxes than max={max}, and the rest are left out");
    (count > 0).then(|| Warning::new(cause).in_file(&graph.path).remedy("remove max= to use all"))
}

impl Job {
    /// Reads the lists, the labels and the images' headers, and reports each kind of problem once.
    pub fn open(
        options: Options,
        graph: Arc<Graph>,
        data: DataFile,
        world: &World,
        observer: &mut dyn Observer,
    ) -> Result<Self> {
        let detector = graph.detector()?.clone();
        let classes = detector.classes;
        let (devices, warning) = options.devices(world);
        let mut warnings = data.warnings.clone();
        warnings.extend(data.check_classes(classes).into_iter().chain(warning));
        let (mut names, mut validation_list, mut difficult) = Default::default();
        if options.map {
            names = data.names(classes, &mut warnings)?;
            validation_list = Some(data.valid(&mut warnings)?);
            difficult = Difficult::read(&data, classes)?;
        } else if options.patience.is_some() {
            return Err(Error::new("-patience needs a mAP to watch").remedy("add -map"));
        } else if data.names_path().is_ok_and(|path| os::exists(&path)) {
            data.names(classes, &mut warnings)?;
        }
        warnings.iter().for_each(|warning| observer.observe(Event::Warning(warning)));

        let training_set = scan(&data.train()?, classes, Labels::Cleaned, observer)?;
        let of_boxes = [check_has_boxes(&training_set), check_box_limit(&training_set, &graph)];
        of_boxes.iter().flatten().for_each(|warning| observer.observe(Event::Warning(warning)));
        let validation_set =
            validation_list.map(|list| scan(&list, classes, Labels::AsWritten, observer));
        let validation_set = validation_set.transpose()?;
        Ok(Self {
            options,
            graph,
            detector,
            devices,
            data,
            training_set,
            validation_set,
            difficult,
            names,
        })
    }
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
