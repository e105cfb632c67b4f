"""Backbones compute and learn as in timm and transformers, and ONNX Runtime runs their detectors.

DARKNET_PEER_PYTHON is a Python that has both libraries. They compute in f64. Published weights come
from the Hugging Face hub.
"""

import ctypes
import functools
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from subprocess import PIPE, Popen

import cv2
import numpy as np
import pytest
from models import BUILT, IMAGES, Model, assert_close, darknet, planes, two_iterations

from cfg import Section, read_cfg, write_cfg

SWIN = "microsoft/swin-tiny-patch4-window7-224"
PUBLISHED = [
    "timm/resnet18.a1_in1k",
    "timm/resnet50.a1_in1k",
    "microsoft/resnet-50",
    "timm/mobilenetv3_small_100.lamb_in1k",
    "timm/convnext_tiny.fb_in1k",
    SWIN,
]
TIMM_SWIN = "random/swin_tiny_patch4_window7_224"
OTHERS = ["random/mobilenetv3_large_100@float16", "random/convnext@bfloat16", TIMM_SWIN]
# Width and height. Windows of 7 tile none of the second's maps.
SIZES = [(224, 224), (320, 256)]
HEADER_BYTES = 20

Request = Callable[..., None]
Folders = Callable[[str], Path]


@pytest.fixture(scope="module")
def torch() -> Iterator[Request]:
    if "DARKNET_PEER_PYTHON" not in os.environ:
        pytest.skip("DARKNET_PEER_PYTHON does not name a Python with timm and transformers")
    script = Path(__file__).with_name("torch_backbones.py")
    with Popen([os.environ["DARKNET_PEER_PYTHON"], script], stdin=PIPE, stdout=PIPE) as process:

        def request(*words: str | Path) -> None:
            assert process.stdin and process.stdout
            process.stdin.write(json.dumps(words, default=str).encode() + b"\n")
            process.stdin.flush()
            assert process.stdout.readline() == b"done\n"

        yield request


@pytest.fixture(scope="module")
def folders(torch: Request, tmp_path_factory: pytest.TempPathFactory) -> Folders:
    @functools.cache
    def folder_of(name: str) -> Path:
        folder = tmp_path_factory.mktemp("backbone") / "model"
        torch(folder.parent, "get", name, folder)
        return folder

    return folder_of


def imported(model: Path, folder: Path, size: tuple[int, int]) -> tuple[list[Section], list[int]]:
    """The cfg's sections, and the backbone's layers that its neck reads."""
    darknet(folder, "import", model, "-size", f"{size[0]}x{size[1]}", "-overwrite")
    lines = (folder / "model.cfg").read_text().splitlines()
    levels = [int(line.split()[2][:-1]) for line in lines if "the backbone at stride" in line]
    assert len(levels) == 3
    return read_cfg(folder / "model.cfg"), levels


def pictures(size: tuple[int, int], count: int) -> list[np.ndarray]:
    """Patches of colour under fine noise."""
    random = np.random.default_rng(1)
    coarse = [cv2.resize(random.uniform(0, 200, (9, 9, 3)), size) for _ in range(count)]
    return [(picture + random.uniform(0, 55, picture.shape)).astype(np.uint8) for picture in coarse]


def write_dataset(folder: Path, images: list[np.ndarray], label: str) -> None:
    for number, picture in enumerate(images):
        cv2.imwrite(str(folder / f"{number}.png"), picture)
        (folder / f"{number}.txt").write_text(label)
    (folder / "list.txt").write_text("".join(f"{number}.png\n" for number in range(len(images))))
    (folder / "net.names").write_text("thing\n")
    (folder / "net.data").write_text("train=list.txt\nnames=net.names\nbackup=.\n")


