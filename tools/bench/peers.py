"""Times one Python peer on one network, and prints its images per second.

Each peer imports only its own library, so that the process's peak memory is its own.
"""

import argparse
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cfg import read_cfg

Step = Callable[[], object]


@dataclass
class Job:
    """The weights and the ONNX file lie beside the cfg."""

    cfg: Path
    images: NDArray[np.float32]
    threads: int
    trains: bool
    # timm's name for the cfg's backbone, if it has one.
    backbone: str | None


def pytorch(job: Job, channels_last: bool) -> Step:
    import torch
    from torch_model import Network, make_optimizer, surrogate_loss

    torch.set_num_threads(job.threads)
    layout = torch.channels_last if channels_last else torch.contiguous_format
    images = torch.from_numpy(job.images).to(memory_format=layout)
    if job.backbone:
        from torch_backbone import BackboneNetwork

        network: Network = BackboneNetwork(job.cfg, job.backbone)
    else:
        network = Network(job.cfg)
    if not job.trains:
        network.fold_batch_norm()
    for parameter in network.parameters():
        if parameter.dim() == 4:
            parameter.data = parameter.data.to(memory_format=layout)
    if not job.trains:
        return torch.inference_mode()(lambda: network(images))
    # A backbone's recipe has AdamW.
    adamw = torch.optim.AdamW(network.parameters(), fused=True) if job.backbone else None
    optimizer = adamw or make_optimizer(network)

    def step() -> None:
        optimizer.zero_grad()
        torch.autograd.backward(surrogate_loss(network(images)))
        optimizer.step()

    return step


def onnx_runtime(job: Job) -> Step:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.threads
    options.add_free_dimension_override_by_name("batch", len(job.images))
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    path = job.cfg.with_suffix(".onnx")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, {"images": job.images})


def openvino(job: Job) -> Step:
    # Otherwise importing it sends usage statistics.
    os.environ["CI"] = "true"
    import openvino

    core = openvino.Core()
    model = core.read_model(job.cfg.with_suffix(".onnx"))
    model.reshape(job.images.shape)
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": job.threads,
        # Otherwise it takes one thread for each physical core, whatever is asked.
        "ENABLE_HYPER_THREADING": True,
        "INFERENCE_PRECISION_HINT": "f32",
        "CPU_DENORMALS_OPTIMIZATION": True,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(job.images, share_inputs=True, share_outputs=True)


def opencv(job: Job) -> Step:
    import cv2

    cv2.setNumThreads(job.threads)
    network = cv2.dnn.readNetFromDarknet(str(job.cfg), str(job.cfg.with_suffix(".weights")))
    outputs = network.getUnconnectedOutLayersNames()

    def step() -> None:
        network.setInput(job.images)
        network.forward(outputs)

    return step


PEERS: dict[str, Callable[[Job], Step]] = {
    "torch-nchw": lambda job: pytorch(job, channels_last=False),
    "torch-nhwc": lambda job: pytorch(job, channels_last=True),
    "onnxruntime": onnx_runtime,
    "openvino": openvino,
    "cv2": opencv,
}


def steps_per_second(step: Step, seconds: float) -> float:
    step()
    step()
    steps, start = 0, time.perf_counter()
    while steps < 2 or time.perf_counter() - start < seconds:
        step()
        steps += 1
    return steps / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("task", choices=["train", "detect"])
    parser.add_argument("cfg", type=Path)
    parser.add_argument("threads", type=int)
    parser.add_argument("seconds", type=float)
    parser.add_argument("backbone", nargs="?")
    arguments = parser.parse_args()
    net = read_cfg(arguments.cfg)[0]
    shape = [net.integer(key, 1) for key in ("batch", "channels", "height", "width")]
    images = np.random.default_rng(0).random(shape, np.float32)
    job = Job(
        arguments.cfg, images, arguments.threads, arguments.task == "train", arguments.backbone
    )
    print(shape[0] * steps_per_second(PEERS[arguments.peer](job), arguments.seconds))


if __name__ == "__main__":
    main()
