//! An image on its way into the network: resized here, or passed as it is to a device that resizes.

use crate::error::{Error, Result};
use crate::geometry::Size;
use crate::image::{
    Area, Fit, Picture, Pixels, Planes, resize_pixels, resize_planes, resize_to_planes,
};
use crate::ops::{Shape, Source};
use bytemuck::{cast_slice, cast_slice_mut};

/// An input image of any size.
#[derive(Clone, Copy)]
pub enum Input<'a> {
    /// A picture with as many channels as the network's input.
    Picture(&'a Picture),
    /// A video frame. Like Darknet, we stretch frames with OpenCV's interpolation, unlike pictures.
    Frame(&'a Picture),
    /// Planar float channels. Those beyond the network's channel count are ignored, as in Darknet.
    Planes(Planes<'a>),
    /// Upright pixels with the network's channels, which stand for the `Planes` of their values
    /// over 255. With `is_reversed` they are BGR.
    Bytes { pixels: Pixels<'a>, is_reversed: bool },
}

/// A copy of a part of an [`Input`].
pub(super) enum Crop {
    Picture(Picture),
    Frame(Picture),
    Planes { data: Vec<f32>, size: Size, channels: usize },
    Bytes { picture: Picture, is_reversed: bool },
}

impl Crop {
    pub fn new(image: Input<'_>, area: &Area) -> Self {
        match image {
            Input::Picture(picture) => Self::Picture(Picture::of_area(picture.pixels(), area)),
            Input::Frame(frame) => Self::Frame(Picture::of_area(frame.pixels(), area)),
            Input::Bytes { pixels, is_reversed } => {
                Self::Bytes { picture: Picture::of_area(pixels, area), is_reversed }
            }
            Input::Planes(Planes { data, size, channels }) => {
                let planes = (0..channels).map(|channel| &data[channel * size.area()..]);
                let rows = planes.flat_map(|plane| {
                    area.rows.clone().map(|y| &plane[y * size.width..][area.columns.clone()])
                });
                Self::Planes {
                    data: rows.collect::<Vec<_>>().concat(),
                    size: area.size(),
                    channels,
                }
            }
        }
    }

    pub fn input(&self) -> Input<'_> {
        match *self {
            Self::Picture(ref picture) => Input::Picture(picture),
            Self::Frame(ref frame) => Input::Frame(frame),
            Self::Planes { ref data, size, channels } => {
                Input::Planes(Planes { data, size, channels })
            }
            Self::Bytes { ref picture, is_reversed } => {
                Input::Bytes { pixels: picture.pixels(), is_reversed }
            }
        }
    }
}

// In each function `shape` is the cfg's input.
impl<'a> Input<'a> {
    pub fn size(self) -> Size {
        match self {
            Self::Picture(picture) | Self::Frame(picture) => picture.size(),
            Self::Planes(planes) => planes.size,
            Self::Bytes { pixels, .. } => pixels.size(),
        }
    }

    pub(super) fn resize(self, shape: Shape, fit: Fit, target: &mut [f32]) -> Result<()> {
        let (size, channels) = (shape.size(), shape.channels);
        match self {
            Self::Frame(frame) if frame.channels() != channels => {
                Input::Frame(&frame.clone().into_channels(channels)).resize(shape, fit, target)?;
            }
            Self::Frame(frame) if fit == Fit::Stretch => {
                let mut resized = Picture::new(size, channels, 0);
                resize_pixels(frame.pixels(), size, resized.data_mut());
                resize_to_planes(resized.pixels(), size, fit, target);
            }
            Self::Picture(picture) | Self::Frame(picture) => {
                resize_to_planes(picture.pixels(), size, fit, target);
            }
            Self::Planes(Planes { channels: given, .. }) if given < channels => {
                return Err(Error::new(format!(
                    "the network takes {channels} channels, but the image has {given}"
                )));
            }
            Self::Planes(planes) => resize_planes(Planes { channels, ..planes }, size, fit, target),
            Self::Bytes { pixels, is_reversed } => {
                let mut data = Vec::new();
                data.try_reserve_exact(pixels.stored().len())
                    .map_err(|_| Error::new("there is no memory for the image as floats"))?;
                for channel in 0..channels {
                    let place = if is_reversed { channels - 1 - channel } else { channel };
                    data.extend(
                        pixels
                            .stored()
                            .chunks_exact(channels)
                            .map(|pixel| f32::from(pixel[place]) / 255.0),
                    );
                }
                resize_planes(
                    Planes { data: &data, size: pixels.size(), channels },
                    size,
                    fit,
                    target,
                );
            }
        }
        Ok(())
    }

    /// The image's own bytes, and how a device makes of them what `resize` does. `None` if only the
    /// host can.
    pub(super) fn as_source(self, shape: Shape, fit: Fit) -> Option<(&'a [u8], Source)> {
        let (bytes, is_planar) = match self {
            Self::Picture(picture) | Self::Frame(picture) => {
                ((picture.channels() == shape.channels).then(|| picture.data())?, false)
            }
            Self::Planes(planes) => {
                (cast_slice(planes.data.get(..planes.size.area() * shape.channels)?), true)
            }
            Self::Bytes { pixels, .. } => (pixels.stored(), false),
        };
        let is_stretched_frame = matches!(self, Self::Frame(_)) && fit == Fit::Stretch;
        let is_centred = is_stretched_frame || matches!(fit, Fit::Padded(_));
        let (size, area) = (self.size(), fit.area(self.size(), shape.size()));
        let axes = [(size.width, area.columns), (size.height, area.rows)];
        let mut source = Source { fill: fit.border()?, ..Source::new(axes, is_planar, is_centred) };
        if let Self::Bytes { is_reversed, .. } = self {
            (source.is_fixed_point, source.is_reversed) = (0, is_reversed.into());
        }
        (!bytes.is_empty()).then_some((bytes, source))
    }

    /// Puts the image at the start of `buffer`, for a device that resizes, and returns the bytes
    /// that it takes there. The buffer holds at least the network's input.
    pub(super) fn put(self, shape: Shape, fit: Fit, buffer: &mut [u8]) -> Result<(usize, Source)> {
        match (self, self.as_source(shape, fit)) {
            (_, Some((bytes, source))) if bytes.len() <= buffer.len() => {
                buffer[..bytes.len()].copy_from_slice(bytes);
                Ok((bytes.len(), source))
            }
            // OpenCV's resize gives bytes, a quarter as many to copy as floats.
            (Self::Picture(picture) | Self::Frame(picture), Some((_, source)))
                if source.is_fixed_point != 0 =>
            {
                let area = fit.area(picture.size(), shape.size());
                resize_pixels(picture.pixels(), area.size(), buffer);
                let bytes = area.size().area() * shape.channels;
                let axes = [area.columns, area.rows].map(|covered| (covered.len(), covered));
                Ok((bytes, Source { fill: source.fill, ..Source::new(axes, false, true) }))
            }
            _ => {
                let input = fit.input_size(self.size(), shape.size());
                let bytes = input.area() * shape.channels * size_of::<f32>();
                self.resize(shape, fit, cast_slice_mut(&mut buffer[..bytes]))?;
                let axes = [input.width, input.height].map(|side| (side, 0..side));
                Ok((bytes, Source::new(axes, true, true)))
            }
        }
    }
}
