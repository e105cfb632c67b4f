//! Whole networks against the reference vectors: inference, and one step of training.

use super::loss::run_head;
use super::{Array, Open, Sketch, Tolerance, Verdict, arrays, golden, labels, sketches};
use crate::backend::cpu::{Caches, Cpu, KernelSet};
use crate::backend::{Plan, Store};
use crate::cfg::shipped;
use crate::format::cfg::Cfg;
use crate::geometry::{Rect, Size, Truth};
use crate::image::Picture;
use crate::import::Checkpoint;
use crate::model::{LayerKind, Model, Task, Tensor, Variant};
use crate::objective::{Boxes, Candidate, Decoding, Head};
use crate::ops::{Access, Inputs, Op, Pass, Step, Truths, View};
use crate::session::{
    Blueprint, Coverage, Device, Inference, InputFormat, Iteration, MiniBatch, Outcome, Session,
    Training, Workload,
};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

const CASES: [&str; 5] = ["v5u", "v8", "11", "11-two-heads", "26"];
/// What the names of a head's arrays start with, for the first head and the second.
const PREFIXES: [&str; 2] = ["", "one2one."];

type Arrays = BTreeMap<String, Array>;

/// Runs every case, and fails with all that went wrong.
pub fn check_all(open: Open<'_>) {
    let fault = |name| {
        let case = Case::new(name, open);
        let verdict = case.check_inference().and_then(|()| case.check_training());
        Some(format!("{name}: {}", verdict.err()?))
    };
    let faults: Vec<_> = CASES.into_iter().filter_map(fault).collect();
    assert!(faults.is_empty(), "on {}: {faults:#?}", open().name());
}

struct Case<'a> {
    open: Open<'a>,
    folder: PathBuf,
    cfg: String,
    sketches: BTreeMap<String, Sketch>,
}

/// The images of one run, and their labels if it trains.
struct Batch {
    size: Size,
    pixels: Vec<u8>,
    truths: Vec<Vec<Truth>>,
}

impl<'a> Case<'a> {
    fn new(name: &str, open: Open<'a>) -> Self {
        let folder = golden(name);
        let cfg = Checkpoint::open(&folder.join("model.pt"), None).unwrap().cfg;
        let sketches = sketches(&folder.join("sketches.tsv")).into_iter().collect();
        Self { open, folder, cfg, sketches }
    }

    /// The model in which head number `head` detects.
    fn model(&self, head: usize) -> Arc<Model> {
        let mut lines: Vec<_> = self.cfg.lines().filter(|line| !line.starts_with("nms=")).collect();
        lines.push(["nms=1", "nms=0"][head]);
        let cfg = Cfg::parse("model.cfg".as_ref(), lines.join("\n").as_bytes()).unwrap();
        Arc::new(Model::from_cfg(&cfg).unwrap())
    }

    fn session(&self, head: usize, workload: Workload) -> Session {
        let blueprint = Blueprint::new(self.model(head), (self.open)(), workload);
        let mut session = blueprint.unwrap().build().unwrap();
        session.load_weights(&self.folder.join("model.pt"), Coverage::Whole).unwrap();
        session
    }

    fn picture(&self, name: &str) -> Picture {
        Picture::open(&self.folder.join(format!("{name}.png")), 3).unwrap().0
    }

    fn check_sketch(&self, name: &str, values: &[f32], tolerance: Tolerance) -> Verdict {
        self.sketches
            .get(name)
            .ok_or(format!("no sketch of {name}"))?
            .check(name, values, tolerance)
    }

    fn predict(&self, head: usize, keep_outputs: bool) -> Session {
        let picture = self.picture("input");
        let (sizes, input) = (vec![picture.size()], InputFormat::Pixels);
        let inference = Some(Inference { sizes, images: 1, input, keep_outputs });
        let mut session = self.session(head, Workload { training: None, inference });
        session.predict(picture.data()).unwrap();
        session
    }

