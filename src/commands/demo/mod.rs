//! `detector demo`: detects objects in a video file, a camera or a stream.

mod files;
mod frames;
mod recording;
mod sinks;

use super::inference::InferenceOptions;
use crate::detect::{Detector, Input};
use crate::error::Result;
use crate::image::{Picture, VideoSource};
use crate::os::{self, Stream, out, outln};
use crate::report::{self, boxes::Boxes};
use frames::{Frames, NextFrame};
use sinks::Sinks;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

#[derive(Clone, Debug)]
pub struct DemoOptions {
    /// A .data or a .names file.
    pub data: PathBuf,
    pub inference: InferenceOptions,
    pub source: VideoSource,
    pub threshold: f32,
    pub ext_output: bool,
    pub draw_boxes: bool,
    pub dont_show: bool,
    /// The number of frames that the window skips after each frame that it shows.
    pub frame_skip: u64,
    /// Save each frame as `PREFIX_00000001.jpg` and so on.
    pub prefix: Option<PathBuf>,
    pub video: Option<PathBuf>,
    pub json: Option<PathBuf>,
    pub json_port: Option<SocketAddr>,
    pub mjpeg_port: Option<SocketAddr>,
    pub post_target: Option<String>,
    pub time_limit: Option<Duration>,
    /// Run the detector on the first frame repeatedly, to measure its speed.
    pub benchmark: bool,
    /// Replace files that the command did not write.
    pub overwrite: bool,
}

pub fn run(options: &DemoOptions) -> Result<()> {
    outln!("Demo");
    files::check(options)?;
    let model = options.inference.read_model_for_images()?;
    let names = options.inference.class_names_from(&options.data, &model)?;
    let mut session = options.inference.open_for_any(&model, 1)?;
    let mut detector =
        Detector::new(&model, options.inference.detection(&model, options.threshold)?);
    match &options.source {
        VideoSource::Named(name) => outln!("video file: {name}"),
        VideoSource::Camera(index) => outln!("Webcam index: {index}"),
    }
    let (frames, mut frame) = Frames::open(&options.source)?;
    outln!("Video stream: {} x {} ", frame.size().width, frame.size().height);
    let mut sinks = Sinks::open(options, frame.size(), frames.rate)?;
    let mut clock = Clock::start(options.time_limit);
    // From here on, Ctrl-C ends the loop, so that the output files are closed properly.
    os::catch_stop_signals();

    for number in 1.. {
        let detections = detector.detect(&mut session, Input::Frame(&frame))?;
        let boxes = Boxes::new(detections, &names, options.threshold);
        out!("{}Objects:\n\n", if Stream::Out.is_terminal() { "\x1b[H\x1b[J" } else { "" });
        sinks.send_detections(number, detections, &names, &boxes)?;
        if options.draw_boxes && !options.benchmark {
            out!("{}", boxes.frame_lines(options.ext_output.then_some(frame.size())));
            boxes.draw(&mut frame);
        }
        clock.print_rate(number);
        if sinks.send_frame(number, &frame)?.is_break() || clock.should_stop() {
            break;
        }
        if !options.benchmark {
            let Some(next) = wait_for_frame(&frames, &clock)? else { break };
            frame = next;
        }
    }
    outln!("input video stream closed. ");
    report::timing::print(&session);
    sinks.close()
}

fn wait_for_frame(frames: &Frames, clock: &Clock) -> Result<Option<Picture>> {
    while !clock.should_stop() {
        match frames.next(Duration::from_millis(100))? {
            NextFrame::Frame(frame) => return Ok(Some(frame)),
            NextFrame::NotYet => {}
            NextFrame::End => {
                outln!("Stream closed.");
                break;
            }
        }
    }
    Ok(None)
}

struct Clock {
    start: Instant,
    limit: Option<Duration>,
    last_frame: Instant,
    /// A moving average of the frames per second.
    rate: Option<f64>,
}

impl Clock {
    fn start(limit: Option<Duration>) -> Self {
        let start = Instant::now();
        Self { start, limit, last_frame: start, rate: None }
    }

    fn should_stop(&self) -> bool {
        os::stop_requested().is_some()
            || self.limit.is_some_and(|limit| self.start.elapsed() > limit)
    }

    fn print_rate(&mut self, frames: u64) {
        let latest =
            1.0 / std::mem::replace(&mut self.last_frame, Instant::now()).elapsed().as_secs_f64();
        let rate = *self.rate.insert(self.rate.map_or(latest, |rate| 0.9 * rate + 0.1 * latest));
        outln!(
            "\nFPS:{rate:.1} \t AVG_FPS:{:.1}",
            frames as f64 / self.start.elapsed().as_secs_f64()
        );
    }
}
