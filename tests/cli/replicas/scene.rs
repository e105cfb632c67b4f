//! A tiny training job with everything that replicas could disagree on: batch norm, dropout, mosaic,
//! `random=`, `-map`, and a number of mini-batches that neither 2 nor 3 divides.

use crate::project::Project;
use std::fs;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

const TRAIN: &str = "detector train obj.data net.cfg start.weights -map -dont_show -seed 5";
const BATCH: u64 = 10;
const HEADER_BYTES: usize = 20;
/// For each convolution: its filters, the weights of one filter, and whether it has batch norm.
const CONVOLUTIONS: [(usize, usize, bool); 5] =
    [(4, 27, true), (8, 36, true), (14, 8, false), (8, 72, true), (7, 8, false)];
/// Far longer than anything here takes, even on a busy machine.
const TIMEOUT: Duration = Duration::from_secs(300);

/// The part of a run that is trained.
#[derive(Clone, Copy, PartialEq)]
pub enum Span {
    /// All of a run of three iterations, which ends by itself after an evaluation.
    Whole,
    /// Iterations 99 to 102 of a long run. After 100 comes an evaluation, and then a new size.
    Middle,
}

pub struct Scene {
    pub project: Project,
    span: Span,
}

pub struct Trained {
    /// Both streams, in the order in which they were written.
    pub output: String,
    start: Vec<f32>,
    weights: Vec<f32>,
}

/// A running program, which is ended if the test fails.
pub struct Running(pub Child);

fn cfg(max_batches: u64) -> String {
    let conv = |filters: usize, size: usize, stride: usize, activation: &str| {
        let norm = u8::from(activation != "linear");
        format!(
            "[convolutional]\nbatch_normalize={norm}\nfilters={filters}\nsize={size}\n\
             stride={stride}\npad=1\nactivation={activation}\n"
        )
    };
    let yolo = |mask: &str| {
        format!(
            "[yolo]\nmask={mask}\nanchors=6,6, 10,12, 18,16\nnum=3\nclasses=2\njitter=.1\n\
             ignore_thresh=.7\niou_loss=ciou\niou_normalizer=.07\nrandom=1\n"
        )
    };
    [
        format!(
            "[net]\nbatch={BATCH}\nsubdivisions=5\nwidth=24\nheight=24\nchannels=3\nresize_step=8\n\
             momentum=.9\ndecay=.0005\nlearning_rate=.002\nmax_batches={max_batches}\nmosaic=1\n\
             hue=.1\nsaturation=1.5\nexposure=1.5\n"
        ),
        conv(4, 3, 2, "mish"),
        conv(8, 3, 2, "swish"),
        conv(14, 1, 1, "linear"),
        yolo("0,1"),
        "[route]\nlayers=1\n[dropout]\nprobability=.2\n".into(),
        conv(8, 3, 2, "mish"),
        conv(7, 1, 1, "linear"),
        yolo("2"),
    ]
    .concat()
}

/// The lengths of the tensors of a weights file, in order.
fn tensors() -> impl Iterator<Item = usize> {
    CONVOLUTIONS.into_iter().flat_map(|(filters, row, norm)| {
        std::iter::repeat_n(filters, if norm { 4 } else { 1 }).chain([filters * row])
    })
}

/// Numbers between 0 and 1 that look random.
fn noise() -> impl FnMut() -> f32 {
    let mut state = 1_u32;
    move || {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (state >> 8) as f32 / (1 << 24) as f32
    }
}

fn starting_weights(seen: u64) -> Vec<u8> {
    let (mut noise, mut floats) = (noise(), Vec::new());
    for (filters, row, norm) in CONVOLUTIONS {
        let per_filter: &[f32] = if norm { &[0.0, 1.0, 0.0, 1.0] } else { &[0.0] };
        floats.extend(per_filter.iter().flat_map(|&value| vec![value; filters]));
        floats.extend((0..filters * row).map(|_| (2.0 * noise() - 1.0) / (row as f32).sqrt()));
    }
    [bytemuck::cast_slice(&[0_i32, 2, 5]), &seen.to_le_bytes()[..], bytemuck::cast_slice(&floats)]
        .concat()
}

fn write_images(project: &Project) {
    let (mut noise, mut list) = (noise(), String::new());
    for index in 0..7 {
        let [x, y, w, h] = [0.35, 0.35, 0.3, 0.3].map(|least| least + 0.3 * noise());
        let picture = image::RgbImage::from_fn(48, 40, |column, row| {
            let inside = (column as f32 / 48.0 - x).abs() < w / 2.0
                && (row as f32 / 40.0 - y).abs() < h / 2.0;
            let lit = |channel| if inside && channel == index % 2 { 150.0 } else { 0.0 };
            image::Rgb([0, 1, 2].map(|channel| (100.0 * noise() + lit(channel)) as u8))
        });
        picture.save(project.path(&format!("{index}.png"))).unwrap();
        project.write(&format!("{index}.txt"), format!("{} {x} {y} {w} {h}\n", index % 2));
        list += &format!("{index}.png\n");
    }
    project.write("list.txt", list);
}

impl Scene {
    pub fn new(span: Span) -> Self {
        let project = Project::empty();
        let (done, max_batches) = if span == Span::Whole { (0, 3) } else { (98, 100_000) };
        project.write("net.cfg", cfg(max_batches));
        project.write("start.weights", starting_weights(done * BATCH));
        project.write("obj.names", "red\ngreen\n");
        let data = "classes=2\ntrain=list.txt\nvalid=list.txt\nnames=obj.names\nbackup=backup\n";
        project.write("obj.data", data);
        write_images(&project);
        Self { project, span }
    }

