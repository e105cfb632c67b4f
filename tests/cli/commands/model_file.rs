//! A model in one `.safetensors` file.

use super::squares::{self, CFG, MODEL, assert_has, json, names_by_record, weights_file};
use crate::checkpoint;
use crate::project::Project;
use crate::training::toy::{self, Toy};
use safetensors::SafeTensors;
use safetensors::tensor::{Dtype, TensorView};
use serde_json::Value;

const EXPORT: &str = "export net.cfg net.weights m.safetensors -names net.names";

fn exported() -> Project {
    let project = squares::project();
    project.succeed(EXPORT);
    project
}

fn detections(project: &Project, command: &str) -> Value {
    project.succeed(&format!("{command} images/1.ppm images/2.ppm -out out.json"));
    json(project, "out.json")
}

/// The model of `squares` in version 1 of the format, written by the safetensors library.
fn version_1(project: &Project, edit: &[(&str, &str)]) {
    let weights = project.read("net.weights");
    let (biases, filters) = weights[20..].split_at(28);
    let view = |shape: &[usize], bytes| TensorView::new(Dtype::F32, shape.to_vec(), bytes).unwrap();
    let tensors = [("1.weight", view(&[7, 3, 1, 1], filters)), ("1.bias", view(&[7], biases))];
    let metadata = [
        ("format", "darknet"),
        ("version", "1"),
        ("cfg", CFG),
        ("names", r#"["red","blue"]"#),
        ("seen", "640"),
        ("letter_box", "0"),
    ];
    let metadata = metadata.iter().chain(edit).map(|&(key, value)| (key.into(), value.into()));
    project.write(
        "v1.safetensors",
        safetensors::serialize(tensors, Some(metadata.collect())).unwrap(),
    );
}

#[test]
fn what_is_written_and_read_is_version_1() {
    let project = exported();
    version_1(&project, &[]);
    let files = ["m.safetensors", "v1.safetensors"].map(|name| project.read(name));
    let [ours, theirs] = files.each_ref().map(|bytes| {
        let (file, (_, header)) =
            (SafeTensors::deserialize(bytes).unwrap(), SafeTensors::read_metadata(bytes).unwrap());
        (
            file.len(),
            ["1.weight", "1.bias"].map(|name| file.tensor(name).unwrap()),
            header.metadata().clone(),
        )
    });
    assert_eq!(ours, theirs);
    let expected = detections(&project, &format!("detector test {MODEL}"));
    assert_eq!(detections(&project, "detect v1.safetensors"), expected);
}

#[test]
fn it_stands_for_any_of_the_three_files() {
    let project = exported();
    let expected = detections(&project, &format!("detector test {MODEL}"));
    assert_eq!(names_by_record(&expected), [vec!["blue", "red"], vec!["red"]]);
    for words in ["M", "M M", "M M M", "net.data M", "net.names net.cfg M", "M net.cfg net.weights"]
    {
        let command = format!("detector test {}", words.replace('M', "m.safetensors"));
        assert_eq!(detections(&project, &command), expected, "{command}");
    }
    project.write("nameless.data", "valid=list.txt\n");
    project.write("own.data", "valid=list.txt\nnames=m.safetensors\n");
    let map = |words: &str| project.succeed(&format!("detector map {words} -json")).stdout;
    for data in ["net.data", "nameless.data", "own.data"] {
        assert_eq!(map(&format!("{data} m.safetensors")), map(MODEL));
    }
    // An ONNX graph is named after the model's file.
    project.write("net.safetensors", project.read("m.safetensors"));
    for (command, result) in [
        ("export M out.onnx -names net.names", "out.onnx"),
        ("partial M out.weights 2", "out.weights"),
        ("detector valid net.data M", "results/comp4_det_test_red.txt"),
    ] {
        let [three, one] = ["net.cfg net.weights", "net.safetensors"].map(|files| {
            project.succeed(&command.replace('M', files));
            project.read(result)
        });
        assert!(three == one, "{command}");
    }
    project.succeed("average m.safetensors mean.weights m.safetensors net.weights");
    assert!(project.read("mean.weights") == project.read("net.weights"));
    for command in ["ops M", "speed M 1", "detector recall net.data M"] {
        project.succeed(&command.replace('M', "m.safetensors"));
    }
    let row = project.succeed("detect m.safetensors images/1.ppm -size 64x32").stderr;
    assert_has(&row, "64 x  32 x   3");
}

#[test]
fn it_converts_back_without_loss() {
    let project = squares::project();
    let cfg = format!("# caf\u{e9} \"1\"\n{CFG}").replace("size=1", "size=1\nflipped=1");
    project.write("net.cfg", cfg.replace('\n', "\r\n"));
    project.write("net.names", "r\\\"\u{e9}d\n</b>\n");
    project.succeed(EXPORT);
    project.succeed("import m.safetensors");
    for kind in ["cfg", "weights", "names"] {
        assert!(
            project.read(&format!("m.{kind}")) == project.read(&format!("net.{kind}")),
            "{kind}"
        );
    }
    let expected = detections(&project, &format!("detector test {MODEL} -thresh 0.001"));
    assert_eq!(detections(&project, "detect m.safetensors -thresh 0.001"), expected);
    project.succeed("export m.safetensors again.safetensors");
    assert!(project.read("again.safetensors") == project.read("m.safetensors"));
}

#[test]
fn a_checkpoint_keeps_its_names_and_licence() {
    let project = Project::empty();
    project.write("a.pt", checkpoint::detector(&["cat", "dog"]).saved());
    project.succeed("export a.pt b.safetensors -size 96");
    let [first, second] = ["a.pt -size 96", "b.safetensors"]
        .map(|file| project.succeed(&format!("import {file}")).stdout);
    assert_eq!(first.replace("a.", "b."), second.replace("a.", "b."));
    for kind in ["cfg", "weights", "names"] {
        assert!(project.read(&format!("a.{kind}")) == project.read(&format!("b.{kind}")), "{kind}");
    }
}

#[test]
fn training_starts_from_it_as_from_its_files_with_clear() {
    let project = toy::trained(Toy::default(), "");
    project.succeed(&format!("export toy.cfg {} m.safetensors -names toy.data", toy::FINAL));
    project.succeed(&format!("{} {} -clear -seed 2 -name three", toy::TRAIN, toy::FINAL));
    project.write("nameless.data", project.text("toy.data").replace("names=toy.names", ""));
    for command in ["check", "plan -map", "train -map -seed 2"] {
        project.succeed(&format!("detector {command} nameless.data m.safetensors"));
    }
    assert!(
        project.read("backup/m_final.weights") == project.read("backup/three/toy_final.weights")
    );
    assert_eq!(project.text("backup/m.cfg"), project.text("toy.cfg"));

    project.write("toy.names", "red\ngreen\nblue\n");
    Toy { data: "classes=3", ..Toy::default() }.configure(&project);
    let refusal = project.fail("detector train toy.data m.safetensors").stderr;
    assert_has(&refusal, "this model has 2 classes, and the data 3; make a project");
    project.succeed("detector init . -model m.safetensors -names toy.names -size 32 -out_dir new");
    assert_has(&project.text("new/m.cfg"), "filters=8");
}

#[test]
fn each_class_starts_from_the_row_of_its_name() {
    let project = exported();
    project.write("set/1.ppm", project.read("images/1.ppm"));
    project.write("set/2.ppm", project.read("images/2.ppm"));
    for labels in ["set/1.txt", "set/2.txt"] {
        project.write(labels, project.read("images/1.txt"));
    }
    project.write("other.names", "blue\nRed\n");
    project.succeed("detector init set -model m.safetensors -names other.names -size 32");
    let found = detections(&project, "detector test set/m/obj.data net.cfg set/m/m.start.weights");
    assert_eq!(names_by_record(&found), [vec!["Red", "blue"], vec!["Red"]]);
}

#[test]
fn faults_name_the_file_and_the_remedy() {
    let project = exported();
    for (edit, cause) in [
        (("version", "2"), "format version 2, from a later release; upgrade"),
        (("names", "red"), "no valid `names`; get a whole copy"),
        (("names", "[]"), "0 names for 2 classes; write it again"),
        (
            ("cfg", &CFG.replace("channels=3", "channels=1")),
            "no tensor `1.weight` of shape [7, 1, 1, 1]",
        ),
        (("cfg", &format!("{CFG}map=list.txt")), "`map` needs a file besides"),
        (("format", "pt"), "darknet import"),
    ] {
        version_1(&project, &[edit]);
        let error = project.fail("detect v1.safetensors images/1.ppm").stderr;
        assert_has(&error, "v1.safetensors");
        assert_has(&error, cause);
    }
    project.write(
        "other.cfg",
        CFG.replace("filters=7", "filters=6").replace("classes=2", "classes=1"),
    );
    project.write("cut.safetensors", &project.read("m.safetensors")[..99]);
    for (command, cause) in [
        ("detect cut.safetensors images/1.ppm", "cut.safetensors: the safetensors file is damaged"),
        ("detect other.cfg m.safetensors images/1.ppm", "2 classes"),
        ("export m.safetensors m.safetensors", "would replace this input"),
        ("export m.safetensors b.safetensors -with_nms", "-with_nms is only for ONNX"),
        ("average net.cfg m.safetensors net.weights", "cannot be written"),
    ] {
        assert_has(&project.fail(command).stderr, cause);
    }
}

#[test]
fn an_earlier_model_is_kept() {
    let project = exported();
    let earlier = project.read("m.safetensors");
    project.write("net.weights", weights_file(0, &[0.5; 28]));
    project.succeed(EXPORT);
    assert!(
        project.read("m.old1.safetensors") == earlier && project.read("m.safetensors") != earlier
    );
}
