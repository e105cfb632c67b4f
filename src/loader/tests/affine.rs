//! `augmentation=affine`: its geometry by hand, its properties, and its statistics.

use super::augmentation::{OBJECTS, scene};
use super::*;
use crate::image::tests::{painted, png, pnm, with_exif};
use crate::image::{Area, ColourShift, Orientation, Picture};
use crate::loader::augment::affine::View;
use crate::rng::{Purpose, Rng};

const STILL: Affine = Affine {
    zoom: 0.0,
    translate: 0.0,
    hue: 0.0,
    multiplies_hue: false,
    saturation: 0.0,
    value: 0.0,
};
const GEOMETRIC: Affine = Affine { zoom: 0.5, translate: 0.1, ..STILL };
const USUAL: Affine = Affine { hue: 0.015, saturation: 0.7, value: 0.4, ..GEOMETRIC };

fn settings(size: Size, ranges: Affine, mosaic: bool) -> SampleSettings {
    let augment =
        Augment { affine: Some(ranges), mosaic, flip: ranges != STILL, ..Augment::default() };
    SampleSettings { augment, letter_box: true, fill: Some(114), ..plain(size) }
}

fn view(size: Size, meeting: Option<[f32; 2]>, zoom: f32, origin: [f32; 2]) -> View {
    let (mirror, colour) = (Orientation::UPRIGHT, ColourShift::NONE);
    View { size, frame: size, meeting, zoom, origin, mirror, colour }
}

fn edges(rect: Rect, size: Size) -> [f32; 4] {
    let (width, height) = (size.width as f32, size.height as f32);
    [rect.left() * width, rect.top() * height, rect.right() * width, rect.bottom() * height]
}

#[test]
fn a_mosaic_is_laid_out_as_worked_by_hand() {
    let (size, resized) = (Size::new(256, 256), Size::new(256, 192));
    // On a canvas of 512 the images meet at (288, 192). That goes to (120 + 32/2, 140 − 64/2).
    let mut view = view(size, Some([32.0, -64.0]), 0.5, [120.0, 140.0]);
    let areas = [0, 1, 2, 3].map(|quarter| view.place(quarter, resized).area());
    // The images on the right are cut at the canvas's edge, 120 + 256/2.
    let expected =
        [(8..136, 12..108), (136..248, 12..108), (8..136, 108..204), (136..248, 108..204)];
    assert_eq!(areas, expected.map(|(columns, rows)| Area { columns, rows }));

    let placed = |view: &View, quarter| {
        let rect = Rect::from_edges(0.5, 0.25, 1.0, 0.5);
        edges(view.place(quarter, resized).place_box(rect).unwrap(), size)
    };
    assert_eq!(placed(&view, 0), [72.0, 36.0, 136.0, 60.0]);
    assert_eq!(placed(&view, 3), [200.0, 132.0, 248.0, 156.0]);
    view.mirror = Orientation::mirror(true, true);
    assert_eq!(placed(&view, 3), [136.0, 156.0, 200.0, 180.0]);
}

#[test]
fn a_lone_image_is_letterboxed_and_then_zoomed() {
    let (size, resized) = (Size::new(256, 128), Size::new(64, 128));
    let placement = view(size, None, 1.5, [110.0, 70.0]).place(0, resized);
    assert_eq!(placement.area(), Area { columns: 62..158, rows: 0..128 });
    let rect = placement.place_box(Rect::from_edges(0.25, 0.0, 0.5, 0.25)).unwrap();
    assert_eq!(edges(rect, size), [86.0, 0.0, 110.0, 22.0]);
}

