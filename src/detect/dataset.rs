//! Runs the detector over a data set, which the loader's threads decode and resize.

use super::{DetectionSettings, Detections, Detector, Input, Query};
use crate::error::{Error, Result};
use crate::image::Picture;
use crate::loader::{
    Dataset, EvaluationBatch, EvaluationFeed, EvaluationPass, Loader, LoaderPlan, LoaderWarning,
};
use crate::model::Model;
use crate::session::Session;
use std::collections::VecDeque;
use std::ops::{ControlFlow, Range};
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
    /// Like `detect_all`, with a loader of its own.
    pub fn detect_set(
        &mut self,
        session: &mut Session,
        dataset: &Arc<Dataset>,
        report: &mut dyn FnMut(LoaderWarning),
        wants_to_stop: &dyn Fn() -> bool,
        mut visit: impl FnMut(usize, &Detections) -> Result<()>,
    ) -> Result<ControlFlow<()>> {
        if self.settings.tiling.is_none() {
            let feed = self.settings.feed(session.model(), dataset, session.inference_batch());
            let mut loader = LoaderPlan::new(None, Some(feed)).start()?;
            let sessions = std::slice::from_mut(session);
            return self.detect_all(sessions, &mut loader, report, wants_to_stop, visit);
        }
        // Tiles need the pixels that the loader's resizing would drop.
        let mut readable = 0;
        for image in 0..dataset.len() {
            if wants_to_stop() {
                return Ok(ControlFlow::Break(()));
            }
            let path = dataset.path(image);
            match Picture::open(&path, session.model().net.input.channels) {
                Ok((picture, _)) => {
                    visit(image, self.detect(session, Input::Picture(&picture))?)?;
                    readable += 1;
                }
                Err(warning) => {
                    report(LoaderWarning { warning, unreadable: Some(path.to_owned()) })
                }
            }
        }
        check_readable(readable, dataset.len()).map(ControlFlow::Continue)
    }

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
        let (total, mut visited) = (loader.evaluation_set().len(), 0);
        let count = |image, detections: &Detections| {
            visited += 1;
            visit(image, detections)
        };
        match self.detect_some(sessions, loader, 0..total, report, wants_to_stop, count)? {
            ControlFlow::Continue(()) => check_readable(visited, total).map(ControlFlow::Continue),
            stopped => Ok(stopped),
        }
    }

    /// Like `detect_all`, for only these `images`, of which any number may be unreadable.
    pub fn detect_some(
        &mut self,
        sessions: &mut [Session],
        loader: &mut Loader,
        images: Range<usize>,
        report: &mut dyn FnMut(LoaderWarning),
        wants_to_stop: &dyn Fn() -> bool,
        mut visit: impl FnMut(usize, &Detections) -> Result<()>,
    ) -> Result<ControlFlow<()>> {
        let dataset = Arc::clone(loader.evaluation_set());
        let mut pass = loader.evaluation(images, wants_to_stop);
        let (query, sizes) = (self.query(), &*dataset);
        let predict = |session: &mut Session, batch| predict(session, query, sizes, batch);
        predict_readable(
            sessions,
            &mut pass,
            &predict,
            report,
            &mut |session, batch_index, image| {
                visit(image, self.boxes(session, batch_index, dataset.size(image)))
            },
        )?;
        Ok(if pass.was_stopped() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }
}

/// Fails if only a minority of the `total` images could be read.
pub fn check_readable(readable: usize, total: usize) -> Result<()> {
    let unreadable = total - readable;
    if unreadable > readable {
        let cause = format!("{unreadable} of the {total} images to evaluate cannot be read");
        return Err(Error::new(cause).remedy("`darknet detector check` lists what is wrong"));
    }
    Ok(())
}

fn predict_readable(
    sessions: &mut [Session],
    pass: &mut EvaluationPass<'_>,
    predict: &(impl Fn(&mut Session, EvaluationBatch) -> Result<Vec<(usize, usize)>> + Sync),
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
fn predict(
    session: &mut Session,
    query: Query,
    dataset: &Dataset,
    batch: EvaluationBatch,
) -> Result<Vec<(usize, usize)>> {
    session.set_input_size(batch.size)?;
    query.predict(
        session,
        batch.planes(),
        batch.images.iter().map(|&image| dataset.size(image)),
    )?;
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
