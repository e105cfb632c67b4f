//! An Ultralytics `data.yaml` in the place of a .data file.

use super::{FINAL, IMAGES, LABELS, TRAIN, assert_has, clean_project, picture};
use crate::project::Project;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

const NAMES: &str = "names: [café, 猫]\n";

/// The clean project, with its images again in `export/FOLDER/images`.
fn exported(folder_of: impl Fn(usize) -> &'static str) -> Project {
    let project = clean_project();
    for index in 0..IMAGES {
        let image = project.path(&format!("export/{}/images/{index}.png", folder_of(index)));
        std::fs::create_dir_all(image.parent().unwrap()).unwrap();
        picture(index).save(image).unwrap();
        project.write(&format!("export/{}/labels/{index}.txt", folder_of(index)), LABELS);
    }
    project
}

fn files_below(folder: &Path) -> BTreeSet<PathBuf> {
    let entries =
        std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| files_below(&path).into_iter().chain([path])).collect()
}

#[test]
fn every_way_of_naming_the_images_trains_the_same() {
    let clean = clean_project();
    clean.succeed(TRAIN);
    let split = |index| if index < 3 { "a" } else { "b" };
    for (yaml, text) in [
        ("export/data.yaml", "train: [../a/images, ../b/images]\nnc: 2\n"),
        (
            "export/set.YML",
            "path: /elsewhere/export\ntrain:\n  - a.txt\n  - b/images\nnames:\n  1: dog\n  0: cat\n",
        ),
        (
            "configs/data.yaml",
            "path: export\ntrain: [a, b]\nnames: [cat, dog]\ndownload: touch ran\n",
        ),
    ] {
        let project = exported(split);
        project.write("export/a.txt", "./a/images/0.png\n./a/images/1.png\na/images/2.png\n");
        project.write(yaml, text);
        let before = files_below(&project.path("export"));
        project.succeed(&TRAIN.replace("obj.data", yaml));
        assert!(project.read(FINAL) == clean.read(FINAL), "{text}");
        assert!(files_below(&project.path("export")) == before && !project.path("ran").exists());
    }
}

#[test]
fn the_other_commands_take_its_names_and_its_validation_images() {
    let project = exported(|_| "valid");
    project.write(
        "export/data.yaml",
        format!("train: ../train/images\nval: ../valid/images\n{NAMES}"),
    );
    project
        .refuses("detector train export/data.yaml net.cfg", &["`train:` names `../train/images`"]);
    project.succeed(TRAIN);
    let scores = |data| {
        let run = project.succeed(&format!("detector map {data} net.cfg {FINAL}"));
        run.stdout.lines().filter(|line| line.contains("TP")).collect::<Vec<_>>().join("\n")
    };
    assert_has(&scores("export/data.yaml"), &["name = 猫"]);
    assert_eq!(scores("export/data.yaml"), scores("obj.data"));
}

#[test]
fn faults_are_explained_in_the_files_own_terms() {
    let project = exported(|_| "a");
    for (text, part) in [
        (format!("train: a\n{NAMES}"), "data.yaml: there is no `val:`"),
        (format!("val: a\n{NAMES}"), "there is no `train:`"),
        (format!("train: b\nval: a\ndownload: x\n{NAMES}"), "`download:` is never run"),
        (format!("train: a\nval: a\nkpt_shape: [17, 3]\n{NAMES}"), "keypoints"),
        ("train: a\nval: a\n".to_owned(), "there is no `names:`"),
        ("train: a\nval: a\nnames: [cat]\n".to_owned(), "set classes=1 in the cfg"),
    ] {
        project.write("export/data.yaml", text);
        project.refuses("detector train export/data.yaml net.cfg -map -dont_show", &[part]);
    }
}
