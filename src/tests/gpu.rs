//! The checks of `tools/gpu-check` that run inside the crate. They need a GPU build and a GPU, or
//! the test double, and follow `DARKNET_PRECISION` and `DARKNET_CUDNN`.

use super::golden::{self, Settings};
use crate::backend::Backend;
use crate::backend::conformance::{self, SuiteOptions};
use crate::geometry::{Rect, Truth};
use crate::model::Model;
use crate::ops::Truths;
use crate::recipe::Rates;
use crate::rng::{Purpose, Rng};
use crate::session::{
    Blueprint, Device, InputFormat, Iteration, MiniBatch, Session, Store, Training, Workload,
};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

const BOXES_PER_IMAGE: usize = 10;

pub fn open() -> Box<dyn Backend> {
    let mut backend = Device::Cuda { index: 0 }.open().unwrap();
    assert_eq!(backend.warnings(), [], "cuDNN was asked for");
    backend
}

fn precision() -> String {
    std::env::var("DARKNET_PRECISION").expect("set DARKNET_PRECISION")
}

#[test]
#[ignore = "needs a GPU"]
fn conformance() {
    let more_cases = Some(crate::objective::add_cases as fn(&mut _));
    let options =
        SuiteOptions { tf32: precision() == "tf32", more_cases, ..SuiteOptions::default() };
    let mut backend = open();
    let report = conformance::run(&mut *backend, &options).unwrap();
    println!("figures: {}: {report}", backend.name());
    backend.warnings().iter().for_each(|warning| println!("figures: {warning}"));
    assert!(report.passed());
    assert!(report.unsupported.iter().all(|case| case.contains("toy")), "{:?}", report.unsupported);
}

#[test]
#[ignore = "needs a GPU"]
fn golden_cases() {
    golden::check_all(&open, Settings::EXACT);
    golden::check_all(&open, Settings { recompute: true, ..Settings::EXACT });
}

#[test]
#[ignore = "needs a GPU"]
fn golden_cases_of_the_newer_models() {
    super::modern::models::check_all(&open);
}

#[test]
#[ignore = "needs a GPU"]
fn golden_cases_of_the_recipes() {
    super::modern::recipe::check_all(&open);
}

#[test]
#[ignore = "needs a GPU"]
fn golden_cases_of_the_task_aligned_loss() {
    super::modern::loss::check_all(&open);
}

#[test]
#[ignore = "needs a GPU"]
fn golden_cases_of_the_detector() {
    super::modern::detections::check_all(&open).unwrap();
}

#[test]
#[ignore = "needs a GPU"]
fn heads_follow_their_definitions() {
    use super::modern::{loss_properties, loss_yolov5};
    loss_properties::check_sparse_assignment(&open);
    loss_properties::check_ties(&open);
    loss_properties::check_wild_predictions(&open);
    loss_yolov5::check_against_pytorch(&open);
    loss_yolov5::check_wild_predictions(&open);
}

/// The network of `GPU_CHECK_CFG`, and one mini-batch of noise with boxes.
pub struct Workbench {
    model: Arc<Model>,
    pixels: Vec<u8>,
    boxes: Vec<Truth>,
    starts: Vec<u32>,
}

impl Workbench {
    pub fn new() -> Self {
        let cfg = PathBuf::from(std::env::var_os("GPU_CHECK_CFG").expect("set GPU_CHECK_CFG"));
        let model = Arc::new(Model::load(&cfg).unwrap());
        let (images, classes) = (model.net.mini_batch(), model.detector().unwrap().classes);
        let mut rng = Rng::new(1, Purpose::TestData, &[]);
        let words = (images * model.net.input.elements()).div_ceil(8);
        let words: Vec<u64> = (0..words).map(|_| rng.bits()).collect();
        let pixels = bytemuck::cast_slice(&words)[..images * model.net.input.elements()].to_vec();
        let truth = |_| {
            let [x, y, w, h] = [0.3, 0.3, 0.02, 0.02].map(|least| rng.uniform(least, least + 0.4));
            Truth { rect: Rect::new(x, y, w, h), class: rng.below(classes) as u32 }
        };
        let boxes = (0..images * BOXES_PER_IMAGE).map(truth).collect();
        let starts = (0..=images).map(|image| (image * BOXES_PER_IMAGE) as u32).collect();
        Self { model, pixels, boxes, starts }
    }

    pub fn blueprint(&self, backend: Box<dyn Backend>) -> Blueprint {
        let net = &self.model.net;
        let training = Training {
            variants: vec![(net.input.size(), net.mini_batch())],
            mini_batches: net.subdivisions,
            truths_per_image: BOXES_PER_IMAGE,
            input: InputFormat::Pixels,
            recompute: false,
            from_iteration: 0,
        };
        let workload = Workload { training: Some(training), inference: None };
        Blueprint::new(self.model.clone(), backend, workload).unwrap()
    }

