//! Conformance cases for the optimisers, and for skipped steps.

use super::{Builder, Layout, Suite};
use crate::backend::Store;
use crate::{Adam, Op, Optimizer, Param, Pass, Trainable, Update};

/// Why a step must be skipped.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    NanWeight,
    InfiniteWeight,
    NanStatistic,
    NanLoss,
    Asked,
}

#[derive(Clone, Copy, Debug)]
struct Setting {
    optimizer: Optimizer,
    average: bool,
    max_norm: f32,
    fault: Fault,
}

pub(super) fn add(suite: &mut Suite) {
    use Optimizer::{MuSgd, Nesterov, Sgd};
    let moments = Adam { b1: 0.8, b2: 0.95, epsilon: 1e-3 };
    let (adam, adamw) = (Optimizer::Adam(moments), Optimizer::AdamW(moments));
    // The gradients' norm is about 70.
    let [clipped, within_limit, unlimited] = [20.0, 1000.0, f32::INFINITY];
    // Each skipped step is followed by a normal one, to check that the skip flag is cleared.
    let settings = [
        (Sgd, false, unlimited, Fault::None),
        (Sgd, true, unlimited, Fault::NanWeight),
        (adam, true, unlimited, Fault::None),
        (adamw, true, clipped, Fault::None),
        (MuSgd, true, clipped, Fault::None),
        (adam, false, unlimited, Fault::InfiniteWeight),
        (Sgd, true, clipped, Fault::None),
        (Sgd, false, unlimited, Fault::NanStatistic),
        (adam, false, clipped, Fault::None),
        (Sgd, true, unlimited, Fault::NanLoss),
        (Nesterov, true, within_limit, Fault::None),
        (MuSgd, true, clipped, Fault::NanWeight),
        (MuSgd, false, unlimited, Fault::None),
        (adamw, true, clipped, Fault::InfiniteWeight),
        (Nesterov, false, clipped, Fault::None),
        (Sgd, false, unlimited, Fault::Asked),
    ];
    for (i, (optimizer, average, max_norm, fault)) in settings.into_iter().enumerate() {
        let setting = Setting { optimizer, average, max_norm, fault };
        let build = move |b: &mut Builder| update(b, setting);
        let case = suite.add("Update", format!("{setting:?}"), Layout::Packed, build);
        (case.quick, case.rerun) = (i < 5, fault == Fault::None);
    }
    suite.add("Update", "matrices of several tiles", Layout::Packed, large_matrices);
}

fn add_parameter(b: &mut Builder, len: usize) -> Param {
    b.extend(Store::Momentum, len, |rng| rng.uniform(-1.0, 1.0));
    b.extend(Store::Variance, len, |rng| rng.uniform(0.1, 1.0));
    b.extend(Store::MuonMomentum, len, |rng| rng.uniform(-1.0, 1.0));
    b.extend(Store::Average, len, |rng| rng.uniform(-1.0, 1.0));
    b.param(len, -1.0..1.0)
}

/// Adds a matrix, or with 0 `matrix_rows` a vector.
fn add_trainable(b: &mut Builder, len: usize, matrix_rows: usize) -> Trainable {
    Trainable {
        param: add_parameter(b, len),
        rate: 1.0,
        bias_rate: 0.0,
        decay: 0.05,
        max_update: f32::INFINITY,
        max_value: f32::INFINITY,
        repeats: 1,
        matrix_rows,
    }
}

fn large_matrices(b: &mut Builder) {
    let shapes = [[70, 400], [150, 133], [136, 200], [200, 72]];
    let tensors = shapes.map(|[rows, columns]| add_trainable(b, rows * columns, rows)).to_vec();
    let (optimizer, rolling) = (Optimizer::MuSgd, Vec::new());
    b.pass = Pass::Update;
    b.push(Op::Update(Update {
        optimizer,
        tensors,
        max_norm: 10.0,
        rolling,
        average: false,
        max_loss_scale: 1024.0,
        is_loss: Vec::new(),
    }));
}

fn update(b: &mut Builder, Setting { optimizer, average, max_norm, fault }: Setting) {
    let tensors = vec![
        add_trainable(b, 5003, 0),
        Trainable { decay: 0.0, bias_rate: 1.5, ..add_trainable(b, 17, 0) },
        Trainable { rate: 0.25, ..add_trainable(b, 1, 1) },
        Trainable { max_update: 0.5, decay: 0.0, ..add_trainable(b, 64, 0) },
        Trainable { max_value: 0.6, ..add_trainable(b, 255, 51) },
        Trainable { repeats: 3, ..add_trainable(b, 72, 8) },
        Trainable { rate: 3.0, ..add_trainable(b, 17 * 531, 17) },
        add_trainable(b, 9, 1),
        add_trainable(b, 20 * 20, 20),
    ];
    // A frozen tensor, which the op lists neither as trainable nor as a rolling statistic.
    add_parameter(b, 24);
    let rolling = vec![add_parameter(b, 17), add_parameter(b, 64)];

    // More than one block of a GPU's threads.
    let losses = 300;
    let statistic = losses - 2;
    b.data.stores[Store::Losses as usize] = (0..losses).map(|i| i as f32 + 0.5).collect();
    b.data.stores[Store::Losses as usize][statistic] = f32::INFINITY;
    let gradients = &mut b.data.stores[Store::Gradients as usize];
    match fault {
        Fault::None => {}
        Fault::NanWeight => gradients[tensors[0].param.range().end - 1] = f32::NAN,
        Fault::InfiniteWeight => gradients[tensors[2].param.offset] = f32::NEG_INFINITY,
        Fault::NanStatistic => gradients[rolling[1].offset + 9] = f32::NAN,
        Fault::NanLoss => b.data.stores[Store::Losses as usize][losses - 1] = f32::NAN,
        Fault::Asked => b.data.scalars.skip = 1,
    }
    b.data.stores[Store::Outcome as usize] = vec![f32::from(fault == Fault::None); 1 + losses];
    b.compare("the flag of a skipped step".into(), Store::Outcome, 0..1, false);
    b.compare("the reported losses".into(), Store::Outcome, 1..1 + statistic, false);
    b.compare("the cleared losses".into(), Store::Losses, 0..losses, false);
    b.pass = Pass::Update;
    b.push(Op::Update(Update {
        optimizer,
        tensors,
        max_norm,
        rolling,
        average,
        max_loss_scale: 1024.0,
        is_loss: (0..losses).map(|index| index != statistic).collect(),
    }));
}
