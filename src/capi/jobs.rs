//! Exported functions that run the commands `train`, `map`, `test`, `init` and `import`.

use super::arguments::{self, CStrPtr, count, if_positive, null_arg, require_fraction};
use super::boundary::{ffi_guard, ffi_guard_or, flush_callers_output, without_sigpipe};
use super::c_types::{Job, Tiles};
use super::devices::{device, selected_device, selected_gpu};
use super::heap::to_c_string;
use super::json_stream::listening_address;
use super::registry::NetworkPointer;
use crate::commands::inference::InferenceOptions;
use crate::commands::init::{self, InitOptions};
use crate::commands::map::{self, MapOptions};
use crate::commands::test::{self, TestOptions};
use crate::commands::{import, train};
use crate::download::Downloader;
use crate::error::{Error, Result};
use crate::format::limits;
use crate::geometry::Size;
use crate::import::weights_for;
use crate::recipe::Length;
use crate::report::figures::f32_json;
use crate::session::Device;
use crate::train::{Ending, Hardware, Progress, Summary, TrainOptions};
use serde_json::{Value, json};
use std::cell::Cell;
use std::ffi::{CString, c_char, c_int};
use std::path::Path;
use std::sync::atomic::{AtomicI32, Ordering};

/// The size of `darknet_job` in the first version of the header.
const MIN_JOB_SIZE: usize = 112;

/// Returns the GPUs that the caller lists, or `gpu_index` if the list is empty.
///
/// # Safety
/// `gpus` is NULL or points to `len` numbers.
unsafe fn listed_gpus(gpus: *const c_int, len: c_int) -> Vec<c_int> {
    // SAFETY: guaranteed by this function's caller.
    match unsafe { arguments::slice(gpus, if_positive(len).unwrap_or(0), "the GPUs") } {
        Ok(listed @ [_, ..]) => listed.to_vec(),
        _ => vec![selected_gpu()],
    }
}

/// Callers pass GPU 0 even on machines without a GPU, so the list `[0]` may fall back to the CPU.
fn hardware(gpus: &[c_int]) -> Hardware {
    match gpus.iter().map(|&gpu| usize::try_from(gpu)).collect() {
        _ if gpus == [0] => Hardware::Automatic,
        Ok(indices) => Hardware::Gpus(indices),
        Err(_) => Hardware::Cpu { replicas: 1 },
    }
}

fn training_options(data: CStrPtr, cfg: CStrPtr, weights: CStrPtr) -> Result<TrainOptions> {
    let options = TrainOptions::new(data.path("the .data file")?, cfg.path("the cfg")?);
    let weights = weights_for(&options.cfg, weights.optional_path()).map(Path::to_owned);
    Ok(TrainOptions { weights, ..options })
}

fn map_options(data: CStrPtr, inference: InferenceOptions, points: c_int) -> Result<MapOptions> {
    if points == 1 {
        return Err(Error::new("a curve cannot have 1 point").remedy("use 101, 11, or 0 for all"));
    }
    let options = MapOptions::new(data.path("the .data file")?, inference);
    Ok(MapOptions { points: count(points, "the number of points")?, ..options })
}

fn model_options(cfg: CStrPtr, weights: CStrPtr, device: Device) -> Result<InferenceOptions> {
    let cfg = cfg.path("the cfg")?;
    Ok(InferenceOptions::new(cfg, weights_for(cfg, weights.optional_path()), device))
}

/// Older callers omit `map_epochs`, so it may hold garbage. A value out of range is ignored.
#[unsafe(no_mangle)]
unsafe extern "C" fn train_detector(
    data: CStrPtr,
    cfg: CStrPtr,
    weights: CStrPtr,
    gpus: *const c_int,
    gpu_count: c_int,
    clear: c_int,
    dont_show: c_int,
    calc_map: c_int,
    threshold: f32,
    iou_threshold: f32,
    mjpeg_port: c_int,
    show_images: c_int,
    benchmark_layers: c_int,
    chart: CStrPtr,
    map_epochs: c_int,
) {
    flush_callers_output();
    ffi_guard(|| {
        let defaults = training_options(data, cfg, weights)?;
        let has_map_epochs = (1..=1000).contains(&map_epochs);
        let options = TrainOptions {
            // SAFETY: the header requires the caller to pass valid pointers.
            hardware: hardware(&unsafe { listed_gpus(gpus, gpu_count) }),
            clear: clear != 0,
            show: dont_show == 0,
            map: calc_map != 0,
            map_epochs: has_map_epochs.then_some(map_epochs as f32),
            thresh: require_fraction(threshold, "the threshold")?,
            iou_thresh: require_fraction(iou_threshold, "the IoU threshold")?,
            mjpeg: (mjpeg_port > 0).then(|| listening_address(mjpeg_port)).transpose()?,
            show_images: show_images != 0,
            benchmark_layers: benchmark_layers != 0,
            chart: chart.optional_path().map(Path::to_owned),
            ..defaults
        };
        without_sigpipe(|| train::run(&options, &mut |_| (), &|| false)).map(drop)
    });
}

