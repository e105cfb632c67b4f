//! A full disk fails a command, and leaves its earlier results.

use super::squares::{self, MODEL, assert_has};
use crate::project::Project;
use crate::training::watch::on_full_disk;

fn assert_survives(project: &Project, words: &str, file: &str) {
    project.succeed(words);
    let before = project.read(file);
    let run = on_full_disk(project, words, file.rsplit('/').next().unwrap());
    assert!(!run.success && project.read(file) == before, "{words}: {}", run.stderr);
    assert_has(&run.stderr, "No space left on device");
    let beside = std::fs::read_dir(project.path(file).parent().unwrap()).unwrap();
    let mut names = beside.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    assert_eq!(names.find(|name| name.starts_with('.')), None, "{words}");
}

#[test]
fn every_result_survives() {
    let project = squares::project();
    project.write("coco.data", format!("{}eval=coco", squares::DATA));
    for (words, file) in [
        (format!("detector test {MODEL} images/1.ppm -out found.json"), "found.json"),
        (format!("detector test {MODEL} images -out_dir found"), "found/1.ppm.jpg"),
        (format!("detector valid {MODEL}"), "results/comp4_det_test_blue.txt"),
        ("detector valid coco.data net.cfg net.weights".into(), "results/coco_results.json"),
        (format!("detector map {MODEL} -json map.json"), "map.json"),
        (format!("detector map {MODEL} -report page"), "page/index.html"),
        (
            "detector calc_anchors net.data -num_of_clusters 1 -width 32 -height 32".into(),
            "anchors.txt",
        ),
        ("export net.cfg net.weights net.onnx".into(), "net.onnx"),
        ("partial net.cfg net.weights net.conv.2 2".into(), "net.conv.2"),
        ("average net.cfg mean.weights net.weights".into(), "mean.weights"),
        (format!("detector test {MODEL} images/1.ppm -save_labels -overwrite"), "images/1.txt"),
    ] {
        assert_survives(&project, &words, file);
    }
}

#[test]
#[cfg(feature = "opencv")]
fn a_video_and_its_records_survive() {
    let project = squares::project();
    for (flag, file) in [("-out_filename", "seen.avi"), ("-json_file_output", "seen.json")] {
        assert_survives(
            &project,
            &format!("detector demo {MODEL} images/%d.ppm {flag} {file}"),
            file,
        );
    }
}
