//! Darknet's own numbers for inference, detections, head deltas, losses and trained weights.

use crate::backend::{Backend, Plan, Store};
use crate::detect::{self, Detector};
use crate::geometry::{Rect, Truth};
use crate::model::{Model, Task, Variant};
use crate::objective::yolo::Yolo;
use crate::ops::{Inputs, Op, Pass, Scalars, Step, Truths};
use crate::session::{
    Blueprint, Coverage, Inference, InputFormat, Iteration, MiniBatch, Outcome, Session, Training,
    Workload,
};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub type Open<'a> = &'a dyn Fn() -> Box<dyn Backend>;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub recompute: bool,
    /// Multiplies the tolerances, which are for true 32-bit arithmetic. Above 1, detections are
    /// not compared, since their order is no longer certain.
    pub slack: f32,
}

impl Settings {
    pub const EXACT: Self = Self { recompute: false, slack: 1.0 };
}

/// Runs every case, and fails with all that went wrong.
pub fn check_all(open: Open<'_>, settings: Settings) {
    let root = crate::shared::path("golden");
    let folders = fs::read_dir(root).unwrap().map(|entry| entry.unwrap().path());
    let mut folders: Vec<_> = folders.filter(|folder| folder.join("input.f32").exists()).collect();
    folders.sort();
    assert_eq!(folders.len(), 28);
    let faults: Vec<String> = (folders.iter())
        .filter_map(|folder| {
            let fault = Case::read(folder, settings).check(open).err()?;
            Some(format!("{}: {fault}", folder.file_name().unwrap().display()))
        })
        .collect();
    assert!(faults.is_empty(), "on {}, {settings:?}: {faults:#?}", open().name());
}

type Verdict = Result<(), String>;

struct Case {
    folder: PathBuf,
    model: Arc<Model>,
    images: Vec<f32>,
    settings: Settings,
}

fn parse_floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
}

fn floats(path: &Path, header: usize) -> Vec<f32> {
    parse_floats(&fs::read(path).unwrap()[header..])
}

impl Case {
    fn read(folder: &Path, settings: Settings) -> Self {
        let model = Arc::new(Model::load(&folder.join("net.cfg")).unwrap());
        Self {
            images: floats(&folder.join("input.f32"), 0),
            folder: folder.into(),
            model,
            settings,
        }
    }

    fn table(&self, name: &str) -> Option<Vec<Vec<f32>>> {
        let row = |line: &str| line.split(' ').map(|word| word.parse().unwrap()).collect();
        Some(fs::read_to_string(self.folder.join(name)).ok()?.lines().map(row).collect())
    }

    fn compare(&self, what: &str, got: &[f32], want: &[f32]) -> Verdict {
        if got.len() != want.len() {
            return Err(format!("{what} has {} values, not {}", got.len(), want.len()));
        }
        let close =
            |(a, b): (&f32, &f32)| (a - b).abs() <= 1e-4 * self.settings.slack * b.abs().max(1.0);
        match got.iter().zip(want).position(|pair| !close(pair)) {
            Some(at) => Err(format!("{what}[{at}] is {}, not {}", got[at], want[at])),
            None => Ok(()),
        }
    }

    fn mini_batch(&self, number: usize) -> &[u8] {
        let floats = self.model.net.mini_batch() * self.model.net.input.elements();
        bytemuck::cast_slice(&self.images[number * floats..][..floats])
    }

    fn truths(&self, number: usize) -> (Vec<Truth>, Vec<u32>) {
        let (net, rows) = (&self.model.net, self.table("truth.txt").unwrap());
        let (mut boxes, mut starts) = (Vec::new(), vec![0]);
        for image in (number * net.mini_batch()..).take(net.mini_batch()) {
            let place = [(image / net.batch + 1) as f32, (image % net.batch) as f32];
            let truth = |r: &Vec<f32>| Truth {
                rect: Rect::new(r[3], r[4], r[5], r[6]),
                class: r[2] as u32,
            };
            boxes.extend(rows.iter().filter(|row| row[..2] == place).map(truth));
            starts.push(boxes.len() as u32);
        }
        (boxes, starts)
    }

