//! Real processes under Open MPI's `mpirun`, which talk over shared memory or the loopback device.

use super::epochs::Trained;
use super::scene::{Scene, Span, signal};
use crate::project::Project;
use std::fs;
use std::process::{Command, Stdio};
use std::time::Instant;

const LOCAL: &str = "--allow-run-as-root --oversubscribe --bind-to none \
                     --mca oob_tcp_if_include lo --mca pml ob1";
const SHARED_MEMORY: &str = "--mca btl self,vader";
const LOOPBACK: &str = "--mca btl self,tcp --mca btl_tcp_if_include lo";

fn mpirun(scene: &Scene, options: &str, flags: &str) -> Command {
    under_mpirun(&scene.project, options, &scene.command(&format!("-nogpu {flags}")))
}

fn under_mpirun(project: &Project, options: &str, program: &Command) -> Command {
    let mut command = Command::new("mpirun");
    command.args(LOCAL.split_whitespace()).args(options.split_whitespace());
    command.arg(program.get_program()).args(program.get_args());
    command.current_dir(project.path("")).stdin(Stdio::null());
    command
}

/// The process of a rank, among the children of `mpirun`.
fn process_of(rank: usize, mpirun: u32) -> u32 {
    let threads = fs::read_dir(format!("/proc/{mpirun}/task")).unwrap();
    let lists = threads.map(|thread| fs::read_to_string(thread.unwrap().path().join("children")));
    let children = lists.flatten().collect::<String>();
    let mark = format!("OMPI_COMM_WORLD_RANK={rank}");
    let is_rank = |child: &&str| {
        let variables = fs::read(format!("/proc/{child}/environ")).unwrap_or_default();
        variables.split(|&byte| byte == 0).any(|variable| variable == mark.as_bytes())
    };
    children.split_whitespace().find(is_rank).expect("the rank is running").parse().unwrap()
}

#[test]
fn ranks_reach_one_processs_weights_and_only_the_first_prints() {
    let scene = Scene::new(Span::Whole);
    let one = scene.train(&mut scene.command("-nogpu"));
    let jobs = [(2, SHARED_MEMORY, ""), (3, LOOPBACK, ""), (2, SHARED_MEMORY, "-replicas 2")];
    for (ranks, transport, flags) in jobs {
        let job = scene.train(&mut mpirun(&scene, &format!("-n {ranks} {transport}"), flags));
        job.assert_matches(&one);
        assert_eq!(job.output.matches("avg loss").count(), 3, "{}", job.output);
    }
}

#[test]
fn ranks_agree_across_a_change_of_size_and_an_evaluation() {
    let scene = Scene::new(Span::Middle);
    let one = scene.train(&mut scene.command("-nogpu"));
    scene.train(&mut mpirun(&scene, &format!("-n 3 {SHARED_MEMORY}"), "")).assert_matches(&one);
}

#[test]
fn ranks_that_warm_up_leaves_idle_reach_one_processs_average() {
    let ranks = Trained::by(|project, words| {
        let program = project.command(&format!("{words} -nogpu"));
        under_mpirun(project, &format!("-n 3 {SHARED_MEMORY}"), &program)
    });
    assert!(ranks.error(&Trained::on_one_cpu()) < 1e-4);
}

/// Sends rank 1 a signal in mid-run, and returns what the job printed once it has ended.
fn lose_a_rank(how: &str) -> String {
    let scene = Scene::new(Span::Middle);
    let mut job = scene.start(&mut mpirun(&scene, &format!("-n 3 {SHARED_MEMORY}"), ""));
    scene.wait_for(&mut job, "backup/net_102.weights");
    signal(process_of(1, job.0.id()), how);
    let start = Instant::now();
    assert!(!scene.wait_for_end(&mut job), "{}", scene.output());
    println!("the job ended after {:?}", start.elapsed());
    assert!(scene.floats("backup/net_last.weights").iter().all(|weight| weight.is_finite()));
    scene.output()
}

#[test]
fn a_killed_rank_ends_the_job() {
    let output = lose_a_rank("-KILL");
    assert!(output.contains("rank 1") && output.contains("signal 9"), "{output}");
}

/// `mpirun` notices nothing here, as when a machine drops off the network.
#[test]
fn a_frozen_rank_ends_the_job() {
    let output = lose_a_rank("-STOP");
    assert!(output.contains("rank 1 has been silent for 20 seconds"), "{output}");
}

#[test]
fn an_error_on_the_root_alone_ends_the_job() {
    let scene = Scene::new(Span::Whole);
    scene.project.write("start.weights", "not weights");
    let mut job = scene.start(&mut mpirun(&scene, &format!("-n 2 {SHARED_MEMORY}"), ""));
    assert!(!scene.wait_for_end(&mut job));
    assert!(scene.output().contains("start.weights"), "{}", scene.output());
}
