//! The mAP pass of a training run: built once, run many times, in memory that is known beforehand.

use super::{Difficult, LOWEST_SCORE, Predicted, Scorer, Settings, predict_all};
use crate::detect::{Finder, USUAL_NMS};
use crate::error::Result;
use crate::graph::Graph;
use crate::loader::{Dataset, Incident, Loader};
use crate::session::Session;
use std::ops::ControlFlow;
use std::path::Path;

#[derive(Debug)]
pub struct Evaluator {
    finder: Finder,
    difficult: Difficult,
    /// Holds what `run` has found, until its `finish`.
    pub scorer: Scorer,
}

impl Evaluator {
    /// See [`Scorer::new`] for `spill_folder`.
    pub fn new(
        graph: &Graph,
        dataset: &Dataset,
        difficult: Difficult,
        settings: Settings,
        spill_folder: &Path,
    ) -> Result<Self> {
        let scorer = Scorer::new(settings, dataset.most_truths() + difficult.most(), spill_folder);
        Ok(Self { finder: Finder::new(graph, LOWEST_SCORE, USUAL_NMS)?, difficult, scorer })
    }

    /// What `new` takes, however many sessions there are.
    pub fn bytes(graph: &Graph, dataset: &Dataset, difficult: &Difficult) -> usize {
        let classes = graph.detector().map_or(0, |options| options.classes);
        Finder::bytes(graph) + Scorer::bytes(classes, dataset.most_truths() + difficult.most())
    }

    /// Starts afresh, and scores the loader's evaluation set. `progress` hears how many images are
    /// done. It breaks if it was stopped.
    pub fn run(
        &mut self,
        sessions: &mut [Session],
        loader: &mut Loader,
        report: &mut dyn FnMut(Incident),
        progress: &mut dyn FnMut(usize),
        wants_to_stop: &dyn Fn() -> bool,
    ) -> Result<ControlFlow<()>> {
        self.scorer.clear();
        let dataset = loader.evaluation_set().clone();
        let pass = loader.evaluation(0..dataset.len(), wants_to_stop);
        predict_all(sessions, pass, report, &mut |Predicted { session, slot, image }| {
            let detections = self.finder.find(session, slot, dataset.size(image));
            let difficult = self.difficult.of(&dataset, image);
            self.scorer.add(image, detections, dataset.truths(image), difficult)?;
            progress(image + 1);
            Ok(())
        })
    }
}
