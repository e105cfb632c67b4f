//! Chooses the settings with which a run fits in memory, and predicts its peak.

use super::estimator::{Layout, MemoryEstimator};
use super::{Job, StartingPoint, Subdivisions, Timetable, replicas};
use crate::collective::World;
use crate::error::{Error, Result, Warning};
use crate::geometry::Size;
use crate::loader::{Cache, CacheMode, LoaderPlan};
use crate::session::Blueprint;
use crate::session::budget::{self, Budget, Bytes, MemorySettings, Request};

/// Input sizes that are suggested to save memory are multiples of this, the usual largest stride.
const SIZE_STEP: usize = 32;

/// A planned run. None of the memory that it describes is allocated yet.
pub struct Plan {
    /// Each iteration's input size, and when to evaluate and save.
    pub timetable: Timetable,
    pub choice: MemorySettings,
    /// The predicted peak, against the memory that is available.
    pub budget: Budget,
    /// Warnings about settings that differ from those that the user asked for.
    pub notes: Vec<Warning>,
    /// Why the run cannot start, if it cannot.
    pub refusal: Option<Error>,
    /// The planned network of each device.
    pub blueprints: Vec<Blueprint>,
    pub loader: LoaderPlan,
}

impl Plan {
    /// `report_bytes` is the memory to reserve for reports, such as the chart.
    pub fn new(
        job: &Job,
        starting_point: &StartingPoint,
        world: &World,
        report_bytes: usize,
    ) -> Result<Self> {
        let _watchdog = job.watch_start()?;
        let mut notes = Vec::new();
        let first = first_subdivisions(job, starting_point, world, &mut notes)?;
        let (size, batch) = (job.model.net.input.size(), job.model.net.batch);
        let mut estimator = MemoryEstimator::new(job, starting_point, world, report_bytes, first)?;
        let mut request =
            estimator.request((first..=batch).filter(|n| batch.is_multiple_of(*n)).collect());
        let mut choice = budget::fit(&request, |choice| estimator.budget(size, choice))?;

        let max_over_ranks = world.max(choice.subdivisions as u64)? as usize;
        if max_over_ranks != choice.subdivisions {
            request.subdivisions = vec![max_over_ranks];
            choice = budget::fit(&request, |choice| estimator.budget(size, choice))?;
        }
        let budget = estimator.budget(size, &choice)?;
        let refusal = refusal(&budget, &choice, size, &mut estimator);
        if refusal.is_none() {
            notes.extend(reduction_warnings(job, &request, &choice, first));
        }
        let Layout { timetable, mut blueprints, loader } = estimator.into_layout(size, &choice)?;
        notes.extend(blueprints.iter_mut().flat_map(Blueprint::warnings));
        notes.extend(schedule_warnings(job, &timetable));
        notes.dedup();
        Ok(Self { timetable, choice, budget, notes, refusal, blueprints, loader })
    }
}

/// The smallest `subdivisions` to try. The search raises it until the run fits in memory.
fn first_subdivisions(
    job: &Job,
    starting_point: &StartingPoint,
    world: &World,
    notes: &mut Vec<Warning>,
) -> Result<usize> {
    let net = &job.model.net;
    let resumed = starting_point.subdivisions.filter(|&count| net.batch.is_multiple_of(count));
    let asked = match (job.options.subdivisions, resumed) {
        (Some(Subdivisions::Count(count)), _) if !net.batch.is_multiple_of(count) => {
            let cause = format!("-subdivisions {count} does not divide batch={}", net.batch);
            return Err(Error::new(cause).remedy("give a divisor, or `auto`"));
        }
        (Some(Subdivisions::Count(count)), _) | (_, Some(count)) => count,
        (Some(Subdivisions::Auto), None) => 1,
        (None, None) => net.subdivisions,
    };
    if job.options.subdivisions.is_none() && asked != net.subdivisions {
        let note = Warning::new(format!("using subdivisions={asked}, as the resumed run did"));
        notes.push(
            note.remedy(format!("pass -subdivisions {} to use the cfg's value", net.subdivisions)),
        );
    }
    let devices = job.devices.len() * world.ranks();
    let count = replicas::subdivisions_for(net.batch, asked, devices);
    if count != asked {
        notes.push(raised_warning(
            asked,
            count,
            &format!("to give each of {devices} devices work"),
        ));
    }
    Ok(count)
}

