//! Models built from shipped, upstream and broken cfgs.

use super::*;
use crate::format::training_keys::TrainingProblems;
use crate::geometry::Size;
use crate::model::{InputFormat, Net, Task, Variant};
use crate::ops::Constraints;
use std::path::Path;

/// Objectives cannot be compared, but their text can.
fn text_of(value: impl std::fmt::Debug) -> String {
    format!("{value:?}")
}

fn parse(text: &str) -> Result<Model> {
    Model::from_cfg(&Cfg::parse("net.cfg".as_ref(), text.replace(' ', "\n").as_bytes())?)
}

const NET: &str = "[net] width=64 height=64 channels=3 batch=2 max_batches=100";
const HEAD: &str = "[convolutional] filters=6 activation=linear [yolo] classes=1 anchors=8,8";

fn message(layers: &str) -> String {
    parse(&format!("{NET} {layers}")).unwrap_err().to_string()
}

#[test]
#[ignore = "needs the reference data"]
fn reference_data_shipped_networks_are_upstreams() {
    for name in shipped::DARKNET_NAMES {
        let ours = Cfg::parse(name.as_ref(), shipped::cfg(name).unwrap().as_bytes()).unwrap();
        let ours = Model::from_cfg(&ours).unwrap();
        assert_eq!(ours.warnings, []);
        let path = crate::shared::path(&format!("cfg/{name}.cfg"));
        let theirs = Model::load(&path).unwrap();
        // Upstream's yolov3-tiny has the batch of 1 with which it cannot be trained.
        let batch = if theirs.net.batch == 1 { &ours.net } else { &theirs.net };
        let (batch, subdivisions) = (batch.batch, batch.subdivisions);
        assert_eq!(ours.net, Net { batch, subdivisions, ..theirs.net.clone() }, "{name}");
        assert_eq!(ours.parameters, theirs.parameters, "{name}");
        assert_eq!(ours.detector(), theirs.detector(), "{name}");
        assert_eq!(ours.recipe, theirs.recipe, "{name}");
        assert_eq!(text_of(&ours.nodes), text_of(&theirs.nodes), "{name}");
        assert_eq!(ours.layers.len(), theirs.layers.len(), "{name}");
        for (a, b) in ours.layers.iter().zip(&theirs.layers) {
            assert_eq!((&a.sources, a.output, a.control), (&b.sources, b.output, b.control));
        }
    }
}

#[test]
#[ignore = "needs the reference data"]
fn reference_data_cocos_names_are_upstreams() {
    let path = crate::shared::path("data/coco-sample/coco.names");
    let theirs = std::fs::read_to_string(path).unwrap();
    assert!(include_str!("../../cfg/coco.names").lines().eq(theirs.lines()));
}

#[test]
#[ignore = "needs the reference data"]
fn reference_data_upstreams_cfgs_load_with_no_unknown_key_or_are_refused_by_name() {
    let folder = crate::shared::path("cfg");
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let (mut loaded, mut refused) = (0, Vec::new());
    for path in paths.filter(|path| path.extension().is_some_and(|extension| extension == "cfg")) {
        match Model::load(&path) {
            Ok(model) => {
                let unknown = model.warnings.iter().find(|w| w.to_string().contains("unknown"));
                assert_eq!(unknown, None);
                // Some are published with the batch of 1 that their users must change.
                let mut errors = model.training.errors.iter().map(Error::to_string);
                assert_eq!(errors.find(|error| !error.contains("batch=1 is")), None);
                loaded += 1;
            }
            Err(error) => refused.push(error.to_string()),
        }
    }
    refused.sort();
    assert_eq!((loaded, refused.len()), (52, 2), "{refused:#?}");
    assert!(refused[0].contains("[crnn] is not supported"), "{refused:#?}");
    assert!(refused[1].contains(" is not supported"), "{refused:#?}");
}

