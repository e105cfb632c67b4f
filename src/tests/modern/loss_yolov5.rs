//! Anchor-based YOLOv5's head against values worked by hand, PyTorch and its definition.

use super::loss::{grids, parse_head};
use super::loss_definition::{Problem, assert_loss_and_slopes, yolov5_loss};
use super::loss_properties::{
    assert_survives_wild_predictions, cpu, degenerate_truths, random_truths,
};
use super::{Open, Sketch, Tolerance};
use crate::detect::Detections;
use crate::geometry::{Rect, Truth};
use crate::objective::{Decoding, Objective, yolov5};
use crate::rng::{Purpose, Rng};
use crate::session::Device;
use std::f32::consts::LN_2;
use std::sync::Arc;

const COCO_ANCHORS: &str = "10,13,16,30,33,23,30,61,62,45,59,119,116,90,156,198,373,326";

fn head(classes: usize, anchors: &str) -> Arc<dyn Objective> {
    parse_head(classes, &format!("anchors={anchors}"), |head| yolov5::parse(head, 3)).0.unwrap()
}

fn truth((class, x, y, w, h): (u32, f32, f32, f32, f32)) -> Truth {
    Truth { rect: Rect::new(x, y, w, h), class }
}

/// With logits of 0, each slot predicts its anchor in the middle of its cell, and scores of a half.
#[test]
fn the_loss_of_one_square_is_as_worked_by_hand() {
    // The truth is 8 x 8 at (18, 12). It fits only the first anchor, since 32 is not within a
    // factor of 4. It trains its own cell, centred at (20, 12), and the one at (12, 12). Being
    // halfway down its cell, it has no nearer neighbour there.
    let truths = vec![vec![truth((1, 18.0 / 64.0, 12.0 / 32.0, 0.125, 0.25))], vec![]];
    let run = Problem::new(head(2, "8,8,32,32,64,64"), grids(64, 32), truths, |_| 0.0).run(&cpu);
    let (own, left) = (48.0 / 80.0 - 4.0 / 164.0, 16.0 / 112.0 - 36.0 / 260.0);
    let parts = [0.05 * (1.0 - (own + left) / 2.0), 0.5 * 2.0 / 80.0 * LN_2, 0.01 * 5.4 * LN_2];
    let tolerance = Tolerance::Relative(1e-5);
    tolerance.check("the loss", &run.sums.0[..3], &parts.map(|part| 2.0 * part)).unwrap();

    // Objectness is a mean over 2 x 32 slots, and class over 2 matches x 2 classes.
    let (of_objectness, of_class) = (2.0 * 0.01 * 4.0 / 64.0, 2.0 * 0.0125 / 4.0);
    for (column, target, matches) in [(2, own, 1.0), (1, left, 1.0), (3, 0.0, 0.0)] {
        let want =
            [of_objectness * (0.5 - target), of_class * matches / 2.0, -of_class * matches / 2.0];
        tolerance
            .check("the slopes", &run.gradients[0][(8 + column) * 7 + 4..][..3], &want)
            .unwrap();
    }
}

/// The expected values are from PyTorch 2.10's autograd in double precision, on the loss as
/// `loss_definition.rs` states it.
pub fn check_against_pytorch(open: Open<'_>) {
    const LOSS: [f32; 3] = [0.423937, 0.1307, 0.633076];
    const SKETCHES: [[f64; 2]; 3] =
        [[8.867060e-03, 1.132346e-01], [9.126729e-03, 9.163362e-03], [1.437182e-02, 1.654507e-02]];
    let twice = (0, 0.31, 0.42, 0.2, 0.35);
    let first = [
        twice,
        (2, 0.33, 0.45, 0.22, 0.3),
        (1, 0.02, 0.97, 0.04, 0.06),
        (1, 0.61, 0.53, 0.75, 0.9),
        twice,
    ];
    let third = [(2, 0.93, 0.12, 0.1, 0.2), (1, 0.47, 0.71, 0.5, 0.12)];
    let truths = vec![first.map(truth).into(), vec![], third.map(truth).into()];
    let mut i = 0_u32;
    let problem = Problem::new(head(3, COCO_ANCHORS), grids(160, 96), truths, |_| {
        i += 1;
        ((i * i).wrapping_mul(2_654_435_761) >> 16) as f32 / 16384.0 - 2.5
    });
    let run = problem.run(open);
    Tolerance::LOSSES.check("the loss", &run.sums.0[..3], &LOSS).unwrap();
    for (gradient, [norm, dot]) in run.gradients.iter().zip(SKETCHES) {
        Sketch { norm, dot }.check("the gradient", gradient, Tolerance::HEAD_GRADIENTS).unwrap();
    }
}

