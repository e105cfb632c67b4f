//! Runs the forward pass, and copies the results to the `layer.output` buffers that C can access.

use super::arguments::int;
use super::c_types::Layer;
use super::describe;
use super::heap::CArray;
use super::inference_session::InferenceSession;
use crate::detect::Network;
use crate::error::Result;
use crate::geometry::Size;
use crate::objective::Head;
use std::sync::Arc;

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
    floats: CArray<f32>,
}

impl ForwardPass {
    /// The output buffers are empty until `set_batch` is called.
    pub fn new(mut inference: InferenceSession) -> Result<Self> {
        let (session, mut outputs) = (inference.current()?, Vec::new());
        let model = Arc::clone(session.model());
        for (layer, source) in model.layers.iter().enumerate() {
            if session.output(layer).is_some() {
                let head =
                    session.heads().map(|(head, _)| head).find(|head| head.layer == layer).cloned();
                let floats_per_image =
                    head.as_ref().map_or(source.output.elements(), Head::outputs_per_image);
                outputs.push(Output { layer, head, floats_per_image, floats: CArray::zeroed(0)? });
            }
        }
        let layers = CArray::from_items(model.layers.iter().map(describe::layer_to_c))?;
        let input_len = model.net.input.elements();
        Ok(Self { session: inference, layers, input_len, outputs, replaced: Vec::new() })
    }

    pub fn set_batch(&mut self, batch: usize) -> Result<()> {
        self.grow_outputs(batch)?;
        self.layers.iter_mut().for_each(|layer| layer.batch = int(batch));
        Ok(())
    }

    pub fn clear_outputs(&mut self) {
        self.outputs.iter_mut().for_each(|output| output.floats.fill(0.0));
    }

    pub fn last_output(&self) -> *mut f32 {
        self.outputs.last().map(|last| last.floats.as_raw()).unwrap_or_default()
    }

    fn grow_outputs(&mut self, images: usize) -> Result<()> {
        for output in &mut self.outputs {
            let needed = images * output.floats_per_image;
            if output.floats.len() < needed {
                // With doubling, the replaced buffers together are smaller than the current one.
                let larger = CArray::zeroed(needed.max(2 * output.floats.len()))?;
                self.replaced.push(std::mem::replace(&mut output.floats, larger));
                self.layers[output.layer].output = output.floats.as_raw();
            }
        }
        Ok(())
    }
}

impl Network for ForwardPass {
    /// The size is always the cfg's, as C's `layer` describes it.
    fn prepare(&mut self, _: Size, images: usize) -> Result<usize> {
        self.session.for_batch(images).map(|_| images)
    }

    fn forward(&mut self, planes: &[f32]) -> Result<()> {
        let images = planes.len() / self.input_len;
        let session = self.session.for_batch(images)?;
        session.set_input_size(session.model().net.input.size())?;
        session.forward(planes)?;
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
    fn outputs(&self, image: usize) -> impl Iterator<Item = (&Head, &[f32])> {
        self.outputs.iter().filter_map(move |output| {
            let floats = output.floats.chunks_exact(output.floats_per_image).nth(image)?;
            Some((output.head.as_ref()?, floats))
        })
    }
}
