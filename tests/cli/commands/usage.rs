//! Help, and the refusal of what cannot be done.

use super::squares::{self, CFG, MODEL, assert_has};
use crate::project::{Project, Run};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

#[test]
fn every_command_has_help_and_is_in_the_manual() {
    let (project, manual) = (Project::empty(), include_str!("../../../docs/commands.md"));
    let overview = project.succeed("--help").stdout;
    let listed = overview.lines().filter_map(|line| line.strip_prefix("  ")?.split("  ").next());
    let commands: Vec<&str> = listed.collect();
    assert!(commands.contains(&"detector map") && commands.contains(&"partial"), "{overview}");
    for command in commands {
        let help = project.succeed(&format!("{command} --help")).stdout;
        assert!(help.starts_with(&format!("usage: darknet {command} ")), "{help}");
        assert_eq!(project.succeed(&format!("help {command}")).stdout, help);
        assert_has(manual, &format!("`{command}"));
        let has_its_own_page =
            ["train", "plan", "init", "check"].iter().any(|name| command.ends_with(name));
        let help = if has_its_own_page { "" } else { &help };
        for flag in help.lines().filter_map(|line| line.strip_prefix("  -")?.split(' ').next()) {
            assert!(
                [' ', '`'].iter().any(|end| manual.contains(&format!("`-{flag}{end}"))),
                "-{flag}"
            );
        }
    }
    assert_has(&project.succeed("--version").stdout, env!("CARGO_PKG_VERSION"));
}

#[test]
fn mistakes_fail_with_their_remedy() {
    let project = squares::project();
    for (words, message) in [
        ("detector", "no command was given"),
        ("detector train net.data net.cfg -mapp", "did you mean -map?"),
        ("detector mpa", "did you mean `darknet detector map`?"),
        ("map net.data", "did you mean `darknet detector map`?"),
        ("detector map net.data", "CFG is missing"),
        ("detector map net.data net.cfg -iou_tresh 0.5", "did you mean -iou_thresh?"),
        ("detector map net.data net.cfg -points 1", "-points cannot be `1`"),
        ("detector map net.data net.cfg none.weights", "none.weights: cannot open the weights"),
        ("detector calc_anchors net.data", "-width 416 -height 416"),
        ("detector draw net.data net.cfg", "`darknet detector draw` is not supported"),
        ("classifier train -topk a b", "`darknet classifier` is not supported"),
        ("detect net.cfg net.weights images/1.ppm", "they are not COCO's"),
        ("detector demo net.data net.cfg net.weights none.mp4", "cannot open the video none.mp4"),
    ] {
        assert_has(&project.fail(words).stderr, message);
    }
}

#[test]
fn the_forks_flags_and_order_of_files_are_accepted() {
    let project = squares::project();
    let words = "detector --dont-show -verbose test net.weights net.names net.cfg images/1.ppm";
    let run = project.succeed(&format!("{words} --skipclasses 1,5-8 -nms 0.4 -heatmaps"));
    assert!(run.stdout.ends_with("milli-seconds.\nred: 88%\n"), "{}", run.stdout);
    assert_has(&run.stderr, "-heatmaps has no effect");
}

#[test]
fn the_bare_program_succeeds_with_the_overview() {
    let project = Project::empty();
    assert_eq!(project.succeed("").stdout, project.succeed("--help").stdout);
}

#[test]
fn what_darknet_passes_over_stops_nothing() {
    let project = squares::project();
    let words = format!("detector test {MODEL} images/2.ppm -dont_show 0 -gpu 0 -cpu -save");
    let run = Run::of(project.command(&words).arg(""));
    assert!(run.success && run.stdout.ends_with("red: 88%\n"), "{}", run.stderr);
    assert_has(&run.stderr, "so `0` is ignored");
    assert_has(&run.stderr, "unknown flag `-save` is ignored");

    project.write("0", project.read("images/1.ppm"));
    assert_has(&project.succeed(&words).stdout, "\n0: Predicted in ");
}

#[test]
fn json_goes_to_its_file_or_alone_to_standard_output() {
    let project = squares::project();
    project.write("net.cfg", CFG.replace("channels=3", "channels=3\nbatch=2\nmax_batches=1000"));
    for (command, key) in [("map -coco", "map"), ("plan", "peak_host_bytes")] {
        let printed = project.succeed(&format!("detector {command} {MODEL} -json")).stdout;
        assert!(serde_json::from_str::<serde_json::Value>(&printed).unwrap()[key].is_number());
        let run = project.succeed(&format!("detector {command} {MODEL} -json new/{key}.json"));
        assert!(!run.stdout.is_empty() && !run.stdout.contains('{'), "{}", run.stdout);
        assert!(squares::json(&project, &format!("new/{key}.json"))[key].is_number());
    }
}

#[test]
fn a_path_need_not_be_utf8() {
    let (project, name) = (squares::project(), OsStr::from_bytes(b"caf\xe9.ppm"));
    std::fs::rename(project.path("images/2.ppm"), project.path("").join(name)).unwrap();
    let run = Run::of(project.command(&format!("detector test {MODEL} -out o.json")).arg(name));
    assert!(run.success, "{}", run.stderr);
    assert_eq!(squares::names_by_record(&squares::json(&project, "o.json")), [["red"]]);
}

#[test]
fn json_to_standard_output_by_name_adds_to_a_redirected_log() {
    let project = squares::project();
    std::os::unix::fs::symlink("/dev/stdout", project.path("link.json")).unwrap();
    assert_has(&project.fail("export net.cfg net.weights /dev/stdout").stderr, "would be mixed");
    for words in [
        format!("detector map {MODEL} -json /dev/stdout"),
        format!("detector test {MODEL} images/2.ppm -out /dev/fd/1"),
        format!("detector test {MODEL} images/2.ppm -out link.json"),
    ] {
        project.write("log.txt", "earlier\n");
        let log = std::fs::File::options().append(true).open(project.path("log.txt")).unwrap();
        let run = Run::of(project.command(&words).stdout(log));
        let log = project.text("log.txt");
        assert!(run.success && log.starts_with("earlier\n"), "{}{log}", run.stderr);
        assert_has(&log, "\"red\"");
    }
}
