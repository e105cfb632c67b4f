use super::*;
use crate::error::Result;
use crate::format::cfg::Cfg;
use crate::format::pytorch::Module;
use crate::geometry::Size;
use crate::model::Model;
use crate::test_checkpoint::*;
use std::path::Path;

const NAMES: [&str; 2] = ["cat", "dog"];

fn open_bytes(bytes: &[u8]) -> Result<Checkpoint> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), bytes).unwrap();
    let checkpoint = Checkpoint::open(file.path(), None)?;
    checkpoint.check_values().map(|()| checkpoint)
}

fn open(checkpoint: &Py) -> Checkpoint {
    open_bytes(&checkpoint.saved()).unwrap()
}

fn assert_refused(bytes: &[u8], part: &str) {
    let message = open_bytes(bytes).map(drop).expect_err(part).to_string();
    assert!(message.contains(part), "no {part:?} in {message:?}");
}

/// The sample, with a value below its layers replaced.
fn edited(path: &str, value: impl Into<Py>) -> Py {
    detector(&NAMES).with(&format!("model.model.{path}"), value)
}

/// The cfg after `[net]`, on one line and without comments.
fn layers(checkpoint: &Checkpoint) -> String {
    let lines = checkpoint.cfg[checkpoint.cfg.find("# Layer 0").unwrap()..].lines();
    lines.filter(|line| !line.is_empty() && !line.starts_with('#')).collect::<Vec<_>>().join(" ")
}

fn values(checkpoint: &Checkpoint, name: &str) -> Vec<f32> {
    let (tensor, offset) = checkpoint.tensors().find(|(tensor, _)| tensor.name == name).unwrap();
    let mut values = vec![0.0; tensor.param.len];
    checkpoint.read(offset, &mut values).unwrap();
    values
}

fn model_of(cfg: &str) -> Model {
    Model::from_cfg(&Cfg::parse(Path::new("a.cfg"), cfg.as_bytes()).unwrap()).unwrap()
}

#[test]
fn the_cfg_has_a_section_for_each_layer_and_no_defaults() {
    let checkpoint = open(&detector(&NAMES));
    assert_eq!(
        layers(&checkpoint),
        "[conv_block] filters=8 size=3 stride=4 [conv_block] filters=8 size=3 stride=2 \
         [c3k2] filters=8 repeats=2 [conv_block] filters=8 size=3 stride=2 \
         [sppf] filters=8 first_activation=linear [c2psa] filters=8 [upsample] stride=2 \
         [route] layers=-1,2 [conv_block] filters=8 [detect] from=8,5 classes=2 bins=2 box_filters=4"
    );
    assert_eq!(checkpoint.model.net.input.size(), Size::new(64, 64));
    assert_eq!((&checkpoint.model.warnings, &checkpoint.model.training.errors), (&vec![], &vec![]));
    assert_eq!(values(&checkpoint, "9.cv3.1.2.bias"), [0.0, 0.125]);
    assert_eq!(values(&checkpoint, "2.m.1.cv1.bn.running_var"), [2.0, 2.0]);
}

#[test]
fn anchors_are_written_in_pixels() {
    let expected = "[detect_anchors] from=8,5 classes=2 anchors=10,18,26,34, 84,100,116,132";
    assert!(layers(&open(&detector_with_anchors(&NAMES))).ends_with(expected));
}

#[test]
fn a_block_that_reads_an_earlier_layer_gets_a_route() {
    let lateral = conv(8, 8, 1).with("f", 1).with("bn.running_mean", tensor(&[8], |_| 3.0));
    let checkpoint = open(&edited("8", lateral));
    let expected = "[route] layers=1 [conv_block] filters=8 [detect] from=9,5";
    assert!(layers(&checkpoint).contains(expected), "{}", checkpoint.cfg);
    assert_eq!(values(&checkpoint, "9.bn.running_mean"), [3.0; 8]);
}

#[test]
fn the_average_of_an_unfinished_run_is_taken() {
    let average = edited("0.bn.weight", tensor(&[8], |_| 4.0)).at("model").clone();
    let checkpoint = open(&detector(&NAMES).with("ema", average));
    assert_eq!(values(&checkpoint, "0.bn.weight"), [4.0; 8]);
}

#[test]
fn strides_are_obeyed() {
    let mut checkpoint = edited("8.conv.weight", tensor(&[8, 16, 1, 1], |index| index as f32));
    checkpoint.view("model.model.8.conv.weight").strides = vec![1, 8, 999, 0];
    let expected: Vec<_> = (0..128).map(|at| (at / 16 + 8 * (at % 16)) as f32).collect();
    assert_eq!(values(&open(&checkpoint), "8.conv.weight"), expected);
}