#[test]
fn faults_are_reported_at_their_line_with_a_remedy() {
    let halve = "[maxpool] size=2 stride=2";
    let cases = [
        (&*HEAD.replace("filters=6", "filters=7"), "net.cfg:8: ", "set filters=6"),
        (&format!("{HEAD} mask=1"), "net.cfg:13: ", "from 0 to 0"),
        ("[conv] filtres=6", "net.cfg:8: ", "did you mean `filters`?"),
        (&format!("{HEAD} new_coord=1"), "net.cfg:13: ", "did you mean `new_coords`?"),
        (&format!("{HEAD} nms_kind=greedy"), "net.cfg:13: ", "did you mean nms_kind=greedynms?"),
        (&HEAD.replace("8,8", "8"), "net.cfg:12: ", "needs 2 anchor numbers, not 1"),
        (&HEAD.replace("8,8", "8,45\t61"), "net.cfg:12: ", "put a comma there"),
        (&format!("{HEAD} num=2 mask=1"), "net.cfg:12: ", "needs 4 anchor numbers, not 2"),
        ("[conv] filters=4 [maxpool] maxpool_depth=1 out_channels=5", "net.cfg:11: ", "1 to 4"),
        ("[conv] [route] layers=1", "net.cfg:9: ", "no layer before this one"),
        ("[conv] [route]", "net.cfg:8: ", "layers=-2"),
        ("[conv] filters=0", "net.cfg:8: ", "from 1 to"),
        ("[conv] filters=4 groups=2", "net.cfg:9: ", "must divide 3 channels"),
        ("[conv] size=99", "net.cfg:7: ", "raise width and height"),
        ("[conv] coordconv=1", "net.cfg:8: ", "coordconv=1 in [conv] is not supported"),
        ("[lstm]", "net.cfg:7: ", "[lstm] is not supported"),
        ("[convolutionl]", "net.cfg:7: ", "did you mean [convolutional]?"),
        ("[upsample] stride=255 [upsample] stride=255", "net.cfg:9: ", "past the limit"),
        ("[conv] filters=999999 [conv] filters=999999", "net.cfg:7: ", "past the limit"),
        (&format!("{HEAD} [maxpool]"), "net.cfg:13: ", "is a detection head"),
        (&format!("{HEAD} [route] layers=0 [yolo] classes=2"), "net.cfg:16: ", "line 10 has 1"),
        (&format!("[conv] {halve} [shortcut] from=0"), "net.cfg:11: ", "32 x 32 and 64 x 64"),
    ];
    for (layers, place, words) in cases {
        let message = message(layers);
        assert!(message.starts_with(place) && message.contains(words), "{layers}: {message}");
    }
}

#[test]
fn an_uneven_size_names_the_nearest_even_ones() {
    let sized = |name, from: &str, to| {
        let text = shipped::cfg(name).unwrap().replace(from, to);
        Model::from_cfg(&Cfg::parse("net.cfg".as_ref(), text.as_bytes()).unwrap())
    };
    let error = sized("yolov4-tiny", "width=416", "width=400").unwrap_err().to_string();
    assert!(error.ends_with("use multiples of 32: width=384 or 416"), "{error}");
    let model = sized("yolov4-tiny", "height=416", "height=415").unwrap();
    assert!(model.warnings[0].to_string().ends_with("height=384 or 416"));
    let error = check_random_size(&model, Size::new(432, 432)).unwrap_err().to_string();
    assert!(error.ends_with("set resize_step=32 in [net]"), "{error}");
}

#[test]
fn every_activation_is_known_and_any_other_word_is_refused() {
    let with = |name| parse(&format!("{NET} [conv] activation={name}")).unwrap();
    assert!(
        sections::activation::NONLINEARITIES.iter().all(|(name, _)| with(name).warnings.is_empty())
    );
    for (word, meant) in [("Leaky", "leaky"), ("silu", "swish"), ("SiLU", "swish"), ("msh", "mish")]
    {
        let message = message(&format!("[conv] activation={word}"));
        assert!(message.contains(&format!("did you mean activation={meant}?")), "{message}");
        assert!(message.ends_with("need activation=relu"), "{message}");
    }
}

#[test]
fn a_head_needs_the_activation_that_suits_its_coordinates() {
    let head = |activation: &str, between: &str, section: &str| {
        format!("[conv] filters=6 {activation} {between} {section} classes=1 anchors=8,8")
    };
    let new_coords = "[yolo] new_coords=1";
    for between in ["", "[dropout] [route] layers=-1"] {
        for (activation, section, place, remedy) in [
            ("activation=linear", new_coords, 9, "set activation=logistic"),
            ("activation=mish", new_coords, 9, "set activation=logistic"),
            ("activation=logistic", "[yolo]", 9, "new_coords=1"),
            ("", "[yolo]", 7, "set activation=linear"),
            ("activation=logistic", "[region]", 9, "set activation=linear"),
            ("activation=relu", "[yolo]", 9, "set activation=linear"),
        ] {
            let message = message(&head(activation, between, section));
            assert!(message.starts_with(&format!("net.cfg:{place}: ")), "{message}");
            assert!(message.contains(remedy), "{message}");
        }
        for (activation, section) in
            [("activation=logistic", new_coords), ("activation=leaky", "[yolo]")]
        {
            parse(&format!("{NET} {}", head(activation, between, section))).unwrap();
        }
    }
}

