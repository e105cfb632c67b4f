//! A project so small that hundreds of iterations take a moment.

use crate::project::Project;
use image::{Rgb, RgbImage};
use serde_json::Value;

pub const TRAIN: &str = "detector train toy.data toy.cfg";
pub const PLAN: &str = "detector plan toy.data toy.cfg";
pub const LAST: &str = "backup/toy_last.weights";
pub const BEST: &str = "backup/toy_best.weights";
pub const FINAL: &str = "backup/toy_final.weights";
pub const STATE: &str = "backup/toy_last.state";

const IMAGES: u32 = 6;

/// Keys are separated by spaces. They come before the defaults, and so win.
#[derive(Clone, Copy, Default)]
pub struct Toy<'a> {
    pub net: &'a str,
    pub head: &'a str,
    pub data: &'a str,
}

impl Toy<'_> {
    pub fn create(self) -> Project {
        self.create_with_images((48, 40), "png")
    }

    /// Each image has a red or a green box on grey.
    pub fn create_with_images(self, (width, height): (u32, u32), extension: &str) -> Project {
        let project = Project::empty();
        let mut list = String::new();
        for number in 0..IMAGES {
            let (class, x, y) =
                (number % 2, 0.3 + 0.08 * number as f32, 0.7 - 0.07 * number as f32);
            let colour = if class == 0 { [230, 20, 20] } else { [20, 230, 20] };
            let near =
                |at: u32, side: u32, centre: f32| (at as f32 / side as f32 - centre).abs() < 0.2;
            let inside = |column, row| near(column, width, x) && near(row, height, y);
            let pixel = |column, row| Rgb(if inside(column, row) { colour } else { [110; 3] });
            let name = format!("{number}.{extension}");
            RgbImage::from_fn(width, height, pixel).save(project.path(&name)).unwrap();
            project.write(&format!("{number}.txt"), format!("{class} {x} {y} 0.4 0.4\n"));
            list += &format!("{name}\n");
        }
        project.write("list.txt", list);
        project.write("toy.names", "red\ngreen\n");
        self.configure(&project);
        project
    }

    pub fn configure(self, project: &Project) {
        let net = "batch=4 subdivisions=2 width=16 height=16 channels=3 learning_rate=0.01 \
                   max_batches=6 resize_step=8 hue=.02 exposure=1.2";
        let layers = "[convolutional] batch_normalize=1 filters=4 size=3 stride=4 pad=1 \
                      activation=leaky [convolutional] filters=7 size=1 stride=2 activation=linear";
        let head = "classes=2 num=1 mask=0 anchors=6,6 iou_loss=ciou jitter=.1";
        let [net, head] = [(self.net, net), (self.head, head)].map(|(own, rest)| merge(own, rest));
        let cfg = format!("[net] {net} {layers} [yolo] {head} ");
        project.write("toy.cfg", cfg.replace(' ', "\n"));
        let data = "classes=2 train=list.txt valid=list.txt names=toy.names backup=backup";
        project.write("toy.data", merge(self.data, data).replace(' ', "\n"));
    }
}

pub const ENDLESS: Toy = Toy { net: "max_batches=1000000", head: "", data: "savelast=1000000" };

pub fn trained(toy: Toy, flags: &str) -> Project {
    let project = toy.create();
    project.succeed(&format!("{TRAIN} -seed 1 {flags}"));
    project
}

fn merge(own: &str, defaults: &str) -> String {
    fn key(pair: &str) -> Option<&str> {
        pair.split('=').next()
    }
    let is_open = |default: &&str| own.split_whitespace().all(|pair| key(pair) != key(default));
    let pairs = own.split_whitespace().chain(defaults.split_whitespace().filter(is_open));
    pairs.collect::<Vec<_>>().join(" ")
}

/// The records of one kind in the metrics file, all of whose lines must be JSON.
pub fn metrics(project: &Project, event: &str) -> Vec<Value> {
    let text = project.text("backup/toy_metrics.jsonl");
    let records = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    records.filter(|record| record["event"] == event).collect()
}

/// The iteration of a weights file of the toy's usual batch.
pub fn iteration_of(weights: &[u8]) -> u64 {
    u64::from_le_bytes(weights[12..20].try_into().unwrap()) / 4
}

pub fn files_in(project: &Project, folder: &str) -> Vec<String> {
    let entries = std::fs::read_dir(project.path(folder)).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}
