//! Backbones that are named as on the Hugging Face hub.

use super::server::{Server, answer, closed_origin};
use super::{User, hexadecimal};
use crate::commands::{backbones, squares};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256};
use std::fs;

const FIRST: &str = "1111111111111111111111111111111111111111";
const SECOND: &str = "2222222222222222222222222222222222222222";
const CACHE: &str = "home/.cache/huggingface/hub/models--lab--swin.v1";
const IMPORT: &str = "import lab/swin.v1 -size 64 -overwrite";
const WEIGHTS: &str = "model.safetensors";
const PROCESSOR: &str = "preprocessor_config.json";

/// A user whose hub has the model in their folder `swin.v1`, and the server of its large files.
struct Scene {
    user: User,
    storage: Server,
}

fn target(revision: &str, file: &str) -> String {
    format!("/lab/swin.v1/resolve/{revision}/{file}")
}

impl Scene {
    fn new() -> Self {
        let user = User::new(backbones::project(&backbones::swin()));
        let scene = Self { user, storage: Server::start() };
        scene.publish_commit(FIRST);
        scene
    }

    fn publish_commit(&self, commit: &str) {
        let absent = answer(404, &[&format!("X-Repo-Commit: {commit}")], b"");
        self.user.hub.set(&target(commit, PROCESSOR), absent);
        for file in ["config.json", WEIGHTS] {
            self.publish(commit, file, &self.user.project.read(&format!("swin.v1/{file}")));
        }
    }

    /// As on the hub, a small file is a redirect within it, and a large one a redirect elsewhere.
    fn publish(&self, commit: &str, file: &str, content: &[u8]) {
        let (hub, stored) = (&self.user.hub, format!("/stored/{file}"));
        let (server, status, origin, checksum) = if file == WEIGHTS {
            (&self.storage, 302, &*self.storage.origin, hexadecimal(&SHA256, content))
        } else {
            let blob = [format!("blob {}\0", content.len()).as_bytes(), content].concat();
            (hub, 307, "", hexadecimal(&SHA1_FOR_LEGACY_USE_ONLY, &blob))
        };
        server.set(&stored, answer(200, &[&format!("ETag: \"{SECOND}\"")], content));
        let headers = [
            &*format!("Location: {origin}{stored}"),
            &format!("X-Linked-Etag: \"{checksum}\""),
            &format!("X-Repo-Commit: {commit}"),
        ];
        for revision in ["main", commit] {
            hub.set(&target(revision, file), answer(status, &headers, b""));
        }
    }

    /// What an import by name writes.
    fn imported(&self) -> [Vec<u8>; 2] {
        self.user.succeed(IMPORT);
        ["swin.v1.cfg", "swin.v1.weights"].map(|file| self.user.project.read(file))
    }
}

#[test]
fn a_name_gives_the_project_that_its_folder_gives_and_that_trains() {
    let Scene { user, .. } = Scene::new();
    for number in 0..5 {
        let picture = squares::picture(4, 4, &[((1, 1), [9, 40 * number, 199])]);
        user.project.write(&format!("set/{number}.ppm"), picture);
        user.project.write(&format!("set/{number}.txt"), "1 0.4 0.4 0.3 0.3\n");
    }
    let init = "detector init set -size 64 -epochs 1 -backbone";
    user.succeed(&format!("{init} swin.v1 -out_dir local"));
    assert!(user.hub.take_requests().is_empty());
    let printed = user.succeed(&format!("{init} lab/swin.v1")).stdout;
    for file in ["swin.cfg", "swin.start.weights"] {
        let [local, named] = ["local", "set/swin"].map(|to| format!("{to}/{file}"));
        assert!(user.project.read(&local) == user.project.read(&named), "{file}");
    }
    let cfg = user.project.text("set/swin/swin.cfg");
    assert!(cfg.contains("\nclasses=2\n") && cfg.contains("\nwidth=64\n"), "{cfg}");
    user.succeed("import swin.v1");
    let [start, backbone] =
        ["set/swin/swin.start.weights", "swin.v1.weights"].map(|file| user.project.read(file));
    assert!(start.starts_with(&backbone) && start.len() > backbone.len());
    user.succeed(printed.lines().last().unwrap().trim().strip_prefix("darknet ").unwrap());
    assert!(user.project.path("set/swin/backup/swin_final.weights").exists());

    user.refuse(&format!("{init} swin.v1 -model yolo11n"), &["leave out -model and -weights"]);
}

