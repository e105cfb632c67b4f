//! `-set`, `-name`, and the commands that compare and repeat runs.

use super::toy::{TRAIN, Toy};
use crate::project::Project;

fn assert_fails_with(project: &Project, words: &str, part: &str) {
    let stderr = project.fail(words).stderr;
    assert!(stderr.contains(part), "{part:?} is not in:\n{stderr}");
}

fn final_weights(project: &Project, run: &str) -> Vec<u8> {
    project.read(&format!("backup/{run}toy_final.weights"))
}

#[test]
fn a_setting_trains_as_the_same_line_in_the_cfg_does() {
    let edited = Toy { net: "momentum=0.5", ..Toy::default() }.create();
    let train = format!("{TRAIN} -seed 1");
    edited.succeed(&train);
    let project = Toy::default().create();
    project.succeed(&train);
    project.succeed(&format!("{train} -set Momentum=0.5 -name low"));
    assert!(final_weights(&project, "low/") == final_weights(&edited, ""));
    assert!(final_weights(&project, "low/") != final_weights(&project, ""));
    assert!(project.text("backup/low/toy.cfg").contains("\nmomentum=0.5\n"));
    assert!(project.path("backup/low/chart.png").is_file());
}

#[test]
fn a_setting_or_a_name_that_would_go_astray_is_refused() {
    let project = Toy::default().create();
    for (flags, part) in [
        ("-set learning_rte=0.1", "did you mean `learning_rate`?"),
        ("-set filters=3", "would have no effect"),
        ("-set angle=10", "would have no effect"),
        ("-set momentum", "KEY=VALUE"),
        ("-set momentum=fast", "momentum: `fast` is not a number"),
        ("-set decay=0 -set decay=1", "twice"),
        ("-name ../elsewhere", "-name cannot be"),
    ] {
        assert_fails_with(&project, &format!("{TRAIN} {flags}"), part);
    }
    project.write("toy.data", project.text("toy.data").replace("backup=backup", "backup=."));
    assert_fails_with(&project, &format!("{TRAIN} -set decay=0"), "would replace this one");
}

#[test]
fn runs_are_compared_and_one_is_repeated_to_the_same_bytes() {
    let project = Toy::default().create();
    for (name, rate) in [("a", "0.001"), ("b<", "0.002"), ("c", "0.004")] {
        project.succeed(&format!("{TRAIN} -map -name {name} -set learning_rate={rate}"));
    }
    let table = project.succeed("detector compare backup").stdout;
    let rows: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(rows[0][..5], ["run", "learning_rate", "seed", "iterations", "loss"]);
    let settings: Vec<_> = rows[1..].iter().map(|row| [row[0], row[1]]).collect();
    assert_eq!(settings, [["a/toy", "0.001"], ["b</toy", "0.002"], ["c/toy", "0.004"]]);
    let chart = project.text("compare.svg");
    assert!(chart.contains(">b&#60;/toy<") && chart.matches("<polyline").count() == 6, "{chart}");

    // The record has the cfg, and the seed that was drawn.
    project.write("toy.cfg", "");
    project.succeed("detector repeat backup/c");
    assert!(final_weights(&project, "repeat/") == final_weights(&project, "c/"));

    assert_fails_with(&project, "detector repeat backup", "there are 4 runs here");
    let metrics = project.text("backup/c/toy_metrics.jsonl");
    project.write("of_two_metrics.jsonl", metrics.replace(r#""ranks":1"#, r#""ranks":2"#));
    assert_fails_with(&project, "detector repeat of_two_metrics.jsonl -name two", "`mpirun -n 2`");
    let list = project.text("list.txt");
    project.write("list.txt", list.split_once('\n').unwrap().1);
    assert_fails_with(&project, "detector repeat backup/c -name again", "labels have changed");
}

#[test]
fn a_run_that_was_resumed_with_other_settings_is_not_repeated() {
    let project = Toy::default().create();
    project.succeed(&format!("{TRAIN} -set max_batches=2"));
    project.succeed(&format!("{TRAIN} backup/toy_final.weights -set max_batches=4"));
    assert_fails_with(&project, "detector repeat backup", "resumed with other settings");
}

#[test]
fn metrics_of_the_first_release_are_compared_and_a_resumption_counts_once() {
    let project = Project::empty();
    let lines = [
        r#"{"version":1,"event":"start","iteration":0,"seed":4}"#,
        r#"{"version":1,"event":"evaluation","iteration":1,"map":0.25}"#,
        r#"{"version":1,"event":"evaluation","iteration":3,"map":0.75}"#,
        r#"{"version":1,"event":"iter"#,
        r#"{"version":1,"event":"start","iteration":1,"seed":4}"#,
        r#"{"version":1,"event":"iteration","iteration":2,"average_loss":1.5,"seconds":90}"#,
    ];
    project.write("old_metrics.jsonl", lines.join("\n"));
    let table = project.succeed("detector compare old_metrics.jsonl").stdout;
    let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(row, ["old", "2", "1.5000", "25.00%", "-", "1.5"]);
    assert_fails_with(&project, "detector repeat old_metrics.jsonl", "no record");
}
