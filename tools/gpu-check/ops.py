"""The parts that run the crate's own tests, most of which are in src/tests/gpu.rs."""

import shutil
from functools import partial
from pathlib import Path

from harness import SHARED, Check, Harness, Part, Skipped
from machine import Card
from projects import shipped_cfg

CUDNN = {"1": "with cuDNN", "0": "without cuDNN"}
CONFORMANCE = ["tests::gpu::conformance"]
GRADIENTS = ["tests::gpu::a_whole_network_has_the_gradients_of_the_cpu"]
HEADS = ["tests::gpu::heads_follow_their_definitions"]
DETECTION = ["tests::boxes::gpu_resizes_and_finds_boxes_as_the_host_does"]
DRIVER = [
    "backend::cuda::driver::tests::the_callers_context_and_capture_mode_are_restored",
    "backend::cuda::driver::tests::a_network_loads_while_another_thread_captures",
]
# These need the reference vectors.
DARKNET_CASES = ["tests::gpu::golden_cases"]
NEWER_CASES = [
    "tests::gpu::golden_cases_of_the_newer_models",
    "tests::gpu::golden_cases_of_the_recipes",
    "tests::gpu::golden_cases_of_the_task_aligned_loss",
    "tests::gpu::golden_cases_of_the_detector",
]
TRAINED_MODELS = ["tests::boxes::gpu_finds_the_boxes_of_the_host"]


def on_gpu(
    tests: list[str],
    precision: str,
    cudnn: str,
    harness: Harness,
    wrapper: tuple[str, ...] = (),
    **env: str,
) -> str:
    if tests in (DARKNET_CASES, NEWER_CASES, TRAINED_MODELS) and not (SHARED / "golden").is_dir():
        raise Skipped("the folder was built without the reference vectors")
    return harness.test(tests, wrapper, DARKNET_PRECISION=precision, DARKNET_CUDNN=cudnn, **env)


def smooth_network(harness: Harness) -> Path:
    """yolov4-tiny without leaky ReLU or max pooling, where rounding can reroute a gradient."""
    cfg = shipped_cfg(harness, "yolov4-tiny", batch=4, subdivisions=2)
    cfg.write_text(cfg.read_text().replace("=leaky", "=mish").replace("maxpool", "local_avgpool"))
    return cfg


def conform(precision: str, cudnn: str, harness: Harness) -> str:
    tests = CONFORMANCE + GRADIENTS
    return on_gpu(tests, precision, cudnn, harness, GPU_CHECK_CFG=str(smooth_network(harness)))


def conformance(card: Card) -> Part:
    checks: list[Check] = [
        (f"{precision} {label}", partial(conform, precision, cudnn))
        for cudnn, label in CUDNN.items()
        for precision in card.precisions()
    ]
    checks += [
        ("heads, detection and contexts", partial(on_gpu, HEADS + DETECTION + DRIVER, "f32", "1")),
        ("the CPU", lambda harness: harness.test(["tests::cpu::every_kernel_set_conforms"])),
    ]
    return Part("ops", 150, checks, len(checks))


def references() -> Part:
    checks: list[Check] = [
        (f"{name} {label}", partial(on_gpu, tests, "f32", cudnn))
        for cudnn, label in CUDNN.items()
        for name, tests in (("Darknet's", DARKNET_CASES), ("the newer models'", NEWER_CASES))
    ]
    checks.append(("trained models' boxes", partial(on_gpu, TRAINED_MODELS, "mixed", "1")))
    return Part("references", 150, checks, len(checks))


def sanitize(tool: str, tests: list[str], precision: str, cudnn: str, harness: Harness) -> str:
    if not shutil.which("compute-sanitizer"):
        raise Skipped("compute-sanitizer is not on the path")
    wrapper = ("compute-sanitizer", "--tool", tool, "--error-exitcode", "1")
    on_gpu(tests, precision, cudnn, harness, wrapper, DARKNET_CUDNN_TRIALS="0")
    return ""


def sanitizer() -> Part:
    runs = [
        ("memcheck", "the ops", CONFORMANCE, "mixed", "1"),
        ("memcheck", "the ops and detection", CONFORMANCE + DETECTION, "f32", "0"),
        ("racecheck", "the ops", CONFORMANCE, "mixed", "0"),
        ("synccheck", "the ops", CONFORMANCE, "mixed", "0"),
        ("memcheck", "Darknet's vectors", DARKNET_CASES, "f32", "1"),
        ("memcheck", "the newer models' vectors", NEWER_CASES, "f32", "1"),
    ]
    checks: list[Check] = [
        (
            f"{tool} of {name}, {precision} {CUDNN[cudnn]}",
            partial(sanitize, tool, tests, precision, cudnn),
        )
        for tool, name, tests, precision, cudnn in runs
    ]
    return Part("sanitizer", 150, checks, len(checks))
