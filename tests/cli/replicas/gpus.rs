//! A GPU build on the fake CUDA driver. `tests/cuda-double/check.sh` builds it and runs these
//! tests.

mod engines;

use super::epochs;
use super::scene::{Scene, Span, Trained};
use crate::project::{Project, Run};
use crate::training::toy::metrics;
use std::path::PathBuf;
use std::process::Command;

/// A training command that can load no NVIDIA library but the fake driver, which traces its calls.
pub fn on_double(scene: &Scene, flags: &str) -> Command {
    with_double(&scene.project, scene.command(flags))
}

pub fn with_double(project: &Project, mut command: Command) -> Command {
    let double = PathBuf::from(std::env::var_os("CUDA_DOUBLE").expect("set CUDA_DOUBLE"));
    let libraries = std::env::join_paths([project.path("hidden"), double]).unwrap();
    command.env_clear().env("LD_LIBRARY_PATH", libraries);
    command.env("CUDA_DOUBLE_TRACE", "1").env("DARKNET_PRECISION", "f32");
    command.env("TMPDIR", project.path(""));
    command
}

/// Hides a library behind a file of the same name that cannot be loaded.
pub fn hide(scene: &Scene, library: &str) {
    scene.project.write(&format!("hidden/{library}"), "");
}

/// The output from the first resize message onwards, which comes just before iteration 1.
fn after_start(trained: &Trained) -> &str {
    trained.output.split_once("Resizing").expect(&trained.output).1
}

#[test]
#[ignore = "needs the CUDA double"]
fn two_gpus_reach_one_gpus_weights_and_allocate_nothing_after_the_start() {
    for span in [Span::Whole, Span::Middle] {
        let scene = Scene::new(span);
        let one = scene.train(&mut on_double(&scene, "-gpus 1"));
        one.assert_matches(&scene.train(&mut scene.command("-nogpu")));
        for (gpus, uses_nccl) in [("0,1", true), ("0,0", false)] {
            let two = scene.train(&mut on_double(&scene, &format!("-gpus {gpus}")));
            two.assert_matches(&one);
            let training = after_start(&two);
            assert_eq!(training.contains("double: all-reduce"), uses_nccl, "{training}");
            assert!(two.output.contains("double: allocate"), "{}", two.output);
            assert!(!training.contains("double: allocate"), "{training}");
        }
    }
}

#[test]
#[ignore = "needs the CUDA double"]
fn a_busy_gpu_gets_the_next_mini_batch_before_an_iteration_is_reported() {
    let scene = Scene::new(Span::Whole);
    let busy = scene.train(on_double(&scene, "-gpus 0").env("CUDA_DOUBLE_SLOW", "1"));
    busy.assert_matches(&scene.train(&mut scene.command("-nogpu")));
    let launches =
        after_start(&busy).split("avg loss").map(|part| part.matches("a graph on").count());
    // Five mini-batches and an update each.
    assert_eq!(launches.take(2).collect::<Vec<_>>(), [5 + 1 + 1, 4 + 1 + 1]);
}

#[test]
#[ignore = "needs the CUDA double"]
fn mixed_precision_trains_alike_on_two_gpus() {
    let scene = Scene::new(Span::Whole);
    let exact = scene.train(&mut scene.command("-nogpu"));
    // With bf16, and on an older card with f16 and a loss scale.
    for capability in ["90", "75"] {
        let mut command = on_double(&scene, "-gpus 0,1");
        command.env("DARKNET_PRECISION", "mixed").env("CUDA_DOUBLE_CAPABILITY", capability);
        let error = scene.train(&mut command).error(&exact);
        println!("error on capability {capability}: {error:e} of the update");
        assert!(1e-4 < error && error < 0.05, "{error} on capability {capability}");
    }
}

#[test]
#[ignore = "needs the CUDA double"]
fn two_gpus_reach_the_cpus_average_in_a_run_by_epochs() {
    let expected = epochs::Trained::on_one_cpu();
    for (precision, limit) in [("f32", 1e-3), ("f16", 0.05)] {
        let two = epochs::Trained::by(|project, words| {
            let mut command = with_double(project, project.command(&format!("{words} -gpus 0,1")));
            command.env("DARKNET_PRECISION", precision);
            command
        });
        assert_eq!(metrics(&two.project, "end")[0]["skipped_steps"], 0);
        assert!(two.error(&expected) < limit, "{} in {precision}", two.error(&expected));
    }
}

