//! Runs the forward pass, and copies the results to the `layer.output` buffers that C can access.

use super::arguments::int;
use super::c_types::Layer;
use super::describe;
use super::heap::CArray;
use super::inference_session::InferenceSession;
use crate::error::Result;
use crate::model::LayerKind;
use crate::objective::Head;
use crate::session::Session;
use std::sync::Arc;

/// A logit whose probability is 0. It is finite, since some callers average outputs.
const BLANK_LOGIT: f32 = -1000.0;

pub struct ForwardPass {
    pub session: InferenceSession,
    pub layers: CArray<Layer>,
    /// The number of floats in one input image.
    input_len: usize,
    /// One buffer for each layer whose output the session keeps, in layer order.
    outputs: Vec<Output>,
    /// Output buffers that larger ones replaced. They stay allocated, since a copy of a `layer`, or
    /// another thread, may still point to them.
    replaced: Vec<CArray<f32>>,
}

/// The buffer behind one `layer.output`. It is separate from the session's memory, so it survives a
/// rebuilt session, and its address changes only when a batch is larger than any before.
struct Output {
    layer: usize,
    head: Option<Head>,
    floats_per_image: usize,
    /// The value from which no box is decoded.
    blank: f32,
    floats: CArray<f32>,
}

impl ForwardPass {
    /// The output buffers are empty until `set_batch` is called.
    pub fn new(mut inference: InferenceSession) -> Result<Self> {
        let (session, mut outputs) = (inference.current()?, Vec::new());
        let model = Arc::clone(session.model());
        for layer in 0..model.layers.len() {
            if session.output(layer).is_some() {
                let head =
                    session.heads().map(|(head, _)| head).find(|head| head.layer == layer).cloned();
                let floats_per_image = describe::output_floats(&model, layer);
                let holds_logits = matches!(&model.layers[layer].kind, LayerKind::Head(head) if head.options.selection.is_some());
                let (blank, floats) =
                    (if holds_logits { BLANK_LOGIT } else { 0.0 }, CArray::zeroed(0)?);
                outputs.push(Output { layer, head, floats_per_image, blank, floats });
            }
        }
        let layers =
            CArray::from_items((0..model.layers.len()).map(|i| describe::layer_to_c(&model, i)))?;
        let input_len = model.net.input.elements();
        Ok(Self { session: inference, layers, input_len, outputs, replaced: Vec::new() })
    }

    pub fn set_batch(&mut self, batch: usize) -> Result<()> {
        self.grow_outputs(batch)?;
        self.layers.iter_mut().for_each(|layer| layer.batch = int(batch));
        Ok(())
    }

    pub fn clear_outputs(&mut self) {
        self.outputs.iter_mut().for_each(|output| output.floats.fill(output.blank));
    }

    pub fn last_output(&self) -> *mut f32 {
        self.outputs.last().map(|last| last.floats.as_raw()).unwrap_or_default()
    }

    fn grow_outputs(&mut self, images: usize) -> Result<()> {
        for output in &mut self.outputs {
            let needed = images * output.floats_per_image;
            if output.floats.len() < needed {
                // With doubling, the replaced buffers together are smaller than the current one.
                let mut larger = CArray::zeroed(needed.max(2 * output.floats.len()))?;
                // Writing zeros would only make the pages resident.
                if output.blank != 0.0 {
                    larger.fill(output.blank);
                }
                self.replaced.push(std::mem::replace(&mut output.floats, larger));
                self.layers[output.layer].output = output.floats.as_raw();
            }
        }
        Ok(())
    }

    pub fn forward(&mut self, planes: &[f32]) -> Result<()> {
        self.run(planes.len() / self.input_len, |session| {
            session.predict(bytemuck::cast_slice(planes))
        })
    }

    /// Lets `predict` run a batch of `images`, at the cfg's size, which C's `layer` describes.
    pub fn run(
        &mut self,
        images: usize,
        predict: impl FnOnce(&mut Session) -> Result<()>,
    ) -> Result<()> {
        let session = self.session.for_batch(images)?;
        session.set_input_size(session.model().net.input.size())?;
        predict(session)?;
        self.grow_outputs(images)?;
        let session = self.session.current()?;
        for output in &mut self.outputs {
            let computed = session.output(output.layer).unwrap_or_default();
            output.floats[..computed.len()].copy_from_slice(computed);
        }
        Ok(())
    }

    /// Reads the `layer.output` buffers, not the session: some callers overwrite them with an
    /// average over frames before they ask for boxes.
    pub fn outputs(&self, image: usize) -> impl Iterator<Item = (&Head, &[f32])> {
        self.outputs.iter().filter_map(move |output| {
            let floats = output.floats.chunks_exact(output.floats_per_image).nth(image)?;
            Some((output.head.as_ref()?, floats))
        })
    }
}
