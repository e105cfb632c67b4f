//! The exported functions that take or make a `network`.

use super::arguments::{self, CStrPtr, count, if_positive, int, positive};
use super::boundary::{ffi_guard, ffi_guard_free, unsupported};
use super::c_types::{DetNumPair, Detection, Image, Layer, Network};
use super::detections;
use super::devices::{device, selected_device};
use super::hank_ai;
use super::heap::CArray;
use super::loaded_network::LoadedNetwork;
use super::registry::{NetworkPointer, register, unregister, with_network};
use crate::detect::{self, DetectionSettings, Uncertainty};
use crate::error::Result;
use crate::geometry::{Rect, Size};
use crate::objective::region::Region;
use std::ffi::c_int;

/// The length of the `map` argument, which selects classes from a YOLO9000 tree. Darknet fixes it.
const CLASS_MAP_LEN: usize = 200;

/// Registers the network, and returns a struct that the C caller must free.
fn register_on_heap(loaded: LoadedNetwork) -> Result<*mut Network> {
    let mut network = CArray::zeroed(1)?;
    network[0] = register(loaded);
    Ok(network.into_raw())
}

#[unsafe(no_mangle)]
extern "C" fn load_network(cfg: CStrPtr, weights: CStrPtr, clear: c_int) -> *mut Network {
    load_network_custom(cfg, weights, clear, 0)
}

#[unsafe(no_mangle)]
extern "C" fn load_network_custom(
    cfg: CStrPtr,
    weights: CStrPtr,
    clear: c_int,
    batch: c_int,
) -> *mut Network {
    ffi_guard(|| {
        let (cfg, weights) = (cfg.path("the cfg")?, weights.optional_path());
        let mut loaded = LoadedNetwork::load(cfg, weights, if_positive(batch), selected_device())?;
        if clear != 0 {
            loaded.set_seen(0);
        }
        register_on_heap(loaded)
    })
}

