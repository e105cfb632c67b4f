"""TensorBoard reads a run's curves, and they are those of the metrics."""

import json

import pytest
from models import darknet
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from test_modern import train_briefly


def test_a_second_run_replaces_the_curves_of_the_first(tmp_path):
    model = train_briefly(tmp_path, "yolov8n", {})
    words = "detector", "train", "project/obj.data", model.cfg, "-dont_show", "-name", "run"
    for epochs in 10, 7:
        darknet(tmp_path, *words, "-set", f"epochs={epochs}")
    folder = tmp_path / "project" / "backup" / "run"
    lines = [
        json.loads(line) for line in (folder / "yolov8n_metrics.jsonl").read_text().splitlines()
    ]
    lines = lines[max(n for n, line in enumerate(lines) if line["event"] == "start") :]

    board = EventAccumulator(str(folder / "yolov8n_tensorboard")).Reload()
    for tag, event, field in [
        ("train/loss", "iteration", "loss"),
        ("train/rate", "iteration", "rate"),
        ("valid/map50_95", "evaluation", "map50_95"),
    ]:
        wanted = [line for line in lines if line["event"] == event]
        assert len(wanted) >= 3
        assert [point.step for point in board.Scalars(tag)] == [w["iteration"] for w in wanted]
        values = [point.value for point in board.Scalars(tag)]
        assert values == pytest.approx([line[field] for line in wanted])
    assert "train/box_loss" in board.Tags()["scalars"]