#[test]
fn slivers_and_boxes_that_are_nearly_out_of_sight_are_left_out() {
    let size = Size::new(512, 512);
    let is_kept = |view: View, quarter, pixels: [f32; 4]| {
        let [left, top, right, bottom] = pixels.map(|at| at / 512.0);
        view.place(quarter, size).place_box(Rect::from_edges(left, top, right, bottom)).is_some()
    };
    // The image's left 100 pixels are out of sight.
    let shifted = |pixels| is_kept(view(size, None, 1.0, [156.0, 256.0]), 0, pixels);
    assert!(shifted([200.0, 0.0, 202.5, 9.0]) && !shifted([200.0, 0.0, 202.0, 9.0]));
    assert!(shifted([200.0, 0.0, 499.0, 3.0]) && !shifted([200.0, 0.0, 501.0, 3.0]));
    assert!(shifted([20.0, 0.0, 109.0, 9.0]) && !shifted([20.0, 0.0, 108.0, 9.0]));
    // The canvas ends 256 pixels into this image, and what lies beyond does not count as lost.
    assert!(is_kept(view(size, Some([256.0, 0.0]), 0.5, [256.0; 2]), 3, [246.0, 0.0, 512.0, 20.0]));
}

#[test]
fn with_no_ranges_a_sample_is_the_letterboxed_or_stretched_image() {
    for channels in [1, 3, 4] {
        let (mut folder, picture) = (Folder::new(), speckled(Size::new(12, 5), channels, 1));
        folder.add("a.png", &png(&picture), &[Rect::new(0.5, 0.5, 0.5, 1.0)]);
        let still = SampleSettings { channels, ..settings(Size::new(12, 8), STILL, false) };
        let (pixels, truths) = samples(&folder.dataset(), still).next().unwrap();
        let border = |rows: usize| vec![114; rows * 12 * channels];
        assert_eq!(pixels, [&border(1), picture.data(), &border(2)].concat());
        assert_eq!(edges(truths[0].rect, still.size), [3.0, 1.0, 9.0, 6.0]);
        let stretched = SampleSettings { letter_box: false, ..still };
        let (_, truths) = samples(&folder.dataset(), stretched).next().unwrap();
        assert_eq!(edges(truths[0].rect, still.size), [3.0, 0.0, 9.0, 8.0]);
    }
}

fn scenes() -> Folder {
    let mut folder = Folder::new();
    folder.add("wide.ppm", &pnm(&scene(Size::new(192, 128))), &OBJECTS);
    folder.add("tall.ppm", &pnm(&scene(Size::new(48, 64))), &OBJECTS);
    let upright = scene(Size::new(96, 64));
    let lying = Picture::from_pixels(upright.pixels().oriented(Orientation::clockwise(3)));
    folder.add("turned.jpg", &with_exif(&jpeg(&lying), 6), &OBJECTS);
    folder
}

#[test]
fn boxes_cover_their_pixels() {
    let (folder, mut rng) = (scenes(), Rng::new(1, Purpose::TestData, &[]));
    let (dataset, mut inspected) = (folder.dataset(), 0);
    for _ in 0..40 {
        let size = Size::new(40 + rng.below(24), 40 + rng.below(24));
        let mut settings = SampleSettings {
            seed: rng.bits(),
            fill: Some(0),
            ..settings(size, GEOMETRIC, rng.coin())
        };
        (settings.augment.vertical_flip, settings.augment.rect) = (rng.coin(), rng.coin());
        settings.letter_box = settings.augment.rect || rng.coin();
        for (pixels, truths) in samples(&dataset, settings).take(3) {
            for (at, &value) in pixels.iter().enumerate() {
                let (x, y) =
                    ((at / 3 % size.width) as f32 + 0.5, (at / 3 / size.width) as f32 + 0.5);
                let depth = |[left, top, right, bottom]: [f32; 4]| {
                    (x - left).min(right - x).min(y - top).min(bottom - y)
                };
                let own = truths.iter().filter(|truth| truth.class as usize == at % 3);
                let depth_in_box =
                    own.map(|truth| depth(edges(truth.rect, size))).fold(f32::MIN, f32::max);
                assert!(depth_in_box < 1.0 || value > 128, "empty at {x}, {y}: {settings:?}");
                // Near the sample's edges, and the plane's, an object may have lost its box.
                let [width, height] = [size.width, size.height].map(|side| side as f32);
                let is_central = depth([0.0, 0.0, width, height]) > 12.0;
                assert!(
                    depth_in_box > -1.0 || value < 128 || !is_central,
                    "no box at {x}, {y}: {settings:?}"
                );
                inspected += usize::from(depth_in_box >= 1.0);
            }
        }
    }
    assert!(inspected > 30_000, "{inspected}");
}

