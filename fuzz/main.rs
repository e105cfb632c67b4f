//! libFuzzer's entry point for the parser that `$PARSER` names; `fuzz/run` drives it.
//!
//! The modules are compiled in from their sources, so the library need export none of them.

#![no_main]
#![allow(dead_code, unused_imports, unused_macros, reason = "only the parsers are called")]

#[path = "../src/cfg/mod.rs"]
mod cfg;
#[path = "../src/format/mod.rs"]
mod format;
#[path = "../src/import/mod.rs"]
mod import;
#[path = "../src/model/mod.rs"]
mod model;
#[path = "../src/objective/mod.rs"]
mod objective;
#[path = "../src/onnx/mod.rs"]
mod onnx;
#[path = "../src/os/mod.rs"]
mod os;
#[path = "../tests/support/parsers/mod.rs"]
mod parsers;
#[path = "../src/recipe/mod.rs"]
mod recipe;
#[path = "../tests/support/checkpoint.rs"]
mod test_checkpoint;

use darknet_ops::{self as ops, error, geometry, rng};
use std::path::Path;
use std::sync::LazyLock;

static PARSER: LazyLock<&parsers::Parser> = LazyLock::new(|| {
    let name = std::env::var("PARSER").expect("PARSER is set");
    parsers::ALL.iter().find(|parser| parser.name == name).expect("PARSER names a parser")
});

libfuzzer_sys::fuzz_target!(
    init: std::fs::write("corpus/sample", (PARSER.sample)()).expect("the corpus is writable"),
    |bytes: &[u8]| {
        (PARSER.exercise)(bytes, Path::new("input"));
    }
);
