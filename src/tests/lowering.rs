//! Lowering on random networks, where views, fusion and shared gradients meet in every order.

use crate::backend::reference::Reference;
use crate::backend::{Backend, Capacity, Plan, Store};
use crate::format::cfg::Cfg;
use crate::geometry::{Rect, Truth};
use crate::model::{InputFormat, Model, Role, Task, Variant};
use crate::ops::{Constraints, Inputs, Op, Pass, Scalars, Step, Truths};
use crate::rng::{Purpose, Rng};
use std::ops::Range;

const PACKED: Constraints =
    Constraints { channel_multiple: 8, packed_convolutions: true, ..Constraints::NONE };

fn parse(text: &str) -> Option<Model> {
    Model::from_cfg(&Cfg::parse("net.cfg".as_ref(), text.replace(' ', "\n").as_bytes()).ok()?).ok()
}

/// Only smooth layers, so that finite differences hold.
fn random_section(rng: &mut Rng, layers: usize) -> String {
    let mut earlier = || rng.below(layers);
    let (a, b, c) = (earlier(), earlier(), earlier());
    let activation = ["linear", "linear", "mish", "logistic"][rng.below(4)];
    let (norm, size, filters) = (rng.below(2), 1 + 2 * rng.below(2), 2 + 2 * rng.below(2));
    let conv = format!(
        "[conv] filters={filters} size={size} pad=1 batch_normalize={norm} activation={activation}"
    );
    match rng.below(18) {
        0..3 => conv,
        3 => format!("{conv} stride=2 antialiasing={}", rng.below(2)),
        4..7 => format!("{conv} [shortcut] from={a}"),
        7 => format!("[route] layers={a}"),
        8..10 => format!("[route] layers=-1,{a}"),
        10 => format!("[route] layers={a},{b},{c} groups={}", 1 + norm),
        11 => format!("[route] layers={a} groups=2 group_id={norm}"),
        12 => format!("[shortcut] from={a},{b} activation={activation}"),
        13 => format!("[sam] from={a} activation={activation}"),
        14 => format!("[avgpool] [scale_channels] from={}", layers - 1),
        15 => ["[upsample] scale=0.5", "[upsample] stride=-2", "[reorg3d] stride=2"][rng.below(3)]
            .into(),
        16 => ["[dropout] probability=0.3", "[dropout] probability=0"][norm].into(),
        _ => ["[batchnorm]", "[local_avgpool] size=3"][norm].into(),
    }
}

fn random_block(rng: &mut Rng, layers: usize) -> String {
    let (repeats, residual) = (1 + rng.below(2), rng.below(4).min(1));
    let chain = format!("filters=4 repeats={repeats} residual={residual}");
    match rng.below(12) {
        0 => format!("[c3] {chain}"),
        1 => format!("[c2f] {chain}"),
        2 => format!("[c3k2] {chain} unit=c3 hidden=4"),
        3 => format!("[c3k2] {chain} unit=attention hidden=4 heads={repeats}"),
        4 => format!("[c2psa] filters=8 heads={}", 1 + residual),
        5 => format!("[bottleneck] {chain}"),
        // A pool of one cell is smooth.
        6 => format!("[sppf] filters=4 size=1 residual={residual}"),
        _ => random_section(rng, layers),
    }
}

/// The seeds of networks of Darknet's layers, and after those the seeds of networks with blocks.
const SEEDS: Range<u64> = 0..190;
const FIRST_WITH_BLOCKS: u64 = 150;

fn random_network(seed: u64, rng: &mut Rng) -> (String, Model) {
    let (section, length): (fn(&mut Rng, usize) -> String, _) =
        if seed < FIRST_WITH_BLOCKS { (random_section, 12) } else { (random_block, 5) };
    let mut text = "[net] width=4 height=4 channels=2 [conv] filters=4 activation=mish".to_owned();
    let mut layers = 1;
    while layers < length {
        let longer = format!("{text} {}", section(rng, layers));
        let small = |model: &Model| {
            model
                .layers
                .iter()
                .all(|l| (8..=512).contains(&l.input.elements()) || l.input.width == 1)
        };
        if let Some(model) = parse(&longer).filter(|g| {
            small(g)
                && g.layers.last().unwrap().output.width >= 2
                && g.layers.last().unwrap().output.elements() <= 512
        }) {
            (text, layers) = (longer, model.layers.len());
        }
    }
    text += " [conv] filters=6 activation=linear [yolo] classes=1 anchors=2,2";
    let model = parse(&text).unwrap();
    (text, model)
}

