//! `ops` counts the operations of one forward pass, and `speed` times it, or whole frames.

use super::inference::{self, InferenceOptions, Table};
use crate::detect::{Detector, Input};
use crate::error::Result;
use crate::geometry::Size;
use crate::image::Picture;
use crate::model::{Layer, LayerKind, Model, Role};
use crate::os::outln;
use crate::report;
use crate::rng::{Purpose, Rng};
use crate::session::{Images, Session, Store};
use std::path::Path;
use std::sync::Arc;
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

/// Times `passes` forward passes, without image loading or suppression.
pub fn run(inference: &InferenceOptions, passes: usize) -> Result<()> {
    let model = inference.read_model()?;
    let mut session = open(inference, &model, model.net.input.size())?;
    let mut rng = Rng::new(0, Purpose::TestData, &[]);
    let bytes = session.inference_batch() * model.net.input.elements() * size_of::<f32>();
    bytemuck::cast_slice_mut(&mut session.input_buffer()?[..bytes]).fill_with(|| rng.unit());
    time(&mut session, passes, |session| {
        session.predict_boxes(Images::Buffered(bytes), std::iter::empty())
    })
}

/// Times `passes` detections in an image, as in a frame of video: from its pixels to its boxes.
pub fn run_on_frames(
    inference: &InferenceOptions,
    passes: usize,
    image: &Path,
    threshold: f32,
) -> Result<()> {
    let model = inference.read_model_for_images()?;
    let (frame, warning) = Picture::open(image, model.net.input.channels)?;
    warning.iter().for_each(report::warn);
    let mut detector = Detector::new(&model, inference.detection(&model, threshold)?);
    let mut session = open(inference, &model, detector.input_size(frame.size()))?;
    let images = session.inference_batch();
    time(&mut session, passes, |session| {
        detector.predict(session, std::iter::repeat_n(Input::Frame(&frame), images))?;
        for image in 0..images {
            std::hint::black_box(detector.boxes(session, image, frame.size()));
        }
        Ok(())
    })?;
    let found = detector.boxes(&session, 0, frame.size()).iter();
    let (candidates, kept) = (found.len(), found.filter(|found| found.best().is_some()).count());
    outln!("{kept} boxes kept of {candidates}");
    Ok(())
}

fn open(inference: &InferenceOptions, model: &Arc<Model>, size: Size) -> Result<Session> {
    let (sizes, images) = (vec![size], inference.batch.unwrap_or(1));
    match inference.weights {
        Some(_) => inference.open(model, sizes, images),
        None => with_random_weights(inference.open_without_weights(model, sizes, images)?),
    }
}

/// Calls `pass` once for warm-up, and then `passes` times, and prints its speed.
fn time(
    session: &mut Session,
    passes: usize,
    mut pass: impl FnMut(&mut Session) -> Result<()>,
) -> Result<()> {
    pass(session)?;
    let start = Instant::now();
    (0..passes).try_for_each(|_| pass(session))?;
    let seconds = start.elapsed().as_secs_f64();
    let evaluations = passes.saturating_mul(session.inference_batch());
    report::timing::print(session);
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
