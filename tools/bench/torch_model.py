"""A PyTorch network built from a Darknet cfg, as the peer to measure against.

It has the same layers, and so the same arithmetic, but a trivial loss, which favours PyTorch.
"""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval
from torch_blocks import KEYS, make_block

from cfg import Scaling, Section, input_channels, read_cfg, sources_of

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "linear": nn.Identity,
    "leaky": lambda: nn.LeakyReLU(0.1, inplace=True),
    "relu": lambda: nn.ReLU(inplace=True),
    "logistic": nn.Sigmoid,
    "mish": nn.Mish,
    "swish": nn.SiLU,
}


class Route(nn.Module):
    def __init__(self, groups: int, group: int) -> None:
        super().__init__()
        self.groups, self.group = groups, group

    def forward(self, *inputs: Tensor) -> Tensor:
        parts = [x.chunk(self.groups, 1)[self.group] if self.groups > 1 else x for x in inputs]
        return torch.cat(parts, 1) if len(parts) > 1 else parts[0]


class Shortcut(nn.Module):
    def __init__(self, activation: nn.Module) -> None:
        super().__init__()
        self.activation = activation

    def forward(self, first: Tensor, *others: Tensor) -> Tensor:
        result: Tensor = self.activation(sum(others, first))
        return result


def convolution(section: Section, channels: int) -> nn.Module:
    filters, size = section.integer("filters", 1), section.integer("size", 1)
    normalized = section.integer("batch_normalize", 0) != 0
    padding = size // 2 if section.integer("pad", 0) else section.integer("padding", 0)
    stride, groups = section.integer("stride", 1), section.integer("groups", 1)
    return nn.Sequential(
        nn.Conv2d(channels, filters, size, stride, padding, groups=groups, bias=not normalized),
        nn.BatchNorm2d(filters) if normalized else nn.Identity(),
        ACTIVATIONS[section.options.get("activation", "logistic")](),
    )


def max_pool(section: Section) -> nn.Module:
    stride = section.integer("stride", 1)
    size = section.integer("size", stride)
    if size % 2 == 0 and stride == 1:
        before, after = (size - 1) // 2, size // 2
        padding = nn.ConstantPad2d((before, after, before, after), -torch.inf)
        return nn.Sequential(padding, nn.MaxPool2d(size, stride))
    return nn.MaxPool2d(size, stride, (size - 1) // 2, ceil_mode=size % 2 == 0)


def make_layer(section: Section, channels: int) -> nn.Module:
    match section.name:
        case "convolutional":
            return convolution(section, channels)
        case "route":
            return Route(section.integer("groups", 1), section.integer("group_id", 0))
        case "shortcut":
            return Shortcut(ACTIVATIONS[section.options.get("activation", "linear")]())
        case "maxpool":
            return max_pool(section)
        case "upsample":
            return nn.Upsample(scale_factor=section.integer("stride", 2))
        case "dropout":
            return nn.Dropout(float(section.options.get("probability", 0.2)))
        case "yolo":
            return nn.Identity()
    raise ValueError(f"[{section.name}] has no PyTorch counterpart here")


class Network(nn.Module):
    """Maps NCHW images to the inputs of the heads. Layers before `first` are a subclass's."""

    def __init__(self, path: Path, first: int = 0) -> None:
        super().__init__()
        self.first = first
        net, *sections = read_cfg(path)
        channels = input_channels(net, sections)
        self.image_shape = (channels[0], net.integer("height", 0), net.integer("width", 0))
        self.sources = [sources_of(section, index) for index, section in enumerate(sections)]
        self.heads = [index for index, s in enumerate(sections) if s.name in ("yolo", "detect")]
        self.last_reader = {s: index for index, read in enumerate(self.sources) for s in read}
        self.layers = nn.ModuleList(
            make_block(section, Scaling(net), [channels[source + 1] for source in sources])
            if section.name in KEYS
            else make_layer(section, channels[index])
            for index, (section, sources) in enumerate(zip(sections, self.sources, strict=True))
            if index >= first
        )

    def fold_batch_norm(self) -> None:
        """Readies the network for inference, as a deployment would."""
        self.eval()
        for layer in list(self.modules()):
            if isinstance(layer, nn.Sequential):
                match list(layer):
                    case [nn.Conv2d() as conv, nn.BatchNorm2d() as norm, _]:
                        layer[0], layer[1] = fuse_conv_bn_eval(conv, norm), nn.Identity()

    def inputs(self, images: Tensor) -> dict[int, Tensor]:
        """What the layers read from before the first of them."""
        return {-1: images}

    def forward(self, images: Tensor) -> list[Tensor]:
        outputs = self.inputs(images)
        for index, layer in enumerate(self.layers, self.first):
            outputs[index] = layer(*(outputs[source] for source in self.sources[index]))
            # Free each output after its last use, or it would inflate PyTorch's peak memory.
            for source in set(self.sources[index]) - set(self.heads):
                if self.last_reader[source] == index:
                    del outputs[source]
        # A [detect] section gives a list, with a tensor for each level.
        heads = [outputs[head] for head in self.heads]
        return [x for head in heads for x in (head if isinstance(head, list) else [head])]


def make_optimizer(network: Network) -> torch.optim.Optimizer:
    return torch.optim.SGD(network.parameters(), lr=1e-6, momentum=0.9, weight_decay=5e-4)


def surrogate_loss(heads: list[Tensor]) -> Tensor:
    return torch.stack([head.float().square().mean() for head in heads]).sum()
