//! `detector init`

use super::*;
use std::collections::BTreeSet;

/// `count` labelled images in `images`, with their labels in `labels`. No two folders get the same.
pub fn add_images(project: &Project, images: &str, labels: &str, count: usize) {
    std::fs::create_dir_all(project.path(images)).unwrap();
    for index in 0..count {
        let mut picture = picture(index);
        (0..).zip(images.bytes()).for_each(|(x, byte)| picture.put_pixel(x, 0, Luma([byte])));
        picture.save(project.path(&format!("{images}/{index}.png"))).unwrap();
        project.write(&format!("{labels}/{index}.txt"), LABELS);
    }
}

fn darknet_layout() -> Project {
    let project = Project::empty();
    add_images(&project, "set", "set", 10);
    project.write("set/classes.txt", "cat\ndog\n");
    project
}

/// The images of a list, from the folder `set` on.
pub fn listed(project: &Project, list: &str) -> BTreeSet<String> {
    project.text(list).lines().map(|line| line.split_once("/set/").unwrap().1.to_owned()).collect()
}

fn printed_command(run: &Run) -> &str {
    run.stdout.lines().last().unwrap().trim().strip_prefix("darknet ").unwrap()
}

#[test]
fn the_printed_command_trains() {
    let project = darknet_layout();
    let run =
        project.succeed("detector init set -model yolov3-tiny -size 32 -batch 2 -max_batches 1");
    assert_has(
        &run.stdout,
        &["8 to train on", "2 to validate on", "cat, dog", "-weights yolov3-tiny,"],
    );
    assert_has(&project.succeed(printed_command(&run)).stdout, &["name = dog"]);
    assert!(project.path("set/yolov3-tiny/backup/yolov3-tiny_final.weights").exists());
}

#[test]
fn the_cfg_follows_the_data() {
    let project = darknet_layout();
    project.succeed("detector init set -size 640x320");
    let cfg = project.text("set/yolov4-tiny/yolov4-tiny.cfg");
    assert_has(
        &cfg,
        &["\nwidth=640\n", "\nheight=320\n", "\nmax_batches=6000\n", "\nsteps=4800,5400\n"],
    );
    assert_has(&cfg, &["\nanchors=160,40, ", ", 160,160\n"]);
    assert_eq!(["\nfilters=21\n", "\nclasses=2\n"].map(|line| cfg.matches(line).count()), [2, 2]);
    project.succeed("detector check set/yolov4-tiny/obj.data set/yolov4-tiny/yolov4-tiny.cfg");
}

#[test]
fn the_split_depends_on_the_seed_alone() {
    let project = darknet_layout();
    let [first, again, other] = [("a", 1), ("b", 1), ("c", 3)].map(|(folder, seed)| {
        project.succeed(&format!("detector init set -out_dir {folder} -seed {seed}"));
        ["train", "valid"].map(|list| listed(&project, &format!("{folder}/{list}.txt")))
    });
    assert!(first == again && first != other);
    assert_eq!((first[0].len(), first[0].union(&first[1]).count()), (8, 10));
}

#[test]
fn nothing_is_overwritten() {
    let project = darknet_layout();
    project.write("set/yolov4-tiny/valid.txt", "mine");
    project.refuses("detector init set", &["valid.txt", "overwrites nothing"]);
    assert_eq!(project.text("set/yolov4-tiny/valid.txt"), "mine");
    assert_eq!(std::fs::read_dir(project.path("set/yolov4-tiny")).unwrap().count(), 1);
}

