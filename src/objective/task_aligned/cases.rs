//! Cases that compare a backend's `[detect]` with the reference backend's.

use super::{Branch, MAX_TOP_K, TaskAligned};
use crate::geometry::Size;
use crate::objective::levels::{self, Case};
use crate::ops::backend::conformance::Suite;
use std::sync::Arc;

pub fn add(suite: &mut Suite) {
    let plain = TaskAligned {
        classes: 5,
        levels: 3,
        bins: 6,
        branch: Branch::Only,
        top_k: 10,
        score_power: 0.5,
        overlap_power: 6.0,
        gains: [7.5, 0.5, 1.5],
        weights: [1.0; 2],
    };
    let one_bin =
        |branch, top_k| TaskAligned { bins: 1, branch, top_k, weights: [0.8, 0.1], ..plain };
    let other_keys =
        TaskAligned { top_k: MAX_TOP_K, score_power: 1.0, overlap_power: 2.5, ..plain };
    let case = |name, head: TaskAligned, [width, height]: [usize; 2], truths| Case {
        name,
        objective: Arc::new(head),
        input: Size::new(width, height),
        truths,
    };
    let cases = vec![
        case("plain", plain, [64, 32], &[4, 0, 7]),
        case("16 bins, 80 classes", TaskAligned { bins: 16, classes: 80, ..plain }, [32, 96], &[5]),
        case("one to many", one_bin(Branch::OneToMany, 10), [96, 64], &[9, 3]),
        case("one to one", one_bin(Branch::OneToOne, 7), [96, 64], &[12, 0, 30]),
        case("crowded", TaskAligned { classes: 1, ..plain }, [160, 96], &[300, 2]),
        case("more truths than anchors", plain, [32, 32], &[70]),
        case("one to one, more truths than anchors", one_bin(Branch::OneToOne, 7), [32, 32], &[70]),
        case("no truths", plain, [32, 32], &[0, 0]),
        case("other keys, uneven strides", other_keys, [100, 76], &[6, 6]),
        case("one level", TaskAligned { levels: 1, top_k: 1, ..plain }, [80, 48], &[8]),
    ];
    levels::add_cases(suite, cases, |head, rng, channel| {
        match head.channels()[0] - head.classes() {
            bins if channel >= bins => rng.uniform(-5.0, 2.0),
            4 => rng.uniform(-0.3, 3.0),
            _ => rng.uniform(-3.0, 3.0),
        }
    });
}
