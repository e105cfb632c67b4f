//! The exported `load_*` functions, which load augmented training samples or a single image.

use super::arguments::{self, count, if_positive, int, null_arg, positive, require_fraction};
use super::boundary::{ffi_guard, ffi_guard_or};
use super::c_types::{DETECTION_DATA, Data, IMAGE_DATA, LETTERBOX_DATA, LoadArgs, Matrix};
use super::describe::{MIXUP, MOSAIC};
use super::heap::CArray;
use super::images::{self, OwnedImage, file_channels};
use super::registry::NetworkPointer;
use crate::error::{Error, Result};
use crate::geometry::{Rect, Truth};
use crate::image::{Fit, Pixels, resize_to_planes};
use crate::loader::{Dataset, Labels, SampleSettings, Sampler, ScanOptions};
use crate::model::Augment;
use crate::os;
use crate::report::warn;
use crate::rng::{Purpose, Rng};
use std::ffi::c_void;
use std::panic::resume_unwind;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

/// The number of floats at the start of each ground-truth box: x, y, w, h and class.
const TRUTH_FLOATS: usize = 5;
/// What a loading thread returns after a failure: `(void *)-1`.
const THREAD_FAILED: *mut c_void = std::ptr::without_provenance_mut(usize::MAX);

#[unsafe(no_mangle)]
extern "C" fn get_base_args(network: NetworkPointer) -> LoadArgs {
    ffi_guard(|| {
        let net = network.with(|loaded| Ok(loaded.to_c()))?;
        Ok(LoadArgs {
            w: net.w,
            h: net.h,
            size: net.w,
            min: net.min_crop,
            max: net.max_crop,
            aspect: net.aspect,
            exposure: net.exposure,
            saturation: net.saturation,
            hue: net.hue,
            ..LoadArgs::default()
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn load_data(arguments: LoadArgs) -> libc::pthread_t {
    extern "C" fn start(arguments: *mut c_void) -> *mut c_void {
        // SAFETY: the caller of `load_data` keeps the pointers valid until the thread is joined.
        unsafe { load_thread(arguments.cast()) }
    }
    ffi_guard(|| {
        let (arguments, mut thread) = (CArray::from_items([arguments])?, 0);
        // SAFETY: if the thread starts, it becomes the owner of `arguments`.
        match unsafe {
            libc::pthread_create(&mut thread, std::ptr::null(), start, arguments.as_raw().cast())
        } {
            0 => _ = arguments.into_raw(),
            code => return Err(spawn_error(std::io::Error::from_raw_os_error(code))),
        }
        Ok(thread)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn load_data_in_thread(arguments: LoadArgs) -> libc::pthread_t {
    // SAFETY: the header requires the caller to pass valid pointers.
    unsafe { load_data(LoadArgs { threads: 1, ..arguments }) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn load_thread(arguments: *mut LoadArgs) -> *mut c_void {
    ffi_guard_or(THREAD_FAILED, || {
        // SAFETY: the header requires a valid pointer, and valid pointers inside the struct.
        unsafe {
            load(&CArray::from_raw(arguments, 1).ok_or_else(|| null_arg("the load_args"))?[0])
        }?;
        Ok(std::ptr::null_mut())
    })
}

/// Does nothing: there is no thread pool, and each load joins the threads it starts.
#[unsafe(no_mangle)]
extern "C" fn free_load_threads(_: *mut c_void) {}

#[unsafe(no_mangle)]
unsafe extern "C" fn free_data(data: Data) {
    for matrix in [data.X, data.y] {
        // A `shallow` struct borrows its rows, so only the array of row pointers is freed.
        let owned_rows = if data.shallow == 0 { matrix.rows } else { 0 };
        // SAFETY: the header requires the caller to pass valid pointers.
        drop(unsafe { CArray::from_raw(matrix.vals, owned_rows) });
    }
}

/// # Safety
/// The pointers that `arguments.type` calls for are NULL or valid.
unsafe fn load(arguments: &LoadArgs) -> Result<()> {
    let fit = match arguments.r#type {
        IMAGE_DATA => Fit::Stretch,
        LETTERBOX_DATA => Fit::Letterbox,
        _ => {
            // SAFETY: guaranteed by this function's caller.
            return unsafe { write_results([arguments.d], || Ok([load_samples(arguments)?])) };
        }
    };
    let load = || {
        let original =
            OwnedImage::load(arguments.path.path("the image")?, None, file_channels(arguments.c)?)?;
        let resized =
            OwnedImage::resized(original.planes(), images::size(arguments.w, arguments.h)?, fit)?;
        Ok([original.into_raw(), resized.into_raw()])
    };
    // SAFETY: guaranteed by this function's caller.
    unsafe { write_results([arguments.im, arguments.resized], load) }
}

/// Writes the results of `make` through `outputs`, or zeroed structs if `make` fails.
///
/// # Safety
/// Each of `outputs` is NULL or writable.
unsafe fn write_results<T: Default, const N: usize>(
    outputs: [*mut T; N],
    make: impl FnOnce() -> Result<[T; N]>,
) -> Result<()> {
    if outputs.iter().any(|output| output.is_null()) {
        return Err(null_arg("the place for the result"));
    }
    let write = |values: [T; N]| {
        for (output, value) in outputs.into_iter().zip(values) {
            // SAFETY: guaranteed by this function's caller.
            unsafe { output.write(value) }
        }
    };
    write(std::array::from_fn(|_| T::default()));
    make().map(write)
}

/// # Safety
/// `arguments.paths` is NULL or points to `arguments.m` strings.
unsafe fn load_samples(arguments: &LoadArgs) -> Result<Data> {
    if arguments.r#type != DETECTION_DATA || arguments.track != 0 || arguments.contrastive != 0 {
        return Err(Error::new("loading this kind of data is unsupported").remedy(
            "use DETECTION_DATA without track or contrastive, IMAGE_DATA or LETTERBOX_DATA",
        ));
    }
    let (settings, samples) = (sample_settings(arguments)?, count(arguments.n, "n")?);
    let threads = if_positive(arguments.threads).unwrap_or(1).min(os::cpu_count());
    // SAFETY: guaranteed by this function's caller.
    let paths = unsafe { random_paths(arguments, settings.seed) }?;
    let dataset = scan_dataset(&paths, positive(arguments.classes, "classes")?, threads)?;
    let truth_size = count(arguments.truth_size, "truth_size")?.max(TRUTH_FLOATS);
    let columns = [
        images::float_count(settings.size, settings.channels)?,
        count(arguments.num_boxes, "num_boxes")? * truth_size,
    ];
    let mut rows = Vec::new();
    for _ in 0..samples {
        rows.push([CArray::zeroed(columns[0])?, CArray::zeroed(columns[1])?]);
    }
    let (mut pictures, mut labels) = (CArray::zeroed(samples)?, CArray::zeroed(samples)?);
    let (chunk_len, dataset) = (samples.div_ceil(threads).max(1), &dataset);
    thread::scope(|scope| {
        let mut workers = Vec::new();
        for (first, rows) in (0..).step_by(chunk_len).zip(rows.chunks_mut(chunk_len)) {
            let work = move || generate_samples(dataset, settings, first, truth_size, rows);
            workers.push(thread::Builder::new().spawn_scoped(scope, work).map_err(spawn_error)?);
        }
        let mut results = workers.into_iter().map(|worker| worker.join());
        results.try_for_each(|result| result.unwrap_or_else(|panic| resume_unwind(panic)))
    })?;
    for (index, [picture, label]) in rows.into_iter().enumerate() {
        (pictures[index], labels[index]) = (picture.into_raw(), label.into_raw());
    }
    let matrix = |rows: CArray<*mut f32>, columns| Matrix {
        rows: arguments.n,
        cols: int(columns),
        vals: rows.into_raw(),
    };
    Ok(Data { X: matrix(pictures, columns[0]), y: matrix(labels, columns[1]), ..Data::default() })
}

/// As in Darknet, the seed comes from libc's `rand`, and a scale factor of 0 means 1.
fn sample_settings(arguments: &LoadArgs) -> Result<SampleSettings> {
    let or_one = |factor: f32| if factor > 0.0 { factor } else { 1.0 };
    Ok(SampleSettings {
        // SAFETY: glibc's `rand` takes a lock.
        seed: unsafe { libc::rand() } as u64,
        size: images::size(arguments.w, arguments.h)?,
        channels: file_channels(arguments.c)?,
        letter_box: arguments.letter_box != 0,
        jitter: require_fraction(arguments.jitter, "jitter")?,
        resize: or_one(arguments.resize),
        fill: None,
        size_step: 1,
        max_boxes: None,
        augment: Augment {
            flip: arguments.flip != 0,
            mosaic: arguments.mixup >= MOSAIC,
            mosaic_bound: arguments.mosaic_bound != 0,
            mixup: arguments.mixup == MIXUP,
            saturation: or_one(arguments.saturation),
            exposure: or_one(arguments.exposure),
            hue: arguments.hue,
            blur: count(arguments.blur, "blur")? as u32,
            gaussian_noise: count(arguments.gaussian_noise, "gaussian_noise")? as u32,
            ..Augment::default()
        },
    })
}

/// Picks a random subset of the paths, so that each batch does not scan the whole list. The subset
/// has several images per sample, so samples seldom repeat an image.
///
/// # Safety
/// `arguments.paths` is NULL or points to `arguments.m` strings.
unsafe fn random_paths(arguments: &LoadArgs, seed: u64) -> Result<Vec<PathBuf>> {
    const IMAGES_PER_SAMPLE: usize = 8;
    // SAFETY: guaranteed by this function's caller.
    let all_paths = unsafe {
        arguments::slice(arguments.paths, positive(arguments.m, "m")?, "the array of paths")
    }?;
    let wanted = IMAGES_PER_SAMPLE * if_positive(arguments.n).unwrap_or(1);
    let mut rng = Rng::new(seed, Purpose::Sample, &[]);
    let pick = |index| if all_paths.len() <= wanted { index } else { rng.below(all_paths.len()) };
    let indices = (0..wanted.min(all_paths.len())).map(pick);
    indices.map(|index| Ok(all_paths[index].path("an image")?.to_owned())).collect()
}

fn scan_dataset(paths: &[PathBuf], classes: usize, threads: usize) -> Result<Arc<Dataset>> {
    let options = ScanOptions { classes, labels: Labels::Clipped, threads };
    let (dataset, findings) = Dataset::scan_paths(paths, &options, &mut |_, _| ())?;
    findings.warnings().iter().for_each(warn);
    findings.error().map_or(Ok(Arc::new(dataset)), Err)
}

/// Fills a row of `data.X` (the image) and a row of `data.y` (the boxes) for each sample.
fn generate_samples(
    dataset: &Arc<Dataset>,
    settings: SampleSettings,
    first_sample: u64,
    truth_size: usize,
    rows: &mut [[CArray<f32>; 2]],
) -> Result<()> {
    let SampleSettings { size, channels, .. } = settings;
    let mut sampler = Sampler::new(Arc::clone(dataset), settings, size)?;
    let mut pixels = CArray::<u8>::zeroed(size.area() * channels)?;
    for (sample, [planes, labels]) in (first_sample..).zip(rows) {
        let truths = sampler.sample(sample, 0, size, &mut pixels)?;
        for (entry, &Truth { rect: Rect { x, y, w, h }, class }) in
            labels.chunks_exact_mut(truth_size).zip(truths)
        {
            entry[..TRUTH_FLOATS].copy_from_slice(&[x, y, w, h, class as f32]);
        }
        resize_to_planes(Pixels::new(&pixels, size, channels), size, Fit::Stretch, planes);
    }
    Ok(())
}

fn spawn_error(cause: std::io::Error) -> Error {
    Error::new(format!("cannot start a thread: {cause}"))
}
