//! The optimisers with their schedule, clipping and moving average: against the reference vectors
//! of `recipe/`, and against what their cfg keys promise.

use super::{Array, Open, Tolerance, arrays, golden};
use crate::backend::{Backend, Capacity, Plan, ProgramId, Store};
use crate::cfg::shipped;
use crate::format::cfg::Cfg;
use crate::geometry::Size;
use crate::model::{InputFormat, Model, Role};
use crate::ops::{Inputs, Op, Optimizer, Param, Pass, Program, Scalars, Step, Truths, Update};
use crate::recipe::{Group, Rates, TensorUse};
use crate::session::{Blueprint, Device, Iteration, MiniBatch, Training, Workload};
use crate::train::{Completed, Pacing, RunSize};
use serde_json::Value;
use std::collections::BTreeMap;
use std::sync::Arc;

fn parse(text: &str) -> Model {
    Model::from_cfg(&Cfg::parse("net.cfg".as_ref(), text.as_bytes()).unwrap()).unwrap()
}

/// A network of one pixel and one batch norm. Spaces separate `keys`.
fn model_with(keys: &str) -> Model {
    let layer = "[conv] batch_normalize=1 filters=1 activation=linear";
    parse(&format!("[net] width=1 height=1 channels=1 {keys} {layer}").replace(' ', "\n"))
}

/// One folder of the reference vectors, with its tensors laid out as parameters.
struct Case {
    json: Value,
    arrays: BTreeMap<String, Array>,
    model: Model,
    pacing: Pacing,
    tensors: Vec<(String, Param)>,
}

impl Case {
    fn open(name: &str) -> Self {
        let text = std::fs::read(golden(&format!("recipe/{name}.json"))).unwrap();
        let json: Value = serde_json::from_slice(&text).unwrap();
        let [epochs, mini_batch, images, classes] =
            ["epochs", "batch", "images", "classes"].map(|key| json[key].as_u64().unwrap());
        let subdivisions = (64.0 / mini_batch as f64).round() as u64;
        let batch = mini_batch * subdivisions;
        let mut model = model_with(&format!(
            "batch={batch} subdivisions={subdivisions} epochs={epochs} decay={} optimizer={} \
             policy=linear warmup_epochs=3 ema_decay=.9999",
            json["weight_decay"],
            if json["optimizer"] == "SGD" { "nesterov" } else { "auto" },
        ));
        assert_eq!(model.training, Default::default());
        model.recipe.choose_optimizer(epochs * images.div_ceil(batch), classes as usize, 0);
        assert_eq!(model.recipe.optimizer_name().split(' ').next_back(), json["chosen"].as_str());
        let size = RunSize { length: model.net.length, images, mini_batch, subdivisions };
        let pacing = Pacing::new(size, &model.recipe.warmup, Completed::default()).unwrap();

        let (arrays, mut end) = (arrays(&golden(&format!("recipe/{name}.safetensors"))), 0);
        let place = |(name, array): (&String, &Array)| {
            let (name, param) =
                (name.strip_prefix("start.")?, Param { offset: end, len: array.values.len() });
            end += param.len.next_multiple_of(Param::ALIGNMENT);
            Some((name.to_owned(), param))
        };
        let tensors = arrays.iter().filter_map(place).collect();
        Self { json, arrays, model, pacing, tensors }
    }

    fn row(&self, kind: &str, (name, param): &(String, Param), row: u64) -> &[f32] {
        &self.arrays[&format!("{kind}.{name}")].values[row as usize * param.len..][..param.len]
    }

    fn update(&self) -> Update {
        let (recipe, tensors) = (&self.model.recipe, self.tensors.iter());
        let (rolling, learned): (Vec<_>, Vec<_>) =
            tensors.partition(|tensor| is_rolling(&tensor.0));
        let trainable = |(name, param): &(String, Param)| {
            let shape = &self.arrays[&format!("start.{name}")].shape;
            let group = match shape.len() {
                4 => Group::Filters,
                _ if name.ends_with("bias") => Group::Biases,
                _ => Group::Scales,
            };
            let (param, rows, is_class_branch) = (*param, shape[0], name.contains("cv3"));
            let usage = TensorUse { param, group, rows, is_class_branch, rate: 1.0, clip: 0.0 };
            recipe.trainable(usage, self.model.net.batch)
        };
        Update {
            max_loss_scale: 1024.0,
            is_loss: Vec::new(),
            optimizer: recipe.optimizer,
            tensors: learned.into_iter().map(trainable).collect(),
            max_norm: recipe.max_norm,
            rolling: rolling.into_iter().map(|tensor| tensor.1).collect(),
            average: true,
        }
    }

