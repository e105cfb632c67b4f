//! The options of a training run, other than those in its cfg and its `.data` file.

use crate::collective::World;
use crate::error::Warning;
use crate::format::run::Record;
use crate::import::Overrides;
use crate::loader::CacheMode;
use crate::session::budget::Limit;
use crate::session::{Device, gpu};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;

/// Start from [`TrainOptions::new`], which sets the defaults that are not zero.
#[derive(Clone, Debug, Default)]
pub struct TrainOptions {
    pub data: PathBuf,
    pub cfg: PathBuf,
    /// Only for a checkpoint that stands for the cfg.
    pub overrides: Overrides,
    /// Values for keys of `[net]`.
    pub settings: Vec<(String, String)>,
    /// A folder for this run inside the backup folder.
    pub name: Option<PathBuf>,
    /// The words of the command line, for the run's record.
    pub command: Vec<String>,
    /// The run to repeat. Its cfg stands for the file.
    pub repeats: Option<Record>,
    pub weights: Option<PathBuf>,
    /// Start at iteration 0, whatever image count the weights file records.
    pub clear: bool,
    /// `None` takes the seed of the resumed run, or else a random one.
    pub seed: Option<u64>,
    pub hardware: Hardware,
    /// Only for planning: each GPU is taken to be this card, which need not be in the machine.
    pub card: Option<String>,
    /// The number of CPU threads for the network.
    pub threads: Option<usize>,
    pub loader_threads: Option<usize>,

    pub map: bool,
    /// The epochs between evaluations. `None` is 1 in a run by epochs, and otherwise 4.
    pub map_epochs: Option<f32>,
    pub thresh: f32,
    pub iou_thresh: f32,
    pub patience: Option<u64>,
    pub save_weights: Option<u64>,

    pub memory_limit: Option<Limit>,
    pub device_memory_limit: Option<Limit>,
    pub subdivisions: Option<Subdivisions>,
    /// `None` leaves it to the kind of device.
    pub cache: Option<CacheMode>,

    /// Save and return on a signal such as Ctrl-C, and exit if a GPU hangs. Off in the library.
    pub owns_process: bool,
    /// Print nothing but warnings and errors.
    pub quiet: bool,
    /// Open windows, where there is a display.
    pub show: bool,
    pub show_images: bool,
    /// An earlier chart to draw on.
    pub chart: Option<PathBuf>,
    pub mjpeg: Option<SocketAddr>,
    pub benchmark_layers: bool,
}

impl TrainOptions {
    pub fn new(data: impl Into<PathBuf>, cfg: impl Into<PathBuf>) -> Self {
        let (data, cfg) = (data.into(), cfg.into());
        Self { data, cfg, thresh: 0.25, iou_thresh: 0.5, ..Self::default() }
    }

    /// Returns a device for each replica of the model in this process. Warns if a GPU goes unused.
    pub fn devices(&self, world: &World) -> (Vec<Device>, Option<Warning>) {
        let threads = self.threads.unwrap_or_else(|| world.cores());
        let cpus = |count: usize| vec![Device::Cpu { threads: (threads / count).max(1) }; count];
        match &self.hardware {
            Hardware::Cpu { replicas } => (cpus(*replicas), None),
            Hardware::Gpus(indices) if Device::BUILT_WITH_GPU => {
                (indices.iter().map(|&index| Device::Cuda { index }).collect(), None)
            }
            Hardware::Gpus(_) => {
                let warning = Warning::new("this build has no GPU support, and trains on the CPU");
                (cpus(1), Some(warning.remedy("build it with `make GPU=1`")))
            }
            Hardware::Automatic => match gpu::count() {
                Some(Ok(count @ 1..)) => {
                    (vec![Device::Cuda { index: world.local_rank() % count }], None)
                }
                _ => (cpus(1), Device::automatic(None).1),
            },
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Hardware {
    /// A GPU if there is one, else the CPU. Processes on one machine take different GPUs in turn.
    #[default]
    Automatic,
    /// The CPU, whose threads are divided among the replicas.
    Cpu { replicas: usize },
    /// The indices of one or more GPUs. A GPU may be named twice.
    Gpus(Vec<usize>),
}

/// Overrides the cfg's `subdivisions`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subdivisions {
    /// The fewest subdivisions with which the run fits in memory.
    Auto,
    Count(usize),
}

impl FromStr for Subdivisions {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.parse() {
            Ok(count @ 1..) => Ok(Self::Count(count)),
            _ if text.eq_ignore_ascii_case("auto") => Ok(Self::Auto),
            _ => Err("expected a count or `auto`"),
        }
    }
}
