//! The blocks and heads of YOLOv5 and later, and the shipped networks that are made of them.

use super::shipped::{self, Family, SIZES};
use crate::error::Result;
use crate::format::cfg::Cfg;
use crate::format::training_keys::TrainingProblems;
use crate::model::{Model, NodeKind, Role, Shift, Tensor};
use crate::ops::Activation;

const NET: &str = "[net] width=64 height=64 channels=3 batch=2 max_batches=100";
const PYRAMID: &str = "[conv_block] filters=8 size=3 stride=8 [conv_block] filters=16 stride=2";

fn parse(words: &str) -> Result<Model> {
    from_text(&format!("{NET} {words}").replace(' ', "\n"))
}

fn from_text(text: &str) -> Result<Model> {
    Model::from_cfg(&Cfg::parse("net.cfg".as_ref(), text.as_bytes())?)
}

fn shipped_model(name: &str) -> Model {
    from_text(&shipped::cfg(name).unwrap()).unwrap()
}

fn tensor<'a>(model: &'a Model, name: &str) -> &'a Tensor {
    model.parameters.tensors.iter().find(|tensor| tensor.name == name).expect(name)
}

fn starting_values(model: &Model, name: &str) -> Vec<f32> {
    let tensor = tensor(model, name);
    let mut values = vec![f32::NAN; tensor.param.len];
    tensor.start.fill(1, tensor.layer, 0, &mut values);
    values
}

fn parameters(model: &Model) -> usize {
    let trainable = model.parameters.tensors.iter().filter(|tensor| tensor.role.is_trainable());
    trainable.map(|tensor| tensor.param.len).sum()
}

/// The counts are PyTorch's for the original networks. Those store the 16 bins' values as well.
#[test]
fn shipped_networks_have_the_parameters_of_the_originals() {
    for (family, bins, counts) in [
        (Family::V5u, 16, [2_654_816, 9_153_152, 25_111_456, 53_225_024, 97_276_448]),
        (Family::V8, 16, [3_157_200, 11_166_560, 25_902_640, 43_691_520, 68_229_648]),
        (Family::V11, 16, [2_624_080, 9_458_752, 20_114_688, 25_372_160, 56_966_176]),
        (Family::V26, 0, [2_572_280, 10_009_784, 21_896_248, 26_299_704, 58_993_368]),
    ] {
        let ours = SIZES.map(|size| parameters(&shipped_model(&family.name(size))) + bins);
        assert_eq!(ours, counts, "{family:?}");
    }
    // As in the published checkpoint.
    assert_eq!(parameters(&shipped_model("yolov5n")), 1_872_157);
}

#[test]
fn every_key_of_a_shipped_network_is_valid_and_has_an_effect() {
    assert_eq!(shipped::names().len(), 29);
    for name in shipped::names() {
        let model = shipped_model(&name);
        assert_eq!(
            (model.warnings, model.training),
            (vec![], TrainingProblems::default()),
            "{name}"
        );
    }
}

#[test]
fn the_net_section_of_a_family_has_its_recipe_and_scales_nothing() {
    for family in Family::ALL {
        let layers = "[conv_block]\nfilters=2003\n[detect]\nfrom=0\nclasses=80";
        let model = from_text(&(family.net_section() + layers)).unwrap();
        assert_eq!(model.layers[0].output.channels, 2003);
        assert_eq!(model.net, shipped_model(&family.name("n")).net);
        assert_eq!(model.warnings, []);
    }
}

#[test]
fn sizes_scale_the_filters_and_repeats_of_blocks_alone() {
    let layers = "[conv] filters=100 [c2f] filters=100 repeats=5";
    for (keys, filters, repeats) in [
        ("", 100, 5),
        ("width_multiple=.5 depth_multiple=.5", 56, 2),
        ("max_filters=70 depth_multiple=.7", 70, 4),
        (
            "model_size=l max_filters=1,2,3,64,5 width_multiple=1.25 depth_multiple=1,1,1,.01,1",
            80,
            1,
        ),
    ] {
        let model = parse(&format!("{keys} {layers}")).unwrap();
        assert_eq!([0, 1].map(|layer| model.layers[layer].output.channels), [100, filters]);
        let sums = model.nodes.iter().filter(|node| matches!(node.kind, NodeKind::Sum { .. }));
        assert_eq!((sums.count(), model.warnings), (repeats, vec![]), "{keys}");
    }
    let unscaled = parse("width_multiple=.5 [conv]").unwrap();
    assert_eq!(unscaled.warnings[0].to_string(), "net.cfg:7: `width_multiple` has no effect here");
}

