//! Builds a trainer from a plan: allocates the memory, and loads the initial weights and state.

use super::divergence::DivergenceMonitor;
use super::feed::Prefetcher;
use super::names::Checkpoint;
use super::replicas::Replicas;
use super::saver::Saver;
use super::snapshot::{restore_history, restore_optimiser};
use super::validation::Validation;
use super::{Backup, Event, History, Job, Observer, Plan, StartingPoint, Trainer};
use crate::collective::World;
use crate::error::{Error, Result, Warning};
use crate::format::state::Record;
use crate::os;
use crate::recipe::state_code;
use crate::session::{Blueprint, Coverage};

impl<'a> Trainer<'a> {
    /// `backup` is `Some` only on the root rank (MPI rank 0), which writes the checkpoints.
    pub fn new(
        job: &'a Job,
        mut plan: Plan,
        starting_point: StartingPoint,
        backup: Option<Backup>,
        world: World,
        observer: &'a mut dyn Observer,
    ) -> Result<Self> {
        if job.options.benchmark_layers {
            plan.blueprints[0].time_steps();
        }
        let (timetable, slots) = (plan.timetable, plan.choice.slots);
        if world.broadcast(timetable.iterations)? != timetable.iterations {
            let cause =
                format!("rank {} has another number of iterations than rank 0", world.rank());
            return Err(Error::new(cause).remedy("give every rank the same files and flags"));
        }
        let mut progress = |done, total| observer.observe(Event::Tuning { done, total });
        let build = |blueprint: Blueprint| blueprint.build_with_progress(&mut progress);
        let watchdog = job.watch_start()?;
        let sessions = plan.blueprints.into_iter().map(build).collect::<Result<_>>()?;
        drop(watchdog);
        let mut replicas =
            Replicas::new(&job.devices, sessions, world.clone(), job.options.owns_process)?;
        // Warnings about layers that cuDNN cannot run appear only once the session is built.
        let backend_warnings = replicas.first().backend().warnings();
        for warning in replicas.warnings().iter().chain(&backend_warnings) {
            observer.observe(Event::Warning(warning));
        }
        let mut loader = plan.loader.start()?;
        loader.pin_with(|slots| replicas.first().backend().pin(slots));
        let completed = starting_point.completed.iterations;
        let settings = Record {
            seed: starting_point.seed,
            batch: timetable.batch as u64,
            asked_subdivisions: job.model.net.subdivisions as u64,
            subdivisions: timetable.subdivisions as u64,
            validation_fingerprint: Validation::fingerprint(job),
            epoch_images: job
                .model
                .net
                .length
                .epochs()
                .map_or(0, |_| job.training_set.len() as u64),
            optimizer: state_code(job.model.recipe.optimizer),
            ..Record::default()
        };
        let mut trainer = Self {
            job,
            observer,
            feed: Prefetcher::new(loader, slots, timetable.clone(), world.clone()),
            timetable,
            replicas,
            validation: Validation::new(job, &world),
            saver: backup.map(|backup| Saver::new(backup, settings, &starting_point)),
            world,
            history: History::default(),
            divergence: DivergenceMonitor::default(),
            completed,
            started_at: completed,
            last_saved_iteration: completed,
            hours_left: None,
        };
        trainer.load_starting_point(starting_point)?;
        if trainer.saver.as_ref().is_some_and(|saver| saver.backup.owns(Checkpoint::Last)) {
            trainer.note_checkpoint();
        }
        Ok(trainer)
    }

    fn load_starting_point(&mut self, starting_point: StartingPoint) -> Result<()> {
        self.warn_of_unused_checkpoint(self.completed);
        let why_not_comparable = self.evaluate_earlier_best()?;
        if let Some(saver) = &self.saver {
            let session = self.replicas.first();
            session.initialize(starting_point.seed)?;
            session.backend().set_loss_scale([self.job.model.loss_scales().start, 0.0])?;
            session.moments_start = self.completed;
            if let (Some(path), Some(mut weights)) =
                (&self.job.options.weights, starting_point.weights)
            {
                weights.match_classes(&self.job.model, &self.job.names);
                let loaded = session.load(&weights)?;
                self.observer.observe(Event::WeightsLoaded(path, &loaded));
                loaded
                    .warnings
                    .iter()
                    .for_each(|found| self.observer.observe(Event::Warning(found)));
            }
            if let Some(state) = &starting_point.state {
                restore_optimiser(
                    state,
                    self.completed,
                    self.timetable.iterations,
                    session,
                    self.observer,
                )?;
                self.history = restore_history(state, saver.settings.validation_fingerprint)?;
            }
            // Rename `_best.weights` only after loading, since this run may start from that file.
            if let Some(reason) = why_not_comparable {
                let kept = os::rename_to_old_name(&saver.backup.names.weights(Checkpoint::Best))?;
                let note = reason.remedy(format!("it is kept as {}", kept.display()));
                self.observer.observe(Event::Warning(&note));
            }
        }
        self.replicas.broadcast()
    }

    /// Warns if a `_last.weights` exists that this run does not resume from: a common oversight.
    fn warn_of_unused_checkpoint(&mut self, start: u64) {
        let Some(Saver { backup, .. }) = &self.saver else { return };
        let last = backup.names.weights(Checkpoint::Last);
        if last.is_file()
            && !backup.owns(Checkpoint::Last)
            && self.job.options.weights.as_ref() != Some(&last)
        {
            let cause =
                format!("this run starts at iteration {start}, and will set this file aside");
            let note = Warning::new(cause).in_file(&last);
            let note = note.remedy("to go on from it, name it after the cfg");
            self.observer.observe(Event::Warning(&note));
        }
    }

    /// A resumed run must beat `_best.weights` to replace it, so this evaluates that file if its
    /// score is unknown. If it cannot be compared, returns the reason, and the caller renames it.
    fn evaluate_earlier_best(&mut self) -> Result<Option<Warning>> {
        let Some(validation) = &mut self.validation else { return Ok(None) };
        let unscored = self.saver.as_ref().filter(|saver| saver.best_score.is_none());
        let best = unscored.map(|saver| saver.backup.names.weights(Checkpoint::Best));
        let best = best.filter(|best| best.is_file());
        let fault = best.as_ref().and_then(|best| match self.completed {
            0 => Some(Warning::new("this file is from an earlier run").in_file(best)),
            _ => self.replicas.first().load_weights(best, Coverage::Checkpoint).err(),
        });
        if self.world.broadcast((best.is_some() && fault.is_none()).into())? == 0 {
            return Ok(fault);
        }
        self.replicas.broadcast()?;
        let summary = validation.run(&mut self.replicas, &mut self.feed.loader, self.observer)?;
        if let (Some(summary), Some(best), Some(saver)) = (summary, best, &mut self.saver) {
            let score = Validation::score(&summary, self.job.model.recipe.best_metric);
            self.observer.observe(Event::EarlierBestEvaluated { weights: &best, score });
            saver.best_score = Some(score);
        }
        Ok(None)
    }
}
