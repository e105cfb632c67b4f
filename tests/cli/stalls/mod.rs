//! Wherever a command touches the disk, a disk that hangs there is reported by the file's name.

use crate::project::Project;
use crate::training::toy::{FINAL, LAST, TRAIN, Toy, trained};
use crate::training::watch::{Watched, compiled};
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;
use std::thread;

/// A hung run takes a second or so to say it, and no processor time meanwhile.
const AT_ONCE: usize = 16;

/// Hangs each place in turn, in a fresh copy of the project.
fn assert_reported_everywhere(project: &Project, words: &str) {
    let (mut places, mut faults) = (0, Vec::new());
    loop {
        let outcomes: Vec<_> = thread::scope(|scope| {
            let start = |place| scope.spawn(move || hang_at(project, words, place));
            let runs: Vec<_> = (places..places + AT_ONCE).map(start).collect();
            runs.into_iter().filter_map(|run| run.join().unwrap()).collect()
        });
        places += outcomes.len();
        let is_last = outcomes.len() < AT_ONCE;
        faults.extend(outcomes.into_iter().filter_map(Result::err));
        if is_last {
            break;
        }
    }
    assert!(places > 5, "darknet {words} made only {places} calls");
    assert!(faults.is_empty(), "darknet {words}, of {places} places:\n{}", faults.join("\n"));
}

/// Nothing if the command has fewer places, and an error if it did not name the file.
fn hang_at(project: &Project, words: &str, place: usize) -> Option<Result<(), String>> {
    static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| compiled("stalls/hang.c"));
    let copy = Project::copy_of(&project.path(""));
    let mut command = copy.command(words);
    command.env("LD_PRELOAD", &*LIBRARY).env("HUNG_CALL", place.to_string());
    let mut run = Watched::start(command);
    let Some(line) = run.next_with("@hung") else {
        assert!(run.wait().success(), "darknet {words}:\n{}", run.seen);
        return None;
    };
    let call = line.trim_end();
    let Some(warning) = run.next_with(": still waiting for this file") else {
        return Some(Err(format!("{call}: silence")));
    };
    let named = warning.split_once("Warning: ").unwrap().1.split_once(": still").unwrap().0;
    let hung = call.splitn(3, ' ').nth(2).unwrap_or_default();
    let is_right = belongs_to(&within(&copy, hung), &within(&copy, named));
    Some(is_right.then_some(()).ok_or(format!("{call}: blamed on {named}")))
}

fn within(project: &Project, path: &str) -> PathBuf {
    let path = Path::new(path);
    let path = path.strip_prefix(project.path("").canonicalize().unwrap()).unwrap_or(path);
    path.components().filter(|part| *part != Component::CurDir).collect()
}

/// Whether `hung` is the named file, a folder above it, its hidden twin, or a frame of a pattern.
fn belongs_to(hung: &Path, named: &Path) -> bool {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_str().unwrap().to_owned();
    let is_twin = name(hung).contains(name(named).trim_start_matches("%d"));
    named.starts_with(hung) || hung.parent() == named.parent() && is_twin
}

fn with_model(command: &str, rest: &str) -> String {
    format!("detector {command} toy.data toy.cfg {FINAL} {rest}")
}

#[test]
fn in_a_folder_of_images() {
    let project = trained(Toy::default(), "");
    project.write("photos/0.png", project.read("0.png"));
    project.write("found.json", "[]");
    let words = with_model("test", "photos -out found.json -out_dir found -save_labels");
    assert_reported_everywhere(&project, &words);
}

#[test]
#[ignore = "hundreds of runs"]
fn in_training() {
    let project = trained(Toy::default(), "-map");
    let longer = Toy { net: "max_batches=12", data: "savelast=4 saveweights=8", head: "" };
    longer.configure(&project);
    assert_reported_everywhere(&project, &format!("{TRAIN} {LAST} -map -cache disk"));
}

#[test]
#[ignore = "hundreds of runs"]
fn in_the_other_commands() {
    let project = trained(Toy::default(), "");
    for words in [
        &with_model("test", "0.png"),
        &with_model("map", "-json map.json -report page"),
        &with_model("valid", ""),
        &with_model("recall", ""),
        #[cfg(feature = "opencv")]
        &with_model("demo", "%d.png -out_filename o.avi -json_file_output o.json -prefix shots/f"),
        "detector check toy.data toy.cfg",
        "detector plan toy.data toy.cfg",
        "detector init . -out_dir new",
        "detector calc_anchors toy.data -num_of_clusters 1 -width 32 -height 32",
        &format!("export toy.cfg {FINAL} toy.onnx"),
        &format!("partial toy.cfg {FINAL} toy.conv.1 1"),
        &format!("average toy.cfg {LAST} {FINAL}"),
    ] {
        assert_reported_everywhere(&project, words);
    }
}
