//! `detector train` and `detector plan`.

use super::json_output::Destination;
use crate::collective::World;
use crate::error::{Error, Result, Warning};
use crate::format::cfg::Cfg;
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
    let Inputs { model, data, cfg, cfg_to_save } = read_inputs(options, &mut setup_reporter)?;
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
    let record = world.is_root().then(|| job.record(&cfg, world.ranks())).transpose()?;
    job.check_release().iter().for_each(|note| setup_reporter.observe(Event::Warning(note)));
    let plan = Plan::new(&job, &starting_point, &world, Reporter::bytes(&job))?;
    plan.notes.iter().for_each(|note| setup_reporter.observe(Event::Warning(note)));
    if verbose {
        budget::print(&plan);
        print_recipe(&job, &plan.timetable);
        outln!("Seed: {}", starting_point.seed);
    }
    plan.refusal.clone().map_or(Ok(()), Err)?;
    if let Some(text) = cfg_to_save.filter(|_| world.is_root()) {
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
    let reporter = record
        .map(|record| Reporter::open(&job, &plan, &names, &starting_point, &record, wants_to_stop));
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
    let Inputs { model, data, .. } = read_inputs(options, &mut setup_reporter)?;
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

struct Inputs {
    model: Arc<Model>,
    data: DataFile,
    cfg: Cfg,
    /// The cfg's text, if no file has it.
    cfg_to_save: Option<String>,
}

fn read_inputs(options: &TrainOptions, observer: &mut dyn Observer) -> Result<Inputs> {
    let mut data = DataFile::read(&options.data)?;
    data.default_names_to(&options.cfg);
    data.check_training()?;
    data.backup.extend(&options.name);
    let (mut cfg, mut cfg_to_save) = match &options.repeats {
        Some(record) => {
            (Cfg::parse(&options.cfg, record.cfg.as_bytes())?, Some(record.cfg.clone()))
        }
        None => import::read_training_cfg(&options.cfg, &data, options.overrides)?,
    };
    if !options.settings.is_empty() {
        let own = BackupNames::new(&data.backup, &options.cfg).cfg();
        if own
            .canonicalize()
            .is_ok_and(|own| options.cfg.canonicalize().is_ok_and(|cfg| cfg == own))
        {
            let error =
                Error::new("the run's own cfg would replace this one").in_file(&options.cfg);
            return Err(error.remedy("with -set, give the run a folder of its own with -name"));
        }
        options.settings.iter().for_each(|(key, value)| cfg.sections[0].set(key, value));
        cfg_to_save = Some(cfg.to_text());
    }
    let model = Model::from_cfg(&cfg)?;
    model.warnings.iter().for_each(|warning| observer.observe(Event::Warning(warning)));
    check_network(&model)?;
    options.settings.iter().try_for_each(|(key, _)| cfg.check_was_read(key))?;
    Ok(Inputs { model: Arc::new(model), data, cfg, cfg_to_save })
}

/// Saves the cfg or the names of a run that has no such file, whose weights need both.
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
