"""Real images, labelled in COCO's and Pascal VOC's formats."""

import json
import shutil
from xml.sax.saxutils import escape

import numpy as np
import pytest
from coco import ground_truth, score
from models import darknet
from pycocotools.coco import COCO

# The IDs that COCO's categories have, and its spelling where Darknet has another.
IDS = [n for n in range(1, 91) if n not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]
SPELLINGS = {"motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}


@pytest.fixture
def sample(shared, tmp_path):
    """The sample's folder, the model's files, and the labels as a COCO file's content."""
    folder = shutil.copytree(shared / "data" / "coco-sample", tmp_path / "sample")
    for path in folder, *folder.iterdir():
        path.chmod(0o755)
    stem = shared / "models" / "yolo-fastest-1.1" / "yolo-fastest-1.1"
    paths = (folder / "valid.txt").read_text().split()
    content = ground_truth(folder, paths, 80).dataset
    for image, path in zip(content["images"], paths, strict=True):
        image.update(id=7 * image["id"], file_name=path)
    for box in content["annotations"]:
        box.update(image_id=7 * box["image_id"], category_id=IDS[box["category_id"]])
    names = (stem.parent / "coco.names").read_text().splitlines()
    content["categories"] = [{"id": n, "name": name} for n, name in zip(IDS, names, strict=True)]
    return folder, [f"{stem}.cfg", f"{stem}.weights"], content


def figures(folder, data, model):
    return json.loads(darknet(folder, "detector", "map", data, *model, "-coco", "-json").stdout)


def write_voc(folder, content):
    names = {category["id"]: category["name"] for category in content["categories"]}
    for image in content["images"]:
        text = f"<size><width>{image['width']}</width><height>{image['height']}</height></size>"
        for box in content["annotations"]:
            if box["image_id"] == image["id"]:
                x, y, w, h = box["bbox"]
                edges = zip(("xmin", "ymin", "xmax", "ymax"), (x, y, x + w, y + h), strict=True)
                corners = "".join(f"<{tag}>{value}</{tag}>" for tag, value in edges)
                name = escape(names[box["category_id"]])
                text += f"<object><name>{name}</name><bndbox>{corners}</bndbox></object>"
        path = folder / image["file_name"]
        path.with_suffix(".xml").write_text(f"<annotation>{text}</annotation>")
        path.with_suffix(".txt").unlink(missing_ok=True)


def test_the_three_formats_give_the_same_map(sample):
    folder, model, content = sample
    expected = figures(folder, "coco.data", model)
    (folder / "labels.json").write_text(json.dumps(content))
    write_voc(folder, content)
    for data in "coco.data", "labels.json":
        got = figures(folder, data, model)
        assert (got["truths"], got["map"]) == (expected["truths"], expected["map"])
        assert got["coco"] == pytest.approx(expected["coco"], abs=1e-9)


def test_crowds_and_areas_count_as_in_pycocotools(sample):
    folder, model, content = sample
    random = np.random.default_rng(0)
    for category in content["categories"]:
        category["name"] = SPELLINGS.get(category["name"], category["name"])
    plain = json.dumps(content)
    for box in content["annotations"]:
        box["area"] *= random.uniform(0.3, 0.9)
        if random.random() < 0.2:
            x, y, w, h = box["bbox"]
            box.update(iscrowd=1, bbox=[x - w / 4, y - h / 4, 1.5 * w, 1.5 * h])
    with (folder / "coco.data").open("a") as data:
        data.write("\nvalid_annotations=labels.json\n")
    (folder / "labels.json").write_text(plain)
    without_crowds = figures(folder, "coco.data", model)["coco"]
    (folder / "labels.json").write_text(json.dumps(content))
    ours = figures(folder, "coco.data", model)["coco"]

    # `map` neither clips boxes nor counts those under 0.005, so `test` gives its detections.
    paths = [image["file_name"] for image in content["images"]]
    flags = "-thresh", 0.005, "-out", "boxes.json", "-dont_show"
    darknet(folder, "detector", "test", "coco.data", *model, *paths, *flags)
    results = []
    records = json.loads((folder / "boxes.json").read_text())
    for image, record in zip(content["images"], records, strict=True):
        for found in record["objects"]:
            x, y, w, h = found["relative_coordinates"].values()
            bbox = np.array([x - w / 2, y - h / 2, w, h]) * ([image["width"], image["height"]] * 2)
            ids = {"image_id": image["id"], "category_id": IDS[found["class_id"]]}
            results.append(ids | {"bbox": list(bbox), "score": found["confidence"]})
    truth = COCO(folder / "labels.json")
    assert list(ours.values()) == pytest.approx(score(truth, results), abs=1e-4)
    assert abs(ours["AP"] - without_crowds["AP"]) > 0.002

    darknet(folder, "detector", "valid", "labels.json", *model)
    results = json.loads((folder / "results" / "coco_results.json").read_text())
    assert score(truth, results)[0] == pytest.approx(ours["AP"], abs=0.01)