#[test]
fn a_fused_convolution_gets_a_batch_norm_that_only_adds_its_bias() {
    let fused = edited("8.bn", Py::None).with("model.model.8.conv.bias", tensor(&[8], |_| 0.5));
    let checkpoint = open(&fused);
    for (part, value) in
        [("bias", 0.5), ("weight", 1.0), ("running_mean", 0.0), ("running_var", 0.999)]
    {
        assert_eq!(values(&checkpoint, &format!("8.bn.{part}")), [value; 8]);
    }
    assert!(
        checkpoint.fusion_warning().is_some() && open(&detector(&NAMES)).fusion_warning().is_none()
    );
}

#[test]
fn what_would_run_and_be_wrong_is_refused() {
    let leaky = torch("LeakyReLU").with("negative_slope", Py::Float(0.01));
    let cases: [(&str, Py, &str); 24] = [
        ("2.m.1.add", 0.into(), "`model.2.m.1`, a `Bottleneck`, has residual=0, not 1"),
        ("5.m.0.add", 0.into(), "a `PSABlock`, has residual=0"),
        ("2.m.1.cv1.act", torch("ReLU"), "has activation=relu, not swish"),
        ("2.m.1.cv2.bn.eps", Py::Float(1e-5), "has bn_epsilon=0.00001, not 0.001"),
        ("2.cv1.conv.padding", ints(&[1, 1]), "has padding=1, not 0"),
        ("2.m.0.cv2.conv.dilation", ints(&[2, 2]), "has dilation=2, not 1"),
        ("2.m.0.cv2.conv.stride", ints(&[2, 2]), "has stride=2, not 1"),
        ("9.cv2.1.1.conv.groups", 2.into(), "has groups=2, not 1"),
        ("0.conv.stride", ints(&[4, 2]), "has no `stride` that is supported"),
        ("0.conv.padding_mode", "reflect".into(), "other than zeros"),
        ("0.conv.bias", noise(&[8]), "`model.0.conv.bias` has no place"),
        ("0.act", leaky, "a slope other than 0.1"),
        ("0.act", torch("Hardswish"), "`model.0.act` is a `Hardswish`"),
        ("2.m.0._modules.gate", torch("Sigmoid"), "`model.2.m.0.gate` is a `Sigmoid`"),
        ("2.cv2.conv.weight", noise(&[8, 12, 1, 1]), "[8, 12, 1, 1], which does not fit"),
        ("4.m.ceil_mode", 1.into(), "rounds its output's size up"),
        ("5.m.0.attn.scale", Py::Float(0.5), "has scale=0.5000, not 0.7071"),
        ("6.mode", "bilinear".into(), "has no `mode`"),
        ("7.f", ints(&[-1, 7]), "has no `f`"),
        ("9.stride", tensor(&[2], |_| 8.0), "the strides of its inputs, [8.0, 16.0]"),
        ("9.dfl.conv.weight", noise(&[1, 2, 1, 1]), "does not number 2 bins"),
        ("9.cv2.1.2.bias", Py::None, "has no `bias`"),
        ("3.bn.running_var", tensor(&[8], |_| -1.0), "3.bn.running_var is negative"),
        ("3.bn.bias", tensor(&[8], |_| f32::NAN), "diverged"),
    ];
    for (path, value, part) in cases {
        assert_refused(&edited(path, value).saved(), part);
    }
}

#[test]
fn unknown_blocks_and_tasks_are_named() {
    for (path, class, part) in [
        ("model", "ultralytics.nn.tasks PoseModel", "a `PoseModel` for the task `pose`"),
        ("model.model.2", "models.common C3x", "`model.2` is a `C3x`"),
        ("model.model.9", "models.yolo Segment", "`model.9` is a `Segment`"),
        ("model.model.2.m.0", "fork.blocks Bottleneck", "a `Bottleneck` of `fork.blocks`"),
        ("model.model.0", "os sys\x1b[2Jtem", "a `sys [2Jtem` of `os`"),
    ] {
        assert_refused(&detector(&NAMES).with_class(path, class).saved(), part);
    }
}

