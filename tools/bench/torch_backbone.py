"""A detector whose backbone is timm's own, under the neck and the head of its cfg."""

from pathlib import Path

import timm
from torch import Tensor
from torch_model import Network

from cfg import read_cfg

SECTIONS = ("stem", "resnet", "mobilenet", "convnext", "swin")


class BackboneNetwork(Network):
    def __init__(self, path: Path, architecture: str) -> None:
        first = sum(section.name in SECTIONS for section in read_cfg(path))
        super().__init__(path, first)
        self.levels = sorted({s for read in self.sources[first:] for s in read if s < first})
        self.is_swin = architecture.startswith("swin")
        options = {"img_size": self.image_shape[1:]} if self.is_swin else {}
        self.backbone = timm.create_model(
            architecture, features_only=True, out_indices=(-3, -2, -1), **options
        )

    def inputs(self, images: Tensor) -> dict[int, Tensor]:
        maps = [x.permute(0, 3, 1, 2) if self.is_swin else x for x in self.backbone(images)]
        return dict(zip(self.levels, maps, strict=True))
