//! The task-aligned objective against the reference vectors, and a way to run any head alone.

use super::{Array, Open, Tolerance, Verdict, arrays, golden};
use crate::backend::cpu::{Caches, Cpu, KernelSet};
use crate::backend::{Capacity, Plan, Store};
use crate::error::Result;
use crate::format::cfg::Cfg;
use crate::format::training_keys::TrainingProblems;
use crate::geometry::{Rect, Size, Truth};
use crate::objective::task_aligned::probe::{Assigned, Probe};
use crate::objective::task_aligned::{self, Branch, TaskAligned};
use crate::objective::{HeadSection, Objective};
use crate::ops::{
    Constraints, Grids, Head, HeadKernels, Inputs, LossSums, Op, Pass, Program, Scalars, Shape,
    Step, Truths,
};
use crate::session::Device;
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

type Arrays = BTreeMap<String, Array>;

/// What a head computed for one mini-batch.
#[derive(Debug, PartialEq)]
pub struct HeadRun {
    /// The loss's derivatives on each level, channels-last. They point uphill, as PyTorch's do.
    pub gradients: Vec<Vec<f32>>,
    pub sums: LossSums,
    /// For each anchor of each image. Empty unless the head is task-aligned.
    pub assignment: Vec<Assigned>,
}

impl HeadRun {
    /// Compares with the arrays `truth` and `target`, whose names have this prefix.
    pub fn check_assignment(&self, want: &Arrays, prefix: &str) -> Verdict {
        let as_floats = |of: &Assigned| of.map_or((-1.0, 0.0), |(truth, t)| (truth as f32, t));
        let (truths, targets): (Vec<_>, Vec<_>) = self.assignment.iter().map(as_floats).unzip();
        let [truth, target] = ["truth", "target"].map(|name| format!("{prefix}{name}"));
        Tolerance::EQUAL.check(&truth, &truths, &want[&truth].values)?;
        Tolerance::TARGETS.check(&target, &targets, &want[&target].values)
    }
}

/// Runs a head's loss on the channels-last predictions of each level, and each image's truths.
pub fn run_head(
    open: Open<'_>,
    objective: &Arc<dyn Objective>,
    grids: &Grids,
    levels: &[Vec<f32>],
    truths: &[Vec<Truth>],
    progress: f32,
) -> HeadRun {
    let (mut backend, images, channels) = (open(), truths.len(), objective.channels());
    let (mut planes, boxes, mut starts) = (Vec::new(), truths.concat(), vec![0]);
    for ((values, cells), &channels) in levels.iter().zip(&grids.levels).zip(&channels) {
        planes.extend(transposed(values, cells.area(), channels));
    }
    truths.iter().for_each(|of_image| starts.push(starts.last().unwrap() + of_image.len() as u32));

    let constraints = backend.constraints();
    let probe = objective.downcast::<TaskAligned>().map(|&head| Arc::new(Probe::new(head)));
    let mut programs = vec![program(objective.clone(), grids, &channels, images, constraints)];
    if let Some(probe) = &probe {
        let program =
            programs.push_mut(program(probe.clone(), grids, &channels, images, constraints));
        program.steps.retain(|step| !matches!(step.op, Op::Export { .. }));
    }
    let plan = |program| Plan::new(program, backend.needs(program).unwrap());
    let plans: Vec<_> = programs.iter().map(plan).collect();
    let mut capacity = Capacity {
        block_bytes: plans.iter().map(|plan| plan.bytes).max().unwrap(),
        table_bytes: plans.iter().map(|plan| plan.needs.tables).sum(),
        image_bytes: size_of_val(&planes[..]),
        images,
        truths: boxes.len(),
        heads: 1,
        ..Capacity::default()
    };
    capacity.stores[Store::Outputs as usize] = planes.len();
    capacity.stores[Store::Losses as usize] = LossSums::FLOATS;
    backend.allocate(&capacity).unwrap();
    let load = |(program, plan)| backend.load(program, plan).unwrap();
    let ids: Vec<_> = programs.into_iter().zip(plans).map(load).collect();
    let inputs = Inputs {
        images: bytemuck::cast_slice(&planes),
        truths: Truths { boxes: &boxes, starts: &starts },
        assignments: &[Vec::new()],
        scalars: Scalars { progress, ..Scalars::default() },
    };

    backend.run(ids[0], &inputs).unwrap();
    let (mut sums, mut offset, mut gradients) = (LossSums::default(), 0, Vec::new());
    backend.read(Store::Losses, 0, &mut sums.0).unwrap();
    for (cells, &channels) in grids.levels.iter().zip(&channels) {
        let mut downhill = vec![0.0; images * cells.area() * channels];
        backend.read(Store::Outputs, offset, &mut downhill).unwrap();
        gradients.push(transposed(&downhill, channels, cells.area()).map(|x| -x).collect());
        offset += downhill.len();
    }
    let assignment = probe.map_or_else(Vec::new, |probe| {
        let mut outputs = vec![0.0; Probe::output_floats(grids, images)];
        backend.run(ids[1], &inputs).unwrap();
        backend.read(Store::Outputs, 0, &mut outputs).unwrap();
        probe.assignment(&outputs)
    });
    HeadRun { gradients, sums, assignment }
}

