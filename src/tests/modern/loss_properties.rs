//! The task-aligned head against its definition on seeded data, and at its edges.

use super::Open;
use super::loss::{grids, parse_head, task_aligned_head};
use super::loss_definition::{
    PROGRESS, Problem, assert_loss_and_slopes, dense_assignment, task_aligned_loss,
};
use crate::backend::Backend;
use crate::detect::Detections;
use crate::geometry::{Rect, Truth};
use crate::objective::task_aligned::{self, Branch, TaskAligned};
use crate::objective::{Decoding, Loss, LossPart, Objective};
use crate::ops::LossSums;
use crate::rng::{Purpose, Rng};
use crate::session::Device;

const CLASSES: usize = 3;

pub fn cpu() -> Box<dyn Backend> {
    Device::Cpu { threads: 2 }.open().unwrap()
}

/// Boxes of all sizes and shapes, of which some are labelled twice.
pub fn random_truths(rng: &mut Rng, count: usize) -> Vec<Truth> {
    let mut truths: Vec<Truth> = Vec::new();
    while truths.len() < count {
        let size = 0.2 * rng.scale(5.0);
        let [w, h] = [(); 2].map(|()| (size * rng.scale(2.0)).min(1.0));
        let [x, y] = [w, h].map(|side| rng.uniform(side / 2.0, 1.0 - side / 2.0));
        let repeated = truths.last().filter(|_| rng.below(8) == 0).map(|truth| truth.rect);
        let rect = repeated.unwrap_or(Rect::new(x, y, w, h));
        truths.push(Truth { rect, class: rng.below(CLASSES) as u32 });
    }
    truths
}

fn random_problem(
    rng: &mut Rng,
    keys: &str,
    branch: Branch,
    size: [usize; 2],
    counts: &[usize],
) -> Problem {
    let head = task_aligned_head(CLASSES, keys, branch);
    let truths = counts.iter().map(|&count| random_truths(rng, count)).collect();
    // Alike boxes and scores make the tiles' bounds tight, so that they rule out the most.
    let (bins, spread) = (head.channels()[0] - CLASSES, [0.05, 1.0][rng.below(2)]);
    Problem::new(head, grids(size[0], size[1]), truths, |channel| match bins {
        _ if channel >= bins => -2.0 + spread * rng.uniform(-4.0, 4.0),
        4 => 1.5 + spread * rng.uniform(-1.8, 1.8),
        _ => spread * rng.uniform(-3.0, 3.0),
    })
}

pub fn check_sparse_assignment(open: Open<'_>) {
    let (mut compared, mut assigned) = (0, 0);
    for seed in 0..36 {
        let rng = &mut Rng::new(seed, Purpose::TestData, &[]);
        let keys = [
            "bins=1",
            "bins=5",
            "bins=1 top_k=32 score_power=2 overlap_power=1",
            "bins=3 top_k=2 score_power=0",
        ];
        let branch = [Branch::Only, Branch::OneToMany, Branch::OneToOne][seed as usize % 3];
        let size = [[32, 32], [96, 64], [64, 160], [160, 96]][rng.below(4)];
        let counts = [rng.below(4), [8, 30, 90][rng.below(3)]];
        let problem = random_problem(rng, keys[seed as usize % 4], branch, size, &counts);
        let got = problem.run(open).assignment;
        for (image, got) in got.chunks(problem.grids.cells()).enumerate() {
            let Some(want) = dense_assignment(&problem, image) else { continue };
            for (anchor, (&got, &want)) in got.iter().zip(&want).enumerate() {
                let is_same = match (got, want) {
                    (Some(got), Some(want)) => {
                        got.0 == want.0 && (f64::from(got.1) - want.1).abs() < 1e-4
                    }
                    _ => got.is_none() && want.is_none(),
                };
                assert!(is_same, "seed {seed}, image {image}, anchor {anchor}: {got:?}, {want:?}");
            }
            (compared, assigned) = (compared + 1, assigned + want.iter().flatten().count());
        }
    }
    assert!(compared >= 60 && assigned > 1000, "{compared} images, {assigned} anchors");
}

