//! A device that resizes images and finds boxes itself, against the host doing so.

use super::golden::Open;
use crate::detect::{DetectionSettings, Detections, Detector, Input, Nms, Selection, Suppression};
use crate::format::cfg::Cfg;
use crate::geometry::Size;
use crate::image::{Fit, Padding, Picture, Planes, resize_pixels, resize_planes, resize_to_planes};
use crate::model::{Model, Role};
use crate::rng::{Purpose, Rng};
use crate::session::{
    Blueprint, Coverage, Device, Inference, InputFormat, Session, Store, Workload,
};
use std::path::Path;
use std::sync::Arc;

const YOLO: &str = "[yolo] classes=3 num=2 anchors=9,14,20,11";
/// A network's last layers, for each objective and each way in which it codes boxes.
const HEADS: [&[&str]; 8] = [
    &[
        "[conv] filters=16 activation=linear",
        YOLO,
        "[route] layers=0 [conv] filters=16 stride=2 activation=linear",
        YOLO,
        "scale_x_y=1.1",
    ],
    &["[conv] filters=16 activation=logistic", YOLO, "new_coords=1 scale_x_y=2"],
    &[
        "[conv] filters=24 activation=linear [Gaussian_yolo] classes=3 num=2 anchors=9,14,20,11 yolo_point=left_top",
    ],
    &["[conv] filters=16 activation=linear [region] classes=3 num=2 anchors=1,2,3,2 softmax=1"],
    &["[conv] filters=16 activation=linear [region] classes=3 num=2 anchors=1,2,3,2 classfix=-1"],
    &["[conv] filters=8 stride=2 activation=linear [detect] from=-2,-1 classes=3"],
    &["[conv] filters=8 stride=2 activation=linear [detect] from=-2,-1 classes=3 bins=1"],
    &[
        "[conv] filters=8 stride=2 activation=linear [detect_anchors] from=-2,-1 classes=3 anchors=9,14,20,11,30,30,25,40",
    ],
];

fn session(model: Model, open: Open<'_>, sizes: Vec<Size>, images: usize) -> Session {
    let inference =
        Some(Inference { sizes, images, input: InputFormat::Planes, keep_outputs: false });
    let workload = Workload { training: None, inference };
    Blueprint::new(Arc::new(model), open(), workload).unwrap().build().unwrap()
}

fn model(words: &str) -> Model {
    let text = words.replace(' ', "\n");
    Model::from_cfg(&Cfg::parse(Path::new("net.cfg"), text.as_bytes()).unwrap()).unwrap()
}

/// Gives every tensor random values, so that scores vary widely.
fn randomize(session: &mut Session) {
    let mut rng = Rng::new(3, Purpose::TestData, &[]);
    session.initialize(0).unwrap();
    for tensor in
        session.model().clone().parameters.tensors.iter().filter(|tensor| tensor.role.is_stored())
    {
        let (low, high) = match tensor.role {
            Role::Scales | Role::RollingVariances => (0.5, 1.5),
            _ if tensor.shape[1] * tensor.shape[2] > 30 => (-0.15, 0.15),
            _ => (-0.8, 0.8),
        };
        let values: Vec<_> = (0..tensor.param.len).map(|_| rng.uniform(low, high)).collect();
        session.backend().write(Store::Parameters, tensor.param.offset, &values).unwrap();
    }
}

fn noise(width: usize, height: usize) -> Picture {
    let mut picture = Picture::new(Size::new(width, height), 3, 0);
    let mut rng = Rng::new(width as u64, Purpose::TestData, &[]);
    picture.data_mut().fill_with(|| rng.below(256) as u8);
    picture
}

/// Each box in order: its index, then all its numbers.
fn listed(detections: &Detections) -> Vec<(usize, Vec<f32>)> {
    let numbers = |found: crate::detect::Detection<'_>| {
        let gaussian =
            found.gaussian.iter().flat_map(|g| g.values.into_iter().chain([g.point.shift()]));
        let rect: [f32; 4] = bytemuck::cast(found.rect);
        (
            found.index,
            rect.into_iter()
                .chain([found.objectness])
                .chain(gaussian)
                .chain(found.scores.iter().copied())
                .collect(),
        )
    };
    detections.iter().map(numbers).collect()
}

