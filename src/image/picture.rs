//! An upright image that owns its pixels, for work outside the loader.

use super::bit_depth::lost_detail;
use super::decode::convert_channels;
use super::encode::{write_commented_jpeg, write_png};
use super::{Area, DecodeRequest, Header, Orientation, Pixels, Planes, decode, write_jpeg};
use crate::error::{Error, Result, Warning};
use crate::geometry::Size;
use crate::os;
use std::fs;
use std::path::Path;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Picture {
    data: Vec<u8>,
    size: Size,
    channels: usize,
}

impl Picture {
    pub fn new(size: Size, channels: usize, fill: u8) -> Self {
        Self { data: vec![fill; size.area() * channels], size, channels }
    }

    /// Reads an image file. Warns if it is truncated, or if its detail is lost in 8 bits.
    pub fn open(path: &Path, channels: usize) -> Result<(Self, Option<Warning>)> {
        // First the header alone, so that a large file of another kind is never read.
        Header::read(path)?;
        let bytes = fs::read(path).map_err(|cause| Error::io("read the image", path, &cause))?;
        let (picture, warning) =
            Self::decode(&bytes, channels).map_err(|error| error.in_file(path))?;
        Ok((picture, warning.map(|warning| warning.in_file(path))))
    }

    pub fn decode(bytes: &[u8], channels: usize) -> Result<(Self, Option<Warning>)> {
        let (header, request) = (Header::from_bytes(bytes)?, DecodeRequest::whole(channels));
        let (length, mut data) = (request.buffer_bytes(&header), Vec::new());
        data.try_reserve_exact(length)
            .map_err(|_| Error::new(format!("cannot take {} MiB for the image", length >> 20)))?;
        data.resize(length, 0);
        decode(bytes, &header, request, usize::MAX, &mut data)?;
        let picture = if header.orientation == Orientation::UPRIGHT {
            data.truncate(header.size().area() * channels);
            Self { data, size: header.size(), channels }
        } else {
            Self::from_pixels(request.view(&header, &data))
        };
        let warning = header.warning().or_else(|| lost_detail(bytes, &header, picture.pixels()));
        Ok((picture, warning))
    }

    pub fn from_pixels(pixels: Pixels<'_>) -> Self {
        let data = pixels.upright_bytes().into_owned();
        Self { data, size: pixels.size(), channels: pixels.channels() }
    }

    pub fn of_area(pixels: Pixels<'_>, area: &Area) -> Self {
        let (all, channels) = (pixels.upright_bytes(), pixels.channels());
        let row = |y: usize| {
            let start = y * pixels.size().width + area.columns.start;
            &all[start * channels..][..area.columns.len() * channels]
        };
        let rows: Vec<_> = area.rows.clone().map(row).collect();
        Self { data: rows.concat(), size: area.size(), channels }
    }

    /// Converts planar floats to bytes, clipping to 0..=1 and keeping at most four channels.
    pub fn from_planes(planes: Planes<'_>) -> Self {
        let (area, channels) = (planes.size.area(), planes.channels.min(4));
        let level =
            |at: usize| (planes.data[at % channels * area + at / channels] * 255.0 + 0.5) as u8;
        Self { data: (0..area * channels).map(level).collect(), size: planes.size, channels }
    }

    #[must_use]
    pub fn into_channels(mut self, channels: usize) -> Self {
        let area = self.size.area();
        self.data.resize(area * channels.max(self.channels), 0);
        convert_channels(&mut self.data, area, self.channels, channels);
        self.data.truncate(area * channels);
        Self { channels, ..self }
    }

    pub fn size(&self) -> Size {
        self.size
    }

    pub fn channels(&self) -> usize {
        self.channels
    }

    pub fn pixels(&self) -> Pixels<'_> {
        Pixels::new(&self.data, self.size, self.channels)
    }

    pub fn data(&self) -> &[u8] {
        &self.data
    }

    pub fn data_mut(&mut self) -> &mut [u8] {
        &mut self.data
    }

    /// Writes a PNG if the name ends in `.png`, else a JPEG.
    pub fn save(&self, path: &Path, jpeg_quality: u8) -> Result<()> {
        self.save_with_comment(path, jpeg_quality, None)
    }

    pub fn save_with_comment(&self, path: &Path, quality: u8, comment: Option<&str>) -> Result<()> {
        let is_png = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("png"));
        os::write_atomically(path, |out| match comment {
            _ if is_png => write_png(self.pixels(), comment, out),
            Some(comment) => write_commented_jpeg(self.pixels(), quality, comment, out),
            None => write_jpeg(self.pixels(), quality, out),
        })
    }
}
