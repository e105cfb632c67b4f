//! Tests of planning, and of loading and saving weights.

use super::*;
use crate::backend::{Footprint, Needs, Plan, StepTimes};
use crate::cfg::shipped;
use crate::format::cfg::Cfg;
use crate::geometry::Size;
use crate::model::Task;
use crate::ops::{Constraints, Program};

fn model(text: &str) -> Arc<Model> {
    Arc::new(Model::from_cfg(&Cfg::parse("net.cfg".as_ref(), text.as_bytes()).unwrap()).unwrap())
}

/// Its second layer has more weights than one piece of the staging buffer.
fn session(classes: usize, second_layer: &str) -> Session {
    let text = format!(
        "[net] width=8 height=8 channels=3 [conv] filters=50 batch_normalize=1 \
         [conv] filters=90 size=3 pad=1 {second_layer} [conv] filters={} activation=linear [yolo] classes={classes} anchors=1,1",
        classes + 5
    );
    let backend = Device::Reference.open().unwrap();
    Blueprint::new(model(&text.replace(' ', "\n")), backend, Workload::default())
        .unwrap()
        .build()
        .unwrap()
}

fn saved(session: &mut Session, layers: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    session.write_weights(&mut bytes, 640, layers).unwrap();
    bytes
}

fn load(session: &mut Session, bytes: &[u8], coverage: Coverage) -> Result<Loaded> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), bytes).unwrap();
    session.load_weights(file.path(), coverage)
}

fn trained(classes: usize, layers: usize) -> Vec<u8> {
    let mut session = session(classes, "");
    session.initialize(1).unwrap();
    saved(&mut session, layers)
}

#[test]
fn weights_come_back_as_they_were_saved() {
    let (bytes, mut other) = (trained(2, 4), session(2, ""));
    let loaded = load(&mut other, &bytes, Coverage::Whole).unwrap();
    assert_eq!((loaded.seen, loaded.mapping.layers, loaded.warnings.len()), (640, 4, 0));
    assert!(saved(&mut other, 4) == bytes);
}

#[test]
fn flipped_weights_are_transposed_on_loading() {
    let (plain, start) = (trained(2, 4), 20 + 4 * (4 * 50 + 150 + 90));
    let mut flipped = plain.clone();
    for (filter, position) in (0..90).flat_map(|filter| (0..450).map(move |at| (filter, at))) {
        let value = &plain[start + 4 * (filter * 450 + position)..][..4];
        flipped[start + 4 * (position * 90 + filter)..][..4].copy_from_slice(value);
    }
    let mut other = session(2, "flipped=1");
    load(&mut other, &flipped, Coverage::Whole).unwrap();
    assert!(saved(&mut other, 4) == plain);
}

#[test]
fn a_file_of_another_length_is_explained() {
    let outcome = |bytes: &[u8], coverage| match load(&mut session(2, ""), bytes, coverage) {
        Ok(Loaded { mapping, .. }) => format!("anew {:?}", mapping.new_layers),
        Err(error) => format!("refused {error}"),
    };
    let whole = trained(2, 4);
    let cases = [
        (trained(2, 1), "anew [1, 2]", "a backbone of 1 layers"),
        (trained(1, 4), "anew [2]", "for 1 classes"),
        (trained(80, 4), "anew [2]", "for 80 classes"),
        ([&whole[..], &[0; 8]].concat(), "darknet partial", "larger network"),
        (whole[..whole.len() - 9].to_vec(), "refused", &format!("needs {}", whole.len())),
        (whole[..whole.len() - 4].to_vec(), "refused", "cut short"),
        (whole[..20].to_vec(), "refused", "has 20 bytes"),
    ];
    for (bytes, in_training, in_detection) in cases {
        let (training, detection) =
            (outcome(&bytes, Coverage::Transfer), outcome(&bytes, Coverage::Whole));
        assert!(training.contains(in_training), "{training}");
        assert!(
            detection.starts_with("refused") && detection.contains(in_detection),
            "{detection}"
        );
    }
}