/// Every path through `Detector::boxes`.
fn variations(model: &Model, threshold: f32) -> Vec<DetectionSettings> {
    let own = DetectionSettings::new(model, threshold, None);
    let plain = DetectionSettings {
        nms: Nms::ByClass(Suppression::plain(0.3)),
        selection: None,
        ..own.clone()
    };
    let diou = Nms::ByClass(Suppression { threshold: 0.2, distance_power: Some(0.6) });
    let selection = |every_class| Some(Selection { every_class, max_detections: 25 });
    vec![
        DetectionSettings { nms: diou, in_pixels: true, fit: Fit::Letterbox, ..plain.clone() },
        DetectionSettings {
            selection: selection(true),
            nms: diou,
            in_pixels: true,
            ..plain.clone()
        },
        DetectionSettings { selection: selection(false), ..plain.clone() },
        DetectionSettings { selection: selection(true), nms: Nms::Off, ..plain.clone() },
        DetectionSettings { nms: Nms::ByObjectness(0.4), ..plain.clone() },
        DetectionSettings { skipped_classes: vec![0], ..plain.clone() },
        DetectionSettings { threshold: threshold * 1.5, ..plain.clone() },
        DetectionSettings { fit: own.fit.fixed(), ..own },
        plain,
    ]
}

/// Runs the network twice for each of the `settings`, once for its boxes and once for its outputs,
/// which the host decodes. Returns how many images' boxes came from the device, and their number.
fn compare(
    session: &mut Session,
    pictures: &[Picture],
    settings: Vec<DetectionSettings>,
    tolerance: f32,
) -> [usize; 2] {
    let [mut on_device, mut boxes] = [0; 2];
    for settings in settings {
        let mut detector = Detector::new(session.model(), settings.clone());
        detector.predict(session, pictures.iter().map(Input::Picture)).unwrap();
        let mut got = Vec::new();
        for (image, picture) in pictures.iter().enumerate() {
            got.push(listed(detector.boxes(session, image, picture.size())));
            if session.found(image).is_some() {
                (on_device, boxes) = (on_device + 1, boxes + got[image].len());
            }
        }
        // No device takes a threshold below 0.
        detector.settings.threshold = -1.0;
        detector.predict(session, pictures.iter().map(Input::Picture)).unwrap();
        detector.settings.threshold = settings.threshold;
        for (image, (picture, got)) in pictures.iter().zip(got).enumerate() {
            assert!(session.found(image).is_none());
            let want = listed(detector.boxes(session, image, picture.size()));
            let context = format!("image {image} of {:?} with {settings:?}", session.model().path);
            assert_eq!(got.len(), want.len(), "{context}");
            for (got, want) in got.iter().zip(&want) {
                let close = |(a, b): (&f32, &f32)| (a - b).abs() <= tolerance * b.abs().max(1.0);
                let is_same = (got.0, got.1.len()) == (want.0, want.1.len())
                    && got.1.iter().zip(&want.1).all(close);
                assert!(is_same, "{context}: {got:?}, not {want:?}");
            }
        }
    }
    [on_device, boxes]
}

fn check_objectives(open: Open<'_>, tolerance: f32) {
    // The flat picture makes scores tie, and the batch has room for one more.
    let pictures = [noise(90, 31), Picture::new(Size::new(40, 50), 3, 200)];
    for head in HEADS {
        let model = model(&format!(
            "[net] width=64 height=48 channels=3 [conv] filters=8 stride=8 activation=linear {}",
            head.join(" ")
        ));
        let (settings, size) = (variations(&model, 0.1), model.net.input.size());
        let (runs, mut session) =
            (settings.len() * pictures.len(), session(model, open, vec![size], 3));
        randomize(&mut session);
        let [on_device, boxes] = compare(&mut session, &pictures, settings, tolerance);
        assert!(
            on_device == runs && boxes > 5 * runs,
            "{head:?}: {boxes} boxes in {on_device} runs"
        );
    }
}

