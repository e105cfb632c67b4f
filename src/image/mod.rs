//! Decoding, resizing, encoding, drawing and video. The only user of OpenCV.

mod bit_depth;
mod decode;
mod draw;
mod encode;
mod excerpt;
mod exif;
mod filter;
mod fit;
mod header;
#[cfg(all(feature = "opencv", target_os = "linux"))]
mod hidden_symbols;
mod orientation;
mod picture;
mod pixels;
mod resize;
mod taps;
#[cfg(test)]
pub(crate) mod tests;
mod text;
mod video;
mod warp;
mod zoom;

pub use crate::ops::ColourShift;
pub use bit_depth::RESCALE_REMEDY;
pub use decode::{DecodeRequest, check_channels, decode};
pub use draw::{Colour, Point, class_colour};
pub use encode::{write_jpeg, write_png};
pub use excerpt::{Excerpt, FindTaps};
pub use filter::{Blur, add_noise};
pub use fit::{DEFAULT_FILL, Fit, Padding, Span, letterbox_size};
pub use header::Header;
pub use orientation::Orientation;
pub use picture::Picture;
pub use pixels::{Area, Canvas, Pixels};
pub use resize::{Planes, resize_planes, resize_to_planes};
pub use text::text_width;
pub use video::{VideoReader, VideoSource, VideoWriter, Window};
pub use warp::{Crop, Warp, resize_pixels};
pub use zoom::Zoom;

pub const HAS_OPENCV: bool = cfg!(feature = "opencv");

/// OpenCV's version, such as "4.6.0", or `None` in a build without it.
pub fn opencv_version() -> Option<String> {
    #[cfg(feature = "opencv")]
    return opencv::core::get_version_string().ok();
    #[cfg(not(feature = "opencv"))]
    None
}
