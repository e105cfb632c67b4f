//! What augmentation does to pixels, and that boxes go with them.

use super::*;
use crate::image::tests::{greatest_difference, painted, png, pnm, with_exif};
use crate::image::{Orientation, Picture, Pixels};
use crate::rng::{Purpose, Rng};

const SIZE: Size = Size::new(48, 40);

/// Off centre and not square, so that any wrong turn or mirror shows. Box i is pure in channel i.
pub const OBJECTS: [Rect; 3] = [
    Rect::new(0.25, 0.25, 0.375, 0.25),
    Rect::new(0.75, 0.375, 0.25, 0.5),
    Rect::new(0.3125, 0.75, 0.375, 0.25),
];

pub fn scene(size: Size) -> Picture {
    painted(size, |x, y| {
        let pixel = Rect::new(
            (x as f32 + 0.5) / size.width as f32,
            (y as f32 + 0.5) / size.height as f32,
            1e-3,
            1e-3,
        );
        OBJECTS.map(|object| if object.intersection(pixel) > 0.0 { 255 } else { 0 })
    })
}

fn random_recipe(rng: &mut Rng) -> SampleSettings {
    let mosaic = rng.coin();
    let augment = Augment {
        flip: rng.coin(),
        vertical_flip: rng.coin(),
        quarter_turns: rng.coin(),
        mosaic,
        mosaic_bound: true,
        mixup: !mosaic && rng.coin(),
        saturation: 1.1,
        exposure: 1.05,
        hue: 0.005,
        blur: [0, 1, 4][rng.below(3)],
        gaussian_noise: rng.below(3) as u32,
        ..Augment::default()
    };
    let (jitter, resize) = (rng.uniform(0.0, 0.3), [1.0, 1.3, 0.7][rng.below(3)]);
    let size = Size::new(32 + rng.below(24), 32 + rng.below(24));
    SampleSettings {
        seed: rng.bits(),
        augment,
        letter_box: rng.coin(),
        jitter,
        resize,
        ..plain(size)
    }
}

#[test]
fn boxes_follow_their_pixels_through_every_augmentation() {
    let mut folder = Folder::new();
    folder.add("wide.ppm", &pnm(&scene(Size::new(96, 64))), &OBJECTS);
    folder.add("tall.ppm", &pnm(&scene(Size::new(48, 80))), &OBJECTS);
    let lying =
        Picture::from_pixels(scene(Size::new(64, 64)).pixels().oriented(Orientation::clockwise(3)));
    folder.add("turned.jpg", &with_exif(&jpeg(&lying), 6), &OBJECTS);
    let (dataset, mut rng, mut inspected) =
        (folder.dataset(), Rng::new(1, Purpose::TestData, &[]), 0);
    for settings in (0..50).map(|_| random_recipe(&mut rng)) {
        // Padding has the mean colour, about 30, and mixup halves an object's 255.
        let (Size { width, height }, lit) = (settings.size, 100);
        for (pixels, truths) in samples(&dataset, settings).take(4) {
            for (at, &value) in pixels.iter().enumerate() {
                let (x, y) = ((at / 3 % width) as f32 + 0.5, (at / 3 / width) as f32 + 0.5);
                let depth = |&Truth { rect, .. }: &Truth| {
                    let across =
                        (x - rect.left() * width as f32).min(rect.right() * width as f32 - x);
                    across.min(
                        (y - rect.top() * height as f32).min(rect.bottom() * height as f32 - y),
                    )
                };
                let own = truths.iter().filter(|truth| truth.class as usize == at % 3);
                let depth = own.map(depth).fold(f32::MIN, f32::max);
                assert!(depth < 1.5 || value > lit, "a box is empty at {x}, {y}: {settings:?}");
                // What is left of an object at an edge may be too thin to keep its box.
                let solid = |step: usize| {
                    [at.wrapping_sub(step), at + step].iter().all(|&at| pixels.get(at) > Some(&180))
                };
                assert!(
                    depth > -1.5 || !(solid(0) && solid(3) && solid(3 * width)),
                    "no box at {x}, {y}: {settings:?}"
                );
                inspected += usize::from(depth >= 1.5);
            }
        }
    }
    assert!(inspected > 30_000, "{inspected}");
}

/// The samples of a data set of one picture.
fn samples_of(
    picture: &Picture,
    boxes: &[Rect],
    settings: SampleSettings,
    count: usize,
) -> Vec<Sample> {
    let mut folder = Folder::new();
    folder.add("a.png", &png(picture), boxes);
    samples(&folder.dataset(), settings).take(count).collect()
}

fn augmented(size: Size, change: impl FnOnce(&mut Augment)) -> SampleSettings {
    let mut settings = plain(size);
    change(&mut settings.augment);
    settings
}

#[test]
fn without_augmentation_a_sample_is_the_image_in_any_number_of_channels() {
    for channels in [1, 3, 4] {
        let picture = speckled(SIZE, channels, 1);
        let (pixels, truths) =
            samples_of(&picture, &OBJECTS[..1], SampleSettings { channels, ..plain(SIZE) }, 1)
                .remove(0);
        assert!(pixels == picture.data() && truths[0].rect == OBJECTS[0]);
    }
}

