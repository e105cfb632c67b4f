//! Weights files that do not fit their cfg.

use super::*;

const HEADER: usize = 20;
/// The first convolution: 4 biases, and 4 filters of 3 x 3 x 3.
const BACKBONE: usize = HEADER + 4 * (4 + 4 * 27);
const DETECT: &str = "detector test obj.data net.cfg w.weights images/0.png";

fn with_weights(bytes: &[u8]) -> Project {
    let project = clean_project();
    project.write("w.weights", bytes);
    project
}

fn fine_tune() -> String {
    format!("{TRAIN} w.weights -clear")
}

#[test]
fn a_backbone_trains_and_does_not_detect() {
    let project = with_weights(&CLEAN.weights[..BACKBONE]);
    project.refuses(DETECT, &["w.weights", "backbone"]);
    let run = project.succeed(&fine_tune());
    assert_has(&run.stderr, &["Loaded 2 layers"]);
    assert_eq!(warnings(&run), [""; 0]);
    assert!(project.read(FINAL) != CLEAN.weights);
}

#[test]
fn a_pipe_is_refused_as_such() {
    let project = clean_project();
    let mut command = project.command("detector test obj.data net.cfg /dev/stdin images/0.png");
    let run = Run::of(command.stdin(std::process::Stdio::piped()));
    assert!(!run.success);
    assert_has(&run.stderr, &["/dev/stdin: weights cannot be read from a pipe"]);
}

#[test]
fn a_short_file_gets_both_sizes() {
    let whole = CLEAN.weights.len();
    for length in [0, 10, HEADER, BACKBONE - 40, whole - 1] {
        let project = with_weights(&CLEAN.weights[..length]);
        for command in [DETECT, &fine_tune()] {
            project
                .refuses(command, &["w.weights", &format!(" {length} bytes"), &whole.to_string()]);
        }
    }
}

#[test]
fn a_model_of_more_classes_fine_tunes_with_a_warning() {
    let other = edited("net.cfg", "classes=2", "classes=3");
    other.edit("net.cfg", "filters=14", "filters=16");
    other.edit("obj.names", "猫\n", "猫\nthird\n");
    other.succeed(TRAIN);
    let larger = other.read(FINAL);
    let (project, cut) = (with_weights(&larger), with_weights(&larger[..CLEAN.weights.len()]));
    project.refuses(
        DETECT,
        &["w.weights", &larger.len().to_string(), &CLEAN.weights.len().to_string()],
    );
    assert_warns(&project.succeed(&fine_tune()), &["w.weights", "classes", "partial"]);
    // Darknet reads from the start and ignores the rest.
    cut.succeed(&fine_tune());
    assert!(project.read(FINAL) == cut.read(FINAL));
}

#[test]
fn a_model_of_fewer_classes_fine_tunes_with_a_warning() {
    let project = with_weights(&CLEAN.weights);
    project.edit("net.cfg", "classes=2", "classes=3");
    project.edit("net.cfg", "filters=14", "filters=16");
    project.edit("obj.data", "classes = 2", "classes = 3");
    project.edit("obj.names", "猫\n", "猫\nthird\n");
    assert_warns(&project.succeed(&fine_tune()), &["w.weights", "classes", "partial"]);
}

#[test]
fn nan_is_refused() {
    let mut bytes = CLEAN.weights.clone();
    bytes[BACKBONE..BACKBONE + 4].copy_from_slice(&f32::NAN.to_le_bytes());
    let project = with_weights(&bytes);
    project.refuses(DETECT, &["w.weights", "NaN"]);
    project.refuses(&fine_tune(), &["w.weights", "NaN"]);
}
