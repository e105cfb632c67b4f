//! `darknet_detect` and its variants: images in, and the boxes that NMS kept out.

use super::arguments::{self, count, require_fraction};
use super::boundary::ffi_guard;
use super::c_types::{ByteImage, DetNumPair, Image, Tiles};
use super::detections;
use super::heap::CArray;
use super::loaded_network::LoadedNetwork;
use super::registry::NetworkPointer;
use crate::detect::{self, DetectionSettings, Input, Nms, Tiling};
use crate::error::Result;
use crate::geometry::Size;
use crate::image::Fit;
use crate::model::Model;
use std::ffi::c_int;

/// As an argument, leaves a setting to the cfg.
const CFG_DEFAULT: f32 = -1.0;

impl Tiles {
    pub fn tiling(&self) -> Result<Tiling> {
        let [width, height] = [self.w, self.h].map(|side| count(side, "a tile's side"));
        Tiling::new(Size::new(width?, height?), self.overlap)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn darknet_detect(
    network: NetworkPointer,
    images: *const Image,
    len: c_int,
    threshold: f32,
    nms: f32,
    letterbox: c_int,
) -> *mut DetNumPair {
    // SAFETY: the header requires the caller to pass valid pointers.
    unsafe { darknet_detect_tiled(network, images, len, threshold, nms, letterbox, None) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn darknet_detect_bytes(
    network: NetworkPointer,
    images: *const ByteImage,
    len: c_int,
    threshold: f32,
    nms: f32,
    letterbox: c_int,
) -> *mut DetNumPair {
    // SAFETY: the header requires the caller to pass valid pointers.
    unsafe { darknet_detect_bytes_tiled(network, images, len, threshold, nms, letterbox, None) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn darknet_detect_tiled(
    network: NetworkPointer,
    images: *const Image,
    len: c_int,
    threshold: f32,
    nms_threshold: f32,
    letterbox: c_int,
    tiles: Option<&Tiles>,
) -> *mut DetNumPair {
    let boxes = |loaded: &mut LoadedNetwork| {
        // SAFETY: the header requires the caller to pass valid pointers.
        let images =
            unsafe { arguments::slice(images, count(len, "the count")?, "the array of images") }?;
        let images = images.iter().map(|image| image.planes().map(Input::Planes));
        let settings =
            detection_settings(&loaded.model, threshold, nms_threshold, letterbox, tiles)?;
        detect_in_batches(loaded, &images.collect::<Result<Vec<_>>>()?, &settings)
    };
    ffi_guard(|| network.with(boxes).map(CArray::into_raw))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn darknet_detect_bytes_tiled(
    network: NetworkPointer,
    images: *const ByteImage,
    len: c_int,
    threshold: f32,
    nms_threshold: f32,
    letterbox: c_int,
    tiles: Option<&Tiles>,
) -> *mut DetNumPair {
    let boxes = |loaded: &mut LoadedNetwork| {
        // SAFETY: the header requires the caller to pass valid pointers.
        let images =
            unsafe { arguments::slice(images, count(len, "the count")?, "the array of images") }?;
        let channels = loaded.model.net.input.channels;
        let images = images.iter().map(|image| image.input(channels));
        let settings =
            detection_settings(&loaded.model, threshold, nms_threshold, letterbox, tiles)?;
        detect_in_batches(loaded, &images.collect::<Result<Vec<_>>>()?, &settings)
    };
    ffi_guard(|| network.with(boxes).map(CArray::into_raw))
}

fn detection_settings(
    model: &Model,
    threshold: f32,
    nms_threshold: f32,
    letterbox: c_int,
    tiles: Option<&Tiles>,
) -> Result<DetectionSettings> {
    require_fraction(threshold, "the threshold")?;
    let nms = (nms_threshold != CFG_DEFAULT).then_some(nms_threshold);
    require_fraction(nms.unwrap_or(0.0), "the threshold of NMS")?;
    model.detector()?;
    let mut settings = DetectionSettings::new(model, threshold, nms);
    if letterbox >= 0 {
        settings.fit = if letterbox > 0 { detect::letterbox(&model.net) } else { Fit::Stretch };
    }
    if nms_threshold == 0.0 {
        settings.nms = Nms::Off;
    }
    Ok(DetectionSettings { tiling: tiles.map(Tiles::tiling).transpose()?, ..settings })
}

fn detect_in_batches(
    loaded: &mut LoadedNetwork,
    images: &[Input<'_>],
    settings: &DetectionSettings,
) -> Result<CArray<DetNumPair>> {
    let mut results = CArray::zeroed(images.len())?;
    loaded.detect(images, settings, &mut |index, found| {
        // Scale to pixels after NMS, since scaling changes the distances that DIoU measures.
        found.scale(images[index].size());
        let kept: Vec<_> = found.iter().filter(|found| found.best().is_some()).collect();
        results[index] = detections::to_c(kept.into_iter())?;
        Ok(())
    })?;
    Ok(results)
}