    fn check_inference(&self) -> Verdict {
        let mut session = self.predict(0, true);
        for layer in 0..session.model().layers.len() - 1 {
            let name = format!("infer.layer.{layer}");
            self.check_sketch(&name, session.output(layer).unwrap(), Tolerance::LAYERS)?;
        }
        let want = arrays(&self.folder.join("inference.safetensors"));
        let heads = 1 + usize::from(want.contains_key("one2one.boxes"));
        (0..heads).try_for_each(|index| {
            let session = self.predict(index, false);
            let (head, outputs) = session.heads().next().unwrap();
            check_raw_outputs(head, outputs, &want, PREFIXES[index])?;
            check_decoding(head, outputs, &want, PREFIXES[index])
        })
    }

    fn check_training(&self) -> Verdict {
        let names = ["train0", "train1"];
        let pictures = names.map(|name| self.picture(name));
        let batch = Batch {
            size: pictures[0].size(),
            pixels: pictures.iter().flat_map(Picture::data).copied().collect(),
            truths: names.map(|name| labels(&self.folder.join(format!("{name}.txt")))).into(),
        };
        let want = arrays(&self.folder.join("training.safetensors"));
        self.check_forward_pass(&batch, &want)?;
        self.check_step(&batch, &want, false)?;
        self.check_step(&batch, &want, true).map_err(|fault| format!("recomputing, {fault}"))
    }

    fn training_session(&self, batch: &Batch, recompute: bool) -> Session {
        let training = Training {
            variants: vec![(batch.size, batch.truths.len())],
            mini_batches: 1,
            truths_per_image: batch.truths.iter().map(Vec::len).max().unwrap(),
            input: InputFormat::Pixels,
            recompute,
            from_iteration: 0,
        };
        self.session(0, Workload { training: Some(training), inference: None })
    }

    /// Checks each layer's and each head's output in training mode, and the assignment from those.
    fn check_forward_pass(&self, batch: &Batch, want: &Arrays) -> Verdict {
        let (mut session, images) = (self.training_session(batch, false), batch.truths.len());
        let model = session.model().clone();
        let (heads, mut exported) = run_forward(&mut session, self.open, batch);
        let mut layers: Vec<Vec<f32>> = Vec::new();
        for (index, layer) in model.layers.iter().enumerate().take(model.layers.len() - 1) {
            let values = match layer.kind {
                // No op computes a route: its sources write into its place.
                LayerKind::Route { .. } => {
                    let of_image = |image| {
                        let sources = layer.sources.iter().map(|&source| &layers[source]);
                        sources.flat_map(move |all| all.chunks(all.len() / images).nth(image))
                    };
                    (0..images).flat_map(of_image).flatten().copied().collect()
                }
                _ => exported.next().unwrap().values,
            };
            self.check_sketch(&format!("train.layer.{index}"), &values, Tolerance::LAYERS)?;
            layers.push(values);
        }
        for (head, prefix) in heads.iter().zip(PREFIXES) {
            let mut levels = Vec::new();
            for (level, array) in exported.by_ref().take(head.grids.levels.len()).enumerate() {
                let (channels, area) = (array.shape[1], array.shape[2] * array.shape[3]);
                let split = (channels - head.objective.classes()) * area;
                for (part, range) in [("box", 0..split), ("class", split..channels * area)] {
                    let of_images = array.values.chunks(channels * area);
                    let values: Vec<_> =
                        of_images.flat_map(|all| all[range.clone()].to_vec()).collect();
                    let name = format!("train.{prefix}{part}.{level}");
                    self.check_sketch(&name, &values, Tolerance::LAYERS)?;
                }
                levels.push(array.channels_last());
            }
            let run =
                run_head(self.open, &head.objective, &head.grids, &levels, &batch.truths, 0.0);
            run.check_assignment(want, prefix)?;
        }
        Ok(())
    }

