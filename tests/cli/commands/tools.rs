//! `calc_anchors`, `partial`, `average`, `ops` and `speed`

use super::squares::{self, assert_has, weights_file};
use crate::project::{Project, Run};
use crate::training::watch::interposed;

/// 10 values in layer 0 (2 filters with batch norm), and 4 in layer 1 (2 groups).
fn two_layers() -> Project {
    let project = Project::empty();
    project.write(
        "two.cfg",
        "[net]\nwidth=32\nheight=32\nchannels=1\n\
         [convolutional]\nfilters=2\nsize=1\nbatch_normalize=1\nactivation=leaky\n\
         [convolutional]\nfilters=2\nsize=1\ngroups=2\nactivation=linear\n",
    );
    project.write("a.weights", weights_file(64, &counting(14, 1.0)));
    project
}

fn counting(count: u8, step: f32) -> Vec<f32> {
    (0..count).map(|n| f32::from(n) * step).collect()
}

#[test]
fn partial_keeps_the_first_layers_and_forgets_the_training() {
    let project = two_layers();
    project.succeed("partial two.cfg a.weights a.conv.1 1");
    assert_eq!(project.read("a.conv.1"), weights_file(0, &counting(10, 1.0)));
    assert_has(&project.fail("partial two.cfg a.conv.1 b 2").stderr, "no values for layer 1");
    assert_has(&project.fail("partial two.cfg a.weights ./a.weights 1").stderr, "would replace");
    assert_eq!(project.read("a.weights"), weights_file(64, &counting(14, 1.0)));
}

#[test]
fn average_takes_the_mean_and_a_failure_leaves_the_old_result() {
    let project = two_layers();
    project.write("b.weights", weights_file(128, &counting(14, 4.0)));
    project.succeed("average two.cfg mean.weights a.weights b.weights a.weights");
    project.write("short.weights", weights_file(0, &counting(10, 1.0)));
    project.write("nan.weights", weights_file(0, &counting(14, f32::NAN)));
    for (file, cause) in [
        ("short.weights", "this is a backbone of 1 layers"),
        ("nan.weights", "the weights contain NaN"),
    ] {
        let run =
            project.fail(&format!("average two.cfg mean.weights a.weights {file} -overwrite"));
        assert_has(&run.stderr, &format!("Error: {file}: {cause}"));
    }
    assert_eq!(project.read("mean.weights"), weights_file(64, &counting(14, 2.0)));
}

#[test]
fn partial_and_average_spare_their_inputs() {
    let project = two_layers();
    project.write("b.weights", weights_file(128, &counting(14, 4.0)));
    let files = || ["two.cfg", "a.weights"].map(|file| project.read(file));
    let before = files();
    for words in [
        "partial two.cfg a.weights two.cfg 1",
        "average two.cfg ./a.weights a.weights b.weights -overwrite",
        "average two.cfg two.cfg a.weights b.weights -overwrite",
    ] {
        assert_has(&project.fail(words).stderr, "would replace");
    }
    assert_eq!(files(), before);
}

#[test]
fn average_keeps_the_file_that_it_replaces_unless_told_not_to() {
    let project = two_layers();
    project.write("b.weights", weights_file(128, &counting(14, 4.0)));
    project.write("nan.weights", weights_file(0, &counting(14, f32::NAN)));
    let first = project.read("a.weights");
    project.fail("average two.cfg a.weights b.weights nan.weights");
    assert!(project.read("a.weights") == first && !project.path("a.old1.weights").exists());
    let run = project.succeed("average two.cfg a.weights b.weights");
    assert_has(&run.stderr, "kept as a.old1.weights");
    assert_eq!(project.read("a.old1.weights"), first);
    assert_eq!(project.read("a.weights"), project.read("b.weights"));
    project.succeed("average two.cfg a.weights b.weights -overwrite");
    assert!(!project.path("a.old2.weights").exists());
}

