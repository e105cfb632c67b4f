//! What a metrics file says of a training run: the record that repeats it, and its curves.

use super::limits;
use super::list::files_below;
use super::text::Kind;
use crate::error::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

/// Incremented when a field is removed or changes its meaning. Additions do not change it.
pub const METRICS_VERSION: u32 = 1;
pub const METRICS_ENDING: &str = "metrics.jsonl";
const KIND: Kind = Kind { name: "the metrics", max_bytes: limits::LIST_BYTES };

/// All that decides a run's result, beside its seed and its plan.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub program_version: String,
    /// The words after the program's name. Empty if the library was called.
    pub command: Vec<String>,
    pub working_folder: String,
    /// The cfg as it ran, without comments.
    pub cfg: String,
    /// Hashes, in hexadecimal, of the training and validation sets and of the weights at the start.
    pub data: String,
    pub weights: Option<String>,
    /// The number of MPI ranks, which the command does not tell.
    pub ranks: usize,
}

/// The last run in a file, together with its resumptions.
#[derive(Debug, Default)]
pub struct Run {
    pub path: PathBuf,
    /// Of the start, or of the last change. Runs of release 0.1.0 have none.
    pub record: Option<Record>,
    /// Whether a resumption had another cfg, other data or other subdivisions.
    pub was_changed: bool,
    pub seed: Option<u64>,
    pub subdivisions: Option<usize>,
    /// By iteration.
    pub average_loss: BTreeMap<u64, f64>,
    pub map: BTreeMap<u64, f64>,
    pub map50_95: BTreeMap<u64, f64>,
    pub seconds: f64,
}

impl Run {
    /// `place` is a metrics file, or a folder with some in it or below it.
    pub fn find(place: &Path) -> Result<Vec<Self>> {
        if !place.is_dir() {
            return Ok(vec![Self::read(place)?]);
        }
        let paths = files_below(place, |path| path.to_string_lossy().ends_with(METRICS_ENDING))?;
        if paths.is_empty() {
            let error = Error::new(format!("no file here ends in {METRICS_ENDING}")).in_file(place);
            return Err(error.remedy("name the backup folder of a run"));
        }
        paths.iter().map(|path| Self::read(path)).collect()
    }

    fn read(path: &Path) -> Result<Self> {
        let mut run = None::<Self>;
        for (line, number) in BufReader::new(KIND.open(path)?).split(b'\n').zip(1..) {
            let line = line.map_err(|cause| KIND.error("read", path, &cause))?;
            // A kill may have cut a line short.
            let Ok(event) = serde_json::from_slice::<Value>(&line) else { continue };
            if event["version"].as_u64() > Some(METRICS_VERSION.into()) {
                let error = Error::new("a later release wrote these metrics").at(path, number);
                return Err(error.remedy("read them with that release"));
            }
            match (event["event"].as_str(), event["iteration"].as_u64(), &mut run) {
                (Some("start"), Some(0), _) | (Some("start"), _, None) => {
                    run = Some(Self::starting(path, &event))
                }
                (Some(kind), Some(iteration), Some(run)) => run.add(kind, iteration, &event),
                _ => {}
            }
        }
        run.ok_or_else(|| {
            let error = Error::new("no run starts in this file").in_file(path);
            error.remedy(format!("name a run's folder, or its file that ends in {METRICS_ENDING}"))
        })
    }

    fn starting(path: &Path, start: &Value) -> Self {
        Self {
            path: path.to_owned(),
            record: Record::deserialize(&start["record"]).ok(),
            seed: start["seed"].as_u64(),
            subdivisions: start["plan"]["subdivisions"].as_u64().map(|count| count as usize),
            ..Self::default()
        }
    }

    fn inputs(&self) -> (Option<[&str; 2]>, Option<usize>) {
        (self.record.as_ref().map(|record| [&*record.cfg, &record.data]), self.subdivisions)
    }

    fn add(&mut self, kind: &str, iteration: u64, event: &Value) {
        let point = |field: &str| event[field].as_f64().map(|value| (iteration, value));
        match kind {
            "start" => {
                let resumed = Self::starting(&self.path, event);
                if resumed.inputs() != self.inputs() {
                    (self.record, self.subdivisions) = (resumed.record, resumed.subdivisions);
                    self.was_changed = true;
                }
                for curve in [&mut self.average_loss, &mut self.map, &mut self.map50_95] {
                    curve.retain(|&earlier, _| earlier <= iteration);
                }
            }
            "iteration" => {
                self.average_loss.extend(point("average_loss"));
                self.seconds += ["seconds", "load_seconds"]
                    .map(|field| event[field].as_f64())
                    .iter()
                    .flatten()
                    .sum::<f64>();
            }
            "evaluation" => {
                self.map.extend(point("map"));
                self.map50_95.extend(point("map50_95"));
            }
            _ => {}
        }
    }
}
