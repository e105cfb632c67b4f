//! Saved weights survive crashes, divergence and later runs.

use super::toy::{BEST, ENDLESS, FINAL, LAST, STATE, TRAIN, Toy};
use super::toy::{files_in, iteration_of, metrics, trained};
use super::watch::{Watched, interposed, on_full_disk};
use crate::project::Project;
use std::collections::BTreeMap;
use std::fs;

fn backups(project: &Project) -> BTreeMap<String, Vec<u8>> {
    let is_log = |name: &String| name.ends_with(".jsonl") || name.ends_with("_tensorboard");
    let names = files_in(project, "backup").into_iter().filter(|name| !is_log(name));
    names.map(|name| (name.clone(), project.read(&format!("backup/{name}")))).collect()
}

#[test]
fn a_run_that_diverges_stops_with_advice_and_keeps_the_good_files() {
    for (net, data) in [
        ("max_batches=500 learning_rate=1e30", "savelast=1"),
        ("max_batches=500 learning_rate=1e30", ""),
        ("max_batches=12 learning_rate=1e30", ""),
    ] {
        let project = trained(Toy::default(), "-map");
        let good = backups(&project);
        Toy { net, head: "", data }.configure(&project);
        let stderr = project.fail(&format!("{TRAIN} {LAST} -map")).stderr;
        assert!(stderr.contains("diverged") && stderr.contains("lower learning_rate"), "{stderr}");
        assert!(backups(&project) == good, "{net} {data}");
        assert!(metrics(&project, "iteration").len() < 40);
    }
}

#[test]
fn a_resumed_run_keeps_a_better_best_with_or_without_its_state() {
    let learnt = trained(Toy { net: "max_batches=300", ..Toy::default() }, "-map -iou_thresh .2");
    let best = learnt.read(BEST);
    let poor = trained(Toy::default(), "").read(LAST);
    let spoiling = Toy { net: "max_batches=301 learning_rate=1000", ..Toy::default() };
    let idle = Toy { net: "max_batches=7", ..Toy::default() };
    learnt.write("poor.weights", poor);
    for (toy, weights, is_judged) in [(spoiling, LAST, false), (idle, "poor.weights", true)] {
        toy.configure(&learnt);
        let stdout = learnt.succeed(&format!("{TRAIN} {weights} -map -iou_thresh .2")).stdout;
        assert!(
            stdout.contains("mean_average_precision") && !stdout.contains("New best"),
            "{stdout}"
        );
        assert_eq!(stdout.contains("toy_best.weights has a mAP of"), is_judged);
        assert!(learnt.read(BEST) == best);
    }
}

#[test]
fn a_best_file_of_another_network_is_set_aside() {
    let project = trained(Toy::default(), "");
    let other = &project.read(LAST)[..100];
    project.write(BEST, other);
    Toy { net: "max_batches=7", ..Toy::default() }.configure(&project);
    let stderr = project.succeed(&format!("{TRAIN} {LAST} -map")).stderr;
    assert!(stderr.contains("it is kept as backup/toy_best.old1.weights"), "{stderr}");
    assert_eq!(project.read("backup/toy_best.old1.weights"), other);
}

#[test]
fn weights_past_max_batches_write_nothing_without_clear() {
    let project = trained(Toy::default(), "");
    fs::rename(project.path(FINAL), project.path("done.weights")).unwrap();
    fs::remove_dir_all(project.path("backup")).unwrap();
    assert!(project.fail(&format!("{TRAIN} done.weights")).stderr.contains("-clear"));
    assert!(!project.path("backup").exists());
    assert!(project.succeed(&format!("{TRAIN} done.weights -clear")).stdout.contains("\n 1: "));
}