    pub fn command(&self, flags: &str) -> Command {
        self.project.command(&format!("{TRAIN} -saveweights 102 {flags}"))
    }

    /// Starts the command on an empty backup folder.
    pub fn start(&self, command: &mut Command) -> Running {
        let _ = fs::remove_dir_all(self.project.path("backup"));
        fs::create_dir(self.project.path("backup")).unwrap();
        let log = fs::File::create(self.project.path("output.txt")).unwrap();
        Running(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap())
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&self.project.read("output.txt")).into_owned()
    }

    pub fn wait_until(&self, mut done: impl FnMut() -> bool) {
        let start = Instant::now();
        while !done() {
            assert!(start.elapsed() < TIMEOUT, "it never happened:\n{}", self.output());
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Waits for a file that the program writes while it runs.
    pub fn wait_for(&self, running: &mut Running, file: &str) {
        self.wait_until(|| {
            assert!(running.0.try_wait().unwrap().is_none(), "it ended early:\n{}", self.output());
            self.project.path(file).exists()
        });
    }

    /// Whether the program succeeded.
    pub fn wait_for_end(&self, running: &mut Running) -> bool {
        self.wait_until(|| running.0.try_wait().unwrap().is_some());
        running.0.wait().unwrap().success()
    }

    pub fn train(&self, command: &mut Command) -> Trained {
        let mut running = self.start(command);
        let file = match self.span {
            Span::Whole => "backup/net_final.weights",
            Span::Middle => "backup/net_102.weights",
        };
        match self.span {
            Span::Whole => assert!(self.wait_for_end(&mut running), "{}", self.output()),
            Span::Middle => self.wait_for(&mut running, file),
        }
        drop(running);
        let [start, weights] = ["start.weights", file].map(|file| self.floats(file));
        Trained { output: self.output(), start, weights }
    }

    /// The iteration of `_last.weights`, which is whole, and which an error with `cause` has named.
    #[cfg(feature = "mpi")]
    pub fn checkpoint_named_by(&self, cause: &str) -> u64 {
        let (file, output) = ("backup/net_last.weights", self.output());
        assert!(self.floats(file).iter().all(|weight| weight.is_finite()));
        let seen = self.project.read(file)[12..HEADER_BYTES].try_into().unwrap();
        let iteration = u64::from_le_bytes(seen) / BATCH;
        let advice = format!("_last.weights, which holds iteration {iteration}");
        let is_it =
            |line: &str| line.contains(&format!("Error: {cause}")) && line.ends_with(&advice);
        assert!(output.lines().any(is_it), "{output}");
        iteration
    }

    /// The numbers of a weights file, which must be whole.
    pub fn floats(&self, file: &str) -> Vec<f32> {
        let bytes = self.project.read(file);
        assert_eq!(bytes.len(), HEADER_BYTES + 4 * tensors().sum::<usize>(), "{file}");
        bytes[HEADER_BYTES..].as_chunks().0.iter().map(|&word| f32::from_le_bytes(word)).collect()
    }
}

impl Trained {
    /// The largest error of any tensor, relative to how far training changed that tensor in
    /// `expected`.
    pub fn error(&self, expected: &Self) -> f32 {
        let mut first = 0;
        let errors = tensors().map(|len| {
            let range = first..first + len;
            first += len;
            let distance = |other: &[f32]| {
                let squares = range.clone().map(|i| (expected.weights[i] - other[i]).powi(2));
                squares.sum::<f32>().sqrt()
            };
            let (error, update) = (distance(&self.weights), distance(&self.start));
            assert!(error.is_finite() && update > 0.0, "the tensor at {range:?} was not trained");
            error / update
        });
        errors.fold(0.0, f32::max)
    }

    /// The same weights, within 1e-3 of the update, and the same first loss and first mAP.
    pub fn assert_matches(&self, expected: &Self) {
        let error = self.error(expected);
        println!("error: {error:e} of the update");
        assert!(error <= 1e-3, "the weights are off by {error} of the update");
        let [got, wanted] = [self, expected].map(Self::figures);
        for (got, wanted) in got.into_iter().zip(wanted) {
            assert!((got - wanted).abs() <= 1e-3 * wanted, "{got}, not {wanted}:\n{}", self.output);
        }
    }

    fn figures(&self) -> [f32; 3] {
        let line = |mark| self.output.lines().find(|line| line.contains(mark)).expect(&self.output);
        [("avg loss", ": "), ("detections_count", "= "), ("(mAP@", "= ")].map(|(mark, before)| {
            let (_, rest) = line(mark).split_once(before).unwrap();
            rest.split(',').next().unwrap().trim().parse().expect(rest)
        })
    }
}

pub fn signal(process: u32, signal: &str) {
    Command::new("kill").args([signal, &process.to_string()]).status().unwrap();
}

impl Drop for Running {
    fn drop(&mut self) {
        // Not SIGKILL, which would give `mpirun` no chance to end its ranks.
        if self.0.try_wait().is_ok_and(|status| status.is_none()) {
            signal(self.0.id(), "-TERM");
            let _ = self.0.wait();
        }
    }
}