#[test]
fn partial_keeps_a_model_that_stands_in_the_place_of_its_result() {
    let project = two_layers();
    let (trained, longer) =
        (weights_file(9, &counting(10, 2.0)), weights_file(0, &counting(14, 2.0)));
    let backbone = weights_file(0, &counting(10, 2.0));
    for (number, model) in (1..).zip([trained, longer, backbone]) {
        let kept = format!("b.old{number}.weights");
        project.write("b.weights", &model);
        assert_has(&project.succeed("partial two.cfg a.weights b.weights 1").stderr, &kept);
        assert_eq!(project.read(&kept), model);
    }
    let same_bytes = project.succeed("partial two.cfg a.weights b.weights 1");
    assert!(!same_bytes.stderr.contains("is kept as"), "{}", same_bytes.stderr);
    project.write("b.weights", project.read("a.weights"));
    project.succeed("partial two.cfg a.weights b.weights 1 -overwrite");
    assert_eq!(project.read("b.weights"), weights_file(0, &counting(10, 1.0)));
    assert!(!project.path("b.old4.weights").exists());
}

#[test]
fn a_model_that_is_replaced_through_a_link_is_kept_in_its_own_folder() {
    let project = two_layers();
    let model = weights_file(128, &counting(14, 4.0));
    project.write("store/best.weights", &model);
    std::os::unix::fs::symlink("store/best.weights", project.path("link.weights")).unwrap();
    let run = project.succeed("average two.cfg link.weights a.weights");
    assert_has(&run.stderr, "store/best.weights: the earlier file is kept as store/best.old1");
    assert_eq!(project.read("store/best.old1.weights"), model);
}

#[test]
fn a_model_is_kept_when_its_replacement_only_seems_to_fail() {
    let project = two_layers();
    let model = weights_file(128, &counting(14, 4.0));
    project.write("b.weights", &model);
    let mut command = interposed(&project, "average two.cfg b.weights a.weights");
    assert!(!Run::of(command.env("LOST_REPLIES", "1")).success);
    assert_eq!(project.read("b.old1.weights"), model);
}

#[test]
fn ops_minds_groups_and_speed_times_each_layer() {
    let project = two_layers();
    let run = project.succeed("ops two.cfg");
    assert_has(&run.stdout, &format!("Floating Point Operations: {}\n", 2 * (2 + 2) * 32 * 32));
    assert_has(
        &run.stderr,
        "   1 conv      2/   2  1 x 1/ 1     32 x  32 x   2 ->   32 x  32 x   2 0.000 BF\n",
    );
    let run = project.succeed("speed two.cfg 3 -benchmark_layers");
    [
        "\n3 evals, ",
        " sec/eval\nSpeed: ",
        "\n    1  forward ",
        "\nkind of op ",
        "32x32x2 -> 2, 1x1/1, 2 groups\n",
    ]
    .iter()
    .for_each(|part| assert_has(&run.stdout, part));
}

#[test]
fn calc_anchors_fits_the_labels_and_needs_no_images() {
    let project = squares::project();
    project.write("list.txt", "a.jpg\nb.jpg\n");
    project.write("a.txt", "0 .5 .5 .1 .2\n0 .5 .5 .5 .7\n2 .5 .5 .5 0\n");
    project.write("b.txt", "0 .5 .5 .12 .2\n2 .5 .5 .5 .9\n");
    let run = project
        .succeed("detector calc_anchors net.data -num_of_clusters 2 -width 100 -height 200 -show");
    assert_has(&run.stdout, "\nanchors =  11, 40,  50,160\n");
    assert_has(
        &run.stdout,
        "Wrong label: a.txt - j = 2, x = 0.500000, y = 0.500000, width = 0.500000, height = 0.000000",
    );
    assert_eq!(project.text("anchors.txt"), " 11, 40,  50,160");
    assert_eq!(project.text("counters_per_class.txt"), "counters_per_class = 3, 0, 2");
    let as_in_hank_ai = "detector calcanchors net.data -numofclusters 2 -width 100 -height 200";
    assert_has(&project.succeed(as_in_hank_ai).stdout, "\nanchors =  11, 40,  50,160\n");
    assert_has(&project.text("bad_label.list"), "a.txt");
    assert!(project.read("cloud.png").starts_with(b"\x89PNG"));
}

#[test]
fn calc_anchors_replaces_only_its_own_files() {
    let project = squares::project();
    let words =
        "detector calc_anchors net.data -num_of_clusters 1 -width 64 -height 64 -show -dont_show";
    for file in ["anchors.txt", "counters_per_class.txt", "cloud.png"] {
        project.write(file, "10,13, 16,30\n");
        assert_has(&project.fail(words).stderr, file);
        assert_eq!(project.text(file), "10,13, 16,30\n");
        project.succeed(&format!("{words} -overwrite"));
        project.succeed(words);
    }
}