#[test]
fn optional_keys_set_the_widths_inside_a_block() {
    let detect = format!("{PYRAMID} [detect] from=0,1 classes=3 box_filters=5 class_filters=7");
    for (layers, name, shape) in [
        ("[c2f] filters=15", "0.cv1.conv.weight", [14, 3, 1]),
        ("[c3k2] filters=8 hidden=7", "0.m.0.cv1.conv.weight", [3, 7, 9]),
        ("[c3k2] filters=8 unit=c3 unit_hidden=5", "0.m.0.m.1.cv2.conv.weight", [5, 5, 9]),
        ("[c3] filters=8 size=3 expansion=.75", "0.m.0.cv1.conv.weight", [6, 6, 9]),
        ("[c2psa] filters=20 heads=2", "0.m.0.attn.qkv.conv.weight", [18, 10, 1]),
        ("[bottleneck] filters=3 repeats=2 hidden=4", "0.1.cv2.conv.weight", [3, 4, 9]),
        ("[sppf] filters=8 hidden=5 pools=2", "0.cv2.conv.weight", [8, 15, 1]),
        ("[spp] filters=8 sizes=3,7", "0.cv2.conv.weight", [8, 3, 1]),
        ("[focus] filters=8", "0.conv.conv.weight", [8, 12, 9]),
        ("[conv_block] filters=6 size=5 groups=3", "0.conv.weight", [6, 1, 25]),
        (&detect, "2.cv2.1.2.weight", [64, 5, 1]),
        (&detect, "2.cv3.1.0.conv.weight", [7, 16, 9]),
    ] {
        let model = parse(layers).unwrap();
        assert_eq!((tensor(&model, name).shape, &model.warnings[..]), (shape, &[][..]), "{layers}");
    }
}

#[test]
fn a_section_takes_its_activation_and_epsilon_from_net_unless_it_has_its_own() {
    use Activation::{Leaky, Linear, Logistic, Relu};
    let model = parse(
        "block_activation=relu bn_epsilon=.01 [conv] batch_normalize=1 [conv_block] filters=4 \
         [sppf] filters=4 activation=leaky first_activation=linear bn_epsilon=.1",
    );
    let settings = model.unwrap().nodes.into_iter().filter_map(|node| {
        let NodeKind::Convolution(conv) = node.kind else { return None };
        let Shift::Norm(norm) = conv.shift else { return None };
        Some((conv.activation, norm.epsilon))
    });
    let expected = [(Logistic, 1e-5), (Relu, 0.01), (Linear, 0.1), (Leaky, 0.1)];
    assert_eq!(settings.collect::<Vec<_>>(), expected);
}

#[test]
fn faults_are_reported_at_their_line_with_a_remedy() {
    let yolo = "[yolo] classes=1 anchors=8,8";
    let cases = [
        ("[c2f]", 7, "[c2f] has no filters="),
        ("[c2f] filters=8 repeat=2", 9, "did you mean `repeats`?"),
        ("[c2f] filters=8 repeats=101", 9, "from 1 to 100"),
        ("[c2f] filters=8 hidden=2 expansion=.5", 9, "delete one"),
        ("[c2f] filters=8 activation=silu", 9, "did you mean activation=swish?"),
        ("[c3k] filters=8", 7, "did you mean [c3"),
        ("[c3k2] filters=8 unit=c3k", 9, "did you mean unit=c3?"),
        ("[c3k2] filters=8 unit=c3,c3", 9, "unit has 2 values"),
        ("[c3k2] filters=8 unit=c3,c3,c3,c3,c3", 1, "set model_size"),
        ("model_size=xl max_filters=1,2,3,4,5 [c3] filters=8", 7, "unknown model_size"),
        ("width_multiple=0,5 [c3] filters=8", 7, "as 0.5"),
        ("depth_multiple=0 [c3] filters=8", 7, "out of range"),
        ("[c3] filters=8 width_multiple=.5", 9, "move it to the [net]"),
        ("[bottleneck] filters=8 residual=1", 9, "cannot add 3 channels to 8"),
        ("[sppf] filters=8 size=4", 9, "use an odd size"),
        ("[spp] filters=8 sizes=5,8", 9, "odd numbers"),
        ("[c2psa] filters=20 heads=3", 9, "3 heads cannot share 10 channels"),
        ("[conv_block] filters=8 groups=2", 9, "must divide 3 channels"),
        ("[conv_block] filters=8 [detect]", 9, "[detect] has no from="),
        ("[conv_block] filters=8 [detect] from=0 nms=0", 11, "one_to_one=1"),
        ("[conv_block] filters=8 [detect] from=0,0,0,0,0,0", 10, "at most 5"),
        (&format!("{PYRAMID} [detect] from=1,0"), 15, "from the largest map"),
        (&format!("[conv_block] filters=6 {yolo}"), 7, "set activation=linear"),
        (&"[c3k2] filters=8 unit=c3 repeats=100 ".repeat(20), 63, "lower repeats"),
    ];
    for (layers, line, words) in cases {
        let message = parse(layers).unwrap_err().to_string();
        let is_placed = message.starts_with(&format!("net.cfg:{line}: "));
        assert!(is_placed && message.contains(words), "{layers}: {message}");
    }
}

