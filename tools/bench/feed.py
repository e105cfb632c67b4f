"""The images a second that `detector train` feeds to a GPU that takes no time.

It trains yolov4-tiny at 416 x 416 with mosaic from a warm cache, on the CUDA double with its
kernels idle. The double still copies what is uploaded, on the same cores, which a card would not.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BATCH = 64
# More than the self-check allocates, whose kernels must run, and less than training does.
IDLE_MEBIBYTES = 64


def train(program: Path, images: list[Path], double: Path, iterations: int, folder: Path) -> None:
    cfg = (ROOT / "cfg/yolov4-tiny.cfg").read_text()
    cfg = cfg.replace("max_batches = 2000200", f"max_batches={iterations}\nmosaic=1")
    (folder / "net.cfg").write_text(cfg)
    (folder / "train.list").write_text("".join(f"{image}\n" for image in images))
    names = ROOT / "cfg/coco.names"
    (folder / "obj.data").write_text(f"classes=80\ntrain=train.list\nnames={names}\nbackup=.\n")
    environment = {
        **os.environ,
        "LD_LIBRARY_PATH": str(double),
        "CUDA_DOUBLE_IDLE_MEBIBYTES": str(IDLE_MEBIBYTES),
        "DARKNET_CUDNN": "0",
        "DARKNET_PRECISION": "bf16",
    }
    words = "detector train obj.data net.cfg -dont_show -seed 1 -gpus 0 -cache ram"
    with (folder / "output.txt").open("w") as output:
        command = [str(program), *words.split()]
        subprocess.run(command, cwd=folder, env=environment, stdout=output, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="a build with CUDA")
    parser.add_argument("images", type=Path, help="a folder of JPEGs, with labels beside them")
    parser.add_argument("--double", type=Path, default=ROOT / "target/cuda-double")
    parser.add_argument("--iterations", type=int, default=200, help="how many are timed")
    options = parser.parse_args()
    images = sorted(options.images.resolve().glob("*.jpg"))
    # Each image is drawn ten times on average, since half of the samples have four.
    warm_up = max(2, 4 * len(images) // BATCH)
    with tempfile.TemporaryDirectory() as name:
        folder, iterations = Path(name), warm_up + options.iterations
        train(options.program.resolve(), images, options.double.resolve(), iterations, folder)
        events = map(json.loads, next(folder.glob("*.jsonl")).read_text().splitlines())
        start, *timed = [event for event in events if event["event"] == "iteration"][warm_up - 1 :]
    seconds = timed[-1]["time"] - start["time"]
    rate = (timed[-1]["images"] - start["images"]) / seconds
    waiting = sum(event["load_seconds"] for event in timed) / seconds
    print(f"{rate:.0f} images a second; {waiting:.0%} of the time goes to waiting for the loader")


if __name__ == "__main__":
    main()