    /// Checks the losses, every parameter's gradient, and the rolling statistics after the update.
    fn check_step(&self, batch: &Batch, want: &Arrays, recompute: bool) -> Verdict {
        let mut session = self.training_session(batch, recompute);
        let model = session.model().clone();
        let (boxes, count) = (batch.truths.concat(), batch.truths.len());
        let starts = [0, batch.truths[0].len() as u32, boxes.len() as u32];
        let truths = Truths { boxes: &boxes, starts: &starts };
        let iteration =
            Iteration { mini_batches: 1, batch: count, ..Iteration::for_test(&model, 1) };
        let (size, images) = (batch.size, &batch.pixels[..]);
        session
            .train(&MiniBatch { size, images, truths, index: 0, progress: 0.0 }, &iteration)
            .unwrap();

        let tensors = &model.parameters.tensors;
        let expected = self.sketches.keys().filter(|name| name.contains(".model."));
        assert_eq!(tensors.len(), expected.count(), "the model lacks some of the tensors");
        for tensor in tensors.iter().filter(|tensor| tensor.role.is_trainable()) {
            let downhill = read_tensor(&mut session, Store::Gradients, tensor);
            let gradient: Vec<_> = downhill.iter().map(|value| -value).collect();
            let name = format!("grad.model.{}", tensor.name);
            self.check_sketch(&name, &gradient, Tolerance::PARAMETER_GRADIENTS)?;
            if gradient.len() <= 300 {
                Tolerance::PARAMETER_GRADIENTS.check(&name, &gradient, &want[&name].values)?;
            }
        }
        session.update(&iteration).unwrap();
        let Outcome { skipped, losses } = session.outcome().unwrap();
        assert!(!skipped);
        for (sums, prefix) in losses.iter().zip(PREFIXES) {
            let name = format!("{prefix}loss");
            Tolerance::LOSSES.check(&name, &sums.0[..3], &want[&name].values)?;
        }
        let total = losses.iter().map(|sums| sums.0[3]).sum();
        Tolerance::LOSSES.check("total", &[total], &want["total"].values)?;

        tensors.iter().filter(|tensor| tensor.role.is_rolling()).try_for_each(|tensor| {
            let values = read_tensor(&mut session, Store::Parameters, tensor);
            self.check_sketch(&format!("rolled.model.{}", tensor.name), &values, Tolerance::LAYERS)
        })
    }
}

fn check_raw_outputs(head: &Head, outputs: &[f32], want: &Arrays, prefix: &str) -> Verdict {
    let channels = head.objective.channels()[0];
    let (bins, mut anchors) = (channels - head.objective.classes(), outputs.chunks(channels));
    for (level, cells) in head.grids.levels.iter().enumerate() {
        let anchors: Vec<_> = anchors.by_ref().take(cells.area()).collect();
        for (part, range) in [("box", 0..bins), ("class", bins..channels)] {
            let got: Vec<_> = anchors.iter().flat_map(|all| all[range.clone()].to_vec()).collect();
            let name = format!("{prefix}{part}.{level}");
            Tolerance::RAW_OUTPUTS.check(&name, &got, &want[&name].channels_last())?;
        }
    }
    Ok(())
}

struct Decoded {
    classes: usize,
    rects: Vec<Rect>,
    scores: Vec<f32>,
}

impl Boxes for Decoded {
    fn add(&mut self, candidate: Candidate) -> &mut [f32] {
        let first = self.scores.len();
        self.rects.push(candidate.rect);
        self.scores.resize(first + self.classes, 0.0);
        &mut self.scores[first..]
    }
}

fn check_decoding(head: &Head, outputs: &[f32], want: &Arrays, prefix: &str) -> Verdict {
    let mut got = Decoded { classes: head.objective.classes(), rects: vec![], scores: vec![] };
    let every_box = Decoding { threshold: -1.0, class_map: None };
    head.objective.decode(&head.grids, outputs, every_box, &mut got);
    let (width, height) = (head.grids.input.width as f32, head.grids.input.height as f32);
    let in_pixels =
        |rect: &Rect| [rect.x * width, rect.y * height, rect.w * width, rect.h * height];
    let pixels: Vec<_> = got.rects.iter().flat_map(in_pixels).collect();
    let [boxes, scores] = ["boxes", "scores"].map(|name| format!("{prefix}{name}"));
    Tolerance::BOXES.check(&boxes, &pixels, &want[&boxes].values)?;
    Tolerance::SCORES.check(&scores, &got.scores, &want[&scores].values)
}

/// A tensor's values in PyTorch's order.
fn read_tensor(session: &mut Session, store: Store, tensor: &Tensor) -> Vec<f32> {
    let mut values = vec![0.0; tensor.param.len];
    session.backend().read(store, tensor.param.offset, &mut values).unwrap();
    let [_, channels, taps] = tensor.shape;
    let planar = |filter: &[f32]| {
        Vec::from_iter((0..filter.len()).map(|at| filter[at % taps * channels + at / taps]))
    };
    values.chunks(channels * taps).flat_map(planar).collect()
}

