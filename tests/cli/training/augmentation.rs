//! Either augmentation, with Darknet's layers and either kind of length.

use super::toy::{FINAL, TRAIN, Toy, metrics};

const AFFINE: &str = "augmentation=affine hue=0 exposure=1";

#[test]
fn threads_and_caches_change_no_weight_on_any_shape_of_input() {
    let rect = "max_batches=0 epochs=3 mosaic=1 close_mosaic=1 letter_box=1 rect=1 height=32";
    for (net, head) in [
        (format!("{AFFINE} channels=1 width=24"), "jitter=0 random=1"),
        (format!("{AFFINE} {rect}"), "jitter=0 random=1"),
        (rect.to_owned(), ""),
    ] {
        let project = Toy { net: &net, head, data: "" }.create_with_images((96, 60), "jpg");
        let weights = ["-threads 1", "-threads 3 -cache ram", "-cache disk"].map(|flags| {
            project.succeed(&format!("{TRAIN} -seed 1 {flags}"));
            project.read(FINAL)
        });
        assert!(weights.iter().all(|other| *other == weights[0]), "{net}");
        // `rect=1` trims the tall input to the wide images.
        let is_wide = |at: &serde_json::Value| at["height"].as_u64() <= at["width"].as_u64();
        assert!(metrics(&project, "iteration").iter().all(is_wide), "{net}");
    }
}

#[test]
fn a_key_of_the_other_augmentation_stops_training_but_not_detection() {
    let project = Toy { net: AFFINE, head: "jitter=0", data: "" }.create();
    project.succeed(TRAIN);
    Toy { net: AFFINE, head: "jitter=.3", data: "" }.configure(&project);
    let message = project.fail(TRAIN).stderr;
    assert!(message.contains("`jitter` has no effect with augmentation=affine"), "{message}");
    project.succeed(&format!("detector map toy.data toy.cfg {FINAL}"));
}
