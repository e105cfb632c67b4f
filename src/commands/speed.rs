//! `ops` counts the operations of one forward pass, and `speed` times it.

use super::inference::{self, InferenceOptions, Table};
use crate::error::Result;
use crate::model::{Layer, LayerKind, Role};
use crate::os::outln;
use crate::report;
use crate::rng::{Purpose, Rng};
use crate::session::{Session, Store};
use std::path::Path;
use std::time::Instant;

/// Prints the floating-point operations of a forward pass. Like Darknet, counts only convolutions.
pub fn count_operations(cfg: &Path) -> Result<()> {
    let model = inference::read_model(cfg, Table::Inference)?;
    let of_layer = |layer: &Layer| match &layer.kind {
        LayerKind::Convolutional(conv) => {
            2 * conv.convolution.filter.weights.len as u128 * conv.convolved.size().area() as u128
        }
        LayerKind::Block(_) | LayerKind::Head(_) => layer.flops as u128,
        _ => 0,
    };
    let operations: u128 = model.layers.iter().map(of_layer).sum();
    outln!("Floating Point Operations: {operations}");
    outln!("Floating Point Operations: {:.2} Bn", operations as f64 / 1e9);
    Ok(())
}

/// Times `passes` forward passes after one for warm-up, without image loading or suppression.
pub fn run(inference: &InferenceOptions, passes: usize) -> Result<()> {
    let (model, images) = (inference.read_model()?, inference.batch.unwrap_or(1));
    let sizes = vec![model.net.input.size()];
    let mut session = match inference.weights {
        Some(_) => inference.open(&model, sizes, images)?,
        None => with_random_weights(inference.open_without_weights(&model, sizes, images)?)?,
    };
    let mut rng = Rng::new(0, Purpose::TestData, &[]);
    let noise: Vec<f32> = (0..images * model.net.input.elements()).map(|_| rng.unit()).collect();
    session.predict(bytemuck::cast_slice(&noise))?;
    let start = Instant::now();
    (0..passes).try_for_each(|_| session.predict(bytemuck::cast_slice(&noise)))?;
    let (seconds, evaluations) = (start.elapsed().as_secs_f64(), passes.saturating_mul(images));
    report::timing::print(&session);
    outln!("\n{evaluations} evals, {seconds:.6} Seconds");
    outln!("Speed: {:.6} sec/eval", seconds / evaluations as f64);
    outln!("Speed: {:.6} Hz", evaluations as f64 / seconds);
    Ok(())
}

/// Sets random weights under which activations keep their magnitude from layer to layer. With the
/// initial rolling variance of 0 they overflow, and with 1 they sink to subnormals, which are slow.
fn with_random_weights(mut session: Session) -> Result<Session> {
    session.initialize(0)?;
    for tensor in &session.model().clone().parameters.tensors {
        if matches!(tensor.role, Role::RollingVariances) {
            let variances = vec![1.0 / 3.0; tensor.param.len];
            session.backend().write(Store::Parameters, tensor.param.offset, &variances)?;
        }
    }
    Ok(session)
}
