//! `detector test`: detects objects in images that are named, or in folders, or on standard input.

mod gallery;
mod inputs;
mod labels;

use super::inference::InferenceOptions;
use super::outputs::{OverwriteGuard, SIGNATURE};
use crate::detect::{self, Detections, Detector};
use crate::error::{Error, Result, Warning};
use crate::format::findings::{BAD_IMAGES, Findings, Problem};
use crate::image::{Header, Picture, Window};
use crate::model::Model;
use crate::os::{self, errln, out, outln};
use crate::report::bar::Bar;
use crate::report::boxes::Boxes;
use crate::report::json::{self, RecordFile};
use crate::report::{self, network, warn};
use crate::session::Session;
use gallery::Gallery;
use inputs::Input;
use labels::LabelWriter;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const PREVIEW_FILE: &str = "predictions.jpg";
const JPEG_QUALITY: u8 = 80;
static UNREADABLE: Problem = Problem::error("images cannot be read", "").listed_in(BAD_IMAGES);
static UNSAVED: Problem = Problem::error(
    "pictures cannot be saved",
    "run in a folder that you may write, or pass -out_dir",
);

#[derive(Clone, Debug)]
pub struct TestOptions {
    /// A .data or a .names file. Without one, the classes are the model's own, or else COCO's.
    pub data: Option<PathBuf>,
    pub inference: InferenceOptions,
    /// Images and folders. Without any, paths are read from standard input.
    pub inputs: Vec<PathBuf>,
    pub threshold: f32,
    pub dont_show: bool,
    pub ext_output: bool,
    pub save_labels: bool,
    /// Replace label files, and other files that the command did not write.
    pub overwrite: bool,
    pub json: Option<PathBuf>,
    /// The folder for the annotated images and `result.json`, which replace `predictions.jpg`.
    pub out_folder: Option<PathBuf>,
}

/// An unreadable image still gets its console line and an empty JSON record, since wrapper scripts
/// expect one per path. The command then fails after the other images are done.
pub fn run(options: &TestOptions) -> Result<()> {
    let has_folder = options.inputs.iter().any(|input| input.is_dir());
    let out_folder =
        options.out_folder.as_deref().or(has_folder.then_some(Path::new("predictions")));
    let inputs = inputs::expand(&options.inputs, out_folder)?;
    let mut processor = ImageProcessor::new(options, &inputs, out_folder)?;
    if options.inputs.is_empty() {
        inputs::prompt(|input| processor.process(&[input], &Bar::new("", false)))?;
    } else {
        let bar = Bar::new("Detecting", has_folder);
        for batch in inputs.chunks(processor.detector.batch(&processor.session)) {
            processor.process(batch, &bar)?;
            bar.show(processor.done, inputs.len());
        }
    }
    processor.finish()
}

type Loaded = Result<(Picture, Option<Warning>)>;

struct ImageProcessor<'a> {
    options: &'a TestOptions,
    model: Arc<Model>,
    names: Vec<String>,
    session: Session,
    detector: Detector,
    guard: OverwriteGuard,
    labels: LabelWriter,
    gallery: Option<Gallery>,
    records: Option<RecordFile>,
    findings: Findings,
    /// The number of images processed so far.
    done: usize,
}

impl<'a> ImageProcessor<'a> {
    fn new(options: &'a TestOptions, inputs: &[Input], out_folder: Option<&Path>) -> Result<Self> {
        let model = options.inference.read_model_for_images()?;
        let coco = || Some(PathBuf::from("cfg/coco.data")).filter(|data| data.exists());
        let data = options.data.clone().or_else(|| options.inference.own_names_file(&model));
        let data = data.or_else(coco);
        let names = match &data {
            Some(path) => options.inference.class_names_from(path, &model)?,
            None => coco_names(&model)?,
        };
        let images = options.inference.batch_for(&model, inputs.len());
        let session = options.inference.open_for_any(&model, images)?;
        let mut guard =
            OverwriteGuard::new(options.inference.inputs(data.as_deref()), options.overwrite);
        inputs.iter().for_each(|input| guard.add_input(&input.path));
        // Protects a list of images that is redirected to standard input.
        guard.add_input(Path::new("/dev/stdin"));
        let gallery =
            out_folder.map(|folder| Gallery::create(folder, inputs, &guard)).transpose()?;
        let json =
            options.json.clone().or_else(|| out_folder.map(|folder| folder.join("result.json")));
        Ok(Self {
            options,
            names,
            session,
            detector: Detector::new(
                &model,
                options.inference.detection(&model, options.threshold)?,
            ),
            gallery,
            records: json.map(|path| create_records(&path, &mut guard)).transpose()?,
            guard,
            labels: LabelWriter::new(options.threshold),
            findings: Findings::default(),
            done: 0,
            model,
        })
    }

    fn process(&mut self, inputs: &[Input], bar: &Bar) -> Result<()> {
        inputs.iter().for_each(|input| self.guard.add_input(&input.path));
        let channels = self.model.net.input.channels;
        let loaded = in_parallel(inputs.iter(), |input| Picture::open(&input.path, channels));
        let mut rest: Vec<_> = inputs.iter().zip(loaded).collect();
        while !rest.is_empty() {
            // A batch ends where the network's input changes its size.
            let mut sizes = rest.iter().enumerate().filter_map(|(index, (_, loaded))| {
                Some((index, self.detector.input_size(loaded.as_ref().ok()?.0.size())))
            });
            let first = sizes.next().map(|(_, size)| size);
            let end = sizes.find(|&(_, size)| Some(size) != first).map_or(rest.len(), |at| at.0);
            self.detect(rest.drain(..end).collect(), bar)?;
        }
        Ok(())
    }

