//! Planning for a card that is absent or drives a display, and the driver's waits and errors.

use crate::project::{Project, Run};
use crate::training::toy::{LAST, PLAN, TRAIN, Toy};
use serde_json::Value;
use std::process::Command;

const MIB: u64 = 1 << 20;

/// A command that can load no NVIDIA library but the double's, with these of its settings.
fn on_double(project: &Project, words: &str, settings: &[(&str, &str)]) -> Command {
    let mut command = project.command(words);
    let double = std::env::var_os("CUDA_DOUBLE").expect("set CUDA_DOUBLE");
    command.env_clear().env("LD_LIBRARY_PATH", double);
    command.envs(settings.iter().map(|(name, value)| (format!("CUDA_DOUBLE_{name}"), value)));
    command
}

fn plan_of(command: &mut Command) -> Value {
    let run = Run::of(command.arg("-json"));
    assert!(run.success, "{}", run.stderr);
    serde_json::from_str(&run.stdout).unwrap()
}

fn refuses(command: &mut Command, words: &[&str]) {
    let Run { success, stderr, .. } = Run::of(command);
    assert!(!success && words.iter().all(|words| stderr.contains(words)), "{stderr}");
}

#[test]
fn only_plan_takes_a_card_and_only_a_known_one() {
    let project = Toy::default().create();
    let known = "rtx3060, rtx4090, rtx5090, a100, h100";
    refuses(&mut project.command(&format!("{PLAN} -card rtx9999")), &["rtx9999", known]);
    refuses(&mut project.command(&format!("{PLAN} -card a100 -nogpu")), &["-card", "-nogpu"]);
    refuses(&mut project.command(&format!("{TRAIN} -card a100")), &["-card"]);

    for library in ["libcudnn.so.9", "libcudnn.so.8"] {
        project.write(&format!("hidden/{library}"), "");
    }
    let mut command = project.command(&format!("{PLAN} -card a100"));
    command.env_clear().env("LD_LIBRARY_PATH", project.path("hidden"));
    refuses(&mut command, &["not installed", "cuDNN 9.11 or later"]);
}

#[test]
#[ignore = "needs cuDNN"]
fn real_cudnn_plans_for_absent_cards() {
    let project =
        Toy { net: "batch=64 subdivisions=1 width=1024 height=1024", ..Toy::default() }.create();
    let plan = |flags| plan_of(&mut project.command(&format!("{PLAN} -loader_threads 1 {flags}")));
    let (small, large) = (plan("-card RTX-3060 -gpu_mem_limit 600M"), plan("-card h100"));
    assert!(small["subdivisions"].as_u64() > Some(1) && large["subdivisions"] == 1);
    assert!(small["peak_device_bytes"][0].as_u64() <= Some(600 * MIB));
    assert_eq!(large["devices"][0]["available_bytes"].as_u64().unwrap() >> 30, 79);
}

#[test]
#[ignore = "needs the CUDA double"]
fn double_and_absent_card_have_one_plan() {
    let project = Toy { net: "width=256 height=256", ..Toy::default() }.create();
    let a100 = [("CAPABILITY", "80"), ("MULTIPROCESSORS", "108"), ("MEBIBYTES", "40338")];
    for (cudnn, precision, gpus) in [("1", "tf32", "0"), ("0", "mixed", "0,1")] {
        let [present, absent] =
            [("", &a100[..]), ("-card a100", &[("DEVICES", "0")])].map(|(card, settings)| {
                let mut command =
                    on_double(&project, &format!("{PLAN} -map -gpus {gpus} {card}"), settings);
                let mut plan = plan_of(
                    command.env("DARKNET_CUDNN", cudnn).env("DARKNET_PRECISION", precision),
                );
                let lines = |account: &mut Value| {
                    account["bytes"]["overhead"].take();
                    account["bytes"].take()
                };
                let host = lines(&mut plan["host"]);
                (
                    host,
                    plan["devices"]
                        .as_array_mut()
                        .unwrap()
                        .iter_mut()
                        .map(lines)
                        .collect::<Vec<_>>(),
                )
            });
        assert_eq!(present, absent);
    }
}

#[test]
#[ignore = "needs the CUDA double"]
fn double_with_a_display_is_left_room() {
    let project = Toy::default().create();
    for (display, mib, flags, available) in [
        ("0", "4096", "", 4096),
        ("1", "4096", "", 3584),
        ("1", "24576", "", 23552),
        ("1", "4096", "-gpu_mem_limit 100%", 4096),
    ] {
        let settings = [("DISPLAY", display), ("MEBIBYTES", mib)];
        let plan = plan_of(&mut on_double(&project, &format!("{PLAN} {flags}"), &settings));
        assert_eq!(plan["devices"][0]["available_bytes"], available * MIB);
    }
}

#[test]
#[ignore = "needs the CUDA double"]
fn double_that_is_slow_is_waited_for_asleep() {
    let [quick, slow] = ["0", "1"].map(|slow| {
        let (project, words) = (Toy::default().create(), format!("{TRAIN} -seed 1 -dont_show"));
        let mut command = on_double(&project, &words, &[("SLOW", slow), ("TRACE", "1")]);
        let run = Run::of(command.env("DARKNET_CUDNN_TRIALS", "0"));
        assert!(run.success, "{}", run.stderr);
        (run.stderr, project.read(LAST))
    });
    assert!(slow.0.contains("wait on device 0, asleep") && !slow.0.contains("wait on device 0\n"));
    assert!(quick.0.contains("wait on device 0\n") && quick.1 == slow.1);
}

#[test]
#[ignore = "needs the CUDA double"]
fn double_that_fails_gets_a_name_and_advice() {
    let project = Toy::default().create();
    for (code, name, advice) in [
        ("46", "CUDA_ERROR_DEVICE_UNAVAILABLE", "exclusive mode"),
        ("214", "CUDA_ERROR_ECC_UNCORRECTABLE", "memory is failing"),
        ("702", "CUDA_ERROR_LAUNCH_TIMEOUT", "drives a display"),
        ("719", "CUDA_ERROR_LAUNCH_FAILED", "may be lost"),
        ("803", "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", "after updating the driver"),
        ("999", "CUDA_ERROR_UNKNOWN", "may be lost"),
        ("987", "CUDA error 987", "nvidia-smi"),
    ] {
        refuses(&mut on_double(&project, TRAIN, &[("OPEN_FAILS", code)]), &[name, advice]);
    }
}