/// The random networks and the backbones' blocks, each with its description and random numbers.
fn networks() -> impl Iterator<Item = (String, Model, Rng)> {
    let rng = |seed| Rng::new(seed, Purpose::TestData, &[]);
    let random = SEEDS.map(move |seed| {
        let mut rng = rng(seed);
        let (text, model) = random_network(seed, &mut rng);
        (text, model, rng)
    });
    random.chain(super::backbone_blocks::networks().map(move |(name, model)| (name, model, rng(0))))
}

fn random_parameters(model: &Model, rng: &mut Rng) -> Vec<f32> {
    let mut values = vec![0.0; model.parameters.floats];
    for tensor in &model.parameters.tensors {
        for (index, value) in values[tensor.param.range()].iter_mut().enumerate() {
            *value = match &tensor.role {
                Role::Constant(pattern) => pattern[index % pattern.len()],
                Role::Scales | Role::LayerScales | Role::RollingVariances => rng.uniform(0.5, 1.5),
                _ => rng.uniform(-0.5, 0.5),
            };
        }
    }
    values
}

#[derive(Debug, PartialEq)]
struct Outcome {
    /// In training, the head's input and then its delta.
    outputs: Vec<f32>,
    gradients: Vec<f32>,
}

fn run(model: &Model, parameters: &[f32], task: Task, constraints: Constraints) -> Outcome {
    let variant =
        Variant { size: model.net.input.size(), images: 2, input: InputFormat::Planes, task };
    let lowered = model.lower(variant, constraints).unwrap();
    let (mut program, head) = (lowered.program, &lowered.heads[0]);
    let floats = 2 * head.outputs_per_image();
    let loss = program.ops().position(|op| matches!(op, Op::HeadLoss { .. }));
    if let Some(at) = loss {
        let Op::HeadLoss { head, gradients, .. } = &program.steps[at].op else { unreachable!() };
        let (input, input_gradient) = (head.inputs[0], gradients[0]);
        let export = |(input, offset)| Step {
            op: Op::Export { input, offset },
            layer: 0,
            pass: Pass::Forward,
        };
        program.steps.splice(at + 1..at + 1, [(input, 0), (input_gradient, floats)].map(export));
    }
    let (first, count) =
        lowered.outputs.last().map_or((0, 2 * floats), |last| (last.offset, floats));

    let mut backend = Reference::default();
    let plan = Plan::new(&program, backend.needs(&program).unwrap());
    let stores = Store::ALL.map(|_| parameters.len().max(first + count));
    backend.allocate(&Capacity { stores, block_bytes: plan.bytes, ..Capacity::default() }).unwrap();
    let id = backend.load(program, plan).unwrap();
    backend.write(Store::Parameters, 0, parameters).unwrap();
    let images: Vec<f32> = (0..64).map(|n| crate::rng::unit(1, n)).collect();
    let boxes = [Truth { rect: Rect::new(0.4, 0.6, 0.5, 0.3), class: 0 }];
    let truths = Truths { boxes: &boxes, starts: &[0, 1, 1] };
    let mut assignments = [Vec::new()];
    head.objective.assign(&head.grids, truths, &mut assignments[0]);
    let (images, scalars) = (bytemuck::cast_slice(&images), Scalars::default());
    backend.run(id, &Inputs { images, truths, assignments: &assignments, scalars }).unwrap();
    let mut outcome = Outcome { outputs: vec![0.0; count], gradients: vec![0.0; parameters.len()] };
    backend.read(Store::Outputs, first, &mut outcome.outputs).unwrap();
    backend.read(Store::Gradients, 0, &mut outcome.gradients).unwrap();
    outcome
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| f64::from(a * b)).sum::<f64>() as f32
}

fn assert_close(a: &[f32], b: &[f32], text: &str) {
    let difference: Vec<f32> = a.iter().zip(b).map(|(a, b)| a - b).collect();
    assert!(dot(&difference, &difference) <= 1e-8 * dot(a, a), "{text}");
}