#[test]
fn blocks_start_as_in_pytorch_and_darknets_layers_as_in_darknet() {
    let model =
        parse("[conv] filters=64 batch_normalize=1 [conv_block] filters=64 size=3").unwrap();
    for (layer, limit, variance) in [(0, (2.0_f32 / 3.0).sqrt(), 0.0), (1, 1.0 / 24.0, 1.0)] {
        let values = |name| starting_values(&model, &format!("{layer}.{name}"));
        let weights = values("conv.weight");
        for extreme in [f32::min, f32::max].map(|pick| weights.iter().copied().fold(0.0, pick)) {
            assert!((0.95 * limit..=limit).contains(&extreme.abs()), "{extreme} in layer {layer}");
        }
        let norm = ["bn.weight", "bn.bias", "bn.running_mean", "bn.running_var"].map(values);
        assert_eq!(norm, [1.0, 0.0, 0.0, variance].map(|value| vec![value; 64]));
    }
}

#[test]
fn heads_start_with_biases_that_expect_few_objects() {
    let model = shipped_model("yolov8n");
    assert_eq!(starting_values(&model, "22.cv2.1.2.bias"), [2.0; 64]);
    for (level, bias) in [(0, -11.5366), (2, -8.7641)] {
        let biases = starting_values(&model, &format!("22.cv3.{level}.2.bias"));
        assert!(biases.iter().all(|value| (value - bias).abs() < 1e-3), "{biases:?}");
    }
    let biases = starting_values(&shipped_model("yolov5n"), "24.m.0.bias");
    for anchor in biases.chunks(85) {
        let means = [0.0, 0.0, 0.0, 0.0, -6.6846].into_iter().chain([-4.8803; 80]);
        assert!(anchor.iter().zip(means).all(|(bias, mean)| (bias - mean).abs() <= 0.126));
    }
    assert_ne!(biases[..85], biases[85..170]);
}

#[test]
fn the_one_to_one_head_starts_as_a_copy_and_no_other_filters_are_alike() {
    let model = shipped_model("yolo26n");
    let mut first_weights = Vec::new();
    for tensor in &model.parameters.tensors {
        let (name, values) = (&tensor.name, starting_values(&model, &tensor.name));
        assert_eq!(tensor.is_class_branch, tensor.layer == 23 && name.contains("cv3"), "{name}");
        if name.contains("one2one_") {
            assert_eq!(values, starting_values(&model, &name.replace("one2one_", "")), "{name}");
        } else if tensor.role == Role::Filters {
            assert!(!first_weights.contains(&values[0]), "{name}");
            first_weights.push(values[0]);
        }
    }
}

#[test]
fn freeze_keeps_the_first_layers_and_their_statistics_as_they_are() {
    let layers = format!("{PYRAMID} [c2f] filters=16 [detect] from=0,2 classes=1");
    let model = parse(&format!("freeze=2 {layers}")).unwrap();
    let update = model.update(1);
    for tensor in &model.parameters.tensors {
        let changes = update.rolling.contains(&tensor.param)
            || update.tensors.iter().any(|trained| trained.param == tensor.param);
        assert_eq!(changes, tensor.layer >= 2, "{}", tensor.name);
        assert_eq!(changes, tensor.param.offset < model.parameters.trained_floats());
    }
    let errors = parse(&format!("freeze=4 {layers}")).unwrap().training.errors;
    assert!(errors[0].to_string().ends_with("from 0 to 3"), "{errors:?}");
}
