//! PyTorch checkpoints: `import`, and a `.pt` in the place of weights or of a cfg.

use super::{assert_has, assert_warns, clean_project, warnings};
use crate::checkpoint::{Py, detector, detector_with_anchors, tensor};
use crate::project::Project;

const IMAGE: &str = "images/0.png -thresh 0.3 -ext_output -dont_show";

fn with_checkpoint(checkpoint: &Py) -> Project {
    let project = clean_project();
    project.write("obj.names", "cat\ndog\n");
    project.write("best.pt", checkpoint.saved());
    project
}

fn floats(project: &Project, weights: &str) -> Vec<f32> {
    let bytes = project.read(weights);
    bytes[20..].as_chunks().0.iter().map(|&float| f32::from_le_bytes(float)).collect()
}

/// Writes `new.cfg`, the imported cfg for the project's two classes and a run that changes nothing.
fn write_cfg_for_two_classes(project: &Project, classes: usize) {
    project.succeed("import best.pt -size 32");
    let cfg = project.text("best.cfg");
    let layers =
        cfg[cfg.find("# Layer 0").unwrap()..].replace(&format!("classes={classes}"), "classes=2");
    let net =
        "[net]\nwidth=32\nheight=32\nchannels=3\nbatch=2\nmax_batches=1\nlearning_rate=1e-30\n";
    project.write("new.cfg", format!("{net}{layers}"));
}

fn fine_tune(project: &Project, weights: &str) -> (String, Vec<f32>) {
    let run =
        project.succeed(&format!("detector train obj.data new.cfg {weights} -seed 1 -dont_show"));
    (run.stdout, floats(project, "backup/new_final.weights"))
}

#[test]
fn the_imported_files_detect_as_the_checkpoint_does() {
    let project = with_checkpoint(&detector(&["kite", "café"]));
    let run = project.succeed("import best.pt -out_dir out/new -size 96x64");
    assert_has(
        &run.stdout,
        &["10 layers at 96 x 64, for 2 classes", "Licence: A licence for tests"],
    );
    assert_eq!(project.text("out/new/best.names"), "kite\ncafé\n");
    project.succeed("import best.pt");
    let boxes = |command: &str| {
        let run = project.succeed(&format!("{command} {IMAGE}"));
        assert_eq!(warnings(&run), [""; 0]);
        run.stdout.lines().filter(|line| line.contains("left_x")).collect::<Vec<_>>().join("\n")
    };
    let expected = boxes("detector test best.names best.cfg best.weights");
    assert_has(&expected, &["café: "]);
    assert_eq!(boxes("detector test best.names best.cfg best.pt"), expected);
    assert_eq!(boxes("detect best.cfg best.weights"), expected);
    assert_eq!(boxes("detect best.pt"), expected);
    project.succeed("average best.pt mean.weights best.pt best.weights");
    project.succeed("partial best.cfg best.pt all.weights 10");
    for weights in ["mean.weights", "all.weights"] {
        assert!(project.read(weights) == project.read("best.weights"), "{weights}");
    }
}

#[test]
fn an_import_replaces_nothing_and_leaves_nothing_half_done() {
    let project = with_checkpoint(&detector(&["kite"]));
    project.write("out/best.cfg", "mine");
    project.refuses("import best.pt -out_dir out", &["out/best.cfg: ", "-overwrite"]);
    project.refuses("import best.pt -size 100", &["use 96 or 128"]);
    let diverged = tensor(&[1], |_| f32::INFINITY);
    project
        .write("best.pt", detector(&["kite"]).with("model.model.9.cv3.1.2.bias", diverged).saved());
    project.refuses("import best.pt -out_dir out -overwrite", &["best.pt: ", "diverged"]);
    assert_eq!(std::fs::read_dir(project.path("out")).unwrap().count(), 1);
    assert_eq!(project.text("out/best.cfg"), "mine");
    project.write("best.pt", detector(&["kite"]).saved());
    project.succeed("import best.pt -out_dir out -overwrite");
    assert_has(&project.text("out/best.cfg"), &["[detect]"]);
}