    fn detect(&mut self, inputs: Vec<(&Input, Loaded)>, bar: &Bar) -> Result<()> {
        let loaded = inputs.iter().flat_map(|(_, loaded)| loaded);
        let readable: Vec<_> = loaded.map(|(picture, _)| detect::Input::Picture(picture)).collect();
        let time = self.detector.predict(&mut self.session, readable.into_iter())?;
        let milliseconds = 1e3 * time.as_secs_f64() / inputs.len() as f64;

        let mut pictures = Vec::new();
        for (input, loaded) in inputs {
            // Unreadable images were left out of the batch.
            let batch_index = pictures.len();
            let picture = bar.suspend(|| {
                let picture = self.report_loading(input, loaded);
                network::print_heads(&self.model);
                outln!("{}: Predicted in {milliseconds:.6} milli-seconds.", input.named.display());
                self.annotate(input, batch_index, picture)
            })?;
            pictures.extend(picture.map(|picture| (input, picture)));
        }
        self.write(pictures)
    }

    fn report_loading(&mut self, input: &Input, loaded: Loaded) -> Option<Picture> {
        match loaded {
            Ok((picture, warning)) => {
                warning.iter().for_each(warn);
                Some(picture)
            }
            Err(error) => {
                errln!("Cannot load image {}", input.named.display());
                warn(&error);
                self.findings.note(&UNREADABLE, &input.path, None, "");
                None
            }
        }
    }

    /// Prints and records an image's boxes, and draws them on it.
    fn annotate(
        &mut self,
        input: &Input,
        batch_index: usize,
        picture: Option<Picture>,
    ) -> Result<Option<Picture>> {
        let nothing = Detections::new(self.names.len(), 0);
        let detections = picture
            .as_ref()
            .map_or(&nothing, |p| &*self.detector.boxes(&self.session, batch_index, p.size()));
        self.done += 1;
        if let Some(records) = &mut self.records {
            let name = input.named.to_string_lossy();
            records.push(&json::record(self.done as i64, Some(&name), detections, &self.names))?;
        }
        let Some(picture) = picture else { return Ok(None) };
        let boxes = Boxes::new(detections, &self.names, self.options.threshold);
        out!("{}", boxes.image_lines(self.options.ext_output.then_some(picture.size())));
        if self.options.save_labels {
            self.labels.save(&input.path, detections, &self.guard, &mut self.findings)?;
        }
        let mut picture = picture.into_channels(3);
        boxes.draw(&mut picture);
        Ok(Some(picture))
    }

    fn write(&mut self, pictures: Vec<(&Input, Picture)>) -> Result<()> {
        if let Some(gallery) = &mut self.gallery {
            let paths = pictures
                .iter()
                .map(|(input, _)| gallery.prepare_path(input, &self.guard))
                .collect::<Result<Vec<_>>>()?;
            let saved = in_parallel(pictures.iter().zip(paths), |((_, picture), path)| {
                picture.save_with_comment(&path, JPEG_QUALITY, Some(SIGNATURE))
            });
            return saved.into_iter().collect();
        }
        for (_, picture) in pictures {
            save_preview(&picture, &self.guard, &mut self.findings)?;
            if !self.options.dont_show
                && let Ok(mut window) = Window::open("predictions")
            {
                window.show(picture.pixels());
                window.wait_for_key(None);
            }
        }
        Ok(())
    }

    fn finish(mut self) -> Result<()> {
        self.records.as_mut().map_or(Ok(()), RecordFile::close)?;
        report::timing::print(&self.session);
        if let Some(gallery) = &self.gallery {
            errln!("The pictures are in {}", gallery.folder.display());
        }
        super::images::report_findings(&self.findings)
    }
}

fn coco_names(model: &Model) -> Result<Vec<String>> {
    let names: Vec<String> =
        include_str!("../../../cfg/coco.names").lines().map(str::to_owned).collect();
    let classes = model.detector()?.classes;
    if classes != names.len() {
        return Err(Error::new(format!(
            "the network has {classes} classes, so they are not COCO's"
        ))
        .in_file(&model.path)
        .remedy("use `darknet detector test DATA CFG WEIGHTS IMAGE`, whose DATA names them"));
    }
    Ok(names)
}

fn create_records(path: &Path, guard: &mut OverwriteGuard) -> Result<RecordFile> {
    // An existing image counts as an input, since standard input may name it later.
    if path.is_file() && Header::read(path).is_ok() {
        guard.add_input(path);
    }
    guard.check(path, |start| json::starts_as_records(start, "filename"))?;
    os::create_folder_of(path)?;
    RecordFile::create(path)
}

fn save_preview(picture: &Picture, guard: &OverwriteGuard, findings: &mut Findings) -> Result<()> {
    let path = Path::new(PREVIEW_FILE);
    guard.refuse_input(path).map_err(|error| error.remedy("rename it, or pass -out_dir"))?;
    match picture.save(path, JPEG_QUALITY) {
        // Carry on with the other images, and fail at the end. But fail at once if an earlier
        // `predictions.jpg` exists, since it could be mistaken for this result.
        Err(error) if !path.exists() => {
            warn(&error);
            findings.note(&UNSAVED, path, None, "");
            Ok(())
        }
        saved => saved,
    }
}

/// Runs `work` on a thread for each item, which suits the few images of a batch.
fn in_parallel<T: Send, R: Send>(
    items: impl Iterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    std::thread::scope(|scope| {
        let (mut items, work) = (items, &work);
        let first = items.next();
        let threads: Vec<_> = items.map(|item| scope.spawn(move || work(item))).collect();
        let others = threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|fault| std::panic::resume_unwind(fault)));
        first.map(work).into_iter().chain(others).collect()
    })
}
