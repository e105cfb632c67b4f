"""Times the training of a cfg in PyTorch: a whole loop with its loader, and the bare step.

The loss is trivial, and there is no clipping, moving average or loss scale. All favour PyTorch.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
import torch._inductor.config
from torch import Tensor
from torch_loader import PREFETCHED, WORKERS, mini_batches
from torch_model import Network, surrogate_loss

from cfg import read_cfg

Step = Callable[[], None]
BARE_STEP_SECONDS = 0.5


class Training:
    """A network and its optimiser. Each step trains on what `pixels` holds."""

    def __init__(self, cfg: Path, device: str) -> None:
        net = read_cfg(cfg)[0]
        self.device, self.runtime = device, torch.get_device_module(device)
        self.network = Network(cfg).to(device)
        self.network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        parameters = self.network.parameters()
        self.optimizer = (
            torch.optim.AdamW(parameters, 1e-6, fused=True, capturable=device == "cuda")
            if net.options.get("optimizer") == "adamw"
            else torch.optim.SGD(parameters, 1e-6, momentum=0.9, weight_decay=5e-4, fused=True)
        )
        channels, height, width = self.network.image_shape
        shape = (net.integer("batch", 1), height, width, channels)
        self.pixels = torch.randint(256, shape, dtype=torch.uint8, device=device)
        is_old = device == "cuda" and torch.cuda.get_device_capability()[0] < 8
        self.half = torch.float16 if is_old else torch.bfloat16

    def make_step(self, *, mixed: bool = True, compiled: bool = False) -> Step:
        def forward(pixels: Tensor) -> Tensor:
            images = pixels.permute(0, 3, 1, 2).to(self.half if mixed else torch.float32) / 255
            with torch.autocast(self.device, self.half, enabled=mixed, cache_enabled=False):
                return surrogate_loss(self.network(images))

        loss_of = torch.compile(forward) if compiled else forward

        def step() -> None:
            self.optimizer.zero_grad()
            loss_of(self.pixels).backward()  # type: ignore[no-untyped-call]
            self.optimizer.step()

        return step

    def seconds_per_step(self, step: Step, warm_up: int, group: int, seconds: float) -> float:
        """Times whole groups of steps, and waits for the card only before and after them."""
        for _ in range(warm_up):
            step()
        self.runtime.synchronize()
        steps, start = 0, time.perf_counter()
        while steps == 0 or time.perf_counter() - start < seconds:
            for _ in range(group):
                step()
            steps += group
        self.runtime.synchronize()
        return (time.perf_counter() - start) / steps

    def time_loop(self, step: Step, loader: Iterator[list[Tensor]], seconds: float) -> str:
        """Each upload overlaps the step before it."""
        main, copier = self.runtime.current_stream(), self.runtime.Stream()
        staged, waits = torch.empty_like(self.pixels), []
        copier.wait_stream(main)

        def load_and_step() -> None:
            start = time.perf_counter()
            pixels, boxes = next(loader)
            waits.append(time.perf_counter() - start)
            with self.runtime.stream(copier):
                staged.copy_(pixels, non_blocking=True)
                boxes.to(self.device, non_blocking=True)
            main.wait_stream(copier)
            self.pixels.copy_(staged)
            copier.wait_stream(main)
            step()

        # The warm-up uses up what the workers made in advance, and each group takes one from each.
        warm_up = WORKERS * (PREFETCHED + 1)
        each = self.seconds_per_step(load_and_step, warm_up, WORKERS, seconds)
        waiting = sum(waits[warm_up:]) / len(waits[warm_up:]) / each
        return f"{len(self.pixels) / each:.1f} images a second, {waiting:.0%} waiting"


def as_graph(step: Step) -> Step:
    """The whole step as one CUDA graph, which removes Python's overhead."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
    # The loader's thread may pin memory meanwhile.
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        step()
    return graph.replay


def measure(training: Training, arguments: argparse.Namespace) -> None:
    """Prints the most important figures first, since the time may run out."""
    loader = mini_batches(arguments.cfg, arguments.images, pinned=training.device == "cuda")
    steps: dict[str, Step] = {}
    times: dict[str, float] = {}

    def loop(precision: str, way: str, step: Step) -> None:
        figures = training.time_loop(step, loader, arguments.seconds)
        print(f"loop, {precision}, {way}: {figures}", flush=True)

    def bare(way: str, step: Step) -> None:
        steps[way], times[way] = step, training.seconds_per_step(step, 3, 2, BARE_STEP_SECONDS)
        print(f"step, {way}: {1e3 * times[way]:.3f} ms", flush=True)

    print(f"parameters: {sum(p.numel() for p in training.network.parameters())}", flush=True)
    loop("mixed", "eager", training.make_step())
    if arguments.f32:
        loop("f32", "eager", training.make_step(mixed=False))
    for way in ["eager", "compiled"] if arguments.compiled else ["eager"]:
        bare(way, training.make_step(compiled=way == "compiled"))
        if training.device == "cuda":
            bare(f"{way} in a graph", as_graph(steps[way]))
    fastest = min(times, key=times.__getitem__)
    if fastest != "eager":
        loop("mixed", fastest, steps[fastest])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cfg", type=Path)
    task = parser.add_mutually_exclusive_group(required=True)
    task.add_argument("--images", type=Path, help="a list of images with Darknet's labels")
    task.add_argument("--only-compile", action="store_true", help="fill the compiler's cache")
    parser.add_argument("--seconds", type=float, default=2.5, help="how long to time each loop")
    parser.add_argument("--compiled", action="store_true", help="also time torch.compile")
    parser.add_argument("--f32", action="store_true", help="also time the loop without autocast")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    arguments = parser.parse_args()
    # Do not cache autotuning results: --only-compile runs while other checks use the GPU.
    torch._inductor.config.autotune_local_cache = False
    torch.backends.cudnn.benchmark = not arguments.only_compile
    runtime = torch.get_device_module(arguments.device)
    # The default stream cannot be captured.
    with runtime.stream(runtime.Stream()):
        training = Training(arguments.cfg, arguments.device)
        if arguments.only_compile:
            training.make_step(compiled=True)()
        else:
            measure(training, arguments)


if __name__ == "__main__":
    main()
