//! Exported functions that load, save and transform the C struct `image`.

use super::arguments::{self, CStrPtr, if_positive, int, null_arg, positive};
use super::boundary::{ffi_guard, lock};
use super::c_types::{ByteImage, Image};
use super::heap::{CArray, Element};
use crate::detect::Input;
use crate::error::{Error, Result, Warning};
use crate::format::limits;
use crate::geometry::Size;
use crate::image::{Fit, Picture, Pixels, Planes, Window, resize_planes, resize_to_planes};
use crate::report::warn;
use std::collections::btree_map::{BTreeMap, Entry};
use std::ffi::c_int;
use std::path::Path;
use std::sync::Mutex;

const JPEG_QUALITY: u8 = 80;

/// A planar float image that is freed on drop, unless `into_raw` passes it to the C caller.
pub struct OwnedImage {
    data: CArray<f32>,
    size: Size,
    channels: usize,
}

impl OwnedImage {
    fn new(size: Size, channels: usize) -> Result<Self> {
        Ok(Self { data: CArray::zeroed(float_count(size, channels)?)?, size, channels })
    }

    pub fn from_pixels(pixels: Pixels<'_>, size: Size) -> Result<Self> {
        let mut image = Self::new(size, pixels.channels())?;
        resize_to_planes(pixels, size, Fit::Stretch, &mut image.data);
        Ok(image)
    }

    pub fn resized(source: Planes<'_>, size: Size, fit: Fit) -> Result<Self> {
        let mut image = Self::new(size, source.channels)?;
        resize_planes(source, size, fit, &mut image.data);
        Ok(image)
    }

    /// Decodes an image file, and stretches it to `size` if one is given.
    pub fn load(path: &Path, size: Option<Size>, channels: usize) -> Result<Self> {
        let picture = print_decode_warning(Picture::open(path, channels)?);
        Self::from_pixels(picture.pixels(), size.unwrap_or(picture.size()))
    }

    pub fn planes(&self) -> Planes<'_> {
        Planes { data: &self.data, size: self.size, channels: self.channels }
    }

    pub fn into_raw(self) -> Image {
        let Self { data, size, channels } = self;
        Image { w: int(size.width), h: int(size.height), c: int(channels), data: data.into_raw() }
    }
}

pub fn print_decode_warning((picture, warning): (Picture, Option<Warning>)) -> Picture {
    warning.iter().for_each(warn);
    picture
}

pub fn size(w: c_int, h: c_int) -> Result<Size> {
    Ok(Size::new(positive(w, "the image's width")?, positive(h, "the image's height")?))
}

/// Returns the number of channels to decode a file to. As in Darknet, `c = 0` means RGB.
pub fn file_channels(c: c_int) -> Result<usize> {
    match c {
        0 | 3 => Ok(3),
        1 | 4 => Ok(c as usize),
        _ => {
            Err(Error::new(format!("cannot load an image with {c} channels"))
                .remedy("use 1, 3 or 4"))
        }
    }
}

/// Counts the floats in an image. Refuses a huge image, since C indexes images with an `int`.
pub fn float_count(size: Size, channels: usize) -> Result<usize> {
    let values = size.area().saturating_mul(channels);
    if values > limits::TENSOR_ELEMENTS {
        let Size { width, height } = size;
        let cause = format!("an image of {width} x {height} x {channels} is too large");
        return Err(Error::new(cause));
    }
    Ok(values)
}

/// These methods trust that `data`, unless NULL, holds `w * h * c` floats. The header requires that
/// of C callers, and [`OwnedImage::into_raw`] guarantees it.
impl Image {
    fn shape(&self) -> Result<(Size, usize)> {
        if self.data.is_null() {
            return Err(null_arg("the image's data"));
        }
        Ok((size(self.w, self.h)?, positive(self.c, "the image's number of channels")?))
    }

    pub fn planes(&self) -> Result<Planes<'_>> {
        let (size, channels) = self.shape()?;
        // SAFETY: the header requires the caller to pass valid pointers.
        let data =
            unsafe { arguments::slice(self.data, float_count(size, channels)?, "the image") }?;
        Ok(Planes { data, size, channels })
    }

    /// Returns the image's floats, and the number of floats in one plane.
    pub fn values_mut(&mut self) -> Result<(&mut [f32], usize)> {
        let (size, channels) = self.shape()?;
        // SAFETY: the header requires the caller to pass valid pointers.
        let data =
            unsafe { arguments::slice_mut(self.data, float_count(size, channels)?, "the image") }?;
        Ok((data, size.area()))
    }
}