fn check_too_many_boxes(open: Open<'_>, tolerance: f32) {
    let model = model(
        "[net] width=72 height=64 channels=3 [conv] filters=6 activation=linear [yolo] classes=1 anchors=3,3",
    );
    let (settings, size) = (DetectionSettings::new(&model, 0.6, None), model.net.input.size());
    let mut session = session(model, open, vec![size], 3);
    randomize(&mut session);
    // The objectness and the class follow the first channel, and are 0.5 where it is black.
    let [biases, weights] =
        [0, 1].map(|index| session.model().parameters.tensors[index].param.offset);
    session.backend().write(Store::Parameters, biases + 4, &[0.0; 2]).unwrap();
    session
        .backend()
        .write(Store::Parameters, weights + 12, &[3.0, 0.0, 0.0, 2.0, 0.0, 0.0])
        .unwrap();
    let mut half = noise(72, 64);
    half.data_mut()[72 * 3 * 10..].fill(0);
    let pictures = [half.clone(), Picture::new(size, 3, 255), half];
    let [on_device, boxes] = compare(&mut session, &pictures, vec![settings], tolerance);
    // That is more than the first copy from the device takes.
    assert!(on_device == 2 && boxes > 1000, "{boxes} boxes in {on_device} images");
}

/// Objectness and the last class are the same everywhere, so the classes before it break the ties.
fn check_ties(open: Open<'_>, tolerance: f32) {
    let model = model(&format!(
        "[net] width=64 height=48 channels=3 [conv] filters=16 stride=4 activation=linear {YOLO}"
    ));
    let (settings, size) = (variations(&model, 0.1), model.net.input.size());
    let (runs, mut session) = (settings.len(), session(model, open, vec![size], 1));
    randomize(&mut session);
    let weights = session.model().parameters.tensors[1].param.offset;
    for filter in [4, 7, 12, 15] {
        session.backend().write(Store::Parameters, weights + 3 * filter, &[0.0; 3]).unwrap();
    }
    let [on_device, boxes] = compare(&mut session, &[noise(64, 48)], settings, tolerance);
    assert!(on_device == runs && boxes > 100 * runs, "{boxes} boxes in {on_device} runs");
}

/// The network's output is its input, which the device has resized.
fn check_resizing(open: Open<'_>, tolerance: f32) {
    let model = model("[net] width=40 height=24 channels=3 [upsample] stride=1");
    let (size, settings) = (model.net.input.size(), DetectionSettings::new(&model, 0.5, None));
    let (mut detector, mut session) =
        (Detector::new(&model, settings), session(model, open, vec![size], 2));
    assert!(session.resizes());
    // The last two leave no room for another, or do not fit at all.
    for picture in [noise(1, 1), noise(17, 29), noise(40, 24), noise(171, 80), noise(333, 211)] {
        let mut floats = vec![0.0; picture.data().len()];
        resize_to_planes(picture.pixels(), picture.size(), Fit::Stretch, &mut floats);
        let planes = Planes { data: &floats, size: picture.size(), channels: 3 };
        for fit in [Fit::Stretch, Fit::Letterbox, Fit::Padded(Padding::new(114, None))] {
            let mut want = [(); 4].map(|()| vec![0.0; 3 * size.area()]);
            let mut frame = picture.clone();
            if fit == Fit::Stretch {
                frame = Picture::new(size, 3, 0);
                resize_pixels(picture.pixels(), size, frame.data_mut());
            }
            resize_to_planes(picture.pixels(), size, fit, &mut want[0]);
            resize_to_planes(frame.pixels(), size, fit, &mut want[1]);
            resize_planes(planes, size, fit, &mut want[2]);
            want[3] = want[2].rchunks(size.area()).flatten().copied().collect();
            detector.settings.fit = fit;
            let bgr = Input::Bytes { pixels: picture.pixels(), is_reversed: true };
            let inputs =
                [Input::Picture(&picture), Input::Frame(&picture), Input::Planes(planes), bgr];
            for ((kind, input), count) in
                inputs.into_iter().enumerate().flat_map(|input| [(input, 1), (input, 2)])
            {
                detector.predict(&mut session, std::iter::repeat_n(input, count)).unwrap();
                let got = session.output(0).unwrap().iter();
                let errors =
                    got.zip(want[kind].repeat(count)).map(|(got, want)| (got - want).abs());
                let worst = errors.max_by(f32::total_cmp).unwrap();
                assert!(
                    worst <= tolerance,
                    "{count} of kind {kind}, {:?}, {fit:?}: {worst}",
                    picture.size()
                );
            }
        }
    }
}

