//! A run in a backup folder that holds another run's files loses none of them.

use super::toy::{BEST, ENDLESS, FINAL, LAST, STATE, TRAIN, Toy, files_in, iteration_of, trained};
use super::watch::{Watched, interposed};
use crate::project::{Project, Run};
use std::fs;

/// Writes every kind of file.
const TOY: Toy =
    Toy { net: "max_batches=8 ema_alpha=.9", head: "", data: "saveweights=2 savelast=1" };

/// The name and content of each file that runs have left.
fn results(project: &Project) -> Vec<(String, Vec<u8>)> {
    let backups = files_in(project, "backup").into_iter().map(|name| format!("backup/{name}"));
    let charts = files_in(project, "").into_iter().filter(|name| name.starts_with("chart"));
    let files = backups.chain(charts).filter(|name| !name.ends_with("_tensorboard"));
    files.map(|name| (name.clone(), project.read(&name))).collect()
}

fn assert_none_lost(project: &Project, before: &[(String, Vec<u8>)]) {
    let after = results(project);
    for (name, old) in before {
        let is_kept = match name.ends_with(".jsonl") {
            true => project.read(name).starts_with(old),
            false => after.iter().any(|(other, new)| {
                new == old && (name == "chart.png" || stem(other) == stem(name))
            }),
        };
        assert!(is_kept, "{name} is lost");
    }
}

fn stem(name: &str) -> &str {
    name.split('.').next().unwrap()
}

#[test]
fn however_the_new_run_starts() {
    for disk in ["ANY_DISK", "BARE_DISK"] {
        let project = trained(TOY, "-map");
        project.write("backup/toy_previous.weights", "of a run that was killed");
        let starts = [
            "-map".to_owned(),
            String::new(),
            format!("{FINAL} -clear -map"),
            "backup/toy_4.weights -map".to_owned(),
            "backup/toy_4.old1.weights -map -iou_thresh 1".to_owned(),
        ];
        for (seed, start) in (2..).zip(starts) {
            let before = results(&project);
            let words = format!("{TRAIN} {start} -seed {seed}");
            assert!(Run::of(interposed(&project, &words).env(disk, "1")).success, "{words}");
            assert_none_lost(&project, &before);
            assert!(project.read(LAST) == project.read("backup/toy_8.weights"));
        }
    }
}

#[test]
fn in_a_folder_that_darknet_wrote() {
    let project = trained(TOY, "-map");
    for file in [STATE, "backup/toy_metrics.jsonl"] {
        fs::remove_file(project.path(file)).unwrap();
    }
    let before = results(&project);
    Toy { net: "max_batches=12 ema_alpha=.9", ..TOY }.configure(&project);
    project.succeed(&format!("{TRAIN} {LAST} -map -iou_thresh 1"));
    assert_none_lost(&project, &before);
    assert_eq!(iteration_of(&project.read(BEST)), 12);
}

#[test]
fn when_the_new_run_is_stopped_and_resumed_before_it_reaches_them() {
    let project = trained(TOY, "-map");
    let before = results(&project);
    Toy { net: "max_batches=1000000 ema_alpha=.9", ..ENDLESS }.configure(&project);
    Watched::start(project.command(TRAIN)).until_iteration(3).signal("TERM").wait();
    let net = format!("max_batches={} ema_alpha=.9", 2 * iteration_of(&project.read(LAST)) + 4);
    Toy { net: &net, ..ENDLESS }.configure(&project);
    project.succeed(&format!("{TRAIN} {LAST} -map -iou_thresh 1"));
    assert_none_lost(&project, &before);
    for kept in ["best", "ema"].map(|label| format!("backup/toy_{label}.old1.weights")) {
        assert_eq!(iteration_of(&project.read(&kept)), 8);
    }
}

#[test]
fn a_state_whose_weights_were_moved_away_is_kept() {
    let project = trained(Toy::default(), "");
    fs::rename(project.path(LAST), project.path("good.weights")).unwrap();
    let state = project.read(STATE);
    project.succeed(&format!("{TRAIN} -seed 2"));
    assert!(project.read("backup/toy_last.old1.state") == state);
}

#[test]
fn extending_a_finished_run_keeps_its_results() {
    let project = trained(TOY, "");
    let mut before = results(&project);
    before.retain(|(name, _)| name.contains("final") || name.contains("ema"));
    Toy { net: "max_batches=12 ema_alpha=.9", ..TOY }.configure(&project);
    project.succeed(&format!("{TRAIN} {FINAL}"));
    assert_eq!(before.len(), 2);
    assert_none_lost(&project, &before);
}

#[test]
fn a_resumed_run_replaces_its_own_files() {
    let project = Toy { net: "max_batches=600 ema_alpha=.9", head: "", data: "" }.create();
    let words = format!("{TRAIN} -map -iou_thresh 1 -seed 1");
    Watched::start(project.command(&words)).until_iteration(310).signal("TERM").wait();
    let stderr = project.succeed(&format!("{words} {LAST}")).stderr;
    assert!(!stderr.contains("earlier run"), "{stderr}");
    for file in [BEST, "backup/toy_ema.weights"] {
        assert_eq!(iteration_of(&project.read(file)), 600);
    }
}
