//! The order of images in an epoch, and the shapes of its mini-batches.

use super::*;
use crate::image::Picture;
use crate::image::tests::pnm;
use crate::loader::epochs::ImageOrder;
use crate::rng::{Purpose, Rng};
use std::collections::BTreeSet;

/// Image `i` has the grey level `i`.
fn of_sizes(sizes: impl IntoIterator<Item = (usize, usize)>) -> Folder {
    let mut folder = Folder::new();
    for (image, (width, height)) in sizes.into_iter().enumerate() {
        let picture = Picture::new(Size::new(width, height), 1, image as u8);
        folder.add(&format!("{image}.pgm"), &pnm(&picture), &[]);
    }
    folder
}

fn rectangular(size: Size) -> SampleSettings {
    let augment = Augment { rect: true, ..Augment::default() };
    SampleSettings { augment, letter_box: true, ..plain(size) }
}

fn batches(epochs: &Epochs, epoch: u64, input: Size) -> Vec<EpochBatch> {
    (0..epochs.mini_batches()).map(|index| epochs.mini_batch(epoch, index, input)).collect()
}

#[test]
fn either_augmentation_shows_each_image_once_an_epoch() {
    let (folder, size) = (of_sizes([(2, 2); 11]), Size::new(2, 2));
    let order = |settings: SampleSettings, epoch| {
        let plan = folder.plan(settings, 4);
        let (mut loader, epochs) =
            (plan.start().unwrap(), Epochs::new(&folder.dataset(), &settings, 4));
        let counts: Vec<_> =
            batches(&epochs, epoch, size).iter().map(|batch| batch.images).collect();
        assert_eq!(counts, [4, 4, 3]);
        let samples = epoch_samples(&mut loader, &epochs, epoch, size, false);
        samples.iter().map(|sample| sample.0[0]).collect::<Vec<_>>()
    };
    // The cfgs have a mosaic, which the requests turn off.
    let darknet =
        SampleSettings { augment: Augment { mosaic: true, ..Augment::default() }, ..plain(size) };
    let affine = SampleSettings {
        augment: Augment { affine: Some(Affine::default()), ..darknet.augment },
        ..darknet
    };
    let mut first = order(darknet, 0);
    assert_eq!(first, order(affine, 0));
    assert_ne!(first, order(darknet, 1));
    assert_ne!(first, order(SampleSettings { seed: 2, ..darknet }, 0));
    first.sort_unstable();
    assert_eq!(first, (0..11).collect::<Vec<_>>());
}

#[test]
fn every_order_of_a_small_set_is_as_likely() {
    let order = ImageOrder::new(&of_sizes([(1, 1); 4]).dataset(), &plain(Size::new(1, 1)));
    let mut counts = std::collections::BTreeMap::new();
    for epoch in 0..2400 {
        *counts.entry([0, 1, 2, 3].map(|position| order.image(epoch, position))).or_insert(0) += 1;
    }
    assert!(
        counts.len() == 24 && counts.values().all(|count| (65..135).contains(count)),
        "{counts:?}"
    );
}

#[test]
fn rectangles_are_the_least_multiples_of_32_that_fit() {
    // At 640 these need 640 × 640, 360, 480, 161 and 480, then 427 × 640 and 320 × 640.
    let folder = of_sizes([(5, 5), (16, 9), (4, 3), (199, 50), (8, 6), (2, 3), (1, 2)]);
    let size = Size::new(640, 640);
    let epochs = Epochs::new(&folder.dataset(), &rectangular(size), 2);
    let shapes = |input| {
        let shapes = epochs.shapes(input).into_iter();
        shapes.map(|(size, images)| (size.width, size.height, images)).collect::<Vec<_>>()
    };
    assert_eq!(shapes(size), [(640, 640, 2), (640, 480, 2), (640, 384, 2), (320, 640, 1)]);
    assert_eq!(
        shapes(Size::new(320, 320)),
        [(320, 320, 2), (320, 256, 2), (320, 192, 2), (160, 320, 1)]
    );
    let firsts = (0..30).map(|epoch| epochs.mini_batch(epoch, 0, size).size.height);
    assert_eq!(firsts.collect::<BTreeSet<_>>(), [384, 480, 640].into());
}

#[test]
fn rectangular_epochs_hold_each_image_once_in_a_planned_shape_that_fits_it() {
    let mut rng = Rng::new(1, Purpose::TestData, &[]);
    for count in [1, 2, 7, 24, 40] {
        let folder = of_sizes((0..count).map(|_| (1 + rng.below(9), 1 + rng.below(9))));
        let dataset = folder.dataset();
        for _ in 0..8 {
            let size = Size::new(32 + 16 * rng.below(12), 32 + 16 * rng.below(12));
            let (settings, mini_batch) = (rectangular(size), 1 + rng.below(8));
            let (epochs, epoch) = (Epochs::new(&dataset, &settings, mini_batch), rng.bits());
            let (order, mut seen) = (ImageOrder::new(&dataset, &settings), Vec::new());
            for batch in batches(&epochs, epoch, size) {
                assert_eq!(batch.images, mini_batch.min(count - seen.len()));
                assert!(epochs.shapes(size).contains(&(batch.size, batch.images)));
                let images = (0..batch.images).map(|at| order.image(epoch, batch.first_image + at));
                let needed = images.clone().map(|image| settings.fitted(dataset.size(image), size));
                let width = needed.clone().map(|size| size.width).max().unwrap();
                let height = needed.map(|size| size.height).max().unwrap();
                assert!((width..width + 32).contains(&batch.size.width), "{batch:?}");
                assert!((height..height + 32).contains(&batch.size.height), "{batch:?}");
                seen.extend(images);
            }
            seen.sort_unstable();
            assert_eq!(seen, (0..count).collect::<Vec<_>>());
        }
    }
}

#[test]
fn images_of_one_shape_meet_other_images_in_each_rectangular_epoch() {
    let (dataset, settings) = (of_sizes([(4, 3); 12]).dataset(), rectangular(Size::new(128, 128)));
    assert_eq!(
        Epochs::new(&dataset, &settings, 4).shapes(settings.size),
        [(Size::new(128, 96), 4)]
    );
    let order = ImageOrder::new(&dataset, &settings);
    let first_four = |epoch| (0..4).map(|at| order.image(epoch, at)).collect::<BTreeSet<_>>();
    assert_ne!(first_four(0), first_four(1));
}
