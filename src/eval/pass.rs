//! Runs sessions over the loader's evaluation images.

use crate::error::{Error, Result};
use crate::loader::{EvaluationBatch, Incident, Pass};
use crate::session::Session;
use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::{panic, thread};

/// An image whose outputs a session holds.
#[derive(Clone, Copy)]
pub struct Predicted<'a> {
    pub session: &'a Session,
    /// Its place in the session's batch.
    pub slot: usize,
    /// Its place in the data set.
    pub image: usize,
}

pub type Visit<'a> = &'a mut dyn FnMut(Predicted<'_>) -> Result<()>;

/// Visits the images in order and on this thread, while the sessions take turns at the batches.
/// An image that can no longer be read is reported and left out; if most are, the pass fails.
/// It breaks if the pass was stopped.
pub fn predict_all(
    sessions: &mut [Session],
    mut pass: Pass<'_>,
    report: &mut dyn FnMut(Incident),
    visit: Visit<'_>,
) -> Result<ControlFlow<()>> {
    let (total, mut visited) = (pass.images_left(), 0);
    predict_readable(sessions, &mut pass, report, &mut |predicted| {
        visited += 1;
        visit(predicted)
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

fn predict_readable(
    sessions: &mut [Session],
    pass: &mut Pass<'_>,
    report: &mut dyn FnMut(Incident),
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
                oldest.join().unwrap_or_else(|fault| panic::resume_unwind(fault));
            visit_each(session, &images?, visit)?;
            idle.push(session);
        }
    })
}

/// Frees the batch's slot, and gives each readable image's place in the batch and in the set.
fn predict(session: &mut Session, batch: EvaluationBatch) -> Result<Vec<(usize, usize)>> {
    session.predict(batch.planes())?;
    Ok(batch.images.clone().enumerate().filter(|&(_, image)| batch.readable(image)).collect())
}

fn visit_each(session: &Session, images: &[(usize, usize)], visit: Visit<'_>) -> Result<()> {
    images.iter().try_for_each(|&(slot, image)| visit(Predicted { session, slot, image }))
}