#[test]
fn bad_files_are_told_once_with_a_count_before_iteration_1() {
    let project = Toy::default().create();
    project.write("0.png", "");
    project.write("1.png", "not a picture");
    let mut run = Watched::start(project.command(&format!("{TRAIN} -map")));
    let before = run.until_iteration(1).seen.clone();
    assert!(run.wait().success());
    assert!(before.lines().any(|line| line.contains("(2)") && line.contains("0.png")), "{before}");
    assert_eq!(run.seen.matches("0.png").count(), 1);
    assert!(project.text("bad.list").starts_with("0.png\n1.png\n"));

    project.write("2.txt", "0 120 80 30 30\n");
    let run = project.fail(TRAIN);
    assert!(run.stderr.contains("2.txt:1") && !run.stdout.contains("avg loss"), "{}", run.stderr);
}

#[test]
fn a_run_from_iteration_0_sets_the_earlier_best_aside_even_its_own_input() {
    let project = trained(Toy::default(), "-map");
    for (number, start) in [(1, format!("{BEST} -clear")), (2, String::new())] {
        let (best, kept) = (project.read(BEST), format!("backup/toy_best.old{number}.weights"));
        let stderr = project.succeed(&format!("{TRAIN} {start} -seed 2 -map")).stderr;
        assert!(stderr.contains(&format!("it is kept as {kept}")), "{stderr}");
        assert!(project.read(&kept) == best && project.read(BEST) != best, "{start}");
    }
}

#[test]
fn a_best_file_that_is_the_backbone_is_loaded_before_it_is_set_aside() {
    let project = trained(Toy::default(), "");
    project.succeed(&format!("partial toy.cfg {LAST} {BEST} 1"));
    let backbone = project.read(BEST);
    project.succeed(&format!("{TRAIN} {BEST} -map"));
    assert_eq!(project.read("backup/toy_best.old1.weights"), backbone);
}

#[test]
fn a_run_that_starts_behind_sets_the_checkpoint_aside_and_that_still_resumes_exactly() {
    let project = trained(Toy { data: "saveweights=2", ..Toy::default() }, "");
    let [last, state] = [LAST, STATE].map(|file| project.read(file));
    let stderr = project.succeed(&format!("{TRAIN} backup/toy_2.weights -seed 2")).stderr;
    assert!(stderr.contains("starts at iteration 2, and will set this file aside"), "{stderr}");
    assert_eq!(stderr.matches("it is kept as backup/toy_last").count(), 1, "{stderr}");
    let kept = ["weights", "state"].map(|end| project.read(&format!("backup/toy_last.old1.{end}")));
    assert!(kept == [last, state]);

    let longer = Toy { net: "max_batches=7", ..Toy::default() };
    longer.configure(&project);
    let second = project.read(LAST);
    project.succeed(&format!("{TRAIN} backup/toy_last.old1.weights"));
    assert!(project.read(FINAL) == trained(longer, "").read(FINAL));
    assert!(project.read("backup/toy_last.old2.weights") == second);
}

#[test]
fn a_run_from_iteration_0_overwrites_neither_the_earlier_result_nor_its_input() {
    let project = trained(Toy { data: "saveweights=2", ..Toy::default() }, "");
    let before = backups(&project);
    project.succeed(&format!("{TRAIN} backup/toy_4.weights -clear -seed 2"));
    let after = backups(&project);
    for label in ["4", "last", "final"] {
        let [name, kept] = ["", ".old1"].map(|mark| format!("toy_{label}{mark}.weights"));
        assert!(after[&kept] == before[&name] && after[&name] != before[&name], "{label}");
    }
}

#[test]
fn a_loss_that_is_not_finite_skips_the_step_though_the_gradients_are() {
    let project = trained(Toy::default(), "");
    let before = project.read(LAST);
    // Deltas of this size are finite, and their squares are not.
    Toy { net: "max_batches=8", head: "obj_normalizer=1e22", data: "" }.configure(&project);
    project.succeed(&format!("{TRAIN} {LAST}"));
    let last = metrics(&project, "iteration").pop().unwrap();
    assert!(last["loss"].is_null() && last["skipped"] == true, "{last}");
    assert!(project.read(FINAL)[20..] == before[20..]);
}

const PREVIOUS: &str = "backup/toy_previous.weights";
/// A run whose `_last` at iteration 100 has begun to diverge.
const DIVERGING: Toy =
    Toy { net: "max_batches=300 policy=steps steps=100 scales=1e8", head: "", data: "savelast=50" };