    /// The reference's record of each mini-batch that ends an update.
    fn updates(&self) -> impl Iterator<Item = (u64, &Value)> {
        let records = (0..).zip(self.json["mini_batches"].as_array().unwrap());
        records.filter(|(_, record)| record.get("update").is_some())
    }

    fn rates(&self, iteration: u64) -> Rates {
        self.model.recipe.rates(&self.pacing.position(iteration), 0)
    }

    fn check_schedule(&self) {
        let (update, tolerance) = (self.update(), Tolerance::Relative(1e-6));
        assert_eq!(self.updates().count(), 9);
        for (iteration, (mini_batch, record)) in (1..).zip(self.updates()) {
            assert_eq!(self.pacing.end_of(iteration), mini_batch + 1);
            assert_eq!(record["epoch"], self.pacing.epoch_of(iteration));
            let check = |what: &str, got: f32, want: &Value| {
                tolerance.check(what, &[got], &[want.as_f64().unwrap() as f32]).unwrap();
            };
            let rates = self.rates(iteration);
            let momentum = match update.optimizer {
                Optimizer::AdamW(adam) => adam.b1,
                _ => rates.momentum,
            };
            check("the momentum", momentum, &record["momentum"]);
            for tensor in &update.tensors {
                let (name, _) = self.tensors.iter().find(|pair| pair.1 == tensor.param).unwrap();
                let branch = if name.contains("cv3") { "class_" } else { "" };
                let group = match name {
                    _ if name.ends_with("bias") => "bias",
                    _ if name.ends_with("bn.weight") => "scale",
                    _ => "weight",
                };
                let rate = rates.rate * tensor.rate + rates.extra_bias_rate * tensor.bias_rate;
                check(name, rate, &record["rates"][format!("{branch}{group}")]);
                check(name, tensor.decay, &self.json["decay"][name]);
            }
        }
    }

    fn load(&self, backend: &mut dyn Backend) -> ProgramId {
        let step = Step { op: Op::Update(self.update()), layer: 0, pass: Pass::Update };
        let program = Program { buffers: Vec::new(), steps: vec![step] };
        let plan = Plan::new(&program, backend.needs(&program).unwrap());
        let floats = self.tensors.last().unwrap().1.range().end.next_multiple_of(Param::ALIGNMENT);
        let (stores, table_bytes) = ([floats; Store::ALL.len()], plan.needs.tables);
        let capacity =
            Capacity { stores, block_bytes: plan.bytes, table_bytes, ..Capacity::default() };
        backend.allocate(&capacity).unwrap();
        for tensor in &self.tensors {
            for store in [Store::Parameters, Store::Average] {
                backend.write(store, tensor.1.offset, self.row("start", tensor, 0)).unwrap();
            }
        }
        backend.load(program, plan).unwrap()
    }

    /// The downhill sum over an iteration's mini-batches. With a `rolling_decay` of 0, a rolling
    /// statistic's gradient is its next value.
    fn gradient(&self, tensor: &(String, Param), iteration: u64) -> Vec<f32> {
        if is_rolling(&tensor.0) {
            return self.row("weights", tensor, iteration - 1).to_vec();
        }
        let rows = || self.pacing.mini_batches(iteration).map(|row| self.row("grad", tensor, row));
        (0..tensor.1.len).map(|i| rows().map(|row| -row[i]).sum()).collect()
    }

    fn check_weights(&self, backend: &mut dyn Backend) {
        let (program, updates) = (self.load(backend), self.updates().count() as u64);
        let (recipe, earlier) =
            (&self.model.recipe, self.json["earlier_updates"].as_u64().unwrap());
        for iteration in 1..=updates {
            for tensor in &self.tensors {
                let gradient = self.gradient(tensor, iteration);
                backend.write(Store::Gradients, tensor.1.offset, &gradient).unwrap();
            }
            let Rates { rate, extra_bias_rate, momentum } = self.rates(iteration);
            let scalars = Scalars {
                iteration: iteration as u32,
                rate,
                bias_rate: extra_bias_rate,
                momentum,
                average_keep: recipe.average.unwrap().keep(earlier + iteration, updates),
                ..Scalars::default()
            };
            backend.run(program, &Inputs { scalars, ..Inputs::default() }).unwrap();
            for tensor @ (name, param) in &self.tensors {
                let is_muon = recipe.optimizer == Optimizer::MuSgd
                    && self.json["decay"][name].as_f64() > Some(0.0);
                let last = self.row("weights", tensor, updates - 1).iter();
                let steps = last.zip(self.row("start", tensor, 0)).map(|(a, b)| f64::from(a - b));
                let (share, floor) = (if is_muon { 0.02 } else { 5e-4 }, super::norm(steps));
                for (kind, store) in [("weights", Store::Parameters), ("average", Store::Average)] {
                    let mut errors = vec![0.0; param.len];
                    backend.read(store, param.offset, &mut errors).unwrap();
                    let want = self.row(kind, tensor, iteration - 1);
                    errors.iter_mut().zip(want).for_each(|(got, want)| *got -= want);
                    let what = format!("{kind}.{name} after {iteration} updates");
                    let tolerance = Tolerance::OfNorm { share, floor };
                    tolerance.check(&what, &errors, &vec![0.0; param.len]).unwrap();
                }
            }
        }
    }
}

