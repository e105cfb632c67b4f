"""`detector map -coco` against pycocotools, on the same detections."""

import json
import shutil

import pytest
from coco import evaluate, ground_truth, results_of_test
from models import darknet


@pytest.mark.parametrize("name", ["yolo-fastest-1.1", "yolo-fastest-1.1-xl"])
def test_the_twelve_figures_are_pycocotools(name, shared, tmp_path, capsys):
    folder = shutil.copytree(shared / "data" / "coco-sample", tmp_path / "sample")
    folder.chmod(0o755)
    model = [
        "coco.data",
        *(shared / "models" / name / f"{name}.{end}" for end in ("cfg", "weights")),
    ]
    paths = (folder / "valid.txt").read_text().split()
    printed = darknet(folder, "detector", "map", *model, "-coco", "-json", "map.json").stdout
    darknet(
        folder,
        "detector",
        "test",
        *model,
        *paths,
        "-thresh",
        0.005,
        "-out",
        "boxes.json",
        "-dont_show",
    )

    truth = ground_truth(folder, paths, 80)
    detections = results_of_test(folder / "boxes.json", truth)
    evaluation = evaluate(truth, detections)
    capsys.readouterr()
    evaluation.summarize()

    ours = json.loads((folder / "map.json").read_text())
    assert ours["detections"] == len(detections)
    assert list(ours["coco"].values()) == pytest.approx(list(evaluation.stats), abs=1e-4)
    assert capsys.readouterr().out in printed