#[unsafe(no_mangle)]
extern "C" fn darknet_load(
    cfg: CStrPtr,
    weights: CStrPtr,
    batch: c_int,
    gpu: c_int,
    threads: c_int,
) -> *mut Network {
    ffi_guard(|| {
        let (cfg, weights) = (cfg.path("the cfg")?, weights.optional_path());
        let device = device(gpu, if_positive(threads));
        register_on_heap(LoadedNetwork::load(cfg, weights, if_positive(batch), device)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn parse_network_cfg_custom(cfg: CStrPtr, batch: c_int, _time_steps: c_int) -> Network {
    ffi_guard(|| {
        LoadedNetwork::load(cfg.path("the cfg")?, None, if_positive(batch), selected_device())
            .map(register)
    })
}

#[unsafe(no_mangle)]
extern "C" fn load_weights(network: NetworkPointer, weights: CStrPtr) {
    ffi_guard(|| network.with(|loaded| loaded.load_weights(weights.path("the weights")?)));
}

#[unsafe(no_mangle)]
extern "C" fn free_network(network: Network) {
    ffi_guard_free(|| unregister(network.layers));
}

#[unsafe(no_mangle)]
extern "C" fn free_network_ptr(network: NetworkPointer) {
    ffi_guard_free(|| network.free());
}

#[unsafe(no_mangle)]
extern "C" fn network_width(network: NetworkPointer) -> c_int {
    ffi_guard(|| network.with(|loaded| Ok(int(loaded.model.net.input.width))))
}

#[unsafe(no_mangle)]
extern "C" fn network_height(network: NetworkPointer) -> c_int {
    ffi_guard(|| network.with(|loaded| Ok(int(loaded.model.net.input.height))))
}

#[unsafe(no_mangle)]
extern "C" fn get_network_layer(network: NetworkPointer, index: c_int) -> *mut Layer {
    ffi_guard(|| network.with(|loaded| loaded.layer(index)))
}

#[unsafe(no_mangle)]
extern "C" fn set_batch_network(network: NetworkPointer, batch: c_int) {
    ffi_guard(|| network.with(|loaded| loaded.set_batch(positive(batch, "the batch")?)));
}

/// # Safety
/// `input` is NULL or points to `images` images of the network's size.
unsafe fn predict(
    loaded: &mut LoadedNetwork,
    input: *const f32,
    images: usize,
) -> Result<*mut f32> {
    let floats = images * loaded.model.net.input.elements();
    // SAFETY: guaranteed by this function's caller.
    let input = unsafe { arguments::slice(input, floats, "the input") };
    loaded.try_predict(|loaded| loaded.pass.forward(input?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn network_predict(network: Network, input: *const f32) -> *mut f32 {
    ffi_guard(|| {
        // SAFETY: the header requires the caller to pass valid pointers.
        with_network(network.layers, |loaded| unsafe { predict(loaded, input, loaded.batch()) })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn network_predict_ptr(network: NetworkPointer, input: *const f32) -> *mut f32 {
    // SAFETY: the header requires the caller to pass valid pointers.
    ffi_guard(|| network.with(|loaded| unsafe { predict(loaded, input, loaded.batch()) }))
}

fn predict_image(loaded: &mut LoadedNetwork, image: Image, letter_box: bool) -> Result<*mut f32> {
    let fit = loaded.classic_settings(0.0, letter_box).fit;
    loaded.try_predict(|loaded| {
        loaded.set_batch(1)?;
        loaded.resize_and_predict(image.planes()?, fit)
    })
}

#[unsafe(no_mangle)]
extern "C" fn network_predict_image(network: NetworkPointer, image: Image) -> *mut f32 {
    ffi_guard(|| network.with(|loaded| predict_image(loaded, image, false)))
}

#[unsafe(no_mangle)]
extern "C" fn network_predict_image_letterbox(network: NetworkPointer, image: Image) -> *mut f32 {
    ffi_guard(|| network.with(|loaded| predict_image(loaded, image, true)))
}

/// The arguments that `get_network_boxes` and `network_predict_batch` share.
struct BoxArguments {
    w: c_int,
    h: c_int,
    threshold: f32,
    map: *const u32,
    relative: c_int,
    letterbox: c_int,
}

impl BoxArguments {
    /// # Safety
    /// If the model has a class tree, `map` is NULL or points to `CLASS_MAP_LEN` class numbers.
    unsafe fn read(&self, loaded: &LoadedNetwork) -> Result<(Size, DetectionSettings)> {
        let mut regions = loaded.model.heads().filter_map(|(_, head)| head.downcast::<Region>());
        let uses_class_map = !self.map.is_null() && regions.any(|region| region.tree.is_some());
        let settings = DetectionSettings {
            in_pixels: self.relative == 0,
            // SAFETY: guaranteed by this function's caller.
            class_map: uses_class_map
                .then(|| unsafe { std::slice::from_raw_parts(self.map, CLASS_MAP_LEN) }.to_vec()),
            ..loaded.classic_settings(self.threshold, self.letterbox != 0)
        };
        Ok((Size::new(count(self.w, "the width")?, count(self.h, "the height")?), settings))
    }
}

fn array_and_length(found: DetNumPair, len: Option<&mut c_int>) -> *mut Detection {
    if let Some(len) = len {
        *len = found.num;
    }
    found.dets
}

#[unsafe(no_mangle)]
unsafe extern "C" fn get_network_boxes(
    network: NetworkPointer,
    w: c_int,
    h: c_int,
    threshold: f32,
    _hierarchy_threshold: f32,
    map: *const u32,
    relative: c_int,
    len: Option<&mut c_int>,
    letterbox: c_int,
) -> *mut Detection {
    let boxes = |loaded: &mut LoadedNetwork| {
        // SAFETY: the header requires the caller to pass valid pointers.
        let (size, settings) =
            unsafe { BoxArguments { w, h, threshold, map, relative, letterbox }.read(loaded) }?;
        detections::to_c(loaded.boxes(0, size, &settings).iter()).and_then(hank_ai::to_client)
    };
    array_and_length(ffi_guard(|| network.with(boxes)), len)
}

#[unsafe(no_mangle)]
extern "C" fn make_network_boxes(
    network: NetworkPointer,
    threshold: f32,
    len: Option<&mut c_int>,
) -> *mut Detection {
    let blank_boxes = |loaded: &mut LoadedNetwork| {
        let found = loaded.boxes(0, Size::default(), &loaded.classic_settings(threshold, false));
        let scores = &vec![0.0; found.classes()];
        detections::to_c(found.iter().map(|found| {
            let gaussian = found.gaussian.map(|old| Uncertainty { values: [0.0; 4], ..old });
            detect::Detection { rect: Rect::default(), objectness: 0.0, gaussian, scores, ..found }
        }))
        .and_then(hank_ai::to_client)
    };
    array_and_length(ffi_guard(|| network.with(blank_boxes)), len)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn network_predict_batch(
    network: NetworkPointer,
    input: Image,
    images: c_int,
    w: c_int,
    h: c_int,
    threshold: f32,
    _hierarchy_threshold: f32,
    map: *const u32,
    relative: c_int,
    letterbox: c_int,
) -> *mut DetNumPair {
    let boxes = |loaded: &mut LoadedNetwork| {
        let images = positive(images, "the batch")?;
        // SAFETY: the header requires the caller to pass valid pointers.
        let (size, settings) = unsafe {
            predict(loaded, input.data, images)?;
            BoxArguments { w, h, threshold, map, relative, letterbox }.read(loaded)?
        };
        CArray::try_from_items(
            (0..images).map(|image| detections::to_c(loaded.boxes(image, size, &settings).iter())),
        )
    };
    ffi_guard(|| network.with(boxes).map(CArray::into_raw))
}

/// For `detector.cpp` alone: `LoadedNetwork::classic_boxes`. Release it with `free_detections`.
#[unsafe(no_mangle)]
extern "C" fn darknet_classic_boxes(
    network: NetworkPointer,
    image: Image,
    threshold: f32,
    overlap: f32,
    len: Option<&mut c_int>,
) -> *mut Detection {
    let boxes = |loaded: &mut LoadedNetwork| {
        detections::to_c(loaded.classic_boxes(image.planes()?, threshold, overlap)?.iter())
    };
    array_and_length(ffi_guard(|| network.with(boxes)), len)
}

#[cfg(target_os = "linux")]
std::arch::global_asm!(".hidden darknet_classic_boxes");

// The next five functions do nothing: inference already folds batch norm and binarises weights, no
// layer is recurrent, and a `layer` owns no memory.

#[unsafe(no_mangle)]
extern "C" fn fuse_conv_batchnorm(_: Network) {}

#[unsafe(no_mangle)]
extern "C" fn calculate_binary_weights(_: Network) {}

#[unsafe(no_mangle)]
extern "C" fn reset_rnn(_: NetworkPointer) {}

#[unsafe(no_mangle)]
extern "C" fn free_layer(_: Layer) {}

#[unsafe(no_mangle)]
extern "C" fn free_layer_custom(_: Layer, _keep_descriptors: c_int) {}

#[unsafe(no_mangle)]
extern "C" fn optimize_picture(
    _: NetworkPointer,
    _: Image,
    _: c_int,
    _: f32,
    _: f32,
    _: f32,
    _: c_int,
) {
    unsupported("optimize_picture")
}

#[unsafe(no_mangle)]
extern "C" fn network_predict_gl_texture(_: NetworkPointer, _texture: u32) -> *mut f32 {
    unsupported("network_predict_gl_texture")
}