/// In a run by epochs, only the timetable tells whether `burn_in` and `steps` lie within it.
fn schedule_warnings(job: &Job, timetable: &Timetable) -> Vec<Warning> {
    let Some(epochs) = job.model.net.length.epochs() else { return Vec::new() };
    let (schedule, last) = (&job.model.recipe.schedule, timetable.iterations);
    let end = format!("epochs={epochs} ends at iteration {last}");
    let burn_in = schedule.share_reached(last).map(|share| {
        let burn_in = schedule.burn_in;
        let cause =
            format!("burn_in={burn_in}, and {end}, at only {share:.1e} of the learning rate");
        Warning::new(cause).remedy("for a run that learns, replace burn_in with warmup_epochs=3")
    });
    let step = schedule.step_after(last).map(|step| {
        Warning::new(format!("steps has {step}, and {end}"))
            .remedy("lower steps, or set policy=linear")
    });
    burn_in.into_iter().chain(step).map(|note| note.in_file(&job.model.path)).collect()
}

fn raised_warning(from: usize, to: usize, why: &str) -> Warning {
    Warning::new(format!(
        "subdivisions is raised from {from} to {to} {why}; batch norm then sees fewer images at \
         once, which changes results"
    ))
}

/// A warning for each setting that was changed to fit the memory.
fn reduction_warnings(
    job: &Job,
    request: &Request,
    choice: &MemorySettings,
    first: usize,
) -> Vec<Warning> {
    let mut notes = Vec::new();
    if choice.subdivisions != first && job.options.subdivisions != Some(Subdivisions::Auto) {
        notes.push(raised_warning(first, choice.subdivisions, "to fit the memory"));
    }
    if choice.workspace_limit < usize::MAX {
        notes.push(Warning::new(format!(
            "to fit the memory, a convolution gets at most {} of workspace, which takes longer",
            Bytes(choice.workspace_limit as u64)
        )));
    }
    let reduced = |what| Warning::new(format!("to fit the memory, {what}; results do not change"));
    if choice.recompute && !request.always_recompute {
        notes.push(reduced("activations are computed twice, which takes longer"));
    }
    if choice.workers < *request.workers.end() {
        notes.push(reduced("the loader has fewer threads"));
    }
    if request.tiles && !choice.tiles {
        notes.push(reduced("images are augmented on the CPU and not on the GPU"));
    }
    match choice.cache {
        _ if job.options.cache.is_none() => {}
        Cache::Off if request.cache != CacheMode::Off => notes.push(reduced("there is no cache")),
        Cache::Ram { bytes } if bytes < request.full_cache_bytes => {
            notes.push(reduced("only some of the images are cached"));
        }
        _ => {}
    }
    notes
}

/// If the budget does not fit, an error that says by how much, and which input size would fit.
fn refusal(
    budget: &Budget,
    smallest: &MemorySettings,
    size: Size,
    estimator: &mut MemoryEstimator<'_>,
) -> Option<Error> {
    let account = budget.accounts().find(|account| !account.fits())?;
    let (needed, free) = (Bytes(account.peak()), &account.available);
    let cause = format!(
        "training needs {needed} of {} memory even with subdivisions={}, and {} leaves {}",
        account.name(),
        smallest.subdivisions,
        free.bound,
        Bytes(free.bytes),
    );
    let more = format!("allow {} more", Bytes(account.peak() - free.bytes));
    let mut fits = |size| estimator.budget(size, smallest).is_ok_and(|budget| budget.fits());
    let remedy = match smaller_sizes(size).find(|&size| fits(size)) {
        Some(Size { width, height }) => format!("{more}, or set width={width} and height={height}"),
        None => format!("{more}; no smaller width and height would fit"),
    };
    Some(Error::new(cause).remedy(remedy))
}

/// Ever smaller sizes of about the same aspect ratio. Each is about an eighth smaller than the
/// last, and at least `SIZE_STEP`.
fn smaller_sizes(size: Size) -> impl Iterator<Item = Size> {
    let longest = size.width.max(size.height);
    let steps = std::iter::successors(Some(longest / SIZE_STEP), |&steps| {
        (steps > 1).then(|| steps * 7 / 8)
    });
    steps.skip(1).map(move |steps| {
        let side = |side: usize| ((side * steps + longest / 2) / longest).max(1) * SIZE_STEP;
        Size::new(side(size.width), side(size.height))
    })
}