#[test]
fn exports_keep_their_split_and_names() {
    let ultralytics = "path: ../datasets/pets\ntrain: images/train\nval: [images/val]\nnames:\n  0: \"it's\"\n  1: 7\n";
    let roboflow = "\u{feff}train: ../train/images\r\nval: ../valid/images\r\nnc: 2\r\nnames: ['it''s', '7']\r\n";
    for (yaml, train, valid) in
        [(ultralytics, "images/train", "images/val"), (roboflow, "train/images", "valid/images")]
    {
        let project = Project::empty();
        project.write("set/data.yaml", yaml);
        for (images, count) in [(train, 2), (valid, 1), ("test/images", 1)] {
            add_images(
                &project,
                &format!("set/{images}"),
                &format!("set/{}", images.replace("images", "labels")),
                count,
            );
        }
        assert_eq!(warnings(&project.succeed("detector init set -out_dir p")), [""; 0]);
        assert_eq!(
            listed(&project, "p/train.txt"),
            [0, 1].map(|index| format!("{train}/{index}.png")).into()
        );
        assert_eq!(listed(&project, "p/valid.txt"), [format!("{valid}/0.png")].into());
        assert_eq!(project.text("p/obj.names"), "it's\n7\n");
    }
}

#[test]
fn subfolders_divide_a_darknet_export() {
    let project = Project::empty();
    for (folder, count) in [("set/train", 3), ("set/valid", 2), ("set/test", 1)] {
        add_images(&project, folder, folder, count);
        project.write(&format!("{folder}/_darknet.labels"), "cat\ndog");
    }
    let run = project.succeed("detector init set");
    assert_has(&run.stdout, &["3 to train on", "2 to validate on", "cat, dog"]);
}

#[test]
fn classes_without_names_are_numbered() {
    let project = Project::empty();
    add_images(&project, "set", "set", 2);
    assert_warns(&project.succeed("detector init set -out_dir p"), &["-names"]);
    assert_eq!(project.text("p/obj.names"), "class_0\nclass_1\n");
}

#[test]
fn a_published_model_or_its_backbone_is_the_start() {
    // The sizes of the published yolov4-tiny.weights and yolov4-tiny.conv.29.
    let (whole, backbone) = (24_251_276, 19_789_716);
    let project = darknet_layout();
    let mut model = [0_u32, 2, 5, 64, 0].map(u32::to_le_bytes).concat();
    model.extend(0.5_f32.to_le_bytes().repeat((whole - model.len()) / 4));
    project.write("coco.weights", &model);
    project.write("conv.29", &model[..backbone]);
    let run = project.succeed("detector init set -weights coco.weights -out_dir a");
    assert_has(&run.stdout, &["for 80 classes. Layers that start anew: 29, 36."]);
    assert_eq!(
        printed_command(&run),
        "detector train a/obj.data a/yolov4-tiny.cfg a/yolov4-tiny.start.weights -map"
    );
    project.succeed("detector init set -weights conv.29 -out_dir b");
    model[12] = 0;
    for folder in ["a", "b"] {
        let start = project.read(&format!("{folder}/yolov4-tiny.start.weights"));
        assert!(start[..backbone] == model[..backbone]);
    }
    project.refuses(
        "detector init set -weights coco.weights -model yolov3-tiny -out_dir c",
        &["-model"],
    );
    assert!(!project.path("c").exists());
}

#[test]
fn mistakes_are_named_and_leave_nothing_behind() {
    let project = darknet_layout();
    project.refuses("detector init nowhere", &["nowhere"]);
    project.refuses("detector init set -model yolov9", &["yolov4-tiny"]);
    project.refuses("detector init set -size 400", &["384 or 416"]);
    project.write("set/3.txt", "2 0.5 0.5 0.1 0.1");
    project.refuses("detector init set", &["set/3.txt:1"]);
    project.write("set/data.yaml", "train: [\n");
    project.refuses("detector init set", &["data.yaml:2"]);
    assert!(!project.path("set/yolov4-tiny").exists());
}

#[test]
fn an_absolute_path_that_exists_beats_its_ending() {
    let project = Project::empty();
    add_images(&project, "set/train", "set/train", 2);
    add_images(&project, "other/train", "other/train", 3);
    let other = project.path("other/train");
    let yaml = format!("train: train\nval: {}\nnames: [cat, dog]\n", other.display());
    project.write("set/data.yaml", yaml);
    let run = project.succeed("detector init set");
    assert_has(&run.stdout, &["2 to train on", "3 to validate on"]);
}