#[unsafe(no_mangle)]
extern "C" fn validate_detector_map(
    data: CStrPtr,
    cfg: CStrPtr,
    weights: CStrPtr,
    threshold: f32,
    iou_threshold: f32,
    points: c_int,
    letter_box: c_int,
    network: NetworkPointer,
) -> f32 {
    let measure_map = |inference: InferenceOptions| {
        let inference = InferenceOptions { letter_box: letter_box != 0, ..inference };
        let options = MapOptions {
            threshold: require_fraction(threshold, "the threshold")?,
            iou_threshold: require_fraction(iou_threshold, "the IoU threshold")?,
            ..map_options(data, inference, points)?
        };
        let outcome = map::run(&options, &mut |_, _| (), &|| false)?;
        Ok(outcome.summary.mean_average_precision() as f32)
    };
    flush_callers_output();
    ffi_guard_or(-1.0, || {
        if network.is_null() {
            measure_map(model_options(cfg, weights, selected_device())?)
        } else {
            with_weights_file(network, measure_map)
        }
    })
}

/// Commands read weights from a file, so this saves a loaded network's weights to a temporary file.
fn with_weights_file<T>(
    network: NetworkPointer,
    work: impl FnOnce(InferenceOptions) -> Result<T>,
) -> Result<T> {
    let folder = tempfile::tempdir();
    let folder =
        folder.map_err(|cause| Error::io("create a folder", &std::env::temp_dir(), &cause))?;
    let weights = folder.path().join("network.weights");
    work(network.with(|loaded| {
        loaded.save_weights(&weights)?;
        Ok(InferenceOptions::new(&loaded.cfg, Some(&weights), loaded.device()))
    })?)
}

#[unsafe(no_mangle)]
extern "C" fn test_detector(
    data: CStrPtr,
    cfg: CStrPtr,
    weights: CStrPtr,
    image: CStrPtr,
    threshold: f32,
    _hierarchy_threshold: f32,
    dont_show: c_int,
    ext_output: c_int,
    save_labels: c_int,
    json: CStrPtr,
    letter_box: c_int,
    benchmark_layers: c_int,
) {
    flush_callers_output();
    ffi_guard(|| {
        let inference = InferenceOptions {
            letter_box: letter_box != 0,
            benchmark_layers: benchmark_layers != 0,
            ..model_options(cfg, weights, selected_device())?
        };
        let options = TestOptions {
            inputs: Vec::from_iter(image.optional_path().map(Path::to_owned)),
            threshold: require_fraction(threshold, "the threshold")?,
            dont_show: dont_show != 0,
            ext_output: ext_output != 0,
            save_labels: save_labels != 0,
            json: json.optional_path().map(Path::to_owned),
            data: Some(data.path("the .data file")?.to_owned()),
            inference,
            overwrite: false,
            out_folder: None,
        };
        test::run(&options)
    });
}

/// A `darknet_job` whose pointers are valid.
struct ValidJob {
    job: Job,
    /// Whether the `progress` callback has returned non-zero.
    stopped_by_callback: Cell<bool>,
}

impl ValidJob {
    /// Accepts the struct of any version of the header. Fields that an older caller lacks are taken
    /// as zero. Fields that a newer caller adds must be zero.
    ///
    /// # Safety
    /// `job` is NULL, or points to as many bytes as its `size` says, and its pointers are valid.
    unsafe fn read(job: *const Job) -> Result<Self> {
        // SAFETY: guaranteed by this function's caller; the size is the first field.
        let size = *unsafe { job.cast::<usize>().as_ref() }.ok_or_else(|| null_arg("the job"))?;
        if !(MIN_JOB_SIZE..=1 << 12).contains(&size) {
            return Err(Error::new(format!("the job's size is {size}"))
                .remedy("set it to sizeof(darknet_job)"));
        }
        let (mut copy, known_size) = (Job::default(), size.min(size_of::<Job>()));
        // SAFETY: `job` has `size` bytes, and `known_size` bytes fit in both structs.
        let newer_fields = unsafe {
            job.cast::<u8>().copy_to_nonoverlapping((&raw mut copy).cast(), known_size);
            std::slice::from_raw_parts(job.cast::<u8>().add(known_size), size - known_size)
        };
        if newer_fields.iter().any(|&byte| byte != 0) {
            return Err(Error::new("the job sets a field that needs a newer library"));
        }
        Ok(Self { job: copy, stopped_by_callback: Cell::new(false) })
    }

