//! Where an image of any size goes in a network's input, and how large that input is.

use super::Area;
use crate::geometry::Size;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    Stretch,
    /// Keeps the aspect ratio, centred on mid grey.
    Letterbox,
    /// Like `Letterbox`, but does not write the border.
    Inset,
    /// The letterbox of YOLOv5 and its successors: sizes are rounded, and pixels are interpolated
    /// as OpenCV does.
    Padded(Padding),
}

/// The grey of padding if the cfg names none: Darknet's 0.5, as a byte.
pub const DEFAULT_FILL: u8 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Padding {
    /// The border's grey level.
    pub fill: u8,
    /// Shrinks the input to the least multiple of this that holds the image.
    pub stride: Option<usize>,
    /// Leaves at least half a stride of border, even beyond the cfg's size, and rounds the image's
    /// size up. Published scores of these detectors are measured so.
    pub margin: bool,
    /// The input's size, if it is not the least that holds the image.
    input: Option<Size>,
}

/// The span that an image covers on one axis of the input, in the input's pixels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub start: f32,
    pub length: f32,
}

/// The largest size within `target` that has the aspect ratio of `source`.
pub fn letterbox_size(source: Size, target: Size) -> Size {
    let (width, height) = (source.width.max(1), source.height.max(1));
    if target.width * height < target.height * width {
        Size::new(target.width, (height * target.width / width).max(1))
    } else {
        Size::new((width * target.height / height).max(1), target.height)
    }
}

// In each function `size` is the cfg's size, and `source` the image's.
impl Fit {
    pub fn input_size(self, source: Size, size: Size) -> Size {
        let Self::Padded(padding) = self else { return size };
        let content = padding.content(source, size);
        padding.input.unwrap_or(Size::new(
            padding.side(content.width, size.width),
            padding.side(content.height, size.height),
        ))
    }

    /// Every size that `input_size` can give, the largest first.
    pub fn input_sizes(self, size: Size) -> Vec<Size> {
        let Self::Padded(padding) = self else { return vec![size] };
        let sides = |full| (1..=full).rev().map(move |content| padding.side(content, full));
        let largest = self.input_size(size, size);
        let lower = sides(size.height).map(|height| Size { height, ..largest });
        let narrower = sides(size.width).map(|width| Size { width, ..largest });
        let mut sizes: Vec<_> = lower.chain(narrower.filter(|&other| other != largest)).collect();
        sizes.dedup();
        sizes
    }

    /// Whether the input's size depends on the image.
    pub const fn varies(self) -> bool {
        matches!(self, Self::Padded(Padding { stride: Some(_), .. }))
    }

    /// The same letterbox, in an input that always has the cfg's size.
    #[must_use]
    pub const fn fixed(self) -> Self {
        match self {
            Self::Padded(Padding { fill, .. }) => Self::Padded(Padding::new(fill, None)),
            other => other,
        }
    }

    /// The same resize, centred in an `input` that is no smaller than `input_size` gives.
    #[must_use]
    pub const fn padded_to(self, input: Size) -> Self {
        match self {
            Self::Padded(padding) => Self::Padded(Padding { input: Some(input), ..padding }),
            other => other,
        }
    }

    /// The pixels of the input that the image is resized to.
    pub fn area(self, source: Size, size: Size) -> Area {
        let content = match self {
            Self::Stretch => size,
            Self::Letterbox | Self::Inset => letterbox_size(source, size),
            Self::Padded(padding) => padding.content(source, size),
        };
        let input = self.input_size(source, size);
        Area::at((input.width - content.width) / 2, (input.height - content.height) / 2, content)
    }

    /// The spans, across and down, by which boxes are mapped back to the image. They differ from
    /// `area` by less than a pixel, as they do in the programs whose results we reproduce.
    pub fn spans(self, source: Size, size: Size) -> [Span; 2] {
        let Area { columns, rows } = self.area(source, size);
        [(columns, size.width), (rows, size.height)].map(|(pixels, side)| {
            let length = pixels.len() as f32;
            match self {
                Self::Padded(_) => Span { start: pixels.start as f32, length },
                _ => Span { start: (side as f32 - length) / 2.0, length },
            }
        })
    }
}

impl Padding {
    pub const fn new(fill: u8, stride: Option<usize>) -> Self {
        Self { fill, stride, margin: false, input: None }
    }

    fn content(self, source: Size, size: Size) -> Size {
        let (width, height) = (source.width.max(1) as f64, source.height.max(1) as f64);
        let ratio = (size.width as f64 / width).min(size.height as f64 / height);
        let round = if self.margin { f64::ceil } else { f64::round_ties_even };
        let side = |length: f64, most| (round(length * ratio) as usize).clamp(1, most);
        Size::new(side(width, size.width), side(height, size.height))
    }

    /// A side of the input, for an image that covers `content` of the cfg's `full` pixels.
    fn side(self, content: usize, full: usize) -> usize {
        match self.stride {
            None => full,
            Some(stride) if self.margin => (content + stride / 2).next_multiple_of(stride),
            Some(stride) => content.next_multiple_of(stride).min(full),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rng::{Purpose, Rng};

    fn padded(margin: bool) -> Fit {
        Fit::Padded(Padding { margin, ..Padding::new(114, Some(32)) })
    }

    #[test]
    fn the_input_is_the_least_multiple_of_the_stride_that_fits() {
        let (size, vga) = (Size::new(640, 640), Size::new(640, 480));
        assert_eq!(padded(false).input_size(vga, size), vga);
        assert_eq!(padded(true).input_size(vga, size), Size::new(672, 512));
        assert_eq!(padded(true).fixed().input_size(vga, size), size);
        // 333 x 640 / 500 is 426.24, and the odd pixel of the border goes to the right.
        let tall = Size::new(333, 500);
        assert_eq!(padded(false).area(tall, size), Area::at(11, 0, Size::new(426, 640)));
        assert_eq!(padded(true).area(tall, size), Area::at(10, 16, Size::new(427, 640)));
        assert_eq!(padded(false).input_sizes(size).len(), 39);
    }

    #[test]
    fn every_image_gets_one_of_the_listed_sizes() {
        let mut rng = Rng::new(5, Purpose::TestData, &[]);
        for size in [Size::new(640, 640), Size::new(96, 224), Size::new(100, 32)] {
            for fit in [padded(false), padded(true), padded(true).fixed(), Fit::Letterbox] {
                let sizes = fit.input_sizes(size);
                for _ in 0..300 {
                    let [width, height] = [(); 2].map(|()| rng.uniform(0.0, 9.0).exp() as usize);
                    let source = Size::new(width, height);
                    let (input, area) = (fit.input_size(source, size), fit.area(source, size));
                    assert!(sizes.contains(&input), "{source:?} in {size:?}");
                    assert!(input.width <= sizes[0].width && input.height <= sizes[0].height);
                    assert_eq!(area.intersect(&Area::whole(input)), area);
                }
            }
        }
    }
}
