//! The plan: how it grows with the data and with its settings.

use super::*;
use crate::image::Fit;
use crate::image::tests::pnm;

const SIZE: Size = Size::new(32, 32);

/// A JPEG whose header claims this size. A plan reads no further.
fn claiming(width: u16, height: u16) -> Vec<u8> {
    let mut file = jpeg(&speckled(Size::new(8, 8), 3, 1));
    let frame = file.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap();
    file[frame + 5..frame + 9]
        .copy_from_slice([height.to_be_bytes(), width.to_be_bytes()].as_flattened());
    file
}

#[test]
fn one_huge_photo_is_paid_for_once_and_reduced_in_training() {
    let mut folder = Folder::new();
    (0..20).for_each(|image| folder.add(&format!("{image}.jpg"), &claiming(640, 480), &[]));
    let total = |folder: &Folder, scored: bool| {
        let (dataset, size) = (folder.dataset(), Size::new(416, 416));
        let training = TrainingFeed {
            dataset: dataset.clone(),
            settings: yolov4_settings(size),
            variants: vec![(size, 8)],
        };
        let evaluation = EvaluationFeed::new(dataset, size, 3, Fit::Stretch, 1);
        let mut plan = LoaderPlan::new(Some(training), scored.then_some(evaluation));
        plan.workers = 16;
        plan.footprint().total()
    };
    let before = [false, true].map(|scored| total(&folder, scored));
    folder.add("huge.jpg", &claiming(8160, 6120), &[]);
    let decoded = 8160 * 6120 * 3;
    assert!(total(&folder, false) - before[0] < decoded / 8);
    assert!((decoded..decoded * 21 / 20).contains(&(total(&folder, true) - before[1])));
}

#[test]
fn workers_take_turns_with_the_large_image() {
    let mut folder = Folder::new();
    folder.add("large.ppm", &pnm(&speckled(Size::new(500, 400), 3, 1)), &[]);
    folder.add("small.ppm", &pnm(&speckled(Size::new(20, 10), 3, 2)), &[]);
    let mut plan = folder.plan(yolov4_settings(SIZE), 4);
    plan.workers = 4;
    assert!(plan.footprint().workers < 3 * 500 * 400 * 3);
    let expected: Vec<_> = samples(&folder.dataset(), yolov4_settings(SIZE)).take(12).collect();
    assert!(delivered(&mut plan.start().unwrap(), SIZE, 3, 4).0 == expected);
}

#[test]
fn a_cache_stays_within_its_limit() {
    let mut plan = Folder::of_jpegs(12).plan(yolov4_settings(SIZE), 4);
    let full = plan.full_cache_bytes();
    for bytes in [0, 100, full / 3, full - 1, full, 2 * full] {
        plan.cache = Cache::Ram { bytes };
        let taken = plan.footprint().cache;
        assert!(taken <= bytes && taken + 8192 > bytes.min(full), "{taken} of {bytes}");
    }
}

#[test]
fn a_crowd_keeps_every_box_unless_max_is_given() {
    let mut folder = Folder::new();
    let crowd: Vec<_> =
        (0..1500).map(|at| Rect::new(0.3 + at as f32 / 4000.0, 0.5, 0.2, 0.2)).collect();
    folder.add("crowd.ppm", &pnm(&speckled(SIZE, 3, 1)), &crowd);
    for (max_boxes, kept) in [(None, 1500), (Some(90), 90)] {
        let plan = folder.plan(SampleSettings { max_boxes, ..plain(SIZE) }, 2);
        let (samples, _) = delivered(&mut plan.start().unwrap(), SIZE, 1, 2);
        assert_eq!(
            (plan.truths_per_image(), samples[0].1.len(), samples[1].1.len()),
            (kept, kept, kept)
        );
        assert_ne!(samples[0].1, samples[1].1);
    }
}
