//! The rules of `docs/architecture.md` that the compiler cannot hold.

use std::fs;
use std::path::{Path, PathBuf};

/// A module may use only those of earlier rows.
const LAYERS: &[&[&str]] = &[
    &["os"],
    &["format"],
    &["image", "onnx"],
    &["objective", "recipe"],
    &["model"],
    &["cfg", "backend"],
    &["import", "loader"],
    &["session"],
    &["detect"],
    &["eval"],
    &["export"],
    &["collective"],
    &["train"],
    &["report"],
    &["download"],
    &["commands"],
    &["cli", "capi"],
    &["lib", "main"],
];

fn row(module: &str) -> Option<usize> {
    LAYERS.iter().position(|row| row.contains(&module))
}

/// The path below `src`, the module, and the text before any tests, of each product file.
fn sources() -> Vec<(PathBuf, String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut folders, mut files) = (vec![root.clone()], Vec::new());
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.file_stem().unwrap().to_str().unwrap().ends_with("tests") {
                continue;
            }
            if path.is_dir() {
                folders.push(path);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let text = fs::read_to_string(&path).unwrap();
                let product = text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned();
                let path = path.strip_prefix(&root).unwrap().to_owned();
                let module = path.iter().next().unwrap().to_str().unwrap().replace(".rs", "");
                files.push((path, module, product));
            }
        }
    }
    files
}

#[test]
fn modules_use_only_earlier_ones() {
    let mut faults = Vec::new();
    for (path, module, text) in sources() {
        let own = row(&module).unwrap_or_else(|| panic!("{module} is in no layer"));
        for rest in text.split("crate::").skip(1) {
            let list =
                rest.strip_prefix('{').map_or(rest.split(',').next(), |r| r.split('}').next());
            for item in list.unwrap().split(',') {
                let used = item.trim().split(|c: char| !c.is_alphanumeric()).next().unwrap();
                if used != module && row(used).is_some_and(|row| row >= own) {
                    faults.push(format!("{} uses {used}", path.display()));
                }
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn features_stay_in_their_modules() {
    let homes: [(&str, &[&str]); 3] = [
        ("cuda", &["backend", "collective", "session/device.rs"]),
        ("opencv", &["image"]),
        ("mpi", &["collective"]),
    ];
    for (path, _, text) in sources() {
        for (feature, homes) in homes {
            let uses = text.contains(&format!("feature = \"{feature}\""));
            let at_home = homes.iter().any(|home| path.starts_with(home));
            assert!(at_home || !uses, "{} depends on the feature {feature}", path.display());
        }
    }
}