#[test]
fn the_cache_has_the_hubs_layout_and_follows_its_commits() {
    let scene = Scene::new();
    let (user, first) = (&scene.user, scene.imported());
    let weights = user.project.read("swin.v1/model.safetensors");
    let link = user.project.path(&format!("{CACHE}/snapshots/{FIRST}/{WEIGHTS}"));
    let blob = format!("../../blobs/{}", hexadecimal(&SHA256, &weights));
    assert_eq!(fs::read_link(&link).unwrap().to_str(), Some(&*blob));
    assert_eq!(user.project.text(&format!("{CACHE}/refs/main")), FIRST);
    assert!(user.project.path(&format!("{CACHE}/.no_exist/{FIRST}/{PROCESSOR}")).exists());
    assert_eq!((user.cached().len(), scene.storage.take_requests().len()), (6, 1));

    assert!(scene.imported() == first && scene.storage.take_requests().is_empty());
    fs::write(&link, &weights[..999]).unwrap();
    assert!(scene.imported() == first && fs::read(&link).unwrap() == weights);

    scene.publish_commit(SECOND);
    scene.publish(SECOND, PROCESSOR, br#"{"image_mean": [0.5, 0.25, 0.125]}"#);
    let [cfg, _] = scene.imported();
    assert!(String::from_utf8(cfg).unwrap().contains("\nmean=0.5,0.25,0.125\n"));
    assert_eq!(user.project.text(&format!("{CACHE}/refs/main")), SECOND);
}

#[test]
fn the_variables_move_the_cache() {
    let Scene { mut user, .. } = Scene::new();
    for (name, value, folder) in [
        ("XDG_CACHE_HOME", &*user.project.path("x").to_string_lossy(), "x/huggingface/hub"),
        ("HF_HOME", "~/h", "home/h/hub"),
        ("HF_HUB_CACHE", "c", "c"),
    ] {
        user.set(name, value);
        user.succeed(IMPORT);
        assert_eq!(user.project.text(&format!("{folder}/models--lab--swin.v1/refs/main")), FIRST);
    }
    user.set("HF_HUB_CACHE", "swin.v1/config.json");
    user.refuse(IMPORT, &["cannot create the folder", "HF_HOME"]);
}

#[test]
fn the_token_goes_to_the_hub_alone() {
    for is_stored in [false, true] {
        let Scene { mut user, storage } = Scene::new();
        match is_stored {
            true => user.project.write("home/.cache/huggingface/token", "hf_secret\n"),
            false => user.set("HF_TOKEN", "hf_secret"),
        }
        let run = user.succeed(IMPORT);
        let (to_hub, to_storage) = (user.hub.take_requests(), storage.take_requests());
        let has_token = |head: &String| head.lines().any(|l| l.ends_with(": Bearer hf_secret"));
        assert!(!to_hub.is_empty() && to_hub.iter().all(has_token), "{to_hub:?}");
        assert!(to_storage.len() == 1 && !(to_storage.concat() + &run.stderr).contains("secret"));
    }
}

#[test]
fn without_the_hub_only_the_cache_answers() {
    let mut scene = Scene::new();
    let (open, closed) = (scene.user.hub.origin.clone(), closed_origin());
    scene.user.set("HF_HUB_OFFLINE", "True");
    scene.user.refuse(IMPORT, &["HF_HUB_OFFLINE is set", "unset it"]);
    assert!(scene.user.hub.take_requests().is_empty());
    scene.user.set("HF_HUB_OFFLINE", "0");
    scene.user.set("HF_ENDPOINT", &closed);
    scene.user.refuse(IMPORT, &["cannot download", "check the network"]);

    scene.user.set("HF_ENDPOINT", &format!("{open}/"));
    let first = scene.imported();
    scene.user.set("HF_ENDPOINT", &closed);
    assert!(scene.user.succeed(IMPORT).stderr.contains("the copy in the cache is used"));
    scene.user.set("HF_ENDPOINT", &open);
    for status in [200, 401] {
        scene.user.hub.set(&target("main", "config.json"), answer(status, &[], b"<html>"));
        assert!(scene.user.succeed(IMPORT).stderr.contains("the copy in the cache is used"));
    }
    scene.user.hub.take_requests();
    scene.user.set("HF_HUB_OFFLINE", "1");
    assert!(scene.imported() == first && scene.user.hub.take_requests().is_empty());

    // The model may have statistics of its own that were never fetched.
    fs::remove_dir_all(scene.user.project.path(&format!("{CACHE}/.no_exist"))).unwrap();
    scene.user.refuse(IMPORT, &[PROCESSOR, "HF_HUB_OFFLINE is set"]);
}

#[test]
fn a_passing_404_is_not_remembered() {
    let scene = Scene::new();
    scene.user.hub.remove(&target(FIRST, WEIGHTS));
    scene.user.refuse(IMPORT, &["has no model.safetensors"]);
    scene.publish_commit(FIRST);
    scene.user.succeed(IMPORT);
}

#[test]
fn a_snapshot_is_named_after_its_model_and_suits_grey_images() {
    let Scene { user, .. } = &Scene::new();
    user.succeed("import hf_hub:lab/swin.v1 -size 64");
    user.succeed(&format!("import {CACHE}/snapshots/{FIRST} -size 64 -out_dir again"));
    let cfg = user.project.text("again/swin.v1.cfg").replace("channels=3", "channels=1");
    user.project.write("grey.cfg", cfg.replace("[stem]", "[stem]\nmean=0.5,0.25,0.75"));
    user.succeed("ops grey.cfg");
    user.refuse("detector init set -weights swin.v1", &["give it to -backbone"]);
}

#[test]
fn each_fault_of_a_model_names_its_remedy() {
    const DEEPER: &str = r#"{"model_type": "swin", "embed_dim": 4, "depths": [1, 1, 2, 1],
        "num_heads": [1, 1, 1, 1], "window_size": 2}"#;
    type Fault = fn(&Scene);
    let faults: [(Fault, [&str; 2]); 8] = [
        (
            |s| s.user.hub.remove(&target("main", "config.json")),
            ["no model lab/", "check the name"],
        ),
        (
            |s| s.user.hub.set(&target("main", "config.json"), answer(401, &[], b"")),
            ["401", "HF_TOKEN"],
        ),
        (
            |s| s.user.hub.set(&target("main", "config.json"), answer(200, &[], b"<html>")),
            ["lacks the commit", "check HF_ENDPOINT"],
        ),
        (
            |s| s.publish(FIRST, "config.json", br#"{"model_type": "vit"}"#),
            ["`vit` is not supported", "use timm's resnet18"],
        ),
        (|s| s.user.hub.remove(&target(FIRST, WEIGHTS)), ["has no model.safetensors", "save"]),
        (
            |s| s.storage.set("/stored/model.safetensors", answer(200, &[], b"other")),
            ["model.safetensors: the download has the checksum", "try again"],
        ),
        (
            |s| s.user.hub.set("/stored/config.json", answer(200, &[], b"{}")),
            ["config.json: the download has the checksum", "try again"],
        ),
        (|s| s.publish(FIRST, "config.json", DEEPER.as_bytes()), ["does not fit", "same model"]),
    ];
    for (fault, parts) in faults {
        let scene = Scene::new();
        fault(&scene);
        scene.user.refuse(IMPORT, &parts);
        let cached = scene.user.cached();
        let has_weights = cached.iter().any(|file| file.ends_with(WEIGHTS) && !is_empty(file));
        assert_eq!(has_weights, parts[0] == "does not fit", "{cached:?}");
        assert!(!scene.user.project.path("swin.v1.cfg").exists());
    }
}

fn is_empty(file: &std::path::Path) -> bool {
    fs::metadata(file).unwrap().len() == 0
}
