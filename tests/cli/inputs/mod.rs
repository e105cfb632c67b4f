//! Files as users have them. An ordinary file must give the very weights and figures that a clean
//! one gives; a broken one must give a message before iteration 1.

mod bit_depth;
mod check;
mod checkpoints;
mod data_yaml;
mod images;
mod init;
mod init_sources;
mod labels;
mod leaks;
mod lists;
mod settings;
mod text;
mod transfer;
mod weights;

use crate::project::{Project, Run};
use image::{GrayImage, Luma};
use std::sync::LazyLock;

const IMAGES: usize = 4;
const TRAIN: &str = "detector train obj.data net.cfg -seed 1 -threads 1 -dont_show";
const FINAL: &str = "backup/net_final.weights";

const DATA: &str =
    "classes = 2\ntrain = train.txt\nvalid = valid.txt\nnames = obj.names\nbackup = backup\n";
const LABELS: &str = "0 0.5 0.5 0.25 0.5\n1 0.25 0.375 0.25 0.125\n";
const CFG: &str = "\
[net]
batch=16
subdivisions=2
width=32
height=32
channels=3
learning_rate=0.001
max_batches=2
policy=steps
steps=1,2
scales=.5,.5

[convolutional]
filters=4
size=3
stride=4
pad=1
activation=leaky

[maxpool]
size=2
stride=2

[convolutional]
filters=14
activation=linear

[yolo]
mask=0,1
anchors=8,4, 8,16
classes=2
num=2
";

/// Flat grey squares, which every format stores exactly, JPEG too. The first is black and white.
fn picture(index: usize) -> GrayImage {
    GrayImage::from_fn(48, 32, |x, y| {
        let square = (x / 16 + 3 * (y / 16)) as usize;
        Luma([if index == 0 {
            [255, 0, 0, 255, 255, 0][square]
        } else {
            (37 * square + 50 * index) as u8
        }])
    })
}

fn list(path: impl Fn(usize) -> String) -> String {
    (0..IMAGES).map(|index| path(index) + "\n").collect()
}

fn clean_project() -> Project {
    let project = Project::empty();
    for index in 0..IMAGES {
        project.write(&format!("images/{index}.txt"), LABELS);
        let colour = image::DynamicImage::from(picture(index)).into_rgb8();
        colour.save(project.path(&format!("images/{index}.png"))).unwrap();
    }
    project.write_lists(list(|index| format!("images/{index}.png")));
    project.write("obj.data", DATA);
    project.write("obj.names", "café\n猫\n");
    project.write("net.cfg", CFG);
    project
}

/// The clean project with one file edited.
fn edited(file: &str, from: &str, to: &str) -> Project {
    let project = clean_project();
    project.edit(file, from, to);
    project
}

#[derive(PartialEq)]
struct Outcome {
    weights: Vec<u8>,
    /// The lines of `map` that hold counts, names and figures.
    figures: Vec<String>,
}

static CLEAN: LazyLock<Outcome> = LazyLock::new(|| {
    let project = clean_project();
    assert_eq!(warnings(&project.succeed(TRAIN)), [""; 0]);
    let outcome = Outcome { weights: project.read(FINAL), figures: project.figures(FINAL) };
    assert!(
        outcome.figures[0].contains("unique_truth_count = 8") && outcome.figures[2].contains("猫")
    );
    outcome
});

fn warnings(run: &Run) -> Vec<&str> {
    run.stderr.lines().filter(|line| line.starts_with("Warning")).collect()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no `{part}` in:\n{text}");
    }
}

/// The run has one warning, and it holds all of `parts`.
#[track_caller]
fn assert_warns(run: &Run, parts: &[&str]) {
    let warnings = warnings(run);
    assert_eq!(warnings.len(), 1, "{warnings:#?}");
    assert_has(warnings[0], parts);
}

impl Project {
    fn write_lists(&self, list: impl AsRef<[u8]>) {
        self.write("train.txt", &list);
        self.write("valid.txt", &list);
    }

    #[track_caller]
    fn edit(&self, file: &str, from: &str, to: &str) {
        let text = self.text(file);
        assert_has(&text, &[from]);
        self.write(file, text.replace(from, to));
    }

    fn relocate(&self, from: &str, to: &str) {
        std::fs::create_dir_all(self.path(to).parent().unwrap()).unwrap();
        std::fs::rename(self.path(from), self.path(to)).unwrap();
    }

    fn figures(&self, weights: &str) -> Vec<String> {
        let run = self.succeed(&format!(
            "detector map obj.data net.cfg {weights} -threads 1 -iou_thresh 0.2"
        ));
        let is_figure = |line: &&str| {
            ["_count", "class_id", "conf_thresh"].iter().any(|word| line.contains(word))
        };
        run.stdout.split(['\n', '\r']).filter(is_figure).map(str::to_owned).collect()
    }

    /// Trains to the clean project's weights, bit for bit.
    #[track_caller]
    fn trains_the_same(&self) -> Run {
        let run = self.succeed(TRAIN);
        assert!(self.read(FINAL) == CLEAN.weights, "the weights differ:\n{}", run.stderr);
        run
    }

    /// Trains and evaluates as the clean project does, with no warning.
    #[track_caller]
    fn is_the_same(&self) {
        assert_eq!(warnings(&self.trains_the_same()), [""; 0]);
        assert_eq!(self.figures(FINAL), CLEAN.figures);
    }

    /// `command` fails before any iteration, with an error that holds all of `parts`.
    #[track_caller]
    fn refuses(&self, command: &str, parts: &[&str]) {
        let run = self.fail(command);
        assert_has(
            run.stderr.lines().rfind(|line| line.contains("Error: ")).unwrap_or(&run.stderr),
            parts,
        );
        assert!(!run.stdout.contains("avg loss") && !self.path(FINAL).exists());
    }
}
