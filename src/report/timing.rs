//! Prints the time that each layer, kind of op and convolution takes, for `-benchmark_layers`.

use crate::ops::Pass;
use crate::os::outln;
use crate::session::{ConvolutionShape, Session, StepTime};
use std::collections::BTreeMap;

#[derive(Default)]
struct Row {
    ops: Vec<&'static str>,
    /// The runs of all programs that have a step in the row, and the last of those programs.
    runs: u32,
    program: Option<usize>,
    flops: f64,
    seconds: f64,
}

impl Row {
    fn of<'a>(steps: impl IntoIterator<Item = &'a StepTime>) -> Self {
        let mut row = Self::default();
        steps.into_iter().for_each(|step| row.add(step));
        row
    }

    fn add(&mut self, step: &StepTime) {
        if !self.ops.contains(&step.op) {
            self.ops.push(step.op);
        }
        if self.program.replace(step.program) != Some(step.program) {
            self.runs += step.runs;
        }
        self.flops += step.flops;
        self.seconds += step.time.as_secs_f64();
    }

    fn gigaflops(&self) -> f64 {
        self.flops / self.seconds.max(f64::MIN_POSITIVE) / 1e9
    }

    /// The milliseconds of a run, the share of `all`, and the GFLOP/s.
    fn figures(&self, all: &Self) -> String {
        let time = 1e3 * self.seconds / f64::from(self.runs);
        format!("{time:10.3}{:7.1}%{:10.1}", 100.0 * self.seconds / all.seconds, self.gigaflops())
    }
}

/// Prints mean times. Prints nothing if the session is not timed.
pub fn print(session: &Session) {
    let steps: Vec<_> = session.step_times().collect();
    if steps.is_empty() {
        return;
    }
    let all = Row::of(&steps);

    outln!("\nlayer  pass             ms   share   GFLOP/s  ops");
    for (((_, pass), layer), row) in group(&steps, |step| (pass(step), step.layer)) {
        outln!("{layer:5}  {pass:9}{}  {}", row.figures(&all), row.ops.join(", "));
    }
    outln!("All layers: {:.3} seconds at {:.1} GFLOP/s", all.seconds, all.gigaflops());

    outln!("\nkind of op                       ms   share   GFLOP/s");
    let mut kinds = Vec::from_iter(group(&steps, |step| step.op));
    kinds.sort_by(|(_, a), (_, b)| b.seconds.total_cmp(&a.seconds));
    for (op, row) in kinds {
        outln!("{op:25}{}", row.figures(&all));
    }

    outln!("\nconvolution        in layer        ms   share   GFLOP/s  shape");
    for step @ StepTime { op, layer, convolution, .. } in &steps {
        if let Some(shape) = convolution {
            outln!("{op:22}{layer:5}{}  {}", Row::of([step]).figures(&all), describe(shape));
        }
    }
}

fn group<K: Ord>(steps: &[StepTime], key: impl Fn(&StepTime) -> K) -> BTreeMap<K, Row> {
    let mut rows = BTreeMap::<_, Row>::new();
    steps.iter().for_each(|step| rows.entry(key(step)).or_default().add(step));
    rows
}

/// A step's pass: its place in a run, and its name.
const fn pass(step: &StepTime) -> (u8, &'static str) {
    match step.pass {
        Pass::Forward => (0, "forward"),
        Pass::Backward => (1, "backward"),
        Pass::Update => (2, "update"),
    }
}

fn describe(&ConvolutionShape { filter, input, filters }: &ConvolutionShape) -> String {
    let (y, x) = (filter.window.y, filter.window.x);
    let groups =
        if filter.groups > 1 { format!(", {} groups", filter.groups) } else { String::new() };
    let input = format!("{}x{}x{}", input.width, input.height, input.channels);
    format!("{input} -> {filters}, {}x{}/{}{groups}", x.size, y.size, x.stride)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[test]
    fn a_row_is_the_mean_run_of_all_input_sizes() {
        let step = |program, runs, milliseconds| StepTime {
            program,
            layer: 0,
            pass: Pass::Forward,
            op: "Conv",
            convolution: None,
            runs,
            flops: 0.0,
            time: Duration::from_millis(milliseconds),
        };
        // Three runs of 2 + 4 ms, and one of 10 ms.
        let row = Row::of(&[step(0, 3, 6), step(0, 3, 12), step(1, 1, 10)]);
        assert_eq!(row.figures(&row).split_whitespace().next(), Some("7.000"));
    }
}