#[test]
fn the_sparse_assignment_is_the_dense_one() {
    check_sparse_assignment(&cpu);
}

/// The four anchors around (16, 16) predict boxes of 16 x 16, which all overlap the truth equally.
pub fn check_ties(open: Open<'_>) {
    let truth = Truth { rect: Rect::new(0.5, 0.5, 0.5, 0.5), class: 0 };
    for (keys, branch, want) in
        [("bins=1 top_k=3", Branch::Only, &[5, 6, 9][..]), ("bins=1", Branch::OneToOne, &[5])]
    {
        let (head, truths) = (task_aligned_head(1, keys, branch), vec![vec![truth; 2]]);
        let mut problem = Problem::new(head, grids(32, 32), truths, |_| 1.0);
        problem.levels[1..].iter_mut().for_each(|level| level.fill(0.0));
        let assignment = problem.run(open).assignment.into_iter().enumerate();
        let got: Vec<_> = assignment.filter_map(|(anchor, to)| Some((anchor, to?.0))).collect();
        assert_eq!(got, Vec::from_iter(want.iter().map(|&anchor| (anchor, 0))));
    }
}

#[test]
fn ties_go_to_the_first_anchor_and_the_first_truth() {
    check_ties(&cpu);
}

#[test]
fn the_gradient_is_the_slope_of_the_loss() {
    let many = 0.8 - 0.7 * f64::from(PROGRESS);
    for (keys, branch, weight) in [
        ("bins=4", Branch::Only, 1.0),
        ("bins=1", Branch::OneToMany, many),
        ("bins=1", Branch::OneToOne, 1.0 - many),
    ] {
        let rng = &mut Rng::new(1, Purpose::TestData, &[branch as u64]);
        let problem = random_problem(rng, keys, branch, [96, 64], &[12, 0]);
        let assignments = [0, 1].map(|image| dense_assignment(&problem, image).unwrap());
        assert_loss_and_slopes(&problem, &problem.run(&cpu), weight, |problem, constants| {
            task_aligned_loss(problem, &assignments, constants)
        });
    }
}

#[test]
fn threads_change_no_bit() {
    let rng = &mut Rng::new(2, Purpose::TestData, &[]);
    let problem = random_problem(rng, "bins=4", Branch::Only, [160, 96], &[400, 3, 150]);
    let [one, many] =
        [1, 7].map(|threads| problem.run(&|| Device::Cpu { threads }.open().unwrap()));
    assert!(one == many);
}

/// Boxes that no label file should hold, and some ordinary ones.
pub fn degenerate_truths(rng: &mut Rng) -> Vec<Truth> {
    let sides = [0.0, 1e-30, 1e-6, 0.3, 1.0, 50.0];
    let shapes = sides.into_iter().flat_map(|w| sides.map(|h| [w, h]));
    let rects = shapes.flat_map(|[w, h]| [0.0, 0.5, 1.0].map(|at| Rect::new(at, at, w, h)));
    rects.map(|rect| Truth { rect, class: 1 }).chain(random_truths(rng, 10)).collect()
}

/// Finite predictions give a finite gradient. Others may instead give a loss that is not finite,
/// which makes the trainer skip the step.
pub fn assert_survives_wild_predictions(open: Open<'_>, problem: &Problem, rng: &mut Rng) {
    for wild in [0.0, 1e-30, 60.0, 1e4, 1e30, f32::INFINITY, f32::NAN] {
        for rarity in [1, 4, 200] {
            let mut problem = problem.clone();
            for value in problem.levels.iter_mut().flatten() {
                if rng.below(rarity) == 0 {
                    *value = if rng.coin() { wild } else { -wild };
                }
            }
            let run = problem.run(open);
            let is_finite = run.gradients.iter().flatten().all(|x| x.is_finite());
            let is_skipped = !problem.head.printed_loss(&run.sums).is_finite();
            let is_right =
                if wild.is_finite() { is_finite && !is_skipped } else { is_finite || is_skipped };
            assert!(is_right, "1 in {rarity} at {wild}: {:?}", run.sums);
        }
    }
}

