//! The planned peak matches the measured one, a run stays within its limit, and memory does not
//! grow.

use super::toy::{FINAL, PLAN, TRAIN, Toy, files_in, metrics};
use super::watch::{Watched, interposed};
use crate::project::{Project, Run};
use serde_json::Value;
use std::collections::HashSet;
use std::process::Command;

fn plan(project: &Project, flags: &str) -> Value {
    let run = Run::of(&mut project.command(&format!("{PLAN} -json -nogpu {flags}")));
    let plan: Value = serde_json::from_str(&run.stdout).unwrap();
    assert_eq!(plan["fits"], run.success, "{}", run.stderr);
    plan
}

fn peak(record: &Value) -> u64 {
    record["peak_host_bytes"].as_u64().unwrap()
}

fn measured_peak(project: &Project) -> u64 {
    peak(metrics(project, "end").last().unwrap())
}

/// A deeper network on larger inputs, whose activations outweigh the noise of measuring.
fn bulky(net: &str) -> Project {
    let net = format!("{net} width=256 height=256 max_batches=1 batch=8 subdivisions=1");
    let project = Toy { net: &net, ..Toy::default() }.create();
    let layer = "[convolutional]\nbatch_normalize=1\nfilters=8\nsize=1\nactivation=leaky\n";
    let last = "[convolutional]\nfilters=7";
    project.write("toy.cfg", project.text("toy.cfg").replace(last, &(layer.repeat(12) + last)));
    project
}

#[test]
fn the_plan_adds_up_takes_nothing_and_is_never_exceeded() {
    let project =
        Toy { net: "mosaic=1", head: "random=1", data: "" }.create_with_images((320, 240), "jpg");
    let before = files_in(&project, "");
    let flags = ["", "-map -cache ram", "-map -replicas 2 -cache disk"];
    flags.iter().for_each(|flags| drop(plan(&project, flags)));
    assert_eq!(files_in(&project, ""), before);
    for flags in flags {
        let stdout = project.succeed(&format!("{TRAIN} -nogpu {flags}")).stdout;
        // A process maps more of its libraries once they are in the page cache. Planning right
        // after the run sees the cache as the run did.
        let plan = plan(&project, flags);
        let lines = plan["host"]["bytes"].as_object().unwrap().values();
        assert_eq!(lines.map(|line| line.as_u64().unwrap()).sum::<u64>(), peak(&plan));
        assert_eq!(plan["peak_device_bytes"].as_array().unwrap().len(), 0);
        assert!(stdout.contains("activations") && stdout.contains("Peak memory, host: "));
        let measured = measured_peak(&project);
        assert!((measured..measured + (6 << 20)).contains(&peak(&plan)), "{measured} {plan:#}");
    }
}

#[test]
fn a_network_far_larger_than_the_machine_is_planned_and_refused() {
    let net = "width=16384 height=16384 batch=4096 subdivisions=4096";
    let project = Toy { net, ..Toy::default() }.create();
    let stderr = project.fail(&format!("{TRAIN} -nogpu -mem_limit 200M")).stderr;
    let advice = stderr.split_once("or set ").expect(&stderr).1.trim().replace(" and", "");
    assert!(stderr.contains("-mem_limit leaves 200.0 MiB"), "{stderr}");
    Toy { net: &format!("{advice} batch=4096 subdivisions=4096"), ..Toy::default() }
        .configure(&project);
    assert_eq!(plan(&project, "-mem_limit 200M")["fits"], true);
}

#[test]
fn under_a_limit_recomputing_comes_before_subdivisions_and_changes_nothing() {
    let project = bulky("");
    project.succeed(&format!("{TRAIN} -nogpu -seed 1"));
    let expected = project.read(FINAL);

    let limit = peak(&plan(&project, "")) - (7 << 20);
    let run = project.succeed(&format!("{TRAIN} -nogpu -seed 1 -mem_limit {limit}"));
    assert!(
        run.stderr.contains("computed twice") && !run.stderr.contains("raised"),
        "{}",
        run.stderr
    );
    assert!(project.read(FINAL) == expected && measured_peak(&project) <= limit);

    let limit = limit - (11 << 20);
    let run = project.succeed(&format!("{TRAIN} -nogpu -seed 1 -mem_limit {limit}"));
    assert!(run.stderr.contains("subdivisions is raised from 1 to"), "{}", run.stderr);
    assert!(project.read(FINAL) != expected && measured_peak(&project) <= limit);
}

