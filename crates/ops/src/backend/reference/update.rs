//! The reference backend's optimiser step.

use crate::backend::Store;
use crate::backend::host::Stores;
use crate::{Adam, Optimizer, Scalars, Trainable, Update, muon};

type Matrix = Vec<Vec<f64>>;

pub fn step(update: &Update, scalars: &Scalars, stores: &mut Stores) {
    let params = update.tensors.iter().map(|tensor| &tensor.param).chain(&update.rolling);
    let indices = params.flat_map(|param| param.range());
    let gradients = stores.get(Store::Gradients);
    let finite = scalars.skip == 0
        && update.has_finite_losses(stores.get(Store::Losses))
        && indices.clone().all(|i| gradients[i].is_finite());
    if finite {
        clip(update, stores.get_mut(Store::Gradients));
        update.matrices().for_each(|tensor| step_matrix(tensor, scalars, stores));
        update.tensors.iter().for_each(|tensor| step_tensor(update, tensor, scalars, stores));
        let [values, gradients, averages] =
            stores.split([Store::Parameters, Store::Gradients, Store::Average]);
        for i in update.rolling.iter().flat_map(|param| param.range()) {
            let kept = f64::from(scalars.rolling_decay) * f64::from(values[i]);
            values[i] = (kept + f64::from(gradients[i])) as f32;
        }
        let keep = f64::from(scalars.average_keep);
        for i in indices.clone().filter(|_| update.average) {
            let [average, value] = [averages[i], values[i]].map(f64::from);
            averages[i] = (keep * average + (1.0 - keep) * value) as f32;
        }
    }
    let gradients = stores.get_mut(Store::Gradients);
    indices.for_each(|i| gradients[i] = 0.0);
    let [losses, outcome] = stores.split([Store::Losses, Store::Outcome]);
    outcome[0] = f32::from(!finite);
    (0..update.is_loss.len()).for_each(|i| outcome[1 + i] = std::mem::take(&mut losses[i]));
}

fn clip(update: &Update, gradients: &mut [f32]) {
    let indices = update.tensors.iter().flat_map(|tensor| tensor.param.range());
    let squares = indices.clone().map(|i| f64::from(gradients[i]).powi(2)).sum();
    let factor = update.clipping_factor(squares);
    indices.for_each(|i| gradients[i] = (factor * f64::from(gradients[i])) as f32);
}

fn rate_of(tensor: &Trainable, scalars: &Scalars) -> f64 {
    f64::from(scalars.rate) * f64::from(tensor.rate)
        + f64::from(scalars.bias_rate) * f64::from(tensor.bias_rate)
}

fn step_tensor(update: &Update, tensor: &Trainable, scalars: &Scalars, stores: &mut Stores) {
    use Store::{Gradients, Momentum, Parameters, Variance};
    let [weights, gradients, momenta, variances] =
        stores.split([Parameters, Gradients, Momentum, Variance]);
    let [batch, decay, momentum] = [scalars.batch, tensor.decay, scalars.momentum].map(f64::from);
    let (rate, t) = (rate_of(tensor, scalars), f64::from(scalars.iteration));
    let limit = |value: f64, limit: f32| value.clamp(-f64::from(limit), f64::from(limit));
    let adam_step = |Adam { b1, b2, epsilon }, d: f64, m: &mut f64, variance: &mut f32| {
        let [b1, b2, epsilon] = [b1, b2, epsilon].map(f64::from);
        let v = b2 * f64::from(*variance) + (1.0 - b2) * d * d;
        (*m, *variance) = (b1 * *m + (1.0 - b1) * d, v as f32);
        rate * *m / (1.0 - b1.powf(t)) / ((v / (1.0 - b2.powf(t))).sqrt() + epsilon)
    };

    for i in tensor.param.range() {
        let [mut w, mut g, mut m] = [weights[i], gradients[i], momenta[i]].map(f64::from);
        for _ in 0..tensor.repeats {
            match update.optimizer {
                Optimizer::Sgd => {
                    let u = limit(m + (g - decay * batch * w), tensor.max_update);
                    w += rate * u / batch;
                    m = momentum * u;
                }
                Optimizer::Adam(adam) => {
                    let d = limit(g - decay * batch * w, tensor.max_update);
                    w += adam_step(adam, d, &mut m, &mut variances[i]);
                }
                Optimizer::AdamW(adam) => {
                    w = w * (1.0 - rate * decay) + adam_step(adam, g, &mut m, &mut variances[i]);
                }
                Optimizer::Nesterov | Optimizer::MuSgd => {
                    let d = g - decay * w;
                    m = momentum * m + d;
                    w += rate * (d + momentum * m);
                }
            }
            (w, g) = (limit(w, tensor.max_value), 0.0);
        }
        (weights[i], momenta[i]) = (w as f32, m as f32);
    }
}

fn step_matrix(tensor: &Trainable, scalars: &Scalars, stores: &mut Stores) {
    let [weights, gradients, momenta] =
        stores.split([Store::Parameters, Store::Gradients, Store::MuonMomentum]);
    let momentum = f64::from(scalars.momentum);
    let advance = |i: usize| {
        let towards_gradient = |z: f64| momentum * z + (1.0 - momentum) * f64::from(gradients[i]);
        let z = towards_gradient(momenta[i].into());
        momenta[i] = z as f32;
        towards_gradient(z)
    };
    let values: Vec<f64> = tensor.param.range().map(advance).collect();
    let norm = values.iter().map(|x| x * x).sum::<f64>().sqrt() + f64::from(muon::EPSILON);
    let rows = values.chunks(tensor.matrix_shape()[1]);
    let mut x: Matrix = rows.map(|row| row.iter().map(|x| x / norm).collect()).collect();

    let [p0, p1, p2] = muon::POLYNOMIAL.map(f64::from);
    for _ in 0..muon::ITERATIONS {
        let gram =
            matrix(x.len(), x.len(), |i, j| x[i].iter().zip(&x[j]).map(|(a, b)| a * b).sum());
        let once = product(&gram, &x);
        let twice = product(&gram, &once);
        x = matrix(x.len(), x[0].len(), |i, j| p0 * x[i][j] + p1 * once[i][j] + p2 * twice[i][j]);
    }
    let rate = f64::from(muon::RATE) * rate_of(tensor, scalars);
    for (w, x) in weights[tensor.param.range()].iter_mut().zip(x.concat()) {
        *w = (f64::from(*w) + rate * x) as f32;
    }
}

fn matrix(rows: usize, columns: usize, element: impl Fn(usize, usize) -> f64) -> Matrix {
    (0..rows).map(|i| (0..columns).map(|j| element(i, j)).collect()).collect()
}

fn product(left: &Matrix, right: &Matrix) -> Matrix {
    let dot = |i: usize, j: usize| left[i].iter().zip(right).map(|(a, row)| a * row[j]).sum();
    matrix(left.len(), right[0].len(), dot)
}