#[test]
fn plans_are_tight_and_recomputation_keeps_one_tensor_a_layer() {
    let mut backend = Device::Cpu { threads: 2 }.open().unwrap();
    for name in shipped::DARKNET_NAMES {
        let model = model(&shipped::cfg(name).unwrap());
        let train = |recompute| Task::Train { iteration: 1, recompute };
        let [both, one, _] =
            [train(false), train(true), Task::Infer { keep_outputs: false }].map(|task| {
                let variant = Variant {
                    size: Size::new(416, 416),
                    images: 8,
                    input: InputFormat::Pixels,
                    task,
                };
                let program = model.lower(variant, backend.constraints()).unwrap().program;
                let plan = Plan::new(&program, backend.needs(&program).unwrap());
                println!(
                    "{name} {task:?}: {} MiB, bound {} MiB",
                    plan.bytes >> 20,
                    plan.live_bytes >> 20
                );
                assert!(plan.bytes * 100 <= plan.live_bytes * 105, "{name} {task:?}");
                plan.bytes
            });
        // Most of yolov3-tiny is its first layer, which is alive in backward either way.
        let percent = if *name == "yolov3-tiny" { 100 } else { 75 };
        assert!(one * 100 <= both * percent, "{name}: {one} of {both}");
    }
}

#[test]
fn a_checkpoint_is_loaded_as_it_was_saved_whatever_the_cfg_says() {
    let bytes = trained(2, 4);
    for key in ["dontload=1", "flipped=1"] {
        let mut other = session(2, key);
        load(&mut other, &bytes, Coverage::Checkpoint).unwrap();
        assert!(saved(&mut other, 4) == bytes, "{key}");
    }
}

#[test]
fn frozen_layers_have_no_optimiser_state_and_keep_their_place_in_a_file() {
    let (bytes, mut frozen) = (trained(2, 4), session(2, "stopbackward=1"));
    load(&mut frozen, &bytes, Coverage::Whole).unwrap();
    assert!(saved(&mut frozen, 4) == bytes);

    let layout = &frozen.model().parameters;
    assert!(layout.floats - layout.trained_floats() >= frozen.model().stored_floats(0..1));
    let (variants, input) = (vec![(Size::new(8, 8), 1)], InputFormat::Pixels);
    let training = Training {
        variants,
        mini_batches: 1,
        truths_per_image: 1,
        input,
        recompute: false,
        from_iteration: 0,
    };
    let workload = Workload { training: Some(training), inference: None };
    let blueprint =
        Blueprint::new(frozen.model().clone(), Device::Reference.open().unwrap(), workload);
    assert_eq!(blueprint.unwrap().capacity().floats(Store::Momentum), layout.trained_floats());
}

#[test]
fn the_moving_average_predicts_like_any_weights_and_leaves_the_weights_as_they_were() {
    let text = "[net] width=1 height=1 channels=1 batch=2 max_batches=9 ema_alpha=.5 \
                [conv] filters=1 activation=linear";
    let (size, input) = (Size::new(1, 1), InputFormat::Planes);
    let training = Training {
        variants: vec![(size, 1)],
        mini_batches: 1,
        truths_per_image: 1,
        input,
        recompute: false,
        from_iteration: 0,
    };
    let inference = Some(Inference { sizes: vec![size], images: 1, input, keep_outputs: false });
    let (backend, workload) = (
        Device::Cpu { threads: 1 }.open().unwrap(),
        Workload { training: Some(training), inference },
    );
    let blueprint = Blueprint::new(model(&text.replace(' ', "\n")), backend, workload);
    let mut session = blueprint.unwrap().build().unwrap();
    let filter = session.model().parameters.tensors[1].param.offset;
    session.backend().write(Store::Parameters, filter, &[2.0]).unwrap();
    session.backend().write(Store::Average, filter, &[3.0]).unwrap();
    let predict = |session: &mut Session| {
        session.predict(bytemuck::bytes_of(&5.0_f32)).unwrap();
        session.output(0).unwrap()[0]
    };
    assert_eq!(predict(&mut session), 10.0);
    assert_eq!(session.with_average(predict), Ok(15.0));
    assert_eq!(predict(&mut session), 10.0);
}

