//! The suite must cover every op, pass a sound backend, and catch a faulty one.

use super::*;
use crate::backend::{Capacity, Footprint, Needs, Plan, ProgramId, StepTimes, Store};
use crate::error::Error;
use crate::{Constraints, Element, Inputs, Op, Program};
use std::collections::BTreeSet;

/// The reference backend with different constraints, and with injected faults.
struct FaultyBackend {
    inner: Reference,
    constraints: Constraints,
    inject_fault: fn(&mut Op),
    /// Whether the backend ignores every write of the parameters after the first.
    stale: bool,
    parameter_writes: usize,
    unsupported_op: Option<&'static str>,
}

fn faulty(inject_fault: fn(&mut Op)) -> FaultyBackend {
    let (inner, constraints) = (Reference::default(), Constraints::NONE);
    FaultyBackend {
        inner,
        constraints,
        inject_fault,
        stale: false,
        parameter_writes: 0,
        unsupported_op: None,
    }
}

impl Backend for FaultyBackend {
    fn name(&self) -> String {
        "tampered".into()
    }

    fn constraints(&self) -> Constraints {
        self.constraints
    }

    fn supports(&self, op: &Op) -> bool {
        self.unsupported_op != Some(op.name())
    }

    fn needs(&mut self, program: &Program) -> Result<Needs> {
        for op in program.ops().filter(|op| op.info().flops > 0) {
            let sliced = op.views().iter().any(|(view, _)| !view.is_packed());
            if self.constraints.packed_convolutions && sliced {
                return Err(Error::new("a convolution of a slice"));
            }
        }
        self.inner.needs(program)
    }

    fn footprint(&self, capacity: &Capacity) -> Footprint {
        self.inner.footprint(capacity)
    }

    fn allocate(&mut self, capacity: &Capacity) -> Result<()> {
        self.inner.allocate(capacity)
    }

    fn load(&mut self, mut program: Program, plan: Plan) -> Result<ProgramId> {
        program.steps.iter_mut().for_each(|step| (self.inject_fault)(&mut step.op));
        self.inner.load(program, plan)
    }

    fn execute(&mut self, id: ProgramId, inputs: &Inputs<'_>, times: StepTimes<'_>) -> Result<()> {
        self.inner.execute(id, inputs, times)
    }

    fn read(&mut self, store: Store, offset: usize, floats: &mut [f32]) -> Result<()> {
        self.inner.read(store, offset, floats)
    }

    fn write(&mut self, store: Store, offset: usize, floats: &[f32]) -> Result<()> {
        self.parameter_writes += usize::from(store == Store::Parameters);
        if self.stale && store == Store::Parameters && self.parameter_writes > 1 {
            return Ok(());
        }
        self.inner.write(store, offset, floats)
    }
}

fn failures(mut backend: FaultyBackend, op: &str) -> Vec<String> {
    let report =
        run(&mut backend, &SuiteOptions { ops: Some(&[op]), ..SuiteOptions::default() }).unwrap();
    report.failures.iter().map(Failure::to_string).collect()
}

#[test]
fn every_op_has_a_quick_case() {
    // `Op::name` is an exhaustive match, so its arms name all ops.
    let names = include_str!("../../op.rs").split("=> \"").skip(1);
    let names = names.filter_map(|rest| rest.split('"').next());
    let mut tested = BTreeSet::new();
    for case in cases::all(None).into_iter().filter(|case| case.quick) {
        let program = case.data(Constraints::NONE, 0).program;
        assert!(program.ops().any(|op| op.name() == case.op), "{} ({})", case.op, case.name);
        tested.insert(case.op);
    }
    assert_eq!(tested, names.collect());
}

#[test]
fn the_reference_passes_under_a_gpus_constraints() {
    let constraints =
        Constraints { element: Element::F32, channel_multiple: 8, packed_convolutions: true };
    let report =
        run(&mut FaultyBackend { constraints, ..faulty(|_| {}) }, &SuiteOptions::default())
            .unwrap();
    assert!(report.passed() && report.cases > 500, "{report}");
}

#[test]
fn an_assignment_that_accumulates_is_caught() {
    let backend = faulty(|op| {
        if let Op::Upsample { output, .. } = op {
            output.accumulate = true;
        }
    });
    let failures = failures(backend, "Upsample");
    assert!(failures.len() > 1, "{failures:?}");
    assert!(failures.iter().all(|line| line.contains("assigning") && line.contains("is NaN")));
}

#[test]
fn a_write_beside_a_view_is_caught() {
    let backend = faulty(|op| {
        if let Op::Zero { output } = op {
            (output.first, output.channels) = (0, output.stride);
        }
    });
    let failures = failures(backend, "Zero");
    assert!(failures.len() > 1 && failures.iter().all(|line| line.contains("beside")));
}

#[test]
fn a_small_error_is_caught() {
    let backend = faulty(|op| {
        if let Op::Update(update) = op {
            update.tensors[0].decay *= 1.01;
        }
    });
    // Every case whose step is not skipped.
    assert_eq!(failures(backend, "Update").len(), 10);
}

#[test]
fn stale_parameters_are_caught() {
    let failures = failures(FaultyBackend { stale: true, ..faulty(|_| {}) }, "Binarize");
    assert!(failures[0].contains("on new data"), "{failures:?}");
}

#[test]
fn the_cases_of_an_unsupported_op_are_named_and_not_counted() {
    let mut backend = FaultyBackend { unsupported_op: Some("HeadLoss"), ..faulty(|_| {}) };
    let options =
        SuiteOptions { ops: Some(&["HeadLoss", "HeadOutput"]), ..SuiteOptions::default() };
    let report = run(&mut backend, &options).unwrap();
    assert_eq!((report.cases, report.unsupported.len()), (2, 2));
    assert!(report.passed() && report.unsupported.iter().all(|case| case.starts_with("HeadLoss")));
}
