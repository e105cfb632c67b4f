//! Data sets and settings that the loader's tests share.

mod affine;
mod augmentation;
mod benchmark;
mod delivery;
mod epochs;
mod index;
mod memory;
mod statistics;
mod tiles;

use super::*;
use crate::format::findings::Findings;
use crate::format::list::ImageList;
use crate::geometry::{Rect, Size, Truth};
use crate::image::tests::{jpeg, speckled};
use crate::model::{Affine, Augment};
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

const CLASSES: usize = 8;

/// A data set in a scratch folder.
struct Folder {
    root: tempfile::TempDir,
    listed: Vec<String>,
}

impl Folder {
    fn new() -> Self {
        Self { root: tempfile::tempdir().unwrap(), listed: Vec::new() }
    }

    /// Small JPEGs of different sizes, with 1 to 3 boxes.
    fn of_jpegs(count: usize) -> Self {
        let mut folder = Self::new();
        for image in 0..count {
            let file = jpeg(&speckled(Size::new(24 + image, 40 - image), 3, image as u64));
            let boxes = [
                Rect::new(0.5, 0.5, 0.6, 0.5),
                Rect::new(0.3, 0.7, 0.3, 0.4),
                Rect::new(0.8, 0.2, 0.3, 0.3),
            ];
            folder.add(&format!("{image}.jpg"), &file, &boxes[..=image % 3]);
        }
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    /// Each box is of the next class.
    fn add(&mut self, name: &str, file: &[u8], boxes: &[Rect]) {
        let line = |(index, Rect { x, y, w, h }): (usize, &Rect)| {
            format!("{} {x} {y} {w} {h}\n", index % CLASSES)
        };
        self.write(name, file);
        fs::write(
            self.path(name).with_extension("txt"),
            boxes.iter().enumerate().map(line).collect::<String>(),
        )
        .unwrap();
        self.listed.push(name.to_owned());
    }

    fn scan(&self, labels: Labels, threads: usize) -> (Dataset, Findings) {
        self.write("list", self.listed.join("\n"));
        let list = ImageList::new(&self.path("list"), &self.path("list"));
        Dataset::scan(&list, &ScanOptions { classes: CLASSES, labels, threads }, &mut |_, _| ())
            .unwrap()
    }

    fn dataset(&self) -> Arc<Dataset> {
        let (dataset, findings) = self.scan(Labels::Clipped, 2);
        assert_eq!(findings.error(), None);
        Arc::new(dataset)
    }

    fn plan(&self, settings: SampleSettings, images: usize) -> LoaderPlan {
        let variants = vec![(settings.size, images)];
        LoaderPlan::new(Some(TrainingFeed { dataset: self.dataset(), settings, variants }), None)
    }
}

impl Loader {
    /// Waits for the oldest outstanding mini-batch, however long that takes.
    fn next(&mut self, report: &mut dyn FnMut(LoaderWarning)) -> crate::error::Result<Batch> {
        Ok(self.next_within(std::time::Duration::MAX, report)?.unwrap())
    }
}

/// No augmentation at all.
fn plain(size: Size) -> SampleSettings {
    SampleSettings {
        seed: 1,
        size,
        channels: 3,
        augment: Augment::default(),
        letter_box: false,
        fill: None,
        size_step: 32,
        jitter: 0.0,
        resize: 1.0,
        max_boxes: None,
    }
}

/// YOLOv4's augmentation.
fn yolov4_settings(size: Size) -> SampleSettings {
    let plain = plain(size);
    let augment = Augment {
        flip: true,
        mosaic: true,
        saturation: 1.5,
        exposure: 1.5,
        hue: 0.1,
        ..plain.augment
    };
    SampleSettings { augment, jitter: 0.3, ..plain }
}

type Sample = (Vec<u8>, Vec<Truth>);

/// The samples of iteration 1, from a lone sampler.
fn samples(
    dataset: &Arc<Dataset>,
    settings: SampleSettings,
) -> impl Iterator<Item = Sample> + use<> {
    let mut sampler = Sampler::new(dataset.clone(), settings, settings.size).unwrap();
    (0..).map(move |index| {
        let mut pixels = vec![0; settings.size.area() * settings.channels];
        let truths = sampler.sample(1, index, settings.size, &mut pixels).unwrap().to_vec();
        (pixels, truths)
    })
}

/// The samples of iteration 1 from a loader, with the loader's warnings.
fn delivered(
    loader: &mut Loader,
    size: Size,
    batches: usize,
    images: usize,
) -> (Vec<Sample>, Vec<LoaderWarning>) {
    let (mut samples, mut warnings) = (Vec::new(), Vec::new());
    let job = |index| BatchRequest::random(1, index, images, size);
    (0..batches).for_each(|index| loader.request(job(index)));
    for index in 0..batches {
        let batch = loader.next(&mut |warning| warnings.push(warning)).unwrap();
        assert_eq!(batch.job, job(index));
        samples.extend(samples_in(&batch));
    }
    (samples, warnings)
}

/// The samples of one epoch from a loader.
fn epoch_samples(
    loader: &mut Loader,
    epochs: &Epochs,
    epoch: u64,
    input: Size,
    mosaic: bool,
) -> Vec<Sample> {
    let mut samples = Vec::new();
    for index in 0..epochs.mini_batches() {
        let EpochBatch { first_image, images, size } = epochs.mini_batch(epoch, index, input);
        let epoch = Some(epoch);
        loader.request(BatchRequest {
            iteration: 1,
            index,
            epoch,
            first_image,
            images,
            size,
            mosaic,
        });
        samples.extend(samples_in(&loader.next(&mut drop).unwrap()));
    }
    samples
}

fn samples_in(batch: &Batch) -> impl Iterator<Item = Sample> {
    let each = batch.images().chunks(batch.images().len() / batch.job.images).enumerate();
    each.map(|(image, pixels)| (pixels.to_vec(), batch.truths().of(image).to_vec()))
}