#[test]
fn every_tensor_has_a_name_of_its_own() {
    let model = model(&shipped::cfg("yolov4").unwrap());
    let tensors = &model.parameters.tensors;
    let names: std::collections::HashSet<_> = tensors.iter().map(|tensor| &tensor.name).collect();
    assert_eq!(names.len(), tensors.len());
    assert_eq!((&*tensors[4].name, tensors[4].shape), ("0.conv.weight", [32, 3, 9]));
}

#[test]
fn an_op_that_a_backend_lacks_is_refused_by_name_and_line() {
    let model = Arc::clone(session(2, "").model());
    let task = Task::Infer { keep_outputs: false };
    let variant = Variant { size: Size::new(8, 8), images: 1, input: InputFormat::Pixels, task };
    let program = model.lower(variant, crate::ops::Constraints::NONE).unwrap().program;
    let lacking = |name: &str| {
        let checked = blueprint::check_support(&model, &program, "gpu", |op| op.name() != name);
        checked.map_err(|error| error.to_string())
    };
    assert_eq!(lacking("MaxPool"), Ok(()));
    assert!(
        lacking("Conv").unwrap_err().starts_with("net.cfg:5: gpu cannot run this layer's `Conv`")
    );
    assert!(lacking("HeadOutput").unwrap_err().contains("`yolo` op; run on the CPU"));
}

/// The reference backend, but for a second load that fails.
struct BrieflyFull(Box<dyn Backend>, usize);

impl Backend for BrieflyFull {
    fn name(&self) -> String {
        self.0.name()
    }

    fn constraints(&self) -> Constraints {
        self.0.constraints()
    }

    fn needs(&mut self, program: &Program) -> Result<Needs> {
        self.0.needs(program)
    }

    fn footprint(&self, capacity: &Capacity) -> Footprint {
        self.0.footprint(capacity)
    }

    fn allocate(&mut self, capacity: &Capacity) -> Result<()> {
        self.0.allocate(capacity)
    }

    fn load(&mut self, program: Program, plan: Plan) -> Result<ProgramId> {
        self.1 += 1;
        if self.1 == 2 { Err(Error::new("the card is full")) } else { self.0.load(program, plan) }
    }

    fn execute(&mut self, id: ProgramId, inputs: &Inputs<'_>, times: StepTimes<'_>) -> Result<()> {
        self.0.execute(id, inputs, times)
    }

    fn read(&mut self, store: Store, offset: usize, floats: &mut [f32]) -> Result<()> {
        self.0.read(store, offset, floats)
    }

    fn write(&mut self, store: Store, offset: usize, floats: &[f32]) -> Result<()> {
        self.0.write(store, offset, floats)
    }
}

#[test]
fn a_size_whose_load_failed_is_loaded_at_the_next_try() {
    let text = "[net] width=8 height=8 channels=3 [conv] filters=6 activation=linear \
                [yolo] classes=1 anchors=1,1";
    let (wide, input) = (Size::new(8, 4), InputFormat::Planes);
    let sizes = vec![Size::new(8, 8), wide];
    let inference = Some(Inference { sizes, images: 1, input, keep_outputs: false });
    let backend = Box::new(BrieflyFull(Device::Reference.open().unwrap(), 0));
    let workload = Workload { training: None, inference };
    let blueprint = Blueprint::new(model(&text.replace(' ', "\n")), backend, workload).unwrap();
    assert_eq!(blueprint.capacity().programs, 2);
    let mut session = blueprint.build().unwrap();
    assert!(session.set_input_size(wide).unwrap_err().to_string().contains("the card is full"));
    session.set_input_size(wide).unwrap();
    session.predict(bytemuck::cast_slice(&[0.0_f32; 8 * 4 * 3])).unwrap();
    assert_eq!(session.heads().next().unwrap().1.len(), 8 * 4 * 6);
}
