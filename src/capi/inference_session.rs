//! An inference session that is rebuilt when the batch size changes, or after a `fork`.

use crate::detect::letterbox;
use crate::error::{Error, Result};
use crate::model::Model;
use crate::os;
use crate::report::warn;
use crate::session::{Blueprint, Device, Inference, InputFormat, Session, Store, Workload};
use std::mem::ManuallyDrop;
use std::sync::Arc;

pub struct InferenceSession {
    /// A forked child lacks the session's threads, so it must not run or drop the session.
    session: ManuallyDrop<Session>,
    owner_pid: u32,
    pub device: Device,
    inference: Inference,
}

impl InferenceSession {
    /// Builds a session for a batch of `images`. The caller must initialise or load its weights.
    pub fn new(model: Arc<Model>, device: Device, images: usize) -> Result<Self> {
        let keep_outputs = std::env::var_os("DARKNET_KEEP_OUTPUTS").is_some_and(|keep| keep == "1");
        let (sizes, input) =
            (letterbox(&model.net).input_sizes(model.net.input.size()), InputFormat::Planes);
        Self::build(model, device, Inference { sizes, images, input, keep_outputs }, true)
    }

    /// `warns` prints the warnings. It is false for a rebuild, which would repeat them.
    fn build(model: Arc<Model>, device: Device, inference: Inference, warns: bool) -> Result<Self> {
        let workload = Workload { training: None, inference: Some(inference.clone()) };
        let backend = device.open()?;
        let build_session = || {
            let mut blueprint = Blueprint::new(Arc::clone(&model), backend, workload)?;
            blueprint.warnings().iter().filter(|_| warns).for_each(warn);
            require_memory(blueprint.footprint().host)?;
            let mut session = blueprint.build()?;
            session.backend().warnings().iter().filter(|_| warns).for_each(warn);
            Ok(session)
        };
        let add_batch_size = |error: Error| {
            Error::new(format!("cannot run a batch of {}: {error}", inference.images))
        };
        let session = ManuallyDrop::new(build_session().map_err(add_batch_size)?);
        Ok(Self { session, owner_pid: std::process::id(), device, inference })
    }

    pub fn current(&mut self) -> Result<&mut Session> {
        self.for_batch(self.inference.images)
    }

    /// Returns a session for a batch of `images`. If rebuilding fails, the old session is kept.
    pub fn for_batch(&mut self, images: usize) -> Result<&mut Session> {
        if images != self.inference.images || self.is_in_forked_child() {
            let (model, inference) =
                (self.session.model(), Inference { images, ..self.inference.clone() });
            let mut next = Self::build(Arc::clone(model), self.device, inference, false)?;
            copy_parameters(&mut self.session, &mut next.session)?;
            *self = next;
        }
        Ok(&mut self.session)
    }

    fn is_in_forked_child(&self) -> bool {
        self.owner_pid != std::process::id()
    }
}

impl Drop for InferenceSession {
    fn drop(&mut self) {
        if !self.is_in_forked_child() {
            // SAFETY: this is the session's last use.
            unsafe { ManuallyDrop::drop(&mut self.session) }
        }
    }
}

/// Fails unless `bytes` of memory are free. Otherwise the OS would overcommit and later kill the
/// caller's process, or a small allocation would fail and abort it.
fn require_memory(bytes: usize) -> Result<()> {
    let mappable = os::free_address_space().map_or(u64::MAX, |free| free.bytes);
    let free = os::free_memory().bytes.min(mappable) as usize;
    if bytes > free {
        let cause = format!("it needs {} MiB, but {} MiB are free", bytes >> 20, free >> 20);
        return Err(Error::new(cause).remedy("lower the batch, or the size in the cfg"));
    }
    Ok(())
}

fn copy_parameters(from: &mut Session, to: &mut Session) -> Result<()> {
    const CHUNK_FLOATS: usize = 1 << 14;
    let (floats, mut buffer) = (from.model().parameters.floats, vec![0.0; CHUNK_FLOATS]);
    for offset in (0..floats).step_by(CHUNK_FLOATS) {
        let chunk = &mut buffer[..CHUNK_FLOATS.min(floats - offset)];
        from.backend().read(Store::Parameters, offset, chunk)?;
        to.backend().write(Store::Parameters, offset, chunk)?;
    }
    Ok(())
}
