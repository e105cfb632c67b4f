//! Ranks under `mpirun`, each with GPUs of the fake CUDA driver.

use super::faults::Job;
use super::gpus::{hide, on_double};
use super::ranks::{process_of, ranks_of};
use super::scene::{Scene, Span, Trained, signal};
use std::process::Command;

fn two_ranks(scene: &Scene, command: Command) -> Command {
    ranks_of(&scene.project, &[&command, &command])
}

fn uses_nccl(trained: &Trained) -> bool {
    trained.output.split_once("avg loss").unwrap().1.contains("double: all-reduce")
}

#[test]
#[ignore = "needs the CUDA double"]
fn ranks_sum_through_nccl_and_reach_one_gpus_weights() {
    let scene = Scene::new(Span::Whole);
    let one = scene.train(&mut on_double(&scene, "-gpus 0"));
    let with_gpus = |flags| {
        let mut command = on_double(&scene, flags);
        command.env("CUDA_DOUBLE_DEVICES", "4");
        command
    };
    for flags in [&["", "", ""][..], &["-gpus 0,1", "-gpus 2,3"]] {
        let ranks: Vec<_> = flags.iter().copied().map(with_gpus).collect();
        let job = scene.train(&mut ranks_of(&scene.project, &ranks.iter().collect::<Vec<_>>()));
        job.assert_matches(&one);
        assert!(uses_nccl(&job) && job.output.contains("floats on device 2"), "{}", job.output);
    }
}

#[test]
#[ignore = "needs the CUDA double"]
fn all_ranks_fall_back_to_the_host_if_one_cannot_use_nccl() {
    let scene = Scene::new(Span::Whole);
    let one = scene.train(&mut on_double(&scene, "-gpus 0"));
    let check = |second: &mut Command, words: &str| {
        let job = scene.train(&mut ranks_of(&scene.project, &[&on_double(&scene, ""), second]));
        job.assert_matches(&one);
        let warning = format!("gradients pass through the host, which is slower: {words}");
        assert!(!uses_nccl(&job) && job.output.contains(&warning), "{}", job.output);
    };
    let failing = |how| {
        let mut command = on_double(&scene, "");
        command.env("CUDA_DOUBLE_NCCL_FAILS", how);
        command
    };
    check(&mut failing("1"), "on rank 1, NCCL cannot link the GPUs");
    check(&mut failing("2"), "on rank 1, NCCL cannot sum the gradients");
    check(&mut on_double(&scene, "-gpus 0"), "");
    assert!(scene.output().contains("give each rank a GPU of its own"), "{}", scene.output());

    let bare = Scene::new(Span::Whole);
    hide(&bare, "libnccl.so.2");
    check(&mut on_double(&bare, ""), "on rank 1, libnccl.so.2 was not found; install NCCL");
}

#[test]
#[ignore = "needs the CUDA double"]
fn the_root_saves_when_another_ranks_gpu_fails() {
    let job = Job::new("", &two_ranks);
    for (fault, words) in [
        ("CUDA_DOUBLE_LOST_AT", "on rank 1, the GPU cannot"),
        ("CUDA_DOUBLE_NCCL_BREAKS_AT", "on rank 1, NCCL cannot finish a sum"),
        ("CUDA_DOUBLE_STALLS_AT", "a rank or its GPU has not answered for 4 seconds"),
    ] {
        let error = job.fail(fault, 1, -1);
        assert!(error.contains(words), "{error}");
        job.assert_resumes(&error, &[2]);
    }
}

#[test]
#[ignore = "needs the CUDA double"]
fn the_last_checkpoint_stands_when_the_roots_gpu_is_lost() {
    let job = Job::new("-saveweights 2", &two_ranks);
    let error = job.fail("CUDA_DOUBLE_LOST_AT", 0, 0);
    assert!(error.contains("CUDA_ERROR_LAUNCH_FAILED"), "{error}");
    job.assert_resumes(&error, &[2]);
}

#[test]
#[ignore = "needs the CUDA double"]
fn the_root_saves_when_a_rank_is_killed() {
    let scene = Scene::new(Span::Middle);
    let mut command = on_double(&scene, "");
    command.env_remove("CUDA_DOUBLE_TRACE");
    let mut job = scene.start(&mut two_ranks(&scene, command));
    scene.wait_until(|| scene.output().contains(" 103: "));
    signal(process_of(1, job.0.id()), "-KILL");
    assert!(!scene.wait_for_end(&mut job));
    assert!(scene.checkpoint_named_by("rank 1 has died") >= 103, "{}", scene.output());
}