#[test]
#[ignore = "needs the CUDA double"]
fn a_run_in_float16_resumes_with_its_loss_scale() {
    let (scene, cfg) = (Scene::new(Span::Whole), "net.cfg");
    let project = &scene.project;
    let text = project.text(cfg).replace("random=1", "random=0");
    let train = |end: u64| {
        project.write(cfg, text.replace("max_batches=3", &format!("max_batches={end}")));
        let mut command = on_double(&scene, "-gpus 0,1");
        assert!(Run::of(command.env("DARKNET_PRECISION", "f16")).success);
        let state = project.read("backup/net_last.state");
        let scale = state[state.len() - 32..state.len() - 8].to_vec();
        (project.read("backup/net_last.weights"), scale)
    };
    let unbroken = train(3);
    assert!(unbroken.1.starts_with(b"scale") && unbroken.1.ends_with(&3_f32.to_le_bytes()));
    project.write("start.weights", train(2).0);
    assert!(train(3) == unbroken);
}

#[test]
#[ignore = "needs the CUDA double"]
fn training_goes_on_without_nccl_and_cudnn() {
    let scene = Scene::new(Span::Whole);
    let expected = scene.train(&mut scene.command("-nogpu"));
    let refused = scene.train(on_double(&scene, "-gpus 0,1").env("CUDA_DOUBLE_NCCL_FAILS", "1"));
    refused.assert_matches(&expected);
    assert!(refused.output.contains("NCCL cannot link the GPUs"), "{}", refused.output);

    for library in ["libnccl.so.2", "libcudnn.so.9", "libcudnn.so.8"] {
        hide(&scene, library);
    }
    let bare = scene.train(&mut on_double(&scene, "-gpus 0,1"));
    bare.assert_matches(&expected);
    for warning in ["libnccl.so.2 was not found", "is not installed"] {
        assert!(bare.output.contains(warning), "{}", bare.output);
    }
}

#[test]
#[ignore = "needs the CUDA double"]
fn an_unusable_gpu_gets_a_remedy() {
    let scene = Scene::new(Span::Whole);
    let refuses = |command: &mut Command, words: &str| {
        let run = Run::of(command);
        assert!(!run.success && run.stderr.contains(words), "{}", run.stderr);
    };
    refuses(&mut on_double(&scene, "-gpus 0,2"), "they are numbered 0 to 1");
    for (setting, value, words) in [
        ("CUDA_DOUBLE_DRIVER", "11040", "update the driver"),
        ("CUDA_DOUBLE_DEVICES", "0", "CUDA_VISIBLE_DEVICES"),
        ("CUDA_DOUBLE_MEBIBYTES", "1", "MiB"),
    ] {
        refuses(on_double(&scene, "-gpus 0").env(setting, value), words);
    }
    hide(&scene, "libcuda.so.1");
    refuses(&mut on_double(&scene, "-gpus 0"), "no NVIDIA driver is installed");
}

#[test]
#[ignore = "needs the CUDA double"]
fn a_gpu_augments_and_caches_unasked_and_that_changes_no_weight() {
    let scene = Scene::new(Span::Whole);
    let train = |flags: &str| {
        let trained = scene.train(&mut on_double(&scene, flags));
        let events = scene.project.text("backup/net_metrics.jsonl");
        let start: serde_json::Value = events.lines().next().unwrap().parse().unwrap();
        let plan = &start["plan"];
        (trained, format!("{} {}", plan["augments_on"], plan["cache"]))
    };
    let (by_default, plan) = train("-gpus 0");
    assert_eq!(plan, r#""gpu" "ram""#);
    let (shown, plan) = train("-gpus 0 -show_imgs -cache off");
    assert_eq!(plan, r#""cpu" "off""#);
    assert!(scene.project.path("aug_1_0_0.jpg").exists());
    assert_eq!(by_default.error(&shown), 0.0);
}