fn reference() -> Box<dyn crate::backend::Backend> {
    Device::Reference.open().unwrap()
}

#[test]
fn every_objective_describes_the_boxes_that_it_decodes() {
    check_objectives(&reference, 0.0);
}

#[test]
fn equal_scores_are_ranked_as_on_the_host() {
    check_ties(&reference, 0.0);
}

#[test]
fn an_image_with_too_many_boxes_is_decoded_on_the_host() {
    check_too_many_boxes(&reference, 0.0);
}

#[test]
fn a_device_resizes_as_the_host_does() {
    check_resizing(&reference, 1e-4);
}

/// The card's `exp` and its fused multiplications differ from the host's in the last bits.
const GPU_TOLERANCE: f32 = 1e-4;

fn gpu() -> Box<dyn crate::backend::Backend> {
    Device::Cuda { index: 0 }.open().unwrap()
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_resizes_and_finds_boxes_as_the_host_does() {
    let is_f32 = gpu().constraints().element == crate::ops::Element::F32;
    check_resizing(&gpu, if is_f32 { 1e-4 } else { 4e-3 });
    check_objectives(&gpu, GPU_TOLERANCE);
    check_ties(&gpu, GPU_TOLERANCE);
    check_too_many_boxes(&gpu, GPU_TOLERANCE);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_finds_the_boxes_of_the_host() {
    let open = |name: &str| Picture::open(&crate::shared::path(name), 3).unwrap().0;
    let pictures = ["input.png", "odd.png"].map(|name| open(&format!("modern/golden/11/{name}")));
    let fastest = "models/yolo-fastest-1.1/yolo-fastest-1.1";
    let mut networks = vec![(format!("{fastest}.cfg"), format!("{fastest}.weights"), 0.002)];
    let checkpoints = ["11", "26"].map(|family| format!("modern/golden/{family}/model.pt"));
    networks.extend(checkpoints.map(|path| (path.clone(), path, 0.05)));
    for (cfg, weights, threshold) in networks {
        let is_checkpoint = cfg == weights;
        let size = is_checkpoint.then_some(Size::new(96, 96));
        let model =
            Model::load_to_detect(&crate::shared::path(&cfg), size, cfg.contains("26")).unwrap();
        let mut settings = variations(&model, threshold);
        // A pass of this network takes seconds on the test double.
        settings.retain(|each| is_checkpoint || (each.in_pixels && each.selection.is_none()));
        settings.iter_mut().for_each(|each| each.fit = each.fit.fixed());
        let (runs, size) = (settings.len() * pictures.len(), model.net.input.size());
        let mut session = session(model, &gpu, vec![size], pictures.len());
        session.load_weights(&crate::shared::path(&weights), Coverage::Whole).unwrap();
        let [on_device, boxes] = compare(&mut session, &pictures, settings, GPU_TOLERANCE);
        println!("figures: {cfg}: {boxes} boxes in {on_device} of {runs} runs");
        assert!(on_device == runs && boxes > runs);
    }
}
