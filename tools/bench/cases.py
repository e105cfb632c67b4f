"""Writes the files of a benchmark's case: a network, and the task for which it is timed."""

import argparse
import re
import sys
import tempfile
from pathlib import Path

from runners import HERE, Case, output_of

from cfg import Section, read_cfg, write_cfg

# The name in timm, and a model on the hub that has this architecture.
BACKBONES = {
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
    "mobilenetv3_small_100": "timm/mobilenetv3_small_100.lamb_in1k",
    "convnext_tiny": "timm/convnext_tiny.fb_in1k",
    "swin_tiny_patch4_window7_224": "microsoft/swin-tiny-patch4-window7-224",
}
# A family, a size, and the u of the anchor-free YOLOv5.
SIZED_NAME = re.compile(r"(yolov5|yolov8|yolo11|yolo26)([nsmlx])(u?)")


def read_network(name: str, darknet: Path) -> tuple[list[Section], str | None]:
    """A case's cfg, and Ultralytics' name for it."""
    if name in BACKBONES:
        with tempfile.TemporaryDirectory() as imported:
            output_of(darknet, "import", BACKBONES[name], "-out_dir", imported)
            return read_cfg(next(Path(imported).glob("*.cfg"))), None
    folder, sized = HERE.parent.parent / "cfg", SIZED_NAME.fullmatch(name)
    if sized is None:
        shipped = folder / f"{name}.cfg"
        return read_cfg(shipped if shipped.exists() else Path(name)), None
    family, size, suffix = sized.groups()
    sections = read_cfg(folder / f"{family}{suffix}.cfg")
    sections[0].options["model_size"] = size
    # Its yolov5 is the anchor-free one.
    return sections, None if family + suffix == "yolov5" else family + size


def write_project(sections: list[Section], images: Path, root: Path) -> Path:
    """Writes net.cfg, net.names and net.data into a new folder, and returns the first."""
    cfg, classes = Path(tempfile.mkdtemp(dir=root)) / "net.cfg", sections[-1].integer("classes", 20)
    write_cfg(cfg, sections)
    names = cfg.with_suffix(".names")
    names.write_text("".join(f"{index}\n" for index in range(classes)))
    settings = f"classes={classes}\ntrain={images}\nnames={names}\nbackup={cfg.parent}\n"
    cfg.with_suffix(".data").write_text(settings)
    return cfg


def write_short_run(sections: list[Section], iterations: int, images: Path, root: Path) -> Path:
    """Writes a project whose training ends after so many iterations, and returns its cfg."""
    net, *layers = sections
    length = {"epochs": "1"} if "epochs" in net.options else {"max_batches": str(iterations)}
    few = Path(tempfile.mkdtemp(dir=root)) / "train.list"
    lines = images.read_text().splitlines(keepends=True)
    few.write_text("".join(lines[: iterations * net.integer("batch", 1)]))
    return write_project([Section(net.name, net.options | length), *layers], few, root)


def train_once(sections: list[Section], images: Path, root: Path, darknet: Path) -> Path:
    """Returns weights whose batch norms have one batch's statistics. With those that training
    starts from, activations overflow or sink to subnormals, which would slow a peer down.
    """
    net, *layers = sections
    options = net.options | {"batch": "2", "bn_momentum": "1"}
    cfg = write_short_run([Section(net.name, options), *layers], 1, images, root)
    data = cfg.with_suffix(".data")
    output_of(darknet, "detector", "train", data, cfg, "-dont_show", "-nogpu", cwd=cfg.parent)
    return cfg.with_name("net_final.weights")


def prepare(words: list[str], trains: bool, root: Path, arguments: argparse.Namespace) -> Case:
    """Writes a case's files. An iteration is one mini-batch of one size."""
    images, darknet = root / "train.list", arguments.darknet.resolve()
    sections, ultralytics_model = read_network(words[0], darknet)
    net = sections[0]
    batch = net.integer("batch", 1) // net.integer("subdivisions", 1) if trains else 1
    net.options |= {"batch": str(batch), "subdivisions": "1"}
    if "epochs" not in net.options:
        net.options["max_batches"] = "1000000"
    net.options |= {key: value for key, _, value in (word.partition("=") for word in words[1:])}
    for section in sections:
        section.options.pop("random", None)
    cfg = write_project(sections, images, root)
    if not trains:
        weights = train_once(sections, images, root, darknet).rename(cfg.with_suffix(".weights"))
        whole = cfg.with_name("whole.onnx")
        output_of(darknet, "export", cfg, weights, whole)
        # Not in this process, since a child's peak memory starts at its parent's size.
        output_of(sys.executable, HERE / "raw_heads.py", cfg, whole, cfg.with_suffix(".onnx"))

    batch, size = net.integer("batch", 1), f"{net.options['width']}x{net.options['height']}"
    return Case(
        title=f"{'train' if trains else 'detect'} {Path(words[0]).name}, {size}, batch {batch}",
        trains=trains,
        cfg=cfg,
        images=images,
        has_blocks=sections[-1].name in ("detect", "detect_anchors"),
        ultralytics_model=ultralytics_model,
        backbone=words[0] if words[0] in BACKBONES else None,
        batch=batch,
        threads=arguments.cores,
        seconds=arguments.seconds,
    )
