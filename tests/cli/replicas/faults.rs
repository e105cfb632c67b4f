//! GPUs and ranks that fail in mid-run, on the fake CUDA driver.

use super::gpus::{hide, on_double, with_double};
use super::scene::{Scene, Span};
use crate::project::Run;
use crate::training::epochs::anchor_free;
use crate::training::toy::{FINAL, TRAIN};
use std::process::Command;

const LAST: &str = "backup/net_last.weights";
/// The faults strike in this iteration.
const FAULTY: u64 = 3;
const ITERATIONS: u64 = 5;

/// How a job is started, from the command of one process.
pub type Launch<'a> = &'a dyn Fn(&Scene, Command) -> Command;

pub struct Job<'a> {
    scene: Scene,
    flags: &'a str,
    launch: Launch<'a>,
    /// The trace and the result of a run without faults.
    trace: String,
    weights: Vec<u8>,
}

impl<'a> Job<'a> {
    pub fn new(flags: &'a str, launch: Launch<'a>) -> Self {
        let scene = Scene::new(Span::Whole);
        let cfg = scene.project.text("net.cfg").replace("random=1", "random=0");
        let cfg = cfg.replace("max_batches=3", &format!("max_batches={ITERATIONS}"));
        scene.project.write("net.cfg", cfg);
        let mut job = Self { scene, flags, launch, trace: String::new(), weights: Vec::new() };
        job.trace = job.scene.train(&mut job.command("start.weights", &[])).output;
        job.weights = job.scene.project.read("backup/net_final.weights");
        job
    }

    fn command(&self, weights: &str, variables: &[(&str, String)]) -> Command {
        let project = &self.scene.project;
        let words = format!("detector train obj.data net.cfg {weights} -dont_show -seed 5");
        let mut command = with_double(project, project.command(&format!("{words} {}", self.flags)));
        command.env("DARKNET_CUDNN_TRIALS", "0").envs(variables.iter().cloned());
        if !self.trace.is_empty() {
            command.env_remove("CUDA_DOUBLE_TRACE");
        }
        (self.launch)(&self.scene, command)
    }

    /// The number of the graph launch that is `device`'s update in an iteration. Its neighbours are
    /// mini-batches.
    fn update_of(&self, device: usize, iteration: u64) -> usize {
        let launches = self.trace.matches(&format!("launch a graph on device {device}")).count();
        let replicas = (0..2).filter(|n| self.trace.contains(&format!("graph on device {n}")));
        let per_iteration = (device..5).step_by(replicas.count()).count() + 1;
        launches - per_iteration * (ITERATIONS - iteration) as usize
    }

    /// Runs with a fault at `offset` launches from an update, and returns the last error.
    pub fn fail(&self, fault: &str, device: usize, offset: isize) -> String {
        let launch = self.update_of(device, FAULTY).strict_add_signed(offset);
        let mut variables =
            vec![(fault, launch.to_string()), ("CUDA_DOUBLE_FAULTY", device.to_string())];
        variables.extend(fault.contains("STALLS").then(|| ("DARKNET_TIMEOUT", "4".to_owned())));
        let mut job = self.scene.start(&mut self.command("start.weights", &variables));
        let has_succeeded = self.scene.wait_for_end(&mut job);
        let output = self.scene.output();
        assert!(!has_succeeded && !output.contains("violation"), "{output}");
        let mut errors = output.lines().filter(|line| line.contains("Error: "));
        let (Some(error), None) = (errors.next(), errors.next()) else { panic!("{output}") };
        error.to_owned()
    }

    /// The checkpoint holds the iteration that `error` says, and leads to the very same weights.
    pub fn assert_resumes(&self, error: &str, iterations: &[u64]) {
        let advice = format!("resume from {LAST}, which holds iteration ");
        let iteration: u64 = error.split_once(&advice).expect(error).1.parse().expect(error);
        assert!(iterations.contains(&iteration), "{error}");
        assert_eq!(self.scene.project.read(LAST)[12..20], (10 * iteration).to_le_bytes());
        let run = Run::of(&mut self.command(LAST, &[]));
        assert!(run.success, "{}", run.stderr);
        assert!(self.scene.project.read("backup/net_final.weights") == self.weights, "{error}");
    }
}

fn alone(_: &Scene, command: Command) -> Command {
    command
}

