//! How cuDNN is found, and how its engines are planned for, checked and remembered.

use super::{Project, Run, Scene, Span, on_double, with_double};
use serde_json::Value;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

const PLAN: &str = "detector plan obj.data net.cfg -gpus 0";
/// The double's engine on tensor cores, which comes first in `tf32`, and its two others.
const TENSOR_CORES: u32 = 1 << 5;
const OTHERS: u32 = 1 << 6 | 1 << 7;

fn plan_of(run: &Run) -> Value {
    assert!(run.success, "{}", run.stderr);
    serde_json::from_str(&run.stdout).expect(&run.stdout)
}

#[test]
#[ignore = "needs the CUDA double"]
fn timed_engines_are_remembered_and_wrong_ones_replaced() {
    let scene = Scene::new(Span::Whole);
    let expected = scene.train(&mut scene.command("-nogpu"));
    let train = |wrong: u32| {
        let mut command = on_double(&scene, "-gpus 0");
        command.env("DARKNET_PRECISION", "tf32").env("XDG_CACHE_HOME", scene.project.path("cache"));
        scene.train(command.env("CUDA_DOUBLE_WRONG_ENGINES", wrong.to_string()))
    };
    // The engines are equally fast, so the first wins, and the last is planned only to be timed.
    let timed = |output: &str| output.matches("plan with engine 7").count();
    let first = train(0);
    assert!(!first.output.contains("wrong results"), "{}", first.output);
    let mut files = fs::read_dir(scene.project.path("cache/darknet/cudnn")).unwrap();
    let remembered = fs::read_to_string(files.next().unwrap().unwrap().path()).unwrap();
    assert_eq!(timed(&first.output), remembered.lines().count() - 1);

    let second = train(0);
    assert_eq!((timed(&second.output), second.error(&first)), (0, 0.0));

    for (wrong, is_slow) in [(TENSOR_CORES, false), (TENSOR_CORES | OTHERS, true)] {
        let trained = train(wrong);
        trained.assert_matches(&expected);
        assert!(trained.output.contains("engines gave wrong results"), "{}", trained.output);
        assert_eq!(trained.output.contains("slow kernels"), is_slow, "{}", trained.output);
    }
}

#[test]
#[ignore = "needs the CUDA double"]
fn evaluation_folds_batch_norm_into_fused_convolutions_or_else_does_without() {
    let scene = Scene::new(Span::Whole);
    scene.project.write("net.cfg", scene.project.text("net.cfg").replace("swish", "relu"));
    let expected = scene.train(&mut scene.command("-nogpu"));
    for (fails, is_planned) in [("0", true), ("1", false), ("2", true)] {
        let mut command = on_double(&scene, "-gpus 0");
        command.env("DARKNET_CUDNN_TRIALS", "0").env("CUDA_DOUBLE_FUSION_FAILS", fails);
        let trained = scene.train(&mut command);
        trained.assert_matches(&expected);
        assert_eq!(trained.output.contains("bias, ReLU"), is_planned, "{}", trained.output);
        assert_eq!(trained.output.contains("wrong results"), fails == "2", "{}", trained.output);
        assert!(!trained.output.contains("slow kernels"), "{}", trained.output);
    }
}

#[test]
#[ignore = "needs the CUDA double"]
fn the_workspace_is_what_engines_ask_for_until_memory_is_short() {
    const ASKED: u64 = 48 << 20;
    let project = Scene::new(Span::Whole).project;
    let plan = |flags: &str| {
        let mut command = with_double(&project, project.command(&format!("{PLAN} {flags}")));
        command.env("DARKNET_PRECISION", "tf32");
        Run::of(command.env("CUDA_DOUBLE_WORKSPACE_KIBIBYTES", (ASKED >> 10).to_string()))
    };
    let workspace = |plan: &Value| plan["devices"][0]["bytes"]["workspace"].as_u64().unwrap();
    let roomy = plan_of(&plan("-json"));
    // Weight gradients run beside the rest, and have their own.
    assert!((2 * ASKED..3 * ASKED).contains(&workspace(&roomy)), "{roomy}");

    let limit = roomy["peak_device_bytes"][0].as_u64().unwrap() - ASKED;
    let flag = format!("-gpu_mem_limit {}M", limit >> 20);
    let (run, tight) = (plan(&flag), plan_of(&plan(&format!("{flag} -json"))));
    assert!(workspace(&tight) < ASKED, "{tight}");
    assert_eq!((&tight["recompute"], &tight["subdivisions"]), (&false.into(), &5.into()));
    assert!(run.stderr.contains("of workspace"), "{}", run.stderr);
}

/// Lays the double out as the driver and pip's wheels would be, and plans a run.
fn plan_with_wheels(project: &Project, cublas_folder: &str, missing: &str) -> Run {
    let (double, root) =
        (PathBuf::from(std::env::var_os("CUDA_DOUBLE").unwrap()), Project::empty());
    for entry in fs::read_dir(&double).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        let folder = root.path(match name.as_str() {
            _ if name == missing => continue,
            "libcuda.so.1" => "driver",
            "libcublasLt.so.12" => cublas_folder,
            _ if name.starts_with("libcudnn") => "nvidia/cudnn/lib",
            _ => continue,
        });
        fs::create_dir_all(&folder).unwrap();
        symlink(double.join(&name), folder.join(name)).unwrap();
    }
    // A file that cannot be loaded hides the system's copy.
    root.write(&format!("driver/{missing}"), "");
    let mut command = with_double(project, project.command(PLAN));
    Run::of(command.env("LD_LIBRARY_PATH", root.path("driver")).env("PYTHONPATH", root.path("")))
}

#[test]
#[ignore = "needs the CUDA double"]
fn a_cudnn_that_lacks_a_library_is_not_called() {
    let project = Scene::new(Span::Whole).project;
    for (cublas_folder, missing) in [
        ("nvidia/cublas/lib", "nothing"),
        ("nvidia/cu12/lib", "nothing"),
        ("nvidia/cublas/lib", "libcublasLt.so.12"),
        ("nvidia/cublas/lib", "libcudnn_graph.so.9"),
    ] {
        let run = plan_with_wheels(&project, cublas_folder, missing);
        assert!(run.success, "{}", run.stderr);
        let is_whole = missing == "nothing";
        assert_eq!(run.stderr.contains("allocate a cuDNN handle"), is_whole, "{}", run.stderr);
        assert_eq!(run.stderr.contains(&format!("needs {missing}")), !is_whole, "{}", run.stderr);
    }
}
