"""The blocks of YOLO11, and of a backbone's neck, as src/cfg/sections/blocks builds them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cfg import Scaling, Section

CHANNELS_PER_HEAD = 64
# The keys that are read for each section, or that change no layer.
KEYS = {
    "conv_block": {"filters", "size", "stride"},
    "c3k2": {"filters", "repeats", "expansion", "unit"},
    "c2f": {"filters", "residual"},
    "sppf": {"filters", "hidden"},
    "c2psa": {"filters", "repeats"},
    "detect": {"from", "classes", "bins", "class_branch", "nms_threshold", "max_detections"},
}


def conv(
    channels: int,
    filters: int,
    size: int = 1,
    stride: int = 1,
    *,
    groups: int = 1,
    linear: bool = False,
) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(channels, filters, size, stride, size // 2, groups=groups, bias=False),
        nn.BatchNorm2d(filters, eps=0.001),
        nn.Identity() if linear else nn.SiLU(inplace=True),
    )


class Residual(nn.Module):
    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = x + self.layers(x)
        return result


class Joined(nn.Module):
    """Joins what several branches make of one input."""

    def __init__(self, *branches: nn.Module) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self.branches], 1)


class Chain(nn.Module):
    """Joins the input with the result of each unit. The first unit reads its last `channels`."""

    def __init__(self, channels: int, units: Sequence[nn.Module]) -> None:
        super().__init__()
        self.channels, self.units = channels, nn.ModuleList(units)

    def forward(self, x: Tensor) -> Tensor:
        parts = list(x.split(self.channels, 1))
        for unit in self.units:
            parts.append(unit(parts[-1]))
        return torch.cat(parts, 1)


class SecondHalf(nn.Module):
    """Half of the channels pass through the layers, and half go around them."""

    def __init__(self, *layers: nn.Module) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, x: Tensor) -> Tensor:
        bypass, chain = x.chunk(2, 1)
        return torch.cat([bypass, self.layers(chain)], 1)


class Attention(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.heads = max(channels // CHANNELS_PER_HEAD, 1)
        width = channels // self.heads
        self.widths = [width // 2, width // 2, width]
        self.qkv = conv(channels, 2 * channels, linear=True)
        self.positions = conv(channels, channels, 3, groups=channels, linear=True)
        self.projection = conv(channels, channels, linear=True)

    def forward(self, x: Tensor) -> Tensor:
        images, _, height, width = x.shape

        def as_map(tokens: Tensor) -> Tensor:
            return tokens.transpose(1, 2).reshape(images, height, width, -1).permute(0, 3, 1, 2)

        tokens = self.qkv(x).permute(0, 2, 3, 1).reshape(images, height * width, self.heads, -1)
        query, key, value = tokens.transpose(1, 2).split(self.widths, 3)
        weighted = nn.functional.scaled_dot_product_attention(query, key, value)
        result: Tensor = self.projection(as_map(weighted) + self.positions(as_map(value)))
        return result


class Detect(nn.Module):
    """The anchor-free head: for each level, the outputs of its box branch and its class branch."""

    def __init__(self, section: Section, levels: list[int]) -> None:
        super().__init__()
        classes, box_outputs = section.integer("classes", 0), 4 * section.integer("bins", 16)
        for_boxes = max(16, levels[0] // 4, box_outputs)
        for_classes = max(levels[0], min(classes, 100))

        def class_stage(channels: int) -> nn.Module:
            if section.options.get("class_branch") != "depthwise":
                return conv(channels, for_classes, 3)
            depthwise = conv(channels, channels, 3, groups=channels)
            return nn.Sequential(depthwise, conv(channels, for_classes))

        def level(channels: int) -> nn.Module:
            boxes = [conv(channels, for_boxes, 3), conv(for_boxes, for_boxes, 3)]
            scores = [class_stage(channels), class_stage(for_classes)]
            return Joined(
                nn.Sequential(*boxes, nn.Conv2d(for_boxes, box_outputs, 1)),
                nn.Sequential(*scores, nn.Conv2d(for_classes, classes, 1)),
            )

        self.levels = nn.ModuleList(map(level, levels))

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        return [level(x) for level, x in zip(self.levels, inputs, strict=True)]


def bottleneck(channels: int, hidden: int) -> nn.Module:
    return Residual(conv(channels, hidden, 3), conv(hidden, channels, 3))


def c3k2_unit(kind: str, channels: int) -> nn.Module:
    half = channels // 2
    match kind:
        case "bottleneck":
            return bottleneck(channels, half)
        case "c3":
            chain = [conv(channels, half), bottleneck(half, half), bottleneck(half, half)]
            both = Joined(nn.Sequential(*chain), conv(channels, half))
            return nn.Sequential(both, conv(2 * half, channels))
    raise ValueError(f"unit={kind} has no PyTorch counterpart here")


def psa(channels: int) -> nn.Module:
    feed_forward = Residual(conv(channels, 2 * channels), conv(2 * channels, channels, linear=True))
    return nn.Sequential(Residual(Attention(channels)), feed_forward)


def make_block(section: Section, scaling: Scaling, inputs: list[int]) -> nn.Module:
    """`inputs` has the channels of each layer that the section reads."""
    if unknown := section.options.keys() - KEYS[section.name]:
        raise ValueError(f"{min(unknown)} in [{section.name}] has no PyTorch counterpart here")
    if section.name == "detect":
        return Detect(section, inputs)
    channels, filters, repeats = inputs[0], scaling.filters(section), scaling.repeats(section)
    hidden = int(filters * float(section.options.get("expansion", 0.5)))
    match section.name:
        case "conv_block":
            return conv(channels, filters, section.integer("size", 1), section.integer("stride", 1))
        case "sppf":
            hidden = section.integer("hidden", channels // 2)
            pools = Chain(hidden, [nn.MaxPool2d(5, 1, 2) for _ in range(3)])
            return nn.Sequential(conv(channels, hidden), pools, conv(4 * hidden, filters))
        case "c2psa":
            middle: nn.Module = SecondHalf(*(psa(hidden) for _ in range(repeats)))
            joined = 2 * hidden
        case "c2f":
            unit = Residual if section.integer("residual", 1) else nn.Sequential
            units = [unit(conv(hidden, hidden, 3), conv(hidden, hidden, 3)) for _ in range(repeats)]
            middle, joined = Chain(hidden, units), (2 + repeats) * hidden
        case _:
            kind = scaling.for_size(section, "unit", "bottleneck")
            middle = Chain(hidden, [c3k2_unit(kind, hidden) for _ in range(repeats)])
            joined = (2 + repeats) * hidden
    return nn.Sequential(conv(channels, 2 * hidden), middle, conv(joined, filters))