fn is_rolling(name: &str) -> bool {
    name.contains("running")
}

const CASES: [&str; 3] = ["sgd", "adamw", "musgd"];

pub fn check_all(open: Open<'_>) {
    CASES.iter().for_each(|name| Case::open(name).check_weights(&mut *open()));
}

#[test]
#[ignore = "needs the reference data"]
fn reference_data_recipes_have_the_originals_schedule() {
    CASES.iter().for_each(|name| Case::open(name).check_schedule());
}

#[test]
#[ignore = "needs the reference data"]
fn reference_data_recipes_reach_the_originals_weights_and_averages() {
    check_all(&|| Device::Reference.open().unwrap());
    check_all(&|| Device::Cpu { threads: 2 }.open().unwrap());
}

#[test]
fn auto_chooses_by_length_and_keeps_a_resumed_choice_and_a_stated_rate() {
    let choice = |keys: &str, updates, resumed| {
        let mut recipe = model_with(&format!("batch=2 epochs=9 optimizer=auto {keys}")).recipe;
        recipe.choose_optimizer(updates, 80, resumed);
        (recipe.optimizer_name(), recipe.schedule.learning_rate)
    };
    assert_eq!(choice("", 10_000, 0), ("AdamW", 0.000_119));
    assert_eq!(choice("", 10_001, 0), ("MuSGD", 0.01));
    assert_eq!(choice("", 10_001, 1), ("AdamW", 0.000_119));
    assert_eq!(choice("learning_rate=.003", 5, 3), ("MuSGD", 0.003));
}

#[test]
fn under_auto_a_stated_momentum_serves_either_choice() {
    let momenta = |keys: &str| {
        [1, 20_000].map(|updates| {
            let mut recipe = model_with(&format!("batch=2 epochs=9 optimizer=auto {keys}")).recipe;
            recipe.choose_optimizer(updates, 80, 0);
            recipe.momentum()
        })
    };
    assert_eq!([momenta(""), momenta("momentum=.5")], [[0.9, 0.937], [0.5, 0.5]]);
}

#[test]
fn a_shipped_cfg_takes_its_own_advice() {
    for name in ["yolov5nu", "yolov8n", "yolo11n", "yolo26n"] {
        let text = shipped::cfg(name).unwrap().replace("=auto", "=adamw\nlearning_rate=.001");
        let model = parse(&text);
        assert_eq!((model.training.errors, model.recipe.momentum()), (vec![], 0.9), "{name}");
    }
}

#[test]
fn the_loss_scale_follows_the_head() {
    let scales = ["yolov4-tiny", "yolov5n", "yolo26n"].map(|name| {
        let model = parse(&shipped::cfg(name).unwrap());
        [model.loss_scales().start, model.update(1).max_loss_scale]
    });
    assert_eq!(scales, [[4.0, 1024.0], [1024.0, 65536.0], [1024.0, 65536.0]]);
}

