//! `init`, `detect_image`, `detect_mat` and `dispose`: a process-wide detector for C# programs.

use super::arguments::{self, CStrPtr, int, null_arg};
use super::boundary::{ffi_guard_free, ffi_guard_or, lock};
use super::c_types::{BoxContainer, PixelBox};
use super::devices::device;
use super::images::{OwnedImage, print_decode_warning};
use super::loaded_network::LoadedNetwork;
use crate::detect::{Detection, in_pixels};
use crate::error::{Error, Result};
use crate::geometry::{Rect, Size};
use crate::image::{Picture, resize_pixels};
use crate::model::Model;
use std::ffi::c_int;
use std::sync::Mutex;

/// Both thresholds are the defaults of the C++ `Detector`.
const MIN_SCORE: f32 = 0.2;
const NMS_THRESHOLD: f32 = 0.4;

static DETECTOR: Mutex<Option<LoadedNetwork>> = Mutex::new(None);

/// The batch is ignored: older callers do not pass it, and this detector runs one image at a time.
#[unsafe(no_mangle)]
extern "C" fn init(cfg: CStrPtr, weights: CStrPtr, gpu: c_int, _batch: c_int) -> c_int {
    ffi_guard_or(-1, || {
        let (cfg, weights) = (cfg.path("the cfg")?, weights.path("the weights")?);
        let mut detector = lock(&DETECTOR);
        // Free the old network first, so that two are never in memory together.
        *detector = None;
        *detector = Some(LoadedNetwork::load(cfg, Some(weights), Some(1), device(gpu, None))?);
        Ok(1)
    })
}

#[unsafe(no_mangle)]
extern "C" fn dispose() -> c_int {
    ffi_guard_free(|| *lock(&DETECTOR) = None);
    1
}

#[unsafe(no_mangle)]
extern "C" fn detect_image(path: CStrPtr, container: Option<&mut BoxContainer>) -> c_int {
    detect(container, |_| {
        let image = OwnedImage::load(path.path("the image")?, None, 3)?;
        Ok((image.planes().size, image))
    })
}

/// `len` is a `size_t` in the header, but some callers leave garbage in its upper 32 bits.
#[unsafe(no_mangle)]
unsafe extern "C" fn detect_mat(
    encoded: *const u8,
    len: u32,
    container: Option<&mut BoxContainer>,
) -> c_int {
    detect(container, |model| {
        // SAFETY: the header requires the caller to pass valid pointers.
        let encoded = unsafe { arguments::slice(encoded, len as usize, "the image") }?;
        let picture = print_decode_warning(Picture::decode(encoded, 3)?);
        let (original, input_size) = (picture.size(), model.net.input.size());
        if model.net.letter_box {
            return Ok((original, OwnedImage::from_pixels(picture.pixels(), original)?));
        }
        let mut resized = Picture::new(input_size, 3, 0);
        resize_pixels(picture.pixels(), input_size, resized.data_mut());
        Ok((original, OwnedImage::from_pixels(resized.pixels(), input_size)?))
    })
}

/// Fills `container` and returns the box count. `load` returns (original size, image to run on).
fn detect(
    container: Option<&mut BoxContainer>,
    load: impl FnOnce(&Model) -> Result<(Size, OwnedImage)>,
) -> c_int {
    ffi_guard_or(-1, || {
        let container = container.ok_or_else(|| null_arg("the container"))?;
        let mut detector = lock(&DETECTOR);
        let loaded = detector
            .as_mut()
            .ok_or_else(|| Error::new("there is no detector").remedy("call init first"))?;
        let (original, image) = load(&loaded.model)?;
        let size = image.planes().size;
        let found = loaded.classic_boxes(image.planes(), MIN_SCORE, NMS_THRESHOLD)?.iter();
        let boxes: Vec<_> = found.filter_map(|found| pixel_box(found, size, original)).collect();
        container.candidates.iter_mut().zip(&boxes).for_each(|(entry, found)| *entry = *found);
        Ok(int(boxes.len()))
    })
}

/// As in Darknet, coordinates are truncated twice: in pixels of `image`, then of `original`.
fn pixel_box(found: Detection<'_>, image: Size, original: Size) -> Option<PixelBox> {
    let (class, prob) = found.best()?;
    let Rect { x, y, w, h } =
        in_pixels(Rect { x: found.rect.left(), y: found.rect.top(), ..found.rect }, image);
    let scaled =
        |value: f32, from: usize, to: usize| (value.trunc() * (to as f32 / from as f32)) as u32;
    let [x, w] = [x, w].map(|value| scaled(value, image.width, original.width));
    let [y, h] = [y, h].map(|value| scaled(value, image.height, original.height));
    let (obj_id, [x_3d, y_3d, z_3d]) = (class as u32, [f32::NAN; 3]);
    Some(PixelBox { x, y, w, h, prob, obj_id, x_3d, y_3d, z_3d, ..PixelBox::default() })
}
