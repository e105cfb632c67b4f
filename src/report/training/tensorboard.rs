//! A copy of the metrics' curves as a TensorBoard event file.

use prost::Message;
use serde_json::Value;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

/// For each event of the metrics, its fields that become curves, with their tags.
const CURVES: [(&str, &str, &str); 9] = [
    ("iteration", "loss", "train/loss"),
    ("iteration", "average_loss", "train/average_loss"),
    ("iteration", "rate", "train/rate"),
    ("iteration", "seconds", "time/seconds"),
    ("iteration", "load_seconds", "time/load_seconds"),
    ("evaluation", "map", "valid/map"),
    ("evaluation", "map50_95", "valid/map50_95"),
    ("evaluation", "precision", "valid/precision"),
    ("evaluation", "recall", "valid/recall"),
];

// The messages have the field numbers of TensorFlow's `event.proto` and `summary.proto`.
#[derive(Message)]
struct Event {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(int64, tag = "2")]
    step: i64,
    #[prost(string, optional, tag = "3")]
    file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
    #[prost(message, optional, tag = "7")]
    session_log: Option<SessionLog>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    value: Vec<Scalar>,
}

#[derive(Message)]
struct Scalar {
    #[prost(string, tag = "1")]
    tag: String,
    #[prost(float, optional, tag = "2")]
    simple_value: Option<f32>,
}

#[derive(Message)]
struct SessionLog {
    #[prost(int32, tag = "1")]
    status: i32,
}

/// Each run has a file of its own. After a failed write it stops, since readers stop at the damage.
pub struct EventFile {
    folder: PathBuf,
    file: Option<BufWriter<File>>,
}

impl EventFile {
    pub const fn new(folder: PathBuf) -> Self {
        Self { folder, file: None }
    }

    /// `record` is a line of the metrics.
    pub fn add(&mut self, record: &Value) {
        let wall_time = record["time"].as_f64().unwrap_or_default();
        let step = record["iteration"].as_i64().unwrap_or_default();
        if record["event"] == "start" {
            self.file = self.create(wall_time).map(BufWriter::new).ok();
            let file_version = Some("brain.Event:2".to_owned());
            self.push(&Event { wall_time, file_version, ..Event::default() });
            // It makes TensorBoard drop what an earlier run wrote from this step on.
            let session_log = Some(SessionLog { status: 1 });
            return self.push(&Event {
                wall_time,
                step: step + 1,
                session_log,
                ..Event::default()
            });
        }
        let fields = CURVES.iter().filter(|(event, ..)| record["event"] == *event);
        let fields = fields.map(|&(_, field, tag)| (tag.to_owned(), &record[field]));
        let parts = record["loss_parts"].as_object().into_iter().flatten();
        let parts = parts.map(|(part, loss)| (format!("train/{part}_loss"), loss));
        let scalar = |(tag, value): (String, &Value)| {
            Some(Scalar { tag, simple_value: Some(value.as_f64()? as f32) })
        };
        let value: Vec<_> = fields.chain(parts).filter_map(scalar).collect();
        if !value.is_empty() {
            self.push(&Event {
                wall_time,
                step,
                summary: Some(Summary { value }),
                ..Event::default()
            });
        }
    }

    pub fn flush(&mut self) {
        self.file.take_if(|file| file.flush().is_err());
    }

    /// TensorBoard reads a folder's files in the order of their names.
    fn create(&self, time: f64) -> io::Result<File> {
        fs::create_dir_all(&self.folder)?;
        File::create_new(self.folder.join(format!("events.out.tfevents.{time:.3}.darknet")))
    }

    fn push(&mut self, event: &Event) {
        let bytes = event.encode_to_vec();
        for part in [&(bytes.len() as u64).to_le_bytes()[..], &bytes] {
            let masked = crc32c::crc32c(part).rotate_right(15).wrapping_add(0xa282_ead8);
            self.file.take_if(|file| {
                file.write_all(part).and_then(|()| file.write_all(&masked.to_le_bytes())).is_err()
            });
        }
    }
}