#[test]
fn a_run_that_diverges_just_as_it_saves_still_has_the_checkpoint_before() {
    let project = DIVERGING.create();
    let stderr = project.fail(&format!("{TRAIN} -seed 1")).stderr;
    assert!(stderr.contains("resume from backup/toy_previous.weights"), "{stderr}");
    assert!(metrics(&project, "error")[0]["message"].as_str().unwrap().contains("diverged"));
    let good = project.read(PREVIOUS);
    // Neither a full disk nor a second failure costs the good checkpoint.
    on_full_disk(&project, &format!("{TRAIN} {PREVIOUS}"), "backup/");
    let stderr = project.fail(&format!("{TRAIN} {PREVIOUS}")).stderr;
    let kept = "backup/toy_previous.old1.weights";
    assert!(stderr.contains(&format!("it is kept as {kept}")) && project.read(kept) == good);
    let sane = Toy { net: "max_batches=60", ..Toy::default() };
    sane.configure(&project);
    project.succeed(&format!("{TRAIN} {kept}"));
    assert!(project.read(FINAL) == trained(sane, "").read(FINAL));
}

#[test]
fn a_run_inherits_previous_from_a_copy_of_last_too() {
    let project = Toy { data: "savelast=2", ..ENDLESS }.create();
    Watched::start(project.command(TRAIN)).until_iteration(9).kill();
    project.write("copy.weights", project.read(LAST));
    let net = format!("max_batches={}", iteration_of(&project.read(LAST)) + 1);
    Toy { net: &net, ..Toy::default() }.configure(&project);
    project.succeed(&format!("{TRAIN} copy.weights"));
    assert!(!files_in(&project, "backup").iter().any(|name| name.contains("previous")));
}

#[test]
fn a_run_deletes_only_its_own_previous() {
    let project = Toy { data: "savelast=2", ..Toy::default() }.create();
    project.write(PREVIOUS, "the user's own");
    project.succeed(TRAIN);
    let mut names = files_in(&project, "backup");
    names.retain(|name| name.contains("previous") || name.contains("outgoing"));
    assert_eq!(names, ["toy_previous.old1.weights"]);
    assert_eq!(project.text("backup/toy_previous.old1.weights"), "the user's own");
}

#[test]
fn a_run_that_was_stopped_and_resumed_still_keeps_the_earlier_final() {
    let project = trained(Toy::default(), "");
    let model = project.read(FINAL);
    ENDLESS.configure(&project);
    let mut run = Watched::start(project.command(&format!("{TRAIN} {FINAL} -clear")));
    run.until_iteration(3).signal("TERM").wait();
    let net = format!("max_batches={}", iteration_of(&project.read(LAST)) + 1);
    Toy { net: &net, ..Toy::default() }.configure(&project);
    project.succeed(&format!("{TRAIN} {LAST}"));
    assert!(project.read("backup/toy_final.old1.weights") == model);
}

#[test]
fn a_kill_while_an_earlier_checkpoint_is_set_aside_leaves_it_in_place() {
    for disk in ["ANY_DISK", "BARE_DISK"] {
        let project = trained(Toy::default(), "");
        let before = [LAST, STATE].map(|file| project.read(file));
        let mut command = interposed(&project, &format!("{TRAIN} -seed 2"));
        command.env(disk, "1").env("HUNG_DISK", "toy_last.weights.partial").env("HUNG_AFTER", "1");
        Watched::start(command).until("it is kept as backup/toy_last").kill();
        assert!([LAST, STATE].map(|file| project.read(file)) == before, "{disk}");
        assert!(project.read("backup/toy_last.old1.weights") == before[0], "{disk}");
    }
}

#[test]
fn a_run_that_fails_before_it_starts_leaves_no_open_record() {
    let project = trained(Toy::default(), "");
    project.write("short.weights", &project.read(FINAL)[..100]);
    project.fail(&format!("{TRAIN} short.weights -clear"));
    assert_eq!(metrics(&project, "start").len(), 1);
}