#[test]
fn workers_and_caches_change_no_sample_of_an_epoch() {
    let mut folder = scenes();
    // It is reduced as it is decoded.
    folder.add("large.jpg", &jpeg(&speckled(Size::new(130, 100), 3, 1)), &OBJECTS);
    folder.add("gone.jpg", &jpeg(&speckled(Size::new(40, 30), 3, 2)), &OBJECTS);
    let mut settings = SampleSettings { size_step: 4, ..settings(Size::new(24, 24), USUAL, true) };
    settings.augment.rect = true;
    let dataset = folder.dataset();
    fs::remove_file(folder.path("gone.jpg")).unwrap();
    let epochs = Epochs::new(&dataset, &settings, 2);
    let variants = epochs.shapes(settings.size);
    assert_eq!(variants.len(), 3);
    let mut plan = LoaderPlan::new(Some(TrainingFeed { dataset, settings, variants }), None);
    let mut run = |workers, cache, order: [u64; 4]| {
        (plan.workers, plan.cache) = (workers, cache);
        let mut loader = plan.start().unwrap();
        let mut all = order.map(|epoch| {
            (epoch, epoch_samples(&mut loader, &epochs, epoch, settings.size, epoch < 3))
        });
        all.sort_by_key(|&(epoch, _)| epoch);
        all
    };
    let (expected, disk) =
        (run(1, Cache::Off, [0, 1, 2, 3]), Cache::Disk { folder: folder.path("") });
    assert!(expected[0].1 != expected[1].1);
    for (workers, cache) in [(4, Cache::Off), (2, Cache::Ram { bytes: usize::MAX }), (3, disk)] {
        assert!(run(workers, cache, [3, 2, 1, 0]) == expected, "{workers} workers");
    }
}

#[test]
fn a_mosaic_of_the_four_fullest_images_keeps_every_box() {
    let (mut folder, size) = (Folder::new(), Size::new(64, 64));
    // Each box is most of its image, so that enough of it is in sight.
    let crowd: Vec<_> =
        (0..800).map(|at| Rect::new(0.5, 0.5, 0.9 - at as f32 / 4000.0, 1.0)).collect();
    folder.add("crowd.ppm", &pnm(&speckled(Size::new(8, 8), 3, 1)), &crowd);
    let plan = folder.plan(settings(size, GEOMETRIC, true), 8);
    let (samples, _) = delivered(&mut plan.start().unwrap(), size, 1, 8);
    let most = samples.iter().map(|sample| sample.1.len()).max();
    assert_eq!((plan.truths_per_image(), most), (3200, Some(3200)));
}

#[test]
fn a_mosaic_on_a_rectangle_keeps_the_scale_of_images_of_other_shapes() {
    let mut settings = settings(Size::new(640, 640), STILL, true);
    settings.augment.rect = true;
    let frame = |width, height, mosaic| {
        let mut rng = Rng::new(1, Purpose::TestData, &[]);
        View::random(&mut rng, &settings, &STILL, Size::new(width, height), mosaic).frame
    };
    assert_eq!([frame(640, 192, true), frame(96, 320, true)], [settings.size, Size::new(320, 320)]);
    assert_eq!(frame(640, 192, false), Size::new(640, 192));
}