pub fn check_wild_predictions(open: Open<'_>) {
    let rng = &mut Rng::new(3, Purpose::TestData, &[]);
    for (keys, branch) in [("bins=4", Branch::Only), ("bins=1", Branch::OneToOne)] {
        let mut problem = random_problem(rng, keys, branch, [64, 32], &[0]);
        problem.truths[0] = degenerate_truths(rng);
        assert_survives_wild_predictions(open, &problem, rng);
    }
}

#[test]
fn wild_predictions_and_degenerate_truths_do_no_harm() {
    check_wild_predictions(&cpu);
}

#[test]
fn an_anchor_becomes_a_box_whose_objectness_is_its_best_score() {
    let (head, grids) = (task_aligned_head(3, "bins=2", Branch::Only), grids(64, 32));
    let mut outputs = vec![-1.1; grids.cells() * 11];
    // Level 1, row 1, column 2 is centred at (40, 24). The distances are 8, 4, 12 and 8 pixels.
    let three = 3_f32.ln();
    let channels = [0.0, 0.0, three, 0.0, 0.0, three, 5.0, 5.0, 0.0, -1.1, three];
    outputs[(32 + 4 + 2) * 11..][..11].copy_from_slice(&channels);
    let mut boxes = Detections::new(3, grids.cells());
    head.decode(&grids, &outputs, Decoding { threshold: 0.25, class_map: None }, &mut boxes);
    let [found] = boxes.iter().collect::<Vec<_>>()[..] else { panic!("{boxes:?}") };
    let Rect { x, y, w, h } = found.rect;
    let got = [&[x * 64.0, y * 32.0, w * 64.0, h * 32.0, found.objectness], found.scores].concat();
    let want = [42.0, 26.0, 20.0, 12.0, 0.75, 0.5, 0.0, 0.75];
    super::Tolerance::Relative(1e-6).check("the box", &got, &want).unwrap();
}

#[test]
fn keys_reach_the_head_that_they_belong_to() {
    let keys = "top_k=13 one_to_one_top_k=2 one_to_many_weight=.75 final_one_to_many_weight=0 \
        box_gain=1 class_gain=2 distance_gain=3";
    let [many, one] = [Branch::OneToMany, Branch::OneToOne]
        .map(|branch| *task_aligned_head(1, keys, branch).downcast::<TaskAligned>().unwrap());
    assert_eq!((many.top_k, many.weights, many.gains), (13, [0.75, 0.0], [1.0, 2.0, 3.0]));
    assert_eq!((one.top_k, one.weights, one.gains), (2, [0.25, 1.0], [1.0, 2.0, 3.0]));
}

#[test]
fn a_bad_or_idle_key_is_one_error() {
    let parse = |keys, branch| parse_head(1, keys, |head| task_aligned::parse(head, 3, branch));
    assert!(parse("bins=0", Branch::Only).0.unwrap_err().to_string().contains("a.cfg:2"));
    for (keys, branch, count) in [
        ("one_to_one_top_k=3", Branch::Only, 1),
        ("top_k=33", Branch::OneToMany, 1),
        ("top_k=33", Branch::OneToOne, 0),
        ("box_gain=-1", Branch::Only, 1),
    ] {
        let (head, errors) = parse(keys, branch);
        assert!(head.is_ok() && errors.len() == count, "{keys}: {errors:?}");
    }
}

#[test]
fn two_heads_report_the_second_ones_loss_unless_the_first_has_diverged() {
    let heads = [Branch::OneToMany, Branch::OneToOne].map(|of| task_aligned_head(1, "", of));
    let loss = |first: f32| {
        let sums =
            [first, 8.0, first, 4.0].map(|x| LossSums(std::array::from_fn(|i| x * (i + 1) as f32)));
        Loss::of(heads.iter().map(|head| -> &dyn Objective { &**head }), &sums, 6)
    };
    let parts = [(LossPart::Box, 2.0), (LossPart::Class, 4.0), (LossPart::Distance, 6.0)];
    assert_eq!((loss(100.0).total, loss(100.0).parts().collect::<Vec<_>>()), (12.0, parts.into()));
    assert!(loss(f32::NAN).total.is_nan());
}
