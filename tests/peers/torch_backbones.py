"""Runs backbones in timm and transformers, for long_backbones.py. This is for the peer's Python.

Importing them is slow, so one process answers all requests. Each is a line of JSON: a list of the
working folder, and then one of these.

get NAME FOLDER: saves a model there.
features FOLDER IMAGES.npy OUT.npz [backbone]: its features at the strides 8, 16 and 32.
gradients FOLDER IMAGES.npy HEAD.npy: saves two models, `gradients` and `numbers`.
"""

import contextlib
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import timm
import torch
import transformers
from safetensors.torch import load_file

FILES = ["config.json", "model.safetensors", "preprocessor_config.json"]
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
WIDTHS, DEPTHS = [8, 16, 24, 32], [2, 2, 1, 2]
SMALL: dict[str, Callable[[], Any]] = {
    "resnet": lambda: transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[4 * width for width in WIDTHS], depths=DEPTHS
    ),
    "convnext": lambda: transformers.ConvNextConfig(hidden_sizes=WIDTHS, depths=DEPTHS),
    "swin": lambda: transformers.SwinConfig(
        embed_dim=16, depths=DEPTHS, num_heads=[1, 2, 2, 4], window_size=3, drop_path_rate=0.0
    ),
}


def randomize(model: Any) -> None:
    """Moves every vector from its start, at which a bias of 0 or a scale of 1e-6 hides faults."""
    for name, tensor in model.state_dict().items():
        if name.endswith("bias_table"):
            tensor.normal_()
        elif name.endswith(("bias", "running_mean")):
            tensor.normal_(0, 0.1)
        elif tensor.ndim == 1:
            tensor.uniform_(0.5, 1.0)


def save(model: Any, folder: Path) -> None:
    if isinstance(model, transformers.PreTrainedModel):
        model.save_pretrained(folder)
    else:
        timm.models._hub.save_for_hf(model, str(folder), safe_serialization=True)


def get(name: str, folder: str) -> None:
    """NAME is on the hub, or else is random/ARCHITECTURE[@TYPE], of timm or of SMALL."""
    owner, rest = name.split("/")
    if owner != "random":
        for file in FILES[: 2 if owner == "timm" else 3]:
            huggingface_hub.hf_hub_download(name, file, local_dir=folder)
        return
    architecture, _, element = rest.partition("@")
    torch.manual_seed(1)
    if architecture in SMALL:
        model = transformers.AutoModel.from_config(SMALL[architecture]())
    else:
        model = timm.create_model(architecture)
    randomize(model)
    save(model.to(getattr(torch, element or "float32")), Path(folder))


def load(folder: Path, size: tuple[int, ...]) -> Any:
    config = json.loads((folder / "config.json").read_text())
    if "architecture" not in config:
        model = transformers.AutoModel.from_pretrained(folder, attn_implementation="eager")
        return model.double().eval()
    name = config["architecture"]
    options = {"img_size": size, "drop_path_rate": 0.0} if name.startswith("swin") else {}
    model = timm.create_model(name, **options)
    model.load_state_dict(load_file(folder / "model.safetensors"))
    return model.double().eval()


def levels(model: Any, images: torch.Tensor, as_backbone: bool = False) -> list[torch.Tensor]:
    x = (images - torch.tensor(MEAN).view(3, 1, 1)) / torch.tensor(STD).view(3, 1, 1)
    if not isinstance(model, transformers.PreTrainedModel):
        return list(model.forward_intermediates(x, intermediates_only=True))[-3:]
    if model.config.model_type != "swin":
        return list(model(x, output_hidden_states=True).hidden_states[-3:])
    # These are the arguments by which SwinBackbone differs from SwinModel, before its new norms.
    outputs = model.encoder(
        *model.embeddings(x),
        output_hidden_states=True,
        output_hidden_states_before_downsampling=True,
        always_partition=as_backbone,
    )
    return list(outputs.reshaped_hidden_states[-3:])


def features(folder: str, images: str, out: str, *as_backbone: str) -> None:
    x = torch.from_numpy(np.load(images)).double()
    with torch.no_grad():
        found = levels(load(Path(folder), tuple(x.shape[2:])), x, bool(as_backbone))
    np.savez(out, *(level.numpy() for level in found))


def gradients(folder: str, images: str, head: str) -> None:
    """The loss is that of a [yolo] head that is shown no object: softplus of its objectness."""
    x = torch.from_numpy(np.load(images)).double()
    model = load(Path(folder), tuple(x.shape[2:])).train()
    logits = torch.einsum(
        "nchw,c->nhw", levels(model, x)[-1], torch.from_numpy(np.load(head)).double()
    )
    torch.nn.functional.softplus(logits).sum().backward()
    # Batch norm's statistics are not compared, and belong to tensor number 0.
    for name, buffer in model.named_buffers():
        if "running" in name:
            buffer.zero_()
    for parameter in model.parameters():
        parameter.data = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
    save(model.float(), Path("gradients"))
    for number, parameter in enumerate(model.parameters(), 1):
        parameter.data.fill_(number)
    save(model, Path("numbers"))


if __name__ == "__main__":
    COMMANDS: dict[str, Callable[..., None]] = {f.__name__: f for f in (get, features, gradients)}
    for line in sys.stdin:
        working_folder, command, *arguments = json.loads(line)
        with contextlib.chdir(working_folder), contextlib.redirect_stdout(sys.stderr):
            COMMANDS[command](*arguments)
        print("done", flush=True)
