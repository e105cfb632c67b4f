//! `detector train` and `detector plan`.

use super::json_output::Destination;
use crate::collective::World;
use crate::error::{Result, Warning};
use crate::format::data::DataFile;
use crate::import;
use crate::model::Model;
use crate::os::{self, outln};
use crate::report::training::{Reporter, SetupReporter, print_recipe};
use crate::report::{budget, network, timing};
use crate::session::budget::Budget;
use crate::session::{Device, Session};
use crate::train::{Backup, BackupNames, Ending, Event, Job, Observer, Plan, StartingPoint};
use crate::train::{Progress, Summary, TrainOptions, Trainer, check_network};
use std::fs;
use std::path::Path;
use std::sync::Arc;

/// Trains. Both callbacks run on this thread. `wants_to_stop` is also polled within an iteration or
/// an evaluation; when it returns true, `NAME_last.weights` is saved and the run returns.
pub fn run(
    options: &TrainOptions,
    after_iteration: &mut dyn FnMut(&Progress),
    wants_to_stop: &dyn Fn() -> bool,
) -> Result<Summary> {
    let world = World::join()?;
    let verbose = world.is_root() && !options.quiet;
    let mut setup_reporter =
        SetupReporter::for_training(world.is_root(), options.quiet, wants_to_stop);
    let (model, data, imported_cfg) = read_inputs(options, &mut setup_reporter)?;
    let names = BackupNames::new(&data.backup, &options.cfg);
    if verbose {
        network::print_banner(options.devices(&world).0[0]);
        outln!("{}", names.base.display());
        network::print_table(&model, true);
    }
    let starting_point = StartingPoint::find(options, &model, &names, &world, &mut setup_reporter)?;
    let backup =
        world.is_root().then(|| Backup::open(names.clone(), &mut setup_reporter)).transpose()?;
    let job =
        Job::open(options.clone(), model, data, &starting_point, &world, &mut setup_reporter)?;
    let plan = Plan::new(&job, &starting_point, &world, Reporter::bytes(&job))?;
    plan.notes.iter().for_each(|note| setup_reporter.observe(Event::Warning(note)));
    if verbose {
        budget::print(&plan);
        print_recipe(&job, &plan.timetable);
        outln!("Seed: {}", starting_point.seed);
    }
    plan.refusal.clone().map_or(Ok(()), Err)?;
    if let Some(text) = imported_cfg.filter(|_| world.is_root()) {
        let class_names: String = job.names.iter().flat_map(|name| [name, "\n"]).collect();
        save_text(&names.cfg(), &text, &mut setup_reporter)?;
        if !class_names.is_empty() {
            save_text(&names.cfg().with_extension("names"), &class_names, &mut setup_reporter)?;
        }
        if verbose {
            outln!("The cfg for this run's weights: {}", names.cfg().display());
        }
    }

    let planned = plan.budget.clone();
    let reporter = world
        .is_root()
        .then(|| Reporter::open(&job, &plan, &names, &starting_point, wants_to_stop));
    let mut reporter = reporter.transpose()?;
    let observer: &mut dyn Observer = match &mut reporter {
        Some(reporter) => reporter,
        None => &mut setup_reporter,
    };
    let mut trainer = Trainer::new(&job, plan, starting_point, backup, world.clone(), observer)?;
    // Until now there was nothing to save, and a signal ended the process at once.
    if options.owns_process {
        os::catch_stop_signals();
    }
    let summary = trainer.run(after_iteration)?;
    if verbose {
        print_final_report(&job, trainer.sessions(), &planned, summary.ending);
    }
    world.finish();
    Ok(summary)
}

/// Prints the memory budget that `run` would use, and fails if it exceeds the available memory.
pub fn plan(options: &TrainOptions, json: Option<&Destination>) -> Result<()> {
    let inputs = [&options.data, &options.cfg].into_iter().chain(&options.weights).cloned();
    json.map_or(Ok(()), |json| json.prepare("peak_host_bytes", inputs.collect()))?;
    let verbose = json != Some(&Destination::StandardOutput);
    let (world, mut setup_reporter) = (World::alone(), SetupReporter::for_plan(verbose));
    let (model, data, _) = read_inputs(options, &mut setup_reporter)?;
    let names = BackupNames::new(&data.backup, &options.cfg);
    let starting_point = StartingPoint::find(options, &model, &names, &world, &mut setup_reporter)?;
    let job =
        Job::open(options.clone(), model, data, &starting_point, &world, &mut setup_reporter)?;
    let plan = Plan::new(&job, &starting_point, &world, Reporter::bytes(&job))?;
    plan.notes.iter().for_each(|note| setup_reporter.observe(Event::Warning(note)));
    if verbose {
        budget::print(&plan);
        print_recipe(&job, &plan.timetable);
    }
    json.map_or(Ok(()), |json| json.write(&budget::to_json(&plan)))?;
    plan.refusal.map_or(Ok(()), Err)
}

/// Also returns the text of the cfg, if it was made from a checkpoint.
fn read_inputs(
    options: &TrainOptions,
    observer: &mut dyn Observer,
) -> Result<(Arc<Model>, DataFile, Option<String>)> {
    let data = DataFile::read(&options.data)?;
    data.check_training()?;
    let (cfg, imported_cfg) = import::read_training_cfg(&options.cfg, &data, options.overrides)?;
    let model = Model::from_cfg(&cfg)?;
    model.warnings.iter().for_each(|warning| observer.observe(Event::Warning(warning)));
    check_network(&model)?;
    Ok((Arc::new(model), data, imported_cfg))
}

/// Saves the cfg or the names of a run from a checkpoint alone, whose weights need both.
fn save_text(path: &Path, text: &str, observer: &mut dyn Observer) -> Result<()> {
    if fs::read(path).is_ok_and(|earlier| earlier == text.as_bytes()) {
        return Ok(());
    } else if path.exists() {
        let kept = os::rename_to_old_name(path)?;
        let note = Warning::new("this file is not of this run").in_file(path);
        observer.observe(Event::Warning(&note.remedy(format!("it is kept as {}", kept.display()))));
    }
    os::write_atomically(path, |to| to.write_all(text.as_bytes()))
}

fn print_final_report(job: &Job, sessions: &mut [Session], planned: &Budget, ending: Ending) {
    if job.options.benchmark_layers {
        timing::print(&sessions[0]);
    }
    budget::print_measured(&planned.host, os::memory_use().peak_resident);
    for account in &planned.devices {
        let is_this_gpu = |device: &Device| matches!(device, Device::Cuda { index } if Some(*index) == account.device);
        let session = job.devices.iter().position(is_this_gpu).map(|i| &mut sessions[i]);
        if let Some(Ok(Some(memory))) = session.map(|session| session.backend().device_memory()) {
            budget::print_measured(account, memory.used as u64);
        }
    }
    if ending != Ending::Stopped {
        outln!(
            "If you want to train from the beginning, then use flag in the end of training \
             command: -clear "
        );
    }
}
