"""Cuts the decoding of boxes off an exported model, since `darknet speed` does not time it."""

import argparse
from pathlib import Path

import onnx

from cfg import read_cfg

HEADS = ("yolo", "gaussian_yolo", "region", "detect", "detect_anchors")


def raw_outputs(graph: onnx.GraphProto, heads: set[str]) -> list[str]:
    """Every head's decoding starts with a slice or a transpose."""
    raw, decoded = list[str](), set[str]()
    for node in graph.node:
        if decoded.intersection(node.input):
            decoded.update(node.output)
        elif node.op_type in ("Slice", "Transpose") and node.name.split("/")[0] in heads:
            raw.append(node.input[0])
            decoded.update(node.output)
    return list(dict.fromkeys(raw))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("cfg", "whole", "out"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    layers = read_cfg(arguments.cfg)[1:]
    heads = {f"layer{index}" for index, layer in enumerate(layers) if layer.name in HEADS}
    outputs = raw_outputs(onnx.load(arguments.whole).graph, heads)
    onnx.utils.extract_model(arguments.whole, arguments.out, ["images"], outputs)


if __name__ == "__main__":
    main()