#[test]
#[ignore = "needs the CUDA double"]
fn the_only_gpu_is_lost_or_stalls() {
    let job = Job::new("-gpus 0 -saveweights 2", &alone);
    let error = job.fail("CUDA_DOUBLE_LOST_AT", 0, 0);
    assert!(error.contains("CUDA_ERROR_LAUNCH_FAILED") && error.contains("dmesg"), "{error}");
    job.assert_resumes(&error, &[2]);
    let error = job.fail("CUDA_DOUBLE_STALLS_AT", 0, -1);
    assert!(error.contains("a GPU has not answered for 4 seconds; check `nvidia-smi`"), "{error}");
    job.assert_resumes(&error, &[2]);
}

#[test]
#[ignore = "needs the CUDA double"]
fn a_gpu_that_stalls_in_its_first_check_ends_the_run() {
    let scene = Scene::new(Span::Whole);
    let mut command = on_double(&scene, "-gpus 0");
    let mut job =
        scene.start(command.env("CUDA_DOUBLE_STALLS_AT", "1").env("DARKNET_TIMEOUT", "2"));
    assert!(!scene.wait_for_end(&mut job));
    assert!(scene.output().contains("a GPU has not answered for 2 seconds"), "{}", scene.output());
}

#[test]
#[ignore = "needs the CUDA double"]
fn the_other_gpu_saves_when_one_of_two_is_lost() {
    let job = Job::new("-gpus 0,1", &alone);
    for (device, offset) in [(0, -1), (0, 0), (0, 1), (1, -1), (1, 0), (1, 1)] {
        let error = job.fail("CUDA_DOUBLE_LOST_AT", device, offset);
        assert!(error.contains(&format!("on GPU {device}, ")), "{error}");
        job.assert_resumes(&error, if offset < 0 { &[2] } else { &[2, 3] });
    }
}

#[test]
#[ignore = "needs the CUDA double"]
fn the_other_gpu_saves_when_one_of_two_stalls() {
    let job = Job::new("-gpus 0,1", &alone);
    let error = job.fail("CUDA_DOUBLE_STALLS_AT", 1, -1);
    assert!(error.contains("a GPU has not answered for 4 seconds"), "{error}");
    job.assert_resumes(&error, &[2]);
}

#[test]
#[ignore = "needs the CUDA double"]
fn an_error_inside_nccl_is_noticed_and_its_sums_are_not_used() {
    let job = Job::new("-gpus 0,1", &alone);
    let error = job.fail("CUDA_DOUBLE_NCCL_BREAKS_AT", 1, -1);
    assert!(error.contains("there was a network error; run again with NCCL_DEBUG"), "{error}");
    job.assert_resumes(&error, &[2]);
}

/// An evaluation puts the moving average in the place of the weights for a while.
#[test]
#[ignore = "needs the CUDA double"]
fn the_other_gpu_saves_when_one_is_lost_in_an_evaluation() {
    let train = |lost_at: usize| {
        let project = anchor_free("batch=4 subdivisions=2 epochs=2 learning_rate=.001");
        let words = format!("{TRAIN} -seed 2 -gpus 0,1");
        let mut command = with_double(&project, project.command(&words));
        command.env("DARKNET_CUDNN_TRIALS", "0").env("CUDA_DOUBLE_LOST_AT", lost_at.to_string());
        (Run::of(&mut command).stderr, project.read(FINAL))
    };
    let (trace, expected) = train(0);
    let (output, weights) = train(trace.matches("launch a graph on device 0").count());
    assert!(output.contains("CUDA_ERROR_LAUNCH_FAILED") && weights == expected, "{output}");
}

#[test]
#[ignore = "needs the CUDA double"]
fn nccl_is_planned_for_only_where_it_will_be_used() {
    let scene = Scene::new(Span::Whole);
    let workspace = |gpus: &str| {
        let command =
            scene.project.command(&format!("detector plan obj.data net.cfg -gpus {gpus} -json"));
        let run = Run::of(&mut with_double(&scene.project, command));
        let plan: serde_json::Value = serde_json::from_str(&run.stdout).expect(&run.stderr);
        [&plan["host"], &plan["devices"][0]].map(|of| of["bytes"]["workspace"].as_u64().unwrap())
    };
    let (one, with_nccl) = (workspace("0"), workspace("0,1"));
    hide(&scene, "libnccl.so.2");
    let without = workspace("0,1");
    assert_eq!(one, workspace("0"));
    assert_eq!([0, 1].map(|memory| (with_nccl[memory] - without[memory]) >> 20), [2 * 352, 608]);
}