impl ByteImage {
    /// `channels` are the network's.
    pub fn input(&self, channels: usize) -> Result<Input<'_>> {
        let size = size(self.w, self.h)?;
        if self.c != int(channels) || channels > 4 {
            let cause =
                format!("the network takes {channels} channels, and the image has {}", self.c);
            return Err(Error::new(cause).remedy("bytes need the network's channels, at most 4"));
        }
        if self.bgr != 0 && channels != 3 {
            return Err(Error::new(format!("an image of {channels} channels cannot be BGR")));
        }
        // SAFETY: the header requires the caller to pass valid pointers.
        let data =
            unsafe { arguments::slice(self.data, float_count(size, channels)?, "the image") }?;
        Ok(Input::Bytes { pixels: Pixels::new(data, size, channels), is_reversed: self.bgr != 0 })
    }
}

#[unsafe(no_mangle)]
extern "C" fn make_image(w: c_int, h: c_int, c: c_int) -> Image {
    ffi_guard(|| {
        Ok(OwnedImage::new(size(w, h)?, positive(c, "the number of channels")?)?.into_raw())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free_image(mut image: Image) {
    // SAFETY: the header requires the caller to pass valid pointers.
    unsafe { image.data.free_contents() }
}

#[unsafe(no_mangle)]
pub extern "C" fn load_image(path: CStrPtr, w: c_int, h: c_int, c: c_int) -> Image {
    ffi_guard(|| {
        let size = if_positive(w).zip(if_positive(h)).map(|(w, h)| Size::new(w, h));
        Ok(OwnedImage::load(path.path("the image")?, size, file_channels(c)?)?.into_raw())
    })
}

#[unsafe(no_mangle)]
extern "C" fn load_image_color(path: CStrPtr, w: c_int, h: c_int) -> Image {
    load_image(path, w, h, 3)
}

#[unsafe(no_mangle)]
extern "C" fn save_image(image: Image, name: CStrPtr) {
    ffi_guard(|| {
        let path = name.path("the image")?.with_added_extension("jpg");
        let picture = Picture::from_planes(image.planes()?);
        picture.save(&path, JPEG_QUALITY)
    });
}

#[unsafe(no_mangle)]
extern "C" fn show_image_cv(image: Image, title: CStrPtr) {
    static WINDOWS: Mutex<BTreeMap<String, Window>> = Mutex::new(BTreeMap::new());
    ffi_guard(|| {
        let picture = Picture::from_planes(image.planes()?);
        let title = title.text().ok_or_else(|| null_arg("the window's name"))?;
        let mut windows = lock(&WINDOWS);
        let window = match windows.entry(title.to_string()) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(entry) => entry.insert(Window::open(&title)?),
        };
        window.show(picture.pixels());
        Ok(())
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn copy_image_from_bytes(mut image: Image, bytes: *const u8) {
    ffi_guard(|| {
        let (values, area) = image.values_mut()?;
        let channels = values.len() / area;
        // SAFETY: the header requires the caller to pass valid pointers.
        let bytes = unsafe { arguments::slice(bytes, values.len(), "the array of bytes") }?;
        for (channel, plane) in values.chunks_exact_mut(area).enumerate() {
            for (value, pixel) in plane.iter_mut().zip(bytes.chunks_exact(channels)) {
                *value = f32::from(pixel[channel]) / 255.0;
            }
        }
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn copy_image(image: Image) -> Image {
    crop_image(image, 0, 0, image.w, image.h)
}

#[unsafe(no_mangle)]
extern "C" fn resize_image(image: Image, w: c_int, h: c_int) -> Image {
    ffi_guard(|| Ok(OwnedImage::resized(image.planes()?, size(w, h)?, Fit::Stretch)?.into_raw()))
}

#[unsafe(no_mangle)]
extern "C" fn letterbox_image(image: Image, w: c_int, h: c_int) -> Image {
    ffi_guard(|| Ok(OwnedImage::resized(image.planes()?, size(w, h)?, Fit::Letterbox)?.into_raw()))
}

#[unsafe(no_mangle)]
extern "C" fn letterbox_image_into(image: Image, w: c_int, h: c_int, mut target: Image) {
    ffi_guard(|| {
        let (source, size) = (image.planes()?, size(w, h)?);
        if target.shape()? != (size, source.channels) || target.data == image.data {
            let shape = format!("{w} x {h} x {}", source.channels);
            return Err(Error::new(format!("the target is not another {shape} image")));
        }
        resize_planes(source, size, Fit::Inset, target.values_mut()?.0);
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn resize_min(image: Image, shorter_side: c_int) -> Image {
    ffi_guard(|| {
        let source = image.planes()?;
        let Size { width, height } = source.size;
        let shorter_side = positive(shorter_side, "the shorter side")?;
        let scaled = |side| int(side * shorter_side / width.min(height));
        let size = size(scaled(width), scaled(height))?;
        if size == source.size {
            return Ok(image);
        }
        Ok(OwnedImage::resized(source, size, Fit::Stretch)?.into_raw())
    })
}

#[unsafe(no_mangle)]
extern "C" fn crop_image(image: Image, left: c_int, top: c_int, w: c_int, h: c_int) -> Image {
    ffi_guard(|| Ok(crop(image.planes()?, left, top, size(w, h)?)?.into_raw()))
}

fn crop(source: Planes<'_>, left: c_int, top: c_int, size: Size) -> Result<OwnedImage> {
    let clamped = |start: c_int, offset: usize, length: usize| {
        offset.saturating_add_signed(start as isize).min(length - 1)
    };
    let Size { width, height } = source.size;
    let mut cropped = OwnedImage::new(size, source.channels)?;
    for (index, row) in cropped.data.chunks_exact_mut(size.width).enumerate() {
        let (plane, y) = (index / size.height, clamped(top, index % size.height, height));
        let from = &source.data[(plane * height + y) * width..];
        row.iter_mut().enumerate().for_each(|(x, value)| *value = from[clamped(left, x, width)]);
    }
    Ok(cropped)
}

#[unsafe(no_mangle)]
extern "C" fn rgbgr_image(mut image: Image) {
    ffi_guard(|| {
        let (values, area) = image.values_mut()?;
        let mut planes = values.chunks_exact_mut(area);
        if let (Some(red), Some(blue)) = (planes.next(), planes.nth(1)) {
            red.swap_with_slice(blue);
        }
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn quantize_image(mut image: Image) {
    ffi_guard(|| {
        let quantize = |value: &mut f32| *value = ((*value * 255.0).trunc() + 0.5) / 255.0;
        image.values_mut()?.0.iter_mut().for_each(quantize);
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn make_image_red(mut image: Image) {
    ffi_guard(|| image.values_mut().map(|(values, area)| sum_into_first_plane(values, area)));
}

fn sum_into_first_plane(values: &mut [f32], area: usize) {
    let (first, others) = values.split_at_mut(area);
    for plane in others.chunks_exact_mut(area) {
        first.iter_mut().zip(plane).for_each(|(sum, value)| *sum += std::mem::take(value));
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn make_attention_image(
    _values: c_int,
    gradient: *mut f32,
    input: *mut f32,
    w: c_int,
    h: c_int,
    c: c_int,
    alpha: f32,
) -> Image {
    ffi_guard(|| {
        let mut heat = heat_map(Image { w, h, c, data: gradient })?;
        let input = Image { w, h, c, data: input };
        for (value, input) in heat.data.iter_mut().zip(input.planes()?.data) {
            *value = alpha * *value + (1.0 - alpha) * input;
        }
        Ok(heat.into_raw())
    })
}

/// Computes |gradient - mean| per pixel, then blurs it by downscaling by `SHRINK` and upscaling.
fn heat_map(mut gradient: Image) -> Result<OwnedImage> {
    const GAIN: f32 = 4.0;
    const SHRINK: usize = 4;
    let (values, area) = gradient.values_mut()?;
    sum_into_first_plane(values, area);
    let extreme = |pick: fn(f32, f32) -> f32| values.iter().copied().fold(f32::NAN, pick);
    let range = (extreme(f32::max) - extreme(f32::min)).max(f32::MIN_POSITIVE);
    let mean = values.iter().sum::<f32>() / values.len() as f32;
    values.iter_mut().for_each(|value| *value = (*value - mean).abs() / range * GAIN);
    let unblurred = gradient.planes()?;
    let small =
        Size::new((unblurred.size.width / SHRINK).max(1), (unblurred.size.height / SHRINK).max(1));
    let small = OwnedImage::resized(unblurred, small, Fit::Stretch)?;
    OwnedImage::resized(small.planes(), unblurred.size, Fit::Stretch)
}