#[test]
fn detection_needs_the_very_network_of_the_checkpoint() {
    let project = with_checkpoint(&detector(&["cat", "dog"]));
    project.succeed("import best.pt");
    project.edit("best.cfg", "first_activation=linear", "");
    let test = |cfg| format!("detector test obj.data {cfg} best.pt {IMAGE}");
    project
        .refuses(&test("best.cfg"), &["4.cv1 has activation=linear, not swish", "darknet import"]);
    project.refuses("detector train obj.data net.cfg best.pt", &["does not fit net.cfg"]);
}

#[test]
fn classes_of_the_same_name_keep_their_rows() {
    let project = with_checkpoint(&detector(&["kite", "Dog", "bird", "cat"]));
    write_cfg_for_two_classes(&project, 4);
    let (printed, new) = fine_tune(&project, "best.pt");
    assert_has(
        &printed,
        &["2 classes start from", "for 4 classes. Layers that start anew: part of 9."],
    );
    // A file ends in the last predictor: a bias for each class, then 8 weights for each.
    let old = floats(&project, "best.weights");
    let (old, new) = (&old[old.len() - 32..], &new[new.len() - 18..]);
    let expected = [&[0.375, 0.125], &old[24..], &old[8..16]].concat();
    assert!(new.iter().zip(&expected).all(|(new, old)| (new - old).abs() < 1e-6), "{new:?}");
}

#[test]
fn a_checkpoint_alone_fine_tunes_on_other_classes_and_leaves_its_cfg() {
    let checkpoint = detector(&["kite", "dog", "bird"]).with("train_args.imgsz", 32);
    let project = with_checkpoint(&checkpoint);
    project.write("data.yaml", "train: images\nnames: [cat, dog]\n");
    project.write("backup/best.cfg", "mine");
    project.succeed("detector plan data.yaml best.pt");
    assert_eq!(project.text("backup/best.cfg"), "mine");
    let run = project.succeed("detector train data.yaml best.pt -seed 1 -threads 1 -dont_show");
    assert_has(&run.stdout, &["1 classes start from", "for 3 classes", "weights: backup/best.cfg"]);
    assert_eq!(project.text("backup/best.old1.cfg"), "mine");
    project.succeed("import best.pt");
    let expected = project.text("best.cfg").replace("classes=3", "classes=2");
    assert_eq!(project.text("backup/best.cfg"), expected);
    project.succeed(&format!(
        "detector test data.yaml backup/best.cfg backup/best_final.weights {IMAGE}"
    ));
    project.edit("obj.data", "classes = 2\n", "");
    project.succeed("detector check obj.data best.pt");
}

#[test]
fn each_anchor_keeps_the_rows_of_known_classes() {
    let project = with_checkpoint(&detector_with_anchors(&["dog", "kite", "cat"]));
    write_cfg_for_two_classes(&project, 3);
    let (_, new) = fine_tune(&project, "best.pt");
    // Two anchors of 5 + 2 rows. The checkpoint's bias of row r is r / 8, with 5 + 3 rows an anchor.
    let biases = &new[new.len() - 14 * 9..];
    assert_eq!([5, 6, 12, 13].map(|row| biases[row] * 8.0), [7.0, 5.0, 15.0, 13.0]);
    assert_has(&fine_tune(&project, "best.weights").0, &["3 classes", "start anew: 9."]);
}

#[test]
fn imported_weights_fine_tune_with_a_class_branch_of_another_width() {
    let project = with_checkpoint(&detector(&["thing"; 12]));
    write_cfg_for_two_classes(&project, 12);
    let (printed, from_weights) = fine_tune(&project, "best.weights");
    assert_has(&printed, &["These weights are for 12 classes. Layers that start anew: part of 9."]);
    // The checkpoint has names and shapes, which the length of the weights must have led to.
    assert!(fine_tune(&project, "best.pt").1 == from_weights);
    project.refuses(
        &format!("detector test obj.data new.cfg best.weights {IMAGE}"),
        &["for 12 classes"],
    );
}