def last_output(cfg: Path, weights: Path, image: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    library = ctypes.CDLL(str(BUILT / "libdarknet.so"))
    library.load_network_custom.restype = ctypes.c_void_p
    library.network_predict_ptr.restype = ctypes.POINTER(ctypes.c_float)
    network = ctypes.c_void_p(library.load_network_custom(bytes(cfg), bytes(weights), 0, 1))
    assert network
    output = library.network_predict_ptr(network, ctypes.c_void_p(image.ctypes.data))
    values = np.ctypeslib.as_array(output, shape).copy()
    library.free_network_ptr(network)
    return values


def error(ours: np.ndarray, theirs: np.ndarray, floor: float = 0.0) -> float:
    return float(np.linalg.norm(ours - theirs) / max(float(np.linalg.norm(theirs)), floor))


FEATURE_CASES = [(name, size, False) for name in PUBLISHED + OTHERS for size in SIZES]


@pytest.mark.parametrize(
    ("name", "size", "shifts_small_maps"), [*FEATURE_CASES, (SWIN, (224, 96), True)], ids=str
)
def test_features_equal_the_originals(
    name: str,
    size: tuple[int, int],
    shifts_small_maps: bool,
    torch: Request,
    folders: Folders,
    tmp_path: Path,
) -> None:
    model, image = folders(name), planes(pictures(size, 1)[0])
    np.save(tmp_path / "image.npy", image)
    torch(tmp_path, "features", model, "image.npy", "theirs.npz", *["backbone"] * shifts_small_maps)
    sections, levels = imported(model, tmp_path, size)
    for section in sections:
        if section.name == "swin" and shifts_small_maps:
            section.options["shift_small_maps"] = "1"
    errors = []
    with np.load(tmp_path / "theirs.npz") as found:
        for stride, layer, theirs in zip((8, 16, 32), levels, found.values(), strict=True):
            assert theirs.shape[2:] == (size[1] // stride, size[0] // stride)
            write_cfg(tmp_path / "net.cfg", sections[: layer + 2])
            ours = last_output(tmp_path / "net.cfg", model, image, theirs.shape)
            errors.append(error(ours, theirs))
    print(f"{name} {size}: features differ by", *(f"{share:.1e}" for share in errors))
    assert all(share <= 1e-4 for share in errors)


def stored(path: Path) -> np.ndarray:
    return np.fromfile(path, np.float32, offset=HEADER_BYTES)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        # At other sizes a ReLU gets a value within 1e-5 of 0, so rounding decides its gradient.
        ("timm/resnet18.a1_in1k", (96, 96)),
        ("timm/mobilenetv3_small_100.lamb_in1k", (96, 64)),
        ("random/resnet", (96, 64)),
        ("random/convnext", (96, 64)),
        ("random/swin", (160, 128)),
        (TIMM_SWIN, (256, 224)),
    ],
    ids=str,
)
def test_gradients_equal_pytorchs(
    name: str, size: tuple[int, int], torch: Request, folders: Folders, tmp_path: Path
) -> None:
    """One step of plain descent, at a rate so high that the step dwarfs the weights' rounding."""
    model, images, rate = folders(name), pictures(size, 2), 1e4
    sections, levels = imported(model, tmp_path, size)
    backbone = sections[1 : levels[-1] + 2]
    for section in backbone:
        section.options.pop("drop_path", None)
        del section.options["learning_rate"]
    net = f"width={size[0]} height={size[1]} channels=3 batch={len(images)} epochs=1 flip=0"
    net += f" learning_rate={rate} momentum=0 decay=0"
    # The label suits the anchor that this head does not have.
    head = "[conv] filters=6 activation=linear [yolo] classes=1 num=2 mask=0 anchors=1,1,40,40"
    head += " jitter=0 ignore_thresh=1"
    write_cfg(tmp_path / "net.cfg", backbone)
    words = f"[net] {net} {(tmp_path / 'net.cfg').read_text()} {head}".split()
    (tmp_path / "net.cfg").write_text("\n".join(words))
    write_dataset(tmp_path, images, "0 0.5 0.5 0.4 0.4\n")

    filters = np.random.default_rng(2).normal(0, 0.02, (6, backbone[-1].integer("filters", 0)))
    start = (tmp_path / "model.weights").read_bytes() + bytes(6 * 4)
    (tmp_path / "start.weights").write_bytes(start + filters.astype(np.float32).tobytes())
    darknet(tmp_path, "detector", "train", "net.data", "net.cfg", "start.weights", "-dont_show")
    before = stored(tmp_path / "model.weights")
    ours = (before - stored(tmp_path / "net_final.weights")[: len(before)]) * len(images) / rate

    np.save(tmp_path / "images.npy", np.concatenate([planes(picture) for picture in images]))
    np.save(tmp_path / "objectness.npy", filters[4].astype(np.float32))
    torch(tmp_path, "gradients", model, "images.npy", "objectness.npy")
    # Importing puts the gradients, and the number of each value's tensor, in our order.
    for saved in "gradients", "numbers":
        darknet(tmp_path, "import", saved)
    theirs, numbers = stored(tmp_path / "gradients.weights"), stored(tmp_path / "numbers.weights")
    ends = np.flatnonzero(np.diff(numbers)) + 1
    parts = zip(*(np.split(values, ends) for values in (ours, theirs, numbers)), strict=True)
    pairs = [(a, b) for a, b, number in parts if number[0] > 0]
    # The gradient of a bias that a norm or a softmax cancels is only rounding.
    floor = 1e-2 * float(np.median([np.linalg.norm(b) for _, b in pairs]))
    whole = error(ours[numbers > 0], theirs[numbers > 0])
    worst = float(np.max([error(a, b, floor) for a, b in pairs]))
    print(f"{name}: gradients differ by {whole:.1e}, and the worst of {len(pairs)} by {worst:.1e}")
    assert whole <= 1e-4 and worst <= 1e-3


@pytest.mark.parametrize("name", [*PUBLISHED, TIMM_SWIN])
def test_onnx_runtime_gives_the_detectors_outputs(
    name: str, folders: Folders, tmp_path: Path
) -> None:
    size = SIZES[1]
    sections, levels = imported(folders(name), tmp_path, size)
    # With bn_momentum=1, the new layers' rolling statistics are those of the last batch.
    net = f"width={size[0]} height={size[1]} channels=3 batch={IMAGES} max_batches=2"
    net += f" optimizer=adamw bn_momentum=1 freeze={levels[-1] + 1}"
    sections[0].options = dict(pair.split("=") for pair in net.split())
    sections[-1].options["classes"] = "1"
    write_cfg(tmp_path / "net.cfg", sections)
    images = pictures(size, IMAGES)
    write_dataset(tmp_path, images, "0 0.4 0.6 0.2 0.3\n")
    two_iterations(tmp_path, folders(name))
    model = Model(tmp_path, tmp_path / "net.cfg", tmp_path / "net_final.weights", planes(images[0]))
    (boxes, scores), (our_boxes, our_scores) = model.through_onnx(), model.through_library()
    worst = np.abs(boxes - our_boxes).max(), np.abs(scores / our_scores - 1).max()
    print(f"{name}: boxes differ by {worst[0]:.1e}, and scores by {worst[1]:.1e} of themselves")
    assert_close([boxes], [our_boxes])
    # A new head scores near 0, so compare ratios, down to the error of ONNX Runtime's sigmoid.
    np.testing.assert_allclose(scores, our_scores, rtol=1e-3, atol=3e-7)