#[test]
fn a_fault_in_what_only_training_reads_stops_only_training() {
    let text = |net: &str, conv: &str, head: &str| {
        let net = NET.replace("[net]", &format!("[net] {net}"));
        format!(
            "{net} [conv] batch_normalize=1 {conv} {}",
            HEAD.replace("[yolo]", &format!("[yolo] {head}"))
        )
    };
    let clean = parse(&text("", "", "")).unwrap();
    assert_eq!(clean.training, TrainingProblems::default());
    let in_net = "adversarial_lr=.05 track=1 batch=64px batch=0 max_batches=6,000 learning_rat=.1 \
        momentum: hue= mosaic=.5 policy=Steps policy=steps steps=80,90 scales=.1 \
        learning_rate=0 policy=steps|steps=0.8,0.9|scales=.1,.1 policy=steps|steps=90,80|scales=.1,.1 \
        policy=step|steps=80 policy=steps|steps=80|scales=0,1 policy=steps|steps=80\t;\t90|scales=.1";
    let in_conv = "cbn=1 grad_centr=1 sway=1 stopbackward=yes stopbakward=1 clip=-1";
    let in_head = "random=.001 jitter=30 max=0 iou_loss=siou ignore_tresh=.7 map=absent.map \
        counters_per_class=1,2";
    let cases = (in_net.split(' ').map(|keys| text(keys, "", "")))
        .chain(in_conv.split(' ').map(|keys| text("", keys, "")))
        .chain(in_head.split(' ').map(|keys| text("", "", keys)));
    for case in cases {
        let model = parse(&case.replace('|', " ")).unwrap();
        assert_eq!(model.training.errors.len(), 1, "{case}: {:?}", model.training);
        assert_eq!(model.parameters, clean.parameters, "{case}");
        assert_eq!(text_of(&model.nodes), text_of(&clean.nodes), "{case}");
    }
}

#[test]
fn resize_step_defaults_to_the_letter_box_stride() {
    let step = |keys| parse(&format!("{NET} {keys} {HEAD}")).unwrap().net.resize_step;
    let stated = "letter_box=1 letter_box_stride=64 resize_step=128";
    assert_eq!(["", "letter_box=1 letter_box_stride=64", stated].map(step), [32, 64, 128]);
}

#[test]
fn steps_beside_a_stated_policy_and_with_fractions_are_no_error() {
    let training = |keys| parse(&format!("{NET} {keys} {HEAD}")).unwrap().training;
    assert_eq!(training("policy=steps steps=80.0,89.1 scales=.1,.1"), TrainingProblems::default());
    let constant = training("policy=constant steps=80 scales=.1");
    assert_eq!((constant.errors.len(), constant.warnings.len()), (0, 1));
}

#[test]
fn no_comment_of_a_shipped_cfg_has_a_bracket() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("cfg");
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let cfgs: Vec<_> = paths.filter(|path| path.extension() == Some("cfg".as_ref())).collect();
    assert!(cfgs.len() >= shipped::DARKNET_NAMES.len());
    for path in cfgs {
        let text = std::fs::read_to_string(&path).unwrap();
        let mut comments = text.lines().filter_map(|line| Some(line.split_once(['#', ';'])?.1));
        assert_eq!(comments.find(|comment| comment.contains(['[', ']'])), None, "{path:?}");
    }
}

#[test]
fn layers_that_do_not_learn_cost_no_backward_work() {
    let conv = "[conv] filters=8 size=3 pad=1 batch_normalize=1";
    let backward_layers = |key: &str, iteration| {
        let model = parse(&format!("{NET} {conv} {key} {conv} {HEAD}")).unwrap();
        let task = Task::Train { iteration, recompute: false };
        let variant =
            Variant { size: Size::new(64, 64), images: 2, input: InputFormat::Pixels, task };
        let steps = model.lower(variant, Constraints::NONE).unwrap().program.steps;
        let first = steps.iter().filter(|step| step.pass == crate::ops::Pass::Backward);
        (first.map(|step| step.layer).min().unwrap(), model.phases(1))
    };
    assert_eq!(backward_layers("", 1), (0, vec![1]));
    assert_eq!(backward_layers("stopbackward=1", 50), (1, vec![1]));
    assert_eq!(backward_layers("train_only_bn=1", 50), (1, vec![1]));
    for key in ["stopbackward=5", "dont_update=5"] {
        assert_eq!(backward_layers(key, 5), (1, vec![1, 6]), "{key}");
        assert_eq!(backward_layers(key, 6).0, 0, "{key}");
    }
}