#[test]
fn fine_tuned_weights_never_get_the_names_of_the_checkpoint() {
    let project = with_checkpoint(&detector(&["kite", "bird"]));
    project.succeed("import best.pt");
    project.succeed("detector train obj.data best.pt -epochs 2 -imgsz 32 -batch 3 -dont_show");
    let keys = ["\nepochs=2\n", "\nwidth=32\n", "\nbatch=63\n", "\nsubdivisions=21\n"];
    assert_has(&project.text("backup/best.cfg"), &keys);
    assert_eq!(project.text("backup/best.names"), "cat\ndog\n");
    let weights = "backup/best_final.weights";
    let detect = |cfg| format!("detect {cfg} {weights} images/0.png -thresh 0 -dont_show");
    assert_has(&project.succeed(&detect("backup/best.cfg")).stdout, &["dog: "]);
    project.refuses(&detect("best.pt"), &["not COCO's"]);
    for (cfg, names) in [("backup/best.cfg", r#"["cat","dog"]"#), ("best.pt", r#"["0","1"]"#)] {
        project.succeed(&format!("export {cfg} {weights} out.onnx"));
        assert!(String::from_utf8_lossy(&project.read("out.onnx")).contains(names), "{cfg}");
    }
}

#[test]
fn the_names_of_the_data_are_compared_with_the_checkpoint_s() {
    let project = with_checkpoint(&detector(&["Dog", "cat"]).with("train_args.imgsz", 32));
    for command in ["map obj.data", "valid obj.data", "test obj.names"] {
        let parts = ["obj.names: class 0 is `cat` here, but `Dog` in best.pt", "another order"];
        project.refuses(&format!("detector {command} best.pt"), &parts);
    }
    let test = format!("detector test obj.data best.pt {IMAGE}");
    project.write("obj.names", "dog\nkite\n");
    assert_warns(&project.succeed(&test), &["class 1 is `kite` here, but `cat`"]);
    project.write("obj.names", "dog\ncat\n");
    assert_eq!(warnings(&project.succeed(&test)), [""; 0]);
    project.edit("obj.data", "classes = 2", "classes = 1");
    project.refuses(&test, &["classes=1 here, but best.pt has 2", "trained on"]);
}

#[test]
fn flags_size_a_checkpoint_and_never_a_cfg() {
    let project = with_checkpoint(&detector(&["cat", "dog"]));
    project.succeed("import best.pt -size 96x64");
    project.succeed("export best.cfg best.weights a.onnx");
    project.succeed("export best.pt b.onnx -imgsz 96x64");
    assert!(project.read("a.onnx") == project.read("b.onnx"));
    let boxes = |model: &str| {
        let stdout = project.succeed(&format!("detect {model} {IMAGE}")).stdout;
        stdout.lines().filter(|line| line.contains("left_x")).collect::<String>()
    };
    let expected = boxes("best.cfg best.weights");
    assert!(!expected.is_empty() && boxes("best.pt -size 96x64") == expected);
    project.refuses("detector check obj.data best.pt -size 100", &["training would be refused"]);
    for (command, words) in [
        ("detector plan obj.data best.cfg -epochs 3", "set epochs= in the cfg"),
        ("detect best.cfg best.pt -size 64", "set width= and height= in the cfg"),
        ("detector train obj.data best.pt epochs=3", "did you mean `-epochs 3`?"),
        ("detect best.pt images/0.png conf=0.5", "did you mean `-thresh 0.5`?"),
        ("detector map best.pt", "DATA is missing"),
        ("average best.pt b.pt best.pt", "b.pt: a checkpoint cannot be written"),
        ("detector train obj.data yolo11s.pt", "no .pt is downloaded by name"),
        ("val best.pt", "`darknet detector map`"),
        ("predict best.pt", "`darknet detect`"),
    ] {
        project.refuses(command, &[words]);
    }
}
