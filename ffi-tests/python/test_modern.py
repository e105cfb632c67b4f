"""Tests `init`, `import_checkpoint`, and the rest of the package with an anchor-free head."""

import json
import os
import subprocess
from pathlib import Path

import darknet
import pytest

MODEL = "modern.cfg", "backup/modern_final.weights"
PROGRAM = Path(os.environ["DARKNET_LIBRARY"]).with_name("darknet")


def test_the_detector_gives_the_boxes_of_the_command(tmp_path):
    images, out = ["wide.png", "square.png", "wide.png"], tmp_path / "out.json"
    flags = "-out", out, "-out_dir", tmp_path, "-thresh", "0.1"
    subprocess.run(
        [PROGRAM, "detector", "test", "tiny.data", *MODEL, *images[:2], *flags], check=True
    )
    with darknet.Detector(*MODEL, "tiny.names", batch=2) as detector:
        results = detector.detect_batch(images, threshold=0.1)
        assert len(detector.detect("wide.png", threshold=0.1, nms=0)) > len(results[0])
    assert results[0] == results[2]
    for found, record, height in zip(results, json.loads(out.read_text()), (96, 128), strict=False):
        assert [each.name for each in found] == [each["name"] for each in record["objects"]]
        best, box = found[0], record["objects"][0]["relative_coordinates"]
        wanted = box["width"] * 128, (box["center_y"] - box["height"] / 2) * height
        assert (best.width, best.top) == pytest.approx(wanted, abs=0.2)


def test_evaluate_gives_map50_95_for_the_new_heads_alone():
    result = darknet.evaluate("tiny.data", *MODEL)
    assert 0.5 < result.map50_95 < result.map
    assert darknet.evaluate("tiny.data", "tiny.cfg", "backup/tiny_final.weights").map50_95 is None


def test_a_project_is_made_and_trained(tmp_path, capfd):
    options = {"names": "tiny.names", "out_dir": tmp_path, "size": (48, 32)}
    project = darknet.init("images", MODEL[0], weights=MODEL[1], epochs=1, batch=4, **options)
    assert capfd.readouterr().out == ""
    lines = set(project.cfg.read_text().splitlines())
    assert lines >= {"width=48", "height=32", "epochs=1", "batch=8", "subdivisions=2"}
    seen = []
    run = darknet.train(project.data, project.cfg, project.weights, seed=1, callback=seen.append)
    assert seen[-1].epoch == 1 and 0 < seen[-1].map50_95 == run.best_map50_95 < run.best_map
    with darknet.Detector(project.cfg, run.weights, project.names) as detector:
        assert (detector.names, detector.size) == (("red", "green"), (48, 32))
    with pytest.raises(darknet.DarknetError, match="overwrites nothing"):
        darknet.init("images", MODEL[0], **options)
    with pytest.raises(darknet.DarknetError, match="epochs"):
        darknet.init("images", "yolo11n", epochs=2**30)
    with pytest.raises(ValueError, match="batch"):
        darknet.init("images", "yolo11n", batch=0)


def test_a_file_that_is_no_checkpoint_is_refused(tmp_path):
    with pytest.raises(darknet.DarknetError, match=r"square\.png"):
        darknet.import_checkpoint("square.png", tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_checkpoint_is_imported_and_fine_tuned(shared, tmp_path):
    golden = shared("modern/golden/11")
    model = darknet.import_checkpoint(golden / "model.pt", tmp_path, size=224)
    with darknet.Detector(model.cfg, model.weights, model.names) as detector:
        found = detector.detect(golden / "input.png")
    with darknet.Detector(golden / "model.pt") as unconverted:
        assert unconverted.names == detector.names
    wanted = json.loads((golden / "detections.json").read_text())["input.png"]
    assert [each.class_id for each in found] == [each["class"] for each in wanted]
    scores = [each["score"] for each in wanted]
    assert [each.confidence for each in found] == pytest.approx(scores, abs=3e-4)

    options = {"names": "tiny.names", "out_dir": tmp_path / "project", "size": 64, "epochs": 1}
    project = darknet.init("images", golden / "model.pt", **options)
    assert "classes=2" in project.cfg.read_text().splitlines()
    assert darknet.train(project.data, project.cfg, project.weights).ending == "finished"


def test_a_checkpoint_alone_is_evaluated(shared, tmp_path):
    checkpoint = shared("modern/golden/11") / "model.pt"
    model = darknet.import_checkpoint(checkpoint, tmp_path)
    (tmp_path / "one.png").write_bytes((checkpoint.parent / "input.png").read_bytes())
    (tmp_path / "one.txt").write_text("0 0.5 0.5 0.5 0.5\n")
    (tmp_path / "valid.list").write_text(f"{tmp_path / 'one.png'}\n")
    data = tmp_path / "own.data"
    data.write_text(f"valid={tmp_path / 'valid.list'}\nnames={model.names}\n")
    assert darknet.evaluate(data, checkpoint) == darknet.evaluate(data, model.cfg, model.weights)
