//! The threads: order, determinism, caches, and files that go wrong under a running loader.

use super::*;
use crate::image::{Fit, Picture, resize_to_planes};
use std::time::SystemTime;

const SIZE: Size = Size::new(16, 12);

fn everything() -> SampleSettings {
    let yolov4_settings = yolov4_settings(SIZE);
    let augment = Augment {
        vertical_flip: true,
        quarter_turns: true,
        blur: 3,
        gaussian_noise: 9,
        ..yolov4_settings.augment
    };
    SampleSettings { augment, resize: 1.5, ..yolov4_settings }
}

fn with_cache(plan: &LoaderPlan, cache: Cache) -> LoaderPlan {
    let mut plan = plan.clone();
    plan.cache = cache;
    plan
}

fn run(plan: &LoaderPlan) -> Vec<Sample> {
    let (samples, warnings) = delivered(&mut plan.start().unwrap(), SIZE, 6, 4);
    assert!(warnings.is_empty(), "{warnings:?}");
    samples
}

#[test]
fn workers_slots_caches_and_batch_sizes_change_no_sample() {
    let mut folder = Folder::of_jpegs(6);
    // One that is reduced, and one that is turned.
    folder.add(
        "large.jpg",
        &jpeg(&speckled(Size::new(70, 56), 3, 1)),
        &[Rect::new(0.5, 0.5, 0.5, 0.5)],
    );
    folder.add(
        "turned.jpg",
        &crate::image::tests::with_exif(&fs::read(folder.path("0.jpg")).unwrap(), 8),
        &[],
    );
    let expected: Vec<_> = samples(&folder.dataset(), everything()).take(24).collect();
    let mut plan = folder.plan(everything(), 8);
    let (half, disk) = (plan.full_cache_bytes() / 2, Cache::Disk { folder: folder.path("") });
    for (workers, slots, images, cache) in [
        (1, 1, 8, Cache::Off),
        (5, 3, 3, Cache::Off),
        (3, 2, 4, Cache::Ram { bytes: usize::MAX }),
        (2, 2, 4, Cache::Ram { bytes: half }),
        (3, 2, 4, disk.clone()),
        (2, 2, 1, disk),
    ] {
        (plan.workers, plan.slots, plan.cache) = (workers, slots, cache);
        let (samples, warnings) = delivered(&mut plan.start().unwrap(), SIZE, 24 / images, images);
        assert!(samples == expected && warnings.is_empty(), "{workers} workers, {:?}", plan.cache);
    }
}

#[test]
fn a_sample_depends_on_its_seed_iteration_and_index_alone() {
    let folder = Folder::of_jpegs(3);
    let sample = |seed, iteration, index| {
        let mut pixels = vec![0; SIZE.area() * 3];
        let mut sampler =
            Sampler::new(folder.dataset(), SampleSettings { seed, ..everything() }, SIZE).unwrap();
        sampler.sample(iteration, index, SIZE, &mut pixels).unwrap();
        pixels
    };
    // The first of these reads whole files, and the other only the rows that it needs.
    assert_eq!(sample(1, 1, 20), samples(&folder.dataset(), everything()).nth(20).unwrap().0);
    assert!(
        [sample(2, 1, 20), sample(1, 2, 20), sample(1, 1, 21)]
            .iter()
            .all(|other| *other != sample(1, 1, 20))
    );
}

#[test]
fn a_warm_cache_reads_no_image() {
    let folder = Folder::of_jpegs(3);
    let plan = folder.plan(yolov4_settings(SIZE), 4);
    let mut in_memory = with_cache(&plan, Cache::Ram { bytes: usize::MAX }).start().unwrap();
    let on_disk = with_cache(&plan, Cache::Disk { folder: folder.path("") });
    let expected = run(&on_disk);
    delivered(&mut in_memory, SIZE, 6, 4);
    for path in folder.listed.iter().map(|name| folder.path(name)) {
        let before = path.metadata().unwrap();
        fs::write(&path, vec![0; before.len() as usize]).unwrap();
        fs::File::open(&path).unwrap().set_modified(before.modified().unwrap()).unwrap();
    }
    assert!(delivered(&mut in_memory, SIZE, 6, 4).0 == expected && run(&on_disk) == expected);
}

