//! Sends the chart to files, a window and a port, and saves the training samples of `-show_imgs`.

use super::chart::{Caption, Chart};
use crate::error::{Result, Warning};
use crate::image::{Picture, Pixels, Window, class_colour, write_jpeg, write_png};
use crate::loader::Batch;
use crate::model::Model;
use crate::os;
use crate::report::http::MjpegStream;
use crate::report::warn;
use crate::train::{BackupNames, History, Job, Timetable, TrainOptions, old_file_warning};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// The shortest time between two updates of the window and the MJPEG stream.
const REFRESH_PERIOD: Duration = Duration::from_millis(500);
const MJPEG_QUALITY: u8 = 70;
const SAMPLE_JPEG_QUALITY: u8 = 80;
/// A chart whose JPEG has more bytes is not streamed. That is rare, as a chart is mostly white.
const JPEG_LIMIT: usize = 256 << 10;
/// The memory for the PNG encoder's tables and row buffers.
const ENCODER_BYTES: usize = 512 << 10;
/// The memory for the GUI libraries and their copies of the picture.
const WINDOW_BYTES: usize = 96 << 20;
const ESCAPE_KEY: u8 = 27;

pub struct Charts {
    chart: Chart,
    files: [PathBuf; 2],
    window: Option<Window>,
    stream: Option<MjpegStream>,
    last_refresh: Option<Instant>,
}

impl Charts {
    pub fn bytes(options: &TrainOptions) -> usize {
        let stream = options.mjpeg.map_or(0, |_| MjpegStream::bytes(JPEG_LIMIT) + JPEG_LIMIT);
        let has_window = options.show && crate::image::HAS_OPENCV && os::has_display();
        Chart::BYTES + ENCODER_BYTES + stream + if has_window { WINDOW_BYTES } else { 0 }
    }

    pub fn open(
        options: &TrainOptions,
        model: &Model,
        iterations: u64,
        names: &BackupNames,
    ) -> Result<Self> {
        let max_loss = model.net.max_chart_loss;
        let inherit = |earlier: &PathBuf| {
            let chart = Chart::inheriting(earlier, iterations, max_loss);
            chart.map_err(|error| warn(&error.remedy("a new chart is begun"))).ok()
        };
        let chart = options.chart.as_ref().and_then(inherit);
        let chart = chart.unwrap_or_else(|| Chart::new(iterations, max_loss));
        let name = OsString::from_iter(["chart_".as_ref(), &*names.base, ".png".as_ref()]);
        let folder = if options.name.is_some() { &*names.folder } else { Path::new("") };
        Ok(Self {
            chart,
            window: options.show.then(|| Window::open(&name.to_string_lossy()).ok()).flatten(),
            files: [folder.join("chart.png"), folder.join(name)],
            stream: options.mjpeg.map(MjpegStream::open).transpose()?,
            last_refresh: None,
        })
    }

    /// Keeps an earlier run's chart as `NAME.oldN`, and returns a warning that says so.
    pub fn keep_earlier(&self) -> Result<Option<Warning>> {
        let [_, path] = &self.files;
        if !path.is_file() {
            return Ok(None);
        }
        let kept = os::old_name(path);
        os::link_or_copy(path, &kept).map(|()| Some(old_file_warning(path, &kept)))
    }

    pub fn save(&mut self, history: &History, caption: Caption) -> Result<()> {
        let (pixels, [first, second]) = (self.chart.draw(history, caption).pixels(), &self.files);
        os::write_atomically(first, |out| write_png(pixels, None, out))?;
        os::copy(first, second)
    }

    /// Updates the window and the MJPEG stream. The key `s` saves the chart, as in Darknet.
    pub fn refresh(&mut self, history: &History, caption: Caption) -> Result<()> {
        let stream = self.stream.as_ref().filter(|stream| stream.has_clients());
        let is_recent = self.last_refresh.is_some_and(|time| time.elapsed() < REFRESH_PERIOD);
        if is_recent || (stream.is_none() && self.window.is_none()) {
            return Ok(());
        }
        self.last_refresh = Some(Instant::now());
        let pixels = self.chart.draw(history, caption).pixels();
        if let Some(stream) = stream {
            let mut jpeg = Vec::new();
            if write_jpeg(pixels, MJPEG_QUALITY, &mut jpeg).is_ok() && jpeg.len() <= JPEG_LIMIT {
                stream.send(&jpeg);
            }
        }
        let Some(window) = &mut self.window else { return Ok(()) };
        window.show(pixels);
        match window.wait_for_key(Some(Duration::from_millis(1))) {
            Some(b's') => self.save(history, caption),
            _ => Ok(()),
        }
    }
}

/// Saves each augmented training image with its boxes drawn. With a window, also shows each image
/// and waits for a key. Escape closes the window.
pub struct Samples {
    channels: usize,
    classes: usize,
    window: Option<Window>,
}

impl Samples {
    /// The memory for a copy of the largest sample, and for its RGB version.
    pub fn bytes(job: &Job) -> usize {
        let largest = Timetable::largest_size(job);
        largest.area() * (job.model.net.input.channels + 3)
    }

    pub fn new(job: &Job) -> Self {
        let window = job.options.show.then(|| Window::open("sample").ok()).flatten();
        Self { channels: job.model.net.input.channels, classes: job.detector.classes, window }
    }

    pub fn save(&mut self, batch: &Batch) -> Result<()> {
        let job = &batch.job;
        for (image, bytes) in batch.images().chunks(job.size.area() * self.channels).enumerate() {
            let pixels = Pixels::new(bytes, job.size, self.channels);
            let mut picture = Picture::from_pixels(pixels).into_channels(3);
            for truth in batch.truths().of(image) {
                let colour = class_colour(truth.class as usize, self.classes);
                picture.labelled_box(truth.rect, &truth.class.to_string(), colour);
            }
            let name = format!("aug_{}_{}_{image}.jpg", job.iteration, job.index);
            picture.save(Path::new(&name), SAMPLE_JPEG_QUALITY)?;
            self.window.take_if(|window| {
                window.show(picture.pixels());
                window.wait_for_key(None) == Some(ESCAPE_KEY)
            });
        }
        Ok(())
    }
}
