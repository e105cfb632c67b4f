//! Several devices and ranks must reach the weights that one device does.

mod epochs;
#[cfg(feature = "cuda")]
mod faults;
#[cfg(all(feature = "cuda", feature = "mpi"))]
mod gpu_ranks;
#[cfg(feature = "cuda")]
mod gpus;
#[cfg(feature = "mpi")]
mod ranks;
mod scene;

use scene::{Scene, Span};

#[test]
fn cpu_replicas_reach_one_replicas_weights() {
    let scene = Scene::new(Span::Whole);
    let one = scene.train(&mut scene.command("-nogpu"));
    for replicas in [2, 3] {
        scene
            .train(&mut scene.command(&format!("-nogpu -replicas {replicas}")))
            .assert_matches(&one);
    }
}

#[test]
fn cpu_replicas_agree_across_a_change_of_size_and_an_evaluation() {
    let scene = Scene::new(Span::Middle);
    let one = scene.train(&mut scene.command("-nogpu"));
    scene.train(&mut scene.command("-nogpu -replicas 2")).assert_matches(&one);
}

#[test]
fn more_replicas_than_subdivisions_raise_them_and_say_so() {
    let scene = Scene::new(Span::Whole);
    let raised = scene.train(&mut scene.command("-nogpu -replicas 6"));
    assert!(raised.output.contains("subdivisions"), "{}", raised.output);
    raised.assert_matches(&scene.train(&mut scene.command("-nogpu -subdivisions 10")));
}

#[cfg(not(feature = "mpi"))]
#[test]
fn a_build_without_mpi_refuses_to_be_a_rank() {
    let scene = Scene::new(Span::Whole);
    let run = crate::project::Run::of(scene.command("").env("OMPI_COMM_WORLD_SIZE", "2"));
    assert!(!run.success && run.stderr.contains("make MPI=1"), "{}", run.stderr);
}
