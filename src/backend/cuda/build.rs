//! Part of the build script: compiles the CUDA kernels into one fatbin, which the program embeds.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const KERNELS: &str = "src/backend/cuda/kernels";
/// Compute capabilities. Machine code for each also runs on later GPUs of the same major version.
pub const ARCHITECTURES: [&str; 7] = ["60", "70", "75", "80", "90", "100", "120"];
pub const FLAGS: [&str; 3] = ["-std=c++17", "-O3", "-Werror=all-warnings"];

pub fn build() {
    println!("cargo::rerun-if-changed={KERNELS}");
    println!("cargo::rerun-if-changed=src/objective");
    for name in ["NVCC", "CUDA_HOME", "DARKNET_CUDA_ARCHS", "CLIPPY_ARGS"] {
        println!("cargo::rerun-if-env-changed={name}");
    }
    let nvcc = find_nvcc();
    println!("cargo::rustc-env=DARKNET_CUDA_VERSION={}", version(&nvcc));

    let fatbin = Path::new(&env::var_os("OUT_DIR").expect("cargo sets it")).join("kernels.fatbin");
    if env::var_os("CLIPPY_ARGS").is_some() {
        // Clippy makes no program, and the kernels take minutes.
        return std::fs::write(fatbin, []).expect("OUT_DIR is writable");
    }
    let mut command = Command::new(&nvcc);
    command.args(FLAGS).args(["-fatbin", "--threads=0"]);
    command.args(["-Wno-deprecated-gpu-targets", "-Xfatbin=-compress-all"]);
    let architectures = architectures(&nvcc);
    for number in &architectures {
        command.arg(format!("-gencode=arch=compute_{number},code=sm_{number}"));
    }
    // Also embed PTX, which the driver compiles for any newer GPU.
    let oldest = &architectures[0];
    command.arg(format!("-gencode=arch=compute_{oldest},code=compute_{oldest}"));
    run(command.arg(format!("{KERNELS}/kernels.cu")).arg("-o").arg(fatbin));
}

pub fn find_nvcc() -> PathBuf {
    if let Some(named) = env::var_os("NVCC").filter(|name| !name.is_empty()) {
        return named.into();
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let toolkits = env::var_os("CUDA_HOME").into_iter().chain(["/usr/local/cuda".into()]);
    let folders = env::split_paths(&path).chain(toolkits.map(|root| Path::new(&root).join("bin")));
    let found = folders.map(|folder| folder.join("nvcc")).find(|file| file.is_file());
    found.expect("no nvcc: install CUDA 12 or later, or set NVCC or CUDA_HOME, or build with GPU=0")
}

/// Returns nvcc's version in the driver's form: 12090 for 12.9.
fn version(nvcc: &Path) -> u32 {
    let text = run(Command::new(nvcc).arg("--version"));
    let parse = || {
        let (major, minor) = text.split_once("release ")?.1.split_once(',')?.0.split_once('.')?;
        Some(major.parse::<u32>().ok()? * 1000 + minor.parse::<u32>().ok()? * 10)
    };
    parse().expect("`nvcc --version` names no release")
}

/// Returns the list in `DARKNET_CUDA_ARCHS`, as in `75,86`, or the `ARCHITECTURES` that nvcc knows.
fn architectures(nvcc: &Path) -> Vec<String> {
    let named = env::var("DARKNET_CUDA_ARCHS").unwrap_or_default();
    let mut named: Vec<u32> = (named.split([',', ' ']).filter(|word| !word.is_empty()))
        .map(|word| word.parse().expect("DARKNET_CUDA_ARCHS takes numbers, as in 75,86"))
        .collect();
    named.sort_unstable();
    if !named.is_empty() {
        return named.iter().map(u32::to_string).collect();
    }
    let known = run(Command::new(nvcc).arg("--list-gpu-code"));
    let is_known = |number: &&str| known.lines().any(|line| line == format!("sm_{number}"));
    ARCHITECTURES.into_iter().filter(is_known).map(String::from).collect()
}

fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|cause| panic!("cannot run {command:?}: {cause}"));
    assert!(output.status.success(), "{command:?}:\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}
