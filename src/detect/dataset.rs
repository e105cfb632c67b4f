//! Runs the detector over a data set, which the loader's threads decode and resize.

use super::{DetectionSettings, Detections, Detector};
use crate::error::{Error, Result};
use crate::loader::{
    Dataset, EvaluationBatch, EvaluationFeed, EvaluationPass, Loader, LoaderWarning,
};
use crate::model::Model;
use crate::session::Session;
use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::{panic, thread};

/// Called with a session, an image's index in its batch, and its index in the data set.
type Visit<'a> = &'a mut dyn FnMut(&Session, usize, usize) -> Result<()>;

impl DetectionSettings {
    /// Describes the batches, of `images` images each, that [`Detector::detect_all`] needs loaded.
    pub fn feed(&self, model: &Model, dataset: &Arc<Dataset>, images: usize) -> EvaluationFeed {
        let (size, channels) = (model.net.input.size(), model.net.input.channels);
        EvaluationFeed::new(Arc::clone(dataset), size, channels, self.fit, images)
    }
}

impl Detector {
    /// Calls `visit` on this thread with each image's index and boxes, in the loader's
    /// order. Batches are spread over `sessions`, each a copy of the network on one device. An
    /// unreadable image is reported and skipped; if most are, this fails. Returns `Break` if
    /// `wants_to_stop` ended it.
    pub fn detect_all(
        &mut self,
        sessions: &mut [Session],
        loader: &mut Loader,
        report: &mut dyn FnMut(LoaderWarning),
        wants_to_stop: &dyn Fn() -> bool,
        mut visit: impl FnMut(usize, &Detections) -> Result<()>,
    ) -> Result<ControlFlow<()>> {
        let dataset = Arc::clone(loader.evaluation_set());
        let mut pass = loader.evaluation(0..dataset.len(), wants_to_stop);
        let (total, mut visited) = (dataset.len(), 0);
        predict_readable(sessions, &mut pass, report, &mut |session, batch_index, image| {
            visited += 1;
            visit(image, self.boxes(session, batch_index, dataset.size(image)))
        })?;
        if pass.was_stopped() {
            return Ok(ControlFlow::Break(()));
        }
        let unreadable = total - visited;
        if unreadable > visited {
            let cause = format!("{unreadable} of the {total} images to evaluate cannot be read");
            return Err(Error::new(cause).remedy("`darknet detector check` lists what is wrong"));
        }
        Ok(ControlFlow::Continue(()))
    }
}

fn predict_readable(
    sessions: &mut [Session],
    pass: &mut EvaluationPass<'_>,
    report: &mut dyn FnMut(LoaderWarning),
    visit: Visit<'_>,
) -> Result<()> {
    if let [session] = sessions {
        while let Some(batch) = pass.next(report)? {
            let images = predict(session, batch)?;
            visit_each(session, &images, visit)?;
        }
        return Ok(());
    }
    thread::scope(|scope| {
        let (mut idle, mut busy): (Vec<_>, _) = (sessions.iter_mut().collect(), VecDeque::new());
        loop {
            while let Some(session) = idle.pop() {
                let Some(batch) = pass.next(report)? else { break };
                busy.push_back(scope.spawn(move || (predict(session, batch), session)));
            }
            let Some(oldest) = busy.pop_front() else { return Ok(()) };
            let (images, session) =
                oldest.join().unwrap_or_else(|payload| panic::resume_unwind(payload));
            visit_each(session, &images?, visit)?;
            idle.push(session);
        }
    })
}

/// Runs the forward pass and returns the batch's buffer to the loader. Returns each readable
/// image's index in the batch and in the data set.
fn predict(session: &mut Session, batch: EvaluationBatch) -> Result<Vec<(usize, usize)>> {
    session.set_input_size(batch.size)?;
    session.predict(batch.planes())?;
    Ok(batch
        .images
        .iter()
        .copied()
        .enumerate()
        .filter(|&(place, _)| batch.readable[place])
        .collect())
}

fn visit_each(session: &Session, images: &[(usize, usize)], visit: Visit<'_>) -> Result<()> {
    images.iter().try_for_each(|&(batch_index, image)| visit(session, batch_index, image))
}