#[test]
fn other_kinds_of_file_are_named() {
    let (whole, (pickle, storage)) = (detector(&NAMES).saved(), detector(&NAMES).pickle());
    let weights = dict([("model.0.conv.weight", noise(&[8]))]);
    let (mut flipped, mut deflated) = (whole.clone(), whole.clone());
    flipped[pickle.len() + 500] ^= 1;
    patch_index(&mut deflated, 10, &[8, 0]);
    let cases: [(&[u8], &str); 15] = [
        (b"", "only 0 bytes"),
        (b"<!DOCTYPE html>", "an HTML page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.", "before 1.6"),
        (&whole[..whole.len() / 2], "cut short"),
        (&flipped, "`data/0`: Invalid checksum"),
        (&deflated, "compressed again"),
        (&weights.saved(), "a bare state dict"),
        (&dict([("model", weights.clone())]).saved(), "a bare state dict"),
        (&ints(&[1]).saved(), "holds no model"),
        (&archive(&[("best.pt", &whole)]), "a zip archive, but not"),
        (&archive(&[("data.pkl", &pickle), ("constants.pkl", b"")]), "TorchScript"),
        (&archive(&[("data.pkl", &pickle), ("byteorder", b"big")]), "not little-endian"),
        (&archive(&[("data.pkl", &pickle), ("data/1", &storage)]), "`data/0`: it is missing"),
        (&archive(&[("data.pkl", &pickle), ("data/0", &storage[2..])]), "bytes, not"),
    ];
    cases.into_iter().for_each(|(bytes, part)| assert_refused(bytes, part));
}

#[test]
fn a_small_file_cannot_claim_large_tensors() {
    for (shape, strides, part) in [
        ([8, 1 << 20, 1, 1], [1, 1, 1, 1], "outside its storage"),
        ([8, 3, 3, 3], [usize::MAX / 4, 1, 1, 1], "outside its storage"),
        ([1 << 40, 1 << 40, 1, 1], [0; 4], "a tensor is malformed"),
        ([1 << 15, 1 << 15, 1, 1], [0; 4], "but the file only"),
    ] {
        let mut checkpoint = detector(&NAMES);
        let view = checkpoint.view("model.model.0.conv.weight");
        (view.shape, view.strides) = (shape.into(), strides.into());
        assert_refused(&checkpoint.saved(), part);
    }
}

#[test]
fn cycles_and_sharing_end_quickly() {
    let message = |bytes: &[u8]| {
        let pickle = crate::format::pickle::Pickle::parse(bytes).unwrap();
        Module::read(pickle.root()).map(drop).unwrap_err().to_string()
    };
    let cycle = b"cm\nM\n)\x81q\x00}\x8c\x08_modules}\x8c\x01ah\x00ssb.";
    assert!(message(cycle).contains("contains itself"));
    // Each module holds the one before it twice, so the last stands for 2^60.
    let doubled = b"cm\nM\n)\x81}\x8c\x08_modules}(\x8c\x01ah\x00\x8c\x01bh\x00usbq\x00".repeat(60);
    let doubled = [&b"cm\nM\n)\x81}bq\x00"[..], &doubled, b"."].concat();
    assert!(message(&doubled).contains("more than the limit of 50000 modules"));
}

#[test]
fn a_files_text_stays_one_line() {
    let hostile = detector(&["<html>", " sea\nlion\x1b", "\t", "café"]);
    let checkpoint = open(&hostile.with("license", "MIT\n[maxpool]\x07"));
    assert_eq!(checkpoint.names, ["_<html>", "sea lion", "class_2", "café"]);
    assert_eq!(checkpoint.licence.as_deref(), Some("MIT [maxpool]"));
    assert_eq!(checkpoint.model.layers.len(), 10);
    let listed = detector(&NAMES).with("model.names", Py::Tuple(vec![7.into()]));
    assert_eq!(open(&listed).names, ["7", "class_1"]);
}

#[test]
fn a_cfg_that_computes_something_else_is_told_apart() {
    let check = |checkpoint: &Checkpoint, from, to, expected: &[&str]| {
        assert!(checkpoint.cfg.contains(from), "{from}");
        let model = model_of(&checkpoint.cfg.replace(from, to));
        assert_eq!(checkpoint.differences(&model), expected);
    };
    let checkpoint = open(&detector(&NAMES));
    check(&checkpoint, "freeze=0", "freeze=3", &[]);
    check(&checkpoint, "width=64", "width=320", &[]);
    check(&checkpoint, "classes=2", "classes=30", &["2 classes"]);
    check(&checkpoint, "channels=3", "channels=1", &["channels=3"]);
    check(&checkpoint, "layers=-1,2", "layers=2,-1", &["a network with another layer 7"]);
    check(&checkpoint, "repeats=2", "repeats=2\nresidual=0", &["a network with another layer 2"]);
    let swish = ["a network whose layer 4.cv1 has activation=linear, not swish"];
    check(&checkpoint, "first_activation=linear", "", &swish);
    let checkpoint = open(&detector_with_anchors(&NAMES));
    check(&checkpoint, "anchors=10,", "anchors=11,", &["other anchors"]);
}
