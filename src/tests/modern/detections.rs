//! The `Detector`, from a checkpoint and an image file to boxes, against the original's.

use super::{Open, Tolerance, Verdict, golden};
use crate::detect::{DetectionSettings, Detector, Input, letterbox};
use crate::format::cfg::Cfg;
use crate::geometry::Size;
use crate::image::{Fit, Picture, resize_to_planes};
use crate::import::Checkpoint;
use crate::model::Model;
use crate::session::{Blueprint, Coverage, Device, Inference, InputFormat, Workload};
use serde_json::Value;
use std::sync::Arc;

const FAMILIES: [&str; 5] = ["v5u", "v8", "11", "11-two-heads", "26"];

fn picture(family: &str, name: &str) -> Picture {
    Picture::open(&golden(&format!("{family}/{name}")), 3).unwrap().0
}

/// The family's network, for a square with the long side of its `input.png`.
fn model(family: &str, one_to_one: bool) -> Model {
    let (path, input) =
        (golden(&format!("{family}/model.pt")), picture(family, "input.png").size());
    let side = input.width.max(input.height);
    let text = Checkpoint::open(&path, Some(Size::new(side, side))).unwrap().cfg;
    let mut cfg = Cfg::parse(&path, text.as_bytes()).unwrap();
    cfg.sections.last_mut().unwrap().set("nms", if one_to_one { "0" } else { "1" });
    Model::from_cfg(&cfg).unwrap()
}

fn check_family(open: Open, family: &str, one_to_one: bool) -> Verdict {
    let model = Arc::new(model(family, one_to_one));
    let settings = DetectionSettings::new(&model, 0.25, None);
    let (sizes, input) = (settings.fit.input_sizes(model.net.input.size()), InputFormat::Planes);
    let inference = Some(Inference { sizes, images: 1, input, keep_outputs: false });
    let blueprint = Blueprint::new(model.clone(), open(), Workload { training: None, inference });
    let mut session = blueprint.unwrap().build().unwrap();
    session.load_weights(&model.path, Coverage::Whole).unwrap();
    let mut detector = Detector::new(&model, DetectionSettings { in_pixels: true, ..settings });

    let text = std::fs::read(golden(&format!("{family}/detections.json"))).unwrap();
    let expected: Value = serde_json::from_slice(&text).unwrap();
    for &name in if one_to_one { &["input.png"][..] } else { &["input.png", "odd.png"] } {
        let picture = picture(family, name);
        let mut got = Vec::new();
        for found in detector.detect(&mut session, Input::Picture(&picture)).unwrap().iter() {
            let (rect, classes) = (found.rect, found.classes());
            got.extend(
                classes.map(|(class, score)| [class as f32, score, rect.x, rect.y, rect.w, rect.h]),
            );
        }
        got.sort_by(|a, b| b[1].total_cmp(&a[1]));
        let key = if one_to_one { format!("{name}, one-to-one") } else { name.to_owned() };
        let row = |found: &Value| {
            let values = [&found["class"], &found["score"]]
                .into_iter()
                .chain(found["box"].as_array().unwrap());
            values.map(|value| value.as_f64().unwrap() as f32).collect::<Vec<_>>()
        };
        let want: Vec<_> = expected[&key].as_array().unwrap().iter().map(row).collect();
        let parts = [(0..1, Tolerance::EQUAL), (1..2, Tolerance::SCORES), (2..6, Tolerance::BOXES)];
        for (columns, tolerance) in parts {
            let got: Vec<f32> = got.iter().flat_map(|row| &row[columns.clone()]).copied().collect();
            let want: Vec<f32> =
                want.iter().flat_map(|row| &row[columns.clone()]).copied().collect();
            tolerance.check(&format!("{family} {key}, columns {columns:?}"), &got, &want)?;
        }
    }
    Ok(())
}

pub fn check_all(open: Open) -> Verdict {
    FAMILIES.into_iter().try_for_each(|family| check_family(open, family, false))?;
    check_family(open, "26", true)
}

#[test]
#[ignore = "needs the reference data"]
fn reference_data_detections_on_the_reference_backend() {
    check_all(&|| Device::Reference.open().unwrap()).unwrap();
}

#[test]
#[ignore = "needs the reference data"]
fn reference_data_detections_on_the_cpu() {
    check_all(&|| Device::Cpu { threads: 2 }.open().unwrap()).unwrap();
}

#[test]
#[ignore = "needs the reference data"]
fn reference_data_letterboxed_pixels() {
    for family in FAMILIES {
        let net = model(family, false).net;
        let [odd, boxed] = ["odd.png", "odd-letterboxed.png"].map(|name| picture(family, name));
        let (fit, size) = (letterbox(&net), net.input.size());
        assert_eq!(fit.input_size(odd.size(), size), boxed.size());
        let [mut got, mut want] = [(); 2].map(|()| vec![0.0; boxed.data().len()]);
        resize_to_planes(odd.pixels(), size, fit, &mut got);
        resize_to_planes(boxed.pixels(), boxed.size(), Fit::Stretch, &mut want);
        Tolerance::Absolute(1.001 / 255.0).check(family, &got, &want).unwrap();
    }
}
