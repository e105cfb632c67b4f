//! Mini-batches of tiles: the op's reference must make the host renderer's bytes from them.

use super::*;
use crate::image::tests::{pnm, with_exif};
use crate::ops::tiles::{Collage, Resampling, Taps};

const SIZE: Size = Size::new(40, 24);
const IMAGES: usize = 16;

/// Sources that are enlarged, reduced, turned, a pixel wide, and far larger on one axis or both.
fn assorted() -> Folder {
    let mut folder = Folder::of_jpegs(2);
    let boxes = [Rect::new(0.5, 0.5, 0.9, 0.9)];
    for (width, height) in [(1, 1), (1, 90), (61, 37), (400, 9), (230, 170)] {
        let picture = speckled(Size::new(width, height), 3, width as u64);
        folder.add(&format!("{width}x{height}.ppm"), &pnm(&picture), &boxes);
    }
    for orientation in [2, 5, 6] {
        let file = with_exif(&jpeg(&speckled(Size::new(70, 150), 3, 1)), orientation);
        folder.add(&format!("turned{orientation}.jpg"), &file, &boxes);
    }
    folder
}

fn darknet(size: Size, change: impl FnOnce(&mut Augment)) -> SampleSettings {
    let mut settings = SampleSettings { resize: 1.5, ..yolov4_settings(size) };
    (settings.augment.vertical_flip, settings.augment.quarter_turns) = (true, true);
    change(&mut settings.augment);
    settings
}

fn affine(size: Size, mosaic: bool) -> SampleSettings {
    let (hue, saturation, value) = (0.1, 0.7, 0.4);
    let ranges =
        Affine { zoom: 0.5, translate: 0.1, hue, saturation, value, multiplies_hue: mosaic };
    let settings =
        darknet(size, |augment| (augment.affine, augment.mosaic) = (Some(ranges), mosaic));
    SampleSettings { letter_box: mosaic, ..settings }
}

/// Checks mini-batches against a lone sampler. Returns the share of tiles left to the device.
fn deferred_share(folder: &Folder, settings: SampleSettings, batches: usize) -> f32 {
    let SampleSettings { size, channels, .. } = settings;
    let mut plan = folder.plan(settings, IMAGES);
    plan.workers = 3;
    plan.use_tiles();
    let (mut loader, mut expected) = (plan.start().unwrap(), samples(&folder.dataset(), settings));
    let mut methods = Vec::new();
    for index in 0..batches {
        loader.request(BatchRequest::random(1, index, IMAGES, size));
        let batch = loader.next(&mut drop).unwrap();
        let input = batch.images();
        for (image, (pixels, truths)) in expected.by_ref().take(IMAGES).enumerate() {
            let collage = Collage::of_image(input, image);
            for (at, pixel) in pixels.chunks(channels).enumerate() {
                let at = [at % size.width, at / size.width];
                let made = collage.pixel(input, channels, at);
                assert_eq!(&made[..channels], pixel, "{at:?} of {collage:?} with {settings:?}");
            }
            assert_eq!(batch.truths().of(image), truths);
            let tiles = collage.tiles.iter().filter(|tile| !tile.size.contains(&0));
            methods.extend(tiles.map(|tile| tile.resampling));
        }
        assert!(input.len() <= plan.tile_bytes().unwrap());
    }
    let deferred = methods.iter().filter(|&&method| method != Resampling::COPY).count();
    deferred as f32 / methods.len() as f32
}

#[test]
fn tiles_give_the_bytes_of_the_host_s_renderer() {
    let folder = assorted();
    let letterboxed = SampleSettings { letter_box: true, fill: Some(9), ..darknet(SIZE, |_| ()) };
    for settings in [plain(SIZE), darknet(SIZE, |_| ()), letterboxed] {
        for channels in [1, 3, 4] {
            assert!(deferred_share(&folder, SampleSettings { channels, ..settings }, 3) > 0.5);
        }
    }
    for (mosaic, channels) in [(true, 3), (false, 3), (true, 1), (true, 4)] {
        let settings = SampleSettings { channels, ..affine(SIZE, mosaic) };
        assert!(deferred_share(&folder, settings, 4) > 0.5);
    }
}

#[test]
fn blur_noise_and_mixup_are_rendered_by_the_host() {
    let changes: [fn(&mut Augment); 3] = [
        |augment| augment.blur = 3,
        |augment| augment.gaussian_noise = 9,
        |augment| (augment.mixup, augment.mosaic) = (true, false),
    ];
    let folder = assorted();
    for change in changes {
        let share = deferred_share(&folder, darknet(SIZE, change), 2);
        assert!((0.1..0.9).contains(&share), "{share}");
    }
}

#[test]
fn sources_that_overflow_the_slot_are_rendered_by_the_host() {
    let mut folder = Folder::new();
    folder.add("huge.ppm", &pnm(&speckled(Size::new(500, 300), 3, 1)), &[]);
    let share = deferred_share(&folder, affine(SIZE, true), 2);
    assert!((0.01..0.6).contains(&share), "{share}");
}

#[test]
fn a_row_of_more_pairs_than_a_chunk_is_picked_whole() {
    let mut folder = Folder::new();
    folder.add("wide.ppm", &pnm(&speckled(Size::new(1900, 3), 3, 1)), &[]);
    assert_eq!(deferred_share(&folder, plain(Size::new(600, 2)), 1), 1.0);
}

#[test]
fn only_what_is_read_is_sent() {
    // Every pixel; and two rows and two columns for each of the sample's.
    for (source, window) in [(Size::new(64, 32), 64 * 32), (Size::new(300, 200), 80 * 48)] {
        let mut folder = Folder::new();
        folder.add("a.ppm", &pnm(&speckled(source, 3, 1)), &[]);
        let mut plan = folder.plan(plain(SIZE), 2);
        plan.use_tiles();
        let mut loader = plan.start().unwrap();
        loader.request(BatchRequest::random(1, 0, 2, SIZE));
        let sample = size_of::<Collage>() + (40 + 24) * size_of::<Taps>() + window * 3;
        assert_eq!(loader.next(&mut drop).unwrap().images().len(), 2 * sample);
    }
}

#[test]
fn the_planned_room_holds_nearly_all_sources() {
    // As from 640 x 480 and 1280 x 960 to 416 x 416.
    let size = Size::new(52, 52);
    let affine_cases = [affine(size, true), affine(size, false)].map(|settings| (1, settings));
    let darknet_cases = [1, 2].map(|scale| (scale, yolov4_settings(size)));
    for (scale, settings) in darknet_cases.into_iter().chain(affine_cases) {
        let mut folder = Folder::new();
        folder.add("a.ppm", &pnm(&speckled(Size::new(80 * scale, 60 * scale), 3, 1)), &[]);
        let share = deferred_share(&folder, settings, 4);
        assert!(share > 0.95, "{share} at {scale} with {settings:?}");
    }
}
