//! Zooming in one pass, against two bilinear passes in floats.

use super::{greatest_difference, painted, speckled};
use crate::geometry::Size;
use crate::image::{Area, Canvas, ColourShift, Orientation, Picture, Pixels, Span, Zoom};
use crate::rng::{Purpose, Rng};

fn zoomed(zoom: &Zoom, source: Pixels<'_>, size: Size, area: &Area) -> Picture {
    let channels = source.channels();
    let mut line = vec![0; Zoom::line_bytes(source.stored_size().width * channels)];
    let mut result = Picture::new(size, channels, 7);
    let mut canvas = Canvas::new(result.data_mut(), size, channels);
    zoom.render(source, area, &mut line, &mut canvas.part(area));
    result
}

fn filling(size: Size, resized: Size, colour: ColourShift) -> Zoom {
    let spans = [size.width, size.height].map(|side| Span { start: 0.0, length: side as f32 });
    Zoom { resized, spans, colour }
}

/// Samples an image at a point that is given in fractions of its size.
fn bilinear(size: Size, point: [f64; 2], pixel: impl Fn(usize, usize) -> f64) -> f64 {
    let [across, down] = [(point[0], size.width), (point[1], size.height)].map(|(at, side)| {
        let at = (at * side as f64 - 0.5).clamp(0.0, side as f64 - 1.0);
        [(at.floor() as usize, 1.0 - at.fract()), (at.ceil() as usize, at.fract())]
    });
    across.iter().flat_map(|&(x, a)| down.map(|(y, b)| a * b * pixel(x, y))).sum()
}

fn in_two_passes(zoom: &Zoom, source: Pixels<'_>, size: Size, area: &Area) -> Picture {
    let (resized, channels) = (zoom.resized, source.channels());
    let mut result = Picture::new(size, channels, 7);
    for (at, value) in result.data_mut().iter_mut().enumerate() {
        let (x, y) = (at / channels % size.width, at / channels / size.width);
        let resized_pixel = |x: usize, y: usize| {
            let centre = |at: usize, side: usize| (at as f64 + 0.5) / side as f64;
            let point = [centre(x, resized.width), centre(y, resized.height)];
            bilinear(source.size(), point, |x, y| source.at(x, y)[at % channels].into())
        };
        let point = [(x, zoom.spans[0]), (y, zoom.spans[1])]
            .map(|(at, span)| f64::from((at as f32 + 0.5 - span.start) / span.length));
        if area.columns.contains(&x) && area.rows.contains(&y) {
            *value = bilinear(resized, point, resized_pixel).round() as u8;
        }
    }
    result
}

#[test]
fn one_pass_gives_what_two_would_from_the_rows_that_it_asks_for() {
    let mut rng = Rng::new(1, Purpose::TestData, &[]);
    for case in 0..96 {
        // Some results are wider than a chunk.
        let size = if case % 7 == 0 { Size::new(530, 2) } else { Size::new(13, 11) };
        let stored = Size::new(1 + rng.below(60), 1 + rng.below(60));
        let (channels, orientation) =
            ([1, 3, 4][case % 3], Orientation::from_exif(1 + case as u8 % 8));
        let mut picture = speckled(stored, channels, case as u64);
        let upright = orientation.size(stored);
        let smaller = Size::new(1 + rng.below(upright.width), 1 + rng.below(upright.height));
        let resized = if rng.below(4) == 0 { upright } else { smaller };
        let spans = [size.width as f32, size.height as f32].map(|side| Span {
            start: rng.uniform(-side, 1.0),
            length: rng.uniform(2.0 * side, 3.0 * side),
        });
        let zoom = Zoom { resized, spans, colour: ColourShift::NONE };
        let area = Area { columns: 1..size.width - rng.below(3), rows: 1..size.height };
        let expected = in_two_passes(&zoom, picture.pixels().oriented(orientation), size, &area);
        let rows = zoom.stored_rows(stored, orientation, &area);
        picture.data_mut()[rows * stored.width * channels..].fill(0);
        let ours = zoomed(&zoom, picture.pixels().oriented(orientation), size, &area);
        assert!(greatest_difference(ours.data(), expected.data()) <= 2, "case {case}: {zoom:?}");
    }
}

#[test]
fn a_photo_that_is_shrunk_twice_is_averaged_over_sixteen_pixels() {
    // One bilinear step to a quarter of the size would read only the bright squares.
    let lines =
        painted(Size::new(32, 32), |x, y| [[0, 200, 200, 0][x % 4].min([0, 200, 200, 0][y % 4])]);
    let size = Size::new(8, 8);
    let zoom = filling(size, Size::new(16, 16), ColourShift::NONE);
    assert_eq!(zoomed(&zoom, lines.pixels(), size, &Area::whole(size)).data(), [50; 64]);
}

#[test]
fn a_multiplied_hue_moves_by_its_distance_from_red() {
    let size = Size::new(3, 1);
    let primaries =
        painted(size, |x, _| [0, 1, 2].map(|channel| if channel == x { 240 } else { 0 }));
    let zoom = filling(size, size, ColourShift { hue_factor: 1.25, ..ColourShift::NONE });
    let shifted = zoomed(&zoom, primaries.pixels(), size, &Area::whole(size));
    // 0°, 120° and 240° become 0°, 150° and 300°.
    assert_eq!(shifted.data(), [240, 0, 0, 0, 240, 120, 240, 0, 240]);
}