    fn check(&self, open: Open<'_>) -> Verdict {
        let net = &self.model.net;
        let (size, images, input) = (net.input.size(), net.mini_batch(), InputFormat::Planes);
        let losses = self.table("loss.txt");
        let training = losses.as_ref().map(|losses| Training {
            variants: vec![(size, images)],
            mini_batches: net.subdivisions,
            truths_per_image: 32,
            input,
            recompute: self.settings.recompute,
            from_iteration: losses[0][0] as u64 - 1,
        });
        let inference = Some(Inference { sizes: vec![size], images, input, keep_outputs: false });
        let blueprint =
            Blueprint::new(self.model.clone(), open(), Workload { training, inference });
        let mut session = blueprint.unwrap().build().unwrap();
        let initial = self.folder.join("initial.weights");
        let seen = session.load_weights(&initial, Coverage::Whole).unwrap().seen;

        session.predict(self.mini_batch(0)).unwrap();
        let outputs: Vec<f32> = session.heads().flat_map(|(_, outputs)| outputs).copied().collect();
        self.compare("inference", &outputs, &floats(&self.folder.join("inference.f32"), 0))?;
        self.check_detections(&session)?;
        let Some(losses) = losses else { return Ok(()) };
        self.check_deltas(&mut session, open(), seen)?;
        for (step, row) in losses.iter().enumerate() {
            self.check_step(&mut session, step, row)?;
        }
        self.check_weights(&mut session)
    }

    fn check_detections(&self, session: &Session) -> Verdict {
        let Some(want) = self.table("detections.txt").filter(|_| self.settings.slack == 1.0) else {
            return Ok(());
        };
        let mut detector =
            Detector::new(&self.model, detect::DetectionSettings::new(&self.model, 0.25, None));
        let detections = detector.boxes(session, 0, self.model.net.input.size());
        let mut rows = Vec::new();
        for detection in detections.iter() {
            let Rect { x, y, w, h } = detection.rect;
            let scores = detection.scores.iter().enumerate().filter(|(_, score)| **score > 0.0);
            rows.extend(scores.map(|(class, &score)| [class as f32, score, x, y, w, h]));
        }
        rows.sort_by(|a, b| a[0].total_cmp(&b[0]).then(b[1].total_cmp(&a[1])));
        self.compare("detections", rows.as_flattened(), &want.concat())
    }

    /// Runs the forward pass alone, with each head's delta exported.
    fn check_deltas(
        &self,
        session: &mut Session,
        mut backend: Box<dyn Backend>,
        seen: u64,
    ) -> Verdict {
        let net = &self.model.net;
        let task = Task::Train { iteration: seen / net.batch as u64 + 1, recompute: false };
        let variant = Variant {
            size: net.input.size(),
            images: net.mini_batch(),
            input: InputFormat::Planes,
            task,
        };
        let mut program = self.model.lower(variant, backend.constraints()).unwrap().program;
        program.steps.retain(|step| step.pass == Pass::Forward);
        let (boxes, starts) = self.truths(0);
        let truths = Truths { boxes: &boxes, starts: &starts };
        let (mut assignments, mut normalizers) = (Vec::new(), Vec::new());
        for step in program.steps.clone() {
            let Op::HeadLoss { head, gradients, .. } = step.op else { continue };
            let input = gradients[0];
            let op = Op::Export { input, offset: normalizers.len() };
            program.steps.push(Step { op, layer: step.layer, pass: Pass::Backward });
            let objective = &self.model.layers[step.layer].head().unwrap().objective;
            let normalizer = objective.downcast::<Yolo>().map_or(1.0, |yolo| yolo.delta_normalizer);
            normalizers.resize(normalizers.len() + input.pixels() * input.channels, normalizer);
            head.kernels.assign(&head.grids, truths, assignments.push_mut(Vec::new()));
        }
        let plan = Plan::new(&program, backend.needs(&program).unwrap());
        let mut capacity = *session.capacity();
        (capacity.block_bytes, capacity.table_bytes) = (plan.bytes, plan.needs.tables);
        backend.allocate(&capacity).unwrap();
        let id = backend.load(program, plan).unwrap();
        let mut parameters = vec![0.0; self.model.parameters.floats];
        session.backend().read(Store::Parameters, 0, &mut parameters).unwrap();
        backend.write(Store::Parameters, 0, &parameters).unwrap();
        let images_seen = (seen + net.mini_batch() as u64) as u32;
        let scalars = Scalars { images_seen, ..Scalars::default() };
        let inputs =
            Inputs { images: self.mini_batch(0), truths, assignments: &assignments, scalars };
        backend.run(id, &inputs).unwrap();
        let mut deltas = vec![0.0; normalizers.len()];
        backend.read(Store::Outputs, 0, &mut deltas).unwrap();
        deltas.iter_mut().zip(normalizers).for_each(|(delta, normalizer)| *delta /= normalizer);
        self.compare("head delta", &deltas, &floats(&self.folder.join("head-delta.f32"), 0))
    }