    fn gpus(&self) -> Vec<c_int> {
        // SAFETY: guaranteed by the caller of `read`.
        unsafe { listed_gpus(self.job.gpus, self.job.gpu_count) }
    }

    /// Returns the job's score and IoU thresholds. Where the job has 0, the argument is used.
    fn thresholds(&self, score: f32, iou: f32) -> Result<(f32, f32)> {
        let or_default = |given: f32, default| if given == 0.0 { default } else { given };
        let score = require_fraction(or_default(self.job.thresh, score), "thresh")?;
        Ok((score, require_fraction(or_default(self.job.iou_thresh, iou), "iou_thresh")?))
    }

    fn flush_unless_quiet(&self) {
        if self.job.quiet == 0 {
            flush_callers_output();
        }
    }

    fn report(&self, progress: &Value) {
        let Some(report) = self.job.progress.filter(|_| !self.stopped_by_callback.get()) else {
            return;
        };
        let text = CString::new(progress.to_string()).unwrap_or_default();
        // SAFETY: guaranteed by the caller of `read`.
        self.stopped_by_callback.set(unsafe { report(text.as_ptr(), self.job.context) } != 0);
        self.flush_unless_quiet();
    }

    fn should_stop(&self) -> bool {
        // SAFETY: guaranteed by the caller of `read`; an atomic has the layout of an `int`.
        let flag = unsafe { self.job.stop.cast::<AtomicI32>().as_ref() };
        self.stopped_by_callback.get() || flag.is_some_and(|flag| flag.load(Ordering::Relaxed) != 0)
    }

