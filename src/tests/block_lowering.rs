//! What the shipped networks of blocks are lowered to: few copies, and little kept for backward.

use crate::backend::{Needs, Plan};
use crate::cfg::shipped::{self, Family};
use crate::format::cfg::Cfg;
use crate::model::{InputFormat, Lowered, Model, Task, Variant};
use crate::ops::{Constraints, Filter, Op, Pass, Program};
use std::collections::BTreeSet;

const INFER: Task = Task::Infer { keep_outputs: false };
const TRAIN: Task = Task::Train { iteration: 1, recompute: false };

fn parse(text: &str) -> Model {
    Model::from_cfg(&Cfg::parse("net.cfg".as_ref(), text.as_bytes()).unwrap()).unwrap()
}

fn lower(model: &Model, task: Task) -> Lowered {
    let size = model.net.input.size();
    let variant = Variant { size, images: 1, input: InputFormat::Pixels, task };
    model.lower(variant, Constraints::NONE).unwrap()
}

/// A network of each family, with chains of one unit and of several.
fn networks() -> impl Iterator<Item = (String, Model)> {
    let names = Family::ALL.into_iter().flat_map(|family| ["n", "l"].map(|size| family.name(size)));
    names.map(|name| (name.clone(), parse(&shipped::cfg(&name).unwrap())))
}

/// Attention gathers its heads' values for a convolution, and `[c2psa]` joins one half of a tensor
/// with the other's successor. Both happen only on the coarsest feature map.
#[test]
fn only_layers_with_attention_copy_a_tensor() {
    for (name, model) in networks() {
        for task in [INFER, TRAIN] {
            let steps = lower(&model, task).program.steps;
            let layers = |is_wanted: fn(&Op, Pass) -> bool| -> BTreeSet<_> {
                let wanted = steps.iter().filter(|step| is_wanted(&step.op, step.pass));
                wanted.map(|step| step.layer).collect()
            };
            // A gradient with two sources is a sum, and not a copy.
            let copying = layers(|op, pass| match op {
                Op::Copy { output, .. } => pass == Pass::Forward || !output.accumulate,
                op => matches!(op, Op::Zero { .. }),
            });
            assert_eq!(
                copying,
                layers(|op, _| matches!(op, Op::Attention { .. })),
                "{name} {task:?}"
            );
        }
    }
}

#[test]
fn recomputation_needs_about_one_tensor_for_each_convolution() {
    for (name, model) in networks() {
        let [plain, recomputed] = [false, true].map(|recompute| {
            let program = lower(&model, Task::Train { iteration: 1, recompute }).program;
            let convolved = program.ops().map(|op| match op {
                Op::Conv(conv) => conv.output.shape().elements() * size_of::<f32>(),
                _ => 0,
            });
            Plan::new(&program, Needs::default()).bytes as f32 / convolved.sum::<usize>() as f32
        });
        assert!(plain > 2.0 && recomputed < 1.3, "{name}: {plain} and {recomputed}");
    }
}

/// The names of the filters that the ops of `select` use.
fn filters(model: &Model, program: &Program, select: fn(&Op) -> Option<Filter>) -> Vec<String> {
    let name = |filter: Filter| {
        let mut tensors = model.parameters.tensors.iter();
        tensors.find(|tensor| tensor.param == filter.weights).unwrap().name.clone()
    };
    program.ops().filter_map(select).map(name).collect()
}

#[test]
fn of_two_heads_both_learn_and_one_detects() {
    for (key, prefix) in [("\nnms=1", "23.cv"), ("\nnms=0", "23.one2one_cv")] {
        let model = parse(&shipped::cfg("yolo26n").unwrap().replace("\nnms=1", key));
        let (inference, training) = (lower(&model, INFER), lower(&model, TRAIN));
        assert_eq!((inference.heads.len(), training.heads.len()), (1, 2));
        assert_eq!((model.heads().count(), model.trained_heads().count()), (1, 2));
        let mut run = filters(&model, &inference.program, |op| match op {
            Op::Conv(conv) => Some(conv.filter),
            _ => None,
        });
        run.retain(|name| name.starts_with("23."));
        assert!(run.len() == 24 && run.iter().all(|name| name.starts_with(prefix)), "{run:?}");
    }
}

#[test]
fn the_one_to_one_head_sends_no_gradient_to_the_neck() {
    let model = parse(&shipped::cfg("yolo26n").unwrap());
    let program = lower(&model, TRAIN).program;
    let mut learners = filters(&model, &program, |op| match op {
        Op::ConvBackwardWeights { filter, .. } => Some(*filter),
        _ => None,
    });
    let senders = filters(&model, &program, |op| match op {
        Op::ConvBackwardData { filter, .. } => Some(*filter),
        _ => None,
    });
    learners.retain(|name| !senders.contains(name));
    learners.sort();
    let first_of_branch = |branch: &'static str, stage: &'static str| {
        (0..3).map(move |level| format!("23.one2one_{branch}.{level}.{stage}.conv.weight"))
    };
    let expected = first_of_branch("cv2", "0").chain(first_of_branch("cv3", "0.0"));
    assert_eq!(learners, Vec::from_iter(["0.conv.weight".to_owned()].into_iter().chain(expected)));
}