#[test]
fn the_disk_cache_notices_changed_images_and_its_own_damage() {
    let mut folder = Folder::new();
    let paint = |seed| crate::image::tests::pnm(&speckled(SIZE, 3, seed));
    folder.add("a.ppm", &paint(1), &[]);
    let plan = folder.plan(yolov4_settings(SIZE), 4);
    let cached = with_cache(&plan, Cache::Disk { folder: folder.path("") });
    let first = run(&cached);
    folder.write("a.ppm", paint(2));
    fs::File::open(folder.path("a.ppm")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    let expected = run(&plan);
    assert!(expected != first && run(&cached) == expected);

    let entries =
        |folder: PathBuf| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let copy = entries(entries(folder.path("image-cache")).find(|path| path.is_dir()).unwrap())
        .next()
        .unwrap();
    let sound = fs::read(&copy).unwrap();
    let flipped = |at: usize| [&sound[..at], &[!sound[at]], &sound[at + 1..]].concat();
    for damaged in [flipped(7), flipped(300), sound[..300].to_vec(), Vec::new()] {
        fs::write(&copy, damaged).unwrap();
        assert!(run(&cached) == expected && fs::read(&copy).unwrap() == sound);
    }
}

#[test]
fn a_disk_cache_that_cannot_grow_warns_once() {
    let folder = Folder::of_jpegs(4);
    let plan = folder.plan(yolov4_settings(SIZE), 4);
    let mut loader = with_cache(&plan, Cache::Disk { folder: folder.path("") }).start().unwrap();
    fs::remove_dir_all(folder.path("image-cache")).unwrap();
    folder.write("image-cache", "a file is in the way");
    let (samples, warnings) = delivered(&mut loader, SIZE, 6, 4);
    assert!(samples == run(&plan));
    assert!(
        matches!(&warnings[..], [only] if only.warning.to_string().contains("cannot add to the cache"))
    );
}

#[test]
fn files_that_turn_bad_are_reported_once_and_redrawn_alike() {
    let folder = Folder::of_jpegs(6);
    let mut plan = folder.plan(yolov4_settings(SIZE), 4);
    fs::remove_file(folder.path("0.jpg")).unwrap();
    folder.write("1.jpg", "garbage");
    folder.write("2.jpg", jpeg(&speckled(Size::new(9, 9), 3, 1)));
    let [alone, together] = [1, 4].map(|workers| {
        plan.workers = workers;
        let (samples, warnings) = delivered(&mut plan.start().unwrap(), SIZE, 6, 4);
        let mut unreadable: Vec<_> =
            warnings.into_iter().map(|warning| warning.unreadable.unwrap()).collect();
        unreadable.sort();
        assert_eq!(unreadable, ["0.jpg", "1.jpg", "2.jpg"].map(|name| folder.path(name)));
        samples
    });
    assert!(alone == together);
}

#[test]
fn a_data_set_that_vanishes_ends_in_an_error() {
    let folder = Folder::of_jpegs(2);
    let mut loader = folder.plan(yolov4_settings(SIZE), 1).start().unwrap();
    drop(folder);
    loader.request(BatchRequest::random(1, 0, 1, SIZE));
    let error = loader.next(&mut drop).err().unwrap().to_string();
    assert!(error.contains("in a row could not be read") && error.contains(".jpg"), "{error}");
}

#[test]
fn a_worker_s_panic_is_an_error_that_names_the_image() {
    let folder = Folder::of_jpegs(1);
    let plan = folder.plan(plain(SIZE), 1);
    let mut loader = plan.start().unwrap();
    // A slot too small for a sample stands in for a fault.
    let layout = plan.training.as_ref().unwrap().layout(Size::new(1, 1), 1, None);
    let job = BatchRequest::random(1, 0, 1, SIZE);
    delivered(&mut loader, SIZE, 1, 1);
    loader.enqueue(crate::loader::workers::BatchKind::Train(job), layout);
    let error = loader.next(&mut drop).err().unwrap().to_string();
    assert!(error.contains("0.jpg") && error.contains("panicked"), "{error}");
    delivered(&mut loader, SIZE, 3, 1);
}

#[test]
fn an_evaluation_pass_gives_what_detection_would_see() {
    let folder = Folder::of_jpegs(8);
    let dataset = folder.dataset();
    let training = TrainingFeed {
        dataset: dataset.clone(),
        settings: yolov4_settings(SIZE),
        variants: vec![(SIZE, 4)],
    };
    let feed = EvaluationFeed::new(dataset.clone(), SIZE, 3, Fit::Letterbox, 3);
    let mut plan = LoaderPlan::new(Some(training), Some(feed));
    plan.workers = 3;
    let mut loader = plan.start().unwrap();
    let before = delivered(&mut loader, SIZE, 2, 4).0;
    // Neither prefetched training nor a pass that was given up gets in the way.
    (0..5).for_each(|index| loader.request(BatchRequest::random(9, index, 4, SIZE)));
    loader.evaluation(0..8, &|| false).next(&mut drop).unwrap();
    let sound = fs::read(folder.path("5.jpg")).unwrap();
    folder.write("5.jpg", "garbage");

    let (mut pass, mut seen) = (loader.evaluation(1..99, &|| false), Vec::new());
    while let Some(batch) = pass.next(&mut drop).unwrap() {
        let mut expected = vec![0.0; 3 * SIZE.area() * 3];
        assert!(batch.images.iter().map(|&image| image != 5).eq(batch.readable.clone()));
        for (&image, planes) in batch.images.iter().zip(expected.chunks_mut(SIZE.area() * 3)) {
            if let Ok((picture, _)) = Picture::open(&dataset.path(image), 3) {
                resize_to_planes(picture.pixels(), SIZE, Fit::Letterbox, planes);
            }
        }
        assert!(bytemuck::cast_slice::<u8, f32>(batch.planes()) == expected);
        seen.push(batch.images);
    }
    assert_eq!(seen, [vec![1, 2, 3], vec![4, 5, 6], vec![7]]);
    drop(pass);
    folder.write("5.jpg", sound);
    assert!(delivered(&mut loader, SIZE, 2, 4).0 == before);
}

#[test]
fn a_pin_covers_the_slots_and_outlives_the_last_batch() {
    let folder = Folder::of_jpegs(1);
    let (mut loader, guard, mut pinned) =
        (folder.plan(plain(SIZE), 1).start().unwrap(), Arc::new(()), 0..0);
    loader.pin_with(|memory| {
        pinned = memory.as_ptr() as usize..memory.as_ptr() as usize + memory.len();
        Some(Box::new(guard.clone()))
    });
    (0..4).for_each(|index| loader.request(BatchRequest::random(1, index, 1, SIZE)));
    let batch = loader.next(&mut drop).unwrap();
    drop(loader);
    assert!(pinned.contains(&(batch.images().as_ptr() as usize)) && Arc::strong_count(&guard) == 2);
    drop(batch);
    assert_eq!(Arc::strong_count(&guard), 1);
}