    fn download<T>(&self, fetch: impl FnOnce(Downloader<'_>) -> Result<T>) -> Result<T> {
        fetch(Downloader { quiet: self.job.quiet != 0, should_stop: &|| self.should_stop() })
    }

    fn train(&self) -> Result<Value> {
        self.flush_unless_quiet();
        let job = &self.job;
        let defaults = training_options(job.data, job.cfg, job.weights)?;
        let (thresh, iou_thresh) = self.thresholds(defaults.thresh, defaults.iou_thresh)?;
        let (cfg, weights) =
            self.download(|d| d.network(&defaults.cfg, defaults.weights.as_deref()))?;
        let options = TrainOptions {
            cfg,
            weights,
            hardware: hardware(&self.gpus()),
            threads: if_positive(job.threads),
            quiet: job.quiet != 0,
            clear: job.clear != 0,
            map: job.calc_map != 0 || job.patience > 0,
            patience: if_positive(job.patience).map(|evaluations| evaluations as u64),
            // SAFETY: guaranteed by the caller of `read`.
            seed: unsafe { job.seed.as_ref() }.copied(),
            thresh,
            iou_thresh,
            ..defaults
        };
        let report = &mut |progress: &Progress| self.report(&progress_json(progress));
        let summary = without_sigpipe(|| train::run(&options, report, &|| self.should_stop()))?;
        Ok(summary_json(&summary))
    }

    fn evaluate(&self) -> Result<Value> {
        self.flush_unless_quiet();
        let job = &self.job;
        let inference =
            model_options(job.cfg, job.weights, device(self.gpus()[0], if_positive(job.threads)))?;
        let (cfg, weights) =
            self.download(|d| d.network(&inference.cfg, inference.weights.as_deref()))?;
        let inference = InferenceOptions {
            cfg,
            weights,
            quiet: job.quiet != 0,
            letter_box: job.letter_box != 0,
            // SAFETY: guaranteed by the caller of `read`.
            tiling: unsafe { job.tiles.as_ref() }.map(Tiles::tiling).transpose()?,
            ..inference
        };
        let defaults = map_options(job.data, inference, job.points)?;
        let (threshold, iou_threshold) =
            self.thresholds(defaults.threshold, defaults.iou_threshold)?;
        let report = &mut |done, total| self.report(&json!({ "done": done, "total": total }));
        let options = MapOptions { threshold, iou_threshold, ..defaults };
        Ok(map::run(&options, report, &|| self.should_stop())?.json())
    }

    fn size(&self) -> Result<Option<Size>> {
        let side = |given| within(given, limits::SIDE, "a side of the input");
        match (side(self.job.width)?, side(self.job.height)?) {
            (Some(width), Some(height)) => Ok(Some(Size::new(width, height))),
            (None, None) => Ok(None),
            _ => Err(Error::new("the job has only one of width and height").remedy("set both")),
        }
    }

    fn init(&self) -> Result<Value> {
        self.flush_unless_quiet();
        let job = &self.job;
        let epochs = within(job.epochs, limits::EPOCHS, "epochs")?;
        let outcome = init::run(&InitOptions {
            folder: job.data.path("the folder")?,
            model: job.cfg.optional_path(),
            size: self.size()?,
            weights: job.weights.optional_path(),
            backbone: job.backbone.optional_path(),
            downloader: Downloader { quiet: job.quiet != 0, should_stop: &|| self.should_stop() },
            names: job.names.optional_path(),
            project: job.out_dir.optional_path(),
            batch: within(job.batch, limits::BATCH, "batch")?,
            length: epochs.map(|epochs| Length::Epochs(epochs as u64)),
            // SAFETY: guaranteed by the caller of `read`.
            seed: unsafe { job.seed.as_ref() }.map_or(0, |&seed| seed),
        })?;
        if job.quiet == 0 {
            outcome.print();
        }
        let project = &outcome.project;
        Ok(json!({
            "data": path_json(&project.data),
            "cfg": path_json(&project.cfg),
            "weights": project.weights.as_deref().map(path_json),
            "names": path_json(&project.names),
        }))
    }

    fn import(&self) -> Result<Value> {
        self.flush_unless_quiet();
        let (job, size) = (&self.job, self.size()?);
        let checkpoint = job.weights.path("the checkpoint")?;
        let checkpoint = self.download(|downloader| downloader.path(checkpoint))?;
        let folder = job.out_dir.optional_path().unwrap_or(Path::new(""));
        let outcome = import::run(&checkpoint, folder, size, false)?;
        if job.quiet == 0 {
            outcome.print();
        }
        Ok(json!({
            "cfg": path_json(&outcome.cfg),
            "weights": path_json(&outcome.weights),
            "names": path_json(&outcome.names),
            "licence": outcome.checkpoint.licence,
        }))
    }
}

/// Checks a field of a job, where 0 stands for the default.
fn within(given: c_int, most: usize, what: &str) -> Result<Option<usize>> {
    if count(given, what)? > most {
        return Err(
            Error::new(format!("{what} cannot be {given}")).remedy(format!("give at most {most}"))
        );
    }
    Ok(if_positive(given))
}

fn path_json(path: &Path) -> Value {
    path.display().to_string().into()
}

fn progress_json(progress: &Progress) -> Value {
    json!({
        "iteration": progress.iteration,
        "max_iterations": progress.max_iterations,
        "loss": f32_json(progress.loss.total),
        "average_loss": f32_json(progress.average_loss),
        "rate": f32_json(progress.rate),
        "images": progress.images,
        "hours_left": progress.hours_left,
        "map": progress.map.map(f32_json),
        "best_map": progress.best_map.map(f32_json),
        "epoch": progress.epoch.map(|epoch| epoch.number),
        "map50_95": progress.map50_95.map(f32_json),
        "best_map50_95": progress.best_map50_95.map(f32_json),
    })
}

fn summary_json(summary: &Summary) -> Value {
    json!({
        "ending": match summary.ending {
            Ending::Finished => "finished",
            Ending::Stopped => "stopped",
            Ending::NoImprovement => "no_improvement",
        },
        "iteration": summary.iteration,
        "weights": summary.weights.as_deref().map(path_json),
        "best_weights": summary.best_weights.as_deref().map(path_json),
        "average_loss": summary.average_loss.map(f32_json),
        "map": summary.map.map(f32_json),
        "best_map": summary.best_map.map(f32_json),
        "best_map50_95": summary.best_map50_95.map(f32_json),
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn darknet_train(job: *const Job) -> *mut c_char {
    // SAFETY: the header requires the caller to pass valid pointers.
    ffi_guard(|| to_c_string(unsafe { ValidJob::read(job) }?.train()?.to_string()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn darknet_evaluate(job: *const Job) -> *mut c_char {
    // SAFETY: the header requires the caller to pass valid pointers.
    ffi_guard(|| to_c_string(unsafe { ValidJob::read(job) }?.evaluate()?.to_string()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn darknet_init(job: *const Job) -> *mut c_char {
    // SAFETY: the header requires the caller to pass valid pointers.
    ffi_guard(|| to_c_string(unsafe { ValidJob::read(job) }?.init()?.to_string()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn darknet_import(job: *const Job) -> *mut c_char {
    // SAFETY: the header requires the caller to pass valid pointers.
    ffi_guard(|| to_c_string(unsafe { ValidJob::read(job) }?.import()?.to_string()))
}
