//! Real processes under Open MPI's `mpirun`, which talk over shared memory or the loopback device.

use super::epochs::Trained;
use super::scene::{Scene, Span, signal};
use crate::project::Project;
use crate::training::watch::interposed;
use std::fs;
use std::process::{Command, Stdio};
use std::time::Duration;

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

/// A job with one rank for each command, which keeps its variables.
pub fn ranks_of(project: &Project, programs: &[&Command]) -> Command {
    let mut command = Command::new("mpirun");
    command.args(LOCAL.split_whitespace()).args(SHARED_MEMORY.split_whitespace());
    for (rank, program) in programs.iter().enumerate() {
        command.args((rank > 0).then_some(":")).args(["-n", "1", "env"]);
        let variables = program.get_envs().filter_map(|(name, value)| Some([name, value?]));
        command.args(variables.map(|pair| pair.join("=".as_ref())));
        command.arg(program.get_program()).args(program.get_args());
    }
    command.current_dir(project.path("")).stdin(Stdio::null());
    command
}

/// The process of a rank, among the children of `mpirun`.
pub fn process_of(rank: usize, mpirun: u32) -> u32 {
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

/// The input is so large that a turn's boxes need several messages.
#[test]
fn ranks_share_an_evaluation_and_get_one_processs_very_figures() {
    let scene = Scene::new(Span::Whole);
    let cfg = scene.project.text("net.cfg").replace("=24", "=384").replace("random=1", "random=0");
    let cfg = cfg.replace("6,6, 10,12, 18,16", "150,150, 170,200, 200,170");
    // At this rate no weight changes, and without batch norm's momentum no statistic does.
    let cfg = cfg.replace("learning_rate=.002", "learning_rate=1e-30\nbn_momentum=0");
    scene.project.write("net.cfg", cfg.replace("max_batches=3", "max_batches=1"));
    let figures = |command: &mut Command| {
        let output = scene.train(command).output;
        let is_figure = |line: &&str| {
            ["detections_count", "ap = ", "IoU = "].iter().any(|mark| line.contains(mark))
        };
        let lines: Vec<_> = output.lines().filter(is_figure).map(str::to_owned).collect();
        let metrics = scene.project.text("backup/net_metrics.jsonl");
        let record = metrics.lines().find(|line| line.contains(r#""event":"evaluation""#)).unwrap();
        let map = serde_json::from_str::<serde_json::Value>(record).unwrap()["map"].as_f64();
        (lines, map.unwrap())
    };
    let one = figures(&mut scene.command("-nogpu"));
    assert!(one.0.len() >= 4 && one.1 > 0.0, "{one:?}");
    assert_eq!(figures(&mut mpirun(&scene, &format!("-n 3 {SHARED_MEMORY}"), "")), one);
}

#[test]
fn the_root_reports_an_image_that_another_rank_cannot_evaluate() {
    let scene = Scene::new(Span::Whole);
    let project = &scene.project;
    // The header is whole, so the scan finds nothing wrong.
    project.write("cut.png", &project.read("0.png")[..200]);
    project.write("cut.txt", project.read("0.txt"));
    project.write("valid.txt", project.text("list.txt") + "cut.png\n");
    project.write("obj.data", project.text("obj.data").replace("valid=list", "valid=valid"));
    let one = scene.train(&mut scene.command("-nogpu"));
    fs::remove_file(project.path("bad.list")).unwrap();
    let job = scene.train(&mut mpirun(&scene, &format!("-n 2 {SHARED_MEMORY}"), ""));
    job.assert_matches(&one);
    assert!(job.output.contains("cut.png"), "{}", job.output);
    assert!(project.text("bad.list").contains("cut.png"));
}

/// The scene's command, on a disk that hangs at the opening of `file` after `opens` times.
fn hanging(scene: &Scene, file: &str, opens: usize) -> Command {
    let mut command = interposed(&scene.project, "");
    command.args(scene.command("-nogpu -cache off").get_args()).env("DARKNET_TIMEOUT", "3");
    command.env("HUNG_DISK", file).env("HUNG_AFTER", opens.to_string());
    command
}

/// Its process and its heartbeat live on.
#[test]
fn the_root_saves_when_a_rank_stalls() {
    // The last hangs in an evaluation, since the start opens each validation image once.
    let faults = [(["none", "1.png"], 9), (["1.png", "none"], 9), (["-valid.png", "none"], 2)];
    for (files, opens) in faults {
        let scene = Scene::new(Span::Middle);
        let project = &scene.project;
        for file in ["0.png", "0.txt", "1.png", "1.txt"] {
            project.write(&file.replace('.', "-valid."), project.read(file));
        }
        project.write("valid.txt", "0-valid.png\n1-valid.png\n");
        project.write("obj.data", project.text("obj.data").replace("valid=list", "valid=valid"));
        let ranks = files.map(|file| hanging(&scene, file, opens));
        let mut job = scene.start(&mut ranks_of(&scene.project, &ranks.each_ref()));
        assert!(!scene.wait_for_end(&mut job));
        let cause = "a rank or its GPU has not answered for 3 seconds";
        assert!(scene.checkpoint_named_by(cause) > 98);
    }
}

#[test]
fn the_roots_slow_save_does_not_end_the_job() {
    let scene = Scene::new(Span::Middle);
    let rank = hanging(&scene, "net_102.weights", 0);
    let mut job = scene.start(&mut ranks_of(&scene.project, &[&rank, &rank]));
    scene.wait_until(|| scene.output().contains("net_102.weights"));
    std::thread::sleep(Duration::from_secs(7));
    assert!(job.0.try_wait().unwrap().is_none(), "{}", scene.output());
    assert!(!scene.output().contains("not answered"), "{}", scene.output());
}

/// Sends a rank a signal in mid-run, and returns the iteration that the job's error names.
fn lose_a_rank(rank: usize, how: &str, cause: &str) -> u64 {
    let scene = Scene::new(Span::Middle);
    let mut command = mpirun(&scene, &format!("-n 3 {SHARED_MEMORY}"), "");
    let mut job = scene.start(command.env("DARKNET_TIMEOUT", "30"));
    scene.wait_until(|| scene.output().contains(" 110: "));
    if rank == 0 {
        // The others hear of its checkpoint with a heartbeat, which may come after iteration 110.
        // A stopped rank keeps the run from reaching the next checkpoint meanwhile.
        let other = process_of(1, job.0.id());
        signal(other, "-STOP");
        std::thread::sleep(Duration::from_secs(1));
        signal(other, "-CONT");
    }
    signal(process_of(rank, job.0.id()), how);
    assert!(!scene.wait_for_end(&mut job), "{}", scene.output());
    scene.checkpoint_named_by(cause)
}

#[test]
fn a_killed_rank_ends_the_job() {
    assert!(lose_a_rank(1, "-KILL", "rank 1 has died") >= 102);
}

#[test]
fn another_rank_speaks_for_a_killed_root() {
    assert!(lose_a_rank(0, "-KILL", "rank 0 has died") >= 100);
}

/// `mpirun` notices nothing here, as when a machine drops off the network.
#[test]
fn a_frozen_rank_ends_the_job() {
    assert!(lose_a_rank(1, "-STOP", "rank 1 has been silent for 20 seconds") >= 102);
}

#[test]
fn an_error_on_the_root_alone_ends_the_job() {
    let scene = Scene::new(Span::Whole);
    scene.project.write("start.weights", "not weights");
    let mut job = scene.start(&mut mpirun(&scene, &format!("-n 2 {SHARED_MEMORY}"), ""));
    assert!(!scene.wait_for_end(&mut job));
    assert!(scene.output().contains("start.weights"), "{}", scene.output());
}
