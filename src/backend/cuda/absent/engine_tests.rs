//! Asks the real cuDNN, for each card, about every convolution of the shipped cfgs.

use super::AbsentCard;
use super::cards::CARDS;
use crate::backend::Backend;
use crate::backend::cuda::encode::Action;
use crate::backend::cuda::settings::{CudaSettings, Precision};
use crate::format::cfg::Cfg;
use crate::geometry::Size;
use crate::model::{InputFormat, Model, Task, Variant};
use crate::ops::Program;
use std::ffi::CStr;
use std::fs;
use std::path::{Path, PathBuf};

const PRECISIONS: [Precision; 3] = [Precision::Tf32, Precision::Bf16, Precision::F16];
const FALLBACKS: [&CStr; 3] =
    [c"convolve_forward", c"convolve_backward_data", c"convolve_backward_weights"];

/// What the convolutions of some programs come to.
#[derive(Default)]
struct Tally {
    convolutions: usize,
    flops: f64,
    tensor_core_flops: f64,
    largest_workspace: usize,
    faults: Vec<String>,
}

impl Tally {
    fn add(&mut self, backend: &mut AbsentCard, program: &Program) {
        for (op, task) in program.ops().zip(backend.measure(program).tasks) {
            let convolution = task.actions.iter().find_map(|action| match action {
                Action::Convolve(convolution) => Some(convolution),
                _ => None,
            });
            let Some(convolution) = convolution else {
                // Stems and depthwise convolutions have kernels of their own, which are not slow.
                let is_fallback = |action: &Action| {
                    matches!(action, Action::Launch(launch)
                    if FALLBACKS.contains(&launch.kernel))
                };
                if task.actions.iter().any(is_fallback) {
                    self.faults.push(format!("cuDNN is not asked for {op:?}"));
                }
                continue;
            };
            let (problem, planned) = (convolution.problem, convolution.operands.workspace_bytes);
            let engines = backend.catalog.as_mut().unwrap().engines(&problem).unwrap();
            let least_workspace = |tensor_cores: bool| {
                let wanted =
                    engines.iter().filter(|engine| engine.uses_tensor_cores() || !tensor_cores);
                wanted.map(|engine| engine.workspace).min()
            };
            let on_tensor_cores = least_workspace(true);
            let needed = on_tensor_cores.or_else(|| least_workspace(false));
            if needed.is_none_or(|bytes| bytes > planned) {
                self.faults.push(format!("{problem} has {planned} bytes, and needs {needed:?}"));
            }
            let flops =
                2.0 * (problem.images * problem.output.size().area() * problem.weights()) as f64;
            self.convolutions += 1;
            self.flops += flops;
            if on_tensor_cores.is_some_and(|bytes| bytes <= planned) {
                self.tensor_core_flops += flops;
            }
            self.largest_workspace = self.largest_workspace.max(planned);
        }
    }
}

fn cfg_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("cfg")
}

/// Training at the cfg's mini-batch, and inference of one image. With `random=1`, training is also
/// at the next size, which shares many listings of engines, and near both ends of the range.
fn variants(model: &Model) -> Vec<Variant> {
    let (size, step) = (model.net.input.size(), model.net.resize_step);
    let mut sizes = vec![size];
    if model.detector().unwrap().random > 0.0 {
        let sides = [size.width + step, size.width * 5 / 7, size.width * 7 / 5];
        let sides = sides.map(|side| side.next_multiple_of(step));
        sizes.extend(sides.map(|side| Size::new(side, side)));
    }
    let (images, input) = (model.net.mini_batch(), InputFormat::Pixels);
    let task = Task::Train { iteration: 1, recompute: false };
    let inference = Variant { size, images: 1, input, task: Task::Infer { keep_outputs: false } };
    sizes.into_iter().map(|size| Variant { size, images, input, task }).chain([inference]).collect()
}

/// Checks the models on each card in each precision for which `is_wanted` holds of their indices.
fn check(models: &[Model], is_wanted: impl Fn(usize, usize) -> bool) {
    let mut faults = Vec::new();
    for (card_index, card) in CARDS.iter().enumerate() {
        for (index, precision) in PRECISIONS.into_iter().enumerate() {
            if !is_wanted(card_index, index) {
                continue;
            }
            let settings = CudaSettings { precision, cudnn: true, trials: 10 };
            let (mut tally, mut backend) =
                (Tally::default(), AbsentCard::new(card, settings).unwrap());
            for model in models {
                for variant in variants(model) {
                    let program = model.lower(variant, backend.constraints()).unwrap().program;
                    tally.add(&mut backend, &program);
                }
            }
            let (name, share) = (backend.name(), tally.tensor_core_flops / tally.flops);
            println!(
                "{name}: {} convolutions, {:.2}% of their FLOPs on tensor cores, at most {} MiB",
                tally.convolutions,
                100.0 * share,
                tally.largest_workspace >> 20
            );
            assert!(
                share > 0.9,
                "cuDNN does not take the description for a card with tensor cores"
            );
            faults.extend(tally.faults.iter().map(|fault| format!("{name}: {fault}")));
        }
    }
    faults.sort();
    faults.dedup();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
#[ignore = "needs cuDNN"]
fn real_cudnn_has_engines_for_a_sample_of_the_cfgs() {
    let load = |name| [Model::load(&cfg_folder().join(name)).unwrap()];
    check(&load("yolov4-tiny.cfg"), |_, _| true);
    // It has depthwise convolutions, and channels that need padding.
    check(&load("yolo11.cfg"), |card, precision| card % PRECISIONS.len() == precision);
}

#[test]
#[ignore = "needs cuDNN, and takes minutes"]
fn every_cfg_has_engines_on_every_card() {
    let paths = fs::read_dir(cfg_folder()).unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = paths.filter(|path| path.extension().unwrap() == "cfg").collect();
    paths.sort();
    let mut models = Vec::new();
    for path in paths {
        let text = fs::read_to_string(&path).unwrap();
        let at_size = |size| text.replace("model_size=n", &format!("model_size={size}"));
        let mut texts = Vec::from(["n", "s", "m", "l", "x"].map(at_size));
        texts.dedup();
        let model = |text: &String| Model::from_cfg(&Cfg::parse(&path, text.as_bytes()).unwrap());
        models.extend(texts.iter().map(|text| model(text).unwrap()));
    }
    check(&models, |_, _| true);
}