#[test]
fn the_loss_and_its_gradient_are_those_of_pytorch() {
    check_against_pytorch(&cpu);
    check_against_pytorch(&|| Device::Reference.open().unwrap());
}

const ANCHORS: [[f64; 2]; 9] = [
    [4.0, 5.0],
    [6.0, 12.0],
    [13.0, 8.0],
    [10.0, 20.0],
    [22.0, 14.0],
    [20.0, 30.0],
    [36.0, 24.0],
    [40.0, 50.0],
    [90.0, 70.0],
];

fn random_problem(rng: &mut Rng, classes: usize, counts: &[usize]) -> Problem {
    let anchors: Vec<_> = ANCHORS.as_flattened().iter().map(f64::to_string).collect();
    let mut truths: Vec<_> = counts.iter().map(|&count| random_truths(rng, count)).collect();
    truths.iter_mut().flatten().for_each(|truth| truth.class %= classes as u32);
    let head = head(classes, &anchors.join(","));
    Problem::new(head, grids(64, 32), truths, |_| rng.uniform(-2.0, 2.0))
}

#[test]
fn the_gradient_is_the_slope_of_the_loss() {
    for (classes, counts) in [(3, &[70, 0][..]), (1, &[3, 5])] {
        let problem = random_problem(&mut Rng::new(1, Purpose::TestData, &[]), classes, counts);
        assert_loss_and_slopes(&problem, &problem.run(&cpu), 1.0, |problem, constants| {
            yolov5_loss(problem, &ANCHORS, constants)
        });
    }
}

#[test]
fn threads_change_no_bit() {
    let problem = random_problem(&mut Rng::new(2, Purpose::TestData, &[]), 3, &[200, 3, 90]);
    let [one, many] =
        [1, 7].map(|threads| problem.run(&|| Device::Cpu { threads }.open().unwrap()));
    assert!(one == many);
}

pub fn check_wild_predictions(open: Open<'_>) {
    let rng = &mut Rng::new(3, Purpose::TestData, &[]);
    let mut problem = random_problem(rng, 3, &[0]);
    problem.truths[0] = degenerate_truths(rng);
    assert_survives_wild_predictions(open, &problem, rng);
}

#[test]
fn wild_predictions_and_degenerate_truths_do_no_harm() {
    check_wild_predictions(&cpu);
}

#[test]
fn a_slot_becomes_a_box_around_its_anchor() {
    let (head, grids) = (head(2, "1,1,2,2,3,3,20,8,5,5,6,6"), grids(64, 32));
    let mut outputs = vec![-1.1; grids.cells() * 2 * 7];
    // The second slot of level 1, row 1, column 2. The logistic of ln 3 is 0.75.
    let three = 3_f32.ln();
    let entries = [three, 0.0, 0.0, three, three, -1.0, three];
    outputs[((32 + 4 + 2) * 2 + 1) * 7..][..7].copy_from_slice(&entries);
    let mut boxes = Detections::new(2, grids.cells() * head.boxes_per_cell());
    head.decode(&grids, &outputs, Decoding { threshold: 0.25, class_map: None }, &mut boxes);
    let [found] = boxes.iter().collect::<Vec<_>>()[..] else { panic!("{boxes:?}") };
    let Rect { x, y, w, h } = found.rect;
    let got = [&[x * 64.0, y * 32.0, w * 64.0, h * 32.0, found.objectness], found.scores].concat();
    let want = [48.0, 24.0, 20.0, 18.0, 0.75, 0.0, 0.5625];
    Tolerance::Relative(1e-6).check("the box", &got, &want).unwrap();
}

#[test]
fn anchors_and_weights_must_suit_the_levels() {
    let parse = |keys| parse_head(1, keys, |head| yolov5::parse(head, 2));
    for keys in ["", "anchors=1,2", "anchors=1,2,3,4,5", "anchors=1,2,3,4,5,6", "anchors=1,2,0,4"] {
        assert!(parse(keys).0.unwrap_err().to_string().contains("anchor"), "{keys}");
    }
    let (head, errors) = parse("anchors=1,2,3,4 objectness_balance=4,1,.4");
    assert!(head.is_ok() && errors[0].contains("needs 2 numbers"), "{errors:?}");
}