#[test]
fn maxpool_depth_takes_the_largest_channel_and_gives_it_the_gradient() {
    for depth in 1..=5 {
        let text = format!(
            "[net] width=4 height=4 channels=2 [conv] filters=5 activation=linear [maxpool] \
             maxpool_depth=1 out_channels={depth} [conv] filters=6 activation=linear [yolo] \
             classes=1 anchors=2,2"
        );
        let model = parse(&text).unwrap();
        let parameters = random_parameters(&model, &mut Rng::new(1, Purpose::TestData, &[]));
        let tensors = &model.parameters.tensors;
        let [biases, filters, last_biases, last_filters] =
            [0, 1, 2, 3].map(|index| &parameters[tensors[index].param.range()]);
        for constraints in [Constraints::NONE, PACKED] {
            let Outcome { outputs, gradients } = run(&model, &parameters, TRAIN, constraints);
            let (outputs, deltas) = outputs.split_at(outputs.len() / 2);
            let (mut expected, mut bias_gradients) = (vec![0.0; outputs.len()], [0.0; 5]);
            for (image, pixel) in (0..32).map(|n| (n / 16, n % 16)) {
                let colours = [0, 16].map(|c| crate::rng::unit(1, (32 * image + c + pixel) as u64));
                let value = |k: usize| biases[k] + dot(&filters[2 * k..][..2], &colours);
                let largest =
                    |c| (c..5).step_by(depth).max_by(|&a, &b| value(a).total_cmp(&value(b)));
                for f in 0..6 {
                    let at = (6 * image + f) * 16 + pixel;
                    expected[at] = last_biases[f];
                    for (c, winner) in (0..depth).filter_map(largest).enumerate() {
                        expected[at] += last_filters[f * depth + c] * value(winner);
                        bias_gradients[winner] += last_filters[f * depth + c] * deltas[at];
                    }
                }
            }
            assert_close(outputs, &expected, &text);
            assert_close(&gradients[tensors[0].param.range()], &bias_gradients, &text);
        }
    }
}

const TRAIN: Task = Task::Train { iteration: 1, recompute: false };

#[test]
fn gradients_match_finite_differences() {
    for (text, model, ref mut rng) in networks() {
        let parameters = random_parameters(&model, rng);
        let Outcome { outputs, gradients } = run(&model, &parameters, TRAIN, Constraints::NONE);
        let delta = &outputs[outputs.len() / 2..];
        let mut direction = vec![0.0; parameters.len()];
        for tensor in model.parameters.tensors.iter().filter(|tensor| tensor.role.is_trainable()) {
            direction[tensor.param.range()].fill_with(|| rng.uniform(-1.0, 1.0));
        }
        let along = |step: f32| {
            let moved: Vec<f32> =
                parameters.iter().zip(&direction).map(|(p, d)| p + step * d).collect();
            dot(&run(&model, &moved, TRAIN, Constraints::NONE).outputs, delta)
        };
        let (exact, scale) = (dot(&gradients, &direction), dot(&gradients, &gradients).sqrt());
        // Rounding spoils short steps, and a batch norm of nearly equal values spoils long ones.
        let numeric = [1e-3, 2e-4, 4e-5].map(|step| (along(step) - along(-step)) / (2.0 * step));
        let agrees = numeric.iter().any(|numeric| (numeric - exact).abs() <= 0.005 * scale);
        assert!(agrees, "{numeric:?} vs {exact} of {scale}: {text}");
    }
}

#[test]
fn neither_constraints_nor_fusion_nor_recomputation_change_results() {
    for (text, model, ref mut rng) in networks() {
        let parameters = random_parameters(&model, rng);
        let run = |task, constraints| run(&model, &parameters, task, constraints);
        let unfused = run(Task::Infer { keep_outputs: true }, Constraints::NONE).outputs;
        let plain = run(TRAIN, Constraints::NONE).gradients;
        for constraints in [Constraints::NONE, PACKED] {
            let inferred = run(Task::Infer { keep_outputs: false }, constraints);
            assert_close(&inferred.outputs, &unfused, &text);
            let kept = run(TRAIN, constraints);
            assert_close(&kept.gradients, &plain, &text);
            assert!(
                run(Task::Train { iteration: 1, recompute: true }, constraints) == kept,
                "{text}"
            );
        }
    }
}

#[test]
fn convolutions_get_packed_operands_when_they_ask() {
    for (text, model, _) in networks() {
        for task in [TRAIN, Task::Infer { keep_outputs: false }] {
            let variant = Variant {
                size: model.net.input.size(),
                images: 2,
                input: InputFormat::Pixels,
                task,
            };
            let program = model.lower(variant, PACKED).unwrap().program;
            let mut views = program.ops().filter(|op| op.info().flops > 0).flat_map(Op::views);
            assert!(views.all(|(view, _)| view.is_packed()), "{text}");
        }
    }
}