#[test]
fn automatic_subdivisions_are_the_fewest_that_fit() {
    let project = Toy::default().create();
    assert_eq!(plan(&project, "-subdivisions auto")["subdivisions"], 1);
    let project = bulky("width=2048 height=2048");
    let limit = peak(&plan(&project, "-subdivisions 4")) + (2 << 20);
    assert_eq!(
        plan(&project, &format!("-subdivisions auto -mem_limit {limit}"))["subdivisions"],
        4
    );
}

#[test]
fn under_ulimit_a_run_refuses_at_the_start_or_finishes() {
    let project = Toy { net: "max_batches=1000000", ..Toy::default() }.create();
    let mut run = Watched::start(project.command(&format!("{TRAIN} -nogpu -map -threads 2")));
    let needed = run.until_iteration(1).status("VmPeak");
    run.kill();
    Toy::default().configure(&project);
    let outcomes = [-12, -4, 0, 8, 24, 100].map(|spare: i64| {
        let mut command = Command::new("prlimit");
        command.arg(format!("--as={}", (needed as i64 + (spare << 10)) << 10));
        command.arg(env!("CARGO_BIN_EXE_darknet")).current_dir(project.path(""));
        let run =
            Run::of(command.args(format!("{TRAIN} -nogpu -map -threads 2 -dont_show").split(' ')));
        let refuses = run.stderr.contains("ulimit -v leaves") && !run.stdout.contains("avg loss");
        assert!(run.success || refuses, "{spare}: {}", run.stderr);
        run.success
    });
    assert!(!outcomes[0] && outcomes[5], "{outcomes:?}");
}

#[test]
fn an_allocation_that_fails_is_an_error_with_a_remedy() {
    let project = Toy::default().create();
    project.write("list.txt", "0.png\n".repeat(100_000));
    let run = Run::of(interposed(&project, TRAIN).env("MOST_GROWTH", "200000"));
    assert!(!run.success && run.stderr.contains("Error: out of memory; raise"), "{}", run.stderr);
}

fn allocations(output: &str) -> impl Iterator<Item = u32> {
    output.lines().filter_map(|line| line.strip_prefix("@allocated ")?.parse().ok())
}

/// A short version of the soak test. Codecs allocate rows and tables, and files have buffers, but
/// no allocation may be as large as one plane of a source image, or scale with the network's input.
#[test]
fn after_warm_up_no_buffer_is_allocated_and_nothing_grows() {
    const SOURCE: (u32, u32) = (416, 304);
    let is_buffer = |bytes: &u32| {
        *bytes >= SOURCE.0 * SOURCE.1
            || [36, 48, 60].iter().any(|side| bytes.is_multiple_of(side * side))
    };
    let net = "max_batches=1000000 mosaic=1 width=36 height=36 resize_step=12 batch=2";
    let project = Toy { net, head: "random=1", data: "" }.create_with_images(SOURCE, "jpg");
    let mut command = interposed(&project, &format!("{TRAIN} -nogpu -map -seed 1 -replicas 2"));
    command.env("REPORT_ALLOCATIONS", "1024");
    let mut run = Watched::start(command);
    let mut sample = |iteration| {
        let output = std::mem::take(&mut run.until_iteration(iteration).seen);
        (output, [run.status("VmRSS"), run.status("Threads"), run.open_files() as u64])
    };
    let (start, [resident, threads, files]) = sample(110);
    let (steady, later) = sample(510);
    assert!(allocations(&start).any(|bytes| is_buffer(&bytes)), "the counter is not counting");
    assert_eq!(steady.matches("mean_average_precision").count(), 4);
    // A size that is new after the warm-up follows the content, as a copy of the metrics would.
    let known: HashSet<u32> = allocations(&start).collect();
    assert_eq!(allocations(&steady).find(|bytes| !known.contains(bytes)), None);
    assert_eq!(allocations(&steady).find(is_buffer), None);
    println!("resident KiB, threads, files: {:?}, then {later:?}", [resident, threads, files]);
    assert!(later[0] < resident + 1024 && later[1] == threads && later[2] <= files + 4);
}
