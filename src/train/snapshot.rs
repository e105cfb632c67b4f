//! Writes a session's optimiser state and history to a state file, and restores them.

use super::history::Series;
use super::{Event, History, Observer};
use crate::backend::Store;
use crate::error::{Result, Warning};
use crate::format::state::{Array, Record, StateFile, StateWriter};
use crate::recipe::{ALL_STATE, State, state_code};
use crate::session::Session;
use std::io::{self, Write};

/// A parameter of this magnitude overflows when it is squared.
const MAX_MAGNITUDE: f32 = 1e19;

const AVERAGE: State = State { store: Store::Average, array: Array::Average, batch_power: 0 };

/// The state of training after `iteration`, from which checkpoints are written.
pub struct Snapshot<'a> {
    pub session: &'a mut Session,
    pub iteration: u64,
    /// The number of images that have been trained on.
    pub images: u64,
    pub history: &'a History,
}

impl Snapshot<'_> {
    /// Whether every parameter is finite and below `MAX_MAGNITUDE`.
    pub fn has_valid_weights(&mut self) -> Result<bool> {
        let floats = self.session.capacity().floats(Store::Parameters);
        let mut buffer = [0.0; 8192];
        for offset in (0..floats).step_by(buffer.len()) {
            let length = buffer.len().min(floats - offset);
            self.session.backend().read(Store::Parameters, offset, &mut buffer[..length])?;
            if !buffer[..length].iter().all(|value| value.abs() < MAX_MAGNITUDE) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn write_state(&mut self, out: &mut dyn Write, record: Record) -> io::Result<()> {
        let delivers_average = self.session.delivers_average();
        let (holds_average, moments_start) = (delivers_average.into(), self.session.moments_start);
        let mut state = StateWriter::begin(out, Record { holds_average, moments_start, ..record })?;
        state.add_array(Array::LossHistory, bytemuck::cast_slice(self.history.losses.points()))?;
        state
            .add_array(Array::MapHistory, bytemuck::cast_slice(self.history.map.curve.points()))?;
        if let points @ [_, ..] = self.history.map50_95.curve.points() {
            state.add_array(Array::Map50To95History, bytemuck::cast_slice(points))?;
        }
        // Of the weights and their average, the state has the one that the weights file lacks.
        let model = self.session.model();
        let average = (self.session.is_averaging() && !delivers_average).then_some(AVERAGE);
        let arrays = model.recipe.optimizer_state().chain(average);
        if delivers_average {
            let floats = model.stored_floats(0..model.layers.len());
            self.session.write_live_weights(state.begin_array(Array::LiveWeights, floats)?)?;
        }
        for State { array, store, .. } in arrays {
            let floats = self.session.optimized_floats(store);
            if floats > 0 {
                self.session.write_optimized(state.begin_array(array, floats)?, store)?;
            }
        }
        if let Some(scale) = self.session.backend().loss_scale().map_err(io::Error::other)? {
            state.add_array(Array::LossScale, &scale)?;
        }
        state.finish()
    }
}

/// Loads the optimiser's state into a session that has loaded the weights file. The run goes on
/// after iteration `completed` of `iterations`.
pub fn restore_optimiser(
    state: &StateFile,
    completed: u64,
    iterations: u64,
    session: &mut Session,
    observer: &mut dyn Observer,
) -> Result<()> {
    if state.record().holds_average != 0 {
        if session.model().recipe.delivers_average() {
            session.start_averaging()?;
        }
        session
            .load_live_weights(&|offset, floats| state.read(Array::LiveWeights, offset, floats))?;
    }
    let recipe = &session.model().recipe;
    let same_len =
        |entry: &State| state.floats(entry.array) == session.optimized_floats(entry.store);
    let (mut arrays, mut moments_start) = (Vec::new(), completed);
    if state.record().optimizer == state_code(recipe.optimizer) && ALL_STATE.iter().all(same_len) {
        arrays.extend(ALL_STATE);
        moments_start = state.record().moments_start.min(completed);
    } else {
        let warning = Warning::new("the state is that of another optimiser or other layers");
        let warning = warning.in_file(state.path()).remedy("resuming with fresh momentum");
        observer.observe(Event::Warning(&warning));
    }
    // If the run was made longer, averaging starts later, and the saved average may not apply yet.
    let averages = !recipe.delivers_average()
        && recipe.average.is_some_and(|average| completed >= average.start(iterations));
    if averages && state.floats(Array::Average) > 0 && same_len(&AVERAGE) {
        arrays.push(AVERAGE);
        session.resume_averaging();
    }
    session.moments_start = moments_start;
    let batch_ratio = session.model().net.batch as f32 / state.record().batch.max(1) as f32;
    arrays.retain(|entry| state.floats(entry.array) > 0);
    for State { array, store, batch_power } in arrays {
        let factor = batch_ratio.powi(batch_power);
        session.load_optimized(store, &|offset, floats| {
            state.read(array, offset, floats)?;
            floats.iter_mut().for_each(|value| *value *= factor);
            Ok(())
        })?;
    }
    let mut scale = [0.0; 2];
    if state.floats(Array::LossScale) >= scale.len() {
        state.read(Array::LossScale, 0, &mut scale)?;
        session.backend().set_loss_scale(scale)?;
    }
    Ok(())
}

/// Reads the loss and mAP history. Drops the latest and best mAP if the validation setup changed.
pub fn restore_history(state: &StateFile, validation_fingerprint: u64) -> Result<History> {
    let (record, known) = (state.record(), |score: f32| (!score.is_nan()).then_some(score));
    let mut history = History { average_loss: known(record.average_loss), ..History::default() };
    read_series(state, Array::LossHistory, &mut history.losses)?;
    read_series(state, Array::MapHistory, &mut history.map.curve)?;
    read_series(state, Array::Map50To95History, &mut history.map50_95.curve)?;
    if record.validation_fingerprint == validation_fingerprint {
        (history.map.latest, history.map.best) = (known(record.map), known(record.best_map));
        if history.map.latest.is_some() && !history.map50_95.curve.points().is_empty() {
            history.map50_95.latest = Some(record.map50_95);
            history.map50_95.best = Some(record.best_map50_95);
        }
        history.evaluations_since_best = record.evaluations_since_best;
        history.best_epoch = record.best_epoch;
    }
    Ok(history)
}

fn read_series(state: &StateFile, array: Array, series: &mut Series) -> Result<()> {
    let (mut points, count) = ([[0.0; 2]; 512], state.floats(array) / 2);
    for first in (0..count).step_by(points.len()) {
        let length = points.len().min(count - first);
        state.read(array, 2 * first, points[..length].as_flattened_mut())?;
        points[..length].iter().for_each(|&pair| series.push(bytemuck::cast(pair)));
    }
    Ok(())
}
