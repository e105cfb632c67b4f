//! Cases that compare a backend's `[detect_anchors]` with the reference backend's.

use super::Yolov5;
use crate::geometry::Size;
use crate::objective::levels::{self, Case};
use crate::ops::backend::conformance::Suite;
use std::sync::Arc;

const ANCHORS: [[f32; 2]; 6] =
    [[5.0, 6.0], [9.0, 20.0], [22.0, 11.0], [18.0, 30.0], [40.0, 28.0], [70.0, 60.0]];

pub fn add(suite: &mut Suite) {
    let case = |name, classes, levels, [width, height]: [usize; 2], truths| {
        let head = Yolov5 {
            levels: Yolov5::split_anchors(&ANCHORS, levels, classes),
            anchor_ratio: 3.0,
            // Large, so that every part's gradient stands far above the tolerance.
            gains: [30.0, 2000.0, 8000.0],
            balance: [4.0, 1.0, 0.4][..levels].to_vec(),
        };
        Case { name, objective: Arc::new(head), input: Size::new(width, height), truths }
    };
    let cases = vec![
        case("plain", 5, 3, [64, 32], &[4, 0, 7]),
        case("80 classes", 80, 3, [32, 96], &[5]),
        case("one class, uneven strides", 1, 2, [100, 76], &[9, 3]),
        case("crowded", 3, 2, [96, 64], &[300, 2]),
        case("no truths", 2, 1, [32, 32], &[0, 0]),
    ];
    levels::add_cases(suite, cases, |_, rng, _| rng.uniform(-3.0, 2.0));
}