#[test]
fn keys_that_contradict_or_idle_stop_training_alone() {
    let errors = |keys: &str| model_with(&format!("batch=2 {keys}")).training.errors;
    for (keys, words) in [
        ("epochs=3 max_batches=9", "both set the length"),
        ("epochs=0", "out of range"),
        ("epochs=3 optimizer=adamw adam=1", "both choose"),
        ("epochs=3 optimizer=adamv", "did you mean optimizer=adamw"),
        ("epochs=3 warmup_epochs=1 burn_in=5", "both warm"),
        ("epochs=3 ema_decay=.9 ema_alpha=.9", "both set a moving"),
        ("epochs=3 ema_decay=1", "out of range"),
        ("epochs=3 ema_ramp=10", "without `ema_decay`"),
        ("epochs=3 warmup_bias_rate=.1", "without `warmup_epochs`"),
        ("epochs=3 final_rate=.1", "without policy=linear"),
        ("epochs=3 optimizer=musgd B2=.9", "with optimizer=musgd"),
        ("epochs=3 optimizer=adamw momentum=.9 B1=.8", "beside `B1`"),
        ("epochs=3 optimizer=adamw warmup_epochs=1 warmup_momentum=.5", "with optimizer=adamw"),
        ("epochs=3 optimizer=auto B2=.9", "name the optimiser"),
        ("epochs=3 optimizer=auto warmup_epochs=1 warmup_momentum=.5", "name the optimiser"),
        ("epochs=3 dynamic_minibatch=1", "needs max_batches"),
    ] {
        let errors = errors(keys);
        assert!(errors.len() == 1 && errors[0].to_string().contains(words), "{keys}: {errors:?}");
    }
    let turned_off = "epochs=3 max_batches=0 optimizer=nesterov adam=0 warmup_epochs=0 burn_in=5 \
                      warmup_momentum=.8 ema_decay=0 ema_ramp=9 ema_alpha=.9 patience=0 clip_norm=0";
    assert_eq!(errors(turned_off), []);
}

#[test]
fn musgd_orthogonalises_every_filter_and_triples_the_class_branches() {
    let model = parse(&shipped::cfg("yolo26n").unwrap().replace("=auto", "=musgd"));
    let update = model.update(1);
    assert_eq!(update.tensors.len(), model.parameters.optimized().count());
    for (tensor, trainable) in model.parameters.optimized().zip(&update.tensors) {
        let name = &tensor.name;
        let is_class_branch = name.starts_with("23.cv3.") || name.starts_with("23.one2one_cv3.");
        assert_eq!(trainable.rate, if is_class_branch { 3.0 } else { 1.0 }, "{name}");
        assert_eq!(update.is_orthogonalized(trainable), tensor.role == Role::Filters, "{name}");
        assert_eq!(trainable.decay > 0.0, tensor.role == Role::Filters, "{name}");
        assert_eq!(trainable.bias_rate > 0.0, name.ends_with(".bias"), "{name}");
    }
}

#[test]
fn rolling_statistics_advance_once_for_each_mini_batch_of_any_size() {
    let model = Arc::new(model_with("batch=9 subdivisions=3 epochs=9 bn_momentum=.03 decay=0"));
    let size = Size::new(1, 1);
    let training = Training {
        variants: vec![(size, 3), (size, 2)],
        mini_batches: 3,
        truths_per_image: 1,
        input: InputFormat::Planes,
        recompute: false,
        from_iteration: 0,
    };
    let workload = Workload { training: Some(training), inference: None };
    let backend = Device::Cpu { threads: 1 }.open().unwrap();
    let mut session = Blueprint::new(model.clone(), backend, workload).unwrap().build().unwrap();
    let offset = |role| {
        model.parameters.tensors.iter().find(|tensor| tensor.role == role).unwrap().param.offset
    };
    session.backend().write(Store::Parameters, offset(Role::Filters), &[1.0]).unwrap();

    let iterations: [&[&[f32]]; 3] = [
        &[&[1.0, 2.0, 6.0]],
        &[&[4.0, 0.0], &[3.0, 5.0, 9.0], &[7.0, 7.0, 1.0]],
        &[&[8.0, 1.0], &[2.0, 4.0]],
    ];
    let mut want = [0.0_f32; 2];
    for (number, batches) in (1..).zip(iterations) {
        let iteration =
            Iteration { mini_batches: batches.len(), ..Iteration::for_test(&model, number) };
        for (index, &pixels) in batches.iter().enumerate() {
            let truths = Truths { boxes: &[], starts: &[0; 4][..=pixels.len()] };
            let images = bytemuck::cast_slice(pixels);
            session
                .train(&MiniBatch { size, images, truths, index, progress: 0.0 }, &iteration)
                .unwrap();
            let mean = pixels.iter().sum::<f32>() / pixels.len() as f32;
            let squares: f32 = pixels.iter().map(|x| (x - mean).powi(2)).sum();
            let unbiased = squares / (pixels.len() - 1) as f32;
            want = [0.97 * want[0] + 0.03 * mean, 0.97 * want[1] + 0.03 * unbiased];
        }
        session.update(&iteration).unwrap();
        assert!(!session.outcome().unwrap().skipped);
        let got = [Role::RollingMeans, Role::RollingVariances].map(|role| {
            let mut value = [0.0];
            session.backend().read(Store::Parameters, offset(role), &mut value).unwrap();
            value[0]
        });
        Tolerance::Relative(1e-5).check("the mean and the variance", &got, &want).unwrap();
    }
}
