"""Reads and rewrites Darknet cfgs, as far as a benchmark needs to."""

import math
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Section:
    name: str
    options: dict[str, str] = field(default_factory=dict)

    def integer(self, key: str, default: int) -> int:
        return int(self.options.get(key, default))


@dataclass
class Scaling:
    """How `[net]` scales the filters and the repeats of blocks."""

    net: Section

    def for_size(self, section: Section, key: str, default: str) -> str:
        """Reads a key that holds one value, or one for each size."""
        values = section.options.get(key, default).split(",")
        return values["nsmlx".index(self.net.options["model_size"]) if len(values) > 1 else 0]

    def filters(self, section: Section) -> int:
        filters = section.integer("filters", 1)
        filters = min(filters, int(self.for_size(self.net, "max_filters", str(filters))))
        width = self.for_size(self.net, "width_multiple", "")
        return math.ceil(filters * float(width) / 8) * 8 if width else filters

    def repeats(self, section: Section) -> int:
        depth = float(self.for_size(self.net, "depth_multiple", "1"))
        return max(round(section.integer("repeats", 1) * depth), 1)


def read_cfg(path: Path) -> list[Section]:
    sections: list[Section] = []
    for raw in path.read_text(encoding="utf-8-sig").splitlines():
        line = "".join(raw.partition("#")[0].split())
        if line.startswith("["):
            sections.append(Section(line.strip("[]").lower()))
        elif "=" in line:
            key, _, value = line.partition("=")
            sections[-1].options.setdefault(key, value)
    return sections


def write_cfg(path: Path, sections: list[Section]) -> None:
    lines: list[str] = []
    for section in sections:
        lines += [f"[{section.name}]", *(f"{k}={v}" for k, v in section.options.items()), ""]
    path.write_text("\n".join(lines), encoding="utf-8")


def sources_of(section: Section, index: int) -> list[int]:
    """The layers that a layer reads. -1 is the image."""
    named = section.options.get("layers" if section.name == "route" else "from", "")
    layers = [int(word) for word in named.split(",") if word.strip()]
    layers = [layer if layer >= 0 else index + layer for layer in layers]
    return layers if section.name in ("route", "detect") else [index - 1, *layers]


def input_channels(net: Section, layers: list[Section]) -> list[int]:
    """For each layer, the channels of the one before it."""
    channels = [net.integer("channels", 3)]
    for index, section in enumerate(layers):
        if section.name == "convolutional":
            channels.append(section.integer("filters", 1))
        elif "filters" in section.options:
            channels.append(Scaling(net).filters(section))
        elif section.name == "route":
            joined = sum(channels[source + 1] for source in sources_of(section, index))
            channels.append(joined // section.integer("groups", 1))
        else:
            channels.append(channels[-1])
    return channels[:-1]
