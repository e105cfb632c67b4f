//! The backbones' blocks, built from their parts: what they are lowered to, and how they learn.

use crate::backend::{Needs, Plan};
use crate::cfg::Scope;
use crate::cfg::parts::{patches, strided};
use crate::error::Result;
use crate::format::cfg::Cfg;
use crate::model::{
    Builder, InputFormat, Model, NodeId, ParameterLayout, Role, Task, Variant, Windows,
};
use crate::ops::Activation::{GeluErf, HardSwish, Linear, Relu};
use crate::ops::{Constraints, Op, Pass, Program};

type Block = fn(Scope<'_>, NodeId) -> Result<NodeId>;

const CHANNELS: usize = 8;
const BLOCKS: [(&str, Block); 7] = [
    ("ResNet", resnet),
    ("MobileNetV3", mobilenet),
    ("ConvNeXt", |scope, x| convnext(scope, x, 0.0)),
    ("ConvNeXt with stochastic depth", |scope, x| convnext(scope, x, 0.3)),
    ("Swin", |scope, x| swin(scope, x, false, 0.0)),
    ("Swin with stochastic depth", |scope, x| swin(scope, x, true, 0.3)),
    ("patch merging", merge),
];

fn resnet(mut scope: Scope<'_>, x: NodeId) -> Result<NodeId> {
    let y = scope.at("conv1").with(Relu).conv(x, CHANNELS, 3)?;
    let y = scope.at("conv2").with(Linear).conv(y, CHANNELS, 3)?;
    scope.rectified_sum(y, x)
}

fn mobilenet(mut scope: Scope<'_>, x: NodeId) -> Result<NodeId> {
    let y = scope.at("conv_dw").with(HardSwish).depthwise(x, 5)?;
    let y = scope.at("se").squeeze_excite(y, 4)?;
    let y = scope.at("conv_pwl").with(Linear).conv(y, CHANNELS, 1)?;
    scope.sum(y, x)
}

fn mlp(mut scope: Scope<'_>, x: NodeId) -> Result<NodeId> {
    let y = scope.at("norm").layer_norm(x)?;
    let y = scope.at("fc1").with(GeluErf).linear(y, 4 * CHANNELS)?;
    scope.at("fc2").with(Linear).linear(y, CHANNELS)
}

fn convnext(mut scope: Scope<'_>, x: NodeId, rate: f32) -> Result<NodeId> {
    let y = scope.at("conv_dw").with(Linear).biased(x, CHANNELS, strided(7, 1), CHANNELS)?;
    let y = mlp(scope.at("mlp"), y)?;
    let y = scope.layer_scale(y, 1e-6)?;
    let y = scope.drop_path(y, rate)?;
    scope.sum(y, x)
}

fn swin(mut scope: Scope<'_>, x: NodeId, rolls_first: bool, rate: f32) -> Result<NodeId> {
    let windows = Windows { heads: 2, size: 3, shift: 1, rolls_first, shifts_small_maps: false };
    let y = scope.at("norm").layer_norm(x)?;
    let y = scope.at("attn").window_attention(y, windows)?;
    let y = scope.drop_path(y, rate)?;
    let x = scope.sum(y, x)?;
    let y = mlp(scope.at("mlp"), x)?;
    let y = scope.drop_path(y, rate)?;
    scope.sum(y, x)
}

fn merge(mut scope: Scope<'_>, x: NodeId) -> Result<NodeId> {
    let y = scope.merge_patches(x)?;
    let y = scope.at("norm").layer_norm(y)?;
    scope.at("reduction").projection(y, CHANNELS)
}

/// A network whose first layer is what `build` makes of the image, and whose second is a head.
fn network(
    [width, height]: [usize; 2],
    build: impl Fn(Scope<'_>, NodeId) -> Result<NodeId>,
) -> Result<Model> {
    let text = format!(
        "[net] width={width} height={height} channels=2 optimizer=adamw [conv] filters=6 \
         activation=linear [yolo] classes=1 anchors=2,2"
    );
    let mut model =
        Model::from_cfg(&Cfg::parse("net.cfg".as_ref(), text.replace(' ', "\n").as_bytes())?)?;
    let mut builder = Builder::new(model.net.input, ParameterLayout::default());
    let features = build(Scope::new(&mut builder), Builder::IMAGE)?;
    let last = Scope::new(&mut builder).at("last").predictor(features, 6, |_| {})?;
    builder.enter_layer(1);
    let head = builder.add(model.nodes[model.layers[1].node].kind.clone(), &[last])?;
    (model.layers[0].node, model.layers[1].node) = (last, head);
    model.layers[0].tensors = 0..builder.parameters.tensors.len();
    model.layers[1].tensors = 0..0;
    Ok(Model { nodes: builder.nodes, parameters: builder.parameters, ..model })
}

fn chain(size: [usize; 2], block: Block, repeats: usize) -> Model {
    let build = |mut scope: Scope<'_>, image| {
        let x = scope.at("input").standardize(image, &[0.4, 0.6], &[0.2, 0.3])?;
        let x = scope.at("stem").biased(x, CHANNELS, patches(1), 1)?;
        (0..repeats).try_fold(x, |x, index| block(scope.at(index), x))
    };
    network(size, build).unwrap()
}

/// Small networks for `tests::lowering`, with their names.
pub fn networks() -> impl Iterator<Item = (String, Model)> {
    let repeats = |name| if name == "patch merging" { 1 } else { 2 };
    BLOCKS
        .into_iter()
        .map(move |(name, block)| (name.to_owned(), chain([4, 4], block, repeats(name))))
}

fn lower(model: &Model, task: Task) -> Program {
    let size = model.net.input.size();
    let variant = Variant { size, images: 1, input: InputFormat::Pixels, task };
    model.lower(variant, Constraints::NONE).unwrap().program
}

#[test]
fn a_residual_sum_takes_no_pass_of_its_own() {
    for (name, block) in &BLOCKS[..6] {
        let model = chain([4, 4], *block, 2);
        for task in
            [Task::Infer { keep_outputs: false }, Task::Train { iteration: 1, recompute: false }]
        {
            let program = lower(&model, task);
            let forward = program.steps.iter().filter(|step| step.pass == Pass::Forward);
            let mut sums = forward
                .filter(|step| matches!(step.op, Op::Copy { output, .. } if output.accumulate));
            assert_eq!(sums.next(), None, "{name}");
            let drops = program.ops().any(|op| matches!(op, Op::DropPath { .. }));
            assert_eq!(drops, name.ends_with("depth") && program.trains(), "{name}");
        }
    }
}

/// A Swin block must keep its two sums, its queries, keys and values, and the input of its GELU.
#[test]
fn recomputation_keeps_nine_maps_of_a_swin_block_and_three_of_a_resnet_block() {
    let maps_per_block = |block, recompute| {
        let [few, many] = [8, 16].map(|repeats| {
            let program =
                lower(&chain([64, 64], block, repeats), Task::Train { iteration: 1, recompute });
            Plan::new(&program, Needs::default()).bytes
        });
        ((many - few) as f32 / (8 * 64 * 64 * CHANNELS * size_of::<f32>()) as f32).round()
    };
    for (name, block) in &BLOCKS[4..6] {
        assert_eq!(
            [false, true].map(|recompute| maps_per_block(*block, recompute)),
            [16.0, 9.0],
            "{name}"
        );
    }
    assert_eq!([false, true].map(|recompute| maps_per_block(resnet, recompute)), [4.0, 3.0]);
}

#[test]
fn only_filters_decay_and_the_inputs_statistics_never_change() {
    for (name, model) in networks() {
        let update = model.update(1);
        for tensor in &model.parameters.tensors {
            let trainable = update.tensors.iter().find(|trainable| trainable.param == tensor.param);
            let is_constant = tensor.name.starts_with("0.input.");
            assert_eq!(trainable.is_none() && !update.rolling.contains(&tensor.param), is_constant);
            let decays = trainable.is_some_and(|trainable| trainable.decay > 0.0);
            assert_eq!(decays, tensor.role == Role::Filters, "{name}: {}", tensor.name);
        }
    }
}

#[test]
fn an_axis_that_one_window_covers_is_shifted_only_on_request() {
    for (shifts_small_maps, expected) in [(false, [0, 3]), (true, [3, 3])] {
        let windows = Windows { heads: 1, size: 7, shift: 3, rolls_first: true, shifts_small_maps };
        let model = network([8, 7], |scope, x| scope.window_attention(x, windows)).unwrap();
        let shift =
            lower(&model, Task::Infer { keep_outputs: false }).ops().find_map(|op| match op {
                Op::WindowAttention { attention, .. } => Some(attention.shift),
                _ => None,
            });
        assert_eq!(shift, Some(expected));
    }
}

#[test]
fn windows_that_cannot_be_computed_are_refused() {
    let good = Windows { heads: 2, size: 7, shift: 3, rolls_first: true, shifts_small_maps: false };
    for (windows, cause) in [
        (Windows { heads: 3, ..good }, "3 heads cannot share 2 channels"),
        (Windows { heads: 0, ..good }, "0 heads cannot share"),
        (Windows { size: 17, ..good }, "at most 16"),
        (Windows { size: 0, shift: 0, ..good }, "a window of 0"),
    ] {
        let error = network([4, 4], |scope, x| scope.window_attention(x, windows)).unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}