/// Runs the forward pass of training. Returns the heads, and as NCHW the result of each layer's
/// last op, followed by the heads' inputs.
fn run_forward(
    session: &mut Session,
    open: Open<'_>,
    batch: &Batch,
) -> (Vec<Head>, impl Iterator<Item = Array> + use<>) {
    let (model, mut backend) = (session.model().clone(), open());
    let (size, images, input) = (batch.size, batch.truths.len(), InputFormat::Pixels);
    let variant =
        Variant { size, images, input, task: Task::Train { iteration: 1, recompute: false } };
    let lowered = model.lower(variant, backend.constraints()).unwrap();
    let mut program = lowered.program;
    program.steps.retain(|step| step.pass == Pass::Forward);

    let layers = program.steps.chunk_by(|a, b| a.layer == b.layer);
    let last_ops = layers.filter(|steps| model.layers[steps[0].layer].head().is_none());
    let result = |steps: &[Step]| {
        let views = steps.last().unwrap().op.views();
        views.into_iter().find(|&(_, access)| access == Access::Write).unwrap().0
    };
    let of_heads = program.ops().filter_map(Op::head).flat_map(|head| head.inputs.clone());
    let views: Vec<View> = last_ops.map(result).chain(of_heads).collect();
    program.steps.retain(|step| step.op.head().is_none());
    let mut floats = 0;
    for &input in &views {
        let op = Op::Export { input, offset: floats };
        program.steps.push(Step { op, layer: 0, pass: Pass::Backward });
        floats += input.pixels() * input.channels;
    }

    let plan = Plan::new(&program, backend.needs(&program).unwrap());
    let mut capacity = *session.capacity();
    (capacity.block_bytes, capacity.table_bytes) = (plan.bytes, plan.needs.tables);
    capacity.stores[Store::Outputs as usize] = floats;
    backend.allocate(&capacity).unwrap();
    let id = backend.load(program, plan).unwrap();
    let mut parameters = vec![0.0; model.parameters.floats];
    session.backend().read(Store::Parameters, 0, &mut parameters).unwrap();
    backend.write(Store::Parameters, 0, &parameters).unwrap();
    backend.run(id, &Inputs { images: &batch.pixels, ..Inputs::default() }).unwrap();
    let mut values = vec![0.0; floats];
    backend.read(Store::Outputs, 0, &mut values).unwrap();
    let mut values = values.into_iter();
    let array = move |view: View| Array {
        shape: vec![view.images, view.channels, view.height, view.width],
        values: values.by_ref().take(view.pixels() * view.channels).collect(),
    };
    (lowered.heads, views.into_iter().map(array))
}

#[test]
#[ignore = "needs the reference data"]
fn reference_data_shipped_networks_are_wired_as_the_originals() {
    for (case, name, width, cap) in [
        ("v5u", "yolov5nu", 0.03125, 1024),
        ("v8", "yolov8n", 0.046875, 768),
        ("11", "yolo11n", 0.046875, 768),
        ("26", "yolo26n", 0.0625, 768),
    ] {
        // Of a key that is set twice, the first counts.
        let narrow = format!("[net]\nwidth_multiple={width}\nmax_filters={cap}");
        let text = shipped::cfg(name).unwrap().replace("[net]", &narrow);
        let cfg = Cfg::parse(name.as_ref(), text.replace("classes=80", "classes=3").as_bytes());
        let original = Checkpoint::open(&golden(case).join("model.pt"), None).unwrap();
        assert_eq!(original.differences(&Model::from_cfg(&cfg.unwrap()).unwrap()), [""; 0]);
    }
}

#[test]
#[ignore = "needs the reference data"]
fn reference_data_models_are_right_on_the_reference() {
    check_all(&|| Device::Reference.open().unwrap());
}

#[test]
#[ignore = "needs the reference data"]
fn reference_data_models_are_right_on_every_kernel_set() {
    for kernels in KernelSet::available() {
        check_all(&|| Box::new(Cpu::with(kernels, Caches::detect(), 2)));
    }
}
