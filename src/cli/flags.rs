//! Every flag of every command.

/// One row of the table.
pub struct Spec {
    /// The usual spelling, and then others that mean the same.
    pub names: &'static [&'static str],
    /// What stands for the flag's value in the help. It is empty for a switch.
    pub value: &'static str,
    pub help: &'static str,
}

macro_rules! flags {
    ($($flag:ident $($name:literal)|+, $value:literal, $help:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Flag { $($flag),* }

        impl Flag {
            pub const ALL: &[Self] = &[$(Self::$flag),*];

            pub const fn spec(self) -> Spec {
                match self {
                    $(Self::$flag => Spec { names: &[$($name),+], value: $value, help: $help }),*
                }
            }
        }
    };
}

flags! {
    Help "help" | "h", "", "Describe the command";
    Version "version", "", "Print the version";

    // Where to run.
    Gpu "i" | "gpu", "N", "The GPU to use (0)";
    Gpus "gpus", "A,B,..", "The GPUs to train on";
    NoGpu "nogpu" | "cpu", "", "Run on the CPU";
    Threads "threads", "N", "CPU threads (one for each core that the process may use)";
    LoaderThreads "loader_threads", "N", "Threads that read and augment images";
    Replicas "replicas", "N", "Train N replicas on the CPU, each with its share of the threads";
    Seed "seed", "N", "Fix every random choice";
    MemLimit "mem_limit", "SIZE", "Use at most this much host memory, as in 6G or 80%";
    GpuMemLimit "gpu_mem_limit", "SIZE", "Use at most this much of each GPU, as in 6G or 80%";

    // Training.
    Clear "clear", "", "Start at iteration 0, whatever the weights say";
    Map "map", "", "Measure mAP from time to time, and keep the best weights";
    MapEpochs "mAP_epochs", "N", "Epochs between measures of mAP (4)";
    Patience "patience", "N", "Stop when mAP has not improved for N evaluations";
    Subdivisions "subdivisions", "N|auto", "Override the cfg's; auto takes the fewest that fit";
    Cache "cache", "ram|disk|auto", "Keep decoded images (off)";
    SaveWeights "saveweights", "N", "Iterations between numbered weights files";
    Chart "chart", "FILE", "An earlier chart to go on drawing on";
    ShowImages "show_imgs", "", "Save every augmented sample with its boxes";

    // Detection.
    Thresh "thresh" | "threshold", "T", "The lowest score that counts (0.25)";
    Nms "nms" | "nms_thresh", "T", "The overlap above which the weaker of two boxes goes (0.45)";
    LetterBox "letter_box", "", "Keep the aspect ratio, as letter_box=1 in the cfg does";
    SkipClasses "skip_classes", "2,5-8", "Leave these classes out";
    ExtOutput "ext_output", "", "Print each box's place in pixels";
    DontShow "dont_show" | "no_show", "", "Open no window";
    Out "out", "NAME", "test: write the detections to this JSON file. valid: the files' stem";
    OutDir "out_dir", "DIR", "The folder to write to";
    Batch "batch", "N", "Images in a batch";
    SaveLabels "save_labels", "", "Write the detections as each image's label file";
    Overwrite "overwrite", "", "test: replace label files, and any file at -out or in -out_dir. partial, average: keep no earlier OUT";

    // Evaluation.
    IouThresh "iou_thresh", "T", "The IoU that a match must exceed (0.5)";
    Points "points", "N", "Recall points: 0 for the area under the curve, 11 or 101 (0)";
    Coco "coco", "", "Add COCO's twelve figures";
    Json "json", "[FILE]", "Write every figure as JSON to FILE, or else print only that";
    Report "report", "DIR", "Write index.html there: curves, confusions and the worst images";

    // Video and ports.
    Camera "c" | "camera", "N", "The camera to read, if no video is named (0)";
    FrameSkip "s", "N", "Refresh the window only every N+1 frames";
    Prefix "prefix", "P", "Write each frame as P_00000001.jpg, and open no window";
    OutFilename "out_filename", "FILE", "Write the annotated video";
    JsonFileOutput "json_file_output", "FILE", "Write the detections of all frames as JSON";
    DontDrawBoxes "dontdraw_bbox" | "no_boxes", "", "Neither draw nor print the detections";
    TimeLimit "time_limit_sec", "N", "Stop after N seconds";
    JsonPort "json_port", "PORT", "Serve the detections as a JSON stream";
    MjpegPort "mjpeg_port", "PORT", "Serve the frames, or training's chart, as an MJPEG stream";
    Bind "bind", "ADDRESS", "Where the ports listen (127.0.0.1); 0.0.0.0 opens them to everyone";
    HttpPostHost "http_post_host", "HOST/PATH", "POST the names of what each frame shows";
    Benchmark "benchmark", "", "Repeat the first frame, drawing nothing, to measure the rate";
    BenchmarkLayers "benchmark_layers", "", "Print the time and GFLOP/s of each layer";

    // Anchors and projects.
    Clusters "num_of_clusters", "K", "How many anchors to fit (5)";
    Width "width", "W", "The network's width";
    Height "height", "H", "The network's height";
    Show "show", "", "Plot the boxes and the anchors in cloud.png";
    Model "model", "NAME", "The network to start from (yolov4-tiny)";
    Size "size", "N", "The network's width and height (416)";
    MaxBatches "max_batches", "N", "Iterations to train for (2000 a class, and at least 6000)";
    Weights "weights", "FILE", "The weights of a trained model";
    Names "names", "FILE", "The names of the classes";

    // Other Darknets, and the scripts written for them, pass these. They change nothing here.
    IdleSwitch "verbose" | "show_details" | "trace" | "colour" | "color" | "no_colour" | "no_color"
        | "fuse" | "dont_fuse" | "no_fuse" | "boxes" | "check_mistakes" | "cuda_debug_sync", "", "";
    IdleValue "hier" | "avgframes", "N", "";
    // As those, but the user expects something of them, and is told.
    AbsentSwitch "random" | "heatmaps" | "heatmap" | "fp16" | "fp32", "", "";
    AbsentValue "log", "FILE", "";
}

impl Flag {
    pub const fn name(self) -> &'static str {
        self.spec().names[0]
    }

    pub const fn takes_value(self) -> bool {
        !self.spec().value.is_empty()
    }

    /// Whether a command that has no use for the flag takes it without a warning.
    pub const fn is_tolerated(self) -> bool {
        use Flag::*;
        matches!(self, DontShow | Gpu | NoGpu | Threads | IdleSwitch | IdleValue)
    }

    /// Whether a run that lacks the flag gives other files or figures, and not just another view.
    pub const fn changes_the_result(self) -> bool {
        use Flag::*;
        !matches!(self, DontShow | Show | FrameSkip | BenchmarkLayers)
    }

    /// The flag that is spelled so, whatever the letter case and the punctuation.
    pub fn spelled(word: &str) -> Option<Self> {
        let word = essence(word);
        let matches = |flag: &Self| flag.spec().names.iter().any(|name| essence(name) == word);
        Self::ALL.iter().copied().find(matches)
    }
}

/// A word's letters and digits, in lower case.
pub fn essence(word: &str) -> String {
    word.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_has_two_meanings() {
        for &flag in Flag::ALL {
            for name in flag.spec().names {
                assert_eq!(Flag::spelled(name), Some(flag), "{name}");
            }
        }
    }
}
