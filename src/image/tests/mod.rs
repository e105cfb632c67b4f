//! Image files as users have them, made here.

#[cfg(feature = "opencv")]
mod against_opencv;
mod files;
mod rare_files;
#[cfg(feature = "opencv")]
mod video;
mod zoom;

use super::{Picture, write_jpeg, write_png};
use crate::geometry::Size;
use crate::rng::{Purpose, Rng};

pub fn painted<const C: usize>(
    size: Size,
    mut colour: impl FnMut(usize, usize) -> [u8; C],
) -> Picture {
    let mut picture = Picture::new(size, C, 0);
    for (at, pixel) in picture.data_mut().as_chunks_mut().0.iter_mut().enumerate() {
        *pixel = colour(at % size.width, at / size.width);
    }
    picture
}

pub fn speckled(size: Size, channels: usize, seed: u64) -> Picture {
    let (mut picture, mut rng) =
        (Picture::new(size, channels, 0), Rng::new(seed, Purpose::TestData, &[]));
    picture.data_mut().fill_with(|| rng.bits() as u8);
    picture
}

pub fn jpeg(picture: &Picture) -> Vec<u8> {
    let mut file = Vec::new();
    write_jpeg(picture.pixels(), 90, &mut file).unwrap();
    file
}

pub fn png(picture: &Picture) -> Vec<u8> {
    let mut file = Vec::new();
    write_png(picture.pixels(), None, &mut file).unwrap();
    file
}

/// Grey or RGB. It takes no time to write or to read.
pub fn pnm(picture: &Picture) -> Vec<u8> {
    let (kind, Size { width, height }) =
        (if picture.channels() == 1 { 5 } else { 6 }, picture.size());
    [format!("P{kind}\n{width} {height}\n255\n").as_bytes(), picture.data()].concat()
}

fn segment(marker: u8, body: &[u8]) -> Vec<u8> {
    [&[0xff, marker], &(body.len() as u16 + 2).to_be_bytes(), body].concat()
}

pub fn with_exif(jpeg: &[u8], orientation: u8) -> Vec<u8> {
    let tag: &[u8] = b"Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0";
    [&jpeg[..2], &segment(0xe1, &[tag, &[orientation], &[0; 6]].concat()), &jpeg[2..]].concat()
}

pub fn greatest_difference(a: &[u8], b: &[u8]) -> u8 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| a.abs_diff(*b)).max().unwrap_or(0)
}