    fn check_step(&self, session: &mut Session, step: usize, want: &[f32]) -> Verdict {
        let (net, number) = (&self.model.net, want[0] as u64);
        let iteration = Iteration::for_test(&self.model, number);
        let rate = iteration.rates.rate;
        for index in 0..net.subdivisions {
            let (boxes, starts) = self.truths(step * net.subdivisions + index);
            let truths = Truths { boxes: &boxes, starts: &starts };
            let images = self.mini_batch(step * net.subdivisions + index);
            let batch = MiniBatch { size: net.input.size(), images, truths, index, progress: 0.0 };
            session.train(&batch, &iteration).unwrap();
        }
        session.update(&iteration).unwrap();
        let Outcome { skipped, losses } = session.outcome().unwrap();
        let heads: Vec<_> = self.model.heads().collect();
        let sums = losses.iter().zip(heads.iter().cycle());
        let cost: f32 = sums.map(|(sums, (_, head))| head.printed_loss(sums)).sum();
        let loss = cost / (heads.len() * net.batch) as f32;
        let close = (loss - want[1]).abs() <= 1e-4 * self.settings.slack * want[1]
            && (rate - want[2]).abs() <= 1e-3 * want[2];
        (close && !skipped).then_some(()).ok_or(format!("loss {loss} at rate {rate}, not {want:?}"))
    }

    fn check_weights(&self, session: &mut Session) -> Verdict {
        let mut file = Vec::new();
        session.write_weights(&mut file, 0, self.model.layers.len()).unwrap();
        let got = parse_floats(&file[20..]);
        let [initial, want] =
            ["initial.weights", "trained.weights"].map(|name| floats(&self.folder.join(name), 20));
        assert_eq!(got.len(), want.len());
        let mut start = 0;
        for tensor in self.model.parameters.tensors.iter().filter(|tensor| tensor.role.is_stored())
        {
            let range = start..start + tensor.param.len;
            start = range.end;
            let distance = |other: &[f32]| {
                range.clone().map(|i| (other[i] - want[i]).powi(2)).sum::<f32>().sqrt()
            };
            let (error, change) = (distance(&got), distance(&initial));
            if error.is_nan() || error > 1e-3 * self.settings.slack * change {
                return Err(format!("{tensor:?} is off by {error} after a change of {change}"));
            }
        }
        Ok(())
    }
}

#[test]
#[ignore = "needs the reference data"]
fn reference_data_the_reference_computes_what_darknet_does() {
    let open = || crate::session::Device::Reference.open().unwrap();
    check_all(&open, Settings::EXACT);
    check_all(&open, Settings { recompute: true, ..Settings::EXACT });
}
