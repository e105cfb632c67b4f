//! Decides where the main CUDA stream waits for the side stream, which computes weight gradients.

use super::encode::Task;
use super::streams::StreamId;
use crate::backend::Plan;
use crate::ops::{Access, Op, Program};
use std::ops::Range;

/// The synchronisation around one step (one op) of a program.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StepSync {
    /// The last step on the side stream that must have ended before this one starts.
    pub after: Option<usize>,
    /// The indices of the gradient `buckets` that this step is the last to change.
    pub completes: Vec<usize>,
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}

/// Cuts the gradient array into up to 8 ranges, which can be all-reduced one by one.
pub fn buckets(floats: usize) -> Vec<Range<usize>> {
    let size = floats.div_ceil((floats >> 20).clamp(1, 8)).next_multiple_of(1024).max(1);
    (0..floats).step_by(size).map(|start| start..floats.min(start + size)).collect()
}

/// The memory plan assumes that steps run in sequence, and reuses a buffer after its last use. So
/// the main stream must wait before it writes memory that the side stream may still read.
pub fn synchronize(
    program: &Program,
    plan: &Plan,
    tasks: &[Task],
    buckets: &[Range<usize>],
) -> Vec<StepSync> {
    let mut syncs = vec![StepSync::default(); tasks.len()];
    let mut reading: Vec<(usize, Range<usize>)> = Vec::new();
    for (step, (op, task)) in program.ops().zip(tasks).enumerate() {
        let buffers = op.views().into_iter().map(|(view, access)| {
            let start = plan.buffers[view.buffer.0];
            (start..start + program.buffers[view.buffer.0], access)
        });
        if task.stream_id == StreamId::Side {
            reading.extend(buffers.map(|(bytes, _)| (step, bytes)));
            continue;
        }
        let workspace = plan.workspaces[step]..plan.workspaces[step] + plan.needs.workspaces[step];
        let written = buffers.filter(|(_, access)| *access != Access::Read).map(|(bytes, _)| bytes);
        let written: Vec<_> =
            written.chain([workspace]).filter(|bytes| !bytes.is_empty()).collect();
        let conflicts = |read: &Range<usize>| {
            matches!(op, Op::Update(_)) || written.iter().any(|bytes| overlap(bytes, read))
        };
        let after = reading.iter().rev().find(|(_, read)| conflicts(read)).map(|(side, _)| *side);
        reading.retain(|(side, _)| Some(*side) > after);
        syncs[step].after = after;
    }
    for (index, bucket) in buckets.iter().enumerate() {
        let changes = |task: &Task| task.gradients.iter().any(|floats| overlap(floats, bucket));
        if let Some(step) = tasks.iter().rposition(changes) {
            syncs[step].completes.push(index);
        }
    }
    syncs
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::Needs;
    use crate::backend::cuda::encode::{self, DeviceInfo};
    use crate::model::{InputFormat, Model, Task, Variant};
    use crate::ops::{Constraints, Element};
    use std::path::Path;

    /// How many weight gradients the very next step waits for.
    fn stalls(program: &Program, plan: &Plan, tasks: &[encode::Task]) -> usize {
        let syncs = synchronize(program, plan, tasks, &[]);
        (0..).zip(&syncs[1..]).filter(|(before, sync)| sync.after == Some(*before)).count()
    }

    #[test]
    fn weight_gradients_run_beside_later_steps_at_little_cost_in_memory() {
        let element = Element::Bf16;
        let constraints = Constraints { element, channel_multiple: 8, packed_convolutions: true };
        for (name, recompute) in [("yolov4-tiny", false), ("yolov4", true), ("yolo11", false)] {
            let cfg = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("cfg/{name}.cfg"));
            let model = Model::load(&cfg).unwrap();
            let (size, task) = (model.net.input.size(), Task::Train { iteration: 1, recompute });
            let variant = Variant { size, images: 16, input: InputFormat::Pixels, task };
            let program = model.lower(variant, constraints).unwrap().program;
            let device = DeviceInfo { multiprocessors: 132, element };
            let encode::Encoded { tasks, needs, .. } = encode::measure(&program, device, None);
            let tight = Plan::new(&program, Needs { background: Vec::new(), ..needs.clone() });
            let plan = Plan::new(&program, needs);
            let [before, after] = [&tight, &plan].map(|plan| stalls(&program, plan, &tasks));
            let (count, bytes) = (plan.needs.background.len(), [tight.bytes, plan.bytes]);
            println!("{name}: of {count}, {before} stall and then {after}; bytes {bytes:?}");
            assert!(after < before && after <= count / 10);
            assert!(plan.bytes <= tight.bytes + tight.bytes / 30);
        }
    }

    #[test]
    fn buckets_cover_the_gradients_once() {
        for floats in [0, 1, 1 << 20, 6_062_592, 64_429_440] {
            let buckets = buckets(floats);
            let end = buckets.iter().try_fold(0, |at, next| (next.start == at).then_some(next.end));
            assert_eq!(end, Some(floats));
            assert!(buckets.len() <= 8, "{buckets:?}");
        }
    }
}