    pub fn iteration(&self, number: u64) -> Iteration {
        let whole = Iteration::for_test(&self.model, number);
        Iteration { rates: Rates { rate: 1e-6, ..whole.rates }, ..whole }
    }

    pub fn sum_gradients(&self, session: &mut Session, iteration: &Iteration) {
        let truths = Truths { boxes: &self.boxes, starts: &self.starts };
        let size = self.model.net.input.size();
        for index in 0..self.model.net.subdivisions {
            let batch = MiniBatch { size, images: &self.pixels, truths, index, progress: 0.0 };
            session.train(&batch, iteration).unwrap();
        }
    }

    /// An iteration as the trainer runs it: with the uploads, and reading the loss of the one before.
    fn step(&self, session: &mut Session, number: u64) -> Duration {
        let (start, iteration) = (Instant::now(), self.iteration(number));
        self.sum_gradients(session, &iteration);
        let losses = session.outcome().unwrap().losses;
        assert!(losses.iter().all(|sums| sums.0.iter().all(|sum| sum.is_finite())));
        session.update(&iteration).unwrap();
        start.elapsed()
    }

    fn gradients(&self, backend: Box<dyn Backend>) -> Vec<f32> {
        let mut session = self.blueprint(backend).build().unwrap();
        assert_eq!(session.backend().warnings(), [], "cuDNN must do every convolution");
        session.initialize(1).unwrap();
        self.sum_gradients(&mut session, &self.iteration(1));
        let mut gradients = vec![0.0; self.model.parameters.floats];
        session.backend().read(Store::Gradients, 0, &mut gradients).unwrap();
        gradients
    }
}

/// The other checks have tiny tensors. This one has grids that fill the card, cuDNN's engines for
/// real sizes, and two lanes that truly run at once.
#[test]
#[ignore = "needs a GPU"]
fn a_whole_network_has_the_gradients_of_the_cpu() {
    let bench = Workbench::new();
    let expected = bench.gradients(Device::choose(None, None).open().unwrap());
    let got = bench.gradients(open());
    let errors = bench.model.parameters.tensors.iter().map(|tensor| {
        let pairs = got[tensor.param.range()].iter().zip(&expected[tensor.param.range()]);
        let [error, size] = pairs.fold([0.0, f64::MIN_POSITIVE], |[error, size], (&a, &b)| {
            [error + f64::from(a - b).powi(2), size + f64::from(b).powi(2)]
        });
        (error / size).sqrt()
    });
    let mut errors: Vec<_> = errors.collect();
    errors.sort_by(f64::total_cmp);
    let (median, worst) = (errors[errors.len() / 2], errors[errors.len() - 1]);
    println!(
        "figures: relative error of a tensor's gradient: median {median:.1e}, worst {worst:.1e}"
    );
    // For a network without kinks, in which the error is in proportion to the rounding.
    let limit = match precision().as_str() {
        "f32" => 1e-3,
        "tf32" | "f16" => 0.015,
        _ => 0.10,
    };
    assert!(worst < limit, "the worst error is over {limit}");
}

#[test]
#[ignore = "needs a GPU"]
fn step_time() {
    let (bench, start) = (Workbench::new(), Instant::now());
    let blueprint = bench.blueprint(open());
    let before = blueprint.device_memory().unwrap().unwrap();
    let planned = before.used + before.expected_growth + blueprint.footprint().device;
    let (opened, mut session) = (start.elapsed(), blueprint.build().unwrap());
    assert_eq!(session.backend().warnings(), [], "cuDNN must do every convolution");
    let built = start.elapsed() - opened;
    session.initialize(1).unwrap();
    let _pin = session.backend().pin(&bench.pixels);
    let mut times: Vec<_> = (1..=60).map(|number| bench.step(&mut session, number)).collect();
    times[10..].sort();
    let used = session.backend().device_memory().unwrap().unwrap().used;
    println!("{} MiB planned, {} used ({} before)", planned >> 20, used >> 20, before.used >> 20);
    println!("opened in {opened:.1?}, built in {built:.1?}");
    let tensors = bench.model.parameters.tensors.iter();
    let learning = tensors.filter(|tensor| tensor.role.group().is_some());
    let parameters: usize = learning.map(|tensor| tensor.param.len).sum();
    println!("figures: {:.3} ms a step, {parameters} parameters", times[35].as_secs_f64() * 1e3);
}