/// Loads each level, runs the loss, and exports the gradients.
fn program(
    kernels: Arc<dyn HeadKernels>,
    grids: &Grids,
    channels: &[usize],
    images: usize,
    constraints: Constraints,
) -> Program {
    let (mut program, mut offset) = (Program::default(), 0);
    let (mut ops, mut exports, mut inputs, mut gradients) = (vec![], vec![], vec![], vec![]);
    for (cells, &channels) in grids.levels.iter().zip(channels) {
        let shape = Shape::new(cells.width, cells.height, channels);
        let [input, gradient] = [(); 2].map(|()| program.tensor(images, shape, constraints));
        ops.push(Op::LoadPlanes { offset, output: input });
        exports.push(Op::Export { input: gradient, offset });
        inputs.push(input);
        gradients.push(gradient);
        offset += images * shape.elements();
    }
    let head = Head { kernels, grids: grids.clone(), inputs };
    ops.push(Op::HeadLoss { head, index: 0, gradients });
    let steps = ops.into_iter().chain(exports);
    program.steps = steps.map(|op| Step { op, layer: 0, pass: Pass::Backward }).collect();
    program
}

/// Transposes each of a series of matrices.
fn transposed(values: &[f32], rows: usize, columns: usize) -> impl Iterator<Item = f32> {
    let matrices = values.chunks(rows * columns);
    matrices.flat_map(move |m| (0..m.len()).map(move |i| m[i % rows * columns + i / rows]))
}

/// Parses a head from `key=value` words. Also returns the errors that concern only training.
pub fn parse_head(
    classes: usize,
    keys: &str,
    parse: impl FnOnce(&mut HeadSection<'_>) -> Result<Arc<dyn Objective>>,
) -> (Result<Arc<dyn Objective>>, Vec<String>) {
    let (path, text) = (Path::new("a.cfg"), format!("[head] {keys}").replace(' ', "\n"));
    let (cfg, mut problems) = (Cfg::parse(path, text.as_bytes()), TrainingProblems::default());
    let head = parse(&mut HeadSection {
        section: &cfg.unwrap().sections[0],
        cfg: path,
        classes,
        errors: &mut Vec::new(),
        warnings: &mut Vec::new(),
        problems: &mut problems,
    });
    (head, problems.errors.iter().map(ToString::to_string).collect())
}

/// A head on three levels.
pub fn task_aligned_head(classes: usize, keys: &str, branch: Branch) -> Arc<dyn Objective> {
    let (head, errors) = parse_head(classes, keys, |head| task_aligned::parse(head, 3, branch));
    assert_eq!(errors, [""; 0]);
    head.unwrap()
}

/// Levels with strides of 8, 16 and 32.
pub fn grids(width: usize, height: usize) -> Grids {
    let levels = [8, 16, 32].map(|stride| Size::new(width / stride, height / stride));
    Grids { input: Size::new(width, height), levels: levels.into() }
}

/// Runs every case of `loss/`, and fails with all that went wrong.
pub fn check_all(open: Open<'_>) {
    let paths: Vec<_> = fs::read_dir(golden("loss")).unwrap().map(|e| e.unwrap().path()).collect();
    assert_eq!(paths.len(), 10);
    let fault = |path: &Path| Some(format!("{}: {}", path.display(), check(open, path).err()?));
    let faults: Vec<_> = paths.iter().filter_map(|path| fault(path)).collect();
    assert!(faults.is_empty(), "on {}: {faults:#?}", open().name());
}

fn check(open: Open<'_>, path: &Path) -> Verdict {
    let want = arrays(path);
    let [images, box_channels, height, width] = want["box.0"].shape[..] else { panic!() };
    let (grids, classes) = (grids(8 * width, 8 * height), want["class.0"].shape[1]);
    let mut truths = vec![Vec::new(); images];
    for row in want.get("truths").iter().flat_map(|truths| truths.values.chunks(6)) {
        let rect = Rect::new(row[2], row[3], row[4], row[5]);
        truths[row[0] as usize].push(Truth { rect, class: row[1] as u32 });
    }
    let (branches, progress): (&[_], _) = match want.get("a") {
        Some(a) => {
            (&[("", Branch::OneToMany), ("one2one.", Branch::OneToOne)], (0.8 - a.values[0]) / 0.7)
        }
        None => (&[("", Branch::Only)], 0.0),
    };

    let mut total = 0.0;
    for &(prefix, branch) in branches {
        let joined = |level| {
            let [bins, logits] = ["box", "class"]
                .map(|part| want[&format!("{prefix}{part}.{level}")].channels_last());
            let anchors = bins.chunks(box_channels).zip(logits.chunks(classes));
            anchors.flat_map(|(bins, logits)| [bins, logits].concat()).collect()
        };
        let head = task_aligned_head(classes, &format!("bins={}", box_channels / 4), branch);
        let run = run_head(open, &head, &grids, &[0, 1, 2].map(joined), &truths, progress);
        run.check_assignment(&want, prefix)?;
        let name = format!("{prefix}loss");
        Tolerance::LOSSES.check(&name, &run.sums.0[..3], &want[&name].values)?;
        total += run.sums.0[3];
        for (level, gradient) in run.gradients.iter().enumerate() {
            let channels = box_channels + classes;
            for (part, range) in [("box", 0..box_channels), ("class", box_channels..channels)] {
                let got = gradient.chunks(channels).flat_map(|anchor| &anchor[range.clone()]);
                let (name, got) =
                    (format!("grad.{prefix}{part}.{level}"), Vec::from_iter(got.copied()));
                Tolerance::HEAD_GRADIENTS.check(&name, &got, &want[&name].channels_last())?;
            }
        }
    }
    Tolerance::LOSSES.check("total", &[total], &want["total"].values)
}

#[test]
#[ignore = "needs the reference data"]
fn reference_data_the_loss_is_right_on_the_reference_and_on_every_kernel_set() {
    check_all(&|| Device::Reference.open().unwrap());
    for kernels in KernelSet::available() {
        check_all(&|| Box::new(Cpu::with(kernels, Caches::detect(), 2)));
    }
}