#[test]
fn flips_and_turns_give_exactly_their_orientations() {
    let size = Size::new(4, 4);
    let picture = speckled(size, 3, 1);
    let seen = |change: fn(&mut Augment)| {
        let samples = samples_of(&picture, &[], augmented(size, change), 80);
        let oriented =
            |exif| Picture::from_pixels(picture.pixels().oriented(Orientation::from_exif(exif)));
        (1..=8)
            .filter(|&exif| samples.iter().any(|sample| sample.0 == oriented(exif).data()))
            .collect::<Vec<_>>()
    };
    assert_eq!(seen(|augment| augment.flip = true), [1, 2]);
    assert_eq!(seen(|augment| augment.vertical_flip = true), [1, 4]);
    assert_eq!(seen(|augment| augment.quarter_turns = true), [1, 3, 6, 8]);
}

#[test]
fn a_letterbox_is_padded_with_the_mean_colour_or_the_stated_grey() {
    let picture =
        painted(Size::new(48, 20), |x, _| if x < 12 { [200, 0, 40] } else { [0, 100, 40] });
    let (pixels, truths) =
        samples_of(&picture, &OBJECTS[..1], SampleSettings { letter_box: true, ..plain(SIZE) }, 1)
            .remove(0);
    let border = [50, 75, 40].repeat(48 * 10);
    assert!(pixels == [&border, picture.data(), &border].concat());
    assert_eq!(truths[0].rect, Rect::new(0.25, 0.375, 0.375, 0.125));
    let filled = SampleSettings { letter_box: true, fill: Some(114), ..plain(SIZE) };
    assert_eq!(samples_of(&picture, &[], filled, 1)[0].0[..border.len()], vec![114; border.len()]);
}

#[test]
fn hue_turns_both_ways_and_exposure_spares_alpha() {
    let size = Size::new(1, 1);
    let red = samples_of(
        &painted(size, |_, _| [200, 0, 0]),
        &[],
        augmented(size, |augment| augment.hue = 0.1),
        100,
    );
    let most = |channel: usize| red.iter().map(|sample| sample.0[channel]).max().unwrap();
    // A tenth of the circle is 0.6 of the way to yellow or to magenta.
    assert!((105..=120).contains(&most(1)) && (105..=120).contains(&most(2)));
    for channels in [1, 4] {
        let settings =
            SampleSettings { channels, ..augmented(size, |augment| augment.exposure = 2.0) };
        let samples = samples_of(&Picture::new(size, channels, 100), &[], settings, 100);
        let levels = || samples.iter().map(|sample| sample.0[0]);
        assert!(
            (50..55).contains(&levels().min().unwrap())
                && (190..=200).contains(&levels().max().unwrap())
        );
        assert!(samples.iter().all(|sample| sample.0.get(3).is_none_or(|&alpha| alpha == 100)));
    }
}

#[test]
fn half_of_the_samples_are_mixed_up_or_noisy() {
    let (mut folder, size) = (Folder::new(), Size::new(4, 4));
    folder.add("dark.ppm", &pnm(&Picture::new(size, 3, 40)), &OBJECTS[..1]);
    folder.add("light.ppm", &pnm(&Picture::new(size, 3, 200)), &OBJECTS[..1]);
    let drawn =
        |change: fn(&mut Augment)| samples(&folder.dataset(), augmented(size, change)).take(400);
    let mixed: Vec<_> =
        drawn(|augment| augment.mixup = true).filter(|sample| sample.1.len() == 2).collect();
    assert!((170..230).contains(&mixed.len()));
    assert!((75..125).contains(&mixed.iter().filter(|sample| sample.0 == [120; 48]).count()));
    let noisy = drawn(|augment| augment.gaussian_noise = 10)
        .filter(|(pixels, _)| pixels[..] != [pixels[0]; 48]);
    assert!((170..230).contains(&noisy.count()));
}

#[test]
fn blur_spares_the_boxes_or_is_limited_by_the_smallest() {
    let picture = speckled(SIZE, 3, 1);
    let changed = |pixels: &[u8], x, y| {
        let row = |pixels: Pixels<'_>| {
            (x..x + 4).flat_map(|x| pixels.at(x, y).to_vec()).collect::<Vec<_>>()
        };
        greatest_difference(&row(Pixels::new(pixels, SIZE, 3)), &row(picture.pixels())) > 0
    };
    let kinds = |blur, side: f32| {
        let settings = augmented(SIZE, |augment| augment.blur = blur);
        let samples = samples_of(&picture, &[Rect::new(0.5, 0.5, side, side)], settings, 15);
        let kinds =
            samples.iter().map(|(pixels, _)| (changed(pixels, 0, 0), changed(pixels, 22, 20)));
        kinds.collect::<std::collections::BTreeSet<_>>().into_iter().collect::<Vec<_>>()
    };
    let (sharp, background, all) = ((false, false), (true, false), (true, true));
    assert_eq!(kinds(1, 0.5), [sharp, background]);
    assert_eq!(kinds(9, 0.5), [sharp, background, all]);
    assert_eq!(kinds(9, 0.15), [sharp, background]);
}

#[test]
fn the_wildest_settings_still_give_boxes_inside_the_sample() {
    let folder = Folder::of_jpegs(3);
    for (side, resize) in [(1, 1.0), (3, 100.0), (9, 0.01), (9, 1.0)] {
        let mut settings = SampleSettings {
            jitter: 1.0,
            resize,
            letter_box: true,
            ..yolov4_settings(Size::new(side, 7))
        };
        (settings.augment.blur, settings.augment.hue) = (255, 1000.0);
        for Truth { rect, .. } in
            samples(&folder.dataset(), settings).take(20).flat_map(|sample| sample.1)
        {
            assert!(
                rect.left().min(rect.top()) > -1e-6 && rect.right().max(rect.bottom()) < 1.000_001
            );
        }
    }
}
