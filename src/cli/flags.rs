//! Every flag of every command: its names, the values that it takes, and its help.

use crate::format::limits;
use crate::train::MAX_DEVICES;
use std::ffi::{OsStr, OsString};

const MAX_THREADS: i64 = 1024;
const MAX_ITERATIONS: i64 = i32::MAX as i64;

pub struct Spec {
    /// The main spelling, and then its aliases.
    pub names: &'static [&'static str],
    pub value: ValueType,
    pub help: &'static str,
}

/// The type of a flag's value. The string is its placeholder in the help. Bounds are inclusive.
#[derive(Clone, Copy, PartialEq)]
pub enum ValueType {
    /// Takes no value, or an optional boolean such as `0` or `on`.
    Switch,
    Integer(&'static str, i64, i64),
    /// A real number, with a decimal point or a decimal comma.
    Real(&'static str, f64, f64),
    Text(&'static str),
    OptionalFile,
}

/// What a command does with a flag that is not in its `Command::flags`.
pub enum IfUnused {
    Accept,
    Warn,
    Refuse,
}

macro_rules! flags {
    ($($flag:ident $($name:literal)|+, $value:expr, $help:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Flag { $($flag),* }

        impl Flag {
            pub const ALL: &[Self] = &[$(Self::$flag),*];

            pub const fn spec(self) -> Spec {
                use ValueType::*;
                match self {
                    $(Self::$flag => Spec { names: &[$($name),+], value: $value, help: $help }),*
                }
            }
        }
    };
}

flags! {
    Help "help" | "h", Switch, "Describe the command";
    Version "version", Switch, "Print the version";

    // Where to run.
    Gpu "i" | "gpu", Integer("N", -1, i32::MAX as i64), "The GPU to use (0)";
    Gpus "gpus", Text("A,B,.."), "The GPUs to train on";
    Card "card", Text("NAME"), "Plan for this GPU, which need not be in the machine, as in rtx4090";
    NoGpu "nogpu" | "cpu", Switch, "Run on the CPU";
    Threads "threads", Integer("N", 1, MAX_THREADS), "CPU threads (one for each core that the process may use)";
    LoaderThreads "loader_threads", Integer("N", 1, MAX_THREADS), "Threads that read and augment images";
    Replicas "replicas", Integer("N", 1, MAX_DEVICES as i64), "Train N replicas on the CPU, each with its share of the threads";
    Seed "seed", Text("N"), "Fix every random choice";
    MemLimit "mem_limit", Text("SIZE"), "Use at most this much host memory, as in 6G or 80%";
    GpuMemLimit "gpu_mem_limit", Text("SIZE"), "Use at most this much of each GPU, as in 6G or 80%";

    // Training.
    Set "set", Text("KEY=VALUE"), "Override a key of the cfg's [net] for this run; it may be repeated";
    Name "name", Text("NAME"), "Give the run a folder of its own inside the backup folder";
    Clear "clear", Switch, "Start at iteration 0, whatever the weights say";
    Map "map", Switch, "Measure mAP from time to time, and keep the best weights";
    MapEpochs "mAP_epochs", Real("N", 0.0, 1e6), "Epochs between measures of mAP (4; 1 with epochs=)";
    Patience "patience", Integer("N", 1, MAX_ITERATIONS), "Stop when mAP has not improved for N evaluations";
    Subdivisions "subdivisions", Text("N|auto"), "Override the cfg's; auto takes the fewest that fit";
    Cache "cache", Text("ram|disk|auto|off"), "Keep decoded images (in spare RAM on a GPU)";
    SaveWeights "saveweights", Integer("N", 1, MAX_ITERATIONS), "Iterations between numbered weights files";
    Chart "chart", Text("FILE"), "An earlier chart to go on drawing on";
    ShowImages "show_imgs", Switch, "Save every augmented sample with its boxes";

    // Detection.
    Thresh "thresh" | "threshold", Real("T", 0.0, 1.0), "The lowest score that counts (0.25; recall: 0.001)";
    Nms "nms" | "nms_thresh", Real("T", 0.0, 1.0), "The overlap above which the weaker of two boxes goes (the cfg's, or 0.45; valid: 0.6; recall: 0.4)";
    OneToOne "one_to_one", Switch, "Detect with YOLO26's head that needs no NMS, as nms=0 in the cfg does";
    LetterBox "letter_box", Switch, "Keep the aspect ratio, as letter_box=1 in the cfg does";
    Tile "tile", Text("WxH"), "Detect in tiles of this many pixels, as in 640 or 640x480, and join their boxes";
    TileOverlap "tile_overlap", Real("F", 0.0, 0.5), "The least share of a tile's side that the next also covers, up to 0.5 (0.25)";
    SkipClasses "skip_classes", Text("2,5-8"), "Leave these classes out";
    ExtOutput "ext_output", Switch, "Print each box's place in pixels";
    DontShow "dont_show" | "no_show", Switch, "Open no window";
    Out "out", Text("NAME"), "test: write the detections to this JSON file. valid: the files' stem. compare: the chart";
    OutDir "out_dir", Text("DIR"), "The folder to write to";
    Batch "batch", Integer("N", 1, limits::BATCH as i64), "Images in a batch";
    SaveLabels "save_labels", Switch, "Write the detections as each image's label file";
    Overwrite "overwrite", Switch, "Replace files that the command did not write; never an input";

    // Evaluation.
    IouThresh "iou_thresh", Real("T", 0.0, 1.0), "The IoU that a match must exceed (0.5)";
    Points "points", Integer("N", 0, 1_000_000), "Recall points: 0 for the area under the curve, 11 or 101 (0)";
    Coco "coco", Switch, "Add COCO's twelve figures";
    Json "json", OptionalFile, "Write every figure as JSON to FILE, or else print only that";
    Report "report", Text("DIR"), "Write index.html there: curves, confusions and the worst images";

    // Export.
    WithNms "with_nms", Switch, "Put the threshold and NMS into the model";
    Layout "layout", Text("darknet|ultralytics"), "Whose outputs and metadata the model has (darknet)";

    // Video and ports.
    Camera "c" | "camera", Text("N"), "The camera to read, if no video is named (0)";
    FrameSkip "s", Text("N"), "Refresh the window only every N+1 frames";
    Prefix "prefix", Text("P"), "Write each frame as P_00000001.jpg, and open no window";
    OutFilename "out_filename", Text("FILE"), "Write the annotated video";
    JsonFileOutput "json_file_output", Text("FILE"), "Write the detections of all frames as JSON";
    DontDrawBoxes "dontdraw_bbox" | "no_boxes", Switch, "Neither draw nor print the detections";
    TimeLimit "time_limit_sec", Text("N"), "Stop after N seconds";
    JsonPort "json_port", Integer("PORT", -1, 65535), "Serve the detections as a JSON stream";
    MjpegPort "mjpeg_port", Integer("PORT", -1, 65535), "Serve the frames, or training's chart, as an MJPEG stream";
    Bind "bind", Text("ADDRESS"), "Where the ports listen (127.0.0.1); 0.0.0.0 opens them to everyone";
    HttpPostHost "http_post_host", Text("HOST/PATH"), "POST the names of what each frame shows";
    Benchmark "benchmark", Switch, "Repeat the first frame, drawing nothing, to measure the rate";
    BenchmarkLayers "benchmark_layers", Switch, "Print the time and GFLOP/s of each layer, kind of op and convolution";

    // Anchors and projects.
    Clusters "num_of_clusters", Integer("K", 1, 1000), "How many anchors to fit (the cfg's, or 5)";
    Width "width", Integer("W", 1, limits::SIDE as i64), "The network's width";
    Height "height", Integer("H", 1, limits::SIDE as i64), "The network's height";
    Show "show", Switch, "Plot the boxes and the anchors in cloud.png";
    Model "model", Text("NAME"), "The network to start from: a name such as yolo11n, a cfg, a .pt or a .safetensors (yolov4-tiny)";
    Size "size" | "imgsz", Text("N"), "The network's width and height, for init, a .pt or a .safetensors (the model's own; 416 for Darknet's)";
    Epochs "epochs", Integer("N", 1, limits::EPOCHS as i64), "Passes over the training images, for init or a .pt (the model's own; 100 for the newer ones)";
    MaxBatches "max_batches", Integer("N", 1, MAX_ITERATIONS), "Iterations to train for (2000 a class, and at least 6000)";
    Weights "weights", Text("FILE"), "A trained model: a file, an address, or a name from `darknet models`";
    Backbone "backbone", Text("NAME"), "A pretrained backbone for a new detector: a name on the Hugging Face hub, or a folder";
    Names "names", Text("FILE"), "The names of the classes";

    // Scripts written for other Darknet forks pass these flags. They are silently ignored.
    IgnoredSwitch "verbose" | "show_details" | "trace" | "colour" | "color" | "no_colour" | "no_color"
        | "fuse" | "dont_fuse" | "no_fuse" | "boxes" | "check_mistakes" | "cuda_debug_sync", Switch, "";
    IgnoredValue "hier" | "avgframes" | "avg", Text("N"), "";
    // These are ignored too, but with a warning, since the user expects an effect.
    UnsupportedSwitch "random" | "heatmaps" | "heatmap" | "fp16" | "fp32", Switch, "";
    UnsupportedValue "log" | "final_width" | "final_height" | "final_heigh", Text("VALUE"), "";
}

impl Flag {
    pub const fn name(self) -> &'static str {
        self.spec().names[0]
    }

    /// Says how a command that does not use this flag treats it. The flag is refused unless
    /// ignoring it cannot change the results. `valid -thresh` only warns, since the
    /// result files hold every box with its score.
    pub const fn unused_policy(self) -> IfUnused {
        use Flag::*;
        match self {
            DontShow | Gpu | NoGpu | Threads | IgnoredSwitch | IgnoredValue => IfUnused::Accept,
            Version | Gpus | LoaderThreads | Seed | Cache | Clear | Map | MapEpochs
            | ShowImages | Thresh | ExtOutput | Overwrite | Camera | FrameSkip | DontDrawBoxes
            | JsonPort | MjpegPort | Bind | Benchmark | BenchmarkLayers | Show | Points
            | Clusters | UnsupportedSwitch | UnsupportedValue => IfUnused::Warn,
            _ => IfUnused::Refuse,
        }
    }

    /// Looks a flag up by name, ignoring letter case and punctuation.
    pub fn from_name(word: &str) -> Option<Self> {
        let word = normalize(word);
        let matches = |flag: &Self| flag.spec().names.iter().any(|name| normalize(name) == word);
        Self::ALL.iter().copied().find(matches)
    }
}

impl ValueType {
    pub const fn placeholder(self) -> &'static str {
        match self {
            Self::Switch => "",
            Self::Integer(text, ..) | Self::Real(text, ..) | Self::Text(text) => text,
            Self::OptionalFile => "[FILE]",
        }
    }

    /// Normalises a value for `str::parse`. The error says which values are allowed.
    pub fn parse(self, word: &OsStr) -> Result<OsString, String> {
        let number = word.to_string_lossy().trim().replace(',', ".");
        match self {
            Self::Switch if parse_switch(word).is_none() => {
                Err("it is a switch, which only 0 or 1 may follow".to_owned())
            }
            Self::Switch => Ok(if parse_switch(word) == Some(true) { "1" } else { "0" }.into()),
            Self::Integer(_, least, most) => match number.parse() {
                Ok(given) if (least..=most).contains(&given) => Ok(number.into()),
                _ => Err(format!("give a whole number from {least} to {most}")),
            },
            Self::Real(_, least, most) => match number.parse() {
                Ok(given) if (least..=most).contains(&given) => Ok(number.into()),
                _ => Err(format!("give a number from {least} to {most}")),
            },
            Self::Text(_) | Self::OptionalFile => Ok(word.to_owned()),
        }
    }
}

/// Parses the boolean that may follow a switch. Returns `None` for any other word.
pub fn parse_switch(word: &OsStr) -> Option<bool> {
    match word.to_ascii_lowercase().to_str()? {
        "1" | "true" | "yes" | "on" => Some(true),
        "0" | "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

/// Keeps only a word's letters and digits, in lower case.
pub fn normalize(word: &str) -> String {
    word.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_has_two_meanings() {
        for &flag in Flag::ALL {
            for name in flag.spec().names {
                assert_eq!(Flag::from_name(name), Some(flag), "{name}");
            }
        }
    }
}