#[test]
fn colours_span_their_ranges_and_the_padding_changes_with_them() {
    let (mut folder, size) = (Folder::new(), Size::new(1, 2));
    // A hue of 30°, a saturation of a half and a value of 160.
    folder.add("a.png", &png(&painted(Size::new(1, 1), |_, _| [160, 120, 80])), &[]);
    let ranges = Affine { hue: 0.05, saturation: 0.7, value: 0.4, ..STILL };
    let drawn =
        samples(&folder.dataset(), settings(size, ranges, false)).take(400).map(|(pixels, _)| {
            let [r, g, b, grey] = [0, 1, 2, 3].map(|at| f32::from(pixels[at]));
            assert!((grey - r * 114.0 / 160.0).abs() < 1.0 && pixels[3..] == [pixels[3]; 3]);
            [60.0 * (g - b) / (r - b), (r - b) / r, r]
        });
    let drawn: Vec<_> = drawn.collect();
    for (index, [low, high]) in [[12.0, 48.0], [0.15, 0.85], [96.0, 224.0]].into_iter().enumerate()
    {
        let values = || drawn.iter().map(|hsv| hsv[index]);
        let (least, most) = (values().fold(f32::MAX, f32::min), values().fold(0.0, f32::max));
        assert!(
            (least - low).abs().max((most - high).abs()) < 0.06 * (high - low),
            "{least}, {most}"
        );
    }
}

#[test]
fn the_wildest_settings_still_give_boxes_inside_the_sample() {
    let mut folder = Folder::of_jpegs(2);
    folder.add("line.ppm", &pnm(&speckled(Size::new(3000, 1), 3, 1)), &OBJECTS);
    folder.add("dot.ppm", &pnm(&speckled(Size::new(1, 1), 3, 1)), &OBJECTS);
    let ranges =
        Affine { zoom: 0.99, translate: 1.0, hue: 1.0, saturation: 1.0, value: 1.0, ..STILL };
    for (width, mosaic) in [(1, true), (2, false), (33, true), (33, false)] {
        let drawn = samples(&folder.dataset(), settings(Size::new(width, 17), ranges, mosaic));
        for Truth { rect, .. } in drawn.take(60).flat_map(|sample| sample.1) {
            assert!(
                rect.left().min(rect.top()) > -1e-6 && rect.right().max(rect.bottom()) < 1.000_001
            );
        }
    }
}

/// The expected figures are those of 10,220 samples from Ultralytics 8.4.190's loader. The
/// tolerances are four standard errors of the difference.
#[test]
#[ignore = "needs the reference data"]
fn reference_data_boxes_and_padding_on_bccd_are_distributed_as_the_originals() {
    const SAMPLES: usize = 10_220;
    let list = crate::shared::path("data/bccd/train.txt");
    let options = ScanOptions { classes: 3, labels: Labels::Clipped, threads: 1 };
    let dataset = Dataset::scan(&ImageList::new(&list, &list), &options, &mut |_, _| ()).unwrap().0;
    let (size, mut rng) = (Size::new(256, 256), Rng::new(1, Purpose::TestData, &[]));
    // Boxes in a sample, their width and height, the share under 8 pixels, and the share of padding.
    for (mosaic, expected, tolerances) in [
        (true, [23.81, 33.77, 33.06, 0.0477, 0.1063], [0.69, 0.57, 0.56, 0.003, 0.008]),
        (false, [13.10, 40.04, 40.00, 0.0110, 0.3323], [0.25, 0.61, 0.68, 0.002, 0.015]),
    ] {
        let (settings, mut boxes, mut covered) = (settings(size, USUAL, mosaic), Vec::new(), 0);
        for _ in 0..SAMPLES {
            let view = View::random(&mut rng, &settings, &USUAL, size, mosaic);
            for quarter in 0..view.images() {
                let image = rng.below(dataset.len());
                let placement = view.place(quarter, settings.fitted(dataset.size(image), size));
                let truths = dataset.truths(image).iter();
                boxes.extend(truths.filter_map(|truth| placement.place_box(truth.rect)));
                covered += placement.area().size().area();
            }
        }
        let mean = |of: fn(&Rect) -> f32| {
            boxes.iter().map(|rect| f64::from(of(rect))).sum::<f64>() / boxes.len() as f64
        };
        let ours = [
            boxes.len() as f64 / SAMPLES as f64,
            mean(|rect| 256.0 * rect.w),
            mean(|rect| 256.0 * rect.h),
            mean(|rect| (256.0 * rect.w.min(rect.h) < 8.0).into()),
            1.0 - covered as f64 / (SAMPLES * size.area()) as f64,
        ];
        assert!((0..5).all(|at| (ours[at] - expected[at]).abs() < tolerances[at]), "{ours:?}");
    }
}
